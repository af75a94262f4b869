"""Reads what a DICOM header says that a file is, and whose study it belongs to."""

import contextlib
import dataclasses
import datetime
import enum
import functools
import re
import unicodedata
from typing import TYPE_CHECKING, Self

from cxr_jax.data.study import age_in_years, view_position
from cxr_jax.data.xray.source import Named, Source, image_format, is_decoded, named

if TYPE_CHECKING:
    from pydicom import Dataset
    from pydicom.tag import BaseTag

# Words are matched in capitals and without accents. A word that is in no list says nothing.
_OTHER_MODALITIES = {
    *("CT", "MR", "US", "NM", "PT", "MG", "XA", "RF", "ES", "XC", "OP", "OPT", "OCT"),
    *("IO", "PX", "SM", "GM", "BMD", "IVUS", "ECG", "DOC", "SEG", "RTIMAGE", "RTDOSE"),
}
_CHEST = re.compile(
    r"CHEST|TH?ORAX|TORACE|LUNG|PULMO|POUMON|POLMON|CXR|HEART|BRUST|PECHO|\bRIBS?\b"
)
_ELSEWHERE = re.compile(
    r"\b(ABDOMEN|ABDOMENPELVIS|ANKLE|ARM|BREAST|CALCANEUS|CLAVICLE|COCCYX|ELBOW|EXTREMITY|FEMUR"
    r"|FIBULA|FINGER|FOOT|FOREARM|HAND|HEAD|HIP|HUMERUS|JAW|KNEE|KUB|LEG|MANDIBLE|NECK|PATELLA"
    r"|PELVIS|SACRUM|SCAPULA|SHOULDER|SKULL|[CTLS]{0,2}SPINE|THIGH|THUMB|TIBIA|TOE|WRIST"
    r"|BECKEN|HUE?FTE|KNIE|SCHAE?DEL|SCHULTER|[BHL]WS|BASSIN|CRANE|EPAULE|GENOU|HANCHE|RACHIS"
    r"|CADERA|COLUMNA|CRANEO|HOMBRO|MANO|RODILLA|ADDOME|BACINO|GINOCCHIO|JOELHO|QUADRIL)\b"
)
_DOCUMENT = re.compile(
    r"SCREEN ?(?:SAVE|SHOT|CAPTURE)|(?<!LOW )(?<!LOW-)\bDOSE\b|\bREPORT\b|DOCUMENT|PAPERWORK"
    r"|REQUISITION|\bREQUEST\b|\bFORM\b|(?:PATIENT|EXAM) PROTOCOL"
)
_PLAIN = re.compile(rb"([ -~]*)\0?")


class Origin(enum.IntEnum):
    ORIGINAL = 0
    DERIVED = 1  # enhanced, annotated or compressed since
    CAPTURED = 2  # DICOM's "secondary capture"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Header:
    """Holds what a header says. The defaults describe a file with none, such as a PNG."""

    # To group and join by, never to show.
    accession: str = dataclasses.field(default="", repr=False)
    study_uid: str = dataclasses.field(default="", repr=False)
    patient: str = dataclasses.field(default="", repr=False)
    patient_name: str = dataclasses.field(default="", repr=False)
    birth_date: str = dataclasses.field(default="", repr=False)
    study_date: str = dataclasses.field(default="", repr=False)
    study_time: str = dataclasses.field(default="", repr=False)  # HHMMSS, or the start of that

    sex: str = ""  # F or M
    age: float | None = None  # in years
    view: str = ""  # PA, AP, FRONTAL or LATERAL. Many machines write PA on a lateral too
    is_image: bool = True  # unlike a DICOMDIR or a maker's private object
    is_document: bool = False  # a picture of text, such as a dose sheet
    not_a_chest: str = ""  # why not, in words of our own: any text of a header may hold a name
    for_processing: bool = False
    origin: Origin = Origin.ORIGINAL
    turns: int = 0  # quarter turns, anticlockwise, that put the feet at the bottom
    mirrored: bool = False  # whether the patient's left is then said to be on the left

    @property
    def doubts(self) -> tuple[str, ...]:
        """Returns clauses that say why a report on this image may mean nothing."""
        clauses = {
            "it is a screen capture or a document, not an X-ray": self.is_document,
            f"it is not a chest X-ray ({self.not_a_chest})": self.not_a_chest,
            "it is raw data for processing, not an image for presentation": self.for_processing,
        }
        return tuple(clause for clause, holds in clauses.items() if holds)

    def is_of_another_patient(self, other: Self) -> bool:
        return self._differs(other, "patient", "patient_name", "birth_date", "sex")

    def is_of_another_study(self, other: Self) -> bool:
        """Compares every tag that can tell, since an anonymiser may give everyone one UID."""
        if self.age and other.age and abs(self.age - other.age) > 1:
            return True
        return self.is_of_another_patient(other) or self._differs(other, "accession", "study_date")

    def is_later(self, other: Self) -> bool:
        """Compares as much of the date and the time as both headers give."""
        ours, theirs = (each.study_date + each.study_time for each in (self, other))
        known = min(len(ours), len(theirs))
        return len(self.study_date) == len(other.study_date) == 8 and ours[:known] > theirs[:known]

    def _differs(self, other: Self, *names: str) -> bool:
        return any(len({getattr(self, name), getattr(other, name)} - {""}) > 1 for name in names)


