"""Reads a run's metrics as sets of scored reports, for the page, the terminal and the card."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from cxr_jax.evaluation.controls import CONTROLS
from cxr_jax.evaluation.measures import MEASURES, Measure
from cxr_jax.evaluation.verdict import ALPHA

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
    groups = MEASURES | {"Further scores": tuple(Measure(*x, is_headline=True) for x in named)}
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
