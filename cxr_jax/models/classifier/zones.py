"""Pools a view's grid of cells into the zones that the classifier has weights for."""

import numpy as np
from jaxtyping import Float

from cxr_jax.encoders.grids import overlaps

# The whole view, for what a finding looks like anywhere, and 4x4 zones, for where it lies.
# Each level has this share of the fit's weight.
LEVELS = {1: 1 / 3, 4: 2 / 3}


def pooling(cells: int) -> Float[np.ndarray, "zones cells"]:
    """Returns the matrix that pools cells into zones, of which the first is the whole view."""
    along_one_axis = (overlaps(round(cells**0.5), side) for side in _levels(cells))
    return np.concatenate([np.kron(each, each) for each in along_one_axis]).astype(np.float32)


def zone_weights(cells: int) -> Float[np.ndarray, " zones"]:
    levels = _levels(cells).items()
    return np.concatenate([np.full(side**2, share / side**2) for side, share in levels])


def _levels(cells: int) -> dict[int, float]:
    return LEVELS if cells > 1 else {1: 1.0}
