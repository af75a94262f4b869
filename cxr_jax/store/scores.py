"""Ties a run's scores to the model that earned them, so that they are never shown for another."""

import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cxr_jax.base.messages import InputError, say
from cxr_jax.base.storage import file_sha256

MODEL_FILE = "model.safetensors"
SUPERSEDED = "superseded"
# What scoring a model writes, as patterns.
RESULTS = (
    *("metrics.json", "report.html", "predictions*.csv", "probabilities.csv", "controls.csv"),
    *("cases.npz", "studies.json", "figures", "evaluations"),
)


def are_current(metrics: Mapping[str, Any], run: Path) -> bool:
    """Returns whether a metrics.json, the run's own or one of its evaluations, is of its model."""
    if not (run / MODEL_FILE).exists():  # left out of a copy, so it cannot be another one
        return True
    if "model_sha256" in metrics:
        return metrics["model_sha256"] == file_sha256(run / MODEL_FILE)
    # Formats 1 and 2 have no hash, but their training time grew with every further epoch.
    seconds = sum(record["seconds"] for record in read_history(run))
    return abs(seconds - metrics.get("train_seconds", 0)) < 0.02


def set_aside(folder: Path, model: str, patterns: Sequence[str] = RESULTS) -> None:
    """Moves results that are about to be outdated to superseded/, under their model's hash."""
    if found := [path for pattern in patterns for path in folder.glob(pattern)]:
        names = (f"{model[:12]}{f'-{n}' * (n > 1)}" for n in itertools.count(1))
        target = next(x for name in names if not (x := folder / SUPERSEDED / name).exists())
        target.mkdir(parents=True)
        for path in found:
            path.rename(target / path.name)
        say(f"Earlier results were moved to {target}")


def read_history(run: Path) -> list[dict[str, Any]]:
    """Reads the record of each epoch. A run with no decoder has none."""
    path = run / "history.jsonl"
    try:
        return list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON Lines ({error})") from error
