"""Draws a word with one random number, where `jax.random.categorical` takes one for every word."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

GROUP = 32  # words of the vocabulary


def inverse_cdf(
    weights: Float[Array, "rows n"], uniform: Float[Array, " rows"]
) -> Int[Array, " rows"]:
    """It finds a group of words and then one of them, since a running sum over all is slow."""
    rows = jnp.arange(len(weights))
    groups = jnp.pad(weights, ((0, 0), (0, -weights.shape[1] % GROUP)))
    groups = groups.reshape(len(weights), -1, GROUP)
    sums = groups.sum(-1)
    group, remainder = _search_cumulative(sums, uniform * sums.sum(-1))
    return group * GROUP + _search_cumulative(groups[rows, group], remainder)[0]


def _search_cumulative(
    weights: Float[Array, "rows choices"], target: Float[Array, " rows"]
) -> tuple[Int[Array, " rows"], Float[Array, " rows"]]:
    """Where the running sum passes the target, and what is left of the target there."""
    cumulative = weights.cumsum(-1)
    passed = (cumulative > target[:, None]) & (weights > 0)
    # Only rounding leaves a row without a choice.
    index = jnp.where(passed.any(-1), passed.argmax(-1), weights.argmax(-1))
    return index, target - (cumulative - weights)[jnp.arange(len(index)), index]
