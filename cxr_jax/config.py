"""Declares every config key with its default, meaning and bounds, and loads and checks configs.

The keys under `model.` are the fields of a system's decoder, and are declared there.
"""

import dataclasses
import math
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from flax.traverse_util import unflatten_dict
from ml_collections import ConfigDict
from ml_collections.config_dict import FieldReference, placeholder

from cxr_jax.base import plugins
from cxr_jax.base.messages import InputError, suggestion
from cxr_jax.base.settings import ABOVE_0, FROM_0, FROM_1, SHARE, Key, Range, field_keys
from cxr_jax.base.storage import flatten
from cxr_jax.data.datasets.registry import get_dataset
from cxr_jax.encoders.encoder import (
    JOIN,
    PREPARATION_NAMES,
    default_preparation,
    default_weights,
    native_size,
    split_weights,
)
from cxr_jax.encoders.families import get_family
from cxr_jax.encoders.family import Family
from cxr_jax.encoders.weights import RANDOM
from cxr_jax.findings.names import parse_shares
from cxr_jax.models.decoders import DEFAULT_SYSTEM, get_system
from cxr_jax.text.sections import SECTIONS

RUN = {
    "system": Key(DEFAULT_SYSTEM, "Chosen after the config's name, as in `iu_xray:grounded`"),
    "seed": Key(0, "Seeds the weights, the order of batches and dropout", FROM_0),
    "precision": Key("auto", "`auto` is bfloat16 from Ampere GPUs on", ("float32", "bfloat16")),
    "train.init_from": Key(None, "A run, an export or `builtin` to start from"),
    "train.checkpoint_minutes": Key(5.0, "The longest time between checkpoints", ABOVE_0),
}
DATA = {
    "data.dataset": Key("", "Chosen by the config"),
    "data.source": Key(None, "A folder, archive or table. Unset, IU X-Ray is downloaded"),
    "data.images": Key(None, "Where a table's images are. Unset, beside it"),
    "data.one_study_per_patient": Key(False, "Says that no patient of a table has two studies"),
    "data.findings": Key("", "The findings to learn, joined by commas. Unset, the data's own"),
    "data.labeler": Key("rules", "What labels reports: `rules`, `chexbert` or `chexbert:FILE`"),
    "data.protocol": Key("report", "How texts are cleaned and scored", ("paper", "r2gen")),
    "data.section": Key("findings", "The part of a report to learn", SECTIONS),
    "data.split_file": Key(None, "An R2Gen-style `annotation.json`"),
    "data.split_seed": Key(0, "Seeds the split by patient, and the folds", Range(0, math.inf)),
    "data.folds": Key(0, "Above 0, splits the patients into this many folds", FROM_0),
    "data.fold": Key(0, "The fold to test on", FROM_0),
    "data.equalize": Key(False, "Histogram-equalises every image. True for MIMIC-CXR"),
    "data.augment": Key("", "A recipe that varies the training images, such as `standard`"),
    "data.phantoms": Key(0, "How many synthetic studies to draw", FROM_0),
    "data.visits": Key(1, "How many of them each synthetic patient has", FROM_1),
}
ENCODER = {
    "encoder.name": Key("vgg16", "An encoder, or several joined by `+`"),
    "encoder.weights": Key("", "A hub `NAME[@REVISION]`, a folder or `random`. Unset, its own"),
    "encoder.preparation": Key("", "Of the pixels. Unset, the weights' own", PREPARATION_NAMES),
    "encoder.image_size": Key(0, "The side of the square image. 0 is the weights' own", FROM_0),
    "encoder.finetune_blocks": Key(0, "Tunes this many of the last blocks", FROM_0),
    "encoder.lora_rank": Key(0, "Above 0, tunes `dinov2` through LoRA adapters", Range(0, 1024)),
    "encoder.final_pool": Key(True, "False gives `vgg16` and `dinov2` a grid twice as fine"),
    "encoder.fc7": Key(False, "Starts the decoder from `vgg16`'s fc7"),
    "encoder.layers": Key("", "`dinov2`'s layers to read, as `6,9,12`. Unset, each third's last"),
    "encoder.resnet_depth": Key(0, "The depth of a `resnet` with random weights", FROM_0),
    "encoder.zones": Key(1, "Pools the image vector over N by N zones", FROM_1),
}
CLASSIFIER = {
    "classifier.features": Key("", "What it reads. Unset, there is none", ("cells", "vectors")),
    "classifier.epochs": Key(3, "Passes in which labels tune the encoder. With 0, none", FROM_0),
    "classifier.batch_size": Key(32, "The studies in a step of that tuning", FROM_1),
    "classifier.learning_rate": Key(1e-4, "The peak learning rate of that tuning", ABOVE_0),
    "data.extra": Key("", "Further sources of labels, joined by commas"),
    "data.test_extra": Key(True, "Holds out a part of each, to score it. False trains on all"),
    "decode.sensitivity": Key(0.5, "Above 0.5 lowers the thresholds. Also as `effusion=0.8,0.5`"),
    "decode.style": Key("benchmark", "`careful` is its text, and not the decoder's", ("careful",)),
}
NETWORK = {  # with the decoder's own fields
    "data.context": Key("", "What `lm` also reads: `indication`, `prior` or `indication,prior`")
}
_SELECT = ("val_loss", "val_rouge_l", "val_cider", "val_finding_f1")
TRAINING = {
    "train.epochs": Key(15, "Raise it, and repeat the command, to train on", FROM_1),
    "train.select": Key("val_bleu_4", "Picks the epoch", _SELECT),
    "train.early_stop": Key(0, "Above 0, stops after this many epochs with no gain", FROM_0),
    "train.batch_size": Key(64, "The texts in a step, over all devices", FROM_1),
    "train.accumulate": Key(1, "Saves memory, by cutting a step into this many parts", FROM_1),
    "train.learning_rate": Key(1e-3, "Adam's learning rate", ABOVE_0),
    "train.schedule": Key("constant", "`cosine` falls to 0 over `train.epochs`", ("cosine",)),
    "train.warmup_steps": Key(0, "The steps over which the rate rises", FROM_0),
    "train.encoder_rate_scale": Key(0.1, "The tuned blocks' share of the rate", FROM_0),
    "train.weight_decay": Key(0.0, "The weight decay of matrices", FROM_0),
    "train.clip_norm": Key(5.0, "The gradient is clipped to this norm", ABOVE_0),
    "train.average_decay": Key(0.0, "Above 0, keeps a moving average of the weights", SHARE),
    "train.view_dropout": Key(0.0, "The share of studies that lose a view", SHARE),
    "train.image_dropout": Key(0.0, "The share that is written blind, for guidance", SHARE),
    "train.self_critical_epochs": Key(0, "Further epochs that reinforce samples", FROM_0),
    "train.self_critical_rate_scale": Key(0.1, "Their share of the rate", FROM_0),
    "train.self_critical_group": Key(1, "Above 1, samples are compared (GRPO)", Range(1, 1024)),
    "train.cider_reward": Key(1.0, "The weight of CIDEr in their reward", FROM_0),
    "train.finding_reward": Key(0.0, "The weight of finding F1 in it", FROM_0),
    "train.rewards": Key("", "Further scores in it, as `rouge_l,radgraph_partial=2`"),
}
DECODING = {
    "decode.batch_size": Key(64, "The studies that are decoded at once", FROM_1),
    "decode.beam_size": Key(1, "1 is greedy", Range(1, 1024)),
    "decode.length_penalty": Key(1.0, "Divides a beam's score by length to this power", FROM_0),
    "decode.min_length": Key(1, "The fewest tokens in a report", FROM_1),
    "decode.no_repeat_ngram": Key(0, "Above 0, no run of this many tokens recurs", FROM_0),
    "decode.guidance": Key(0.0, "Above 0, prefers words that the image makes likelier", FROM_0),
    "decode.samples": Key(0, "Above 0, writes a consensus of this many", Range(0, 1024)),
    "decode.temperature": Key(0.9, "The temperature of those samples", ABOVE_0),
    "decode.candidates": Key(24, "How many sampled sentences the consensus tries", FROM_0),
    "decode.edits": Key(8, "The most that it swaps or drops", FROM_0),
    "decode.finding_weight": Key(0.15, "Its weight of findings against wording", FROM_0),
    "decode.emphasis": Key(3, "Urges the decoder to word each finding. 1 is off", Range(1, 8)),
}
KEYS = RUN | DATA | ENCODER | CLASSIFIER | NETWORK | TRAINING | DECODING

