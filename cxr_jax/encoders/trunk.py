"""Runs the frozen part of an encoder on this host's devices."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, PyTree, UInt8

from cxr_jax.base import devices
from cxr_jax.data.xray.pixels import Pixels
from cxr_jax.encoders.encoder import Encoder
from cxr_jax.encoders.family import FEATURE_DTYPE, Activations, Family
from cxr_jax.encoders.images import Images

MAX_GPU_IMAGES = 256
GPU_PIXELS = 64 * 224**2  # in a batch on one GPU: fewer images, the larger they are


class Trunk:
    """Encodes many images with one network, in batches that are split over the devices."""

    def __init__(self, family: Family, dtype: Any, fast: bool | None = None) -> None:
        """Loads the weights. `fast` picks the path for CPUs, and by default is true on one."""
        fast = devices.takes_fast_paths() if fast is None else fast
        self.devices = devices.Devices(jax.local_devices())  # however few the decoder takes
        on_gpu = max(1, min(MAX_GPU_IMAGES, GPU_PIXELS // family.image_size**2))
        rows = family.FAST_IMAGES if fast else 1 if jax.default_backend() == "cpu" else on_gpu
        self.batch_size = rows * self.devices.mesh.size
        self.params = self.devices.replicate(_params(family, dtype, fast))
        trunk = functools.partial(family.trunk, fast=fast)
        self.forward = self.devices.jit_rows(trunk) if family.IN_JAX else trunk

    def __call__(self, pixels: UInt8[np.ndarray, "images size size"]) -> Activations:
        # One batch shape: an image then has the same features whatever comes with it.
        size = self.batch_size
        batches = (
            devices.pad_rows(pixels[i : i + size], size) for i in range(0, len(pixels), size)
        )
        outputs = [self.forward(self.params, self.devices.shard(batch)) for batch in batches]
        outputs = jax.device_get(devices.cast(outputs, FEATURE_DTYPE))  # NumPy rounds slowly
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(pixels)], *outputs)


class StudyTrunk:
    """Encodes a batch of studies as the cache would hold them, for training from pixels."""

    def __init__(self, encoder: Encoder, dtype: Any) -> None:
        self.trunks = [Trunk(part, dtype) for part in encoder.parts]

    def __call__(
        self,
        pixels: UInt8[np.ndarray, "batch views size size"],
        views: Bool[np.ndarray, "batch views"],
    ) -> Images:
        # Only real views are encoded. An empty slot repeats the view before it.
        rows = (views.cumsum() - 1).reshape(views.shape)
        features = tuple(trunk(pixels[views]) for trunk in self.trunks)
        return Images(jax.tree.map(lambda x: x[rows], features), views)


def image_trunk(family: Family, dtype: Any) -> Callable[[Pixels], Activations]:
    """Returns a function that encodes one image on one device. Threads may share it."""
    fast = devices.takes_fast_paths()
    leaves, tree = jax.tree.flatten(_params(family, dtype, fast))
    for index, leaf in enumerate(leaves):  # each frees the memory that the next one takes
        leaves[index] = jax.device_put(leaf).block_until_ready()
    params = jax.tree.unflatten(tree, leaves)

    @devices.without_tf32
    def encode(params: PyTree, pixels: UInt8[Array | np.ndarray, "size size"]) -> Activations:
        features = family.trunk(params, pixels[None], fast)  # type: ignore[arg-type]
        return {name: x[0].astype(FEATURE_DTYPE) for name, x in features.items()}

    call = jax.jit(encode) if family.IN_JAX else encode
    return lambda pixels: jax.device_get(call(params, pixels))


def _params(family: Family, dtype: Any, fast: bool) -> PyTree:
    dtype = np.float32 if fast and family.FAST_NEEDS_FLOAT32 else dtype
    params = family.fast_params(family.load_params()) if fast else family.load_params()
    return params if np.dtype(dtype) == np.float32 else devices.cast(params, dtype)
