"""ResNet (He et al., 2016), from timm or `transformers`. Batch statistics stay as published."""

import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import flax.linen as nn
from jaxtyping import Array, Float, PyTree

from cxr_jax.base.messages import InputError
from cxr_jax.encoders import family
from cxr_jax.encoders.families import register
from cxr_jax.encoders.weights import PREPROCESSOR, RANDOM, Shapes, read_settings, stored_shapes

EPSILON = 1e-5
STEM_WIDTH = 64
# For each depth, the blocks of each stage. From 50 on, they are bottlenecks.
STAGES = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3)}
STAGES |= {101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
# Other values of these settings of `transformers` give another network with the same tensors.
PLAIN = {
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}


class Architecture(NamedTuple):
    depth: int
    prefix: str | None = None  # of the tensors' names in `transformers`. None for timm's names
    mean: tuple[float, ...] = family.IMAGENET_MEAN
    deviation: tuple[float, ...] = family.IMAGENET_STD


class Conv(NamedTuple):
    """Describes a convolution, which a batch norm follows."""

    name: str  # in timm
    inputs: int
    width: int
    size: int = 1
    stride: int = 1


class ConvNorm(nn.Module):
    conv: Conv

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c_in"]) -> Float[Array, "n rows columns c_out"]:
        *_, width, size, stride = self.conv
        x = nn.Conv(width, (size, size), stride, size // 2, use_bias=False, name="conv")(x)
        scale = self.param("scale", nn.initializers.ones, (width,))
        return x * scale + self.param("bias", nn.initializers.zeros, (width,))


class Blocks(nn.Module):
    net: Architecture
    start: int
    stop: int

    @nn.compact
    def __call__(self, inputs: family.Activations) -> family.Activations:
        def apply(conv: Conv, x: Array) -> Array:
            return ConvNorm(conv, name=conv.name)(x)

        x = inputs["grid"]
        if self.start == 0:
            x = nn.relu(
                apply(_stem(self.net), family.normalize(x, self.net.mean, self.net.deviation))
            )
            x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for branch, shortcut in list(_blocks(self.net.depth))[self.start : self.stop]:
            y = x
            for conv in branch[:-1]:
                y = nn.relu(apply(conv, y))
            y = apply(branch[-1], y)
            x = nn.relu((apply(shortcut, x) if shortcut else x) + y)
        return {"grid": x}


@register("resnet50")
class ResNet50(family.Family):
    """Reads timm's ResNet-50. A block is a residual block, and `final_pool` has no effect."""

    WEIGHTS: ClassVar = "timm/resnet50.a1_in1k"

    @functools.cached_property
    def net(self) -> Architecture:
        return Architecture(50)

    @property
    def depth(self) -> int:
        return sum(STAGES[self.net.depth])

    def blocks(self, start: int, stop: int) -> nn.Module:
        return Blocks(self.net, start, stop)

    def transform(self, features: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return family.soften(features)

    def tensor_shapes(self) -> Shapes:
        shapes: dict[str, tuple[int, ...]] = {}
        for conv, kernel, norm in _layers(self.net):
            shapes[kernel] = conv.width, conv.inputs, conv.size, conv.size
            for name in "weight", "bias", "running_mean", "running_var":
                shapes[f"{norm}.{name}"] = (conv.width,)
        return shapes

    def port(self, tensors: family.Tensors) -> dict[str, PyTree]:
        params = {}
        for conv, kernel, norm in _layers(self.net):
            scale = tensors[f"{norm}.weight"] / (tensors[f"{norm}.running_var"] + EPSILON) ** 0.5
            params[conv.name] = {
                "conv": {"kernel": tensors[kernel].transpose(2, 3, 1, 0)},
                "scale": scale,
                "bias": tensors[f"{norm}.bias"] - scale * tensors[f"{norm}.running_mean"],
            }
        return params


@register("resnet")
@dataclasses.dataclass(frozen=True, kw_only=True)
class ResNet(ResNet50):
    """Reads the depth, the layout and the pixels' normalisation from the weights."""

    resnet_depth: int = 0

    @functools.cached_property
    def net(self) -> Architecture:
        is_random = self.weights == RANDOM
        net = Architecture(self.resnet_depth or 50) if is_random else self._read()
        depths = list(STAGES) if is_random else [net.depth]
        if self.resnet_depth not in (0, *depths):
            raise InputError(
                f"encoder.resnet_depth is {self.resnet_depth}, but with the weights {self.weights} "
                f"it must be unset or {' or '.join(map(str, depths))}."
            )
        return net

    def architecture(self) -> object:
        return self.net.mean, self.net.deviation

    def _read(self) -> Architecture:
        """Finds the ResNet whose convolutions are exactly those in the file."""
        found = {name for name, shape in stored_shapes(self.weights_file).items() if shape[2:]}
        nets = (Architecture(n, prefix) for n in STAGES for prefix in (None, "", "resnet."))
        net = next((x for x in nets if found == {kernel for _, kernel, _ in _layers(x)}), None)
        config = read_settings(self.weights, "config.json", optional=True)
        is_plain = re.fullmatch(r"resnet\d*", str(config.get("architecture", "resnet")))
        if not net or not is_plain or any(config.get(k, x) != x for k, x in PLAIN.items()):
            raise InputError(
                f"{self.weights}: this is not a plain ResNet-18, 34, 50, 101 or 152. To run it "
                "frozen, pass --config.encoder.name=torch."
            )
        if net.prefix is None:
            own = config.get("pretrained_cfg", {})
            mean, deviation = own.get("mean"), own.get("std")
        else:
            own = read_settings(self.weights, PREPROCESSOR, optional=True)
            mean, deviation = own.get("image_mean"), own.get("image_std")
        return net._replace(mean=(*(mean or net.mean),), deviation=(*(deviation or net.deviation),))


def _stem(net: Architecture) -> Conv:
    return Conv("conv1", len(net.mean), STEM_WIDTH, 7, 2)


def _blocks(depth: int) -> Iterator[tuple[list[Conv], Conv | None]]:
    """Yields the convolutions of each block's branch, and that of its shortcut if it has one."""
    inputs = STEM_WIDTH
    for stage, count in enumerate(STAGES[depth]):
        for n in range(count):
            name, width = f"layer{stage + 1}.{n}", STEM_WIDTH << stage
            stride, outputs = 2 if stage and not n else 1, width * (4 if depth >= 50 else 1)
            basic = [(inputs, width, 3, stride), (width, width, 3, 1)]
            bottleneck = [(inputs, width, 1, 1), (width, width, 3, stride), (width, outputs, 1, 1)]
            sizes = enumerate(bottleneck if depth >= 50 else basic, 1)
            shortcut = Conv(f"{name}.downsample.0", inputs, outputs, 1, stride)
            branch = [Conv(f"{name}.conv{place}", *size) for place, size in sizes]
            yield branch, shortcut if inputs != outputs else None
            inputs = outputs


def _layers(net: Architecture) -> Iterator[tuple[Conv, str, str]]:
    """Yields each convolution, with the names of its kernel and its batch norm in the file."""
    convs = (x for branch, shortcut in _blocks(net.depth) for x in (*branch, shortcut) if x)
    for conv in _stem(net), *convs:
        if net.prefix is None:
            norm = conv.name.replace("conv", "bn").replace("downsample.0", "downsample.1")
            yield conv, f"{conv.name}.weight", norm
            continue
        place = "embedder.embedder"
        if conv.name != "conv1":
            stage, block, number = map(int, re.findall(r"\d+", conv.name))
            layer = f"layer.{number - 1}" if number else "shortcut"
            place = f"encoder.stages.{stage - 1}.layers.{block}.{layer}"
        yield conv, f"{net.prefix}{place}.convolution.weight", f"{net.prefix}{place}.normalization"
