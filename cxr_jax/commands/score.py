"""The `score` command, which evaluates anyone's predictions with no model and without JAX."""

import contextlib
import json
import sys
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cxr_jax.base.messages import InputError, say, warn
from cxr_jax.base.storage import read_json
from cxr_jax.commands.label import FINDINGS, finding_names, labeler_flag
from cxr_jax.commands.shared import AddFlag, comma_separated
from cxr_jax.data.datasets.registry import DATASETS, get_dataset
from cxr_jax.data.splits import read_split_file
from cxr_jax.evaluation.controls import best_fixed_report, blind_controls
from cxr_jax.evaluation.matching import AS_GIVEN, RUN_KEYS, Split, match
from cxr_jax.evaluation.measures import MEASURES, OF_FINDINGS, Measure, text_table
from cxr_jax.evaluation.named_scores import chosen_scores
from cxr_jax.evaluation.report_files import Source, read_reports
from cxr_jax.evaluation.scorer import Scorer, signature
from cxr_jax.findings.labelers import get_labeler
from cxr_jax.text.sections import SECTIONS, has_headings, one_section
from cxr_jax.text.vocabulary import Vocabulary

FEW_FOR_CIDER = 100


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
    """Adds the flags that `compare` has too."""
    labeler_flag(add)
    more = "further scores joined by commas, such as meteor,bertscore,radgraph"
    add("--scores", type=comma_separated, default=[], metavar="NAMES", help=more)
    add("--prediction_column", metavar="NAME", help="default: chosen by its heading")
    add("--id_column", metavar="NAME", help="default: chosen by its heading")


def run(*, format: str | None, meteor: bool, scores: list[str], **options: Any) -> None:
    result = score(scores=scores + ["meteor"] * meteor, **options)
    if format == "table" or (format is None and sys.stdout.isatty()):
        print(_table(result))
    else:
        print(json.dumps(result, indent=1))
        say(result["verdict"])


def score(
    predictions: Source,
    references: Source,
    *,
    protocol: str = "report",
    split_file: Path | str | None = None,
    on: str = "test",
    dataset: str | None = None,
    findings: Sequence[str] | str | None = None,
    labeler: str = "rules",
    scores: Sequence[str] | str = (),
    section: str | None = None,
    prediction_column: str | None = None,
    reference_column: str | None = None,
    id_column: str | None = None,
) -> dict[str, Any]:
    """Scores predictions against references, and returns what `score --format=json` prints.

    Each is a list of texts, {id: text} or the path of a file. The options are the command's flags.
    Raises InputError on whatever the command would refuse.
    """
    if on not in ("test", "val") or section not in (None, *SECTIONS):
        raise InputError(f"`on` must be test or val, and `section` one of {', '.join(SECTIONS)}.")
    scores = comma_separated(scores) if isinstance(scores, str) else scores
    file = Path(references) if isinstance(references, Path | str) else None
    run = _results_beside(Path(split_file) if split_file else file)
    source = get_dataset(
        dataset or (run["dataset"] if run.get("dataset") in DATASETS else "iu_xray")
    )
    rules, reader = source.protocol(protocol), get_labeler(labeler)
    names = source.finding_names if dataset else run.get("finding_names", source.finding_names)
    names = finding_names(findings) if findings else names
    chosen_scores(scores)

    split = read_split_file(Path(split_file)) if split_file else {}
    written = read_reports(predictions, "prediction", prediction_column, id_column)
    true = read_reports(references, "reference", reference_column, id_column)
    usual = run.get("signature", {}).get("section") if true.others.keys() >= RUN_KEYS else None
    parts = split or _own_split(file)
    matched = match(
        written, true, parts, section=section, usual_section=usual, id_column=id_column, on=on
    )
    labels = [facts.labels for facts in matched.facts]
    if not findings and any(each and each.keys().isdisjoint(names) for each in labels):
        raise InputError(
            f"the studies' labels are not those of {source.name}; set --dataset or --findings"
        )

    training = _training_reports(split, section, matched.section)
    if rules.name == "r2gen" and not training:
        raise InputError(
            "the r2gen protocol turns words that are rare in training into <unk>, so it needs "
            "--split_file with training reports: an annotation.json, or a run's split.json"
        )
    vocabulary = Vocabulary.build(map(rules.tokens, training), rules.min_count)
    texts, patients = matched.predictions, [facts.patient for facts in matched.facts]
    scorer = Scorer(
        matched.references,
        labels,
        rules,
        vocabulary,
        names,
        patients=patients,
        labeler=reader,
        scores=scores,
        section=matched.section,
    )
    _warn_of_weak_scores(texts, scorer)
    fixed = best_fixed_report(training, rules, vocabulary) if training else None
    result = scorer.evaluate(texts, blind_controls(texts, scorer.names, fixed, patients))
    if scorer.truth_source == "none":
        warn("no study's findings are known, so only their wording is scored")
        result = _without_findings(result)
    result = result.pop("test") | result | {"withheld": matched.withheld}
    result["left_out"] = matched.left_out
    result["signature"] = signature(
        rules,
        matched.section,
        matched.ids,
        {},
        dataset=dataset or run.get("dataset") or (file.name if file else "unknown"),
        truth=scorer.truth_source,
        labeler=reader,
    )
    return result


