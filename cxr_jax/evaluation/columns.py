"""Tells from a table's headings which column holds the ids, and which the wanted reports."""

import re
from collections.abc import Sequence
from typing import Literal

from cxr_jax.base.errors import InputError
from cxr_jax.data.tables.formats import fold
from cxr_jax.data.tables.rows import locate, quoting

Role = Literal["prediction", "reference", "report"]  # a plain report could be either

IDS = (
    *("id", "study_id", "uid", "image_id", "dicom_id", "study", "case_id"),
    *("accession", "accession_number", "accession_no"),
)
PATIENTS = (
    *("patient", "patient_id", "subject_id", "subject", "deid_patient_id", "patient_number"),
    *("patient_no", "mrn", "medical_record_number"),
)
FINDINGS = ("section_findings", "findings")
IMPRESSIONS = ("section_impression", "impression", "report_impression")
_WHOLE = (
    *("report", "text", "caption", "report_text", "reports", "captions"),
    *("radiology_report", "final_report", "full_report", "report_body"),
)
_PLAIN = ("report", "findings", *_WHOLE[1:], "section_findings", *IMPRESSIONS)
_ROLE_WORDS: dict[Role, str] = {
    "reference": r"ref(erence)?s?|gts?|(ground)?truths?|targets?|gold|true|actual|original"
    r"|real",
    "prediction": r"pred(ictions?|icted|s)?|gen(erated|erations?)?|hyp(othes[ie]s|o|s)?"
    r"|candidates?|outputs?|res|responses?",
}
_TEXT_WORDS = {
    *("report", "reports", "text", "caption", "findings", "impression"),
    *("sent", "sents", "sentences"),
}
_FILLER = {"model", "ground", "ai", "our", "final"}
_NOT_TEXT = re.compile(
    r"ids?|labels?|class|scores?|probs?|time|date|name|paths?|len(gth)?|count|image|img|tags?"
)
# Prose that stands beside reports, and is never one.
_ASIDES = re.compile(
    r"indication|history|comparison|technique|context|prompt|question|instruction|notice|warning"
    r"|problems|mesh|image|path|file|prior|findings$|impression$|indeterminate|notassessed"
)


def role_of(heading: str) -> Role | None:
    if fold(heading) in map(fold, _PLAIN):
        return "report"
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower())
    if len(words) > 4 or any(map(_NOT_TEXT.fullmatch, words)):
        return None
    for role, pattern in _ROLE_WORDS.items():
        others = {word for word in words if not re.fullmatch(pattern, word)}
        # "gpt_output" is a heading, but "low cardiac output" is a line of a file with no header.
        is_name = " " not in heading.strip() or re.search(r"(?i)predict|generated", heading)
        if others != set(words) and (is_name or others <= _TEXT_WORDS | _FILLER):
            return role
    by_model = len(words) == 2 and words[0] in ("model", "ai") and words[1] in _TEXT_WORDS
    return "prediction" if by_model else None


def may_hold(heading: str, role: Role) -> bool:
    """Whether a column of prose that was passed over could have been the one meant."""
    named = role_of(heading)
    return named == role or (named in (None, "report") and not _ASIDES.search(fold(heading)))


def id_columns(headings: Sequence[str], chosen: str | None) -> list[int]:
    """The chosen column if the file has it, or else each with the heading of an id, best first."""
    if chosen and (found := locate(headings, {"id": [chosen]})):
        return [found["id"]]
    # In COCO's files, `id` numbers the captions.
    is_coco = {"imageid", "caption"} <= set(map(fold, headings))
    names = ("image_id",) if is_coco else IDS
    return list(locate(headings, {name: [name] for name in names}).values())


def report_column(headings: Sequence[str], role: Role, chosen: str | None) -> int | None:
    """A column of the wanted role, else a plain one, else any that holds reports."""
    if chosen:
        return locate(headings, {"report": [chosen]}).get("report")
    for wanted in (role, "report", "prediction", "reference"):
        found = [heading for heading in headings if role_of(heading) == wanted]
        if not found:
            continue
        place = locate(headings, {"report": _PLAIN if wanted == "report" else found})["report"]
        if wanted == "report":  # a section does not vie with the whole report
            found = [h for h in found if role == "prediction" and fold(h) in map(fold, _WHOLE)]
        if len(found) > 1:
            raise InputError(
                f"the columns {quoting(found)} could each hold the {role}s; "
                f"name one with --{role}_column"
            )
        return place
    return None
