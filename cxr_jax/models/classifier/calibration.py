"""Weighs the heads, and calibrates their sum, for each case and finding, by held-out scores."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from cxr_jax.models.classifier import decisions
from cxr_jax.models.classifier.classifier import Calibration
from cxr_jax.models.classifier.decisions import (
    MIN_SUPPORT,
    Values,
    logistic,
    logit,
    sigmoid,
    support,
)
from cxr_jax.models.classifier.examples import Labels
from cxr_jax.models.classifier.ridge import auc
from cxr_jax.models.classifier.views import AP, CASES, KINDS, LATERAL, PA

OWN_STUDIES = 300  # with so many of exactly one case, they alone calibrate it
AT_HOME = 0.1  # a source with this share of one case shows where that case is used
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


def calibrate(
    held_out: HeldOut, reads: Bool[np.ndarray, "kinds heads"], first: Calibration | None = None
) -> Calibration:
    """`reads` says which kinds of view each new head is for.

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
            if old and known and not _is_settled(new):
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


def _fit(held_out: HeldOut, case: Sequence[int], finding: int, inputs: Inputs) -> Calibration:
    """All sources weigh the inputs, and one of them sets the probabilities."""
    having, exactly = _rows(held_out, case, finding)
    if not having.any() or not len(inputs):
        return _numbers(np.zeros(inputs.shape[1:]), 0, 1, -10, 0.5, 0, 0, 0, 0, 0)
    scores, labels = held_out.scores[..., finding], held_out.labels[:, finding]
    slope = _weigh(scores[having], labels[having], held_out.source[having], inputs)
    total = np.tensordot(scores, slope, 2)
    rows = _calibrating_rows(total, labels, held_out.source, having, exactly)

    centre, deviation = total[rows].mean(), total[rows].std() + 1e-6
    bent = np.arcsinh((total[rows] - centre) / deviation)
    (scale,), (intercept,) = logistic(bent[:, None], labels[rows], SLOPE_PENALTY)
    probabilities = sigmoid(scale * bent + intercept)
    threshold, area = decisions.f1_threshold(probabilities), auc(labels[rows], bent)
    rule_out = decisions.rule_out(probabilities, labels[rows])
    # Another hospital's films shift all scores alike. So if this case is used at another than
    # the one that calibrated it, the mean score there is taken for the usual one.
    used = (held_out.kinds == np.isin(KINDS, case)).all(1)
    if (rows & used).sum() < AT_HOME * used.sum() and used.sum() >= OWN_STUDIES:
        centre = total[used].mean()
        if support(labels[used]) >= MIN_SUPPORT:  # denials must hold there too
            there = sigmoid(scale * np.arcsinh((total[used] - centre) / deviation) + intercept)
            rule_out = min(rule_out, decisions.rule_out(there, labels[used]))
    return _numbers(
        slope * scale / deviation,
        centre * scale / deviation,
        scale,
        intercept,
        threshold,
        rule_out,
        decisions.f1_weight(probabilities, threshold),
        area,
        support(labels[rows]),
        decisions.is_assessed(area, support(labels[rows])),
    )


def _weigh(
    scores: Float[np.ndarray, "studies kinds heads"],
    labels: Values,
    source: Int[np.ndarray, " studies"],
    inputs: Inputs,
) -> Float[np.ndarray, "kinds heads"]:
    """Each source has its own mean and intercept, so that to recognise one earns nothing."""
    x = np.tensordot(scores, inputs, ((1, 2), (1, 2))).astype(float)
    for each in np.unique(source):
        x[source == each] -= x[source == each].mean(0)
    spread = x.std(0)
    unit = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-6)
    return np.tensordot(logistic(x * unit, labels, MIXING_PENALTY, source)[0] * unit, inputs, 1)


def _calibrating_rows(
    total: Values, labels: Values, source: Int[np.ndarray, " studies"], having: Mask, exactly: Mask
) -> Mask:
    """Those of the source that suits this case best.

    The run's own data has the last word wherever it has such studies. Elsewhere a source that
    can tell the finding comes first, since noise in labels only ever lowers an AUC.
    """

    def suits(each: int) -> tuple[int, bool, bool, bool, int]:
        own = having & (source == each)
        cases, at_home = support(labels[own]), bool(exactly[own].mean() >= AT_HOME)
        tells = decisions.is_assessed(auc(labels[own], total[own]), cases)
        enough = MIN_SUPPORT if tells else min(cases, MIN_SUPPORT)
        return enough, at_home and each == 0, tells, at_home, -each

    rows = having & (source == max(np.unique(source[having]).tolist(), key=suits))
    own = rows & exactly
    return own if own.sum() >= OWN_STUDIES and support(labels[own]) >= MIN_SUPPORT else rows


def _borrow(
    held_out: HeldOut, case: Sequence[int], finding: int, frontal: Calibration
) -> Calibration:
    """With too few cases of its own, a pair of views is read by its frontal one alone.

    Only the prevalence is the pair's: patients who can stand for a lateral view are less ill.
    """
    rows = _rows(held_out, case, finding)[0]
    if rows.sum() < OWN_STUDIES or LATERAL not in case:
        return frontal
    total = np.tensordot(held_out.scores[rows, :, :, finding], frontal.slope, 2) - frontal.centre
    logits = frontal.scale * np.arcsinh(total / frontal.scale) + frontal.intercept
    _, (shift,) = logistic(logits[:, None], held_out.labels[rows, finding], 1e6, prior=1.0)
    probabilities = sigmoid(logits + shift)
    threshold = decisions.f1_threshold(probabilities)
    return frontal._replace(
        intercept=frontal.intercept + shift,
        threshold=np.array(threshold),
        rule_out=sigmoid(logit(np.asarray(frontal.rule_out)) + shift) * (frontal.rule_out > 0),
        f1_weight=np.array(decisions.f1_weight(probabilities, threshold)),
    )


def _rows(held_out: HeldOut, case: Sequence[int], finding: int) -> tuple[Mask, Mask]:
    """The labelled studies that have the case's kinds of view, and those that have no other."""
    wanted = np.isin(KINDS, case)
    having = held_out.kinds[:, wanted].all(1) & ~np.isnan(held_out.labels[:, finding])
    return having, having & (held_out.kinds == wanted).all(1)


def _is_settled(calibration: Calibration) -> bool:
    """Whether there were enough cases to say if the finding can be told."""
    return bool(calibration.assessed or calibration.support >= MIN_SUPPORT)


def _numbers(*fields: object) -> Calibration:
    return Calibration(*(np.array(field, float) for field in fields))
