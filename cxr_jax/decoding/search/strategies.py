"""The ways of finding the likeliest text, each with only its own settings."""

import dataclasses

from jaxtyping import Array, Int, PyTree

from cxr_jax.decoding.search.beam import beam_search
from cxr_jax.decoding.search.rules import Rules, StepFunction
from cxr_jax.decoding.search.sampling import greedy

Written = Int[Array, "batch max_length"]


@dataclasses.dataclass(frozen=True)
class Greedy:
    def __call__(self, step: StepFunction, state: PyTree, rules: Rules) -> Written:
        return greedy(step, state, rules)


@dataclasses.dataclass(frozen=True)
class Beam:
    size: int
    length_penalty: float = 1.0

    def __call__(self, step: StepFunction, state: PyTree, rules: Rules) -> Written:
        return beam_search(step, state, rules, self.size, self.length_penalty)


Search = Greedy | Beam
