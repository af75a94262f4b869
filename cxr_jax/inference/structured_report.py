"""Writes a DICOM Structured Report, by the Basic Diagnostic Imaging Report template.

It carries the patient's and the study's identifiers, which is how an archive files it with the
images. Import it late: it needs highdicom, which is the extra `dicom`.
"""

import contextlib
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

from cxr_jax import __version__
from cxr_jax.base.messages import InputError
from cxr_jax.data.xray.dicom_file import Dataset, open_dicom, uid
from cxr_jax.data.xray.header import read_header
from cxr_jax.data.xray.source import image_format
from cxr_jax.reporting.report import Report

try:
    from highdicom import sr
    from pydicom import DataElement, charset
    from pydicom.sr.codedict import codes
    from pydicom.valuerep import VALIDATORS
except ImportError as error:
    raise InputError("--dicom needs highdicom. Install cxr-jax with its extra `dicom`.") from error

TEMPLATE = "2000"
SERIES_NUMBER = 9000  # after the study's own series
_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
# highdicom requires them, and refuses values that real files have, such as the sex U.
_COPIED_LATER = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
)
_TEXT_VRS = ("PN", "LO", "SH", "ST", "LT", "UC", "UT")
_UTF8 = "ISO_IR 192"
_CONTAINS = sr.RelationshipTypeValues.CONTAINS


def structured_report(report: Report, files: Sequence[Path], model: str) -> bytes | None:
    """Returns a file for the study of the first DICOM among `files`, or None if there is none.

    `model` identifies the model and its settings. Raises InputError if the files name no study,
    or two patients.
    """
    files = [file for file in files if image_format(file) == "DICOM"]
    if not files:
        return None
    if read_header(files[0]).is_of_another_patient(read_header(files[-1])):
        raise InputError(f"{files[0]} and {files[-1]} are of different patients")
    with contextlib.ExitStack() as opened:  # while they are open, damage becomes a message
        headers = [opened.enter_context(open_dicom(file, header_only=True)) for file in files]
        if not headers[0].get("StudyInstanceUID"):
            raise InputError(f"{files[0]} has no Study Instance UID")
        _document(report, headers, model).save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def _document(report: Report, headers: Sequence[Dataset], model: str) -> Dataset:
    stored = {x.tag: x.value for x in headers[0].elements() if isinstance(x.value, bytes)}
    images = [_reference(header) for header in headers if all(map(header.get, _UIDS))]
    document = sr.EnhancedSR(
        evidence=images or [_reference(headers[0])],
        content=_content(report, images, model),
        series_instance_uid=uid.generate_uid(None),
        series_number=SERIES_NUMBER,
        sop_instance_uid=uid.generate_uid(None),
        instance_number=1,
        manufacturer="cxr-jax",
        manufacturer_model_name="cxr-jax",
        software_versions=__version__,
        series_description="Research output by cxr-jax, not for clinical use",
        content_qualification="RESEARCH",
        is_complete=False,
        is_verified=False,
    )
    if not images:  # a file without its UIDs cannot be referred to
        document.pop("PertinentOtherEvidenceSequence", None)
        document.pop("CurrentRequestedProcedureEvidenceSequence", None)
    headers[0].setdefault("SOPInstanceUID", "")  # which highdicom logs
    own = {element.tag for element in document if element.value}
    document.copy_patient_and_study_information(headers[0])
    _clear_invalid(document)
    _encode_as(document, headers[0], {tag: stored[tag] for tag in stored.keys() - own})
    return document


def _encode_as(document: Dataset, image: Dataset, stored: Mapping[int, bytes]) -> None:
    """Gives the texts that were copied from the image its own bytes and its character set.

    An archive matches a patient by those bytes, and many files do not declare their encoding.
    """
    texts = [x for x in document if x.VR in _TEXT_VRS and x.tag in stored]
    for text in texts:
        document[text.tag] = DataElement(text.tag, text.VR, stored[text.tag], validation_mode=0)
    is_plain = all(stored[text.tag].isascii() for text in texts)
    declared = image.get("SpecificCharacterSet") or (_UTF8 if is_plain else None)
    document.pop("SpecificCharacterSet", None)
    if declared:
        document.SpecificCharacterSet = declared
    codec = charset.convert_encodings(declared)[0] if declared else "ascii"
    for element in document.iterall():
        if element.keyword == "TextValue":
            element.value = element.value.encode(codec, "backslashreplace").decode(codec)


def _clear_invalid(document: Dataset) -> None:
    """Clears copied values that an archive may refuse the file for, such as the age 62."""
    for element in document:
        valid = element.keyword != "PatientSex" or element.value in ("M", "F", "O")
        if element.VR in ("AS", "DA", "TM") and element.value:
            valid = VALIDATORS[element.VR](element.VR, str(element.value))[0]
        if not valid:
            element.clear()


def _reference(header: Dataset) -> Dataset:
    reference = Dataset()
    for name in (*_UIDS, *_COPIED_LATER):
        setattr(reference, name, header.get(name, "") if name in _UIDS else None)
    return reference


def _content(report: Report, images: Sequence[Dataset], model: str) -> Dataset:
    root = sr.ContainerContentItem(
        codes.LN.DiagnosticImagingReport, is_content_continuous=False, template_id=TEMPLATE
    )
    device = sr.DeviceObserverIdentifyingAttributes(
        uid=uid.generate_uid(entropy_srcs=[model]), name="cxr-jax", model_name=model
    )
    summary = _text(codes.LN.Summary, f"{report.notice}. No person has verified this report.")
    # Whole and in one item, since a viewer may show or copy one item alone.
    text = _text(codes.DCM.Finding, str(report))
    if images:
        text.ContentSequence = sr.ContentSequence(
            [
                sr.ImageContentItem(
                    codes.DCM.SourceOfMeasurement,
                    image.SOPClassUID,
                    image.SOPInstanceUID,
                    relationship_type=sr.RelationshipTypeValues.INFERRED_FROM,
                )
                for image in images
            ]
        )
    root.ContentSequence = sr.ContentSequence(
        [
            *sr.LanguageOfContentItemAndDescendants(sr.CodedConcept("en", "RFC5646", "English")),
            *sr.ObserverContext(codes.DCM.Device, device),
            _section(codes.LN.Summary, summary),
            _section(codes.cid7001.Findings, text),
        ]
    )
    return root


def _text(name: sr.CodedConcept, text: str) -> sr.TextContentItem:
    return sr.TextContentItem(name, "\r\n".join(text.splitlines()), _CONTAINS)


def _section(heading: sr.CodedConcept, item: sr.ContentItem) -> sr.ContainerContentItem:
    section = sr.ContainerContentItem(
        heading, is_content_continuous=False, relationship_type=_CONTAINS
    )
    section.ContentSequence = sr.ContentSequence([item])
    return section
