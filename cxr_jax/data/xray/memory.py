"""Keeps large images within memory: few are read at once, and each a band of rows at a time."""

import contextlib
import threading
from collections.abc import Callable, Iterator

import numpy as np

from cxr_jax.base.errors import InputError

MAX_PIXELS = 80_000_000  # the largest detectors give about 20 million
BAND_PIXELS = 2**20

_changed = threading.Condition()
_free = MAX_PIXELS


def too_large(source: object, size: str = "") -> InputError:
    return InputError(f"{source}: too large: {size}over the limit of {MAX_PIXELS:,} pixels")


@contextlib.contextmanager
def room_for(source: object, width: int, height: int) -> Iterator[None]:
    """Waits until this image and those that other threads hold are within `MAX_PIXELS` in all."""
    global _free
    pixels = width * height
    if pixels > MAX_PIXELS:
        raise too_large(source, f"{width} x {height} is ")
    with _changed:
        _changed.wait_for(lambda: _free >= pixels)
        _free -= pixels
    try:
        yield
    finally:
        with _changed:
            _free += pixels
            _changed.notify_all()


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
    """An even grid of at most 512 by 512 pixels, for statistics."""
    return values[:: 1 + values.shape[0] // 512, :: 1 + values.shape[1] // 512]
