"""The bidirectional ablation of Sirshar et al. (2022), which never reads ahead."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree

from cxr_jax.base.settings import FROM_0, FROM_1, setting
from cxr_jax.models.decoder import Decoder, Features, Logits, Losses, Position, Step, Token, Tokens
from cxr_jax.models.decoders import register
from cxr_jax.models.decoders.attention_lstm import NARROW, AttentionLSTM
from cxr_jax.models.recurrent import LSTM, State
from cxr_jax.text.vocabulary import PAD


@register(
    "bilstm",
    reduced={**NARROW, "model.backward_width": 64, "model.window": 12},
    demo={**NARROW, "model.backward_width": 16, "model.window": 4},
)
class BidirectionalLSTM(Decoder):
    """The attention LSTM, and a second that, for each word, reads the text so far from its end."""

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
