"""`predict`, `load` and `export`."""

import io
import json
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from dicom_files import write_dicom
from PIL import Image
from run_kit import MAIN, command, contents, reports, rows, save_phantom
from safetensors.numpy import save_file

import cxr_jax
from cxr_jax.cli import main
from cxr_jax.data.xray.pixels import read_pixels
from cxr_jax.inference import output_folder
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.formats import FORMAT_VERSION
from cxr_jax.text.vocabulary import Vocabulary


def test_load_reads_an_image_as_training_did(model, studies):
    results = model.generate([[file] for file in studies])
    assert [result.text for result in results] == list(studies.values())
    assert results[0].attention.shape == (len(results[0].words), 1, 8, 8)
    np.testing.assert_allclose(results[0].attention.sum((1, 2, 3)), 1, atol=1e-4)


def test_the_order_of_views_does_not_matter(model, studies):
    a, b = list(studies)[:2]
    forth, back = model.generate([[a, b], [b, a]])
    assert forth.text == back.text
    np.testing.assert_allclose(forth.attention, back.attention[:, ::-1], atol=1e-4)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("a.png", "list of studies"),
        (np.zeros((2, 64, 64)), "list of studies"),
        (b"bytes", "list of studies"),
        ([io.BytesIO(b"a\nb\nc")], "not BytesIO"),
        ([[]], "0 images"),
        ([["missing.png"]], "missing.png"),
        ([None], r"studies\[0\]: .* not NoneType"),
        ([[b"no image"]], r"studies\[0\]\[0\]: it is not a PNG"),
    ],
)
def test_generate_names_what_is_wrong(model, given, cause):
    with pytest.raises(cxr_jax.InputError, match=cause):
        model.generate(given)


def test_without_output_it_prints_and_writes_nothing(
    loaded, demo_run, scan, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cxr_jax.inference.predictor.local_folder", {"builtin": demo_run}.get)
    before = contents(tmp_path)
    main(["predict", str(scan)])
    [report] = cxr_jax.load().generate([scan])
    assert capsys.readouterr().out.split() == ["a", *str(report).split()]
    assert contents(tmp_path) == before


@pytest.mark.parametrize("flag", ["--dicom", "--keep_ids", "--overwrite"])
def test_a_flag_that_needs_output_says_so(scan, flag):
    with pytest.raises(SystemExit, match=f"{flag} .* Add --output"):
        main(["predict", str(scan), flag])


def test_a_missing_file_is_one_message_before_any_model_is_opened(tmp_path):
    with pytest.raises(SystemExit, match=r"^error: \S*absent\.dcm: No such file or directory\.$"):
        main(["predict", str(tmp_path / "absent.dcm"), "--workdir=nowhere"])


def test_bad_files_are_named_and_the_rest_are_done(loaded, demo_run, studies, tmp_path, capsys):
    first, second, *others = studies
    first.write_bytes(b"")
    second.write_bytes(second.read_bytes()[:200])
    with pytest.raises(SystemExit, match="could not be used"):
        main(["predict", f"--workdir={demo_run}", f"--output={tmp_path}", str(first.parent)])
    errors = capsys.readouterr().err
    assert first.name in errors and second.name in errors
    assert reports(tmp_path) == {file.stem: studies[file] for file in others}
    for row in rows(tmp_path / "predictions.csv"):
        assert ("cardiomegaly" in row["findings"]) == ("Enlarged" in row["report"])
        assert "Research" in row["notice"] and row["acute"] == row["acute_probability"] == ""
        Image.open(tmp_path / f"attention/{row['id']}.png").verify()


def test_a_users_id_stays_text_and_names_no_file_outside(loaded, demo_run, studies, tmp_path):
    (tmp_path / "pairs.csv").write_text(f"id,image\n=1/../../x,{next(iter(studies))}\n")
    flags = f"--workdir={demo_run}", f"--output={tmp_path}/out", f"--studies={tmp_path}/pairs.csv"
    main(["predict", *flags])
    assert list(reports(tmp_path / "out")) == ["'=1/../../x"]
    assert len(list((tmp_path / "out/attention").glob("*.png"))) == 1


def test_a_few_reports_are_printed_and_every_output_names_the_phantoms(predict, scan, capsys):
    [row] = predict(out := scan.parent / "out", scan)
    printed = " ".join(capsys.readouterr().out.split())
    assert row["report"] in printed and row["warnings"] == ""
    for text in printed, row["notice"], (out / "index.html").read_text(encoding="utf-8"):
        assert "only synthetic phantoms" in text
    assert Path(row["images"]).samefile(scan)


def test_headers_and_pixels_raise_warnings_and_ids_stay_out_unless_asked_for(predict, tmp_path):
    noise = np.random.default_rng(0).integers(4096, size=(64, 64), dtype=np.uint16)
    tags = {"AccessionNumber": "ACC77", "StudyInstanceUID": "1.2.77", "BodyPartExamined": "HIP"}
    file, out = write_dicom(tmp_path / "a;b.dcm", noise, **tags), tmp_path / "out"
    [row] = predict(out, file)
    header, pixels = row["warnings"].split(";")
    assert header.startswith("a,b.dcm: ") and "HIP" in header and "unlike" in pixels
    assert b"body part HIP" in (out / "index.html").read_bytes()
    for secret in b"ACC77", b"1.2.77", b"SECRET":
        assert not any(secret in data for data in contents(out).values())
    [row] = predict(out, file, "--keep_ids")
    assert (row["accession"], row["study_uid"]) == ("ACC77", "1.2.77")
    with pytest.raises(SystemExit, match="other settings"):
        predict(out, file)


def test_earlier_results_survive_other_images_settings_and_edits(predict, scan, tmp_path):
    out, other = tmp_path / "out", save_phantom(5001, tmp_path / "b.png")
    assert predict(out, scan) == predict(out, scan)
    before = contents(out)
    with pytest.raises(SystemExit, match=r"predictions\.csv: exists.*--overwrite"):
        predict(out, scan, "--config.decode.min_length=2")
    assert contents(out) == before
    assert [row["id"] for row in predict(out, other)] == ["a", "b"]
    namesake = save_phantom(5002, tmp_path / "elsewhere/a.png")
    assert [row["id"] for row in predict(out, namesake)] == ["a", "b", "a-2"]

    with (out / "predictions.csv").open("a") as table:
        table.write("my own remark\n")
    with pytest.raises(SystemExit, match="changed since"):
        predict(out, scan, other)
    mine = save_phantom(0, out / "attention/mine.png")
    assert [row["id"] for row in predict(out, other, "--overwrite")] == ["b"]
    assert {file.name for file in mine.parent.iterdir()} == {"b.png", "mine.png"}


@pytest.mark.parametrize("name", ["predictions.csv", "index.html", "attention/a.png"])
def test_a_users_own_file_survives(predict, scan, tmp_path, name):
    mine = tmp_path / "out" / name
    mine.parent.mkdir(parents=True)
    mine.write_text("id,report,reference\n")  # as in a run's evaluations/
    with pytest.raises(SystemExit, match=f"{name}: exists"):
        predict(tmp_path / "out", scan)
    assert contents(tmp_path / "out") == {mine: b"id,report,reference\n"}


def test_its_own_pictures_are_passed_over(predict, scan):
    scans = scan.parent
    for output in scans / "first", scans / "first", scans / "second", scans:
        assert [row["id"] for row in predict(output, scans)] == ["a"]
    assert [row["id"] for row in predict(scans, *scans.iterdir())] == ["a"]  # as from scans/*


def test_long_ids_work_in_an_ascii_locale_and_without_tensorflow(demo_run, scan, tmp_path):
    ids = ["胸部" * 100, "\U00020000" * 60]
    table = "id,image\n" + "".join(f"{id_},{scan}\n" for id_ in ids)
    (tmp_path / "pairs.csv").write_text(table, encoding="utf-8")
    flags = f"--workdir={demo_run}", f"--output={tmp_path}/out", f"--studies={tmp_path}/pairs.csv"
    locale = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}
    imports = command("predict", *flags, **locale, PYTHONPROFILEIMPORTTIME=1)
    assert list(reports(tmp_path / "out")) == ids
    assert len(list((tmp_path / "out/attention").iterdir())) == 2
    modules = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "flax" in modules and not modules & {"tensorflow", "torch", "sklearn", "matplotlib"}


