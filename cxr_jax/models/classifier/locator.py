"""Where a finding lies, learnt from boxes, and measured on held-out ones beside a blind guess."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cxr_jax.models.classifier.classifier import Cells, Maps
from cxr_jax.models.classifier.decisions import ALPHA
from cxr_jax.models.classifier.examples import Examples, patient_groups

FOLDS = 10
MIN_BOXES = 10  # of a finding
MOST_BOXES = 4000  # their grids are held in memory
SHARED_PENALTY, OWN_PENALTY = 0.2, 0.6  # times the number of channels
PRIOR_SMOOTHING = 0.06  # of the image's width

Grids = Float[np.ndarray, "boxes cells channels"]
Shares = Float[np.ndarray, "boxes cells"]


class Locator(NamedTuple):
    """A softmax over a frontal view's cells: a linear score plus the log of the mean box."""

    kernel: Float[Array | np.ndarray, "channels findings"]
    log_prior: Float[Array | np.ndarray, "cells findings"]
    boxes: Float[Array | np.ndarray, " findings"]  # how many it learnt from
    hits: Float[Array | np.ndarray, " findings"]  # the share of held-out boxes that hold its peak
    blind_hits: Float[Array | np.ndarray, " findings"]  # the same of the mean box
    located: Float[Array | np.ndarray, " findings"]  # 1 where it beat the mean box

    def __call__(self, cells: Cells) -> Maps:
        return jax.nn.softmax(jnp.matmul(cells, self.kernel) + self.log_prior, axis=2)

    def updated(self, new: "Locator | None", findings: int) -> "Locator":
        """Widens it to so many findings, and takes the new maps wherever those had more boxes."""
        more = findings - len(self.boxes)
        old = Locator(*(np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, more)]) for x in self))
        if new is None:
            return old
        return Locator(
            *(np.where(new.boxes > old.boxes, *pair) for pair in zip(new, old, strict=True))
        )


def fit_locator(sources: Sequence[Examples]) -> Locator | None:
    """Fits and measures the locator. Returns None unless some finding has enough boxes."""
    sources = [source for source in sources if source.boxed and source.cells > 1]
    boxed = [(source, each) for source in sources for each in source.boxed[:MOST_BOXES]]
    finding = np.array([each.finding for _, each in boxed], int)
    if not boxed or np.bincount(finding).max() < MIN_BOXES:
        return None
    count, side = sources[0].labels.shape[1], round(sources[0].cells ** 0.5)
    rows = (np.array([each.row for each in source.boxed[:MOST_BOXES]]) for source in sources)
    grids = np.concatenate([s.grids(r)[:, 0] for s, r in zip(sources, rows, strict=True)])
    grids = grids.astype(np.float32)
    cover = np.stack([coverage(each.boxes, side) for _, each in boxed])
    patients = np.array([source.patients[each.row] for source, each in boxed])
    fold = patient_groups(patients.tolist(), FOLDS)

    ours, blind = np.zeros_like(cover), np.zeros_like(cover)
    for held in (fold == each for each in np.unique(fold)):
        kernel, log_prior = _fit(grids[~held], cover[~held], finding[~held], count)
        blind[held] = log_prior.T[finding[held]]
        ours[held] = blind[held] + np.einsum("bnc,cb->bn", grids[held], kernel[:, finding[held]])
    hits, blind_hits = (
        np.array([holds_peak(x, each.boxes) for x, (_, each) in zip(maps, boxed, strict=True)])
        for maps in (ours, blind)
    )
    # Hits are too coarse to test on a few dozen boxes. The map's weight in the box is not.
    gain = ((_softmax(ours) - _softmax(blind)) * cover).sum(1)

    tried = int((np.bincount(finding) >= MIN_BOXES).sum())

    def measure(own: Bool[np.ndarray, " boxes"]) -> Float[np.ndarray, " 4"]:
        if own.sum() < MIN_BOXES:
            return np.zeros(4)
        wins = hits[own].mean() > blind_hits[own].mean()
        wins &= _is_above_zero(gain[own], patients[own], tried)
        return np.array([own.sum(), hits[own].mean(), blind_hits[own].mean(), wins])

    measures = np.array([measure(finding == index) for index in range(count)], np.float32)
    return Locator(*_fit(grids, cover, finding, count), *measures.T)


