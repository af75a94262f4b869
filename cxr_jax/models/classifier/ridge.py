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
HINT_PENALTY = 3.0
MIN_HINT_COUNT = 5
MIN_HINT_AUC = 0.8


class Targets(NamedTuple):
    """What to regress on, for some studies."""

    labels: Labels
    fold: Int[np.ndarray, " studies"]
    soft: Float[np.ndarray, "fits studies findings"]  # without each fold, then with all


def make_targets(
    labels: Labels,
    fold: Int[np.ndarray, " studies"],
    hints: Sequence[Collection[Hashable]] = (),
    enlarged: Bool[np.ndarray, " studies"] | None = None,
) -> Targets:
    """Centred labels, in which an unknown one is the mean, and so pulls neither way.

    Labels are noisy, so where every study has hints, each is replaced by what they predict of it.
    A finding that the hints cannot tell, as when reports never mention it, keeps its labels.
    """
    soft = np.zeros((FOLDS + 1, *labels.shape), np.float32)
    gram = _hint_gram(hints) if hints and all(hints) else None
    enlarged = np.zeros(len(labels), bool) if enlarged is None else enlarged
    hinted, held_out = np.zeros_like(soft), np.zeros_like(soft[0])
    for left_out, own in enumerate(soft):
        if (kept := fold != left_out).any():
            own[kept] = np.nan_to_num(labels[kept] - prevalence(labels[kept], enlarged[kept]))
            if gram is not None:
                dual = _solve(gram[np.ix_(kept, kept)], HINT_PENALTY, own[kept])
                predicted = gram[:, kept] @ dual
                hinted[left_out, kept], held_out[~kept] = predicted[kept], predicted[~kept]
    told = np.array(list(map(auc, labels.T, held_out.T))) >= MIN_HINT_AUC
    return Targets(labels, fold, np.where(told, hinted, soft))


def fit_ridge(
    x: Float[np.ndarray, "rows zones channels"],
    study: Int[np.ndarray, " rows"],
    targets: Targets,
    zone_weights: Float[np.ndarray, " zones"],
) -> tuple[Float[np.ndarray, "zones channels findings"], Predicted, Predicted]:
    """The kernel for `x` less its mean, and each row's score from the other folds and from it."""
    x = x.astype(np.float32)
    x -= x.mean(0)
    variance = np.einsum("rzc,rzc->zc", x, x) / len(x)
    floor = 0.05 * variance.mean(1, keepdims=True) + 1e-8
    scale = np.sqrt(zone_weights[:, None] / x.shape[2] / (variance + floor), dtype=np.float32)
    x *= scale
    flat = x.reshape(len(x), -1)
    gram, fold, soft = flat @ flat.T, targets.fold[study], targets.soft[:, study]

    scores = np.zeros((len(PENALTIES), *soft.shape[1:]), np.float32)
    for left_out in np.unique(fold) if len(set(fold.tolist())) > 1 else ():
        kept = fold != left_out
        among, across = gram[np.ix_(kept, kept)], gram[np.ix_(~kept, kept)]
        for penalty, own in zip(PENALTIES, scores, strict=True):
            own[~kept] = across @ _solve(among, penalty, soft[left_out, kept])
    best = np.argmax([sum(map(auc, targets.labels[study].T, each.T)) for each in scores])
    dual = _solve(gram, PENALTIES[best], soft[-1])
    return (flat.T @ dual).reshape(*scale.shape, -1) * scale[..., None], scores[best], gram @ dual


def auc(labels: Float[np.ndarray, " rows"], scores: Float[np.ndarray, " rows"]) -> float:
    """The chance that a case outranks a study without the finding. 0 unless there are both."""
    cases, others = scores[labels == 1], np.sort(scores[labels == 0])
    outranked = sum(np.searchsorted(others, cases, side).sum() for side in ("left", "right"))
    return float(outranked / max(2 * len(cases) * len(others), 1))


def _solve(gram: Gram, penalty: float, y: Predicted) -> Predicted:
    from scipy import linalg  # slow to import, and prediction does not need it

    ridged = gram.copy().T  # in LAPACK's order, so that it is factored in place
    ridged[np.diag_indices(len(gram))] += penalty
    factor = linalg.cho_factor(ridged, overwrite_a=True, check_finite=False)
    return linalg.cho_solve(factor, y - y.mean(0), check_finite=False)


def _hint_gram(hints: Sequence[Collection[Hashable]]) -> Gram | None:
    """The centred cosines of the studies' hints, weighted by their rarity."""
    counts = Counter(itertools.chain(*hints))
    common = sorted((hint for hint, count in counts.items() if count >= MIN_HINT_COUNT), key=repr)
    if not common:
        return None
    column = {hint: index for index, hint in enumerate(common)}
    table = np.zeros((len(hints), len(common)), np.float32)
    for row, own in zip(table, hints, strict=True):
        row[[column[hint] for hint in own if hint in column]] = 1
    table *= 1 + np.log(len(hints) / table.sum(0))
    table /= np.linalg.norm(table, axis=1, keepdims=True).clip(1e-6)
    table -= table.mean(0)
    return table @ table.T
