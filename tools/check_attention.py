"""Measures how often a finding's word attends to that finding, on the demo's synthetic phantoms.

python tools/check_attention.py runs/demo [--picture=FILE.png]
"""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import numpy as np
from PIL import Image

import cxr_jax
from cxr_jax.cli import reporting_errors
from cxr_jax.data.datasets.phantoms import Phantom, draw_phantom
from cxr_jax.inference.api import Report
from cxr_jax.reporting.report import save_figure

FIRST_UNSEEN = 100_000  # no run has this many phantoms


def read_unseen(run: Path, count: int) -> list[tuple[Phantom, Report]]:
    phantoms = [draw_phantom(FIRST_UNSEEN + index) for index in range(count)]
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{index}.png") for index in range(count)]
        for phantom, file in zip(phantoms, files, strict=True):
            Image.fromarray(np.rint(phantom.image * 255).astype(np.uint8)).save(file)
        reports = cxr_jax.load(run).generate(files)
    if reports[0].attention is None:
        raise cxr_jax.InputError(f"{run}: this system has no spatial attention")
    return list(zip(phantoms, reports, strict=True))


def pointing(pairs: list[tuple[Phantom, Report]]) -> dict[str, dict[str, float]]:
    """Returns how often attention peaks in a cell that the finding touches, beside chance."""
    trials = defaultdict(list)
    for phantom, report in pairs:
        for word in phantom.places.keys() & report.words:
            weights = report.attention[report.words.index(word), 0]
            side = len(weights)
            cells = phantom.places[word].reshape(side, -1, side, len(phantom.image) // side)
            touched = cells.any(axis=(1, 3))
            trials[word].append((touched.flat[weights.argmax()], touched.mean()))
    return {
        word: {"cases": len(rows), "hit": np.mean(rows, 0)[0], "chance": np.mean(rows, 0)[1]}
        for word, rows in sorted(trials.items())
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("--phantoms", type=int, default=400)
    parser.add_argument("--picture", type=Path, help="of the first phantom with all three findings")
    arguments = parser.parse_args()
    with reporting_errors():
        pairs = read_unseen(arguments.run, arguments.phantoms)
        print(json.dumps(pointing(pairs), indent=1))
        if arguments.picture:
            _, report = max(pairs, key=lambda pair: len(pair[0].places))
            title = "A synthetic phantom that training never saw"
            save_figure(arguments.picture, report, title)


if __name__ == "__main__":
    main()
