"""Prepares an X-ray as the encoder sees it. Training and prediction both come through here."""

import dataclasses
import hashlib
from collections.abc import Callable

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from cxr_jax.data.xray.levels import Grey, bands, by_bands, standardize_contrast
from cxr_jax.data.xray.reader import open_xray
from cxr_jax.data.xray.source import Source

Pixels = UInt8[np.ndarray, "size size"]

PIXELS_VERSION = 3  # raise it when a file would be read or resized differently
BLANK_SHARE = 0.98  # of the pixels at one level: the rest may be a marker or a label


def equalizer(image: Grey) -> Callable[[Grey], Grey]:
    """Returns a function that equalises the histogram of this image, or of any part of it.

    It follows MIMIC-CXR-JPG: stretched, cut to 8 bits, then OpenCV's `equalizeHist`.
    """
    low, high = image.min(), image.max()
    if low == high:
        return lambda part: part

    def levels(part: Grey) -> UInt8[np.ndarray, "height width"]:
        # The nudge keeps float error from dropping an 8-bit image's levels by one.
        return ((part - low) / (high - low) * 255 + 1e-3).astype(np.uint8)

    counts = [Image.fromarray(levels(image[rows])).histogram() for rows in bands(*image.shape)]
    darker = np.sum(counts, axis=0).cumsum()
    table = np.rint(255 * (darker - darker[0]) / (image.size - darker[0])).astype(np.float32) / 255
    return lambda part: table[levels(part)]


def to_pixels(image: Grey, size: int, *, equalize: bool = False) -> Pixels:
    """Squashes an image to a square. A crop would lose the apices or the costophrenic angles."""
    tone = equalizer(image) if equalize else np.asarray
    levels = Image.new("F", image.shape[::-1])
    for rows in bands(*image.shape):
        # Whole 16-bit levels, so that the last bit of a reader's arithmetic cannot change the key.
        band = np.rint(tone(image[rows]) * 65535).astype(np.float32)
        levels.paste(Image.fromarray(band), (0, rows.start))
    square = np.asarray(levels.resize((size, size), Image.Resampling.BILINEAR), np.float64)
    return np.rint(standardize_contrast(square) * 255).astype(np.uint8)


def read_pixels(path: Source, size: int, *, equalize: bool = False) -> Pixels:
    return Preparation(size, equalize).read(path)


@dataclasses.dataclass(frozen=True)
class Preparation:
    """Says how a model reads its images. Its `repr` is part of a cache's key."""

    size: int
    equalize: bool = False

    def read(self, source: Source) -> Pixels:
        with open_xray(source) as xray:
            xray.warn()
            return self.pixels(xray.image)

    def pixels(self, image: Grey) -> Pixels:
        return to_pixels(image, self.size, equalize=self.equalize)

    def visible(self, image: Grey) -> Grey:
        """Returns the part that `pixels` shows, over which a map can be stretched."""
        return image


class CentreCrop(Preparation):
    """Stretches the grey levels, resizes the short side and crops, as RAD-DINO does."""

    resample = Image.Resampling.BICUBIC

    def pixels(self, image: Grey) -> Pixels:
        low, high = image.min(), image.max()
        tone = equalizer(image) if self.equalize else lambda x: (x - low) / (high - low or 1)
        levels = by_bands(
            lambda rows: np.rint(tone(image[rows]) * 255).astype(np.uint8), *image.shape
        )
        # Only the crop is resized, since a thin strip would be huge. Rows go first, as in a whole.
        left, top, right, bottom = self.window(*image.shape)
        size, height, resample = self.size, len(image), self.resample
        narrow = Image.fromarray(levels).resize((size, height), resample, (left, 0, right, height))
        return np.array(narrow.resize((size, size), resample, (0, top, size, bottom)))

    def visible(self, image: Grey) -> Grey:
        left, top, right, bottom = map(round, self.window(*image.shape))
        return image[top:bottom, left:right]

    def window(self, height: int, width: int) -> tuple[float, float, float, float]:
        """Returns the crop's left, top, right and bottom, as `transformers` rounds them."""

        def ends(side: int) -> tuple[float, float]:
            resized = self.size * side // min(height, width)
            start = (resized - self.size) // 2
            return start * side / resized, (start + self.size) * side / resized

        (left, right), (top, bottom) = ends(width), ends(height)
        return left, top, right, bottom


STANDARD, RAD_DINO = "standard", "rad_dino"
PREPARATIONS = {STANDARD: Preparation, RAD_DINO: CentreCrop}  # by `encoder.preparation`


def is_blank(pixels: Pixels) -> bool:
    return bool(np.bincount(pixels.ravel()).max() >= BLANK_SHARE * pixels.size)


def pixel_key(pixels: Pixels) -> str:
    """Names an image by its content, so that its features are found wherever the file moves."""
    return hashlib.sha256(pixels.tobytes()).hexdigest()[:24]
