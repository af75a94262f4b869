"""Ridge regression from a view's features to its study's findings, with out-of-fold scores.

With tens of thousands of features and a hundred cases of a finding, it ranks studies better than
logistic regression does, and has a closed form.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from cxr_jax.models.classifier.examples import Labels, prevalence

Predicted = Float[np.ndarray, "rows findings"]
Gram = Float[np.ndarray, "rows rows"]

FOLDS = 5
PENALTIES = (0.03, 0.3, 1.0, 3.0)  # beside a Gram matrix whose diagonal is about 1
NGRAM_PENALTY = 3.0
MIN_NGRAM_COUNT = 5
MIN_NGRAM_AUC = 0.8


class Targets(NamedTuple):
    """What to regress on, for some studies."""

    labels: Labels
    fold: Int[np.ndarray, " studies"]
    soft: Float[np.ndarray, "fits studies findings"]  # without each fold, then with all


def make_targets(
    labels: Labels,
    fold: Int[np.ndarray, " studies"],
    ngrams: Sequence[Collection[Hashable]] = (),
    enlarged: Bool[np.ndarray, " studies"] | None = None,
) -> Targets:
    """Centres the labels. An unknown one becomes the mean, and so pulls neither way.

    Labels are noisy, so where every study has a report, each is replaced by what the report's
    n-grams predict of it. A finding that the reports never mention keeps its labels.
    """
    soft = np.zeros((FOLDS + 1, *labels.shape), np.float32)
    gram = _report_gram(ngrams) if ngrams and all(ngrams) else None
    enlarged = np.zeros(len(labels), bool) if enlarged is None else enlarged
    smoothed, held_out = np.zeros_like(soft), np.zeros_like(soft[0])
    for left_out, own in enumerate(soft):
        if (kept := fold != left_out).any():
            own[kept] = np.nan_to_num(labels[kept] - prevalence(labels[kept], enlarged[kept]))
            if gram is not None:
                dual = _solve(gram[np.ix_(kept, kept)], NGRAM_PENALTY, own[kept])
                predicted = gram[:, kept] @ dual
                smoothed[left_out, kept], held_out[~kept] = predicted[kept], predicted[~kept]
    told = np.array(list(map(auc, labels.T, held_out.T))) >= MIN_NGRAM_AUC
    return Targets(labels, fold, np.where(told, smoothed, soft))


def fit_ridge(
    x: Float[np.ndarray, "rows zones channels"],
    study: Int[np.ndarray, " rows"],
    targets: Targets,
    zone_weights: Float[np.ndarray, " zones"],
) -> tuple[Float[np.ndarray, "fits zones channels findings"], Predicted]:
    """Fits kernels for `x` less its mean: one without each fold, and last one with all of them.

    It also returns each row's score from the kernel that has not learnt from it.
    """
    x = x.astype(np.float32)
    x -= x.mean(0)
    variance = np.einsum("rzc,rzc->zc", x, x) / len(x)
    floor = 0.05 * variance.mean(1, keepdims=True) + 1e-8
    scale = np.sqrt(zone_weights[:, None] / x.shape[2] / (variance + floor), dtype=np.float32)
    x *= scale
    flat = x.reshape(len(x), -1)
    gram, fold, soft = flat @ flat.T, targets.fold[study], targets.soft[:, study]

    duals = np.zeros((len(PENALTIES), *soft.shape), np.float32)
    for left_out in range(FOLDS):
        if (kept := fold != left_out).any():
            among = gram[np.ix_(kept, kept)]
            for penalty, dual in zip(PENALTIES, duals, strict=True):
                dual[left_out, kept] = _solve(among, penalty, soft[left_out, kept])
    scores = (gram @ duals)[:, fold, np.arange(len(x))]
    best = np.argmax([sum(map(auc, targets.labels[study].T, each.T)) for each in scores])
    duals[best, -1] = _solve(gram, PENALTIES[best], soft[-1])
    kernels = (flat.T @ duals[best]).reshape(FOLDS + 1, *scale.shape, -1) * scale[..., None]
    return kernels, scores[best]


def auc(labels: Float[np.ndarray, " rows"], scores: Float[np.ndarray, " rows"]) -> float:
    """Returns the chance that a positive study outranks a negative one, or 0 without both."""
    cases, others = scores[labels == 1], np.sort(scores[labels == 0])
    outranked = sum(np.searchsorted(others, cases, side).sum() for side in ("left", "right"))
    return float(outranked / max(2 * len(cases) * len(others), 1))


def _solve(gram: Gram, penalty: float, y: Predicted) -> Predicted:
    from scipy import linalg  # slow to import, and prediction does not need it

    ridged = gram.copy().T  # in LAPACK's order, so that it is factored in place
    ridged[np.diag_indices(len(gram))] += penalty
    factor = linalg.cho_factor(ridged, overwrite_a=True, check_finite=False)
    return linalg.cho_solve(factor, y - y.mean(0), check_finite=False)


def _report_gram(ngrams: Sequence[Collection[Hashable]]) -> Gram | None:
    """Returns the centred cosines of the reports' n-grams, weighted by their rarity."""
    counts = Counter(itertools.chain(*ngrams))
    common = sorted((each for each, count in counts.items() if count >= MIN_NGRAM_COUNT), key=repr)
    if not common:
        return None
    column = {ngram: index for index, ngram in enumerate(common)}
    table = np.zeros((len(ngrams), len(common)), np.float32)
    for row, own in zip(table, ngrams, strict=True):
        row[[column[ngram] for ngram in own if ngram in column]] = 1
    table *= 1 + np.log(len(ngrams) / table.sum(0))
    table /= np.linalg.norm(table, axis=1, keepdims=True).clip(1e-6)
    table -= table.mean(0)
    return table @ table.T
