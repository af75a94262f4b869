"""Pairs predictions with references, chooses what to score, and refuses where that is in doubt."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from cxr_jax.base.messages import InputError, say, warn
from cxr_jax.data.datasets.iu_xray import mesh_labels
from cxr_jax.data.tables.cells import id_key, or_blank, study_number
from cxr_jax.data.tables.formats import fold
from cxr_jax.data.tables.rows import listing, quoting
from cxr_jax.evaluation.report_files import (
    IDS,
    IMPRESSIONS,
    MAX_REPORT,
    Pairs,
    Record,
    Reports,
    check_columns,
    check_id_column,
)
from cxr_jax.text.sections import has_headings

Split = Mapping[str, list[dict[str, Any]]]
ById = dict[str, Record]

AS_GIVEN = "as given"  # the section of reports that have no headings
RUN_KEYS = {"patient", "labels", "images"}  # mark a run's split.json, which holds one section
_LEARNT = {"test": ("train", "val"), "val": ("train",)}  # by the part that is scored
_NOT_TESTED = "if they are not test studies, pass --split_file"
_PATIENT = r"(deid)?patient(id|number|no)?|subject(id)?|mrn|medicalrecordnumber"  # a heading
_PATIENT_IN_NAME = re.compile(r"(?<![a-z\d])(?:p(\d{8})|(patient\d+))(?!\d)")  # MIMIC's, CheXpert's


class Facts(NamedTuple):
    """What the split and the files say of a study."""

    part: str | None = None
    patient: str | None = None
    labels: Mapping[str, bool] | None = None


class Matched(NamedTuple):
    """The studies to score, sorted by id."""

    ids: list[str]  # as the references spell them
    predictions: list[str]
    references: list[str]
    facts: list[Facts]
    section: str
    withheld: int  # predictions that are empty because `predict` declined the study
    left_out: dict[str, int]  # how many studies are not among these, by reason


def match(
    ours: Reports,
    theirs: Reports,
    split: Split,
    *,
    section: str | None = None,
    usual_section: str | None = None,
    id_column: str | None = None,
    on: str = "test",
) -> Matched:
    """Gives each reference of the scored part (`theirs`) its prediction (`ours`), or refuses.

    `section` cuts every report. Without it, only those with headings are cut: to `usual_section`
    if that is given, and otherwise to the one that the references have.
    """
    listed = _index(split)

    def look_up(id_: str) -> Facts:
        return listed.get(id_) or listed.get(_key(id_), Facts())

    check_id_column(id_column, ours, theirs)
    is_settled = id_column or ours.shares_file(theirs)
    own, other = (ours.id_column, theirs.id_column) if is_settled else _id_columns(ours, theirs)
    rows, written = theirs.by_id(other), ours.by_id(own)
    if own and other:
        written = _by_id(written, rows, ours.name)
    elif not ours.shares_file(theirs):
        tested = [id_ for id_ in rows if other and look_up(id_).part == on]
        written = _by_position(ours, theirs, rows, tested)
    pairs = [(written[id_], rows[id_]) for id_ in written if id_ in rows]
    check_columns(ours, theirs, pairs)
    if own and other and not is_settled:
        by_count = _counts_rows(_keys(ours, own)) or _counts_rows(_keys(theirs, other))
        _check_pairs(ours, theirs, pairs, by_count)
    facts = {  # a row's number is no id, so the split is not asked about it
        id_: _facts(look_up(id_) if other else Facts(), rows.get(id_), written.get(id_))
        for id_ in rows | written
    }

    patients = {_patient(entry) for part in _LEARNT[on] for entry in split.get(part, ())} - {None}
    learnt = {id_ for id_, x in facts.items() if x.part in _LEARNT[on] or x.patient in patients}
    if seen := [id_ for id_ in written if id_ in learnt]:
        cause = f"they or their patients are in the split's {' or '.join(_LEARNT[on])} part"
        if len(seen) == len(written):
            raise InputError(
                f"{ours.name}: the model has learnt from all {len(seen):,} studies, since {cause}. "
                "Score other studies, or validation studies with --on=val. If two hospitals only "
                "share their numbering, give the ids a prefix."
            )
        warn(f"left out {len(seen):,} of {len(written):,} studies, since {cause}: {listing(seen)}")
    written = {id_: record for id_, record in written.items() if id_ not in learnt}
    if unknown := [id_ for id_ in written if id_ not in rows]:
        raise InputError(
            f"{ours.name}: {len(unknown):,} of {len(written):,} ids are missing from "
            f"{theirs.name}: {listing(unknown)}. --id_column names other ids."
        )

    # A part is scored whole or not at all, since to leave out hard studies would raise the scores.
    parts = {facts[id_].part for id_ in written}
    due = {id_: row for id_, row in rows.items() if id_ not in learnt and facts[id_].part in parts}
    if others := len(rows.keys() - due.keys() - set(seen)):
        say(f"Left out {others:,} references from outside the scored part of the split.")
    section, truth, texts = _cut(due, written, theirs, section, usual_section)
    has_labels = theirs.others.keys() >= RUN_KEYS  # a run may have been tested on labels alone
    empty = [id_ for id_ in due if not (truth[id_] or (has_labels and facts[id_].labels))]
    lacking = "text" if section in (AS_GIVEN, "both") else section
    if not (ids := sorted(due.keys() - empty)):
        raise InputError(f"{theirs.name}: every report to score against is empty (no {lacking}).")
    if empty:
        warn(
            f"{theirs.name}: left out {len(empty):,} references with no {lacking}: {listing(empty)}"
        )
    withheld = _check_predictions(ours, theirs, written, ids, texts)
    texts |= dict.fromkeys(withheld, "")
    if long := [id_ for id_ in ids if max(len(texts[id_]), len(truth[id_])) > MAX_REPORT]:
        raise InputError(f"these reports are over {MAX_REPORT:,} characters: {listing(long)}")
    return Matched(
        ids=ids,
        predictions=[texts[id_] for id_ in ids],
        references=[truth[id_] for id_ in ids],
        facts=[facts[id_] for id_ in ids],
        section=section,
        withheld=len(withheld),
        left_out={"learnt_from": len(seen), "no_reference": len(written.keys() & empty)},
    )


def _key(id_: str) -> str:
    """Returns one key for all spellings of a study's id, such as CXR38_IM-1911, 038 and 38."""
    return id_key(re.sub(r"^s(?=\d{8}$)", "", study_number(id_)))  # MIMIC-CXR's s50414267


