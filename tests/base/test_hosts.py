"""What a multi-host job asks of JAX. tests/training/test_devices.py runs one."""

import jax
import pytest

from cxr_jax.base import hosts
from cxr_jax.base.messages import InputError


@pytest.fixture
def join(monkeypatch):
    def options(address="localhost:1", **environment):
        for name, value in (environment | {"JAX_COORDINATOR_ADDRESS": address}).items():
            monkeypatch.setenv(name, str(value))
        hosts.join_hosts()
        return asked

    asked = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda _, **options: asked.update(options))
    monkeypatch.setattr(hosts, "connect_cpus", lambda _: None)
    return options


@pytest.mark.parametrize(("tasks", "gpus"), [(2, [0, 1, 2, 3]), (8, None)])
def test_under_slurm_a_nodes_only_task_takes_all_its_gpus(join, tasks, gpus):
    asked = join(SLURM_NTASKS=tasks, SLURM_STEP_NUM_NODES=2, SLURM_GPUS_ON_NODE=4)
    assert asked.get("local_device_ids") == gpus


@pytest.mark.parametrize("address", ["localhost:1", "127.0.0.1:1", "192.0.2.1:1", "[::1]:1"])
def test_the_coordinator_listens_on_an_ip_address_alone(join, address):
    assert join(address)["coordinator_bind_address"] == address


def test_the_coordinator_does_not_trust_what_its_own_name_resolves_to(join, capsys):
    assert join("host0:1234")["coordinator_bind_address"] == "[::]:1234"
    assert "every interface" in capsys.readouterr().err
    asked = join("host0:1234", JAX_COORDINATOR_BIND_ADDRESS="192.0.2.1:1234")
    assert asked["coordinator_bind_address"] == "192.0.2.1:1234"


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({"address": "host0"}, "HOST:PORT"),
        ({"JAX_NUM_PROCESSES": 2}, "JAX_PROCESS_ID is ''"),
        ({"JAX_NUM_PROCESSES": 2, "JAX_PROCESS_ID": 2}, "counted from 0"),
    ],
)
def test_a_job_that_is_half_described_is_refused(join, job, cause):
    with pytest.raises(InputError, match=cause):
        join(**job)
