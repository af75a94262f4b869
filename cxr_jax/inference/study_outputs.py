"""Makes what `predict` keeps of one study: its row, its pictures and its DICOM report."""

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypedDict

from cxr_jax.base.messages import InputError, warn
from cxr_jax.base.storage import atomic, file_sha256, fingerprint
from cxr_jax.data.context import Context
from cxr_jax.data.read_study import ReadStudy
from cxr_jax.data.xray.inputs import StudyFiles
from cxr_jax.data.xray.source import as_text
from cxr_jax.reporting.pages import pictures_script
from cxr_jax.reporting.report import Report, save_figure
from cxr_jax.reporting.review_page import ReviewPage

FIGURES, PAGE_FILES, DICOM = "attention", "index_files", "dicom_reports"  # in the output folder
IDENTIFIERS = ("accession", "study_uid")
_NAME_BYTES = 180  # of the 255 that file systems allow


@dataclasses.dataclass(eq=False)
class Request:
    """Holds a study that a report is asked for."""

    id: str
    files: StudyFiles
    context: Context
    hashes: dict[str, str] = dataclasses.field(default_factory=dict)  # of its files, by path
    context_hash: str = ""  # of its indication and its prior study, if it has either

    def hash_files(self) -> None:
        """Fills in the hashes, by which a later command knows the study."""
        self.hashes = self.hashes or _hashes(self.files)
        if self.context.kinds:
            priors = _hashes(Path(str(file)) for file in self.context.prior_images)
            texts = self.context.indication, self.context.prior_report
            self.context_hash = fingerprint(texts, sorted(priors.values()))


class Finished(TypedDict):
    """Holds all that is needed to write a study's row and its part of the page again."""

    images: dict[str, str]  # the hash of each file that was read, by its path
    context: str  # a hash of its indication and its prior study, if it had either
    whole: bool  # false if another of its files could not be read
    extras: list[str]  # which of `pictures`, `keep_ids` and `dicom` it was done with
    files: list[str]  # its own, in the output folder
    row: dict[str, Any]
    record: dict[str, Any]  # for the page
    printed: str  # for the terminal


@dataclasses.dataclass(frozen=True, kw_only=True)
class StudyOutputs:
    """Makes each study's outputs, as the command's flags ask."""

    page: ReviewPage
    model: str  # identifies the model and its settings
    extras: Sequence[str]  # which of `pictures`, `keep_ids` and `dicom` are asked for
    inline: bool  # whether the page itself holds the pictures

    def columns(self, classified: Sequence[str]) -> list[str]:
        """Returns the table's columns. Other programs read them, so new ones go last."""
        return [
            *("id", "report", "findings"),
            *(f"p_{name}" for name in classified),
            *("images", "notice", "not_assessed", "warnings"),
            *(IDENTIFIERS if "keep_ids" in self.extras else ()),
            *("status", "indeterminate", "unsupported", "acute", "acute_probability"),
        ]

    def planned(self, id_: str) -> dict[str, str]:
        """Returns the name of the file that each of the extras gives a study."""
        safe = re.sub(r"[^\w+. -]|^\.", "_", id_)[:60]  # an id must name no file outside the folder
        safe = safe.encode()[:_NAME_BYTES].decode(errors="ignore")
        stem = os.fsdecode((safe if safe == id_ else f"{safe}-{fingerprint(id_)[:8]}").encode())
        names = {"pictures": f"{FIGURES}/{stem}.png", "dicom": f"{DICOM}/{stem}.dcm"}
        return {extra: name for extra, name in names.items() if extra in self.extras}

    def make(
        self, request: Request, study: ReadStudy, report: Report
    ) -> tuple[Finished, dict[str, Callable[[Path], None]]]:
        """Returns the study's record for the log, and by name what writes each of its files."""
        id_, planned = request.id, self.planned(request.id)
        writers: dict[str, Callable[[Path], None]] = {}
        files = [Path(str(view.source)).absolute() for view in study.views]
        paths = [as_text(str(file)) for file in files]
        hashes = {f: x for f, x in request.hashes.items() if not study.errors or Path(f) in files}
        record = self.page.record(id_, report, paths, list(hashes.values()))
        if "pictures" in planned:
            writers[planned["pictures"]] = lambda path: save_figure(path, report, id_)
            if not self.inline:
                record["script"] = name = f"{PAGE_FILES}/{fingerprint(id_, record['key'])}.js"
                script = pictures_script(record["key"], record.pop("pictures"))
                writers[name] = functools.partial(write_bytes, content=script.encode())
        if "dicom" in planned:
            from cxr_jax.inference.structured_report import structured_report

            try:
                if document := structured_report(report, files, self.model):
                    writers[planned["dicom"]] = functools.partial(write_bytes, content=document)
            except InputError as error:
                warn(f"{as_text(str(error))}, so {id_} has no DICOM report.")
        finished = Finished(
            images=hashes,
            context=request.context_hash,
            whole=not study.errors,
            extras=list(self.extras),
            files=sorted(writers),
            row=self._row(id_, study, report, paths),
            record=record,
            printed=str(report),
        )
        return finished, writers

    def _row(
        self, id_: str, study: ReadStudy, report: Report, paths: Sequence[str]
    ) -> dict[str, object]:
        headers, acute = [view.header for view in study.views], report.acute_probability
        lists = {
            "findings": report.findings,
            "not_assessed": report.not_assessed,
            "indeterminate": report.indeterminate,
            "warnings": report.warnings,
            "unsupported": report.unsupported,
        }
        for name in IDENTIFIERS if "keep_ids" in self.extras else ():
            lists[name] = (*dict.fromkeys(filter(None, (getattr(x, name) for x in headers))),)
        return {
            "id": id_,
            "report": report.text,
            "images": ";".join(paths),
            "notice": report.notice,
            "status": report.status,
            "acute": report.acute,
            "acute_probability": "" if acute is None else round(acute, 4),
            **{f"p_{name}": round(p, 4) for name, p in report.probabilities.items()},
            **{name: ";".join(x.replace(";", ",") for x in each) for name, each in lists.items()},
        }


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def _hashes(files: Iterable[Path]) -> dict[str, str]:
    """Hashes files by absolute path. One that cannot be read is left out, and is reported later."""
    hashes = {}
    for file in files:
        with contextlib.suppress(OSError):
            hashes[str(file.absolute())] = file_sha256(file)
    return hashes
