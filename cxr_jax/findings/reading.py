"""From a report to its sentences, and from a sentence to what it says of each sign."""

import dataclasses
import functools
import re
from collections.abc import Iterator

from cxr_jax.findings.scope import Status, statuses
from cxr_jax.findings.signs import SIGNS

CACHED_SENTENCES = 2**16

# A single line break ends nothing, since MIMIC-CXR wraps its reports.
_SENTENCE_END = re.compile(
    r"(?<!\d)(?<!\bvs)(?<!\bdr)\.|(?<=\d)\.(?!\d)|[!?]|\n[ \t\r]*\n", re.IGNORECASE
)
_WORD = re.compile(r"[^\W_]+|[,;:]")
_ABNORMAL = {name: re.compile(sign.abnormal) for name, sign in SIGNS.items()}
_NORMAL = {name: re.compile(sign.normal) for name, sign in SIGNS.items() if sign.normal}


@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class Claim:
    sign: str  # a key of SIGNS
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
    status_at = statuses(words)
    found = [
        (sign, status, match)
        for sign, pattern in _ABNORMAL.items()
        for match in pattern.finditer(words)
        if (status := status_at[match.end() - 1])
    ]
    # In "an enlarged heart, mediastinum normal" the last word is about something else.
    abnormal = {sign for sign, status, _ in found if status is not Status.ABSENT}
    found += [
        (sign, Status.ABSENT, match)
        for sign, pattern in _NORMAL.items()
        if sign not in abnormal
        for match in pattern.finditer(words)
    ]
    word_at = [word for word in _WORD.finditer(sentence) for _ in f"{word[0].lower()} "]
    return tuple(
        Claim(
            sign=sign,
            status=status,
            start=word_at[match.start()].start(),
            end=word_at[match.end() - 1].end(),
        )
        for sign, status, match in found
    )
