"""From a report to its sentences, and from a sentence to what it says of each sign."""

import dataclasses
import functools
import re
from collections.abc import Iterator

from cxr_jax.findings.scope import Status, statuses
from cxr_jax.findings.signs import SIGNS, Sign

CACHED_SENTENCES = 2**16

_SENTENCE_END = re.compile(r"(?<!\d)\.|\.(?!\d)|[!?]|\n[ \t\r]*\n")
_WORD = re.compile(r"[^\W_]+|[,;:]")
_PATTERNS = [
    (sign, re.compile(pattern), denies)
    for sign in SIGNS
    for pattern, denies in ((sign.abnormal, False), (sign.normal, True))
    if pattern
]


@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class Claim:
    sign: Sign
    status: Status
    start: int  # in characters of the sentence
    end: int


def split_sentences(text: str) -> Iterator[tuple[int, str]]:
    """Each sentence, with its full stop, and where it starts."""
    start = 0
    for end in [*(stop.end() for stop in _SENTENCE_END.finditer(text)), len(text)]:
        piece = text[start:end]
        if any(map(str.isalpha, piece)):
            yield end - len(piece.lstrip()), piece.strip()
        start = end


def plain(sentence: str) -> str:
    """The sentence as patterns see it."""
    return " ".join(_WORD.findall(sentence)).lower()


@functools.lru_cache(CACHED_SENTENCES)
def claims(sentence: str) -> tuple[Claim, ...]:
    words = plain(sentence)
    spans = [word.span() for word in _WORD.finditer(sentence)]
    span_at = [span for span, word in zip(spans, words.split()) for _ in range(len(word) + 1)]
    status_at = statuses(words)
    return tuple(
        Claim(
            sign=sign,
            status=Status.ABSENT if denies else status_at[found.end() - 1],
            start=span_at[found.start()][0],
            end=span_at[found.end() - 1][1],
        )
        for sign, pattern, denies in _PATTERNS
        for found in pattern.finditer(words)
    )
