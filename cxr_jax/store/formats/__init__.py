"""Reads the earlier stored formats as today's, in memory. No stored file is rewritten.

This file has the version, the config and the encoder's identity. Each other part has its own file.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.numpy import save

from cxr_jax import __version__
from cxr_jax.base.messages import InputError
from cxr_jax.base.storage import file_sha256, flatten, read_json

FORMAT_VERSION = 4
OWN_VOCABULARY = "own_vocabulary.json"  # see `Experiment.own_vocabulary`
LANGUAGE_MODEL = "language_model_sha256"  # all that is stored of its frozen weights

# For each config key that a stored run may lack, the value that does what its release did.
ADDED_KEYS = {
    "data.images": None,
    "data.extra": "",
    "data.findings": "",
    "data.labeler": "rules",
    "data.equalize": False,
    "data.folds": 0,
    "data.fold": 0,
    "data.visits": 1,
    "data.one_study_per_patient": True,
    "data.augment": "",
    "data.test_extra": True,
    "encoder.resnet_depth": 0,
    "encoder.lora_rank": 0,
    "classifier.epochs": 0,
    "classifier.batch_size": 32,
    "classifier.learning_rate": 1e-4,
    "train.checkpoint_minutes": 5.0,
    "encoder.layers": "",
    "encoder.preparation": "standard",
    "train.init_from": None,
    "train.early_stop": 0,
    "train.accumulate": 1,
    "train.schedule": "constant",
    "train.image_dropout": 0.0,
    "train.self_critical_group": 1,
    "train.rewards": "",
    "data.context": "",
    "decode.guidance": 0.0,
    "classifier.features": "",
    "decode.style": "benchmark",
    "decode.candidates": 24,
}
_ADDED_FOR_SYSTEM: dict[str, dict[str, Any]] = {
    "best": {"classifier.features": "vectors"},
    "grounded": {"classifier.features": "cells", "decode.candidates": 60},
}

# Version 1 named weights by their file. These are the digests of the tensors of the hub's VGG16,
# without fc7 and with it.
_HUB_VGG16 = "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8"
_HUB_VGG16_DIGESTS = {
    False: "3e8a210cd762a3528552a1e791dbac8bc1e280f720ced3873923d78b65548d9e",
    True: "35b452af36f44815632f43925439f662e029a761b69f104d464d493d1e0efefa",
}


def read_header(path: Path) -> dict[str, Any]:
    """Reads a config.json of any version so far."""
    header = read_json(path)
    if not (isinstance(header, dict) and "format_version" in header):
        raise InputError(f"{path}: not written by cxr-jax, since it has no format_version")
    check_version(header["format_version"], path)
    if not isinstance(header.get("config"), dict):
        raise InputError(f'{path}: damaged, since it has no "config"')
    return header


def check_version(version: Any, path: Path) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path}: has format version {version}, and cxr-jax {__version__} reads versions 1 "
            f"to {FORMAT_VERSION}. If a later release wrote it, upgrade."
        )


def stored_settings(header: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a stored config by dotted key, with the keys that were added since."""
    stored = dict(flatten(header["config"]))
    return ADDED_KEYS | _ADDED_FOR_SYSTEM.get(str(stored.get("system")), {}) | stored


def encoder_identity(header: Mapping[str, Any]) -> str:
    """Returns the digest of the encoder's tensors or, failing that, version 1's file hash."""
    identity = str(header.get("encoder_sha256"))
    if header["format_version"] == 1 and identity == _HUB_VGG16:
        return _HUB_VGG16_DIGESTS[bool(header["config"]["encoder"]["fc7"])]
    return identity


def is_file_of(identity: str, file: Path, tensors: Mapping[str, Any]) -> bool:
    """Returns whether version 1's hash is of this file, or of one with only these tensors."""
    return identity in (file_sha256(file), hashlib.sha256(save(dict(tensors))).hexdigest())
