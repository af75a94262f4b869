"""Chooses the views that stand for a study."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np

from cxr_jax.data.study import view_position
from cxr_jax.data.xray.edges import shows_two_lungs
from cxr_jax.data.xray.header import FRONTAL, LATERAL, Header, Origin
from cxr_jax.data.xray.pixels import pixel_key, read_pixels

MAX_VIEWS = 2
PAPER_SHARE = 0.7  # of a page's pixels that have nearly one level


def choose_views(positions: Mapping[Path, str]) -> tuple[Path, ...]:
    """Returns a frontal and a lateral where the positions say so, else the first two by name."""
    files = sorted(positions, key=lambda path: (path.name, str(path)))
    preferred = []
    for kind in FRONTAL, LATERAL:
        preferred += [path for path in files if _projection(positions[path]) == kind][:1]
    return tuple(dict.fromkeys(preferred + files))[:MAX_VIEWS]


def _projection(position: str) -> str:
    view = view_position(position)
    return FRONTAL if view in ("PA", "AP") else view


def passed_over_by_header(headers: Mapping[Path, Header]) -> dict[Path, str]:
    """Returns the files whose headers are worse than the study's best, each with the reason."""

    def faults(header: Header) -> tuple[bool, bool, bool]:
        return header.is_document, bool(header.not_a_chest), header.for_processing

    best = min(map(faults, headers.values()), default=None)
    worse = {file: header for file, header in headers.items() if faults(header) != best}
    return {file: f"its header says that {header.doubts[0]}" for file, header in worse.items()}


def needs_a_look(headers: Mapping[Path, Header]) -> bool:
    """Says whether pixels must decide: among over two images, or beside a secondary capture."""
    captured = {header.origin is Origin.CAPTURED for header in headers.values()}
    return len(headers) > MAX_VIEWS or len(captured) > 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Look:
    """Holds what a file's header and pixels together say of it."""

    key: str
    origin: Origin
    said_lateral: bool
    said_frontal: bool
    frontal: bool
    paper: bool

    @classmethod
    def of(cls, file: Path, header: Header, position: str = "") -> Self:
        """Reads a file. A user's `position` is believed, and a header's only if it is lateral."""
        pixels, said = read_pixels(file, 128), _projection(position or header.view)
        lateral = said == LATERAL
        return cls(
            key=pixel_key(pixels),
            origin=header.origin,
            said_lateral=lateral,
            said_frontal=said == FRONTAL,
            frontal=_projection(position) == FRONTAL or (not lateral and shows_two_lungs(pixels)),
            paper=np.bincount(pixels.ravel() // 8).max() > PAPER_SHARE * pixels.size,
        )


def passed_over_by_look(looks: Mapping[Path, Look]) -> dict[Path, str]:
    """Returns all files but a frontal and a lateral, each with the reason."""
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
