"""What CheXpert and CheXpert Plus leave to their paths: `patient7/study2/view1_frontal.jpg`."""

import functools
import os
import re
from pathlib import Path

from cxr_jax.data.tables.rows import open_table
from cxr_jax.data.tables.text_files import naming

PLACE = re.compile(
    r"(?:^|/)(?P<patient>patient\d+)/(?P<study>study\d+)/view\d+_(?P<view>frontal|lateral)\.\w+$"
)
MAX_DEPTH = 4  # of a patient's folder: png_chexpert_plus_chunk_0/PNG/train/patient7


def find_tables(folder: Path) -> dict[Path, str]:
    """The tables of either collection, each with the split that its name gives to its rows."""
    if plus := [*folder.glob("*chexpert_plus*.csv"), *folder.glob("*chexpert_plus*.csv.gz")]:
        return {max(plus): ""}
    tables = {folder / "train.csv": "train", folder / "valid.csv": "val"}
    return {table: split for table, split in tables.items() if _is_original(table)}


class ImageFinder:
    """The tables say `train/.../view1_frontal.jpg`, whatever was downloaded and wherever to."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find(self, listed: Path, place: re.Match[str]) -> Path:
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
