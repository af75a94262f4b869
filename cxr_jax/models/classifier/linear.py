"""Fits one source's linear heads, in memory that does not grow with its size."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from cxr_jax.base.messages import progress
from cxr_jax.models.classifier.examples import Examples, Rows, patient_groups, pooling, zone_weights
from cxr_jax.models.classifier.ridge import FOLDS, fit_ridge, make_targets
from cxr_jax.models.classifier.views import AP, LATERAL, PA, ViewTests

FRONTAL = (PA, AP)  # a head for each alone would have too few studies
HEADS = (FRONTAL, (LATERAL,))  # fitted apart, their errors partly cancel
# A larger source is fitted in chunks, and the kernels are averaged.
CHUNK_STUDIES = 5000
CHUNK_NUMBERS = 2**27  # for each view
BASELINE_STUDIES = 256
STRAY_VIEWS = 0.02  # a kind of view that is rarer than this in a source gets no head there


class LinearHeads(NamedTuple):
    kernel: Float[np.ndarray, "heads zones channels findings"]
    baseline: Float[np.ndarray, "heads cells findings"]
    # Adding `x . change - offset` to a score gives that of the heads fitted without one fold.
    change: Float[np.ndarray, "folds heads zones channels findings"]
    offset: Float[np.ndarray, "folds heads findings"]
    frontal: Bool[np.ndarray, "studies views"]


def fit_linear(source: Examples, tests: ViewTests) -> LinearHeads:
    findings, chunks = source.labels.shape[1], _chunks(source, tests.kernel[0].size)
    kernels = np.zeros((FOLDS + 1, len(HEADS), *tests.kernel.shape[1:], findings), np.float32)
    offsets = np.zeros((FOLDS + 1, len(HEADS), findings), np.float32)
    frontal = np.zeros_like(source.views)
    for rows in progress(chunks, "Fitting the classifier", unit="chunk", delay=2, leave=False):
        x, fold = source.pooled(rows), patient_groups([source.patients[i] for i in rows], FOLDS)
        ngrams = list(map(source.report_ngrams, rows.tolist())) if source.report_ngrams else []
        targets = make_targets(source.labels[rows], fold, ngrams, source.enlarged[rows])
        kinds = np.asarray(tests(x, source.views[rows]))
        frontal[rows] = kinds[..., FRONTAL].any(-1)
        for head, its_kinds in enumerate(HEADS):
            study, view = np.nonzero(kinds[..., its_kinds].any(-1))
            if len(study) > max(1, STRAY_VIEWS * len(rows)):
                own, _ = fit_ridge(x[study, view], study, targets, zone_weights(source.cells))
                mean = x[study, view].mean(0, dtype=np.float32)
                kernels[:, head] += own / len(chunks)
                offsets[:, head] += np.einsum("zc,kzcf->kf", mean, own) / len(chunks)
        del x
    kernel, baseline = kernels[-1], _baseline(source, tests, kernels[-1])
    return LinearHeads(kernel, baseline, kernels[:-1] - kernel, offsets[:-1] - offsets[-1], frontal)


def _baseline(
    source: Examples, tests: ViewTests, kernel: Float[np.ndarray, "heads zones channels findings"]
) -> Float[np.ndarray, "heads cells findings"]:
    """Returns what each cell usually adds to a score, so that a map shows what is unusual."""
    rows = source.sample(BASELINE_STUDIES)
    grids, kinds = source.grids(rows), np.asarray(tests(source.pooled(rows), source.views[rows]))
    owns = (kinds[..., its_kinds].any(-1) for its_kinds in HEADS)
    means = np.stack([grids[own].sum(0, dtype=np.float32) / max(own.sum(), 1) for own in owns])
    baseline = np.einsum("hnc,zn,hzcf->hnf", means, pooling(source.cells), kernel, optimize=True)
    return baseline.astype(np.float32)


def _chunks(source: Examples, numbers_per_view: int) -> list[Rows]:
    """Splits the studies into chunks of about equal size, with no patient in two."""
    count = math.ceil(len(source) / min(CHUNK_STUDIES, CHUNK_NUMBERS // numbers_per_view))
    place = patient_groups(source.patients, count, "chunk")
    return [np.flatnonzero(place == index) for index in np.unique(place)]