def _results_beside(file: Path | None) -> Mapping[str, Any]:
    """Returns the metrics beside a run's split.json, which name its dataset and findings."""
    path = file.with_name("metrics.json") if file and file.name == "split.json" else None
    metrics = read_json(path) if path and path.is_file() else None
    return metrics if isinstance(metrics, dict) and "format_version" in metrics else {}


def _own_split(references: Path | None) -> Split:
    """Returns the parts that a file of references has, if any."""
    with contextlib.suppress(InputError):  # it has been read as a table, so it merely has no parts
        if references and references.suffix.lower() == ".json":
            return read_split_file(references)
    return {}


def _training_reports(split: Split, chosen: str | None, section: str) -> list[str]:
    """Returns the split's training reports, cut as the references were."""
    entries = [entry for entry in split.get("train", ()) if "report" in entry]
    texts = [entry["report"] for entry in entries]
    if not all(isinstance(text, str) for text in texts):
        raise InputError('--split_file: each "report" under "train" must be one piece of text')
    if chosen or not (section == AS_GIVEN or any(x.keys() >= RUN_KEYS for x in entries)):
        texts = [one_section(x, section) if chosen or has_headings(x) else x for x in texts]
    return list(filter(None, texts))


def _warn_of_weak_scores(texts: Sequence[str], scorer: Scorer) -> None:
    protocol = scorer.protocol
    if len(texts) < FEW_FOR_CIDER and scorer.has_reports:
        warn("CIDEr weighs words by their rarity in the references, so it means little on so few.")
    if protocol.name == "paper" and (several := sum(len(protocol.targets(x)) > 1 for x in texts)):
        warn(
            f"the paper protocol expects one sentence; {several:,} predictions have more, and "
            "each is scored as one long sentence"
        )
    if scorer.truth_source != "none" and not any(scorer.truth):
        warn("no reference has a finding that the labeler knows, so the finding scores are 0")


def _without_findings(result: dict[str, Any]) -> dict[str, Any]:
    """Drops the scores that a labeler has a part in, at any depth."""
    return {
        key: _without_findings(value) if isinstance(value, dict) else value
        for key, value in result.items()
        if not key.startswith(OF_FINDINGS)
    }


def _table(result: Mapping[str, Any]) -> str:
    """Lays out the headline scores beside the controls, with the verdict and the signature."""
    groups = {"Wording": (), **MEASURES}  # BLEU first
    shown = [x for group in groups.values() for x in group if x.is_headline and x.key in result]
    shown += [Measure(key, label) for key, label in result.get("custom_scores", {}).items()]
    rows = [["", "Model", "95% interval", *map(str.capitalize, result["controls"])]]
    for each in shown:
        interval = " to ".join(map(each.format, result["intervals"].get(each.key, ())))
        beside = [each.format(control[each.key]) for control in result["controls"].values()]
        rows.append([each.label, each.format(result[each.key]), interval, *beside])
    counts = {
        "studies": result["studies"],
        "withheld and scored as empty": result["withheld"],
        "left out as learnt from": result["left_out"]["learnt_from"],
        "left out with no reference": result["left_out"]["no_reference"],
    }
    opening = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count) + "."
    closing = result["verdict"], result["signature"]["text"], "For every score, add --format=json."
    opening, *notes = (textwrap.fill(text, 80) for text in (opening, *closing))
    return "\n\n".join([opening, text_table(rows), *notes])
