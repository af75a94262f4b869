"""Finds the tables of CheXpert and CheXpert Plus, which are then read as a user's own are."""

import re
from pathlib import Path

from cxr_jax.data.datasets.archives import opened

PLACE = re.compile(
    r"(?:^|/)(?P<patient>patient\d+)/(?P<study>study\d+)/view\d+_(?P<view>frontal|lateral)\.\w+$"
)
_TABLES = {"train.csv": "train", "valid.csv": "val"}
_FIRST_BATCH = "CheXpert*batch 1*"  # it has the tables, and the other three have the images


def find_tables(path: Path) -> dict[Path, str]:
    """Returns the tables of either collection, each with the split that its name stands for."""
    folder = opened(path)
    if plus := [*folder.glob("*chexpert_plus*.csv"), *folder.glob("*chexpert_plus*.csv.gz")]:
        return {max(plus): ""}
    homes = [folder, *folder.glob(f"{_FIRST_BATCH}/"), *folder.glob(f"{_FIRST_BATCH}/*/")]
    tables = {home / name: split for home in homes for name, split in _TABLES.items()}
    return {t: tables[t] for t in tables if t.is_file() and b"Frontal/Lateral" in t.read_bytes()}


def download_folder(table: Path) -> Path:
    """Returns a table's folder, or the one that holds all four batches if it lies in the first."""
    batches = [folder for folder in table.parents[:2] if folder.match(_FIRST_BATCH)]
    return (batches[-1] if batches else table).parent
