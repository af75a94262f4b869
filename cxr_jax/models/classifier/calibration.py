"""Weighs the heads, and calibrates their sum, for each case and finding, by held-out scores."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cxr_jax.models.classifier import decisions
from cxr_jax.models.classifier.classifier import Calibration, Classifier
from cxr_jax.models.classifier.clearing import MISSED, MISSED_PNEUMOTHORAX, Clearing
from cxr_jax.models.classifier.decisions import MIN_SUPPORT, Values, logistic, sigmoid, support
from cxr_jax.models.classifier.examples import Labels
from cxr_jax.models.classifier.ridge import auc
from cxr_jax.models.classifier.views import AP, CASES, KINDS, LATERAL, PA

OWN_STUDIES = 300  # with so many of exactly one case, they alone calibrate it
USUAL_SHARE = 0.1  # a case is usual in a source if this share of its studies have it
MIXING_PENALTY, SLOPE_PENALTY = 3.0, 0.1

# Each input to the weighing is a sum of the heads' scores, with these weights.
Inputs = Float[np.ndarray, "inputs kinds heads"]
Mask = Bool[np.ndarray, " studies"]


class HeldOut(NamedTuple):
    """The studies of all sources, scored by heads that have not learnt from them."""

    scores: Float[np.ndarray, "studies kinds heads findings"]  # the mean of a kind's views
    kinds: Bool[np.ndarray, "studies kinds"]
    labels: Labels
    source: Int[np.ndarray, " studies"]
    patient: np.ndarray


def calibrate(
    held_out: HeldOut, reads: Bool[np.ndarray, "kinds heads"], first: Calibration | None = None
) -> Calibration:
    """Calibrates each case and finding. `reads` says which kinds of view each new head is for.

    The `first` calibration, of a classifier that is being fine-tuned, is one more input. It stays
    as it is wherever the new studies have too few cases.
    """
    table: list[list[Calibration]] = []
    findings = range(held_out.labels.shape[1])
    for index, case in enumerate(CASES):
        pairs = np.argwhere(reads & np.isin(KINDS, case)[:, None])
        inputs = np.zeros((len(pairs), *reads.shape), np.float32)
        inputs[np.arange(len(pairs)), *pairs.T] = 1
        row = []
        for finding in findings:
            old = jax.tree.map(lambda x, at=(index, finding): x[at], first) if first else None
            known = old is not None and old.scale > 0  # a new finding has only zeros
            own = np.concatenate([inputs, old.slope[None]]) if old and known else inputs
            new = _fit(held_out, case, finding, own)
            if old and known and not _overrules(new, old):
                new = old
            elif len(set(case)) > 1 and not _is_settled(new):
                alone = table[CASES.index((AP if AP in case else PA,))][finding]
                new = _borrow(held_out, case, finding, alone) if alone.assessed else new
            row.append(new)
        table.append(row)
    return Calibration(
        *(
            np.array([[each[field] for each in row] for row in table], np.float32)
            for field in range(len(Calibration._fields))
        )
    )


def set_limits(
    held_out: HeldOut, tables: Calibration, names: Sequence[str], first: Classifier | None = None
) -> Clearing:
    """Calibrates each case's acute probability, and sets its two limits.

    A limit must hold in every source that has the cases to show it. Without such a source, the
    `first` classifier's limit stays if the probabilities under it are unchanged.
    """
    new = Clearing.without_limits(names)
    acute, pneumothorax = new.truth(held_out.labels)
    passes = np.zeros(len(acute), bool)  # whether a study is under the first limit

    def lowest(scores: Array | Values, cases: Mask, missed: float) -> float:
        groups = (cases & (held_out.source == each) for each in np.unique(held_out.source))
        limits = (decisions.limit_below(np.asarray(scores)[rows], missed) for rows in groups)
        return min(filter(None, limits), default=0.0)

    for index, case in enumerate(CASES):  # lone views come first
        own = [Calibration(*(x[index, i] for x in tables)) for i in range(len(names))]
        logits = [_logits(held_out.scores[..., i], each) for i, each in enumerate(own)]
        probability = sigmoid(np.transpose(logits))
        having = held_out.kinds[:, list(case)].all(1)
        exactly = (held_out.kinds == np.isin(KINDS, case)).all(1)
        rows = exactly if exactly.sum() >= OWN_STUDIES else having
        new.calibrate(index, probability[rows], held_out.labels[rows])
        any_acute, its_own = new.scores(probability, index)
        new.limit[index] = lowest(any_acute, having & (acute == 1), MISSED)
        passes[having] = np.asarray(any_acute < new.limit[index])[having]
        if new.limit[index] and (tables.assessed[index] * new.pneumothorax).any():
            # A pair whose pneumothorax is read by its frontal view can learn from lone ones.
            kinds = np.tensordot(new.pneumothorax, tables.slope[index], 1).any(1)
            cases = held_out.kinds[:, kinds].all(1) & (pneumothorax == 1)
            scores = np.where(passes, its_own, 1)
            new.pneumothorax_limit[index] = lowest(scores, cases, MISSED_PNEUMOTHORAX)
    return _with_earlier_limits(new, tables, first) if first else new


def _with_earlier_limits(new: Clearing, tables: Calibration, first: Classifier) -> Clearing:
    old, count = first.clearing, len(first.clearing.acute)
    changed = np.ones_like(tables.scale)
    changed[:, :count] = tables.intercept[:, :count] != first.calibration.intercept
    for mask, fields in (
        (new.acute, ("slope", "intercept", "limit")),
        (new.pneumothorax, ("pneumothorax_limit",)),
    ):
        stays = (changed @ mask == 0) & (getattr(new, fields[-1]) == 0)
        new = new._replace(**{x: np.where(stays, getattr(old, x), getattr(new, x)) for x in fields})
    return new


def _fit(held_out: HeldOut, case: Sequence[int], finding: int, inputs: Inputs) -> Calibration:
    """Calibrates one finding. All sources weigh the inputs, and one sets the probabilities."""
    having, exactly = _rows(held_out, case, finding)
    if not having.any() or not len(inputs):
        return _numbers(np.zeros(inputs.shape[1:]), 0, 1, -10, 0.5, 0, 0, 0, 0)
    scores, labels = held_out.scores[..., finding], held_out.labels[:, finding]
    slope = _weigh(scores[having], labels[having], held_out.source[having], inputs)
    total = np.tensordot(scores, slope, 2)
    rows = _calibrating_rows(total, labels, held_out.source, having, exactly)

    centre, deviation = total[rows].mean(), total[rows].std() + 1e-6
    bent = np.arcsinh((total[rows] - centre) / deviation)
    (scale,), (intercept,) = logistic(bent[:, None], labels[rows], SLOPE_PENALTY)
    probabilities = sigmoid(scale * bent + intercept)
    threshold, area = decisions.f1_threshold(probabilities), auc(labels[rows], bent)
    tried = len(CASES) * held_out.labels.shape[1]
    is_real = decisions.beats_chance(area, labels[rows], held_out.patient[rows], tried)
    # Another hospital's films shift all scores alike. So if this case is used at another than
    # the one that calibrated it, the mean score there is taken for the usual one.
    used = (held_out.kinds == np.isin(KINDS, case)).all(1)
    if (rows & used).sum() < USUAL_SHARE * used.sum() and used.sum() >= OWN_STUDIES:
        centre = total[used].mean()
    return _numbers(
        slope * scale / deviation,
        centre * scale / deviation,
        scale,
        intercept,
        threshold,
        decisions.f1_weight(probabilities, threshold),
        area,
        support(labels[rows]),
        is_real and decisions.is_accurate(area, support(labels[rows])),
    )


def _weigh(
    scores: Float[np.ndarray, "studies kinds heads"],
    labels: Values,
    source: Int[np.ndarray, " studies"],
    inputs: Inputs,
) -> Float[np.ndarray, "kinds heads"]:
    """Fits the inputs' weights. Each source has its own intercept, so its look earns nothing."""
    x = np.tensordot(scores, inputs, ((1, 2), (1, 2))).astype(float)
    for each in np.unique(source):
        x[source == each] -= x[source == each].mean(0)
    spread = x.std(0)
    unit = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-6)
    return np.tensordot(logistic(x * unit, labels, MIXING_PENALTY, source)[0] * unit, inputs, 1)


