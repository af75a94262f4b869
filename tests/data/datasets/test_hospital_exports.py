"""The `custom` dataset on tables as hospitals export them. Every patient and report is invented."""

import numpy as np
import pytest
from data_kit import read_source, write_table
from dicom_files import write_dicom
from pydicom.uid import generate_uid
from table_kit import workbook

from cxr_jax.base.messages import InputError

REPORT = (
    "INDICATION: Rule out effusion.\nFINDINGS: A wide\nheart.\nIMPRESSION: Cardiomegaly.\n"
    "Electronically signed by Dr. Madeup"
)


def pacs(folder, *numbers):
    for index, number in enumerate(numbers):
        pixels = np.arange(4096, dtype=np.uint16).reshape(64, 64)
        tags = {"AccessionNumber": number, "StudyInstanceUID": generate_uid(None, [number])}
        write_dicom(folder / f"{index}/IM1", pixels, **tags)


def export(folder, *numbers):
    rows = [[number, f"M{index}", REPORT, "Ward 3"] for index, number in enumerate(numbers)]
    header = ["Accession #", "MRN", "Report Text", "Location"]
    (folder / "export.xlsx").write_bytes(workbook(Sheet=[["Our export"], [], header, *rows]))
    return str(folder / "export.xlsx")


def test_reports_join_dicom_files_on_accession_number(tmp_path, capsys):
    pacs(tmp_path / "pacs", "0011", "12", "AB13", "14")
    found = read_source("custom", export(tmp_path, 11, "12.0", "ab13", 15, None))
    assert [(s.id, s.patient, s.report, s.images[0].parent.name) for s in found.studies] == [
        ("0011", "M0", "A wide heart.", "0"),
        ("12", "M1", "A wide heart.", "1"),
        ("AB13", "M2", "A wide heart.", "2"),
    ]
    assert found.dropped == {
        "no DICOM image has its accession number": 2,
        "no row has its accession number": 1,
    }
    assert "not used: 'Location'" in capsys.readouterr().err


def test_images_may_lie_elsewhere(tmp_path):
    pacs(tmp_path / "pacs", "11")
    (folder := tmp_path / "tables").mkdir()
    for source in export(folder, 11), write_table(folder, f'image,report\n0/IM1,"{REPORT}"'):
        (study,) = read_source("custom", source, "both", images=str(tmp_path / "pacs")).studies
        assert study.report == "Findings: A wide heart. Impression: Cardiomegaly."
        assert study.images == (tmp_path / "pacs/0/IM1",)
    with pytest.raises(InputError, match=r"no DICOM image under .*data\.images"):
        read_source("custom", export(folder, 11))
    with pytest.raises(InputError, match="gone: no such folder"):
        read_source("custom", source, images="gone")


def test_lost_zeros_are_not_guessed(tmp_path):
    pacs(tmp_path, "011", "0011")
    assert len(read_source("custom", export(tmp_path, "011", "0011")).studies) == 2
    with pytest.raises(InputError, match=r"line 4: .* 11 could be any of"):
        read_source("custom", export(tmp_path, 11))


def test_chexpert_plus(tmp_path):
    places = ["study1/view1_frontal", "study1/view2_lateral", "study2/view1_frontal"]
    rows = [f"valid/patient7/{p}.jpg,patient7,HISTORY: Cough.,One.,Two.,valid\n" for p in places]
    header = "path_to_image,deid_patient_id,report,section_findings,section_impression,split\n"
    source = write_table(
        tmp_path, header + "".join(rows), *(f"valid/patient7/{p}.png" for p in places)
    )
    studies = read_source("custom", source, "both").studies
    assert [(s.id, s.patient, len(s.images), s.report, s.split) for s in studies] == [
        ("patient7_study1", "patient7", 2, "Findings: One. Impression: Two.", "val"),
        ("patient7_study2", "patient7", 1, "Findings: One. Impression: Two.", "val"),
    ]


def test_views_as_people_type_them(tmp_path):
    text = "image,report,study,view\na,Fine.,1,\nb,,1,Lat.\nc,,1,P.A."
    (study,) = read_source("custom", write_table(tmp_path, text, *"abc")).studies
    assert [path.name for path in study.images] == ["c", "b"]


def test_other_headings_and_cells_that_stand_for_nothing(tmp_path):
    cells = ["Fine.,P1", "Fine.,NA", "NA,P2", "nan,P2", "#N/A,P2", "NULL,P2"]
    rows = "".join(f"{n}.png,{cell},test\n" for n, cell in enumerate(cells))
    images = (f"{n}.png" for n in range(6))
    source = write_table(tmp_path, f"image,report,Patient Number,Split Name\n{rows}", *images)
    found = read_source("custom", source)
    assert [(s.patient, s.split) for s in found.studies] == [("P1", "test"), ("of study 1", "test")]
    assert found.dropped == {"no text in the chosen section": 4}


@pytest.mark.parametrize(
    ("text", "section", "message"),
    [
        ("report,mrn\nFine.,1", "findings", "no column 'image', nor an 'accession number'"),
        ("image,words\na,Fine.", "findings", "no column 'report'"),
        ("image,report\na,Fine.", "both", "needs an impression column, or headed reports"),
    ],
)
def test_what_a_table_lacks_is_named(tmp_path, text, section, message):
    with pytest.raises(InputError, match=message):
        read_source("custom", write_table(tmp_path, text), section)


def test_the_shared_exports(shared):
    tables = shared / "hard_inputs/tables"
    studies = read_source("custom", str(tables / "hospital/reports.xlsx")).studies
    assert ["enlarged" in study.report for study in studies] == [False, True] * 3
    assert not any("effusion" in study.report or "signed" in study.report for study in studies)
    studies = read_source("custom", str(tables / "chexpert_plus/table.csv")).studies
    assert (len(studies), len({study.patient for study in studies})) == (4, 2)
