"""The decoder of Sirshar et al. (2022), and its ablations: no attention, a GRU, two directions.

For an image vector g, regions a_i and words w_t:

    h_0      = LSTM(0, W_x relu(W_g g))
    e_ti     = v . tanh(W_k a_i + W_q h_t-1)
    alpha_t  = softmax(e_t)
    z_t      = sum_i alpha_ti a_i
    h_t      = LSTM(h_t-1, W_x embed(w_t) + W_z z_t)
    p(w_t+1) = softmax(W_o h_t)
"""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from cxr_jax.base.products import Dense
from cxr_jax.base.settings import FROM_0, FROM_1, setting
from cxr_jax.models.attention import RegionScores, WeightedSum, additive_scores, masked_softmax
from cxr_jax.models.decoder import (
    Decoder,
    Features,
    Findings,
    Logits,
    Losses,
    Position,
    Step,
    Token,
    Tokens,
)
from cxr_jax.models.decoders import register
from cxr_jax.models.hoisting import Layers, Linear, hoisted_scan
from cxr_jax.models.recurrent import LSTM, Gates, Hidden, State, gru, lstm
from cxr_jax.text.vocabulary import PAD

Mask = Bool[Array, "batch regions"]
States = tuple[State, ...]  # of each LSTM layer, from the bottom

NARROW = {"model.attention_width": 64}


class Memory(NamedTuple):
    layers: Layers  # those that the recurrence applies at every word
    mask: Mask
    word_gates: Float[Array, "vocabulary gates"]  # W_x embed(w), for every word


@register("lstm_attention", reduced=NARROW, demo=NARROW)
class AttentionLSTM(Decoder):
    """An LSTM that reads the image vector, and then each word with the regions it attends to."""

    GATES: ClassVar = 4
    EQUATIONS: ClassVar = staticmethod(lstm)

    layers: int = setting(1, "The number of layers", FROM_1)
    attention_width: int = setting(256, "The hidden width of additive attention", FROM_1)

    def setup(self) -> None:
        width, gates, narrow = self.width, self.GATES * self.width, self.attention_width
        self.drop = self.make_dropout()
        self.image = Dense(width)  # W_g
        self.embed = nn.Embed(len(self.words), width, embedding_init=nn.initializers.normal(0.5))
        self.word = Dense(gates)  # W_x
        self.readout = Dense(len(self.words))  # W_o
        shapes = {f"recurrent{n}": (width, gates) for n in range(self.layers)}
        shapes |= {f"input{n}": (width, gates) for n in range(1, self.layers)}
        if self.ATTENDS:
            self.value, self.key = Dense(narrow), Dense(narrow)  # the first gives a_i; W_k
            self.v = self.param("v", nn.initializers.normal(narrow**-0.5), (narrow,))
            shapes |= {"query": (width, narrow), "context": (narrow, gates)}  # W_q, W_z
        init = nn.initializers.lecun_normal()
        self.kernels = {name: self.param(name, init, shape) for name, shape in shapes.items()}

    def prefill(self, features: Features, max_len: int) -> tuple[Memory, tuple[States, Findings]]:
        layers: Layers = {name: Linear(kernel) for name, kernel in self.kernels.items()}
        if self.ATTENDS:
            with jax.named_scope("keys_and_values"):
                regions = nn.relu(self.value(features.regions))
                layers["score"] = additive_scores(self.key(regions), self.v, self.fast)
                layers["weighted_sum"] = WeightedSum(regions)
        image = nn.relu(self.image(self.drop(features.vector)))
        blank = State(jnp.zeros(image.shape, jnp.float32), jnp.zeros_like(image))
        states = self.lstm(layers, (blank,) * self.layers, self.word(image))  # h_0
        # The findings are state, not memory, so that each sample of a study can have its own.
        memory = Memory(layers, features.mask, self.word(self.embed.embedding))
        return memory, (states, features.findings)

    @nn.nowrap
    def advance(
        self, layers: Layers, mask: Mask, states: States, word: Gates
    ) -> tuple[States, RegionScores | None]:
        """Goes from h_t-1 to h_t, and also returns the attention alpha_t."""
        if not self.ATTENDS:
            return self.lstm(layers, states, word), None
        with jax.named_scope("attention"):
            h = states[-1].output
            e = layers["score"](layers["query"](h))
            alpha = masked_softmax(e, mask).astype(h.dtype)
            z = layers["weighted_sum"](alpha)
            gates = word + layers["context"](z)
        return self.lstm(layers, states, gates), alpha

    @nn.nowrap
    @jax.named_scope("recurrence")
    def lstm(self, layers: Layers, states: States, gates: Gates) -> States:
        """Advances every layer. The bottom one reads `gates`, and each other the one below."""
        new: list[State] = []
        for n, (cell, h) in enumerate(states):
            from_input = layers[f"input{n}"](new[-1].output) if n else gates
            cell, output = self.EQUATIONS(cell, from_input, layers[f"recurrent{n}"](h))
            new.append(State(cell, output.astype(h.dtype)))
        return tuple(new)

    def __call__(self, features: Features, tokens: Tokens) -> tuple[Logits, Losses]:
        """Reads the true text. Only the recurrence is in the loop, and the rest is two matmuls."""
        (layers, mask, _), (start, findings) = self.prefill(features, tokens.shape[1])
        words = self.condition(self.word(self.drop(self.embed(tokens.T))), findings)

        def cell(layers: Layers, mask: Mask, states: States, word: Gates) -> tuple[States, Hidden]:
            states, _ = self.advance(layers, mask, states, word)
            return states, states[-1].output

        if self.fast:  # the same scan, with its gradient arranged for a CPU
            h = hoisted_scan(cell, layers, mask, start, words)
        else:
            over_time = nn.scan(
                lambda _, states, word: cell(layers, mask, states, word),
                variable_broadcast="params",
                split_rngs={"params": False},
            )
            _, h = over_time(self, start, words)
        return self.logits(h.swapaxes(0, 1)), {}

    def step(
        self, memory: Memory, state: tuple[States, Findings], token: Token, t: Position
    ) -> Step:
        states, findings = state
        word = self.condition(memory.word_gates[token], findings)
        states, alpha = self.advance(memory.layers, memory.mask, states, word)
        return (states, findings), self.logits(states[-1].output), alpha

    def condition(self, gates: Gates, findings: Findings) -> Gates:
        """Adds the findings to the gates in a subclass. The paper's model ignores them."""
        return gates

    @jax.named_scope("readout")
    def logits(self, output: Float[Array, "... width"]) -> Float[Array, "... vocabulary"]:
        return self.readout(output)


