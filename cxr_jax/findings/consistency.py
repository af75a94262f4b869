"""Finds the sentences of a report that repeat or contradict each other."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from cxr_jax.findings.reading import CACHED_SENTENCES, Said, located, read
from cxr_jax.findings.scope import Status
from cxr_jax.findings.sentences import split_sentences
from cxr_jax.findings.signs import DEVICE_SIGNS, VAGUE_SIGNS
from cxr_jax.findings.words import plain

# To deny a sign is to deny its kinds too.
_KINDS = {"opacity": ("airspace disease", "consolidation"), "airspace disease": ("consolidation",)}
_OPPOSITES = {"low volume": "hyperinflation", "hyperinflation": "low volume"}

# "Otherwise clear" leaves room for what has been said already, and for nothing that follows.
_EXCEPTION = re.compile(
    r"\b(?:otherwise|other|remain(?:der|ing)|rest|else\w*|except|aside|apart|besides|additional)\b"
)
# Words that narrow a denial: anywhere in its sentence, or just before the sign.
_PLACES = frozenset(("left", "right", "upper", "lower", "middle", "apical", "lateral"))
_QUALIFIERS = frozenset(
    {"large", "larger", "sizable", "significant", "overt", "frank", "gross", "tension", "focal"}
    | {"new", "acute", "active", "superimposed", "increased", "increasing", "worsening"}
    | {"displaced", "suspicious", "worrisome", "noncalcified", "lobar", "confluent", "dense"}
)
_ITEM_BREAK = re.compile(r",|\b(?:no|without|consolidations?|pneumothorax|effusions?|disease)\b")
_QUALIFIER_REACH = 40  # characters
_PARTS = {  # that no sign covers
    "bones": r"\b(?:bon[ey]s?|osseous|\w*skeletal|spine|spondyl\w+)\b",
    "vessels": r"\b(?:vascula\w+)\b",
    "volume": r"\b(?:\w*(?:expan|inflat|aerat)\w+|volumes?)\b",
}
_BOTH_SIDES = {"bilateral", "bilaterally", "bibasilar", "both"}


class _Stance(NamedTuple):
    """What one sentence asserts and denies."""

    asserts: frozenset[str]  # signs
    words: frozenset[str]
    denies: frozenset[tuple[str, frozenset[str]]]  # a sign, where it comes with all these words
    has_exception: bool

    def rules_out(self, other: "_Stance") -> bool:
        return any(sign in other.asserts and limits <= other.words for sign, limits in self.denies)

    def excepts(self, earlier: Iterable["_Stance"]) -> bool:
        """Returns whether its "otherwise" may refer to something that it or `earlier` asserts."""
        denied = {sign for sign, _ in self.denies}
        return self.has_exception and bool(
            self.asserts or any(denied & other.asserts for other in earlier)
        )


def sentences(text: str) -> list[str]:
    """Returns the sentences of a text."""
    return [sentence for _, sentence in split_sentences(text)]


def repeats(text: str) -> list[str]:
    """Returns the sentences that occur twice or more, whatever their case and punctuation."""
    keyed = [(re.sub(r"\W", "", sentence.lower()), sentence) for sentence in sentences(text)]
    counts = Counter(key for key, _ in keyed)
    return [sentence for key, sentence in keyed if counts.pop(key, 0) > 1]


def contradictions(text: str) -> list[tuple[str, str]]:
    """Returns the pairs of sentences that cannot both be true, each in reading order."""
    distinct = list(dict.fromkeys(sentences(text)))
    stances = [_stance(sentence) for sentence in distinct]
    denying = [at for at, x in enumerate(stances) if x.denies and not x.excepts(stances[:at])]
    pairs = {
        (min(a, b), max(a, b))
        for a, b in itertools.product(denying, range(len(stances)))
        if a != b and stances[b].asserts and stances[a].rules_out(stances[b])
    }
    return [(distinct[a], distinct[b]) for a, b in sorted(pairs)]


@functools.lru_cache(CACHED_SENTENCES)
def contradict(sentence_a: str, sentence_b: str) -> bool:
    """Returns whether either sentence denies what the other asserts. The first is the earlier."""
    a, b = _stance(sentence_a), _stance(sentence_b)
    is_denied = (a.rules_out(b) and not a.excepts([])) or (b.rules_out(a) and not b.excepts([a]))
    return sentence_a != sentence_b and is_denied


@functools.lru_cache(CACHED_SENTENCES)
def _stance(sentence: str) -> _Stance:
    text, found = plain(sentence), _definite(sentence)
    words = frozenset(text.split())
    asserts = frozenset(said.sign for said in found if said.status is not Status.ABSENT)
    places = words & _PLACES
    if places >= {"left", "right"}:
        places -= {"left", "right"}
    denies = {(_OPPOSITES[sign], places) for sign in asserts & _OPPOSITES.keys()}
    for said in found:
        if said.sign not in DEVICE_SIGNS | asserts:  # one tube is removed, and another stays
            limits = places | _qualifiers(sentence, located(sentence, said)[0])
            denies |= {(sign, limits) for sign in (said.sign, *_KINDS.get(said.sign, ()))}
    if words & _BOTH_SIDES:
        words |= {"left", "right"}
    if not words & {"diffuse", "interstitial"}:  # what is not called diffuse is focal
        words |= {"focal"}
    return _Stance(asserts, words, frozenset(denies), has_exception=bool(_EXCEPTION.search(text)))


def _definite(sentence: str) -> list[Said]:
    """Returns what the sentence says that another could contradict."""
    return [s for s in read(sentence) if isinstance(s.status, Status) and s.sign not in VAGUE_SIGNS]


def _qualifiers(sentence: str, start: int) -> frozenset[str]:
    """Returns the narrowing words of the list item whose sign begins at `start`."""
    before = plain(sentence[max(0, start - _QUALIFIER_REACH) : start])
    return _QUALIFIERS.intersection(_ITEM_BREAK.split(before)[-1].split())


def clash(sentence_a: str, sentence_b: str) -> bool:
    """Returns whether two sentences share a subject, or contradict in either order."""
    a, b = sentence_a, sentence_b
    return bool(_subjects(a) & _subjects(b)) or contradict(a, b) or contradict(b, a)


@functools.lru_cache(CACHED_SENTENCES)
def _subjects(sentence: str) -> frozenset[str]:
    """Returns the sentence's own words, the signs that it names and the parts that it is about."""
    text, signs = plain(sentence), {said.sign for said in _definite(sentence)}
    if {"opacity", "atelectasis", "edema"} <= signs:  # "clear" may stand beside "no consolidation"
        signs = signs - {"airspace disease", "consolidation", "pneumonia", "edema"}
    if "airspace disease" in signs:  # "no consolidation" would add nothing
        signs.add("consolidation")
    if "opacity" in _stance(sentence).asserts:  # "no airspace disease" would read as its denial
        signs.add("airspace disease")
    parts = (name for name, pattern in _PARTS.items() if re.search(pattern, text))
    return frozenset({re.sub(r"\W", "", text), *signs, *parts})
