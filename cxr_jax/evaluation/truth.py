"""Decides which findings each study has: by its labels, else by its report, else unknown."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float

from cxr_jax.base.console import warn
from cxr_jax.findings.labeler import knows
from cxr_jax.findings.labelers import Labeler, Rules, asserted_by
from cxr_jax.text.headings import is_headed, without_headings
from cxr_jax.text.language import in_english

Labels = Sequence[Mapping[str, bool] | None]


def truth_table(
    reports: Sequence[str], labels: Labels, names: Sequence[str], labeler: Labeler | None = None
) -> Float[np.ndarray, "studies findings"]:
    """Returns 1 where a study has a finding or may have it, 0 where not, and NaN if unknown."""
    return read_truth(reports, labels, names, labeler or Rules())[0]


def read_truth(
    reports: Sequence[str], labels: Labels, names: Sequence[str], labeler: Labeler
) -> tuple[Float[np.ndarray, "studies findings"], str]:
    """Returns `truth_table`, and says in words where its entries come from."""
    table = _given(labels, names)
    reports = [without_headings(report) if is_headed(report) else report for report in reports]
    unread = _left_to_reports(reports, table, names)
    used = {"dataset labels": not np.isnan(table).all(), "labelled references": unread.any()}
    rows = np.flatnonzero(unread.any(1)).tolist()
    found = asserted_by(labeler, [reports[row] for row in rows], names)
    table[rows] = np.where(unread[rows], as_table(found, names), table[rows])
    return table, " and ".join(source for source in used if used[source]) or "none"


def as_table(
    found: Sequence[frozenset[str]], names: Sequence[str]
) -> Bool[np.ndarray, "studies findings"]:
    """Returns whether each study's set of findings has each of the names."""
    rows = [[name in each for name in names] for each in found]
    return np.array(rows, bool).reshape(len(found), len(names))


def _given(labels: Labels, names: Sequence[str]) -> Float[np.ndarray, "studies findings"]:
    rows = [[(each or {}).get(name, np.nan) for name in names] for each in labels]
    return np.array(rows, float).reshape(len(labels), len(names))


def _left_to_reports(reports: Sequence[str], given: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Returns the entries that no label gives, and that an English report can supply."""
    unread = np.isnan(given) & np.array(list(map(knows, names)), bool)
    unread[[not report.strip() for report in reports]] = False
    rows = np.flatnonzero(unread.any(1))
    foreign = rows[~np.array(in_english([reports[row] for row in rows]), bool)]
    if len(foreign):
        warn(
            f"{len(foreign):,} of {len(rows):,} reports are not in English, the only language that "
            "the labelers read, so their findings are unknown. Translate them, or give labels."
        )
    unread[foreign] = False
    return unread
