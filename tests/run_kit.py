"""Runs the product as a user does, and reads what it wrote."""

import contextlib
import csv
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from cxr_jax.cli import main
from cxr_jax.data.datasets.phantoms import draw_phantom

ROOT = Path(__file__).parent.parent
MAIN = [sys.executable, str(ROOT / "main.py")]
# 75 training studies, 8 for validation and 21 for testing: every last batch is uneven.
SETTINGS = {
    "data.phantoms": "104",
    "model.width": "16",
    "train.epochs": "4",
    "train.batch_size": "16",
    "train.learning_rate": "0.02",
    "decode.batch_size": "16",
}
TINY = [f"--config.{key}={value}" for key, value in SETTINGS.items()]
LM = ["--config=demo:lm", "--config.data.phantoms=400", "--config.data.visits=2"]
OPTIMISED = {"JAX_DISABLE_MOST_OPTIMIZATIONS": 0, "XLA_FLAGS": ""}
SMALL = ["--config.encoder.name=small", "--config.encoder.image_size=64"]


def start(*arguments, program=MAIN, **environment):
    return subprocess.Popen(
        [*program, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    try:
        output, _ = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output


def command(*arguments, **options):
    return finish(start(*arguments, **options))


def refusal(*arguments):
    """The one message that a command ends with."""
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code


@contextlib.contextmanager
def own_registries():
    """Whatever a plugin registers meanwhile is forgotten afterwards, as when a process ends."""
    # These are imported late, for jaxtyping's import hook.
    from cxr_jax.encoders.families import families
    from cxr_jax.evaluation.custom_scores import _SCORES
    from cxr_jax.models.decoders import systems

    with mock.patch.dict(systems()), mock.patch.dict(families()), mock.patch.dict(_SCORES):
        yield


def rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def reports(folder):
    return {row["id"]: row["report"] for row in rows(folder / "predictions.csv")}


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def history(run):
    """Without the times."""
    records = map(json.loads, (run / "history.jsonl").read_text().splitlines())
    return [{key: value for key, value in r.items() if key != "seconds"} for r in records]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def save_phantom(index, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.rint(draw_phantom(index).image * 255).astype(np.uint8)).save(path, "PNG")
    return path
