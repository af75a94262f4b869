"""The trained model: from a study's cached features to logits."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from cxr_jax import parallel
from cxr_jax.models.decoder import (
    Decoder,
    Features,
    Findings,
    Logits,
    Losses,
    Position,
    Step,
    Token,
    Tokens,
)
from cxr_jax.models.vgg import VGG

# `grid` [batch views height width channels], perhaps `fc7` [batch views 4096], and `views`
# [batch views], false where a study has fewer. Views come in no order, and none is told apart.
Images = dict[str, Any]
Variables = dict[str, PyTree]  # `params` are trained; `constants` are measured before training


class Standardize(nn.Module):
    """Subtracts a mean and divides by a deviation, both measured on training studies."""

    @nn.compact
    def __call__(self, x: Float[Array, "... channels"]) -> Float[Array, "... channels"]:
        mean = self.variable("constants", "mean", jnp.zeros, x.shape[-1:])
        scale = self.variable("constants", "scale", jnp.ones, x.shape[-1:])
        return (x - mean.value) * scale.value


class Captioner(nn.Module):
    decoder: Decoder
    tail: VGG | None = None  # the fine-tuned end of the encoder
    dtype: Any = jnp.float32
    zones: int = 1  # the image vector keeps this many overlapping zones apart, down and across

    def setup(self) -> None:
        self.regions, self.vector = Standardize(), Standardize()

    @jax.named_scope("features")
    def describe(self, images: Images) -> dict[str, Array]:
        """Every view's `regions`, and the views' mean `vector`, before they are standardised."""
        views = images["views"]
        if self.tail:
            grid = images["grid"].astype(self.dtype)
            outputs = self.tail(grid.reshape(-1, *grid.shape[2:]))
            images = jax.tree.map(lambda x: x.reshape(*views.shape, *x.shape[1:]), outputs)
        grid = _soften(images["grid"]).reshape(*views.shape, -1, images["grid"].shape[-1])
        vectors = _soften(images["fc7"]) if "fc7" in images else _pool(grid, self.zones)
        return {
            "regions": grid.reshape(len(grid), -1, grid.shape[-1]),
            "mask": jnp.repeat(views, grid.shape[2], axis=1),
            "vector": (vectors * views[..., None]).sum(1) / views.sum(1, keepdims=True),
        }

    def features(self, images: Images, findings: Findings) -> Features:
        raw = self.describe(images)
        features = Features(
            self.regions(raw["regions"]), raw["mask"], self.vector(raw["vector"]), findings
        )
        return parallel.cast(features, self.dtype)

    def image_vector(self, images: Images) -> Float[Array, "batch dim"]:
        return self.vector(self.describe(images)["vector"])

    def __call__(self, images: Images, findings: Findings, tokens: Tokens) -> tuple[Logits, Losses]:
        return self.decoder(self.features(images, findings), tokens)

    def prefill(self, images: Images, findings: Findings, max_len: int) -> tuple[PyTree, PyTree]:
        return self.decoder.prefill(self.features(images, findings), max_len)

    def step(self, memory: PyTree, state: PyTree, token: Token, t: Position) -> Step:
        return self.decoder.step(memory, state, token, t)

    @nn.nowrap
    def run(self, variables: Variables, method: str, *inputs: Any) -> Any:
        """One of the methods above, as a pure function."""
        return self.apply(self.for_compute(variables), *inputs, method=method)

    @nn.nowrap
    def for_compute(self, variables: Variables) -> Variables:
        """Mixed precision: the parameters are kept in float32, and cast for use."""
        return {**variables, "params": parallel.cast(variables["params"], self.dtype)}

    @nn.nowrap
    def for_training(self) -> "Captioner":
        return self.clone(decoder=self.decoder.clone(training=True))


def _soften(activations: Array) -> Array:
    """A square root tames the long tail of ReLU outputs; the offset keeps its slope finite."""
    return jnp.sqrt(activations.astype(jnp.float32) + 1e-4)


def _pool(
    grid: Float[Array, "batch views regions channels"], zones: int
) -> Float[Array, "batch views dim"]:
    side = math.isqrt(grid.shape[2])
    starts = np.linspace(0, side, zones + 1)
    cells = np.arange(side)
    touches = (cells + 1 > starts[:-1, None]) & (cells < starts[1:, None])
    shares = touches / touches.sum(1, keepdims=True)
    weights = np.kron(shares, shares).astype(np.float32)[..., None]
    # As a matmul, this would have XLA transpose the whole grid first.
    return (weights * grid[:, :, None]).sum(3).reshape(*grid.shape[:2], -1)
