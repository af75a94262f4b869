"""3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), as batched matmuls.

It needs a quarter of the multiplications of the direct form. That wins on a CPU; on a GPU,
cuDNN makes such choices itself.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

TILE = 4
_INPUT = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_KERNEL = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))

# Taller images are done in bands of this many rows, whose tiles then stay in the CPU's cache.
BAND = 28
BANDED_FROM = 224


def transform_kernel(
    kernel: Float[np.ndarray, "3 3 c_in c_out"],
) -> Float[np.ndarray, "36 c_in c_out"]:
    both_axes = np.kron(_KERNEL, _KERNEL).astype(np.float32)
    columns_first = kernel.swapaxes(0, 1)  # the order in which `_convolve_tiles` stacks
    return (both_axes @ columns_first.reshape(9, -1)).reshape(36, *kernel.shape[2:])


def convolve(
    x: Float[Array, "batch height width c_in"], kernel: Float[Array, "36 c_in c_out"]
) -> Float[Array, "batch height width c_out"]:
    """Convolves with SAME padding, by a kernel from `transform_kernel`."""
    batch, height, width, _ = x.shape
    x = jnp.pad(x, ((0, 0), (1, 1 + -height % TILE), (1, 1 + -width % TILE), (0, 0)))
    if height < BANDED_FROM or height % BAND:
        return _convolve_tiles(x, kernel)[:, :height, :width]
    bands = jax.lax.map(
        lambda top: _convolve_tiles(jax.lax.dynamic_slice_in_dim(x, top, BAND + 2, 1), kernel),
        jnp.arange(0, height, BAND),
    )
    return bands.swapaxes(0, 1).reshape(batch, height, -1, kernel.shape[-1])[:, :, :width]


def _convolve_tiles(
    x: Float[Array, "batch padded_height padded_width c_in"], kernel: Float[Array, "36 c_in c_out"]
) -> Float[Array, "batch height width c_out"]:
    batch, rows, columns = x.shape[0], x.shape[1] // TILE, x.shape[2] // TILE
    # Without the barriers XLA fuses the two passes of a transform, and repeats the first in each.
    barrier = jax.lax.optimization_barrier
    x = barrier(x)
    x = barrier(_combine(_INPUT, [x[:, i::TILE][:, :rows] for i in range(6)], axis=0))
    x = _combine(_INPUT, [x[:, :, :, i::TILE][:, :, :, :columns] for i in range(6)], axis=0)
    y = (x.reshape(36, -1, x.shape[-1]) @ kernel).reshape(6, 6, batch, rows, columns, -1)
    y = barrier(_combine(_OUTPUT, list(y), axis=4))
    return _combine(_OUTPUT, list(y), axis=2).reshape(batch, rows * TILE, columns * TILE, -1)


def _combine(matrix: Sequence[Sequence[int]], parts: Sequence[Array], axis: int) -> Array:
    """Computes `matrix @ parts` as sums, which skips the matrix's zeros."""
    rows = [sum(m * part for m, part in zip(row, parts, strict=True) if m) for row in matrix]
    return jnp.stack(rows, axis)
