"""What a study's report holds, whatever form its images come in and whatever comes with it."""

import io
import json

import numpy as np
import pydicom
import pytest
from dicom_files import write_dicom
from PIL import Image
from run_kit import save_phantom

import cxr_jax
from cxr_jax.findings.labeler import asserted
from cxr_jax.reporting.report import BLIND_NOTICE, NOTICE, UNPROVEN_NOTICE
from cxr_jax.store.folder import RunFolder

LAST_COLUMNS = ["images", "notice", "not_assessed", "warnings", "accession", "study_uid"]
LAST_COLUMNS += ["status", "indeterminate", "unsupported", "acute", "acute_probability"]


@pytest.fixture
def pixels(scan):
    return np.asarray(Image.open(scan))


@pytest.fixture
def blank(tmp_path):
    Image.new("L", (128, 128)).save(tmp_path / "effusion.png")
    return tmp_path / "effusion.png"


@pytest.mark.parametrize("name", ["model", "grounded"])
def test_a_report_is_the_same_to_the_last_bit_in_any_company(name, request, studies, blank):
    model, files = request.getfixturevalue(name), list(studies)
    batch = [blank, files[0], *([file, files[0]] for file in files[1:]), files[1]]
    together = model.generate(batch)
    for place in 1, 2, 7, 17, 21:
        [alone] = model.generate([batch[place]])
        assert alone.to_dict() == together[place].to_dict()
        np.testing.assert_array_equal(alone.attention, together[place].attention)
        np.testing.assert_equal(alone.evidence, together[place].evidence)


def test_an_image_in_memory_gets_its_files_report(grounded, scan, pixels, tmp_path):
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a.dcm", pixels, bits=8))
    forms = pixels, cxr_jax.read_xray(scan), Image.open(scan), scan.read_bytes(), dataset
    [expected, *others] = grounded.generate([scan, *forms, [pixels]])
    for report in others:
        assert (report.text, report.probabilities) == (expected.text, expected.probabilities)
    assert [report.files for report in others[-2:]] == [("studies[5]",), ("studies[6][0]",)]


def test_features_are_the_mean_of_the_cells_of_the_views_that_generate_reads(
    grounded, pixels, studies, blank, capsys
):
    other = next(iter(studies))
    given = [pixels, pixels.T, [other, pixels], blank]
    vectors, cells = grounded.features(given), grounded.features(given, grid=True)
    assert cells.shape == (4, 2, 8, 8, vectors.shape[1]) and vectors.dtype == np.float32
    np.testing.assert_allclose(vectors[:3], np.nanmean(cells[:3], (1, 2, 3)), atol=1e-4)
    np.testing.assert_allclose(vectors[1], vectors[0], atol=1e-2)
    np.testing.assert_array_equal(cells[2, 1], cells[0, 0])
    assert not np.allclose(cells[2, 0], cells[2, 1])
    assert np.isnan(vectors[3]).all() and np.isnan(cells[0, 1]).all()
    assert "studies[3] is withheld" in capsys.readouterr().err
    assert np.isfinite(grounded.features([blank], guards=False)).all()


def test_a_report_can_be_printed_stored_and_shown(grounded, scan):
    [report] = grounded.generate([scan])
    assert len(repr(report)) < 250 and "\n" not in repr(report)
    plain = report.to_dict()
    assert json.loads(json.dumps(plain, allow_nan=False)) == plain
    assert (plain["text"], plain["probabilities"]) == (report.text, report.probabilities)
    assert plain.keys() >= {"status", "indeterminate", "located", "warnings", "notice"}
    Image.open(io.BytesIO(report._repr_png_())).verify()
    assert report.text.splitlines()[-1] in report._repr_html_()


def test_a_files_name_stays_text_in_a_notebook(model, blank):
    [report] = model.generate([blank.rename(blank.with_name("<b>.png"))], guards=False)
    assert "&lt;b&gt;.png" in report._repr_html_() and "<b>" not in report._repr_html_()


