"""Computes the precision, recall and F1 of findings from counts of hits, claims and true cases."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from cxr_jax.findings.names import NO_FINDING, OBSERVATIONS

Counts = Float[np.ndarray, "... findings"]

FIVE_OBSERVATIONS = ("Atelectasis", "Cardiomegaly", "Consolidation", "Edema", "Pleural Effusion")


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Divides, and gives zero where the whole is zero but for rounding."""
    return np.where(whole > 1e-9, part / np.maximum(whole, 1e-9), 0.0)


def finding_counts(
    names: Sequence[str], truth: Counts, stated: Bool[np.ndarray, "studies findings"]
) -> dict[str, np.ndarray]:
    """Returns each study's counts. A finding whose truth is NaN is in none of them."""
    known, true = ~np.isnan(truth), truth == 1
    predicted, diseases = stated & known, [name != NO_FINDING for name in names]
    abnormal, called = true[:, diseases].any(1), predicted[:, diseases].any(1)
    normal = known.any(1) & ~abnormal
    return {
        "hits": predicted & true,
        "predicted": predicted,
        "support": true,
        "abnormal": abnormal,
        "normal": normal,
        "called_normal": abnormal & ~called,
        "called_abnormal": normal & called,
    }


def finding_scores(hits: Counts, predicted: Counts, support: Counts) -> dict[str, np.ndarray]:
    """Returns the macro and micro scores.

    A finding that is neither true of any study nor asserted of any has no F1, and stays out of the
    macro mean. Asserting it once brings it in, at zero.
    """
    in_play = (predicted + support > 1e-9).sum(-1)
    each = _rates(hits, predicted, support)
    pooled = _rates(hits.sum(-1), predicted.sum(-1), support.sum(-1))
    macro = {f"finding_{name}": ratio(rate.sum(-1), in_play) for name, rate in each.items()}
    return macro | {f"finding_micro_{name}": rate for name, rate in pooled.items()}


def five_scores(
    names: Sequence[str], hits: Counts, predicted: Counts, support: Counts
) -> dict[str, np.ndarray]:
    """Returns the F1 over the five observations that the field quotes, if those are scored."""
    if not set(FIVE_OBSERVATIONS) <= set(names):
        return {}
    five = [names.index(name) for name in FIVE_OBSERVATIONS]
    scores = finding_scores(hits[..., five], predicted[..., five], support[..., five])
    return {f"{name}_5": scores[name] for name in ("finding_f1", "finding_micro_f1")}


def chexbert_scores(hits: Counts, predicted: Counts, support: Counts) -> dict[str, np.ndarray]:
    """Returns the F1s over 14 and 5 observations. As in RadEval, one that never occurs has 0."""
    scores = {}
    for names in (OBSERVATIONS, FIVE_OBSERVATIONS):
        columns = [OBSERVATIONS.index(name) for name in names]
        counts = [each[..., columns] for each in (hits, predicted, support)]
        scores[f"chexbert_micro_f1_{len(names)}"] = _rates(*(x.sum(-1) for x in counts))["f1"]
        scores[f"chexbert_macro_f1_{len(names)}"] = _rates(*counts)["f1"].mean(-1)
    return scores


def finding_table(
    names: Sequence[str], hits: Counts, predicted: Counts, support: Counts
) -> dict[str, dict[str, float]]:
    """Returns each finding's counts and rates."""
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
