"""Works out what each column of a user's table is, and reads its rows."""

import dataclasses
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cxr_jax.base.messages import InputError, say, warn
from cxr_jax.data.context import HISTORY, INDICATION
from cxr_jax.data.datasets.custom.label_cells import is_unknown
from cxr_jax.data.datasets.custom.labels import LIST, Boxes, LabelColumns, Labels, are_lists
from cxr_jax.data.splits import split_name
from cxr_jax.data.study import Order
from cxr_jax.data.tables.cells import or_blank, read_dates
from cxr_jax.data.tables.formats import ABSENT, fold, naming
from cxr_jax.data.tables.rows import Row, listing, locate, open_table, quoting, unused, user_rows
from cxr_jax.data.xray.files import IMAGE_COLUMNS
from cxr_jax.findings.names import GROUPS, KNOWN
from cxr_jax.findings.terms import knows
from cxr_jax.text.sections import has_headings

_NUMBERED = ("", "id", "number", "no", "num")
_ACCESSION = [f"{noun} {end}" for noun in ("accession", "acc") for end in _NUMBERED]
_ALIASES = {
    "image": (
        *(*IMAGE_COLUMNS, "path_to_image", "image_name", "image_file_name", "image_index"),
        *("image_id", "img_id", "img", "dicom_id", "sop_instance_uid"),
    ),
    "report": ("report_text", "findings", "text", "caption", "radiology_report", "final_report"),
    "section_findings": (),
    "impression": ("section_impression", "impressions", "conclusion"),
    "study": (
        *("study_id", *_ACCESSION, "id", "study_number", "study_no", "study_num", "exam_id"),
        *("study_instance_uid", "study_uid", "uid", "report_id"),
    ),
    "accession": _ACCESSION,
    "patient": ("patient_id", "subject", "subject_id", "mrn", "patient_number", "deid_patient_id"),
    "split": ("set", "subset", "partition", "split_name", "data_split", "dataset_split"),
    "view": ("view_position", "projection", "frontal_lateral", "frontal/lateral"),
    "ap/pa": (),
    "sex": ("gender", "patient_sex", "patient_gender"),
    "age": ("patient_age", "age_years"),
    "indication": INDICATION,
    "history": HISTORY,
    "date": ("study_datetime", "study_date", "exam_date", "acquisition_date", "datetime"),
    "time": ("study_time", "exam_time", "acquisition_time"),
    "order": ("patient_report_date_order", "study_order", "visit", "timepoint"),
}
_FOR_PEOPLE = ("folder", "note", "reader_note")  # in the review page's download
_COUNT = re.compile(r"\d{1,4}(\.0)?")  # a longer number is an id, which need not rise with time
# These match folded headings.
_PATIENT = re.compile(
    r".*(patient|subject|person|participant|\bpt)(u?id|identifier|key|code|hash|number|nr)"
    r".{0,8}|.*mrn(hash)?|pid|empi|patid|(patient|nhs|chart|hospital|medicalrecord)(number|num|no)"
)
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
    study: str = ""
    patient: str = ""
    split: str = ""
    report: str = ""
    impression: str = ""
    indication: str = ""
    history: str = ""
    view: str = ""
    sex: str = ""
    age: str = ""
    order: Order = ()
    personal: tuple[str, ...] = ()  # names and numbers that must not stay in its report
    labels: Labels | None = None  # None if the table has no labels
    boxes: Boxes = dataclasses.field(default_factory=dict)


def read_rows(table: Path, section: str, names: Sequence[str], split: str) -> list[ImageRow]:
    """Reads a table's rows, with their labels for `names`. Rows that name no split take `split`."""
    with naming(table):
        grid, places = open_table(table, (), list(_ALIASES), _ALIASES)
        _refuse_model_output(grid.headings, names)
        body = dict(grid.rows)
        _settle_columns(table, places, grid.headings)
        may_list = "report" in places and LIST.fullmatch(fold(grid.headings[places["report"]]))
        if may_list and are_lists(_column(body.values(), places["report"]), names):
            del places["report"]
        grid = dataclasses.replace(grid, rows=iter(body.items()))
        records = dict(user_rows(table, grid, places, ("image", "report"), ("study", "patient")))
        if not records:
            raise InputError("the table has no rows under its header.")
        headings = [heading.strip() for heading in grid.headings]
        others = {
            heading: _column(map(body.__getitem__, records), headings.index(heading))
            for heading in unused(headings, places)
            if heading not in _FOR_PEOPLE
        }
        labelled = LabelColumns(others, names, has_reports="report" in places)
        locate(headings, {heading: [heading] for heading in labelled.used})  # refuses repeats
        if "report" not in places and not labelled.names:
            raise InputError(
                f"there is no column 'report', nor one for a finding such as {names[0]!r} (found: "
                f"{quoting(headings)}). Name each column of labels after its finding."
                + _hint(labelled, has_reports=False)
            )
        rows = list(_rows(table, records, others, split))
        if labelled.names:
            _add_labels(rows, labelled)
    headed = "impression" in places or any(has_headings(row.report) for row in rows)
    if section != "findings" and "report" in places and not headed:
        raise InputError(f"{table}: {section!r} needs an impression column, or headed reports.")
    # The review page's download has a column for each finding, also where none was marked.
    spare = [h for h in others if h not in labelled.used and not all(map(is_unknown, others[h]))]
    if spare or labelled.spare:
        what = "columns" if spare else "labels"
        hint = _hint(labelled, has_reports="report" in places)
        warn(f"{table}: these {what} are not used: {quoting(spare or labelled.spare)}.{hint}")
    return rows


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


