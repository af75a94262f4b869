"""Reads NIH's ChestX-ray14, which has frontal images, labels, a few boxes and no reports."""

import functools
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from cxr_jax.base.console import warn
from cxr_jax.base.errors import InputError
from cxr_jax.data.datasets.archives import first_member, is_archive, opened, unpack
from cxr_jax.data.datasets.custom_rows import ALIASES
from cxr_jax.data.datasets.dataset import IMAGE_SUFFIXES, Dataset, Record, Source
from cxr_jax.data.splits import patient_key
from cxr_jax.data.study import Box
from cxr_jax.data.tables.formats import naming, read_text
from cxr_jax.data.tables.rows import iter_table
from cxr_jax.data.xray.files import walk
from cxr_jax.findings.names import counts_for, is_same

TABLE = "Data_Entry_2017*.csv"
LABELS = (
    *("Atelectasis", "Cardiomegaly", "Consolidation", "Edema", "Effusion", "Emphysema"),
    *("Fibrosis", "Hernia", "Infiltration", "Mass", "Nodule", "Pleural_Thickening"),
    *("Pneumonia", "Pneumothorax"),
)
FINDINGS = tuple(label.lower() for label in LABELS)
SIDE = 1024  # pixels: the boxes are drawn at this size, whatever size the files are
_ARCHIVE = re.compile(r"images_\d+\.(tar\.gz|tgz|tar|zip)")
_BOX_COLUMNS = ("Bbox [x", "y", "w", "h]")


def find_table(path: Path) -> Path | None:
    """Returns the table of labels, if `path` is that, its folder or one of the twelve archives."""
    if path.is_dir() or _ARCHIVE.fullmatch(path.name):
        return max((path if path.is_dir() else path.parent).glob(TABLE), default=None)
    return path if path.match(TABLE) else None


def read_benchmark(where: Source) -> Iterator[Record]:
    """Lists the studies with NIH's own 14 labels, unless others are asked for."""
    if not (table := find_table(where.path) or find_table(opened(where.path))):
        raise InputError(f"{where.path}: there is no {TABLE} here. Name ChestX-ray14's folder.")
    records = list(read(table, where, where.finding_names or FINDINGS))
    if not any(record.split for record in records):
        warn(
            f"{table.parent}: test_list.txt is missing, or does not divide the images that are "
            "here. The split is therefore not the official one, nor its scores the benchmark's."
        )
    return iter(records)


def read(table: Path, where: Source, asked: Sequence[str]) -> Iterator[Record]:
    """Lists the table's rows. Images may be absent, since the collection comes in twelve parts."""
    files = _find_images(where.image_folder if where.images else table.parent)
    # Among NIH's own 14 labels a mass is no nodule, though it counts for the group of that name.
    means = is_same if set(asked) == set(FINDINGS) else counts_for
    if not (names := [name for name in asked if any(means(name, x) for x in LABELS)]):
        raise InputError(
            f"{table}: it labels none of {', '.join(asked)}. Choose from {', '.join(FINDINGS)}."
        )
    boxes, splits = _read_boxes(table.parent, names, means), _read_splits(table.parent, files)

    @functools.cache  # so that 112,120 studies share a few hundred dicts
    def labels(cell: str) -> dict[str, bool]:
        return {name: any(means(name, x) for x in cell.split("|")) for name in names}

    seen = set()
    columns = ("image", "finding labels", "patient"), ("view", "sex", "age")
    for line, row in iter_table(table, *columns, aliases=ALIASES, ids=("patient",)):
        stem = _stem(row["image"])
        if stem in seen or not (row["patient"] and row["finding labels"]):
            fault = "repeats an image" if stem in seen else "has no patient or no labels"
            raise InputError(f"{table}, line {line}: the row {fault}. Download the table again.")
        seen.add(stem)
        file = files.get(stem)
        yield Record(
            id=stem,
            patient=sys.intern(f"nih-{patient_key(row['patient'])}"),
            images={file: row.get("view", "")} if file else {},
            report="",
            labels=labels(row["finding labels"]),
            boxes={file: boxes[stem]} if file and stem in boxes else None,
            split=splits.get(stem),
            sex=row.get("sex", ""),
            age=sys.intern(row.get("age", "")),
            problem=None if file else "its image is not in the folder",
        )


def _stem(name: str) -> str:
    return name.rpartition("/")[2].partition(".")[0]


def _find_images(folder: Path) -> dict[str, Path]:
    """Returns the images by id. An archive is unpacked unless its images lie in the folder."""

    def images(files: Sequence[Path]) -> dict[str, Path]:
        return {_stem(f.name): f for f in files if f.suffix.lower() in IMAGE_SUFFIXES}

    loose = list(walk(folder))
    found = images(loose)
    for file in loose:
        packed = _ARCHIVE.fullmatch(file.name) and is_archive(file)
        if packed and _stem(first_member(file)) not in found:
            found |= images(list(walk(unpack(file))))
    return found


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
    if not listed:
        return {}
    test = listed["test"] if "test" in listed else files.keys() - listed["train"]
    train = listed.get("train", files.keys()) - test
    return dict.fromkeys(train, "train") | dict.fromkeys(test, "test") if train and test else {}


DATASET = Dataset(
    name="chestx_ray14",
    licence="Open, with credit to the NIH Clinical Center and Wang et al., 2017",
    records=read_benchmark,
    finding_names=FINDINGS,
    needs_reports=False,
)
