"""How attention is coloured, alike on the page and in figures."""

import numpy as np
from jaxtyping import Float, UInt8

Attention = Float[np.ndarray, "words views rows columns"]

# Red, green, blue and opacity, from no weight to a word's peak. Lightness rises all the way, so
# the scale also reads in grey, and the X-ray shows through even at the peak.
_STOPS = [(10, 14, 48, 120), (130, 30, 110, 135), (240, 110, 30, 160), (255, 240, 130, 185)]
PALETTE: UInt8[np.ndarray, "256 4"] = np.stack(
    [
        np.interp(np.linspace(0, len(_STOPS) - 1, 256), range(len(_STOPS)), channel).round()
        for channel in zip(*_STOPS, strict=True)
    ],
    axis=-1,
).astype(np.uint8)


def heat_levels(
    attention: Attention, words: int, views: int
) -> UInt8[np.ndarray, "words views rows columns"]:
    """Indices into PALETTE. A word's views share one scale, so that a neglected view looks it."""
    if attention.ndim != 4 or attention.shape[:2] != (words, views):
        raise ValueError(f"attention of shape {attention.shape} for {words} words, {views} views")
    weights = np.nan_to_num(np.asarray(attention, np.float32))
    peaks = weights.max(axis=(1, 2, 3), keepdims=True)
    return np.rint(255 * weights / np.maximum(peaks, 1e-12)).astype(np.uint8)