DATA_PATHS = ("data.source", "data.images", "data.split_file")
# What a trained model may be told of its pretrained weights: where they are, and how to hold them.
PRETRAINED = ("encoder.weights", "model.weights", "model.shard")


def parts(system: str, encoder: str) -> dict[str, dict[str, Key]]:
    """Returns the keys by the part that they set, with this system's and this encoder's own."""
    recipe, common, options = get_system(system), dataclasses.fields(Family), dict[str, Key]()
    for family in filter(plugins.origin, map(get_family, encoder.split(JOIN))):
        options |= _own_keys("encoder", family, skip={field.name for field in common})
    decoder, generator = recipe.decoder, getattr(recipe.generator, "OPTIONS", None)
    return {
        "The run": RUN,
        "The data": DATA,
        "The encoder": ENCODER | options,
        "The classifier": CLASSIFIER,
        "The decoder's network": NETWORK | _own_keys("model", decoder, skip=decoder.CONTEXT),
        "The decoder's training": TRAINING,
        "The decoder's search": DECODING | _generator_keys(generator),
    }


def _own_keys(section: str, part: type, skip: Collection[str]) -> dict[str, Key]:
    names = [field.name for field in dataclasses.fields(part) if field.name not in skip]
    return {f"{section}.{name}": key for name, key in field_keys(part, names).items()}


