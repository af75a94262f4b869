"""`lm` through the whole job: its context, its control, and the weights that it never stores."""

import json
import re
import shutil
import sys

import numpy as np
import pytest
from lm_kit import save_llama
from run_kit import LM, ROOT, command, contents, metrics, refusal, reports, rows
from safetensors.numpy import load_file

import cxr_jax
from cxr_jax.cli import main
from cxr_jax.config import load_config, override
from cxr_jax.data.datasets.phantoms import draw_phantom
from cxr_jax.data.study import Study
from cxr_jax.experiment import Setup
from cxr_jax.store.privacy import reports_to_learn
from cxr_jax.training.checkpoints import Checkpoints
from tools.invent_mimic import invent_mimic


def changes(report):
    """Returns, for the heart, the pleura and the lungs: new, resolved, unchanged, or nothing."""
    found = (re.match(r" ?(New|Resolved|Unchanged)", x) for x in report.split("."))
    return [*(word and word[1] for word in found), None, None, None][:3]


def share_right(run, texts):
    """Returns, for each word of change, how often these texts have it where the reference does."""
    pairs = [
        pair
        for x in rows(run / "predictions.csv")
        for pair in zip(changes(x["reference"]), changes(texts[x["id"]]), strict=True)
    ]
    words = "New", "Resolved", "Unchanged"
    return [np.mean([said == word for true, said in pairs if true == word]) for word in words]


def test_change_is_learnt_from_the_image_and_its_prior(lm_run):
    shuffled = {x["id"]: x["shuffled"] for x in rows(lm_run / "controls.csv")}
    assert min(share_right(lm_run, reports(lm_run))) > 0.8
    assert np.mean(share_right(lm_run, shuffled)) < 0.6
    assert metrics(lm_run)["test"]["finding_f1"] > 0.9


def test_the_shuffled_control_has_other_images_and_the_same_prior(lm_run, tmp_path):
    test = json.loads((lm_run / "split.json").read_text())["test"]
    shuffled, first_visit = {x["id"]: x["shuffled"] for x in rows(lm_run / "controls.csv")}, {}
    for study in test:
        first_visit.setdefault(study["patient"], study["id"])
    speaks_of_change = {id_: any(changes(text)) for id_, text in shuffled.items()}
    firsts = [speaks_of_change.pop(id_) for id_ in first_visit.values()]
    assert np.mean(firsts) < 0.1 and np.mean(list(speaks_of_change.values())) > 0.7
    scores = metrics(lm_run)
    assert scores["controls"]["shuffled"]["finding_f1"] < 0.7 < scores["test"]["finding_f1"]
    assert "context=prior" in scores["signature"]["text"]


def test_going_on_with_the_same_studies_keeps_the_classifier_as_it_was_calibrated(lm_run, tmp_path):
    flags = f"--config.train.init_from={lm_run}", "--config.data.context=prior"
    main([*LM, *flags, "--config.train.epochs=1", f"--workdir={tmp_path}"])
    assert rows(tmp_path / "probabilities.csv") == rows(lm_run / "probabilities.csv")
    assert metrics(tmp_path)["test"]["bleu_4"] > 0.7


def test_it_stores_no_frozen_weight_nor_an_optimiser_state_for_one(lm_run):
    model, checkpoint = load_file(lm_run / "model.safetensors"), Checkpoints(lm_run / "checkpoints")
    for names in model, checkpoint.read(checkpoint.latest())[0]:
        inside = [name for name in names if "llama" in name]
        assert inside and all(name.endswith(("_a", "_b")) for name in inside)


def test_four_devices_agree_and_each_holds_its_share():
    script = [sys.executable, ROOT / "tests/four_devices.py"]
    said = command(program=script, JAX_NUM_CPU_DEVICES=4, JAX_PLATFORMS="cpu", PYTHONPATH=ROOT)
    plain, large = json.loads(said.splitlines()[-1])
    assert plain["shares"] == [1] * 4 and large["shares"] == [0.25] * 4
    assert large["totals"] == pytest.approx(plain["totals"], rel=2e-3)
    assert large["texts"] == plain["texts"] and len({x.count(0) for x in plain["texts"]}) > 1


def test_one_patients_words_are_never_learnt_though_it_could_spell_them():
    texts = ["No nodule. Quenneville has a kazoo, nodule."] * 3 + ["No nodule."] * 2
    studies = [
        Study(id=str(n), patient=patient, images=(), report=text)
        for n, (patient, text) in enumerate(zip("aaabc", texts, strict=True))
    ]
    setup = Setup(
        override(
            load_config("custom:lm")[0], {"model.weights": "random", "encoder.weights": "random"}
        )
    )
    assert reports_to_learn(setup, studies)[0] == "No nodule. XXXX XXXX XXXX XXXX, nodule."


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--config=demo", "--config.data.context=prior"], "use --config=FILE:lm"),
        (["--config=demo:lm", "--config.data.context=age"], "choose indication, prior or both"),
        ([*LM[:1], "--config.data.phantoms=40", "--config.data.context=prior"], "has a prior"),
        ([*LM, "--config.train.rewards=blue"], "'blue' is no score of one study"),
        ([*LM, "--config.model.weights=/nowhere"], "/nowhere/tokenizer.json: no such file"),
    ],
)
def test_settings_that_cannot_work_are_refused(flags, cause, tmp_path):
    assert cause in refusal(*flags, f"--workdir={tmp_path}")
    assert not (tmp_path / "config.json").exists()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Runs `mimic_cxr_lm` shrunk, with a Qwen3 in a folder. CheXbert has tests of its own."""
    folder = tmp_path_factory.mktemp("large")
    settings = {
        "data.source": invent_mimic(folder / "tree", 80),
        "data.labeler": "rules",
        "encoder.weights": "random",
        "encoder.image_size": 32,
        "model.weights": save_llama(folder / "llama", kind="qwen3", head_dim=8),
        **{"model.layers": 1, "model.rank": 2, "model.width": 8, "model.grid": 1},
        **{"model.max_tokens": 11, "model.indication_tokens": 4, "model.prior_tokens": 4},
        **{"train.epochs": 1, "train.batch_size": 16},
    }
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    main(["--config=mimic_cxr_lm", *flags, f"--workdir={folder}/run"])
    main(["export", f"--workdir={folder}/run", f"--output={folder}/export"])
    return folder


@pytest.mark.torch
def test_the_large_recipe_runs_shrunk_and_its_stored_texts_score_alike(large, tmp_path):
    before = metrics(large / "run")
    assert "context=indication+prior" in before["signature"]["text"]
    run = shutil.copytree(large / "run", tmp_path / "run")
    (run / "config.json").write_text((run / "config.json").read_text().replace("/tree", "/gone"))
    main(["evaluate", f"--workdir={run}"])
    assert metrics(run)["controls"] == before["controls"] and reports(run) == reports(large / "run")


@pytest.mark.torch
def test_an_export_has_only_the_language_models_hash_and_takes_no_other(large, tmp_path):
    export = large / "export"
    assert not [path for path, data in contents(export).items() if str(large).encode() in data]
    other = save_llama(tmp_path / "other", seed=1, kind="qwen3", head_dim=8)
    flags = "export", f"--workdir={export}", f"--output={tmp_path}/again"
    assert "not the language model" in refusal(*flags, f"--config.model.weights={other}")
    [report] = cxr_jax.load(export).generate([draw_phantom(0).image], guards=False)
    assert report.text and report.probabilities
