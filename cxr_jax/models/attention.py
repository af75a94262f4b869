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
# On a CPU, a pass of divisions and then a product take half as long as XLA's fusion of the two.
_alone = jax.lax.optimization_barrier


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
    return jnp.exp(2 * jnp.clip(x.astype(jnp.float32), -EXPONENT_LIMIT, EXPONENT_LIMIT))


@jax.custom_vjp
def rational_scores(weights: ScoreWeights, query: Query) -> Scores:
    """`tanh_scores` less a constant, which the softmax ignores, for one division an element.

    tanh(k + q) = 1 - 2 / (1 + exp(2k) exp(2q)), and exp(2k) is the same for every word.
    """
    keys, v = weights
    return (-2 * v / (1 + keys * query[:, None])).sum(-1)


def _forward(weights: ScoreWeights, query: Query) -> tuple[Scores, tuple[ScoreWeights, Query]]:
    keys, v = weights
    return _alone(1 / (1 + keys * query[:, None])) @ (-2.0 * v), (weights, query)


def _backward(saved: tuple[ScoreWeights, Query], cotangent: Scores) -> tuple[ScoreWeights, Query]:
    (keys, v), query = saved
    slopes = _alone(keys / jnp.square(1 + keys * query[:, None]))
    for_weights = rational_scores_gradient((keys, v), query[None], cotangent[None])
    return for_weights, 2 * v * jnp.einsum("br,brw->bw", cotangent, slopes)


rational_scores.defvjp(_forward, _backward)


def rational_scores_gradient(
    weights: ScoreWeights,
    queries: Float[Array, "time batch width"],
    cotangents: Float[Array, "time batch regions"],
) -> ScoreWeights:
    """The gradient for the keys and v. It goes region by region, which keeps it in the cache."""
    (keys, v), queries = weights, queries.swapaxes(0, 1)

    def of_region(region: tuple[Array, Array]) -> list[Array]:
        keys, cotangents = region
        shares = _alone(1 / (1 + keys[:, None] * queries))
        slopes = _alone(queries * shares * shares)
        return [jnp.einsum("bt,btw->bw", cotangents, each) for each in (slopes, shares)]

    for_keys, for_v = jax.lax.map(of_region, (keys.swapaxes(0, 1), cotangents.T))
    return 2 * v * for_keys.swapaxes(0, 1), (-2 * for_v.sum((0, 1))).astype(v.dtype)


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
            query = exponential(self.query(state))
            return rational_scores((keys, self.v), query).astype(state.dtype)
        return tanh_scores((keys, self.v), self.query(state))

    def __call__(
        self, keys: Keys, state: Float[Array, "batch state"], mask: Bool[Array, "batch regions"]
    ) -> Scores:
        """The weight of each region."""
        return masked_softmax(self.scores(keys, state), mask)
