"""Decides which prediction belongs to which reference, and refuses where that is in doubt."""

import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from cxr_jax.base.console import warn
from cxr_jax.base.errors import InputError
from cxr_jax.data.datasets.iu_xray_ids import study_number
from cxr_jax.data.tables.cells import id_key, restore_id
from cxr_jax.data.tables.formats import fold
from cxr_jax.data.tables.rows import Row, listing, quoting
from cxr_jax.data.tables.text_files import naming
from cxr_jax.evaluation import columns
from cxr_jax.evaluation.report_files import Reports, cell_key

Rows = dict[str, Row]


class IdColumns(NamedTuple):
    """The heading in each file, or None if it has no ids."""

    predictions: str | None
    references: str | None


def study_key(id_: str) -> str:
    """Equal for the spellings of one study's id, such as CXR38_IM-1911, 038 and 38."""
    return id_key(re.sub(r"^s(?=\d{8}$)", "", study_number(id_)))  # MIMIC-CXR's s50414267


def join(ids: Iterable[str], references: Collection[str]) -> dict[str, str]:
    """For each id, the reference with that id, or else the only one that is spelt like it."""
    by_key: dict[str, list[str]] = {}
    for id_ in references:
        by_key.setdefault(study_key(id_), []).append(id_)
    claimed: dict[str, str] = {}
    for id_ in ids:
        found = [id_] if id_ in references else by_key.get(study_key(id_), [])
        if len(found) > 1:
            raise InputError(f"{id_} could mean any of the references {listing(found)}")
        if found and claimed.setdefault(found[0], id_) != id_:
            raise InputError(f"repeated ids: {claimed[found[0]]} and {id_} are one study")
    return {id_: reference for reference, id_ in claimed.items()}


def choose_ids(predictions: Reports, references: Reports) -> IdColumns:
    """Columns that name studies come before those that only count rows, and all must agree."""
    ours, theirs = _possible_ids(predictions), _possible_ids(references)
    tiers: list[dict[IdColumns, dict[int, int]]] = [{}, {}, {}]
    for (one, ids), (other, other_ids) in itertools.product(ours.items(), theirs.items()):
        place = {id_: row for row, id_ in enumerate(other_ids)}
        pairs = {row: place[id_] for row, id_ in enumerate(ids) if id_ in place}
        counters = _counts_rows(ids) + _counts_rows(other_ids)
        is_same = fold(one) == fold(other)
        # Any two columns of small numbers overlap, so these need a heading that vouches for them.
        are_known = is_same or (one in predictions.ids and other in references.ids)
        if 2 * len(pairs) > len(ids) and (are_known or not any(map(str.isdecimal, ids))):
            tier = 0 if is_same and counters < 2 else 2 if counters else 1
            tiers[tier][IdColumns(one, other)] = pairs
    if not any(tiers):
        return IdColumns(*(next(iter(file.ids), None) for file in (predictions, references)))
    (best, pairs), *rivals = next(filter(None, tiers)).items()
    for rival, other_pairs in rivals:
        if any(other_pairs.get(row, partner) != partner for row, partner in pairs.items()):
            raise InputError(
                f"{predictions.path} and {references.path}: the columns {_named(best)} pair the "
                f"reports in one way, and {_named(rival)} in another; choose with --id_column"
            )
    return best


def by_id(file: Reports, heading: str | None) -> Rows:
    if heading is None or file.ids[:1] == [heading]:
        return file.rows
    with naming(file.path):
        return dict(zip(map(restore_id, file.cells(heading)), file.rows.values(), strict=True))


def by_position(predictions: Reports, references: Reports, test: Collection[str]) -> Rows:
    """Each prediction, under the id of the reference in its place, or in that of `test`."""
    files = predictions, references
    if all(file.unused or file.ids for file in files):
        file = references if predictions.ids else predictions  # its ids may go unrecognised
        raise InputError(
            f"{file.path}: no column 'id' (found: {quoting(file.headings)}); name it with "
            "--id_column, or remove the other columns to pair the reports by position"
        )
    choices = (
        (predictions.rows, references.rows),
        (predictions.rows, test),
        (_filled(predictions), _filled(references)),
    )
    for ours, theirs in choices:
        if len(ours) == len(theirs):
            warn(f"with no ids to join on, {len(ours):,} reports are paired by position")
            return dict(zip(theirs, ours.values(), strict=True))
    raise InputError(
        f"{predictions.path} has {len(predictions.rows):,} reports and {references.path} has "
        f"{len(test or references.rows):,}{' to test on' if test else ''}; with no ids they are "
        "paired by position, so the counts must agree (a title or a note counts as a report)"
    )


def check_pairs(
    predictions: Reports, references: Reports, ids: IdColumns, pairs: Sequence[tuple[Row, Row]]
) -> None:
    """Numbers that only count rows prove nothing, so other columns must not say otherwise."""
    files = zip((predictions, references), ids, strict=True)
    if predictions.ids_are_chosen or references.ids_are_chosen:
        return
    if not any(name and _counts_rows(_keys(file, name)) for file, name in files):
        return
    shared = set(map(fold, references.unused))
    for heading in predictions.unused:
        if fold(heading) in shared and _names_things(heading):
            cells = [[study_key(row[cell_key(heading)]) for row in pair] for pair in pairs]
            if differing := sum(bool(one and other) and one != other for one, other in cells):
                raise InputError(
                    f"{predictions.path} and {references.path}: paired by {_named(ids)}, "
                    f"{differing:,} of {len(pairs):,} reports differ in {heading!r}; name the "
                    "column that identifies a study with --id_column"
                )


def _possible_ids(file: Reports) -> dict[str, list[str]]:
    """Each column that could name the studies, with their keys."""
    found = {heading: _keys(file, heading) for heading in file.ids}
    if not file.ids_are_chosen and all(map(_counts_rows, found.values())):
        for heading in file.unused:
            keys = _keys(file, heading)
            is_name = not any(" " in key or re.fullmatch(r"[\d.e+-]*", key) for key in keys)
            if _names_things(heading) or is_name:
                found.setdefault(heading, keys)
    # Two images of one study in IU X-Ray have one key, and `join` tells them apart.
    return {h: keys for h, keys in found.items() if all(keys) and _are_distinct(file.cells(h))}


def _keys(file: Reports, heading: str) -> list[str]:
    return list(map(study_key, file.rows if file.ids[:1] == [heading] else file.cells(heading)))


def _are_distinct(cells: Sequence[str]) -> bool:
    return len(set(cells)) == len(cells)


def _names_things(heading: str) -> bool:
    if fold(heading) == "id":  # it is passed over only in COCO's files, where it numbers captions
        return False
    known = fold(heading) in map(fold, (*columns.IDS, *columns.PATIENTS))
    return known or bool(re.search(r"(id|number|key|path|file(name)?)$|^image$", fold(heading)))


def _counts_rows(keys: Sequence[str]) -> bool:
    return any(all(key == str(n) for n, key in enumerate(keys, start)) for start in (0, 1))


def _named(ids: IdColumns) -> str:
    return " and ".join(dict.fromkeys(map(repr, ids)))


def _filled(file: Reports) -> Rows:
    """Without the empty lines, which may be spacing and not empty reports."""
    return {id_: row for id_, row in file.rows.items() if row["report"] or file.ids}
