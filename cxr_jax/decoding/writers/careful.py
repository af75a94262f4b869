"""Writes the careful report, from the classifier alone. See docs/careful_report.md.

The wording is built in, and the labeler reads the text and each section back to its `findings`.
All the doubts of a section share one sentence, so a report never hedges more than twice.
"""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import ClassVar

from cxr_jax.decoding.writers.phrases import Phrase, implied, phrase, rank
from cxr_jax.decoding.writers.writer import LIKELY, Acute, Prediction, StudyScores
from cxr_jax.encoders.images import Images
from cxr_jax.findings.consistency import contradict
from cxr_jax.findings.labeler import asserted
from cxr_jax.findings.names import NO_FINDING
from cxr_jax.findings.reading import read
from cxr_jax.findings.terms import PNEUMOTHORAX, chest_part, is_acute, known_as, knows, term
from cxr_jax.models.backbone import Variables
from cxr_jax.models.classifier.classifier import ClassifierOutput
from cxr_jax.text.protocols import PROTOCOLS

WORTH_NAMING = 0.05  # a less likely finding is named only if a clearing limit points to it
_MAX_CAUSES = 2
_NAMED_NOT_ASSESSED = 4  # the others are only counted, to keep the line short
# "No acute cardiopulmonary abnormality" needs one of each of these to have been assessed.
_CARDIOPULMONARY = (
    {"effusion"},
    {"edema"},
    {"opacity", "Lung Opacity", "Consolidation", "Pneumonia"},
)


@dataclasses.dataclass(frozen=True)
class Careful:
    """Writes the careful report of each study in a batch."""

    uses_decoder: ClassVar[bool] = False
    settings: ClassVar = ("sensitivity",)

    names: tuple[str, ...]

    def __call__(
        self, variables: Variables, images: Images, classified: Sequence[ClassifierOutput | None]
    ) -> list[list[Prediction]]:
        return [
            [careful_report(StudyScores.of(each, row, self.names)) for row in range(len(images))]
            for each in classified
            if each
        ]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Calls:
    """What the report says of each finding that it speaks of, with the most urgent first."""

    acute: Acute
    stated: dict[str, Phrase]
    suspected: dict[str, Phrase]
    reported: frozenset[str]  # those two, and all that they imply
    causes: list[str]  # those that keep an uncertain study from being cleared
    open: list[str]  # the causes, and a pneumothorax that is neither reported nor denied
    denied: list[str]


def careful_report(scores: StudyScores) -> Prediction:
    """Writes one study's report."""
    names = tuple(name for name in scores.probabilities if known_as(name) != NO_FINDING)
    calls = _decide(scores, names)
    findings, impression = _findings(calls, scores), _impression(calls, scores)

    unassessed = [name for name in names if name not in {*scores.assessed, *calls.reported}]
    # A reader would take silence about these two for their absence.
    lacking = [name for name in (PNEUMOTHORAX, "fracture") if name not in map(known_as, names)]
    unsaid = set(lacking) - asserted(findings, lacking)
    text = _lay_out(findings, impression, sorted([*unassessed, *unsaid], key=rank))

    # Only the labeler says what counts as `No Finding`.
    normal = asserted(findings, tuple(scores.probabilities)).difference(names)
    return Prediction(
        text=text,
        words=tuple(PROTOCOLS["report"].tokens(text)),
        findings=tuple(name for name in scores.probabilities if name in calls.reported | normal),
        style="careful",
        sections={"findings": findings, "impression": " ".join(impression)},
        probabilities=scores.probabilities,
        thresholds=scores.thresholds,
        indeterminate=tuple(calls.open),
        not_assessed=(*unassessed, *filter(PNEUMOTHORAX.__eq__, lacking)),
        acute=calls.acute,
        acute_probability=scores.acute_probability,
    )


def stated_sentence(name: str, names: tuple[str, ...] = ()) -> str:
    """Returns one sentence that asserts the finding, and no other of `names` if that can be."""
    return _sentence(_assertion([phrase(name, names)], sure=True))


