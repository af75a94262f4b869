"""Where the processes of a multi-host job listen for one another.

A host's own name is no guide. Debian maps it to a loopback address, and elsewhere it may name
another interface than the one by which the other hosts reach it.
"""

import ipaddress
import socket

import jax
from jax.extend.backend import register_backend_factory

from cxr_jax.base.errors import InputError

WAIT_MILLISECONDS = 300_000  # as long as JAX waits for a host to join


def bind_address(coordinator: str) -> str:
    """An IP address, or localhost, is listened on alone. For a name, every interface is."""
    host, port = _split(coordinator)
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return coordinator if host == "localhost" else f"[::]:{port}"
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
        raise InputError(f"JAX_COORDINATOR_ADDRESS is {address!r}; it must be HOST:PORT")
    return host.strip("[]"), int(port)


def _resolve(host: str) -> str:
    """An IPv4 address, if the host has one."""
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return str(min(found, key=lambda each: each[0] != socket.AF_INET)[4][0])


def _source_address(ip: str, port: int) -> str:
    """This host's address on the route to another. Connecting a UDP socket sends nothing."""
    with socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.connect((ip, port))
        return udp.getsockname()[0]
