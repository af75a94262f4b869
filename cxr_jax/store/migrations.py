"""The classifiers of formats 1 and 2, as today's, with the same probabilities."""

from collections.abc import Mapping

import numpy as np

from cxr_jax.models.classifier.classifier import Calibration, Classifier
from cxr_jax.models.classifier.decisions import MIN_AUC, MIN_SUPPORT, sigmoid
from cxr_jax.models.classifier.views import CASES, KINDS, LATERAL, ViewTests

Tensors = Mapping[str, np.ndarray]

STRAIGHT = 1e4  # a scale so large that the log-odds are linear
# Half of what denials may miss, since this cut comes from a curve and not from a count.
MISSED = 0.05


def old_classifier(old: Tensors) -> Classifier:
    classifier = _from_zones(old) if "direction" in old else _from_logistic(old)
    tables = (np.asarray(table, np.float32) for table in classifier.calibration)
    return classifier._replace(calibration=Calibration(*tables))


def _from_logistic(old: Tensors) -> Classifier:
    """`best` had a head for whole studies and one for a lone view, and assessed everything."""
    heads, dim, findings = old["kernel"].shape
    head = np.array([len(case) == 1 for case in CASES], int)
    ones = np.ones((len(CASES), findings))
    calibration = Calibration(
        slope=ones[..., None, None] * np.ones((len(KINDS), 1)) * np.eye(heads)[head, None, None],
        centre=0 * ones,
        scale=STRAIGHT * ones,
        intercept=old["bias"][head],
        threshold=old["threshold"][head],
        rule_out=0 * ones,
        f1_weight=old["worth"][head],
        auc=0 * ones,
        support=0 * ones,
        assessed=ones,
    )
    one_kind = ViewTests(np.zeros((2, 1, dim), np.float32), np.zeros(2, np.float32))
    baseline = np.zeros((heads, 1, findings), np.float32)
    return Classifier(one_kind, old["kernel"][:, None], baseline, calibration)


def _from_zones(old: Tensors) -> Classifier:
    """`grounded` had two kinds of view, each with its head, and cases for either and for both."""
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
        rule_out=_rule_out(scale, intercept),
        f1_weight=old["worth"][case],
        auc=auc,
        support=support,
        assessed=(auc >= MIN_AUC) & (support >= MIN_SUPPORT),
    )
    tests = ViewTests(test, np.array([old["offset"], 0], np.float32))
    return Classifier(tests, old["kernel"], old["usual"], calibration)


def _rule_out(scale: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    """The held-out scores are gone, but they were standardised, and their curve was kept."""
    score = np.linspace(-4, 4, 401)[:, None, None]
    probability = sigmoid(scale * np.arcsinh(score) + intercept)
    cases = (probability * np.exp(-(score**2) / 2)).cumsum(0)
    return (probability * (cases <= MISSED * cases[-1])).max(0)
