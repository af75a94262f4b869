"""Decoders that plan sentences with one LSTM and write their words with another."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from cxr_jax.base.settings import FROM_0, FROM_1, setting
from cxr_jax.models.attention import AdditiveAttention, Vectors, masked_softmax
from cxr_jax.models.decoder import Features, Losses, Position, Tokens
from cxr_jax.models.decoders import register
from cxr_jax.models.recurrent import LSTM, AttentionMemory, Flags, Gates, Recurrent, State, Unrolled
from cxr_jax.models.tags import binary_cross_entropy
from cxr_jax.text.vocabulary import BOS, EOS, PAD

# These stacks of LSTMs learn slowly, and the default schedule leaves them half-trained.
QUICKER = {"train.batch_size": 32, "train.learning_rate": 2e-3}


class Memory(NamedTuple):
    sentence_gates: Gates  # the image's share, which is the sentence LSTM's whole input
    for_words: PyTree = None


class SentencePlanner(Recurrent):
    """A sentence LSTM, which advances after BOS or a full stop and decides if the text ends.

    A subclass writes the words. It sees earlier sentences only through the sentence LSTM's count.
    """

    stop_weight: float = setting(
        5.0, "The loss's weight of a decision to stop, where a word has 1", FROM_0
    )

    def setup(self) -> None:
        super().setup()
        self.sentence = LSTM(self.width)
        self.stop = nn.Dense(1)

    def write(
        self, memory: PyTree, state: PyTree, tokens: Tokens, plans: Vectors, starts: Flags
    ) -> Unrolled:
        """Runs the word layers. `plans` is the sentence LSTM's output, held between `starts`."""
        raise NotImplementedError

    def starts(self, tokens: Tokens) -> Flags:
        return jnp.asarray([word in (self.words[BOS], ".") for word in self.words])[tokens]

    def read(self, memory: Memory, state: PyTree, tokens: Tokens) -> Unrolled:
        starts = self.starts(tokens)
        gates = jnp.repeat(memory.sentence_gates[:, None], tokens.shape[1], axis=1)
        plans = self.sentence(state[0], gates, active=starts)
        words = self.write(memory.for_words, state[1], tokens, plans.output, starts)
        stop = self.stop(plans.output).astype(jnp.float32)
        # This logit gives EOS the probability sigmoid(stop). Inside a sentence the word layers
        # keep their own, for texts that end without a full stop.
        is_eos, logits = np.arange(len(self.words)) == EOS, words.logits.astype(jnp.float32)
        eos = stop + nn.logsumexp(logits, axis=-1, keepdims=True, where=~is_eos)
        logits = jnp.where(starts[..., None] & is_eos, eos, logits)
        return Unrolled((plans.last(), words.state), logits, words.attention, stop[..., 0])

    def losses(self, features: Features, tokens: Tokens, memory: Memory, read: Unrolled) -> Losses:
        assert read.outputs is not None
        length = (tokens != PAD).sum(-1)
        is_last = jnp.arange(tokens.shape[1]) == length[:, None] - 1
        errors = binary_cross_entropy(read.outputs, is_last)
        # The words' cross-entropy already counts each decision once, through EOS.
        total = (self.stop_weight - 1) * errors.sum(-1, where=self.starts(tokens))
        return {"stop": total / jnp.maximum(length, 1)}


