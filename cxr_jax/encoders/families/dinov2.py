"""DINOv2 (Oquab et al., 2024), from any folder or hub model in the layout of `transformers`."""

import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from cxr_jax.base.devices import takes_fast_paths
from cxr_jax.base.messages import InputError
from cxr_jax.base.products import Dense, einsum, matmul
from cxr_jax.encoders import family
from cxr_jax.encoders.families import register
from cxr_jax.encoders.grids import resample
from cxr_jax.encoders.weights import PREPROCESSOR, RANDOM, Shapes, read_settings

Tokens = Float[Array, "images tokens width"]  # the class token, then the patches, row by row
Heads = Float[Array, "images tokens heads dim"]

QKV = ("query", "key", "value")
DEFAULT_DEPTHS = (1 / 3, 2 / 3, 1)  # the layers that are read, as shares of the network's depth


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    """Holds what the two JSON files say. The defaults are a small network for random weights."""

    width: int = 64
    depth: int = 4
    heads: int = 2
    hidden: int = 128
    patch: int = 8
    positions: int = 8  # patches across the image that it was trained on
    epsilon: float = 1e-6
    qkv_bias: bool = True
    swiglu: bool = False
    prefix: str = ""  # of the tensors' names
    mean: tuple[float, ...] = family.IMAGENET_MEAN
    deviation: tuple[float, ...] = family.IMAGENET_STD


class Block(nn.Module):
    net: Architecture

    def dense(self, name: str, x: Array, width: int, bias: bool = True) -> Array:
        """Applies a linear layer, and its LoRA adapter if the parameters hold one."""
        y = Dense(width, bias, name=name)(x)
        own: PyTree = self.get_variable("params", name)
        return y + matmul(matmul(x, own["lora_a"]), own["lora_b"]) if "lora_a" in own else y

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        net = self.net
        y = nn.LayerNorm(net.epsilon, name="norm1")(x)
        query, key, value = (
            self.dense(name, y, net.width, net.qkv_bias).reshape(*x.shape[:2], net.heads, -1)
            for name in QKV
        )
        attend = _attend_on_cpu if takes_fast_paths() else jax.nn.dot_product_attention
        y = self.dense("out", attend(query, key, value).reshape(x.shape), net.width)
        x += y * self.param("scale1", nn.initializers.ones, (net.width,))

        y = nn.LayerNorm(net.epsilon, name="norm2")(x)
        if net.swiglu:
            gate, y = jnp.split(self.dense("up", y, 2 * net.hidden), 2, axis=-1)
            y *= nn.silu(gate)
        else:
            y = _gelu(self.dense("up", y, net.hidden))
        y = self.dense("down", y, net.width)
        return x + y * self.param("scale2", nn.initializers.ones, (net.width,))


