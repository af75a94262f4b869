"""Works out what each column of a user's table is, and reads its rows."""

import dataclasses
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cxr_jax.base.console import say, warn
from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import fingerprint
from cxr_jax.data.datasets.custom_context import COLUMNS, context_columns, read_orders
from cxr_jax.data.datasets.label_columns import LabelColumns, are_lists, is_unknown, lists_findings
from cxr_jax.data.splits import split_name
from cxr_jax.data.study import Order
from cxr_jax.data.tables.cells import or_blank
from cxr_jax.data.tables.formats import ABSENT, Grid, fold
from cxr_jax.data.tables.rows import (
    MAX_CELL,
    listing,
    locate,
    open_table,
    quoting,
    unused,
    user_rows,
)
from cxr_jax.data.tables.text_files import naming
from cxr_jax.data.xray.files import IMAGE_COLUMNS
from cxr_jax.findings.labeler import knows
from cxr_jax.findings.names import GROUPS, KNOWN
from cxr_jax.text.sections import has_headings


def _numbered(*nouns: str) -> tuple[str, ...]:
    return tuple(f"{noun} {end}" for noun in nouns for end in ("", "id", "number", "no", "num"))


_ACCESSION = _numbered("accession", "acc")
ALIASES = {
    "image": (*IMAGE_COLUMNS, "path_to_image", "image_name", "image_file_name", "image_index"),
    "report": (
        *("report_text", "findings", "text", "caption", "section_findings"),
        *("radiology_report", "final_report", "full_report", "report_body"),
    ),
    "study": (
        *("study_id", *_ACCESSION, "id", *_numbered("study"), "exam_id", "study_instance_uid"),
        *("study_uid", "uid", "report_id"),
    ),
    "accession": _ACCESSION,
    "patient": (
        *("patient_id", "subject", "subject_id", "mrn", *_numbered("patient", "subject", "pat")),
        *("deid_patient_id", "patient_mrn", "medical_record_number", "hospital_number"),
    ),
    "split": ("set", "subset", "partition", "split_name", "data_split", "dataset_split"),
    "view": ("view_position", "projection", "frontal_lateral", "frontal/lateral"),
    "ap_pa": ("ap/pa",),
    "impression": ("section_impression", "impressions", "conclusion"),
    "section_findings": (),
    "folder": (),  # in the review page's marks, for people to read
    "sex": ("gender", "patient_sex", "patient_gender"),
    "age": ("patient_age", "age_years"),
}
_IDS = ("study", "accession", "patient")
# These patterns match folded headings.
_PATIENT = re.compile(
    r".*(patient|subject|person|participant|\bpt)(u?id|identifier|key|code|hash|number|nr)"
    r".{0,8}|.*mrn(hash)?|pid|empi|(nhs|chart)(number|no)"
)
_PATIENT_NAME = re.compile(r"(patient'?s?|pt|full)name")
_PERSONAL = re.compile(
    r"((patient'?s?|pt|full|first|last|middle|given|family|sur|fore)?name)|dob|.*birth.*|ssn"
    r"|.*(phone|email|mrn).*|.*(physician|radiologist|doctor|provider|reader|signedby)(name)?"
)
MAX_ROWS_OF_STUDY = 6  # where a column is taken for the study by its cells alone


@dataclasses.dataclass(kw_only=True, slots=True)
class Row:
    """An image, or an accession number. What the table leaves blank is filled in later."""

    table: Path
    line: int
    listed: str | None  # the image's cell; None if there is no such column
    image: Path | None = None
    study: str
    patient: str
    split: str
    report: str
    impression: str
    view: str
    sex: str
    age: str
    labels: Mapping[str, bool] | None  # None if the table has no labels
    boxes: Mapping[str, str]
    personal: tuple[str, ...]  # names and numbers that must not stay in its report
    indications: tuple[str, ...] = ()  # the cells that say why it was asked for
    order: Order = ()
    unordered: str = ""


