"""The LSTM and the GRU, and the base class of the recurrent baselines.

A baseline is written once, as layers over a run of tokens. Teacher forcing reads the whole text and
a search reads one token, so only the recurrence itself is ever inside a loop.
"""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from cxr_jax.models.attention import Keys
from cxr_jax.models.decoder import Decoder, Features, Logits, Losses, Position, Step, Token, Tokens

Hidden = Float[Array, "... width"]
Gates = Float[Array, "... gates"]
Flags = Bool[Array, "batch time"]


class State(NamedTuple):
    """The state of one layer, at one step or at every step of a run."""

    cell: Float[Array, "... width"]  # in float32, where small updates are not rounded away
    output: Float[Array, "... width"]

    def last(self) -> "State":
        return State(self.cell[:, -1], self.output[:, -1])

    def where(self, condition: Bool[Array, "..."], otherwise: "State") -> "State":
        return jax.tree.map(lambda a, b: jnp.where(condition[..., None], a, b), self, otherwise)


def lstm(cell: Hidden, from_input: Gates, from_state: Gates) -> tuple[Hidden, Hidden]:
    """Returns the new cell and output, from the input, forget, candidate and output gates."""
    i, f, g, o = jnp.split(from_input + from_state, 4, axis=-1)
    cell = nn.sigmoid(f + 1) * cell + nn.sigmoid(i) * jnp.tanh(g)
    return cell, nn.sigmoid(o) * jnp.tanh(cell)


def gru(cell: Hidden, from_input: Gates, from_state: Gates) -> tuple[Hidden, Hidden]:
    x_reset, x_update, x_new = jnp.split(from_input, 3, axis=-1)
    h_reset, h_update, h_new = jnp.split(from_state, 3, axis=-1)
    update = nn.sigmoid(x_update + h_update)
    cell = update * cell + (1 - update) * jnp.tanh(x_new + nn.sigmoid(x_reset + h_reset) * h_new)
    return cell, cell


class LSTM(nn.Module):
    """An LSTM layer. It takes `gates(inputs)`, so that a caller can add terms that never change."""

    GATES: ClassVar = 4
    EQUATIONS: ClassVar = staticmethod(lstm)

    width: int

    def setup(self) -> None:
        self.input = nn.Dense(self.GATES * self.width)
        shape = (self.width, self.GATES * self.width)
        self.kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)

    def gates(self, inputs: Float[Array, "... inputs"]) -> Gates:
        return self.input(inputs)

    def blank(self, *shape: int) -> State:
        zeros = jnp.zeros((*shape, self.width), jnp.float32)
        return State(zeros, zeros.astype(self.kernel.dtype))

    def advance(self, state: State, gates: Gates) -> State:
        cell, output = self.EQUATIONS(state.cell, gates, state.output @ self.kernel)
        return State(cell, output.astype(state.output.dtype))

    def __call__(
        self, state: State, gates: Gates, restart: Flags | None = None, active: Flags | None = None
    ) -> State:
        """Returns each step's state, which is wiped before a `restart` and held unless `active`."""
        blank = self.blank(len(gates))

        def step(old: State, inputs: PyTree) -> tuple[State, State]:
            gates, restart, active = inputs
            new = self.advance(old if restart is None else blank.where(restart, old), gates)
            new = new if active is None else new.where(active, old)
            return new, new

        return _swap_axes(jax.lax.scan(step, state, _swap_axes((gates, restart, active)))[1])


class GRU(LSTM):
    GATES: ClassVar = 3
    EQUATIONS: ClassVar = staticmethod(gru)


def _swap_axes(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x.swapaxes(0, 1), tree)


class Unrolled(NamedTuple):
    """The result of reading a run of tokens."""

    state: PyTree  # after the last of them
    logits: Logits
    attention: Float[Array, "batch time regions"] | None = None
    outputs: Array | None = None  # whatever else the system's `losses` needs of each step


class Recurrent(Decoder):
    """A recurrent decoder. A subclass writes `prefill`, `read` and, if it has any, `losses`."""

    def setup(self) -> None:
        self.drop = self.make_dropout()
        init = nn.initializers.normal(0.5)
        self.embed = nn.Embed(len(self.words), self.width, embedding_init=init)
        self.readout = nn.Dense(len(self.words))

    def read(self, memory: PyTree, state: PyTree, tokens: Tokens) -> Unrolled:
        raise NotImplementedError

    def losses(self, features: Features, tokens: Tokens, memory: PyTree, read: Unrolled) -> Losses:
        return {}

    def step(self, memory: PyTree, state: PyTree, token: Token, t: Position) -> Step:
        state, logits, attention, _ = self.read(memory, state, token[:, None])
        return state, logits[:, 0], None if attention is None else attention[:, 0]

    def __call__(self, features: Features, tokens: Tokens) -> tuple[Logits, Losses]:
        memory, state = self.prefill(features, tokens.shape[1])
        read = self.read(memory, state, tokens)
        return read.logits, self.losses(features, tokens, memory, read)


class AttentionMemory(NamedTuple):
    """The regions or tags that attention chooses from."""

    keys: Keys
    values: Float[Array, "batch regions dim"]
    mask: Bool[Array, "batch regions"]
