"""Joins the processes of a job on several hosts, and chooses where they listen.

A host's own name is no guide. Debian maps it to a loopback address, and elsewhere it may name
another interface than the one by which the other hosts reach it.
"""

import ipaddress
import os
import socket
from typing import Any

import jax
from jax.extend.backend import register_backend_factory

from cxr_jax.base.messages import InputError, warn

WAIT_MILLISECONDS = 300_000  # as long as JAX waits for a host to join


def join_hosts() -> None:
    """Joins a multi-host job, if the environment describes one (see docs/performance.md)."""
    if "JAX_COORDINATOR_ADDRESS" not in os.environ:
        return
    options: dict[str, Any] = {}
    if "JAX_NUM_PROCESSES" in os.environ:  # otherwise JAX asks Slurm, Open MPI or the cloud
        count, index = (os.environ.get(f"JAX_{x}", "") for x in ("NUM_PROCESSES", "PROCESS_ID"))
        if not (count.isdecimal() and index.isdecimal() and int(index) < int(count)):
            raise InputError(
                f"JAX_NUM_PROCESSES is {count!r} and JAX_PROCESS_ID is {index!r}; give the number "
                "of processes, and this one's index among them, counted from 0"
            )
        options = {
            "num_processes": int(count),
            "process_id": int(index),
            "cluster_detection_method": "deactivate",
        }
    elif gpus := _gpus_of_a_lone_slurm_task():  # JAX would take only the first
        options = {"local_device_ids": list(range(gpus))}
    address = os.environ["JAX_COORDINATOR_ADDRESS"]
    bind = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or _bind_address(address)
    jax.distributed.initialize(address, coordinator_bind_address=bind, **options)
    connect_cpus(address)


def _gpus_of_a_lone_slurm_task() -> int:
    tasks, nodes = os.environ.get("SLURM_NTASKS"), os.environ.get("SLURM_STEP_NUM_NODES")
    if not tasks or tasks != nodes or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return 0
    return int(os.environ.get("SLURM_GPUS_ON_NODE", 0))


def _bind_address(coordinator: str) -> str:
    """Returns the coordinator's address if it is an IP address or localhost, else every one."""
    host, port = _split(coordinator)
    try:
        ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        warn(
            f"JAX_COORDINATOR_ADDRESS has a name, so {host} listens on every interface, with no "
            "authentication. Give its IP address on a network that you trust instead."
        )
        return f"[::]:{port}"
    return coordinator


def connect_cpus(coordinator: str) -> None:
    """Has CPUs exchange gradients over the network by which the hosts reached the coordinator.

    Call it once the hosts have joined. GPUs need none of this: NCCL chooses its own interface.
    """
    if jax.config.values["jax_cpu_collectives_implementation"] != "gloo":
        return
    # JAX has no setting for Gloo's address, which it takes from the host's name.
    from jax._src.distributed import global_state as job
    from jax._src.xla_bridge import make_cpu_client
    from jaxlib._jax import make_gloo_tcp_collectives

    client, (host, port) = job.client, _split(coordinator)
    assert client is not None
    client.key_value_set(f"cxr_jax/coordinator/{job.process_id}", _resolve(host))
    as_seen = [
        client.blocking_key_value_get(f"cxr_jax/coordinator/{process}", WAIT_MILLISECONDS)
        for process in range(job.num_processes)
    ]
    # The last process is the likeliest to be on another host.
    remote = (ip for ip in reversed(as_seen) if not ipaddress.ip_address(ip).is_loopback)
    own = _source_address(next(remote, as_seen[0]), port)
    register_backend_factory(
        "cpu",
        lambda: make_cpu_client(make_gloo_tcp_collectives(client, hostname=own)),
        fail_quietly=False,
    )


def _split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal():
        raise InputError(f"JAX_COORDINATOR_ADDRESS is {address!r}; it must be HOST:PORT.")
    return host.strip("[]"), int(port)


def _resolve(host: str) -> str:
    """Returns a host's address, in IPv4 if it has one."""
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return str(min(found, key=lambda each: each[0] != socket.AF_INET)[4][0])


def _source_address(ip: str, port: int) -> str:
    """Returns this host's address on the route to another. Connecting by UDP sends nothing."""
    with socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.connect((ip, port))
        return udp.getsockname()[0]
