import gzip
import json
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table_kit import workbook

from cxr_jax.base.messages import InputError
from cxr_jax.data.tables import formats
from cxr_jax.data.tables.cells import id_key, restore_id
from cxr_jax.data.tables.rows import MAX_CELL, format_csv, iter_table, read_table
from cxr_jax.evaluation.report_files import read_reports

REPORTS = {"a": "Heart big, lungs dim; é.", "7": ""}
TEXT = REPORTS["a"]
RECORDS = [{"id": "a", "report": TEXT}, {"id": 7, "report": None}]
CELLS = [[None, "a", TEXT], [], [None, 7.0]]
PIECES = [*"'=-+@\",;\t\n aé\0\x85心§", "NA", "\nb,c", '" ', "Ã©", "coding: cp1252", "≥5"]


def read(path):
    file = read_reports(path, "report")
    return {id_: record.text for id_, record in file.by_id(file.id_column).items()}


def write(folder, name, text):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("plain.csv", f'id,report\na,"{TEXT}"\n7,\n'),
        ("excel.csv", f'\ufeffsep=;\r\nID;Report;;\r\na;"{TEXT}";;\r\n;;;\r\n7;;;\r\n'),
        ("mac.csv", f'id,report\ra,"{TEXT}"\r7,\r'),
        ("title.csv", f'Our reports, May\n\n,id, report\n0, a , "{TEXT}"\n\n1,7,\n'),
        ("joined.csv", f'id,report\na,"{TEXT}"\nid,report\n7,\n'),
        ("tabs.tsv", f"report\tDicom ID\n{TEXT}\ta\n\t7\n"),
        ("kaggle.csv", f'uid,impression,findings\na,x,"{TEXT}"\n7,y,\n'),
        ("run.csv", f'id,reference,report\na,x,"{TEXT}"\n7,y,\n'),
        ("packed.CSV.GZ", gzip.compress(f'id,report\na,"{TEXT}"\n7,\n'.encode(), mtime=0)),
        ("windows.csv", f'id,report\r\na,"{TEXT}"\r\n7,\r\n'.encode("cp1252")),
        ("unicode.txt", f"id\treport\r\na\t{TEXT}\r\n7\t\r\n".encode("utf-16")),
        ("details.csv", f'Report,May\nBy,us\n\nid,report\na,"{TEXT}" \n7.0,NULL\n'),
        ("totals.csv", f'id,report,age\n-,,-\na,"{TEXT}",3\n7,,4\nTotal,,7\n'),
        ("book.XLSX", workbook(Notes=[["Report"]], Data=[[], [None, "ID", "Report"], *CELLS])),
        ("list.json", json.dumps(RECORDS)),
        ("parts.json", json.dumps({"train": RECORDS[:1], "val": [], "test": RECORDS[1:]})),
        ("mapping.json", json.dumps({"a": [TEXT], "7": float("nan")})),
        ("lines.jsonl", "\n\n".join(map(json.dumps, RECORDS))),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 15 else "",
)
def test_every_way_of_saving_reads_the_same(tmp_path, name, text):
    assert read(write(tmp_path, name, text)) == REPORTS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "id,report\n", "holds no reports"),
        ("a.csv", "Title\nid,words\na,b\n", "no column 'report' .found: 'id', 'words'"),
        ("a.csv", "id,report,Report\na,b,c\n", "two columns are named 'report'"),
        ("a.csv", "id,report\na,b\nc,big, dim\n", "line 3 has 3 cells"),
        ("a.csv", 'id,report\na,b\nc,"open\nd,e\n', "line 3.*quotes"),
        ("a.csv", "id,report\na,b\nc,d\na,e\n", "repeated ids: a\\."),
        ("a.csv", "id,report\na,b\n1 row\n", "line 3 ends before its 'report' cell"),
        ("a.csv", "id,report\n,b\n", "no id on line 2"),
        ("a.csv", "id,report\na," + "b" * (MAX_CELL + 1), "100,000 characters"),
        ("a.csv", b"id,report\na,\x81\x8d", "Save it as UTF-8"),
        ("a.csv", "id,report\na,The heart is large.".encode("utf-16-le"), "byte-order mark"),
        ("a.csv", 'id,report\na,"Big, dim.\nb,Wet.\nc,Of 1"\nd,e\n', "line 2: a quote .* line 4"),
        ("a.csv", 'report;id\n"Big;a\nOf 1";b\n', "line 2: a quote .* line 3"),
        ("a.csv", "id,report\na,b\n4.5E+13,c\n", "line 3: a spreadsheet has rounded"),
        ("a.csv", "```\nid,report\na,b\n```", "code fence"),
        ("a.xls", "", "Save it as CSV"),
        ("a.xlsx", workbook(A=[["id", "report"]], B=[["id", "report"]]), "sheets 'A' and 'B'"),
        ("a.xlsx", workbook(A=[["id", "report"], [1.2345678e17, "b"]]), "row 2: .* rounded"),
        ("a.csv.gz", gzip.compress(b"id,report\na,b", mtime=0)[:-9], "ended before"),
        ("a.xlsx", "PK", "not an .xlsx workbook"),
        ("a.json", '{"a": "b", "a": "c"}', "repeated keys: a"),
        ("a.json", '{"a": ["b", "c"]}', "one piece of text"),
        ("a.json", "[1]", "record 1 is not an object"),
        ("a.json", "{}\n{}", r"\.jsonl"),
        ("a.jsonl", '{"id": 1, "report": ""}\n{"id"', "line 2: not valid JSON"),
    ],
    ids=lambda _: "",
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, text, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read(write(tmp_path, name, text))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_short_table_with_one_sign_is_not_taken_for_another_encoding(tmp_path, encoding):
    path = write(tmp_path, "a.csv", "id,report\na,≥5 mm\n".encode(encoding))
    assert read(path) == {"a": "≥5 mm"}


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        read_table(tmp_path / "absent.csv", ["id"])


