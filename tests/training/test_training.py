"""Resuming, refusing, and wasting nothing."""

import json
import shutil
import time

import jax
import numpy as np
import pytest
from data_kit import read_source
from run_kit import SETTINGS, TINY, contents, history, refusal, reports, start

import cxr_jax
from cxr_jax.base.messages import InputError
from cxr_jax.cli import main
from cxr_jax.config import override
from cxr_jax.data.xray.pixels import Preparation
from cxr_jax.encoders.encoder import make_encoder
from cxr_jax.pipeline.prepare import prepare
from cxr_jax.pipeline.store import FeatureStore
from cxr_jax.store.folder import RunFolder
from cxr_jax.training.loop import Trainer
from tools import top_ops


def fit_tiny(folder, spec="demo", **changes):
    changes = {key.replace("__", "."): str(value) for key, value in changes.items()}
    return cxr_jax.train(spec, folder, overrides=SETTINGS | changes)


def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(tiny_run, tmp_path, capsys):
    arguments = "--config=demo", *TINY, f"--workdir={tmp_path}"
    # As the folder is claimed, and as a checkpoint is written.
    for sign in "config.json", "checkpoints/2*":
        process = start(*arguments)
        while not any(tmp_path.glob(sign)):
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.002)
        process.kill()
        process.communicate()
        assert not (tmp_path / "report.html").exists()
    main(list(arguments))
    assert "Resuming" in capsys.readouterr().err
    assert history(tmp_path) == history(tiny_run)
    for name in "model.safetensors", "predictions.csv":
        assert (tmp_path / name).read_bytes() == (tiny_run / name).read_bytes()


def test_a_changed_config_is_refused(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    before = contents(run)
    message = refusal("--config=demo", *TINY, f"--workdir={run}", "--config.seed=7")
    assert "seed was 0, now 7" in message and contents(run) == before


def test_a_run_may_go_on_with_another_batch_size_for_decoding(tiny_run):
    folder = RunFolder(tiny_run)
    config = override(folder.config(), {"decode.batch_size": 3})
    assert folder.check_resumable(config).decode.batch_size == 3


def test_a_second_process_is_refused(tmp_path):
    with RunFolder(tmp_path).locked():
        assert "another process" in refusal("--config=demo", f"--workdir={tmp_path}")


def test_a_later_format_is_refused(tiny_run, tmp_path):
    header = json.loads((tiny_run / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(header | {"format_version": 99}))
    assert "format version 99" in refusal("evaluate", f"--workdir={tmp_path}")


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--config=nowhere", "no such config file"),
        ("--config=demo:nothing", "unknown system 'nothing'"),
        ("--config.train.epoch=3", "no such key. Did you mean train.epochs?"),
        ("--config.train.epochs=many", "not of type int"),
        ("--config.train.epochs=0", "at least 1"),
        (f"--config.seed={10**400}", "at most 9,223"),
        ("--config.decode.min_length=101", "above the protocol's 100"),
        ("--config.encoder.name=vgg19", "unknown encoder 'vgg19'"),
        ("--config.encoder.layers=3", "does not apply to small"),
        ("--config.model.dropout=1", "below 1"),
        ("--config.data.protocol=mine", "protocol"),
        ("--config.encoder.weights=/no/such/folder", "--config.encoder.weights=FOLDER"),
    ],
)
def test_a_bad_setting_gets_one_message_and_claims_no_folder(flag, cause, tmp_path):
    assert cause in refusal("--config=demo", *TINY, f"--workdir={tmp_path}", flag)
    assert not RunFolder(tmp_path).exists


def test_a_nan_loss_stops_the_run_and_leaves_its_checkpoints_whole(tiny_run, tmp_path, monkeypatch):
    steps = Trainer.steps

    def diverge(trainer, state, epoch, *position):
        if epoch == 3:
            state = state._replace(params=jax.tree.map(lambda x: x * np.nan, state.params))
        return steps(trainer, state, epoch, *position)

    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"NaN .* epoch 3"):
        patch.setattr(Trainer, "steps", diverge)
        fit_tiny(tmp_path)
    assert len(history(tmp_path)) == 2
    main(["--config=demo", *TINY, f"--workdir={tmp_path}"])
    assert reports(tmp_path) == reports(tiny_run)


def test_nothing_compiles_after_the_first_epoch(tmp_path, monkeypatch):
    compiled, counts = [], []

    def listen(event, duration, **_):
        compiled.extend([event] * event.endswith("backend_compile_duration"))

    monkeypatch.setattr(RunFolder, "write_history", lambda *_: counts.append(len(compiled)))
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        # Under `paper` the texts fall into several length buckets.
        fit_tiny(tmp_path, data__protocol="paper", decode__beam_size=2)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert 0 < counts[0] == counts[-1] and len(counts) > 4


def test_an_interrupted_extraction_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("CXR_JAX_CACHE", str(tmp_path))
    studies = read_source("phantoms", None, phantoms=20).studies
    encoder = make_encoder("small", "random", image_size=64)
    write, written = FeatureStore.write, []

    def write_twelve(store, key, features):
        if len(written) == 12:
            written.append("interrupted")
            raise KeyboardInterrupt
        written.append(key)
        write(store, key, features)

    monkeypatch.setattr(FeatureStore, "write", write_twelve)
    with pytest.raises(KeyboardInterrupt):
        prepare(studies, Preparation(64), encoder, np.float32)
    store = FeatureStore.of(encoder.parts[0], np.float32)
    _, keys = prepare(studies, Preparation(64), encoder, np.float32)
    assert len(written) == len(set(written)) == 21
    assert all(store.has(key) for [key] in keys.values())


def test_fine_tuning_in_bfloat16_trains_the_last_block_alone(tmp_path):
    fit_tiny(tmp_path, encoder__finetune_blocks=1, precision="bfloat16")
    system = RunFolder(tmp_path).system({}, ())
    experiment, variables = system.experiment, system.weights.variables
    before, tail = experiment.encoder.parts[0].load_params(), variables["params"]["tail"]
    assert list(tail) == ["conv3_1"]
    assert np.abs(tail["conv3_1"]["kernel"] - before["conv3_1"]["kernel"]).max() > 1e-3
    assert all(leaf.dtype == np.float32 for leaf in jax.tree.leaves(variables))
    assert history(tmp_path)[-1]["val_loss"] < 0.8 * history(tmp_path)[0]["val_loss"]


def test_a_profiled_run_has_a_trace_and_ends_as_any_other(tiny_run, tmp_path, capsys):
    main(["--config=demo", *TINY, f"--workdir={tmp_path}", "--profile"])
    assert history(tmp_path) == history(tiny_run)
    top_ops.main([str(tmp_path)])
    printed = capsys.readouterr().out
    assert "5 steps of" in printed and "Waiting for input" in printed
    [trace] = tmp_path.rglob("*.xplane.pb")
    assert b"weight_gradients" in trace.read_bytes()  # a named scope
