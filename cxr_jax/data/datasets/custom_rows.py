"""Works out what each column of a user's table is, and reads its rows."""

import dataclasses
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cxr_jax.base.console import say, warn
from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import fingerprint
from cxr_jax.data.datasets import custom_context
from cxr_jax.data.datasets.custom_labels import LIST, Boxes, LabelColumns, Labels, are_lists
from cxr_jax.data.datasets.label_cells import is_unknown
from cxr_jax.data.splits import split_name
from cxr_jax.data.study import Order
from cxr_jax.data.tables.cells import or_blank
from cxr_jax.data.tables.formats import ABSENT, Grid, fold, naming, read_grid
from cxr_jax.data.tables.rows import MAX_CELL, Row, listing, locate, quoting, unused, user_rows
from cxr_jax.data.xray.files import IMAGE_COLUMNS
from cxr_jax.findings.names import GROUPS, KNOWN
from cxr_jax.findings.terms import knows
from cxr_jax.text.sections import has_headings


def _numbered(*nouns: str) -> tuple[str, ...]:
    return tuple(f"{noun} {end}" for noun in nouns for end in ("", "id", "number", "no", "num"))


_ACCESSION = _numbered("accession", "acc")
ALIASES = {
    "image": (
        *(*IMAGE_COLUMNS, "path_to_image", "image_name", "image_file_name", "image_index"),
        *("image_id", "img_id", "img", "dicom_id", "sop_instance_uid"),
    ),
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
    "sex": ("gender", "patient_sex", "patient_gender"),
    "age": ("patient_age", "age_years"),
}
_IDS = ("study", "accession", "patient")
_FOR_PEOPLE = ("folder", "note", "reader_note")  # in the review page's download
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
_OF_A_MODEL = {"notice", "stated", "notassessed", "unsupported", "indeterminate"}


@dataclasses.dataclass(kw_only=True, slots=True)
class ImageRow:
    """A row that names an image or an accession number. Its blanks are filled in later."""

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
    personal: tuple[str, ...]  # names and numbers that must not stay in its report
    labels: Labels | None = None  # None if the table has no labels
    boxes: Boxes = dataclasses.field(default_factory=dict)
    indications: tuple[str, ...] = ()  # the cells that say why it was asked for
    order: Order = ()
    unordered: str = ""


def read_rows(table: Path, section: str, names: Sequence[str]) -> list[ImageRow]:
    """Reads a table's rows, with the labels that it has for the findings `names`."""
    with naming(table):
        grid = read_grid(table, _rate_header, ("image", "report"))
        _refuse_model_output(grid.headings, names)
        lines = dict(grid.rows)
        grid = dataclasses.replace(grid, rows=iter(lines.items()))
        places = _places(table, grid, lines.values(), names)
        records = dict(user_rows(table, grid, places, ("image", "report"), _IDS))
        if not records:
            raise InputError("the table has no rows under its header.")
        body = [lines[line] for line in records]
        headings = [h for h in unused(grid.headings, places) if h not in _FOR_PEOPLE]
        others = {heading: _column(body, _place(grid, heading)) for heading in headings}
        labelled = LabelColumns(others, names, has_reports="report" in places)
        locate(grid.headings, {heading: [heading] for heading in labelled.used})  # no repeats
        if "report" not in places and not labelled.names:
            raise InputError(
                f"there is no column 'report', nor one for a finding such as {names[0]!r} "
                f"(found: {quoting(grid.headings)}). Name each column of labels after its finding."
                + _hint(labelled)
            )
        personal = [
            cells for heading, cells in others.items() if _PERSONAL.fullmatch(fold(heading))
        ]
        rows = [
            _row(table, grid.unit, line, cells, [column[index] for column in personal])
            for index, (line, cells) in enumerate(records.items())
        ]
        if labelled.names:
            _add_labels(rows, labelled, grid.unit)
        headed = "impression" in places or any(has_headings(row.report) for row in rows)
        if section != "findings" and "report" in places and not headed:
            raise InputError(
                f"section {section!r} needs an impression column, or reports with headings."
            )
    others = {heading: cells for heading, cells in others.items() if heading not in labelled.used}
    context = _add_context(rows, others)
    _warn_of_unused(table, {h: others[h] for h in others if h not in context}, labelled, places)
    return rows


def _rate_header(cells: Sequence[str]) -> int:
    folded = set(map(fold, cells))
    return sum(not folded.isdisjoint(map(fold, (name, *ALIASES[name]))) for name in ALIASES)


def _refuse_model_output(headings: Sequence[str], names: Sequence[str]) -> None:
    """Refuses what `predict`, a run or the review page wrote, since a model agrees with itself."""
    folded = set(map(fold, headings))
    signs = [
        h
        for h in map(str.strip, headings)
        if fold(h) in _OF_A_MODEL
        or (h.lower().startswith("p_") and (h[2:] in names or knows(h[2:])))
        or (fold(h) == "reference" and folded <= {"id", "report", "reference"})
    ]
    if signs and not folded.isdisjoint({"report", "findings", "finding"}):
        raise InputError(
            f"this is a model's own output (it has the column {signs[0]!r}), which cannot serve as "
            "the truth. Give a table of images with people's labels or reports, such as the "
            "labels.csv that the review page downloads."
        )