def read_rows(table: Path, section: str, names: Sequence[str]) -> list[Row]:
    """`names` are the findings whose labels are wanted."""
    with naming(table):
        grid, _ = open_table(table, (), [*ALIASES, *names], ALIASES)
        lines = list(grid.rows)
        grid = dataclasses.replace(grid, rows=iter(lines))
        body = [cells for _, cells in lines if cells != grid.headings]
        places = _places(table, grid, body, names)
        if not body and "image" in places and "report" not in places:
            raise InputError("has no rows under its header")
        others = {heading: _place(grid, heading) for heading in unused(grid.headings, places)}
        columns = {h: Counter(filter(None, _column(body, place))) for h, place in others.items()}
        labelled = LabelColumns.find(columns, names, "report" in places)
        _check_columns(grid, places, labelled, names)
        locate(grid.headings, {heading: [heading] for heading in labelled.headings})  # no repeats

        personal = [heading for heading in others if _PERSONAL.fullmatch(fold(heading))]
        # A space keeps these apart from the names in ALIASES.
        extra = {f" {heading}": others[heading] for heading in (*labelled.headings, *personal)}
        shared: dict[Any, dict[str, bool]] = {}  # rows with the same labels share them
        rows = []
        for line, cells in user_rows(table, grid, places | extra, ("image", "report"), _IDS):
            own = {name[1:]: cells.pop(name) for name in extra}
            try:
                row = _row(table, line, cells, own, labelled, personal)
            except InputError as error:
                raise InputError(f"{grid.unit} {line}: {error}") from error
            if row.labels is not None:
                row.labels = shared.setdefault(tuple(row.labels.items()), dict(row.labels))
            rows.append(row)

    context = context_columns(h for h in others if h not in labelled.headings)
    _add_context(rows, context, others, dict(lines))
    # The review page's marks have a column for each finding, also where none was marked.
    marked = [h for h in others if not columns[h] or not all(map(is_unknown, columns[h]))]
    # The flag replaces the usual findings, so the hint keeps those that the reports teach.
    taught = [name for name in names if "report" in places and knows(name)]
    taught = list(GROUPS) if taught == list(KNOWN) else taught
    used = {*labelled.headings, *context.values()}
    _name_unused(table, [h for h in marked if h not in used], labelled, taught)
    lacks_impression = "report" in places and "impression" not in places
    if section != "findings" and lacks_impression and not any(has_headings(r.report) for r in rows):
        raise InputError(
            f"{table}: section {section!r} needs an impression column, or reports with headings"
        )
    return rows


def _add_context(
    rows: Sequence[Row],
    headings: Mapping[str, str],
    places: Mapping[str, int],
    lines: Mapping[int, Sequence[Any]],
) -> None:
    if not rows:
        return
    body, cells = [lines[row.line] for row in rows], dict.fromkeys(COLUMNS, [""] * len(rows))
    for name, heading in headings.items():
        cells[name] = [or_blank(cell[:MAX_CELL]) for cell in _column(body, places[heading])]
    orders, problem = read_orders(rows[0].table, headings, cells)
    for row, order, *texts in zip(rows, orders, cells["indication"], cells["history"], strict=True):
        row.indications, row.order, row.unordered = tuple(filter(None, texts)), order, problem


def _places(
    table: Path, grid: Grid, body: Sequence[Sequence[Any]], names: Sequence[str]
) -> dict[str, int]:
    """The position of each column of ALIASES that the table has."""
    places = locate(grid.headings, {name: (name, *ALIASES[name]) for name in ALIASES})
    if "section_findings" in places:
        places["report"] = places.pop("section_findings")
    elif "report" in places and lists_findings(grid.headings[places["report"]]):
        cells = Counter(filter(None, _column(body, places["report"])))
        if are_lists(cells, names):
            del places["report"]
    for needless in ("accession",) if "image" in places else ("study", "view", "ap_pa"):
        places.pop(needless, None)

    def guess(column: str, headings: Sequence[str]) -> None:
        if headings:
            say(f"{table}: the column {headings[0]!r} is taken to name the {column.split()[0]}")
            places[column] = _place(grid, headings[0])

    for column, pattern in ("patient", _PATIENT), ("patient name", _PATIENT_NAME):
        if "patient" not in places:
            guess(column, [h for h in unused(grid.headings, places) if pattern.fullmatch(fold(h))])
    if "study" not in places and {"image", "report"} <= places.keys():
        same = [_column(body, places[name]) for name in ("report", "patient") if name in places]
        others = unused(grid.headings, places)
        guess("study", [h for h in others if _joins_views(_column(body, _place(grid, h)), same)])
    return places


