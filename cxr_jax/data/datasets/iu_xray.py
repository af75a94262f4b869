"""Reads IU X-Ray in the layouts of Open-i, Kaggle and R2Gen. Each report is one patient."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from cxr_jax.base.errors import InputError
from cxr_jax.data.datasets import r2gen
from cxr_jax.data.datasets.archives import download_and_unpack, is_archive, unpack
from cxr_jax.data.datasets.dataset import IMAGE_SUFFIXES, Dataset, Source
from cxr_jax.data.study import Study
from cxr_jax.data.tables.cells import or_blank
from cxr_jax.data.tables.rows import iter_table
from cxr_jax.data.xray.files import walk
from cxr_jax.findings.names import GROUPS
from cxr_jax.text.sections import section_text

# A term is a heading and its qualifiers, as in "Opacity/lung/base/left". `^` asks for the heading.
_TERMS = {
    "cardiomegaly": r"^cardiomegaly|^cardiac shadow.*(enlarged|borderline)",
    "opacity": r"^(opacity|airspace disease|infiltrate|consolidation|pneumonia)",
    "atelectasis": r"^pulmonary atelectasis",
    "effusion": r"^pleural effusion",
    "edema": r"^pulmonary (edema|congestion)",
    "emphysema": r"emphysema|chronic obstructive|^lung/.*hyperdistention",
    "low_volume": r"^lung/.*hypoinflation",
    "nodule": r"granuloma|nodule|\bmass\b|^calcinosis.*(lung|lymph nodes)",
    "degenerative": r"degenerative|spondylosis|osteophyte",
    "aorta": r"^(aorta|atherosclerosis)",
    "device": r"device|^(catheters|tube\b|surgical instruments|stents)",
    "pneumothorax": r"^(hydro|hemo)?pneumothorax",
    "pleural_thickening": r"^thickening/.*pleura",
    "fracture": r"fracture",
}
OPEN_I = "https://openi.nlm.nih.gov/imgs/collections"
MIRROR_VARIABLE = "CXR_JAX_OPENI_URL"
ARCHIVES = ("NLMCXR_reports.tgz", "NLMCXR_png.tgz")


def mesh_labels(major_terms: Iterable[str], names: Sequence[str] = ()) -> dict[str, bool]:
    """Returns whether a term belongs to each group, and to each of `names` that MeSH codes."""
    terms = [term.strip().lower() for term in major_terms]
    return {
        name: any(re.search(pattern, term) for term in terms)
        for name, pattern in _TERMS.items()
        if name in GROUPS or name in names
    }


class _Report(NamedTuple):
    id: str
    findings: str
    impression: str
    indication: str
    mesh: list[str]
    images: list[str]


def download(where: Source) -> Iterator[Study]:
    """Lists the studies of Open-i's archives, which it downloads into the cache."""
    base = (os.environ.get(MIRROR_VARIABLE) or OPEN_I).rstrip("/")
    try:
        folders = [download_and_unpack(f"{base}/{name}") for name in ARCHIVES]
    except InputError as error:
        raise InputError(
            f"{error}. Run again to carry on, or put {' and '.join(ARCHIVES)} in a folder and "
            f"set --config.data.source=FOLDER, or name a mirror in {MIRROR_VARIABLE}"
        ) from error
    return _read_files([file for folder in folders for file in walk(folder)], folders[0], where)


def read(where: Source) -> Iterator[Study]:
    """Lists the studies of a folder, an archive or an annotation file."""
    if not where.source:
        return download(where)
    source = where.path
    if source.suffix.lower() == ".json":
        return r2gen.read(source, where.section)
    if is_archive(source) and not _is_open_i_archive(source):
        source = unpack(source)
    # One of Open-i's archives or Kaggle's tables is half of the data: the rest lies beside it.
    folder = source if source.is_dir() else source.parent
    files = list(walk(folder))
    files += [file for path in files if _is_open_i_archive(path) for file in walk(unpack(path))]
    return _read_files(files, folder, where)


