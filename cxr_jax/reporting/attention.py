"""A figure of where the decoder looked for each word."""

import functools
import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from cxr_jax.reporting.heat import PALETTE, Attention, heat_levels
from cxr_jax.reporting.measures import NOTICE
from cxr_jax.storage import atomic

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Views = Sequence[UInt8[np.ndarray, "size size"]]

# Lengths are in pixels of the saved PNG.
_DPI = 200
_WIDTH = 1640
_MARGIN, _GAP, _LABEL, _LINE = 24, 10, 34, 30
_LARGEST_TILE = 320
_FONT_POINTS = 7
_CHARACTER = 11.5  # the usual width of one, at that size


def save_attention_figure(
    path: Path, images: Views, words: Sequence[str], attention: Attention | None, title: str
) -> None:
    """A PNG of the plain views, then the views under each word's attention, in reading order."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    # The mosaic is at its final size, yet matplotlib would spend most of a second resampling it.
    mosaic, figure = _mosaic_and_lettering(images, words, attention, title)
    figure.set_facecolor("none")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    lettering = Image.fromarray(np.asarray(canvas.buffer_rgba()))
    mosaic.paste(lettering, mask=lettering)
    with atomic(path) as partial:
        mosaic.save(partial, "PNG", dpi=(_DPI, _DPI), compress_level=1)


def _mosaic_and_lettering(
    images: Views, words: Sequence[str], attention: Attention | None, title: str
) -> tuple[Image.Image, "Figure"]:
    from matplotlib.figure import Figure

    if attention is None or not words:
        labels, levels = ["(input)"], []
        note = "This system has no spatial attention." if words else "The report is empty."
        notes = [*textwrap.wrap(" ".join(words), int(_WIDTH / _CHARACTER) - 10), note]
    else:
        labels, levels = ["(input)", *words], list(heat_levels(attention, len(words), len(images)))
        notes = ["Brighter is more attention. Each word is scaled to its own peak."]

    # One mosaic, not an Axes for each word: sixty of those take seconds to build and draw.
    tiles_across = 12 if len(labels) * len(images) > 24 else 8
    across = min(len(labels), tiles_across // len(images))
    tile = min(((_WIDTH - 2 * _MARGIN + _GAP) // across - _GAP) // len(images), _LARGEST_TILE)
    step_x, step_y = tile * len(images) + _GAP, tile + _LABEL
    top = _MARGIN + _LINE
    bottom = top + step_y * math.ceil(len(labels) / across) + _GAP
    mosaic = Image.new("RGB", (_WIDTH, bottom + _LINE * len(notes) + _MARGIN), "white")
    corners = [
        (_MARGIN + step_x * (index % across), top + _LABEL + step_y * (index // across))
        for index in range(len(labels))
    ]
    for view, image in enumerate(images):
        plain = Image.fromarray(image).resize((tile, tile), Image.Resampling.LANCZOS)
        tiles = [plain, *(_overlay(plain, word[view]) for word in levels)]
        for picture, (x, y) in zip(tiles, corners, strict=True):
            mosaic.paste(picture, (x + view * tile, y))

    figure = Figure(figsize=(mosaic.width / _DPI, mosaic.height / _DPI), dpi=_DPI)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    axes.set(xlim=(0, mosaic.width), ylim=(mosaic.height, 0))

    write = functools.partial(axes.text, size=_FONT_POINTS, parse_math=False, usetex=False)
    write(_MARGIN, top - _GAP, _shorten(title, _WIDTH * 0.55), weight="bold")
    write(_WIDTH - _MARGIN, top - _GAP, NOTICE, color="#8a3b00", ha="right")
    for label, (x, y) in zip(labels, corners, strict=True):
        write(x, y - 7, _shorten(label, step_x))
    for line, text in enumerate(notes, start=1):
        write(_MARGIN, bottom + _LINE * line, text)
    return mosaic, figure


def _overlay(plain: Image.Image, levels: UInt8[np.ndarray, "rows columns"]) -> Image.Image:
    smooth = Image.fromarray(levels).resize(plain.size, Image.Resampling.BILINEAR)
    heat = Image.fromarray(PALETTE.take(np.asarray(smooth), axis=0))
    return Image.alpha_composite(plain.convert("RGBA"), heat)


def _shorten(text: str, pixels: float) -> str:
    room = int(pixels / _CHARACTER)
    return text if len(text) <= room else text[: room - 1] + "…"
