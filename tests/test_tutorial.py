"""Runs the tutorial's commands, shrunk, and checks each step of the workflow by what they wrote."""

import contextlib
import io
import json
import re
import shlex
import shutil
from unittest import mock

import numpy as np
import pytest
from run_kit import ROOT, contents, history, metrics, refusal, reports
from safetensors.numpy import load_file

import cxr_jax
from cxr_jax.cli import main
from cxr_jax.config import load_config
from cxr_jax.evaluation import custom_scores
from cxr_jax.models import decoders
from cxr_jax.reporting.compare.comparison import compare_runs
from cxr_jax.store.folder import RunFolder
from cxr_jax.training.fine_tuning import FirstRun
from tools.invent_hospital import invent_hospital

SHRUNK = {"phantoms = 1000": "phantoms = 104", "epochs = 30": "epochs = 4", "epochs=10": "epochs=2"}


@contextlib.contextmanager
def own_process():
    """What a command registers is forgotten after it."""
    with mock.patch.dict(decoders.systems()), mock.patch.dict(custom_scores._SCORES):
        yield


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """The tutorial's folder, and what each command printed."""
    folder, text = tmp_path_factory.mktemp("tutorial"), (ROOT / "docs/tutorial.md").read_text()
    for large, small in SHRUNK.items():
        assert large in text
        text = text.replace(large, small)
    [code] = re.findall(r"```python\n(.*?)```", text, re.S)
    (folder / "mine.py").write_text(code)
    printed = []
    with contextlib.chdir(folder):
        for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.S)).splitlines():
            program, *arguments = shlex.split(line)
            if program == "python":
                invent_hospital(folder / arguments[1], 60)
                before = contents(folder / "runs/first")
                continue
            with own_process(), contextlib.redirect_stdout(io.StringIO()) as output:
                main(arguments)
            printed.append(output.getvalue())
    assert contents(folder / "runs/first") == before
    return folder, printed


@pytest.fixture
def runs(done, monkeypatch):
    monkeypatch.chdir(done[0])
    with own_process():
        yield done[0] / "runs"


def test_a_run_names_its_plugin_and_never_runs_it(runs):
    image = ["hospital/images/0000.png"]
    assert "the plugin mine.py" in refusal("predict", *image, "--workdir=runs/shared", "--output=x")
    assert "elman" not in decoders.systems()
    assert cxr_jax.load("runs/shared", plugin="mine.py").generate(image)[0].text


def test_a_plugins_score_has_intervals_and_tests_everywhere(done, runs):
    scores = metrics(runs / "first")
    assert (
        len(scores["test"]["intervals"]["exact"]) == 2 and scores["paired"]["fixed"]["exact"]["p"]
    )
    assert scores["controls"]["nearest"]["exact"] > 0.3
    assert "Exact match" in (runs / "first/report.html").read_text()
    assert "p Exact match" in done[1][6]


def test_training_on_ends_as_an_unbroken_run(runs, tmp_path):
    main(["--config=mine.py", f"--workdir={tmp_path}"])
    assert history(tmp_path) == history(runs / "first") and len(history(tmp_path)) == 4
    assert (tmp_path / "model.safetensors").read_bytes() == (
        runs / "first/model.safetensors"
    ).read_bytes()
    assert "train.epochs was 4" in refusal(
        "--config=mine.py", f"--workdir={tmp_path}", "--config.train.epochs=3"
    )


def test_training_stops_early_and_tensorboard_fills_meanwhile(runs, tmp_path, monkeypatch):
    sizes, write = [], RunFolder.write_history

    def watch(*arguments):
        sizes.append(sum(map(len, contents(tmp_path / "tensorboard").values())))
        write(*arguments)

    monkeypatch.setattr(RunFolder, "write_history", watch)
    monkeypatch.setattr("cxr_jax.training.loop.best_epoch", lambda *_: 1)
    main(["--config=mine.py", f"--workdir={tmp_path}", "--config.train.early_stop=2"])
    assert len(history(tmp_path)) == 3 and sizes[0] < sizes[1] < sizes[2]


