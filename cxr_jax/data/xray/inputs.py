"""Sorts a user's files into studies. It decodes an image only where the headers leave a choice."""

import functools
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from cxr_jax.base import console
from cxr_jax.base.errors import InputError
from cxr_jax.data.tables.rows import Names, Row, iter_table
from cxr_jax.data.xray.ahead import ahead
from cxr_jax.data.xray.files import IMAGE_COLUMNS, name_studies, table_path, walk
from cxr_jax.data.xray.header import Header, read_dicom_header, read_header
from cxr_jax.data.xray.source import image_format, short_name
from cxr_jax.data.xray.views import (
    MAX_VIEWS,
    Look,
    choose_views,
    needs_a_look,
    passed_over_by_header,
    passed_over_by_look,
)

# A file that is named as an image and is not a readable one is an error, not clutter.
_IMAGE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".tif", ".tiff", ".dcm", ".dicom"),
    *(".avif", ".bmp", ".gif", ".heic", ".j2k", ".jp2", ".pgm", ".webp"),
}
_ICONS = ("CUR", "ICNS", "ICO")  # a disc's viewer brings them
_ALIASES = {"id": ("study", "study_id"), "image": IMAGE_COLUMNS}
_THREADS = 4

_Key = TypeVar("_Key", bound=Hashable)
_Result = TypeVar("_Result")

Positions = Mapping[Path, str]  # a study's files, each with its view if the user has stated it
Problems = dict[Path, str]  # the message for each file that cannot be used


class StudyFiles(list[Path]):
    """Holds the one or two files that stand for a study, and what was learnt in choosing them."""

    def __init__(self, headers: Mapping[Path, Header], passed_over: Mapping[Path, str]) -> None:
        super().__init__(headers)
        self.headers = dict(headers)
        self.passed_over = dict(passed_over)  # its other files, each with the reason
        self.is_listed = False  # by the user, who then gave it its id
        self.rows: Sequence[Row] = ()  # its own, if a table lists it

    @property
    def warnings(self) -> tuple[str, ...]:
        reasons = self.passed_over.items()
        return tuple(f"{short_name(f)}: It was passed over, since {why}." for f, why in reasons)


def find_studies(
    paths: Iterable[Path],
    table: Path | None = None,
    skip: Sequence[Path] = (),
    listed: Mapping[str, Positions] | None = None,
    columns: Names | None = None,
) -> tuple[dict[str, StudyFiles], list[str]]:
    """Returns each study's files by id, and a message for each file that has proved unusable.

    A file that is chosen may still be damaged, which shows when it is read. The folders in `skip`
    are passed over where a search comes upon them. `listed` has studies that are already known, as
    a table's are, with their files in the order of preference. `columns` are further ones to
    read from the table, where it has them.
    """
    rows = _read_studies_table(table, columns or {}) if table else {}
    known = {name: _files(table, own) for name, own in rows.items() if table} | dict(listed or {})
    in_table = list(dict.fromkeys(file for files in known.values() for file in files))
    loose = _gather(paths, known=[*in_table, *([table] if table else [])], skip=skip)
    headers, problems = _read_headers(dict.fromkeys(in_table, True) | loose)
    if not headers and not problems:
        raise InputError("no image found. Give PNG, JPEG, TIFF or DICOM files, or their folders.")

    groups = _group({file: headers[file] for file in loose if file in headers})
    # A pair that the user has listed leaves nothing to choose.
    settled = {name for name, files in known.items() if len(files) <= MAX_VIEWS}
    found: dict[str | int, Positions] = dict([*known.items(), *enumerate(groups)])
    chosen, unreadable = _choose(found, headers, settled)
    for study in chosen.values():
        for file, reason in study.passed_over.items():
            console.say(f"passed over {file}: {reason}")

    unnamed = [files for key, files in chosen.items() if key not in known]
    names = name_studies([sorted(files) for files in unnamed], known)
    studies = {name: chosen[name] for name in known if name in chosen}
    for name, study in studies.items():
        study.is_listed, study.rows = True, rows.get(name, ())
    return studies | dict(zip(names, unnamed, strict=True)), [*(problems | unreadable).values()]


def studies_by_accession(folder: Path) -> tuple[dict[str, StudyFiles], list[str]]:
    """Returns each accession number's files, and a message for each file that is left out."""
    headers, problems = _read_headers(_gather([folder]))
    groups: dict[str, dict[Path, str]] = {}
    for file in sorted(headers, key=lambda file: file.name):
        groups.setdefault(headers[file].accession, {})[file] = ""
    problems |= {file: f"{file}: has no accession number" for file in groups.pop("", {})}
    for number, group in list(groups.items()):
        distinct = {headers[file] for file in group}
        if any(a.is_of_another_patient(b) for a in distinct for b in distinct):
            cause = "shares its accession number with another patient's file"
            problems |= {file: f"{file}: {cause}" for file in groups.pop(number)}
    studies, unreadable = _choose(groups, headers)
    if passed := [item for study in studies.values() for item in study.passed_over.items()]:
        file, reason = passed[0]
        console.say(f"passed over {file}: {reason}. Images passed over in all: {len(passed):,}")
    return studies, [*(problems | unreadable).values()]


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


