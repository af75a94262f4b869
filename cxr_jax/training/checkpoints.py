"""Saves the latest epoch, the best one, and the state within an unfinished one.

Any set of devices can load them.
"""

import re
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp

from cxr_jax.base import devices
from cxr_jax.base.messages import InputError
from cxr_jax.base.storage import atomic, clear_partials
from cxr_jax.training.history import History
from cxr_jax.training.step import State, Totals

METADATA_BYTES = 2**18  # more than Orbax writes besides the arrays
WITHIN_EPOCH = "within_epoch.npz"  # one host writes it alone, so hosts need not agree on when


class Position(NamedTuple):
    """How far an epoch has come."""

    epoch: int
    step: int
    totals: Totals
    seconds: float


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder, self.wanted = folder, set[int]()
        options = ocp.CheckpointManagerOptions(
            preservation_policy=self, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        handlers = {
            "state": ocp.StandardCheckpointHandler(),
            "history": ocp.JsonCheckpointHandler(),
        }
        self.manager = ocp.CheckpointManager(
            folder.absolute(), options=options, item_handlers=handlers
        )

    def should_preserve(self, checkpoints: Sequence[Any], **_: Any) -> list[bool]:
        """Tells Orbax what to keep. It reads no old checkpoint, which may be half deleted."""
        return [checkpoint.step in self.wanted for checkpoint in checkpoints]

    def latest(self) -> int | None:
        return self.manager.latest_step()

    def resume(self, state: State) -> tuple[State, History, Position | None]:
        """Returns the latest state that was saved, or else the given one."""
        history, file = History(), self.folder / WITHIN_EPOCH
        if latest := self.latest():
            state, history = self.restore(latest, state)
        if devices.is_writer():
            clear_partials(self.folder)
        if not file.exists():
            return state, history, None
        try:
            with np.load(file) as saved:
                arrays = dict(saved)
            epoch, step, seconds = arrays["position"].tolist()
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{file}: is damaged ({error}). Delete it, to resume from the last whole epoch."
            ) from error
        if epoch != len(history) + 1:  # the epoch has been finished since
            return state, history, None
        totals = {k.partition("/")[2]: x for k, x in arrays.items() if k.startswith("totals/")}
        return (
            _as_state(arrays, state, file),
            history,
            Position(int(epoch), int(step), totals, seconds),
        )

    def save_within(self, state: State, at: Position) -> None:
        """Saves the state in the middle of an epoch."""
        if devices.is_writer():
            arrays = _by_path(state) | {f"totals/{name}": x for name, x in at.totals.items()}
            with atomic(self.folder / WITHIN_EPOCH) as partial:
                np.savez(
                    partial, position=[at.epoch, at.step, at.seconds], **jax.device_get(arrays)
                )

    def save(self, state: State, history: History, best_epoch: int) -> None:
        """Saves a finished epoch and the history in one atomic write, so that they agree."""
        self.wanted = {len(history), best_epoch}
        arrays = _by_path(jax.device_get(state))
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(arrays), history=ocp.args.JsonSave({"epochs": history})
        )
        try:
            _try_writing(self.folder, [METADATA_BYTES, *(x.nbytes for x in arrays.values())])
            self.manager.save(len(history), args=items)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            raise InputError(
                f"{self.folder}: cannot be written ({_cause(error)}). Earlier checkpoints are "
                "whole: make room, and repeat the command."
            ) from error
        if devices.is_writer():
            (self.folder / WITHIN_EPOCH).unlink(missing_ok=True)

    def restore(self, epoch: int, like: State) -> tuple[State, History]:
        arrays, history = self.read(epoch)
        return _as_state(arrays, like, self.folder / str(epoch)), history

    def read(self, epoch: int) -> tuple[dict[str, Any], History]:
        """Returns an epoch's arrays, each by its path in the state, and the history."""
        try:
            stored = self.manager.item_metadata(epoch).state
            template = {path: np.zeros(x.shape, x.dtype) for path, x in stored.items()}
            items = ocp.args.Composite(
                state=ocp.args.StandardRestore(template), history=ocp.args.JsonRestore()
            )
            saved = self.manager.restore(epoch, args=items)
        except Exception as error:  # Orbax and TensorStore raise many kinds
            raise InputError(
                f"{self.folder / str(epoch)}: damaged checkpoint ({_cause(error)})"
            ) from error
        return saved.state, saved.history["epochs"]


def _try_writing(folder: Path, sizes: Sequence[int]) -> None:
    """Finds a full disk first: Orbax would report it with tracebacks from each of its threads."""
    with tempfile.TemporaryFile(dir=folder) as file:
        file.writelines(map(bytes, sizes))


def _cause(error: Exception) -> str:
    """Returns the system's own words from a message of TensorStore, which runs on for lines."""
    system = re.search(r"\[OS error \d+: \w+ (.*?)\]", str(error))
    return system[1] if system else str(error).partition("\n")[0][:200]


def _as_state(arrays: dict[str, Any], like: State, source: Path) -> State:
    template = _by_path(like)
    for path, leaf in template.items():
        if path not in arrays or np.shape(arrays[path]) != leaf.shape:
            raise InputError(f"{source}: does not fit the run's config.json, in {path}.")
    leaves = [np.asarray(arrays[path], leaf.dtype) for path, leaf in template.items()]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def _by_path(state: State) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="-"): leaf for path, leaf in leaves}
