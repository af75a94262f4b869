"""Reads any supported dataset into `Study` records."""

from pathlib import Path

from cxr_jax.data.sources import custom, iu_xray, mimic_cxr, synthetic
from cxr_jax.data.sources.records import SECTIONS, collect
from cxr_jax.data.study import Collection
from cxr_jax.errors import InputError

_READERS = {"iu_xray": iu_xray.read, "mimic_cxr": mimic_cxr.read, "custom": custom.read}
DATASETS = (*_READERS, "phantoms")


def read_source(
    dataset: str, source: str | None, section: str = "findings", *, phantoms: int = 0
) -> Collection:
    """The usable studies of a folder, archive or table, sorted by id."""
    if dataset not in DATASETS:
        raise InputError(f"unknown dataset {dataset!r}; choose from {', '.join(DATASETS)}")
    if section not in SECTIONS:
        raise InputError(f"unknown section {section!r}; choose from {', '.join(SECTIONS)}")
    if dataset == "phantoms":
        return collect(synthetic.read(phantoms), "phantoms")
    if not source and dataset == "iu_xray":
        return collect(iu_xray.download(section), "Open-i")
    if not source:
        raise InputError(f"{dataset} cannot be downloaded: set --config.data.source=PATH")
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{source}: no such file or folder (data.source)")
    return collect(_READERS[dataset](path.parent.resolve() / path.name, section), source)
