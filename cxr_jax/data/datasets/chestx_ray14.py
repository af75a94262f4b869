"""ChestX-ray14 (NIH): frontal images with labels, a few boxes and no reports."""

import functools
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from cxr_jax.base.errors import InputError
from cxr_jax.data.datasets.archives import first_member, is_archive, unpack
from cxr_jax.data.datasets.custom_rows import ALIASES
from cxr_jax.data.datasets.dataset import Source
from cxr_jax.data.datasets.records import Record
from cxr_jax.data.splits import patient_key
from cxr_jax.data.study import Box
from cxr_jax.data.tables.rows import iter_table
from cxr_jax.data.tables.text_files import naming, read_text
from cxr_jax.data.xray.files import walk
from cxr_jax.findings.names import KNOWN, counts_for

TABLE = "Data_Entry_2017*.csv"
LABELS = (
    *("Atelectasis", "Cardiomegaly", "Consolidation", "Edema", "Effusion", "Emphysema"),
    *("Fibrosis", "Hernia", "Infiltration", "Mass", "Nodule", "Pleural_Thickening"),
    *("Pneumonia", "Pneumothorax"),
)
SIDE = 1024  # pixels: the boxes are drawn at this size, whatever size the files are
_ARCHIVE = re.compile(r"images_\d+\.(tar\.gz|tgz|tar|zip)")
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".dcm")
_BOX_COLUMNS = ("Bbox [x", "y", "w", "h]")


def find_table(path: Path) -> Path | None:
    """The table of labels, if `path` is that table, its folder, or one of the twelve archives."""
    if path.is_dir() or _ARCHIVE.fullmatch(path.name):
        return max((path if path.is_dir() else path.parent).glob(TABLE), default=None)
    return path if path.match(TABLE) else None


def read(table: Path, where: Source) -> Iterator[Record]:
    """Only the images that are there, since the collection comes in twelve parts."""
    files = _find_images(where.image_folder if where.images else table.parent)
    asked = where.finding_names or KNOWN
    if not (names := [name for name in asked if any(counts_for(name, x) for x in LABELS)]):
        raise InputError(
            f"{table}: labels none of {', '.join(asked)}; it has {', '.join(LABELS).lower()}"
        )
    boxes, splits = _read_boxes(table.parent, names), _read_splits(table.parent, files)

    @functools.cache  # so that 112,120 studies share a few hundred dicts
    def labels(cell: str) -> dict[str, bool]:
        return {name: any(counts_for(name, x) for x in cell.split("|")) for name in names}

    seen = set()
    columns = ("image", "finding labels", "patient"), ("view", "sex", "age")
    for line, row in iter_table(table, *columns, aliases=ALIASES, ids=("patient",)):
        stem = _stem(row["image"])
        if stem in seen or not (row["patient"] and row["finding labels"]):
            fault = "repeats an image" if stem in seen else "has no patient or no labels"
            raise InputError(f"{table}, line {line}: {fault}")
        seen.add(stem)
        file = files.get(stem)
        yield Record(
            id=stem,
            patient=sys.intern(f"nih-{patient_key(row['patient']) or 0}"),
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
    """An archive is unpacked into the cache, unless its images already lie in the folder."""

    def images(files: Sequence[Path]) -> dict[str, Path]:
        return {_stem(f.name): f for f in files if f.suffix.lower() in _IMAGE_SUFFIXES}

    loose = list(walk(folder))
    found = images(loose)
    for file in loose:
        packed = _ARCHIVE.fullmatch(file.name) and is_archive(file)
        if packed and _stem(first_member(file)) not in found:
            found |= images(list(walk(unpack(file))))
    return found


def _read_boxes(folder: Path, names: Sequence[str]) -> dict[str, dict[str, tuple[Box, ...]]]:
    boxes: dict[str, dict[str, tuple[Box, ...]]] = {}
    for table in sorted(folder.glob("BBox_List_2017*.csv"))[-1:]:
        for line, row in iter_table(table, ("Image Index", "Finding Label", *_BOX_COLUMNS)):
            try:
                x, y, w, h = (float(row[c].replace(",", ".")) / SIDE for c in _BOX_COLUMNS)
            except ValueError as error:
                raise InputError(f"{table}, line {line}: the box is not four numbers") from error
            box = Box(max(x, 0.0), max(y, 0.0), min(x + w, 1.0), min(y + h, 1.0))
            for name in names:
                if counts_for(name, row["Finding Label"]):
                    own = boxes.setdefault(_stem(row["Image Index"]), {})
                    own[name] = (*own.get(name, ()), box)
    return boxes


def _read_splits(folder: Path, files: Mapping[str, Path]) -> dict[str, str]:
    """The official split, if some of the images that are here fall on each side of it."""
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