@register("lstm")
class PlainLSTM(AttentionLSTM):
    """The paper's model without attention. It sees the image once, before the first word."""

    ATTENDS: ClassVar = False


@register("gru", reduced=NARROW, demo=NARROW)
class AttentionGRU(AttentionLSTM):
    GATES: ClassVar = 3
    EQUATIONS: ClassVar = staticmethod(gru)


@register(
    "bilstm",
    reduced={**NARROW, "model.backward_width": 64, "model.window": 12},
    demo={**NARROW, "model.backward_width": 16, "model.window": 4},
)
class BidirectionalLSTM(Decoder):
    """The attention LSTM, and a second that, for each word, reads the text so far from its end.

    A true bidirectional decoder would see the word that it must predict.
    """

    layers: int = setting(1, "The layers of the forward direction", FROM_1)
    attention_width: int = setting(256, "The hidden width of additive attention", FROM_1)
    backward_width: int = setting(
        256, "The width of the LSTM that reads the text so far backwards", FROM_1
    )
    window: int = setting(0, "How many words that LSTM reads. 0 is all", FROM_0)

    def setup(self) -> None:
        names = "width", "dropout", "layers", "attention_width", "training", "fast"
        shared = {name: getattr(self, name) for name in names}
        self.forward = AttentionLSTM(self.words, self.num_findings, **shared)
        self.drop = self.make_dropout()
        init = nn.initializers.normal(0.5)
        self.embed = nn.Embed(len(self.words), self.backward_width, embedding_init=init)
        self.backward = LSTM(self.backward_width)
        # The sum of two readouts is one readout of both directions side by side.
        self.readout = nn.Dense(len(self.words), use_bias=False)

    def prefill(self, features: Features, max_len: int) -> tuple[PyTree, PyTree]:
        memory, state = self.forward.prefill(features, max_len)
        return memory, (state, self.no_history(len(features.vector), max_len))

    def step(self, memory: PyTree, state: PyTree, token: Token, t: Position) -> Step:
        forward, history = state
        forward, logits, attention = self.forward.step(memory, forward, token, t)
        logits += self.backward_logits(history, token[:, None])[:, 0]
        history = jnp.concatenate([history, token[:, None]], axis=1)[:, 1:]
        return (forward, history), logits, attention

    def __call__(self, features: Features, tokens: Tokens) -> tuple[Logits, Losses]:
        logits, losses = self.forward(features, tokens)
        return logits + self.backward_logits(self.no_history(*tokens.shape), tokens), losses

    def no_history(self, batch: int, max_len: int) -> Int[Array, "batch history"]:
        return jnp.full((batch, min(self.window or max_len, max_len) - 1), PAD, jnp.int32)

    def backward_logits(self, history: Int[Array, "batch history"], tokens: Tokens) -> Logits:
        """Reads backwards, all at once, the prefixes that end at each of `tokens`."""
        text = jnp.concatenate([history, tokens], axis=1).T
        gates = self.backward.gates(self.drop(self.embed(text)))

        def step(state: State, start: Position) -> tuple[State, None]:
            words, inputs = (
                jax.lax.dynamic_slice_in_dim(x, start, tokens.shape[1]) for x in (text, gates)
            )
            return self.backward.advance(state, inputs).where(words != PAD, state), None

        starts = jnp.arange(history.shape[1], -1, -1)
        state, _ = jax.lax.scan(step, self.backward.blank(*tokens.T.shape), starts)
        return self.readout(state.output.swapaxes(0, 1))
