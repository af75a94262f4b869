"""What can be checked of the GPU path without a GPU."""

import functools
import os
import signal
import subprocess
import sys
import time
import types

import jax
import pytest
from run_kit import ROOT

from cxr_jax.base import cores, devices
from cxr_jax.base.storage import read_json
from tools import gpu_check, profile_study, top_ops

ON_CPU = {"JAX_PLATFORMS": "cpu"}


@pytest.mark.parametrize(
    ("capability", "precision"), [("9.0", "bfloat16"), ("7.5", "float32"), ("gfx90a", "float32")]
)
def test_auto_precision(capability, precision, monkeypatch):
    device = types.SimpleNamespace(compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert devices.resolve_precision("auto") == precision


def test_float32_is_not_tf32(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    square = jax.make_jaxpr(devices.without_tf32(lambda x: x @ x))(jax.numpy.ones((2, 2)))
    assert "HIGHEST" in str(square)


@pytest.mark.parametrize(("quota", "count"), [("max 100000", 6), ("250000 100000", 3)])
def test_threads_keep_to_the_affinity_and_the_quota(quota, count, monkeypatch, tmp_path):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(cores, "CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(cores.os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    assert cores.cores() == count


def test_a_transformer_takes_one_cpu_device_and_its_encoder_two():
    script = """
import functools
import os
import signal
del os.environ["JAX_NUM_CPU_DEVICES"]
from cxr_jax.base import cpu
from cxr_jax.base import devices
from cxr_jax.encoders.families.vgg import Small
from cxr_jax.encoders.trunk import Trunk
from cxr_jax.models.decoders import get_system

def counts(system):
    cpu.use_one_device(get_system(system).decoder.ONE_CPU_DEVICE)
    trunk = Trunk(Small(weights="random", image_size=32), "float32")
    return [x.mesh.size for x in (devices.all_devices(), devices.local_devices(), trunk.devices)]

cpu.cores = lambda: 2
cpu.tune()
assert counts("lm") == counts("cdgpt2") == [1, 1, 2]
assert counts("grounded") == [2, 2, 2]
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
assert counts("lm") == [2, 2, 2]
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=os.environ | ON_CPU, check=True)


@pytest.mark.torch
def test_the_gpu_check_runs_without_tensorflow(tmp_path, capsys, monkeypatch):
    (tmp_path / "tensorflow.py").write_text("raise ImportError")
    monkeypatch.syspath_prepend(tmp_path)  # which its processes inherit
    work = [name for name in gpu_check.WORK if name not in (gpu_check.CUDNN, "lm_decode_1")]
    checks = "dinov2", "builtin", "tuning", "classifier", "lm"
    gpu_check.main([f"--output={tmp_path}", "--minutes=20", "--checks", *checks, "--work", *work])
    report = read_json(tmp_path / "check.json")
    for errors in report["errors"].values():
        assert errors["float32"] < 1e-4 < errors.get("bfloat16", 1)
    assert [result["agrees"] for result in report["work"].values()] == [True] * 9
    top_ops.main([str(tmp_path / "profile/lm_train")])
    assert "ms/step" in capsys.readouterr().out


def test_the_gpu_check_fails_when_a_worker_aborts_and_goes_on(monkeypatch, tmp_path):
    jobs = {
        "aborts": functools.partial(os._exit, 134),
        "raises": functools.partial(int, "x"),
        "good": functools.partial(dict, float32=0.0),
    }
    monkeypatch.setattr(gpu_check, "all_checks", lambda: jobs)
    with pytest.raises(SystemExit, match=r"these failed.*: aborts, raises$"):
        gpu_check.main([f"--output={tmp_path}", "--work"])
    errors = read_json(tmp_path / "check.json")["errors"]
    assert "BrokenProcessPool" in errors["aborts"]["failed"] and errors["good"] == {"float32": 0}


def test_the_gpu_check_stops_at_its_deadline():
    assert not list(gpu_check.until(time.monotonic() + 0.2, {"endless": signal.pause}, 1))


def test_jax_leaves_a_gpus_memory_to_pytorch_unless_the_user_chooses():
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    program = [sys.executable, "-c", f"import os, cxr_jax; print(os.environ['{name}'])"]
    unset = {key: value for key, value in os.environ.items() if key != name}
    for environment, expected in (unset, "false"), (unset | {name: "true"}, "true"):
        assert subprocess.check_output(program, env=environment, text=True).strip() == expected


def test_the_profile_study_counts_each_turn_of_a_loop():
    def three_times(x):
        return jax.lax.scan(lambda y, _: (y @ x, None), x[:2], length=3)[0]

    jaxpr = jax.make_jaxpr(three_times)(jax.numpy.ones((5, 5))).jaxpr
    assert profile_study.product_flops(jaxpr) == 3 * 2 * (2 * 5 * 5)
