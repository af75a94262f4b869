"""Times the work that people wait for. Run it on an idle machine.

    python tools/waiting.py --workdir=RUN [--against=CHECKOUT] FOLDER

FOLDER holds X-rays, each a study. To see what a change costs, name a checkout without it: the two
then take turns in this Python. Each has a cache of its own, which an untimed round fills.

| Work   | What is timed |
| batch  | `predict` on the first --images of FOLDER, with pictures and page |
| cold   | `predict --no_pictures` on one image, as a process from start to end |
| search | finding the studies among --files synthetic DICOM files, two to a study |
"""

import argparse
import csv
import io
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pydicom

ROOT = Path(__file__).resolve().parent.parent
WORK = ("batch", "cold", "search")
WARM_IMAGES = 33  # enough for an earlier release to compile all the shapes of its batches
COLD_ROUNDS = 7  # it is short, and varies most
SEARCH = """
import pathlib, sys
from cxr_jax.data.xray.inputs import find_studies
studies, problems = find_studies([pathlib.Path(sys.argv[1])])
assert len(studies) == int(sys.argv[2]) and not problems
"""
NUMBER, VIEW = "987654321", "XX"  # what differs from file to file
TAGS = {
    "SpecificCharacterSet": "ISO_IR 100",
    "ImageType": ["ORIGINAL", "PRIMARY"],
    "SOPClassUID": pydicom.uid.DigitalXRayImageStorageForPresentation,
    "StudyInstanceUID": f"2.25.{NUMBER}",
    "SeriesInstanceUID": f"2.25.1{NUMBER}",
    **dict.fromkeys(("AccessionNumber", "PatientID", "StudyID"), NUMBER),
    **dict.fromkeys(("StudyDate", "SeriesDate", "AcquisitionDate", "ContentDate"), "20200102"),
    **dict.fromkeys(("StudyTime", "SeriesTime", "AcquisitionTime", "ContentTime"), "101500"),
    **dict.fromkeys(("Manufacturer", "InstitutionName", "StationName", "DetectorID"), "SYNTHETIC"),
    **dict.fromkeys(("KVP", "Exposure", "ExposureTime", "XRayTubeCurrent", "SeriesNumber"), 100),
    **dict.fromkeys(("BodyPartExamined", "StudyDescription", "ProtocolName"), "CHEST"),
    **dict.fromkeys(("ViewPosition", "SeriesDescription"), VIEW),
    "PatientName": f"SYNTHETIC^P{NUMBER}",
    "PatientBirthDate": "19600304",
    "PatientSex": "F",
    "PatientAge": "059Y",
    "Modality": "DX",
    "PresentationIntentType": "FOR PRESENTATION",
    "WindowCenter": 2048,
    "WindowWidth": 4096,
}


def invent_files(folder: Path, studies: int) -> None:
    """Small images under a header of some 50 tags, in a folder for each study."""
    dataset = pydicom.Dataset()
    dataset.update(TAGS)
    pixels = np.random.default_rng(0).integers(0, 4096, (64, 64), np.uint16)
    dataset.set_pixel_data(pixels, "MONOCHROME2", 12)
    dataset.save_as(template := io.BytesIO(), enforce_file_format=True)
    for study in range(studies):
        (folder / str(study)).mkdir(parents=True)
        content = template.getvalue().replace(NUMBER.encode(), b"%d" % (10**8 + study))
        for view in "PA", "LL":
            file = folder / f"{study}/{study}{view}.dcm"
            file.write_bytes(content.replace(f"\2\0{VIEW}".encode(), f"\2\0{view}".encode(), 2))


class Checkout:
    def __init__(self, path: Path, cache: Path, workdir: Path) -> None:
        self.path, self.cache, self.workdir = path, cache, workdir
        self.rows: dict[str, dict[str, str]] = {}  # of every study that it has predicted

    def python(self, *arguments: object) -> dict[str, float]:
        """The seconds that a process takes."""
        environment = os.environ | {"CXR_JAX_CACHE": str(self.cache), "PYTHONPATH": str(self.path)}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        command = [sys.executable, *map(str, arguments)]
        before = _clocks()
        done = subprocess.run(command, cwd=self.path, env=environment, capture_output=True)
        if done.returncode:
            sys.exit(done.stderr.decode(errors="replace"))
        return {clock: now - before[clock] for clock, now in _clocks().items()}

    def predict(self, *arguments: object) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as output:
            flags = f"--workdir={self.workdir}", f"--output={output}"
            seconds = self.python("main.py", "predict", *flags, *arguments)
            with Path(output, "predictions.csv").open(encoding="utf-8-sig", newline="") as file:
                self.rows |= {row["id"]: row for row in csv.DictReader(file)}
        return seconds


def _clocks() -> dict[str, float]:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {"wall": time.perf_counter(), "cpu": usage.ru_utime + usage.ru_stime}


def race(checkouts: dict[str, Checkout], work, rounds: int) -> dict:
    """The median seconds of each checkout, and how many times as fast this one is."""
    times = [{name: work(each) for name, each in checkouts.items()} for _ in range(rounds)]
    result: dict = {
        name: {clock: round(median(t[name][clock] for t in times), 2) for clock in ("wall", "cpu")}
        for name in checkouts
    }
    if "other" in checkouts:
        ratios = [round(t["other"]["wall"] / t["this"]["wall"], 2) for t in times]
        result |= {"times_as_fast": round(median(ratios), 2), "range": [min(ratios), max(ratios)]}
    return result


def agreement(this: Checkout, other: Checkout) -> dict:
    """The table rounds probabilities to 1e-4."""
    pairs = [(row, other.rows[id_]) for id_, row in this.rows.items()]
    gaps = [
        abs(float(ours[column]) - float(theirs[column]))
        for ours, theirs in pairs
        for column in ours
        if column.startswith("p_") and ours[column] and theirs.get(column)
    ]
    return {
        "studies": len(pairs),
        "withheld": sum(ours["status"] == "withheld" for ours, _ in pairs),
        "same_findings": sum(ours["findings"] == theirs["findings"] for ours, theirs in pairs),
        "largest_gap_in_probability": round(max(gaps), 4) if gaps else None,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--work", nargs="+", choices=WORK, default=WORK)
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=2, help="of the batch")
    flags = parser.parse_args()
    images = sorted(flags.folder.resolve().iterdir())[: flags.images]
    paths = {"this": ROOT} | ({"other": flags.against.resolve()} if flags.against else {})

    def report(name: str, result: dict) -> None:
        print(json.dumps({name: result}), flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        checkouts = {
            name: Checkout(path, Path(scratch, name), flags.workdir.resolve())
            for name, path in paths.items()
        }
        if "cold" in flags.work:
            arguments = "--no_pictures", images[0]
            report("first_ever", race(checkouts, lambda each: each.predict(*arguments), 1))
            report("cold", race(checkouts, lambda each: each.predict(*arguments), COLD_ROUNDS))
        if "batch" in flags.work:
            race(checkouts, lambda each: each.predict(*images[:WARM_IMAGES]), 1)
            result = race(checkouts, lambda each: each.predict(*images), flags.rounds)
            report("batch", {"images": len(images)} | result)
        if flags.against and checkouts["this"].rows:
            report("agreement", agreement(*checkouts.values()))
        if "search" in flags.work:
            invent_files(files := Path(scratch, "files"), studies := flags.files // 2)
            result = race(checkouts, lambda each: each.python("-c", SEARCH, files, studies), 1)
            report("search", {"files": 2 * studies} | result)


if __name__ == "__main__":
    main()
