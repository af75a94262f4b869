"""The datasets, by name."""

from cxr_jax.base.errors import InputError
from cxr_jax.data.datasets import custom, iu_xray, mimic_cxr, phantoms
from cxr_jax.data.datasets.dataset import Dataset

DATASETS = {m.DATASET.name: m.DATASET for m in (iu_xray, mimic_cxr, custom, phantoms)}


def get_dataset(name: str) -> Dataset:
    if name not in DATASETS:
        raise InputError(f"unknown dataset {name!r}; choose from {', '.join(DATASETS)}")
    return DATASETS[name]
