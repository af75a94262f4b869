"""What the encoder sees of an X-ray. Training and prediction both come through here."""

import dataclasses
import hashlib
from collections.abc import Callable

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from cxr_jax.data.xray.levels import Grey
from cxr_jax.data.xray.memory import bands, by_bands
from cxr_jax.data.xray.reader import Xray, use_xray
from cxr_jax.data.xray.source import Source

Pixels = UInt8[np.ndarray, "size size"]

PIXELS_VERSION = 3  # raise it when a file would be read or resized differently
CLIPPED_PERCENT = 0.5  # at each end: lead markers and collimator edges should not set the range
CENTRE_GREY = 0.6
MAX_GAMMA = 3.0
BLANK_SHARE = 0.98  # of the pixels at one level: the rest may be a marker or a label


def standardize_contrast(image: Float[np.ndarray, "size size"]) -> Float[np.ndarray, "size size"]:
    """Undoes a machine's brightness, contrast and gamma, by fixing the range and the middle grey.

    Histogram equalisation would undo more, but it amplifies the noise of the background.
    """
    low, high = np.percentile(image, [CLIPPED_PERCENT, 100 - CLIPPED_PERCENT])
    image = np.clip((image - low) / max(high - low, 1e-6), 0, 1)
    margin = len(image) // 5
    centre = np.clip(np.median(image[margin:-margin, margin:-margin]), 0.01, 0.99)
    return image ** np.clip(np.log(CENTRE_GREY) / np.log(centre), 1 / MAX_GAMMA, MAX_GAMMA)


def equalizer(image: Grey) -> Callable[[Grey], Grey]:
    """As MIMIC-CXR-JPG was made: stretched, cut to 8 bits, then OpenCV's `equalizeHist`.

    The function that is returned equalises the image, or any part of it.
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
    """Squashed, not cropped: a crop would lose the apices or the costophrenic angles."""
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
    """How a run reads its images, and so every new one. Its `repr` is part of a cache's key."""

    size: int
    equalize: bool = False

    def read(self, source: Source) -> Pixels:
        def shrink(xray: Xray) -> Pixels:
            xray.warn()
            return self.pixels(xray.image)

        return use_xray(source, shrink)

    def pixels(self, image: Grey) -> Pixels:
        return to_pixels(image, self.size, equalize=self.equalize)

    def visible(self, image: Grey) -> Grey:
        """The part that `pixels` shows, and over which a map can therefore be stretched."""
        return image


class CentreCrop(Preparation):
    """RAD-DINO's own: stretched from minimum to maximum, the short side resized, and cropped."""

    def pixels(self, image: Grey) -> Pixels:
        low, high = image.min(), image.max()
        tone = equalizer(image) if self.equalize else lambda x: (x - low) / (high - low or 1)
        levels = by_bands(
            lambda rows: np.rint(tone(image[rows]) * 255).astype(np.uint8), *image.shape
        )
        # Only the crop is resized, since a thin strip would be huge. Rows go first, as in a whole.
        left, top, right, bottom = self.window(*image.shape)
        size, height, cubic = self.size, len(image), Image.Resampling.BICUBIC
        narrow = Image.fromarray(levels).resize((size, height), cubic, (left, 0, right, height))
        return np.array(narrow.resize((size, size), cubic, (0, top, size, bottom)))

    def visible(self, image: Grey) -> Grey:
        left, top, right, bottom = map(round, self.window(*image.shape))
        return image[top:bottom, left:right]

    def window(self, height: int, width: int) -> tuple[float, float, float, float]:
        """The crop's left, top, right and bottom in the image, as `transformers` rounds them."""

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
