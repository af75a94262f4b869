"""Reads the dataset `custom`, by joining a table's rows into studies."""

import dataclasses
import itertools
import operator
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from cxr_jax.base.messages import InputError, say
from cxr_jax.data.datasets import chestx_ray14, chexpert
from cxr_jax.data.datasets.archives import is_archive
from cxr_jax.data.datasets.custom.images import fill_from_files, find_by_accession, find_by_name
from cxr_jax.data.datasets.custom.table import ImageRow, read_rows
from cxr_jax.data.datasets.dataset import Dataset, Listed, Source, present_views
from cxr_jax.data.study import UNNAMED, Box, Study, choose_views
from cxr_jax.data.tables.cells import plain_number
from cxr_jax.data.xray.files import name_studies
from cxr_jax.findings.names import KNOWN
from cxr_jax.text.headings import split_headed, with_headings
from cxr_jax.text.identifiers import REMOVED, scrub
from cxr_jax.text.sections import cut_indication, indication_cell, one_section


def layout(path: Path) -> str:
    """Returns "chestx_ray14" or "chexpert" for one of those downloads, and otherwise "custom"."""
    if chestx_ray14.find_table(path):
        return "chestx_ray14"
    return "chexpert" if chexpert.find_tables(path) else "custom"


def read(where: Source) -> Iterator[Listed]:
    """Lists the studies of a table, or of the folder of ChestX-ray14 or CheXpert."""
    path, names = where.path, where.finding_names or KNOWN
    if table := chestx_ray14.find_table(path):
        yield from chestx_ray14.read(table, where, names)
        return
    tables = chexpert.find_tables(path) if path.is_dir() or is_archive(path) else {path: ""}
    if not tables:
        raise InputError(f"{path}: no public dataset is here. Name a table of reports or labels.")
    rows = [row for t in tables for row in read_rows(t, where.section, names, split=tables[t])]
    folder = where.image_folder(chexpert.download_folder(rows[0].table))
    if rows[0].listed is None:
        rows, spare = find_by_accession(rows, folder)
        yield from ["no row has its accession number"] * spare
    else:
        rows = find_by_name(rows, folder)
    fill_from_files(rows)
    for name, own in _group(rows).items():
        is_lost = own[0].listed is None and not own[0].image
        yield "no DICOM image has its accession number" if is_lost else _study(name, own, where)


def _group(rows: Sequence[ImageRow]) -> dict[str, list[ImageRow]]:
    """Groups rows by study. A row that names none is a study, and is named after its image."""
    _number_within_patients(rows)
    named: dict[str, list[ImageRow]] = {}
    lone: dict[Path, list[ImageRow]] = {}
    first_use: dict[Path, ImageRow] = {}
    for row in rows:
        first = first_use.setdefault(row.image.resolve(), row) if row.image else row
        if first.study != row.study:
            raise InputError(  # it could land on both sides of a split
                f"{row.table}, lines {first.line} and {row.line}: the image {row.image} is in two "
                "studies. Remove one, or give both rows the same study id."
            )
        if row.study or not row.image:
            named.setdefault(row.study or f"line {row.line}", []).append(row)
        else:
            lone.setdefault(row.image, []).append(row)
    names = name_studies([[path] for path in lone], taken=named)
    return named | dict(zip(names, lone.values(), strict=True))


def _number_within_patients(rows: Sequence[ImageRow]) -> None:
    """Names studies PATIENT_STUDY where most patients share their numbers, as in 1, 2 and 3."""
    pairs = {(row.study, row.patient) for row in rows if row.study and row.patient}
    patients = Counter(study for study, _ in pairs)
    if 2 * sum(count for count in patients.values() if count > 1) > len(pairs):
        say(f"{rows[0].table}: patients share study numbers, so studies are named PATIENT_STUDY.")
        for above, row in itertools.pairwise(rows):
            if not row.patient and row.study == above.study:  # as under a merged cell
                row.patient = above.patient
        for row in rows:
            row.study = row.study and f"{row.patient or f'line {row.line}'}_{row.study}"


