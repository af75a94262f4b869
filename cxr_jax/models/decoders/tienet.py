"""TieNet (Wang et al., 2018): a report writer trained jointly with a classifier of findings."""

import flax.linen as nn
import jax.numpy as jnp

from cxr_jax.base.settings import FROM_0, FROM_1, setting
from cxr_jax.models.attention import masked_softmax, weighted_sum
from cxr_jax.models.decoder import Features, Losses, Tokens
from cxr_jax.models.decoders import register
from cxr_jax.models.decoders.soft_attention import GatedAttending
from cxr_jax.models.recurrent import AttentionMemory, State, Unrolled
from cxr_jax.models.tags import tag_loss
from cxr_jax.text.vocabulary import PAD


@register(
    "tienet",
    reduced={"model.region_width": 128, "model.attention_width": 64, "model.summary_width": 128},
    demo={"model.region_width": 32, "model.attention_width": 32, "model.summary_width": 32},
)
class TieNet(GatedAttending):
    """The classifier reads the decoder's states and attention, so its loss shapes both."""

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
        return {"findings": self.classifier_weight * tag_loss(logits, features.findings)}
