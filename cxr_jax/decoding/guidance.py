"""Guidance against a blind pass (Sanchez et al., 2023): it prefers the words that the image adds.

    log p(word | image) + strength * (log p(word | image) - log p(word | no image))

Only words that are plausible given the image compete (Li et al., 2023). The difference alone would
favour nonsense that is merely less unlikely than before.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from cxr_jax.decoding.search.rules import StepFunction
from cxr_jax.encoders.images import Images
from cxr_jax.models.decoder import Findings

PLAUSIBLE = 0.05  # of the likeliest word's probability
IMPLAUSIBLE = -1e4  # not `NEVER`: such a word must serve if the rules forbid all the others


def with_blind_twins(
    images: Images, findings: Findings
) -> tuple[Images, Float[Array, "twins findings"]]:
    """Each study twice, side by side. One batch costs less than two."""
    images, findings = jax.tree.map(lambda x: jnp.repeat(x, 2, axis=0), (images, findings))
    return dataclasses.replace(images, blind=jnp.arange(len(images)) % 2 == 1), findings


def guided(step: StepFunction, state: PyTree, strength: float) -> tuple[StepFunction, PyTree]:
    """Takes the twins' step and state, and gives those of the studies."""

    def paired(state: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x.reshape(-1, 2, *x.shape[1:]), state)

    def guided_step(state: PyTree, token: Array, t: Array) -> tuple[PyTree, Array]:
        state = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), state)
        state, logits = step(state, jnp.repeat(token, 2), t)
        return paired(state), contrast(logits[::2], logits[1::2], strength)

    return guided_step, paired(state)


def contrast(
    seeing: Float[Array, "batch vocabulary"],
    blind: Float[Array, "batch vocabulary"],
    strength: float,
) -> Float[Array, "batch vocabulary"]:
    seeing, blind = (jax.nn.log_softmax(x.astype(jnp.float32)) for x in (seeing, blind))
    plausible = seeing >= seeing.max(-1, keepdims=True) + math.log(PLAUSIBLE)
    return jnp.where(plausible, seeing + strength * (seeing - blind), seeing + IMPLAUSIBLE)
