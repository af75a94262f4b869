"""Sorts runs into repeats of one experiment, and refuses those that cannot be ranked together."""

import itertools
from collections import Counter
from collections.abc import Sequence

from cxr_jax.base.console import say, warn
from cxr_jax.base.errors import InputError
from cxr_jax.data.tables.rows import listing
from cxr_jax.reporting.compare.finished_run import MAIN, FinishedRun

Runs = Sequence[FinishedRun]


def shared_findings(runs: Runs) -> list[str]:
    """Returns the findings that every run was scored on. A mean over others would not compare."""
    every = dict.fromkeys(name for run in runs for name in run.finding_names)
    names = [name for name in every if all(name in run.finding_names for run in runs)]
    if not names:
        raise InputError("cannot rank runs whose findings differ: no finding is common to all")
    if others := [name for name in every if name not in names]:
        say(f"Not every run was scored on these findings, so they are left out: {listing(others)}")
    return names


def group(runs: Runs, names: Sequence[str]) -> dict[str, tuple[str, Runs]]:
    """Returns each row's style and runs, by its name. Every system's first style comes first."""
    _check_conditions(runs)
    _check_studies(runs, names)
    groups, splits = _repeats(runs, names), {run.split: run for run in runs}
    for name, repeats in groups.items():
        if lacking := sorted(splits.keys() - {run.split for run in repeats}):
            raise InputError(
                f"cannot rank runs whose split differs: {name} has no run on the split of "
                f"{splits[lacking[0]].folder}; every system needs the same set of splits"
            )
        if not _is_balanced(repeats, len(splits)):
            raise InputError(
                f"{name} has more runs on one split than another, which skews its mean"
            )
    rows: dict[str, tuple[str, Runs]] = {}
    for style in dict.fromkeys(style for run in runs for style in run.styles):
        for name, repeats in groups.items():
            having = [run for run in repeats if style in run.styles]
            if _is_balanced(having, len(splits)):
                rows[name if style == MAIN else f"{name} ({style})"] = style, having
    return rows


def _check_conditions(runs: Runs) -> None:
    first = runs[0]
    for run in runs:
        pairs = {key: (value, run.conditions[key]) for key, value in first.conditions.items()}
        pairs["number of folds"] = str(first.folds), str(run.folds)
        if not (first.protocol.resplits or first.folds):
            pairs["split"] = first.split, run.split
        for what, (one, other) in pairs.items():
            if one != other:
                raise InputError(
                    f"cannot rank runs whose {what} differs: {first.folder} has {one}, "
                    f"{run.folder} has {other}"
                )


def _check_studies(runs: Runs, names: Sequence[str]) -> None:
    """Refuses runs that have other labels, references or images for a study that both score."""
    truth, unmatched = {run: run.scored_truth(names) for run in runs}, None
    for one, other in itertools.combinations(runs, 2):
        if one.split != other.split:
            continue
        images = {k: (x.images, other.studies[k].images) for k, x in one.studies.items()}
        # An image's hash is of its prepared pixels, so it compares only within one preparation.
        is_alike = one.preparation and one.preparation == other.preparation
        if not (is_alike or any(a & b for a, b in images.values())):
            images, unmatched = {}, (one.folder, other.folder)
        exact = one.version == other.version  # releases may choose other views of one study
        differing = {
            "truth differs": [k for k in one.studies if truth[one][k] != truth[other][k]],
            "images differ": [k for k, (a, b) in images.items() if a != b and (exact or not a & b)],
        }
        for what, ids in differing.items():
            if ids:
                where = f"{one.folder} and {other.folder} disagree on {listing(ids, 3)}"
                raise InputError(f"cannot rank runs whose {what}: {where}")
    if unmatched:
        say(
            f"{unmatched[0]} and {unmatched[1]} resize or equalise images differently, so only "
            "their studies' ids, reports and labels could be matched."
        )


def _repeats(runs: Runs, names: Sequence[str]) -> dict[str, list[FinishedRun]]:
    """Groups runs under their system and whatever sets them apart from its other runs."""
    settings = {run: run.settings | {"data": run.data_hash(names)} for run in runs}
    groups: dict[str, list[FinishedRun]] = {}
    for run in runs:
        namesakes = [settings[other] for other in runs if other.system == run.system]
        differing = [
            f"{key}={settings[run].get(key)}"
            for key in sorted(set().union(*namesakes))
            if len({str(each.get(key)) for each in namesakes}) > 1
        ]
        repeats = groups.setdefault(" ".join([run.system, *differing]), [])
        if twins := [other for other in repeats if other.home.samefile(run.home)]:
            say(f"{run.folder} has the model and the settings of {twins[0].folder}; one is used.")
            continue
        for twin in repeats:
            if (twin.metrics["seed"], twin.split) == (run.metrics["seed"], run.split):
                warn(f"{twin.folder} and {run.folder} differ at most in paths; both are averaged")
        repeats.append(run)
    return groups


def _is_balanced(runs: Runs, splits: int) -> bool:
    """Returns whether each of so many splits has as many runs as any other."""
    counts = Counter(run.split for run in runs)
    return len(counts) == splits and len(set(counts.values())) == 1
