"""Joins anyone's predictions to their references, and says what does not fit."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cxr_jax.base.console import say, warn
from cxr_jax.base.errors import InputError
from cxr_jax.data.datasets.iu_xray_mesh import mesh_labels
from cxr_jax.data.splits import patient_key, read_split_file
from cxr_jax.data.tables.cells import or_blank
from cxr_jax.data.tables.formats import fold
from cxr_jax.data.tables.rows import Row, listing, quoting
from cxr_jax.data.tables.text_files import naming
from cxr_jax.evaluation import columns, pairing
from cxr_jax.evaluation.pairing import Rows, study_key
from cxr_jax.evaluation.report_files import Reports, all_of, check_lengths, say_columns, section_of
from cxr_jax.text.sections import has_headings

Split = Mapping[str, list[dict[str, Any]]]

AS_GIVEN = "as given"  # the section of reports that have no headings
_LEARNT = {"test": ("train", "val"), "val": ("train",)}  # by the part that is scored
_PATIENT_IN_NAME = re.compile(r"(?<![a-z\d])(?:p(\d{8})|(patient\d+))(?!\d)")  # MIMIC's, CheXpert's


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pair:
    id: str  # as the references spell it
    patient: str | None
    prediction: str
    reference: str
    labels: Mapping[str, bool] | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Matched:
    pairs: list[Pair]  # sorted by id
    section: str
    withheld: int  # pairs whose prediction is empty because `predict` declined the study
    left_out: dict[str, int]  # how many studies are not among the pairs, by reason


class _Listed(NamedTuple):
    """What the split says of a study."""

    part: str | None = None
    patient: str | None = None
    labels: Mapping[str, bool] | None = None


def match(
    predictions: Reports,
    references: Reports,
    split: Split | None,
    *,
    section: str | None = None,
    usual_section: str | None = None,
    on: str = "test",
) -> Matched:
    """`section` cuts every report. Without it, only those with headings lose all but one section.

    That is `usual_section` if it is given, and otherwise the one that the references have.
    """
    split = split or _own_split(references.path)
    listed = _Index(split)
    rows, written = _pair(predictions, references, listed, on)
    studies = {id_: _describe(id_, rows, written, listed) for id_ in rows | written}

    known = {_patient(entry) for part in _LEARNT[on] for entry in split.get(part, ())} - {None}
    learnt = {id_ for id_, s in studies.items() if s.part in _LEARNT[on] or s.patient in known}
    seen = [id_ for id_ in written if id_ in learnt]
    _say_learnt(seen, len(written), predictions.path, on)
    written = {id_: row for id_, row in written.items() if id_ not in learnt}
    if unknown := [id_ for id_ in written if id_ not in rows]:
        raise InputError(
            f"{predictions.path}: {len(unknown):,} of {len(written):,} ids are missing "
            f"from {references.path}: {listing(unknown)}"
        )

    # A part is scored whole or not at all, since to leave out hard studies would raise the scores.
    parts = {studies[id_].part for id_ in written}
    due = {
        id_: row for id_, row in rows.items() if id_ not in learnt and studies[id_].part in parts
    }
    if others := len(rows.keys() - due.keys() - set(seen)):
        say(f"Left out {others:,} references from outside the scored part of the split.")
    section, truth, texts = _cut(due, written, references, section, usual_section)
    empty = _without_reference(truth, studies, references, section)
    withheld = [id_ for id_, row in written.items() if _is_withheld(row) and id_ not in empty]
    scored = sorted(due.keys() - set(empty))
    _refuse_missing(scored, written, predictions, references, has_parts=bool(split))
    check_lengths(texts, predictions.path)
    check_lengths(truth, references.path)
    _say_unwritten(written, texts, withheld, predictions.path)

    pairs = [
        Pair(
            id=id_,
            patient=studies[id_].patient,
            prediction="" if _is_withheld(written[id_]) else texts[id_],
            reference=truth[id_],
            labels=studies[id_].labels,
        )
        for id_ in scored
    ]
    _check_copies(pairs, predictions, references)
    left_out = {"learnt_from": len(seen), "no_reference": len(written.keys() & set(empty))}
    return Matched(pairs=pairs, section=section, withheld=len(withheld), left_out=left_out)


def is_of_a_run(entry: Collection[str]) -> bool:
    """Whether these are the keys of a run's split.json, whose reports are already one section."""
    return {"patient", "report", "labels", "images"} <= set(entry)


