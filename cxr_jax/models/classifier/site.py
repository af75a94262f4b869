"""Corrects a classifier's probabilities, thresholds and limits for one site, from its labels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from cxr_jax.models.classifier import decisions
from cxr_jax.models.classifier.classifier import Calibration, Classifier
from cxr_jax.models.classifier.clearing import MISSED, MISSED_PNEUMOTHORAX, Clearing
from cxr_jax.models.classifier.decisions import FEWEST_CASES, Values, logit, sigmoid, support
from cxr_jax.models.classifier.examples import Labels, patient_groups
from cxr_jax.models.classifier.ridge import FOLDS, auc
from cxr_jax.models.classifier.views import CASES

SLOPE_PENALTY = 3.0  # so that a few cases move the prevalence more than the slope
FEWEST_STUDIES = 20  # with one combination of views, for anything to change there


class Site(NamedTuple):
    """A site's labelled studies, as the classifier saw them."""

    probabilities: Labels
    labels: Labels
    case: Int[np.ndarray, " studies"]
    patients: np.ndarray

    @property
    def supplied(self) -> dict[int, Bool[np.ndarray, " studies"]]:
        """Returns the studies of each case that has enough. Two views of a kind count as one."""
        alike = np.array([[set(one) == set(other) for other in CASES] for one in CASES])
        each = enumerate(alike[:, self.case])
        return {index: rows for index, rows in each if rows.sum() >= FEWEST_STUDIES}

    def auc(self, finding: int, rows: Bool[np.ndarray, " studies"] | slice = np.s_[:]) -> float:
        return auc(self.labels[rows, finding], self.probabilities[rows, finding])

    def is_beyond_chance(self, area: float, finding: int, rows: np.ndarray | slice) -> bool:
        tried = int((~np.isnan(self.labels)).any(0).sum())
        return decisions.beats_chance(area, self.labels[rows, finding], self.patients[rows], tried)

    def runs_against(self, finding: int) -> bool:
        """Whether the model ranks this finding's cases below the other studies, beyond chance."""
        has_both = support(self.labels[:, finding]) > 0
        return has_both and self.is_beyond_chance(1 - self.auc(finding), finding, np.s_[:])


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
    """How one finding was corrected, and on which studies."""

    rows: Bool[np.ndarray, " studies"]
    correction: Correction
    flagged: Bool[np.ndarray, " rows"]  # each by a correction from the other folds of patients


def fit_site(
    classifier: Classifier, site: Site, aims: Sequence[Aim]
) -> tuple[Classifier, dict[int, Outcome]]:
    """Returns the site's classifier, and an outcome for each finding that was corrected."""
    new, outcomes = jax.tree.map(np.array, classifier), {}
    corrected, supplied = site.probabilities.copy(), np.isin(range(len(CASES)), [*site.supplied])
    for finding, aim in enumerate(aims):
        tables = Calibration(*(table[:, finding] for table in new.calibration))  # to write through
        _reassess(tables, site, finding)
        cases = supplied & (tables.assessed > 0)
        rows = cases[site.case] & ~np.isnan(site.labels[:, finding])
        truth, old = site.labels[rows, finding], site.probabilities[rows, finding]
        # A line through noise is flat, and its threshold would report every study or none.
        if support(truth) < FEWEST_CASES or not site.is_beyond_chance(
            site.auc(finding, rows), finding, rows
        ):
            continue
        folds, flagged = patient_groups(site.patients[rows].tolist(), FOLDS), truth < 0
        for held in (folds == each for each in np.unique(folds)):
            rest = ~held if support(truth[~held]) else held  # one fold may have all the cases
            other = _correct(old[rest], truth[rest], aim)
            flagged[held] = other(old[held]) > other.threshold
        correction = _correct(old, truth, aim)
        _apply(correction, tables, cases, old)
        corrected[cases[site.case], finding] = correction(corrected[cases[site.case], finding])
        outcomes[finding] = Outcome(rows, correction, flagged)
    _set_limits(new, classifier.clearing, site, corrected)
    return new, outcomes


def _reassess(tables: Calibration, site: Site, finding: int) -> None:
    """Decides again on which views a finding is assessed, by the old evidence and the new."""
    for index, rows in site.supplied.items():
        if (cases := support(site.labels[rows, finding])) < FEWEST_CASES:
            continue
        own, earlier = site.auc(finding, rows), int(tables.support[index])
        area = decisions.pooled_auc(float(tables.auc[index]), earlier, own, cases)
        cases += earlier
        is_real = tables.assessed[index] or site.is_beyond_chance(own, finding, rows)
        tables.auc[index], tables.support[index] = area, cases  # type: ignore[index]
        tables.assessed[index] = is_real and decisions.is_accurate(area, cases)  # type: ignore[index]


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
    """Returns a value that at least this share of `own` lies below, midway to the next study's."""
    last = np.sort(own)[math.ceil(share * len(own) - 1e-9) - 1]
    return float(last + everyone[everyone > last].min(initial=end)) / 2


def _apply(correction: Correction, tables: Calibration, cases: np.ndarray, old: Values) -> None:
    """Writes a correction into the tables of these cases."""
    weight = decisions.f1_weight(correction(old), correction.threshold)
    for table in tables.slope, tables.centre, tables.scale, tables.intercept:
        table[cases] *= correction.slope  # type: ignore[index]
    tables.intercept[cases] += correction.shift  # type: ignore[index]
    tables.threshold[cases], tables.f1_weight[cases] = correction.threshold, weight  # type: ignore[index]


def _set_limits(classifier: Classifier, old: Clearing, site: Site, corrected: Labels) -> None:
    """Fits the acute probability and both limits, on the views that the site supplied."""
    new = classifier.clearing
    for index, rows in site.supplied.items():
        new.calibrate(index, corrected[rows], site.labels[rows])
        each = zip(
            (new.limit, new.pneumothorax_limit),
            (MISSED, MISSED_PNEUMOTHORAX),
            old.scores(site.probabilities[rows], index),
            new.scores(corrected[rows], index),
            new.truth(site.labels[rows]),
            strict=True,
        )
        passes = np.ones(rows.sum(), bool)  # the limits so far
        for limit, missed, before, after, truth in each:
            scores = np.asarray(after)
            # On the new scale, the old limit is the one that lets as many studies through.
            carried = np.sort([0, *scores])[int((before < limit[index]).sum())]
            # That serves only where the site has too few cases for a limit of its own.
            cases = np.where(passes, scores, 1)[truth == 1]
            lowest = min(carried, decisions.HIGHEST_LIMIT, *cases)
            limit[index] = decisions.limit_below(cases, missed) or lowest  # type: ignore[index]
            passes &= scores < limit[index]
        if not (classifier.calibration.assessed[index] * new.pneumothorax).any():
            new.pneumothorax_limit[index] = 0  # type: ignore[index]