def coverage(boxes: Sequence[Sequence[float]], side: int) -> Float[np.ndarray, " cells"]:
    """Returns the share of each cell that lies in a box."""
    edges = np.arange(side + 1)
    each = [
        np.outer(*(np.diff(edges.clip(a * side, b * side)) for a, b in ((top, low), (left, right))))
        for left, top, right, low in boxes
    ]
    return np.max(each, axis=0).ravel().astype(np.float32)


def holds_peak(values: Float[np.ndarray, " cells"], boxes: Sequence[Sequence[float]]) -> bool:
    """Whether the middle of the highest cell lies in a box."""
    side = round(len(values) ** 0.5)
    y, x = (np.array(divmod(int(values.argmax()), side)) + 0.5) / side
    return any(left <= x <= right and top <= y <= low for left, top, right, low in boxes)


def blur(
    maps: Float[np.ndarray, "*maps side side"], width: float
) -> Float[np.ndarray, "*maps side side"]:
    """Smooths maps with a Gaussian that keeps their sums. `width` is a share of the image."""
    cells = np.arange(maps.shape[-1])
    near = np.exp(-0.5 * ((cells - cells[:, None]) / (width * len(cells))) ** 2)
    spread = (near / near.sum(0)).astype(np.float32)
    return spread @ maps @ spread.T


def _is_above_zero(gains: Float[np.ndarray, " _boxes"], patients: np.ndarray, tried: int) -> bool:
    """Runs a t-test on the patients' mean gains, with Bonferroni's correction for `tried` tests."""
    from scipy import stats

    means = [gains[patients == each].mean() for each in np.unique(patients)]
    if len(means) < MIN_BOXES or not np.ptp(means):
        return False
    return bool(stats.ttest_1samp(means, 0, alternative="greater").pvalue < ALPHA / tried)


def _fit(
    grids: Grids, cover: Shares, finding: Int[np.ndarray, " _boxes"], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Fits the kernel and the prior. All findings share a part of it, since each has few boxes."""
    from scipy import optimize  # slow to import, and prediction does not need it

    side, channels = round(cover.shape[1] ** 0.5), grids.shape[2]
    member, target = (
        np.eye(count, dtype=np.float32)[finding],
        cover / cover.sum(1)[:, None].clip(1e-6),
    )
    mean_box = (member.T @ cover / member.sum(0).clip(1)[:, None]).reshape(count, side, side)
    log_prior = np.log(blur(mean_box, PRIOR_SMOOTHING).reshape(count, -1) + 1e-3)
    parts = np.hstack([member / OWN_PENALTY**0.5, np.full((len(member), 1), SHARED_PENALTY**-0.5)])
    parts = (parts / channels**0.5).astype(np.float32)

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        kernels = parts @ flat.reshape(-1, channels).astype(np.float32)
        shares = _softmax((grids @ kernels[..., None])[..., 0] + log_prior[finding])
        gradient = parts.T @ ((shares - target)[:, None] @ grids)[:, 0]
        return flat @ flat / 2 - (target * np.log(shares + 1e-12)).sum(), gradient.ravel() + flat

    start, options = np.zeros((count + 1) * channels), {"maxiter": 40, "ftol": 1e-5}
    found = optimize.minimize(
        loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options
    )
    weights = found.x.reshape(-1, channels) / channels**0.5
    kernel = weights[:-1] / OWN_PENALTY**0.5 + weights[-1] / SHARED_PENALTY**0.5
    return kernel.T.astype(np.float32), log_prior.T.astype(np.float32)


def _softmax(logits: Shares) -> Shares:
    weights = np.exp(logits - logits.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)
