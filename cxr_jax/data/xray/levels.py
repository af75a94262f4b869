"""Turns stored pixel values into grey levels in [0, 1]."""

import numpy as np
from jaxtyping import Float, Real

from cxr_jax.data.xray.memory import by_bands

Grey = Float[np.ndarray, "height width"]
Values = Real[np.ndarray, "height width"]

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def full_scale(high: float) -> int:
    """White, at the smallest depth that holds this value."""
    return 1 if high <= 1 else 2 ** int(np.ceil(high)).bit_length() - 1


def to_grey(values: Values) -> Grey:
    """Files seldom say how many of their 16 bits they use, so the values must tell.

    They are read at the smallest depth that holds them, or stretched if they span under half of it.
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
    """In place, since a large image takes hundreds of megabytes."""
    return np.subtract(1, grey, out=grey)


def luminance(colour: Real[np.ndarray, "height width channels"]) -> Values:
    def band(rows: slice) -> Values:
        luma = colour[rows, :, :3] @ _LUMA
        is_whole = colour.dtype.kind != "f" and colour.itemsize <= 2  # more would overflow
        return luma.round().astype(colour.dtype) if is_whole else luma

    return by_bands(band, *colour.shape[:2])
