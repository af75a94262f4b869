"""The gate equations of the LSTM and the GRU. Each gives a new cell and a new output.

Callers keep the cell in float32, where small updates are not rounded away.
"""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

Hidden = Float[Array, "... width"]
Gates = Float[Array, "... gates"]


def lstm(cell: Hidden, from_input: Gates, from_state: Gates) -> tuple[Hidden, Hidden]:
    write, forget, candidate, show = jnp.split(from_input + from_state, 4, axis=-1)
    cell = nn.sigmoid(forget + 1) * cell + nn.sigmoid(write) * jnp.tanh(candidate)
    return cell, nn.sigmoid(show) * jnp.tanh(cell)


def gru(cell: Hidden, from_input: Gates, from_state: Gates) -> tuple[Hidden, Hidden]:
    x_reset, x_keep, x_new = jnp.split(from_input, 3, axis=-1)
    h_reset, h_keep, h_new = jnp.split(from_state, 3, axis=-1)
    keep = nn.sigmoid(x_keep + h_keep)
    cell = keep * cell + (1 - keep) * jnp.tanh(x_new + nn.sigmoid(x_reset + h_reset) * h_new)
    return cell, cell
