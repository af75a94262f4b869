"""Scales and colours evidence and attention, alike on pages and in figures."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, UInt8

Attention = Float[np.ndarray, "words views rows columns"]
Evidence = dict[str, Float[np.ndarray, "views rows columns"]]  # by finding, in log-odds
Levels = UInt8[np.ndarray, "... views rows columns"]  # indices into a palette
Palette = UInt8[np.ndarray, "256 4"]  # red, green, blue and opacity


def _palette(*stops: Sequence[int]) -> Palette:
    places = np.linspace(0, len(stops) - 1, 256)
    channels = [np.interp(places, range(len(stops)), each) for each in zip(*stops, strict=True)]
    return np.stack(channels, axis=-1).round().astype(np.uint8)


# Lightness rises all the way, so the scales also read in grey, and the X-ray shows through even
# at a peak. Where nothing speaks for a finding, the X-ray is left as it is.
ATTENTION = _palette(
    (10, 14, 48, 120), (130, 30, 110, 135), (240, 110, 30, 160), (255, 240, 130, 185)
)
EVIDENCE = _palette((200, 50, 20, 0), (225, 70, 20, 70), (250, 120, 20, 140), (255, 200, 50, 175))


def attention_levels(attention: Attention, words: int, views: int) -> Levels:
    if attention.ndim != 4 or attention.shape[:2] != (words, views):
        raise ValueError(f"attention of shape {attention.shape} for {words} words, {views} views")
    return heat_levels(attention)


def heat_levels(maps: Float[np.ndarray, "... views rows columns"]) -> Levels:
    """Scales what is positive to its peak. Views share a scale, so a neglected one looks dim."""
    values = np.nan_to_num(np.asarray(maps, np.float32)).clip(0)
    peaks = values.max(axis=(-3, -2, -1), keepdims=True)
    return np.rint(255 * values / np.maximum(peaks, 1e-12)).astype(np.uint8)
