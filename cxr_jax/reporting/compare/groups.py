"""Sorts runs into repeats of one experiment, and refuses those that cannot be ranked together."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

from cxr_jax.base.console import say, warn
from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import fingerprint
from cxr_jax.data.tables.rows import listing
from cxr_jax.data.xray.pixels import STANDARD
from cxr_jax.reporting.compare.finished_run import FinishedRun, Record
from cxr_jax.text.headings import without_headings

Runs = Sequence[FinishedRun]
Groups = Mapping[str, Runs]


def shared_findings(runs: Runs) -> list[str]:
    """Those that every run was scored on. A mean over any others would not compare."""
    every = dict.fromkeys(itertools.chain.from_iterable(run.finding_names for run in runs))
    names = [name for name in every if all(name in run.finding_names for run in runs)]
    if not names:
        raise InputError("cannot rank runs whose findings differ: no finding is common to all")
    if others := [name for name in every if name not in names]:
        say(f"Not every run was scored on these findings, so they are left out: {listing(others)}")
    return names


def group(runs: Runs, names: Sequence[str], pooled: bool) -> Groups:
    """Repeats of one experiment, named by system and by what sets it apart from its namesakes.

    `pooled` says that the studies of several folds will be scored as one set.
    """
    _check_conditions(runs)
    _check_studies(runs, names)
    if pooled and runs[0].folds:
        _check_folds(runs)
    groups = _by_settings(runs, names)
    _check_splits(groups)
    return groups


def _refuse(what: str, detail: str) -> InputError:
    return InputError(f"cannot rank runs whose {what}: {detail}")


def _check_conditions(runs: Runs) -> None:
    first, *others = runs
    for run in others:
        differences = [(key, value, run.conditions[key]) for key, value in first.conditions.items()]
        differences.append(("number of folds", str(first.folds), str(run.folds)))
        if not (first.protocol.resplits or first.folds):
            differences.append(("split", first.split, run.split))
        for what, one, other in differences:
            if one != other:
                detail = f"{first.folder} has {one}, {run.folder} has {other}"
                raise _refuse(f"{what} differs", detail)


def _check_studies(runs: Runs, names: Sequence[str]) -> None:
    """A study that one run scores has the same truth and images in every other run."""
    scored = dict.fromkeys(id_ for run in runs for id_ in run.studies)
    records = {run: run.others | run.studies for run in runs}
    holders: dict[str, FinishedRun] = {}  # the first run on each split
    for run in runs:
        first = holders.setdefault(run.split, run)
        for other in dict.fromkeys(each for each in (runs[0], first) if each is not run):
            ours, theirs = records[run], records[other]
            pairs = {
                id_: (ours[id_], theirs[id_]) for id_ in scored if id_ in ours and id_ in theirs
            }
            differing = {
                "labels": [k for k, (a, b) in pairs.items() if _true(a, names) != _true(b, names)],
                "references": _other_references(run, other, pairs),
            }
            for what, ids in differing.items():
                if ids:
                    where = f"{other.folder} and {run.folder} have other {what}"
                    raise _refuse("truth differs", f"{where} for {listing(ids, 3)}")
    _check_images(runs, records, list(scored))


def _true(record: Record, names: Sequence[str]) -> list[bool | None]:
    """None for a label that is unknown, which is not the same truth as absent."""
    return [(record.labels or {}).get(name) for name in names]


def _other_references(
    one: FinishedRun, other: FinishedRun, pairs: Mapping[str, tuple[Record, Record]]
) -> list[str]:
    def differ(a: str, b: str) -> bool:
        a, b = map(without_headings, (a, b))  # which are not scored, and which 0.2.0 did not keep
        if one.split != other.split:  # then each has its own vocabulary, and rightly so
            return a != b and one.protocol.tokens(a) != other.protocol.tokens(b)
        ours = one.protocol.references(a, one.vocabulary)
        return ours != other.protocol.references(b, other.vocabulary)

    return [id_ for id_, (a, b) in pairs.items() if differ(a.report, b.report)]


def _check_images(
    runs: Runs, records: Mapping[FinishedRun, Mapping[str, Record]], ids: Sequence[str]
) -> None:
    """An image's hash is of its prepared pixels, so it compares only within one preparation."""
    holders: list[FinishedRun] = []  # the first run of each preparation
    for run in runs:
        for other in holders:
            ours, theirs = records[run], records[other]
            pairs = {
                k: (ours[k].images, theirs[k].images) for k in ids if k in ours and k in theirs
            }
            is_alike = _preparation(run) and _preparation(run) == _preparation(other)
            if is_alike or any(a & b for a, b in pairs.values()):
                # Releases may choose otherwise among the views of one study.
                exact = run.version == other.version
                if changed := [k for k, (a, b) in pairs.items() if a != b and (exact or not a & b)]:
                    where = f"{other.folder} and {run.folder} have other images"
                    raise _refuse("images differ", f"{where} for {listing(changed, 3)}")
                break
        else:
            holders.append(run)
    if len(holders) > 1:
        say(
            f"{holders[0].folder} and {holders[1].folder} resize or equalise images differently, "
            "so only their studies' ids, reports and labels could be matched."
        )


