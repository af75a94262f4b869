"""Checks a model's findings and maps on ChestX-ray14 images that it has not learnt from.

    python tools/check_nih.py RUN FOLDER

It prints JSON. "Four" is cardiomegaly, effusion, atelectasis and opacity.
"""

import argparse
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import numpy as np

from cxr_jax.cli import reporting_errors
from cxr_jax.data.datasets.dataset import Source
from cxr_jax.evaluation.controls import shuffled_order
from cxr_jax.evaluation.probability_scores import auc, mean_of_known
from cxr_jax.models.classifier.locator import holds_peak
from cxr_jax.reporting.external import read_unseen
from cxr_jax.reporting.scoring import clearing, known_findings
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.hub import local_folder

FOUR = ("cardiomegaly", "effusion", "atelectasis", "opacity")
BOXED = ("effusion", "atelectasis", "opacity")


def mean(values):
    return round(float(np.mean(values)), 3) if len(values) else None


def findings(names, truth, predictions):
    probability = np.array([[each.probabilities[n] for n in names] for each in predictions])
    said = np.array([[n in each.findings for n in names] for each in predictions])
    each = {
        name: {
            "cases": int(cases.sum()),
            "auc": auc(cases, probability[:, i]),
            "sensitivity": mean(said[cases, i]),
            "false_alarms": mean(said[~cases, i]),
        }
        for i, (name, cases) in enumerate(zip(names, truth.T, strict=True))
    }
    four = [each[name] for name in FOUR if name in each and each[name]["auc"] is not None]
    return {
        "images": len(truth),
        "four_auc": mean_of_known(x["auc"] for x in four),
        "four_sensitivity_less_false_alarms": mean(
            [x["sensitivity"] - x["false_alarms"] for x in four]
        ),
        "no_finding_but_given_one": mean(said[~truth.any(1)].any(1)),
        "findings": each,
    }


def maps(system, studies, evidence):
    """Counts how often a peak is in the box. The blind peak is that of the mean box."""
    names, locator, hits = system.experiment.finding_names, system.weights.locator, {}
    for study, own in zip(studies, evidence, strict=True):
        for name in study.boxes.keys() & own.keys():
            blind = locator.log_prior[:, names.index(name)] if locator else np.zeros(1)
            peaks = own[name][0].ravel(), blind
            hits.setdefault(name, []).append([holds_peak(x, study.boxes[name]) for x in peaks])
    hits["together"] = [row for name in BOXED for row in hits.get(name, ())]
    return {
        name: {
            "boxes": len(rows),
            "hits": mean([x for x, _ in rows]),
            "blind": mean([x for _, x in rows]),
        }
        for name, rows in sorted(hits.items())
    }


def check(run, folder):
    run = RunFolder(local_folder(run))
    system = run.system({}, ())
    part = read_unseen(system, run, Source(source=str(folder))).part
    explained = part.collect(system.explain, 64, "Reading")
    names = known_findings(system.experiment, part.studies)
    truth = system.experiment.scorer(part.studies, names).truth_table == 1
    result = {"maps": maps(system, part.studies, [each.evidence for each in explained])}
    result |= clearing(system.experiment, part.studies, [each.prediction for each in explained])
    for view in sorted({study.view for study in part.studies}):
        rows = [row for row, study in enumerate(part.studies) if study.view == view]
        own = [explained[row].prediction for row in rows]
        order = shuffled_order(len(rows), [part.studies[row].patient for row in rows])
        shuffled = findings(names, truth[rows], [own[index] for index in order])
        result[view] = findings(names, truth[rows], own) | {"shuffled": shuffled}
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", help="a run, an export or builtin")
    parser.add_argument("folder", type=Path)
    with reporting_errors():
        print(json.dumps(check(**vars(parser.parse_args())), indent=1))
