"""VGG16 (Simonyan and Zisserman, 2015) from timm's weights, and the demo's small network."""

import dataclasses
from collections.abc import Iterator
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from cxr_jax.base.errors import InputError
from cxr_jax.encoders import winograd
from cxr_jax.encoders.families import register
from cxr_jax.encoders.family import Activations, Family, Tensors, normalize, soften
from cxr_jax.encoders.weights import RANDOM, Shapes

Widths = tuple[tuple[int, ...], ...]  # of each convolution of each block

FC_WIDTH = 4096
WINOGRAD_MIN_CHANNELS = 64  # below this the transforms cost more than they save
SINGLE_IMAGE_BLOCKS = 3  # these outgrow a CPU's cache unless they run image by image


class Conv3x3(nn.Module):
    """Convolves by a plain kernel, or by one that `winograd.transform_kernel` has transformed."""

    width: int

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c_in"]) -> Float[Array, "n h w c_out"]:
        if self.is_initializing():
            self.param("kernel", nn.initializers.he_normal(), (3, 3, x.shape[-1], self.width))
        kernel: Array = self.get_variable("params", "kernel")
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        if kernel.ndim == 3:
            return winograd.convolve(x, kernel) + bias
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, layout) + bias


class Blocks(nn.Module):
    widths: Widths
    start: int
    stop: int
    final_pool: bool
    fc7: bool

    @nn.compact
    def __call__(self, inputs: Activations) -> Activations:
        x = normalize(inputs["grid"]) if self.start == 0 else inputs["grid"]
        for block in range(self.start, self.stop):
            for index, width in enumerate(self.widths[block]):
                x = nn.relu(Conv3x3(width, name=_layer_name(block, index))(x))
            if block < len(self.widths) - 1 or self.final_pool:
                x = _max_pool(x)
        if not self.fc7 or self.stop < len(self.widths):
            return {"grid": x}
        flat = (x if self.final_pool else _max_pool(x)).reshape(len(x), -1)
        fc6 = nn.relu(nn.Dense(FC_WIDTH, name="fc6")(flat))
        return {"grid": x, "vector": nn.relu(nn.Dense(FC_WIDTH, name="fc7")(fc6))}


@register("vgg16")
@dataclasses.dataclass(frozen=True, kw_only=True)
class VGG16(Family):
    WEIGHTS: ClassVar = "timm/vgg16.tv_in1k"
    FAST_NEEDS_FLOAT32: ClassVar = True  # Winograd's transforms magnify rounding
    FAST_IMAGES: ClassVar = 8
    WIDTHS: ClassVar[Widths] = ((64,) * 2, (128,) * 2, (256,) * 3, (512,) * 3, (512,) * 3)

    fc7: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_size % 2**self.depth:
            raise InputError(
                f"encoder.image_size is {self.image_size}, but {self.NAME} needs a multiple of "
                f"{2**self.depth}."
            )
        if self.fc7 and (self.NAME != "vgg16" or self.image_size != 224 or self.weights == RANDOM):
            raise InputError("encoder.fc7 needs pretrained vgg16 and encoder.image_size=224.")

    @property
    def depth(self) -> int:
        return len(self.WIDTHS)

    def blocks(self, start: int, stop: int) -> nn.Module:
        return Blocks(self.WIDTHS, start, stop, self.final_pool, self.fc7)

    def transform(self, features: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return soften(features)

    def tensor_shapes(self) -> Shapes:
        shapes: dict[str, tuple[int, ...]] = {}
        for _, key, shape in self._layers():
            shapes |= {f"{key}.weight": shape, f"{key}.bias": shape[:1]}
        return shapes

    def port(self, tensors: Tensors) -> dict[str, PyTree]:
        params = {}
        for name, key, _ in self._layers():
            kernel = tensors[f"{key}.weight"].transpose(2, 3, 1, 0)
            kernel = kernel.reshape(-1, FC_WIDTH) if name.startswith("fc") else kernel
            params[name] = {"kernel": kernel, "bias": tensors[f"{key}.bias"]}
        return params

    def random_tensors(self) -> Tensors:
        """Draws He-initialised weights. Stored runs depend on these very numbers."""
        rng, tensors = np.random.RandomState(0), {}
        for _, key, (width, channels, *_) in self._layers():
            kernel = rng.normal(0, (2 / (9 * channels)) ** 0.5, (3, 3, channels, width))
            tensors[f"{key}.weight"] = kernel.astype(np.float32).transpose(3, 2, 0, 1)
            tensors[f"{key}.bias"] = np.zeros(width, np.float32)
        return tensors

    def fast_params(self, params: dict[str, PyTree]) -> dict[str, PyTree]:
        def transform(leaf: np.ndarray) -> np.ndarray:
            wide_convolution = leaf.ndim == 4 and leaf.shape[2] >= WINOGRAD_MIN_CHANNELS
            return winograd.transform_kernel(leaf) if wide_convolution else leaf

        return jax.tree.map(transform, params)

    def fast_trunk(self, params: PyTree, inputs: Activations) -> Activations:
        cut = min(SINGLE_IMAGE_BLOCKS, self.frozen_blocks)
        early = jax.lax.map(
            lambda one: self.run(0, cut, params, {"grid": one[None]})["grid"][0], inputs["grid"]
        )
        return self.run(cut, self.frozen_blocks, params, {"grid": early})

    def _layers(self) -> Iterator[tuple[str, str, tuple[int, ...]]]:
        """Yields each layer's name here, and its name and shape in timm, where fc6 convolves."""
        position, channels = 0, 3
        for block, widths in enumerate(self.WIDTHS):
            for index, width in enumerate(widths):
                yield _layer_name(block, index), f"features.{position}", (width, channels, 3, 3)
                position, channels = position + 2, width  # each is followed by a ReLU
            position += 1  # and each block by a pool
        if self.fc7:
            yield "fc6", "pre_logits.fc1", (FC_WIDTH, channels, 7, 7)
            yield "fc7", "pre_logits.fc2", (FC_WIDTH, FC_WIDTH, 1, 1)


@register("small")
class Small(VGG16):
    WEIGHTS: ClassVar = RANDOM
    WIDTHS: ClassVar[Widths] = ((16,), (32,), (64,))


def _layer_name(block: int, index: int) -> str:
    return f"conv{block + 1}_{index + 1}"


def _max_pool(x: Float[Array, "n h w c"]) -> Float[Array, "n h//2 w//2 c"]:
    x = jnp.maximum(x[:, ::2], x[:, 1::2])
    return jnp.maximum(x[:, :, ::2], x[:, :, 1::2])
