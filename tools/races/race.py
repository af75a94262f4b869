"""A piece of work that the product and its PyTorch twin both do, and how they are timed."""

import dataclasses
import statistics
import time
from collections.abc import Callable

import jax
import numpy as np
import torch

from cxr_jax.base.cores import cores
from tools.twins.form import Form

Runner = Callable[[], object]  # returns once its work is done
SHORTEST_SECONDS = 0.3  # quicker work is repeated


@dataclasses.dataclass(frozen=True, kw_only=True)
class Course:
    precision: str
    shrunk: bool = False  # tiny sizes, which show only that everything runs and agrees

    @property
    def device(self) -> str:
        return "cpu" if jax.default_backend() == "cpu" else "cuda"

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.tensor(array, device=self.device)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Race:
    ours: Runner
    # The twin in some form, and how far its output is from the product's.
    twin: Callable[[Form], tuple[Runner, float]]
    batch_sizes: tuple[int, ...]  # for the twin to choose from
    tolerance: float
    items: int
    unit: str
    flops: float  # of the plain algorithm's products, without padding


def seconds(run: Runner, shortest: float) -> float:
    started, count = time.perf_counter(), 0
    while not count or time.perf_counter() - started < shortest:
        run()
        count += 1
    return (time.perf_counter() - started) / count


def measure(race: Race, course: Course, repeats: int, compiled: bool) -> dict:
    """Heats find the twin's best form. It then takes turns with the product."""
    shortest = 0 if course.shrunk else SHORTEST_SECONDS
    first, heats, best = seconds(race.ours, 0), {}, {}

    def enter(form: Form) -> float:
        started = time.perf_counter()
        run, error = race.twin(form)
        setup, taken = time.perf_counter() - started, min(seconds(run, shortest) for _ in range(2))
        heats[str(form)] = {"per_second": race.items / taken, "error": error}
        if taken < best.get("taken", np.inf):
            best.update(taken=taken, form=str(form), run=run, setup=setup)
        return taken

    for forms in _forms(race, course):
        fastest = min(forms, key=enter)
        if compiled:
            enter(dataclasses.replace(fastest, compiled=True))
    rounds = [[seconds(run, shortest) for run in (race.ours, best["run"])] for _ in range(repeats)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    ratios = [b / a for a, b in rounds]
    return {
        "speedup": theirs / ours,
        "speedup_range": [min(ratios), max(ratios)],
        "unit": race.unit,
        "per_second": {"jax": race.items / ours, "torch": race.items / theirs},
        "compile_seconds": {"jax": max(0, first - ours), "torch": best["setup"]},
        "torch_form": best["form"],
        "heats": heats,
        "agrees": all(heat["error"] <= race.tolerance for heat in heats.values()),
    }


def _forms(race: Race, course: Course) -> list[list[Form]]:
    """A list of batch sizes for each way of using the cores."""
    layouts = {(1, cores()), (cores(), 1)} if course.device == "cpu" else {(1, 1)}
    shared = {"device": course.device, "dtype": getattr(torch, course.precision)}
    return [
        [Form(**shared, rows=rows, threads=threads, workers=workers) for rows in race.batch_sizes]
        for workers, threads in sorted(layouts)
    ]
