"""Choosing a study's views by their headers and, where those leave a choice, their pixels."""

import csv
import functools
import gzip
from ast import literal_eval

import numpy as np
import pydicom
import pytest
from dicom_files import write_dicom
from PIL import Image
from pydicom import uid

from cxr_jax.data.xray.header import describe, read_header
from cxr_jax.data.xray.inputs import (
    find_studies,
    needs_a_look,
    passed_over_by_header,
    studies_by_accession,
)

PIXELS = np.arange(64, dtype=np.uint16).reshape(8, 8) * 60
PA = {"BodyPartExamined": "CHEST", "ViewPosition": "PA"}
CAPTURE = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "OT"}
DERIVED = {"ImageType": ["DERIVED", "PRIMARY"]}
DOUBTFUL = {
    "screen": CAPTURE | {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]},
    "dose sheet": CAPTURE | {"SeriesDescription": "Dose Info", "BodyPartExamined": "CHEST"},
    "raw by intent": PA | {"PresentationIntentType": "FOR PROCESSING"},
    "raw by class": PA | {"SOPClassUID": uid.DigitalXRayImageStorageForProcessing},
    "knee": {"BodyPartExamined": "KNEE", "ViewPosition": "LL"},
    "series": {"StudyDescription": "Chest and pelvis", "SeriesDescription": "Pelvis AP"},
    "CT": PA | {"Modality": "CT"},
}


def film(*lungs):
    """A body with a dark lung at each of these columns."""
    columns = np.arange(64)
    profile = 3500 - sum(2500 * np.exp(-(((columns - lung) / 7) ** 2)) for lung in lungs)
    return (profile + 8 * columns[:, None]).astype(np.uint16)


FRONTAL, OTHER_FRONTAL, LATERAL = film(18, 46), film(16, 45), film(30)


def study(folder, *headers, images=None, **shared_tags):
    tags = {"StudyInstanceUID": "1.2", "AccessionNumber": "007a"} | shared_tags
    files = enumerate(zip(images or [PIXELS] * len(headers), headers, strict=True))
    return [write_dicom(folder / f"IM{n}", image, **tags | own) for n, (image, own) in files]


def only_study(folder):
    (files,) = find_studies([folder])[0].values()
    return files


@pytest.mark.parametrize("name", DOUBTFUL)
def test_the_chest_is_used_alone_and_the_study_says_so(tmp_path, capsys, name):
    other, chest = study(tmp_path, DOUBTFUL[name], PA)
    assert find_studies([tmp_path]) == ({"IM1": [chest]}, [])
    assert capsys.readouterr().err.startswith(f"{other} was passed over, since its header says")
    assert studies_by_accession(tmp_path) == ({"007a": [chest]}, [])
    (warning,) = only_study(tmp_path).warnings
    assert warning.startswith("IM0: It was passed over, since its header says")


@pytest.mark.parametrize("name", DOUBTFUL)
def test_with_nothing_better_it_is_kept_for_the_guards_to_judge(tmp_path, name):
    (file,) = study(tmp_path, DOUBTFUL[name])
    assert find_studies([tmp_path]) == ({"IM0": [file]}, [])
    assert len(read_header(file.read_bytes()).doubts) == 1


@pytest.mark.parametrize(
    "image, reason",
    [
        (FRONTAL, "repeats"),
        (OTHER_FRONTAL, "derived"),
        (np.where(np.eye(64), 0, 4095).astype(np.uint16), "page of text"),
        (LATERAL, None),
    ],
)
def test_a_secondary_capture_is_kept_only_if_it_is_the_other_view(tmp_path, image, reason):
    capture, chest = study(tmp_path, CAPTURE, PA, images=[image, FRONTAL])
    files = only_study(tmp_path)
    assert files == ([chest] if reason else [chest, capture])
    assert not reason or reason in files.passed_over[capture]


