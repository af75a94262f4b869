"""Precision, recall and F1 of findings, from counts of hits, assertions and true cases."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

Counts = Float[np.ndarray, "... findings"]


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Zero where the whole is zero, give or take rounding."""
    return np.where(whole > 1e-9, part / np.maximum(whole, 1e-9), 0.0)


def finding_scores(hits: Counts, predicted: Counts, support: Counts) -> dict[str, np.ndarray]:
    """Macro and micro scores.

    A finding that is neither true of any study nor asserted of any has no F1, and stays out of
    the macro mean. Asserting it once brings it in, at zero.
    """
    in_play = (predicted + support > 1e-9).sum(-1)
    each = _rates(hits, predicted, support)
    pooled = _rates(hits.sum(-1), predicted.sum(-1), support.sum(-1))
    macro = {f"finding_{name}": ratio(rate.sum(-1), in_play) for name, rate in each.items()}
    return macro | {f"finding_micro_{name}": rate for name, rate in pooled.items()}


def finding_table(
    names: Sequence[str], hits: Counts, predicted: Counts, support: Counts
) -> dict[str, dict[str, float]]:
    rates = _rates(hits, predicted, support)
    return {
        finding: {"support": int(support[index]), "predicted": int(predicted[index])}
        | {name: float(rate[index]) for name, rate in rates.items()}
        for index, finding in enumerate(names)
    }


def _rates(hits: np.ndarray, predicted: np.ndarray, support: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "f1": ratio(2 * hits, predicted + support),
        "precision": ratio(hits, predicted),
        "recall": ratio(hits, support),
    }
