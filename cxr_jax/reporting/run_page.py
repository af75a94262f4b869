"""A run's page: its scores, its training, and every test study."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image

from cxr_jax.data.xray.pixels import Pixels
from cxr_jax.evaluation.verdict import beats_blind
from cxr_jax.findings.labeler import asserted
from cxr_jax.findings.names import NO_FINDING
from cxr_jax.reporting import charts, records
from cxr_jax.reporting.case import Case
from cxr_jax.reporting.measures import Style, measures_of, sources_of, styles_of, unassessed_in
from cxr_jax.reporting.pages import render
from cxr_jax.reporting.passages import Passage, generated_passage, passage
from cxr_jax.reporting.records import Record
from cxr_jax.reporting.report import blind_caveat, notice_for, readable

# These keep the page small, whatever the number of studies and the size that the encoder works at.
PICTURED_STUDIES = 800
_LARGEST_IMAGE = 256
_QUALITY = 75


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScoredStudy:
    id: str
    reference: str
    truth: frozenset[str]
    reports: Mapping[str, tuple[str, float]]  # by style: the text and its ROUGE-L
    probabilities: Mapping[str, float]
    # Whichever the run has kept of `views`, `evidence`, `warnings`, `would_withhold` and `unknown`
    # (the findings that have no label), and for the style that `predict` writes, of `report` (the
    # whole text), `findings`, `indeterminate`, `not_assessed` and `thresholds`.
    details: Mapping[str, Any]


def thumbnail(pixels: Pixels) -> str:
    return records.image_address(records.shrink(Image.fromarray(pixels), _LARGEST_IMAGE), _QUALITY)


def render_run_page(
    metrics: Mapping[str, Any],
    history: Sequence[Mapping[str, Any]],
    studies: Sequence[ScoredStudy],
    cases: Sequence[Case],
    fixed_report: str,
) -> str:
    names, styles, test = tuple(metrics["finding_names"]), styles_of(metrics), metrics["test"]
    by_id = {case.id: case for case in cases}
    listed = [_record(study, by_id.get(study.id), metrics, styles) for study in studies]
    pictured = sum(bool(record["pictures"]) for record in listed)
    why_not = (
        f"To stay small, this page holds the images of {pictured:,} of its {len(listed):,} studies."
        if pictured >= PICTURED_STUDIES
        else "The run did not keep this study's images. With the data, `evaluate` adds them."
    )
    calibration = charts.calibration_of(metrics)
    is_tested = any("finding_f1" in tests for tests in styles[0].paired.values())
    beat_controls = beats_blind(styles[0].paired, "finding_f1") if is_tested else None
    caveat = blind_caveat(beat_controls, has_classifier="calibration" in test)
    # An export has no record of its classifier's training, but each study names what it skips.
    never = [name for name in names if all(name in each["not_assessed"] for each in listed)]
    return render(
        "run.html",
        list(dict.fromkeys([*names, *studies[0].probabilities])),
        notice_for(metrics["synthetic"], caveat),
        {
            "scored": names,
            "studies": listed,
            "styles": [style.title for style in styles],
            "no_pictures": why_not,
        },
        metrics=metrics,
        styles=styles,
        sources=sources_of(metrics),
        measures=functools.partial(measures_of, metrics),
        scored=[name for name in names if name != NO_FINDING],
        unassessed={*unassessed_in(metrics), *never},
        unassessed_anywhere=unassessed_in(metrics),
        fixed_report=readable(fixed_report),
        curves=charts.training_charts(history, metrics.get("best_epoch")),
        tradeoff=charts.tradeoff_chart(metrics["tradeoff"]) if metrics.get("tradeoff") else None,
        # Runs that do not say traced the style that is under `test`.
        traced=metrics.get("tradeoff_style", styles[-1].name),
        calibration=calibration,
        mapped=any(study.details.get("evidence") for study in studies),
        attended=sum(case.attention is not None for case in cases),
    )


def _record(
    study: ScoredStudy, case: Case | None, metrics: Mapping[str, Any], styles: Sequence[Style]
) -> Record:
    details, names = study.details, metrics["finding_names"]
    views = details.get("views") or [thumbnail(image) for image in (case.images if case else ())]
    pictures = {"views": views, "evidence": details.get("evidence", {})}
    if case:
        pictures["attention"] = records.attention_record(
            case.attention, case.words, len(case.images)
        )
    # The model may know more findings than these studies have labels for.
    known = list(dict.fromkeys([*names, *study.probabilities]))
    return {
        "id": study.id,
        # Scoring reads every study, so one that `predict` would withhold has a report here.
        "status": "ok",
        "would_withhold": details.get("would_withhold", False),
        "reports": [
            _passage(study, style, known, details if style is styles[0] else {}) for style in styles
        ],
        "reference": passage(study.reference, known),
        "truth": [name for name in names if name in study.truth],
        "unknown": details.get("unknown", []),
        "probabilities": records.rounded(study.probabilities),
        "thresholds": details.get("thresholds", {}),
        "not_assessed": details.get("not_assessed", []),
        "located": metrics.get("located", []),
        "warnings": details.get("warnings", []),
        "example": case.kind if case else "",
        "pictures": pictures if views else None,
    }


def _passage(
    study: ScoredStudy, style: Style, names: Sequence[str], details: Mapping[str, Any]
) -> Passage:
    scored, rouge_l = study.reports[style.key]
    findings = details.get("findings")
    if findings is None:  # then as the text was scored, so that lists and scores agree
        findings = asserted(scored, names) if scored.strip() else ()
    shown = generated_passage(
        details.get("report", scored),
        names,
        style=style.name,
        findings=findings,
        indeterminate=details.get("indeterminate"),
    )
    return shown | (
        {"rouge_l": round(rouge_l, 3)} if study.reference and "rouge_l" in style.scores else {}
    )
