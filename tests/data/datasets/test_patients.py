"""No patient of a user's table is on both sides, and no study is cut in two. All are invented."""

import numpy as np
import pytest
from data_kit import read_source, write_table
from dicom_files import write_dicom
from pydicom.uid import generate_uid

from cxr_jax.base.messages import InputError
from cxr_jax.data.splits import by_stored_id, patient_key, split_fold, split_studies
from cxr_jax.data.study import SPLITS

PIXELS = np.arange(4096, dtype=np.uint16).reshape(64, 64)


def read(folder, header, rows):
    """The first cell of each row names an image, which is made if it is not there."""
    source = write_table(folder, "\n".join([header, *rows]), *(row.split(",")[0] for row in rows))
    return read_source("custom", source).studies


def sizes(studies):
    """How many studies and patients."""
    return len(studies), len({study.patient for study in studies})


@pytest.mark.parametrize(
    "path",
    [
        "train/patient{p:05d}/study{s}/view1_frontal.png",
        "files/p10/p1000000{p}/s500000{p}{s}/a.jpg",
        "images/{p:08d}_00{s}.png",
        "CXR{p}_IM-0001-{s}001.png",
    ],
)
def test_the_patient_is_found_in_a_public_datasets_file_names(tmp_path, path):
    rows = [f"{path.format(p=p, s=s)},Report {p}{s}." for p in range(8) for s in (1, 2)]
    studies = read(tmp_path, "image,report", rows)
    assert sizes(studies) == (16, 8)
    assert len({(study.patient, study.report[-3]) for study in studies}) == 8


@pytest.mark.parametrize("path", ["88{p}/{n}.png", "sub-{p}/{n}.png", "2024010{p}_00{n}.png"])
@pytest.mark.parametrize("split", ["", ",split"])
def test_a_table_without_patients_is_read_but_not_split(tmp_path, path, split):
    parts = [",train"] * 4 + [",test"] * 2 if split else [""] * 6
    rows = [f"{path.format(p=n // 2, n=n)},Fine.{part}" for n, part in enumerate(parts)]
    studies = read(tmp_path, f"image,report{split}", rows)
    message = r"table\.csv, line 2: no patient .* 6 of 6 .*one_study_per_patient=true"
    with pytest.raises(InputError, match=message):
        split_studies(studies, split_file=None, seed=0)
    with pytest.raises(InputError, match=message):
        split_fold(studies, folds=2, fold=0, seed=0)
    studies = read_source("custom", tmp_path / "table.csv", one_study_per_patient=True).studies
    assert sizes(studies) == (6, 6) and split_studies(studies, split_file=None, seed=0)


def test_a_few_rows_without_a_patient_are_refused_too(tmp_path):
    studies = read(tmp_path, "image,report,patient", ["a,A.,P", "b,B.,", "c,C.,Q", "d,D.,R"])
    with pytest.raises(InputError, match=r"line 3: no patient is named, for 1 of 4"):
        split_studies(studies, split_file=None, seed=0)


@pytest.mark.parametrize("in_header", [False, True])
def test_patient_zero_is_a_patient(tmp_path, in_header):
    rows = []
    for name, patient, part in ("a", "0", "train"), ("b", "1", "val"), ("c", "000", "test"):
        write_dicom(tmp_path / name, PIXELS, PatientID=patient)
        rows.append(f"{name},Fine.,{part},{'' if in_header else patient}")
    with pytest.raises(InputError, match="patient 0 is in both train and test"):
        split_studies(read(tmp_path, "image,report,split,patient", rows), split_file=None, seed=0)
    assert patient_key("0.0") == patient_key("00") == "0"


def test_a_patient_in_the_path_cannot_cross_the_tables_own_split(tmp_path):
    rows = [f"patient{n % 2}/study{n}/a.png,A.,{part}" for n, part in enumerate(SPLITS, 1)]
    with pytest.raises(InputError, match="patient1 is in both train and test"):
        split_studies(read(tmp_path, "image,report,split", rows), split_file=None, seed=0)


@pytest.mark.parametrize(
    "heading", ["Anon Patient Key", "person_id", "PID", "Patient No.", "Hospital Number"]
)
def test_other_headings_of_the_patient(tmp_path, heading):
    studies = read(
        tmp_path, f"image,report,{heading}", [f"{c}.png,A.,Quill{c > 'b'}" for c in "abcd"]
    )
    assert sizes(studies) == (4, 2)


def test_a_name_is_not_taken_for_a_patients_id(tmp_path):
    (study,) = read(tmp_path, "image,report,Patient Name", ["a.png,Quill has a mass.,Quill"])
    assert study.no_patient and "Quill" not in study.patient + study.report


