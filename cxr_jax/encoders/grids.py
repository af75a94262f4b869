"""Changes the number of cells in a square grid of features."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def overlaps(cells: int, zones: int) -> Float[np.ndarray, "zones cells"]:
    """Returns the share of each zone that each cell covers, along one axis."""
    edges = np.linspace(0, cells, zones + 1)[:, None]
    covered = np.diff((edges - np.arange(cells)).clip(0, 1), axis=0)
    return covered / covered.sum(1, keepdims=True)


def resample(
    grid: Float[Array | np.ndarray, "*images cells cells channels"], side: int
) -> Float[Array | np.ndarray, "*images side side channels"]:
    """Returns a grid in which each cell is the mean of the area that it covers."""
    if grid.shape[-2] == side:
        return grid
    weights = jnp.asarray(overlaps(grid.shape[-2], side), grid.dtype)
    return jnp.einsum("ri,cj,...ijx->...rcx", weights, weights, grid)
