import csv
import io
import os
import subprocess
import sys

import pytest
from run_kit import ROOT

from cxr_jax.cli import main
from cxr_jax.findings.names import OBSERVATIONS


@pytest.fixture
def reports(tmp_path):
    path = tmp_path / "reports.csv"
    path.write_text('id,report\na,"Possible effusion, but cardiomegaly."\n=b,No edema.\nc,\n')
    return str(path)


def test_lists_what_each_report_asserts(reports, capsys):
    main(["label", reports])
    assert capsys.readouterr().out == "id,findings\na,cardiomegaly;effusion\n'=b,\nc,\n"


def test_status_columns_for_chexpert(reports, capsys):
    main(["label", reports, "--findings=chexpert", "--status"])
    a, b, _ = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert list(a) == ["id", "findings", *OBSERVATIONS]
    assert [a["Cardiomegaly"], a["Pleural Effusion"], a["Edema"]] == [
        "present",
        "uncertain",
        "absent",
    ]
    assert b["findings"] == "No Finding"


def test_names_a_missing_column(tmp_path):
    path = tmp_path / "notes.csv"
    path.write_text("id,note\na,Cardiomegaly.\n")
    with pytest.raises(SystemExit, match=r"notes\.csv.*'report'"):
        main(["label", str(path)])


def test_a_prompt_is_not_taken_for_the_report(tmp_path):
    path = tmp_path / "notes.csv"
    path.write_text("id,text,answer\na,Is there an effusion?,Cardiomegaly.\n")
    with pytest.raises(SystemExit, match="--report_column"):
        main(["label", str(path)])


def test_a_section_of_reports_with_no_ids(tmp_path, capsys):
    path = tmp_path / "notes.csv"
    path.write_text('Report Text\n"HISTORY: Effusion.\nFINDINGS: Cardiomegaly."\nAtelectasis.\n')
    main(["label", str(path), "--section=findings"])
    out, err = capsys.readouterr()
    assert out == "id,findings\n1,cardiomegaly\n2,atelectasis\n" and "warning" not in err
    main(["label", str(path)])
    assert capsys.readouterr().out == out  # a history is never read as findings


def test_any_findings_can_be_named(reports, capsys):
    main(["label", reports, "--findings=edema, effusion", "--status"])
    assert capsys.readouterr().out.startswith("id,findings,edema,effusion\na,effusion,absent,unc")


def test_a_report_is_never_taken_for_a_chat_or_for_another_language(tmp_path, capsys):
    path = tmp_path / "notes.csv"
    for report in (
        "USER: jr. FINDINGS: Large right pneumothorax. PHYSICIAN ASSISTANT: Jane Roe",
        "Pneumothorax. LA enlargement.",
    ):
        path.write_text(f"id,report\na,{report}\n")
        main(["label", str(path), "--findings=pneumothorax"])
        assert capsys.readouterr().out == "id,findings\na,pneumothorax\n"


def test_an_ascii_locale(tmp_path):
    path = tmp_path / "胸.csv"
    path.write_text("id,说明\nJosé,Cardiomegaly.\n", encoding="utf-8")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, ROOT / "main.py", "label", path, "--report_column=说明"]
    done = subprocess.run(command, env=os.environ | locale, capture_output=True, check=True)
    assert done.stdout.decode() == "id,findings\nJosé,cardiomegaly\n"
    assert "胸.csv" in done.stderr.decode()


def test_a_report_in_another_language_gets_no_labels(tmp_path, capsys):
    path = tmp_path / "notes.csv"
    spanish = "id,report\na,Se observa un derrame pleural en la base del pulmón derecho.\n"
    path.write_text(spanish + "b,No effusion.\n", encoding="utf-8")
    main(["label", str(path), "--findings=No Finding,effusion", "--status"])
    out, err = capsys.readouterr()
    assert out.splitlines()[1:] == ["a,,,", "b,No Finding,present,absent"]
    assert "not in English get no labels (1): a" in err
    path.write_text(spanish, encoding="utf-8")
    with pytest.raises(SystemExit, match="most of its reports are not in English"):
        main(["label", str(path)])


def test_a_report_that_lacks_the_section_is_read_by_its_other_one(tmp_path, capsys):
    path = tmp_path / "notes.csv"
    path.write_text("id,report\na,HISTORY: Effusion. IMPRESSION: Cardiomegaly.\n")
    main(["label", str(path), "--section=findings"])
    out, err = capsys.readouterr()
    assert out == "id,findings\na,cardiomegaly\n" and "1 reports have no findings" in err
