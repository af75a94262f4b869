"""The `label` command, which lists the findings that each report of a table asserts."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from cxr_jax.base.messages import InputError, warn
from cxr_jax.commands.shared import AddFlag
from cxr_jax.data.tables.rows import format_csv, listing
from cxr_jax.evaluation.report_files import Record, check_id_column, read_reports
from cxr_jax.findings.labeler import Status
from cxr_jax.findings.labelers import get_labeler
from cxr_jax.findings.names import GROUPS, OBSERVATIONS
from cxr_jax.text.language import in_english
from cxr_jax.text.sections import SECTIONS, has_headings

FINDINGS = "groups, chexpert, or any findings joined by commas"
_SETS = {"groups": GROUPS, "chexpert": OBSERVATIONS}


def flags(add: AddFlag) -> None:
    add("file", type=Path, metavar="FILE", help="id,report")
    add("--findings", default="groups", metavar="NAMES", help=f"{FINDINGS}; default: groups")
    labeler_flag(add)
    add("--status", action="store_true", help="add a column per finding with its status")
    add("--section", choices=SECTIONS, help="of reports with headings; default: both")
    add("--report_column", metavar="NAME", help="default: chosen by its heading")
    add("--id_column", metavar="NAME", help="default: chosen by its heading")


def labeler_flag(add: AddFlag) -> None:
    choices = "rules (default), chexbert, or chexbert:FILE"
    add("--labeler", default="rules", metavar="NAME", help=f"what reads the findings: {choices}")


def run(
    *,
    file: Path,
    findings: str,
    labeler: str,
    status: bool,
    section: str | None,
    report_column: str | None,
    id_column: str | None,
) -> None:
    names, reader = finding_names(findings), get_labeler(labeler)
    reports = read_reports(file, "report", report_column, id_column)
    check_id_column(id_column, reports)
    texts = _texts(reports.by_id(reports.id_column), section)
    is_english = dict(zip(texts, in_english(list(texts.values())), strict=True))
    foreign = [id_ for id_, text in texts.items() if text and not is_english[id_]]
    if not any(is_english.values()):
        raise InputError(
            f"{file}: most of its reports are not in English, the only "
            f"language that the labelers read; translate them first: {listing(foreign)}"
        )
    empty = [id_ for id_, text in texts.items() if not text]
    for ids, what in (foreign, "that are not in English"), (empty, "with no text"):
        if ids:
            warn(f"{file}: reports {what} get no labels ({len(ids):,}): {listing(ids)}")

    read = {id_: text for id_, text in texts.items() if text and is_english[id_]}
    labels = dict(zip(read, reader.label(list(read.values()), names), strict=True))
    rows = []
    for id_ in texts:
        statuses = labels.get(id_, {})
        found = [name for name in names if statuses.get(name, Status.ABSENT) is not Status.ABSENT]
        rows.append([id_, ";".join(found), *(statuses.get(name, "") for name in names if status)])
    sys.stdout.write(format_csv(["id", "findings", *(names if status else ())], rows))


def _texts(records: Mapping[str, Record], section: str | None) -> dict[str, str]:
    """Returns what is read of each report, which is never its indication or its history."""
    if not section:
        return {k: x.whole() if has_headings(x.text) else x.text for k, x in records.items()}
    texts = {k: x.whole() if section == "both" else x.section(section) for k, x in records.items()}
    if other := {id_: text for id_ in texts if not texts[id_] and (text := records[id_].whole())}:
        what = f"have no {section}, so their other section is read"
        warn(f"{len(other):,} reports {what}: {listing(list(other))}")
    return texts | other


def finding_names(spec: Sequence[str] | str) -> tuple[str, ...]:
    """Returns the findings that --findings names: `groups`, `chexpert` or any others."""
    given = filter(None, map(str.strip, spec.split(",") if isinstance(spec, str) else spec))
    names = tuple(dict.fromkeys(name for each in given for name in _SETS.get(each, (each,))))
    if not names:
        raise InputError("--findings is empty; give groups, chexpert, or names joined by commas")
    return names
