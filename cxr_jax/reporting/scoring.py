"""Scores a system's predictions beside their controls: the text, and the probabilities."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.stats import binomtest

from cxr_jax.data.study import Study
from cxr_jax.decoding.writers.writer import Prediction
from cxr_jax.evaluation.controls import blind_controls, shuffled_order
from cxr_jax.evaluation.finding_scores import truth_table
from cxr_jax.evaluation.probability_scores import auc, mean_of_known, probability_scores
from cxr_jax.evaluation.scorer import Scorer
from cxr_jax.experiment import Experiment
from cxr_jax.findings.terms import PNEUMOTHORAX, is_acute, known_as
from cxr_jax.models.classifier.views import CASES, LATERAL, PA
from cxr_jax.system import System

UNKNOWN = "unknown"
AGE_BANDS = {18: "under 18", 40: "18 to 39", 60: "40 to 59", 80: "60 to 79", 121: "80 and over"}
_SEXES = {"f": "female", "female": "female", "m": "male", "male": "male", "": UNKNOWN}


def scored_texts(experiment: Experiment, predictions: Sequence[Prediction]) -> list[str]:
    """Returns the section of each text that the references have."""
    return [prediction.section(experiment.config.data.section) for prediction in predictions]


def known_findings(experiment: Experiment, studies: Sequence[Study]) -> list[str]:
    """Lists the model's findings that these studies have labels for."""
    reports, labels = [s.report for s in studies], [s.labels for s in studies]
    truth = truth_table(reports, labels, experiment.finding_names, experiment.labeler)
    known = (~np.isnan(truth)).any(0)
    return [
        name for name, is_known in zip(experiment.finding_names, known, strict=True) if is_known
    ]


def controls_of(
    scorer: Scorer,
    texts: Sequence[str],
    fixed: str | None = None,
    nearest: Sequence[str] | None = None,
) -> dict[str, Sequence[str]]:
    controls = blind_controls(texts, scorer.names, fixed, scorer.patients)
    others = {"nearest": nearest} if nearest else {}
    return {name: controls.pop(name) for name in ["fixed"] if name in controls} | others | controls


def evaluate(
    scorer: Scorer,
    predictions: Sequence[Prediction],
    texts: Sequence[str],
    controls: Mapping[str, Sequence[str]],
    shuffled: Sequence[Prediction] | None = None,
) -> dict[str, Any]:
    """Returns `test`, `controls`, `paired` and `verdict`. `shuffled` is as in `Assessment`."""
    result = scorer.evaluate(texts, controls)
    result["test"]["counts"] = _counts(scorer, texts)
    if predictions[0].probabilities:
        shuffled = shuffled or [predictions[i] for i in shuffled_order(len(texts), scorer.patients)]
        for scores, own in (
            (result["test"], predictions),
            (result["controls"]["shuffled"], shuffled),
        ):
            each, together = probability_scores(
                scorer.names,
                scorer.truth_table,
                _probabilities(scorer, own),
                flagged=np.array([[name in x.findings for name in scorer.names] for x in own]),
                patients=scorer.patients,
            )
            scores |= together
            for name, more in each.items():
                scores["findings"][name] |= more
    return result


def point_scores(
    experiment: Experiment, scorer: Scorer, predictions: Sequence[Prediction]
) -> dict[str, Any]:
    scores: dict[str, Any] = scorer.scores(scored_texts(experiment, predictions))
    if predictions[0].probabilities:
        areas = map(auc, scorer.truth_table.T, _probabilities(scorer, predictions).T)
        scores["auc"] = dict(zip(scorer.names, areas, strict=True))
        scores["mean_auc"] = mean_of_known(scores["auc"].values())
    return scores


def by_group(
    experiment: Experiment,
    studies: Sequence[Study],
    predictions: Sequence[Prediction],
    names: Sequence[str],
    shuffled: Sequence[Prediction] | None = None,
) -> dict[str, Any]:
    """Scores by view, sex and age, each group beside its own shuffled images."""

    def of_group(rows: Sequence[int]) -> dict[str, Any]:
        scorer = experiment.scorer([studies[row] for row in rows], names)
        own = [predictions[row] for row in rows]
        blind = [own[index] for index in shuffled_order(len(rows), scorer.patients)]
        blind = [shuffled[row] for row in rows] if shuffled else blind
        scores = point_scores(experiment, scorer, own)
        scores["counts"] = _counts(scorer, scored_texts(experiment, own))
        return scores | {"shuffled": point_scores(experiment, scorer, blind)}

    groups = groups_of(studies).items()
    return {trait: {name: of_group(rows) for name, rows in each.items()} for trait, each in groups}


