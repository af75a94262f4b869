"""Reads and writes the files of a run or an export, which docs/run_folder.md describes."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from cxr_jax import __version__
from cxr_jax.base import devices, storage
from cxr_jax.base.messages import InputError
from cxr_jax.config import KEYS, base_config, override
from cxr_jax.data.datasets.registry import get_dataset
from cxr_jax.data.study import SPLITS
from cxr_jax.data.xray.guards import Guards
from cxr_jax.encoders.encoder import JOIN, default_preparation
from cxr_jax.encoders.families import families
from cxr_jax.encoders.weights import RANDOM
from cxr_jax.evaluation.controls import beats_blind
from cxr_jax.experiment import Experiment, Setup
from cxr_jax.models.decoders import systems
from cxr_jax.models.weights import Weights
from cxr_jax.store import formats, local_weights, scores
from cxr_jax.store.formats import OWN_VOCABULARY
from cxr_jax.store.model_file import read_model, write_model
from cxr_jax.system import System
from cxr_jax.text.vocabulary import Vocabulary

# All that a run writes, as patterns. A folder that has any of it, and is no run, is left alone.
_FIRST = (
    "config.json",
    "vocabulary.json",
    "wording.json",
    OWN_VOCABULARY,
    "seen.json",
    "extra.json",
)
_LATER = (
    *("split.json", "history.jsonl", "checkpoints", "*.safetensors", "tensorboard", "profile"),
    "tuning",
    *(scores.SUPERSEDED, *scores.RESULTS),
)
CONTENTS = _FIRST + _LATER
_STUDY_KEYS = {"id", "patient", "report", "labels", "images"}


@dataclasses.dataclass(frozen=True)
class RunFolder:
    """A run or an export on disk. An export is a folder that exists and has not begun."""

    path: Path

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def exists(self) -> bool:
        return (self.path / "config.json").exists()

    @property
    def has_begun(self) -> bool:
        return self.exists and (self.path / "split.json").exists()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes out of the folder. A process that dies loses its lock."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            if devices.is_writer():
                self.path.mkdir(parents=True, exist_ok=True)
                lock.acquire()
                storage.clear_partials(self.path)
        except filelock.Timeout:
            raise InputError(f"{self.path}: another process is using this run folder.") from None
        try:
            yield
        finally:
            lock.release()

    def check_resumable(self, config: ConfigDict) -> ConfigDict:
        """Returns the config to train with here, unless that would mix runs or replace a file."""
        if not self.has_begun:
            # A run that was stopped as it began has only its first files.
            for pattern in _LATER if self.exists else CONTENTS:
                for found in self.path.glob(pattern):
                    raise InputError(
                        f"{self.path}: holds {found.name} but is not a run; "
                        "choose another --workdir"
                    )
        if not self.exists:  # it keeps the precision that `auto` becomes here, wherever it moves
            return override(config, {"precision": devices.resolve_precision(config.precision)})
        old, new = (dict(storage.flatten(each.to_dict())) for each in (self.config(), config))
        # Where a key is younger than the run, today's default is not a wish for change.
        usual = dict(storage.flatten(base_config(config.data.dataset, config.system).to_dict()))
        usual["encoder.preparation"] = default_preparation(
            config.encoder.name, config.encoder.weights
        )
        younger = formats.ADDED_KEYS.keys() - dict(storage.flatten(self.header()["config"])).keys()
        changed = [
            k for k in new if old.get(k) != new[k] and not (k in younger and new[k] == usual[k])
        ]
        if new["precision"] == "auto":
            changed = [key for key in changed if key != "precision"]
        # With self-critical epochs, more of the others would have had to come before them.
        trains_on = (
            new["train.epochs"] > old["train.epochs"] and not new["train.self_critical_epochs"]
        )
        free = ["train.checkpoint_minutes", "decode.batch_size", *["train.epochs"] * trains_on]
        if changed := [key for key in changed if key not in free]:
            changes = "; ".join(f"{k} was {old.get(k)!r}, now {new[k]!r}" for k in changed[:5])
            raise InputError(
                f"{self.path}: was started with another config ({changes}). "
                "Repeat its command to resume it, or choose another --workdir."
            )
        return override(self.config(), {key: new[key] for key in free})

    def write_experiment(
        self, experiment: Experiment, config: ConfigDict | None = None, **more: Any
    ) -> None:
        """Writes the config and the words. config.json comes first, since it marks a run."""
        header = {"format_version": formats.FORMAT_VERSION, "cxr_jax_version": __version__}
        header |= {"encoder_sha256": experiment.encoder.digest, "plugins": experiment.plugins}
        header |= {"findings": experiment.finding_names, "borrowed": experiment.borrowed_findings}
        if experiment.language_model:
            header[formats.LANGUAGE_MODEL] = experiment.language_model.digest
        settings = (config or experiment.config).to_dict()
        storage.write_json(self.path / "config.json", {**header, **more, "config": settings})
        experiment.vocabulary.save(self.path / "vocabulary.json")
        if experiment.wording is not None:
            storage.write_json(self.path / "wording.json", experiment.wording)
        if experiment.own_vocabulary:
            experiment.own_vocabulary.save(self.path / OWN_VOCABULARY)

    def write_epochs(self, epochs: int) -> None:
        header = self.header()
        if header["config"]["train"]["epochs"] != epochs:
            header["config"]["train"]["epochs"] = epochs
            storage.write_json(self.path / "config.json", header)

    def header(self) -> dict[str, Any]:
        """Reads config.json as it is stored."""
        if not self.exists:
            raise InputError(f"{self.path}: not a run folder (it has no config.json)")
        return formats.read_header(self.path / "config.json")

    def config(self) -> ConfigDict:
        """Returns the stored config. A field that a part has gained since has its default."""
        stored, path = formats.stored_settings(self.header()), self.path / "config.json"
        self._check_plugins()
        try:
            if missing := sorted(KEYS.keys() - stored.keys()):
                raise KeyError(missing[0])
            return override(base_config(stored.pop("data.dataset"), stored.pop("system")), stored)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path}: damaged ({error!r:.200})") from error
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    def experiment(self, overrides: Mapping[str, str], allowed: Sequence[str]) -> Experiment:
        """Reads the experiment, with overrides of the keys that start as one of `allowed`."""
        if refused := [key for key in overrides if not key.startswith(tuple(allowed))]:
            raise InputError(
                f"--config.{refused[0]}: fixed by training; "
                f"here only {', '.join(allowed)} can change"
            )
        config, header = self.config(), self.header()
        config = override(config, local_weights.find(config, header) | dict(overrides))
        names, borrowed = header.get("findings"), header.get("borrowed", [])
        if names is None:  # formats 1 and 2
            names = list(get_dataset(config.data.dataset).finding_names)
        if not all(isinstance(x, list) and set(map(type, x)) <= {str} for x in (names, borrowed)):
            raise InputError(f"{self.path / 'config.json'}: damaged (its lists of findings)")
        own, wording = self.path / OWN_VOCABULARY, self.path / "wording.json"
        return Experiment(
            config,
            finding_names=tuple(names),
            borrowed_findings=tuple(borrowed),
            vocabulary=Vocabulary.load(self.path / "vocabulary.json"),
            wording=storage.read_json(wording) if wording.exists() else None,
            own_vocabulary=Vocabulary.load(own) if own.exists() else None,
        )

    def system(self, overrides: Mapping[str, str], allowed: Sequence[str]) -> System:
        experiment = self.experiment(overrides, allowed)
        return System(experiment, self.weights(experiment))

    def split(self) -> dict[str, list[dict[str, Any]]]:
        path = self.path / "split.json"
        split = storage.read_json(path)
        try:
            if all(entry.keys() >= _STUDY_KEYS for name in SPLITS for entry in split[name]):
                return split
        except (KeyError, TypeError, AttributeError):
            pass
        raise InputError(f"{path}: damaged, or not the split of a run")

    def write_history(self, history: Sequence[Mapping[str, Any]]) -> None:
        if devices.is_writer():
            storage.write_text(
                self.path / "history.jsonl", "".join(json.dumps(r) + "\n" for r in history)
            )

    def history(self) -> list[dict[str, Any]]:
        return scores.read_history(self.path)

    @property
    def model_file(self) -> Path:
        return self.path / scores.MODEL_FILE

    def write_weights(self, weights: Weights, experiment: Experiment) -> None:
        """Writes the model, once the results of the one that it replaces are set aside."""
        if self.model_file.exists():
            scores.set_aside(self.path, storage.file_sha256(self.model_file))
        write_model(self.model_file, weights, experiment)

    def weights(self, experiment: Experiment) -> Weights:
        """Reads the weights, and checks that they are whole and suit the pretrained ones."""
        self.check_pretrained(experiment)
        return read_model(self.model_file, experiment)

    def metrics(self) -> dict[str, Any]:
        """Reads the scores, or returns none if they are not of the model that is here now."""
        file = self.path / "metrics.json"
        metrics = storage.read_json(file) if file.exists() else {}
        if not isinstance(metrics, dict):
            raise InputError(f"{file}: damaged, or not the scores of a run")
        return metrics if metrics and scores.are_current(metrics, self.path) else {}

    def beat_blind_controls(self) -> bool | None:
        """Returns whether the model's findings beat the blind controls, if that is known."""
        try:
            metrics = self.metrics()
            return beats_blind(metrics.get("careful", metrics)["paired"], "finding_f1")
        except (InputError, LookupError, TypeError, AttributeError):
            return self.header().get("beat_blind_controls")  # an export's

    @property
    def guards_file(self) -> Path:
        return self.path / "guards.safetensors"

    def guards(self) -> Guards | None:
        """Reads the guards. A model of format 1 has none."""
        return Guards.load(self.guards_file) if self.guards_file.exists() else None

    def _check_plugins(self) -> None:
        """Names a plugin that is missing, and never loads it, since a run folder is data."""
        needed = self.header().get("plugins")
        for part, plugin in needed.items() if isinstance(needed, dict) else ():
            if part not in systems() | families():
                raise InputError(
                    f"{self.path}: needs {part}, from the plugin {plugin}. If you trust that "
                    "code, name it with --plugin=MODULE_OR_FILE, or install it."
                )

    def check_pretrained(self, setup: Setup, decoder: bool = True) -> None:
        """Refuses pretrained weights other than those that the model was trained with."""
        header, encoder, language_model = self.header(), setup.encoder, setup.language_model
        if (
            decoder
            and language_model
            and language_model.digest != header.get(formats.LANGUAGE_MODEL)
        ):
            raise InputError(
                f"{language_model.source}: not the language model that {self.path} was trained "
                "with. Name that with --config.model.weights=FOLDER."
            )
        first = encoder.parts[0]
        expected = formats.encoder_identity(header)
        by_file = header["format_version"] == 1 and first.weights != RANDOM
        sources = JOIN.join(part.weights for part in encoder.parts)
        if encoder.digest != expected and not (
            by_file and formats.is_file_of(expected, first.weights_file, first.tensors())
        ):
            raise InputError(
                f"{sources}: not the encoder weights that "
                f"{self.path} was trained with. Name those with --config.encoder.weights=FOLDER."
            )
