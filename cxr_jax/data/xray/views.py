"""Chooses the views that stand for a study."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np

from cxr_jax.data.xray.header import Header, Origin
from cxr_jax.data.xray.pixels import pixel_key, read_pixels
from cxr_jax.data.xray.projection import shows_two_lungs

MAX_VIEWS = 2
PAPER_SHARE = 0.7  # of a page's pixels that have nearly one level

_FRONTAL = {"frontal", "pa", "ap"}
_LATERAL = {"lateral", "lat", "ll", "rl"}


def choose_views(positions: Mapping[Path, str]) -> tuple[Path, ...]:
    """A frontal and a lateral where the positions (PA, LL, ...) say so, else the first by name."""
    files = sorted(positions, key=lambda path: (path.name, str(path)))
    preferred = []
    for kind in (_FRONTAL, _LATERAL):
        preferred += [path for path in files if positions[path].lower() in kind][:1]
    return tuple(dict.fromkeys(preferred + files))[:MAX_VIEWS]


def passed_over_by_header(headers: Mapping[Path, Header]) -> dict[Path, str]:
    """With the reason for each. The best files of a study are chest X-rays, for presentation."""

    def faults(header: Header) -> tuple[bool, bool, bool]:
        return header.is_document, bool(header.not_a_chest), header.for_processing

    best = min(map(faults, headers.values()), default=None)
    worse = {file: header for file, header in headers.items() if faults(header) != best}
    return {file: f"its header says that {header.doubts[0]}" for file, header in worse.items()}


def needs_a_look(headers: Mapping[Path, Header]) -> bool:
    """Two images are both kept, unless one is a secondary capture, which may hold anything."""
    captured = {header.origin is Origin.CAPTURED for header in headers.values()}
    return len(headers) > MAX_VIEWS or len(captured) > 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Look:
    """What a file's header and pixels together say of it."""

    key: str
    origin: Origin
    said_lateral: bool
    said_frontal: bool
    frontal: bool
    paper: bool

    @classmethod
    def of(cls, file: Path, header: Header, position: str = "") -> Self:
        """A user's own `position` is believed. A header's is believed only if it says lateral."""
        pixels, said = read_pixels(file, 128), (position or header.view).lower()
        lateral = said in _LATERAL
        return cls(
            key=pixel_key(pixels),
            origin=header.origin,
            said_lateral=lateral,
            said_frontal=said in _FRONTAL,
            frontal=position.lower() in _FRONTAL or (not lateral and shows_two_lungs(pixels)),
            paper=np.bincount(pixels.ravel() // 8).max() > PAPER_SHARE * pixels.size,
        )


def passed_over_by_look(looks: Mapping[Path, Look]) -> dict[Path, str]:
    """With the reason for each, so that a frontal and a lateral remain. Ties go to the earlier."""
    reasons: dict[Path, str] = {}
    rest: dict[Path, Look] = {}
    for file, look in sorted(looks.items(), key=lambda item: (item[1].paper, item[1].origin)):
        if any((o.key, o.said_lateral) == (look.key, look.said_lateral) for o in rest.values()):
            reasons[file] = "it repeats another image"
        elif look.paper and not all(other.paper for other in looks.values()):
            reasons[file] = "it is nearly blank, or a page of text"
        else:
            rest[file] = look
    if len(rest) < MAX_VIEWS:
        return reasons

    def as_frontal(file: Path) -> tuple[int, ...]:
        look = rest[file]
        return look.said_lateral, not look.frontal, look.origin, not look.said_frontal

    first = rest.pop(min(rest, key=as_frontal))
    file = min(rest, key=lambda f: (not rest[f].said_lateral, rest[f].frontal, rest[f].origin))
    second = rest.pop(file)
    if first.frontal and second.frontal and first.origin < second.origin:
        reasons[file] = "it is derived, and the study has an original frontal view"
    return reasons | dict.fromkeys(rest, f"only {MAX_VIEWS} views of a study are read")