def _calibrating_rows(
    total: Values, labels: Values, source: Int[np.ndarray, " studies"], having: Mask, exactly: Mask
) -> Mask:
    """Chooses the studies of the source that suits this case best.

    The run's own data has the last word wherever it has such studies. Elsewhere a source that
    can tell the finding comes first, since noise in labels only ever lowers an AUC.
    """

    def suits(each: int) -> tuple[int, bool, bool, bool, int]:
        own = having & (source == each)
        cases, is_usual = support(labels[own]), bool(exactly[own].mean() >= USUAL_SHARE)
        tells = decisions.is_accurate(auc(labels[own], total[own]), cases)
        enough = MIN_SUPPORT if tells else min(cases, MIN_SUPPORT)
        return enough, is_usual and each == 0, tells, is_usual, -each

    rows = having & (source == max(np.unique(source[having]).tolist(), key=suits))
    own = rows & exactly
    return own if own.sum() >= OWN_STUDIES and support(labels[own]) >= MIN_SUPPORT else rows


def _borrow(
    held_out: HeldOut, case: Sequence[int], finding: int, frontal: Calibration
) -> Calibration:
    """Reads a pair of views by its frontal one alone, since it has too few cases of its own.

    Only the prevalence is the pair's: patients who can stand for a lateral view are less ill.
    """
    rows = _rows(held_out, case, finding)[0]
    if rows.sum() < OWN_STUDIES or LATERAL not in case:
        return frontal
    logits = _logits(held_out.scores[rows, :, :, finding], frontal)
    _, (shift,) = logistic(logits[:, None], held_out.labels[rows, finding], 1e6, prior=1.0)
    probabilities = sigmoid(logits + shift)
    threshold = decisions.f1_threshold(probabilities)
    return frontal._replace(
        intercept=frontal.intercept + shift,
        threshold=np.array(threshold),
        f1_weight=np.array(decisions.f1_weight(probabilities, threshold)),
    )


