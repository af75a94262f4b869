"""Tells a frontal chest from a lateral one by its pixels, since headers often say PA on both."""

import numpy as np
from jaxtyping import Float

from cxr_jax.data.xray.guard_edges import POSES, Edges, thumbnail
from cxr_jax.data.xray.pixels import Pixels

MIN_DEPTH = 25  # grey levels by which each lung is darker than what lies on both sides of it
MIN_SYMMETRY = 0.7  # the correlation of an average frontal's edges with their mirror image

_LUNG_ROWS = slice(12, 40)  # of the thumbnail
_SPINE_COLUMNS = range(20, 40)


def shows_two_lungs(pixels: Pixels) -> bool:
    """Whether a bright column near the middle has a dark valley on each side.

    It needs no training. A lateral has one valley, but so has a frontal with one lung white.
    """
    profile = np.convolve(thumbnail(pixels)[_LUNG_ROWS].mean(0), np.ones(5) / 5, "valid")
    depths = (min(_depth(profile[i::-1]), _depth(profile[i:])) for i in _SPINE_COLUMNS)
    return max(depths) >= MIN_DEPTH


def _depth(outwards: Float[np.ndarray, " columns"]) -> float:
    """Of the deepest valley between the first column and any later one."""
    far_wall = np.maximum.accumulate(outwards[::-1])[::-1]
    return float((np.minimum(far_wall, outwards[0]) - outwards).max())


def is_symmetric(average: Edges) -> bool:
    return bool(np.corrcoef(average, average[POSES[0, 0, 1]])[0, 1] >= MIN_SYMMETRY)
