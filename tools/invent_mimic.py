"""Writes an invented tree in the form of MIMIC-CXR-JPG, for tests and benchmarks.

    python -m tools.invent_mimic FOLDER --studies 3000

Images and reports are drawn phantoms, all different. Nothing in it comes from MIMIC-CXR.
"""

import argparse
import contextlib
import csv
import datetime
import gzip
import textwrap
import uuid
from pathlib import Path

import numpy as np
from PIL import Image

from cxr_jax.data.datasets.phantoms import Phantom, draw_phantom
from cxr_jax.findings.names import OBSERVATIONS

TABLES = {
    "split": ("dicom_id", "study_id", "subject_id", "split"),
    "metadata": ("dicom_id", "subject_id", "study_id", "StudyDate", "StudyTime", "ViewPosition"),
    "chexpert": ("subject_id", "study_id", *sorted(OBSERVATIONS)),
}
VIEWS = (("PA", "LATERAL"), ("AP",), ("AP", "AP", "LL"), ("",), ("AP",))  # 1.6 images a study
SPLITS = ("train", "validate", "test", *["train"] * 7)
INDICATIONS = ("INDICATION:  ___ with an invented cough.", "HISTORY:  Invented fever.", "")
OBSERVATION_OF = {
    "enlarged": "Cardiomegaly",
    "effusion": "Pleural Effusion",
    "nodule": "Lung Lesion",
}


def invent_mimic(folder: Path, studies: int) -> Path:
    """Study N shows phantom N. A patient has two studies, and 6 studies fill every split.

    As in MIMIC-CXR, ids say nothing of order: every other patient's first id is the later study.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        tables = {}
        for name, columns in TABLES.items():
            path = folder / f"mimic-cxr-2.0.0-{name}.csv.gz"
            file = stack.enter_context(gzip.open(path, "wt", newline=""))
            tables[name] = csv.DictWriter(file, columns, extrasaction="ignore")
            tables[name].writeheader()
        for index in range(studies):
            _write_study(folder, tables, index)
    return folder


def _write_study(folder: Path, tables: dict[str, csv.DictWriter], index: int) -> None:
    phantom, number = draw_phantom(index), index // 2
    patient, study = 10_000_000 + number % 10 * 1_000_000 + number // 10, 50_000_000 + index
    place = folder / f"files/p{str(patient)[:2]}/p{patient}/s{study}"
    place.mkdir(parents=True, exist_ok=True)
    place.with_suffix(".txt").write_text(_report(phantom, INDICATIONS[index % len(INDICATIONS)]))
    row = {"subject_id": patient, "study_id": study, "split": SPLITS[number % len(SPLITS)]}
    day = datetime.date(2150, 1, 1) + datetime.timedelta(number % 999 + 40 * ((index + number) % 2))
    row |= {"StudyDate": f"{day:%Y%m%d}", "StudyTime": f"{8 + index % 12}3015.125"}
    present = [OBSERVATION_OF[word] for word in phantom.places] or ["No Finding"]
    tables["chexpert"].writerow(row | dict.fromkeys(present, 1.0))
    for shift, view in enumerate(VIEWS[index % len(VIEWS)]):
        name = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{index}.{shift}"))
        pixels = np.roll(phantom.image * 255, shift, axis=1).astype(np.uint8)
        Image.fromarray(pixels).save(place / f"{name}.jpg", quality=90)
        for table in ("split", "metadata"):
            tables[table].writerow(row | {"dicom_id": name, "ViewPosition": view})


def _report(phantom: Phantom, indication: str) -> str:
    paragraphs = (
        *filter(None, [indication]),
        "COMPARISON:  ___.",
        f"FINDINGS:  {phantom.report}",
        f"IMPRESSION:  {'Abnormal' if phantom.places else 'Normal'} phantom.",
    )
    lines = [
        textwrap.fill(text, 79, initial_indent=" ", subsequent_indent=" ") for text in paragraphs
    ]
    return f"{'FINAL REPORT':>45}\n" + "\n \n".join(lines) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write an invented MIMIC-CXR-JPG tree.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--studies", type=int, default=3000)
    invent_mimic(**vars(parser.parse_args()))
