"""Decides which prediction belongs to which reference, and refuses where that is in doubt."""

import itertools
import re
from collections.abc import Callable, Collection, Sequence

from cxr_jax.base.console import warn
from cxr_jax.base.errors import InputError
from cxr_jax.data.tables.cells import id_key, restore_id, study_number
from cxr_jax.data.tables.formats import fold
from cxr_jax.data.tables.rows import Row, listing, quoting
from cxr_jax.evaluation.report_files import IDS, PATIENTS, Reports, check_id_column, role_of

ById = dict[str, Row]

_FILE = re.compile(r"(path|file(name)?|^image(name)?)$")


def study_key(id_: str) -> str:
    """Returns one key for all spellings of a study's id, such as CXR38_IM-1911, 038 and 38."""
    return id_key(re.sub(r"^s(?=\d{8}$)", "", study_number(id_)))  # MIMIC-CXR's s50414267


def pair(
    ours: Reports, theirs: Reports, id_column: str | None, is_tested: Callable[[str], bool]
) -> tuple[ById, ById]:
    """Returns the references by id, and each prediction under its reference's id or its own."""
    check_id_column(id_column, ours, theirs)
    if ours.shares_file(theirs) and ours.column == theirs.column:
        other = "reference" if role_of(ours.column) == "prediction" else "prediction"
        raise InputError(
            f"{ours.name}: the column {ours.column!r} would be scored against itself; name "
            f"another with --{other}_column (found: {quoting(ours.others)})"
        )
    own, other = ours.id_column, theirs.id_column
    if not (id_column or ours.shares_file(theirs)):
        own, other = next(iter(_shared_ids(ours, theirs)), (own, other))
    for file, heading in (ours, own), (theirs, other):
        if file.column or file.is_delimited:
            file.say_columns(heading)
    if ours.shares_file(theirs):
        return theirs.rows, ours.rows
    rows = _by_id(theirs, other)
    if own and other:
        written = _join(_by_id(ours, own), rows, ours.name)
    else:
        written = _by_position(ours, theirs, list(filter(is_tested, rows)) if other else [])
    if own and other and not id_column:
        by_count = _counts_rows(_keys(ours, own)) or _counts_rows(_keys(theirs, other))
        _check_other_ids(ours, theirs, list(written), list(rows), by_count)
    return rows, written


def _shared_ids(ours: Reports, theirs: Reports) -> list[tuple[str, str]]:
    """Returns the pairs of columns that have ids in common. Those that count rows come last."""
    found = []
    for a, b in itertools.product(filter(_is_name, ours.others), filter(_is_name, theirs.others)):
        keys, others = _keys(ours, a), _keys(theirs, b)
        are_ids = {fold(a), fold(b)} <= set(map(fold, IDS))
        are_alike = fold(a) == fold(b) or all(_FILE.search(fold(h)) for h in (a, b))
        cells = ours.others[a], theirs.others[b]
        are_distinct = all(all(each) and len(set(each)) == len(each) for each in cells)
        if (are_ids or are_alike) and are_distinct and not set(keys).isdisjoint(others):
            found.append(
                (_counts_rows(keys) or _counts_rows(others), not are_ids, not are_alike, a, b)
            )
    return [(a, b) for *_, a, b in sorted(found)]


def _check_other_ids(
    ours: Reports, theirs: Reports, written: Sequence[str], ids: Sequence[str], by_count: bool
) -> None:
    """Refuses a pairing that other columns contradict. Row numbers prove nothing by themselves."""
    place = {id_: row for row, id_ in enumerate(ids)}
    for a, b in itertools.product(ours.others, theirs.others):
        if fold(a) != fold(b):
            continue
        keys, others = _keys(ours, a), _keys(theirs, b)
        pairs = [(x, others[place[k]]) for k, x in zip(written, keys, strict=True) if k in place]
        differing = sum(bool(one and other) and one != other for one, other in pairs)
        is_reordered = len(set(keys) & set(others)) == len(keys) and not _counts_rows(keys)
        if differing and (is_reordered or (by_count and _is_name(a))):
            raise InputError(
                f"{ours.name} and {theirs.name}: {differing:,} of {len(pairs):,} pairs of reports "
                f"differ in {a!r}; name the column that identifies a study with --id_column"
            )


def _is_name(heading: str) -> bool:
    """Returns whether a column of this heading names a study, a patient or a file."""
    is_known = fold(heading) in map(fold, (*IDS, *PATIENTS))
    return is_known or bool(re.search(rf"(id|number|key)$|{_FILE.pattern}", fold(heading)))


def _keys(file: Reports, heading: str) -> list[str]:
    return list(map(study_key, file.rows if heading == file.id_column else file.others[heading]))


def _counts_rows(keys: Sequence[str]) -> bool:
    return any(all(key == str(n) for n, key in enumerate(keys, start)) for start in (0, 1))


def _by_id(file: Reports, heading: str | None) -> ById:
    if heading in (None, file.id_column):
        return file.rows
    return dict(zip(map(restore_id, file.others[heading]), file.rows.values(), strict=True))


def _join(predictions: ById, references: Collection[str], file: str) -> ById:
    """Files each prediction under the reference with its id, or the only one spelt like it."""
    by_key: dict[str, list[str]] = {}
    for id_ in references:
        by_key.setdefault(study_key(id_), []).append(id_)
    claimed: dict[str, str] = {}
    for id_ in predictions:
        found = [id_] if id_ in references else by_key.get(study_key(id_), [id_])
        if len(found) > 1:
            raise InputError(f"{file}: {id_} could mean any of the references {listing(found)}")
        if claimed.setdefault(found[0], id_) != id_:
            raise InputError(f"{file}: repeated ids: {claimed[found[0]]} and {id_} are one study")
    return {reference: predictions[id_] for reference, id_ in claimed.items()}


def _by_position(ours: Reports, theirs: Reports, test: Collection[str]) -> ById:
    """Files each prediction under the id of the reference in its place, or in that of `test`."""
    if ours.others and theirs.others:
        file = theirs if ours.id_column else ours  # its ids may go unrecognised
        raise InputError(
            f"{file.name}: no column 'id' (found: {quoting(file.others)}); name it with "
            "--id_column, or remove the other columns to pair the reports by position"
        )
    # Empty lines may be spacing, and not empty reports.
    filled = [
        {
            id_: row
            for id_, row in file.rows.items()
            if row["report"] or "id" in row or not file.is_delimited
        }
        for file in (ours, theirs)
    ]
    for written, ids in (ours.rows, theirs.rows), (ours.rows, test), filled:
        if len(written) == len(ids):
            if ours.column or ours.is_delimited or ours.id_column or theirs.id_column:
                warn(f"there are no ids to join on, so {len(ids):,} reports are paired by position")
            return dict(zip(ids, written.values(), strict=True))
    raise InputError(
        f"the counts of {ours.name} ({len(ours.rows):,}) and {theirs.name} "
        f"({len(test or theirs.rows):,}) differ. With no ids, reports are paired by position, so "
        "give ids or as many of each. A title or a note counts as a report."
    )
