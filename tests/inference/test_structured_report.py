"""`predict --dicom`. Where they are installed, DCMTK and dicom3tools check its files."""

import shutil
import subprocess

import numpy as np
import pydicom
import pytest
from dicom_files import write_dicom
from PIL import Image
from run_kit import save_phantom

pytest.importorskip("highdicom", reason="needs the extra `dicom`")

STUDY = {"StudyInstanceUID": "1.2.3", "SeriesInstanceUID": "1.2.3.4", "AccessionNumber": "A7"}
MESSY = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Jörg", "PatientSex": "U"}


@pytest.fixture
def dicom(tmp_path):
    def write(name, number, **tags):
        pixels = np.asarray(Image.open(save_phantom(number, tmp_path / "phantom.png")))
        return write_dicom(tmp_path / f"in/{name}.dcm", pixels, bits=8, **tags)

    return write


def items(item):
    for child in item.get("ContentSequence", ()):
        yield child
        yield from items(child)


def test_a_dicom_study_gets_an_unverified_report_in_that_study(
    predict, grounded_run, dicom, scan, tmp_path
):
    views = [dicom(name, 5000 + n, **STUDY, **MESSY) for n, name in enumerate("xy")]
    row, _ = predict(out := tmp_path / "out", *views, scan, "--dicom", workdir=grounded_run)
    [file] = (out / "dicom_reports").iterdir()
    report = pydicom.dcmread(file)
    assert (report.StudyInstanceUID, report.AccessionNumber) == ("1.2.3", "A7")
    assert (report.PatientName, report.PatientID) == ("Müller^Jörg", "SECRET7")
    assert report.SeriesInstanceUID != "1.2.3.4" and report.Modality == "SR"
    assert (report.VerificationFlag, report.ContentQualification) == ("UNVERIFIED", "RESEARCH")
    text = "\n".join(item.get("TextValue", "") for item in items(report)).replace("\r", "")
    assert row["report"] in text and row["notice"] in text
    images = [item.ReferencedSOPSequence[0] for item in items(report) if item.ValueType == "IMAGE"]
    assert [image.ReferencedSOPInstanceUID for image in images] == [
        pydicom.dcmread(view).SOPInstanceUID for view in views
    ]

    before = file.read_bytes()  # which an archive may already hold, under its UID
    for flags in ["--dicom", "--keep_ids"], ["--keep_ids"]:
        predict(out, *views, scan, *flags, workdir=grounded_run)
        assert file.read_bytes() == before


def test_no_report_is_filed_under_two_patients_or_no_study(predict, dicom, tmp_path, capsys):
    dicom("a", 5000, **STUDY), dicom("b", 5001, **STUDY, PatientID="OTHER"), dicom("c", 5002)
    (table := tmp_path / "in/pairs.csv").write_text("id,image\nx,a.dcm\nx,b.dcm\ny,c.dcm\n")
    assert len(predict(tmp_path / "out", f"--studies={table}", "--dicom", "--no_guards")) == 2
    said = capsys.readouterr().err
    assert "different patients, so x has no" in said and "Instance UID, so y has no" in said
    assert not (tmp_path / "out/dicom_reports").exists()


@pytest.mark.parametrize(
    "declared, name",
    [
        (None, "林^小舟".encode("gb2312")),
        ("ISO_IR 192", "Müller^Jörg".encode("latin-1")),
        ("ISO_IR 100", "Müller^Jörg".encode()),
        ("GB18030", "林^小舟".encode("gb18030")),
        (["", "ISO 2022 IR 87"], "Yamada=山田^太郎".encode("iso2022_jp")),
    ],
)
def test_the_patient_keeps_the_images_own_bytes(predict, dicom, tmp_path, declared, name):
    name += b" " * (len(name) % 2)
    tags = dict.fromkeys(("PatientName", "PatientID"), "X" * len(name))
    tags |= {"SpecificCharacterSet": declared} if declared else {}
    file = dicom("胸", 5000, **STUDY, **tags, BodyPartExamined="HIP")  # so the text has its name
    file.write_bytes(file.read_bytes().replace(b"X" * len(name), name))
    predict(tmp_path / "out", file, "--dicom", "--no_pictures", "--no_guards")
    report = pydicom.dcmread(tmp_path / "out/dicom_reports/胸.dcm")
    assert report.get_item("PatientName").value == report.get_item("PatientID").value == name
    assert report.get("SpecificCharacterSet") == declared
    text = "".join(item.get("TextValue", "") for item in items(report))
    assert "胸.dcm" in text or "\\u80f8.dcm" in text


@pytest.mark.parametrize("tool", ["dsrdump", "dciodvfy"])
def test_other_peoples_tools_find_no_error(tool, predict, dicom, tmp_path):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}, from Debian's dcmtk or dicom3tools")
    dicom("messy", 5000, **STUDY, **MESSY), dicom("bare", 5001, StudyInstanceUID="1.2.4")
    predict(tmp_path / "out", tmp_path / "in", "--dicom", "--no_pictures")
    for name in "messy", "bare":
        file = tmp_path / f"out/dicom_reports/{name}.dcm"
        done = subprocess.run([tool, file], capture_output=True, errors="replace", check=True)
        said = done.stdout + done.stderr
        assert "Enhanced" in said and "Error" not in said and "E: " not in done.stderr
