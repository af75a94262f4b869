"""Scores an assessment, and writes its metrics, tables, figures and page."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cxr_jax.base.console import say
from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import file_sha256, read_json, write_json, write_text
from cxr_jax.data.tables.rows import read_table
from cxr_jax.evaluation.scorer import Scorer
from cxr_jax.evaluation.signature import signature
from cxr_jax.experiment import Experiment
from cxr_jax.reporting import charts, scoring
from cxr_jax.reporting.case import Case, save_cases
from cxr_jax.reporting.details import DETAILS_FILE, Details, choose_pictured, with_images
from cxr_jax.reporting.figures import save_figure
from cxr_jax.reporting.pdf_charts import save_charts
from cxr_jax.reporting.report import Report, notice_for
from cxr_jax.reporting.result_files import (
    TEST,
    Assessment,
    predictions_file,
    style_keys,
    write_tables,
)
from cxr_jax.reporting.run_page import ScoredStudy, render_run_page
from cxr_jax.reporting.summary import format_summary
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.formats import FORMAT_VERSION
from cxr_jax.store.scores import RESULTS, set_aside
from cxr_jax.training.history import History, best_epoch
from cxr_jax.training.tensorboard import write_scalars


def publish(
    experiment: Experiment,
    run: RunFolder,
    assessment: Assessment,
    folder: Path,
    scores: Sequence[str] = (),
) -> None:
    """Of the run's own test studies."""
    history = run.history()
    about: dict[str, Any] = {"train_seconds": round(sum(x["seconds"] for x in history), 2)}
    if history:
        about["best_epoch"] = best_epoch(history, experiment.config.train.select)
        if not (folder / "tensorboard").exists():
            write_scalars(folder / "tensorboard", history)
    scorer = experiment.scorer(assessment.studies, scores=scores)
    write_results(experiment, run, assessment, scorer, folder, about, history)


def write_results(
    experiment: Experiment,
    run: RunFolder,
    assessment: Assessment,
    scorer: Scorer,
    folder: Path,
    about: Mapping[str, Any],
    history: History = [],  # noqa: B006 (it is only read)
    grouped: bool = False,
) -> None:
    """`about` goes into the metrics, over what the experiment says of itself."""
    texts = {k: scoring.scored_texts(experiment, x) for k, x in assessment.predictions.items()}
    controls = {
        key: scoring.controls_of(scorer, own, assessment.fixed, assessment.nearest)
        for key, own in texts.items()
    }
    shuffled = {TEST: assessment.shuffled}
    if assessment.shuffled:
        controls[TEST]["shuffled"] = scoring.scored_texts(experiment, assessment.shuffled)
    results = {}
    for key, predictions in assessment.predictions.items():
        results[key] = scoring.evaluate(
            scorer, predictions, texts[key], controls[key], shuffled.get(key)
        )
        if grouped:
            groups = scoring.by_group(
                experiment, assessment.studies, predictions, scorer.names, shuffled.get(key)
            )
            results[key][TEST]["groups"] = groups
    details = _details(experiment, run, assessment, scorer)
    metrics = _metrics(experiment, run, assessment, scorer, about, results)
    if any(study.images for study in assessment.studies):
        metrics["would_withhold"] = sum(each["would_withhold"] for each in details.values())
    _keep_earlier_scores(folder, metrics, texts[TEST])

    write_tables(folder, assessment, texts, controls[TEST])
    save_cases(folder / "cases.npz", assessment.cases)
    write_json(folder / DETAILS_FILE, details)
    write_json(folder / "metrics.json", metrics)  # after the tables, so that it vouches for them
    _save_figures(folder / "figures", assessment.cases, experiment)
    if drawn := charts.all_charts(metrics, history):
        caption = f"{metrics['system']} on {metrics['dataset']}"
        caption += " (synthetic)" * metrics["synthetic"]
        save_charts(folder / "figures" / "charts.pdf", drawn, caption)
    studies = _scored_studies(scorer, assessment, texts, details)
    page = render_run_page(metrics, history, studies, assessment.cases, assessment.fixed or "")
    write_text(folder / "report.html", page)
    print(format_summary(metrics))
    say(f"The run's page: {folder / 'report.html'}")


