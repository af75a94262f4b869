"""Reads which findings a report asserts, doubts or denies. Rules only: see docs/labeler.md.

`names` may be any findings. One that the labeler has no rules for is read by its own words.
"""

import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence

from cxr_jax.findings.names import GROUPS, NO_FINDING
from cxr_jax.findings.reading import CACHED_SENTENCES, Said, located, read, read_names
from cxr_jax.findings.scope import Status, leaves_open
from cxr_jax.findings.sentences import split_sentences
from cxr_jax.findings.signs import DEVICE_SIGNS, NORMAL_CHEST, SIGNS
from cxr_jax.findings.terms import chest_part, known_as, knows
from cxr_jax.findings.words import plain
from cxr_jax.text.language import is_english
from cxr_jax.text.markup import origins, plain_text

__all__ = ["LABELER_VERSION", "Mention", "Status", "asserted", "knows", "label", "mentions"]

LABELER_VERSION = 4  # raise it when a report would be labelled differently

_NO_DISEASE = DEVICE_SIGNS | {"low volume"}  # a shallow breath
_ASSERTED = (Status.PRESENT, Status.UNCERTAIN)
_NORMAL_CHEST = re.compile(NORMAL_CHEST)


@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class Mention:
    """A place where a report speaks of a finding."""

    finding: str
    status: Status
    start: int  # in characters of the report
    end: int


@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class _Verdict:
    """What one sentence says of the findings."""

    present: frozenset[str]
    asserted: frozenset[str]  # present or uncertain
    informative: bool  # it says something of the chest
    abnormal: bool  # it asserts a disease, or leaves one undecided


def mentions(text: str, names: Sequence[str] = GROUPS) -> list[Mention]:
    """Returns every place where the report speaks of one of the findings, in reading order."""
    if not _verdicts(text, tuple(names)):
        return []
    found, origin = [], origins(text)
    for at, sentence in split_sentences(plain_text(text)):
        told = [r for r in _readings(sentence, tuple(names)) if isinstance(r[0].status, Status)]
        places = located(sentence, tuple(said for said, _, _ in told))
        for claim, (_, findings, _) in zip(places, told, strict=True):
            start, end = origin[at + claim.start], origin[at + claim.end - 1] + 1
            found += [
                Mention(finding=name, status=claim.status, start=start, end=end)
                for name in findings
            ]
    return sorted(dict.fromkeys(found), key=lambda mention: (mention.start, mention.end))


def label(text: str, names: Sequence[str] = GROUPS) -> dict[str, Status]:
    """Returns each finding's status. Present outranks uncertain, and the unmentioned is absent."""
    statuses = dict.fromkeys(names, Status.ABSENT)
    verdicts = _verdicts(text, tuple(names))
    statuses |= {name: Status.UNCERTAIN for verdict in verdicts for name in verdict.asserted}
    statuses |= {name: Status.PRESENT for verdict in verdicts for name in verdict.present}
    if any(v.informative for v in verdicts) and not any(v.abnormal for v in verdicts):
        statuses |= {name: Status.PRESENT for name in names if known_as(name) == NO_FINDING}
    return statuses


def asserted(text: str, names: Sequence[str] = GROUPS) -> frozenset[str]:
    """Returns the findings that are present or uncertain."""
    return frozenset(name for name, s in label(text, names).items() if s is not Status.ABSENT)


def _verdicts(text: str, names: tuple[str, ...]) -> list[_Verdict]:
    """Reads each sentence, but none in another language, where "sin edema" would be edema."""
    text = plain_text(text)
    sentences = split_sentences(text) if is_english(text) else ()
    return [_verdict(sentence, names) for _, sentence in sentences]


@functools.lru_cache(CACHED_SENTENCES)
def _verdict(sentence: str, names: tuple[str, ...]) -> _Verdict:
    found = [(said.status, ns, ill) for said, ns, ill in _readings(sentence, names)]
    return _Verdict(
        present=frozenset(n for status, ns, _ in found if status is Status.PRESENT for n in ns),
        asserted=frozenset(n for status, ns, _ in found if status in _ASSERTED for n in ns),
        informative=any(isinstance(status, Status) for status, _, _ in found)
        or bool(_NORMAL_CHEST.match(plain(sentence))),
        abnormal=any(ill and status in _ASSERTED for status, _, ill in found)
        or leaves_open(plain(sentence)),
    )


def _readings(sentence: str, names: tuple[str, ...]) -> Iterator[tuple[Said, Sequence[str], bool]]:
    """Yields each statement, the `names` that it counts for, and whether it is of a disease."""
    by_sign, without_rules = _sort_names(names)
    for said in read(sentence):
        yield said, by_sign[said.sign], said.sign not in _NO_DISEASE
    for said in read_names(sentence, without_rules) if without_rules else ():
        yield said, (said.sign,), chest_part(said.sign) != "devices"


@functools.lru_cache(256)
def _sort_names(names: tuple[str, ...]) -> tuple[dict[str, list[str]], tuple[str, ...]]:
    """Returns the names that each sign counts for, and the names that have no rules."""
    by_sign = {
        key: [name for name in names if name in sign.findings or known_as(name) in sign.findings]
        for key, sign in SIGNS.items()
    }
    if masses := [name for name in names if known_as(name) == "mass"]:  # one lesion, one finding
        by_sign["mass"] = masses + [n for n in by_sign["mass"] if known_as(n) == "Lung Lesion"]
    return by_sign, tuple(name for name in names if not knows(name))
