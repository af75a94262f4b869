"""The careful report: from probabilities to findings by region, an impression and its limits.

The wording is built in, and the labeler reads it back exactly. See docs/careful_report.md.
"""

import dataclasses
import functools
import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from cxr_jax.decoding.writers.careful_text_phrases import PARTS_OF, Phrase, Urgency, phrase, rank
from cxr_jax.decoding.writers.prediction import Prediction
from cxr_jax.findings.consistency import contradict
from cxr_jax.findings.labeler import asserted
from cxr_jax.findings.names import NO_FINDING
from cxr_jax.findings.reading import read
from cxr_jax.findings.terms import chest_part, known_as, knows, term
from cxr_jax.text.protocols import PROTOCOLS

STATED_FROM = 0.5  # a finding above its threshold and below this is only suspected

# The two parts of a pair share a line where both are only indeterminate. The first always does.
_REGIONS = (("heart", "mediastinum"), ("lungs", "pleura"), ("bones", "devices"), ("other",))
_NAMED_IN_IMPRESSION = 3  # of the indeterminate findings
_NOTHING_DEFINITE = "Indeterminate study, with no definite finding and"
_ALL_DENIED = "No abnormality is seen among the findings that were assessed."
_NOTHING_ASSESSED = "Nothing could be assessed on this study."
_NOTHING_ELSE = "Nothing that is not listed in this report was looked for."


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Calls:
    """What is said of each finding. Every list has the most urgent first."""

    stated: list[str]
    suspected: list[str]
    indeterminate: list[str]
    denied: list[str]
    reported: frozenset[str]  # those stated or suspected, and any that they are a part of
    phrases: dict[str, Phrase]  # of those stated or suspected


def careful_prediction(
    probabilities: Mapping[str, float],
    thresholds: Mapping[str, float],
    deny_below: Mapping[str, float],
    not_assessed: Sequence[str],
) -> Prediction:
    """`probabilities` has every finding, and `thresholds` and `deny_below` the assessed ones."""
    names = tuple(name for name in probabilities if known_as(name) != NO_FINDING)
    calls = _decide(names, probabilities, thresholds, deny_below)
    unassessed = [n for n in dict.fromkeys([*not_assessed, *names]) if n not in thresholds]
    if "pneumothorax" not in map(known_as, [*names, *unassessed]):
        unassessed.append("pneumothorax")
    unassessed = [n for n in unassessed if n not in calls.reported and known_as(n) != NO_FINDING]

    regions = _regions(calls)
    impression = _impression(calls)
    findings = " ".join(regions.values()) or _NOTHING_ASSESSED
    text = _lay_out(regions, impression, unassessed)
    # Only the labeler says what counts as `No Finding`.
    normal = asserted(findings, tuple(probabilities)).difference(names)
    return Prediction(
        text=text,
        words=tuple(PROTOCOLS["report"].tokens(text)),
        findings=tuple(name for name in probabilities if name in calls.reported | normal),
        style="careful",
        sections={"findings": findings, "impression": " ".join(impression)},
        probabilities=dict(probabilities),
        thresholds=dict(thresholds),
        indeterminate=tuple(name for name in names if name in calls.indeterminate),
        not_assessed=tuple(unassessed),
    )


@functools.lru_cache(1024)
def stated_sentence(name: str, others: tuple[str, ...] = ()) -> str:
    """One sentence that asserts the finding. It names no part of it that is among `others`."""
    return _statement([_assertion(name, others)], sure=True)


def _decide(
    names: tuple[str, ...],
    probabilities: Mapping[str, float],
    thresholds: Mapping[str, float],
    deny_below: Mapping[str, float],
) -> _Calls:
    def strength(name: str) -> float:
        """The odds of the finding, over the odds at its threshold."""
        p, threshold = probabilities[name], thresholds[name]
        return p * (1 - threshold) / max((1 - p) * threshold, 1e-12)

    assessed = sorted((name for name in names if name in thresholds), key=rank)
    above = [name for name in assessed if probabilities[name] > thresholds[name]]
    kept: list[str] = []
    for name in sorted(above, key=strength, reverse=True):  # of two opposites, the stronger stays
        if not any(contradict(stated_sentence(name), stated_sentence(other)) for other in kept):
            kept.append(name)
    reported = frozenset(kept).union(*(_read_in(term(name), names) for name in kept))
    parts = set(map(known_as, reported))
    denied = [
        name
        for name in assessed
        if name not in reported and name not in above
        if probabilities[name] < deny_below.get(name, 0.0)
        if parts.isdisjoint(PARTS_OF.get(known_as(name) or "", ()))
        if not any(contradict(_denial([name]), stated_sentence(n, names)) for n in kept)
    ]
    return _Calls(
        stated=[n for n in above if n in kept and probabilities[n] >= STATED_FROM],
        suspected=[n for n in above if n in kept and probabilities[n] < STATED_FROM],
        indeterminate=[n for n in assessed if n not in reported and n not in denied],
        denied=denied,
        reported=reported,
        phrases={name: _assertion(name, names, reported) for name in kept},
    )


@functools.lru_cache(4096)
def _read_in(words: str, names: tuple[str, ...]) -> frozenset[str]:
    return asserted(f"There is {words}.", names)


def _assertion(name: str, names: tuple[str, ...], reported: Collection[str] = ()) -> Phrase:
    """Where masses are a finding of their own, a nodule is not "a nodule, granuloma or mass"."""
    whole = phrase(name)
    named = _read_in(f"{whole.noun} and {' '.join(whole.clause or ())}", names)
    if named <= _read_in(term(name), names).union(reported):
        return whole
    return Phrase(f"evidence of {term(name)}")