def test_another_source_is_scored_whole_and_by_group(runs):
    with_reports, labels_only = metrics(runs / "on-reports"), metrics(runs / "on-labels")
    assert with_reports["test"]["studies"] == labels_only["test"]["studies"] == 60
    assert "bleu_4" in with_reports["test"] and "bleu_4" not in labels_only["test"]
    assert list(labels_only["test"]["findings"]) == ["cardiomegaly", "effusion", "nodule"]
    for name, scores in labels_only["test"]["findings"].items():
        assert scores == with_reports["test"]["findings"][name]
    groups = labels_only["test"]["groups"]
    assert {name: each["studies"] for name, each in groups["view"].items()} == {"AP": 40, "PA": 20}
    assert list(groups["sex"]) == ["female", "male"] and len(groups["age"]) == 4
    assert "Group by group" in (runs / "on-labels/report.html").read_text()
    other = "--workdir=runs/first", "--plugin=mine.py", "--data=hospital/labels.csv"
    assert "would be replaced" in refusal("evaluate", *other, "--output=runs/on-reports")


def test_fine_tuning_keeps_known_words_and_adds_new_ones(runs):
    old, new = (json.loads((runs / x / "vocabulary.json").read_text()) for x in ("first", "tuned"))
    assert new[: len(old)] == old and "cardiomegaly" in new[len(old) :]
    load_config("mine.py")
    tuned = RunFolder(runs / "tuned")
    start = FirstRun.of(tuned.config()).variables(tuned.system({}, ()).weights.variables)
    known = load_file(runs / "first/model.safetensors")["params/decoder/embed/embedding"]
    assert np.array_equal(start["params"]["decoder"]["embed"]["embedding"][: len(old)], known)
    assert history(runs / "tuned")[-1]["val_loss"] < history(runs / "scratch")[-1]["val_loss"]


def test_fine_tuning_refuses_test_patients_that_the_first_run_trained_on(runs, tmp_path):
    flags = "--config=mine.py", "--config.train.init_from=runs/first", f"--workdir={tmp_path}"
    assert "was trained on the patient" in refusal(*flags, "--config.data.split_seed=1")
    assert "model.width must stay 64" in refusal(*flags, "--config.model.width=8")
    assert not RunFolder(tmp_path).exists


def test_folds_test_each_patient_once_and_are_pooled(runs):
    folds = [runs / "fold0", runs / "fold1"]
    splits = [RunFolder(fold).split() for fold in folds]
    patients = [{entry["patient"] for entry in split["test"]} for split in splits]
    assert len(patients[0] | patients[1]) == 30 and not patients[0] & patients[1]
    load_config("mine.py")
    studies = [entry for split in splits for entry in split["test"]]
    scorer = (
        RunFolder(folds[0]).experiment({}, ()).scorer([mock.Mock(**entry) for entry in studies])
    )
    written = reports(folds[0]) | reports(folds[1])
    pooled = scorer.scores([written[entry["id"]] for entry in studies])
    assert compare_runs(folds).rows[0].cells["bleu_1"] == pytest.approx(pooled["bleu_1"])


def test_the_write_up(done, runs, tiny_run, tmp_path):
    table = done[1][-2]
    assert r"\toprule" in table and r"$\pm$" in table and "2 of 2 folds pooled" in table
    assert (tiny_run / "figures/charts.pdf").read_bytes().startswith(b"%PDF")
    card = (runs / "shared/README.md").read_text()
    assert all(x in card for x in ("Control: shuffled", "## Not assessed", "## Licence", "mine.py"))
    assert not any(str(runs).encode() in data for data in contents(runs / "shared").values())

    odd = shutil.copytree(runs / "first", tmp_path / "odd")
    (odd / "metrics.json").write_text(json.dumps(metrics(odd) | {"system": r"[a_b] 5% \input{x}"}))
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main(["compare", str(odd), "--format=latex"])
    assert r"{[}a\_b] 5\% \textbackslash{}input\{x\} &" in output.getvalue()
