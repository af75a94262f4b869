"""Sorts a user's files into studies, and chooses the one or two views that stand for each.

It decodes an image only where the headers leave a choice.
"""

import functools
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cxr_jax.base.cores import ahead
from cxr_jax.base.messages import InputError, progress, say
from cxr_jax.data.study import FRONTAL, LATERAL, MAX_VIEWS, choose_views, projection
from cxr_jax.data.tables.rows import Names, Row, iter_table
from cxr_jax.data.xray.files import IMAGE_COLUMNS, name_studies, table_path, walk
from cxr_jax.data.xray.header import Header, Origin, read_dicom_header, read_header
from cxr_jax.data.xray.layout import shows_two_lungs
from cxr_jax.data.xray.pixels import pixel_key, read_pixels
from cxr_jax.data.xray.source import image_format, short_name

PAPER_SHARE = 0.7  # of a page's pixels that have nearly one level

# A file that is named as an image and is not a readable one is an error, not clutter.
_IMAGE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".tif", ".tiff", ".dcm", ".dicom"),
    *(".avif", ".bmp", ".gif", ".heic", ".j2k", ".jp2", ".pgm", ".webp"),
}
_ICONS = ("CUR", "ICNS", "ICO")  # a disc's viewer brings them
_ALIASES = {"id": ("study", "study_id"), "image": IMAGE_COLUMNS}
_UNREADABLE = "it could not be read"

Positions = Mapping[Path, str]  # a study's files, each with its view if the user has stated it
Reasons = dict[Path, str]  # why each of these files is passed over


class StudyFiles(list[Path]):
    """Holds the one or two files that stand for a study, and what was learnt in choosing them."""

    def __init__(self, files: Iterable[Path], passed_over: Reasons) -> None:
        super().__init__(files)
        self.passed_over = passed_over
        self.is_listed = False  # by the user, who then gave it its id
        self.rows: Sequence[Row] = ()  # its own, if a table lists it

    @property
    def warnings(self) -> tuple[str, ...]:
        reasons = self.passed_over.items()
        return tuple(f"{short_name(f)}: It was passed over, since {why}." for f, why in reasons)


def find_studies(
    paths: Iterable[Path],
    table: Path | None = None,
    listed: Mapping[str, Positions] | None = None,
    columns: Names | None = None,
    ignore: Callable[[Path], bool] = lambda _: False,
) -> tuple[dict[str, StudyFiles], list[str]]:
    """Returns each study's files by id, and a message for each file that has proved unusable.

    `listed` has studies that are already known, as a table's are, with their files in the order of
    preference. `columns` are further ones to read from the table, where it has them. A file that
    is chosen may still be damaged, which shows when it is read.
    """
    rows = _read_studies_table(table, columns or {}) if table else {}
    known = {name: _files(table, own) for name, own in rows.items() if table} | dict(listed or {})
    in_table = dict.fromkeys((file for files in known.values() for file in files), True)
    gathered = _gather(paths, known=[*in_table, *([table] if table else [])])
    loose = {file: is_named for file, is_named in gathered.items() if not ignore(file)}
    headers, problems = _read_headers(in_table | loose)
    if not headers and not problems:
        raise InputError("No image was found. Give PNG, JPEG, TIFF or DICOM files, or folders.")

    groups = _group({file: headers[file] for file in loose if file in headers})
    unnamed = [files for files in _choose_each(groups, headers, problems) if files]
    chosen = _choose_each(known.values(), headers, problems, keep_pairs=True)
    studies = {name: files for name, files in zip(known, chosen, strict=True) if files}
    for name, files in studies.items():
        files.is_listed, files.rows = True, rows.get(name, ())
    studies |= zip(name_studies([sorted(files) for files in unnamed], known), unnamed, strict=True)
    for files in studies.values():
        for file, reason in files.passed_over.items():
            say(f"{file} was passed over, since {reason}.")
    return studies, problems


def studies_by_accession(folder: Path) -> tuple[dict[str, StudyFiles], list[str]]:
    """Returns each accession number's files, and a message for each file that is left out."""
    headers, problems = _read_headers(_gather([folder]))
    groups: dict[str, dict[Path, str]] = {}
    for file in sorted(headers, key=lambda file: file.name):
        groups.setdefault(headers[file].accession, {})[file] = ""
    problems += [f"{file}: has no accession number" for file in groups.pop("", {})]
    for number, group in list(groups.items()):
        distinct = {headers[file] for file in group}
        if any(a.is_of_another_patient(b) for a in distinct for b in distinct):
            cause = "shares its accession number with another patient's file"
            problems += [f"{file}: {cause}" for file in groups.pop(number)]
    chosen = _choose_each(groups.values(), headers, problems)
    if passed := [item for files in chosen for item in files.passed_over.items()]:
        file, reason = passed[0]
        say(f"{file} was passed over, since {reason}. Images passed over in all: {len(passed):,}")
    return {number: files for number, files in zip(groups, chosen, strict=True) if files}, problems


def _read_studies_table(table: Path, columns: Names) -> dict[str, list[Row]]:
    studies: dict[str, list[Row]] = {}
    for line, row in iter_table(table, ("id", "image"), list(columns), {**_ALIASES, **columns}):
        if not (row["id"] and row["image"]):
            raise InputError(f"{table}, line {line}: the row lacks an id or an image. Give both.")
        studies.setdefault(row["id"], []).append(row)
    return studies


def _files(table: Path, rows: Iterable[Row]) -> Positions:
    files = (table_path(table, row["image"]) for row in rows)
    return dict.fromkeys(sorted(files, key=lambda file: file.name), "")


