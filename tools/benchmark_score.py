"""Measures the CPU time and memory of `score` on invented reports.

    python -m tools.benchmark_score FOLDER --reports 50000

The reports are synthetic. Each is distinct, and has five to nine sentences: some that most reports
share, and some that are put together at random, so that few of those repeat.
"""

import argparse
import random
import resource
import subprocess
import sys
from pathlib import Path

from cxr_jax.data.tables.rows import format_csv

COMMON = (
    "The heart size is normal.",
    "The lungs are clear.",
    "There is no pleural effusion or pneumothorax.",
    "No focal consolidation is seen.",
    "The mediastinal and hilar contours are unremarkable.",
    "No acute osseous abnormality.",
    "Pulmonary vasculature is within normal limits.",
    "Mild cardiomegaly is unchanged.",
)
PIECES = (
    ("There is", "Again seen is", "Possibly there is", "There is no", "The study shows"),
    ("mild", "moderate", "severe", "small", "patchy", "new", "stable", "increasing", "subtle"),
    ("atelectasis", "pleural effusion", "opacity", "edema", "scarring", "consolidation", "nodule"),
    ("in the left", "in the right", "near the left", "near the right"),
    ("base", "apex", "upper lobe", "lower lobe", "hilum", "mid lung", "costophrenic angle"),
    ("since the prior study", "on the lateral view", "as before", "of unclear cause", "today"),
)
SHARE_COMMON = 0.6


def invent_report(rng: random.Random) -> str:
    count = rng.randint(5, 9)
    common = rng.sample(COMMON, sum(rng.random() < SHARE_COMMON for _ in range(count - 1)))
    rare = [" ".join(map(rng.choice, PIECES)) + "." for _ in range(count - len(common))]
    return " ".join(rng.sample(common + rare, count))


def main(folder: Path, reports: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rng, flags = random.Random(0), []
    for name in ("predictions", "references"):
        rows = [[f"s{index}", invent_report(rng)] for index in range(reports)]
        (folder / f"{name}.csv").write_text(format_csv(["id", "report"], rows), encoding="utf-8")
        flags.append(f"--{name}={folder / name}.csv")
    with (folder / "scores.json").open("w") as output:
        command = [sys.executable, "-c", "from cxr_jax.cli import main; main()", "score", *flags]
        subprocess.run(command, stdout=output, check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds, gigabytes = used.ru_utime + used.ru_stime, used.ru_maxrss / 2**20
    print(f"{reports:,} reports: {seconds:.1f} CPU-seconds, {gigabytes:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure `score` on invented reports.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--reports", type=int, default=50_000)
    main(**vars(parser.parse_args()))
