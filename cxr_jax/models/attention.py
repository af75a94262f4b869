"""Additive attention (Bahdanau et al., 2015): score = v . tanh(key + query)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Keys = Float[Array, "batch regions width"]
Query = Float[Array, "batch width"]
Scores = Float[Array, "batch regions"]
ScoreWeights = tuple[Keys, Float[Array, " width"]]  # the keys, and v

EXPONENT_LIMIT = 20.0  # keeps the product of two exponentials within float32


def masked_softmax(scores: Float[Array, "... regions"], mask: Bool[Array, "... regions"]) -> Array:
    return nn.softmax(jnp.where(mask, scores.astype(jnp.float32), -1e9)).astype(scores.dtype)


def weighted_sum(
    values: Float[Array, "batch regions dim"], weights: Scores
) -> Float[Array, "batch dim"]:
    return jnp.einsum("br,brd->bd", weights, values)


def masked_mean(
    values: Float[Array, "batch regions dim"], mask: Bool[Array, "batch regions"]
) -> Float[Array, "batch dim"]:
    return weighted_sum(values, (mask / mask.sum(-1, keepdims=True)).astype(values.dtype))


@jax.checkpoint  # recomputing beats storing a [batch, regions, width] array for every word
def tanh_scores(weights: ScoreWeights, query: Query) -> Scores:
    keys, v = weights
    return (jnp.tanh(keys + query[:, None]) * v).sum(-1)


def exponential(x: Array) -> Array:
    """A key or a query, as `rational_scores` takes it."""
    return jnp.exp(2 * jnp.clip(x, -EXPONENT_LIMIT, EXPONENT_LIMIT))


@jax.checkpoint
def rational_scores(weights: ScoreWeights, query: Query) -> Scores:
    """`tanh_scores` less a constant, which the softmax ignores, for one division an element.

    tanh(k + q) = 1 - 2 / (1 + exp(2k) exp(2q)), and exp(2k) is the same for every word.
    """
    keys, v = weights
    return (-2 * v / (1 + keys * query[:, None])).sum(-1)


def rational_scores_gradient(
    weights: ScoreWeights,
    queries: Float[Array, "time batch width"],
    cotangents: Float[Array, "time batch regions"],
) -> ScoreWeights:
    """The gradient for the keys and v. Unrolled, the sum over time fuses into one pass for each."""
    keys, v = weights
    for_keys = for_v = jnp.zeros_like(keys)
    for query, cotangent in zip(queries[:, :, None], cotangents[..., None], strict=True):
        denominator = 1 + keys * query
        for_keys += cotangent * query / jnp.square(denominator)
        for_v += cotangent / denominator
    for_keys, for_v = jax.lax.optimization_barrier((for_keys, for_v))
    return 2 * v * for_keys, -2 * for_v.sum((0, 1))


class AdditiveAttention(nn.Module):
    """`keys(values)` once for a study, then a call for each word."""

    width: int
    fast: bool = False

    def setup(self) -> None:
        self.key = nn.Dense(self.width)
        self.query = nn.Dense(self.width, use_bias=False)
        self.v = self.param("v", nn.initializers.normal(self.width**-0.5), (self.width,))

    def keys(self, values: Float[Array, "batch regions dim"]) -> Keys:
        return exponential(self.key(values)) if self.fast else self.key(values)

    def scores(self, keys: Keys, state: Float[Array, "batch state"]) -> Scores:
        """Scores of separate calls can share one softmax."""
        if self.fast:
            return rational_scores((keys, self.v), exponential(self.query(state)))
        return tanh_scores((keys, self.v), self.query(state))

    def __call__(
        self, keys: Keys, state: Float[Array, "batch state"], mask: Bool[Array, "batch regions"]
    ) -> Scores:
        """The weight of each region."""
        return masked_softmax(self.scores(keys, state), mask)
