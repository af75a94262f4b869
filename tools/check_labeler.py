"""Scores the labeler against IU X-Ray's MeSH terms, and counts inconsistent real reports.

python -m tools.check_labeler --source=IU_FOLDER --split_file=annotation.json --split=val

With --chexbert_labels, it also scores the 14 observations against what CheXbert read.
"""

import argparse
import csv
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from sklearn.metrics import f1_score, precision_recall_fscore_support

from cxr_jax.base.messages import InputError
from cxr_jax.data.datasets import iu_xray
from cxr_jax.data.datasets.dataset import Source
from cxr_jax.data.splits import split_studies
from cxr_jax.data.study import SPLITS
from cxr_jax.findings.consistency import contradictions, repeats
from cxr_jax.findings.labeler import asserted
from cxr_jax.findings.names import GROUPS, OBSERVATIONS


def print_agreement(
    reports: Sequence[str], labels: Sequence[Mapping[str, bool | None]], names: Sequence[str]
) -> None:
    """Uncertain counts as present, on both sides."""
    said = [asserted(report, names) for report in reports]
    predicted = [[name in found for name in names] for found in said]
    truth = [[bool(row[name]) for name in names] for row in labels]
    scores = precision_recall_fscore_support(truth, predicted, zero_division=0)
    print(f"{'finding':<28}{'support':>8}{'precision':>10}{'recall':>8}{'F1':>7}")
    for name, precision, recall, f1, support in zip(names, *scores, strict=True):
        print(f"{name:<28}{support:>8}{precision:>10.3f}{recall:>8.3f}{f1:>7.3f}")
    for average in ("macro", "micro"):
        print(f"{average} F1 {f1_score(truth, predicted, average=average, zero_division=0):.3f}")


def read_chexbert_labels(path: Path) -> dict[str, dict[str, bool]]:
    """By study: `CXR2384_IM-0942` is `CXR2384`."""
    with path.open(newline="", encoding="utf-8") as file:
        return {
            row["id"].partition("_")[0]: {name: float(row[name] or 0) != 0 for name in OBSERVATIONS}
            for row in csv.DictReader(file)
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", help="IU X-Ray folder or archive; default: download it")
    parser.add_argument("--split_file", type=Path, required=True, help="R2Gen's annotation.json")
    parser.add_argument("--split", choices=SPLITS, default="val")
    parser.add_argument("--chexbert_labels", type=Path, help="a CSV of id and the 14 observations")
    flags = parser.parse_args()
    try:
        studies = iu_xray.DATASET.read(Source(source=flags.source)).studies
        splits, _ = split_studies(studies, split_file=flags.split_file, seed=0)
    except InputError as error:
        sys.exit(f"error: {error}")
    studies = splits[flags.split]
    reports = [study.report for study in studies]
    print("Against the MeSH terms")
    print_agreement(reports, [study.labels or {} for study in studies], GROUPS)
    for check in (contradictions, repeats):
        flagged = sum(bool(check(report)) for report in reports)
        print(f"reports with {check.__name__}: {flagged} of {len(reports)}")
    if flags.chexbert_labels:
        labels = read_chexbert_labels(flags.chexbert_labels)
        if missing := [study.id for study in studies if study.id not in labels]:
            sys.exit(f"error: {flags.chexbert_labels} lacks {len(missing)} of the studies")
        print("\nAgainst CheXbert")
        print_agreement(reports, [labels[study.id] for study in studies], OBSERVATIONS)


if __name__ == "__main__":
    main()
