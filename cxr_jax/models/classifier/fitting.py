"""Fits the classifier to some sources of labels: their heads, and then how to weigh them."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cxr_jax.base.messages import progress
from cxr_jax.models.classifier.attention import Attention, fit_attention
from cxr_jax.models.classifier.calibration import HeldOut, calibrate, set_limits
from cxr_jax.models.classifier.classifier import Calibration, Classifier
from cxr_jax.models.classifier.clearing import Clearing
from cxr_jax.models.classifier.examples import Examples, Rows, patient_groups
from cxr_jax.models.classifier.linear import FRONTAL, HEADS, LinearHeads, fit_linear
from cxr_jax.models.classifier.ridge import FOLDS
from cxr_jax.models.classifier.views import KINDS, ViewTests, fit_view_tests

BLOCK_STUDIES = 256  # that are scored at once
ALIGNED_STUDIES = 50  # without a finding, to measure what enlarging does to its score

Kinds = Bool[np.ndarray, "studies views kinds"]


def fit_classifier(
    sources: Sequence[Examples], names: Sequence[str], first: Classifier | None = None
) -> Classifier:
    """Fits heads to each source, the run's own first, and weighs them with those of `first`."""
    is_tuned = any(source.validation for source in sources)
    if first and is_tuned:  # what was measured of it held for other features
        first = _unmeasured(first, names)
    tests = first.view_tests if first and not is_tuned else fit_view_tests(sources)
    findings, linear = len(names), [fit_linear(each, tests) for each in sources]
    fitted = (
        fit_attention(source, own.frontal) for source, own in zip(sources, linear, strict=True)
    )
    attentive = {index: head for index, head in enumerate(fitted) if head}

    # The heads lie in this order: new linear ones, the first's, new attention ones, the first's.
    kernels, baselines = [each.kernel for each in linear], [each.baseline for each in linear]
    attention = [jax.tree.map(lambda x: x[None], head) for head in attentive.values()]
    reads: list[Sequence[int]] = [*HEADS * len(sources)]
    if first:
        kernels.append(_widened(first.kernel, findings))
        baselines.append(_widened(first.baseline, findings))
        reads += [()] * len(first.kernel)
    reads += [FRONTAL] * len(attention)
    if first and (old := first.attention):
        readout, bias = _widened(old.readout, findings), _widened(old.bias, findings)
        attention.append(old._replace(readout=readout, bias=bias))
        reads += [()] * len(bias)
    kernel, baseline = np.concatenate(kernels), np.concatenate(baselines)

    heads = [Attention(*fields) for each in attention for fields in zip(*each, strict=True)]
    learnt = [set(source.patients) for source in sources]
    owners = [learnt[index] for index in attentive] + [set()] * (len(heads) - len(attentive))
    parts = []
    for index, source in enumerate(sources):
        if not (studies := source.validation if is_tuned else source):
            continue
        scores, kinds = _linear_scores(studies, tests, kernel, baseline, linear, learnt)
        for head, patients in zip(heads, owners, strict=True):
            own = _attention_scores(studies, head, patients)
            scores = np.concatenate([scores, own[:, :, None]], axis=2)
        shares = (kinds / kinds.sum(1, keepdims=True).clip(1)).astype(np.float32)
        by_kind = np.einsum("svk,svhf->skhf", shares, scores)
        present = np.asarray(kinds.any(1))
        _align_enlarged(by_kind, present, studies)
        origin, patient = np.full(len(studies), index), np.array(studies.patients)
        parts.append((by_kind, present, studies.labels, origin, patient))

    is_read = np.array([np.isin(KINDS, kinds) for kinds in reads]).T
    held_out = HeldOut(*map(np.concatenate, zip(*parts, strict=True)))
    earlier = _among_new_heads(first.calibration, is_read.sum(0) == 0, findings) if first else None
    calibration = calibrate(held_out, is_read, earlier)
    clearing = set_limits(held_out, calibration, names, first)
    used = kernel.any((1, 2, 3)) | (np.arange(len(kernel)) == 0)  # a source may have no laterals
    slope = np.delete(calibration.slope, np.flatnonzero(~used), axis=-1)
    joined = jax.tree.map(lambda *x: np.concatenate(x), *attention) if attention else None
    return Classifier(
        tests, kernel[used], baseline[used], calibration._replace(slope=slope), clearing, joined
    )


