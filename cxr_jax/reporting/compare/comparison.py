"""Builds the rows of `compare`: on test studies from their texts, or on validation as stored."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cxr_jax.base.messages import InputError, progress, say, warn
from cxr_jax.data.splits import read_split_file
from cxr_jax.data.tables.cells import short_id
from cxr_jax.evaluation import controls
from cxr_jax.evaluation.controls import ASPECTS, BLIND, beats_blind
from cxr_jax.evaluation.matching import match
from cxr_jax.evaluation.measures import BUILT_IN, OF_FINDINGS, Measure
from cxr_jax.evaluation.named_scores import chosen_scores
from cxr_jax.evaluation.probability_scores import auc, mean_of_known
from cxr_jax.evaluation.report_files import read_reports
from cxr_jax.evaluation.resampling import Tally, paired_tests, total
from cxr_jax.evaluation.scorer import Scorer
from cxr_jax.findings.labelers import CHEXBERT, RULES, Rules, get_labeler
from cxr_jax.reporting.compare.runs import MAIN, Run, group, read_runs
from cxr_jax.store.scores import read_history
from cxr_jax.text.headings import is_headed

Figures = dict[str, float]

COSTS = {
    "parameters": Measure("parameters", "Parameters", style=",.0f", lower_is_better=True),
    "train_seconds": Measure("train_seconds", "Training, s", style=",.0f", lower_is_better=True),
}
COLUMNS = BUILT_IN | {"mean_auc": Measure("mean_auc", "Mean AUC")} | COSTS
CONTROL = "control: "  # starts the name of a control's row


class Row(NamedTuple):
    """The scores of one system or control."""

    name: str
    runs: int
    cells: dict[str, Any]  # each score's mean, its `_sd` and its `_p`, and `beats_blind`


@dataclasses.dataclass(frozen=True, kw_only=True)
class Comparison:
    """A table's rows, before they are given a format."""

    rows: list[Row]
    conditions: dict[str, str]  # dataset, protocol, section, split and labeler
    custom: dict[str, str]  # the labels of named scores and of plugins', by name
    ranked_by: str | None = None  # on validation, the score that the rows are sorted by


class _Entry(NamedTuple):
    """What one run, file or control wrote for the studies of one split."""

    scorer: Scorer
    ids: Sequence[str]
    texts: Sequence[str]
    figures: Figures  # those that cannot be worked out from the texts
    controls: Mapping[str, "_Entry"] = {}


def compare_runs(
    paths: Sequence[Path], *, labeler: str = "", scores: Sequence[str] = (), **columns: Any
) -> Comparison:
    """Scores runs and files again with one labeler, and tests each row against the first."""
    reader, chosen = get_labeler(labeler), chosen_scores(scores)
    files = [path for path in paths if path.is_file()]
    if len(files) == len(paths):
        raise InputError("files are scored on a run's test studies, so name a run as well.")
    runs, names = read_runs([path for path in paths if path not in files], "test")
    if not reader.name.startswith(CHEXBERT) and any(CHEXBERT in _labeler(run) for run in runs):
        say("Findings are read by the rules here. For CheXbert's scores, add --labeler=chexbert.")
    patients = {id_: study.patient for run in runs for id_, study in run.studies.items()}
    # Each split has one scorer. That of a run with headings is used, since it takes them all out.
    ranked = sorted(
        runs, key=lambda run: not any(is_headed(x.report) for x in run.studies.values())
    )
    leaders = {run.split: run for run in reversed(ranked)}
    benches = {k: (run.scorer(names, reader, scores), [*run.studies]) for k, run in leaders.items()}
    split = _describe_splits(runs, "test")
    if folds := runs[0].folds:
        if sum(len(run.studies) for run in leaders.values()) > len(patients):
            raise InputError("these folds overlap. Train them all on the same data.")
        split = f"{len(leaders)} of {folds} folds pooled, {len(patients)} test studies"

    systems = {
        name: [_of_run(run, style, *benches[run.split]) for run in repeats]
        for name, (style, repeats) in group(runs, names).items()
    }
    uses = Counter([*systems, "predictions", *(file.stem for file in files)])
    for file in files:
        if len(leaders) > 1:
            raise InputError(f"{file}: a file is scored on one split, and these runs have several.")
        entry = _of_file(file, runs[0], *benches[runs[0].split], **columns)
        own = {file.stem if uses[file.stem] == 1 else str(file): [entry]}
        systems = own | systems if file == paths[0] else systems | own
    rows = _rows(systems, patients, is_pooled=bool(folds))

    custom = {k: v for run in runs for k, v in run.metrics.get("custom_scores", {}).items()}
    further = [k for k in rows[0].cells if k not in COLUMNS and not k.endswith("_sd")]
    for score in chosen:
        custom |= {key: score.label_of(key) for key in further if key.startswith(score.name)}
    conditions = runs[0].conditions | {"split": split, "labeler": reader.name}
    return Comparison(rows=rows, conditions=conditions, custom=custom)