def read_header(source: Source) -> Header:
    """Reads an image's header, and none of its pixels."""
    file = named(source)
    if is_decoded(file) or image_format(file) != "DICOM":
        return Header()
    return read_dicom_header(file)


def read_dicom_header(file: Named) -> Header:
    from cxr_jax.data.xray.dicom_file import open_dicom

    with open_dicom(file, header_only=True) as dataset:
        return describe(dataset)


def describe(dataset: "Dataset") -> Header:
    sop_class = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
    kind = sop_class.name if sop_class else ""
    image_type, series = _words(dataset, "ImageType"), _words(dataset, "SeriesDescription")
    origin = Origin.DERIVED if "DERIVED" in image_type else Origin.ORIGINAL
    if "Secondary Capture" in kind:
        origin = Origin.CAPTURED
    view = _view(dataset)
    # An X-ray's own description may speak of its dose.
    about = image_type if view or origin is Origin.ORIGINAL else f"{image_type} {series}"
    intent = f"{text(dataset, 'PresentationIntentType')} {kind.upper()}"
    sides = dataset.get("PatientOrientation")
    has_sides = sides and dataset["PatientOrientation"].VM == 2
    rightwards, downwards = (side[:1] for side in sides) if has_sides else "LF"
    return Header(
        accession=_value(dataset, "AccessionNumber"),
        study_uid=text(dataset, "StudyInstanceUID"),
        patient=text(dataset, "PatientID"),
        patient_name=" ".join(re.findall(r"\w+", _words(dataset, "PatientName"))[:2]),
        birth_date=_date(dataset, "PatientBirthDate"),
        study_date=_date(dataset, "StudyDate"),
        study_time=_date(dataset, "StudyTime")[:6],
        sex=sex if (sex := text(dataset, "PatientSex")[:1]) in ("F", "M") else "",
        age=_age(dataset),
        view=view,
        # What is cut too short to tell counts as an image, so that reading it says so.
        is_image="Image Storage" in kind or "Rows" in dataset or not (kind and len(dataset)),
        is_document=bool(_DOCUMENT.search(about)),
        not_a_chest=_not_a_chest(dataset),
        for_processing="FOR PROCESSING" in intent,
        origin=origin,
        turns=2 if downwards == "H" else {"H": 1, "F": -1}.get(rightwards, 0),
        mirrored=rightwards + downwards in ("RF", "LH", "HR", "FL"),
    )


def text(dataset: "Dataset", keyword: str) -> str:
    return _value(dataset, keyword).upper()


def _value(dataset: "Dataset", keyword: str) -> str:
    """Returns a tag's text. Plain ASCII skips pydicom's decoding, which is most of its work."""
    if (element := dataset.get_item(_tag(keyword))) is None:
        return ""
    if isinstance(element.value, bytes) and (plain := _PLAIN.fullmatch(element.value)):
        return plain[1].decode().strip()
    return str(dataset[element.tag].value or "").strip()


@functools.cache
def _tag(keyword: str) -> "BaseTag":
    from pydicom.tag import Tag

    return Tag(keyword)


def _words(dataset: "Dataset", keyword: str) -> str:
    letters = unicodedata.normalize("NFKD", text(dataset, keyword).replace("_", " "))
    if letters.isascii():
        return letters
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _date(dataset: "Dataset", keyword: str) -> str:
    return re.sub(r"\D", "", text(dataset, keyword))


def _age(dataset: "Dataset") -> float | None:
    """Returns the age in years. An age of zero years or a birth that day is an anonymiser's."""
    stated = text(dataset, "PatientAge")
    years = age_in_years(stated)
    if years or (years == 0 and stated.endswith("D")):  # a newborn's is 000D
        return years
    with contextlib.suppress(ValueError):
        born, seen = (
            datetime.date.fromisoformat(_date(dataset, keyword))
            for keyword in ("PatientBirthDate", "StudyDate")
        )
        years = (seen - born).days / 365.25
    return years if years and 0 < years < 120 else None


def _view(dataset: "Dataset") -> str:
    """Returns the view from the first tag that names just one."""
    codes = (dataset.ViewCodeSequence or ()) if _tag("ViewCodeSequence") in dataset else ()
    for words in (
        _words(dataset, "ViewPosition"),
        " ".join(_words(code, key) for code in codes for key in ("CodeValue", "CodeMeaning")),
        _words(dataset, "SeriesDescription"),
    ):
        if view := view_position(words):
            return view
    return ""


def _not_a_chest(dataset: "Dataset") -> str:
    if text(dataset, "Modality") in _OTHER_MODALITIES:
        return "another modality"
    # The narrowest first: a study of "chest and pelvis" has a series for each.
    for keyword in ("BodyPartExamined", "SeriesDescription", "StudyDescription"):
        words = _words(dataset, keyword)
        if _CHEST.search(words):
            return ""
        if match := _ELSEWHERE.search(words):
            return f"body part {match[0]}"
    return ""
