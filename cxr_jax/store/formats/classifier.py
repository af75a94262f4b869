"""Reads the classifiers of earlier formats, with the same probabilities and no clearing limits."""

from collections.abc import Mapping, Sequence

import numpy as np

from cxr_jax.models.classifier.classifier import Calibration, Classifier
from cxr_jax.models.classifier.clearing import Clearing
from cxr_jax.models.classifier.decisions import MIN_AUC, MIN_SUPPORT
from cxr_jax.models.classifier.views import CASES, KINDS, LATERAL, ViewTests

Tensors = Mapping[str, np.ndarray]

STRAIGHT = 1e4  # a scale so large that the log-odds are linear


def old_classifier(old: Tensors, names: Sequence[str]) -> Classifier:
    """Reads the classifier of format 1 or 2."""
    read = _from_zones if "direction" in old else _from_logistic
    classifier = read(old, Clearing.without_limits(names))
    tables = (np.asarray(table, np.float32) for table in classifier.calibration)
    return classifier._replace(calibration=Calibration(*tables))


def _from_logistic(old: Tensors, clearing: Clearing) -> Classifier:
    """Reads `best`, which had one head for whole studies and one for a lone view."""
    heads, dim, findings = old["kernel"].shape
    head = np.array([len(case) == 1 for case in CASES], int)
    ones = np.ones((len(CASES), findings))
    calibration = Calibration(
        slope=ones[..., None, None] * np.ones((len(KINDS), 1)) * np.eye(heads)[head, None, None],
        centre=0 * ones,
        scale=STRAIGHT * ones,
        intercept=old["bias"][head],
        threshold=old["threshold"][head],
        f1_weight=old["worth"][head],
        auc=0 * ones,
        support=0 * ones,
        assessed=ones,
    )
    one_kind = ViewTests(np.zeros((2, 1, dim), np.float32), np.zeros(2, np.float32))
    baseline = np.zeros((heads, 1, findings), np.float32)
    return Classifier(one_kind, old["kernel"][:, None], baseline, calibration, clearing)


def _from_zones(old: Tensors, clearing: Clearing) -> Classifier:
    """Reads `grounded`, which had a head for each of two kinds of view, and three cases."""
    heads, zones, channels, _ = old["kernel"].shape
    test = np.zeros((2, zones, channels), np.float32)
    test[0, 0] = old["direction"]
    head = np.array([kind == LATERAL for kind in KINDS], int)
    case = np.array([sum({1 + head[kind] for kind in each}) - 1 for each in CASES])
    scale, intercept, auc, support = (old[x][case] for x in ("reach", "bias", "auc", "support"))
    calibration = Calibration(
        slope=old["slope"][case][:, head].swapaxes(1, 2)[..., None] * np.eye(heads)[head],
        centre=0 * scale,
        scale=scale,
        intercept=intercept,
        threshold=old["threshold"][case],
        f1_weight=old["worth"][case],
        auc=auc,
        support=support,
        assessed=(auc >= MIN_AUC) & (support >= MIN_SUPPORT),
    )
    tests = ViewTests(test, np.array([old["offset"], 0], np.float32))
    return Classifier(tests, old["kernel"], old["usual"], calibration, clearing)
