"""Reads the reports that `score` and `label` are given: a table, or one report a line."""

import ast
import contextlib
import dataclasses
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cxr_jax.base.console import say
from cxr_jax.base.errors import InputError
from cxr_jax.data.tables.cells import or_blank
from cxr_jax.data.tables.formats import ABSENT, Grid, delimited_rows, fold, lines, read_grid
from cxr_jax.data.tables.rows import (
    Row,
    listing,
    locate,
    quoting,
    refuse_repeats,
    unused,
    user_rows,
)
from cxr_jax.data.tables.text_files import naming
from cxr_jax.evaluation import columns
from cxr_jax.evaluation.columns import Role
from cxr_jax.evaluation.decoded_text import report_in
from cxr_jax.text.headings import without_headings
from cxr_jax.text.markup import plain_text
from cxr_jax.text.sections import has_headings, one_section

MAX_REPORT = 20_000  # characters; finding contradictions is quadratic in sentences
_OTHER_COLUMNS = {"mesh": ["mesh"], "status": ["status"], "patient": columns.PATIENTS}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reports:
    """A row has `report`, each other column under `cell_key`, and those of _OTHER_COLUMNS.

    Where the table gives the sections apart, it also has `findings` and `impression`. It has
    the key `absent` if its report is null or NaN, rather than empty text.
    """

    path: Path
    role: Role
    rows: dict[str, Row]  # by id, or by a count from 1 if the file has no ids
    headings: list[str]
    column: str  # the heading of the reports; empty in a file with no header
    ids: list[str]  # the headings of the columns of ids, best first
    unused: list[str]  # the headings of all other columns, and of all but the best ids
    column_is_chosen: bool
    ids_are_chosen: bool
    is_delimited: bool

    def cells(self, heading: str) -> list[str]:
        return [row[cell_key(heading)] for row in self.rows.values()]


def cell_key(heading: str) -> str:
    return f"column:{fold(heading)}"


def read_report_file(
    path: Path, role: Role, *, column: str | None = None, id_column: str | None = None
) -> Reports:
    """`id_column` counts only if the file has it."""
    with naming(path):
        grid, report = _open(path, role, column, id_column)
        ids = columns.id_columns(grid.headings, id_column)
        places = {"report": report} | ({"id": ids[0]} if ids else {})
        others = unused(grid.headings, places)
        places |= locate(grid.headings, _OTHER_COLUMNS)
        if not column:
            places |= _section_columns(grid.headings, report)
        places |= {cell_key(h): at for at, h in enumerate(grid.headings) if at != report}
        texts = {places[name] for name in ("report", "findings", "impression") if name in places}
        flat = (
            (number, [_flat(c, at in texts, role, bool(column)) for at, c in enumerate(cells)])
            for number, cells in grid.rows
        )
        grid = dataclasses.replace(grid, rows=flat)
        rows = list(user_rows(path, grid, places, ("id", "report"), ("id",), keep_blank=not ids))
        while not ids and rows and not any(rows[-1][1].values()):
            rows.pop()
        if not rows:
            raise InputError("holds no reports")
        if ids:
            if unnamed := [str(number) for number, row in rows if not row["id"]]:
                raise InputError(f"no id on {grid.unit} {listing(unnamed)}")
            refuse_repeats(row["id"] for _, row in rows)
        by_id = {row.get("id", str(count)): row for count, (_, row) in enumerate(rows, 1)}
        _clean(by_id, role)
    return Reports(
        path=path,
        role=role,
        rows=by_id,
        headings=grid.headings,
        column=grid.headings[report],
        ids=[grid.headings[place] for place in ids],
        unused=others,
        column_is_chosen=bool(column),
        ids_are_chosen=bool(id_column and ids and fold(grid.headings[ids[0]]) == fold(id_column)),
        is_delimited=grid.unit != "record",
    )


def check_id_column(name: str | None, *files: Reports) -> None:
    if name and not any(file.ids_are_chosen for file in files):
        found = quoting(files[0].headings)
        raise InputError(f"{files[0].path}: no column {name!r} (--id_column; found: {found})")


def say_columns(file: Reports, id_heading: str | None) -> None:
    source = f"the column {quoting([file.column])}" if file.column else "one a line"
    ids = f"ids from {quoting([id_heading])}" if id_heading else "numbered from 1"
    others = [heading for heading in (*file.ids[:1], *file.unused) if heading != id_heading]
    others = [heading for heading in others if fold(heading) not in _read_anyway(file)]
    rest = f"; not used: {quoting(others)}" if others else ""
    say(f"{file.path}: {file.role}s are {source}, {ids}{rest}")


def section_of(row: Row, section: str) -> str:
    """A report with no headings, and with no column for its impression, is that section."""
    impression = row.get("impression")
    return one_section(row.get("findings", row["report"]), section, impression)


def all_of(row: Row) -> str:
    """The findings and the impression as one text."""
    return without_headings(section_of(row, "both"))


def headed_section(row: Row, section: str) -> str:
    """As `section_of`, but a report with no headings stays exactly as it is."""
    return section_of(row, section) if has_headings(row["report"]) else row["report"]


def check_lengths(reports: dict[str, str], file: Path) -> None:
    if long := [id_ for id_, text in reports.items() if len(text) > MAX_REPORT]:
        raise InputError(f"{file}: reports over {MAX_REPORT:,} characters: {listing(long)}")


def _read_anyway(file: Reports) -> set[str]:
    names = ("mesh",) if file.role == "reference" else ("status",)
    return set() if file.role == "report" else {*names, *map(fold, columns.PATIENTS)}


