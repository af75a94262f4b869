"""Scores a run's outputs, and writes its tables, metrics and page."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cxr_jax.console import say
from cxr_jax.data.study import Study
from cxr_jax.errors import InputError
from cxr_jax.evaluation.controls import CONTROLS
from cxr_jax.evaluation.signature import signature
from cxr_jax.experiment import Experiment
from cxr_jax.reporting.attention import save_attention_figure
from cxr_jax.reporting.case import Case, load_cases, save_cases
from cxr_jax.reporting.page import render_page
from cxr_jax.reporting.summary import format_summary
from cxr_jax.reporting.tensorboard import write_scalars
from cxr_jax.run_folder import RunFolder
from cxr_jax.storage import FORMAT_VERSION, read_json, write_json, write_text
from cxr_jax.tables import format_csv, read_reports, read_table
from cxr_jax.training.history import best_epoch

FACTS = ("parameters", "tradeoff")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Outputs:
    """All that needs the model or the images. The rest can be worked out from the run folder."""

    studies: Sequence[Study]
    predictions: Sequence[str]
    controls: Mapping[str, Sequence[str]]
    cases: Sequence[Case]
    facts: Mapping[str, Any]  # some of FACTS, which go into the metrics as they are


def publish(experiment: Experiment, run: RunFolder, outputs: Outputs, folder: Path) -> None:
    config, history = experiment.config, run.history()
    ids = [study.id for study in outputs.studies]
    decoding = {key: value for key, value in config.decode.items() if key != "batch_size"}
    metrics = {
        "format_version": FORMAT_VERSION,
        "system": config.system,
        "dataset": config.data.dataset,
        "synthetic": config.data.dataset == "phantoms",
        "seed": config.seed,
        "train_seconds": round(sum(record["seconds"] for record in history), 2),
        "best_epoch": best_epoch(history, config.train.select),
        "finding_names": experiment.finding_names,
        "signature": signature(experiment.protocol, config.data.section, ids, decoding),
        **experiment.scorer(outputs.studies).evaluate(outputs.predictions, outputs.controls),
        **outputs.facts,
    }
    references = [study.report for study in outputs.studies]
    rows = zip(ids, outputs.predictions, references, strict=True)
    write_text(folder / "predictions.csv", format_csv(("id", "report", "reference"), rows))
    rows = zip(ids, *(outputs.controls[name] for name in CONTROLS), strict=True)
    write_text(folder / "controls.csv", format_csv(("id", *CONTROLS), rows))
    save_cases(folder / "cases.npz", outputs.cases)
    write_json(folder / "metrics.json", metrics)
    write_scalars(folder / "tensorboard", history)
    for kind, case in {case.kind: case for case in reversed(outputs.cases)}.items():
        if case.attention is not None:
            path = folder / "figures" / f"attention_{kind}.png"
            title = case.id + " (synthetic)" * metrics["synthetic"]
            save_attention_figure(path, case.images, case.words, case.attention, title)
    write_text(folder / "report.html", render_page(metrics, history, outputs.cases))
    print(format_summary(metrics))
    say(f"The run's page: {folder / 'report.html'}")


def stored_outputs(run: RunFolder) -> Outputs:
    studies = [
        Study(id=s["id"], patient=s["patient"], images=(), report=s["report"], labels=s["labels"])
        for s in read_json(run.path / "split.json")["test"]
    ]
    predictions = read_reports(run.path / "predictions.csv")
    controls = read_table(run.path / "controls.csv", ("id", *CONTROLS))
    if not [s.id for s in studies] == list(predictions) == [row["id"] for row in controls]:
        raise InputError(f"{run.path}: predictions.csv or controls.csv does not match split.json")
    metrics = read_json(run.path / "metrics.json")
    return Outputs(
        studies=studies,
        predictions=list(predictions.values()),
        controls={name: [row[name] for row in controls] for name in CONTROLS},
        cases=load_cases(run.path / "cases.npz"),
        facts={name: metrics[name] for name in FACTS if name in metrics},
    )