def _decide(scores: StudyScores, names: tuple[str, ...]) -> _Calls:
    assessed, p = sorted(scores.assessed, key=rank), scores.probabilities
    found = _found(scores, names)
    reported = frozenset[str]().union(*(implied(name, names) for name in found))
    acute = scores.answer(reported)
    rest = [name for name in assessed if is_acute(name) and name not in reported]

    denied, left_open, causes = [], [], []
    if acute == "no":
        said = [stated_sentence(name, names) for name in found]
        denied = [n for n in rest if not any(contradict(f"No {term(n)}.", s) for s in said)]
    elif scores.pneumothorax in rest:  # the limits bound its misses only among cleared studies
        left_open = [scores.pneumothorax]
    if acute == "uncertain":
        causes = _causes(scores, rest)
    return _Calls(
        acute=acute,
        stated={name: phrase(name, names) for name in found if p[name] >= LIKELY},
        suspected={name: phrase(name, names) for name in found if p[name] < LIKELY},
        reported=reported,
        causes=causes,
        open=sorted({*left_open, *causes}, key=rank),
        denied=denied,
    )


def _causes(scores: StudyScores, acute: Sequence[str]) -> list[str]:
    """Returns the one or two unreported acute findings that keep a study from being cleared."""
    p, pneumothorax = scores.probabilities, scores.pneumothorax
    likeliest = sorted(acute, key=lambda name: (-p[name], rank(name)))
    causes = [name for name in likeliest if p[name] >= WORTH_NAMING]
    if scores.has_limits and pneumothorax:
        causes = [name for name in causes if name != pneumothorax]
        if not (scores.under_pneumothorax_limit and scores.is_unlikely(pneumothorax)):
            causes.insert(0, pneumothorax)
        # The study's own limit then holds it back, however unlikely each finding is.
        causes = causes or [name for name in likeliest if name != pneumothorax][:1]
    return sorted(causes[:_MAX_CAUSES], key=rank)


def _found(scores: StudyScores, names: tuple[str, ...]) -> list[str]:
    """Returns the flagged findings that get a statement of their own, the most urgent first."""
    p = scores.probabilities

    def strength(name: str) -> float:
        """Returns the odds of the finding, over the odds at its threshold."""
        threshold = scores.thresholds[name]
        return p[name] * (1 - threshold) / max((1 - p[name]) * threshold, 1e-12)

    # Of two opposites, such as hyperinflation and low volumes, the stronger stays.
    kept: list[str] = []
    for name in sorted(filter(scores.is_flagged, scores.assessed), key=strength, reverse=True):
        if not any(contradict(stated_sentence(name), stated_sentence(other)) for other in kept):
            kept.append(name)

    def covers(other: str, name: str) -> bool:
        """Returns whether one statement serves both, as for a mass and a nodule."""
        if (known_as(other), known_as(name)) == ("mass", "nodule"):
            return True
        return name in implied(other, names) and (p[other] >= LIKELY or p[name] < LIKELY)

    for name in sorted(kept, key=rank, reverse=True):
        if any(covers(other, name) for other in kept if other != name):
            kept.remove(name)
    return sorted(kept, key=rank)


def _findings(calls: _Calls, scores: StudyScores) -> str:
    """Returns the findings section: what was found, by urgency, and then what was not."""
    sentences = [
        (rank(group[0]), _assertion([calls.stated[name] for name in group], sure=True))
        for group in _groups(calls.stated)
    ]
    is_open = calls.open or calls.acute == "uncertain"
    last = [_left_open(calls, scores)] if is_open else []
    if calls.suspected:  # what is left open joins it, so that the section hedges once
        doubts = [_assertion([*calls.suspected.values()], sure=False), *last]
        sentences.append((rank(next(iter(calls.suspected))), "; ".join(doubts)))
        last = []
    texts = [*(text for _, text in sorted(sentences)), *last]
    return " ".join([*map(_sentence, texts), *_denials(calls.denied)])


def _groups(names: Iterable[str]) -> list[list[str]]:
    """Groups findings into sentences. The acute ones share one, but for a pneumothorax."""
    acute = [name for name in names if is_acute(name) and known_as(name) != PNEUMOTHORAX]
    return list(filter(None, [acute, *([name] for name in names if name not in acute)]))


