"""Reads the reports that `score` and `label` are given: a table, one report a line, or texts."""

import ast
import contextlib
import dataclasses
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from cxr_jax.base.console import say
from cxr_jax.base.errors import InputError
from cxr_jax.data.tables.cells import or_blank
from cxr_jax.data.tables.formats import ABSENT, Grid, delimited_rows, fold, lines, naming, read_grid
from cxr_jax.data.tables.rows import (
    Row,
    listing,
    locate,
    quoting,
    refuse_repeats,
    unused,
    user_rows,
)
from cxr_jax.text.headings import without_headings
from cxr_jax.text.markup import plain_text, without_frame, without_thoughts
from cxr_jax.text.sections import one_section

Role = Literal["prediction", "reference", "report"]  # a plain report could be either

MAX_REPORT = 20_000  # characters; finding contradictions is quadratic in sentences
IDS = (
    *("id", "study_id", "uid", "image_id", "dicom_id", "study", "case_id"),
    *("accession", "accession_number", "accession_no"),
)
PATIENTS = (
    *("patient", "patient_id", "subject_id", "subject", "deid_patient_id", "patient_number"),
    *("patient_no", "mrn", "medical_record_number"),
)
IMPRESSIONS = ("section_impression", "impression", "report_impression")
_SECTIONS = {"findings": ("section_findings", "findings"), "impression": IMPRESSIONS}
_PLAIN = (
    *("report", "findings", "text", "caption", "report_text", "reports", "captions"),
    *("radiology_report", "final_report", "full_report", "report_body", "section_findings"),
    *IMPRESSIONS,
)
_ROLE_WORDS: dict[Role, str] = {
    "reference": r"ref(erence)?s?|gts?|(ground)?truths?|targets?|gold|true|actual|original|real",
    "prediction": r"pred(ictions?|icted|s)?|gen(erated|erations?)?|hyp(othes[ie]s|o|s)?"
    r"|candidates?|outputs?|res|responses?",
}
_TEXT_WORDS = r"reports?|text|caption|findings|impression|sent(ence)?s?|model|ground"
_NOT_TEXT = r"ids?|labels?|class|scores?|probs?|time|date|name|paths?|len(gth)?|count|image|tags?"
# Prose that stands beside reports, and is never one.
_ASIDES = "indication|history|comparison|technique|context|prompt|question|instruction|impression"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reports:
    """The reports of one file, or of one list.

    A row has `report`, and any of `id`, `findings`, `impression`, `patient`, `mesh` and `status`.
    It has the key `absent` if its report is null or NaN, rather than empty text.
    """

    name: str  # for messages
    path: Path | None = None  # resolved
    role: Role
    rows: dict[str, Row]  # by id, or by a count from 1 if there are no ids
    column: str = ""  # the heading of the reports, if they have one
    id_column: str | None = None
    others: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # cells, by heading
    is_delimited: bool = False

    def say_columns(self, id_column: str | None) -> None:
        """Tells the user which columns are read."""
        source = f"the column {self.column!r}" if self.column else "one a line"
        ids = f"ids from {id_column!r}" if id_column else "numbered from 1"
        read = {fold(name) for name in (id_column or "", "mesh", "status", *PATIENTS)}
        rest = quoting(heading for heading in self.others if fold(heading) not in read)
        say(f"{self.name}: {self.role}s are {source}, {ids}{rest and f'; not used: {rest}'}")

    def shares_file(self, other: "Reports") -> bool:
        """Returns whether one file holds both, so that their rows are paired already."""
        return self.path is not None and self.path == other.path

    def other_prose(self) -> list[str]:
        """Returns the headings of the other columns that could have been meant as the reports."""
        return [
            heading
            for heading, cells in self.others.items()
            if role_of(heading) in (None, "report") and not re.search(_ASIDES, fold(heading))
            if fold(heading).endswith("answer")
            or 2 * sum(x.count(" ") > 1 for x in cells) > len(cells)
        ]


def role_of(heading: str) -> Role | None:
    """Returns which reports a column of this heading holds, or None if it does not say."""
    if fold(heading) in map(fold, _PLAIN):
        return "report"
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower())
    if any(re.fullmatch(_NOT_TEXT, word) for word in words):
        return None
    for role, pattern in _ROLE_WORDS.items():
        others = [word for word in words if not re.fullmatch(pattern, word)]
        # "gpt_output" is a heading, but "low cardiac output" is a line of a file with no header.
        is_heading = " " not in heading.strip() or all(re.fullmatch(_TEXT_WORDS, x) for x in others)
        if others != words and is_heading:
            return role
    return None


