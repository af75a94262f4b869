"""Writes another hospital's export, all synthetic: phantoms with its own wording and contrast.

    python tools/invent_hospital.py FOLDER [--studies=280]

FOLDER gets `images/`, `reports.csv`, and `labels.csv`, which has a column for each finding.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from cxr_jax.base.storage import write_text
from cxr_jax.data.datasets.phantoms import draw_phantom
from cxr_jax.data.tables.rows import format_csv

FIRST = 200_000  # beyond any phantom of the demo
WORDING = {"Enlarged heart": "There is cardiomegaly", "Normal heart size": "The heart is normal"}
FINDINGS = ("cardiomegaly", "effusion", "nodule")


def invent_hospital(folder: Path, studies: int) -> Path:
    """A patient has two studies. Sex and age are made up, and change nothing in the image."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rows = []
    for index in range(studies):
        phantom, image = draw_phantom(FIRST + index), f"images/{index:04d}.png"
        Image.fromarray(np.uint8(30 + 200 * phantom.image**1.3)).save(folder / image)
        report, patient = phantom.report, index // 2
        for theirs, ours in WORDING.items():
            report = report.replace(theirs, ours)
        row = {"image": image, "patient": f"H{patient}", "sex": "FM"[patient % 2], "report": report}
        row |= {"age": 25 + patient * 7 % 60, "view": "AP" if index % 3 else "PA"}
        rows.append(row | {name: int(phantom.labels[name]) for name in FINDINGS})
    common = ["image", "patient", "sex", "age", "view"]
    write_text(folder / "reports.csv", format_csv([*common, "report"], rows))
    write_text(folder / "labels.csv", format_csv([*common, *FINDINGS], rows))
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--studies", type=int, default=280)
    invent_hospital(**vars(parser.parse_args()))
