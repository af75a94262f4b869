"""Turns delimited text, a workbook or JSON into headings and rows.

Its errors give the cause, and `naming` adds the file.
"""

import codecs
import contextlib
import csv
import dataclasses
import gzip
import itertools
import json
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from cxr_jax.base.messages import InputError, warn

MAX_BYTES = 2**30  # once unzipped
ENCODINGS = ("utf-8", "utf-16le", "utf-16be", "cp1252")
HEADER_SEARCH = 30  # lines: a title may stand above the header
SEPARATORS = ",;\t|"
MAX_SHEET_ROWS = 2**20  # Excel's own limit
ABSENT = object()  # the cell of a key that a JSON record lacks
_REFUSED = (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".feather", ".pkl", ".pickle", ".zip")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")

Rows = Iterator[tuple[int, list[Any]]]  # each with its line; in JSON, its record number
Rating = Callable[[Sequence[str]], int]  # how much a row looks like the header; 0 if not at all


@contextlib.contextmanager
def naming(place: Path | str) -> Iterator[None]:
    """Puts a file's name, or a line's, before whatever goes wrong in reading it."""
    try:
        yield
    except (InputError, OSError, EOFError, UnicodeError, zlib.error) as error:
        raise InputError(f"{place}: {getattr(error, 'strerror', None) or error}") from error


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"it holds over {MAX_BYTES:,} bytes, the limit for a table. Divide it.")


def read_text(path: Path) -> str:
    """Returns a file's text, in whichever of ENCODINGS it was saved."""
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        _check_size(len(data := file.read(MAX_BYTES + 1)))
    if data in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16):
        return ""
    from bs4.dammit import UnicodeDammit  # slow to import, and prediction seldom needs it

    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
    if decoded.original_encoding not in ENCODINGS or decoded.contains_replacement_characters:
        raise InputError("it is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    if decoded.original_encoding == "cp1252":
        warn(f"{path}: it is not UTF-8, so it is read as Windows-1252 (Western European)")
    if (text := decoded.unicode_markup or "").startswith("```"):
        raise InputError("line 1 is a Markdown code fence (```). Remove the fences.")
    return text


def parse_json(text: str) -> Any:
    """Parses JSON, and refuses an object that repeats a key."""
    try:
        return json.loads(text, object_pairs_hook=_unique_keys)
    except (ValueError, RecursionError) as error:
        hint = "; name a JSON Lines file .jsonl" if str(error).startswith("Extra data") else ""
        cause = f"not valid JSON ({error}){hint}" if text.strip() else "the file is empty"
        raise InputError(cause) from error


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"it has repeated keys: {key}. Keep one of them.")
    return value


@dataclasses.dataclass(frozen=True)
class Grid:
    """A table's headings, and its rows below them."""

    headings: list[str]
    rows: Rows
    text: str | None = None  # the whole file, if it is delimited text
    unit: str = "line"  # what the rows' numbers count


