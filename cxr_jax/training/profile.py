"""An XLA trace of steady-state training steps."""

from pathlib import Path

import jax

from cxr_jax.base.console import say
from cxr_jax.base.devices import all_devices
from cxr_jax.training.loop import Trainer
from cxr_jax.training.state import State

TRACED_STEPS = 30


def write_trace(trainer: Trainer, state: State, folder: Path) -> None:
    """Works on a copy of the state, so that a profiled run ends as any other."""

    def steps() -> None:
        jax.block_until_ready(trainer.run_epoch(all_devices().replicate(state), 1, TRACED_STEPS))

    steps()  # compiles every shape that the trace will meet
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # it would slow the very host code under study
    with jax.profiler.trace(folder, profiler_options=options):
        steps()
    say(f"Trace written. Open it with: xprof {folder}")
