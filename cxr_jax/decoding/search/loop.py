"""Writes several texts for each study, one word at a time, with no looking back."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key, PyTree

from cxr_jax.decoding.search.halving import until_finished
from cxr_jax.decoding.search.rules import Rules, StepFunction
from cxr_jax.text.vocabulary import BOS, EOS, PAD

# (logits, a uniform random number for each row if there are keys) -> tokens
Sampler = Callable[..., Int[Array, " rows"]]


class Texts(NamedTuple):
    state: PyTree  # each leaf is [count, batch, ...]
    tokens: Int[Array, "count batch max_length"]
    last: Int[Array, "count batch"]
    number: Int[Array, "count batch"]  # within its study, since those that have ended are left out

    def unfinished(self) -> Bool[Array, "count batch"]:
        return (self.last != EOS) & (self.last != PAD)


def write(
    step: StepFunction,
    states: PyTree,
    rules: Rules,
    sampler: Sampler,
    keys: Key[Array, " batch"] | None = None,
) -> Int[Array, "batch count max_length"]:
    count, batch = jax.tree.leaves(states)[0].shape[:2]
    studies = jnp.arange(batch)

    def uniform(t: Array) -> Float[Array, "batch count"]:
        return jax.vmap(lambda key: jax.random.uniform(jax.random.fold_in(key, t), (count,)))(keys)

    def extend(t: Array, texts: Texts) -> Texts:
        rows = texts.last.size
        state, logits = jax.vmap(step, (0, 0, None))(texts.state, texts.last, t)
        logits = logits.reshape(rows, -1).astype(jnp.float32)
        logits = rules.apply(logits, texts.tokens.reshape(rows, -1), t)
        noise = None if keys is None else uniform(t)[studies, texts.number].ravel()
        last = jnp.where(texts.unfinished(), sampler(logits, noise).reshape(-1, batch), PAD)
        return Texts(state, texts.tokens.at[..., t].set(last), last, texts.number)

    start = Texts(
        state=states,
        tokens=jnp.full((count, batch, rules.max_length), PAD),
        last=jnp.full((count, batch), BOS, jnp.int32),
        number=jnp.tile(jnp.arange(count)[:, None], batch),
    )
    return until_finished(extend, Texts.unfinished, start, rules.max_length).tokens.swapaxes(0, 1)
