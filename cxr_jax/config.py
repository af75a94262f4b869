"""The config of an experiment: its defaults, its file, and overrides from the command line."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from absl import flags
from flax.traverse_util import unflatten_dict
from ml_collections import ConfigDict
from ml_collections.config_dict import FieldReference, placeholder

from cxr_jax.base import plugins
from cxr_jax.base.errors import InputError, suggestion
from cxr_jax.base.shipped import CONFIG_FOLDERS, shipped_configs
from cxr_jax.base.storage import flatten
from cxr_jax.data.datasets.registry import get_dataset
from cxr_jax.data.xray.pixels import PREPARATIONS, RAD_DINO, STANDARD
from cxr_jax.encoders.encoder import JOIN, default_weights, native_size, split_weights
from cxr_jax.encoders.weights import RAD_DINO_WEIGHTS, RANDOM
from cxr_jax.findings.sensitivity import parse_shares
from cxr_jax.models.decoders import DEFAULT_SYSTEM, get_system

CONTEXTS = ("indication", "prior")
DATA_PATHS = ("data.source", "data.images", "data.split_file")
# What a trained model may be told of its pretrained weights: where they are, and how to hold them.
PRETRAINED = ("encoder.weights", "model.weights", "model.shard")
_PATHS = (*DATA_PATHS, "model.weights", "train.init_from")
_FIXED = ("system", "data.dataset")  # other defaults follow from these
_AT_LEAST_ONE = (
    "batch_size",
    "beam_size",
    "width",
    "layers",
    "heads",
    "min_length",
    "zones",
    "visits",
    "emphasis",
    "attention_width",
    "accumulate",
    "self_critical_group",
    "rank",
    "grid",
    "max_tokens",
    "finding_tokens",
)
_AT_MOST_1024 = ("beam_size", "samples", "self_critical_group", "rank", "grid")
_BELOW_ONE = ("dropout", "view_dropout", "image_dropout", "average_decay")
_POSITIVE = ("learning_rate", "clip_norm", "temperature")
_PARSERS: dict[type, flags.ArgumentParser] = {
    bool: flags.BooleanParser(),
    int: flags.IntegerParser(),
    float: flags.FloatParser(),
}
_CHOICES = {
    "train.select": ("val_loss", "val_bleu_4", "val_rouge_l", "val_cider", "val_finding_f1"),
    "train.schedule": ("constant", "cosine"),
    "classifier.features": ("cells", "vectors", ""),
    "encoder.preparation": (*PREPARATIONS, ""),
    "decode.style": ("careful", "benchmark"),
}

LARGEST_INTEGER = 2**63 - 1


def base_config(dataset: str, system: str = DEFAULT_SYSTEM) -> ConfigDict:
    """The paper's experiment, changed as the system asks. docs/configuration.md has the keys."""
    config = ConfigDict(
        {
            "system": system,
            "seed": 0,
            "precision": "auto",
            "data": {
                "dataset": dataset,
                "source": placeholder(str),
                "images": placeholder(str),
                "extra": "",
                "findings": "",
                "labeler": "rules",
                "protocol": "report",
                "section": "findings",
                "context": "",
                "split_file": placeholder(str),
                "split_seed": 0,
                "folds": 0,
                "fold": 0,
                "phantoms": 0,
                "visits": 1,
                "one_study_per_patient": False,
                "augment": "",
                "equalize": get_dataset(dataset).equalized,
            },
            "encoder": {
                "name": "vgg16",
                "weights": "",
                "image_size": 0,
                "finetune_blocks": 0,
                "lora_rank": 0,
                "final_pool": True,
                "fc7": False,
                "layers": "",
                "preparation": "",
                "zones": 1,
            },
            "classifier": {"features": "", "epochs": 3, "batch_size": 32, "learning_rate": 1e-4},
            "model": get_system(system).decoder.options(),
            "train": {
                "init_from": placeholder(str),
                "epochs": 15,
                "early_stop": 0,
                "checkpoint_minutes": 5.0,
                "batch_size": 64,
                "accumulate": 1,
                "learning_rate": 1e-3,
                "schedule": "constant",
                "encoder_rate_scale": 0.1,
                "warmup_steps": 0,
                "weight_decay": 0.0,
                "clip_norm": 5.0,
                "average_decay": 0.0,
                "view_dropout": 0.0,
                "image_dropout": 0.0,
                "select": "val_bleu_4",
                "self_critical_epochs": 0,
                "self_critical_rate_scale": 0.1,
                "self_critical_group": 1,
                "cider_reward": 1.0,
                "finding_reward": 0.0,
                "rewards": "",
            },
            "decode": {
                "style": "benchmark",
                "beam_size": 1,
                "length_penalty": 1.0,
                "min_length": 1,
                "no_repeat_ngram": 0,
                "guidance": 0.0,
                "samples": 0,
                "temperature": 0.9,
                "edits": 8,
                "candidates": 24,
                "emphasis": 3,
                "finding_weight": 0.15,
                "sensitivity": FieldReference(0.5, object),  # or text, for each finding
                "batch_size": 64,
                **_own_decode_keys(get_system(system).generator),
            },
        }
    ).lock()
    config.update_from_flattened_dict(get_system(system).settings)
    return config


