"""Describes a report's text for the pages: its sections, and what it says of each finding."""

import itertools
import re
from collections.abc import Collection, Sequence
from typing import Any

from cxr_jax.findings.labeler import Status, mentions
from cxr_jax.findings.names import FURTHER, GROUPS
from cxr_jax.findings.terms import term

Passage = dict[str, Any]

# CheXpert's observations are left out, since by their rules "stable heart" is a finding.
KNOWN_FINDINGS = (*GROUPS, *FURTHER)
_BREAK = re.compile(r"(?:\n\n|^|(?<=\. ))(findings|impression|limitations):\s*|\n\n", re.I | re.M)


def passage(text: str, names: Sequence[str]) -> Passage:
    """Returns the text with its `sections`, the impression first, and its `mentions`.

    A section is [start, end, title]. A mention is [start, end, findings, status], where the finding
    that the words name comes first. It has other findings than `names` only if it has none of them.
    """
    found, phrases = mentions(text, tuple(dict.fromkeys((*names, *KNOWN_FINDINGS)))), []
    for (start, end, status), group in itertools.groupby(
        found, lambda mention: (mention.start, mention.end, mention.status)
    ):
        findings = [mention.finding for mention in group]
        findings = [name for name in findings if name in names] or findings
        findings = list(dict.fromkeys(_named(text[start:end], findings) + findings))
        phrases.append([start, end, findings, status.name.lower()])
    breaks = list(_BREAK.finditer(text))
    starts, ends = [0, *(x.end() for x in breaks)], [*(x.start() for x in breaks), len(text)]
    titles = ["", *((x[1] or "").capitalize() for x in breaks)]
    sections = [[a, b, title] for a, b, title in zip(starts, ends, titles, strict=True) if a < b]
    sections.sort(key=lambda section: section[2] != "Impression")
    return {"text": text, "sections": sections, "mentions": phrases}


def generated_passage(
    text: str, names: Sequence[str], findings: Collection[str], indeterminate: Collection[str] = ()
) -> Passage:
    """Returns a model's passage, with the `states` of the findings that it speaks of.

    `findings` decides what is stated, and the labeler only tells how firmly. A finding is
    `included` if it is stated only by another's name, as a nodule is by "mass".
    """
    shown = passage(text, names)
    absent = Status.ABSENT.name.lower()
    denials = [name for _, _, of, status in shown["mentions"] if status == absent for name in of]
    states = dict.fromkeys(denials, "denied") | dict.fromkeys(indeterminate, "indeterminate")
    for name in findings:
        claims = [each for each in shown["mentions"] if name in each[2] and each[3] != absent]
        own = [status for a, b, of, status in claims if name in _named(text[a:b], of)]
        # The first claim decides, since an impression may hedge a whole list with one word.
        firm = "suspected" if own[:1] == ["uncertain"] else "stated"
        is_included = claims and not own and all(each[2][0] in findings for each in claims)
        states[name] = "included" if is_included else firm
    return shown | {"states": {name: states[name] for name in names if name in states}}


def _named(words: str, findings: list[str]) -> list[str]:
    """Returns those of a phrase's findings that it calls by name, or else all of them."""
    return [name for name in findings if term(name).split()[-1] in words.lower()] or findings
