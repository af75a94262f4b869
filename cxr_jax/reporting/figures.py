"""Draws a study's report as a picture: its text, its maps, and where a decoder looked."""

import dataclasses
import functools
import importlib.util
import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from cxr_jax.base.storage import atomic
from cxr_jax.data.xray.pixels import Pixels
from cxr_jax.findings.terms import clinical_name
from cxr_jax.reporting import heat

# Lengths are in pixels of the saved PNG.
_DPI = 200
_WIDTH = 1640
_MARGIN, _GAP, _LABEL, _LINE = 24, 10, 34, 30
_LARGEST_TILE = 320
_FONT_SIZES = range(19, 12, -1)  # the largest that fits is used
_LINE_CHARACTERS = 130
_BOLD, _CAUTION = "DejaVuSans-Bold", "#8a3b00"
# Without maps, a picture has a palette, and its PNG is then written five times as fast. That runs
# from black to white and on to the colour of caution, so that either ink blends with the paper.
_WHITE = 223
_GREYS = [round(level * _WHITE / 255) for level in range(256)]
_INKS = {"black": 0, _CAUTION: 255}
_PALETTE = bytes(
    round(np.interp(index, (0, _WHITE, 255), (0, 255, channel)))
    for index in range(256)
    for channel in ImageColor.getrgb(_CAUTION)
)
_OPTIONS: dict[str, dict[str, Any]] = {
    ".png": {"format": "PNG", "compress_level": 1},
    ".pdf": {"format": "PDF", "quality": 92, "title": None, "creationDate": None, "modDate": None},
}


@runtime_checkable
@dataclasses.dataclass(frozen=True, init=False)  # so that the fields are read-only
class Drawable(Protocol):
    """Describes what is drawn of a `Report`. The text is its `str`."""

    images: tuple[Pixels, ...]
    findings: tuple[str, ...]
    located: tuple[str, ...]
    evidence: heat.Evidence
    words: tuple[str, ...]
    attention: heat.Attention | None
    warnings: tuple[str, ...]
    notice: str


class _Label(NamedTuple):
    text: str
    position: tuple[int, int]  # the left end of the baseline
    room: int = _WIDTH - 2 * _MARGIN
    colour: str = "black"
    face: str = "DejaVuSans"