def _keys(file: Reports, column: str) -> list[str]:
    return [_key(record.cells[column]) for record in file.records]


def _counts_rows(keys: Sequence[str]) -> bool:
    return any(all(key == str(n) for n, key in enumerate(keys, start)) for start in (0, 1))


def _kind(column: str) -> str:
    """Returns what a column names, by its heading: a study, a file, its own thing, or nothing."""
    if re.search(r"(path|file(name)?|^image(name)?)$", column):
        return "file"
    is_name = re.search(rf"(id|number|key|^({_PATIENT}))$", column)
    return "study" if column in IDS else column if is_name else ""


def _id_columns(ours: Reports, theirs: Reports) -> tuple[str | None, str | None]:
    """Returns the columns to join on: each file's ids, unless those only count rows or differ."""
    usual = ours.id_column, theirs.id_column
    pairs = itertools.product(*([x for x in f.others if _kind(x)] for f in (ours, theirs)))
    alike = sorted(
        ((a, b) for a, b in pairs if _kind(a) == _kind(b)), key=lambda x: x[0] not in IDS
    )
    for own, other in usual, *alike:
        keys = [_keys(ours, own), _keys(theirs, other)] if own and other else [[], []]
        is_distinct = all(len({*each} - {""}) == len(each) for each in keys)
        is_count = all(usual) and any(map(_counts_rows, keys))
        if is_distinct and {*keys[0]} & {*keys[1]} and not is_count:
            return own, other
    return usual


def _by_id(written: ById, references: Collection[str], file: str) -> ById:
    """Files each prediction under the reference with its id, or the only one spelt like it."""
    by_key: dict[str, list[str]] = {}
    for id_ in references:
        by_key.setdefault(_key(id_), []).append(id_)
    claimed: dict[str, str] = {}
    for id_ in written:
        found = [id_] if id_ in references else by_key.get(_key(id_), [id_])
        if len(found) > 1:
            raise InputError(f"{file}: {id_} could mean any of the references {listing(found)}")
        if claimed.setdefault(found[0], id_) != id_:
            raise InputError(f"{file}: repeated ids: {claimed[found[0]]} and {id_} are one study")
    return {reference: written[id_] for reference, id_ in claimed.items()}


def _by_position(ours: Reports, theirs: Reports, rows: ById, tested: Collection[str]) -> ById:
    """Files each prediction under the id of the reference in its place, or in that of `tested`."""
    if ours.others and theirs.others:
        file = theirs if ours.id_column else ours  # its ids may go unrecognised
        raise InputError(
            f"{file.name}: no column 'id' (found: {quoting(file.others.values())}). Name it with "
            "--id_column, or remove the other columns to pair the reports by position."
        )
    # Empty lines may be spacing, and not empty reports.
    texts = [x for x in ours.records if x.text or ours.id_column or not ours.is_delimited]
    filled = [k for k, x in rows.items() if x.text or theirs.id_column or not theirs.is_delimited]
    for records, ids in (ours.records, rows), (ours.records, tested), (texts, filled):
        if len(records) == len(ids):
            if ours.path or ours.id_column or theirs.id_column:
                warn(f"there are no ids to join on, so {len(ids):,} reports are paired by position")
            return dict(zip(ids, records, strict=True))
    raise InputError(
        f"the counts of {ours.name} ({len(ours.records):,}) and {theirs.name} "
        f"({len(tested or rows):,}) differ. With no ids, reports are paired by position, so "
        "give ids or as many of each. A title or a note counts as a report."
    )


