"""Writes a run's results into a folder, and reads its stored reports back."""

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cxr_jax.base.messages import InputError, say
from cxr_jax.base.storage import read_json, write_json, write_text
from cxr_jax.data.study import Study
from cxr_jax.data.tables.rows import format_csv, read_table
from cxr_jax.decoding.writers.writer import Prediction
from cxr_jax.evaluation.controls import shuffled_order
from cxr_jax.experiment import Experiment
from cxr_jax.findings.labeler import asserted
from cxr_jax.reporting import charts
from cxr_jax.reporting.details import TRAITS, Details, load_cases, save_cases
from cxr_jax.reporting.report import Report, notice_for, save_figure
from cxr_jax.reporting.results import TEST, Assessment, Results, style_keys
from cxr_jax.reporting.run_page import render_run_page
from cxr_jax.reporting.summary import format_summary
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.scores import RESULTS, set_aside

# These entries of the metrics need the model or the data, and stay as they are without them.
_MEASURED = (
    *("parameters", "val", "tradeoff", "tradeoff_style", "classifier", "locator", "located"),
    *("extra", "would_withhold"),
)


def publish(results: Results, folder: Path) -> None:
    """Writes the tables, the metrics, the figures and the page, and prints a summary."""
    _keep_earlier_scores(folder, results.metrics, results.texts[TEST])
    _write_tables(results, folder)
    save_cases(folder / "cases.npz", results.assessment.cases)
    write_json(folder / "studies.json", results.assessment.details)
    write_json(folder / "metrics.json", results.metrics)  # after the tables, which it vouches for
    _save_figures(results, folder / "figures")
    write_text(folder / "report.html", render_run_page(results))
    print(format_summary(results.metrics))
    say(f"The run's page: {folder / 'report.html'}")


def stored_assessment(experiment: Experiment, run: RunFolder) -> Assessment:
    """Reads back what a run wrote for its test studies, to score it without the data."""
    if not (metrics := run.metrics()):
        raise InputError(
            f"{run.path}: has no stored reports of its present model. "
            "Make its data available again, so that they can be written."
        )
    names, details = experiment.finding_names, _read_details(run.path / "studies.json")
    studies = [
        Study(
            **{field: entry[field] for field in ("id", "patient", "report", "labels")},
            **{trait: details.get(entry["id"], {}).get(trait, "") for trait in TRAITS},
            images=(),
        )
        for entry in run.split()["test"]
    ]

    def rows(file: str, *columns: str) -> list[dict[str, str]]:
        table = read_table(run.path / file, ("id", *columns))
        if [row["id"] for row in table] != [study.id for study in studies]:
            raise _damaged(run.path / file, "it does not match split.json")
        return table

    chances: list[dict[str, float]] = [{} for _ in studies]
    if (file := run.path / "probabilities.csv").exists():  # format 1 has none
        try:
            chances = [{n: float(row[n]) for n in names} for row in rows(file.name, *names)]
        except ValueError as error:
            raise _damaged(file, error) from error

    def read(file: str, column: str, order: Iterable[int]) -> list[Prediction]:
        return [
            Prediction(
                text=row[column],
                words=(),
                findings=tuple(filter(asserted(row[column], names).__contains__, names)),
                probabilities=chances[index],
                acute=details.get(studies[index].id, {}).get("acute", ""),
            )
            for row, index in zip(rows(file, column), order, strict=True)
        ]

    own, others = range(len(studies)), shuffled_order(len(studies), [s.patient for s in studies])
    controls = rows("controls.csv", "fixed", "nearest") if "nearest" in metrics["controls"] else []
    measured = {name: metrics[name] for name in _MEASURED if name in metrics}
    further = [key for key in metrics.get("styles", ()) if "val" in metrics[key]]
    return Assessment(
        studies=studies,
        predictions={k: read(_reports_file(k), "report", own) for k in style_keys(experiment)},
        fixed=controls[0]["fixed"] if controls else None,
        nearest=[row["nearest"] for row in controls] or None,
        shuffled=read("controls.csv", "shuffled", others) if experiment.context else None,
        cases=load_cases(run.path / "cases.npz"),
        details=details,
        measured=measured | {key: {"val": metrics[key]["val"]} for key in further},
    )


def _read_details(path: Path) -> Details:
    details = read_json(path) if path.exists() else {}  # format 1 has none
    if not (isinstance(details, dict) and all(isinstance(x, dict) for x in details.values())):
        raise _damaged(path, "it does not hold the studies of a run")
    return details


def _damaged(path: Path, cause: object) -> InputError:
    return InputError(f"{path}: is damaged ({cause}). Restore it, or evaluate with the data.")


def _reports_file(key: str) -> str:
    return "predictions.csv" if key == TEST else f"predictions_{key}.csv"


def _write_tables(results: Results, folder: Path) -> None:
    studies = results.assessment.studies

    def write(file: str, columns: Mapping[str, Sequence[Any]]) -> None:
        rows = zip((study.id for study in studies), *columns.values(), strict=True)
        write_text(folder / file, format_csv(("id", *columns), rows))

    for key, texts in results.texts.items():
        write(_reports_file(key), {"report": texts, "reference": [s.report for s in studies]})
    write("controls.csv", results.controls)
    rows = [prediction.probabilities for prediction in results.assessment.predictions[TEST]]
    if rows[0]:
        write("probabilities.csv", {name: [row[name] for row in rows] for name in rows[0]})


def _save_figures(results: Results, folder: Path) -> None:
    metrics = results.metrics
    for kind, case in {case.kind: case for case in reversed(results.assessment.cases)}.items():
        if case.attention is not None:
            report = Report(
                text=results.experiment.protocol.text(case.words),
                words=tuple(case.words),
                attention=case.attention,
                findings=(),
                images=tuple(case.images),
                notice=notice_for(metrics["synthetic"]),
            )
            for suffix in "png", "pdf":
                save_figure(folder / f"attention_{kind}.{suffix}", report, case.id)
    if drawn := charts.all_charts(metrics, results.history):
        caption = f"{metrics['system']} on {metrics['dataset']}"
        caption += " (synthetic)" * metrics["synthetic"]
        charts.save_charts(folder / "charts.pdf", drawn.values(), caption)


def _keep_earlier_scores(folder: Path, metrics: dict[str, Any], texts: Sequence[str]) -> None:
    """Keeps a further score that was not asked for again, if it is of these very reports.

    If it is of other reports, the earlier results are set aside with it.
    """
    with contextlib.suppress(InputError, AttributeError):  # a missing or damaged file has none
        old, new = read_json(folder / "metrics.json"), metrics.get("custom_scores", {})
        lost = {name: x for name, x in old.get("custom_scores", {}).items() if name not in new}
        if not lost:
            return
        file = folder / _reports_file(TEST)
        earlier = [row["report"] for row in read_table(file, ("report",))] if file.exists() else []
        if earlier == list(texts) and old.get("model_sha256") == metrics["model_sha256"]:
            _copy_keys(old, metrics, lost)
            metrics["custom_scores"] = new | lost
        else:
            set_aside(folder, metrics["model_sha256"], [x for x in RESULTS if x != "evaluations"])


def _copy_keys(old: Mapping[str, Any], new: dict[str, Any], names: Collection[str]) -> None:
    for key, value in old.items():
        if key in names and key not in new:
            new[key] = value
        elif key == "custom_scores":
            new[key] = value | new.get(key, {})
        elif isinstance(value, dict) and isinstance(new.get(key), dict):
            _copy_keys(value, new[key], names)