def _own_decode_keys(generator: Any) -> dict[str, Any]:
    fields = dataclasses.fields(generator.OPTIONS) if generator else ()
    return {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}


def load_config(spec: str) -> tuple[ConfigDict, str]:
    """The config of `FILE[:SYSTEM]` or `NAME[:SYSTEM]`, and a name for its run."""
    file, colon, system = spec.rpartition(":")
    if not colon or system.endswith(".py"):
        file, system = spec, ""
    candidates = [Path(file), *(folder / f"{file}.py" for folder in CONFIG_FOLDERS)]
    path = next((path for path in candidates if path.is_file()), None)
    if path is None:
        raise InputError(
            f"{file}: no such config file. The shipped ones: {', '.join(shipped_configs())}"
        )
    config = plugins.guarded(
        path, lambda: plugins.run_file(path).get_config(*filter(None, [system]))
    )
    if not isinstance(config, ConfigDict):
        raise InputError(f"{path}: get_config must return what base_config does")
    return config, "-".join(filter(None, [path.stem, system]))


def override(config: ConfigDict, overrides: Mapping[str, str]) -> ConfigDict:
    """A checked copy with the values of `--config.KEY=VALUE`, and with absolute paths."""
    values = dict(flatten(config.to_dict()))
    for key, text in overrides.items():
        if key in _FIXED:
            raise InputError(f"--config.{key}: choose it with --config=FILE:SYSTEM")
        if key not in values:
            section = key.partition(".")[0]
            near = [name for name in values if name.startswith(f"{section}.")] or values
            guess = suggestion(key, values)
            raise InputError(f"--config.{key}: no such key.{guess} There are: {', '.join(near)}")
        values[key] = _parse(key, text, type(values[key]))
    for key, value in values.items():
        _check(key, value, get_system(values["system"]).decoder.options())
    values["data.context"] = _context(values["data.context"])
    if "prior" in values["data.context"]:  # a consensus leaves out every comparison
        if values["decode.samples"] and "decode.samples" in overrides:
            raise InputError(
                "decode.samples leaves out comparisons, which data.context=prior is for"
            )
        values["decode.samples"] = 0
    _check_together(values)
    values |= {key: _absolute(values[key]) for key in _PATHS if values.get(key)}
    values["data.extra"] = ",".join(map(_absolute, extra_sources(values["data.extra"])))
    labeler, colon, file = values["data.labeler"].partition(":")
    values["data.labeler"] = labeler + colon + _absolute(file)
    values |= _follow_encoder(values)
    return ConfigDict({"model": {}} | unflatten_dict(values, sep="."))


def extra_sources(setting: str) -> list[str]:
    """Those of `data.extra`. A lone source may have a comma in its name."""
    if setting and Path(setting).expanduser().exists():
        return [setting]
    return [source.strip() for source in setting.split(",") if source.strip()]


