"""Reads NIH's ChestX-ray14, which has frontal images, labels, a few boxes and no reports."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from cxr_jax.base.messages import InputError, warn
from cxr_jax.data.datasets.archives import first_member, opened, unpack
from cxr_jax.data.datasets.dataset import IMAGE_SUFFIXES, Dataset, Listed, Source
from cxr_jax.data.splits import patient_key
from cxr_jax.data.study import Box, Study
from cxr_jax.data.tables.formats import naming, read_text
from cxr_jax.data.tables.rows import iter_table
from cxr_jax.data.xray.files import walk
from cxr_jax.findings.names import counts_for, is_same

TABLE = "Data_Entry_2017*.csv"
FINDINGS = (
    *("atelectasis", "cardiomegaly", "consolidation", "edema", "effusion", "emphysema"),
    *("fibrosis", "hernia", "infiltration", "mass", "nodule", "pleural_thickening"),
    *("pneumonia", "pneumothorax"),
)
SIDE = 1024  # pixels: the boxes are drawn at this size, whatever size the files are
_ARCHIVE = re.compile(r"images_\d+\.(tar\.gz|tgz|tar|zip)")
_SEX = {"Patient Sex": ["Patient Gender"]}
_BOX_COLUMNS = ("Bbox [x", "y", "w", "h]")


def find_table(path: Path) -> Path | None:
    """Returns the table of labels, if `path` is that, holds it, or is an archive beside it."""
    if path.match(TABLE):
        return path
    folders = [path.parent] if _ARCHIVE.fullmatch(path.name) else [path, opened(path)]
    return max((table for folder in folders for table in folder.glob(TABLE)), default=None)


def read_benchmark(where: Source) -> Iterator[Listed]:
    """Lists the studies with NIH's own 14 labels, unless others are asked for."""
    if not (table := find_table(where.path)):
        raise InputError(f"{where.path}: there is no {TABLE} here. Name ChestX-ray14's folder.")
    listed = list(read(table, where, where.finding_names or FINDINGS))
    if not any(study.split for study in listed if isinstance(study, Study)):
        warn(
            f"{table.parent}: test_list.txt is missing, or does not divide the images that are "
            "here. The split is therefore not the official one, nor its scores the benchmark's."
        )
    return iter(listed)


def read(table: Path, where: Source, asked: Sequence[str]) -> Iterator[Listed]:
    """Lists the table's rows. Images may be absent, since the collection comes in twelve parts."""
    files = _find_images(where.image_folder(table.parent))
    # Among NIH's own 14 labels a mass is no nodule, though it counts for the group of that name.
    means = is_same if set(asked) == set(FINDINGS) else counts_for
    if not (names := [name for name in asked if any(means(name, x) for x in FINDINGS)]):
        raise InputError(f"{table}: it labels only {', '.join(FINDINGS)}. Ask for one of those.")
    boxes, splits = _read_boxes(table.parent, names, means), _read_splits(table.parent, files)

    @functools.cache  # so that 112,120 studies share a few hundred dicts
    def labels(cell: str) -> dict[str, bool]:
        return {name: any(means(name, x) for x in cell.split("|")) for name in names}

    seen = set()
    needed = "Image Index", "Finding Labels", "Patient ID"
    others = "View Position", "Patient Sex", "Patient Age"
    for line, row in iter_table(table, needed, others, _SEX, ids=["Patient ID"]):
        if (stem := _stem(row["Image Index"])) in seen or not all(row[name] for name in needed):
            fault = "repeats an image" if stem in seen else "has no patient or no labels"
            raise InputError(f"{table}, line {line}: the row {fault}. Download the table again.")
        seen.add(stem)
        if stem not in files:
            yield "its image is not in the folder"
            continue
        yield Study(
            id=stem,
            patient=f"nih-{patient_key(row['Patient ID'])}",
            images=(files[stem],),
            positions=(row.get("View Position", ""),),
            report="",
            labels=labels(row["Finding Labels"]),
            boxes=boxes.get(stem, {}),
            split=splits.get(stem),
            sex=row.get("Patient Sex", ""),
            age=row.get("Patient Age", ""),
        )


def _stem(name: str) -> str:
    return name.rpartition("/")[2].partition(".")[0]


def _find_images(folder: Path) -> dict[str, Path]:
    """Returns the images by id. An archive is unpacked unless its images lie in the folder."""
    files = list(walk(folder))
    loose = {_stem(file.name) for file in files}
    for archive in [file for file in files if _ARCHIVE.fullmatch(file.name)]:
        if _stem(first_member(archive)) not in loose:
            files += walk(unpack(archive))
    return {_stem(file.name): file for file in files if file.suffix.lower() in IMAGE_SUFFIXES}


def _read_boxes(
    folder: Path, names: Sequence[str], means: Callable[[str, str], bool]
) -> dict[str, dict[str, tuple[Box, ...]]]:
    boxes: dict[str, dict[str, tuple[Box, ...]]] = {}
    for table in sorted(folder.glob("BBox_List_2017*.csv"))[-1:]:
        for line, row in iter_table(table, ("Image Index", "Finding Label", *_BOX_COLUMNS)):
            try:
                x, y, w, h = (float(row[c].replace(",", ".")) / SIDE for c in _BOX_COLUMNS)
            except ValueError as error:
                raise InputError(f"{table}, line {line}: the box is not four numbers") from error
            box = Box(max(x, 0.0), max(y, 0.0), min(x + w, 1.0), min(y + h, 1.0))
            for name in names:
                if means(name, row["Finding Label"].replace("Infiltrate", "Infiltration")):
                    own = boxes.setdefault(_stem(row["Image Index"]), {})
                    own[name] = (*own.get(name, ()), box)
    return boxes


def _read_splits(folder: Path, files: Mapping[str, Path]) -> dict[str, str]:
    """Returns the official split, if some of the images that are here fall on each side of it."""
    listed = {}
    for split, name in ("train", "train_val_list.txt"), ("test", "test_list.txt"):
        if (path := folder / name).is_file():
            with naming(path):
                listed[split] = set(map(_stem, read_text(path).split())) & files.keys()
    test = listed.get("test", files.keys() - listed.get("train", files))
    train = listed.get("train", files.keys()) - test
    return dict.fromkeys(train, "train") | dict.fromkeys(test, "test") if train and test else {}


DATASET = Dataset(
    name="chestx_ray14",
    licence="Open, with credit to the NIH Clinical Center and Wang et al., 2017",
    list_studies=read_benchmark,
    finding_names=FINDINGS,
    needs_reports=False,
)
