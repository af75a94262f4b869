"""Runs a trained model and its controls on the test studies."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from cxr_jax import parallel
from cxr_jax.data.corpus import Corpus
from cxr_jax.data.pipeline import Part
from cxr_jax.data.pixels import read_pixels
from cxr_jax.errors import InputError
from cxr_jax.evaluation.controls import best_fixed_report, derangement, nearest_neighbours
from cxr_jax.experiment import Experiment
from cxr_jax.models.attention import masked_mean
from cxr_jax.models.captioner import Images, Variables
from cxr_jax.reporting.case import Case, choose_cases
from cxr_jax.results import Outputs

SENSITIVITIES = (0.1, 0.3, 0.5, 0.7, 0.85)
TRADEOFF_STUDIES = 1000


def write_tokens(experiment: Experiment, variables: Variables, part: Part) -> np.ndarray:
    writer, variables = experiment.writer, parallel.local_devices().replicate(variables)
    return part.map(
        lambda images: writer.write(variables, images),
        writer.settings.batch_size,
        "Writing reports",
    )


def assess(experiment: Experiment, corpus: Corpus, variables: Variables) -> Outputs:
    protocol, test = experiment.protocol, corpus.test
    tokens = write_tokens(experiment, variables, test)
    predictions = [experiment.writer.text(row) for row in tokens]
    train_reports = [study.report for study in corpus.train.studies]
    neighbours = nearest_neighbours(
        *(_vectors(experiment, variables, p) for p in (corpus.train, test))
    )
    controls = {
        "fixed": [best_fixed_report(train_reports, protocol, corpus.vocabulary)] * len(test),
        "nearest": [protocol.text(protocol.targets(train_reports[i])[0]) for i in neighbours],
        # A report depends on its study's images alone, so to shuffle one is to shuffle the other.
        "shuffled": [predictions[i] for i in derangement(len(test), seed=0)],
    }
    facts: dict[str, Any] = {
        "parameters": sum(x.size for x in jax.tree.leaves(variables["params"]))
    }
    if experiment.model.decoder.CLASSIFIES and experiment.writer.settings.samples:
        facts["tradeoff"] = _tradeoff(experiment, variables, corpus.val.sample(TRADEOFF_STUDIES))
    return Outputs(
        studies=test.studies,
        predictions=predictions,
        controls=controls,
        cases=_cases(experiment, variables, test, tokens),
        facts=facts,
    )


def _tradeoff(experiment: Experiment, variables: Variables, val: Part) -> list[dict[str, Any]]:
    """Missed findings against false alarms, on validation, to choose a setting by."""
    writer, scorer = experiment.writer, experiment.scorer(val.studies)
    sensitivities = sorted({*SENSITIVITIES, writer.settings.sensitivity})
    tokens = val.map(
        lambda images: writer.consensus(variables, images, sensitivities),
        writer.settings.batch_size,
        "Tracing the trade-off",
    )
    points = []
    for sensitivity, rows in zip(sensitivities, tokens.swapaxes(0, 1), strict=True):
        texts = [writer.text(row) for row in rows]
        scores, counts = scorer.scores(texts), scorer.per_study(texts)
        point = {
            "sensitivity": sensitivity,
            "recall": scores["finding_micro_recall"],
            "precision": scores["finding_micro_precision"],
            "false_alarms": float((counts["predicted"] - counts["hits"]).sum() / len(val)),
            "finding_f1": scores["finding_f1"],
            "bleu_4": scores["bleu_4"],
            "chosen": sensitivity == writer.settings.sensitivity,
        }
        points.append(point)
    return points


def _vectors(experiment: Experiment, variables: Variables, part: Part) -> np.ndarray:
    model, devices = experiment.model, parallel.local_devices()

    def vector(variables: Variables, images: Images) -> Array:
        """The pooled grid, whatever the system's own image vector: one control for all."""
        raw = model.run(variables, "describe", images)
        return masked_mean(raw["regions"], raw["mask"])

    describe, variables = devices.split_rows(vector), devices.replicate(variables)
    return part.map(lambda images: describe(variables, images), 64, "Finding neighbours")


def _cases(
    experiment: Experiment, variables: Variables, test: Part, tokens: np.ndarray
) -> list[Case]:
    writer, scorer = experiment.writer, experiment.scorer(test.studies)
    scores = scorer.per_study([writer.text(row) for row in tokens])["rouge_l"]
    chosen = choose_cases(scores)
    rows = np.array([index for index, _ in chosen])
    attention = writer.attention(variables, next(test.stream(rows[None])), tokens[rows])
    size = experiment.encoder.image_size
    return [
        Case(
            id=test.studies[index].id,
            images=list(_readable(test.studies[index].images, size)),
            reference=test.studies[index].report,
            words=experiment.vocabulary.decode(tokens[index]),
            attention=weights,
            truth=scorer.truth[index],
            score=float(scores[index]),
            kind=kind,
        )
        for (index, kind), weights in zip(chosen, attention, strict=True)
    ]


def _readable(paths: Sequence[Path], size: int) -> Iterator[np.ndarray]:
    """Preparation has already warned of the others, and the model did not see them."""
    for path in paths:
        with contextlib.suppress(InputError):
            yield read_pixels(path, size)