def read_report_file(
    path: Path, role: Role, *, column: str | None = None, id_column: str | None = None
) -> Reports:
    """Reads a file of reports. `id_column` counts only if the file has it."""
    with naming(path):
        grid, report = _open(path, role, column, id_column)
        headings = grid.headings
        # In COCO's files, `id` numbers the captions.
        is_coco = {"imageid", "caption"} <= set(map(fold, headings))
        ids = [*filter(None, [id_column]), *(("image_id",) if is_coco else IDS)]
        wanted = {"id": ids, "patient": PATIENTS, "mesh": ["mesh"], "status": ["status"]}
        places = locate(headings, wanted) | {"report": report}
        sections = locate(headings, _SECTIONS) if role_of(headings[report]) == "report" else {}
        # Beside `report` alone, `findings` is a list of labels, as `predict` writes it.
        if not column and sections.get("impression", report) != report:
            places |= sections
        texts = {places[name] for name in ("report", *_SECTIONS) if name in places}
        others = [h for h in unused(headings, {"": report}) if not (is_coco and fold(h) == "id")]
        places |= {f"column:{h.strip()}": at for at, h in enumerate(headings) if at != report}
        flat = (
            (n, [_text(x, role, column) if at in texts else _cell(x) for at, x in enumerate(cells)])
            for n, cells in grid.rows
        )
        grid, has_ids = dataclasses.replace(grid, rows=flat), "id" in places
        rows = list(user_rows(path, grid, places, ("id", "report"), ["id"], not has_ids))
        while not has_ids and rows and not any(rows[-1][1].values()):
            rows.pop()
        if unnamed := [str(number) for number, row in rows if row.get("id") == ""]:
            raise InputError(f"there is no id on {grid.unit} {listing(unnamed)}")
        file = Reports(
            name=str(path),
            path=path.resolve(),
            role=role,
            rows=_cleaned([row for _, row in rows], role),
            column=headings[report].strip(),
            id_column=headings[places["id"]].strip() if has_ids else None,
            others={h: [row[f"column:{h}"] for _, row in rows] for h in others},
            is_delimited=grid.unit != "record",
        )
        # Files of questions keep the prompt under `text`, and the report somewhere else.
        if not column and fold(file.column) in ("text", "caption") and (rest := file.other_prose()):
            raise _ambiguous([file.column, *rest], role)
    return file


def reports_of(texts: Iterable[str] | Mapping[Any, str], role: Role) -> Reports:
    """Takes a list of texts, or {id: text}, as `read_report_file` would take the same in JSON."""
    if not isinstance(texts, Iterable):
        raise InputError(f"the {role}s must be a list of texts, {{id: text}} or a file's path")
    has_ids, rows = isinstance(texts, Mapping), []
    for id_, given in texts.items() if isinstance(texts, Mapping) else enumerate(texts, 1):
        if not isinstance(text := _text(given, role, None), str):
            raise InputError(f"{role} {id_} must be text, and not {type(given).__name__}")
        rows.append({"report": text.strip()} | ({"id": str(id_).strip()} if has_ids else {}))
    return Reports(
        name=f"the {role}s",
        role=role,
        rows=_cleaned(rows, role),
        id_column="id" if has_ids else None,
        others={"id": [row["id"] for row in rows]} if has_ids else {},
    )


def check_id_column(name: str | None, *files: Reports) -> None:
    """Refuses an --id_column that no file has."""
    if name and not any(fold(file.id_column or "") == fold(name) for file in files):
        found = quoting(files[0].others)
        raise InputError(f"{files[0].name}: no column {name!r} (--id_column; found: {found})")


def section_of(row: Row, section: str) -> str:
    """Returns a section of the row's report. A report with no headings is that section."""
    return one_section(row.get("findings", row["report"]), section, row.get("impression"))


def all_of(row: Row) -> str:
    """Returns the findings and the impression as one text."""
    return without_headings(section_of(row, "both"))


def _open(path: Path, role: Role, column: str | None, id_column: str | None) -> tuple[Grid, int]:
    """Returns the table, and the position of its reports."""
    ids = {fold(name) for name in (id_column, *IDS) if name}

    def rate(headings: Sequence[str]) -> int:
        has_text = any(role_of(h) or (column and fold(h) == fold(column)) for h in headings)
        return has_text + (not ids.isdisjoint(map(fold, headings)))

    grid = read_grid(path, rate, ("id", "report"))
    names = [column] if column else _report_headings(grid.headings, role)
    if places := locate(grid.headings, {"report": names}):
        return grid, places["report"]
    has_no_header = grid.text is not None and not (column or rate(grid.headings))
    if has_no_header and (listed := _without_header(path, grid.text or "")):
        return listed, len(listed.headings) - 1
    raise InputError(
        f"no column {column or 'report'!r} (found: {quoting(grid.headings)}); put a header "
        f"such as id,report on top, or name the column with --{role}_column"
    )


