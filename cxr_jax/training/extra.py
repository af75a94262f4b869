"""Loads the further sources of `data.extra`, each with its own split by patient."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cxr_jax.base.messages import InputError, say
from cxr_jax.base.storage import fingerprint, read_json
from cxr_jax.config import extra_sources
from cxr_jax.data.datasets.dataset import Source
from cxr_jax.data.datasets.registry import read_any
from cxr_jax.data.splits import Parts, patient_key, split_studies
from cxr_jax.data.study import UNNAMED
from cxr_jax.experiment import Setup
from cxr_jax.pipeline.corpus import Corpus, make_corpus
from cxr_jax.pipeline.part import Part, join
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.formats import FORMAT_VERSION
from cxr_jax.store.seen import identities
from cxr_jax.training.corpus import preparer

FILE = "extra.json"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Extra:
    """A further source of labels."""

    name: str
    kind: str
    train: Part
    test: Part

    def record(self) -> dict[str, Any]:
        """Returns its split, and enough to notice other data."""
        parts = {"train": self.train, "test": self.test}
        ids = {name: [study.id for study in part.studies] for name, part in parts.items()}
        contents = [(x.keys, [(s.report, s.labels) for s in x.studies]) for x in parts.values()]
        return {"split_hash": fingerprint(ids, contents)[:8], **ids}


def load_extras(setup: Setup, home: Corpus, names: Sequence[str], run: RunFolder) -> list[Extra]:
    """Returns the sources. None trains on a patient or a picture that another holds out."""
    data, extras = setup.config.data, list[Extra]()
    stored = read_json(run.path / FILE) if data.extra and run.has_begun else {}
    # An earlier release may have read the same files otherwise, so its own split holds.
    is_old = stored and run.header()["format_version"] < FORMAT_VERSION
    for source in extra_sources(data.extra):
        name = Path(source).name
        name += f"-{len(extras) + 1}" * any(name == each.name for each in extras)
        say(f"Further source {name}:")
        where = Source(
            source=source, section=data.section, one_study_per_patient=data.one_study_per_patient
        )
        found = read_any(where, names)
        splits, left_out = split_studies(
            found.collection.studies, split_file=None, seed=data.split_seed
        )
        splits, dropped = _boxes_train(splits), found.collection.dropped + left_out
        corpus = make_corpus(splits, dropped, preparer(setup, found.equalized, splits["test"]))
        # The classifier is calibrated by cross-validation, so it needs no validation part.
        train, test = join([corpus.train, corpus.val]), corpus.test
        if is_old and name in stored:
            whole = join([train, test])
            row = {study.id: index for index, study in enumerate(whole.studies)}
            train, test = (
                whole.select([row[x] for x in stored[name][side] if x in row])
                for side in ("train", "test")
            )
        elif not data.test_extra:
            train, test = join([train, test]), test.select([])
        own = {
            "train": apart_from(train, [home.val, home.test, *(each.test for each in extras)]),
            "test": apart_from(test, [home.train, home.val, *(each.train for each in extras)]),
        }
        if shared := len(train) + len(test) - sum(map(len, own.values())):
            say(f"  {shared:,}: share a patient's id or a picture with another source's other side")
        if not len(own["train"]):
            raise InputError(f"{source}: all of its patients are held out by another source")
        extras.append(Extra(name=name, kind=found.kind, **own))
    if stored and (
        records(extras).keys() != stored.keys() if is_old else records(extras) != stored
    ):
        raise InputError(
            f"{run.path}: the studies of data.extra are not those of {FILE}. Restore the data "
            "that the run began with, or choose another --workdir."
        )
    return extras


def records(extras: Sequence[Extra]) -> dict[str, Any]:
    return {extra.name: extra.record() for extra in extras}


def _boxes_train(splits: Parts) -> Parts:
    """Moves patients with boxes into training, since ChestX-ray14 has its few in the test part.

    The locator is measured by cross-validation, so it needs no test part.
    """
    boxed = {patient_key(study.patient) for study in splits["test"] if study.boxes}
    moved = [study for study in splits["test"] if patient_key(study.patient) in boxed]
    kept = [study for study in splits["test"] if patient_key(study.patient) not in boxed]
    if len(moved) > len(kept):  # where most studies have boxes, they are not scarce
        return splits
    return splits | {"train": splits["train"] + moved, "test": kept}


def apart_from(part: Part, others: Sequence[Part]) -> Part:
    """Returns the studies that share no patient and no picture with the other parts."""

    def names(patient: str, keys: Sequence[str]) -> list[str]:
        return [*keys] if patient.startswith(UNNAMED) else [patient_key(patient), *keys]

    taken = {name for study in identities(*others) for name in names(*study)}
    return part.select([i for i, x in enumerate(identities(part)) if taken.isdisjoint(names(*x))])
