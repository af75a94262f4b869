"""Finds pretrained weights, in a folder or on the Hugging Face hub."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from cxr_jax.errors import InputError

WEIGHTS_FILE = "model.safetensors"


def locate(source: str, setting: str, filename: str = WEIGHTS_FILE) -> Path:
    """The file of a folder or a hub model, downloaded if need be. `setting` is for messages."""
    advice = f"Pass --config.{setting}=FOLDER, a folder that holds {filename}."
    local = Path(source).expanduser()
    if local.is_file() and filename == WEIGHTS_FILE:
        return local
    if local.exists() or local.is_absolute() or source.count("/") != 1 or source[0] == ".":
        if not (local / filename).is_file():
            raise InputError(f"{local / filename}: no such file. {advice}")
        return local / filename

    import huggingface_hub  # slow to import, and not needed with a folder

    try:
        cached = huggingface_hub.try_to_load_from_cache(source, filename)
        found = (
            cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(source, filename)
        )
    except Exception as error:  # the hub client raises its own, httpx's and the OS's
        raise InputError(
            f"{source}: not a folder, and {filename} could not be fetched from the Hugging Face "
            f"hub ({type(error).__name__}). {advice}"
        ) from error
    return Path(found)


def read_tensors(path: Path, shapes: dict[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    """The named tensors as float32, each checked against its expected shape."""
    try:
        with safe_open(path, framework="numpy") as file:
            names = set(file.keys())
            if missing := [name for name in shapes if name not in names]:
                raise InputError(f"{path}: has no tensor named {missing[0]}")
            tensors = {name: file.get_tensor(name).astype(np.float32) for name in shapes}
    except SafetensorError as error:
        raise InputError(f"{path}: not a whole safetensors file ({error})") from error
    for name, tensor in tensors.items():
        if tensor.shape != shapes[name]:
            raise InputError(f"{path}: {name} has shape {tensor.shape}, not {shapes[name]}")
    return tensors
