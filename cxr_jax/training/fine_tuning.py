"""Starts a run from another's model, as `train.init_from` asks."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from cxr_jax.base.messages import InputError
from cxr_jax.base.storage import flatten
from cxr_jax.config import PRETRAINED, override
from cxr_jax.data.datasets.registry import get_dataset
from cxr_jax.data.tables.rows import listing
from cxr_jax.experiment import Experiment
from cxr_jax.findings.names import FURTHER, own_name, parse_findings
from cxr_jax.models.backbone import Variables
from cxr_jax.models.weights import Weights
from cxr_jax.pipeline.part import Part
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.formats.words import NOTE, private_words
from cxr_jax.store.hub import local_folder
from cxr_jax.store.seen import Seen, identities, read_seen, were_seen
from cxr_jax.text.vocabulary import Vocabulary

_TUNING = "encoder.finetune_blocks", "encoder.lora_rank"
# These may differ between the two runs.
_FREE = (*PRETRAINED, "model.dropout", "model.remat", *_TUNING)


def inherit(config: ConfigDict, overrides: Mapping[str, Any], folder: RunFolder) -> ConfigDict:
    """Returns the config with its overrides, and with the first run's model and encoder."""
    source = overrides.get("train.init_from", config.train.init_from)
    if not source:
        return override(config, overrides)
    # A run that has begun has inherited them already, and the first run may be gone.
    run = folder if folder.has_begun else RunFolder(local_folder(source))
    experiment = run.experiment({}, ())
    first = experiment.config
    if first.system != config.system:
        raise InputError(f"{source}: is a {first.system} model. Use --config=FILE:{first.system}.")
    inherited = _architecture(first)
    inherited["data.equalize"] = first.data.equalize or config.data.equalize
    inherited |= {key: config[key] for key in _TUNING if config[key]}
    settings = inherited | dict(overrides)
    # The new data is asked for the first run's findings too.
    asked, names = settings.get("data.findings", config.data.findings), experiment.finding_names
    usual = get_dataset(config.data.dataset).finding_names
    if folder.has_begun:
        settings["data.findings"] = first.data.findings
    elif asked or not set(names) <= {*usual, *FURTHER}:
        if any(own_name(name) != name for name in names):
            raise InputError(f"{source}: has CheXpert's observations, and takes no other findings")
        settings["data.findings"] = ",".join(dict.fromkeys([*names, *parse_findings(asked)]))
    return override(config, settings)


@dataclasses.dataclass(frozen=True)
class FirstRun:
    """The run or export that `train.init_from` names."""

    folder: RunFolder
    experiment: Experiment

    @classmethod
    def needed_by(cls, config: ConfigDict, run: RunFolder) -> "FirstRun | None":
        """Returns it, unless the run has a checkpoint or a model of its own to start from."""
        has_learnt = run.history() or run.model_file.exists()
        return cls.of(config) if config.train.init_from and not has_learnt else None

    @classmethod
    def of(cls, config: ConfigDict) -> "FirstRun":
        """Opens it, and refuses a config that its weights would not fit."""
        folder = RunFolder(local_folder(config.train.init_from))
        first, now = _architecture(folder.experiment({}, ()).config), _architecture(config)
        fixed = [key for key in now if key not in _FREE and not key.endswith("_tokens")]
        if changed := [key for key in fixed if now[key] != first.get(key)]:
            raise InputError(
                f"{changed[0]} must stay {first.get(changed[0])!r}, as in {folder.path}"
            )
        blocks, rank = _TUNING
        if (first[blocks] or first[rank]) and (
            now[rank] != first[rank]
            or now[blocks] < first[blocks]
            or (now[rank] and now[blocks] != first[blocks])
        ):
            raise InputError(
                f"{folder.path}: was tuned with {blocks}={first[blocks]} and {rank}={first[rank]}, "
                "and these settings would lose some of what it learnt. Leave them unset."
            )
        weights = {key: now[key] for key in PRETRAINED if key in now}
        return cls(folder, folder.experiment(weights, allowed=PRETRAINED))

    @property
    def finding_names(self) -> tuple[str, ...]:
        return self.experiment.finding_names

    @functools.cached_property
    def weights(self) -> Weights:
        return self.folder.weights(self.experiment)

    @functools.cached_property
    def lineage(self) -> list[Seen]:
        return read_seen(self.folder)

    def notes(self) -> dict[str, Any]:
        """Returns a note for the new run's header, which keeps private words out of exports."""
        words = private_words(self.experiment, self.folder)
        return {NOTE: words} if words else {}

    def extend(self, experiment: Experiment, test: Part) -> Experiment:
        """Adds the first run's words and sentences. They keep their ids, and new ones follow."""
        self._refuse_seen(test)
        if not experiment.has_decoder:
            return experiment
        words = dict.fromkeys((*self.experiment.vocabulary.words, *experiment.vocabulary.words))
        wording, earlier = dict(experiment.wording or {}), self.experiment.wording or {}
        if "benchmark" in wording:
            old, stock = earlier.get("benchmark", {}), wording["benchmark"].items()
            wording["benchmark"] = {k: [*dict([*old.get(k, ()), *x]).items()] for k, x in stock}
        if "pieces" in wording:
            wording["pieces"] = [*dict.fromkeys([*earlier.get("pieces", ()), *wording["pieces"]])]
        return dataclasses.replace(
            experiment,
            vocabulary=Vocabulary(words),
            wording=wording or None,
            own_vocabulary=experiment.vocabulary,
        )

    def variables(self, fresh: Variables) -> Variables:
        """Returns the first run's variables, with fresh numbers for whatever is new."""
        params = flatten_dict(jax.tree.map(np.array, fresh["params"]))
        for name, old in flatten_dict(self.weights.variables["params"]).items():
            if name in params:  # the new run may have no decoder
                params[name][tuple(map(slice, old.shape))] = old
        constants = fresh["constants"] | self.weights.variables["constants"]
        return {"params": unflatten_dict(params), "constants": constants}

    def unseen(self, part: Part) -> Part:
        """Returns the studies whose patient and pictures are new to the first model."""
        return part.select(
            np.flatnonzero(np.logical_not(were_seen(self.lineage, identities(part))))
        )

    def _refuse_seen(self, test: Part) -> None:
        ids = (study.id for study in test.studies)
        if seen := list(itertools.compress(ids, were_seen(self.lineage, identities(test)))):
            raise InputError(
                f"{self.folder.path}: was trained on the patient or the picture of {len(seen):,} "
                f"of the new test studies ({listing(seen, 3)}). Test on other patients or, if two "
                "hospitals only share their numbering, give the patients' ids a prefix."
            )


def _architecture(config: ConfigDict) -> dict[str, Any]:
    sections = {section: config[section].to_dict() for section in ("model", "encoder")}
    return dict(flatten(sections)) | {"classifier.features": config.classifier.features}