def _check_pairs(ours: Reports, theirs: Reports, pairs: Pairs, by_count: bool) -> None:
    """Refuses a pairing that another column contradicts. Row numbers prove nothing alone."""
    for column in (each for each in ours.others if each in theirs.others):
        keys, others = _keys(ours, column), _keys(theirs, column)
        is_reordered = len({*keys} & {*others}) == len(keys) and not _counts_rows(keys)
        cells = [(_key(a.cells[column]), _key(b.cells[column])) for a, b in pairs]
        differing = sum(bool(a and b) and a != b for a, b in cells)
        if differing and (is_reordered or (by_count and _kind(column))):
            raise InputError(
                f"{ours.name} and {theirs.name}: {differing:,} of {len(pairs):,} pairs of reports "
                f"differ in {ours.others[column]!r}. Name the studies' column with --id_column."
            )


def _check_predictions(
    ours: Reports, theirs: Reports, written: ById, ids: Sequence[str], texts: Mapping[str, str]
) -> list[str]:
    """Refuses missing predictions, warns of empty ones, and returns the ids of withheld ones."""
    given = {id_: written[id_] for id_ in ids if id_ in written}
    withheld = [k for k, x in given.items() if x.cells.get("status", "").lower() == "withheld"]
    blank = sorted({id_ for id_ in given if not texts[id_]}.difference(withheld))
    # In one table of both, a blank cell is how a prediction goes missing.
    in_one_table = ours.is_delimited and ours.shares_file(theirs)
    absent = [k for k in blank if given[k].is_absent or (in_one_table and not given[k].text)]
    if missing := absent or [id_ for id_ in ids if id_ not in given]:
        hint = "where the model wrote nothing, give a full stop" if absent else _NOT_TESTED
        raise InputError(
            f"{ours.name}: the prediction is missing for {len(missing):,} of {len(ids):,} "
            f"references ({hint}): {listing(missing)}"
        )
    for some, what in (withheld, "were withheld"), (blank, "are empty"):
        if some:
            count = f"{len(some):,} of {len(ids):,}"
            warn(f"{ours.name}: {count} reports {what}, and match nothing: {listing(some)}")
    return withheld


def _index(split: Split) -> dict[str, Facts]:
    """Returns the split's studies by their ids, and by the keys of those."""
    by_id: dict[str, Facts] = {}
    by_key: dict[str, Facts] = {}
    for part, entries in split.items():
        for entry in entries:
            labels = entry.get("labels") if isinstance(entry.get("labels"), dict) else None
            by_id[str(entry["id"])] = facts = Facts(part, _patient(entry), labels)
            for name in entry.keys() & {"id", "study_id"}:
                by_key.setdefault(_key(str(entry[name])), facts)
    return by_key | by_id


def _facts(listed: Facts, reference: Record | None, prediction: Record | None) -> Facts:
    """Adds a study's patient and MeSH terms from the files, where the split gives none."""
    true, written = (record.cells if record else {} for record in (reference, prediction))
    mesh = or_blank(true.get("mesh", ""))
    labels = mesh_labels(mesh.split(";")) if mesh and listed.labels is None else listed.labels
    return Facts(listed.part, listed.patient or _patient(true) or _patient(written), labels)


def _patient(entry: Mapping[str, Any]) -> str | None:
    """Returns the patient from a key of its own, or from a name as MIMIC-CXR or CheXpert gives."""
    given = (or_blank(str(x)) for key, x in entry.items() if re.fullmatch(_PATIENT, fold(key)))
    if not (patient := next(filter(None, given), None)):
        names = (
            str(x) for key, x in entry.items() if key.lower().endswith(("id", "path", "image"))
        )
        found = _PATIENT_IN_NAME.search(" ".join(names))
        patient = found and (found[1] or found[2])
    return id_key(re.sub(r"^p(?=\d{8}$)", "", patient)) if patient else None


def _cut(
    rows: ById, written: ById, file: Reports, section: str | None, usual: str | None
) -> tuple[str, dict[str, str], dict[str, str]]:
    """Returns the section that is scored, and the references' and the predictions' text of it."""
    if section:
        truth, texts = (
            {k: x.section(section) for k, x in each.items()} for each in (rows, written)
        )
        return section, truth, texts
    truth, texts = ({id_: x.text for id_, x in each.items()} for each in (rows, written))
    headed, written_headed = ([k for k in each if has_headings(each[k])] for each in (truth, texts))
    headed = [] if file.others.keys() >= RUN_KEYS else headed
    if not (headed or written_headed):
        return usual or AS_GIVEN, truth, texts
    is_impression = fold(file.column) in IMPRESSIONS or (
        len(headed) == len(rows) and not any(row.section("findings") for row in rows.values())
    )
    section = usual or ("impression" if is_impression else "findings")
    say(f"Reports with headings are scored on the section {section!r}; change it with --section.")
    truth |= {id_: rows[id_].section(section) for id_ in headed}
    # A model that writes only the other section is scored on what it wrote.
    texts |= {k: written[k].section(section) or written[k].whole() for k in written_headed}
    return section, truth, texts
