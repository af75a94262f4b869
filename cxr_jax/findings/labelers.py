"""Chooses a labeler, which reads the findings that a batch of reports asserts."""

import functools
from collections.abc import Sequence

from cxr_jax.base.messages import InputError, suggestion
from cxr_jax.findings import labeler
from cxr_jax.findings.chexbert import CheXbert, open_chexbert
from cxr_jax.findings.labeler import RULES_NAME, Status

RULES, CHEXBERT = "rules", "chexbert"
_by_rules = functools.lru_cache(8192)(labeler.label)  # models repeat themselves


class Rules:
    """Labels a batch of reports by the rules, through the interface that CheXbert has too."""

    name = RULES_NAME  # for signatures; it changes whenever a report could be labelled differently

    def label(self, texts: Sequence[str], names: Sequence[str]) -> list[dict[str, Status]]:
        return [dict(_by_rules(text, tuple(names))) for text in texts]


Labeler = Rules | CheXbert


def get_labeler(spec: str) -> Labeler:
    """Returns the labeler named `rules` or nothing, `chexbert`, or `chexbert:FILE`."""
    kind, colon, file = spec.partition(":")
    if spec in ("", RULES):
        return Rules()
    if kind == CHEXBERT and (file or not colon):
        return open_chexbert(file)
    raise InputError(
        f"unknown labeler {spec!r}; choose {RULES}, {CHEXBERT} or {CHEXBERT}:FILE."
        + suggestion(kind, {RULES, CHEXBERT} - {kind})
    )


def asserted_by(
    labeler: Labeler, texts: Sequence[str], names: Sequence[str]
) -> list[frozenset[str]]:
    """Returns the findings that are present or uncertain in each text, reading each once."""
    distinct = list(dict.fromkeys(texts))
    found = {
        text: frozenset(name for name, status in each.items() if status is not Status.ABSENT)
        for text, each in zip(distinct, labeler.label(distinct, names), strict=True)
    }
    return [found[text] for text in texts]