def _preparation(run: FinishedRun) -> list[object]:
    keys = "encoder.image_size", "data.equalize"
    known = [run.settings[key] for key in keys if key in run.settings]
    return known and [*known, run.settings.get("encoder.preparation") or STANDARD]


def _check_folds(runs: Runs) -> None:
    holders = {run.split: run for run in runs}
    tests = Counter(id_ for run in holders.values() for id_ in run.studies)
    if max(tests.values()) > 1:
        raise InputError(
            f"cannot pool folds that overlap: several test {max(tests, key=tests.__getitem__)}"
        )


def _by_settings(runs: Runs, names: Sequence[str]) -> Groups:
    groups: dict[str, list[FinishedRun]] = {}
    for run in runs:
        namesakes = [other.settings for other in runs if other.system == run.system]
        differing = [
            f"{key}={run.settings.get(key)}"
            for key in sorted(set().union(*namesakes))
            if len({str(settings.get(key)) for settings in namesakes}) > 1
        ]
        group = groups.setdefault(" ".join([run.system, *differing]), [])
        if twins := [other for other in group if other.home.samefile(run.home)]:
            say(f"{run.folder} has the model and the settings of {twins[0].folder}; one is used.")
        else:
            group.append(run)
    return {
        f"{name} data={data}" if data else name: repeats
        for name, group in groups.items()
        for data, repeats in _by_training_data(group, names).items()
    }


def _by_training_data(runs: Runs, names: Sequence[str]) -> dict[str, list[FinishedRun]]:
    """Runs that learnt from different data are no repeats, even if they are tested alike."""
    kinds: dict[str, list[FinishedRun]] = {}  # by split, the first run with each kind of data
    groups: dict[int, list[FinishedRun]] = {}
    for run in runs:
        seen = kinds.setdefault(run.split, [])
        first = next((other for other in seen if _learnt_alike(run, other, names)), run)
        seen += [run] * (first is run)
        group = groups.setdefault(seen.index(first), [])
        for twin in group:
            if (twin.metrics["seed"], twin.split) == (run.metrics["seed"], run.split):
                warn(f"{twin.folder} and {run.folder} differ at most in paths; both are averaged")
        group.append(run)
    if len(groups) == 1:
        return {"": groups[0]}
    say(f"{groups[0][0].folder} and {groups[1][0].folder} learnt from different data.")
    return {_hash(group[0]): group for group in groups.values()}


def _learnt_alike(one: FinishedRun, other: FinishedRun, names: Sequence[str]) -> bool:
    if one.others.keys() != other.others.keys():
        return False
    exact = one.version == other.version
    return all(
        (a.images == b.images or (not exact and a.images & b.images))
        and _true(a, names) == _true(b, names)
        and (a.report == b.report or one.protocol.tokens(a.report) == one.protocol.tokens(b.report))
        for a, b in ((one.others[id_], other.others[id_]) for id_ in one.others)
    )


def _hash(run: FinishedRun) -> str:
    return fingerprint({k: (x.report, x.labels, sorted(x.images)) for k, x in run.others.items()})[
        :8
    ]


def _check_splits(groups: Groups) -> None:
    holders = {run.split: run for runs in groups.values() for run in runs}
    for name, runs in groups.items():
        if lacking := sorted(holders.keys() - {run.split for run in runs}):
            raise _refuse(
                "split differs",
                f"{name} has no run on the split of {holders[lacking[0]].folder}; every system "
                "needs the same set of splits",
            )
        if not is_balanced(runs, len(holders)):
            raise InputError(
                f"{name} has more runs on one split than another, which skews its mean"
            )


def is_balanced(runs: Runs, splits: int) -> bool:
    """Whether each of so many splits has as many runs as any other."""
    counts = Counter(run.split for run in runs)
    return len(counts) == splits and len(set(counts.values())) == 1


def by_style(groups: Groups) -> dict[str, tuple[str, Runs]]:
    """Each row's name, style and runs: every system's first style, and then their further ones."""
    rows: dict[str, tuple[str, Runs]] = {}
    for style in dict.fromkeys(s for runs in groups.values() for run in runs for s in run.styles):
        for name, runs in groups.items():
            having = [run for run in runs if style in run.styles]
            if is_balanced(having, len({run.split for run in runs})):
                rows[name if style == runs[0].styles[0] else f"{name} ({style})"] = style, having
    return rows
