"""One device, four, and two processes give one result."""

import shutil
import subprocess
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import pytest
from run_kit import ROOT, TINY, command, finish, history, reports, start

from cxr_jax.cli import main
from cxr_jax.config import load_config
from cxr_jax.experiment import pick
from cxr_jax.models.backbone import Captioner
from cxr_jax.training.step import Stepper, Training

FLAGS = "--config=demo", *TINY


def assert_same(run, other):
    for ours, theirs in zip(history(run), history(other), strict=True):
        assert ours == pytest.approx(theirs, rel=2e-3)
    assert reports(run) == reports(other)


def two_processes(run):
    """On two hosts that are network namespaces, where the system allows, else on loopback."""
    isolate = ["unshare", "--map-root-user", "--net", "--uts", "--mount"]
    probe = [*isolate, "ip", "link", "add", "type", "veth"]
    launch = [sys.executable, ROOT / "tests/two_hosts.py"]
    if shutil.which("unshare") and subprocess.run(probe, capture_output=True).returncode == 0:
        return command(*FLAGS, f"--workdir={run}", program=[*isolate, *launch, "namespaces"])
    return command(*FLAGS, f"--workdir={run}", program=[*launch, "loopback"])


def four_devices(run):
    return finish(start(*FLAGS, f"--workdir={run}", JAX_NUM_CPU_DEVICES=4, JAX_PLATFORMS="cpu"))


@pytest.mark.parametrize("train", [four_devices, two_processes])
def test_the_same_losses_and_reports_and_checkpoints_that_load_anywhere(train, tiny_run, tmp_path):
    """Four devices resume one device's first epoch, and one device reads the last of each."""
    if resumes := train is four_devices:
        main([*FLAGS, "--config.train.epochs=1", f"--workdir={tmp_path}"])
    said = train(tmp_path)
    assert ("Resuming after epoch 1" in said) == resumes and said.count("The run's page") == 1
    assert_same(tmp_path, tiny_run)
    for name in "model.safetensors", "predictions.csv":
        (tmp_path / name).unlink()
    main([*FLAGS, f"--workdir={tmp_path}"])
    assert reports(tmp_path) == reports(tiny_run)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU's host should run ahead")
@pytest.mark.parametrize("name", ["train", "measure"])
def test_steps_do_not_pile_up_where_that_would_deadlock_the_all_reduce(name, monkeypatch):
    def slow_step(stepper, state, totals, frozen):
        return jax.lax.fori_loop(0, 50, lambda _, x: jnp.tanh(x @ x), totals), state.sum() + totals

    monkeypatch.setattr(Stepper, f"{name}_step", slow_step)
    step = getattr(
        Stepper(mock.Mock(Captioner), pick(Training, load_config("demo")[0].train), 1, 1.0), name
    )
    totals = jnp.ones((256, 256))
    for _ in range(3):
        earlier, totals = step(jnp.ones((256, 256)), totals)
        _, totals = step(jnp.ones((256, 256)), totals)
        assert earlier.is_ready()