@register(
    "hierarchical",
    settings={"model.width": 512, **QUICKER, "train.epochs": 20},
    reduced={"model.width": 192, "model.topic_width": 192},
    demo={"model.topic_width": 32},
)
class Hierarchical(SentencePlanner):
    """Krause et al. (2017): max-pooled regions, and a topic that starts a two-layer word LSTM."""

    topic_width: int = setting(1024, "The width of the topic's hidden layer", FROM_1)

    def setup(self) -> None:
        super().setup()
        self.project = nn.Dense(self.topic_width, use_bias=False)
        self.norm = nn.LayerNorm()  # maxima share a large mean, which would saturate the gates
        self.topic_hidden, self.topic = nn.Dense(self.topic_width), nn.Dense(self.width)
        self.lower, self.upper = LSTM(self.width), LSTM(self.width)

    def prefill(self, features: Features, max_len: int) -> tuple[Memory, PyTree]:
        regions = jnp.where(features.mask[..., None], self.project(features.regions), -jnp.inf)
        pooled = self.drop(self.norm(regions.max(1)))
        blank = self.sentence.blank(len(pooled))
        return Memory(self.sentence.gates(pooled)), (blank, (blank, blank))

    def write(
        self, memory: PyTree, state: PyTree, tokens: Tokens, plans: Vectors, starts: Flags
    ) -> Unrolled:
        topics = self.topic(nn.relu(self.topic_hidden(plans)))
        inputs = jnp.where(starts[..., None], topics, self.drop(self.embed(tokens)))
        lower = self.lower(state[0], self.lower.gates(inputs), restart=starts)
        upper = self.upper(state[1], self.upper.gates(lower.output), restart=starts)
        return Unrolled((lower.last(), upper.last()), self.readout(upper.output))


@register(
    "cnn_rnn2",
    settings={**QUICKER, "train.self_critical_epochs": 5, "train.finding_reward": 1.0},
    reduced={"model.width": 160, "train.self_critical_epochs": 2},
    demo={"train.self_critical_epochs": 1},
)
class SentinelHierarchical(SentencePlanner):
    """Liu et al. (2019): each word attends to the regions and to a sentinel, the LSTM's memory."""

    attention_width: int = setting(49, "The hidden width of additive attention", FROM_1)

    def setup(self) -> None:
        super().setup()
        self.image, self.value = nn.Dense(self.width), nn.Dense(self.width)
        self.topic = nn.Dense(self.width)
        self.word = LSTM(self.width)
        self.sentinel_gate = nn.Dense(self.width)
        self.attention = AdditiveAttention(self.attention_width, fast=self.fast)

    def prefill(self, features: Features, max_len: int) -> tuple[Memory, PyTree]:
        image = nn.relu(self.image(self.drop(features.vector)))
        values = nn.relu(self.value(features.regions))
        sources = AttentionMemory(self.attention.keys(values), values, features.mask)
        blank = self.sentence.blank(len(image))
        return Memory(self.sentence.gates(image), sources), (blank, blank)

    def write(
        self, memory: AttentionMemory, state: State, tokens: Tokens, plans: Vectors, starts: Flags
    ) -> Unrolled:
        inputs = jnp.concatenate([self.embed(tokens), nn.relu(self.topic(plans))], axis=-1)
        states = self.word(state, self.word.gates(inputs), restart=starts)
        before = jnp.concatenate([state.output[:, None], states.output[:, :-1]], axis=1)
        gate = self.sentinel_gate(jnp.concatenate([inputs, before * ~starts[..., None]], axis=-1))
        sentinels = nn.sigmoid(gate) * jnp.tanh(states.cell).astype(gate.dtype)
        contexts, attention = self.attend(memory, states.output, sentinels)
        return Unrolled(states.last(), self.readout(self.drop(contexts + states.output)), attention)

    def attend(
        self, sources: AttentionMemory, queries: Vectors, sentinels: Vectors
    ) -> tuple[Vectors, Float[Array, "batch time regions"]]:
        """Returns the contexts, and the attention over the regions alone."""

        def score(decoder: SentinelHierarchical, _: None, inputs: PyTree, t: Position) -> PyTree:
            query, sentinel = inputs
            scores = decoder.attention.scores
            return None, (scores(sources.keys, query), scores(sentinel[:, None], query))

        # A loop, as all words at once would need a [batch, time, regions, width] array.
        scores, own = self.scan(score, None, (queries, self.attention.keys(sentinels)))
        mask = sources.mask[:, None]
        attention = masked_softmax(scores, mask)
        # The sentinel's weight in one softmax over it and the regions.
        share = nn.sigmoid(own - nn.logsumexp(scores, axis=-1, keepdims=True, where=mask))
        return share * sentinels + (1 - share) * (attention @ sources.values), attention