def _choose(
    groups: Mapping[_Key, Positions], headers: Mapping[Path, Header], settled: Iterable[str] = ()
) -> tuple[dict[_Key, StudyFiles], Problems]:
    """Chooses each group's views. Headers go first, so no pelvis replaces a damaged chest."""
    reasons: dict[_Key, dict[Path, str]] = {key: {} for key in groups}
    in_doubt: dict[_Key, Positions] = {}
    for key in groups.keys() - settled:
        own = {file: headers[file] for file in groups[key] if file in headers}
        reasons[key] = passed_over_by_header(own)
        rest = {file: header for file, header in own.items() if file not in reasons[key]}
        if needs_a_look(rest):
            in_doubt[key] = {file: groups[key][file] for file in rest}
    stated = {file: view for key in groups for file, view in in_doubt.get(key, {}).items()}
    looks, problems = _try_each(
        lambda file: Look.of(file, headers[file], stated[file]),
        list(stated),
        "choosing views",
        _THREADS,
    )

    studies = {}
    for key, group in groups.items():
        passed = reasons[key]
        passed |= passed_over_by_look({f: looks[f] for f in in_doubt.get(key, ()) if f in looks})
        passed |= {f: "it could not be read" for f in group if f in problems or f not in headers}
        if views := {f: view or headers[f].view for f, view in group.items() if f not in passed}:
            studies[key] = StudyFiles({file: headers[file] for file in choose_views(views)}, passed)
    return studies, problems


def _try_each(
    read: Callable[[Path], _Result], files: Sequence[Path], doing: str, threads: int = 0
) -> tuple[dict[Path, _Result], Problems]:
    """Reads each file. Threads help to decode pixels, but make parsing headers twice as slow."""
    results, problems, outcomes = {}, {}, ahead(read, files, threads)
    for file, outcome in zip(console.progress(files, doing, delay=2), outcomes, strict=True):
        if isinstance(outcome, InputError):
            problems[file] = str(outcome)
        else:
            results[file] = outcome
    return results, problems


def _read_studies_table(table: Path, columns: Names) -> dict[str, list[Row]]:
    studies: dict[str, list[Row]] = {}
    for line, row in iter_table(table, ("id", "image"), list(columns), {**_ALIASES, **columns}):
        if not (row["id"] and row["image"]):
            raise InputError(f"{table}, line {line}: needs both an id and an image")
        studies.setdefault(row["id"], []).append(row)
    return studies


def _files(table: Path, rows: Iterable[Row]) -> Positions:
    files = (table_path(table, row["image"]) for row in rows)
    return dict.fromkeys(sorted(files, key=lambda file: file.name), "")


def _gather(
    paths: Iterable[Path], known: Sequence[Path] = (), skip: Sequence[Path] = ()
) -> dict[Path, bool]:
    """Returns each file once, with whether it was named itself or only found in a folder."""
    real = functools.cache(os.path.realpath)
    seen = {(real(file.parent), file.name): file for file in known}
    files: dict[Path, bool] = {}
    for path in map(Path, paths):
        for file in walk(path, skip) if path.is_dir() else [path]:
            first = seen.setdefault((real(file.parent), file.name), file)
            if first is file or (first in files and file is path):
                files[first] = file is path
    return files


def _read_headers(files: Mapping[Path, bool]) -> tuple[dict[Path, Header], Problems]:
    """Reads the headers of the files that were named, and of others that are meant as images."""
    found, problems = _try_each(
        lambda file: read_header(file) if files[file] else _header_if_image(file),
        list(files),
        "reading headers",
    )
    if others := [str(file) for file, header in found.items() if header is None]:
        more = f" and {len(others) - 5:,} more" if len(others) > 5 else ""
        console.say(f"passed over, since they are not images: {', '.join(others[:5])}{more}")
    return {file: header for file, header in found.items() if header}, problems


def _header_if_image(file: Path) -> Header | None:
    kind = image_format(file)
    if kind == "DICOM":
        return header if (header := read_dicom_header(file)).is_image else None
    # DICOM files often have no suffix, and an empty one has no content to know it by.
    hollow = not file.suffix and file.stat().st_size == 0
    is_meant = kind not in (None, *_ICONS) or hollow or file.suffix.lower() in _IMAGE_SUFFIXES
    return Header() if is_meant else None
