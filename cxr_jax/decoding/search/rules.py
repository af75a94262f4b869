"""The rules for what a search may write next, whatever the model prefers."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from cxr_jax.text.vocabulary import BOS, EOS, PAD, UNK

# (state, the last token of each row, its position) -> (state, logits of the next token)
StepFunction = Callable[[PyTree, Int[Array, " batch"], Int[Array, ""]], tuple[PyTree, Array]]

NEVER = -1e9  # a log-probability; finite, so that sums and differences stay numbers


def repeat(state: PyTree, count: int) -> PyTree:
    """Returns the state with a new first axis, of beams or samples."""
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape)), state)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rules:
    max_length: int  # words, without EOS
    min_length: int = 1
    no_repeat_ngram: int = 0  # no run of this many tokens occurs twice; 0 allows all

    @jax.named_scope("rules")
    def apply(
        self,
        log_probs: Float[Array, "rows vocabulary"],
        tokens: Int[Array, "rows max_length"],
        t: Int[Array, ""],
    ) -> Float[Array, "rows vocabulary"]:
        """Strikes out what may not follow the first `t` tokens."""
        ids = np.arange(log_probs.shape[-1])
        forbidden = np.isin(ids, (PAD, BOS, UNK)) | (ids == EOS) & (t < self.min_length)
        log_probs = jnp.minimum(log_probs, jnp.where(forbidden, NEVER, jnp.inf))
        if not 0 < self.no_repeat_ngram <= self.max_length:
            return log_probs
        repeats = jnp.broadcast_to(jnp.arange(self.max_length) < t, tokens.shape)
        for back in range(1, self.no_repeat_ngram):
            earlier = jnp.pad(tokens, ((0, 0), (back, 0)), constant_values=-1)[:, :-back]
            repeats &= earlier == tokens[:, t - back, None]
        rows = jnp.arange(len(tokens))[:, None]
        return log_probs.at[rows, jnp.where(repeats, tokens, PAD)].set(NEVER)
