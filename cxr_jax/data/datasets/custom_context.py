"""Reads the indication and the order of each row of a user's table.

Most runs use neither, so nothing here refuses a table or warns of one.
"""

import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from cxr_jax.base.errors import InputError
from cxr_jax.data.datasets.dates import read_dates
from cxr_jax.data.study import Order
from cxr_jax.data.tables.formats import fold
from cxr_jax.data.xray.header import Header

_EXAMS = ("study", "exam", "examination", "acquisition", "scan", "image", "")
COLUMNS = {
    "indication": (
        *("indication", "indications", "clinical_indication", "section_indication", "reason"),
        *("reason_for_exam", "reason_for_examination", "reason_for_study", "exam_reason"),
        *("clinical_information", "clinical_details", "section_clinical_history"),
    ),
    "history": ("clinical_history", "history", "section_history"),
    "date": (*(f"{exam} {end}" for exam in _EXAMS for end in ("datetime", "date")), "date_of_exam"),
    "time": tuple(f"{exam} time" for exam in _EXAMS),
    "order": ("patient_report_date_order", "study_order", "order", "visit", "timepoint"),
}
_COUNT = re.compile(r"\d{1,4}(\.0)?")  # a longer number is an id, which need not rise with time


def context_columns(headings: Iterable[str]) -> dict[str, str]:
    """Returns the heading of each of COLUMNS that is among these."""
    folded = {fold(heading): heading for heading in headings}
    found = {
        name: [folded[key] for key in map(fold, spellings) if key in folded]
        for name, spellings in COLUMNS.items()
    }
    return {name: own[0] for name, own in found.items() if own}


def read_orders(
    table: Path, headings: Mapping[str, str], cells: Mapping[str, Sequence[str]]
) -> tuple[list[Order], str]:
    """Returns each row's order, by date or else by number, and why any row has none."""
    problem = f"{table}: has no column such as study_date or study_order"
    if "order" in headings:
        problem = f"{table}: the column {headings['order']!r} has no count such as 1, 2 or 3"
    if "date" in headings:
        problem = f"{table}: the column {headings['date']!r} has no date that can be read"
        try:
            if any(orders := read_dates(cells["date"], cells["time"])):
                return orders, problem
        except InputError as error:
            problem = f"{table}: the column {headings['date']!r} is not used, since {error}"
        problem += "; write dates as 2024-01-31"
    return [(float(c),) if _COUNT.fullmatch(c) else () for c in cells["order"]], problem


def header_orders(headers: Mapping[Path, Header]) -> dict[Path, Order]:
    """Returns the files' orders, unless all have one date, which an anonymiser may have set."""
    dates = [header.study_date for header in headers.values()]
    if len(set(dates) - {""}) > 1:
        with contextlib.suppress(InputError):
            times = [header.study_time.ljust(6, "0") for header in headers.values()]
            return dict(zip(headers, read_dates(dates, times), strict=True))
    return {}