class _Index:
    """Finds a study in the split, however its id is spelt."""

    def __init__(self, split: Split) -> None:
        self._by_id: dict[str, _Listed] = {}
        self._by_key: dict[str, _Listed] = {}
        for part, entries in split.items():
            for entry in entries:
                labels = entry.get("labels") if isinstance(entry.get("labels"), dict) else None
                self._by_id[str(entry["id"])] = study = _Listed(part, _patient(entry), labels)
                for name in entry.keys() & {"id", "study_id"}:
                    self._by_key.setdefault(study_key(str(entry[name])), study)

    def __getitem__(self, id_: str) -> _Listed:
        return self._by_id.get(id_) or self._by_key.get(study_key(id_), _Listed())


def _own_split(references_file: Path) -> Split:
    try:
        return read_split_file(references_file) if references_file.suffix.lower() == ".json" else {}
    except InputError:  # it has been read as a table already, so it merely has no parts
        return {}


def _pair(predictions: Reports, references: Reports, listed: _Index, on: str) -> tuple[Rows, Rows]:
    """The references by id, and each prediction under its reference's id, or else its own."""
    _check_columns(predictions, references)
    if _is_one_file(predictions, references):
        for file in predictions, references:
            say_columns(file, next(iter(file.ids), None))
        return references.rows, predictions.rows
    ids = pairing.choose_ids(predictions, references)
    say_columns(predictions, ids.predictions)
    say_columns(references, ids.references)
    rows = pairing.by_id(references, ids.references)
    if ids.predictions and ids.references:
        own = pairing.by_id(predictions, ids.predictions)
        with naming(predictions.path):
            joined = pairing.join(own, rows)
        written = {joined.get(id_, id_): row for id_, row in own.items()}
    else:
        part = [id_ for id_ in rows if ids.references and listed[id_].part == on]
        written = pairing.by_position(predictions, references, part)
    together = [(row, rows[id_]) for id_, row in written.items() if id_ in rows]
    pairing.check_pairs(predictions, references, ids, together)
    return rows, written


def _is_one_file(predictions: Reports, references: Reports) -> bool:
    return predictions.path.samefile(references.path)


def _check_columns(predictions: Reports, references: Reports) -> None:
    if _is_one_file(predictions, references) and predictions.column == references.column:
        named = columns.role_of(predictions.column) == "prediction"
        flag = "--reference_column" if named else "--prediction_column"
        raise InputError(
            f"{predictions.path}: the column {predictions.column!r} would be scored against "
            f"itself; name another with {flag} (found: {quoting(predictions.headings)})"
        )
    if _has_other_role(predictions) and _has_other_role(references):
        raise InputError(
            f"{predictions.path} holds references and {references.path} holds predictions, going "
            "by their headings; swap them, or confirm with --prediction_column"
        )
    for file in predictions, references:
        if _has_other_role(file) and (rivals := _rivals(file)):
            raise InputError(
                f"{file.path}: the column {file.column!r} does not seem to hold the {file.role}s, "
                f"and {quoting(rivals)} might; name the right one with --{file.role}_column"
            )


def _has_other_role(file: Reports) -> bool:
    named = columns.role_of(file.column)
    return not file.column_is_chosen and named not in (file.role, "report", None)


def _rivals(file: Reports) -> list[str]:
    """The columns of prose that could have been meant instead."""
    possible = (h for h in file.unused if columns.may_hold(h, file.role))
    return [h for h in possible if 2 * sum(" " in cell for cell in file.cells(h)) > len(file.rows)]


def _check_copies(pairs: Sequence[Pair], predictions: Reports, references: Reports) -> None:
    def words(text: str) -> list[str]:
        return re.findall(r"\w+", text.lower())

    same = sum(bool(p.reference) and words(p.prediction) == words(p.reference) for p in pairs)
    if 2 * same <= len(pairs):  # a few normal reports do match word for word
        return
    fact = f"{same:,} of {len(pairs):,} predictions equal their references"
    for file in predictions, references:
        if not file.column_is_chosen and (_rivals(file) or _has_other_role(file)):
            raise InputError(
                f"{file.path}: {fact}, so {file.column!r} may not hold the {file.role}s; name "
                f"their column with --{file.role}_column (found: {quoting(file.headings)})"
            )
    warn(f"{fact}; check that {predictions.path} is not a copy of the truth")


def _describe(id_: str, rows: Rows, written: Rows, listed: _Index) -> _Listed:
    """What the files and the split say of a study."""
    row = rows.get(id_, {})
    is_numbered = id_.isdecimal() and "id" not in (row or written[id_])  # so it names no study
    study = _Listed() if is_numbered else listed[id_]
    patients = study.patient, _patient(row), _patient(written.get(id_, {}))
    mesh = mesh_labels(row["mesh"].split(";")) if or_blank(row.get("mesh", "")) else None
    labels = mesh if study.labels is None else study.labels
    return _Listed(study.part, next(filter(None, patients), None), labels)


