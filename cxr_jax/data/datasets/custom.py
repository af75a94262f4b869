"""Reads a user's own table, whose rows name images and hold reports, labels or both."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cxr_jax.base.errors import InputError
from cxr_jax.data.datasets import chestx_ray14, chexpert
from cxr_jax.data.datasets.archives import is_archive, opened
from cxr_jax.data.datasets.custom_rows import ImageRow, read_rows
from cxr_jax.data.datasets.custom_studies import by_accession, by_image
from cxr_jax.data.datasets.dataset import Dataset, Record, Source
from cxr_jax.data.study import UNNAMED, Box
from cxr_jax.data.tables.cells import plain_number
from cxr_jax.findings.names import KNOWN
from cxr_jax.text.headings import split_headed, with_headings
from cxr_jax.text.identifiers import REMOVED, scrub
from cxr_jax.text.sections import cut_indication, indication_cell, one_section


def layout(path: Path) -> tuple[str, dict[Path, str]]:
    """Returns the kind of source, or "", and its tables with the split that each stands for."""
    if table := chestx_ray14.find_table(path):
        return "chestx_ray14", {table: ""}
    if not (path.is_dir() or is_archive(path)):
        return "custom", {path: ""}
    if table := chestx_ray14.find_table(folder := opened(path)):
        return "chestx_ray14", {table: ""}
    tables = chexpert.find_tables(folder)
    return "chexpert" if tables else "", tables


def read(where: Source) -> Iterator[Record]:
    """Lists the studies of a table, or of the folder of ChestX-ray14 or CheXpert."""
    kind, tables = layout(where.path)
    if not tables:
        raise InputError(
            f"{where.path}: this folder or archive holds neither ChestX-ray14 nor CheXpert. "
            "Name a table of reports or labels instead."
        )
    first = next(iter(tables))
    if kind == "chestx_ray14":
        yield from chestx_ray14.read(first, where, where.finding_names or KNOWN)
        return
    rows = []
    for table, split in tables.items():
        for row in read_rows(table, where.section, where.finding_names or KNOWN):
            row.split = row.split or split
            rows.append(row)
    folder = where.image_folder if where.images else chexpert.download_folder(first).resolve()
    if rows[0].listed is not None:
        for name, group in by_image(rows, folder).items():
            yield _record(name, group, where)
        return
    groups, spare = by_accession(rows, folder)
    for name, group in groups.items():
        record = _record(name, group, where)
        problem = None if record.images else "no DICOM image has its accession number"
        yield dataclasses.replace(record, problem=problem)
    for name in spare:
        problem = "no row has its accession number"
        yield Record(id=name, patient=name, images={}, report=None, problem=problem)


def _record(name: str, rows: Sequence[ImageRow], where: Source) -> Record:
    """Joins a study's rows, and removes identifiers from its texts."""
    patient, split, report = (_agreed(name, rows, c) for c in ("patient", "split", "report"))
    impression = _agreed(name, rows, "impression")
    text = " ".join(one_section(report, where.section, impression).split())
    personal = {value for row in rows for value in row.personal}
    if where.section == "both":  # apart, so that no heading goes with a sentence that is dropped
        text = with_headings(*(scrub(each, personal) for each in split_headed(text)))
    else:
        text = text and scrub(text, personal)
    cells = dict.fromkeys(cell for row in rows for cell in row.indications)
    indication = " ".join(map(indication_cell, cells)).strip() or cut_indication(report)
    labels = rows[0].labels
    if len(rows) > 1:  # a finding is present if any view shows it
        said = [pair for row in rows for pair in (row.labels or {}).items()]
        labels = dict(said) | {finding: True for finding, present in said if present} or labels
    boxes = {r.image: _boxes(r, r.image) for r in rows if r.boxes and r.image and r.image.is_file()}
    patient = patient or UNNAMED + plain_number(name)
    is_known = where.one_study_per_patient or not patient.startswith(UNNAMED)
    return Record(
        id=name,
        patient=patient,
        no_patient="" if is_known else f"{rows[0].table}, line {rows[0].line}",
        images={row.image: row.view for row in rows if row.image},
        report=text,
        labels=labels,
        boxes=boxes,
        split=split or None,
        indication=indication and scrub(" ".join(indication.split()), personal),
        order=min((row.order for row in rows if row.order), default=()),
        unordered=rows[0].unordered,
        sex=rows[0].sex,
        age=rows[0].age,
    )


def _boxes(row: ImageRow, image: Path) -> dict[str, tuple[Box, ...]]:
    """Returns a row's boxes as shares of its image. Numbers above 1 are pixels."""
    from cxr_jax.data.xray.reader import read_xray  # slow to import, and few tables have boxes

    in_pixels = any(max(box) > 1 for boxes in row.boxes.values() for box in boxes)
    height, width = read_xray(image).shape if in_pixels else (1, 1)

    def shares(box: Box) -> Box:
        left, top, right, bottom = box
        if not (0 <= left < right <= width and 0 <= top < bottom <= height):
            raise InputError(
                f"{row.table}, line {row.line}: the box {' '.join(f'{x:g}' for x in box)} is not "
                f"left, top, right and bottom within its image of {width} by {height}. If the "
                "images were resized, scale the boxes too."
            )
        return Box(left / width, top / height, right / width, bottom / height)

    return {name: tuple(map(shares, boxes)) for name, boxes in row.boxes.items()}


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


DATASET = Dataset(name="custom", records=read, private=True, needs_reports=False)
