"""Chooses the studies and the section to score, and says what is left out."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from cxr_jax.base.console import say, warn
from cxr_jax.base.errors import InputError
from cxr_jax.data.datasets.iu_xray import mesh_labels
from cxr_jax.data.tables.cells import id_key, or_blank
from cxr_jax.data.tables.formats import fold
from cxr_jax.data.tables.rows import Row, listing, quoting
from cxr_jax.evaluation.pairing import ById, pair, study_key
from cxr_jax.evaluation.report_files import (
    IMPRESSIONS,
    MAX_REPORT,
    PATIENTS,
    Reports,
    all_of,
    role_of,
    section_of,
)
from cxr_jax.text.sections import has_headings

Split = Mapping[str, list[dict[str, Any]]]

AS_GIVEN = "as given"  # the section of reports that have no headings
_LEARNT = {"test": ("train", "val"), "val": ("train",)}  # by the part that is scored
_PATIENT_IN_NAME = re.compile(r"(?<![a-z\d])(?:p(\d{8})|(patient\d+))(?!\d)")  # MIMIC's, CheXpert's


class Facts(NamedTuple):
    """What the split and the files say of a study."""

    part: str | None = None
    patient: str | None = None
    labels: Mapping[str, bool] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Matched:
    """The studies to score, sorted by id."""

    ids: list[str]  # as the references spell them
    predictions: list[str]
    references: list[str]
    facts: list[Facts]
    section: str
    withheld: int  # predictions that are empty because `predict` declined the study
    left_out: dict[str, int]  # how many studies are not among these, by reason


def match(
    predictions: Reports,
    references: Reports,
    split: Split,
    *,
    section: str | None = None,
    usual_section: str | None = None,
    id_column: str | None = None,
    on: str = "test",
) -> Matched:
    """Gives each reference of the scored part its prediction, or refuses.

    `section` cuts every report. Without it, only those with headings are cut: to `usual_section`
    if that is given, and otherwise to the one that the references have.
    """
    listed = _index(split)

    def look_up(id_: str) -> Facts:
        return listed.get(id_) or listed.get(study_key(id_), Facts())

    rows, written = pair(predictions, references, id_column, lambda id_: look_up(id_).part == on)
    facts = {}
    for id_ in rows | written:
        is_numbered = id_.isdecimal() and "id" not in (rows.get(id_) or written[id_])
        known = Facts() if is_numbered else look_up(id_)
        facts[id_] = _add_facts(known, rows.get(id_, {}), written.get(id_, {}))

    patients = {_patient(entry) for part in _LEARNT[on] for entry in split.get(part, ())} - {None}
    learnt = {id_ for id_, x in facts.items() if x.part in _LEARNT[on] or x.patient in patients}
    seen = [id_ for id_ in written if id_ in learnt]
    _say_learnt(seen, len(written), predictions.name, on)
    written = {id_: row for id_, row in written.items() if id_ not in learnt}
    if unknown := [id_ for id_ in written if id_ not in rows]:
        raise InputError(
            f"{predictions.name}: {len(unknown):,} of {len(written):,} ids are missing from "
            f"{references.name}: {listing(unknown)}. --id_column names other ids."
        )

    # A part is scored whole or not at all, since to leave out hard studies would raise the scores.
    parts = {facts[id_].part for id_ in written}
    due = {id_: row for id_, row in rows.items() if id_ not in learnt and facts[id_].part in parts}
    if others := len(rows.keys() - due.keys() - set(seen)):
        say(f"Left out {others:,} references from outside the scored part of the split.")
    section, truth, texts = _cut(due, written, references, section, usual_section)
    empty = _without_reference(truth, facts, references, section)
    ids = sorted(due.keys() - empty)
    _refuse_missing(ids, written, predictions, references, has_parts=bool(split))
    for file, reports in (predictions, texts), (references, truth):
        if long := [id_ for id_, text in reports.items() if len(text) > MAX_REPORT]:
            raise InputError(
                f"{file.name}: reports over {MAX_REPORT:,} characters: {listing(long)}"
            )
    if withheld := [id_ for id_ in ids if _is_withheld(written[id_])]:
        warn(
            f"{predictions.name}: {len(withheld):,} of {len(ids):,} reports were withheld, and "
            f"each is scored as an empty report: {listing(withheld)}"
        )
    if blank := [id_ for id_, row in written.items() if not (texts[id_] or _is_withheld(row))]:
        what = f"empty reports, which match nothing ({len(blank):,})"
        warn(f"{predictions.name}: {what}: {listing(blank)}")
    texts |= dict.fromkeys(withheld, "")
    return Matched(
        ids=ids,
        predictions=[texts[id_] for id_ in ids],
        references=[truth[id_] for id_ in ids],
        facts=[facts[id_] for id_ in ids],
        section=section,
        withheld=len(withheld),
        left_out={"learnt_from": len(seen), "no_reference": len(written.keys() & empty)},
    )


def check_columns(matched: Matched, file: Reports) -> None:
    """Refuses a column that was not named, if its texts show that another one was meant."""
    same, texts = copies(matched), matched.references
    asks = 2 * sum("<image>" in text or text.endswith("?") for text in texts) > len(texts)
    is_text = file.role == "reference" and fold(file.column) == "text"
    if 2 * same > len(texts) and role_of(file.column) == "report" and file.other_prose():
        fact = f"{same:,} of {len(texts):,} predictions equal their references"
    elif is_text and (asks or len(set(texts)) == 1 < len(texts)):
        fact = "the references are questions or all one text, as prompts would be"
    else:
        return
    raise InputError(
        f"{file.name}: {fact}, so {file.column!r} may not hold the {file.role}s; name their "
        f"column with --{file.role}_column (found: {quoting([file.column, *file.others])})"
    )


def copies(matched: Matched) -> int:
    """Returns how many predictions have the very words of their reference."""
    words = [
        [re.findall(r"\w+", x.lower()) for x in each]
        for each in (matched.predictions, matched.references)
    ]
    return sum(bool(true) and ours == true for ours, true in zip(*words, strict=True))


def is_of_a_run(keys: Collection[str]) -> bool:
    """Returns whether these are the keys of a run's split.json, which holds one section."""
    return {"patient", "labels", "images"} <= set(keys)


