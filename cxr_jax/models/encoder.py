"""The image encoder, cut in two: a frozen trunk whose output is cached, and a trained tail."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree, UInt8

from cxr_jax import parallel
from cxr_jax.data.features import FEATURE_DTYPE
from cxr_jax.errors import InputError
from cxr_jax.models import vgg, weights
from cxr_jax.storage import file_sha256, fingerprint

RANDOM = "random"  # as `encoder.weights`: seeded random weights, which must be asked for by name
FEATURE_VERSION = 1  # raise it when the same pixels and weights would give other features
CPU_SINGLE_IMAGE_BLOCKS = 3  # these outgrow a CPU's cache unless they run image by image


@dataclasses.dataclass(frozen=True, kw_only=True)
class Encoder:
    """The fields are the keys of `config.encoder`."""

    name: str
    weights: str
    image_size: int
    finetune_blocks: int = 0
    final_pool: bool = True
    fc7: bool = False
    zones: int = 1

    def __post_init__(self) -> None:
        if self.name not in vgg.ARCHITECTURES:
            raise InputError(f"encoder.name is {self.name!r}; choose vgg16 or small")
        depth = len(self.blocks)
        if not 0 <= self.finetune_blocks <= depth:
            raise InputError(f"encoder.finetune_blocks must be 0 to {depth} for {self.name}")
        if self.image_size % 2**depth or not 0 < self.image_size <= 2048:
            raise InputError(f"encoder.image_size must be a multiple of {2**depth}, up to 2048")
        if self.fc7 and (self.name != "vgg16" or self.image_size != 224 or self.weights == RANDOM):
            raise InputError("encoder.fc7 needs pretrained vgg16 and encoder.image_size=224")

    @property
    def blocks(self) -> vgg.Blocks:
        return vgg.ARCHITECTURES[self.name]

    @property
    def trunk(self) -> vgg.VGG:
        stop = len(self.blocks) - self.finetune_blocks
        return vgg.VGG(self.blocks, 0, stop, self.final_pool, self.fc7 and not self.finetune_blocks)

    @property
    def tail(self) -> vgg.VGG | None:
        if not self.finetune_blocks:
            return None
        return vgg.VGG(self.blocks, self.trunk.stop, len(self.blocks), self.final_pool, self.fc7)

    @functools.cached_property
    def weights_hash(self) -> str:
        if self.weights == RANDOM:
            return RANDOM
        return file_sha256(weights.locate(self.weights, "encoder.weights"))

    @functools.cached_property
    def feature_shapes(self) -> dict[str, tuple[int, ...]]:
        """Of one image, as the trunk leaves it."""
        image = jnp.zeros((1, self.image_size, self.image_size, 1))
        features, _ = jax.eval_shape(self.trunk.init_with_output, jax.random.key(0), image)
        return {name: feature.shape[1:] for name, feature in features.items()}

    def key(self, dtype: Any) -> str:
        """Everything besides the pixels that shapes the trunk's output."""
        shapes, precision = self.feature_shapes, np.dtype(dtype).name
        return fingerprint(FEATURE_VERSION, self.name, self.weights_hash, shapes, precision)

    def load_params(self) -> dict[str, Any]:
        if self.weights == RANDOM:
            return vgg.random_params(self.blocks)
        path = weights.locate(self.weights, "encoder.weights")
        tensors = weights.read_tensors(path, vgg.timm_shapes(self.blocks, self.fc7))
        return vgg.port(tensors, self.blocks, self.fc7)


class Trunk:
    """The frozen part, compiled for this host's devices: pixels in, features out."""

    def __init__(self, encoder: Encoder, dtype: Any, fast: bool | None = None) -> None:
        """`fast` is the path for many images on a CPU, and by default is taken there alone."""
        on_cpu = jax.default_backend() == "cpu"
        fast = on_cpu and dtype == jnp.float32 if fast is None else fast
        self.devices = parallel.local_devices()
        self.batch_size = (8 if fast else 1 if on_cpu else 64) * self.devices.mesh.size
        params = encoder.trunk.own(encoder.load_params())
        params = vgg.with_winograd_kernels(params) if fast else params
        self.params = self.devices.replicate(parallel.cast(params, dtype))
        forward = functools.partial(_forward, encoder.trunk, dtype, fast)
        self.forward = self.devices.jit_rows(forward)

    def __call__(self, pixels: UInt8[np.ndarray, "images size size"]) -> dict[str, np.ndarray]:
        # One batch shape: an image then has the same features whatever comes with it.
        size = self.batch_size
        batches = (
            parallel.pad_rows(pixels[i : i + size], size) for i in range(0, len(pixels), size)
        )
        outputs = [self.forward(self.params, self.devices.shard(batch)) for batch in batches]
        return jax.tree.map(
            lambda *parts: np.concatenate(parts)[: len(pixels)].astype(FEATURE_DTYPE), *outputs
        )


@jax.named_scope("encoder")
def _forward(
    trunk: vgg.VGG, dtype: Any, fast: bool, params: PyTree, pixels: UInt8[Array, "images size size"]
) -> dict[str, Array]:
    x = pixels[..., None].astype(dtype)
    if fast:
        cut = min(CPU_SINGLE_IMAGE_BLOCKS, trunk.stop)
        early, trunk = trunk.clone(stop=cut, fc7=False), trunk.clone(start=cut)
        x = jax.lax.map(lambda one: early.run(params, one[None])["grid"][0], x)
    return trunk.run(params, x)
