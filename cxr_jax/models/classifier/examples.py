"""What the classifier learns from."""

import dataclasses
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from cxr_jax.base.storage import fingerprint
from cxr_jax.models.classifier.zones import pooling

Rows = Int[np.ndarray, " _rows"]
Labels = Float[np.ndarray, "_studies findings"]  # 1, 0, or NaN where it is unknown
Pooled = Float[np.ndarray, "_studies views _zones channels"]


class Boxed(NamedTuple):
    """Where one finding lies in a study's first view."""

    row: int
    finding: int
    boxes: Sequence[Sequence[float]]  # left, top, right and bottom, as shares of the image


@dataclasses.dataclass(frozen=True, kw_only=True)
class Examples:
    """The labelled studies of one source. Their features are read only when asked for."""

    labels: Labels
    patients: Sequence[str]
    views: Bool[np.ndarray, "studies views"]  # false on a view that is absent
    positions: np.ndarray  # of each view: PA, AP, FRONTAL, LATERAL, or empty if unknown
    cells: int  # of one view's grid
    read: Callable[[Rows, Float[np.ndarray, "zones cells"]], Pooled]  # pooled by this matrix
    # Of a study whose image had to be enlarged. Its blur must not pass for a sign of health.
    enlarged: Bool[np.ndarray, " studies"]
    # Traits that go with a study's labels and are known in training alone. They smooth the labels.
    hints: Callable[[int], Collection[Hashable]] | None = None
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
    """For each study, among those that are as sharp, so that sharpness foretells nothing more."""

    def among(rows: np.ndarray) -> np.ndarray:
        return np.nansum(labels[rows], 0) / (~np.isnan(labels[rows])).sum(0).clip(1)

    return np.where(enlarged[:, None], among(enlarged), among(~enlarged)).astype(np.float32)


def patient_groups(patients: Sequence[str], count: int, purpose: str = "fold") -> Rows:
    """A group for each study, which it shares with its patient's other studies."""
    return np.array([int(fingerprint(purpose, patient), 16) % count for patient in patients])