def _generator_keys(options: type | None) -> dict[str, Key]:
    ours = [name.removeprefix("decode.") for name in KEYS if name.startswith("decode.")]
    return _own_keys("decode", options, skip=ours) if options else {}


def _keys(system: str, encoder: str) -> dict[str, Key]:
    return {name: key for part in parts(system, encoder).values() for name, key in part.items()}


def base_config(dataset: str, system: str = DEFAULT_SYSTEM) -> ConfigDict:
    """Returns the paper's experiment on a dataset, with the changes that the system asks for."""
    values = {name: key.default for name, key in _keys(system, "vgg16").items()}
    values |= {name: placeholder(str) for name, key in KEYS.items() if key.default is None}
    values |= {"system": system, "data.dataset": dataset}
    values["data.equalize"] = get_dataset(dataset).equalized
    values["decode.sensitivity"] = FieldReference(0.5, object)  # or text, for each finding
    config = _nested(values).lock()
    config.encoder.unlock()  # for a plugin's options, which `override` checks
    config.update_from_flattened_dict(get_system(system).settings)
    return config


def load_config(spec: ConfigDict | str | os.PathLike[str]) -> tuple[ConfigDict, str]:
    """Returns the config of `FILE[:SYSTEM]` or `NAME[:SYSTEM]`, and a name for its run."""
    if isinstance(spec, ConfigDict):
        if "data" not in spec or "system" not in spec:
            raise InputError("This is not a whole config. Change one that base_config returns.")
        return spec, f"{spec.data.dataset}-{spec.system}"
    file, colon, system = os.fspath(spec).rpartition(":")
    if not colon or system.endswith(".py"):
        file, system = os.fspath(spec), ""
    shipped = plugins.shipped_configs()
    path = Path(file) if Path(file).is_file() else shipped.get(file)
    if path is None:
        raise InputError(f"{file}: no such config file. The shipped ones: {', '.join(shipped)}")
    arguments = [system] if system else []
    config = plugins.guarded(path, lambda: plugins.run_file(path).get_config(*arguments))
    if not isinstance(config, ConfigDict):
        raise InputError(f"{path}: get_config must return what base_config does.")
    return config, "-".join([path.stem, *arguments])