def _of_run(run: Run, style: str, scorer: Scorer, ids: Sequence[str]) -> _Entry:
    file = "predictions.csv" if style == MAIN else f"predictions_{style}.csv"
    entry = _with_controls(run, scorer, ids, run.columns(file, ["report"], ids)["report"], style)
    custom = list(run.metrics.get("custom_scores", ()))
    entry.figures.update(_numbers(run.metrics[style], custom) | _numbers(run.metrics, COSTS))
    stored = (run.metrics if style == MAIN else run.metrics[style])["controls"]
    for name, control in entry.controls.items():
        control.figures.update(_numbers(stored.get(name, {}), custom))
    if (table := run.folder / "probabilities.csv").exists():
        try:
            columns = np.array([*run.columns(table.name, scorer.names, ids).values()], float)
        except ValueError as error:
            raise InputError(f"{table}: it is damaged ({error}). Run `evaluate`.") from error
        shuffled = columns[:, controls.shuffled_order(len(ids), scorer.patients)]
        for each, probabilities in (entry, columns), (entry.controls["shuffled"], shuffled):
            if (area := mean_of_known(map(auc, scorer.truth_table.T, probabilities))) is not None:
                each.figures["mean_auc"] = area
    return entry


def _of_file(
    file: Path,
    run: Run,
    scorer: Scorer,
    ids: Sequence[str],
    prediction_column: str | None = None,
    id_column: str | None = None,
) -> _Entry:
    split, section = run.home / "split.json", run.conditions["section"]
    written = read_reports(file, "prediction", prediction_column, id_column)
    true, parts = read_reports(split, "reference"), read_split_file(split)
    matched = match(written, true, parts, usual_section=section, id_column=id_column)
    by_id = dict(zip(map(short_id, matched.ids), matched.predictions, strict=True))
    if by_id.keys() != set(ids):
        raise InputError(f"{file}: its studies are not the test studies of {run.folder}.")
    return _with_controls(run, scorer, ids, [by_id[id_] for id_ in ids])


def _with_controls(
    run: Run, scorer: Scorer, ids: Sequence[str], texts: Sequence[str], style: str = ""
) -> _Entry:
    """Returns the entry of some texts, beside the controls of the run's training part."""
    stored = run.columns("controls.csv", list(run.metrics["controls"]), ids)
    # A stored `everything` may assert other findings, and `shuffled` is of the first style.
    kept = {"fixed", "nearest", "shuffled"} if style == MAIN else {"fixed", "nearest"}
    blind = controls.blind_controls(texts, scorer.names, None, scorer.patients)
    blind |= {name: stored[name] for name in kept & stored.keys()}
    return _Entry(scorer, ids, texts, {}, {k: _Entry(scorer, ids, x, {}) for k, x in blind.items()})


def _rows(
    systems: Mapping[str, Sequence[_Entry]], patients: Mapping[str, str], is_pooled: bool
) -> list[Row]:
    """Scores the systems and the first one's controls. `patients` has every tested study's."""
    first = next(iter(systems.values()))
    beside = {
        CONTROL + label.lower(): [entry.controls[name] for entry in first]
        for name, label in controls.CONTROLS.items()
        if all(name in entry.controls for entry in first)
    }
    pool, place = first[0].scorer.pool, {id_: index for index, id_ in enumerate(patients)}
    counted = functools.cache(Scorer.per_study)  # runs share most of their controls

    def wins(entry: _Entry) -> set[str]:
        scorer, own = entry.scorer, counted(entry.scorer, tuple(entry.texts))
        names = [name for name in entry.controls if name in BLIND]
        blind = [counted(scorer, tuple(entry.controls[name].texts)) for name in names]
        tests = paired_tests(own, blind, scorer.pool, scorer.patients)
        paired = dict(zip(names, tests, strict=True))
        tested = ASPECTS.keys() & paired["shuffled"].keys()
        return {ASPECTS[score][0] for score in tested if beats_blind(paired, score)}

    rows: list[Row] = []
    baseline: Tally = {}
    for name, entries in progress({**systems, **beside}.items(), "Scoring", delay=5):
        # Each study's counts are averaged over seeds and added over the splits that test it, so a
        # study that several splits test is swapped as one, and is not new evidence each time.
        seeds, figures = len(entries) / len({entry.scorer for entry in entries}), []
        merged: dict[str, np.ndarray] = {}
        for scorer, ids, texts, stored, _ in entries:
            tally = counted(scorer, tuple(texts)) | scorer.custom_tally(texts)
            figures.append(stored | scorer.point_scores(texts, tally))
            for key, counts in tally.items():
                sums = merged.setdefault(key, np.zeros((len(place), *counts.shape[1:])))
                np.add.at(sums, [place[id_] for id_ in ids], counts / seeds)
        rows.append(row := _averaged(name, figures))
        if is_pooled:  # every study is tested once, so all of them make one test set
            row.cells.update({key: float(x) for key, x in pool(total(merged)).items()})
        if baseline:
            [tests] = paired_tests(merged, [baseline], pool, list(patients.values()))
            row.cells.update({f"{key}_p": test["p"] for key, test in tests.items()})
        if name in systems:
            won = set.intersection(*map(wins, entries))
            row.cells["beats_blind"] = "both" if len(won) > 1 else min(won, default="no")
        baseline = baseline or merged
    return rows


