"""A table of one's own: a row for each image or accession number, with a report, labels or both."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cxr_jax.base.errors import InputError
from cxr_jax.data.datasets import chestx_ray14, chexpert
from cxr_jax.data.datasets.archives import is_archive, opened
from cxr_jax.data.datasets.custom_rows import Row, read_rows
from cxr_jax.data.datasets.custom_studies import by_accession, by_image
from cxr_jax.data.datasets.dataset import Dataset, Source
from cxr_jax.data.datasets.label_columns import read_boxes
from cxr_jax.data.datasets.records import Record
from cxr_jax.data.study import Box
from cxr_jax.data.tables.cells import plain_number
from cxr_jax.findings.names import KNOWN
from cxr_jax.text.headings import split_headed, with_headings
from cxr_jax.text.identifiers import REMOVED, scrub
from cxr_jax.text.sections import cut_indication, indication_cell, one_section


def layout(path: Path) -> tuple[str, dict[Path, str]]:
    """The kind of source, or nothing, and its tables, each with the split that it stands for."""
    if table := chestx_ray14.find_table(path):
        return "chestx_ray14", {table: ""}
    if not (path.is_dir() or is_archive(path)):
        return "custom", {path: ""}
    if table := chestx_ray14.find_table(folder := opened(path)):
        return "chestx_ray14", {table: ""}
    tables = chexpert.find_tables(folder)
    return "chexpert" if tables else "", tables


def read(where: Source) -> Iterator[Record]:
    kind, tables = layout(where.path)
    if not tables:
        raise InputError(
            f"{where.path}: is a folder or an archive, but not of ChestX-ray14 or CheXpert; "
            "data.source must name a table of reports or labels"
        )
    first = next(iter(tables))
    if kind == "chestx_ray14":
        yield from chestx_ray14.read(first, where)
        return
    rows = []
    for table, split in tables.items():
        for row in read_rows(table, where.section, where.finding_names or KNOWN):
            row.split = row.split or split
            rows.append(row)
    if not rows:
        return
    folder = where.image_folder if where.images else first.parent.resolve()
    if rows[0].listed is not None:
        for name, group in by_image(rows, folder).items():
            yield _record(name, group, where.section)
        return
    groups, spare = by_accession(rows, folder)
    for name, group in groups.items():
        record = _record(name, group, where.section)
        problem = None if record.images else "no DICOM image has its accession number"
        yield dataclasses.replace(record, problem=problem)
    for name in spare:
        problem = "no row has its accession number"
        yield Record(id=name, patient=name, images={}, report=None, problem=problem)


def _record(name: str, rows: Sequence[Row], section: str) -> Record:
    patient, split, report = (_agreed(name, rows, c) for c in ("patient", "split", "report"))
    impression = _agreed(name, rows, "impression")
    text = " ".join(one_section(report, section, impression).split())
    personal = {value for row in rows for value in row.personal}
    if section == "both":  # apart, so that no heading goes with a sentence that is dropped
        text = with_headings(*(scrub(each, personal) for each in split_headed(text)))
    else:
        text = text and scrub(text, personal)
    cells = dict.fromkeys(cell for row in rows for cell in row.indications)
    indication = " ".join(map(indication_cell, cells)).strip() or cut_indication(report)
    boxes = _boxes(rows)
    labels = rows[0].labels
    if len(rows) > 1 or boxes:  # a finding is present if any view shows it
        said = [pair for row in rows for pair in (row.labels or {}).items()]
        said += [(finding, True) for drawn in boxes.values() for finding in drawn]
        labels = dict(said) | {finding: True for finding, present in said if present} or labels
    return Record(
        id=name,
        patient=patient or f"of study {plain_number(name)}",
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


def _boxes(rows: Sequence[Row]) -> dict[Path, dict[str, tuple[Box, ...]]]:
    boxes: dict[Path, dict[str, tuple[Box, ...]]] = {}
    for row in rows:
        if row.boxes and row.image and row.image.is_file():
            own = boxes.setdefault(row.image, {})
            for finding, cell in row.boxes.items():
                try:
                    own[finding] = (*own.get(finding, ()), *read_boxes(cell, row.image))
                except InputError as error:
                    raise InputError(f"{row.table}, line {row.line}: {error}") from error
    return boxes


def _agreed(study: str, rows: Sequence[Row], column: str) -> str:
    """The one value that a study's rows give. Blank cells, as under a merged one, agree."""
    filled = [(row, value) for row in rows if (value := getattr(row, column))]
    for row, value in filled[1:]:
        first, expected = filled[0]
        if value == expected or (column in ("report", "impression") and _same(first, row, column)):
            continue
        raise InputError(
            f"{row.table}, lines {first.line} and {row.line}: study {study} has more than one "
            f"{column}"
        )
    return filled[0][1] if filled else ""


def _same(one: Row, other: Row, column: str) -> bool:
    """Whether two texts are copies of one report, which may have been anonymised apart."""
    if all(row.image and chexpert.PLACE.search(row.image.as_posix()) for row in (one, other)):
        return one.image != other.image  # CheXpert Plus invents other words for each copy

    def words(row: Row) -> list[str]:
        text = scrub(" ".join(getattr(row, column).split()), row.personal).replace(REMOVED, "")
        return re.findall(r"[^\W_]+", text.casefold())

    return words(one) == words(other)


DATASET = Dataset(name="custom", records=read, private=True, needs_reports=False)
