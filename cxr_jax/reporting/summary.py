"""Reads a run's metrics as sets of scored reports, and puts them in a few lines of text."""

import dataclasses
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from cxr_jax.evaluation.controls import ALPHA, CONTROLS
from cxr_jax.evaluation.measures import MEASURES, Measure, text_table
from cxr_jax.findings.terms import clinical_name

Scores = Mapping[str, Any]

CLEARED = {
    "normal": "Nothing acute, and cleared",
    "acute": "Acute, but cleared",
    "pneumothorax": "Pneumothorax, but cleared",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Style:
    """Holds the scores of one set of a run's reports."""

    key: str  # where the metrics keep it
    title: str  # empty for a decoder's likeliest reports, which are a run's only ones
    scores: Scores
    controls: Mapping[str, Scores]
    paired: Mapping[str, Scores]
    verdict: str
    signature: str  # empty where older results have one for both styles
    clearing: Mapping[str, Scores]  # by view: see `scoring.clearing`

    @property
    def contestants(self) -> dict[str, Scores]:
        """Returns the scores by their column's title: the model first, then its controls."""
        return {"Model": self.scores} | {CONTROLS[k]: v for k, v in self.controls.items()}

    def lead(self, measure: Measure, control: str) -> int:
        """Returns 1 if the model is significantly better than a control, -1 if worse, else 0."""
        test = self.paired.get(control, {}).get(measure.key)
        if not test or test["p"] >= ALPHA:
            return 0
        return 1 if (test["difference"] < 0) == measure.lower_is_better else -1

    def leads_all(self, measure: Measure) -> bool:
        return {self.lead(measure, control) for control in self.controls} == {1}


def styles_of(metrics: Scores) -> list[Style]:
    """Returns the styles of the test studies' reports, with the one that `predict` writes first."""
    further = [_style(key, key, metrics[key], metrics[key]) for key in metrics.get("styles", ())]
    name = metrics.get("style") or ("benchmark" if further else "likeliest")
    first, *others = [*further, _style("test", name, metrics["test"], metrics)]
    return [dataclasses.replace(first, clearing=metrics.get("clearing", {})), *others]


def sources_of(metrics: Scores) -> list[Style]:
    """Returns the scores of each further source's own held-out studies."""
    return [_style(name, "", scores, scores) for name, scores in metrics.get("extra", {}).items()]


def measures_of(metrics: Scores, style: Style) -> dict[str, list[Measure]]:
    """Returns the measures that a style was scored by, in groups."""
    named = metrics.get("custom_scores", {}).items()
    further = tuple(Measure(key, label, is_headline=True) for key, label in named)
    groups = MEASURES | {"Further scores": further}
    held = {name: [m for m in each if m.key in style.scores] for name, each in groups.items()}
    return {name: members for name, members in held.items() if members}


def clearing_rows(clearing: Mapping[str, Scores]) -> list[list[str]]:
    """Returns a table of the studies that were cleared, or no row if none was counted."""
    rows = [["", "Studies", "Share", "95% interval", "Shuffled images"]]
    for view, kinds in clearing.items():
        for kind, label in CLEARED.items():
            if (total := kinds[kind]["studies"]) and (view == "all" or len(clearing) > 2):
                cleared, blind = kinds[kind]["cleared"], kinds["shuffled"][kind]["cleared"]
                shares = f"{cleared / total:.0%}", "{:.0%}-{:.0%}".format(*kinds[kind]["interval"])
                name = label if view == "all" else f"{view}: {label.lower()}"
                rows.append([name, f"{cleared:,} of {total:,}", *shares, f"{blind / total:.0%}"])
    return rows if rows[1:] else []


def unassessed_in(metrics: Scores) -> list[str]:
    """Returns the findings that the classifier assesses on no view."""
    return [
        name
        for name, fitted in (metrics.get("classifier") or {}).items()
        if not any(each["assessed"] for each in (fitted, *fitted.get("by_view", {}).values()))
    ]


def _style(key: str, name: str, scores: Scores, beside: Scores) -> Style:
    return Style(
        key=key,
        title="" if name == "likeliest" else name.capitalize(),
        scores=scores,
        controls=beside["controls"],
        paired=beside.get("paired", {}),
        verdict=beside["verdict"],
        signature=beside.get("signature", {}).get("text", ""),
        clearing=scores.get("clearing", {}),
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
