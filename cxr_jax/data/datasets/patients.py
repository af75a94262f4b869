"""Finds the patient of each row of a user's table, so that nobody lands on both sides of a split.

The table's own column comes first, then a DICOM file's header, then the image's path.
"""

import contextlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from cxr_jax.base.console import progress, say, warn
from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import fingerprint
from cxr_jax.data.datasets.custom_rows import Row
from cxr_jax.data.splits import patient_key
from cxr_jax.data.xray.header import Header, read_header

_PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
_PLACEHOLDER = re.compile(r"(anon[a-z]*|unknown|none|null|removed|patient|id|x+|0*)\W*", re.I)
# The pattern of a path, and how that source's own reader spells its patient.
_IN_PATH = (
    (
        r".*(?<![a-z\d])((?:patient|subject|person|subj?|pat|pt|mrn|pid)(?:[-_ ][a-z]{0,3})?\d+)",
        "{}",
    ),
    (r"(?:.*/)?(p\d+)[/_]", "{}"),  # as in MIMIC-CXR
    (r"(?:.*/)?(?=\d{8}_\d{3}\.)0*(\d+)", "nih-{}"),
    (r"(?:.*/)?(?:cxr)?(\d+)(?:_1)?_IM-\d", "CXR{}"),
)
# Folders with no telling name are patients if they are many and small, unlike batches or classes.
FEWEST_FOLDERS = 6
MOST_ROWS_OF_FOLDER = 12  # on average


def read_headers(files: Sequence[Path]) -> dict[Path, Header]:
    """Of those that may be DICOM. A file that cannot be read is reported with its pixels."""
    headers = {}
    candidates = [file for file in files if file.suffix.lower() not in _PICTURES]
    for file in progress(candidates, "reading headers", delay=2):
        with contextlib.suppress(InputError):
            headers[file] = read_header(file)
    return headers


def fill_patients(rows: Sequence[Row], headers: Mapping[Path, Header]) -> None:
    """Gives each row its patient where that can be told, and each patient one spelling."""
    table = rows[0].table
    named = {row.study for row in rows if row.patient} - {""}
    blank = [row for row in rows if not row.patient and row.study not in named]
    for origin, find in (
        ("DICOM headers", lambda row: _in_header(headers.get(row.image))),
        ("paths", lambda row: _in_path(row.listed or "")),
    ):
        found = [(row, patient) for row in blank if (patient := find(row))]
        # An anonymiser gives everyone one id, and a home folder is in every path.
        if len({patient for _, patient in found}) > 1 or len(found) < len(rows):
            for row, patient in found:
                row.patient = patient
            if found:
                say(f"{table}: the patients of {len(found):,} rows are taken from their {origin}")
        blank = [row for row in blank if not row.patient]
    if len(blank) == len(rows):
        if _fill_from_folders(rows):
            say(f"{table}: has no patient column, so images are grouped by how their paths begin")
        else:
            say(f"{table}: has no patient column, so each study counts as a patient of its own")
    elif blank and _fill_from_above(rows, blank):
        say(f"{table}: names each patient once, so a blank cell is read as the patient above it")
    elif blank:
        warn(
            f"{table}: {len(blank):,} rows name no patient, such as line {blank[0].line}, so each "
            "of their studies counts as a patient of its own"
        )
    spellings: dict[str, str] = {}
    for row in rows:
        if not (row.patient or row.study) and row.image and row.image in headers:
            uid = headers[row.image].study_uid  # which at least keeps a study's views together
            row.patient = uid and f"of study {uid}"
        if row.patient:
            row.patient = spellings.setdefault(patient_key(row.patient), row.patient)


def _in_header(header: Header | None) -> str:
    return "" if header is None or _PLACEHOLDER.fullmatch(header.patient) else header.patient


def _in_path(cell: str) -> str:
    for pattern, spelling in _IN_PATH:
        if match := re.match(pattern, cell.replace("\\", "/"), re.IGNORECASE):
            return spelling.format(match[1])
    return ""


def _fill_from_above(rows: Sequence[Row], blank: Sequence[Row]) -> bool:
    """Merged cells and pivot tables name a patient on the first of their rows alone."""
    named = [row for row in rows if row.patient]
    if not rows[0].patient or len({row.patient for row in named}) < len(named):
        return False
    pairs, above, wanted = [], rows[0], set(map(id, blank))
    for row in rows:
        if row.patient:
            above = row
        elif id(row) in wanted:
            pairs.append((row, above))
    if any(row.split not in ("", first.split) for row, first in pairs):
        return False
    for row, first in pairs:
        row.patient = first.patient
    return True


def _fill_from_folders(rows: Sequence[Row]) -> bool:
    """For `8812/2019/a.png` or `8812_a.png`. To join too many rows costs less than a leak."""
    paths = [
        re.sub(r"_[^/]*$", "", (row.listed or "").replace("\\", "/")).split("/") for row in rows
    ]
    for depth in range(1, max(map(len, paths)) + 1):
        groups: dict[str, list[Row]] = {}
        for path, row in zip(paths, rows, strict=True):
            groups.setdefault("/".join(path[:depth]), []).append(row)
        if len(groups) >= max(FEWEST_FOLDERS, len(rows) / MOST_ROWS_OF_FOLDER):
            break
    else:
        return False
    folders = {(row.study, name) for name, group in groups.items() for row in group if row.study}
    if (
        all(len({row.study or row.listed for row in group}) == 1 for group in groups.values())
        or any(len({row.split for row in group} - {""}) > 1 for group in groups.values())
        or len(folders) > len(dict(folders))
    ):
        return False  # they join no studies, or the table itself says that they are no patients
    for name, group in groups.items():
        for row in group:
            row.patient = f"of folder {fingerprint(name)}"  # a folder may bear a name
    return True