def _read_files(files: Sequence[Path], folder: Path, where: Source) -> Iterator[Study]:
    def named(pattern: str) -> list[Path]:
        return [path for path in files if re.fullmatch(pattern, path.name, re.IGNORECASE)]

    projections = [
        row
        for path in named(r"indiana_projections\.csv(\.gz)?")[:1]
        for row in _kaggle_rows(path, "filename", "projection")
    ]
    if xml_files := named(r"(CXR)?\d+\.xml"):
        reports = map(_open_i_report, {path.name: path for path in xml_files}.values())
        return _studies(reports, files, projections, folder, where)
    if tables := named(r"indiana_reports\.csv(\.gz)?"):
        if not projections:
            raise InputError(
                f"{folder}: indiana_projections.csv, which lists the images, is missing or empty. "
                "Put it beside indiana_reports.csv."
            )
        return _studies(_kaggle_reports(tables[0], projections), files, projections, folder, where)
    if annotations := named(r".*annotation.*\.json"):
        return r2gen.read(annotations[0], where.section)
    raise InputError(
        f"{folder}: there are no IU X-Ray reports here. Name a folder with Open-i's {ARCHIVES[0]} "
        "or its XML files, Kaggle's indiana_reports.csv, or R2Gen's annotation.json."
    )


def _studies(
    reports: Iterable[_Report],
    files: Sequence[Path],
    projections: Sequence[dict[str, str]],
    folder: Path,
    where: Source,
) -> Iterator[Study]:
    images = {_key(path.name): path for path in files if path.suffix.lower() in IMAGE_SUFFIXES}
    if not images:
        raise InputError(f"{folder}: it has reports but no images. Add {ARCHIVES[1]}.")
    views = {_key(row["filename"]): row["projection"] for row in projections}
    seen, names = set(), where.finding_names
    for report in reports:
        if report.id in seen:
            raise InputError(f"{folder}: it has two reports for {report.id}. Remove one.")
        seen.add(report.id)
        # Open-i lists an image without its suffix.
        listed = {_key(name): (folder / name).with_suffix(".png") for name in report.images}
        yield Study(
            id=report.id,
            patient=report.id,
            images=tuple(images.get(key, path) for key, path in listed.items()),
            positions=tuple(views.get(key, "") for key in listed),
            report=section_text(report.findings, report.impression, where.section),
            labels=mesh_labels(report.mesh, names),
            indication=report.indication,
        )


def _open_i_report(path: Path) -> _Report:
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: not valid XML ({error}). Download it again.") from error
    if (uid := root.find("uId[@id]")) is None:
        raise InputError(f"{path}: it has no uId, so it is not an Open-i report. Move it away.")
    return _Report(
        id=uid.attrib["id"],
        findings=root.findtext(".//AbstractText[@Label='FINDINGS']", ""),
        impression=root.findtext(".//AbstractText[@Label='IMPRESSION']", ""),
        indication=or_blank(root.findtext(".//AbstractText[@Label='INDICATION']", "").strip()),
        mesh=[term.text for term in root.iterfind("MeSH/major") if term.text],
        images=[image.attrib["id"] for image in root.iterfind("parentImage[@id]")],
    )


def _kaggle_reports(table: Path, projections: Sequence[dict[str, str]]) -> Iterator[_Report]:
    images: dict[str, list[str]] = {}
    for row in projections:
        images.setdefault(row["uid"], []).append(row["filename"])
    for row in _kaggle_rows(table, "MeSH", "findings", "impression"):
        yield _Report(
            id=f"CXR{row['uid']}",
            findings=row["findings"],
            impression=row["impression"],
            indication=row.get("indication", ""),
            mesh=row["MeSH"].split(";"),
            images=images.get(row["uid"], []),
        )


def _kaggle_rows(table: Path, *columns: str) -> Iterator[dict[str, str]]:
    for line, row in iter_table(table, ("uid", *columns), ("indication",), ids=("uid",)):
        if not re.fullmatch("[0-9]+", row["uid"]):
            raise InputError(f"{table}, line {line}: the uid {row['uid']!r} is not a number")
        yield {name: or_blank(cell) for name, cell in row.items()}


def _key(image_name: str) -> str:
    """Returns one key for Open-i's CXR2_IM-0652-1001.png and Kaggle's 2_IM-0652-1001.dcm.png."""
    stem = image_name.lower().partition(".")[0].removeprefix("cxr")
    return stem.replace("1_1_", "1_") if stem.startswith("1_1_") else stem  # Open-i's CXR1_1_IM-...


def _is_open_i_archive(path: Path) -> bool:
    return path.name.lower().startswith(("nlmcxr_reports", "nlmcxr_png")) and is_archive(path)


DATASET = Dataset(
    name="iu_xray",
    licence="CC BY-NC-ND 4.0 (Demner-Fushman et al., 2016; Open-i)",
    list_studies=read,
    protocol_limits={"report": {"min_count": 3}},
    resplit_under=("paper",),  # the paper drew its own splits
)