def _settle_columns(table: Path, places: dict[str, int], headings: Sequence[str]) -> None:
    """Corrects `places` where a heading's meaning depends on the other headings."""
    if "accession" in places and "image" in places and fold(headings[places["image"]])[-2:] == "id":
        del places["image"]  # an archive's own number for the image, which names no file
    if "image" not in places and "accession" not in places:
        raise InputError(
            "there is no column 'image', nor an 'accession number' to find DICOM files by (found: "
            f"{quoting(headings)}). Name the column of the images' paths or ids 'image'."
        )
    if "image" not in places:  # a row then stands for all the views of its study
        places["study"] = places["accession"]
    for needless in ("accession",) if "image" in places else ("accession", "view", "ap/pa"):
        places.pop(needless, None)
    if "section_findings" in places:
        places["report"] = places.pop("section_findings")
    found = [heading for heading in unused(headings, places) if _PATIENT.fullmatch(fold(heading))]
    if found and "patient" not in places:
        say(f"{table}: the column {found[0]!r} is taken to name the patient.")
        places |= locate(headings, {"patient": found})


def _rows(
    table: Path, records: Mapping[int, Row], others: Mapping[str, Sequence[str]], split: str
) -> Iterator[ImageRow]:
    dates = read_dates([(row.pop("date", ""), row.pop("time", "")) for row in records.values()])
    personal = [cells for heading, cells in others.items() if _PERSONAL.fullmatch(fold(heading))]
    is_dated = any(dates)
    for index, (line, given) in enumerate(records.items()):
        cells: dict[str, Any] = {name: or_blank(cell) for name, cell in given.items()}
        listed, count, position = (cells.pop(name, None) for name in ("image", "order", "ap/pa"))
        row = ImageRow(table=table, line=line, listed=listed, order=dates[index], **cells)
        if (known := split_name(row.split) if row.split else split) is None:
            raise InputError(f"line {line}: split {row.split!r} is not train, val or test.")
        row.split, row.view = known, position or row.view
        if not is_dated and count and _COUNT.fullmatch(count):
            row.order = (float(count),)
        own = [row.patient, row.study if re.search(r"\d", row.study) else ""]
        row.personal = tuple(filter(None, own + [or_blank(column[index]) for column in personal]))
        yield row


def _add_labels(rows: Sequence[ImageRow], labelled: LabelColumns) -> None:
    """Reads each image's rows together, since it may have one for each reader, finding or box."""
    images: dict[str | int, list[int]] = {}
    for index, row in enumerate(rows):
        name = row.study if row.listed is None else row.listed
        images.setdefault(name or index, []).append(index)
    labelled.refuse_unexplained(images.values())
    for indices in images.values():
        first, lines = rows[indices[0]], [str(rows[index].line) for index in indices]
        with naming("line" + "s" * (len(indices) > 1) + " " + listing(lines)):
            first.labels, first.boxes = labelled.read(indices)
    if labelled.disagreements:
        say(
            f"{rows[0].table}: readers disagree on {labelled.disagreements:,} of {len(images):,} "
            "images. The majority decides, and a tie is unknown."
        )


def _hint(labelled: LabelColumns, has_reports: bool) -> str:
    """Returns the flag that would read the spare labels, and keep what the reports teach."""
    taught = tuple(name for name in labelled.asked if has_reports and knows(name))
    names = [*(GROUPS if taught == KNOWN else taught), *labelled.names, *labelled.spare[:30]]
    flag = "--config.data.findings=" + ",".join(dict.fromkeys(names))
    return f" To learn from those that hold labels, train with {flag}" if labelled.spare else ""


def _column(body: Iterable[Sequence[Any]], place: int) -> list[str]:
    def text(value: Any) -> str:
        if isinstance(value, list | dict):  # a JSON table's own list of findings or boxes
            return json.dumps(value, ensure_ascii=False)
        if value is ABSENT or value is None or value != value:
            return ""
        cell = str(value).strip()
        return cell[1:] if cell.startswith(("'-", "'+")) else cell  # as spreadsheets protect -1

    return [text(cells[place]) if place < len(cells) else "" for cells in body]
