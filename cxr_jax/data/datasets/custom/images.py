"""Finds the image of each row of a user's table, and fills the row's blanks from that file."""

import contextlib
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cxr_jax.base.messages import InputError, progress, warn
from cxr_jax.data.datasets import chexpert
from cxr_jax.data.datasets.custom.table import ImageRow
from cxr_jax.data.datasets.dataset import IMAGE_SUFFIXES
from cxr_jax.data.study import UNNAMED, view_position
from cxr_jax.data.tables.cells import id_key, read_dates
from cxr_jax.data.tables.rows import listing
from cxr_jax.data.xray.files import table_path, walk
from cxr_jax.data.xray.header import Header, read_header

_PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")  # which have no header to read
_PLACEHOLDER = re.compile(r"(anon[a-z]*|unknown|none|null|removed|patient|id|x*)\W*", re.I)
# The file names of CheXpert, MIMIC-CXR, ChestX-ray14 and IU X-Ray, and how each spells its patient.
_PUBLIC_NAMES = {
    re.compile(r"/(patient\d+)/study\d+/[^/]+$"): "{}",
    re.compile(r"/(p\d{8})/s\d{8}/[^/]+$"): "{}",
    re.compile(r"/(?=000\d{5}_\d{3}\.)0*(\d+)[^/]+$"): "nih-{}",
    re.compile(r"/(?:cxr)?(\d+)(?:_1)?_IM-\d", re.I): "CXR{}",
}


def find_by_accession(rows: Sequence[ImageRow], folder: Path) -> tuple[list[ImageRow], int]:
    """Returns a row for each DICOM file that a row names, and how many studies no row names.

    A study takes its accession number as the files spell it, which no spreadsheet touched.
    """
    from cxr_jax.data.xray.inputs import studies_by_accession  # `score` has no use for its imports

    files, problems = studies_by_accession(folder)
    if problems:
        warn(f"{folder}: {len(problems):,} files are unusable:\n  " + "\n  ".join(problems[:10]))
    if not files:
        raise InputError(
            f"{rows[0].table}: there is no image column, and no DICOM image under {folder} has an "
            "accession number. Name their folder with --config.data.images=FOLDER."
        )
    by_key: dict[str, list[str]] = {}
    for number in files:
        by_key.setdefault(id_key(number), []).append(number)
    joined = []
    for row in rows:
        found = [row.study] if row.study in files else by_key.get(id_key(row.study), [])
        if len(found) > 1:
            raise InputError(
                f"{row.table}, line {row.line}: the accession number {row.study} could be any of "
                f"{listing(found)}. Export that column as text."
            )
        joined += [replace(row, study=n, image=file) for n in found for file in files[n]] or [row]
    return joined, len(files.keys() - {row.study for row in joined})


def find_by_name(rows: Sequence[ImageRow], folder: Path) -> list[ImageRow]:
    """Finds each row's file: by its path, by an id with no suffix, or as CheXpert names it."""
    rows = [view for row in rows for view in _views(row, folder)]
    index = functools.cache(_index)
    for row in rows:
        if not row.listed:
            continue
        row.image = table_path(folder / row.table.name, row.listed)
        if place := chexpert.PLACE.search(row.image.as_posix()):
            row.study = row.study or f"{place['patient']}_{place['study']}"
            row.view = row.view or place["view"]
        if row.image.is_file():
            continue
        if place:  # its editions unpack to other folders, and have other suffixes
            copies = {file.suffix: file for file in index(folder).get(_key(row.image), ())}
            order = row.image.suffix, ".png", ".dcm", ".jpg"
            row.image = next((copies[suffix] for suffix in order if suffix in copies), row.image)
            continue
        if row.listed.replace("\\", "/").startswith(f"{folder.name}/"):
            row.image = table_path(folder, row.listed)  # it starts with the folder's own name
        if row.image.suffix.lower() not in IMAGE_SUFFIXES and not row.image.is_file():
            row.image, *others = index(row.image.parent).get(row.image.name, [row.image])
            if others:
                raise InputError(
                    f"{row.table}, line {row.line}: the id {row.listed} could be {row.image} or "
                    f"{others[0]}. Name one folder with --config.data.images, or give whole paths."
                )
    return rows