def test_pixels_find_the_lateral_where_every_header_says_pa(tmp_path):
    images = [OTHER_FRONTAL, FRONTAL, FRONTAL, LATERAL]
    files = study(tmp_path, PA | DERIVED, PA, PA, PA | DERIVED, images=images)
    assert only_study(tmp_path) == [files[1], files[3]]
    assert set(only_study(tmp_path).passed_over) == {files[0], files[2]}


def test_of_many_views_a_damaged_one_gives_way(tmp_path):
    files = study(tmp_path, PA, PA, {}, images=[FRONTAL, OTHER_FRONTAL, LATERAL])
    files[0].write_bytes(files[0].read_bytes()[:-20])
    studies, problems = find_studies([tmp_path])
    assert studies == {"IM1+IM2": files[1:]} and len(problems) == 1
    assert studies["IM1+IM2"].warnings == ("IM0: It was passed over, since it could not be read.",)


def test_a_users_positions_and_order_are_believed(tmp_path):
    a, b, c = study(tmp_path, {}, {}, {}, images=[FRONTAL, OTHER_FRONTAL, LATERAL])
    listed = {"one": {c: "frontal", b: "lateral", a: "frontal"}}
    assert find_studies([], listed=listed) == ({"one": [c, b]}, [])


@pytest.mark.parametrize(
    "tag, first, second",
    [
        ("PatientSex", "F", "M"),
        ("PatientAge", "030Y", "070Y"),
        ("PatientBirthDate", "19500101", "19600101"),
        ("PatientName", "ONE^A", "TWO^B"),
        ("StudyDate", "20010101", "20020101"),
        ("AccessionNumber", "1", "2"),
    ],
)
def test_one_uid_does_not_join_two_examinations(tmp_path, tag, first, second):
    study(tmp_path, {tag: first}, {tag: second}, {tag: first}, PatientID="ANON")
    assert list(find_studies([tmp_path])[0]) == ["IM0+IM2", "IM1"]


def code(value, meaning=""):
    item = pydicom.Dataset()
    item.CodeValue, item.CodeMeaning = value, meaning
    return [item]


@pytest.mark.parametrize(
    "tags, field, value",
    [
        ({"ViewPosition": "RL"}, "view", "LATERAL"),
        ({"ViewPosition": "LARGE LATERAL"}, "view", "LATERAL"),
        ({"ViewCodeSequence": code("R-10206")}, "view", "AP"),
        ({"ViewCodeSequence": code("7", "postero-anterior")}, "view", "PA"),
        ({"SeriesDescription": "Thorax p.a."}, "view", "PA"),
        ({"SeriesDescription": "Chest PA and lateral"}, "view", ""),
        ({"SeriesDescription": "Left lateral decubitus"}, "view", ""),
        ({"PatientAge": "018M"}, "age", 1.5),
        ({"PatientAge": "000Y"}, "age", None),
        ({"PatientBirthDate": "20000101", "StudyDate": "20080101"}, "age", 8),
        ({"PatientBirthDate": "20080101", "StudyDate": "20080101"}, "age", None),
        ({"PatientSex": "O"}, "sex", ""),
        ({"Modality": "RX"}, "not_a_chest", ""),
    ],
)
def test_what_a_header_says(tmp_path, tags, field, value):
    assert getattr(read_header(study(tmp_path, tags)[0]), field) == pytest.approx(value)


@pytest.mark.parametrize(
    "lateral",
    [
        {},
        DERIVED,
        PA | DERIVED,
        {"BodyPartExamined": "PECTUS"},
        {"SeriesDescription": "Lateral, reduced dose"},
    ],
)
def test_a_lateral_is_kept(tmp_path, lateral):
    files = study(tmp_path, PA, lateral)
    assert find_studies([tmp_path]) == ({"IM0+IM1": files}, [])
    assert read_header(files[0]).doubts == read_header(files[1]).doubts == ()


