"""What each release stored still opens, and what was written against it still runs.

Each folder release_* has tiny synthetic runs that its release made, and the script that made them.
"""

import dataclasses
import json
import pkgutil
import re
import shutil
import sys
import tarfile
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from run_kit import OPTIMISED, ROOT, command, history, metrics, own_registries, reports, rows

import cxr_jax
from cxr_jax.base.storage import flatten
from cxr_jax.cli import build_parser, main
from cxr_jax.config import load_config, override
from cxr_jax.models import decoders
from cxr_jax.reporting.compare.comparison import compare_runs
from cxr_jax.store.export import write_export
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.seen import read_seen, were_seen

HERE = Path(__file__).parent
RELEASES = FIRST, SECOND, THIRD = "release_0_1_0", "release_0_2_0", "release_0_3_0"
RUNS = [(FIRST, name) for name in ("default", "best", "r2gen")]
RUNS += [(SECOND, name) for name in ("default", "best", "grounded")]
RUNS += [(THIRD, name) for name in ("grounded", "lm")]
# As in each make_fixtures.py, which cannot be imported by a later release.
_COMMON = "encoder.image_size=32 model.width=16 train.batch_size=16 train.learning_rate=0.02"
_OWN = {
    FIRST: "data.phantoms=104 train.epochs=8",
    SECOND: "data.phantoms=208 train.epochs=6 model.attention_width=8",
    THIRD: "data.phantoms=208 train.epochs=4 model.attention_width=8 data.extra=site/labels.csv",
}
FLAGS = {
    release: [f"--config.{x}" for x in f"{_COMMON} decode.batch_size=16 {own}".split()]
    for release, own in _OWN.items()
}
# The careful report has new wording, and another rule for what is indeterminate.
CAREFUL = ("report", "indeterminate")


@pytest.fixture(autouse=True)
def details_allowed(monkeypatch):
    """Given its sides and its stored sentences back, the consensus must choose as it once did."""

    def stored_sentences(stock, _, names):
        return {n: [(tuple(text.split()), at) for text, at in stock.get(n, ())] for n in names}

    monkeypatch.setattr("cxr_jax.decoding.writers.consensus.plain_sentences", stored_sentences)
    for name in "drafts", "consensus":
        monkeypatch.setattr(f"cxr_jax.decoding.writers.{name}.has_detail", lambda *_: False)


