"""Finds the image of each row of a user's table, and sorts the rows into studies."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from cxr_jax.base.console import say, warn
from cxr_jax.base.errors import InputError
from cxr_jax.data.datasets import chexpert
from cxr_jax.data.datasets.custom_context import header_orders
from cxr_jax.data.datasets.custom_rows import Row
from cxr_jax.data.datasets.patients import fill_patients, read_headers
from cxr_jax.data.datasets.records import position
from cxr_jax.data.tables.cells import id_key
from cxr_jax.data.tables.rows import listing
from cxr_jax.data.xray.files import name_studies, table_path

Groups = dict[str, list[Row]]  # by the study's id


def by_image(rows: Sequence[Row], folder: Path) -> Groups:
    """A row that names no study is a study of its own, and is named after its image."""
    rows = [view for row in rows for view in _views(row, folder)]
    _find_images(rows, folder)
    _fill_from_files(rows)
    _number_within_patients(rows)
    named: Groups = {}
    lone: dict[Path, list[Row]] = {}
    first_use: dict[Path, Row] = {}
    for row in rows:
        if row.image:
            _check_reuse(first_use.setdefault(row.image.resolve(), row), row)
        if row.study or not row.image:
            named.setdefault(row.study or f"line {row.line}", []).append(row)
        else:
            lone.setdefault(row.image, []).append(row)
    names = name_studies([[path] for path in lone], taken=named)
    return named | dict(zip(names, lone.values(), strict=True))


def by_accession(rows: Sequence[Row], folder: Path) -> tuple[Groups, list[str]]:
    """The studies, with a row for each of their files, and the numbers that no row has.

    A study takes its accession number as the files spell it, which no spreadsheet touched.
    """
    from cxr_jax.data.xray.inputs import studies_by_accession  # `score` has no use for its imports

    table, (files, problems) = rows[0].table, studies_by_accession(folder)
    if problems:
        warn(f"{folder}: {len(problems):,} files are unusable:\n  " + "\n  ".join(problems[:10]))
    if not files:
        raise InputError(
            f"{table}: has no image column, and no DICOM image under {folder} has an accession "
            "number; name their folder with --config.data.images=FOLDER"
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
                f"{listing(found)}; export that column as text"
            )
        views = [dataclasses.replace(row, study=found[0], image=f) for f in files.get(found[0], ())]
        groups.setdefault(found[0], []).extend(views or [row])
    if lacking := [name for name in groups if name not in files]:
        warn(f"{table}: {len(lacking):,} reports have no DICOM image: {listing(lacking, 3)}")
    if spare := [name for name in files if name not in groups]:
        example = files[spare[0]][0]
        warn(f"{table}: has no row for {len(spare):,} DICOM studies, such as that of {example}")
    if joined := [row for group in groups.values() for row in group if row.image]:
        _fill_from_files(joined)
    return groups, spare


def _views(row: Row, folder: Path) -> list[Row]:
    """A cell may hold a study's images, joined by semicolons."""
    if not row.listed or ";" not in row.listed or (folder / row.listed).is_file():
        return [row]
    cells = [cell.strip() for cell in row.listed.split(";") if cell.strip()]
    study = row.study or "+".join(Path(cell).stem for cell in cells)
    # Its boxes are on the first, and its one view cannot be that of both.
    return [
        dataclasses.replace(row, listed=cell, study=study, view="", boxes={} if i else row.boxes)
        for i, cell in enumerate(cells)
    ]


def _find_images(rows: Sequence[Row], folder: Path) -> None:
    finder = chexpert.ImageFinder(folder)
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


def _fill_from_files(rows: Sequence[Row]) -> None:
    """Takes from DICOM headers and from paths what the table leaves out."""
    headers = read_headers(list(dict.fromkeys(row.image for row in rows if row.image)))
    views: dict[str, list[str]] = {}
    for each in headers.values():
        views.setdefault(each.study_uid, []).append(position(each.view))
    for row in rows:
        if row.image and (header := headers.get(row.image)):
            told, found = position(row.view), position(header.view)
            # Many machines give a lateral the position of the frontal that was taken before it.
            others = views[header.study_uid] if header.study_uid else [found]
            trusted = len(others) == 1 or "LATERAL" in others
            if (not told and trusted) or (told == "FRONTAL" and found in ("PA", "AP")):
                row.view = header.view or row.view
            row.sex = row.sex or header.sex
            row.age = row.age or ("" if header.age is None else str(int(header.age)))
            row.personal = (*row.personal, header.patient, header.accession)
    if not any(row.order for row in rows):  # never both: either may have had its dates shifted
        orders = header_orders(headers)
        for row in rows:
            row.order = orders.get(row.image, ()) if row.image else ()
    fill_patients(rows, headers)


def _number_within_patients(rows: Sequence[Row]) -> None:
    """Where most study numbers recur under other patients, each counts within its patient.

    A rare clash is more likely a slip, and is refused with its lines.
    """
    patients: dict[str, set[str]] = {}
    for row in rows:
        if row.study and row.patient:
            patients.setdefault(row.study, set()).add(row.patient)
    pairs = [len(each) for each in patients.values()]
    if 2 * sum(count for count in pairs if count > 1) <= sum(pairs):
        return
    say(f"{rows[0].table}: patients share study numbers, so studies are named PATIENT_STUDY")
    above = ("", "")
    for row in rows:
        if not row.patient and row.study == above[1]:  # as under a merged cell
            row.patient = above[0]
        above = row.patient, row.study
        row.study = row.study and f"{row.patient or f'line {row.line}'}_{row.study}"


def _check_reuse(first: Row, again: Row) -> None:
    """An image in two studies could land on both sides of any split."""
    for column in ("split", "study"):
        one, other = getattr(first, column), getattr(again, column)
        if one != other and (column == "study" or (one and other)):
            raise InputError(
                f"{again.table}, lines {first.line} and {again.line}: the image {again.image} is "
                f"in both {column} {one!r} and {column} {other!r}"
            )