def test_a_large_batch_keeps_pictures_beside_its_page(predict, scan, tmp_path, monkeypatch):
    [plain] = predict(tmp_path / "plain", scan)
    monkeypatch.setattr(output_folder, "INLINE_STUDIES", 0)
    out = tmp_path / "out"
    assert predict(out, scan) == [plain]
    [script] = (out / "index_files").iterdir()
    page = (out / "index.html").read_text(encoding="utf-8")
    assert script.name in page and "data:image" in script.read_text() and "data:image" not in page


def test_predict_never_overwrites_a_runs_predictions(loaded, demo_run, studies):
    with pytest.raises(SystemExit, match="is a run folder"):
        main(["predict", f"--workdir={demo_run}", f"--output={demo_run}", *map(str, studies)])


def test_help_imports_nothing_heavy():
    imports = command("--help", program=[sys.executable, "-X", "importtime", MAIN[1]])
    assert "argparse" in imports and "numpy" not in imports


def test_other_encoder_weights_are_refused(demo_run, tmp_path):
    tensors = RunFolder(demo_run).experiment({}, ()).encoder.parts[0].abstract_tensors()
    zeros = {name: np.zeros(x.shape, np.float32) for name, x in tensors.items()}
    save_file(zeros, tmp_path / "model.safetensors")
    with pytest.raises(cxr_jax.InputError, match="not the encoder weights"):
        cxr_jax.load(demo_run, encoder_weights=tmp_path)


def test_a_cut_model_file_is_named(demo_run, tmp_path):
    run = shutil.copytree(demo_run, tmp_path / "run")
    (run / "model.safetensors").write_bytes((run / "model.safetensors").read_bytes()[:999])
    with pytest.raises(cxr_jax.InputError, match=r"model\.safetensors: not a whole"):
        cxr_jax.load(run)


def test_an_export_and_its_program_give_the_same_text(demo_run, studies, tmp_path):
    export = tmp_path / "export"
    main(["export", f"--workdir={demo_run}", f"--output={export}"])
    assert not any(b"phantom-0" in data for data in contents(export).values())
    assert json.loads((export / "config.json").read_text())["format_version"] == FORMAT_VERSION
    results = cxr_jax.load(export).generate(list(studies))
    assert [result.text for result in results] == list(studies.values())

    program = jax.export.deserialize(bytearray((export / "program.jaxexport").read_bytes()))
    write, vocabulary = jax.jit(program.call), Vocabulary.load(export / "vocabulary.json")
    for file, result in zip(studies, results, strict=True):
        tokens = write({}, np.stack([read_pixels(file, 64)] * 2), np.array([True, False]))
        assert tuple(vocabulary.decode(np.asarray(tokens))) == result.words

    with pytest.raises(SystemExit, match="already exists"):
        main(["export", f"--workdir={demo_run}", f"--output={export}"])
