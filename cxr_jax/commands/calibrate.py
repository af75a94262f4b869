"""Fits a model's probabilities and thresholds to one site, and writes it as a new export."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from cxr_jax.base import cpu
from cxr_jax.base.console import progress, say
from cxr_jax.base.errors import InputError
from cxr_jax.commands.evaluate import READING, other_source
from cxr_jax.commands.shared import MODEL, AddFlag
from cxr_jax.config import override
from cxr_jax.data.read_study import read_study
from cxr_jax.data.splits import patient_key
from cxr_jax.data.study import Study
from cxr_jax.data.tables.rows import listing
from cxr_jax.data.xray.guards import Guards
from cxr_jax.data.xray.pixels import Preparation
from cxr_jax.encoders.images import Images
from cxr_jax.findings.sensitivity import for_each_finding
from cxr_jax.models.classifier.decisions import FEWEST_CASES
from cxr_jax.models.classifier.site import Aim, Outcome, fit_site
from cxr_jax.pipeline.part import Part
from cxr_jax.reporting.model_card import escape_markdown, model_card
from cxr_jax.store.export import check_output, check_words, write_export
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.hub import local_folder
from cxr_jax.store.seen import Seen, identities, read_seen
from cxr_jax.system import System

OVERRIDES = "Say where a table's images are with --config.data.images=FOLDER."
HEADINGS = ("Finding", "Cases", "Expected", "Threshold", "Sensitivity", "Specificity", "PPV", "NPV")
NOTE = (
    "Expected is the number of cases that the probabilities foretold before. Threshold goes from "
    "old to new. The last four columns are cross-validated by patient."
)


def flags(add: AddFlag) -> None:
    each = "as 0.9, or for each finding as effusion=0.9,edema=0.8"
    add("--workdir", type=Path, required=True, metavar="RUN", help=MODEL)
    add("--data", type=Path, required=True, metavar="SOURCE", help="labels, reports or marks")
    add("--output", type=Path, required=True, metavar="DIR", help="a new folder for the export")
    add("--sensitivity", metavar="SHARE", help=f"of the true cases to report, {each}")
    add("--specificity", metavar="SHARE", help=f"of the other studies to leave unreported, {each}")


def run(
    workdir: Path,
    data: Path,
    output: Path,
    sensitivity: str | None = None,
    specificity: str | None = None,
    overrides: Mapping[str, str] | None = None,
) -> None:
    cpu.tune()
    check_output(output)
    run = RunFolder(local_folder(workdir))
    system = run.system(overrides or {}, READING)
    experiment, classifier = system.experiment, system.weights.classifier
    if not classifier:
        raise InputError(f"{workdir}: {experiment.config.system} has no classifier to calibrate")
    names = experiment.finding_names
    aims = _aims(sensitivity, specificity, names)
    check_words(system, run)

    from cxr_jax.reporting.external import read_unseen  # it needs TensorFlow

    def examine(images: Images) -> np.ndarray:
        seen = system.examine(images)
        assert seen
        return np.column_stack([seen.case, seen.belief.probability, seen.belief.threshold])

    part = read_unseen(system, run, other_source(system, data, overrides or {})).part
    part = _as_predict_reads(part, experiment.preparation, run.guards(), data)
    table = part.map(examine, 64, "Reading the site's studies")
    case = table[:, 0].astype(int)
    probabilities, thresholds = np.split(table[:, 1:], 2, axis=1)
    labels = experiment.scorer(part.studies, names).truth_table
    patients = [patient_key(study.patient) for study in part.studies]
    calibration, outcomes = fit_site(
        classifier.calibration, probabilities, labels, case, patients, aims
    )
    tells = (np.asarray(calibration.assessed)[case] > 0).any(0)
    told = (np.asarray(classifier.calibration.assessed)[case] > 0).any(0)
    rows, remarks = _describe(names, outcomes, np.median(thresholds, axis=0), told, tells)
    if not rows:
        raise InputError(f"{data}: no finding could be calibrated. {' '.join(remarks)}")

    # The new thresholds are the operating point, which `decode.sensitivity` must leave alone.
    config = override(experiment.config, {"decode.sensitivity": "0.5"})
    weights = system.weights._replace(classifier=classifier._replace(calibration=calibration))
    new = System(dataclasses.replace(experiment, config=config), weights)
    section = [
        "## Calibration",
        f"It was then calibrated on {len(part):,} studies of one site. The scores and the lists "
        "above are from before that.",
        "\n".join(
            f"| {' | '.join(map(escape_markdown, row))} |"
            for row in (HEADINGS, ["---"] * len(HEADINGS), *rows)
        ),
        escape_markdown(" ".join([NOTE, *remarks])),
    ]
    card = "\n\n".join([model_card(system, run).rstrip(), *section]) + "\n"
    write_export(new, run, output, card, [Seen.of(identities(part)), *read_seen(run)])
    widths = [max(map(len, column)) for column in zip(HEADINGS, *rows, strict=True)]
    for name, *cells in HEADINGS, *rows:
        print("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))
    print("", *NOTE.replace(". ", ".\n").splitlines(), *remarks, sep="\n")
    say(f"The calibrated model is in {output}")


def _as_predict_reads(
    part: Part, preparation: Preparation, guards: Guards | None, data: Path
) -> Part:
    """Without the studies that guards act on, whose probabilities here no report would have."""

    def is_plain(study: Study) -> bool:
        try:
            seen = read_study(study.images, preparation, guards, strict=False)
        except InputError:
            return False
        return seen.status == "ok" and len(seen.views) + len(seen.errors) == len(study.images)

    plain = list(map(is_plain, progress(part.studies, "Checking the images", delay=2)))
    if odd := [study.id for study, kept in zip(part.studies, plain, strict=True) if not kept]:
        cause = "an image that guards would withhold or set right"
        if not any(plain):
            raise InputError(f"{data}: each of its studies has {cause}; `predict` says why")
        say(f"Left out {len(odd):,} studies with {cause}: {listing(odd)}")
    return part.select(np.flatnonzero(plain).tolist())


def _aims(sensitivity: str | None, specificity: str | None, names: Sequence[str]) -> list[Aim]:
    shares = [
        for_each_finding(flag, value, names) if value is not None else {}
        for flag, value in (("--sensitivity", sensitivity), ("--specificity", specificity))
    ]
    if both := [name for name in names if all(name in each for each in shares)]:
        raise InputError(f"--sensitivity and --specificity both set the threshold of {both[0]}")
    return [Aim(*(each.get(name) for each in shares)) for name in names]


def _describe(
    names: Sequence[str],
    outcomes: Sequence[Outcome],
    thresholds: np.ndarray,
    told: np.ndarray,
    tells: np.ndarray,
) -> tuple[list[list[str]], list[str]]:
    """A row for each finding that was calibrated, and sentences about the others."""
    rows, groups = [], dict[str, list[str]]()
    for name, outcome, old, before, now in zip(
        names, outcomes, thresholds, told, tells, strict=True
    ):
        truth, cases = outcome.labels == 1, int(outcome.labels.sum())
        if now != before:
            title = "Now assessed" if now else "No longer assessed, since it cannot tell them here"
            groups.setdefault(title, []).append(name)
        if outcome.correction and outcome.flagged is not None:
            flagged = outcome.flagged > 0
            shares = flagged[truth], ~flagged[~truth], truth[flagged], ~truth[~flagged]
            rows.append(
                [
                    name,
                    f"{cases} of {len(truth)}",
                    f"{outcome.probabilities.sum():.0f}",
                    f"{old:.3f} to {outcome.correction.threshold:.3f}",
                    *(f"{each.mean():.2f}" if len(each) else "-" for each in shares),
                ]
            )
        elif not len(truth):
            groups.setdefault("Unchanged, with no labels here", []).append(name)
        elif now:
            title = f"Unchanged, with too few cases (it takes {FEWEST_CASES}, and as many without)"
            groups.setdefault(title, []).append(f"{name} ({cases} of {len(truth)})")
        elif not before:
            groups.setdefault("Still not assessed on these views", []).append(name)
    return rows, [f"{title}: {', '.join(group)}." for title, group in groups.items()]
