"""The state of a recurrent layer, and the gate equations of the LSTM and the GRU.

Callers keep the cell in float32, where small updates are not rounded away.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cxr_jax.base.products import einsum, matmul

Hidden = Float[Array, "... width"]
Gates = Float[Array, "... gates"]


class State(NamedTuple):
    """Of one layer: at one step, or at every step of a run."""

    cell: Float[Array, "... width"]  # in float32
    output: Float[Array, "... width"]

    def last(self) -> "State":
        return State(self.cell[:, -1], self.output[:, -1])

    def where(self, condition: Bool[Array, "..."], otherwise: "State") -> "State":
        return jax.tree.map(lambda a, b: jnp.where(condition[..., None], a, b), self, otherwise)


class Linear(NamedTuple):
    """A kernel that a recurrence applies at every step, as a layer of `hoisted_scan`."""

    kernel: Float[Array, "inputs outputs"]

    def __call__(self, x: Float[Array, "batch inputs"]) -> Float[Array, "batch outputs"]:
        return matmul(x, self.kernel)

    def gradient(self, xs: Array, cotangents: Array) -> "Linear":
        return Linear(einsum("tbi,tbo->io", xs, cotangents))


def lstm(cell: Hidden, from_input: Gates, from_state: Gates) -> tuple[Hidden, Hidden]:
    """The new cell and output, from the input, forget, candidate and output gates."""
    i, f, g, o = jnp.split(from_input + from_state, 4, axis=-1)
    cell = nn.sigmoid(f + 1) * cell + nn.sigmoid(i) * jnp.tanh(g)
    return cell, nn.sigmoid(o) * jnp.tanh(cell)


def gru(cell: Hidden, from_input: Gates, from_state: Gates) -> tuple[Hidden, Hidden]:
    x_reset, x_update, x_new = jnp.split(from_input, 3, axis=-1)
    h_reset, h_update, h_new = jnp.split(from_state, 3, axis=-1)
    update = nn.sigmoid(x_update + h_update)
    cell = update * cell + (1 - update) * jnp.tanh(x_new + nn.sigmoid(x_reset + h_reset) * h_new)
    return cell, cell
