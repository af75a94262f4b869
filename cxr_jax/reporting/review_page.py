"""Builds `predict`'s page: a worklist, on which a reader can also label the studies."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cxr_jax.base.messages import InputError
from cxr_jax.base.storage import fingerprint
from cxr_jax.data.tables.rows import read_table
from cxr_jax.reporting.pages import Record, pictures_record, render, study_record
from cxr_jax.reporting.report import Report

_PAGE_DATA = re.compile(rb'<script type="application/json" id="data">(.*?)</script>', re.DOTALL)


class ReviewPage:
    """Builds the page. Make it before `path` and `table` are replaced, which lead to old marks."""

    def __init__(self, path: Path, table: Path, names: Sequence[str]) -> None:
        self._folder, self._names = path.parent.resolve(), names
        data: Record = {}
        with contextlib.suppress(OSError, ValueError):
            data = json.loads(found[1]) if (found := _PAGE_DATA.search(path.read_bytes())) else {}
        studies = data.get("studies", ())
        self._by_key = {study.get("key"): study for study in studies}
        self._ids = {tuple(study.get("files", ())): study["id"] for study in studies}
        # Release 0.2.0 kept "right" or "wrong", under a key of the files and the report's text.
        self._judged: dict[str, list[tuple[str, list[str]]]] = {}
        if "keyed_by_image" not in data:
            for study in studies:
                text, stated = (study["reports"][0][field] for field in ("text", "stated"))
                tokens = text.lower().replace(".", " .")  # as some protocols write it
                self._judged[study["id"]] = [(text, stated), (tokens, stated)]
            with contextlib.suppress(InputError):
                for row in read_table(table, ("id", "report", "findings")):
                    judged = row["report"], row["findings"].split(";")
                    self._judged.setdefault(row["id"], []).append(judged)

    def record(
        self, id_: str, report: Report, files: Sequence[str], hashes: Sequence[str]
    ) -> Record:
        """Returns a study for the page. `files` are absolute paths, and `hashes` their SHA-256.

        A large batch moves each record's `pictures` to a `script`: see `pictures_script`.
        """
        record = study_record(id_, report, self._names, files)
        # A mark says what is in the image, so it holds whatever the id and the report.
        record["key"] = key = fingerprint(self._folder, sorted(hashes))
        former = [*self._by_key.get(key, {}).get("former", ())]
        for name in id_, self._ids.get(tuple(files), id_):
            former += self._former_keys(name, fingerprint(name, hashes))
        record["former"] = list({each["key"]: each for each in former}.values())
        if report.previews:
            record["pictures"] = pictures_record(report)
        return record

    def html(
        self, records: Sequence[Record], system: str, notice: str, problems: Sequence[str] = ()
    ) -> str:
        data = {"studies": records, "keyed_by_image": True}
        return render("review.html", self._names, notice, data, system=system, problems=problems)

    def _former_keys(self, id_: str, content: str) -> Iterator[Record]:
        """Yields the keys under which earlier releases' pages may have kept a study's marks."""
        yield {"key": (key := fingerprint(self._folder, content))}
        if earlier := self._by_key.get(key, {}).get("earlier"):
            yield earlier
        for text, stated in self._judged.get(id_, ()):
            yield {"key": fingerprint(self._folder, content, text), "stated": stated}