@pytest.mark.parametrize("column", ["image", "accession"])
@pytest.mark.parametrize(("ids", "patients"), [("AABB", 2), (["ANONYMOUS"] * 4, 4), ("ZZZZ", 4)])
def test_the_patient_and_the_view_are_found_in_the_header(tmp_path, column, ids, patients):
    for n, patient in enumerate(ids):
        tags = {"AccessionNumber": f"N{n}", "StudyInstanceUID": generate_uid(None, [str(n)])}
        write_dicom(tmp_path / f"N{n}", PIXELS, PatientID=patient, ViewPosition="AP", **tags)
    studies = read(tmp_path, f"{column},report", [f"N{n},Fine." for n in range(4)])
    assert sizes(studies) == (4, patients) and {study.positions for study in studies} == {("AP",)}
    assert [bool(study.no_patient) for study in studies] == [patients == 4] * 4


def test_two_headers_of_a_study_that_both_say_pa_say_nothing(tmp_path):
    for name, view, uid in (
        ("a", "PA", "1.1"),
        ("b", "PA", "1.1"),
        ("c", "LL", "2"),
        ("d", "PA", "2"),
    ):
        write_dicom(tmp_path / name, PIXELS, ViewPosition=view, StudyInstanceUID=uid)
    studies = read(tmp_path, "image,report,study", ["a,A.,1", "b,,1", "c,B.,2", "d,,2"])
    assert [study.positions for study in studies] == [("", ""), ("PA", "LATERAL")]


def test_a_formatted_number_is_the_same_patient(tmp_path):
    spellings = ["1234", "1,234", "1.234", "1\u00a0234", "001234", "1,234.00", "'1234"]
    assert set(map(patient_key, spellings)) == {"1234"}
    rows = [f'{n}.png,A.,"{spelling}"' for n, spelling in enumerate(spellings)]
    assert sizes(read(tmp_path, "image,report,patient", rows)) == (7, 1)
    plain = ["CXR12", "P-1", "12.5", "1.2.840", "NIH-0"]  # seeded splits follow from these keys
    assert list(map(patient_key, plain)) == plain


def test_views_are_joined_by_the_study_column(tmp_path):
    rows = [f"{view}{n}.png,Report {n}.,{n},{view}" for n in range(4) for view in ("PA", "LL")]
    studies = read(tmp_path, "image,report,uid,view", rows)
    assert [study.positions for study in studies] == [("PA", "LATERAL")] * 4
    # A run that was made when each image was a study still finds it.
    old = by_stored_id(studies)["LL2"]
    assert (old.images, old.report) == ((tmp_path / "LL2.png",), "Report 2.")


def test_a_studys_number_counts_within_its_patient(tmp_path):
    rows = ["a,A.,P,1", "b,,,1", "c,B.,P,2", "d,C.,Q,1", "e,D.,Q,2"]
    studies = read(tmp_path, "image,report,patient,study", rows)
    assert [(s.id, len(s.images)) for s in studies] == [
        ("P_1", 2),
        ("P_2", 1),
        ("Q_1", 1),
        ("Q_2", 1),
    ]
    rows = ["a,A.,P,1", "b,A.,Q,1", "c,B.,P,2", "d,C.,Q,3"]
    with pytest.raises(InputError, match="lines 2 and 3: study 1 has more than one patient"):
        read(tmp_path, "image,report,patient,study", rows)


def test_copies_of_a_report_may_differ_in_their_identifiers_alone(tmp_path):
    rows = [
        "a,Effusion since 3/5/2001. Told Dr. Quill.,1",
        "b,Effusion since 2001-04-05. Told Dr. Vex.,1",
    ]
    (study,) = read(tmp_path, "image,report,study", rows)
    assert study.report.startswith("Effusion since XXXX.") and len(study.images) == 2
    with pytest.raises(InputError, match="more than one report"):
        read(tmp_path, "image,report,study", ["a,A 2 cm mass.,1", "b,A 3 cm mass.,1"])


def test_a_rows_own_identifiers_leave_its_report(tmp_path):
    header = "image,report,MRN,Patient Name,Last Name,Radiologist"
    (study,) = read(
        tmp_path, header, ["a,Zed Vex (K77) has a 2.5 cm mass per Quill.,K77,Zed,Vex,Quill"]
    )
    assert study.report == "XXXX (XXXX) has a 2.5 cm mass per XXXX."


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("header_patient", (24, 12, 24)),
        ("path_patient", (24, 12, 24)),
        ("study_column", (12, 12, 24)),
        ("study_per_patient", (24, 12, 24)),
        ("anonymised_apart", (12, 12, 24)),
    ],
)
def test_the_shared_tables(shared, folder, expected):
    studies = read_source(
        "custom", str(shared / f"hard_inputs_2/tables/{folder}/table.csv")
    ).studies
    assert (*sizes(studies), sum(len(study.images) for study in studies)) == expected
