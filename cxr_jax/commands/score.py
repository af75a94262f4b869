"""`score`: evaluates anyone's predictions, with no model and without JAX."""

import json
import sys
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cxr_jax.base.console import say, warn
from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import read_json
from cxr_jax.commands.label import FINDINGS, finding_names, labeler_flag
from cxr_jax.commands.shared import AddFlag, comma_separated
from cxr_jax.data.datasets.registry import DATASETS, get_dataset
from cxr_jax.data.splits import read_split_file
from cxr_jax.evaluation.controls import best_fixed_report, blind_controls
from cxr_jax.evaluation.matching import AS_GIVEN, Matched, Split, is_of_a_run, match
from cxr_jax.evaluation.named_scores import check_scores
from cxr_jax.evaluation.report_files import (
    check_id_column,
    headed_section,
    read_report_file,
    section_of,
)
from cxr_jax.evaluation.scorer import Scorer
from cxr_jax.evaluation.signature import signature
from cxr_jax.evaluation.verdict import verdict
from cxr_jax.findings.labelers import get_labeler
from cxr_jax.reporting.compare.headings import (
    CHEXBERT_SCORES,
    HEADINGS,
    OF_FINDINGS,
    SECTION_SCORES,
    format_score,
)
from cxr_jax.text.language import is_english
from cxr_jax.text.protocols import Protocol
from cxr_jax.text.sections import SECTIONS
from cxr_jax.text.vocabulary import Vocabulary

FEW_FOR_CIDER = 100
_WIDTH = 80
_SHOWN = (
    *("bleu_1", "bleu_4", "rouge_l", "cider", "finding_f1", "finding_f1_5", *CHEXBERT_SCORES),
    *("abnormal_as_normal", "normal_as_abnormal", "distinct", *SECTION_SCORES),
)


def flags(add: AddFlag) -> None:
    add("--predictions", type=Path, required=True, metavar="FILE", help="id,report")
    add("--references", type=Path, required=True, metavar="FILE", help="id,report")
    add("--protocol", default="report", metavar="NAME", help="report (default), paper or r2gen")
    add("--split_file", type=Path, metavar="JSON", help="an annotation.json or a run's split.json")
    add("--on", default="test", choices=("test", "val"), help="the split's part; default: test")
    add("--dataset", choices=("iu_xray", "mimic_cxr"), help="default: the run's, or iu_xray")
    add("--findings", metavar="NAMES", help=f"{FINDINGS}; default: the run's or the dataset's")
    scoring_flags(add)
    add("--meteor", action="store_true", help="the same as --scores=meteor")
    add("--section", choices=SECTIONS, help="of reports with headings; default: findings")
    add("--reference_column", metavar="NAME", help="default: chosen by its heading")
    add("--format", choices=("table", "json"), help="default: a table at a terminal, else JSON")


def scoring_flags(add: AddFlag) -> None:
    """Those that `compare` has too."""
    labeler_flag(add)
    more = "further scores joined by commas, such as meteor,bertscore,radgraph"
    add("--scores", type=comma_separated, default=[], metavar="NAMES", help=more)
    add("--prediction_column", metavar="NAME", help="default: chosen by its heading")
    add("--id_column", metavar="NAME", help="default: chosen by its heading")


def run(
    *,
    predictions: Path,
    references: Path,
    protocol: str,
    split_file: Path | None,
    on: str,
    dataset: str | None,
    findings: str | None,
    labeler: str,
    scores: Sequence[str],
    meteor: bool,
    section: str | None,
    prediction_column: str | None,
    reference_column: str | None,
    id_column: str | None,
    format: str | None,
) -> None:
    scores = [*scores, "meteor"] if meteor else scores
    run = _results_beside(split_file or references)
    own_dataset = run.get("dataset") if run.get("dataset") in DATASETS else "iu_xray"
    source = get_dataset(dataset or str(own_dataset))
    rules = source.protocol(protocol)
    if rules.name == "r2gen" and not split_file:
        raise InputError(
            "the r2gen protocol turns words that are rare in training into <unk>, so it needs "
            "--split_file: an annotation.json, or a run's split.json"
        )
    names = source.finding_names if dataset else run.get("finding_names", source.finding_names)
    names = finding_names(findings) if findings else names
    reader = get_labeler(labeler)
    check_scores(scores)

    split = read_split_file(split_file) if split_file else None
    written = read_report_file(
        predictions, "prediction", column=prediction_column, id_column=id_column
    )
    true = read_report_file(references, "reference", column=reference_column, id_column=id_column)
    check_id_column(id_column, written, true)
    usual_section = run.get("signature", {}).get("section") if is_of_a_run(true.headings) else None
    matched = match(written, true, split, section=section, usual_section=usual_section, on=on)
    pairs = matched.pairs
    if not findings and any(pair.labels and pair.labels.keys().isdisjoint(names) for pair in pairs):
        raise InputError(
            f"the studies' labels are not those of {source.name}; set --dataset or --findings"
        )

    training = _training_reports(split, split_file, section, matched) if split else []
    if rules.name == "r2gen" and not training:
        raise InputError(f'{split_file}: "train" must list studies that each have a "report"')
    vocabulary = Vocabulary.build(map(rules.tokens, training), rules.min_count)
    texts, patients = [pair.prediction for pair in pairs], [pair.patient or "" for pair in pairs]
    scorer = Scorer(
        [pair.reference for pair in pairs],
        [pair.labels for pair in pairs],
        rules,
        vocabulary,
        names,
        patients=patients,
        labeler=reader,
        scores=scores,
        section=matched.section,
    )
    _warn_of_weak_scores(texts, scorer, rules)
    fixed = best_fixed_report(training, rules, vocabulary) if training else None
    result = scorer.evaluate(texts, blind_controls(texts, scorer.names, fixed, patients))
    if not _is_mostly_english(scorer.reports):
        warn(f"{references}: most reports are not in English, so only their wording is scored")
        result = _without_findings(result)
        result["verdict"] = verdict(result["test"], result["controls"], result["paired"])
    elif not any(scorer.truth):
        warn("no reference has a finding that the labeler knows, so the finding scores are 0")
    result = result.pop("test") | result | {"withheld": matched.withheld}
    result["left_out"] = matched.left_out
    result["signature"] = signature(
        rules,
        matched.section,
        [pair.id for pair in pairs],
        {},
        dataset=dataset or run.get("dataset") or references.name,
        truth=scorer.truth_source,
        labeler=reader,
    )
    if format == "table" or (format is None and sys.stdout.isatty()):
        print(_table(result))
    else:
        print(json.dumps(result, indent=1))
        say(result["verdict"])


