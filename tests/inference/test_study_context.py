"""The indication and the prior study, and the marks on what a language model then writes."""

import json
import shutil

import numpy as np
import pydicom
import pytest
from dicom_files import write_dicom
from fastapi.testclient import TestClient
from PIL import Image
from run_kit import contents, save_phantom

import cxr_jax
from cxr_jax.experiment import Experiment
from cxr_jax.inference.app import make_app
from cxr_jax.models.backbone import Captioner
from cxr_jax.models.language_model import LanguageModel
from cxr_jax.reporting.report import MARK, UNSUPPORTED
from tools import rexrank_inference

PRIOR = "Normal heart size. No effusion. No nodule."


@pytest.fixture(scope="session")
def lm(lm_run, tmp_path_factory):
    """The same weights can read an indication too, though they make nothing of it."""
    folder = shutil.copytree(lm_run, tmp_path_factory.mktemp("lm") / "run")
    header = json.loads((folder / "config.json").read_text())
    header["config"]["data"]["context"] = "indication,prior"
    (folder / "config.json").write_text(json.dumps(header))
    return folder


@pytest.fixture
def given(monkeypatch):
    """What the model got with each study: the indication, the prior report and its views."""
    calls, with_context = [], Experiment.with_context

    def watched(self, images, indications, reports, priors):
        calls.append((*indications, *reports, int(priors.views.sum()) if priors else 0))
        return with_context(self, images, indications, reports, priors)

    monkeypatch.setattr(Experiment, "with_context", watched)
    return calls


@pytest.fixture
def old(tmp_path):
    return save_phantom(5001, tmp_path / "old.png")


def test_generate_takes_a_mapping_and_the_prior_changes_the_report(loaded, lm, given, scan, old):
    whole = f"INDICATION: Fall.\nFINDINGS: {PRIOR}\nIMPRESSION: Well."
    plain, gaps, followed = cxr_jax.load(lm).generate(
        [
            scan,
            {"images": scan, "indication": float("nan"), "prior_images": [], "prior_report": None},
            {"images": [scan], "indication": "Cough", "prior_images": old, "prior_report": whole},
        ]
    )
    assert given == [("", "", 0), ("", "", 0), ("Cough", PRIOR, 1)]
    assert plain.to_dict() == gaps.to_dict() and followed.text != plain.text
    assert followed.probabilities == plain.probabilities


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        ({"indication": "Cough"}, r"\['images'\] has 0 images"),
        ({"images": "a.png", "prior": "b.png"}, "has the key 'prior'"),
        ({"images": "a.png", "indication": 3}, "must be text"),
        ({"images": "a.png", "prior_report": "x" * 100_001}, "over the limit"),
        ({"images": "a.png", "prior_images": list("bcd")}, "has 3 images"),
    ],
)
def test_generate_names_what_is_wrong_with_a_mapping(loaded, lm, study, cause):
    with pytest.raises(cxr_jax.InputError, match=cause):
        cxr_jax.load(lm).generate([study])


def test_a_table_gives_context_that_no_output_copies_and_a_change_is_noticed(
    predict, lm, given, scan, old, tmp_path
):
    table, out = tmp_path / "studies.csv", tmp_path / "out"
    rows = "id,image,Reason for Exam,Previous Image,Prior report\n"
    rows += "a,scans/a.png,SECRET cough,old.png,SECRET words\nb,scans/a.png,N/A,,\n"

    def run(text, *flags):
        table.write_text(text)
        given.clear()
        predict(out, f"--studies={table}", *flags, workdir=lm)
        return given

    assert run(rows) == [("SECRET cough", "SECRET words", 1), ("", "", 0)]
    assert not any(b"SECRET" in data for data in contents(out).values())
    assert run(rows) == []
    with pytest.raises(SystemExit, match="another indication or prior study"):
        run(rows.replace("cough", "fever"))
    save_phantom(5002, old)
    assert run(rows, "--overwrite") == [("SECRET cough", "SECRET words", 1)]
    with pytest.raises(SystemExit, match="study a: its rows differ in indication"):
        run(rows + "a,old.png,fever,,\n")