def _index(split: Split) -> dict[str, Facts]:
    """Returns the split's studies by their ids, and by the keys of those."""
    by_id: dict[str, Facts] = {}
    by_key: dict[str, Facts] = {}
    for part, entries in split.items():
        for entry in entries:
            labels = entry.get("labels") if isinstance(entry.get("labels"), dict) else None
            by_id[str(entry["id"])] = facts = Facts(part, _patient(entry), labels)
            for name in entry.keys() & {"id", "study_id"}:
                by_key.setdefault(study_key(str(entry[name])), facts)
    return by_key | by_id


def _add_facts(listed: Facts, reference: Row, prediction: Row) -> Facts:
    mesh = or_blank(reference.get("mesh", ""))
    labels = mesh_labels(mesh.split(";")) if mesh and listed.labels is None else listed.labels
    return Facts(listed.part, listed.patient or _patient(reference) or _patient(prediction), labels)


def _patient(record: Mapping[str, Any]) -> str | None:
    """Returns the patient from a key of its own, or from a name as MIMIC-CXR or CheXpert gives."""
    given = (or_blank(str(record[name])) for name in PATIENTS if name in record)
    if not (patient := next(filter(None, given), None)):
        names = (
            str(record[key]) for key in record if key.lower().endswith(("id", "path", "image"))
        )
        found = _PATIENT_IN_NAME.search(" ".join(names))
        patient = found and (found[1] or found[2])
    return id_key(re.sub(r"^p(?=\d{8}$)", "", patient)) if patient else None


def _say_learnt(seen: Sequence[str], total: int, file: str, on: str) -> None:
    parts = "training or validation" if on == "test" else "training"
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
    rows: ById, written: ById, references: Reports, section: str | None, usual: str | None
) -> tuple[str, dict[str, str], dict[str, str]]:
    """Returns the section that is scored, and the references' and the predictions' text of it."""
    if section:
        truth, texts = ({k: section_of(v, section) for k, v in x.items()} for x in (rows, written))
        return section, truth, texts
    truth, texts = ({id_: row["report"] for id_, row in each.items()} for each in (rows, written))
    headed, written_headed = ([k for k in each if has_headings(each[k])] for each in (truth, texts))
    headed = [] if is_of_a_run(references.others) else headed
    if not (headed or written_headed):
        return usual or AS_GIVEN, truth, texts
    is_impression = fold(references.column) in map(fold, IMPRESSIONS) or (
        len(headed) == len(rows) and not any(section_of(row, "findings") for row in rows.values())
    )
    section = usual or ("impression" if is_impression else "findings")
    say(f"Reports with headings are scored on the section {section!r}; change it with --section.")
    truth |= {id_: section_of(rows[id_], section) for id_ in headed}
    # A model that writes only the other section is scored on what it wrote.
    texts |= {k: section_of(written[k], section) or all_of(written[k]) for k in written_headed}
    return section, truth, texts


def _without_reference(
    truth: Mapping[str, str], facts: Mapping[str, Facts], file: Reports, section: str
) -> set[str]:
    """Returns the studies that have nothing to be scored against."""
    has_labels = is_of_a_run(file.others)  # a run may have been tested on labels alone
    empty = [id_ for id_, text in truth.items() if not (text or (has_labels and facts[id_].labels))]
    lacking = "text" if section in (AS_GIVEN, "both") else section
    if len(empty) == len(truth):
        raise InputError(f"{file.name}: every report to score against is empty (no {lacking})")
    if empty:
        warn(f"{file.name}: left out {len(empty):,} references with no {lacking}: {listing(empty)}")
    return set(empty)


def _refuse_missing(
    due: Sequence[str], written: ById, predictions: Reports, references: Reports, has_parts: bool
) -> None:
    # In one table of both, a blank cell is how a prediction goes missing.
    blank_is_missing = predictions.is_delimited and predictions.shares_file(references)

    def is_missing(row: Row) -> bool:
        return not (row["report"] or _is_withheld(row)) and (blank_is_missing or "absent" in row)

    if missing := [id_ for id_ in due if id_ not in written or is_missing(written[id_])]:
        hint = "" if has_parts else " (if they are not test studies, pass --split_file)"
        if missing[0] in written:
            hint = " (where the model wrote nothing, give a full stop)"
        raise InputError(
            f"{predictions.name}: the prediction is missing for {len(missing):,} of "
            f"{len(due):,} references{hint}: {listing(missing)}"
        )


def _is_withheld(row: Row) -> bool:
    return row.get("status", "").lower() == "withheld"
