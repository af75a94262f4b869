"""Ranks runs by their stored scores on validation, so that a sweep is chosen without the test."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cxr_jax.base.console import warn
from cxr_jax.base.errors import InputError
from cxr_jax.evaluation.controls import CONTROLS, every_finding
from cxr_jax.evaluation.measures import OF_FINDINGS
from cxr_jax.evaluation.probability_scores import mean_of_known
from cxr_jax.findings.labelers import RULES, Rules
from cxr_jax.reporting.compare.comparison import (
    Comparison,
    Figures,
    Row,
    averaged,
    describe_splits,
    load_runs,
    numbers,
)
from cxr_jax.reporting.compare.finished_run import COSTS, MAIN, FinishedRun
from cxr_jax.reporting.compare.formats import COLUMNS
from cxr_jax.reporting.compare.groups import Runs, group, shared_findings
from cxr_jax.store.scores import read_history


def rank_on_validation(paths: Sequence[Path], columns: Sequence[str] = ()) -> Comparison:
    """Sorts runs by the first of `columns` that is a score, or else by BLEU-4 or finding F1."""
    for file in filter(Path.is_file, paths):
        raise InputError(f"{file}: --on=val ranks runs; score a file with `score --on=val`")
    runs = load_runs(paths, "val")
    _check_decoding(runs)
    names = shared_findings(runs)
    styles = group(runs, names)
    labelers = sorted({_labeler(run) for _, repeats in styles.values() for run in repeats})
    comparable = len(labelers) == 1 and all(len(run.finding_names) == len(names) for run in runs)
    if len(labelers) > 1:
        warn(
            f"finding scores are left out, since the runs' labelers ({', '.join(labelers)}) "
            "differ. `evaluate` scores a run again with this release's."
        )
    elif not comparable:
        warn("finding scores are left out, but for the AUC, since the runs' findings differ")

    def figures(run: FinishedRun, style: str) -> Figures:
        stored = _stored(run, style)
        found = numbers(stored, list(COLUMNS))
        if not comparable:
            found = _wording(found)
            areas = [stored.get("auc", {}).get(name) for name in names]
            if len(labelers) == 1 and (mean := mean_of_known(areas)) is not None:
                found["mean_auc"] = mean
        return found | numbers(run.metrics, COSTS)

    rows = [averaged(name, [figures(r, style) for r in rs]) for name, (style, rs) in styles.items()]
    rows = [row for row in rows if row.mean.keys() - COSTS]  # a style may have no stored scores
    keys = [*columns, "bleu_4", "finding_f1", "mean_auc", "distinct"]
    by = next(key for key in keys if any(key in row.mean for row in rows))
    sign = 1 if COLUMNS[by].lower_is_better else -1
    rows.sort(key=lambda row: (by not in row.mean, sign * row.mean.get(by, 0)))
    controls = _controls(styles[rows[0].name][1], names, comparable and labelers == [Rules.name])
    conditions = {"split": describe_splits(runs, "validation"), "labeler": ", ".join(labelers)}
    return Comparison(
        rows=rows + controls, conditions=runs[0].conditions | conditions, custom={}, ranked_by=by
    )


def _stored(run: FinishedRun, style: str) -> Mapping[str, Any]:
    if "val" in run.metrics:
        return (run.metrics if style == MAIN else run.metrics[style]).get("val", {})
    # Formats 1 and 2 scored only each epoch's likeliest reports.
    best = [x for x in read_history(run.home) if x.get("epoch") == run.metrics.get("best_epoch")]
    if run.folder != run.home or not best:
        raise InputError(f"{run.folder}: has no validation scores; `evaluate` adds them")
    found = {k.removeprefix("val_"): x for k, x in best[0].items() if k.startswith("val_")}
    return found if style == MAIN else {}


def _check_decoding(runs: Runs) -> None:
    for run in runs:
        if "val" not in run.metrics and run.settings.get("decode.samples"):
            fault = f"{run.folder}: its validation scores are of its likeliest texts, not its own"
            if any("val" in other.metrics for other in runs):
                raise InputError(f"{fault}, unlike other runs'; `evaluate` renews them")
            warn(f"{fault}; `evaluate` renews them")


def _labeler(run: FinishedRun) -> str:
    """Returns the labeler of its validation scores. Formats with no `val` gave it their number."""
    return run.labeler if "val" in run.metrics else f"{RULES}-{run.version}"


def _wording(figures: Figures) -> dict[str, float]:
    return {key: value for key, value in figures.items() if not key.startswith(OF_FINDINGS)}


def _controls(runs: Runs, names: Sequence[str], with_findings: bool) -> list[Row]:
    """Scores the controls that need no model's reports, which are not kept for validation."""
    figures: dict[str, list[Figures]] = {}
    for run in {run.split: run for run in runs}.values():
        scorer = run.scorer(names, Rules())
        texts = {name: x[0] for name, x in run.controls().items() if name == "fixed"}
        for name, text in (texts | {"everything": every_finding(names)}).items():
            found = scorer.scores([text] * len(run.studies))
            figures.setdefault(name, []).append(found if with_findings else _wording(found))
    return [averaged(CONTROLS[name], each, is_control=True) for name, each in figures.items()]
