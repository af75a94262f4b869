"""What a run or an export keeps on disk. docs/run_folder.md describes the format."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict
from safetensors import SafetensorError
from safetensors.numpy import load, save

from cxr_jax import __version__, parallel
from cxr_jax.config import base_config, override
from cxr_jax.errors import InputError
from cxr_jax.experiment import Experiment
from cxr_jax.models.captioner import Variables
from cxr_jax.models.encoder import Encoder
from cxr_jax.storage import FORMAT_VERSION, atomic, flatten, read_json, write_json, write_text
from cxr_jax.text.vocabulary import Vocabulary

_RESULTS = (
    "checkpoints",
    "history.jsonl",
    "predictions.csv",
    "metrics.json",
    "report.html",
    "model.safetensors",
)


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def exists(self) -> bool:
        return (self.path / "config.json").exists()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system frees the lock of a process that dies."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            if parallel.is_writer():
                self.path.mkdir(parents=True, exist_ok=True)
                lock.acquire()
        except filelock.Timeout:
            raise InputError(f"{self.path}: another process is using this run folder") from None
        try:
            yield
        finally:
            lock.release()

    def check_config(self, config: ConfigDict) -> None:
        """Refuses to mix two experiments in one folder."""
        if not self.exists:
            if found := [name for name in _RESULTS if (self.path / name).exists()]:
                raise InputError(
                    f"{self.path}: holds {found[0]} but is not a run; choose another --workdir"
                )
            return
        old, new = dict(flatten(self.config().to_dict())), dict(flatten(config.to_dict()))
        if changed := [
            f"{k} was {old.get(k)!r}, now {new[k]!r}" for k in new if old.get(k) != new[k]
        ]:
            raise InputError(
                f"{self.path}: was started with another config ({'; '.join(changed[:5])}). "
                "Repeat its command to resume it, or choose another --workdir."
            )

    def check_data(self, encoder: Encoder, split: Mapping[str, Any]) -> None:
        self._check_encoder(encoder)
        if read_json(self.path / "split.json") != split:
            raise InputError(
                f"{self.path}: the studies, reports or images are not those of split.json"
            )

    def write_experiment(self, experiment: Experiment) -> None:
        """config.json comes last: it is what makes the folder a run."""
        experiment.vocabulary.save(self.path / "vocabulary.json")
        header = {"format_version": FORMAT_VERSION, "cxr_jax_version": __version__}
        header["encoder_sha256"] = experiment.encoder.weights_hash
        write_json(self.path / "config.json", {**header, "config": experiment.config.to_dict()})

    def config(self) -> ConfigDict:
        """Laid over the defaults, so that keys added by later releases have a value."""
        try:
            stored = self._header()["config"]
            config = base_config(stored["data"]["dataset"], stored["system"])
            config.update_from_flattened_dict(dict(flatten(stored)))
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{self.path / 'config.json'}: damaged ({error!r:.200})") from error
        return config

    def experiment(self, overrides: Mapping[str, str], allowed: Sequence[str]) -> Experiment:
        """The stored experiment, with overrides of the keys that start as one of `allowed`."""
        if refused := [key for key in overrides if not key.startswith(tuple(allowed))]:
            raise InputError(
                f"--config.{refused[0]}: fixed by training; "
                f"here only {', '.join(allowed)} can change"
            )
        config = override(self.config(), overrides)
        return Experiment(
            config, Vocabulary.load(self.path / "vocabulary.json"), Encoder(**config.encoder)
        )

    def write_history(self, history: Sequence[Mapping[str, Any]]) -> None:
        if parallel.is_writer():
            write_text(self.path / "history.jsonl", "".join(json.dumps(r) + "\n" for r in history))

    def history(self) -> list[dict[str, Any]]:
        path = self.path / "history.jsonl"
        try:
            return [json.loads(line) for line in path.read_bytes().splitlines()]
        except ValueError as error:
            raise InputError(f"{path}: not valid JSON Lines ({error})") from error

    def write_model(self, variables: Variables) -> None:
        tensors = {name: x.copy(order="C") for name, x in flatten_dict(variables, sep="/").items()}
        with atomic(self.path / "model.safetensors") as partial:
            partial.write_bytes(save(tensors))

    def model(self, encoder: Encoder) -> Variables:
        """The trained variables, once `encoder` is known to be the one that they were made for."""
        path = self.path / "model.safetensors"
        if not path.exists():
            raise InputError(
                f"{path}: no such file. Repeat the training command to finish the run."
            )
        self._check_encoder(encoder)
        try:
            return unflatten_dict(load(path.read_bytes()), sep="/")
        except SafetensorError as error:
            raise InputError(f"{path}: not a whole safetensors file ({error})") from error

    def _check_encoder(self, encoder: Encoder) -> None:
        expected = self._header().get("encoder_sha256")
        if encoder.weights_hash != expected:
            raise InputError(
                f"{encoder.weights}: not the encoder weights that {self.path} was trained with "
                f"(their SHA-256 hash is {expected}). "
                "Name those with --config.encoder.weights=FOLDER."
            )

    def _header(self) -> dict[str, Any]:
        path = self.path / "config.json"
        if not self.exists:
            raise InputError(f"{self.path}: not a run folder (it has no config.json)")
        header = read_json(path)
        version = header.get("format_version") if isinstance(header, dict) else None
        if version != FORMAT_VERSION:
            raise InputError(
                f"{path}: has format version {version}, and cxr-jax {__version__} reads "
                f"version {FORMAT_VERSION}. If a later release wrote it, upgrade."
            )
        return header
