"""A piece of work that the product and its PyTorch twin both do, and how they are timed."""

import dataclasses
import time
from collections.abc import Callable
from statistics import median

import jax
import numpy as np
import torch

from cxr_jax.base.cores import cores
from tools.twins.form import Form

Runner = Callable[[], object]  # returns once its work is done
SHORTEST_SECONDS = 0.3  # quicker work is repeated
FINALISTS = 2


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
    graphs: bool = True  # whether the twin can be a CUDA graph
    compiles: bool = True  # whether it has a form for `torch.compile`


def seconds(run: Runner, shortest: float) -> float:
    started, count = time.perf_counter(), 0
    while not count or time.perf_counter() - started < shortest:
        run()
        count += 1
    return (time.perf_counter() - started) / count


def measure(race: Race, course: Course, repeats: int, compiled: bool) -> dict:
    """Heats find the twin's best forms. They then take turns with the product."""
    shortest = 0 if course.shrunk else SHORTEST_SECONDS
    first, heats, finalists = seconds(race.ours, 0), {}, {}

    def heat(form: Form) -> float:
        finalists[str(form)], error = race.twin(form)
        # Against the product's time just then, since a shared machine's speed drifts.
        speedup = seconds(finalists[str(form)], shortest) / seconds(race.ours, shortest)
        heats[str(form)] = {"speedup": speedup, "error": error}
        for name in sorted(finalists, key=lambda name: heats[name]["speedup"])[FINALISTS:]:
            del finalists[name]
        return speedup

    for forms in _forms(race, course):
        fastest = min(forms, key=heat)
        if compiled and race.compiles:
            heat(dataclasses.replace(fastest, compiled=True))

    runners = race.ours, *finalists.values()
    rounds = [[seconds(run, shortest) for run in runners] for _ in range(repeats)]
    ours, *others = zip(*rounds, strict=True)
    best, theirs = min(zip(finalists, others, strict=True), key=lambda pair: median(pair[1]))
    ratios = [b / a for a, b in zip(ours, theirs, strict=True)]
    return {
        "speedup": median(theirs) / median(ours),
        "speedup_range": [min(ratios), max(ratios)],
        "unit": race.unit,
        "per_second": {"jax": race.items / median(ours), "torch": race.items / median(theirs)},
        "compile_seconds": max(0, first - median(ours)),
        "torch_form": best,
        "heats": heats,
        "agrees": all(heat["error"] <= race.tolerance for heat in heats.values()),
    }


def _forms(race: Race, course: Course) -> list[list[Form]]:
    """Each batch size, with the cores working together on a batch, and with each on a part."""
    layouts = sorted({(1, cores()), (cores(), 1)}) if course.device == "cpu" else [(1, 1)]
    shared = {"device": course.device, "dtype": getattr(torch, course.precision)}
    shared["graph"] = race.graphs and course.device == "cuda"
    return [
        [
            Form(**shared, rows=max(1, rows // workers), threads=threads, workers=workers)
            for rows in race.batch_sizes
        ]
        for workers, threads in layouts
        if workers <= max(race.batch_sizes)
    ]