def _assertion(phrases: Sequence[Phrase], *, sure: bool) -> str:
    if len(phrases) == 1 and phrases[0].clause:
        subject, verb, state = phrases[0].clause
        return f"{subject} {verb if sure else 'may be'} {state}"
    return f"there {'is' if sure else 'may be'} {_listed((p.noun for p in phrases), 'and')}"


def _left_open(calls: _Calls, scores: StudyScores) -> str:
    """Words what is left open. Labelers would count "cannot be excluded" as a finding."""
    terms = list(dict.fromkeys(map(term, calls.open)))
    if not terms:
        return "no definite acute finding, but none is ruled out"
    if any(scores.probabilities[name] >= LIKELY for name in calls.open):
        return _review(terms)
    none = {1: "it is not", 2: "neither is"}.get(len(terms), "none is")
    return f"no definite {_listed(terms, 'or')}, but {none} ruled out"


def _review(terms: Iterable[str]) -> str:
    return f"review is needed to evaluate for {_listed(terms, 'and')}"


def _denials(names: Sequence[str]) -> list[str]:
    """Returns a sentence of negatives for each part of the chest."""
    groups: dict[str, list[str]] = {}
    for name in names:
        # Within a list, a user's "mild edema" would read as a new statement.
        is_apart = not knows(name) and read(term(name))
        groups.setdefault(name if is_apart else chest_part(name), []).append(term(name))
    return [f"No {_listed(terms, 'or')}." for terms in groups.values()]


def _impression(calls: _Calls, scores: StudyScores) -> list[str]:
    """Returns the impression's items: the answer for the study, and what was found by urgency."""

    def by_group(phrases: dict[str, Phrase]) -> dict[str, str]:
        nouns = {n: re.sub(r"^(?:an?|evidence of) ", "", p.noun) for n, p in phrases.items()}
        groups = sorted(_groups(phrases), key=lambda group: rank(group[0]))
        return {group[0]: _listed(map(nouns.__getitem__, group), "and") for group in groups}

    items = by_group(calls.stated)
    if doubts := by_group(calls.suspected):
        items[next(iter(doubts))] = "; ".join(f"possible {each}" for each in doubts.values())
    answer = [] if calls.acute == "yes" else [_answer(calls, scores)]
    return list(map(_sentence, [*answer, *(items[name] for name in sorted(items, key=rank))]))


def _answer(calls: _Calls, scores: StudyScores) -> str:
    """Says that a study with no acute finding is cleared, or why it is not."""
    if calls.acute == "no":
        assessed = set(map(known_as, scores.assessed))
        if all(assessed & kinds for kinds in _CARDIOPULMONARY):
            return "no acute cardiopulmonary abnormality"
        return "no acute abnormality among the findings that were assessed"
    if calls.causes:
        return f"not cleared: {_review(map(term, calls.causes))}"
    if not scores.pneumothorax:
        return "not cleared, since the study was not assessed for pneumothorax"
    if not scores.has_limits:
        return "not cleared, since this model is not calibrated to clear such a study"
    return "not cleared: review is needed"


def _lay_out(findings: str, impression: Sequence[str], unassessed: Sequence[str]) -> str:
    if len(impression) > 1:
        impression = [f"{number}. {item}" for number, item in enumerate(impression, 1)]
    blocks = {"FINDINGS": [findings], "IMPRESSION": impression}
    if terms := list(map(term, unassessed)):
        if len(rest := terms[_NAMED_NOT_ASSESSED:]) > 1:
            terms[_NAMED_NOT_ASSESSED:] = [f"{len(rest)} other findings"]
        blocks["LIMITATIONS"] = [f"Not assessed: {_listed(terms, 'and')}."]
    return "\n\n".join("\n".join([f"{heading}:", *lines]) for heading, lines in blocks.items())


def _listed(items: Iterable[str], conjunction: str) -> str:
    *first, last = dict.fromkeys(items)
    # A comma keeps "congestion or edema" together, and apart from its neighbours.
    comma = "," if any(" or " in item for item in (*first, last)) else ""
    return f"{', '.join(first)}{comma} {conjunction} {last}" if first else last


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