def test_rows_carry_their_line_and_only_the_columns_that_exist(tmp_path):
    path = write(tmp_path, "a.csv", 'Title\nid,note,other\na,"two\nlines",x\n\nb,,y\n')
    assert list(iter_table(path, ["id"], ["note", "view"])) == [
        (3, {"id": "a", "note": "two\nlines"}),
        (6, {"id": "b", "note": ""}),
    ]


def test_formulas_are_written_as_text_and_numbers_as_numbers():
    rows = [["=1+1", -2.5], {"b": None, "a": " @x"}]
    assert format_csv(["a", "b"], rows) == "a,b\n'=1+1,-2.5\n' @x,\n"


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=6).map("".join).map(str.strip)))
def test_written_cells_are_read_back(tmp_path_factory, texts):
    rows = [{"id": str(index), "report": text} for index, text in enumerate(texts)]
    path = write(tmp_path_factory.getbasetemp(), "cells.csv", format_csv(["id", "report"], rows))
    assert read_table(path, ["id", "report"]) == rows
    assert [row for _, row in iter_table(path, ["id", "report"])] == rows


def test_a_runs_own_table_is_not_mended(tmp_path):
    reports = {"1.2E+15": "NA", "7.0": "a\nb,c", "Total": "", "id": "report"}
    path = write(tmp_path, "a.csv", format_csv(["id", "report"], reports.items()))
    assert {row["id"]: row["report"] for row in read_table(path, ["id", "report"])} == reports


def test_a_report_of_several_lines_is_no_stray_quote(tmp_path):
    text = "FINDINGS: Small, round nodule.\nStable, as before."
    assert read(write(tmp_path, "a.csv", f'id,report\na,"{text}"\n')) == {"a": text}


def test_the_size_limit_counts_unzipped_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", " " * 10_001)
    for path in tmp_path / "a.xlsx", write(tmp_path, "a.csv.gz", gzip.compress(b" " * 10_001)):
        with pytest.raises(InputError, match="over 10,000 bytes"):
            read(path)


def test_ids_after_a_spreadsheet():
    assert {restore_id(cell) for cell in ("120", "\uff1120", "120.0", "1.20E+02", '="120"')} == {
        "120"
    }
    assert [restore_id(cell) for cell in ("007", "12E45", "1.10")] == ["007", "12E45", "1.10"]
    assert {id_key(id_) for id_ in ("001200", "1200.0", "1,200", "'01200")} == {"1200"}
    assert id_key("AB12") == id_key("ab12") != id_key("ab120")
