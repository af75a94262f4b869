"""Fits a model's probabilities and thresholds to one site, and writes it as a new export."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from cxr_jax.base import cpu
from cxr_jax.base.messages import InputError, progress, say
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
from cxr_jax.evaluation.measures import escape_markdown, markdown_table, text_table
from cxr_jax.findings.names import for_each_finding
from cxr_jax.models.classifier.classifier import Classifier, cleared_views
from cxr_jax.models.classifier.decisions import FEWEST_CASES, support
from cxr_jax.models.classifier.examples import Labels, link_patients
from cxr_jax.models.classifier.site import FEWEST_STUDIES, Aim, Outcome, Site, fit_site
from cxr_jax.pipeline.part import Part
from cxr_jax.reporting.external import read_unseen
from cxr_jax.reporting.model_card import model_card
from cxr_jax.store.export import check_output, check_words, write_export
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.hub import BUILTIN, local_folder
from cxr_jax.store.seen import Seen, identities
from cxr_jax.system import System
from cxr_jax.training.classifier import labels_of, say_counts

OVERRIDES = "Say where a table's images are with --config.data.images=FOLDER."
HEADINGS = ("Finding", "Cases", "Expected", "Threshold", "Sensitivity", "Specificity", "PPV", "NPV")
NOTES = (
    "Expected is the number of cases that the old probabilities foretold.",
    "The last four columns are cross-validated by patient.",
)


def flags(add: AddFlag) -> None:
    each = "as 0.9, or for each finding as effusion=0.9,edema=0.8"
    add("--workdir", default=BUILTIN, metavar="RUN", help=f"{MODEL} (default: {BUILTIN})")
    add("--data", type=Path, required=True, metavar="SOURCE", help="studies with labels or reports")
    add("--output", type=Path, required=True, metavar="DIR", help="a new folder for the export")
    add("--sensitivity", metavar="SHARE", help=f"of the true cases to report, {each}")
    add("--specificity", metavar="SHARE", help=f"of the other studies to leave unreported, {each}")


def run(
    workdir: str | Path,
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
    experiment, old = system.experiment, system.weights.classifier
    if not old:
        raise InputError(f"{workdir}: {experiment.config.system} has no classifier to calibrate.")
    names = experiment.finding_names
    aims = _aims(sensitivity, specificity, names)
    check_words(system, run)

    unseen = read_unseen(system, run, other_source(system, data, overrides or {}))
    part = _as_predict_reads(unseen.part, experiment.preparation, run.guards(), data)
    say_counts(experiment, part.studies)
    site = _examine(system, part, labels_of(experiment, part.studies))
    if against := [i for i in range(len(names)) if site.runs_against(i)]:
        areas = ", ".join(f"{names[i]} (AUC {site.auc(i):.2f})" for i in against)
        raise InputError(
            f"{data}: the labels run against the model, which ranks their cases below the other "
            f"studies for {areas}. Check that 1 means present, and that each row names its image."
        )
    new, outcomes = fit_site(old, site, aims)
    remarks = _remarks(names, site, outcomes, old, new)
    if not outcomes:
        raise InputError(f"{data}: no finding could be calibrated. {' '.join(remarks)}")

    rows = [HEADINGS, *(_row(names[i], site, i, each, old) for i, each in outcomes.items())]
    remarks = [*NOTES, *remarks, cleared_views(new)]
    section = [
        "## Calibration",
        f"It was then calibrated on {len(part):,} studies of one site. The scores and the lists "
        "above are from before that.",
        markdown_table(rows),
        escape_markdown(" ".join(remarks)),
    ]
    card = "\n\n".join([model_card(system, run).rstrip(), *section]) + "\n"
    # The new thresholds are the operating point, which `decode.sensitivity` must leave alone.
    config = override(experiment.config, {"decode.sensitivity": "0.5"})
    experiment = dataclasses.replace(experiment, config=config)
    system = System(experiment, system.weights._replace(classifier=new))
    write_export(system, run, output, card, [Seen.of(identities(part), unseen.kind)])
    print(text_table(rows), "", *remarks, sep="\n")
    say(f"The calibrated model is in {output}")


def _examine(system: System, part: Part, labels: Labels) -> Site:
    def examine(images: Images) -> np.ndarray:
        seen = system.examine(images)
        assert seen
        return np.column_stack([seen.case, seen.output.probability])

    table = part.map(examine, 64, "Reading the site's studies")
    patients = link_patients([patient_key(study.patient) for study in part.studies], part.keys)
    return Site(table[:, 1:], labels, table[:, 0].astype(int), np.array(patients))


def _as_predict_reads(
    part: Part, preparation: Preparation, guards: Guards | None, data: Path
) -> Part:
    """Leaves out the studies that guards act on, since no report would have their probabilities."""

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


def _row(name: str, site: Site, finding: int, outcome: Outcome, old: Classifier) -> list[str]:
    truth, flagged = site.labels[outcome.rows, finding] == 1, outcome.flagged
    shares = flagged[truth], ~flagged[~truth], truth[flagged], ~truth[~flagged]
    threshold = np.median(old.calibration.threshold[site.case[outcome.rows], finding])
    return [
        name,
        f"{truth.sum()} of {len(truth)}",
        f"{site.probabilities[outcome.rows, finding].sum():.0f}",
        f"{threshold:.3f} to {outcome.correction.threshold:.3f}",
        *(f"{each.mean():.2f}" if len(each) else "-" for each in shares),
    ]


def _remarks(
    names: Sequence[str], site: Site, outcomes: Collection[int], old: Classifier, new: Classifier
) -> list[str]:
    """Returns sentences on the findings that were not corrected, or are newly assessed or not."""
    before, now = (np.asarray(x.calibration.assessed)[site.case].any(0) for x in (old, new))
    groups = defaultdict(list)
    for index, (name, truth) in enumerate(zip(names, site.labels.T, strict=True)):
        counted = f"{name} ({np.nansum(truth):.0f} of {np.isfinite(truth).sum()})"
        if now[index] != before[index]:
            groups["Now assessed" if now[index] else "No longer assessed"].append(counted)
        elif np.isnan(truth).all():
            groups["Unchanged, with no labels here"].append(name)
        elif not now[index]:
            groups["Still not assessed on these views"].append(name)
        elif support(truth) < FEWEST_CASES:
            title = f"Unchanged, with too few cases (it takes {FEWEST_CASES}, and as many without)"
            groups[title].append(counted)
        elif index not in outcomes:
            groups["Unchanged, since it is not clearly better than chance here"].append(counted)
    if views := [name for name, x in new.view_tests.cases().items() if x not in site.supplied]:
        groups[f"Unchanged, with under {FEWEST_STUDIES} studies here, are these views"] = views
    return [f"{title}: {', '.join(group)}." for title, group in groups.items()]