def test_a_study_whose_prior_was_missing_is_done_again_with_it(predict, lm, given, scan, tmp_path):
    (table := tmp_path / "studies.csv").write_text("id,image,prior_image\na,scans/a.png,old.png\n")
    with pytest.raises(SystemExit, match="could not be used"):
        predict(tmp_path / "out", f"--studies={table}", workdir=lm)
    save_phantom(5001, tmp_path / "old.png")
    [row] = predict(tmp_path / "out", f"--studies={table}", workdir=lm)
    assert given == [("", "", 0), ("", "", 1)] and not row["warnings"]


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"PatientID": "SECRET8"}, "of another patient"),
        ({"StudyDate": "20200103", "StudyTime": "08"}, "later than"),
        ({"StudyTime": "120001"}, "later than"),
        ({"StudyTime": "12"}, ""),
        ({"StudyDate": "", "StudyTime": "23"}, ""),
        ({"StudyDate": "20191231", "StudyTime": "23"}, ""),
    ],
)
def test_a_prior_is_of_the_same_patient_and_not_later(
    predict, lm, given, scan, tmp_path, tags, cause
):
    pixels, now = np.asarray(Image.open(scan)), {"StudyDate": "20200102", "StudyTime": "120000"}
    study = {
        "images": write_dicom(tmp_path / "now.dcm", pixels, bits=8, **now),
        "prior_images": write_dicom(tmp_path / "old.dcm", pixels, bits=8, **now | tags),
    }
    (table := tmp_path / "studies.csv").write_text(
        f"id,image,indication,prior_image,prior_report\na,now.dcm,Cough,old.dcm,{PRIOR}\n"
    )
    if not cause:
        predict(tmp_path / "out", f"--studies={table}", "--no_pictures", workdir=lm)
        assert given == [("Cough", PRIOR, 1)]
        return
    with pytest.raises(cxr_jax.InputError, match=rf"old\.dcm: .*{cause}"):
        cxr_jax.load(lm).generate([study])
    with pytest.raises(SystemExit, match="could not be used"):
        predict(tmp_path / "out", f"--studies={table}", "--no_pictures", workdir=lm)
    assert given == [("Cough", "", 0)] and cause in (tmp_path / "out/predictions.csv").read_text()


def test_the_flag_and_rexranks_context_give_the_indication(
    predict, loaded, lm, given, scan, old, tmp_path, monkeypatch
):
    predict(tmp_path / "one", scan, "--indication=Cough", "--no_pictures", workdir=lm)
    with pytest.raises(SystemExit, match="for one study, and 2 were found"):
        predict(tmp_path / "two", scan, old, "--indication=Cough", workdir=lm)
    listing, context = tmp_path / "in.json", "Age: 50-60. Indication: fever. Comparison: None."
    listing.write_text(json.dumps({"a": {"image_path": ["old.png"], "context": context}}))
    predict(tmp_path / "listed", f"--studies={listing}", "--no_pictures", workdir=lm)
    rexrank_inference.infer(loaded(lm, {}), listing, tmp_path / "out.json", tmp_path)
    assert [call[0] for call in given] == ["Cough", context, context]


def test_the_apps_api_takes_context(loaded, lm, given, scan, old):
    app = make_app(loaded(lm, {}), "127.0.0.1")
    client = TestClient(app, base_url="http://127.0.0.1")
    files = [("images", ("a.png", scan.read_bytes())), ("prior_images", ("b", old.read_bytes()))]
    texts = {"indication": "SECRET", "prior_report": PRIOR}
    response = client.post("/api/reports", files=files, data=texts)
    assert given[-1] == ("SECRET", PRIOR, 1) and "SECRET" not in response.text
    assert all(each in response.json()["report"] for each in response.json()["unsupported"])
    assert "has 3 images" in client.post("/api/reports", files=files + files[1:] * 2).text


def test_the_careful_style_needs_no_decoder_and_says_once_that_it_takes_no_context(
    lm, scan, monkeypatch, capsys
):
    for owner, name in (
        (LanguageModel, "weights"),
        (LanguageModel, "digest"),
        (Captioner, "__call__"),
    ):
        monkeypatch.setattr(owner, name, property(lambda _: pytest.fail("it was used")))
    model = cxr_jax.load(lm, style="careful")
    for _ in range(2):
        [report] = model.generate([{"images": scan, "prior_images": "never read.png"}])
    assert report.style == "careful" and not report.unsupported
    assert capsys.readouterr().err.count("takes no prior study") == 1


def test_load_takes_the_language_models_new_place(lm, tmp_path):
    with pytest.raises(cxr_jax.InputError, match=r"model\.weights=FOLDER"):
        cxr_jax.load(lm, model_weights=tmp_path)


def test_an_unsupported_sentence_is_marked_everywhere_but_in_the_scored_text(
    predict, lm, tmp_path, capsys
):
    pytest.importorskip("highdicom")
    for number in range(3):
        pixels = np.asarray(Image.open(save_phantom(5000 + number, tmp_path / "a.png")))
        write_dicom(tmp_path / f"in/{number}.dcm", pixels, bits=8, StudyInstanceUID=f"1.{number}")
    table = predict(out := tmp_path / "out", tmp_path / "in", "--dicom", workdir=lm)
    row = next(row for row in table if "left" in row["report"] or "right" in row["report"])
    sentences = row["unsupported"].split(";")
    assert MARK not in row["report"]
    assert all(sentence and sentence in row["report"] for sentence in sentences)
    document = pydicom.dcmread(out / f"dicom_reports/{row['id']}.dcm")
    filed = document.ContentSequence[-1].ContentSequence[0].TextValue
    for text in filed, " ".join(capsys.readouterr().out.split()):
        assert f"{sentences[0].rstrip('.')} {MARK}." in text and UNSUPPORTED in text