def rank_on_validation(paths: Sequence[Path], columns: Sequence[str] = ()) -> Comparison:
    """Sorts runs by the first of `columns` that is a score, or else by BLEU-4 or finding F1."""
    for file in filter(Path.is_file, paths):
        raise InputError(f"{file}: --on=val ranks runs. Score a file with `score --on=val`.")
    runs, names = read_runs(paths, "val")
    for run in (x for x in runs if "val" not in x.metrics and x.settings.get("decode.samples")):
        fault = f"{run.folder}: its validation scores are of its likeliest texts, and not its own."
        if any("val" in other.metrics for other in runs):
            raise InputError(f"{fault} Run `evaluate`, so that they compare with the other runs'.")
        warn(f"{fault} `evaluate` renews them.")
    styles = group(runs, names)
    labelers = sorted({_labeler(run) for _, repeats in styles.values() for run in repeats})
    is_alike = len(labelers) == 1 and all(
        len(r.metrics["finding_names"]) == len(names) for r in runs
    )
    if not is_alike:
        warn("finding scores are left out, since the runs' findings or labelers differ.")
    wording = [key for key in BUILT_IN if not key.startswith(OF_FINDINGS)]

    def figures(run: Run, style: str) -> Figures:
        stored = _validation_scores(run, style)
        area = mean_of_known(map(stored.get("auc", {}).get, names)) if len(labelers) == 1 else None
        found = _numbers({"mean_auc": area}, COLUMNS) | _numbers(run.metrics, COSTS)
        return found | _numbers(stored, COLUMNS if is_alike else wording)

    rows = [_averaged(k, [figures(run, style) for run in rs]) for k, (style, rs) in styles.items()]
    rows = [row for row in rows if row.cells.keys() & BUILT_IN.keys()]  # a style may have none
    keys = [*columns, "bleu_4", "finding_f1", "mean_auc", "distinct"]
    by = next(key for key in keys if key in COLUMNS and any(key in row.cells for row in rows))
    sign = 1 if COLUMNS[by].lower_is_better else -1
    rows.sort(key=lambda row: (by not in row.cells, sign * row.cells.get(by, 0)))

    # A run keeps no reports for validation, so only the controls that need none are scored.
    blind: dict[str, list[Figures]] = {}
    shown = COLUMNS if is_alike and labelers == [Rules.name] else wording
    for run in {run.split: run for run in styles[rows[0].name][1]}.values():
        scorer, texts = run.scorer(names, Rules()), {"everything": [controls.every_finding(names)]}
        fixed = run.columns("controls.csv", [*run.metrics["controls"].keys() & {"fixed"}], ())
        for name, (text, *_) in (fixed | texts).items():
            found = _numbers(scorer.scores([text] * len(run.studies)), shown)
            blind.setdefault(CONTROL + controls.CONTROLS[name].lower(), []).append(found)
    rows += [_averaged(name, each) for name, each in blind.items()]
    about = {"split": _describe_splits(runs, "validation"), "labeler": ", ".join(labelers)}
    return Comparison(rows=rows, conditions=runs[0].conditions | about, custom={}, ranked_by=by)


def _validation_scores(run: Run, style: str) -> Mapping[str, Any]:
    if "val" in run.metrics:
        return (run.metrics if style == MAIN else run.metrics[style]).get("val", {})
    # Formats 1 and 2 scored only each epoch's likeliest reports.
    best = [x for x in read_history(run.home) if x.get("epoch") == run.metrics.get("best_epoch")]
    if run.folder != run.home or not best:
        raise InputError(f"{run.folder}: it has no validation scores. Run `evaluate` to add them.")
    found = {k.removeprefix("val_"): x for k, x in best[0].items() if k.startswith("val_")}
    return found if style == MAIN else {}


def _labeler(run: Run) -> str:
    """Returns the labeler of a run's stored scores. Formats with no `val` gave it their number."""
    is_named = "val" in run.metrics
    return str(run.metrics["signature"]["labeler"]) if is_named else f"{RULES}-{run.version}"


def _averaged(name: str, figures: Sequence[Figures]) -> Row:
    """Returns a row with the mean and the standard deviation of each score that every run has."""
    cells = {}
    for key in figures[0]:
        if len(values := [each[key] for each in figures if key in each]) == len(figures):
            cells[key] = float(np.mean(values))
            cells |= {f"{key}_sd": float(np.std(values, ddof=1))} if len(values) > 1 else {}
    return Row(name, len(figures), cells)


def _numbers(stored: Mapping[str, object], keys: Iterable[str]) -> Figures:
    """Returns those of some stored figures that have a value."""
    return {key: float(x) for key in keys if isinstance(x := stored.get(key), int | float)}


def _describe_splits(runs: Sequence[Run], part: str) -> str:
    count = len({run.split for run in runs})
    sizes = "/".join(map(str, sorted({len(run.studies) for run in runs})))
    return f"{f'{count} splits' if count > 1 else 'one split'} of {sizes} {part} studies"
