"""Turns stored pixel values into grey levels in [0, 1], a band of rows at a time."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Real

Grey = Float[np.ndarray, "height width"]
Values = Real[np.ndarray, "height width"]

BAND_PIXELS = 2**20
CLIPPED_PERCENT = 0.5  # at each end: lead markers and collimator edges should not set the range
CENTRE_GREY = 0.6
MAX_GAMMA = 3.0

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def full_scale(high: float) -> int:
    """Returns the value of white, at the smallest bit depth that holds `high`."""
    return 1 if high <= 1 else 2 ** int(np.ceil(high)).bit_length() - 1


def to_grey(values: Values) -> Grey:
    """Scales values by the smallest bit depth that holds them.

    Files seldom say how many bits they use. Values that span under half the depth are stretched.
    """
    levels = values.astype(np.float32)
    if values.dtype == np.uint8:
        return np.divide(levels, 255, out=levels)
    low, high = float(levels.min()), float(levels.max())
    if not np.isfinite(high - low):
        raise ValueError("some pixels are not numbers")
    full = full_scale(high)
    if low >= 0 and (high - low >= full / 2 or high == low):
        return np.divide(levels, full, out=levels)
    levels -= low
    return np.divide(levels, high - low or 1, out=levels)


def invert(grey: Grey) -> Grey:
    """Inverts an image in place, since a large one takes hundreds of megabytes."""
    return np.subtract(1, grey, out=grey)


def luminance(colour: Real[np.ndarray, "height width channels"]) -> Values:
    def band(rows: slice) -> Values:
        luma = colour[rows, :, :3] @ _LUMA
        is_whole = colour.dtype.kind != "f" and colour.itemsize <= 2  # more would overflow
        return luma.round().astype(colour.dtype) if is_whole else luma

    return by_bands(band, *colour.shape[:2])


def standardize_contrast(image: Float[np.ndarray, "size size"]) -> Float[np.ndarray, "size size"]:
    """Undoes a machine's brightness, contrast and gamma, by fixing the range and the middle grey.

    Histogram equalisation would undo more, but it amplifies the noise of the background.
    """
    low, high = np.percentile(image, [CLIPPED_PERCENT, 100 - CLIPPED_PERCENT])
    image = np.clip((image - low) / max(high - low, 1e-6), 0, 1)
    margin = len(image) // 5
    centre = np.clip(np.median(image[margin:-margin, margin:-margin]), 0.01, 0.99)
    return image ** np.clip(np.log(CENTRE_GREY) / np.log(centre), 1 / MAX_GAMMA, MAX_GAMMA)


def bands(height: int, width: int) -> list[slice]:
    step = max(1, BAND_PIXELS // width)
    return [slice(top, min(top + step, height)) for top in range(0, height, step)]


def by_bands(compute: Callable[[slice], np.ndarray], height: int, width: int) -> np.ndarray:
    """Joins what `compute` gives for each band of rows, so that its temporaries stay small."""
    first, *others = bands(height, width)
    top = compute(first)
    whole = np.empty((height, *top.shape[1:]), top.dtype)
    whole[first] = top
    for rows in others:
        whole[rows] = compute(rows)
    return whole


def sample(values: np.ndarray) -> np.ndarray:
    """Returns an even grid of at most 512 by 512 pixels, for statistics."""
    return values[:: 1 + values.shape[0] // 512, :: 1 + values.shape[1] // 512]