def _study(name: str, rows: Sequence[ImageRow], where: Source) -> Study:
    """Joins a study's rows, and removes identifiers from its texts."""
    columns = "patient", "split", "report", "impression"
    patient, split, report, impression = (_agreed(name, rows, column) for column in columns)
    text = " ".join(one_section(report, where.section, impression).split())
    personal = {value for row in rows for value in row.personal}
    if where.section == "both":  # apart, so that no heading goes with a sentence that is dropped
        text = with_headings(*(scrub(each, personal) for each in split_headed(text)))
    else:
        text = text and scrub(text, personal)
    cells = dict.fromkeys(cell for row in rows for cell in (row.indication, row.history) if cell)
    indication = " ".join(map(indication_cell, cells)).strip() or cut_indication(report)
    said = [pair for row in rows for pair in (row.labels or {}).items()]
    labels = dict(said) | {finding: True for finding, present in said if present}  # in any view
    views = {row.image: row.view for row in rows if row.image}
    patient = patient or UNNAMED + plain_number(name)
    is_known = where.one_study_per_patient or not patient.startswith(UNNAMED)
    study = Study(
        id=name,
        patient=patient,
        no_patient="" if is_known else f"{rows[0].table}, line {rows[0].line}",
        images=tuple(views),
        positions=tuple(views.values()),
        report=text,
        labels=labels or rows[0].labels,
        split=split or None,
        indication=indication and scrub(" ".join(indication.split()), personal),
        order=min((row.order for row in rows if row.order), default=()),
        sex=rows[0].sex,
        age=rows[0].age,
    )
    if boxed := {row.image: row for row in rows if row.image and row.boxes}:
        for first in boxed.keys() & choose_views(present_views(study))[:1]:
            return dataclasses.replace(study, boxes=_boxes(boxed[first], first))
    return study


def _boxes(row: ImageRow, image: Path) -> dict[str, tuple[Box, ...]]:
    """Returns a row's boxes as shares of its image. Numbers above 1 are pixels."""
    from cxr_jax.data.xray.reader import read_xray  # slow to import, and few tables have boxes

    drawn = [box for boxes in row.boxes.values() for box in boxes]
    height, width = read_xray(image).shape if max(map(max, drawn)) > 1 else (1, 1)
    for left, top, right, bottom in drawn:
        if not (0 <= left < right <= width and 0 <= top < bottom <= height):
            raise InputError(
                f"{row.table}, line {row.line}: the box {left:g} {top:g} {right:g} {bottom:g} is "
                f"not left, top, right and bottom within its image of {width} by {height}. If the "
                "images were resized, scale the boxes too."
            )
    return {
        name: tuple(Box(*map(operator.truediv, box, (width, height) * 2)) for box in boxes)
        for name, boxes in row.boxes.items()
    }


def _agreed(study: str, rows: Sequence[ImageRow], column: str) -> str:
    """Returns the one value that a study's rows give. Blank cells, as under a merged one, agree."""
    filled = [(row, value) for row in rows if (value := getattr(row, column))]
    for row, value in filled[1:]:
        first, expected = filled[0]
        if value == expected or (column in ("report", "impression") and _same(first, row, column)):
            continue
        raise InputError(
            f"{row.table}, lines {first.line} and {row.line}: study {study} has more than one "
            f"{column}. Make its rows agree, or give them different study ids."
        )
    return filled[0][1] if filled else ""


def _same(one: ImageRow, other: ImageRow, column: str) -> bool:
    """Returns whether two texts are copies of one report, perhaps anonymised apart."""
    if all(row.image and chexpert.PLACE.search(row.image.as_posix()) for row in (one, other)):
        return one.image != other.image  # CheXpert Plus invents other words for each copy

    def words(row: ImageRow) -> list[str]:
        text = scrub(" ".join(getattr(row, column).split()), row.personal).replace(REMOVED, "")
        return re.findall(r"[^\W_]+", text.casefold())

    return words(one) == words(other)


DATASET = Dataset(name="custom", list_studies=read, private=True, needs_reports=False)