def _follow_encoder(values: Mapping[str, Any]) -> dict[str, Any]:
    """The weights, image size and preparation are the encoder's own, unless they were set."""
    name = values["encoder.name"]
    weights = values["encoder.weights"] or default_weights(name)
    if weights != RANDOM:
        weights = JOIN.join(map(_absolute, split_weights(name, weights)))
    size = values["encoder.image_size"] or native_size(name, weights)
    preparation = values["encoder.preparation"] or own_preparation(weights)
    return {
        "encoder.weights": weights,
        "encoder.image_size": size,
        "encoder.preparation": preparation,
    }


def own_preparation(weights: str) -> str:
    """That of the first of joined encoders, as the image size is."""
    name = weights.partition(JOIN)[0].partition("@")[0]
    return RAD_DINO if name == RAD_DINO_WEIGHTS else STANDARD


def _absolute(source: str) -> str:
    path = Path(source).expanduser()
    return str(path.absolute()) if source and path.exists() else source


def _parse(key: str, text: str, kind: type) -> Any:
    if key == "decode.sensitivity":
        return parse_shares(key, text)[""] if not {"=", ":"} & set(text) else text
    try:
        return _PARSERS[kind].parse(text) if kind in _PARSERS else text
    except ValueError:
        raise InputError(f"--config.{key}: {text!r} is not of type {kind.__name__}") from None


def _check_together(values: Mapping[str, Any]) -> None:
    folds, fold = values["data.folds"], values["data.fold"]
    if folds == 1 or fold >= max(folds, 1):
        raise InputError("data.folds must be at least 2, and data.fold from 0 to one less")
    if folds and values["data.split_file"]:
        raise InputError("data.folds and data.split_file each choose the split; set one")
    wants_one = {
        "data.extra": values["data.extra"],
        "decode.style": values["decode.style"] == "careful",
    }
    for key in filter(wants_one.get, () if values["classifier.features"] else wants_one):
        raise InputError(
            f"{key}={values[key]} needs a classifier, and {values['system']} has none; "
            "use --config=FILE:grounded"
        )
    if values["train.accumulate"] > values["train.batch_size"]:
        raise InputError("train.accumulate cuts a batch into parts, and is above train.batch_size")
    if values["train.early_stop"] and values["train.self_critical_epochs"]:
        raise InputError("train.early_stop would cut off train.self_critical_epochs; set one")


def _context(setting: str) -> str:
    kinds = {kind.strip().lower() for kind in setting.split(",")} - {""}
    if not kinds <= set(CONTEXTS):
        raise InputError(
            f"data.context is {setting!r}; choose indication, prior or both, with a comma"
        )
    return ",".join(sorted(kinds))


def _check(key: str, value: Any, defaults: Mapping[str, Any]) -> None:
    """`defaults` are the decoder's. Where one is 0, that has a meaning."""
    name = key.rpartition(".")[2]
    if value not in _CHOICES.get(key, [value]):
        raise InputError(f"{key} is {value!r}; choose {' or '.join(filter(None, _CHOICES[key]))}")
    if key == "decode.sensitivity":
        parse_shares(key, value)
    if not isinstance(value, int | float):
        return
    rules = {
        "finite, and not negative": 0 <= value < math.inf,
        f"at most {LARGEST_INTEGER:,}": name == "split_seed"
        or not isinstance(value, int)
        or value <= LARGEST_INTEGER,
        "at least 1": name not in _AT_LEAST_ONE or value >= 1 or defaults.get(name) == 0,
        "1 or more": key != "train.epochs" or value >= 1,
        "below 1": name not in _BELOW_ONE or value < 1,
        "above 0": name not in _POSITIVE or value > 0,
        "at most 1,024": name not in _AT_MOST_1024 or value <= 1024,
        "at most 8,192": not name.endswith("_tokens") or value <= 8192,
        "at most 8": name != "emphasis" or value <= 8,
    }
    for rule, holds in rules.items():
        if not holds:
            raise InputError(f"{key} is {value!s:.40}; it must be {rule}")
