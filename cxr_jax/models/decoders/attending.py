"""The baselines with one recurrent layer that attends to regions: soft_att, tienet and vsgru."""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from cxr_jax.base.settings import FROM_0, FROM_1, setting
from cxr_jax.models.attention import (
    AdditiveAttention,
    Vectors,
    masked_mean,
    masked_softmax,
    weighted_sum,
)
from cxr_jax.models.decoder import Features, Losses, Position, Tokens
from cxr_jax.models.decoders import register
from cxr_jax.models.recurrent import GRU, LSTM, AttentionMemory, Gates, Recurrent, State, Unrolled
from cxr_jax.models.tags import TagEmbeddings, binary_cross_entropy
from cxr_jax.text.vocabulary import PAD


class Attending(Recurrent):
    """A decoder of one layer, which reads a word and what its previous output attends to."""

    LAYER: ClassVar[type[LSTM]] = LSTM

    region_width: int = setting(256, "Regions are projected to this width", FROM_1)
    attention_width: int = setting(256, "The hidden width of additive attention", FROM_1)

    def setup(self) -> None:
        super().setup()
        self.layer = self.LAYER(self.width)
        self.value = nn.Dense(self.region_width)
        self.attention = AdditiveAttention(self.attention_width, fast=self.fast)
        self.context = nn.Dense(self.LAYER.GATES * self.width, use_bias=False)

    def sources(
        self, values: Float[Array, "batch regions dim"], mask: Bool[Array, "batch regions"]
    ) -> AttentionMemory:
        return AttentionMemory(self.attention.keys(values), values, mask)

    def gate_context(
        self, context: Float[Array, "batch dim"], state: State
    ) -> Float[Array, "batch dim"]:
        """Returns as much of the context as the layer is to see."""
        return context

    def attend(
        self, sources: AttentionMemory, state: State, words: Vectors
    ) -> tuple[State, Float[Array, "batch time context"], Float[Array, "batch time regions"]]:
        """Returns the state, the context and the attention at each word."""

        def step(decoder: Attending, state: State, gates: Gates, t: Position) -> PyTree:
            weights = decoder.attention(sources.keys, state.output, sources.mask)
            context = decoder.gate_context(weighted_sum(sources.values, weights), state)
            state = decoder.layer.advance(state, gates + decoder.context(context))
            return state, (state, context, weights)

        return self.scan(step, state, self.layer.gates(words))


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
    """Show, Attend and Tell (Xu et al., 2015), with soft attention.

    It has a deep output layer, and a penalty on regions that get more or less than their share.
    """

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


@register(
    "tienet",
    reduced={"model.region_width": 128, "model.attention_width": 64, "model.summary_width": 128},
    demo={"model.region_width": 32, "model.attention_width": 32, "model.summary_width": 32},
)
class TieNet(GatedAttending):
    """TieNet (Wang et al., 2018), which is trained jointly with a classifier of findings.

    The classifier reads the decoder's states and attention, so its loss shapes both.
    """

    summaries: int = setting(5, "The rows of self-attention over the states", FROM_1)
    summary_width: int = setting(
        2000, "The width of the hidden layer that scores those rows", FROM_1
    )
    classifier_weight: float = setting(
        0.85 / 0.15, "The weight of the findings' loss, where the words' has 1", FROM_0
    )

    def setup(self) -> None:
        super().setup()
        self.summary_hidden = nn.Dense(self.summary_width)
        self.summary_scores = nn.Dense(self.summaries, use_bias=False)
        self.classifier = nn.Dense(self.num_findings)

    def read(self, memory: AttentionMemory, state: State, tokens: Tokens) -> Unrolled:
        states, _, attention = self.attend(memory, state, self.drop(self.embed(tokens)))
        return Unrolled(states.last(), self.readout(states.output), attention, states.output)

    def losses(
        self, features: Features, tokens: Tokens, memory: AttentionMemory, read: Unrolled
    ) -> Losses:
        assert read.attention is not None and read.outputs is not None
        scores = self.summary_scores(jnp.tanh(self.summary_hidden(read.outputs)))
        rows = masked_softmax(scores.swapaxes(1, 2), (tokens != PAD)[:, None])
        text = (rows @ read.outputs).max(1)
        # A region is salient if the decoder looked at it while writing a word that a row picks.
        saliency = weighted_sum(read.attention, rows.max(1))
        image = weighted_sum(memory.values, saliency)
        logits = self.classifier(jnp.concatenate([text, image], axis=-1))
        loss = binary_cross_entropy(logits, features.findings).mean(-1)
        return {"findings": self.classifier_weight * loss}


class Memory(NamedTuple):
    sources: AttentionMemory  # the tags, then the regions
    tag_loss: Float[Array, " batch"]


@register(
    "vsgru",
    settings={"model.width": 1024, "model.region_width": 400, "model.attention_width": 1024},
    reduced={"model.width": 256, "model.region_width": 128, "model.attention_width": 64},
    demo={"model.region_width": 32, "model.attention_width": 32},
)
class VSGRU(Attending):
    """VSGRU (Alfarghaly et al., 2021): regions and score-weighted tags compete in one softmax."""

    LAYER: ClassVar = GRU

    def setup(self) -> None:
        super().setup()
        self.tags = TagEmbeddings(self.num_findings, self.region_width)
        self.hidden = nn.Dense(self.width)

    def prefill(self, features: Features, max_len: int) -> tuple[Memory, State]:
        tags, tag_loss = self.tags(features)
        values = jnp.concatenate([tags, nn.relu(self.value(features.regions))], axis=1)
        mask = jnp.pad(features.mask, ((0, 0), (self.num_findings, 0)), constant_values=True)
        return Memory(self.sources(values, mask), tag_loss), self.layer.blank(len(mask))

    def read(self, memory: Memory, state: State, tokens: Tokens) -> Unrolled:
        states, _, weights = self.attend(memory.sources, state, self.drop(self.embed(tokens)))
        on_regions = weights[..., self.num_findings :]
        attention = on_regions / (on_regions.sum(-1, keepdims=True) + 1e-30)
        return Unrolled(states.last(), self.readout(self.hidden(states.output)), attention)

    def losses(self, features: Features, tokens: Tokens, memory: Memory, read: Unrolled) -> Losses:
        return {"tags": memory.tag_loss}
