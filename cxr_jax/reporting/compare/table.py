"""A comparison's rows, before they are given a format."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from cxr_jax.reporting.compare.finished_run import FinishedRun

Figures = Mapping[str, float]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Row:
    name: str
    runs: int
    mean: dict[str, float]
    spread: dict[str, float]  # standard deviation over runs; empty for one run
    is_control: bool = False
    # Each score's difference from the first row, and its p.
    paired: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)
    wins: frozenset[str] | None = None  # where every run beats its blind controls, if tested


@dataclasses.dataclass(frozen=True, kw_only=True)
class Comparison:
    rows: list[Row]
    conditions: dict[str, str]  # dataset, protocol, section, split and labeler
    custom: dict[str, str]  # the labels of named scores and of plugins', by name
    ranked_by: str | None = None  # on validation, the score that the rows are sorted by


def averaged(name: str, figures: Sequence[Figures], is_control: bool = False) -> Row:
    """Of the scores that every run has."""
    shared = [key for key in figures[0] if all(key in each for each in figures)]
    values = {key: [each[key] for each in figures] for key in shared}
    return Row(
        name=f"control: {name.lower()}" if is_control else name,
        runs=len(figures),
        mean={key: float(np.mean(each)) for key, each in values.items()},
        spread={k: float(np.std(each, ddof=1)) for k, each in values.items() if len(figures) > 1},
        is_control=is_control,
    )


def numbers(stored: Mapping[str, object], keys: Sequence[str]) -> dict[str, float]:
    """Those of some stored figures that have a value."""
    return {key: float(x) for key in keys if isinstance(x := stored.get(key), int | float)}


def describe_splits(runs: Sequence[FinishedRun], part: str) -> str:
    count = len({run.split for run in runs})
    sizes = "/".join(map(str, sorted({len(run.studies) for run in runs})))
    return f"{f'{count} splits' if count > 1 else 'one split'} of {sizes} {part} studies"
