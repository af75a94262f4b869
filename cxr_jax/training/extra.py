"""The further sources of `data.extra`, each with its own split by patient and its preparation."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cxr_jax.base.console import say
from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import fingerprint, read_json
from cxr_jax.config import extra_sources
from cxr_jax.data.datasets.dataset import Source
from cxr_jax.data.datasets.registry import read_any
from cxr_jax.data.splits import Parts, patient_key, split_studies
from cxr_jax.experiment import Setup
from cxr_jax.pipeline.corpus import Corpus, make_corpus
from cxr_jax.pipeline.part import Part
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.seen import UNNAMED, identities
from cxr_jax.training.corpus import preparer

FILE = "extra.json"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Extra:
    name: str
    kind: str
    train: Part
    test: Part

    def record(self) -> dict[str, Any]:
        """Its split, and enough to notice other data."""
        parts = {"train": self.train, "test": self.test}
        ids = {name: [study.id for study in part.studies] for name, part in parts.items()}
        contents = [(x.keys, [(s.report, s.labels) for s in x.studies]) for x in parts.values()]
        return {"split_hash": fingerprint(ids, contents)[:8], **ids}


def load_extras(setup: Setup, home: Corpus, names: Sequence[str], run: RunFolder) -> list[Extra]:
    """No source trains on a patient or a picture that another holds out."""
    extras: list[Extra] = []
    for source in extra_sources(setup.config.data.extra):
        name = Path(source).name
        name += f"-{len(extras) + 1}" * any(name == each.name for each in extras)
        say(f"Further source {name}:")
        found = read_any(Source(source=source, section=setup.config.data.section), names)
        splits, left_out = split_studies(
            found.collection.studies, split_file=None, seed=setup.config.data.split_seed
        )
        dropped = found.collection.dropped + left_out
        corpus = make_corpus(_boxes_train(splits), dropped, preparer(setup, found.equalized))
        # The classifier is calibrated by cross-validation, so it needs no validation part.
        train = dataclasses.replace(
            corpus.train,
            studies=[*corpus.train.studies, *corpus.val.studies],
            keys=[*corpus.train.keys, *corpus.val.keys],
        )
        own = {
            "train": _without(train, [home.val, home.test, *(each.test for each in extras)]),
            "test": _without(corpus.test, [home.train, home.val, *(each.train for each in extras)]),
        }
        if shared := len(train) + len(corpus.test) - sum(map(len, own.values())):
            say(f"  {shared:,}: share a patient's id or a picture with another source's other side")
        if not len(own["train"]):
            raise InputError(f"{source}: all of its patients are held out by another source")
        extras.append(Extra(name=name, kind=found.kind, **own))
    if extras and run.has_begun and records(extras) != read_json(run.path / FILE):
        raise InputError(f"{run.path}: the studies of data.extra are not those of {FILE}")
    return extras


def records(extras: Sequence[Extra]) -> dict[str, Any]:
    return {extra.name: extra.record() for extra in extras}


def _boxes_train(splits: Parts) -> Parts:
    """Boxes are scarce, and ChestX-ray14 has all of its own in the test part.

    The locator is measured by cross-validation, so their patients can all train.
    """
    boxed = {patient_key(study.patient) for study in splits["test"] if study.boxes}
    moved = [study for study in splits["test"] if patient_key(study.patient) in boxed]
    kept = [study for study in splits["test"] if patient_key(study.patient) not in boxed]
    if len(moved) > len(kept):  # where most studies have boxes, they are not scarce
        return splits
    return splits | {"train": splits["train"] + moved, "test": kept}


def _without(part: Part, others: Sequence[Part]) -> Part:
    def names(patient: str, keys: Sequence[str]) -> list[str]:
        return [*keys] if patient.startswith(UNNAMED) else [patient_key(patient), *keys]

    taken = {name for study in identities(*others) for name in names(*study)}
    return part.select([i for i, x in enumerate(identities(part)) if taken.isdisjoint(names(*x))])
