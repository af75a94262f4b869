"""Puts a run's result in a few lines, for the terminal."""

import textwrap
from collections.abc import Iterator

from cxr_jax.evaluation.measures import text_table
from cxr_jax.findings.terms import clinical_name
from cxr_jax.reporting.measures import (
    Scores,
    Style,
    clearing_rows,
    measures_of,
    sources_of,
    styles_of,
    unassessed_in,
)


def format_summary(metrics: Scores) -> str:
    blocks = ["\n".join(map(_wrap, _facts(metrics)))]
    for style in styles_of(metrics):
        # A signature may break at its commas, but not within a word.
        signature = _wrap(style.signature.replace(",", ", ")).replace(", ", ",")
        verdict = f"{_wrap(style.verdict)}\n{signature}".strip()
        blocks += [_scores_table(metrics, style), verdict, _clearing_table(style)]
    for source in sources_of(metrics):
        studies, area = source.scores["studies"], source.scores.get("mean_auc")
        about = f"{source.key}, held-out studies: {studies:,}"
        about += "" if area is None else f", mean AUC {area:.3f}"
        blocks += [_wrap(f"{about}. {source.verdict}"), _clearing_table(source)]
    return "\n\n".join(filter(None, blocks))


def _facts(metrics: Scores) -> Iterator[str]:
    test = metrics["test"]
    data = metrics["dataset"] + (" (synthetic data)" if metrics["synthetic"] else "")
    yield f"{metrics['system']} on {data}, test studies: {test['studies']:,}"
    if 0 < test["reports"] < test["studies"]:
        yield f"Wording is scored on those that have a report: {test['reports']:,}"
    if seen := metrics.get("external", {}).get("seen"):
        yield f"Left out: {seen:,} studies that it had learnt from"
    if withheld := metrics.get("would_withhold"):
        yield f"Scored, though `predict` would withhold them: {withheld:,}"
    if test.get("mean_auc") is not None:
        error = test["calibration"]["error"]
        yield f"Classifier: mean AUC {test['mean_auc']:.3f}, calibration error {error:.3f}"
    if names := unassessed_in(metrics):
        yield f"Not assessed: {'; '.join(map(clinical_name, names))}"
    if metrics.get("locator"):
        located = "; ".join(map(clinical_name, metrics["located"])) or "none"
        yield f"Maps that locate better than a blind guess: {located}"


def _scores_table(metrics: Scores, style: Style) -> str:
    rows = [
        [each.label[:28], *(each.format(x.get(each.key)) for x in style.contestants.values())]
        for group in measures_of(metrics, style).values()
        for each in group
        if each.is_headline
    ]
    return text_table([[style.title and f"{style.title} style", *style.contestants], *rows])


def _clearing_table(style: Style) -> str:
    return text_table(rows) if (rows := clearing_rows(style.clearing)) else ""


def _wrap(text: str) -> str:
    return textwrap.fill(text, 100, break_on_hyphens=False)
