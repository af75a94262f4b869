"""Additive attention (Bahdanau et al., 2015): score = v . tanh(key + query).

On a CPU the fastest form is rational: tanh(k + q) = 1 - 2 / (1 + exp(2k) exp(2q)),
where exp(2k) is the same for every word. The constant is left out, since the softmax ignores it.
Divisions stand `alone`, since XLA's fusion of them with a product takes twice as long.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cxr_jax.base.products import alone

Vectors = Float[Array, "batch length width"]
Keys = Float[Array, "batch regions width"]
Query = Float[Array, "batch width"]
RegionScores = Float[Array, "batch regions"]

EXPONENT_LIMIT = 20.0  # keeps the product of two exponentials within float32


def masked_softmax(scores: Float[Array, "... regions"], mask: Bool[Array, "... regions"]) -> Array:
    return nn.softmax(jnp.where(mask, scores.astype(jnp.float32), -1e9)).astype(scores.dtype)


def weighted_sum(
    values: Float[Array, "batch regions dim"], weights: RegionScores
) -> Float[Array, "batch dim"]:
    return jnp.einsum("br,brd->bd", weights, values)


def masked_mean(
    values: Float[Array, "batch regions dim"], mask: Bool[Array, "batch regions"]
) -> Float[Array, "batch dim"]:
    return weighted_sum(values, (mask / mask.sum(-1, keepdims=True)).astype(values.dtype))


class WeightedSum(NamedTuple):
    """Applies `weighted_sum` to fixed values, as a layer of `hoisted_scan`."""

    values: Float[Array, "batch regions dim"]

    def __call__(self, weights: RegionScores) -> Float[Array, "batch dim"]:
        return weighted_sum(self.values, weights)

    def gradient(self, weights: Array, cotangents: Array) -> "WeightedSum":
        return WeightedSum(jnp.einsum("tbr,tbd->brd", weights, cotangents))


class TanhScores(NamedTuple):
    keys: Keys
    v: Float[Array, " width"]

    @jax.checkpoint  # recomputing beats storing a [batch, regions, width] array for every word
    def __call__(self, query: Query) -> RegionScores:
        return (jnp.tanh(self.keys + query[:, None]) * self.v).sum(-1)


class RationalScores(NamedTuple):
    """Scores regions in float32 by the rational form, as a layer of `hoisted_scan`."""

    exponentials: Keys
    v: Float[Array, " width"]

    def __call__(self, query: Query) -> RegionScores:
        return _scores(self, exponential(query))

    def gradient(self, queries: Array, cotangents: Array) -> "RationalScores":
        return _layer_gradient(self, exponential(queries), cotangents)


def additive_scores(
    keys: Keys, v: Float[Array, " width"], fast: bool
) -> TanhScores | RationalScores:
    """Returns a study's scoring function, to call with each word's query."""
    return RationalScores(exponential(keys), v) if fast else TanhScores(keys, v)


class AdditiveAttention(nn.Module):
    """Attends to regions. Call `keys(values)` once for a study, and the module for each word."""

    width: int
    fast: bool = False

    def setup(self) -> None:
        self.key = nn.Dense(self.width)
        self.query = nn.Dense(self.width, use_bias=False)
        self.v = self.param("v", nn.initializers.normal(self.width**-0.5), (self.width,))

    def keys(self, values: Float[Array, "batch regions dim"]) -> Keys:
        """Returns the keys in the form that `scores` takes them."""
        return exponential(self.key(values)) if self.fast else self.key(values)

    def scores(self, keys: Keys, state: Float[Array, "batch state"]) -> RegionScores:
        """Returns each region's score. Those of separate calls can share one softmax."""
        score = (RationalScores if self.fast else TanhScores)(keys, self.v)
        return score(self.query(state)).astype(state.dtype)

    def __call__(
        self, keys: Keys, state: Float[Array, "batch state"], mask: Bool[Array, "batch regions"]
    ) -> RegionScores:
        """Returns the weight of each region."""
        return masked_softmax(self.scores(keys, state), mask)


def exponential(x: Array) -> Array:
    return jnp.exp(2 * jnp.clip(x.astype(jnp.float32), -EXPONENT_LIMIT, EXPONENT_LIMIT))


@jax.custom_vjp
def _scores(layer: RationalScores, query: Query) -> RegionScores:
    keys, v = layer
    return (-2 * v / (1 + keys * query[:, None])).sum(-1)


def _forward(
    layer: RationalScores, query: Query
) -> tuple[RegionScores, tuple[RationalScores, Query]]:
    keys, v = layer
    return alone(1 / (1 + keys * query[:, None])) @ (-2.0 * v), (layer, query)


def _backward(
    saved: tuple[RationalScores, Query], cotangent: RegionScores
) -> tuple[RationalScores, Query]:
    (keys, v), query = saved
    slopes = alone(keys / jnp.square(1 + keys * query[:, None]))
    for_layer = _layer_gradient(RationalScores(keys, v), query[None], cotangent[None])
    return for_layer, 2 * v * jnp.einsum("br,brw->bw", cotangent, slopes)


_scores.defvjp(_forward, _backward)


def _layer_gradient(
    layer: RationalScores,
    queries: Float[Array, "time batch width"],
    cotangents: Float[Array, "time batch regions"],
) -> RationalScores:
    """Returns the gradient for the keys and v, region by region so that it stays in the cache."""
    (keys, v), queries = layer, queries.swapaxes(0, 1)

    def of_region(region: tuple[Array, Array]) -> list[Array]:
        keys, cotangents = region
        shares = alone(1 / (1 + keys[:, None] * queries))
        slopes = alone(queries * shares * shares)
        return [jnp.einsum("bt,btw->bw", cotangents, each) for each in (slopes, shares)]

    for_keys, for_v = jax.lax.map(of_region, (keys.swapaxes(0, 1), cotangents.T))
    return RationalScores(2 * v * for_keys.swapaxes(0, 1), (-2 * for_v.sum((0, 1))).astype(v.dtype))
