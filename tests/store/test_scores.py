"""Scores belong to the model that earned them, and none is lost."""

import json
import shutil
from unittest import mock

import pytest
from run_kit import TINY, metrics, refusal

from cxr_jax.cli import main
from cxr_jax.evaluation import custom_scores
from cxr_jax.store.folder import RunFolder
from cxr_jax.training.classifier import ClassifierFit
from cxr_jax.training.loop import Trainer


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


def test_a_new_model_is_never_shown_with_the_old_scores(run, tmp_path):
    main(["evaluate", f"--workdir={run}", "--config.decode.beam_size=2"])
    old = metrics(run)
    killed = mock.patch("cxr_jax.commands.train.assess", side_effect=KeyboardInterrupt)
    with killed:
        assert refusal("--config=demo", *TINY, "--config.train.epochs=7", f"--workdir={run}") == 130
    [aside] = (run / "superseded").iterdir()
    assert metrics(aside) == old and (aside / "evaluations/beam_size=2/metrics.json").exists()
    assert not (run / "report.html").exists() and not (run / "evaluations").exists()

    shutil.copy(aside / "metrics.json", run)  # as an earlier release would have left it
    main(["export", f"--workdir={run}", f"--output={tmp_path}/export"])
    assert "No scores came with this model" in (tmp_path / "export/README.md").read_text()
    assert RunFolder(tmp_path / "export").beat_blind_controls() is None


def test_an_older_runs_scores_are_stale_once_it_has_trained_on(run):
    scores = metrics(run)
    del scores["model_sha256"]
    (run / "metrics.json").write_text(json.dumps(scores))
    assert RunFolder(run).metrics()
    with (run / "history.jsonl").open("a") as history:
        history.write('{"epoch": 5, "seconds": 1.5}\n')
    assert not RunFolder(run).metrics()


def test_a_score_survives_an_evaluation_without_its_plugin(run):
    with mock.patch.dict(custom_scores._SCORES):
        custom_scores.register_score("length")(lambda ours, _: list(map(len, ours)))
        main(["evaluate", f"--workdir={run}"])
    scored = metrics(run)
    main(["evaluate", f"--workdir={run}"])
    assert metrics(run) == scored and scored["paired"]["shuffled"]["length"]


def test_a_resumed_run_does_not_fit_its_classifier_again(tmp_path, monkeypatch):
    flags = "--config=demo:grounded", *TINY, "--config.train.epochs=1", f"--workdir={tmp_path}"
    with mock.patch.object(Trainer, "fit", side_effect=KeyboardInterrupt):
        assert refusal(*flags) == 130
    monkeypatch.setattr(ClassifierFit, "__call__", None)
    main(list(flags))
    assert metrics(tmp_path)["test"]["mean_auc"] > 0.9
    assert not (tmp_path / "classifier.safetensors").exists()
