"""Scores how well probabilities rank studies, and whether they mean what they say."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from cxr_jax.evaluation.resampling import Patients, bootstrap_weights, percentiles

Truth = Bool[np.ndarray, " studies"]
Probabilities = Float[np.ndarray, " studies"]
Weights = Float[np.ndarray, "resamples studies"]

# Narrow where most probabilities lie, since most findings are rare.
CALIBRATION_EDGES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75)


def auc(truth: np.ndarray, scores: Probabilities) -> float | None:
    """Returns the chance that a true case outranks another study, or None without both.

    A study whose truth is NaN is left out.
    """
    known = ~np.isnan(truth)
    return _number(_weighted_auc(truth[known] > 0, scores[known], np.ones((1, known.sum())))[0])


def mean_of_known(areas: Iterable[float | None]) -> float | None:
    """Returns the mean of the AUCs that have a value."""
    known = [area for area in areas if area is not None]
    return float(np.mean(known)) if known else None


def probability_scores(
    names: Sequence[str],
    truth_table: Float[np.ndarray, "studies findings"],
    probabilities: Float[np.ndarray, "studies findings"],
    *,
    flagged: Bool[np.ndarray, "studies findings"] | None = None,
    patients: Patients = None,
) -> tuple[dict[str, dict[str, Any]], dict[str, Any]]:
    """Returns each finding's scores, and those of all together. One with no value is None.

    A study is left out of a finding's scores where its truth or its probability is NaN. `flagged`
    says where a probability passed its threshold.
    """
    known, truth = ~np.isnan(truth_table + probabilities), truth_table > 0

    def rates(column: int, weights: Weights) -> dict[str, np.ndarray]:
        rows = known[:, column]
        true, weights = truth[rows, column], weights[:, rows]
        area = {"auc": _weighted_auc(true, probabilities[rows, column], weights)}
        return area if flagged is None else area | _rates(true, flagged[rows, column], weights)

    chunks = [
        [rates(column, weights) for column in range(len(names))]
        for weights in bootstrap_weights(len(truth), patients)
    ]
    each: dict[str, dict[str, Any]] = {}
    areas = []
    for column, name in enumerate(names):
        scores = each[name] = {}
        for score, (value,) in rates(column, np.ones((1, len(truth)))).items():
            drawn = np.concatenate([chunk[column][score] for chunk in chunks])
            scores[score] = _number(value)
            scores[f"{score}_interval"] = None if np.isnan(value) else percentiles(drawn)
            if score == "auc" and not np.isnan(value):
                areas.append(drawn)
        rows = known[:, column]
        scores |= _calibration_scores(truth[rows, column], probabilities[rows, column])
    mean_drawn = np.ma.masked_invalid(areas).mean(0).filled(np.nan) if areas else None
    return each, {
        "mean_auc": mean_of_known(scores["auc"] for scores in each.values()),
        "mean_auc_interval": None if mean_drawn is None else percentiles(mean_drawn),
        "calibration": _calibration(truth[known], probabilities[known]),
    }


def _weighted_auc(truth: Truth, scores: Probabilities, weights: Weights) -> np.ndarray:
    """Returns each resample's AUC, or NaN if it lacks either kind of study. Ties count half."""
    others = np.flatnonzero(~truth)[np.argsort(scores[~truth])]
    lowest = np.pad(weights[:, others].cumsum(1), ((0, 0), (1, 0)))  # the weight of the k lowest
    below = lowest[:, np.searchsorted(scores[others], scores[truth], "left")]
    not_above = lowest[:, np.searchsorted(scores[others], scores[truth], "right")]
    cases = weights[:, truth]
    return _share((cases * (below + not_above)).sum(1) / 2, cases.sum(1) * lowest[:, -1])


def _rates(truth: Truth, flagged: Truth, weights: Weights) -> dict[str, np.ndarray]:
    cells = [truth & flagged, truth & ~flagged, ~truth & flagged, ~truth & ~flagged]
    hits, misses, false_alarms, cleared = np.array(cells, float) @ weights.T
    return {
        "sensitivity": _share(hits, hits + misses),
        "specificity": _share(cleared, cleared + false_alarms),
        "ppv": _share(hits, hits + false_alarms),
        "npv": _share(cleared, cleared + misses),
    }


def _calibration_scores(truth: Truth, probabilities: Probabilities) -> dict[str, float | None]:
    return {
        "brier": float(np.mean((probabilities - truth) ** 2)) if len(truth) else None,
        "expected": float(probabilities.sum()),  # cases, to set beside the support
        "calibration_error": _calibration(truth, probabilities)["error"],
    }


def _calibration(truth: Truth, probabilities: Probabilities) -> dict[str, Any]:
    """Returns bins of probability, and the mean gap between each and its observed share."""
    which = np.digitize(probabilities, CALIBRATION_EDGES)
    bins = [
        {
            "count": int(inside.sum()),
            "probability": float(probabilities[inside].mean()),
            "observed": float(truth[inside].mean()),
        }
        for inside in (which == index for index in np.unique(which))
    ]
    gaps = sum(each["count"] * abs(each["probability"] - each["observed"]) for each in bins)
    return {"error": gaps / len(truth) if bins else None, "bins": bins}


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole, whole, np.nan)


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
