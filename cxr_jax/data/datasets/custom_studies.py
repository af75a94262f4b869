"""Finds the image and the patient of each row of a user's table, and groups rows into studies."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from cxr_jax.base.console import progress, say, warn
from cxr_jax.base.errors import InputError
from cxr_jax.data.datasets import chexpert
from cxr_jax.data.datasets.custom_context import header_orders
from cxr_jax.data.datasets.custom_rows import ImageRow
from cxr_jax.data.datasets.dataset import IMAGE_SUFFIXES
from cxr_jax.data.study import UNNAMED, view_position
from cxr_jax.data.tables.cells import id_key
from cxr_jax.data.tables.rows import listing
from cxr_jax.data.xray.files import name_studies, table_path, walk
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

Groups = dict[str, list[ImageRow]]  # by the study's id


def by_image(rows: Sequence[ImageRow], folder: Path) -> Groups:
    """Groups rows by study. A row that names none is a study, and is named after its image."""
    rows = [view for row in rows for view in _views(row, folder)]
    _find_images(rows, folder)
    _fill_from_files(rows)
    _number_within_patients(rows)
    named: Groups = {}
    lone: dict[Path, list[ImageRow]] = {}
    first_use: dict[Path, ImageRow] = {}
    for row in rows:
        if row.image:
            _check_reuse(first_use.setdefault(row.image.resolve(), row), row)
        if row.study or not row.image:
            named.setdefault(row.study or f"line {row.line}", []).append(row)
        else:
            lone.setdefault(row.image, []).append(row)
    names = name_studies([[path] for path in lone], taken=named)
    return named | dict(zip(names, lone.values(), strict=True))


def by_accession(rows: Sequence[ImageRow], folder: Path) -> tuple[Groups, list[str]]:
    """Returns the studies, with a row for each of their files, and the numbers that no row has.

    A study takes its accession number as the files spell it, which no spreadsheet touched.
    """
    from cxr_jax.data.xray.inputs import studies_by_accession  # `score` has no use for its imports

    table, (files, problems) = rows[0].table, studies_by_accession(folder)
    if problems:
        warn(f"{folder}: {len(problems):,} files are unusable:\n  " + "\n  ".join(problems[:10]))
    if not files:
        raise InputError(
            f"{table}: there is no image column, and no DICOM image under {folder} has an "
            "accession number. Name their folder with --config.data.images=FOLDER."
        )
    by_key: dict[str, list[str]] = {}
    for number in files:
        by_key.setdefault(id_key(number), []).append(number)
    groups: Groups = {}
    for row in rows:
        given = row.study or f"line {row.line}"
        found = [given] if given in files else by_key.get(id_key(given), [given])
        if len(found) > 1:
            raise InputError(
                f"{table}, line {row.line}: the accession number {given} could be any of "
                f"{listing(found)}. Export that column as text."
            )
        views = [dataclasses.replace(row, study=found[0], image=f) for f in files.get(found[0], ())]
        groups.setdefault(found[0], []).extend(views or [row])
    if lacking := [name for name in groups if name not in files]:
        warn(f"{table}: {len(lacking):,} reports have no DICOM image: {listing(lacking, 3)}")
    if spare := [name for name in files if name not in groups]:
        example = files[spare[0]][0]
        warn(
            f"{table}: there is no row for {len(spare):,} DICOM studies, such as that of {example}"
        )
    if joined := [row for group in groups.values() for row in group if row.image]:
        _fill_from_files(joined)
    return groups, spare


def _views(row: ImageRow, folder: Path) -> list[ImageRow]:
    """Returns a row for each image of a cell, which may join a study's images by semicolons."""
    if not row.listed or ";" not in row.listed or (folder / row.listed).is_file():
        return [row]
    cells = [cell.strip() for cell in row.listed.split(";") if cell.strip()]
    study = row.study or "+".join(Path(cell).stem for cell in cells)
    # Its boxes are on the first, and its one view cannot be that of both.
    return [
        dataclasses.replace(row, listed=cell, study=study, view="", boxes={} if i else row.boxes)
        for i, cell in enumerate(cells)
    ]


