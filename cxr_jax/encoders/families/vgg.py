"""VGG16 (Simonyan and Zisserman, 2015) from timm's weights, and the demo's small network.

A CPU convolves by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), which needs a quarter of the
multiplications. On a GPU, cuDNN makes such choices itself.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from cxr_jax.base.messages import InputError
from cxr_jax.encoders.families import register
from cxr_jax.encoders.family import Activations, Family, Tensors, normalize, soften
from cxr_jax.encoders.weights import RANDOM, Shapes

Widths = tuple[tuple[int, ...], ...]  # of each convolution of each block

FC_WIDTH = 4096
WINOGRAD_MIN_CHANNELS = 64  # below this the transforms cost more than they save
SINGLE_IMAGE_BLOCKS = 3  # these outgrow a CPU's cache unless they run image by image

# Winograd's tiles, and the transforms of their inputs, kernels and outputs.
TILE = 4
_INPUT = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_KERNEL = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))

# Taller images are done in bands of this many rows, whose tiles then stay in the CPU's cache.
BAND = 28
BANDED_FROM = 224


class Conv3x3(nn.Module):
    """Convolves by a plain kernel, or by one that `transform_kernel` has transformed."""

    width: int

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c_in"]) -> Float[Array, "n h w c_out"]:
        if self.is_initializing():
            self.param("kernel", nn.initializers.he_normal(), (3, 3, x.shape[-1], self.width))
        kernel: Array = self.get_variable("params", "kernel")
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        if kernel.ndim == 3:
            return winograd(x, kernel) + bias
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
            return transform_kernel(leaf) if wide_convolution else leaf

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


def transform_kernel(
    kernel: Float[np.ndarray, "3 3 c_in c_out"],
) -> Float[np.ndarray, "36 c_in c_out"]:
    both_axes = np.kron(_KERNEL, _KERNEL).astype(np.float32)
    columns_first = kernel.swapaxes(0, 1)  # the order in which `_convolve_tiles` stacks
    return (both_axes @ columns_first.reshape(9, -1)).reshape(36, *kernel.shape[2:])


def winograd(
    x: Float[Array, "batch height width c_in"], kernel: Float[Array, "36 c_in c_out"]
) -> Float[Array, "batch height width c_out"]:
    """Convolves with SAME padding, by a kernel from `transform_kernel`."""
    batch, height, width, _ = x.shape
    x = jnp.pad(x, ((0, 0), (1, 1 + -height % TILE), (1, 1 + -width % TILE), (0, 0)))
    if height < BANDED_FROM or height % BAND:
        return _convolve_tiles(x, kernel)[:, :height, :width]
    bands = jax.lax.map(
        lambda top: _convolve_tiles(jax.lax.dynamic_slice_in_dim(x, top, BAND + 2, 1), kernel),
        jnp.arange(0, height, BAND),
    )
    return bands.swapaxes(0, 1).reshape(batch, height, -1, kernel.shape[-1])[:, :, :width]


def _convolve_tiles(
    x: Float[Array, "batch padded_height padded_width c_in"], kernel: Float[Array, "36 c_in c_out"]
) -> Float[Array, "batch height width c_out"]:
    batch, rows, columns = x.shape[0], x.shape[1] // TILE, x.shape[2] // TILE
    # Without the barriers XLA fuses the two passes of a transform, and repeats the first in each.
    barrier = jax.lax.optimization_barrier
    x = barrier(x)
    x = barrier(_combine(_INPUT, [x[:, i::TILE][:, :rows] for i in range(6)], axis=0))
    x = _combine(_INPUT, [x[:, :, :, i::TILE][:, :, :, :columns] for i in range(6)], axis=0)
    y = (x.reshape(36, -1, x.shape[-1]) @ kernel).reshape(6, 6, batch, rows, columns, -1)
    y = barrier(_combine(_OUTPUT, list(y), axis=4))
    return _combine(_OUTPUT, list(y), axis=2).reshape(batch, rows * TILE, columns * TILE, -1)


def _combine(matrix: Sequence[Sequence[int]], parts: Sequence[Array], axis: int) -> Array:
    """Computes `matrix @ parts` as sums, which skips the matrix's zeros."""
    rows = [sum(m * part for m, part in zip(row, parts, strict=True) if m) for row in matrix]
    return jnp.stack(rows, axis)