def _open(path: Path, role: Role, column: str | None, id_column: str | None) -> tuple[Grid, int]:
    """The table, and the position of its reports."""
    ids = {fold(name) for name in (id_column, *columns.IDS) if name}

    def rate(headings: Sequence[str]) -> int:
        has_text = any(columns.role_of(h) or (column and fold(h) == fold(column)) for h in headings)
        return has_text + (not ids.isdisjoint(map(fold, headings)))

    grid = read_grid(path, rate, ("id", "report"))
    if (report := columns.report_column(grid.headings, role, column)) is not None:
        return grid, report
    if grid.text is not None and not (column or rate(grid.headings)):
        if listed := _ids_then_reports(grid.text):
            return listed, 1
        if listed := _one_a_line(path, grid.text):
            return listed, 0
    raise InputError(
        f"no column {column or 'report'!r} (found: {quoting(grid.headings)}); put a header "
        f"such as id,report on top, or name the column with --{role}_column"
    )


def _section_columns(headings: Sequence[str], report: int) -> dict[str, int]:
    if columns.role_of(headings[report]) != "report":
        return {}
    sections = locate(headings, {"findings": columns.FINDINGS, "impression": columns.IMPRESSIONS})
    # Beside `report` alone, `findings` is a list of labels, as `predict` writes it.
    return sections if sections.get("impression", report) != report else {}


def _ids_then_reports(text: str) -> Grid | None:
    """A file with no header, in which each row is an id and then a report."""
    filled = [line.strip() for line in lines(text) if line.strip()]
    top = re.fullmatch(r'"?([^\s",;|]+)"?([\t,;| ])(.*)', filled[0])
    if not top:
        return None
    id_, separator, report = top.groups()
    if separator == " ":  # only if the first words cannot be the reports' own
        rows = [line.split(" ", 1) for line in filled]
        are_ids = all(re.search(r"\d", row[0]) and re.search(r"\w$", row[0]) for row in rows)
        if not (are_ids and 1 < len(rows) == len({row[0] for row in rows})):
            return None
        return Grid(["id", "report"], enumerate(([*row, ""][:2] for row in rows), 1), text)
    is_prose = len(report.split()) > 3 or report.rstrip('"').endswith(".")
    # "Cardiomegaly, with edema." is a report, and "name,words" is a header.
    if not is_prose or (separator != "\t" and report.startswith(" ") and id_.isalpha()):
        return None
    try:
        table = [row for row in delimited_rows(lines(text), separator, 2, 1) if any(row[1])]
    except InputError:  # more than two columns, of which any could be the report
        return None
    if any(len(cells) < 2 or " " in cells[0].strip() for _, cells in table):
        return None
    return Grid(["id", "report"], iter(table), text)


def _one_a_line(path: Path, text: str) -> Grid | None:
    """The reports of a file with no header, unless it seems to have columns or a heading."""
    top = next(lines(text.lstrip())).strip()
    has_columns = re.match(r'[^\s"]*[,;|]\S|.*\t', top)
    # One word is a heading, as are a few with no full stop above reports that have one.
    most = 2 if text.rstrip().rstrip('"').endswith(".") else 0
    if has_columns or re.fullmatch(rf"[\w-]+( [\w-]+){{0,{most}}}", top):
        return None
    if ".csv" in path.name.lower() and (top.endswith(",") or re.search(r'(^|[\r\n])"', text)):
        return Grid([""], delimited_rows(lines(text), ",", 1, 1), text)
    return Grid([""], ((number, [line]) for number, line in enumerate(lines(text), 1)), text)


def _flat(cell: Any, is_report: bool, role: Role, is_chosen: bool) -> Any:
    """One piece of text, for a cell of JSON that is a list or has no value."""
    if not is_report:  # its start is enough to tell what it holds
        text = ";".join(map(str, cell)) if isinstance(cell, list | dict) else cell
        return text[:MAX_REPORT] if isinstance(text, str) else text
    if cell is ABSENT or cell is None or cell != cell:
        return "NaN"
    if isinstance(cell, str) and re.fullmatch(r"""\[['"].*['"]\]""", cell):  # as pandas saves lists
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            cell = ast.literal_eval(cell)
    if isinstance(cell, dict) and all(key.isdecimal() for key in cell):  # numbered sentences
        cell = [cell[key] for key in sorted(cell, key=int)]
    if not (isinstance(cell, list) and all(isinstance(piece, str) for piece in cell)):
        return cell
    pieces = [piece.strip() for piece in cell if piece.strip()]
    if len(pieces) < 2:
        return "".join(pieces)
    if not any(" " in piece for piece in pieces):  # tokens; but `label` may be given labels
        return cell if role == "report" else " ".join(pieces)
    if not is_chosen and sum(bool(re.search(r"\. +\w", piece)) for piece in pieces) > 1:
        raise InputError(
            f"a study has a list of several {role}s, and only one can be used. If they are the "
            f"parts of one report, name their column with --{role}_column"
        )
    return " ".join(piece + "." * piece[-1].isalnum() for piece in pieces)


def _clean(rows: dict[str, Row], role: Role) -> None:
    for id_, row in rows.items():
        for name in row.keys() & {"report", "findings", "impression"}:
            text = unicodedata.normalize("NFC", row[name]).replace("\xa0", " ")
            # A model may well write "none".
            if text and not or_blank(text) and (role, text.lower()) != ("prediction", "none"):
                text = ""
                row |= {"absent": ""} if name == "report" else {}
            try:
                row[name] = plain_text(report_in(text))
            except InputError as error:
                raise InputError(f"{role} {id_}: {error}") from error
