"""Joins a model to the searches, as the step function and first state that they take."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from cxr_jax.decoding.guidance import guided, with_blind_twins
from cxr_jax.decoding.search.rules import StepFunction
from cxr_jax.encoders.images import Images
from cxr_jax.models.backbone import Variables
from cxr_jax.models.captioner import Captioner
from cxr_jax.models.decoder import Findings, Tokens
from cxr_jax.text.vocabulary import BOS


def start(
    model: Captioner,
    variables: Variables,
    images: Images,
    findings: Findings,
    max_length: int,
    guidance: float = 0.0,
) -> tuple[StepFunction, PyTree]:
    if guidance:
        twins = start(model, variables, *with_blind_twins(images, findings), max_length)
        return guided(*twins, guidance)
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
    """One step function, and a state for each set of findings."""

    def told(findings: Findings) -> tuple[StepFunction, PyTree]:
        return start(model, variables, images, findings, max_length, guidance)

    return told(findings[0])[0], jax.vmap(lambda one: told(one)[1])(findings)


def attention_weights(
    model: Captioner, variables: Variables, images: Images, findings: Findings, tokens: Tokens
) -> Float[Array, "batch time regions"] | None:
    """As the decoder is led through these tokens. None if it does not attend."""
    variables, length = model.for_compute(variables), tokens.shape[1]
    memory, state = model.run(variables, "prefill", images, findings, length)

    def step(state: PyTree, inputs: tuple[Array, Array]) -> tuple[PyTree, Array | None]:
        state, _, weights = model.run(variables, "step", memory, state, *inputs)
        return state, weights

    inputs = jnp.pad(tokens[:, :-1], ((0, 0), (1, 0)), constant_values=BOS)
    weights = jax.lax.scan(step, state, (inputs.T, jnp.arange(length)))[1]
    return None if weights is None else weights.swapaxes(0, 1).astype(jnp.float32)
