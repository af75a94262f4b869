"""Reads the reports that `score` and `label` are given: a table, one report a line, or texts."""

import ast
import contextlib
import dataclasses
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from cxr_jax.base.messages import InputError, say, warn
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
Source = Iterable[str] | Mapping[Any, str] | Path | str  # a lone string is a file's path

MAX_REPORT = 20_000  # characters; finding contradictions is quadratic in sentences
# Headings, as `fold` leaves them, with the likeliest first.
IDS = (
    *("id", "studyid", "uid", "imageid", "dicomid", "study", "caseid"),
    *("accession", "accessionnumber", "accessionno"),
)
IMPRESSIONS = ("sectionimpression", "impression", "reportimpression")
_SECTIONS = {"findings": ("sectionfindings", "findings"), "impression": IMPRESSIONS}
_PLAIN = (
    *("report", "findings", "text", "caption", "reporttext", "reports", "captions"),
    *("radiologyreport", "finalreport", "fullreport", "reportbody", "sectionfindings"),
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


class Record(NamedTuple):
    """One report, and what stands beside it."""

    text: str
    is_absent: bool  # it is null or NaN, rather than empty text
    sections: Row  # the findings and the impression, if they have columns of their own
    cells: Row  # of the other columns, by folded heading

    def section(self, name: str) -> str:
        """Returns a section. A report with no headings is taken to be that section already."""
        findings = self.sections.get("findings", self.text)
        return one_section(findings, name, self.sections.get("impression"))

    def whole(self) -> str:
        """Returns the findings and the impression as one text."""
        return without_headings(self.section("both"))


Pairs = Sequence[tuple[Record, Record]]  # a prediction, and its reference


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reports:
    """The reports of one file, or of one list."""

    name: str  # for messages
    path: Path | None  # resolved
    role: Role
    records: list[Record]
    column: str  # the heading of the reports, if they have one
    is_named: bool  # whether the user chose that column
    others: dict[str, str]  # the other columns' headings, by their folded forms
    id_column: str | None  # one of those
    is_delimited: bool

    def shares_file(self, other: "Reports") -> bool:
        return self.path is not None and self.path == other.path

    def by_id(self, column: str | None) -> dict[str, Record]:
        """Returns the records by a column's ids, or numbered from 1, and says which it is."""
        if self.path and (self.column or self.is_delimited):
            source = f"the column {self.column!r}" if self.column else "one a line"
            origin = f"ids from {self.others[column]!r}" if column else "numbered from 1"
            say(f"{self.name}: {self.role}s are {source}, {origin}")
        if not column:
            return {str(number): record for number, record in enumerate(self.records, 1)}
        ids = [record.cells[column] for record in self.records]
        with naming(Path(self.name)):
            refuse_repeats(ids)
        return dict(zip(ids, self.records, strict=True))


def read_reports(
    source: Source, role: Role, column: str | None = None, id_column: str | None = None
) -> Reports:
    """Reads a file of reports, a list of texts or {id: text}. A file may lack `id_column`."""
    path = Path(source) if isinstance(source, Path | str) else None
    with naming(name := path or Path(f"the {role}s")):
        grid, report = _open(path, role, column, id_column) if path else _listed(source)
        heading = grid.headings[report].strip()
        others = {fold(each): each for each in unused(grid.headings, {"": report})}
        if fold(heading) == "caption" and "imageid" in others:
            others.pop("id", None)  # in COCO's files, it numbers the captions
        ids = locate(
            grid.headings, {"id": [x for x in (fold(id_column or ""), *IDS) if x in others]}
        )
        own_id = fold(grid.headings[ids["id"]]) if ids else None
        texts = locate(grid.headings, _SECTIONS) if fold(heading) in _PLAIN and not column else {}
        # Beside `report` alone, `findings` is a list of labels, as `predict` writes it.
        texts = (texts if texts.get("impression", report) != report else {}) | {"report": report}
        places = texts | {f":{fold(each)}": at for at, each in enumerate(grid.headings)}

        def flat(cells: list[Any]) -> list[Any]:
            own = texts.values()
            return [_text(x, role, column) if at in own else _cell(x) for at, x in enumerate(cells)]

        table = dataclasses.replace(grid, rows=((n, flat(cells)) for n, cells in grid.rows))
        rows = list(user_rows(name, table, places, ["report"], [f":{own_id}"], not own_id))
        while grid.unit != "record" and rows and not any(rows[-1][1].values()):
            rows.pop()
        if not rows:
            raise InputError(f"the input holds no {role}s")
        if unnamed := [str(number) for number, row in rows if row.get(f":{own_id}") == ""]:
            raise InputError(f"there is no id on {grid.unit} {listing(unnamed)}. Give each one.")
        records = [_record(row, others, role, row.get(f":{own_id}", n)) for n, row in rows]
    file = Reports(
        name=str(name),
        path=path and path.resolve(),
        role=role,
        records=records,
        column=heading,
        is_named=bool(column) or not path,
        others=others,
        id_column=own_id,
        is_delimited=grid.unit != "record",
    )
    # A file of questions keeps the prompt under `text`, and the report somewhere else.
    rivals = _other_prose(file)
    if rivals and {"text", "caption"} & set(map(fold, [heading, *rivals])):
        raise _doubtful(file, f"{quoting(rivals)} could be meant too")
    return file


def check_id_column(name: str | None, *files: Reports) -> None:
    """Refuses an --id_column that no file has."""
    if name and not any(file.id_column == fold(name) for file in files):
        found = quoting(files[0].others.values())
        raise InputError(f"{files[0].name}: no column {name!r} (--id_column; found: {found})")


def check_columns(ours: Reports, theirs: Reports, pairs: Pairs) -> None:
    """Refuses a column that was taken for its plain heading, if another may have been meant."""
    if ours.shares_file(theirs) and ours.column == theirs.column:
        other = "reference" if _role_of(ours.column) == "prediction" else "prediction"
        raise InputError(
            f"{ours.name}: the column {ours.column!r} would be scored against itself. Name "
            f"another with --{other}_column (found: {quoting(ours.others.values())})."
        )
    words = ([re.findall(r"\w+", record.text.lower()) for record in pair] for pair in pairs)
    same = sum(bool(a) and a == b for a, b in words)
    if 2 * same > len(pairs):  # a few normal reports do match word for word
        copied = f"{same:,} of {len(pairs):,} predictions equal their references"
        for file in filter(_other_prose, (ours, theirs)):
            raise _doubtful(file, copied)
        warn(f"{copied}. Check that these are the right files.")
    texts = [record.text for record in theirs.records]
    asks = 2 * sum("<image>" in text or text.endswith("?") for text in texts) > len(texts)
    is_vague = fold(theirs.column) == "text" and not theirs.is_named
    if is_vague and (asks or len(set(texts)) == 1 < len(texts)):
        raise _doubtful(theirs, "its texts are questions or all the same, as prompts would be")


def _doubtful(file: Reports, cause: str) -> InputError:
    return InputError(
        f"{file.name}: {cause}, so {file.column!r} may not hold the {file.role}s. Name their "
        f"column with --{file.role}_column (found: {quoting(file.others.values())})."
    )


def _role_of(heading: str) -> Role | None:
    """Returns which reports a column of this heading holds, or None if it does not say."""
    if fold(heading) in _PLAIN:
        return "report"
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower())
    for role, pattern in _ROLE_WORDS.items():
        others = [word for word in words if not re.fullmatch(pattern, word)]
        # "gpt_output" is a heading, but "low cardiac output" is a line of a file with no header.
        is_heading = " " not in heading.strip() or all(re.fullmatch(_TEXT_WORDS, x) for x in others)
        if others != words and is_heading and not any(re.fullmatch(_NOT_TEXT, x) for x in others):
            return role
    return None


