"""The one trainer: epochs, validation, and resuming. It takes batches from whoever makes them."""

import collections
import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from cxr_jax.base import devices
from cxr_jax.base.console import progress, say
from cxr_jax.base.cores import cores
from cxr_jax.base.errors import InputError
from cxr_jax.models.backbone import Variables
from cxr_jax.training.batches import Batch
from cxr_jax.training.checkpoints import Checkpoints
from cxr_jax.training.history import History, best_epoch, epoch_line
from cxr_jax.training.self_critical import Critic
from cxr_jax.training.state import State
from cxr_jax.training.step import Stepper, Totals, no_totals

CHECK_EVERY = 200  # steps between looks at the loss, each of which waits for the devices
INPUT_WAIT = "wait_for_input"  # the name under which a profile shows it


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trainer:
    """Sees no test study. Each epoch depends only on the seed and the state before it."""

    stepper: Stepper
    seed: int
    train_batches: Callable[[np.random.Generator], Iterator[Batch]]  # one epoch, on this host
    val_batches: Callable[[], Iterator[Batch]]
    # Of decoded reports: the loss can fall while the output collapses to one report.
    val_scores: Callable[[Variables], Mapping[str, float]] = lambda _: {}
    critic: Critic | None = None
    lengths: Sequence[int] = ()  # of the training batches, to compile for before the first epoch

    def fit(
        self, state: State, checkpoints: Checkpoints, records: Sequence[Callable[[History], None]]
    ) -> Variables:
        """Trains to the end from the latest checkpoint, or else `state`. Returns the best model."""
        settings, history = self.stepper.settings, History()
        total, replicate = (
            settings.epochs + settings.self_critical_epochs,
            devices.all_devices().replicate,
        )
        if latest := checkpoints.latest():
            state, history = checkpoints.restore(latest, state)
            say(f"Resuming after epoch {latest} of {total}")
        state = replicate(state)
        if len(history) < settings.epochs:
            self.compile(state)
        for epoch in progress(range(len(history) + 1, total + 1), "Training", unit="epoch"):
            if history and 0 < settings.early_stop <= len(history) - best_epoch(
                history, settings.select
            ):
                say(f"Stopping early: no better {settings.select} in {settings.early_stop} epochs")
                break
            started = time.perf_counter()
            state, totals = self.run_epoch(state, epoch)
            entry = {"epoch": epoch, **_averages(totals, epoch), **self._norms(state, totals)}
            entry |= self.validate(state, epoch)
            history.append({**entry, "seconds": round(time.perf_counter() - started, 2)})
            checkpoints.save(state, history, best_epoch(history, settings.select))
            for record in records:
                record(history)
            say(epoch_line(history[-1]))
        for record in records:  # a resumed run may have had no epoch left
            record(history)
        best = best_epoch(history, settings.select)
        say(f"Keeping epoch {best}, the best by {settings.select}")
        return checkpoints.restore(best, state)[0].variables

    def compile(self, state: State) -> None:
        """Every length at once. Left to the first epoch, they would go one after another."""
        everywhere, batch = (
            devices.all_devices(),
            next(self.train_batches(np.random.default_rng(0))),
        )
        key, totals = self._start()
        with ThreadPoolExecutor(cores()) as pool:
            programs = []
            for length in progress(self.lengths, "Tracing", unit="length", leave=False, delay=2):
                tokens = np.zeros((len(batch.tokens), length), batch.tokens.dtype)
                sized = everywhere.shard(dataclasses.replace(batch, tokens=tokens))
                programs.append(pool.submit(self.stepper.lower(state, totals, sized, key).compile))
            for program in progress(programs, "Compiling", unit="length", leave=False, delay=2):
                program.result()

    def run_epoch(self, state: State, epoch: int, steps: int | None = None) -> tuple[State, Totals]:
        rng, everywhere = np.random.default_rng([self.seed, epoch]), devices.all_devices()
        key, totals = self._start()
        critic = self.critic if epoch > self.stepper.settings.epochs else None
        batches = itertools.islice(self.train_batches(rng), steps)
        feed = batches if critic else _prefetch(batches)
        count = min(steps or math.inf, self.stepper.steps_per_epoch)
        for index in progress(range(int(count)), f"Epoch {epoch}", leave=False, delay=2):
            with jax.profiler.StepTraceAnnotation("train", step_num=index):
                with jax.profiler.TraceAnnotation(INPUT_WAIT):
                    batch = next(feed)
                if critic:
                    variables = {"params": state.params, "constants": state.constants}
                    noise = rng.integers(2**32, size=2, dtype=np.uint32)
                    batch = everywhere.shard(critic.revise(variables, batch, noise))
                state, totals = self.stepper.train(state, totals, batch, key)
            if (index + 1) % CHECK_EVERY == 0:
                _averages(totals, epoch)
        return state, totals

    def validate(self, state: State, epoch: int) -> dict[str, Any]:
        totals = devices.all_devices().replicate(no_totals())
        for batch in _prefetch(self.val_batches()):
            totals = self.stepper.measure(state.variables, totals, batch)
        scores = {**_averages(totals, epoch), **self.val_scores(jax.device_get(state.variables))}
        return {f"val_{name}": value for name, value in scores.items()}

    def _start(self) -> tuple[PyTree, Totals]:
        key = np.asarray(jax.random.PRNGKey(self.seed))
        return devices.all_devices().replicate((key, no_totals()))

    def _norms(self, state: State, totals: Totals) -> dict[str, float]:
        """The gradient's is before clipping, and a mean over the epoch."""
        squares = (np.square(x).sum() for x in jax.tree.leaves(jax.device_get(state.params)))
        return {
            "grad_norm": float(np.asarray(totals)[-1]) / self.stepper.steps_per_epoch,
            "param_norm": math.sqrt(sum(squares)),
        }


def _prefetch(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Starts each transfer to the devices one step before its use."""
    waiting: collections.deque[Batch] = collections.deque()
    for batch in map(devices.all_devices().shard, batches):
        waiting.append(batch)
        if len(waiting) > 1:
            yield waiting.popleft()
    yield from waiting


def _averages(totals: Totals, epoch: int) -> dict[str, float]:
    loss, correct, words, _ = np.asarray(totals).tolist()
    if not math.isfinite(loss):
        raise InputError(
            f"the loss became NaN or infinite in epoch {epoch}. Earlier checkpoints are whole. "
            "Try a lower train.learning_rate, in a new run folder."
        )
    return {"loss": loss / words, "accuracy": correct / words}
