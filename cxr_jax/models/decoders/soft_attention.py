"""Show, Attend and Tell (Xu et al., 2015), with soft attention."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from cxr_jax.base.settings import FROM_0, setting
from cxr_jax.models.attention import masked_mean, weighted_sum
from cxr_jax.models.decoder import Features, Losses, Tokens
from cxr_jax.models.decoders import register
from cxr_jax.models.recurrent import Attending, AttentionMemory, State, Unrolled
from cxr_jax.text.vocabulary import PAD


class GatedAttending(Attending):
    """The mean region gives the first state, and a learned gate scales the context."""

    def setup(self) -> None:
        super().setup()
        self.first_state = nn.Dense(2 * self.width)
        self.context_gate = nn.Dense(1)

    def prefill(self, features: Features, max_len: int) -> tuple[AttentionMemory, State]:
        regions, mask = features.regions, features.mask
        mean = masked_mean(regions, mask)
        cell, output = jnp.split(jnp.tanh(self.first_state(self.drop(mean))), 2, axis=-1)
        sources = self.sources(nn.relu(self.value(regions)), mask)
        return sources, State(cell.astype(jnp.float32), output)

    def gate_context(
        self, context: Float[Array, "batch dim"], state: State
    ) -> Float[Array, "batch dim"]:
        return nn.sigmoid(self.context_gate(state.output)) * context


@register(
    "soft_att",
    settings={
        "encoder.final_pool": False,
        "model.width": 1000,
        "model.region_width": 512,
        "model.attention_width": 512,
    },
    reduced={"model.width": 256, "model.region_width": 64, "model.attention_width": 32},
    demo={"encoder.final_pool": True, "model.region_width": 32, "model.attention_width": 32},
)
class SoftAttention(GatedAttending):
    """Adds a deep output layer, and a penalty on regions that get more or less than their share."""

    coverage_weight: float = setting(1.0, "The weight of the penalty on uneven attention", FROM_0)

    def setup(self) -> None:
        super().setup()
        self.deep_output = nn.Dense(self.width)

    def read(self, memory: AttentionMemory, state: State, tokens: Tokens) -> Unrolled:
        words = self.embed(tokens)
        states, contexts, attention = self.attend(memory, state, words)
        both = jnp.concatenate([self.drop(states.output), contexts], axis=-1)
        logits = self.readout(self.drop(jnp.tanh(words + self.deep_output(both))))
        return Unrolled(states.last(), logits, attention)

    def losses(
        self, features: Features, tokens: Tokens, memory: AttentionMemory, read: Unrolled
    ) -> Losses:
        assert read.attention is not None
        received = weighted_sum(read.attention, (tokens != PAD).astype(jnp.float32))
        penalty = jnp.square(1 - received).mean(-1, where=features.mask)
        return {"coverage": self.coverage_weight * penalty}
