"""Reads IU X-Ray in the layouts of Open-i, Kaggle and R2Gen. Each report is one patient."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from cxr_jax.base.messages import InputError
from cxr_jax.data.datasets import r2gen
from cxr_jax.data.datasets.archives import download_and_unpack, is_archive, unpack
from cxr_jax.data.datasets.dataset import IMAGE_SUFFIXES, Dataset, Source
from cxr_jax.data.study import Study
from cxr_jax.data.tables.cells import or_blank
from cxr_jax.data.tables.formats import naming
from cxr_jax.data.tables.rows import Row, iter_table, refuse_repeats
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


def read(where: Source) -> Iterator[Study]:
    """Lists the studies of a folder, an archive or an annotation file, or else downloads them."""
    if where.source and where.path.suffix.lower() == ".json":
        return r2gen.read(where.path, where.section)
    folder, files = _unpacked(where.path) if where.source else _downloaded()

    def named(pattern: str) -> list[Path]:
        return [path for path in files if re.fullmatch(pattern, path.name, re.IGNORECASE)]

    tables = named(r"indiana_projections\.csv(\.gz)?")[:1]
    projections = [row for table in tables for row in _kaggle_rows(table, "filename", "projection")]
    if xml_files := named(r"(CXR)?\d+\.xml"):
        reports = [_open_i_study(path, where) for path in {p.name: p for p in xml_files}.values()]
    elif projections and (tables := named(r"indiana_reports\.csv(\.gz)?")):
        reports = list(_kaggle_studies(tables[0], projections, where))
    elif annotations := named(r".*annotation.*\.json"):
        return r2gen.read(annotations[0], where.section)
    else:
        raise InputError(
            f"{folder}: there are no IU X-Ray reports here. Name a folder with {ARCHIVES[0]}, with "
            "both indiana_reports.csv and indiana_projections.csv, or with annotation.json."
        )
    with naming(folder):
        refuse_repeats(study.id for study in reports)
    images = {_key(path.name): path for path in files if path.suffix.lower() in IMAGE_SUFFIXES}
    if not images:
        raise InputError(f"{folder}: it has reports but no images. Add {ARCHIVES[1]}.")
    views = {_key(row["filename"]): row["projection"] for row in projections}

    def located(study: Study) -> Study:
        listed = {_key(path.name): (folder / path).with_suffix(".png") for path in study.images}
        paths = tuple(images.get(key, path) for key, path in listed.items())
        return replace(study, images=paths, positions=tuple(views.get(key, "") for key in listed))

    return map(located, reports)


def _unpacked(source: Path) -> tuple[Path, list[Path]]:
    """Returns the data's folder and its files. One of Open-i's archives has the other beside it."""
    if is_archive(source) and not _is_open_i_archive(source):
        source = unpack(source)
    files = list(walk(folder := source if source.is_dir() else source.parent))
    return folder, files + [
        file for p in files if _is_open_i_archive(p) for file in walk(unpack(p))
    ]


def _downloaded() -> tuple[Path, list[Path]]:
    base = (os.environ.get(MIRROR_VARIABLE) or OPEN_I).rstrip("/")
    try:
        folders = [download_and_unpack(f"{base}/{name}") for name in ARCHIVES]
    except InputError as error:
        raise InputError(
            f"{error}. Run again to carry on, or put {' and '.join(ARCHIVES)} in a folder and "
            f"set --config.data.source=FOLDER, or name a mirror in {MIRROR_VARIABLE}."
        ) from error
    return folders[0], [file for folder in folders for file in walk(folder)]


def _open_i_study(path: Path, where: Source) -> Study:
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: not valid XML ({error}). Download it again.") from error
    if (uid := root.find("uId[@id]")) is None:
        raise InputError(f"{path}: it has no uId, so it is not an Open-i report. Move it away.")
    row = {text.get("Label", "").lower(): text.text or "" for text in root.iter("AbstractText")}
    row["MeSH"] = ";".join(term.text or "" for term in root.iterfind("MeSH/major"))
    images = [image.attrib["id"] for image in root.iterfind("parentImage[@id]")]
    return _study(uid.attrib["id"], row, images, where)


def _kaggle_studies(table: Path, projections: Iterable[Row], where: Source) -> Iterator[Study]:
    images: dict[str, list[str]] = {}
    for row in projections:
        images.setdefault(row["uid"], []).append(row["filename"])
    for row in _kaggle_rows(table, "MeSH", "findings", "impression"):
        yield _study(f"CXR{row['uid']}", row, images.get(row["uid"], []), where)


def _kaggle_rows(table: Path, *columns: str) -> Iterator[Row]:
    for line, row in iter_table(table, ("uid", *columns), ("indication",), ids=("uid",)):
        if not re.fullmatch("[0-9]+", row["uid"]):
            raise InputError(f"{table}, line {line}: the uid {row['uid']!r} is not a number")
        yield {name: or_blank(cell) for name, cell in row.items()}


def _study(id_: str, row: Row, images: Sequence[str], where: Source) -> Study:
    return Study(
        id=id_,
        patient=id_,
        images=tuple(map(Path, images)),
        report=section_text(row.get("findings", ""), row.get("impression", ""), where.section),
        labels=mesh_labels(row["MeSH"].split(";"), where.finding_names),
        indication=or_blank(row.get("indication", "").strip()),
    )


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
