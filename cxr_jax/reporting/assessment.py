"""Runs a trained system and its controls on held-out studies."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from cxr_jax.base import devices
from cxr_jax.base.messages import InputError
from cxr_jax.decoding.writers.writer import Prediction
from cxr_jax.encoders.images import Images
from cxr_jax.evaluation import controls
from cxr_jax.models.attention import masked_mean
from cxr_jax.models.backbone import Variables
from cxr_jax.pipeline.corpus import Corpus
from cxr_jax.pipeline.part import Part
from cxr_jax.reporting import scoring
from cxr_jax.reporting.details import Case, Details, choose_cases, choose_pictured
from cxr_jax.reporting.pages import decisions, evidence_record
from cxr_jax.reporting.results import TEST, Assessment, style_keys
from cxr_jax.reporting.scoring import classifier_facts
from cxr_jax.system import System
from cxr_jax.training.corpus import with_context, with_reports
from cxr_jax.training.extra import Extra

VALIDATION_STUDIES = 1000
SENSITIVITIES = (0.1, 0.3, 0.5, 0.7, 0.85)
CLASSIFIER_BATCH = 64  # the careful style needs far less memory than a decoder's samples
CONSENSUS_BATCH = 16  # it samples `decode.batch_size` of these while it chooses for the last ones


def assess(system: System, corpus: Corpus, extras: Sequence[Extra]) -> Assessment:
    """Observes the test part, and adds validation, further sources and training's controls."""
    experiment, assessment = system.experiment, observe(system, corpus.test)
    val = with_context(experiment, corpus.val).sample(VALIDATION_STUDIES)
    measured = {**assessment.measured, **_validate(system, val)}
    if extras:
        measured["extra"] = {each.name: _score_extra(system, each) for each in extras if each.test}
    assessment = dataclasses.replace(assessment, measured=measured)
    if not len(train := with_reports(corpus.train)):
        return assessment
    protocol, reports = experiment.protocol, [study.report for study in train.studies]
    neighbours = controls.nearest_neighbours(_vectors(system, train), _vectors(system, corpus.test))
    return dataclasses.replace(
        assessment,
        fixed=controls.best_fixed_report(reports, protocol, experiment.vocabulary),
        nearest=[protocol.text(protocol.targets(reports[row])[0]) for row in neighbours],
    )


def observe(system: System, part: Part) -> Assessment:
    """Writes the part's reports in every style, and keeps what the page shows of each study."""
    keys, part = style_keys(system.experiment), with_context(system.experiment, part)
    predictions = {key: predict_all(system, part, style)[0] for key, style in keys.items()}
    cases = _cases(system, part, predictions[TEST]) if system.experiment.has_decoder else []
    shuffled = None
    if system.experiment.context:  # shuffling the texts would credit the context to the image
        order = controls.shuffled_order(len(part), [study.patient for study in part.studies])
        [shuffled] = predict_all(system, part.showing(order), keys[TEST])
    parameters = sum(x.size for x in jax.tree.leaves(system.weights.variables["params"]))
    return Assessment(
        studies=part.studies,
        predictions=predictions,
        shuffled=shuffled,
        cases=cases,
        details=_details(system, part, list(predictions.values()), cases),
        measured={"parameters": parameters, **classifier_facts(system, part.slots)},
    )