def _other_prose(file: Reports) -> list[str]:
    """Returns the headings of the other columns that could have been meant as the reports."""
    if file.is_named or fold(file.column) not in _PLAIN:
        return []
    return [
        heading
        for column, heading in file.others.items()
        if _role_of(heading) in (None, "report") and not re.search(_ASIDES, column)
        if column.endswith("answer")
        or 2 * sum(x.cells[column].count(" ") > 1 for x in file.records) > len(file.records)
    ]


def _listed(texts: Any) -> tuple[Grid, int]:
    """Returns a list of texts, or {id: text}, as the table that the same would be in JSON."""
    if not isinstance(texts, Iterable) or isinstance(texts, set | frozenset):  # a set has no order
        raise InputError("they must be a list of texts, {id: text} or a file's path.")
    rows = list(map(list, texts.items())) if isinstance(texts, Mapping) else [[x] for x in texts]
    for number, (*_, text) in enumerate(rows, 1):
        if not isinstance(text, str | list | None) and text == text:  # NaN is a missing text
            raise InputError(f"report {number} must be text, and not {type(text).__name__}.")
    headings = ["id", ""] if isinstance(texts, Mapping) else [""]
    return Grid(headings, enumerate(rows, 1), unit="record"), len(headings) - 1


def _open(path: Path, role: Role, column: str | None, id_column: str | None) -> tuple[Grid, int]:
    """Returns the table, and the position of its reports."""

    def rate(headings: Sequence[str]) -> int:
        has_text = any(_role_of(h) or (column and fold(h) == fold(column)) for h in headings)
        return has_text + any(fold(h) in (*IDS, id_column and fold(id_column)) for h in headings)

    grid = read_grid(path, rate, ("id", "report"))
    found = [column] if column else [h for h in grid.headings if _role_of(h) == role != "report"]
    if role == "report" and not column and set(_PLAIN).isdisjoint(map(fold, grid.headings)):
        found = list(filter(_role_of, grid.headings))  # `label` reads anyone's reports
    if len(found) > 1:
        raise InputError(
            f"the columns {quoting(found)} could each hold the {role}s. "
            f"Name one with --{role}_column."
        )
    if places := locate(grid.headings, {"report": found or _PLAIN}):
        return grid, places["report"]
    if grid.text and not (column or rate(grid.headings)) and (bare := _headless(path, grid.text)):
        return bare, len(bare.headings) - 1
    raise InputError(
        f"no column {column or 'report'!r} (found: {quoting(grid.headings)}). Put a header "
        f"such as id,report on top, or name the column with --{role}_column."
    )


def _headless(path: Path, text: str) -> Grid | None:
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
    if cell is ABSENT or cell is None or cell != cell:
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
            f"parts of one report, name their column with --{role}_column."
        )
    return " ".join(piece + "." * piece[-1].isalnum() for piece in pieces)


def _record(row: Row, others: Iterable[str], role: Role, id_: object) -> Record:
    """Returns a row with its reports as plain text. A reference is never cleaned as a chat."""
    texts = {}
    for name in row.keys() & {"report", *_SECTIONS}:
        text = unicodedata.normalize("NFC", row[name]).replace("\xa0", " ")
        if (role, text.lower()) != ("prediction", "none"):  # a model may well write "none"
            text = or_blank(text)
        if role == "prediction":  # it may echo its prompt
            text = re.sub(r"(?s)\A(?:.*\bUSER:.*)?(?<!PHYSICIAN )ASSISTANT:", "", text)
        texts[name] = text if role == "reference" else without_thoughts(text, f"{role} {id_}")
    is_absent = bool(row["report"]) and not (texts["report"] or or_blank(row["report"]))
    texts = {name: plain_text(without_frame(text)) for name, text in texts.items()}
    return Record(texts.pop("report"), is_absent, texts, {x: row[f":{x}"] for x in others})