def test_a_damaged_chest_is_not_replaced_by_a_knee(tmp_path):
    chest, _ = study(tmp_path, PA, DOUBTFUL["knee"])
    chest.write_bytes(chest.read_bytes()[:-20])
    assert find_studies([tmp_path]) == ({"IM0": [chest]}, [])


def test_a_listed_pair_is_used_as_listed(tmp_path):
    files = study(tmp_path, PA, DOUBTFUL["knee"])
    (tmp_path / "pairs.csv").write_text("id,image\na,IM0\na,IM1\n")
    assert find_studies([], tmp_path / "pairs.csv") == ({"a": files}, [])


@pytest.mark.parametrize("kind", ["1.2.3.4.5", uid.RawDataStorage, uid.EncapsulatedPDFStorage])
def test_a_discs_other_objects_are_no_errors(tmp_path, kind):
    chest, other = study(tmp_path, PA, {"SOPClassUID": kind})
    dataset = pydicom.dcmread(other)
    del dataset.Rows, dataset.Columns, dataset.PixelData
    dataset.save_as(other)
    Image.new("L", (16, 16)).save(tmp_path / "viewer.ico")
    (tmp_path / "weights.csv").write_text("BMI,weight\n" + "21,70\n" * 30)
    assert find_studies([tmp_path]) == ({"IM0": [chest]}, [])


def test_files_that_cannot_be_joined_are_named(tmp_path):
    lateral, frontal = study(tmp_path / "a", {"ViewPosition": "LL"}, PA)
    (unnumbered,) = study(tmp_path / "b", PA, AccessionNumber="")
    mixed = study(tmp_path / "c", PA, {"PatientID": "ANOTHER"}, AccessionNumber="8")
    studies, problems = studies_by_accession(tmp_path)
    assert studies == {"007a": [frontal, lateral]}
    assert problems == [
        f"{unnumbered}: has no accession number",
        *(f"{file}: shares its accession number with another patient's file" for file in mixed),
    ]


def test_identifiers_are_given_and_never_shown(tmp_path):
    header = read_header(study(tmp_path, PA)[0])
    assert (header.accession, header.study_uid) == ("007a", "1.2")
    assert not any(secret in repr(header) for secret in ("007a", "1.2", "SECRET"))


@pytest.mark.parametrize(
    "name, ids",
    [
        ("dose_sheet", ["IM1"]),
        ("raw_twin", ["IM2"]),
        ("pelvis_and_chest", ["IM2"]),
        ("disc_other_objects", ["IM1"]),
        ("derived_frontal", ["IM1+IM2"]),
        ("body_part", ["IM1+IM2"]),
        ("view_elsewhere", ["IM1+IM3"]),
        ("duplicate_file", ["IM1(1)+IM2"]),
        ("one_uid", ["person1", "person2"]),
    ],
)
def test_the_hard_studies(shared, name, ids):
    (folder,) = shared.glob(f"hard_inputs*/studies/{name}")
    studies, problems = find_studies([folder])
    assert (list(studies), problems) == (ids, [])


def test_no_pair_of_iu_xrays_real_headers_loses_a_view(shared):
    @functools.cache
    def header(**cells):
        dataset = pydicom.Dataset()
        dataset.ensure_file_meta()
        dataset.update({k: literal_eval(v) if "[" in v else v for k, v in cells.items()})
        return describe(dataset)

    studies = {}
    with gzip.open(shared / "iu_xray/dicom_headers.csv.gz", "rt") as file:
        for row in csv.DictReader(file):
            name = row.pop("imageid")
            cells = {title.replace(" ", ""): cell for title, cell in row.items()}
            studies.setdefault(name.split("_")[0], {})[name] = header(**cells)
    pairs = [headers for headers in studies.values() if len(headers) == 2]
    assert len(pairs) == 3209
    assert not any(passed_over_by_header(pair) or needs_a_look(pair) for pair in pairs)
    assert not any(header.doubts for pair in pairs for header in pair.values())