def override(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """Returns a checked copy, with these values or texts by dotted key, and absolute paths."""
    for name in overrides.keys() & {"system", "data.dataset"}:  # other defaults follow from these
        raise InputError(f"--config.{name}: choose it with --config=FILE:SYSTEM")
    keys = _keys(config.system, overrides.get("encoder.name", config.encoder.name))
    values = {name: key.default for name, key in keys.items()}
    for name, value in flatten(config.to_dict()):
        # Where a plugin's option has the name of one of ours, our default is not meant for it.
        if name not in KEYS or keys[name] is KEYS[name] or value != KEYS[name].default:
            values[name] = value
    values = {name: _read(name, value, keys) for name, value in (values | {**overrides}).items()}
    values["data.context"] = _context(values["data.context"])
    if "prior" in values["data.context"]:
        if values["decode.samples"] and "decode.samples" in overrides:
            raise InputError(
                "decode.samples leaves out comparisons, which data.context=prior is for. Set one."
            )
        values["decode.samples"] = 0
    _check_together(values)
    paths = (*DATA_PATHS, "model.weights", "train.init_from")
    values |= {name: _absolute(values[name]) for name in paths if values.get(name)}
    values["data.extra"] = ",".join(map(_absolute, extra_sources(values["data.extra"])))
    labeler, colon, file = values["data.labeler"].partition(":")
    values["data.labeler"] = labeler + colon + _absolute(file)
    return _nested(values | _follow_encoder(values))


def extra_sources(setting: str) -> list[str]:
    """Returns the sources of `data.extra`. A lone source may have a comma in its name."""
    if setting and Path(setting).expanduser().exists():
        return [setting]
    return [source.strip() for source in setting.split(",") if source.strip()]


def _nested(values: Mapping[str, Any]) -> ConfigDict:
    sections = {"model": {}} | unflatten_dict(dict(values), sep=".")
    return ConfigDict(sections | {"encoder": ConfigDict(sections["encoder"], type_safe=False)})


def _read(name: str, value: Any, keys: Mapping[str, Key]) -> Any:
    if name not in keys:
        near = [key for key in keys if key.startswith(f"{name.partition('.')[0]}.")] or keys
        guess = suggestion(name, keys)
        raise InputError(f"--config.{name}: no such key.{guess} There are: {', '.join(near)}")
    if name == "decode.sensitivity":
        shares = parse_shares(name, value)
        return value if {"=", ":"} & set(str(value)) else shares[""]
    if name in KEYS and KEYS[name].default is None:  # a path, which may look like a number
        return value if value is None else str(value)
    return keys[name].read(name, os.fspath(value) if isinstance(value, os.PathLike) else value)


def _follow_encoder(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the encoder's own weights, image size and preparation, unless they were set."""
    name = values["encoder.name"]
    weights = values["encoder.weights"] or default_weights(name)
    if weights != RANDOM:
        weights = JOIN.join(map(_absolute, split_weights(name, weights)))
    return {
        "encoder.weights": weights,
        "encoder.image_size": values["encoder.image_size"] or native_size(name, weights),
        "encoder.preparation": values["encoder.preparation"] or default_preparation(name, weights),
    }


def _absolute(source: str) -> str:
    path = Path(source).expanduser()
    return str(path.absolute()) if source and path.exists() else source


def _context(setting: str) -> str:
    kinds = {kind.strip().lower() for kind in setting.split(",")} - {""}
    if not kinds <= {"indication", "prior"}:
        raise InputError(
            f"data.context is {setting!r}; choose indication, prior or both, with a comma."
        )
    return ",".join(sorted(kinds))


def _check_together(values: Mapping[str, Any]) -> None:
    folds, fold = values["data.folds"], values["data.fold"]
    if folds == 1 or fold >= max(folds, 1):
        raise InputError("data.folds must be at least 2, and data.fold from 0 to one less.")
    if folds and values["data.split_file"]:
        raise InputError("data.folds and data.split_file each choose the split. Set one.")
    for name in "data.extra", "decode.style":
        if values[name] != KEYS[name].default and not values["classifier.features"]:
            raise InputError(
                f"{name}={values[name]} needs a classifier, and {values['system']} has none; "
                "use --config=FILE:grounded"
            )
    if values["train.accumulate"] > values["train.batch_size"]:
        raise InputError("train.accumulate cuts a batch into parts. Keep it to train.batch_size.")
    if values["train.early_stop"] and values["train.self_critical_epochs"]:
        raise InputError("train.early_stop would cut off train.self_critical_epochs. Set one.")