def _find_images(rows: Sequence[ImageRow], folder: Path) -> None:
    finder, by_stem = chexpert.ImageFinder(folder), functools.cache(_images_by_stem)
    for row in rows:
        if not row.listed:
            continue
        row.image = table_path(folder / row.table.name, row.listed)
        if place := chexpert.PLACE.search(row.image.as_posix()):
            row.image = finder.find(row.image, place)
            row.study = row.study or f"{place['patient']}_{place['study']}"
            row.view = row.view or place["view"]
        elif row.listed.replace("\\", "/").startswith(f"{folder.name}/") and not row.image.exists():
            row.image = table_path(folder, row.listed)  # it starts with the folder's own name
        if row.image.suffix.lower() not in IMAGE_SUFFIXES and not row.image.is_file():
            row.image, *others = by_stem(row.image.parent).get(row.image.name, [row.image])
            if others:
                raise InputError(
                    f"{row.table}, line {row.line}: the id {row.listed} could be {row.image} or "
                    f"{others[0]}. Name one folder with --config.data.images, or give whole paths."
                )


def _images_by_stem(folder: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for file in walk(folder):
        if file.suffix.lower() in IMAGE_SUFFIXES:
            found.setdefault(file.stem, []).append(file)
    return found


def _fill_from_files(rows: Sequence[ImageRow]) -> None:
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
    if not any(row.order for row in rows):  # never both: either may have had its dates shifted
        orders = header_orders(headers)
        for row in rows:
            row.order = orders.get(row.image, ()) if row.image else ()
    _fill_patients(rows, headers)


def _fill_patients(rows: Sequence[ImageRow], headers: Mapping[Path, Header]) -> None:
    """Fills blank patients from DICOM headers, then from the file names of public datasets."""
    named = {row.study for row in rows if row.patient} - {""}
    blank = [(r, r.image) for r in rows if r.image and not r.patient and r.study not in named]
    ids = {file: h.patient for file, h in headers.items() if not _PLACEHOLDER.fullmatch(h.patient)}
    if len(set(ids.values())) == 1 and len(blank) == len(rows):  # an anonymiser's one id for all
        ids = {}
    for row, image in blank:
        row.patient = ids.get(image) or _public_patient(image)
        if not (row.patient or row.study) and image in headers and headers[image].study_uid:
            row.patient = UNNAMED + headers[image].study_uid  # keeps a study's views together
    spellings: dict[str, str] = {}
    for row in rows:
        row.patient = spellings.setdefault(id_key(row.patient), row.patient)


def _public_patient(image: Path) -> str:
    for pattern, spelling in _PUBLIC_NAMES.items():
        if match := pattern.search(image.as_posix()):
            return spelling.format(match[1])
    return ""


def _number_within_patients(rows: Sequence[ImageRow]) -> None:
    """Names studies PATIENT_STUDY where each patient has a study 1, a study 2 and so on.

    A rare clash is more likely a slip, and is refused with its lines.
    """
    patients: dict[str, set[str]] = {}
    for row in rows:
        if row.study and row.patient:
            patients.setdefault(row.study, set()).add(row.patient)
    pairs = [len(each) for each in patients.values()]
    if 2 * sum(count for count in pairs if count > 1) <= sum(pairs):
        return
    say(f"{rows[0].table}: patients share study numbers, so studies are named PATIENT_STUDY.")
    above = ("", "")
    for row in rows:
        if not row.patient and row.study == above[1]:  # as under a merged cell
            row.patient = above[0]
        above = row.patient, row.study
        row.study = row.study and f"{row.patient or f'line {row.line}'}_{row.study}"


def _check_reuse(first: ImageRow, again: ImageRow) -> None:
    """Refuses an image that is in two studies, since it could land on both sides of a split."""
    for column in ("split", "study"):
        one, other = getattr(first, column), getattr(again, column)
        if one != other and (column == "study" or (one and other)):
            raise InputError(
                f"{again.table}, lines {first.line} and {again.line}: the image {again.image} is "
                f"in both {column} {one!r} and {column} {other!r}. Make its rows agree."
            )
