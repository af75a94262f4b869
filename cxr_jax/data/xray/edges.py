"""Describes an image's coarse layout, and reads from it what needs no training.

The description says which way the image brightens in each cell of a grid. Directions outlast a
change of machine or contrast, which grey levels do not.
"""

import numpy as np
from jaxtyping import Float, Int, UInt8
from PIL import Image

SIDE = 64
CELLS = 8
DIRECTIONS = 8  # clockwise, from rightwards
FEATURES = DIRECTIONS * CELLS * CELLS
FAINT = 8.0  # grey levels a pixel: a slope this steep counts half as much as the sharpest edge
MIN_DEPTH = 25  # grey levels by which each lung is darker than what lies on both sides of it

Picture = UInt8[np.ndarray, "height width"]
Thumbnail = UInt8[np.ndarray, "side side"]
Edges = Float[np.ndarray, "features"]

_ANGLES = np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS
_COMPASS = np.stack([np.sin(_ANGLES), np.cos(_ANGLES)], axis=1).astype(np.float32)
# Cells overlap, so that a small shift makes a small change.
_OFFSETS = (np.arange(SIDE) + 0.5) * CELLS / SIDE - 0.5 - np.arange(CELLS)[:, None]
_POOL = np.maximum(0, 1 - np.abs(_OFFSETS)).astype(np.float32)
_POOL /= _POOL.sum(1, keepdims=True)
_LUNG_ROWS, _SPINE_COLUMNS = slice(12, 40), range(20, 40)  # of the thumbnail


def thumbnail(picture: Picture) -> Thumbnail:
    return np.asarray(Image.fromarray(picture).resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def edges(picture: Picture) -> Edges:
    """Returns a histogram of signed gradients, scaled to length 1."""
    slopes = np.reshape(np.gradient(thumbnail(picture).astype(np.float32)), (2, -1))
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
MIRROR = POSES[0, 0, 1]


def shows_two_lungs(picture: Picture) -> bool:
    """Says whether a bright column near the middle has a dark valley on each side.

    A lateral view has one valley, but so has a frontal view in which one lung is white.
    """

    def deepest_valley(outwards: Float[np.ndarray, " columns"]) -> float:
        far_wall = np.maximum.accumulate(outwards[::-1])[::-1]
        return float((np.minimum(far_wall, outwards[0]) - outwards).max())

    profile = np.convolve(thumbnail(picture)[_LUNG_ROWS].mean(0), np.ones(5) / 5, "valid")
    sides = ((profile[spine::-1], profile[spine:]) for spine in _SPINE_COLUMNS)
    return max(min(map(deepest_valley, both)) for both in sides) >= MIN_DEPTH


def has_heart_on_usual_side(picture: Picture) -> bool:
    """Says whether this is a frontal view with the heart on the image's right.

    On the heart's side its border slants down and outwards, and it hides the diaphragm's dome.
    """
    found = edges(picture)
    right_over_left = (found - found[MIRROR]).reshape(DIRECTIONS, CELLS, CELLS)
    border, dome = right_over_left[3, 4, 4:6].sum(), right_over_left[2, 4:7, 5].sum()
    return bool(border > dome) and shows_two_lungs(picture)