def test_each_finding_may_have_its_own_sensitivity(grounded, grounded_run, scan):
    [usual] = grounded.generate([scan])
    name, *others = usual.thresholds
    [keen] = grounded.generate([scan], sensitivity={name: 0.9})
    assert keen.thresholds[name] < usual.thresholds[name]
    assert all(keen.thresholds[other] == usual.thresholds[other] for other in others)
    [loaded] = cxr_jax.load(grounded_run, sensitivity={name: 0.9}).generate([scan])
    assert loaded.thresholds == keen.thresholds
    with pytest.raises(cxr_jax.InputError, match="no finding 'hiccups'"):
        cxr_jax.load(grounded_run, sensitivity={"hiccups": 0.9})


def test_a_blank_image_gets_no_report_unless_the_guards_are_off(grounded, blank):
    [report] = grounded.generate([blank])
    assert report.status == "withheld" and "blank" in report.warnings[0]
    assert report.text == "No report was written. The image is blank."
    assert not (report.findings or report.probabilities or report.evidence or report.indeterminate)
    [anyway] = grounded.generate([blank], guards=False)
    assert anyway.status == "ok" and anyway.probabilities and "blank" in anyway.warnings[0]


def test_the_table_gives_each_status(predict, grounded_run, scan, pixels, blank, tmp_path, capsys):
    Image.fromarray(pixels[::-1, ::-1]).save(turned := tmp_path / "turned.png")
    files = blank, scan, turned
    withheld, plain, corrected = table = predict(
        tmp_path / "out", *files, "--keep_ids", workdir=grounded_run
    )
    assert [row["status"] for row in table] == ["withheld", "ok", "corrected"]
    assert list(plain)[-len(LAST_COLUMNS) :] == LAST_COLUMNS
    assert plain["acute"] in ("yes", "no", "uncertain") and not withheld["acute"]
    assert withheld["acute_probability"] == ""
    scores = [name for name in plain if name.startswith("p_")]
    assert scores and all(plain[name] and not withheld[name] for name in scores)
    assert all(corrected[name] == plain[name] for name in ("report", *scores))
    printed = capsys.readouterr()
    assert "--no_guards" in printed.err and printed.out.count("The image is blank") == 1
    assert printed.out.count("\n  IMPRESSION:\n") == 2

    with pytest.raises(SystemExit, match="other settings"):
        predict(tmp_path / "out", *files, "--keep_ids", "--no_guards", workdir=grounded_run)
    table = predict(tmp_path / "other", *files, "--no_guards", workdir=grounded_run)
    assert [(row["status"], bool(row["warnings"])) for row in table] == [
        ("ok", True),
        ("ok", False),
        ("ok", True),
    ]


@pytest.mark.parametrize("name", ["model", "grounded"])
def test_remarks_open_the_text_and_assert_nothing(name, request, pixels, tmp_path):
    child = write_dicom(tmp_path / "child.dcm", pixels, bits=8, PatientAge="003Y")
    plain, report = request.getfixturevalue(name).generate([pixels, child])
    remark, rest = report.text.split("\n", 1)
    assert "child" in remark and rest == plain.text and not asserted(remark, plain.findings)


def test_a_view_that_is_passed_over_is_in_the_warnings(predict, tmp_path):
    files = [save_phantom(5000 + n, tmp_path / f"{name}.png") for n, name in enumerate("abc")]
    (tmp_path / "three.csv").write_text("id,image\n" + "".join(f"x,{file}\n" for file in files))
    [row] = predict(tmp_path / "out", f"--studies={tmp_path}/three.csv")
    assert "c.png" in row["warnings"] and "c.png" not in row["images"]


@pytest.mark.parametrize(
    ("run", "beat", "said"),
    [
        ("demo_run", True, []),
        ("demo_run", False, [BLIND_NOTICE]),
        ("demo_run", None, [UNPROVEN_NOTICE]),
        ("grounded_run", False, [BLIND_NOTICE]),
        ("grounded_run", None, []),
    ],
)
def test_the_notice_says_if_the_model_did_not_beat_its_controls(
    run, beat, said, request, blank, monkeypatch
):
    monkeypatch.setattr(RunFolder, "beat_blind_controls", lambda _: beat)
    [report] = cxr_jax.load(request.getfixturevalue(run)).generate([[blank]])
    assert report.notice.startswith(NOTICE)
    assert [each for each in (BLIND_NOTICE, UNPROVEN_NOTICE) if each in report.notice] == said
