"""Each family of systems does the whole job, and the tools that sweep them write their tables."""

import pytest
from run_kit import TINY, history, metrics, reports, rows

from cxr_jax.cli import main
from tools import reproduce
from tools.invent_mimic import invent_mimic


# tests/models/ has every decoder. `lstm`, `r2gen`, `best`, `grounded` and `lm` run elsewhere.
@pytest.mark.parametrize("name", ["cdgpt2", "cnn_rnn2"])
def test_a_system_runs_on_the_demo(name, tmp_path):
    main([f"--config=demo:{name}", *TINY, f"--workdir={tmp_path}"])
    assert history(tmp_path)[3]["val_loss"] < history(tmp_path)[0]["val_loss"]
    assert metrics(tmp_path)["system"] == name and metrics(tmp_path)["test"]["bleu_1"] > 0


def test_grounded_runs_by_the_plain_forms_as_on_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CXR_JAX_FAST_PATHS", "0")
    test_a_system_runs_on_the_demo("grounded", tmp_path)


def test_the_plain_forms_train_the_same_model_as_the_fast_ones(tiny_run, tmp_path, monkeypatch):
    monkeypatch.setenv("CXR_JAX_FAST_PATHS", "0")
    main(["--config=demo", *TINY, f"--workdir={tmp_path}"])
    for plain, fast in zip(history(tmp_path), history(tiny_run), strict=True):
        assert plain == pytest.approx(fast, rel=2e-3)
    assert reports(tmp_path) == reports(tiny_run)


def test_the_mimic_table_on_an_invented_tree_resumes(tmp_path, monkeypatch):
    settings = {
        "data.source": invent_mimic(tmp_path / "tree", 80),
        "encoder.name": "small",
        "encoder.weights": "random",
        "encoder.image_size": 32,
        "model.width": 16,
        "train.epochs": 1,
    }
    arguments = ["mimic", f"--output={tmp_path}", "--systems", "lstm_attention", "tienet"]
    arguments += [f"--config.{key}={value}" for key, value in settings.items()]
    reproduce.main(arguments)
    table = rows(tmp_path / "mimic.csv")
    assert [row["system"] for row in table[:2]] == ["lstm_attention", "tienet"]
    assert "Cardiomegaly" in metrics(tmp_path / "mimic/tienet-0")["test"]["findings"]

    monkeypatch.setattr(reproduce, "train", None)
    reproduce.main(arguments)
    assert rows(tmp_path / "mimic.csv") == table
