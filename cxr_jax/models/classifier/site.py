"""Corrects a classifier's probabilities and thresholds for one site, from that site's labels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from cxr_jax.models.classifier import decisions
from cxr_jax.models.classifier.classifier import Calibration
from cxr_jax.models.classifier.decisions import (
    FEWEST_CASES,
    MIN_SUPPORT,
    Values,
    logit,
    sigmoid,
    support,
)
from cxr_jax.models.classifier.examples import Labels, patient_groups
from cxr_jax.models.classifier.ridge import FOLDS, auc
from cxr_jax.models.classifier.views import CASES

SLOPE_PENALTY = 3.0  # so that a few cases move the prevalence more than the slope


class Aim(NamedTuple):
    """What a threshold is set for. With neither, it is the best expected F1."""

    sensitivity: float | None = None
    specificity: float | None = None


class Correction(NamedTuple):
    slope: float  # on the log-odds
    shift: float
    threshold: float

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        return sigmoid(self.slope * logit(probabilities) + self.shift)


class Outcome(NamedTuple):
    """Of one finding. Without a correction, there were too few cases, and nothing changed."""

    labels: Values
    probabilities: Values  # before the correction
    correction: Correction | None = None
    flagged: Values | None = None  # each by a correction from the other folds of patients


def fit_site(
    calibration: Calibration,
    probabilities: Labels,
    labels: Labels,
    case: Int[np.ndarray, " studies"],
    patients: Sequence[str],
    aims: Sequence[Aim],
) -> tuple[Calibration, list[Outcome]]:
    new = Calibration(*(np.array(table) for table in calibration))
    fold, outcomes = patient_groups(patients, FOLDS), []
    kinds = [set(each) for each in CASES]
    alike = np.array([[one == other for other in kinds] for one in kinds])
    for finding, aim in enumerate(aims):
        tables = Calibration(*(table[:, finding] for table in new))  # views, to write through
        truth, old = labels[:, finding], probabilities[:, finding]
        known = ~np.isnan(truth)
        # Where the site has enough of one case, it says whether the finding can be told there.
        for index, rows in enumerate(alike[:, case] & known):
            if (cases := support(truth[rows])) >= MIN_SUPPORT:
                tables.auc[index], tables.support[index] = auc(truth[rows], old[rows]), cases
                tables.assessed[index] = decisions.is_assessed(float(tables.auc[index]), cases)
        rows = known & (tables.assessed[case] > 0)
        if support(truth[rows]) < FEWEST_CASES:
            outcomes.append(Outcome(truth[known], old[known]))
            continue
        truth, old, folds = truth[rows], old[rows], fold[rows]
        flagged = np.zeros(len(truth), bool)
        for held in (folds == each for each in np.unique(folds)):
            rest = ~held if support(truth[~held]) else held  # one patient may have all the cases
            other = _correct(old[rest], truth[rest], aim)
            flagged[held] = other(old[held]) > other.threshold
        correction = _correct(old, truth, aim)
        _apply(correction, tables, correction(old), truth, alike[:, case[rows]])
        outcomes.append(Outcome(truth, old, correction, flagged))
    return new, outcomes


def _correct(probabilities: Values, labels: Values, aim: Aim) -> Correction:
    logits = logit(probabilities)
    centre = logits.mean()
    (slope,), (level,) = decisions.logistic(
        logits[:, None] - centre, labels, SLOPE_PENALTY, prior=1.0
    )
    line = Correction(slope, level - slope * centre, 0.0)
    corrected = line(probabilities)
    if aim.sensitivity is not None:
        threshold = -_cut(-corrected[labels == 1], -corrected, aim.sensitivity, -0.0)
    elif aim.specificity is not None:
        threshold = _cut(corrected[labels == 0], corrected, aim.specificity, 1.0)
    else:
        threshold = decisions.f1_threshold(corrected)
    return line._replace(threshold=threshold)


def _cut(own: Float[np.ndarray, " own"], everyone: Values, share: float, end: float) -> float:
    """A value that at least this share of `own` lies below, midway to the next study's."""
    last = np.sort(own)[math.ceil(share * len(own) - 1e-9) - 1]
    return float(last + everyone[everyone > last].min(initial=end)) / 2


def _apply(
    correction: Correction,
    tables: Calibration,
    corrected: Values,
    labels: Values,
    cases: np.ndarray,
) -> None:
    for table in tables.slope, tables.centre, tables.scale, tables.intercept:
        table[...] *= correction.slope  # type: ignore[index]
    rule_out = correction(np.asarray(tables.rule_out)) * (tables.rule_out > 0)
    for index, rows in enumerate(cases):
        own = np.sort(corrected[rows & (labels == 1)])
        if len(own) >= MIN_SUPPORT:
            rule_out[index] = decisions.rule_out(corrected[rows], labels[rows])
        elif len(own):  # too few to raise it, but they can show that it is too high
            most = int(decisions.MISSED_BY_DENIALS * len(own))
            rule_out[index] = min(rule_out[index], own[most])
    weight = decisions.f1_weight(corrected, correction.threshold)
    for table, value in (
        (tables.intercept, tables.intercept + correction.shift),
        (tables.threshold, correction.threshold),
        (tables.rule_out, rule_out),
        (tables.f1_weight, weight),
    ):
        table[...] = value  # type: ignore[index]
