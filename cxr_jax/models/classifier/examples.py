"""Holds the studies that the classifier learns from, grouped by patient and pooled into zones."""

import dataclasses
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from cxr_jax.base.storage import fingerprint
from cxr_jax.encoders.grids import overlaps

Rows = Int[np.ndarray, " _rows"]
Labels = Float[np.ndarray, "_studies findings"]  # 1, 0, or NaN where it is unknown
Pooled = Float[np.ndarray, "_studies views _zones channels"]
# The whole view, for what a finding looks like anywhere, and 4x4 zones, for where it lies.
# Each level has this share of the fit's weight.
LEVELS = {1: 1 / 3, 4: 2 / 3}


class Boxed(NamedTuple):
    """Where one finding lies in a study's first view."""

    row: int
    finding: int
    boxes: Sequence[Sequence[float]]  # left, top, right and bottom, as shares of the image


@dataclasses.dataclass(frozen=True, kw_only=True)
class Examples:
    """The labelled studies of one source. Their features are read only when asked for."""

    labels: Labels
    patients: Sequence[str]  # named alike in every source, as `link_patients` gives them
    views: Bool[np.ndarray, "studies views"]  # false on a view that is absent
    positions: np.ndarray  # of each view: PA, AP, FRONTAL, LATERAL, or empty if unknown
    cells: int  # of one view's grid
    read: Callable[[Rows, Float[np.ndarray, "zones cells"]], Pooled]  # pooled by this matrix
    # Of a study whose image had to be enlarged. Its blur must not pass for a sign of health.
    enlarged: Bool[np.ndarray, " studies"]
    # The words and word pairs of a study's report, by its row. They smooth its labels.
    report_ngrams: Callable[[int], Collection[Hashable]] | None = None
    boxed: Sequence[Boxed] = ()
    # If the encoder has learnt from these studies, no fold of them is held out. These others are.
    validation: "Examples | None" = None

    def __len__(self) -> int:
        return len(self.labels)

    def pooled(self, rows: Rows) -> Pooled:
        return self.read(rows, pooling(self.cells))

    def grids(self, rows: Rows) -> Pooled:
        return self.read(rows, np.eye(self.cells, dtype=np.float32))

    def sample(self, most: int) -> Rows:
        return np.linspace(0, len(self) - 1, min(most, len(self))).astype(int)


def prevalence(labels: Labels, enlarged: Bool[np.ndarray, " _studies"]) -> Labels:
    """Returns each finding's prevalence among the studies that are as sharp as each study."""

    def among(rows: np.ndarray) -> np.ndarray:
        return np.nansum(labels[rows], 0) / (~np.isnan(labels[rows])).sum(0).clip(1)

    return np.where(enlarged[:, None], among(enlarged), among(~enlarged)).astype(np.float32)


def patient_groups(patients: Sequence[str], count: int, purpose: str = "fold") -> Rows:
    """Returns a group for each study, which it shares with its patient's other studies."""
    return np.array([int(fingerprint(purpose, patient), 16) % count for patient in patients])


def link_patients(patients: Sequence[str], pictures: Sequence[Sequence[str]]) -> list[str]:
    """Returns each study's patient, with one name for all the patients who share a picture."""
    from scipy import sparse  # slow to import, and prediction does not need it

    names, patient = np.unique(patients, return_inverse=True)
    picture = len(names) + np.unique(np.concatenate(pictures), return_inverse=True)[1]
    owner, size = np.repeat(patient, list(map(len, pictures))), picture.max() + 1
    graph = sparse.coo_array((np.ones(len(owner)), (owner, picture)), (size, size))
    group = sparse.csgraph.connected_components(graph, directed=False)[1]
    return names[np.unique(group, return_index=True)[1][group[patient]]].tolist()


def pooling(cells: int) -> Float[np.ndarray, "zones cells"]:
    """Returns the matrix that pools cells into zones, of which the first is the whole view."""
    along_one_axis = (overlaps(round(cells**0.5), side) for side in _levels(cells))
    return np.concatenate([np.kron(each, each) for each in along_one_axis]).astype(np.float32)


def zone_weights(cells: int) -> Float[np.ndarray, " zones"]:
    levels = _levels(cells).items()
    return np.concatenate([np.full(side**2, share / side**2) for side, share in levels])


def _levels(cells: int) -> dict[int, float]:
    return LEVELS if cells > 1 else {1: 1.0}
