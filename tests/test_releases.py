"""What each release stored still opens, and what was written against it still runs.

Each folder release_* has tiny synthetic runs that its release made, and the script that made them.
"""

import json
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from run_kit import OPTIMISED, ROOT, command, history, metrics, reports, rows

import cxr_jax
from cxr_jax.base.storage import flatten
from cxr_jax.cli import build_parser, main
from cxr_jax.config import load_config, override
from cxr_jax.reporting.compare.comparison import compare_runs

HERE = Path(__file__).parent
RELEASES = FIRST, SECOND = "release_0_1_0", "release_0_2_0"
RUNS = [(FIRST, name) for name in ("default", "best", "r2gen")]
RUNS += [(SECOND, name) for name in ("default", "best", "grounded")]
# As in each make_fixtures.py, which cannot be imported by a later release.
_COMMON = "encoder.image_size=32 model.width=16 train.batch_size=16 train.learning_rate=0.02"
_OWN = {
    FIRST: "data.phantoms=104 train.epochs=8",
    SECOND: "data.phantoms=208 train.epochs=6 model.attention_width=8",
}
FLAGS = {
    release: [f"--config.{x}" for x in f"{_COMMON} decode.batch_size=16 {own}".split()]
    for release, own in _OWN.items()
}


@pytest.fixture
def stored(release, tmp_path):
    with tarfile.open(HERE / release / "stored.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def predicted(run, output, *arguments):
    flags = f"--workdir={run}", f"--output={output}", "--no_pictures"
    main(["predict", *flags, *map(str, arguments)])
    return rows(output / "predictions.csv")


def assert_same_predictions(ours, theirs, same_text=True):
    for new, old in zip(ours, theirs, strict=True):
        assert list(new)[: len(old)] == list(old) or "warnings" not in old
        for column in old.keys() - {"images", "warnings"}:
            if column.startswith("p_"):
                assert float(new[column]) == pytest.approx(float(old[column]), abs=2e-3)
            elif column == "notice":  # it may say more
                assert new[column].startswith(old[column])
            elif column == "report":  # which may have gained a remark on its views
                assert old[column] in new[column] or not same_text
            else:
                assert new[column] == old[column]


def assert_same_history(run, other):
    for new, old in zip(history(run), history(other), strict=True):
        assert {key: new[key] for key in old} == pytest.approx(old, rel=5e-3)


@pytest.mark.parametrize(("release", "name"), RUNS)
def test_runs_and_exports_predict_what_they_did(stored, release, name):
    inputs = (
        [f"--studies={stored}/studies.csv"] if release == SECOND else sorted(stored.glob("*.png"))
    )
    expected = rows(stored / f"{name}-predicted/predictions.csv")
    main(["export", f"--workdir={stored / name}", f"--output={stored}/again"])
    for folder in name, f"{name}-export", "again":
        ours = predicted(stored / folder, stored / f"out-{folder}", *inputs)
        assert_same_predictions(ours, expected, same_text=name != "grounded")


@pytest.mark.parametrize("release", [SECOND])
def test_grounded_keeps_its_benchmark_text_thresholds_and_evidence(stored):
    flags = f"--studies={stored}/studies.csv", "--config.decode.style=benchmark"
    assert_same_predictions(
        predicted(stored / "grounded-export", stored / "out", *flags),
        rows(stored / "grounded-benchmark-predicted/predictions.csv"),
    )
    old = json.loads((stored / "grounded-reports.json").read_text())["one-1000"]
    [new] = cxr_jax.load(stored / "grounded").generate([stored / "images/phantom-1000.png"])
    assert new.thresholds == pytest.approx(old["thresholds"], abs=1e-4)
    assert new.evidence.keys() == old["evidence"].keys() and not new.located
    for name, evidence in old["evidence"].items():
        np.testing.assert_allclose(new.evidence[name], evidence, atol=5e-3)


@pytest.mark.parametrize(("release", "name"), RUNS)
def test_evaluate_gives_the_stored_reports_and_scores(stored, name):
    run = stored / name
    written, scores, model = reports(run), metrics(run), (run / "model.safetensors").read_bytes()
    (run / "predictions.csv").unlink()
    main(["evaluate", f"--workdir={run}"])
    assert reports(run) == written and (run / "model.safetensors").read_bytes() == model
    assert metrics(run)["signature"]["split_hash"] == scores["signature"]["split_hash"]
    for key in "bleu_4", "rouge_l", "cider", "finding_f1":
        assert metrics(run)["test"][key] == pytest.approx(scores["test"][key])
    if name == "grounded":
        assert metrics(run)["careful"]["finding_f1"] == scores["careful"]["finding_f1"]


@pytest.mark.parametrize(("release", "name"), [(FIRST, "best"), (SECOND, "grounded")])
def test_stored_reports_are_scored_without_the_data(stored, name):
    run, scores = stored / name, metrics(stored / name)
    header = json.loads((run / "config.json").read_text())
    header["config"]["data"]["source"] = str(stored / "gone")
    (run / "config.json").write_text(json.dumps(header))
    (run / "report.html").unlink()
    main(["evaluate", f"--workdir={run}"])
    assert metrics(run)["tradeoff"] == scores["tradeoff"] and (run / "report.html").exists()


@pytest.mark.parametrize(
    ("release", "system", "twin", "epoch"),
    [(FIRST, "", "default", 5), (SECOND, ":grounded", "grounded", 3)],
)
def test_a_stopped_run_resumes_to_the_unbroken_ones_end(
    stored, release, system, twin, epoch, capsys
):
    main(
        [
            f"--config={stored}/configs/demo.py{system}",
            *FLAGS[release],
            f"--workdir={stored}/stopped",
        ]
    )
    assert f"Resuming after epoch {epoch}" in capsys.readouterr().err
    assert_same_history(stored / "stopped", stored / twin)
    assert reports(stored / "stopped") == reports(stored / twin)
    if system:
        tables = (rows(stored / run / "probabilities.csv") for run in ("stopped", twin))
        for new, old in zip(*tables, strict=True):
            assert float(new["effusion"]) == pytest.approx(float(old["effusion"]), abs=1e-4)


@pytest.mark.parametrize(
    ("release", "name", "system"), [(FIRST, "default", "lstm_attention"), (SECOND, "best", "best")]
)
def test_the_same_command_trains_the_same_decoder(stored, release, name, system):
    main(
        [f"--config={stored}/configs/demo.py:{system}", *FLAGS[release], f"--workdir={stored}/new"]
    )
    for new, old in zip(history(stored / "new"), history(stored / name), strict=True):
        assert new["val_loss"] == pytest.approx(old["val_loss"], rel=5e-3)
    if name == "default":
        assert reports(stored / "new") == reports(stored / name)
        table = compare_runs([stored / run for run in ("new", name, "r2gen")])
        assert [row.runs for row in table.rows[:2]] == [2, 1]


@pytest.mark.parametrize("release", RELEASES)
def test_every_flag_is_still_accepted(release):
    commands = build_parser()._subparsers._group_actions[0].choices
    for name, flags in json.loads((HERE / release / "interface.json").read_text())["flags"].items():
        for flag, choices in flags.items():
            now = commands[name]._option_string_actions[flag].choices
            assert now is None or set(choices) <= set(now)


@pytest.mark.parametrize("release", RELEASES)
def test_the_configs_give_every_key_its_value_and_take_it_as_a_flag(stored, release):
    interface = json.loads((HERE / release / "interface.json").read_text())
    for spec, changes in interface["configs"].items():
        expected = interface["plain"] | changes
        flags = {k: str(v) for k, v in expected.items() if v is not None}
        del flags["system"], flags["data.dataset"]
        name, _, system = spec.partition(":")
        for folder in stored, ROOT:
            # The default system of `custom` has changed, as CHANGELOG.md says.
            system = expected["system"] if name == "custom" else system
            config, _ = load_config(f"{folder}/configs/{name}.py{system and ':'}{system}")
            for each in override(config, {}), override(config, flags):
                now = dict(flatten(each.to_dict()))
                if now["encoder.name"] != "vgg16":  # the weights that it came to then, too
                    now["encoder.weights"] = expected["encoder.weights"]
                assert expected.items() <= now.items(), spec


@pytest.mark.parametrize("release", [FIRST])
def test_the_example_of_adding_a_system_runs_as_written(stored):
    checkout = stored / "checkout"
    shutil.copytree(ROOT / "cxr_jax", checkout / "cxr_jax")
    shutil.copy(stored / "elman.py", checkout / "cxr_jax/models/decoders")
    flags = f"--config={stored}/configs/demo.py:elman", *FLAGS[FIRST], "--config.model.gain=0.5"
    program = [sys.executable, shutil.copy(ROOT / "main.py", checkout)]
    command(*flags, f"--workdir={stored}/run", program=program)
    losses = [record["val_loss"] for record in history(stored / "run")]
    assert metrics(stored / "run")["system"] == "elman" and np.argmin(losses) > 0


@pytest.mark.parametrize("release", [SECOND])
def test_the_examples_of_plugins_load_as_written(stored):
    plugins = (f"--plugin={stored}/{name}.py" for name in ("elman", "patches"))
    printed = command("config", stored / "mine.py", *plugins, "--config.encoder.name=patches")
    assert "system = elman" in printed and "encoder.name = patches" in printed


@pytest.mark.parametrize(
    ("release", "weights"), [(FIRST, "timm/vgg16.tv_in1k"), (SECOND, "facebook/dinov2-small")]
)
def test_a_real_export_predicts_what_it_did(shared, hub, release, weights, tmp_path):
    hub(weights)
    flags = f"--workdir={shared / release / 'export'}", f"--output={tmp_path}", "--no_pictures"
    # As a user's process compiles: the tests' own flags round otherwise, and that moves a sample.
    command("predict", *flags, shared / "xray_files/open_i", **OPTIMISED)
    ours = rows(tmp_path / "predictions.csv")
    expected = rows(shared / release / "open_i_predictions.csv")
    assert_same_predictions(ours, expected, same_text=release == FIRST)
