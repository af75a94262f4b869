"""What the guards see of an image: which way it brightens, in each cell of a coarse grid.

Directions outlast a change of machine or contrast, which grey levels do not.
"""

import numpy as np
from jaxtyping import Float, Int, UInt8
from PIL import Image

from cxr_jax.data.xray.pixels import Pixels

SIDE = 64
CELLS = 8
DIRECTIONS = 8
FEATURES = DIRECTIONS * CELLS * CELLS
FAINT = 8.0  # grey levels a pixel: a slope this steep counts half as much as the sharpest edge

Thumbnail = UInt8[np.ndarray, "side side"]
Edges = Float[np.ndarray, "features"]

_ANGLES = np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS
_COMPASS = np.stack([np.sin(_ANGLES), np.cos(_ANGLES)], axis=1).astype(np.float32)
# Cells overlap, so that a small shift makes a small change.
_OFFSETS = (np.arange(SIDE) + 0.5) * CELLS / SIDE - 0.5 - np.arange(CELLS)[:, None]
_POOL = np.maximum(0, 1 - np.abs(_OFFSETS)).astype(np.float32)
_POOL /= _POOL.sum(1, keepdims=True)


def thumbnail(pixels: Pixels) -> Thumbnail:
    return np.asarray(Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def jitter(image: Thumbnail, rng: np.random.Generator) -> Thumbnail:
    """As another hospital might have framed it: nearer or farther, tilted and off centre."""
    zoom, tilt = np.exp(rng.normal(0.03, 0.1, (2, 1))), rng.laplace(0, 0.09)
    matrix = zoom * [[np.cos(tilt), np.sin(tilt)], [-np.sin(tilt), np.cos(tilt)]]
    shift = SIDE * (rng.normal(0.5, 0.04, 2) - matrix.sum(1) / 2)
    affine = np.column_stack([matrix, shift]).ravel().tolist()
    moved = Image.fromarray(image).transform(
        (SIDE, SIDE), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR
    )
    return np.asarray(moved)


def edges(image: Thumbnail) -> Edges:
    """A histogram of signed gradients, of length 1."""
    slopes = np.reshape(np.gradient(image.astype(np.float32)), (2, -1))
    steepness = np.sqrt(np.square(slopes).sum(0)) + 1e-6
    votes = np.maximum(_COMPASS @ (slopes / steepness), 0)
    for _ in range(3):  # the cosine to the 8th power: a vote reaches only the nearest directions
        votes *= votes
    votes *= steepness / (steepness + FAINT)
    cells = (_POOL @ votes.reshape(-1, SIDE, SIDE) @ _POOL.T).ravel() + 1e-9
    return np.sqrt(cells / cells.sum())


def _pose(negative: int, turns: int, mirrored: int) -> Int[np.ndarray, "features"]:
    order = np.arange(FEATURES).reshape(DIRECTIONS, CELLS, CELLS)
    order = np.roll(np.rot90(order, turns, (1, 2)), (2 * negative - turns) * DIRECTIONS // 4, 0)
    if mirrored:
        order = order[DIRECTIONS // 2 - np.arange(DIRECTIONS), :, ::-1]
    return order.ravel()


# An image's edges in another pose are its own in another order: [negative, turns, mirrored, :].
POSES = np.reshape([_pose(*pose) for pose in np.ndindex(2, 4, 2)], (2, 4, 2, FEATURES))