class _Sheet:
    """Lays out lines of text and rows of tiles, from the top down."""

    def __init__(self, images: Sequence[Pixels]) -> None:
        self.images, self.bottom = images, _MARGIN - _GAP
        self.labels: list[_Label] = []
        self.tiles: list[tuple[Image.Image, tuple[int, int]]] = []

    def line(self, text: str, colour: str = "black", face: str = "DejaVuSans") -> None:
        self.bottom += _LINE
        self.labels.append(_Label(text, (_MARGIN, self.bottom), colour=colour, face=face))

    def heading(self, text: str) -> None:
        self.bottom += 2 * _GAP
        self.line(text, face=_BOLD)

    def maps(self, maps: Sequence[tuple[str, heat.Levels]], palette: heat.Palette) -> None:
        """Adds the plain views, then the views under each map, each with its caption."""
        count, views = len(maps) + 1, len(self.images)
        across = min(count, (12 if count * views > 24 else 8) // views)
        side = min(((_WIDTH - 2 * _MARGIN + _GAP) // across - _GAP) // views, _LARGEST_TILE)
        step_x, step_y = side * views + _GAP, side + _LABEL
        plain = [
            Image.fromarray(image).resize((side, side), Image.Resampling.LANCZOS)
            for image in self.images
        ]
        for index, (caption, levels) in enumerate([("(input)", None), *maps]):
            x = _MARGIN + step_x * (index % across)
            y = self.bottom + _LABEL + step_y * (index // across)
            self.labels.append(_Label(caption, (x, y - 7), step_x - _GAP))
            for view, image in enumerate(plain):
                tile = image if levels is None else _overlay(image, levels[view], palette)
                self.tiles.append((tile, (x + view * side, y)))
        self.bottom += step_y * math.ceil(count / across)


def save_figure(path: Path, report: Drawable, title: str) -> None:
    with atomic(path) as partial:
        picture = draw(report, title)
        picture = picture.convert("RGB") if path.suffix == ".pdf" else picture  # to compress it
        picture.save(partial, dpi=(_DPI, _DPI), **_OPTIONS[path.suffix])


def draw(report: Drawable, title: str = "") -> Image.Image:
    sheet = _lay_out(report, title)
    size = _WIDTH, sheet.bottom + _MARGIN
    in_colour = any(tile.mode != "L" for tile, _ in sheet.tiles)
    picture = Image.new("RGB", size, "white") if in_colour else Image.new("L", size, _WHITE)
    for tile, corner in sheet.tiles:
        picture.paste(tile if in_colour else tile.point(_GREYS), corner)
    for label in sheet.labels:
        (x, y), ink = label.position, label.colour if in_colour else _INKS[label.colour]
        letters, left, top = _letters(label._replace(position=(0, 0)))
        picture.paste(ink, (x + left, y + top), letters)
    if not in_colour:
        picture.putpalette(_PALETTE)
    return picture


def _lay_out(report: Drawable, title: str) -> _Sheet:
    sheet = _Sheet(report.images)
    if title:
        sheet.line(title, face=_BOLD)
    for paragraph in str(report).splitlines():
        is_caution = any(each in paragraph for each in (report.notice, *report.warnings))
        for line in textwrap.wrap(paragraph, _LINE_CHARACTERS) or [""]:
            sheet.line(line, _CAUTION if is_caution else "black")
    # Scaled to its own peak, the map of an unlikely finding would look as grave as any.
    if mapped := [name for name in report.findings if name in report.located]:
        sheet.heading("Evidence: what speaks for a stated finding")
        maps = [(clinical_name(name), heat.heat_levels(report.evidence[name])) for name in mapped]
        sheet.maps(maps, heat.EVIDENCE)
        sheet.line("Each map is scaled to its own peak. It is a rough guide, not an outline.")
    if report.attention is not None and report.words:
        levels = heat.attention_levels(report.attention, len(report.words), len(report.images))
        sheet.heading("Attention: where the decoder looked, which is not where a finding is")
        sheet.maps(list(zip(report.words, levels, strict=True)), heat.ATTENTION)
        sheet.line("Brighter is more attention. Each word is scaled to its own peak.")
    if report.images and not sheet.tiles:
        sheet.maps([], heat.ATTENTION)
    return sheet


@functools.lru_cache(512)  # most lines and words are those of other reports
def _letters(label: _Label) -> tuple[Image.Image, int, int]:
    """Returns a mask, and its corner's offset from the left end of the baseline."""
    text, font = _fit(label)
    left, top, right, bottom = map(int, font.getbbox(text, anchor="ls"))
    mask = Image.new("L", (right - left, bottom - top))
    ImageDraw.Draw(mask).text((-left, -top), text, 255, font, "ls")
    return mask, left, top


def _fit(label: _Label) -> tuple[str, ImageFont.FreeTypeFont]:
    """Fits the text on one line, by setting it smaller and only then by cutting it."""
    text = " ".join(label.text.split())[: label.room]
    for size in _FONT_SIZES:
        font = _font(label.face, size)
        if font.getlength(text) <= label.room:
            break
    while font.getlength(text) > label.room:
        text = text[:-2] + "…"
    return text, font


@functools.cache
def _font(face: str, size: int) -> ImageFont.FreeTypeFont:
    """Loads a font with accents from Matplotlib's files, without its slow import."""
    package = importlib.util.find_spec("matplotlib")
    assert package and package.origin
    return ImageFont.truetype(
        Path(package.origin).with_name("mpl-data") / f"fonts/ttf/{face}.ttf", size
    )


def _overlay(plain: Image.Image, levels: heat.Levels, palette: heat.Palette) -> Image.Image:
    smooth = Image.fromarray(levels).resize(plain.size, Image.Resampling.BILINEAR)
    colours = Image.fromarray(palette.take(np.asarray(smooth), axis=0))
    return Image.alpha_composite(plain.convert("RGBA"), colours)
