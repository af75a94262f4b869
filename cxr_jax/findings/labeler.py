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
from cxr_jax.findings.signs import DEVICE_SIGNS, SIGNS
from cxr_jax.findings.terms import chest_part, known_as, knows
from cxr_jax.findings.words import plain
from cxr_jax.text.language import is_english
from cxr_jax.text.markup import plain_text

LABELER_VERSION = 4  # raise it when a report would be labelled differently
RULES_NAME = f"rules-{LABELER_VERSION}"

_NO_DISEASE = DEVICE_SIGNS | {"low volume"}  # a shallow breath
_ASSERTED = (Status.PRESENT, Status.UNCERTAIN)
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


@dataclasses.dataclass(frozen=True, slots=True)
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