def _regions(calls: _Calls) -> dict[str, str]:
    """The findings, under each heading that has any."""
    said = {chest_part(name) for name in (*calls.stated, *calls.suspected, *calls.denied)}
    undecided = {chest_part(name) for name in calls.indeterminate} - said
    regions: dict[str, tuple[str, ...]] = {}
    for pair in _REGIONS:
        shares = pair[0] == "heart" or undecided.issuperset(pair)
        regions |= {" and ".join(pair): pair} if shares else {part: (part,) for part in pair}
    texts = {heading.capitalize(): _region(calls, parts) for heading, parts in regions.items()}
    return {heading: text for heading, text in texts.items() if text}


def _region(calls: _Calls, parts: Collection[str]) -> str:
    def here(names: Iterable[str]) -> list[str]:
        return [name for name in names if chest_part(name) in parts]

    sentences = [
        _statement([calls.phrases[name] for name in here(calls.stated)], sure=True),
        _statement([calls.phrases[name] for name in here(calls.suspected)], sure=False),
        _denial(here(calls.denied)),
    ]
    if undecided := here(calls.indeterminate):
        # "Indeterminate for X" is how radiologists hedge, and labelers count a hedge as a finding.
        sentences.append(f"No conclusion can be drawn about {_listed(_topics(undecided), 'or')}.")
    return " ".join(filter(None, sentences))


def _statement(phrases: Sequence[Phrase], *, sure: bool) -> str:
    """Such as "Lung volumes are low, and there is atelectasis"."""
    clauses = [
        f"{subject} {verb if sure else 'may be'} {state}"
        for subject, verb, state in (p.clause for p in phrases if p.clause)
    ]
    # What has alternatives of its own reads best at the end of a list.
    if nouns := sorted((p.noun for p in phrases if not p.clause), key=lambda n: " or " in n):
        clauses.append(f"there {'is' if sure else 'may be'} {_listed(nouns, 'and')}")
    return _sentence(clauses)


def _denial(names: Sequence[str]) -> str:
    clauses, listed, apart = [], [], []
    for name in sorted(names, key=lambda name: not knows(name)):
        if (clause := phrase(name).clause) and chest_part(name) != "lungs":
            subject, verb, state = clause
            no = f"neither {state.replace(' or ', ' nor ')}" if " or " in state else f"not {state}"
            clauses.append(f"{subject} {verb} {no}")
        elif not knows(name) and read(term(name)):
            apart.append(term(name))  # in a list, "..., mild edema" would read as a new statement
        else:
            listed.append(phrase(name).denied)
    nouns = filter(None, [_listed(listed, "or"), *apart])
    return _sentence([*clauses, *(f"there is no {noun}" for noun in nouns)])


def _impression(calls: _Calls) -> list[str]:
    """An item for each urgency, and one for what is indeterminate."""

    def plainly(nouns: Iterable[str]) -> str:
        return _listed([re.sub(r"^(?:an?|evidence of) ", "", noun) for noun in nouns], "and")

    items: list[str] = []
    ordered = sorted([*calls.stated, *calls.suspected], key=rank)
    for urgency, group in itertools.groupby(ordered, lambda name: phrase(name).urgency):
        nouns = {name: calls.phrases[name].noun for name in group}
        stated = plainly(noun for name, noun in nouns.items() if name in calls.stated)
        doubts = [noun for name, noun in nouns.items() if name in calls.suspected]
        if not stated and items and items[-1].startswith("Possible"):
            items.append(f"There may also be {_listed(doubts, 'and')}.")
        else:
            possible = plainly(doubts).replace(", and ", ", and possibly ")
            both = filter(None, [stated, possible and f"possible {possible}"])
            link = ", with " if urgency <= Urgency.ACUTE else ", and "  # those may share a cause
            items.append(_sentence([link.join(both)]))
    if topics := _topics(calls.indeterminate):
        if len(topics) > _NAMED_IN_IMPRESSION + 1:
            topics[_NAMED_IN_IMPRESSION:] = ["the others named above"]
        opening = "Partly indeterminate, with" if items else _NOTHING_DEFINITE
        items.append(f"{opening} no conclusion about {_listed(topics, 'or')}.")
    return items or [_ALL_DENIED if calls.denied else _NOTHING_ASSESSED]


def _lay_out(regions: Mapping[str, str], impression: Sequence[str], unassessed: list[str]) -> str:
    findings = [f"{heading}: {text}" for heading, text in regions.items()] or [_NOTHING_ASSESSED]
    if len(impression) > 1:
        impression = [f"{number}. {item}" for number, item in enumerate(impression, 1)]
    limits = [_NOTHING_ELSE]
    if unassessed:
        limits.insert(0, f"Not assessed: {_listed(_topics(sorted(unassessed, key=rank)), 'and')}.")
    blocks = ["FINDINGS:", *findings], ["IMPRESSION:", *impression], ["LIMITATIONS:", *limits]
    return "\n\n".join("\n".join(lines) for lines in blocks)


def _topics(names: Iterable[str]) -> list[str]:
    return [phrase(name).topic for name in names]


def _listed(items: Iterable[str], conjunction: str) -> str:
    *first, last = list(dict.fromkeys(items)) or [""]
    # A comma keeps "congestion or edema" together, and apart from its neighbours.
    comma = "," if any(" or " in item for item in (*first, last)) else ""
    return f"{', '.join(first)}{comma} {conjunction} {last}" if first else last


def _sentence(clauses: Sequence[str]) -> str:
    *first, last = list(dict.fromkeys(clauses)) or [""]
    text = f"{', '.join(first)}, and {last}" if first else last
    return text and f"{text[0].upper()}{text[1:]}."