class Blocks(nn.Module):
    """Gives the normalised patches of each chosen layer, side by side, as `grid`.

    Short of the last chosen layer it also gives `tokens`, for the next blocks to go on from.
    """

    net: Architecture
    start: int
    stop: int
    layers: tuple[int, ...]  # counted from 1
    final_pool: bool

    @nn.compact
    def __call__(self, inputs: family.Activations) -> family.Activations:
        x = inputs["tokens"] if self.start else self.embed(inputs["grid"])
        grids = [inputs["grid"]] if self.start and "grid" in inputs else []
        norm, side = nn.LayerNorm(self.net.epsilon, name="norm"), round((x.shape[1] - 1) ** 0.5)
        apply = jax.jit(Block(self.net, parent=None).apply)  # traced once, for all the blocks
        for block in range(self.start, self.stop):
            name = f"block{block}"
            if self.is_initializing():
                x = Block(self.net, name=name)(x)
            else:
                x = apply({"params": self.get_variable("params", name)}, x)
            if block + 1 in self.layers:
                grid = norm(x[:, 1:]).reshape(len(x), side, side, -1)
                grids.append(resample(grid, -(-side // 2)) if self.final_pool else grid)
        outputs = {"grid": jnp.concatenate(grids, axis=-1)} if grids else {}
        return outputs | ({"tokens": x} if self.stop < max(self.layers) else {})

    def embed(self, grey: Float[Array, "images size size 1"]) -> Tokens:
        net, side = self.net, grey.shape[1] // self.net.patch
        x = family.normalize(
            grey[:, : side * net.patch, : side * net.patch], net.mean, net.deviation
        )
        x = x.reshape(len(x), side, net.patch, side, -1).swapaxes(2, 3)
        x = Dense(net.width, name="patches")(x.reshape(len(x), side**2, -1))
        x = jnp.pad(x, ((0, 0), (1, 0), (0, 0)))
        return x + self.param("positions", nn.initializers.zeros, x.shape[1:])


@register("dinov2")
@dataclasses.dataclass(frozen=True, kw_only=True)
class DINOv2(family.Family):
    """Reads several layers of a vision transformer. They are normalised, so need no transform."""

    WEIGHTS: ClassVar = "facebook/dinov2-small"
    ADAPTED: ClassVar = (*QKV, "out", "up", "down")

    layers: str = ""

    def __post_init__(self) -> None:
        if self.image_size < self.net.patch:
            raise InputError(f"encoder.image_size must be at least {self.net.patch} for dinov2.")
        super().__post_init__()

    @classmethod
    def native_size(cls, weights: str) -> int:
        return super().native_size(weights) if weights == RANDOM else _read_files(weights)[1]

    @functools.cached_property
    def net(self) -> Architecture:
        return Architecture() if self.weights == RANDOM else _read_files(self.weights)[0]

    def architecture(self) -> Any:
        return dataclasses.asdict(self.net)

    @property
    def chosen_layers(self) -> tuple[int, ...]:
        words, depth = re.findall(r"[^\s,()\[\]]+", self.layers), self.net.depth
        words = [str(depth) if word == "last" else word for word in words]
        if not all(word.isdecimal() and 1 <= int(word) <= depth for word in words):
            raise InputError(
                f"encoder.layers is {self.layers!r}. Give numbers from 1 to {depth}, with commas."
            )
        default = {max(1, round(share * depth)) for share in DEFAULT_DEPTHS}
        return tuple(sorted(set(map(int, words)) or default))

    @property
    def depth(self) -> int:
        """Counts the blocks up to the last chosen layer. Later ones are not loaded."""
        return self.chosen_layers[-1]

    def blocks(self, start: int, stop: int) -> nn.Module:
        return Blocks(self.net, start, stop, self.chosen_layers, self.final_pool)

    def tensor_shapes(self) -> Shapes:
        net = self.net
        shapes: dict[str, tuple[int, ...]] = {
            "embeddings.cls_token": (1, 1, net.width),
            "embeddings.position_embeddings": (1, net.positions**2 + 1, net.width),
        }
        for path, key, shape in self._layers():
            is_bare = path[-1].startswith("scale")
            shapes[key if is_bare else f"{key}.weight"] = shape
            if not is_bare and (net.qkv_bias or path[-1] not in QKV):
                shapes[f"{key}.bias"] = shape[:1]
        return {net.prefix + name: shape for name, shape in shapes.items()}

    def port(self, tensors: family.Tensors) -> dict[str, PyTree]:
        tensors = {name.removeprefix(self.net.prefix): x for name, x in tensors.items()}
        params: dict[str, PyTree] = {"positions": self._positions(tensors)}
        for path, key, shape in self._layers():
            layer = tensors.get(key)
            if layer is None:
                weight = tensors[f"{key}.weight"]
                weight = weight.transpose(0, 2, 3, 1) if len(shape) == 4 else weight
                is_norm = len(shape) == 1
                layer = {"scale": weight} if is_norm else {"kernel": weight.reshape(shape[0], -1).T}
                layer |= {"bias": tensors[f"{key}.bias"]} if f"{key}.bias" in tensors else {}
            (params.setdefault(path[0], {}) if len(path) > 1 else params)[path[-1]] = layer
        return params

    def _positions(self, tensors: family.Tensors) -> Any:
        """Returns the class token and each patch's position, stretched to this image size."""
        table, net = tensors["embeddings.position_embeddings"][0], self.net
        stretch = _bicubic(net.positions, self.image_size // net.patch)
        rows = (stretch @ table[1:].reshape(net.positions, -1)).reshape(
            -1, net.positions, net.width
        )
        first = table[:1] + tensors["embeddings.cls_token"][0]
        return table.__array_namespace__().concat([first, (stretch @ rows).reshape(-1, net.width)])

    def _layers(self) -> Iterator[tuple[tuple[str, ...], str, tuple[int, ...]]]:
        """Yields each layer's path here, and its name and weight's shape in `transformers`."""
        net, width = self.net, self.net.width
        patches = (width, len(net.mean), net.patch, net.patch)
        yield ("patches",), "embeddings.patch_embeddings.projection", patches
        yield ("norm",), "layernorm", (width,)
        up, down = ("weights_in", "weights_out") if net.swiglu else ("fc1", "fc2")
        block = {
            **{n: (f"attention.attention.{n}", (width, width)) for n in QKV},
            **{f"norm{n}": (f"norm{n}", (width,)) for n in (1, 2)},
            **{f"scale{n}": (f"layer_scale{n}.lambda1", (width,)) for n in (1, 2)},
            "out": ("attention.output.dense", (width, width)),
            "up": (f"mlp.{up}", (net.hidden * (1 + net.swiglu), width)),
            "down": (f"mlp.{down}", (width, net.hidden)),
        }
        for n in range(self.depth):
            for name, (key, shape) in block.items():
                yield (f"block{n}", name), f"encoder.layer.{n}.{key}", shape


def _attend_on_cpu(query: Heads, key: Heads, value: Heads) -> Heads:
    """Computes attention. On a CPU, `dot_product_attention` takes a quarter longer."""
    query, key, value = (x.swapaxes(1, 2) for x in (query * query.shape[-1] ** -0.5, key, value))
    weights = nn.softmax(jnp.matmul(query, key.mT, preferred_element_type=jnp.float32))
    return einsum("ihqk,ihkd->ihqd", weights.astype(value.dtype), value).swapaxes(1, 2)


def _gelu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Computes the exact GELU. Flax's goes through erfc, which costs several times as much."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


def _bicubic(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """Returns PyTorch's interpolation along one axis. JAX's has another kernel and edges."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    d, a = np.abs(taps - centres[:, None]), -0.75
    weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4))
    nearest = taps.clip(0, old - 1)[..., None] == np.arange(old)
    return (weights[..., None] * nearest).sum(1).astype(np.float32)


def _read_files(weights: str) -> tuple[Architecture, int]:
    """Reads the network's architecture, and the size of image that its preprocessor gives it."""
    config = read_settings(weights, "config.json")
    preprocessor = read_settings(weights, PREPROCESSOR)
    try:
        kind = config["model_type"], config.get("hidden_act", "gelu")
        if kind != ("dinov2", "gelu"):
            raise InputError(
                f"{weights}: this is a {kind[0]} model with {kind[1]} activations, which `dinov2` "
                "cannot read. Run it with --config.encoder.name=torch."
            )
        return _architecture(config, preprocessor), _input_size(config, preprocessor)
    except (AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError) as error:
        raise InputError(
            f"{weights}: its two JSON files do not describe a DINOv2 ({error!r}). "
            "Name a model that `transformers` saved."
        ) from error


def _architecture(config: Any, preprocessor: Any) -> Architecture:
    width, swiglu = int(config["hidden_size"]), bool(config.get("use_swiglu_ffn"))
    hidden, patch = int(width * config.get("mlp_ratio", 4)), int(config["patch_size"])
    channels = int(config.get("num_channels", 3))
    mean, deviation = np.zeros(channels), np.ones(channels)
    if preprocessor.get("do_normalize", True):
        mean, deviation = mean + preprocessor["image_mean"], deviation * preprocessor["image_std"]
    # `normalize` divides by 255 first, whatever this preprocessor would do.
    rescaled = preprocessor.get("do_rescale", True)
    scale = round(255 * (preprocessor.get("rescale_factor", 1 / 255) if rescaled else 1), 6)
    return Architecture(
        width=width,
        depth=int(config["num_hidden_layers"]),
        heads=int(config["num_attention_heads"]),
        hidden=(int(hidden * 2 / 3) + 7) // 8 * 8 if swiglu else hidden,
        patch=patch,
        positions=int(config["image_size"]) // patch,
        epsilon=float(config.get("layer_norm_eps", 1e-6)),
        qkv_bias=bool(config.get("qkv_bias", True)),
        swiglu=swiglu,
        prefix="dinov2." * ("Dinov2ForImageClassification" in (config.get("architectures") or ())),
        mean=tuple((mean / scale).tolist()),
        deviation=tuple((deviation / scale).tolist()),
    )


def _input_size(config: Any, preprocessor: Any) -> int:
    crop = preprocessor.get("do_center_crop", True) and preprocessor.get("crop_size")
    size = crop or preprocessor.get("size") or config["image_size"]
    return int(min(filter(None, size.values())) if isinstance(size, dict) else size)
