"""The one trainer: it runs epochs, validates, logs, saves and resumes, whatever the loss is."""

import collections
import contextlib
import dataclasses
import itertools
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import jax
import numpy as np
from jaxtyping import PyTree

from cxr_jax.base import devices
from cxr_jax.base.messages import InputError, progress, say
from cxr_jax.models.backbone import Variables
from cxr_jax.store.folder import RunFolder
from cxr_jax.training.checkpoints import Checkpoints, Position
from cxr_jax.training.history import Board, best_epoch, epoch_line
from cxr_jax.training.self_critical import Critic
from cxr_jax.training.step import State, Stepper, Totals, averages, no_totals

LOG_EVERY = 50  # steps between looks at the loss, each of which waits for the devices
AGREE_EVERY = 10  # steps after which several hosts ask each other whether to stop
UNSAVED_SECONDS = 30  # of work, that a kill during validation may cost besides
TRACED_STEPS = 30
INPUT_WAIT = "wait_for_input"  # the name under which a profile shows it


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trainer:
    """Trains a model. Each step depends only on the seed and the state before it."""

    stepper: Stepper
    seed: int
    # This host's rows of an epoch's batches, from the given one on.
    train_batches: Callable[[np.random.Generator, int], Iterator[PyTree]]
    validate: Callable[[Variables], Mapping[str, float]]
    critic: Critic | None = None

    def fit(self, variables: Variables, folder: RunFolder, profile: bool = False) -> Variables:
        """Trains to the end, from the folder's checkpoint if it has one. Returns the best model."""
        settings, checkpoints = self.stepper.settings, Checkpoints(folder.checkpoints)
        total = settings.epochs + settings.self_critical_epochs
        state = jax.device_get(jax.jit(self.stepper.init)(variables))
        if profile:
            self.write_trace(state, folder.path / "profile")
        state, history, position = checkpoints.resume(state)
        if position:
            say(f"Resuming after step {position.step:,} of epoch {position.epoch} of {total}")
        elif history:
            say(f"Resuming after epoch {len(history)} of {total}")
        state = devices.all_devices().replicate(state)

        with contextlib.closing(Board(folder.path / "tensorboard", devices.is_writer())) as board:
            for epoch in range(len(history) + 1, total + 1):
                since_best = history and len(history) - best_epoch(history, settings.select)
                if since_best and 0 < settings.early_stop <= since_best:
                    say(f"Stopping early: no better {settings.select} in {since_best} epochs")
                    break
                start, position = position or Position(epoch, 0, no_totals(), 0.0), None
                state, end = self.supervise(state, start, checkpoints, board)
                started = time.perf_counter()
                scores = {f"val_{k}": x for k, x in self.validate(state.variables).items()}
                record = {"epoch": epoch, **_checked(averages(end.totals) | scores, epoch)}
                squares = (
                    np.square(x).sum() for x in jax.tree.leaves(jax.device_get(state.params))
                )
                seconds = round(end.seconds + time.perf_counter() - started, 2)
                history.append(record | {"param_norm": math.sqrt(sum(squares)), "seconds": seconds})
                checkpoints.save(state, history, best_epoch(history, settings.select))
                folder.write_history(history)
                board.write_epochs(history)
                say(epoch_line(history[-1], total, float(end.totals["rows"]) / end.seconds))
            folder.write_history(history)  # a resumed run may have had no epoch left
            board.write_epochs(history)
        best = best_epoch(history, settings.select)
        say(f"Keeping epoch {best}, the best on validation")
        return checkpoints.restore(best, state)[0].variables

    def supervise(
        self, state: State, start: Position, checkpoints: Checkpoints, board: Board
    ) -> tuple[State, Position]:
        """Runs the rest of an epoch. It logs, and saves every few minutes and on SIGTERM."""
        count, minutes = self.stepper.steps_per_epoch, self.stepper.settings.checkpoint_minutes
        epoch, hosts, at = start.epoch, jax.process_count(), start
        logged, saved, began = start, start, time.perf_counter() - start.seconds
        steps = self.steps(state, epoch, start.step, start.totals)
        bar = progress(steps, f"Epoch {epoch}", total=count, initial=at.step, leave=False, delay=2)
        with _deferred_sigterm() as stop:
            for step, (state, totals) in enumerate(bar, start.step + 1):
                at = Position(epoch, step, totals, time.perf_counter() - began)
                if step % LOG_EVERY == 0 or step == count:
                    totals = jax.device_get(totals)
                    at = Position(epoch, step, totals, time.perf_counter() - began)
                    recent = {name: x - logged.totals.get(name, 0) for name, x in totals.items()}
                    scalars = _checked(averages(recent), epoch)
                    scalars["examples_per_second"] = recent["rows"] / (at.seconds - logged.seconds)
                    board.write_step((epoch - 1) * count + step, scalars)
                    bar.set_postfix({name: float(x) for name, x in scalars.items()}, refresh=False)
                    logged = at
                # A host that stopped alone would leave the others waiting in their next step.
                asks = hosts == 1 or step % AGREE_EVERY == 0 or step == count
                stops = asks and any(devices.gather_lists([stop.is_set()]))
                patience = min(60 * minutes, UNSAVED_SECONDS) if step == count else 60 * minutes
                if stops or at.seconds - saved.seconds >= patience:
                    _checked(averages(totals), epoch)
                    checkpoints.save_within(state, saved := at)
                if stops:
                    devices.wait_for_hosts("saved")
                    say(
                        f"Saved after step {step:,} of epoch {epoch}. Repeat the command to resume."
                    )
                    stop.set()
                    break
        # The program's own handler of SIGTERM may have let it live.
        return self.supervise(state, at, checkpoints, board) if at.step < count else (state, at)

    def steps(
        self, state: State, epoch: int, start: int = 0, totals: Totals | None = None
    ) -> Iterator[tuple[State, Totals]]:
        """Yields the state and the totals after each step of an epoch, from step `start` on."""
        everywhere = devices.all_devices()
        key = everywhere.replicate(np.asarray(jax.random.PRNGKey(self.seed)))
        critic = self.critic if epoch > self.stepper.settings.epochs else None
        batches = self.train_batches(np.random.default_rng([self.seed, epoch]), start)
        feed = batches if critic else _prefetch(batches)
        for index in range(start, self.stepper.steps_per_epoch):
            with jax.profiler.StepTraceAnnotation("train", step_num=index):
                with jax.profiler.TraceAnnotation(INPUT_WAIT):
                    batch = next(feed)
                if critic:
                    variables = {"params": state.params, "constants": state.constants}
                    noise = np.random.SeedSequence([self.seed, epoch, index + 1]).generate_state(2)
                    batch = everywhere.shard(critic.revise(variables, batch, noise))
                if index == start:
                    zeros = self.stepper.zeros(state.variables, batch)
                    totals = everywhere.replicate(zeros | jax.device_get(totals or {}))
                state, totals = self.stepper.train(state, totals, batch, key)
            yield state, totals

    def run_epoch(self, state: State, epoch: int, steps: int | None = None) -> tuple[State, Totals]:
        """Returns the state after an epoch, or after its first steps. It saves nothing."""
        return collections.deque(itertools.islice(self.steps(state, epoch), steps), 1).pop()

    def write_trace(self, state: State, folder: Path) -> None:
        """Writes an XLA trace of some steps. They work on a copy, so the run ends as any other."""

        def steps() -> None:
            copy = devices.all_devices().replicate(state)
            jax.block_until_ready(self.run_epoch(copy, 1, TRACED_STEPS))

        steps()  # compiles every shape that the trace will meet
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0  # it would slow the very host code under study
        with jax.profiler.trace(folder, profiler_options=options):
            steps()
        say(f"Trace written. Open it with: xprof {folder}")


