"""Reads MIMIC-CXR-JPG as PhysioNet ships it, or in R2Gen's layout.

Its `-chexpert.csv` labels the impression, so it is no truth for the findings, and is not read.
"""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from cxr_jax.base.messages import InputError, progress, warn
from cxr_jax.data.datasets import r2gen
from cxr_jax.data.datasets.archives import is_archive, unpack
from cxr_jax.data.datasets.dataset import Dataset, Listed, Source
from cxr_jax.data.splits import split_name
from cxr_jax.data.study import Order, Study
from cxr_jax.data.tables.cells import read_dates
from cxr_jax.data.tables.rows import iter_table
from cxr_jax.findings.names import OBSERVATIONS
from cxr_jax.text.sections import indication_in, parse_sections, section_text

REPORTS = "mimic-cxr-reports"
_IDS = ("study_id", "subject_id")

Listing = dict[str, tuple[str, list[str]]]  # a study's folder -> its split and its images' names


def read(where: Source) -> Iterator[Listed]:
    """Lists the studies of a folder, an archive or an annotation file."""
    source, section = where.path, where.section
    if source.suffix.lower() == ".json":
        return r2gen.read(source, section)
    if is_archive(source):
        source = unpack(source)
    folder = source if source.is_dir() else source.parent
    for depth in ("", "*/", "*/*/"):  # a download nests it: mimic-cxr-jpg/2.0.0/
        if split_table := _table(folder, "split", depth):
            return _read_official(split_table, section)
        if annotation := min(folder.glob(f"{depth}*annotation*.json"), default=None):
            return r2gen.read(annotation, section)
    raise InputError(
        f"{folder}: this is not MIMIC-CXR-JPG. Name a folder with mimic-cxr-2.0.0-split.csv.gz "
        "beside files/, or with R2Gen's annotation.json."
    )


def _read_official(split_table: Path, section: str) -> Iterator[Listed]:
    root, listing = split_table.parent, _read_listing(split_table)
    reports = _find_reports(root, listing)
    views, orders = _read_metadata(root)
    for place, (split, images) in progress(listing.items(), "reading reports"):
        *_, patient, study = place.split("/")
        if not (file := reports / f"{place}.txt").is_file():
            yield "report file missing"
            continue
        text = file.read_text(encoding="utf-8-sig", errors="replace")
        yield Study(
            id=study,
            patient=patient,
            images=tuple(root / f"{place}/{name}.jpg" for name in images),
            positions=tuple(views.get(name, "") for name in images),
            report=section_text(*parse_sections(text), section),
            split=split,
            indication=indication_in(text),
            order=min(filter(None, map(orders.get, images)), default=()),  # ids say nothing of it
        )


def _table(folder: Path, name: str, depth: str = "") -> Path | None:
    tables = folder.glob(f"{depth}mimic-cxr-*-{name}.*")
    return min((p for p in tables if p.name.lower().endswith((".csv", ".csv.gz"))), default=None)


def _read_listing(table: Path) -> Listing:
    listing: Listing = {}
    for line, row in iter_table(table, ("dicom_id", *_IDS, "split"), ids=_IDS):
        if odd := [name for name in _IDS if not re.fullmatch("[0-9]+", row[name])]:
            raise InputError(f"{table}, line {line}: {odd[0]} {row[odd[0]]!r} is not a number")
        if not (split := split_name(row["split"])):
            raise InputError(f"{table}, line {line}: unknown split {row['split']!r}")
        place = f"files/p{row['subject_id'][:2]}/p{row['subject_id']}/s{row['study_id']}"
        first, images = listing.setdefault(place, (split, []))
        if first != split:
            raise InputError(f"{table}, line {line}: the study is in both {first} and {split}")
        images.append(row["dicom_id"])
    if not listing:
        raise InputError(f"{table}: it lists no study. Download it again.")
    return listing


def _find_reports(root: Path, listing: Listing) -> Path:
    """Returns the folder whose files/ holds the reports."""
    folders = [root, root / REPORTS, root.parent / REPORTS, *root.glob("../../mimic-cxr/*/")]
    archives = (unpack(path) for f in folders if (path := f / f"{REPORTS}.zip").is_file())
    for folder in itertools.chain(folders, archives):
        if (folder / "files").is_dir() and any((folder / f"{x}.txt").is_file() for x in listing):
            return folder
    raise InputError(
        f"{root}: the reports are missing. They are a separate download: take {REPORTS}.zip from "
        "PhysioNet's MIMIC-CXR (not MIMIC-CXR-JPG) and put it in this folder"
    )


def _read_metadata(root: Path) -> tuple[dict[str, str], dict[str, Order]]:
    """Returns each image's view, and when it was taken."""
    if not (table := _table(root, "metadata")):
        warn(f"{root}: the metadata is missing, so views are chosen by file name.")
        return {}, {}
    views, dates = {}, {}
    for _, row in iter_table(table, ("dicom_id", "ViewPosition"), ("StudyDate", "StudyTime")):
        views[row["dicom_id"]] = row["ViewPosition"]
        dates[row["dicom_id"]] = row.get("StudyDate", ""), row.get("StudyTime", "")
    return views, dict(zip(dates, read_dates(list(dates.values())), strict=True))


DATASET = Dataset(
    name="mimic_cxr",
    licence="Credentialed: PhysioNet's data use agreement",
    list_studies=read,
    finding_names=OBSERVATIONS,
    equalized=True,
    protocol_limits={
        "report": {"min_count": 10, "max_tokens": 150},
        "paper": {"min_count": 10},
        "r2gen": {"min_count": 10, "max_tokens": 99, "wrapped": True},
    },
)