def predict_all(
    system: System, part: Part, style: str, sensitivities: Sequence[float | None] = (None,)
) -> list[list[Prediction]]:
    """Returns the part's predictions at each sensitivity. Hosts exchange theirs as JSON."""

    def write(images: Images) -> list[list[dict[str, Any]]]:
        studies = zip(*system.predict(images, style, sensitivities), strict=True)
        return [list(map(vars, study)) for study in studies]

    def restore(fields: dict[str, Any]) -> Prediction:
        fields |= {name: tuple(x) for name, x in fields.items() if isinstance(x, list)}
        return Prediction(**fields)

    decode = system.experiment.config.decode
    size = decode.batch_size * (
        max(1, CONSENSUS_BATCH // decode.batch_size) if decode.samples else 1
    )
    size = size if system.experiment.writers[style].uses_decoder else CLASSIFIER_BATCH
    studies = part.collect(write, size, "Writing reports")
    return [list(map(restore, each)) for each in zip(*studies, strict=True)]


def _validate(system: System, val: Part) -> dict[str, Any]:
    """Returns scores to choose a model by, and the curve to choose `decode.sensitivity` by."""
    experiment, measured = system.experiment, dict[str, Any]()
    scorer, decode = experiment.scorer(val.studies), experiment.config.decode
    for key, style in style_keys(experiment).items():
        has_curve = experiment.has_classifier and style == decode.style
        own = decode.sensitivity if isinstance(decode.sensitivity, float) else 0.5
        points = sorted({*SENSITIVITIES, own}) if has_curve else []
        chosen, *curve = predict_all(system, val, style, [None, *points])
        scores: dict[str, Any] = {"val": scoring.point_scores(experiment, scorer, chosen)}
        measured.update(scores if key == TEST else [(key, scores)])
        for sensitivity, predictions in zip(points, curve, strict=True):
            texts = scoring.scored_texts(experiment, predictions)
            found = scorer.scores(texts)
            hits, stated, _ = scorer.per_study(texts)["findings"].sum((0, 2))
            point: dict[str, Any] = {
                "sensitivity": sensitivity,
                "recall": found["finding_micro_recall"],
                "precision": found["finding_micro_precision"],
                "false_alarms": float(stated - hits) / len(val),
                **{name: found[name] for name in ("finding_f1", "bleu_4") if name in found},
                "chosen": sensitivity == decode.sensitivity,
            }
            measured.setdefault("tradeoff", []).append(point)
            measured["tradeoff_style"] = style
    return measured


def _score_extra(system: System, extra: Extra) -> dict[str, Any]:
    experiment, studies = system.experiment, extra.test.studies
    [predictions] = predict_all(system, extra.test, list(experiment.writers)[-1])  # with no context
    names = scoring.known_findings(experiment, studies)
    scorer, texts = experiment.scorer(studies, names), scoring.scored_texts(experiment, predictions)
    result = scoring.evaluate(scorer, predictions, texts, scoring.controls_of(scorer, texts))
    about: dict[str, Any] = {"dataset": extra.kind, "split_hash": extra.record()["split_hash"]}
    groups = scoring.by_group(experiment, studies, predictions, names)
    about |= scoring.clearing(experiment, studies, predictions)
    return about | result.pop(TEST) | result | {"groups": groups, "trained_on": len(extra.train)}


def _vectors(system: System, part: Part) -> np.ndarray:
    backbone, local = system.experiment.backbone, devices.local_devices()

    def vector(variables: Variables, images: Images) -> Array:
        """Pools the grid, whatever the system's own vector, so that all have one control."""
        raw = backbone.run(variables, "describe", images)
        return masked_mean(raw.regions, raw.mask)

    describe, variables = local.split_rows(vector), local.replicate(system.weights.variables)
    return part.map(lambda images: describe(variables, images), 64, "Finding neighbours")


def _cases(system: System, test: Part, predictions: Sequence[Prediction]) -> list[Case]:
    scorer = system.experiment.scorer(test.studies)
    kinds = choose_cases(scorer.per_study([each.text for each in predictions])["rouge_l"])
    images = next(test.stream(np.array([list(kinds)])))
    attention = system.attention(images, [predictions[row] for row in kinds])
    cases = []
    for (row, kind), weights in zip(kinds.items(), attention, strict=True):
        study, words, views = test.studies[row], list(predictions[row].words), []
        for path in study.images:
            with contextlib.suppress(InputError):  # the model did not see it either
                views.append(system.experiment.preparation.read(path))
        kind = kind if study.report else "random"
        cases.append(Case(id=study.id, words=words, kind=kind, images=views, attention=weights))
    return cases


def _details(
    system: System, test: Part, styles: Sequence[Sequence[Prediction]], cases: Sequence[Case]
) -> Details:
    """Returns each study's report in the last style, with the maps of what is true or named."""
    details = {
        study.id: {"report": each.text, **decisions(each)}
        for study, each in zip(test.studies, styles[-1], strict=True)
    }
    if not system.weights.classifier:
        return details
    rows = choose_pictured(test.studies, {case.id for case in cases})
    evidence = test.select(rows).collect(
        lambda images: list(map(evidence_record, system.evidence(images, system.examine(images)))),
        CLASSIFIER_BATCH,
        "Mapping the evidence",
    )
    truth = system.experiment.scorer(test.studies, system.experiment.finding_names).truth
    for row, maps in zip(rows, evidence, strict=True):
        shown = truth[row].union(
            *(style[row].findings + style[row].indeterminate for style in styles)
        )
        details[test.studies[row].id]["evidence"] = {k: v for k, v in maps.items() if k in shown}
    return details