def read_grid(path: Path, rate: Rating, keys: Sequence[str]) -> Grid:
    """Reads a table, whose header `rate` puts highest. `keys` name those of {id: text}."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _REFUSED:
        raise InputError(f"{suffix} files are not read. Save it as CSV or .xlsx.")
    if suffix in (".xlsx", ".xlsm"):
        return _workbook(path, rate)
    text = read_text(path)
    if suffix == ".json":
        return _records(list(enumerate(_json_records(parse_json(text), rate, keys), 1)), keys)
    if suffix in (".jsonl", ".ndjson"):
        records = []
        for number, line in enumerate(lines(text), 1):
            with naming(f"line {number}"):
                records += [(number, parse_json(line))] if line.strip() else []
        return _records(records, keys)
    return _delimited(text, rate)


def lines(text: str) -> Iterator[str]:
    """Yields lines with their ends. Unlike `splitlines`, it breaks at CR and LF alone."""
    return (line[0] for line in _LINE.finditer(text))


def fold(heading: str) -> str:
    """Returns a heading without its letter case, spaces and punctuation."""
    return re.sub(r"[\s_#.\ufeff-]+", "", heading).casefold()


def _merit(cells: Sequence[str], rate: Rating) -> tuple[int, int]:
    """Ranks a row as the header. Of rows that rate alike, the narrower is more likely a title."""
    rating, width = rate(cells), sum(bool(cell.strip()) for cell in cells)
    return rating, width if rating else min(2, width)


def _delimited(text: str, rate: Rating) -> Grid:
    if not text.strip():
        raise InputError("the file is empty")
    if text.count("\0", 0, 100) > 20:
        raise InputError("it is not text, or UTF-16 with no byte-order mark. Save it as UTF-8.")
    candidates = [
        (index, mark, next(csv.reader([line[:100_000]], delimiter=mark, skipinitialspace=True)))
        for index, line in enumerate(itertools.islice(lines(text), HEADER_SEARCH))
        for mark in SEPARATORS
    ]
    index, separator, headings = max(candidates, key=lambda each: _merit(each[2], rate))
    body = itertools.islice(lines(text), index + 1, None)
    return Grid(headings, delimited_rows(body, separator, len(headings), index + 2), text)


def delimited_rows(body: Iterable[str], separator: str, width: int, number: int) -> Rows:
    """Yields the rows of `body`, whose first line is line `number` of the file."""
    raw: list[str] = []  # the lines of the current row

    def feed() -> Iterator[str]:
        for line in body:
            raw.append(line)
            # Spaces after a row's closing quote would make `csv` refuse it.
            is_closed = '" ' in line and sum(each.count('"') for each in raw) % 2 == 0
            yield re.sub(r'" +(?=[\r\n]*$)', '"', line) if is_closed else line

    try:
        for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True):
            if any(cell.strip() for cell in cells[width:]):
                raise InputError(
                    f"line {number} has {len(cells)} cells, not {width}. Give each column a "
                    f"heading, and put quotes around text that holds {separator!r}"
                )
            if len(raw) > 1 and _swallows_rows(raw, separator, width):
                raise InputError(
                    f"line {number}: a quote opens here and runs to line {number + len(raw) - 1}, "
                    "over what look like other rows. Close it, or if that is one text, put "
                    "quotes around every cell of its row"
                )
            yield number, cells
            number += len(raw)
            raw.clear()
    except csv.Error as error:
        raise InputError(f"line {number}: {error}. Check its quotes.") from error


def _swallows_rows(raw: Sequence[str], separator: str, width: int) -> bool:
    """Returns whether each line of a quoted text looks like a row, as after a stray quote."""
    if width < 2 or (raw[0].startswith('"') and raw[-1].rstrip().endswith('"')):
        return False  # whoever quotes every cell has also escaped the quotes

    def is_row(line: str) -> bool:  # in prose, a space follows a comma
        cells = re.split(rf"{re.escape(separator)}(?! )", line.rstrip("\r\n"))
        named = any(re.fullmatch(r"\S+", cell) for cell in (cells[0], cells[-1]))
        return len(cells) >= width and named and (width > 2 or all(cells))

    return all(is_row(line) for line in raw if line.strip())


def _workbook(path: Path, rate: Rating) -> Grid:
    """Reads the one visible sheet that has the table."""
    sheets = {name: rows for name, rows in _read_sheets(path).items() if any(map(any, rows))}
    if not sheets:
        raise InputError("the file is empty")
    starts = {
        name: max(range(len(rows[:HEADER_SEARCH])), key=lambda i: _merit(rows[i], rate))
        for name, rows in sheets.items()
    }
    ratings = {name: rate(sheets[name][start]) for name, start in starts.items()}
    name, *rivals = (name for name in sheets if ratings[name] == max(ratings.values()))
    if rivals and ratings[name]:
        raise InputError(f"the sheets {name!r} and {rivals[0]!r} both hold a table. Hide one.")
    if len(sheets) > 1:
        warn(f"{path}: of its {len(sheets)} sheets, only {name!r} is read.")
    headings, *rows = sheets[name][starts[name] :]
    padded = (row + [""] * (len(headings) - len(row)) for row in rows)
    return Grid(headings, enumerate(padded, starts[name] + 2), unit="row")


def _read_sheets(path: Path) -> dict[str, list[list[str]]]:
    import openpyxl  # slow to import, and seldom needed
    from openpyxl.utils.escape import unescape

    def text(value: Any) -> str:
        whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
        return "" if value is None else unescape(str(int(value) if whole else value))

    sheets = {}
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # of styles it skips
        try:
            _check_size(sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # some exporters state them wrongly
                    rows = itertools.islice(sheet.values, MAX_SHEET_ROWS + 1)
                    sheets[sheet.title] = [list(map(text, row)) for row in rows]
        except InputError:
            raise
        except Exception as error:  # openpyxl has no one error for a damaged file
            raise InputError(
                f"it is not an .xlsx workbook, or is empty, damaged or locked by a password "
                f"({error}). Save it again, as CSV or .xlsx."
            ) from error
    if any(len(rows) > MAX_SHEET_ROWS for rows in sheets.values()):
        raise InputError(f"a sheet has over {MAX_SHEET_ROWS:,} rows")
    return sheets


def _json_records(value: Any, rate: Rating, keys: Sequence[str]) -> list[Any]:
    """Returns the records of a list, of named lists such as splits, of COCO, or of {id: text}."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    if isinstance(value.get("annotations"), list):  # COCO's other lists hold no text
        return value["annotations"]
    lists = [v for v in value.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if lists:
        return list(itertools.chain(*lists))
    if len(keys) != 2 or keys[0] in value or (len(value) > 1 and rate(list(value)) > 1):
        return [value]
    return [
        {keys[0]: key, **(item if isinstance(item, dict) else {keys[1]: item})}
        for key, item in value.items()
    ]


def _records(records: list[tuple[int, Any]], keys: Sequence[str]) -> Grid:
    if not records:
        raise InputError("the file is empty")
    if all(isinstance(record, str) for _, record in records):
        records = [(number, {keys[-1]: text}) for number, text in records]
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(f"record {number} is not an object with {', '.join(keys)}")
    headings = list(dict.fromkeys(key for _, record in records for key in record))
    rows = ((number, [record.get(key, ABSENT) for key in headings]) for number, record in records)
    return Grid(headings, rows, unit="record")