@pytest.fixture
def stored(release, tmp_path, monkeypatch):
    with tarfile.open(HERE / release / "stored.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for file in tmp_path.glob("*/config.json"):
        file.write_text(file.read_text().replace("/synthetic/site", f"{tmp_path}/site"))
    monkeypatch.chdir(tmp_path)
    with own_registries():
        yield tmp_path


def interface(release):
    return json.loads((HERE / release / "interface.json").read_text())


def predicted(run, *flags):
    inputs = ["--studies=studies.csv"] if Path("studies.csv").exists() else Path().glob("*.png")
    flags = f"--workdir={run}", "--output=out", "--no_pictures", *flags
    main(["predict", *flags, *sorted(map(str, inputs))])
    return rows(Path("out/predictions.csv"))


def assert_same_predictions(ours, theirs, but=()):
    for new, old in zip(ours, theirs, strict=True):
        assert list(new)[: len(old)] == list(old) or "warnings" not in old
        for column in old.keys() - {"images", "warnings", "unsupported", *but}:
            if column.startswith("p_"):
                assert float(new[column]) == pytest.approx(float(old[column]), abs=2e-3)
            elif column == "notice":  # it may say more
                assert new[column].startswith(old[column])
            elif column == "report":  # which may have gained a remark on its views
                assert old[column] in new[column]
            else:
                assert new[column] == old[column], column
        assert new["acute"] != "no"  # an earlier model has no limit to clear a study by


@pytest.mark.parametrize(("release", "name"), [*RUNS, (THIRD, "calibrated")])
def test_a_model_predicts_what_it_did(stored, name):
    model = name if name == "calibrated" else f"{name}-export"
    assert_same_predictions(
        predicted(model),
        rows(stored / f"{name}-predicted/predictions.csv"),
        but=CAREFUL * (name in ("grounded", "calibrated")),
    )


@pytest.mark.parametrize(("release", "name"), RUNS)
def test_a_run_its_export_and_a_new_export_are_one_model(stored, name):
    def model(folder):
        system, guards = folder.system({}, ()), folder.guards()
        experiment, leaves = system.experiment, jax.tree.leaves_with_path(system.weights)
        return {
            "weights": {str(path): np.asarray(x) for path, x in leaves},
            "guards": guards and dataclasses.asdict(guards),
            "words": (experiment.vocabulary.words, experiment.pieces.words),
            "stock": (experiment.wording or {}).get("benchmark"),
            "findings": (experiment.finding_names, experiment.borrowed_findings),
            "config": [experiment.config[x].to_dict() for x in ("encoder", "model", "decode")],
        }

    run = RunFolder(stored / name)
    write_export(run.system({}, ()), run, stored / "again", "", program=False)
    expected = model(RunFolder(stored / f"{name}-export"))
    for folder in run, RunFolder(stored / "again"):
        np.testing.assert_equal(model(folder), expected)


@pytest.mark.parametrize("release", [THIRD])
@pytest.mark.parametrize("name", ["grounded", "grounded-export", "calibrated"])
def test_exporting_again_drops_the_private_patients(stored, name):
    site = [(f"MRN-{index}", []) for index in range(2000, 2160)]
    own = [(x["patient"], x["images"]) for x in RunFolder(stored / "grounded").split()["train"]]
    assert sum(were_seen(read_seen(RunFolder(stored / name)), site)) >= 80
    main(["export", f"--workdir={name}", "--output=again"])
    lineage = read_seen(RunFolder(stored / "again"))
    assert not any(were_seen(lineage, site))
    assert all(were_seen(lineage, own)) == (name == "grounded")


@pytest.mark.parametrize("release", [SECOND, THIRD])
def test_grounded_keeps_its_benchmark_text_thresholds_and_evidence(stored):
    assert_same_predictions(
        predicted("grounded-export", "--config.decode.style=benchmark"),
        rows(stored / "grounded-benchmark-predicted/predictions.csv"),
    )
    old = json.loads((stored / "grounded-reports.json").read_text())["one-1000"]
    [new] = cxr_jax.load("grounded").generate(["images/phantom-1000.png"])
    assert new.thresholds == pytest.approx(old["thresholds"], abs=1e-4)
    assert new.evidence.keys() == old["evidence"].keys()
    assert list(new.located) == old.get("located", [])
    for name, evidence in old["evidence"].items():
        np.testing.assert_allclose(new.evidence[name], evidence, atol=5e-3)


def assert_same_results(run, written, scores):
    assert reports(run) == written
    assert metrics(run)["signature"]["split_hash"] == scores["signature"]["split_hash"]
    for key in "bleu_4", "rouge_l", "cider", "finding_f1":
        assert metrics(run)["test"][key] == pytest.approx(scores["test"][key])
    if "careful" in scores:
        assert metrics(run)["careful"]["finding_f1"] == scores["careful"]["finding_f1"]


@pytest.mark.parametrize(("release", "name"), [(FIRST, "best"), (SECOND, "default"), (THIRD, "lm")])
def test_evaluate_gives_the_stored_reports_and_scores(stored, name):
    run = stored / name
    written, scores, model = reports(run), metrics(run), (run / "model.safetensors").read_bytes()
    (run / "predictions.csv").unlink()
    main(["evaluate", f"--workdir={run}"])
    assert_same_results(run, written, scores)
    assert (run / "model.safetensors").read_bytes() == model


@pytest.mark.parametrize(
    ("release", "name"), [(FIRST, "best"), (SECOND, "grounded"), (THIRD, "grounded")]
)
def test_stored_reports_are_scored_without_the_data(stored, name):
    run, scores = stored / name, metrics(stored / name)
    header = json.loads((run / "config.json").read_text())
    header["config"]["data"]["source"] = str(stored / "gone")
    (run / "config.json").write_text(json.dumps(header))
    (run / "report.html").unlink(missing_ok=True)
    main(["evaluate", f"--workdir={run}"])
    assert metrics(run)["tradeoff"] == scores["tradeoff"] and (run / "report.html").exists()


@pytest.mark.parametrize(
    ("release", "twin", "epoch"),
    [(FIRST, "default", 5), (SECOND, "grounded", 3), (THIRD, "grounded", 3)],
)
def test_a_stopped_run_resumes_to_the_unbroken_ones_end(stored, release, twin, epoch, capsys):
    system = ":grounded" * (twin == "grounded")
    main([f"--config=configs/demo.py{system}", *FLAGS[release], "--workdir=stopped"])
    assert f"Resuming after epoch {epoch}" in capsys.readouterr().err
    run, twin = stored / "stopped", stored / twin
    for new, old in zip(history(run), history(twin), strict=True):
        assert {key: new[key] for key in old} == pytest.approx(old, rel=5e-3)
    assert_same_results(run, reports(twin), metrics(twin))
    if system:
        tables = (rows(each / "probabilities.csv") for each in (run, twin))
        for new, old in zip(*tables, strict=True):
            assert float(new["effusion"]) == pytest.approx(float(old["effusion"]), abs=1e-4)


@pytest.mark.parametrize(
    ("release", "name", "system"), [(FIRST, "default", "lstm_attention"), (SECOND, "best", "best")]
)
def test_the_same_command_trains_the_same_decoder(stored, release, name, system):
    main([f"--config=configs/demo.py:{system}", *FLAGS[release], "--workdir=new"])
    for new, old in zip(history(stored / "new"), history(stored / name), strict=True):
        assert new["val_loss"] == pytest.approx(old["val_loss"], rel=5e-3)
    if name == "default":
        assert reports(stored / "new") == reports(stored / name)
        table = compare_runs([stored / run for run in ("new", name, "r2gen")])
        assert [row.runs for row in table.rows[:2]] == [2, 1]


@pytest.mark.parametrize("release", RELEASES)
def test_every_flag_is_still_accepted(release):
    commands = build_parser()._subparsers._group_actions[0].choices
    for name, flags in interface(release)["flags"].items():
        for flag, choices in flags.items():
            now = commands[name]._option_string_actions[flag].choices
            assert now is None or set(choices) <= set(now)


@pytest.mark.parametrize("name", interface(THIRD)["names"])
def test_every_name_that_the_docs_showed_can_be_imported(name):
    assert pkgutil.resolve_name(name)


@pytest.mark.parametrize("release", RELEASES)
def test_the_configs_give_every_key_its_value_and_take_it_as_a_flag(stored, release, any_dinov2):
    pinned = interface(release)
    for spec, changes in pinned["configs"].items():
        expected = pinned["plain"] | changes
        if spec == "mimic_cxr_lm":  # as CHANGELOG.md says
            del expected["model.weights"], expected["model.shard"]
        elif expected["system"] == "lm" and not spec.startswith("demo"):  # and this too
            expected["decode.batch_size"] = 8
        flags = {k: str(v) for k, v in expected.items() if v is not None}
        del flags["system"], flags["data.dataset"]
        if "prior" in flags.get("data.context", ""):  # no release has taken both as flags
            del flags["decode.samples"]
        name, _, system = spec.partition(":")
        for folder in stored, ROOT:
            # The default system of `custom` has changed, as CHANGELOG.md says.
            system = expected["system"] if name == "custom" else system
            config, _ = load_config(f"{folder}/configs/{name}.py{system and ':'}{system}")
            if release == THIRD:  # it pinned the weights and the size before they were filled in
                assert expected.items() <= dict(flatten(config.to_dict())).items(), spec
                flags["encoder.image_size"] = "224"  # which may otherwise be looked up on the hub
                assert override(config, flags) == override(config, {"encoder.image_size": 224})
                continue
            for each in override(config, {}), override(config, flags):
                now = dict(flatten(each.to_dict()))
                if now["encoder.name"] != "vgg16":  # the weights that it came to then, too
                    now["encoder.weights"] = expected["encoder.weights"]
                assert expected.items() <= now.items(), spec


@pytest.mark.parametrize("release", [FIRST])
def test_the_example_of_adding_a_system_runs_as_written(stored):
    """That release had one put the file among the package's decoders."""
    (folder := stored / "decoders").mkdir()
    shutil.copy("elman.py", folder)
    flags = "--config=configs/demo.py:elman", *FLAGS[FIRST], "--config.model.gain=0.5"
    with mock.patch.object(decoders, "__path__", [*decoders.__path__, str(folder)]):
        main([*flags, "--config.train.epochs=2", "--workdir=run"])
    del sys.modules[f"{decoders.__name__}.elman"]
    first, second = (record["val_loss"] for record in history(stored / "run"))
    assert metrics(stored / "run")["system"] == "elman" and second < first


@pytest.mark.parametrize(("release", "more"), [(SECOND, []), (THIRD, ["words"])])
def test_the_examples_of_plugins_load_as_written(stored, more, capsys):
    plugins = (f"--plugin={name}.py" for name in ("elman", "patches", *more))
    main(["config", "mine.py", *plugins, "--config.encoder.name=patches"])
    printed = capsys.readouterr().out
    assert "system = elman" in printed and "encoder.name = patches" in printed


@pytest.mark.parametrize("release", RELEASES)
def test_a_real_export_predicts_what_it_did(shared, hub, release, tmp_path):
    hub("timm/vgg16.tv_in1k" if release == FIRST else "facebook/dinov2-small")
    flags = f"--workdir={shared / release / 'export'}", f"--output={tmp_path}", "--no_pictures"
    # As a user's process compiles: the tests' own flags round otherwise, and that moves a sample.
    command("predict", *flags, shared / "xray_files/open_i", **OPTIMISED)
    expected = rows(shared / release / "open_i_predictions.csv")
    written = rows(tmp_path / "predictions.csv")
    assert_same_predictions(written, expected, but=(*CAREFUL, *["findings"] * (release == FIRST)))
    assert not any(re.search(r"\b(left|right)\b", row["report"]) for row in written)
