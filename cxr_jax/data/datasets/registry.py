"""Lists the datasets that a config can name."""

from cxr_jax.base.errors import InputError
from cxr_jax.data.datasets import chestx_ray14, custom, iu_xray, mimic_cxr, phantoms
from cxr_jax.data.datasets.dataset import Dataset

DATASETS = {m.DATASET.name: m.DATASET for m in (iu_xray, mimic_cxr, chestx_ray14, custom, phantoms)}


def get_dataset(name: str) -> Dataset:
    """Returns the dataset of that name."""
    if name not in DATASETS:
        raise InputError(f"There is no dataset {name!r}. Choose from {', '.join(DATASETS)}.")
    return DATASETS[name]
