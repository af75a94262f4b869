"""Finds pretrained weights, in a folder or on the Hugging Face hub."""

import contextlib
import hashlib
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from cxr_jax.base.hub import hub_errors
from cxr_jax.base.messages import InputError, say
from cxr_jax.base.storage import read_json

Shapes = Mapping[str, tuple[int, ...]]

RANDOM = "random"  # in place of weights: seeded random ones, which must be asked for by name
SETTING = "encoder.weights"
PREPROCESSOR = "preprocessor_config.json"
WEIGHTS_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"  # in its place, where the weights come in shards
HUB_MODEL = re.compile(r"(?P<name>\w[\w.-]*/[\w.-]+)(@(?P<revision>\w[\w.-]*(/\w[\w.-]*)*))?")
AGAIN = "Fetch or copy the model again."
OTHER_MODEL = "These are the weights of another kind of network, so name others."
RAD_DINO_WEIGHTS = "microsoft/rad-dino"
# The hub models that are a default. A name alone would follow whatever its owner uploads next.
REVISIONS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "distilbert/distilgpt2": "2290a62682d06624634c1f46a6ad5be0f47f38aa",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    RAD_DINO_WEIGHTS: "110cbc18d5133582e320b43d53bf5c44e410c936",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}


def locate(source: str, setting: str, filename: str = WEIGHTS_FILE) -> Path:
    """Finds a file of a folder, or of the hub's OWNER/NAME[@REVISION], and downloads it if needed.

    For weights that come in shards, it returns their index. `setting` is the key for messages.
    """
    advice = f"--config.{setting}=FOLDER, a folder with the model's files."
    names = [filename, INDEX_FILE] if filename == WEIGHTS_FILE else [filename]
    local = Path(source).expanduser()
    if local.is_file():
        return local if filename == WEIGHTS_FILE else locate(str(local.parent), setting, filename)
    if not local.exists() and (model := HUB_MODEL.fullmatch(source)):
        with hub_errors(source, f"To use a copy on disk, pass {advice}"):
            return _download(model["name"], model["revision"] or REVISIONS.get(source), names)
    for name in names:
        if (local / name).is_file():
            return local / name
    raise InputError(f"{local / filename}: no such file. Pass {advice}")


def _download(model: str, revision: str | None, names: list[str]) -> Path:
    """Returns the first of the named files that the model has. A cached one needs no network."""
    import huggingface_hub as hub  # slow to import, and not needed with a folder

    def cached(name: str, revision: str | None) -> str | None:
        found = hub.try_to_load_from_cache(model, name, revision=revision)
        return found if isinstance(found, str) else None

    def first() -> str:
        # Without a network this fails at once, where a download would retry for half a minute.
        with contextlib.suppress(hub.errors.HfHubHTTPError):
            hub.get_hf_file_metadata(hub.hf_hub_url(model, names[0], revision=revision))
        if names[0] == WEIGHTS_FILE:
            say(f"Downloading {model} from the Hugging Face hub. Later runs need no network.")
        missing = []
        for name in names:
            try:
                return hub.hf_hub_download(model, name, revision=revision)
            except hub.errors.RemoteEntryNotFoundError as error:
                missing.append(error)
        raise missing[0]

    path = Path(next(filter(None, (cached(name, revision) for name in names)), None) or first())
    if path.name == INDEX_FILE:
        commit = path.parent.name  # a branch may move while the shards are fetched
        for shard in sorted({file.name for file in _tensor_files(path).values()}):
            if not cached(shard, commit):
                hub.hf_hub_download(model, shard, revision=commit)
    return path


def read_settings(source: str, filename: str, optional: bool = False) -> dict[str, Any]:
    """Reads a JSON file that came with an encoder. A folder may lack one that is optional."""
    local = Path(source).expanduser()
    folder = local.parent if local.is_file() else local
    if optional and folder.is_dir() and not (folder / filename).exists():
        return {}
    settings = read_json(path := locate(source, SETTING, filename))
    if not isinstance(settings, dict):
        raise InputError(f"{path}: this file holds no settings. {AGAIN}")
    return settings


def stored_shapes(path: Path) -> Shapes:
    """Returns the shape of every tensor, without reading its numbers."""
    shapes: dict[str, tuple[int, ...]] = {}
    for shard in sorted(set(_tensor_files(path).values())):
        with _open(shard) as file:
            shapes |= {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
    return shapes


def iter_tensors(path: Path, shapes: Shapes) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the named tensors as float32, and checks each against its expected shape."""
    files = _tensor_files(path)
    if missing := [name for name in shapes if name not in files]:
        raise InputError(f"{path}: has no tensor named {missing[0]}. {OTHER_MODEL}")
    for shard, names in itertools.groupby(shapes, files.__getitem__):
        with _open(shard) as file:
            for name in names:
                tensor = file.get_tensor(name)
                if tensor.shape != shapes[name]:
                    raise InputError(
                        f"{shard}: {name} has shape {tensor.shape}, not {shapes[name]}. "
                        + OTHER_MODEL
                    )
                yield name, tensor.astype(np.float32, copy=False)


def _tensor_files(path: Path) -> dict[str, Path]:
    """Maps each tensor's name to the file that holds it."""
    if path.suffix != ".json":
        with _open(path) as file:
            return dict.fromkeys(file.keys(), path)
    try:  # `with_name` refuses a shard in another folder
        return {name: path.with_name(file) for name, file in read_json(path)["weight_map"].items()}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: not an index of the safetensors files beside it. {AGAIN}"
        ) from error


@contextlib.contextmanager
def _open(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise InputError(f"{path}: no such file. {AGAIN}")
    try:
        with safe_open(path, framework="numpy") as file:
            yield file
    except SafetensorError as error:
        raise InputError(f"{path}: not a whole safetensors file ({error}). {AGAIN}") from error


def tensors_sha256(tensors: Iterable[tuple[str, np.ndarray]]) -> str:
    """Hashes the tensors' names, shapes and numbers, in whatever order they come."""
    digests = sorted(
        (name, tensor.shape, hashlib.sha256(np.ascontiguousarray(tensor).data).hexdigest())
        for name, tensor in tensors
    )
    return hashlib.sha256(repr(digests).encode()).hexdigest()
