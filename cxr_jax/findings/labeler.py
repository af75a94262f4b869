"""Reads which findings a report asserts, doubts or denies. Rules only: see docs/labeler.md.

`names` may be any findings. One that the labeler has no rules for is read by its own words.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cxr_jax.findings.names import GROUPS, NO_FINDING
from cxr_jax.findings.reading import Said, located, read, read_names
from cxr_jax.findings.scope import Status, leaves_open
from cxr_jax.findings.sentences import split_sentences
from cxr_jax.findings.signs import DEVICE_SIGNS, SIGNS
from cxr_jax.findings.terms import chest_part, known_as, knows
from cxr_jax.findings.words import plain
from cxr_jax.text.language import is_english
from cxr_jax.text.markup import plain_text

LABELER_VERSION = 4  # raise it when a report would be labelled differently
RULES_NAME = f"rules-{LABELER_VERSION}"

_NO_DISEASE = DEVICE_SIGNS | {"low volume"}  # a shallow breath
_ASSERTED = (Status.UNCERTAIN, Status.PRESENT)  # the later outranks the earlier
# A report can call the chest normal without naming one sign.
_NORMAL = (
    r"\b(?:normal|unremarkable|negative|nad)\b"
    r"|\b(?:no|without) (?:\w+ ){0,6}(?:acute|active|abnormalit|disease|patholog|finding|injury)"
)
_CHEST = r"\b(?:chest|thora|lung|pulmon|pleur|heart|cardi|mediastin|ribs?\b|cxr)"
_ELSEWHERE = (
    r"\b(?:brain|head|skull|abdom|bowel|pelvi|liver|kidney|knee|hip\b|ankle|foot|hand\b|wrist|elbow"
    r"|blood|labs?\b|e[ck]g|mri|ultrasound|test\b|swab)"
)
_NORMAL_CHEST = re.compile(
    r"^(?!.*(?:indeterminate|provided|available))"
    rf"(?:(?=.*{_CHEST})(?=.*(?:{_NORMAL}|\b(?:clear|intact)\b))"
    rf"|(?!.*{_ELSEWHERE})(?=.*(?:{_NORMAL}))|clear$)"
)


class Mention(NamedTuple):
    """A place where a report speaks of a finding."""

    finding: str
    status: Status
    start: int  # in characters of the report
    end: int


def mentions(text: str, names: Sequence[str] = GROUPS) -> list[Mention]:
    """Returns every place where a plain report speaks of one of the findings, in reading order."""
    found = []
    for at, sentence in split_sentences(text) if is_english(text) else ():
        for said, findings, _ in _readings(sentence, tuple(names)):
            if isinstance(said.status, Status):
                start, end = (at + place for place in located(sentence, said))
                found += [Mention(name, said.status, start, end) for name in findings]
    return sorted(dict.fromkeys(found), key=lambda mention: (mention.start, mention.end))


def label(text: str, names: Sequence[str] = GROUPS) -> dict[str, Status]:
    """Returns each finding's status. Present outranks uncertain, and the unmentioned is absent."""
    text, statuses = plain_text(text), dict.fromkeys(names, Status.ABSENT)
    # No other language is read, since its "sin edema" would be edema.
    sentences = [x for _, x in split_sentences(text)] if is_english(text) else []
    readings = [each for sentence in sentences for each in _readings(sentence, tuple(names))]
    for status in _ASSERTED:
        statuses |= {
            x: status for said, found, _ in readings if said.status is status for x in found
        }
    if normal := [name for name in names if known_as(name) == NO_FINDING]:
        words = list(map(plain, sentences))
        is_ill = any(ill and said.status in _ASSERTED for said, _, ill in readings)
        has_sign = any(isinstance(said.status, Status) for said, _, _ in readings)
        is_of_chest = has_sign or any(map(_NORMAL_CHEST.match, words))
        if is_of_chest and not is_ill and not any(map(leaves_open, words)):
            statuses |= dict.fromkeys(normal, Status.PRESENT)
    return statuses


def asserted(text: str, names: Sequence[str] = GROUPS) -> frozenset[str]:
    """Returns the findings that are present or uncertain."""
    return frozenset(name for name, s in label(text, names).items() if s is not Status.ABSENT)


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
