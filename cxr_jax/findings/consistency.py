"""Whether a report repeats or contradicts itself."""

import functools
import itertools
import re
from collections import Counter

from cxr_jax.findings.reading import CACHED_SENTENCES, claims, plain, split_sentences
from cxr_jax.findings.scope import Status


def sentences(text: str) -> list[str]:
    return [sentence for _, sentence in split_sentences(text)]


def repeats(text: str) -> list[str]:
    """The sentences that occur twice or more, whatever their case and punctuation."""
    keyed = [(re.sub(r"\W", "", sentence.lower()), sentence) for sentence in sentences(text)]
    counts = Counter(key for key, _ in keyed)
    return [sentence for key, sentence in keyed if counts.pop(key, 0) > 1]


def contradictions(text: str) -> list[tuple[str, str]]:
    """The pairs of sentences that cannot both be true."""
    pairs = itertools.combinations(dict.fromkeys(sentences(text)), 2)
    return [pair for pair in pairs if contradict(*pair)]


@functools.lru_cache(CACHED_SENTENCES)
def contradict(sentence_a: str, sentence_b: str) -> bool:
    return _denies(sentence_a, sentence_b) or _denies(sentence_b, sentence_a)


def _denies(denial: str, assertion: str) -> bool:
    denied = {c.sign.name for c in claims(denial) if c.status is Status.ABSENT}
    if "lungs are clear" in plain(denial):
        denied |= {"opacity", "airspace disease", "consolidation", "atelectasis", "edema"}
    return any(c.sign.name in denied for c in claims(assertion) if c.status is not Status.ABSENT)
