"""Finds a run or an export: in a folder, in the package, or on the Hugging Face hub."""

import os
import re
from pathlib import Path

from cxr_jax.base.hub import hub_errors
from cxr_jax.base.messages import InputError

BUILTIN = "builtin"  # the model that ships with the package

# Data alone is fetched: never code, and never the exported program.
_FILES = (
    "config.json",
    "vocabulary.json",
    "own_vocabulary.json",
    "wording.json",
    "seen.json",
    "README.md",
    "model.safetensors",
    "guards.safetensors",
)


def local_folder(source: str | os.PathLike[str]) -> Path:
    """Returns the folder of a path, of `builtin` or of hf://OWNER/NAME, which is downloaded."""
    name = os.fspath(source)
    if name == BUILTIN:
        return Path(__file__).parent / BUILTIN
    if not name.startswith("hf:/"):  # as a Path, it has lost one of its slashes
        return Path(name)
    if not (found := re.fullmatch(r"hf://?([\w.-]+/[\w.-]+)(?:@([\w.-]+))?/?", name)):
        raise InputError(f"{name}: is not a hub name. Write hf://OWNER/NAME[@REVISION].")

    import huggingface_hub as hub  # slow to import, and not needed with a folder

    with hub_errors(f"hf://{found[1]}"):
        return Path(hub.snapshot_download(found[1], revision=found[2], allow_patterns=list(_FILES)))