def _metrics(
    experiment: Experiment,
    run: RunFolder,
    assessment: Assessment,
    scorer: Scorer,
    about: Mapping[str, Any],
    results: dict[str, dict[str, Any]],
) -> dict[str, Any]:
    config, styles, measured = experiment.config, style_keys(experiment), assessment.measured
    dataset, ids = about.get("dataset", config.data.dataset), [s.id for s in assessment.studies]

    def signed(key: str) -> dict[str, Any]:
        decoding = {name: config.decode[name] for name in experiment.writers[styles[key]].settings}
        if experiment.context and key == TEST:
            decoding["context"] = "+".join(experiment.context)
        return signature(
            experiment.protocol,
            config.data.section,
            ids,
            decoding | ({"style": "careful"} if styles[key] == "careful" else {}),
            dataset=dataset,
            truth=scorer.truth_source,
            labeler=scorer.labeler,
        )

    own, is_plain = results.pop(TEST), not (experiment.has_classifier or config.decode.samples)
    return {
        "format_version": FORMAT_VERSION,
        "model_sha256": file_sha256(run.model_file),
        "system": config.system,
        "dataset": dataset,
        "synthetic": experiment.dataset.synthetic,
        "seed": config.seed,
        **about,
        "finding_names": scorer.names,
        "signature": signed(TEST),
        "style": "likeliest" if is_plain else styles[TEST],
        **own,
        **measured,
        # Another style has its scores where `test` has them, and its own controls among them.
        **{
            key: each.pop(TEST) | each | measured.get(key, {}) | {"signature": signed(key)}
            for key, each in results.items()
        },
        "styles": list(results),
    }


def _keep_earlier_scores(folder: Path, metrics: dict[str, Any], texts: Sequence[str]) -> None:
    """A score that is not asked for again stays, if it is of these very reports.

    If it is not, the earlier results are set aside with it.
    """
    with contextlib.suppress(InputError, AttributeError):  # a missing or damaged file has none
        old, new = read_json(folder / "metrics.json"), metrics.get("custom_scores", {})
        lost = {name: x for name, x in old.get("custom_scores", {}).items() if name not in new}
        if not lost:
            return
        file = folder / predictions_file(TEST)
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


def _details(
    experiment: Experiment, run: RunFolder, assessment: Assessment, scorer: Scorer
) -> Details:
    """Stored studies name no files, and their details have the images already."""
    studies = assessment.studies
    if not any(study.images for study in studies):
        return assessment.details
    pictured = choose_pictured(studies, {case.id for case in assessment.cases})
    details = with_images(
        assessment.details, studies, pictured, experiment.preparation, run.guards()
    )
    for study, truth in zip(studies, scorer.truth_table, strict=True):
        known = {name for name, x in zip(scorer.names, truth, strict=True) if not np.isnan(x)}
        details[study.id]["unknown"] = [n for n in experiment.finding_names if n not in known]
    return details


def _scored_studies(
    scorer: Scorer, assessment: Assessment, texts: Mapping[str, Sequence[str]], details: Details
) -> list[ScoredStudy]:
    reports = {
        key: list(zip(own, scorer.per_study(own)["rouge_l"].tolist(), strict=True))
        for key, own in texts.items()
    }
    return [
        ScoredStudy(
            id=study.id,
            reference=study.report,
            truth=scorer.truth[row],
            reports={key: each[row] for key, each in reports.items()},
            probabilities=assessment.predictions[TEST][row].probabilities,
            details=details.get(study.id, {}),
        )
        for row, study in enumerate(assessment.studies)
    ]


def _save_figures(folder: Path, cases: Sequence[Case], experiment: Experiment) -> None:
    for kind, case in {case.kind: case for case in reversed(cases)}.items():
        if case.attention is not None:
            report = Report(
                text=experiment.protocol.text(case.words),
                words=tuple(case.words),
                attention=case.attention,
                findings=(),
                images=tuple(case.images),
                notice=notice_for(experiment.dataset.synthetic),
            )
            for suffix in "png", "pdf":
                save_figure(folder / f"attention_{kind}.{suffix}", report, case.id)