def _joins_views(keys: Sequence[str], same: Sequence[Sequence[str]]) -> bool:
    """Whether a column's ids put the rows in small groups, each with one report and patient."""
    sizes = Counter(filter(None, keys))
    if sum(size > 1 for size in sizes.values()) < 3 or max(sizes.values()) > MAX_ROWS_OF_STUDY:
        return False
    if any(" " in key or not re.search(r"\d", key) for key in sizes):
        return False
    pairs = [{pair for pair in zip(keys, cells, strict=True) if all(pair)} for cells in same]
    varied = len({report for _, report in pairs[0]}) > 1
    return varied and all(len(each) == len(dict(each)) for each in pairs)


def _check_columns(
    grid: Grid, places: Mapping[str, int], labelled: LabelColumns, names: Sequence[str]
) -> None:
    found = f"(found: {quoting(grid.headings)})"
    if "report" not in places and not labelled.names:
        raise InputError(
            f"no column 'report', nor one for a finding such as {names[0]!r} {found}"
            + _hint(labelled)
        )
    if "image" not in places and "accession" not in places:
        raise InputError(
            f"no column 'image', nor an 'accession number' to find DICOM files by {found}"
        )


def _name_unused(
    table: Path, headings: Sequence[str], labelled: LabelColumns, taught: Sequence[str]
) -> None:
    hint = _hint(labelled, taught)
    if headings:
        warn(f"{table}: columns that are not used: {quoting(headings)}{hint}")
    elif labelled.spare:
        warn(f"{table}: labels that are not used: {listing(labelled.spare)}{hint}")


def _hint(labelled: LabelColumns, taught: Sequence[str] = ()) -> str:
    if not labelled.spare:
        return ""
    names = ",".join(dict.fromkeys([*taught, *labelled.names, *labelled.spare[:30]]))
    return f". To learn from those that hold labels, train with --config.data.findings={names}"


def _row(
    table: Path,
    line: int,
    cells: Mapping[str, str],
    others: Mapping[str, str],
    labelled: LabelColumns,
    personal: Sequence[str],
) -> Row:
    def cell(name: str) -> str:
        return or_blank(cells.get(name, ""))

    if (split := split_name(cell("split")) if cell("split") else "") is None:
        raise InputError(f"split {cell('split')!r} is not train, val or test")
    study, name = cell("study") or cell("accession"), cell("patient name")
    # The patient's id is written to the run folder, where no name should be.
    words = sorted(re.findall(r"\w+", name.casefold()))
    values = [cell("patient"), name, *(or_blank(others[heading]) for heading in personal)]
    return Row(
        table=table,
        line=line,
        listed=cell("image") if "image" in cells else None,
        study=study,
        patient=f"named {fingerprint(words)}" if name else cell("patient"),
        split=split,
        report=cell("report"),
        impression=cell("impression"),
        view=cell("ap_pa") or cell("view"),
        sex=cell("sex"),
        age=cell("age"),
        labels=labelled.labels(others) if labelled.names else None,
        boxes=labelled.box_cells(others),
        personal=tuple(filter(None, [*values, study if re.search(r"\d", study) else ""])),
    )


def _place(grid: Grid, heading: str) -> int:
    return [each.strip() for each in grid.headings].index(heading)


def _column(body: Sequence[Sequence[Any]], place: int) -> list[str]:
    values = (cells[place] if place < len(cells) else ABSENT for cells in body)
    return ["" if v is ABSENT or v is None or v != v else str(v).strip() for v in values]
