"""Joins a model to the searches, as the step function and first state that they take.

With guidance (Sanchez et al., 2023), the step prefers the words that the image adds:

    log p(word | image) + guidance * (log p(word | image) - log p(word | no image))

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
from cxr_jax.models.backbone import Variables
from cxr_jax.models.captioner import Captioner
from cxr_jax.models.decoder import Findings, Tokens
from cxr_jax.text.vocabulary import BOS

PLAUSIBLE = 0.05  # of the likeliest word's probability
IMPLAUSIBLE = -1e4  # not `NEVER`: such a word must serve if the rules forbid all the others


def start(
    model: Captioner,
    variables: Variables,
    images: Images,
    findings: Findings,
    max_length: int,
    guidance: float = 0.0,
) -> tuple[StepFunction, PyTree]:
    """Returns the step function and its first state, for a decoder that is told these findings."""
    if guidance:  # each study runs beside a blind twin, since one batch costs less than two
        images, findings = jax.tree.map(lambda x: jnp.repeat(x, 2, axis=0), (images, findings))
        twins = dataclasses.replace(images, blind=jnp.arange(len(images)) % 2 == 1)
        return _guided(*start(model, variables, twins, findings, max_length), guidance)
    variables = model.for_compute(variables)
    memory, state = model.run(variables, "prefill", images, findings, max_length)

    def step(state: PyTree, token: Array, t: Array) -> tuple[PyTree, Array]:
        return model.run(variables, "step", memory, state, token, t)[:2]

    return step, state


def start_each(
    model: Captioner,
    variables: Variables,
    images: Images,
    findings: Float[Array, "count batch findings"],
    max_length: int,
    guidance: float = 0.0,
) -> tuple[StepFunction, PyTree]:
    """Returns one step function, and a state for each set of findings."""

    def told(findings: Findings) -> tuple[StepFunction, PyTree]:
        return start(model, variables, images, findings, max_length, guidance)

    return told(findings[0])[0], jax.vmap(lambda one: told(one)[1])(findings)


def _guided(step: StepFunction, state: PyTree, strength: float) -> tuple[StepFunction, PyTree]:
    """Turns the twins' step and state into those of the studies."""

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


def attention_weights(
    model: Captioner, variables: Variables, images: Images, findings: Findings, tokens: Tokens
) -> Float[Array, "batch time regions"] | None:
    """Returns the decoder's attention as it reads these tokens, or None if it has none."""
    variables, length = model.for_compute(variables), tokens.shape[1]
    memory, state = model.run(variables, "prefill", images, findings, length)

    def step(state: PyTree, inputs: tuple[Array, Array]) -> tuple[PyTree, Array | None]:
        state, _, weights = model.run(variables, "step", memory, state, *inputs)
        return state, weights

    inputs = jnp.pad(tokens[:, :-1], ((0, 0), (1, 0)), constant_values=BOS)
    weights = jax.lax.scan(step, state, (inputs.T, jnp.arange(length)))[1]
    return None if weights is None else weights.swapaxes(0, 1).astype(jnp.float32)
