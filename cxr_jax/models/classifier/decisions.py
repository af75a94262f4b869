"""The statistics that turn held-out scores into probabilities, thresholds and limits."""

from statistics import NormalDist

import numpy as np
from jaxtyping import Float, Int

Values = Float[np.ndarray, " studies"]

MIN_AUC = 0.7
MIN_SUPPORT = 20  # with fewer cases, an AUC is uncertain by more than 0.1
FEWEST_CASES = 10  # that can do, if their AUC is above MIN_AUC beyond doubt
LOWEST_THRESHOLD = 0.05  # or a finding that the data lacks would be reported on a whim
CONFIDENCE = 0.9
HIGHEST_LIMIT = 0.5  # what is likelier than not is never denied
EARLIER_CASES = 100  # the most that cases elsewhere count for, against those of a new site
ALPHA = 0.05  # the chance that noise passes for skill, in any of the tests of one fit


def logistic(
    inputs: Float[np.ndarray, "studies inputs"],
    labels: Values,
    penalty: float,
    groups: Int[np.ndarray, " studies"] | None = None,
    prior: float = 0.0,
) -> tuple[Float[np.ndarray, " inputs"], Float[np.ndarray, " groups"]]:
    """Fits slopes, which the penalty draws towards the prior, and an intercept for each group."""
    from scipy import optimize  # slow to import, and prediction does not need it

    groups = np.zeros(len(labels), int) if groups is None else groups
    x, count = np.hstack([inputs, groups[:, None] == np.unique(groups)]), inputs.shape[1]
    # Half a study of each kind keeps the intercept finite for a finding that never occurs.
    y = (labels.astype(float) * len(labels) + 0.5) / (len(labels) + 1)
    is_slope = np.arange(x.shape[1]) < count

    def loss_and_gradient(line: np.ndarray) -> tuple[float, np.ndarray]:
        logits, away = x @ line, is_slope * (line - prior)
        loss = (np.logaddexp(0, logits) - y * logits).sum() + penalty * away @ away / 2
        return loss, (sigmoid(logits) - y) @ x + penalty * away

    # Evidence never counts against a finding.
    bounds = [(1e-6 if slope else None, None) for slope in is_slope]
    line = optimize.minimize(loss_and_gradient, 0.5 * is_slope, jac=True, bounds=bounds).x
    return line[:count], line[count:]


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def logit(probabilities: np.ndarray) -> np.ndarray:
    within = np.clip(np.asarray(probabilities, float), 1e-12, 1 - 1e-7)
    return np.log(within / (1 - within))


def f1_threshold(probabilities: Values) -> float:
    """Returns the best threshold for F1, which is half the best F1 (Lipton et al., 2014).

    The expected F1 is used, since it is steadier than a count of a rare finding's few cases.
    """
    hits = np.sort(probabilities)[::-1].cumsum()
    return max(float((hits / (hits[-1] + np.arange(1, len(hits) + 1))).max()), LOWEST_THRESHOLD)


def f1_weight(probabilities: Values, threshold: float) -> float:
    """Returns how far one study moves the finding's F1, which is further for a rare finding."""
    return 1 / max(float((probabilities + (probabilities > threshold)).mean()), LOWEST_THRESHOLD)


def limit_below(cases: Values, missed: float) -> float:
    """Returns the highest limit that at most the share `missed` of new cases fall under.

    It is a tolerance bound, which holds with CONFIDENCE. With too few cases for that, it is 0.
    """
    from scipy import special

    # The chance of so few cases under a limit that in truth misses too many.
    chance = special.bdtr(np.arange(len(cases)), len(cases), missed)
    return min(float(np.sort(cases)[chance <= 1 - CONFIDENCE].max(initial=0)), HIGHEST_LIMIT)


def fewest_for_limit(missed: float) -> int:
    """Counts the cases that `limit_below` needs."""
    return int(np.ceil(np.log(1 - CONFIDENCE) / np.log(1 - missed)))


def support(labels: Values) -> int:
    """Counts the positive studies, or the negative ones if those are fewer."""
    return int(min((labels == 1).sum(), (labels == 0).sum()))


def is_accurate(auc: float, cases: int) -> bool:
    """Whether an AUC on so many cases is high enough for the finding to be assessed."""
    doubt = 1.645 * (auc * (1 - auc) / max(cases, 1)) ** 0.5  # an upper bound on its error's
    # The third decimal is noise, and is not shown.
    return round(auc - doubt * (cases < MIN_SUPPORT), 2) >= MIN_AUC and cases >= FEWEST_CASES


def pooled_auc(old: float, old_cases: int, new: float, new_cases: int) -> float:
    """Weighs an AUC on new studies against the one that was measured before."""
    return float(np.average([old, new], weights=[min(old_cases, EARLIER_CASES), new_cases]))


def beats_chance(auc: float, labels: Values, patients: np.ndarray, tried: int) -> bool:
    """Tests an AUC against 0.5 (Mann-Whitney), with Bonferroni's correction for `tried` tests.

    A patient's studies are alike, so it counts patients and not studies.
    """
    positive, negative = (len(set(patients[labels == label])) for label in (1, 0))
    error = ((positive + negative + 1) / max(12 * positive * negative, 1)) ** 0.5
    return auc - 0.5 > error * NormalDist().inv_cdf(1 - ALPHA / tried)
