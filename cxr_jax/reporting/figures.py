"""Scales and colours maps, alike on pages and in figures, and lays out a figure's text and maps."""

import functools
import importlib.util
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw, ImageFont

from cxr_jax.data.xray.pixels import Pixels

Attention = Float[np.ndarray, "words views rows columns"]
Evidence = dict[str, Float[np.ndarray, "views rows columns"]]  # by finding, in log-odds
Levels = UInt8[np.ndarray, "... views rows columns"]  # indices into a palette
Stops = Sequence[tuple[int, int, int, int]]  # a palette's red, green, blue and opacity

# Lightness rises all the way, so the scales also read in grey, and the X-ray shows through even
# at a peak. Where nothing speaks for a finding, the X-ray is left as it is.
ATTENTION = (10, 14, 48, 120), (130, 30, 110, 135), (240, 110, 30, 160), (255, 240, 130, 185)
EVIDENCE = (200, 50, 20, 0), (225, 70, 20, 70), (250, 120, 20, 140), (255, 200, 50, 175)

# Lengths are in pixels of the saved PNG.
_MARGIN, _GAP, _LINE, _LARGEST_TILE = 24, 10, 30, 320
_ROOM = 1592  # between the margins


def palette(stops: Stops) -> UInt8[np.ndarray, "256 4"]:
    places = np.linspace(0, len(stops) - 1, 256)
    channels = [np.interp(places, range(len(stops)), each) for each in zip(*stops, strict=True)]
    return np.stack(channels, axis=-1).round().astype(np.uint8)


def heat_levels(maps: Float[np.ndarray, "... views rows columns"]) -> Levels:
    """Scales what is positive to its peak. Views share a scale, so a neglected one looks dim."""
    values = np.nan_to_num(np.asarray(maps, np.float32)).clip(0)
    peaks = values.max(axis=(-3, -2, -1), keepdims=True)
    return np.rint(255 * values / np.maximum(peaks, 1e-12)).astype(np.uint8)


class Sheet:
    """Lays out lines of text and rows of a study's images, from the top down."""

    def __init__(self, images: Sequence[Pixels]) -> None:
        self.images, self.bottom = images, _MARGIN
        self.parts: list[tuple[Image.Image, tuple[int, int]]] = []

    def line(self, text: str, bold: bool = False) -> None:
        self.parts.append((_lettering(text, _ROOM, bold), (_MARGIN, self.bottom)))
        self.bottom += _LINE

    def maps(self, maps: Sequence[tuple[str, Levels]], stops: Stops) -> None:
        """Adds the plain views, then the views under each map, each with its caption."""
        count, views, colours = len(maps) + 1, len(self.images), palette(stops)
        across = min(count, (12 if count * views > 24 else 8) // views)
        side = min(((_ROOM + _GAP) // across - _GAP) // views, _LARGEST_TILE)
        step_x, step_y = side * views + _GAP, _LINE + side + _GAP
        plain = [Image.fromarray(image).resize((side, side)) for image in self.images]
        for index, (caption, levels) in enumerate([("(input)", None), *maps]):
            x, y = _MARGIN + step_x * (index % across), self.bottom + step_y * (index // across)
            self.parts.append((_lettering(caption, side * views, False), (x, y)))
            for view, tile in enumerate(plain):
                if levels is not None:
                    heat = Image.fromarray(levels[view]).resize(
                        tile.size, Image.Resampling.BILINEAR
                    )
                    overlay = Image.fromarray(colours[np.asarray(heat)])
                    tile = Image.alpha_composite(tile.convert("RGBA"), overlay)
                self.parts.append((tile, (x + view * side, y + _LINE)))
        self.bottom += step_y * math.ceil(count / across)

    def picture(self) -> Image.Image:
        """Returns the sheet. One without maps stays grey, which is saved far faster."""
        mode = "L" if all(part.mode == "L" for part, _ in self.parts) else "RGB"
        picture = Image.new(mode, (_ROOM + 2 * _MARGIN, self.bottom + _MARGIN), "white")
        for part, corner in self.parts:
            picture.paste(part, corner)
        return picture


@functools.lru_cache(512)  # most lines and words are those of other reports
def _lettering(text: str, room: int, bold: bool) -> Image.Image:
    """Draws the text on one line, which it fits by being set smaller, and only then by a cut."""
    text = " ".join(text.split())[:room]
    fonts = [_font(size, bold) for size in range(19, 12, -1)]
    font = next((font for font in fonts if font.getlength(text) <= room), fonts[-1])
    while font.getlength(text) > room:
        text = text[:-2] + "…"
    strip = Image.new("L", (room, _LINE), "white")
    ImageDraw.Draw(strip).text((0, _LINE - 7), text, "black", font, "ls")
    return strip


@functools.cache
def _font(size: int, bold: bool) -> ImageFont.FreeTypeFont:
    """Loads a font with accents from Matplotlib's files, without its slow import."""
    package = importlib.util.find_spec("matplotlib")
    assert package and package.origin
    name = f"mpl-data/fonts/ttf/DejaVuSans{'-Bold' * bold}.ttf"
    return ImageFont.truetype(Path(package.origin).parent / name, size)
