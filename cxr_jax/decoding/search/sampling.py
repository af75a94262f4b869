"""Greedy decoding and sampling: how the next word is chosen. `loop.py` writes the texts.

Each row of a result is words, then EOS and padding if it ended in time.
"""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key, PyTree

from cxr_jax.decoding.search.inverse_cdf import inverse_cdf
from cxr_jax.decoding.search.loop import write
from cxr_jax.decoding.search.rules import Rules, StepFunction, repeat


@dataclasses.dataclass(frozen=True)
class RandomSampling:
    temperature: float = 1.0

    def __call__(
        self, logits: Float[Array, "rows vocabulary"], uniform: Float[Array, " rows"]
    ) -> Int[Array, " rows"]:
        shifted = logits - logits.max(-1, keepdims=True)
        return inverse_cdf(jnp.exp(shifted / self.temperature), uniform)


def greedy(step: StepFunction, state: PyTree, rules: Rules) -> Int[Array, "batch max_length"]:
    return greedy_each(step, repeat(state, 1), rules)[:, 0]


def greedy_each(
    step: StepFunction, states: PyTree, rules: Rules
) -> Int[Array, "batch count max_length"]:
    """Each leaf of `states` is [count, batch, ...]: several starts for each study."""
    return write(step, states, rules, lambda logits, _: logits.argmax(-1))


def sample(
    step: StepFunction,
    states: PyTree,
    rules: Rules,
    keys: Key[Array, " batch"],
    temperature: float = 1.0,
) -> Int[Array, "batch count max_length"]:
    """Each leaf of `states` is [count, batch, ...]: a start for each sample of each study.

    A study has a key of its own, so its samples do not depend on its row or its device.
    """
    return write(step, states, rules, RandomSampling(temperature), keys)
