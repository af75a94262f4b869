"""Reads a table's columns by name, as people save them, and writes CSV that is safe to open."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cxr_jax.base.messages import InputError, warn
from cxr_jax.data.tables.cells import restore_id
from cxr_jax.data.tables.formats import ABSENT, Grid, fold, naming, read_grid

Row = dict[str, str]
Names = Mapping[str, Sequence[str]]  # a column's name -> the headings it goes by, best first
Places = Mapping[str, int]  # a column's name -> its position

MAX_CELL = 100_000  # characters
# What a spreadsheet would run. Apostrophes count too, so that adding one can be undone.
_FORMULA = re.compile(r"['\s]*[=+\-@]")
# A row of totals, or one of dashes, as under a header.
_NOT_DATA = re.compile(r"[\d\s.,+-]*(grand )?(totals?|sum):?[\d\s.,+-]*|[\s-]+", re.IGNORECASE)


def iter_table(
    path: Path | str,
    required: Sequence[str],
    optional: Sequence[str] = (),
    aliases: Names | None = None,
    ids: Collection[str] = ("id",),
) -> Iterator[tuple[int, Row]]:
    """Yields each row of a user's table, with its line number and the asked columns, trimmed.

    An optional column that is absent has no key. The columns `ids` go through `restore_id`.
    """
    with naming(path):
        grid, places = open_table(Path(path), required, optional, aliases)
        yield from user_rows(Path(path), grid, places, required, ids)


def read_table(path: Path | str, columns: Sequence[str]) -> list[Row]:
    """Reads what `format_csv` wrote. Unlike `iter_table`, it skips no row and mends no cell."""
    with naming(path):
        grid, places = open_table(Path(path), columns)
        return [_pick(grid, *row, places, columns) for row in grid.rows if not _is_blank(row[1])]


def format_csv(columns: Sequence[str], rows: Iterable[Sequence[Any] | Mapping[str, Any]]) -> str:
    """Returns CSV, with an apostrophe before text like a formula. Reading removes that."""
    out = io.StringIO()
    plain = csv.writer(out, lineterminator="\n")
    quoted = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in itertools.chain([columns], rows):
        values = [row[name] for name in columns] if isinstance(row, Mapping) else row
        cells = [_escape(cell) if isinstance(cell, str) else cell for cell in values]
        # Quoted throughout, a row of several lines is never taken for a stray quote.
        (quoted if any("\n" in str(cell) for cell in cells) else plain).writerow(cells)
    return out.getvalue()


def listing(items: Sequence[str], most: int = 10) -> str:
    """Joins the first few items, for a message."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(item[:60] for item in items[:most]) + rest


def open_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), aliases: Names | None = None
) -> tuple[Grid, dict[str, int]]:
    """Returns the table, and the position of each asked column that it has."""
    names = {name: (name, *(aliases or {}).get(name, ())) for name in (*required, *optional)}
    spellings = [set(map(fold, headings)) for headings in names.values()]

    def rate(headings: Sequence[str]) -> int:
        folded = set(map(fold, headings))
        return sum(not folded.isdisjoint(each) for each in spellings)

    grid = read_grid(path, rate, list(names)[:2])
    places = locate(grid.headings, names)
    if absent := [repr(name) for name in required if name not in places]:
        raise InputError(
            f"there is no column {', '.join(absent)} (found: {quoting(grid.headings)}). Add it, "
            "or rename the one that holds it."
        )
    return grid, places


def locate(headings: Sequence[str], names: Names) -> dict[str, int]:
    """Returns the position of each asked column that is among the headings."""
    folded = [fold(heading) for heading in headings]
    places = {}
    for name, spellings in names.items():
        if found := next((word for word in map(fold, spellings) if word in folded), None):
            if folded.count(found) > 1:
                raise InputError(f"two columns are named {found!r}. Rename or remove one.")
            places[name] = folded.index(found)
    return places


def unused(headings: Sequence[str], places: Places) -> list[str]:
    """Returns the headings of the other columns, except for a data frame's index."""
    others = (h.strip() for place, h in enumerate(headings) if place not in places.values())
    return [heading for heading in others if heading and not heading.startswith("Unnamed: ")]


def quoting(headings: Iterable[str]) -> str:
    """Joins headings in quotes, for a message."""
    return listing([repr(heading.strip()) for heading in headings if heading.strip()], most=30)


def user_rows(
    path: Path,
    grid: Grid,
    places: Places,
    required: Collection[str],
    ids: Collection[str],
    keep_blank: bool = False,
) -> Iterator[tuple[int, Row]]:
    """Yields the rows that hold data, and skips totals and a repeated header."""
    for number, cells in grid.rows:
        if _is_blank(cells):
            if keep_blank:
                yield number, dict.fromkeys(places, "")
        elif len(cells) > 1 and _NOT_DATA.fullmatch(" ".join(map(str, cells))):
            warn(f"{path}: {grid.unit} {number} holds only totals or dashes, and is passed over")
        elif cells != grid.headings:
            row = _pick(grid, number, cells, places, required)
            with naming(f"{grid.unit} {number}"):
                row |= {name: restore_id(row[name]) for name in ids if name in row}
            yield number, row


def _is_blank(cells: Sequence[Any]) -> bool:
    return all(isinstance(cell, str) and not cell.strip() for cell in cells)


def _pick(
    grid: Grid, number: int, cells: list[Any], places: Places, needed: Collection[str]
) -> Row:
    """Returns a row's cells at `places` as text. The columns `needed` must have a cell."""
    row = {}
    for name, place in places.items():
        value = cells[place] if place < len(cells) else ABSENT
        if value is ABSENT and name in needed:
            fault = "has no" if grid.unit == "record" else "ends before its"
            raise InputError(f"{grid.unit} {number} {fault} {grid.headings[place]!r} cell")
        if isinstance(value, list) and len(value) == 1:  # COCO's {id: [caption]}
            value = value[0]
        if isinstance(value, list | dict):
            raise InputError(f"{grid.unit} {number}: {name} must be one piece of text")
        blank = value is ABSENT or value is None or value != value  # pandas writes NaN
        text = "" if blank else str(value).strip()
        if len(text) > MAX_CELL:
            raise InputError(f"{grid.unit} {number}: {name} is over {MAX_CELL:,} characters long")
        row[name] = text if grid.text is None else _unescape(text)
    return row


def refuse_repeats(ids: Iterable[str]) -> None:
    """Raises InputError if an id occurs twice."""
    if repeated := [id_ for id_, count in Counter(ids).items() if count > 1]:
        raise InputError(f"it has repeated ids: {listing(repeated)}. Give each study one row.")


def _escape(cell: str) -> str:
    cell = re.sub(r"\r\n?", "\n", cell)  # the writer would leave a lone \r unquoted
    return "'" + cell if _FORMULA.match(cell) else cell


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell
