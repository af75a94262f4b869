"""Reads, splits and encodes the data that a config names, and gives studies their context."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cxr_jax.base.messages import InputError, say, warn
from cxr_jax.config import extra_sources
from cxr_jax.data.context import prior_rows, warn_of_unknown_order
from cxr_jax.data.datasets import chexpert
from cxr_jax.data.datasets.dataset import Source
from cxr_jax.data.splits import Parts, by_stored_id, split_fold, split_studies
from cxr_jax.data.study import Study
from cxr_jax.data.xray.pixels import RAD_DINO
from cxr_jax.encoders.images import Images
from cxr_jax.encoders.weights import RAD_DINO_WEIGHTS
from cxr_jax.experiment import Experiment, Setup, pick
from cxr_jax.pipeline.corpus import Corpus, Prepare, make_corpus
from cxr_jax.pipeline.part import Background, Part
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.formats import FORMAT_VERSION

_MIMIC = "MIMIC-CXR's training split"
# What RAD-DINO was pretrained on, by the images' paths, which a user's own table keeps too.
_SEEN = {
    "all of ChestX-ray14": re.compile(r"/\d{8}_\d{3}\.\w+$"),
    "CheXpert": chexpert.PLACE,
    _MIMIC: re.compile(r"/p\d{8}/s\d{8}/"),
}


def read_splits(setup: Setup) -> tuple[Parts, Counter[str]]:
    """Returns the studies of each part, and how many others were dropped, by reason."""
    data = setup.config.data
    collection = setup.dataset.read(pick(Source, data))
    studies, dropped = collection.studies, collection.dropped
    if not setup.has_classifier:  # a decoder can learn nothing from labels alone
        studies = [study for study in studies if study.report]
        dropped += Counter({"labels but no report": len(collection.studies) - len(studies)})
        if not studies:
            raise InputError(
                f"{data.source}: has no reports, which {setup.config.system} needs. "
                "To learn from labels, use --config=FILE:grounded"
            )
    if data.folds:
        return split_fold(studies, data.folds, data.fold, data.split_seed), dropped
    splits, left_out = split_studies(
        studies,
        split_file=Path(data.split_file) if data.split_file else None,
        seed=data.split_seed,
        use_official=data.protocol not in setup.dataset.resplit_under,
    )
    return splits, dropped + left_out


def load_corpus(setup: Setup, run: RunFolder) -> Corpus:
    """Returns the run's own data. If the run has begun, that must be what it began with."""
    for source in extra_sources(setup.config.data.extra):  # before hours of encoding
        if not Path(source).exists():
            raise InputError(
                f"{source}: no such file or folder. Name it with --config.data.extra=FOLDER; "
                "configs/iu_xray_nih.py says how to get ChestX-ray14"
            )
    if run.has_begun and run.header()["format_version"] < FORMAT_VERSION:
        return _as_first_read(setup, run)
    splits, dropped = read_splits(setup)
    corpus = make_corpus(splits, dropped, preparer(setup, tested=splits["test"]))
    if run.has_begun and corpus.records() != run.split():
        raise InputError(
            f"{run.path}: the studies, reports or images are not those of split.json. Restore the "
            "data that the run began with, or choose another --workdir."
        )
    return corpus


def preparer(setup: Setup, equalize: bool | None = None, tested: Sequence[Study] = ()) -> Prepare:
    """Returns a function that encodes studies. Unless some are named, all are to be `tested`."""
    preparation = setup.preparation
    if equalize is not None:
        preparation = dataclasses.replace(preparation, equalize=equalize)

    def read(studies: Sequence[Study]) -> Any:
        from cxr_jax.pipeline.prepare import prepare  # a bad setting need not wait for TensorFlow

        warn_if_seen(setup, tested or studies)
        keep_pixels = bool(tested and setup.config.data.augment)
        return prepare(studies, preparation, setup.encoder, setup.dtype, keep_pixels)

    return read


def warn_if_seen(setup: Setup, studies: Sequence[Study]) -> None:
    """Warns if the encoder was pretrained on studies that are to be tested."""
    encoder = setup.config.encoder
    if RAD_DINO_WEIGHTS in encoder.weights or encoder.preparation == RAD_DINO:
        for dataset, pattern in _SEEN.items():
            risky = (s for s in studies if not (dataset == _MIMIC and s.split == "test"))
            if any(pattern.search(path.as_posix()) for s in risky for path in s.images[:1]):
                warn(f"RAD-DINO was pretrained on {dataset}, so these images may not be new to it")


def with_reports(part: Part) -> Part:
    return part.select([row for row, study in enumerate(part.studies) if study.report])


def labelled_findings(studies: Sequence[Study]) -> set[str]:
    return {name for study in studies for name in study.labels or ()}


def with_context(experiment: Experiment, part: Part) -> Part:
    """Adds what `data.context` asks for. No prior study comes from another side of the split."""
    if not experiment.context:
        return part
    rows = prior_rows(part.studies) if "prior" in experiment.context else []
    pairs = [(s.id, row) for s, row in zip(part.studies, rows, strict=False) if row is not None]
    reports = {id_: part.studies[row].report for id_, row in pairs}

    def attach(images: Images, studies: Sequence[Study], priors: Images | None) -> Images:
        earlier = [reports.get(study.id, "") for study in studies]
        return experiment.with_context(images, [s.indication for s in studies], earlier, priors)

    keys = {id_: part.keys[row] for id_, row in pairs}
    return dataclasses.replace(part, background=Background(keys, attach))


def check_context(setup: Setup, train: Sequence[Study]) -> None:
    """Refuses a kind of context that no training study has, since it could not be learnt."""
    for kind in setup.context:
        if kind == "prior":
            warn_of_unknown_order(train)
            count = sum(row is not None for row in prior_rows(train))
        else:
            count = sum(bool(study.indication) for study in train)
        if not count:
            need = "a patient with two reported studies, and their dates or order"
            raise InputError(
                f"{setup.config.data.source or setup.dataset.name}: no training study has "
                + (f"a prior, which takes {need}" if kind == "prior" else "an indication")
                + " (data.context)"
            )
        say(f"Training studies that have their {kind}: {count:,} of {len(train):,}")


def _as_first_read(setup: Setup, run: RunFolder) -> Corpus:
    """Returns the data as split.json has it, since an earlier release read it otherwise."""
    collection = setup.dataset.read(pick(Source, setup.config.data))
    found, stored = by_stored_id(collection.studies), run.split()
    as_stored: Parts = {name: [] for name in stored}
    differs = False
    for name, entries in stored.items():
        for entry in entries:
            if study := found.get(entry["id"]):  # one that is now unusable can only leave training
                fields = {key: entry[key] for key in ("id", "patient", "report", "labels")}
                as_stored[name].append(dataclasses.replace(study, **fields))
                differs |= as_stored[name][-1] != study
            elif name == "test":
                raise InputError(f"{run.path}: test study {entry['id']} is not in the data")
    corpus = make_corpus(
        as_stored, collection.dropped, preparer(setup, tested=as_stored["test"]), keep_twins=True
    )
    if differs or corpus.records() != stored:
        warn(
            f"{run.path}: the data now reads otherwise than when an earlier release made this run. "
            "Its studies, reports and labels are taken from split.json."
        )
    return corpus