def _results_beside(file: Path) -> Mapping[str, Any]:
    """For a run's split.json, its metrics, which name its dataset, findings and section."""
    path = file.with_name("metrics.json") if file.name == "split.json" else None
    metrics = read_json(path) if path and path.is_file() else None
    return metrics if isinstance(metrics, dict) and "format_version" in metrics else {}


def _training_reports(
    split: Split, file: Path | None, chosen: str | None, matched: Matched
) -> list[str]:
    """Cut as the references were. A split that only lists ids has none."""
    entries = [entry for entry in split["train"] if "report" in entry]
    if not all(isinstance(entry["report"], str) for entry in entries):
        raise InputError(f'{file}: each "report" under "train" must be one piece of text')
    rows = [{"report": entry["report"]} for entry in entries]
    if chosen:
        texts = [section_of(row, chosen) for row in rows]
    elif matched.section == AS_GIVEN or (entries and is_of_a_run(entries[0])):
        texts = [row["report"] for row in rows]
    else:
        texts = [headed_section(row, matched.section) for row in rows]
    return list(filter(None, texts))


def _warn_of_weak_scores(texts: Sequence[str], scorer: Scorer, protocol: Protocol) -> None:
    if len(texts) < FEW_FOR_CIDER and scorer.has_reports:
        warn(
            f"CIDEr weighs words by their rarity among the references, so it means nothing on "
            f"so few ({len(texts)})"
        )
    # Only a protocol that scores one sentence makes several targets of a report.
    by_sentence = len(protocol.targets("One. Two.")) > 1
    if by_sentence and (several := sum(len(protocol.targets(text)) > 1 for text in texts)):
        warn(
            f"the {protocol.name} protocol expects one sentence; {several:,} predictions have "
            f"more, and each is scored as one long sentence"
        )


def _is_mostly_english(reports: Sequence[str]) -> bool:
    sample = list(filter(None, reports[:: 1 + len(reports) // 1000]))
    return 2 * sum(map(is_english, sample)) >= len(sample)


def _without_findings(result: dict[str, Any]) -> dict[str, Any]:
    """Without the scores that a labeler has a part in, at any depth."""
    return {
        key: _without_findings(value) if isinstance(value, dict) else value
        for key, value in result.items()
        if not key.startswith((*OF_FINDINGS, "contradiction_share"))
    }


def _table(result: Mapping[str, Any]) -> str:
    controls, labels = (
        result["controls"],
        HEADINGS | SECTION_SCORES | result.get("custom_scores", {}),
    )
    rows = [["", "Predictions", "95% interval", *map(str.capitalize, controls)]]
    for key in filter(result.__contains__, (*_SHOWN, *result.get("custom_scores", ()))):
        interval = " to ".join(format_score(key, end) for end in result["intervals"].get(key, ()))
        beside = [format_score(key, control[key]) for control in controls.values()]
        rows.append([labels[key], format_score(key, result[key]), interval, *beside])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for label, *cells in rows
    ]
    counts = {
        "studies": result["studies"],
        "withheld and scored as empty": result["withheld"],
        "left out as learnt from": result["left_out"]["learnt_from"],
        "left out with no reference": result["left_out"]["no_reference"],
    }
    opening = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count) + "."
    closing = result["verdict"], result["signature"]["text"], "For every score, add --format=json."
    opening, *notes = (textwrap.fill(text, _WIDTH) for text in (opening, *closing))
    return "\n\n".join([opening, "\n".join(lines), *notes])