def _patient(record: Mapping[str, Any]) -> str | None:
    """From a column or key of its own, or else from the study's id or an image's path."""
    given = (or_blank(str(record[name])) for name in columns.PATIENTS if name in record)
    if not (patient := next(filter(None, given), None)):
        names = (str(record[key]) for key in record if key.endswith(("id", "path", "image")))
        found = _PATIENT_IN_NAME.search(" ".join(names))
        patient = found and (found[1] or found[2])
    return patient_key(re.sub(r"^p(?=\d{8}$)", "", patient)) if patient else None


def _say_learnt(seen: Sequence[str], total: int, file: Path, on: str) -> None:
    parts = " or ".join({"train": "training", "val": "validation"}[part] for part in _LEARNT[on])
    cause = f"they or their patients are in the split's {parts} part"
    if len(seen) == total:
        remedy = ", or validation studies with --on=val" if on == "test" else ""
        raise InputError(
            f"{file}: the model has learnt from all {total:,} studies, since {cause}. Score other "
            f"studies{remedy}. If two hospitals only share their numbering, give the ids a prefix."
        )
    if seen:
        warn(f"left out {len(seen):,} of {total:,} studies, since {cause}: {listing(seen)}")


def _cut(
    rows: Rows, written: Rows, references: Reports, section: str | None, usual: str | None
) -> tuple[str, dict[str, str], dict[str, str]]:
    """The name of the section that is scored, and the references' and predictions' text of it."""
    if section:
        truth, texts = ({k: section_of(v, section) for k, v in x.items()} for x in (rows, written))
        return section, truth, texts
    truth, texts = ({id_: row["report"] for id_, row in each.items()} for each in (rows, written))
    headed = [] if is_of_a_run(references.headings) else _headed(rows)
    written_headed = _headed(written)
    if not (headed or written_headed):
        return usual or AS_GIVEN, truth, texts
    is_impression = fold(references.column) in map(fold, columns.IMPRESSIONS) or (
        len(headed) == len(rows) and not any(section_of(row, "findings") for row in rows.values())
    )
    section = usual or ("impression" if is_impression else "findings")
    say(f"Reports with headings are scored on the section {section!r}; change it with --section.")
    truth |= {id_: section_of(rows[id_], section) for id_ in headed}
    # A model that writes only the other section is scored on what it wrote.
    for id_ in written_headed:
        texts[id_] = section_of(written[id_], section) or all_of(written[id_])
    return section, truth, texts


def _headed(rows: Rows) -> list[str]:
    return [id_ for id_, row in rows.items() if has_headings(row["report"])]


def _without_reference(
    truth: Mapping[str, str], studies: Mapping[str, _Listed], file: Reports, section: str
) -> list[str]:
    """The studies that have nothing to be scored against."""
    empty = [id_ for id_, text in truth.items() if not text]
    if is_of_a_run(file.headings):  # it may have been trained and tested on labels alone
        empty = [id_ for id_ in empty if not studies[id_].labels]
    lacking = "text" if section in (AS_GIVEN, "both") else section
    if len(empty) == len(truth):
        raise InputError(f"{file.path}: every report to score against is empty (no {lacking})")
    if empty:
        warn(f"{file.path}: left out {len(empty):,} references with no {lacking}: {listing(empty)}")
    return empty


def _refuse_missing(
    due: Sequence[str], written: Rows, predictions: Reports, references: Reports, has_parts: bool
) -> None:
    # In one table of both, a blank cell is how a prediction goes missing.
    blank_is_missing = predictions.is_delimited and _is_one_file(predictions, references)

    def is_missing(row: Row | None) -> bool:
        if row is None:
            return True
        return not (row["report"] or _is_withheld(row)) and (blank_is_missing or "absent" in row)

    if missing := [id_ for id_ in due if is_missing(written.get(id_))]:
        hint = "" if has_parts else " (if they are not test studies, pass --split_file)"
        if missing[0] in written:
            hint = " (where the model wrote nothing, give a full stop)"
        raise InputError(
            f"{predictions.path}: the prediction is missing for {len(missing):,} of "
            f"{len(due):,} references{hint}: {listing(missing)}"
        )


def _is_withheld(row: Row) -> bool:
    return row.get("status", "").lower() == "withheld"


def _say_unwritten(
    written: Rows, texts: Mapping[str, str], withheld: Sequence[str], file: Path
) -> None:
    if withheld:
        warn(
            f"{file}: {len(withheld):,} of {len(written):,} reports were withheld, and each is "
            f"scored as an empty report: {listing(withheld)}"
        )
    if empty := [id_ for id_, row in written.items() if not (texts[id_] or _is_withheld(row))]:
        warn(f"{file}: empty reports, which match nothing ({len(empty):,}): {listing(empty)}")
