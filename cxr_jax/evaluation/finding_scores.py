"""Decides which findings each study has, and scores those that reports state against them."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float

from cxr_jax.base.messages import warn
from cxr_jax.findings.labelers import Labeler, Rules, asserted_by
from cxr_jax.findings.names import NO_FINDING, OBSERVATIONS
from cxr_jax.findings.terms import knows
from cxr_jax.text.headings import is_headed, without_headings
from cxr_jax.text.language import in_english

Labels = Sequence[Mapping[str, bool] | None]
Truth = Float[np.ndarray, "studies findings"]
Counts = Float[np.ndarray, "... 3 findings"]  # of hits, of statements and of true cases

FIVE_OBSERVATIONS = ("Atelectasis", "Cardiomegaly", "Consolidation", "Edema", "Pleural Effusion")


def truth_table(
    reports: Sequence[str], labels: Labels, names: Sequence[str], labeler: Labeler | None = None
) -> Truth:
    """Returns 1 where a study has a finding or may have it, 0 where not, and NaN if unknown."""
    return read_truth(reports, labels, names, labeler or Rules())[0]


def read_truth(
    reports: Sequence[str], labels: Labels, names: Sequence[str], labeler: Labeler
) -> tuple[Truth, str]:
    """Returns `truth_table`, from labels or else from reports, and says which of them it used."""
    given = [[(each or {}).get(name, np.nan) for name in names] for each in labels]
    table = np.array(given, float).reshape(len(labels), len(names))
    unread = np.isnan(table) & np.array(list(map(knows, names)), bool)
    rows = [row for row in np.flatnonzero(unread.any(1)).tolist() if reports[row].strip()]
    texts = {row: without_headings(x) if is_headed(x := reports[row]) else x for row in rows}
    rows = [row for row, known in zip(rows, in_english([*texts.values()]), strict=True) if known]
    if foreign := len(texts) - len(rows):
        warn(
            f"{foreign:,} of {len(texts):,} reports are not in English, the only language that "
            "the labelers read, so their findings are unknown. Translate them, or give labels."
        )
    used = {"dataset labels": not np.isnan(table).all(), "labelled references": rows}
    found = stated(labeler, [texts[row] for row in rows], names)
    table[rows] = np.where(unread[rows], found, table[rows])
    return table, " and ".join(source for source in used if used[source]) or "none"


def stated(
    labeler: Labeler, texts: Sequence[str], names: Sequence[str]
) -> Bool[np.ndarray, "texts findings"]:
    """Returns whether each text asserts or suspects each finding."""
    rows = [[name in found for name in names] for found in asserted_by(labeler, texts, names)]
    return np.array(rows, bool).reshape(len(texts), len(names))


def finding_counts(
    names: Sequence[str], truth: Truth, said: Bool[np.ndarray, "studies findings"]
) -> dict[str, np.ndarray]:
    """Returns each study's counts. A finding whose truth is NaN is in none of them."""
    known, true = ~np.isnan(truth), truth == 1
    predicted, diseases = said & known, [name != NO_FINDING for name in names]
    abnormal, called = true[:, diseases].any(1), predicted[:, diseases].any(1)
    normal = known.any(1) & ~abnormal
    return {
        "findings": np.stack([predicted & true, predicted, true], 1),
        "abnormal": abnormal,
        "normal": normal,
        "called_normal": abnormal & ~called,
        "called_abnormal": normal & called,
    }


def finding_scores(names: Sequence[str], counts: Counts) -> dict[str, np.ndarray]:
    """Returns the macro and micro scores, and the F1 of the five observations that papers quote.

    A finding that is neither true of any study nor asserted of any has no F1, and stays out of the
    macro mean. Asserting it once brings it in, at zero.
    """
    in_play = (counts.sum(-2) > 1e-9).sum(-1)
    scores = {f"finding_{k}": ratio(x.sum(-1), in_play) for k, x in rates(counts).items()}
    pooled = rates(counts.sum(-1, keepdims=True))
    scores |= {f"finding_micro_{key}": x[..., 0] for key, x in pooled.items()}
    if set(FIVE_OBSERVATIONS) <= set(names):
        five = finding_scores((), counts[..., list(map(names.index, FIVE_OBSERVATIONS))])
        scores |= {f"{key}_5": five[key] for key in ("finding_f1", "finding_micro_f1")}
    return scores


def chexbert_scores(counts: Counts) -> dict[str, np.ndarray]:
    """Returns the F1s over 14 and 5 observations. As in RadEval, one that never occurs has 0."""
    scores = {}
    for names in (OBSERVATIONS, FIVE_OBSERVATIONS):
        own = counts[..., list(map(OBSERVATIONS.index, names))]
        scores[f"chexbert_micro_f1_{len(names)}"] = finding_scores((), own)["finding_micro_f1"]
        scores[f"chexbert_macro_f1_{len(names)}"] = rates(own)["f1"].mean(-1)
    return scores


def rates(counts: Counts) -> dict[str, Float[np.ndarray, "... findings"]]:
    """Returns each finding's F1, precision and recall."""
    hits, predicted, support = np.moveaxis(counts, -2, 0)
    return {
        "f1": ratio(2 * hits, predicted + support),
        "precision": ratio(hits, predicted),
        "recall": ratio(hits, support),
    }


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Divides, and gives zero where the whole is zero but for rounding."""
    return np.where(whole > 1e-9, part / np.maximum(whole, 1e-9), 0.0)
