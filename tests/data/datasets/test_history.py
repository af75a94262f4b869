from datetime import datetime

import numpy as np
import pytest
from data_kit import read_source, write_table
from dicom_files import write_dicom
from table_kit import workbook

from cxr_jax.data.context import prior_rows, warn_of_unknown_order
from cxr_jax.data.study import Study
from tools.invent_mimic import invent_mimic

DAYS = datetime(2024, 3, 4), datetime(2024, 3, 4, 9), datetime(2024, 2, 5)


def priors(*visits):
    return prior_rows(
        [
            Study(id=str(row), patient=patient, images=(), order=order, report=report)
            for row, (patient, order, report) in enumerate(visits)
        ]
    )


def test_a_prior_is_the_patients_latest_earlier_study_with_a_report():
    visits = [("7", (9,), "d"), ("007", (1,), "a"), ("8", (8,), "x"), ("7", (3,), "b")]
    assert priors(*visits, ("7", (5,), "")) == [3, None, None, 1, 3]


def test_a_tie_or_an_unknown_order_gives_no_prior():
    assert priors(("a", (), "x"), ("a", (2,), "x"), ("a", (2,), "x")) == [None] * 3
    same_day = ("a", (2,), "w"), ("a", (2, 60), "x"), ("a", (2, 90), "y"), ("a", (1, 99), "y")
    assert priors(*same_day) == [3, 3, 1, None]


def test_a_view_of_the_same_examination_is_no_prior():
    assert priors(("a", (2, 60), "x"), ("a", (2, 61), "x"), ("a", (3, 0), "x")) == [None, None, 1]


def table(folder, heading, *cells, report="Fine {}."):
    rows = [f"{n}.png,A,{report.format('abcdef'[n])},{cell}" for n, cell in enumerate(cells)]
    text = "\n".join([f"image,patient,report,{heading}", *rows])
    source = write_table(folder, text, *(f"{n}.png" for n in range(len(cells))))
    return read_source("custom", source).studies


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("Study Date", ["2024-04-03", "2023-12-31T23:10:00+01:00", "2024/3/14"]),
        ("date", ["20240403", "20231231.0", "20240314101500"]),
        ("exam_date", ["3/4/2024", "31/12/2023", "14.03.2024"]),
        ("exam_date", ["4/3/24", "12/31/23", "3/14/24"]),
        ("date", ["3-Apr-24", '"Dec 31, 2023"', "14 March 2024"]),
        ("date", ["45385", "45291", "45365.5"]),
        ("date", ["3/14/2024 1:05 PM", "3/14/2024 12:30 AM", "3/14/2024 9:00 AM"]),
        ("date,time", ["2024-03-14,13:05", "2024-03-14,00:30", "2024-03-14,9:00:01"]),
        ("patient_report_date_order", ["10", "2", "9.0"]),
    ],
)
def test_dates_as_people_save_them(tmp_path, capsys, heading, cells):
    studies = table(tmp_path, heading, *cells)
    warn_of_unknown_order(studies)
    assert prior_rows(studies) == [2, None, 1] and not capsys.readouterr().err


def test_a_workbooks_dates_have_no_time(tmp_path):
    rows = [[f"{n}.png", "A", f"Fine {'abc'[n]}.", day] for n, day in enumerate(DAYS)]
    write_table(tmp_path, "", "0.png", "1.png", "2.png")
    (file := tmp_path / "table.xlsx").write_bytes(
        workbook(a=[["image", "patient", "report", "date"], *rows])
    )
    assert prior_rows(read_source("custom", str(file)).studies) == [2, 2, None]


@pytest.mark.parametrize(
    "cells",
    [
        ["3/4/2024", "4/3/2024"],
        ["13/4/2024", "4/13/2024"],
        ["24/01/31", "24/02/03"],
        ["2024-03-04", "13/4/2024"],
        ["soon", "19000101"],
    ],
)
def test_an_unclear_order_is_named_only_when_priors_are_wanted(tmp_path, capsys, cells):
    studies = table(tmp_path, "date", *cells)
    assert [study.order for study in studies] == [(), ()] and not capsys.readouterr().err
    warn_of_unknown_order(studies)
    said = " ".join(capsys.readouterr().err.split())
    assert "2 studies have no known order" in said and "2024-01-31" in said


def test_headers_give_the_order_unless_they_have_one_date(tmp_path):
    source = write_table(tmp_path, "image,patient,report\n0,A,One.\n1,A,Two.\n2,A,Three.")
    for last, expected in ("20230101", [1, 2, None]), ("20240101", [None] * 3):
        for n, when in enumerate([("20240101", "1430"), ("20240101", "093000.5"), (last, "")]):
            write_dicom(
                tmp_path / str(n), np.eye(8, dtype=np.uint16), StudyDate=when[0], StudyTime=when[1]
            )
        assert prior_rows(read_source("custom", source).studies) == expected


def test_an_indication_is_scrubbed_and_never_the_report(tmp_path):
    studies = table(tmp_path, "Clinical History", "Cough since 3/14/2024", "NA", "Cough. Fine c.")
    assert [study.indication for study in studies] == ["Cough since XXXX", "", ""]
    [study] = table(tmp_path, "sex", "F", report="HISTORY: Mrs. Roe fell. FINDINGS: Fine.")
    assert (study.indication, study.report) == ("Mrs. XXXX fell.", "Fine.")


def test_mimic_is_ordered_by_its_metadata_and_not_its_ids(tmp_path):
    studies = read_source("mimic_cxr", str(invent_mimic(tmp_path, 4))).studies
    assert prior_rows(studies) == [None, 0, 3, None]
    assert [s.indication for s in studies[:3]] == [
        "___ with an invented cough.",
        "Invented fever.",
        "",
    ]
