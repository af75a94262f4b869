"""Keeps the paths of local weights out of an export, and in this computer's cache instead."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cxr_jax.base.storage import cache_dir, fingerprint, flatten, read_json, write_json
from cxr_jax.encoders.encoder import JOIN
from cxr_jax.store.formats import LANGUAGE_MODEL

LOCAL = "(a local folder)"


def hide(config: ConfigDict, digest: str) -> dict[str, str]:
    """Returns stand-ins for the settings that hold a path. `digest` is the pretrained tensors'."""
    hidden = {}
    for key, value in flatten(config.to_dict()):
        parts = value.split(JOIN) if isinstance(value, str) else []
        if any(Path(part).is_absolute() for part in parts):
            write_json(_note(key, digest), value)
            each = (LOCAL if Path(part).is_absolute() else part for part in parts)
            hidden[key] = JOIN.join(each) if JOIN in config.encoder.name else LOCAL
    return hidden


def find(config: ConfigDict, header: Mapping[str, Any]) -> dict[str, str]:
    """Returns the hidden paths, if the export was made on this computer."""
    keys = (key for key, value in flatten(config.to_dict()) if LOCAL in str(value))
    digest = f"{header.get('encoder_sha256')}{header.get(LANGUAGE_MODEL, '')}"
    notes = {key: _note(key, digest) for key in keys}
    return {key: str(read_json(note)) for key, note in notes.items() if note.exists()}


def _note(key: str, digest: str) -> Path:
    return cache_dir("local_weights") / f"{fingerprint(key, digest)}.json"