def _logits(scores: Float[np.ndarray, "studies kinds heads"], own: Calibration) -> Values:
    total = np.tensordot(scores, own.slope, 2) - own.centre
    return own.scale * np.arcsinh(total / own.scale) + own.intercept


def _rows(held_out: HeldOut, case: Sequence[int], finding: int) -> tuple[Mask, Mask]:
    """Finds the labelled studies with the case's kinds of view, and those with no other kind."""
    wanted = np.isin(KINDS, case)
    having = held_out.kinds[:, wanted].all(1) & ~np.isnan(held_out.labels[:, finding])
    return having, having & (held_out.kinds == wanted).all(1)


def _is_settled(calibration: Calibration) -> bool:
    """Whether there were enough cases to say if the finding can be told."""
    return bool(calibration.assessed or calibration.support >= MIN_SUPPORT)


def _overrules(new: Calibration, old: Calibration) -> bool:
    """Whether new studies show enough to replace a calibration."""
    if new.assessed or not old.assessed or not _is_settled(new):
        return _is_settled(new)
    area = decisions.pooled_auc(float(old.auc), int(old.support), float(new.auc), int(new.support))
    return area < decisions.MIN_AUC


def _numbers(*fields: object) -> Calibration:
    return Calibration(*(np.array(field, float) for field in fields))
