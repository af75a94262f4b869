"""What a system wrote for some studies, and the tables that keep it."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import write_text
from cxr_jax.data.study import Study
from cxr_jax.data.tables.rows import format_csv, read_table
from cxr_jax.decoding.writers.prediction import Prediction
from cxr_jax.evaluation.controls import shuffled_order
from cxr_jax.experiment import Experiment
from cxr_jax.findings.labeler import asserted
from cxr_jax.reporting.case import Case, load_cases
from cxr_jax.reporting.details import Details, read_details
from cxr_jax.store.folder import RunFolder

TEST = "test"  # the key of the first style: the decoder's, if there is one
# Entries of the metrics that need the model or the data, and so are kept as they are without.
MEASURED = (
    *("parameters", "val", "tradeoff", "tradeoff_style", "classifier", "locator", "located"),
    *("extra", "would_withhold", "clearing"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Assessment:
    """All that needs the model or the images. The rest can be worked out from the run folder."""

    studies: Sequence[Study]
    predictions: Mapping[str, Sequence[Prediction]]  # by a style's key
    fixed: str | None = None  # the controls that need the training reports
    nearest: Sequence[str] | None = None
    # The first style on other patients' images, where a study has context that must stay.
    shuffled: Sequence[Prediction] | None = None
    cases: Sequence[Case] = ()
    details: Details = dataclasses.field(default_factory=dict)
    measured: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def style_keys(experiment: Experiment) -> dict[str, str]:
    """Each writer's style, by its key in the metrics."""
    return {style if index else TEST: style for index, style in enumerate(experiment.writers)}


def stored_assessment(experiment: Experiment, run: RunFolder) -> Assessment:
    if not (metrics := run.metrics()):
        raise InputError(f"{run.path}: has no stored reports of its present model to score")
    studies = [
        Study(id=s["id"], patient=s["patient"], images=(), report=s["report"], labels=s["labels"])
        for s in run.split()["test"]
    ]
    names = experiment.finding_names

    def rows(file: str, *columns: str) -> list[dict[str, str]]:
        table = read_table(run.path / file, ("id", *columns))
        if [row["id"] for row in table] != [study.id for study in studies]:
            raise InputError(f"{run.path / file}: does not match split.json")
        return table

    probabilities: list[dict[str, float]] = [{} for _ in studies]
    if (run.path / "probabilities.csv").exists():  # format 1 has none
        try:
            probabilities = [
                {n: float(x[n]) for n in names} for x in rows("probabilities.csv", *names)
            ]
        except ValueError as error:
            raise InputError(f"{run.path / 'probabilities.csv'}: damaged ({error})") from error

    def read(file: str, column: str, order: Iterable[int]) -> list[Prediction]:
        return [
            Prediction(
                text=row[column],
                words=(),
                findings=tuple(filter(asserted(row[column], names).__contains__, names)),
                probabilities=probabilities[index],
            )
            for row, index in zip(rows(file, column), order, strict=True)
        ]

    own, others = range(len(studies)), shuffled_order(len(studies), [s.patient for s in studies])
    predictions = {k: read(predictions_file(k), "report", own) for k in style_keys(experiment)}
    controls = rows("controls.csv", "fixed", "nearest") if "nearest" in metrics["controls"] else []
    measured = {name: metrics[name] for name in MEASURED if name in metrics}
    if "val" in metrics.get("careful", ()):
        measured["careful"] = {"val": metrics["careful"]["val"]}
    return Assessment(
        studies=studies,
        predictions=predictions,
        fixed=controls[0]["fixed"] if controls else None,
        nearest=[row["nearest"] for row in controls] or None,
        shuffled=read("controls.csv", "shuffled", others) if experiment.context else None,
        cases=load_cases(run.path / "cases.npz"),
        details=read_details(run.path),
        measured=measured,
    )


def write_tables(
    folder: Path,
    assessment: Assessment,
    texts: Mapping[str, Sequence[str]],
    controls: Mapping[str, Sequence[str]],
) -> None:
    def write(file: str, columns: Mapping[str, Sequence[Any]]) -> None:
        rows = zip((study.id for study in assessment.studies), *columns.values(), strict=True)
        write_text(folder / file, format_csv(("id", *columns), rows))

    references = [study.report for study in assessment.studies]
    for key, own in texts.items():
        write(predictions_file(key), {"report": own, "reference": references})
    write("controls.csv", controls)
    rows = [prediction.probabilities for prediction in assessment.predictions[TEST]]
    if rows[0]:
        write("probabilities.csv", {name: [row[name] for row in rows] for name in rows[0]})


def predictions_file(key: str) -> str:
    return "predictions.csv" if key == TEST else f"predictions_{key}.csv"
