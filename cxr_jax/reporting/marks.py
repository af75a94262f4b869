"""Finds the words of a case's two reports that speak of missed, invented and matched findings."""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence

from cxr_jax.findings.labeler import Status, asserted, mentions
from cxr_jax.findings.names import NO_FINDING
from cxr_jax.reporting.case import Case
from cxr_jax.text.protocols import Protocol

OUTCOMES = ("missed", "invented", "matched")  # a word with several takes the first


@dataclasses.dataclass(frozen=True, kw_only=True)
class Phrase:
    words: list[str]  # each with the space before it
    outcome: str | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Marks:
    outcomes: dict[str, str]  # finding -> one of OUTCOMES
    reference: list[Phrase]
    generated: list[Phrase]  # its words are the case's, one for one


def mark_case(case: Case, protocol: Protocol, names: Sequence[str]) -> Marks:
    """Reads the generated text as the scorer does, so that marks and scores agree."""
    text = protocol.text(case.words)
    found = asserted(text, names)
    groups = (case.truth - found, found - case.truth, found & case.truth)
    outcomes = {
        finding: outcome
        for outcome, findings in zip(OUTCOMES, groups, strict=True)
        for finding in sorted(findings - {NO_FINDING})
    }
    true_outcomes = {name: outcome for name, outcome in outcomes.items() if name in case.truth}
    true_ends = [word.end() for word in re.finditer(r"\w+|\S", case.reference)]
    ends = [len(protocol.text(case.words[: count + 1])) for count in range(len(case.words))]
    return Marks(
        outcomes=outcomes,
        reference=_phrases(case.reference, true_ends, true_outcomes),
        generated=_phrases(text, ends, outcomes),
    )


def _phrases(text: str, word_ends: Sequence[int], outcomes: Mapping[str, str]) -> list[Phrase]:
    claims = [m for m in mentions(text, tuple(outcomes)) if m.status is not Status.ABSENT]

    def outcome(span: tuple[int, int]) -> str | None:
        here = (outcomes[m.finding] for m in claims if m.start < span[1] and span[0] < m.end)
        return min(here, key=OUTCOMES.index, default=None)

    return [
        Phrase(words=[text[start:end] for start, end in spans], outcome=shared)
        for shared, spans in itertools.groupby(itertools.pairwise([0, *word_ends]), outcome)
    ]
