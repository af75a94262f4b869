"""Scores what a system wrote for held-out studies, beside its controls."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from cxr_jax.base.storage import file_sha256
from cxr_jax.data.study import Study
from cxr_jax.decoding.writers.writer import Prediction
from cxr_jax.evaluation.scorer import Scorer, signature
from cxr_jax.experiment import Experiment
from cxr_jax.reporting import scoring
from cxr_jax.reporting.details import Case, Details, with_images
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.formats import FORMAT_VERSION
from cxr_jax.training.history import History, best_epoch

TEST = "test"  # the key of the first style, which is the decoder's if there is one


@dataclasses.dataclass(frozen=True, kw_only=True)
class Assessment:
    """Holds everything about held-out studies that needs the model or the images."""

    studies: Sequence[Study]
    predictions: Mapping[str, Sequence[Prediction]]  # by a style's key; `predict` writes the last
    fixed: str | None = None  # this control and the next need the training reports
    nearest: Sequence[str] | None = None
    # The first style on other patients' images, where a study has context that must stay.
    shuffled: Sequence[Prediction] | None = None
    cases: Sequence[Case] = ()
    details: Details = dataclasses.field(default_factory=dict)
    measured: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # for the metrics


@dataclasses.dataclass(frozen=True, kw_only=True)
class Results:
    """Holds an assessment with its scores, ready to be published."""

    metrics: dict[str, Any]  # as in metrics.json
    experiment: Experiment
    assessment: Assessment
    scorer: Scorer
    texts: Mapping[str, Sequence[str]]  # what was scored, by a style's key
    controls: Mapping[str, Sequence[str]]  # the texts of the first style's controls
    history: History


def style_keys(experiment: Experiment) -> dict[str, str]:
    """Returns each writer's style, by its key in the metrics."""
    return {style if index else TEST: style for index, style in enumerate(experiment.writers)}


def score(
    experiment: Experiment,
    run: RunFolder,
    assessment: Assessment,
    scores: Sequence[str] = (),
    *,
    names: Sequence[str] = (),
    about: Mapping[str, Any] | None = None,
) -> Results:
    """Scores every style of an assessment, with any further `scores`. It writes nothing.

    For studies that are not the run's own, `names` are the findings to score, and `about` says in
    the metrics where the studies are from.
    """
    studies, config, styles = assessment.studies, experiment.config, style_keys(experiment)
    scorer = experiment.scorer(studies, names, scores)
    history = [] if about else run.history()
    about = {"dataset": config.data.dataset, **(about or _training(experiment, history))}
    is_plain = not (experiment.has_classifier or config.decode.samples)
    metrics: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "model_sha256": file_sha256(run.model_file),
        "system": config.system,
        "synthetic": experiment.dataset.synthetic,
        "seed": config.seed,
        **about,
        "finding_names": scorer.names,
        "style": "likeliest" if is_plain else styles[TEST],
        "styles": list(styles)[1:],
        **assessment.measured,
        **scoring.clearing(experiment, studies, [*assessment.predictions.values()][-1]),
    }
    texts, controls = {}, {}
    for key, predictions in assessment.predictions.items():
        texts[key] = scoring.scored_texts(experiment, predictions)
        controls[key] = scoring.controls_of(
            scorer, texts[key], assessment.fixed, assessment.nearest
        )
        if shuffled := assessment.shuffled if key == TEST else None:
            controls[key]["shuffled"] = scoring.scored_texts(experiment, shuffled)
        own = scoring.evaluate(scorer, predictions, texts[key], controls[key], shuffled)
        groups = scoring.by_group(experiment, studies, predictions, scorer.names, shuffled)
        own[TEST]["groups"] = groups
        own["signature"] = _signature(experiment, key, studies, scorer, about["dataset"])
        # A further style keeps its scores and its controls together, under its own key.
        metrics |= own if key == TEST else {key: own.pop(TEST) | own | metrics.get(key, {})}

    if any(study.images for study in studies):  # stored studies name no files
        cases = {case.id for case in assessment.cases}
        reading = experiment.preparation, run.guards()
        details = with_images(assessment.details, studies, cases, *reading)
        metrics["would_withhold"] = sum(each["would_withhold"] for each in details.values())
        assessment = dataclasses.replace(assessment, details=details)
    return Results(
        metrics=metrics,
        experiment=experiment,
        assessment=assessment,
        scorer=scorer,
        texts=texts,
        controls=controls[TEST],
        history=history,
    )


def _training(experiment: Experiment, history: History) -> dict[str, Any]:
    best = {"best_epoch": best_epoch(history, experiment.config.train.select)} if history else {}
    return {"train_seconds": round(sum(record["seconds"] for record in history), 2), **best}


def _signature(
    experiment: Experiment, key: str, studies: Sequence[Study], scorer: Scorer, dataset: str
) -> dict[str, Any]:
    config, style = experiment.config, style_keys(experiment)[key]
    decoding = {name: config.decode[name] for name in experiment.writers[style].settings}
    if not experiment.writers[style].uses_decoder:
        decoding["style"] = style
    elif experiment.context:
        decoding["context"] = "+".join(experiment.context)
    return signature(
        experiment.protocol,
        config.data.section,
        [study.id for study in studies],
        decoding,
        dataset=dataset,
        truth=scorer.truth_source,
        labeler=scorer.labeler,
    )
