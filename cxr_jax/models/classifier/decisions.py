"""From held-out scores of one finding to probabilities, thresholds, and whether to assess it."""

import numpy as np
from jaxtyping import Float, Int

Values = Float[np.ndarray, " studies"]

MIN_AUC = 0.7
MIN_SUPPORT = 20  # with fewer cases, an AUC is uncertain by more than 0.1
FEWEST_CASES = 10  # that can do, if their AUC is above MIN_AUC beyond doubt
LOWEST_THRESHOLD = 0.05  # or a finding that the data lacks would be reported on a whim
MISSED_BY_DENIALS = 0.1  # the largest share of a finding's true cases
DENIAL_CONFIDENCE = 0.9


def logistic(
    inputs: Float[np.ndarray, "studies inputs"],
    labels: Values,
    penalty: float,
    groups: Int[np.ndarray, " studies"] | None = None,
    prior: float = 0.0,
) -> tuple[Float[np.ndarray, " inputs"], Float[np.ndarray, " groups"]]:
    """Slopes, which the penalty draws towards the prior, and an intercept for each group."""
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

    bounds = [
        (1e-6 if slope else None, None) for slope in is_slope
    ]  # evidence never counts against
    line = optimize.minimize(loss_and_gradient, 0.5 * is_slope, jac=True, bounds=bounds).x
    return line[:count], line[count:]


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def logit(probabilities: np.ndarray) -> np.ndarray:
    within = np.clip(np.asarray(probabilities, float), 1e-12, 1 - 1e-7)
    return np.log(within / (1 - within))


def f1_threshold(probabilities: Values) -> float:
    """Half the best expected F1, which is the best threshold for F1 (Lipton et al., 2014).

    The expectation is steadier than a count of the few held-out cases of a rare finding.
    """
    hits = np.sort(probabilities)[::-1].cumsum()
    return max(float((hits / (hits[-1] + np.arange(1, len(hits) + 1))).max()), LOWEST_THRESHOLD)


def f1_weight(probabilities: Values, threshold: float) -> float:
    """F1 divides by true cases plus reported ones, so a rare finding's turns on a few studies."""
    return 1 / max(float((probabilities + (probabilities > threshold)).mean()), LOWEST_THRESHOLD)


def rule_out(probabilities: Values, labels: Values) -> float:
    """The highest probability below which denials miss few enough cases, or 0 if none is known."""
    from scipy import special

    cases = np.sort(probabilities[labels == 1])
    # The chance of so few cases below a cut that in truth misses too many.
    chance = special.bdtr(np.arange(len(cases)), len(cases), MISSED_BY_DENIALS)
    return float(cases[chance <= 1 - DENIAL_CONFIDENCE].max(initial=0))


def support(labels: Values) -> int:
    return int(min((labels == 1).sum(), (labels == 0).sum()))


def is_assessed(auc: float, cases: int) -> bool:
    doubt = 1.645 * (auc * (1 - auc) / max(cases, 1)) ** 0.5  # an upper bound on its error's
    return auc - doubt * (cases < MIN_SUPPORT) >= MIN_AUC and cases >= FEWEST_CASES