def _report_headings(headings: Sequence[str], role: Role) -> Sequence[str]:
    """Returns the one heading that has the wanted role, or else the plain ones, best first."""
    roles = list(map(role_of, headings))
    found = [heading for heading, its in zip(headings, roles, strict=True) if its == role]
    if role == "report":  # `label` reads anyone's reports
        found = [] if found else list(filter(role_of, headings))
    if len(found) > 1:
        raise _ambiguous(found, role)
    return found or _PLAIN


def _ambiguous(headings: Sequence[str], role: Role) -> InputError:
    return InputError(
        f"the columns {quoting(headings)} could each hold the {role}s; "
        f"name one with --{role}_column"
    )


def _without_header(path: Path, text: str) -> Grid | None:
    """Reads lines of an id and a report, or of a report alone. Returns None for anything else."""
    filled = [line.strip() for line in lines(text) if line.strip()]
    if top := re.match(r'[^\s,;|]+(\t|[,;|](?! ))(?=.*(?:\w \w|\."?$))', filled[0]):
        with contextlib.suppress(InputError):  # more columns, of which any could be the report
            rows = [row for row in delimited_rows(lines(text), top[1], 2, 1) if any(row[1])]
            if all(len(cells) > 1 and " " not in cells[0].strip() for _, cells in rows):
                return Grid(["id", "report"], iter(rows), text)
    # One word is a heading, as are a few with no full stop above reports that have one.
    most = 2 if filled[-1].rstrip('"').endswith(".") else 0
    if re.match(rf'[^\s"]*[,;|]\S|.*\t|[\w-]+( [\w-]+){{0,{most}}}$', filled[0]):
        return None
    parts = [[*re.split(r"[,;|]? ", line, maxsplit=1), ""][:2] for line in filled]
    if 1 < len(parts) == len({id_ for id_, _ in parts if re.search(r"\d(.*\w)?$", id_)}):
        return Grid(["id", "report"], enumerate(parts, 1), text)
    if ".csv" in path.name.lower() and (filled[0][-1] == "," or re.search(r'(^|[\r\n])"', text)):
        return Grid([""], delimited_rows(lines(text), ",", 1, 1), text)
    return Grid([""], ((number, [line]) for number, line in enumerate(lines(text), 1)), text)


def _cell(cell: Any) -> Any:
    """Returns the start of a cell that holds no report, which is enough to tell what it is."""
    text = ";".join(map(str, cell)) if isinstance(cell, list | dict) else cell
    return text[:MAX_REPORT] if isinstance(text, str) else text


def _text(cell: Any, role: Role, column: str | None) -> Any:
    """Returns one piece of text for a report that is a list of sentences or tokens, or null."""
    if cell is ABSENT or cell is None or (isinstance(cell, float) and cell != cell):
        return "NaN"
    if isinstance(cell, str) and re.fullmatch(r"""\[['"].*['"]\]""", cell):  # as pandas saves lists
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            cell = ast.literal_eval(cell)
    if isinstance(cell, dict) and all(str(key).isdecimal() for key in cell):  # numbered sentences
        cell = [cell[key] for key in sorted(cell, key=int)]
    if not (isinstance(cell, list) and all(isinstance(piece, str) for piece in cell)):
        return cell
    pieces = [piece.strip() for piece in cell if piece.strip()]
    if len(pieces) < 2:
        return "".join(pieces)
    if not any(" " in piece for piece in pieces):  # tokens; but `label` may be given labels
        return cell if role == "report" else " ".join(pieces)
    if not column and sum(bool(re.search(r"\. +\w", piece)) for piece in pieces) > 1:
        raise InputError(
            f"a study has a list of several {role}s, and only one can be used. If they are the "
            f"parts of one report, name their column with --{role}_column"
        )
    return " ".join(piece + "." * piece[-1].isalnum() for piece in pieces)


def _cleaned(rows: Sequence[Row], role: Role) -> dict[str, Row]:
    """Returns the rows by id, with their reports as plain text."""
    if not rows:
        raise InputError(f"the input holds no {role}s")
    refuse_repeats(row["id"] for row in rows if "id" in row)
    by_id = {row.get("id", str(count)): row for count, row in enumerate(rows, 1)}
    for id_, row in by_id.items():
        for name in row.keys() & {"report", *_SECTIONS}:
            text = unicodedata.normalize("NFC", row[name]).replace("\xa0", " ")
            # A model may well write "none".
            if text and not or_blank(text) and (role, text.lower()) != ("prediction", "none"):
                text = ""
                row |= {"absent": ""} if name == "report" else {}
            if role == "prediction":
                text = re.sub(r"(?s)\A(?:.*\bUSER:.*)?ASSISTANT:", "", text)  # an echoed prompt
            try:
                text = text if role == "reference" else without_thoughts(text)
            except InputError as error:
                raise InputError(f"{role} {id_}: {error}") from error
            row[name] = plain_text(without_frame(text))
    return by_id