def _views(row: ImageRow, folder: Path) -> list[ImageRow]:
    """Returns a row for each image of a cell, which may join a study's images by semicolons."""
    if not row.listed or ";" not in row.listed or (folder / row.listed).is_file():
        return [row]
    cells = [cell.strip() for cell in row.listed.split(";") if cell.strip()]
    study = row.study or "+".join(Path(cell).stem for cell in cells)
    # Its boxes are on the first, and its one view cannot be that of both.
    views = [replace(row, listed=cell, study=study, view="") for cell in cells]
    return views[:1] + [replace(view, boxes={}) for view in views[1:]]


def _index(folder: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for file in walk(folder):
        if file.suffix.lower() in IMAGE_SUFFIXES:
            found.setdefault(_key(file), []).append(file)
    return found


def _key(file: Path) -> str:
    is_chexpert = chexpert.PLACE.search(file.as_posix())
    return "/".join([*file.parts[-3:-1], file.stem]) if is_chexpert else file.stem


def fill_from_files(rows: Sequence[ImageRow]) -> None:
    """Takes from the image files what the table leaves out."""
    files = {row.image for row in rows if row.image and row.image.suffix.lower() not in _PICTURES}
    headers = {}
    for file in progress(sorted(files), "reading headers", delay=2):
        with contextlib.suppress(InputError):  # it is reported when its pixels are read
            headers[file] = read_header(file)
    views: dict[str, list[str]] = {}
    for each in headers.values():
        views.setdefault(each.study_uid, []).append(view_position(each.view))
    for row in rows:
        if row.image and (header := headers.get(row.image)):
            told, found = view_position(row.view), view_position(header.view)
            # Many machines give a lateral the position of the frontal that was taken before it.
            others = views[header.study_uid] if header.study_uid else [found]
            trusted = len(others) == 1 or "LATERAL" in others
            if (not told and trusted) or (told == "FRONTAL" and found in ("PA", "AP")):
                row.view = header.view or row.view
            row.sex = row.sex or header.sex
            row.age = row.age or ("" if header.age is None else f"{header.age:g}")
            row.personal = (*row.personal, header.patient, header.accession)
    # One date in every file is an anonymiser's. Dates of the table and the files are never mixed.
    dates = {file: (h.study_date, h.study_time.ljust(6, "0")) for file, h in headers.items()}
    if not any(row.order for row in rows) and len({day for day, _ in dates.values()} - {""}) > 1:
        orders = dict(zip(dates, read_dates(list(dates.values())), strict=True))
        for row in rows:
            row.order = orders.get(row.image, ()) if row.image else ()
    _fill_patients(rows, headers)


def _fill_patients(rows: Sequence[ImageRow], headers: Mapping[Path, Header]) -> None:
    """Fills blank patients from DICOM headers, then from the file names of public datasets."""
    named = {row.study for row in rows if row.patient} - {""}
    blank = [(r, r.image) for r in rows if r.image and not r.patient and r.study not in named]
    ids = {file: h.patient for file, h in headers.items() if not _PLACEHOLDER.fullmatch(h.patient)}
    if len(set(ids.values())) == 1 and not any(row.patient for row in rows):  # an anonymiser's
        ids = {}
    for row, image in blank:
        matches = (pattern.search(image.as_posix()) for pattern in _PUBLIC_NAMES)
        public = [_PUBLIC_NAMES[match.re].format(match[1]) for match in matches if match]
        row.patient = ids.get(image) or next(iter(public), "")
        if not (row.patient or row.study) and image in headers and headers[image].study_uid:
            row.patient = UNNAMED + headers[image].study_uid  # keeps a study's views together
    spellings: dict[str, str] = {}
    for row in rows:
        row.patient = spellings.setdefault(id_key(row.patient), row.patient)
