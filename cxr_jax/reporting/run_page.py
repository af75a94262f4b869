"""Builds a run's page: whether the model reads the image, its scores, and every test study."""

import functools
import math
from collections.abc import Iterator, Sequence

from cxr_jax.evaluation.controls import beats_blind
from cxr_jax.findings.labeler import asserted
from cxr_jax.reporting import pages, summary
from cxr_jax.reporting.charts import all_charts
from cxr_jax.reporting.details import choose_cases
from cxr_jax.reporting.pages import Record
from cxr_jax.reporting.report import blind_caveat, notice_for, readable
from cxr_jax.reporting.results import TEST, Results


def render_run_page(results: Results) -> str:
    metrics, styles = results.metrics, summary.styles_of(results.metrics)
    # The model may know more findings than these studies have labels for.
    names = list(dict.fromkeys([*results.scorer.names, *results.experiment.finding_names]))
    studies = list(_studies(results, styles, names))
    is_tested = any("finding_f1" in tests for tests in styles[0].paired.values())
    reads = beats_blind(styles[0].paired, "finding_f1") if is_tested else None
    # An export has no record of its classifier's training, but each study names what it skips.
    never = [name for name in names if all(name in each["not_assessed"] for each in studies)]
    return pages.render(
        "run.html",
        names,
        notice_for(metrics["synthetic"], blind_caveat(reads, results.experiment.has_classifier)),
        {"studies": studies},
        metrics=metrics,
        reads=reads,
        kinds=summary.CLEARED,
        styles=styles,
        sources=summary.sources_of(metrics),
        measures=functools.partial(summary.measures_of, metrics),
        unassessed={*summary.unassessed_in(metrics), *never},
        fixed_report=readable(results.assessment.fixed or ""),
        charts=all_charts(metrics, results.history),
    )


def _studies(
    results: Results, styles: Sequence[summary.Style], names: Sequence[str]
) -> Iterator[Record]:
    assessment, scorer = results.assessment, results.scorer
    cases = {case.id: case for case in assessment.cases}
    reports = zip(*(_reports(results, x.key, names, x is styles[0]) for x in styles), strict=True)
    for study, written, truth, prediction in zip(
        assessment.studies, reports, scorer.truth_table, assessment.predictions[TEST], strict=True
    ):
        details, case = assessment.details.get(study.id, {}), cases.get(study.id)
        views = details.get("views") or list(map(pages.data_address, case.images if case else ()))
        attention = case and pages.attention_record(case.attention, case.words)
        withheld = ["`predict` would withhold this study."] * details.get("would_withhold", False)
        labels = zip(scorer.names, truth.tolist(), strict=True)
        yield {
            "id": study.id,
            "status": "ok",  # scoring reads every study
            "cautions": [*withheld, *details.get("warnings", ())],
            "acute": details.get("acute", ""),
            "acute_probability": details.get("acute_probability"),
            "reports": written,
            "reference": pages.passage(study.report, names),
            "truth": {name: bool(label) for name, label in labels if not math.isnan(label)},
            "probabilities": pages.rounded(prediction.probabilities),
            "thresholds": details.get("thresholds", {}),
            "not_assessed": details.get("not_assessed", []),
            "located": results.metrics.get("located", []),
            "pictures": {"views": views, "evidence": details.get("evidence", {})}
            | {"attention": attention},
        }


def _reports(results: Results, key: str, names: Sequence[str], leads: bool) -> Iterator[Record]:
    """Yields each study's report in one style. The details are of the style that `leads`."""
    texts, studies = results.texts[key], results.assessment.studies
    overlaps = results.scorer.per_study(texts)["rouge_l"]
    examples = choose_cases(overlaps)
    for row, (study, text) in enumerate(zip(studies, texts, strict=True)):
        details = results.assessment.details.get(study.id, {}) if leads else {}
        # Without details the text is read as it was scored, so that lists and scores agree.
        findings = details["findings"] if "findings" in details else asserted(text, names)
        whole = readable(details.get("report", text))
        shown = pages.generated_passage(whole, names, findings, details.get("indeterminate", ()))
        if study.report:
            shown |= {"rouge_l": round(float(overlaps[row]), 3), "example": examples.get(row, "")}
        yield shown | {"from_decoder": results.experiment.has_decoder and key == TEST}