def _unmeasured(first: Classifier, names: Sequence[str]) -> Classifier:
    zeros = np.zeros_like(first.calibration.auc)
    tables = first.calibration._replace(auc=zeros, support=zeros, assessed=zeros)
    clearing = Clearing.without_limits(names[: zeros.shape[1]])
    return first._replace(calibration=tables, clearing=clearing)


def _linear_scores(
    source: Examples,
    tests: ViewTests,
    kernel: Float[np.ndarray, "heads zones channels findings"],
    baseline: Float[np.ndarray, "heads cells findings"],
    linear: Sequence[LinearHeads],
    learnt: Sequence[set[str]],
) -> tuple[Float[np.ndarray, "studies views heads findings"], Kinds]:
    """Scores each view, by heads that leave out the fold of any patient they have learnt from."""
    folds, scores, kinds = [_folds(source, patients) for patients in learnt], [], []
    for rows in progress(_blocks(source), "Calibrating", delay=2, leave=False):
        x = source.pooled(rows).astype(np.float32)
        block = np.tensordot(x, kernel, ((2, 3), (1, 2))) - baseline.sum(1)
        for index, fold in np.ndindex(len(linear), FOLDS):
            own, held = linear[index], folds[index][rows] == fold
            change = np.tensordot(x[held], own.change[fold], ((2, 3), (1, 2))) - own.offset[fold]
            block[held, :, index * len(HEADS) : (index + 1) * len(HEADS)] += change
        scores.append(block)
        kinds.append(np.asarray(tests(x, source.views[rows])))
    return np.concatenate(scores), np.concatenate(kinds)


def _attention_scores(
    source: Examples, head: Attention, learnt: set[str]
) -> Float[np.ndarray, "studies views findings"]:
    """Scores each view by the networks' mean, or by the one that has not seen its patient."""
    blocks = progress(_blocks(source), "Calibrating", delay=2, leave=False)
    scores = np.concatenate([_of_each_network(head, source.grids(rows)) for rows in blocks])
    scores = np.concatenate([scores, scores.mean(2, keepdims=True)], axis=2)
    return scores[np.arange(len(source)), :, _folds(source, learnt)]


def _folds(source: Examples, learnt: set[str]) -> Rows:
    """Returns each study's fold, or FOLDS if its patient is not among those learnt from."""
    is_learnt = [patient in learnt for patient in source.patients]
    return np.where(is_learnt, patient_groups(source.patients, FOLDS), FOLDS)


@jax.jit
def _of_each_network(head: Attention, grids: Array) -> Float[Array, "batch views folds findings"]:
    return head(grids.astype(jnp.float32)).sum(2)


def _align_enlarged(
    scores: Float[np.ndarray, "studies kinds heads findings"],
    kinds: Bool[np.ndarray, "studies kinds"],
    source: Examples,
) -> None:
    """Shifts the enlarged images' scores to the sharp ones', for which it is then calibrated."""
    for kind, finding in np.ndindex(kinds.shape[1], scores.shape[-1]):
        own, free = scores[:, kind, :, finding], kinds[:, kind] & (source.labels[:, finding] == 0)
        sharp, enlarged = own[free & ~source.enlarged], own[free & source.enlarged]
        if min(len(sharp), len(enlarged)) >= ALIGNED_STUDIES:
            own[kinds[:, kind] & source.enlarged] += sharp.mean(0) - enlarged.mean(0)


def _blocks(source: Examples) -> list[np.ndarray]:
    return np.array_split(np.arange(len(source)), math.ceil(len(source) / BLOCK_STUDIES))


def _among_new_heads(
    first: Calibration, is_first: Bool[np.ndarray, " heads"], findings: int
) -> Calibration:
    """Pads a calibration with zeros, for the new heads and the new findings."""
    old = Calibration(*(_widened(table, findings, axis=1) for table in first))
    slope = np.zeros((*old.slope.shape[:-1], len(is_first)), np.float32)
    slope[..., is_first] = old.slope
    return old._replace(slope=slope)


def _widened(array: Array | np.ndarray, findings: int, axis: int = -1) -> np.ndarray:
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, findings - array.shape[axis])
    return np.pad(array, widths)