def _gather(paths: Iterable[Path], known: Sequence[Path] = ()) -> dict[Path, bool]:
    """Returns each file once, with whether it was named itself or only found in a folder."""
    real = functools.cache(os.path.realpath)
    seen = {(real(file.parent), file.name): file for file in known}
    files: dict[Path, bool] = {}
    for path in map(Path, paths):
        for file in walk(path) if path.is_dir() else [path]:
            first = seen.setdefault((real(file.parent), file.name), file)
            if first is file or (first in files and file is path):
                files[first] = file is path
    return files


def _read_headers(files: Mapping[Path, bool]) -> tuple[dict[Path, Header], list[str]]:
    """Reads the headers of the files that were named, and of others that are meant as images."""
    headers, problems, others = {}, [], []
    for file in progress(files, "Reading headers", delay=2):  # threads make it twice as slow
        try:
            if header := read_header(file) if files[file] else _header_if_image(file):
                headers[file] = header
            else:
                others.append(str(file))
        except InputError as error:
            problems.append(str(error))
    if others:
        more = f" and {len(others) - 5:,} more" if len(others) > 5 else ""
        say(f"These are not images, and were passed over: {', '.join(others[:5])}{more}")
    return headers, problems


def _header_if_image(file: Path) -> Header | None:
    kind = image_format(file)
    if kind == "DICOM":
        return header if (header := read_dicom_header(file)).is_image else None
    # DICOM files often have no suffix, and an empty one has no content to know it by.
    hollow = not file.suffix and file.stat().st_size == 0
    is_meant = kind not in (None, *_ICONS) or hollow or file.suffix.lower() in _IMAGE_SUFFIXES
    return Header() if is_meant else None


def _group(headers: Mapping[Path, Header]) -> list[Positions]:
    """Groups files that share a study's UID, unless their headers say otherwise."""
    groups: list[list[Path]] = []
    by_uid: dict[tuple[str, str, str], list[tuple[list[Path], set[Header]]]] = {}
    for file, header in headers.items():
        key = header.study_uid, header.patient, header.study_date
        alike = by_uid.setdefault(key, []) if header.study_uid else []
        own = next((s for s in alike if not any(map(header.is_of_another_study, s[1]))), None)
        if own is None:
            alike.append(own := ([], set()))
            groups.append(own[0])
        own[0].append(file)
        own[1].add(header)
    return [dict.fromkeys(sorted(group, key=lambda file: file.name), "") for group in groups]


def _choose_each(
    groups: Collection[Positions],
    headers: Mapping[Path, Header],
    problems: list[str],
    keep_pairs: bool = False,
) -> list[StudyFiles]:
    """Chooses each group's views. A file that proves unreadable adds its message to `problems`."""
    chosen = []
    for group in progress(groups, "Choosing views", delay=2):
        passed = {file: _UNREADABLE for file in group if file not in headers}
        own = {file: headers[file] for file in group if file in headers}
        if len(group) > (MAX_VIEWS if keep_pairs else 1):
            # Headers go first, so that no pelvis replaces a damaged chest.
            passed |= passed_over_by_header(own)
            rest = {file: own[file] for file in own if file not in passed}
            if needs_a_look(rest):
                passed |= _passed_over_by_pixels(rest, group, problems)
        views = {file: group[file] or own[file].view for file in own if file not in passed}
        chosen.append(StudyFiles(choose_views(views), passed))
    return chosen


def passed_over_by_header(headers: Mapping[Path, Header]) -> Reasons:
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


class _Look(NamedTuple):
    """Holds what a file's header and pixels together say of it."""

    key: str
    origin: Origin
    said: str  # FRONTAL or LATERAL, by the user or the header
    frontal: bool
    paper: bool


def _look(file: Path, header: Header, position: str) -> _Look:
    """Reads a file. A user's `position` is believed, and a header's only if it is lateral."""
    pixels, said = read_pixels(file, 128), projection(position or header.view)
    frontal = projection(position) == FRONTAL or (said != LATERAL and shows_two_lungs(pixels))
    paper = np.bincount(pixels.ravel() // 8).max() > PAPER_SHARE * pixels.size
    return _Look(pixel_key(pixels), header.origin, said, frontal, bool(paper))


def _passed_over_by_pixels(
    headers: Mapping[Path, Header], positions: Positions, problems: list[str]
) -> Reasons:
    """Returns all files but a frontal and a lateral, each with the reason."""
    reasons, looks = Reasons(), dict[Path, _Look]()
    results = ahead(lambda file: _look(file, headers[file], positions[file]), headers)
    for file, result in zip(headers, results, strict=True):
        if isinstance(result, InputError):
            reasons[file] = _UNREADABLE
            problems.append(str(result))
        else:
            looks[file] = result

    rest, seen = dict[Path, _Look](), set()
    for file, look in sorted(looks.items(), key=lambda item: (item[1].paper, item[1].origin)):
        if (look.key, look.said == LATERAL) in seen:
            reasons[file] = "it repeats another image"
        elif look.paper and not all(other.paper for other in looks.values()):
            reasons[file] = "it is nearly blank, or a page of text"
        else:
            rest[file] = look
            seen.add((look.key, look.said == LATERAL))
    if len(rest) < MAX_VIEWS:
        return reasons

    def as_frontal(file: Path) -> tuple[int, ...]:
        look = rest[file]
        return look.said == LATERAL, not look.frontal, look.origin, look.said != FRONTAL

    first = rest.pop(min(rest, key=as_frontal))
    file = min(rest, key=lambda f: (rest[f].said != LATERAL, rest[f].frontal, rest[f].origin))
    second = rest.pop(file)
    if first.frontal and second.frontal and first.origin < second.origin:
        reasons[file] = "it is derived, and the study has an original frontal view"
    return reasons | dict.fromkeys(rest, f"only {MAX_VIEWS} views of a study are read")
