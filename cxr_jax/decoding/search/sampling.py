"""Greedy decoding and sampling, which write several texts for each study, a word at a time.

Each row of a result is words, then EOS and padding if it ended in time.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key, PyTree

from cxr_jax.base.devices import takes_fast_paths
from cxr_jax.decoding.search.rules import Rules, StepFunction, repeat
from cxr_jax.text.vocabulary import BOS, EOS, PAD

Written = Int[Array, "batch count max_length"]

FEWEST_ROWS = 16  # fewer would take as long
HALVINGS = 3  # each compiles the model's step once more
GROUP = 32  # words of the vocabulary


class _Texts(NamedTuple):
    state: PyTree  # each leaf is [count, batch, ...]
    tokens: Int[Array, "count batch max_length"]
    last: Int[Array, "count batch"]
    number: Int[Array, "count batch"]  # within its study, since those that have ended are left out

    def unfinished(self) -> Bool[Array, "count batch"]:
        return (self.last != EOS) & (self.last != PAD)


def greedy(step: StepFunction, state: PyTree, rules: Rules) -> Int[Array, "batch max_length"]:
    return greedy_each(step, repeat(state, 1), rules)[:, 0]


def greedy_each(step: StepFunction, states: PyTree, rules: Rules) -> Written:
    """Writes the greedy text from each of `states`, whose leaves are [count, batch, ...]."""
    return _write(step, states, rules, lambda logits, t, number: logits.argmax(-1))


def sample(
    step: StepFunction,
    states: PyTree,
    rules: Rules,
    keys: Key[Array, " batch"],
    temperature: float = 1.0,
) -> Written:
    """Samples a text from each of `states`, whose leaves are [count, batch, ...].

    A study has a key of its own, so its samples do not depend on its row or its device.
    """
    count, batch = jax.tree.leaves(states)[0].shape[:2]

    def draw(logits: Array, t: Array, number: Array) -> Array:
        uniform = jax.vmap(lambda key: jax.random.uniform(jax.random.fold_in(key, t), (count,)))
        weights = jnp.exp((logits - logits.max(-1, keepdims=True)) / temperature)
        return inverse_cdf(weights, uniform(keys)[jnp.arange(batch), number].ravel())

    return _write(step, states, rules, draw)


def _write(
    step: StepFunction, states: PyTree, rules: Rules, choose: Callable[..., Int[Array, " rows"]]
) -> Written:
    """Writes texts with the words that `choose(logits, t, number)` picks."""
    count, batch = jax.tree.leaves(states)[0].shape[:2]

    def extend(t: Array, texts: _Texts) -> _Texts:
        rows = texts.last.size
        state, logits = jax.vmap(step, (0, 0, None))(texts.state, texts.last, t)
        logits = logits.reshape(rows, -1).astype(jnp.float32)
        logits = rules.apply(logits, texts.tokens.reshape(rows, -1), t)
        last = choose(logits, t, texts.number).reshape(-1, batch)
        last = jnp.where(texts.unfinished(), last, PAD)
        return _Texts(state, texts.tokens.at[..., t].set(last), last, texts.number)

    def finish(t: Array, texts: _Texts, halvings: int) -> _Texts:
        """Extends the texts. Once half of each study's have ended, a CPU leaves those out."""
        half = len(texts.last) // 2
        kept = half if halvings and half * batch >= FEWEST_ROWS else 0
        t, texts = jax.lax.while_loop(
            lambda loop: (loop[0] < rules.max_length) & (loop[1].unfinished().sum(0).max() > kept),
            lambda loop: (loop[0] + 1, extend(*loop)),
            (t, texts),
        )
        if not kept:
            return texts
        # Every study keeps its column, since a model knows a study by its place in the batch.
        rows = jnp.argsort(~texts.unfinished(), axis=0)[:kept], jnp.arange(batch)
        rest = finish(t, jax.tree.map(lambda x: x[rows], texts), halvings - 1)
        return jax.tree.map(lambda x, own: x.at[rows].set(own), texts, rest)

    start = _Texts(
        state=states,
        tokens=jnp.full((count, batch, rules.max_length), PAD),
        last=jnp.full((count, batch), BOS, jnp.int32),
        number=jnp.tile(jnp.arange(count)[:, None], batch),
    )
    return finish(jnp.array(0), start, HALVINGS if takes_fast_paths() else 0).tokens.swapaxes(0, 1)


def inverse_cdf(
    weights: Float[Array, "rows n"], uniform: Float[Array, " rows"]
) -> Int[Array, " rows"]:
    """Draws a word with one random number, where `jax.random.categorical` takes one a word.

    It finds a group of words and then one of them, since a running sum over all is slow.
    """
    rows = jnp.arange(len(weights))
    groups = jnp.pad(weights, ((0, 0), (0, -weights.shape[1] % GROUP)))
    groups = groups.reshape(len(weights), -1, GROUP)
    sums = groups.sum(-1)
    group, remainder = _search_cumulative(sums, uniform * sums.sum(-1))
    return group * GROUP + _search_cumulative(groups[rows, group], remainder)[0]


def _search_cumulative(
    weights: Float[Array, "rows choices"], target: Float[Array, " rows"]
) -> tuple[Int[Array, " rows"], Float[Array, " rows"]]:
    """Returns where the running sum passes the target, and what is left of the target there."""
    cumulative = weights.cumsum(-1)
    passed = (cumulative > target[:, None]) & (weights > 0)
    # Only rounding leaves a row without a choice.
    index = jnp.where(passed.any(-1), passed.argmax(-1), weights.argmax(-1))
    return index, target - (cumulative - weights)[jnp.arange(len(index)), index]