def _places(
    table: Path, grid: Grid, body: Iterable[Sequence[Any]], names: Sequence[str]
) -> dict[str, int]:
    """Returns the position of each column of ALIASES that the table has."""
    places = locate(grid.headings, {name: (name, *ALIASES[name]) for name in ALIASES})
    if "accession" in places and "image" in places and _is_image_id(grid.headings[places["image"]]):
        del places["image"]  # an archive's own number for the image, which names no file
    if "image" not in places and "accession" not in places:
        raise InputError(
            "there is no column 'image', nor an 'accession number' to find DICOM files by (found: "
            f"{quoting(grid.headings)}). Name the column of the images' paths or ids 'image'."
        )
    if "section_findings" in places:
        places["report"] = places.pop("section_findings")
    may_list = "report" in places and LIST.fullmatch(fold(grid.headings[places["report"]]))
    if may_list and are_lists(_column(body, places["report"]), names):
        del places["report"]
    for needless in ("accession",) if "image" in places else ("study", "view", "ap_pa"):
        places.pop(needless, None)
    for column, pattern in ("patient", _PATIENT), ("patient name", _PATIENT_NAME):
        found = [h for h in unused(grid.headings, places) if pattern.fullmatch(fold(h))]
        if found and "patient" not in places:
            say(f"{table}: the column {found[0]!r} is taken to name the patient.")
            places[column] = _place(grid, found[0])
    return places


def _is_image_id(heading: str) -> bool:
    return fold(heading).endswith("id")


def _row(table: Path, unit: str, line: int, cells: Row, personal: Sequence[str]) -> ImageRow:
    def cell(name: str) -> str:
        return or_blank(cells.get(name, ""))

    if (split := split_name(cell("split")) if cell("split") else "") is None:
        raise InputError(f"{unit} {line}: split {cell('split')!r} is not train, val or test.")
    study, name = cell("study") or cell("accession"), cell("patient name")
    # The patient's id is written to the run folder, where no name should be.
    words = sorted(re.findall(r"\w+", name.casefold()))
    values = [cell("patient"), name, *map(or_blank, personal)]
    return ImageRow(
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
        personal=tuple(filter(None, [*values, study if re.search(r"\d", study) else ""])),
    )


def _add_labels(rows: Sequence[ImageRow], labelled: LabelColumns, unit: str) -> None:
    """Reads each image's rows together, since it may have one for each reader, finding or box."""
    images: dict[str | int, list[int]] = {}
    for index, row in enumerate(rows):
        name = row.study if row.listed is None else row.listed
        images.setdefault(name or index, []).append(index)
    labelled.refuse_unexplained(images.values())
    for indices in images.values():
        first = rows[indices[0]]
        try:
            first.labels, first.boxes = labelled.read(indices)
        except InputError as error:
            lines = listing([str(rows[index].line) for index in indices])
            raise InputError(f"{unit}{'s' * (len(indices) > 1)} {lines}: {error}") from error
    if labelled.disagreements:
        say(
            f"{rows[0].table}: readers disagree on {labelled.disagreements:,} of {len(images):,} "
            "images. The majority decides, and a tie is unknown."
        )


def _add_context(rows: Sequence[ImageRow], columns: Mapping[str, Sequence[str]]) -> list[str]:
    """Gives each row its indication and its order, and returns the headings that it read."""
    headings = custom_context.context_columns(columns)
    cells = dict.fromkeys(custom_context.COLUMNS, [""] * len(rows))
    cells |= {name: [or_blank(cell) for cell in columns[h]] for name, h in headings.items()}
    orders, problem = custom_context.read_orders(rows[0].table, headings, cells)
    for row, order, *texts in zip(rows, orders, cells["indication"], cells["history"], strict=True):
        row.indications, row.order, row.unordered = tuple(filter(None, texts)), order, problem
    return list(headings.values())


def _warn_of_unused(
    table: Path,
    columns: Mapping[str, Sequence[str]],
    labelled: LabelColumns,
    places: Mapping[str, int],
) -> None:
    # The review page's download has a column for each finding, also where none was marked.
    headings = [h for h in columns if not all(map(is_unknown, columns[h]))]
    # The flag replaces the usual findings, so the hint keeps those that the reports teach.
    taught = [name for name in labelled.asked if "report" in places and knows(name)]
    hint = _hint(labelled, GROUPS if taught == list(KNOWN) else taught)
    if headings:
        warn(f"{table}: these columns are not used: {quoting(headings)}.{hint}")
    elif labelled.spare:
        warn(f"{table}: these labels are not used: {listing(labelled.spare)}.{hint}")


def _hint(labelled: LabelColumns, taught: Sequence[str] = ()) -> str:
    if not labelled.spare:
        return ""
    names = ",".join(dict.fromkeys([*taught, *labelled.names, *labelled.spare[:30]]))
    return f" To learn from those that hold labels, train with --config.data.findings={names}"


def _place(grid: Grid, heading: str) -> int:
    return [each.strip() for each in grid.headings].index(heading)


def _column(body: Iterable[Sequence[Any]], place: int) -> list[str]:
    def text(value: Any) -> str:
        if isinstance(value, list | dict):  # a JSON table's own list of findings or boxes
            return json.dumps(value, ensure_ascii=False)
        if value is ABSENT or value is None or value != value:
            return ""
        cell = str(value).strip()[:MAX_CELL]
        return cell[1:] if cell.startswith(("'-", "'+")) else cell  # as spreadsheets protect -1

    return [text(cells[place]) if place < len(cells) else "" for cells in body]
