"""Splits batches over devices, and replicates nearly all else.

Training spans every device of every host. Encoding and decoding need no exchange, so each host
does its share of them on its own devices. Frozen weights that are too large for one device can be
spread over them, and XLA then fetches each block's as it needs them.
"""

import functools
import json
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from cxr_jax.base.cpu import in_use

PRECISIONS = {"float32": jnp.float32, "bfloat16": jnp.bfloat16}


class Devices:
    """A set of devices, with the ways of laying an array over them."""

    def __init__(self, devices: Sequence[jax.Device]) -> None:
        self.mesh = Mesh(np.array(devices), ("batch",))
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.split = NamedSharding(self.mesh, PartitionSpec("batch"))

    def replicate(self, tree: PyTree) -> PyTree:
        """Copies each array to every device, unless it has been spread over them."""
        return jax.tree.map(lambda x: x if _is_spread(x) else _place(x, self.replicated), tree)

    def spread(self, array: np.ndarray) -> jax.Array:
        """Gives each device a share of the last axis. Every host has the whole array."""
        if array.shape[-1] % self.mesh.size:
            return self.replicate(array)
        columns = NamedSharding(self.mesh, PartitionSpec(*[None] * (array.ndim - 1), "batch"))
        return jax.make_array_from_callback(array.shape, columns, array.__getitem__)

    def shard(self, tree: PyTree) -> PyTree:
        """Lays this host's rows of a batch over its devices."""
        return _place(tree, self.split)

    def round_up(self, rows: int) -> int:
        return rows + -rows % self.mesh.size

    def jit_rows(self, function: Callable[[PyTree, PyTree], PyTree]) -> Any:
        """Jits `function(shared, batch)` so that each device does its own rows of the batch."""
        whole, rows = self.replicated.spec, self.split.spec
        each = jax.shard_map(
            without_tf32(function),
            mesh=self.mesh,
            in_specs=(whole, rows),
            out_specs=rows,
            check_vma=False,
        )
        return jax.jit(each)

    def split_rows(self, function: Callable[[PyTree, PyTree], PyTree]) -> Callable[..., PyTree]:
        """Returns `jit_rows` for a NumPy batch of any size, with NumPy results."""
        apart = self.jit_rows(function)
        # Devices that share weights must stay in step, even once their own texts have ended.
        together = jax.jit(without_tf32(function), out_shardings=self.split)

        @functools.wraps(function)
        def call(shared: PyTree, batch: PyTree) -> PyTree:
            rows = len(jax.tree.leaves(batch)[0])
            jitted = together if any(map(_is_spread, jax.tree.leaves(shared))) else apart
            results = jitted(
                self.replicate(shared), self.shard(pad_rows(batch, self.round_up(rows)))
            )
            return jax.tree.map(lambda x: np.asarray(x)[:rows], results)

        return call


def _is_spread(x: Any) -> bool:
    return isinstance(x, jax.Array) and not x.sharding.is_fully_replicated


def _place(tree: PyTree, sharding: NamedSharding) -> PyTree:
    if sharding.is_fully_addressable or getattr(tree, "sharding", None) == sharding:
        return jax.device_put(tree, sharding)
    return jax.tree.map(
        lambda x: jax.make_array_from_process_local_data(sharding, np.asarray(x)), tree
    )


def all_devices() -> Devices:
    return Devices(in_use(jax.devices()))


def local_devices() -> Devices:
    return Devices(in_use(jax.local_devices()))


def paced(step: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Returns a step that, on a CPU, is sent only once the step before it has ended.

    XLA's CPU devices share a few threads. A host that runs far ahead parks them on later steps,
    so that one device never joins the current all-reduce, and the process aborts.
    """
    if jax.default_backend() != "cpu":
        return step
    return lambda *arguments: step(*jax.block_until_ready(arguments))


def pad_rows(tree: PyTree, rows: int) -> PyTree:
    """Fills a short batch with copies of its last row, so that no new shape is compiled."""
    return jax.tree.map(
        lambda x: x[np.minimum(np.arange(rows), len(x) - 1)] if len(x) < rows else x, tree
    )


def is_writer() -> bool:
    """Returns whether this is the one process that writes the run folder."""
    return jax.process_index() == 0


def my_share(items: Sequence[Any]) -> Sequence[Any]:
    """Returns this host's stretch of some work."""
    hosts, host = jax.process_count(), jax.process_index()
    return items[len(items) * host // hosts : len(items) * (host + 1) // hosts]


def gather_shares(rows: np.ndarray, total: int) -> np.ndarray:
    """Returns the results for all `total` items, given this host's for `my_share` of them."""
    hosts = jax.process_count()
    if hosts == 1:
        return rows
    counts = np.diff([total * host // hosts for host in range(hosts + 1)])
    padded = np.zeros((counts.max(), *rows.shape[1:]), rows.dtype)
    padded[: len(rows)] = rows
    shares = multihost_utils.process_allgather(padded)
    return np.concatenate([share[:count] for share, count in zip(shares, counts, strict=True)])


def gather_lists(items: list[Any]) -> list[Any]:
    """Returns every host's JSON values, one list after another."""
    if jax.process_count() == 1:
        return items
    text = json.dumps(items).encode()
    longest = int(multihost_utils.process_allgather(len(text)).max())
    texts = multihost_utils.process_allgather(np.frombuffer(text.ljust(longest), np.uint8))
    return [item for text in texts for item in json.loads(text.tobytes())]


def wait_for_hosts(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


def resolve_precision(precision: str) -> str:
    """Returns what `auto` means here: bfloat16 on NVIDIA GPUs from Ampere on, else float32."""
    if precision == "auto":
        # On ROCm, this is a name such as gfx90a.
        major = str(getattr(jax.local_devices()[0], "compute_capability", "")).partition(".")[0]
        return "bfloat16" if major.isdecimal() and int(major) >= 8 else "float32"
    return precision


def without_tf32(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Wraps a function for tracing, so that a GPU does not round its float32 products to TF32."""

    @functools.wraps(function)
    def call(*arguments: PyTree) -> PyTree:
        on_cpu = jax.default_backend() == "cpu"
        with jax.default_matmul_precision(None if on_cpu else "float32"):
            return function(*arguments)

    return call


def takes_fast_paths() -> bool:
    """Returns whether to use the forms that suit a CPU, which CXR_JAX_FAST_PATHS=0 turns off."""
    wanted = os.environ.get("CXR_JAX_FAST_PATHS") != "0"
    return wanted and jax.default_backend() == "cpu"


def cast(tree: PyTree, dtype: Any) -> PyTree:
    """Casts the floating-point leaves."""
    return jax.tree.map(
        lambda x: x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x, tree
    )


def program(method: Callable[..., PyTree]) -> Any:
    """Makes `method(self, weights, *batch)` a jitted function of NumPy rows, to NumPy rows."""

    def bind(self: Any) -> Callable[..., PyTree]:
        def rows(weights: PyTree, batch: tuple[PyTree, ...]) -> PyTree:
            return method(self, weights, *batch)

        jitted = local_devices().split_rows(functools.wraps(method)(rows))
        return lambda weights, *batch: jitted(weights, batch)

    return functools.cached_property(bind)
