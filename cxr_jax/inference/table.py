"""The columns of `predict`'s table, and a study's row. New columns go last."""

from collections.abc import Sequence
from pathlib import Path

from cxr_jax.data.read_study import View, as_text
from cxr_jax.reporting.report import Report

IDENTIFIERS = ("accession", "study_uid")


def columns(classified: Sequence[str], keep_ids: bool) -> list[str]:
    return [
        *("id", "report", "findings"),
        *(f"p_{name}" for name in classified),
        *("images", "notice", "not_assessed", "warnings"),
        *(IDENTIFIERS if keep_ids else ()),
        *("status", "indeterminate", "unsupported"),
    ]


def row(id_: str, report: Report, views: Sequence[View], keep_ids: bool) -> dict[str, object]:
    """A withheld study's has no probabilities."""
    identifiers = {
        name: ";".join(dict.fromkeys(filter(None, (getattr(v.header, name) for v in views))))
        for name in (IDENTIFIERS if keep_ids else ())
    }
    return {
        "id": id_,
        "report": report.text,
        "findings": ";".join(report.findings),
        **{f"p_{name}": round(p, 4) for name, p in report.probabilities.items()},
        "images": ";".join(paths(views)),
        "notice": report.notice,
        "not_assessed": ";".join(report.not_assessed),
        "warnings": _sentences(report.warnings),
        **identifiers,
        "status": report.status,
        "indeterminate": ";".join(report.indeterminate),
        "unsupported": _sentences(report.unsupported),
    }


def _sentences(sentences: Sequence[str]) -> str:
    return ";".join(sentence.replace(";", ",") for sentence in sentences)


def paths(views: Sequence[View]) -> list[str]:
    return [as_text(str(file)) for file in files(views)]


def files(views: Sequence[View]) -> list[Path]:
    return [Path(str(view.source)).absolute() for view in views]
