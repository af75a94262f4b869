"""VGG networks, and the port of timm's VGG16 weights."""

from collections.abc import Iterator, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from cxr_jax.models import winograd

Blocks = tuple[tuple[int, ...], ...]  # the width of each convolution of each block

ARCHITECTURES: dict[str, Blocks] = {
    "vgg16": ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512)),
    "small": ((16,), (32,), (64,)),
}
FC_WIDTH = 4096
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
WINOGRAD_MIN_CHANNELS = 64  # below this the transforms cost more than they save


class Conv3x3(nn.Module):
    """Takes a plain kernel, or one that `with_winograd_kernels` has transformed."""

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


class VGG(nn.Module):
    """Blocks `start` to `stop` of a VGG network, so that it can be cut into frozen and trained.

    Block 0 reads grey levels from 0 to 255. The result holds `grid`, and `fc7` if asked for.
    """

    blocks: Blocks
    start: int
    stop: int
    final_pool: bool = True
    fc7: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"]) -> dict[str, Array]:
        for block in range(self.start, self.stop):
            if block == 0:
                x = ((x / 255 - jnp.array(IMAGENET_MEAN)) / jnp.array(IMAGENET_STD)).astype(x.dtype)
            for index, width in enumerate(self.blocks[block]):
                x = nn.relu(Conv3x3(width, name=_layer_name(block, index))(x))
            if block < len(self.blocks) - 1 or self.final_pool:
                x = _max_pool(x)
        if not self.fc7:
            return {"grid": x}
        flat = (x if self.final_pool else _max_pool(x)).reshape(len(x), -1)
        fc6 = nn.relu(nn.Dense(FC_WIDTH, name="fc6")(flat))
        return {"grid": x, "fc7": nn.relu(nn.Dense(FC_WIDTH, name="fc7")(fc6))}

    @nn.nowrap
    def run(self, params: PyTree, x: Float[Array, "n h w c"]) -> Any:
        return self.apply({"params": params}, x)

    @nn.nowrap
    def own(self, params: dict[str, Any]) -> dict[str, Any]:
        """The part of a whole network's parameters that this piece uses."""
        blocks = range(self.start, self.stop)
        names = [_layer_name(b, index) for b in blocks for index in range(len(self.blocks[b]))]
        return {name: params[name] for name in names + ["fc6", "fc7"] * self.fc7}


def _layer_name(block: int, index: int) -> str:
    return f"conv{block + 1}_{index + 1}"


def _max_pool(x: Float[Array, "n h w c"]) -> Float[Array, "n h/2 w/2 c"]:
    x = jnp.maximum(x[:, ::2], x[:, 1::2])
    return jnp.maximum(x[:, :, ::2], x[:, :, 1::2])


def with_winograd_kernels(params: PyTree) -> PyTree:
    def transform(leaf: np.ndarray) -> np.ndarray:
        wide_convolution = leaf.ndim == 4 and leaf.shape[2] >= WINOGRAD_MIN_CHANNELS
        return winograd.transform_kernel(leaf) if wide_convolution else leaf

    return jax.tree.map(transform, params)


def random_params(blocks: Blocks) -> dict[str, Any]:
    """He-initialised convolutions, the same on every machine."""
    rng, params, channels = np.random.RandomState(0), {}, 3
    for block, widths in enumerate(blocks):
        for index, width in enumerate(widths):
            kernel = rng.normal(0, (2 / (9 * channels)) ** 0.5, (3, 3, channels, width))
            layer = {"kernel": kernel.astype(np.float32), "bias": np.zeros(width, np.float32)}
            params[_layer_name(block, index)], channels = layer, width
    return params


def _timm_layers(blocks: Blocks, fc7: bool) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    """Each layer's name here, its name in timm, and its shape there, where fc6 and fc7 convolve."""
    position, channels = 0, 3
    for block, widths in enumerate(blocks):
        for index, width in enumerate(widths):
            yield _layer_name(block, index), f"features.{position}", (width, channels, 3, 3)
            position, channels = position + 2, width  # each is followed by a ReLU
        position += 1  # and each block by a pool
    if fc7:
        yield "fc6", "pre_logits.fc1", (FC_WIDTH, channels, 7, 7)
        yield "fc7", "pre_logits.fc2", (FC_WIDTH, FC_WIDTH, 1, 1)


def timm_shapes(blocks: Blocks, fc7: bool) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for _, key, shape in _timm_layers(blocks, fc7):
        shapes |= {f"{key}.weight": shape, f"{key}.bias": shape[:1]}
    return shapes


def port(tensors: Mapping[str, Any], blocks: Blocks, fc7: bool) -> dict[str, Any]:
    """Parameters for `VGG`, from tensors in timm's layout."""
    params = {}
    for name, key, _ in _timm_layers(blocks, fc7):
        kernel = tensors[f"{key}.weight"].transpose(2, 3, 1, 0)
        kernel = kernel.reshape(-1, FC_WIDTH) if name.startswith("fc") else kernel
        params[name] = {"kernel": kernel, "bias": tensors[f"{key}.bias"]}
    return params
