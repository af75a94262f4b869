"""Finds a dataset by its name, or recognises it by its files."""

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

from cxr_jax.base.messages import InputError
from cxr_jax.data.datasets import chestx_ray14, iu_xray, mimic_cxr, phantoms
from cxr_jax.data.datasets.archives import opened
from cxr_jax.data.datasets.custom import studies as custom
from cxr_jax.data.datasets.dataset import Dataset, Source
from cxr_jax.data.study import Collection, Study
from cxr_jax.data.xray.files import walk
from cxr_jax.findings.names import own_name

DATASETS = {m.DATASET.name: m.DATASET for m in (iu_xray, mimic_cxr, chestx_ray14, custom, phantoms)}
_SIGNS = {  # the files that each of these is known by
    "mimic_cxr": re.compile(r"mimic-cxr-.*-split\.csv(\.gz)?"),
    "iu_xray": re.compile(r"nlmcxr_.*|indiana_.*\.csv(\.gz)?|(cxr)?\d+\.xml|.*annotation.*\.json"),
}


def get_dataset(name: str) -> Dataset:
    """Returns the dataset of that name."""
    if name not in DATASETS:
        raise InputError(f"There is no dataset {name!r}. Choose from {', '.join(DATASETS)}.")
    return DATASETS[name]


class Found(NamedTuple):
    """The studies of a source, and what kind of source it turned out to be."""

    kind: str  # a dataset's name, chestx_ray14, chexpert, or labels for a table with no reports
    collection: Collection
    equalized: bool  # whether its image files are histogram-equalised


def read_any(where: Source, finding_names: Sequence[str]) -> Found:
    """Reads any source, with its labels and boxes for `finding_names`, under those names."""
    if (kind := custom.layout(where.path)) == "custom":
        files = [file.name.lower() for file in walk(opened(where.path))]  # a table is its own walk
        kind = next((name for name in _SIGNS if any(map(_SIGNS[name].fullmatch, files))), kind)
    dataset = DATASETS[kind if kind in _SIGNS else "custom"]
    names = {name: own_name(name) for name in finding_names}
    collection = dataset.read(dataclasses.replace(where, findings=",".join(names.values())))

    def as_asked(study: Study) -> Study:
        own = study.labels or {}
        labels = {name: own[key] for name, key in names.items() if key in own}
        boxes = {name: study.boxes[key] for name, key in names.items() if key in study.boxes}
        return dataclasses.replace(study, labels=labels or None, boxes=boxes)

    if names:
        collection.studies[:] = map(as_asked, collection.studies)
    if kind == "custom" and not any(study.report for study in collection.studies):
        kind = "labels"
    return Found(kind, collection, dataset.equalized)