def clearing(
    experiment: Experiment, studies: Sequence[Study], predictions: Sequence[Prediction]
) -> dict[str, Any]:
    """Counts the cleared studies of each kind, for all views and for each, beside a blind control.

    The result is `{"clearing": {view: {kind: share}}}`, or empty if nothing acute is labelled.
    The kinds are `normal` (no acute finding), `acute` and `pneumothorax`. A view's `shuffled` has
    the same kinds, with each study given another patient's answer.
    """
    names = [name for name in experiment.finding_names if is_acute(name)]
    reports, labels = [s.report for s in studies], [s.labels for s in studies]
    truth = truth_table(reports, labels, names, experiment.labeler)
    if not predictions[0].acute or np.isnan(truth).all():
        return {}
    acute, is_pneumothorax = (truth == 1).any(1), [known_as(x) == PNEUMOTHORAX for x in names]
    kinds = {
        "normal": ~acute & (truth == 0).any(1),
        "acute": acute,
        "pneumothorax": (truth[:, is_pneumothorax] == 1).any(1),
    }
    cleared = np.array([each.acute == "no" for each in predictions])

    def shares(rows: Sequence[int], answers: np.ndarray) -> dict[str, Any]:
        return {kind: _share(answers[members[rows]]) for kind, members in kinds.items()}

    def of_view(rows: list[int]) -> dict[str, Any]:
        blind = shuffled_order(len(rows), [studies[row].patient for row in rows])
        return shares(rows, cleared[rows]) | {"shuffled": shares(rows, cleared[rows][blind])}

    views = {"all": list(range(len(studies)))} | groups_of(studies).get("view", {})
    return {"clearing": {view: of_view(rows) for view, rows in views.items()}}


def _counts(scorer: Scorer, texts: Sequence[str]) -> dict[str, Any]:
    """Counts the normal studies, the abnormal ones, and each finding's cases."""
    each, cases = scorer.per_study(texts), (scorer.truth_table == 1).sum(0).tolist()
    kinds = {kind: int(each[kind].sum()) for kind in ("normal", "abnormal")}
    return kinds | {"cases": dict(zip(scorer.names, cases, strict=True))}


def _share(cleared: np.ndarray) -> dict[str, Any]:
    """Returns the counts, and Wilson's 95% interval of their ratio."""
    count, total = int(cleared.sum()), len(cleared)
    ends = binomtest(count, total).proportion_ci(method="wilson") if total else None
    return {"cleared": count, "studies": total, "interval": ends and list(map(float, ends))}


def _probabilities(scorer: Scorer, predictions: Sequence[Prediction]) -> np.ndarray:
    return np.array([[each.probabilities[name] for name in scorer.names] for each in predictions])


def groups_of(studies: Sequence[Study]) -> dict[str, dict[str, list[int]]]:
    """Returns, for each trait that the source has, the indices of the studies in each group."""
    groups: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, study in enumerate(studies):
        sex = study.sex.lower()
        traits = {
            "view": study.view or UNKNOWN,
            "sex": _SEXES.get(sex, sex),
            "age": _band(study.years),
        }
        for trait, name in traits.items():
            groups[trait][name].append(index)
    return {
        trait: dict(sorted(members.items(), key=lambda item: (item[0] != "under 18", item[0])))
        for trait, members in groups.items()
        if members.keys() != {UNKNOWN}
    }


def _band(years: float | None) -> str:
    if years is None:
        return UNKNOWN
    return next(name for limit, name in AGE_BANDS.items() if years < limit)


def classifier_facts(system: System, views: int = 2) -> dict[str, Any]:
    """Returns each finding's figures. Those outside `by_view` are for this many views."""
    classifier, locator = system.weights.classifier, system.weights.locator
    if not classifier or not classifier.calibration.support.any():  # older `best` measured none
        return {}
    names, tables = system.experiment.finding_names, classifier.calibration
    support = np.asarray(tables.support)
    cases = classifier.view_tests.cases()
    pair = CASES.index((PA, LATERAL))
    usual = pair if views > 1 and pair in cases.values() else CASES.index((PA,))

    def figures(case: int, finding: int) -> dict[str, Any]:
        return {
            "auc": float(tables.auc[case, finding]) or None,
            "cases": int(support[case, finding]),
            "assessed": bool(tables.assessed[case, finding]),
        }

    facts: dict[str, Any] = {
        "classifier": {
            name: figures(usual, i) | {"by_view": {v: figures(x, i) for v, x in cases.items()}}
            for i, name in enumerate(names)
        },
        "located": list(system.located),
    }
    if locator:
        facts["locator"] = {
            name: {
                "boxes": int(locator.boxes[i]),
                "hits": float(locator.hits[i]),
                "blind_hits": float(locator.blind_hits[i]),
                "located": bool(locator.located[i]),
            }
            for i, name in enumerate(names)
            if locator.boxes[i]
        }
    return facts
