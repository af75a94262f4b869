"""Finds the tables and the images of CheXpert and CheXpert Plus, however they were unpacked."""

import functools
import os
import re
from pathlib import Path

from cxr_jax.data.tables.formats import naming
from cxr_jax.data.tables.rows import open_table

PLACE = re.compile(
    r"(?:^|/)(?P<patient>patient\d+)/(?P<study>study\d+)/view\d+_(?P<view>frontal|lateral)\.\w+$"
)
MAX_DEPTH = 4  # of a patient's folder: png_chexpert_plus_chunk_0/PNG/train/patient7
_TABLES = {"train.csv": "train", "valid.csv": "val"}
_FIRST_BATCH = (
    "CheXpert*batch 1*"  # it has the tables, and the other three have the training images
)


def find_tables(folder: Path) -> dict[Path, str]:
    """Returns the tables of either collection, each with the split that its name stands for."""
    if plus := [*folder.glob("*chexpert_plus*.csv"), *folder.glob("*chexpert_plus*.csv.gz")]:
        return {max(plus): ""}
    homes = [folder, *folder.glob(f"{_FIRST_BATCH}/"), *folder.glob(f"{_FIRST_BATCH}/*/")]
    tables = {home / name: split for home in homes for name, split in _TABLES.items()}
    return {table: split for table, split in tables.items() if _is_original(table)}


def download_folder(table: Path) -> Path:
    """Returns a table's folder, or the one that holds all four batches if it lies in the first."""
    batches = [folder for folder in table.parents[:2] if folder.match(_FIRST_BATCH)]
    return (batches[-1] if batches else table).parent


class ImageFinder:
    """Finds `patient7/study2/view1_frontal.jpg` in any subfolder, and with any suffix."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find(self, listed: Path, place: re.Match[str]) -> Path:
        """Returns the file for a listed path that PLACE matches, or that path if there is none."""
        if listed.is_file():
            return listed
        homes = (home / place["study"] for home in self._patients.get(place["patient"], ()))
        folders = [listed.parent, *homes]
        suffixes = (listed.suffix, ".png", ".dcm", ".jpg")
        files = (folder / (listed.stem + suffix) for suffix in suffixes for folder in folders)
        return next((file for file in files if file.is_file()), listed)

    @functools.cached_property
    def _patients(self) -> dict[str, list[Path]]:
        homes: dict[str, list[Path]] = {}
        for parent, folders, _ in os.walk(self.folder, followlinks=True):
            patients = {name for name in folders if re.fullmatch(r"patient\d+", name)}
            for name in patients:
                homes.setdefault(name, []).append(Path(parent, name))
            deeper = len(Path(parent).relative_to(self.folder).parts) < MAX_DEPTH
            folders[:] = sorted(set(folders) - patients) if deeper else []
        return homes


def _is_original(table: Path) -> bool:
    if not table.is_file():
        return False
    with naming(table):
        return len(open_table(table, (), ("Path", "Frontal/Lateral"))[1]) == 2