def mean_losses(
    stepper: Stepper, variables: Variables, batches: Iterator[PyTree]
) -> dict[str, float]:
    """Returns the model's losses and accuracy on some batches, without training it."""
    totals = None
    for batch in _prefetch(batches):
        totals = totals or devices.all_devices().replicate(stepper.zeros(variables, batch))
        totals = stepper.measure(variables, totals, batch)
    return averages(totals or no_totals())


@contextlib.contextmanager
def _deferred_sigterm() -> Iterator[threading.Event]:
    """Holds SIGTERM back until the block ends, and yields whether it has come."""
    came = threading.Event()
    if threading.current_thread() is not threading.main_thread():  # which alone takes signals
        yield came
        return
    usual = signal.signal(signal.SIGTERM, lambda *_: came.set())
    try:
        yield came
    finally:
        signal.signal(signal.SIGTERM, usual or signal.SIG_DFL)
        if came.is_set():
            signal.raise_signal(signal.SIGTERM)


def _prefetch(batches: Iterator[PyTree]) -> Iterator[PyTree]:
    """Starts each transfer to the devices one step before its use."""
    placed = itertools.chain(map(devices.all_devices().shard, batches), [None])
    return (batch for batch, _ in itertools.pairwise(placed))


def _checked(scalars: dict[str, float], epoch: int) -> dict[str, float]:
    if not math.isfinite(scalars["loss"] + scalars["grad_norm"] + scalars.get("val_loss", 0)):
        raise InputError(
            f"the loss became NaN or infinite in epoch {epoch}. Earlier checkpoints are whole. "
            "Try a lower learning rate, in a new run folder."
        )
    return scalars
