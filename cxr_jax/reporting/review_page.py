"""`predict`'s page, on which a reader marks each study's findings and downloads the marks."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import fingerprint
from cxr_jax.data.tables.rows import read_table
from cxr_jax.reporting.pages import render
from cxr_jax.reporting.records import Record, pictures_record, study_record
from cxr_jax.reporting.report import Report

_PAGE_DATA = re.compile(rb'<script type="application/json" id="data">(.*?)</script>', re.DOTALL)


class ReviewPage:
    """Make it before `path` and `table` are replaced, since they lead to a reader's marks."""

    def __init__(self, path: Path, table: Path, names: Sequence[str]) -> None:
        self._folder, self._names = path.parent.resolve(), names
        replaced = _page_data(path)
        if "keyed_by_image" in replaced:
            self._earlier = {study["key"]: study.get("earlier") for study in replaced["studies"]}
            self._of_0_2_0, self._rows = dict[str, Record](), dict[str, dict[str, str]]()
        else:
            self._earlier, self._rows = {}, _table_rows(table)
            self._of_0_2_0 = {study["id"]: study for study in replaced.get("studies", ())}

    def record(self, id_: str, report: Report, files: Sequence[str], content: str) -> Record:
        """`files` are absolute paths, and `content` is a fingerprint of the id and their bytes.

        A large batch moves each record's `pictures` to a `script`: see `pictures_script`.
        """
        record = study_record(id_, report, self._names, files)
        # A mark says what is in the image, so it holds for these files whatever the report.
        record["key"] = key = fingerprint(self._folder, content)
        if earlier := self._earlier.get(key) or self._marks_of_0_2_0(id_, content):
            record["earlier"] = earlier
        if report.previews:
            record["pictures"] = pictures_record(report, report.previews)
        return record

    def html(
        self, records: Sequence[Record], system: str, notice: str, problems: Sequence[str] = ()
    ) -> str:
        data = {
            "studies": records,
            "no_pictures": "This page was made with --no_pictures.",
            "keyed_by_image": True,
        }
        return render("review.html", self._names, notice, data, system=system, problems=problems)

    def _marks_of_0_2_0(self, id_: str, content: str) -> Record | None:
        """Its page kept "right" or "wrong" under a key of the files and of the report's text."""
        if study := self._of_0_2_0.get(id_):
            [report] = study["reports"]
            # The page has the text with capitals, which some protocols' own form lacks.
            for text in report["text"], report["text"].lower().replace(".", " ."):
                if fingerprint(self._folder, content, text) == study.get("key"):
                    return {"key": study["key"], "stated": report["stated"]}
        if row := self._rows.get(id_):
            key = fingerprint(self._folder, content, row["report"])
            return {"key": key, "stated": row["findings"].split(";")}
        return None


def _page_data(path: Path) -> Record:
    try:
        found = _PAGE_DATA.search(path.read_bytes())
        return json.loads(found[1]) if found else {}
    except (OSError, ValueError):
        return {}


def _table_rows(path: Path) -> dict[str, dict[str, str]]:
    try:
        return {row["id"]: row for row in read_table(path, ("id", "report", "findings"))}
    except InputError:
        return {}
