"""CDGPT2 (Alfarghaly et al., 2021): a pretrained GPT-2 that attends to regions and tags."""

import flax.linen as nn
from jaxtyping import PyTree

from cxr_jax.base.products import Dense
from cxr_jax.base.settings import setting
from cxr_jax.encoders.weights import RANDOM
from cxr_jax.models import gpt2
from cxr_jax.models.decoder import Features, Logits, Losses, Position, Tokens
from cxr_jax.models.decoders import register
from cxr_jax.models.tags import TagEmbeddings
from cxr_jax.models.transformer import (
    AttentionWeights,
    Cache,
    KeyValues,
    TransformerDecoder,
    split_key_values,
)

Memory = list[tuple[KeyValues, KeyValues]]  # the regions and the tags, for each layer


@register(
    "cdgpt2",
    settings={"train.learning_rate": 1e-4, "train.batch_size": 16, "decode.beam_size": 7},
    reduced={
        "model.layers": 2,
        "train.learning_rate": 3e-4,
        "train.warmup_steps": 30,
        "train.batch_size": 32,
        "train.epochs": 5,
        "decode.beam_size": 3,
    },
    demo={
        "model.weights": RANDOM,
        "model.layers": 1,
        "model.heads": 2,
        "train.learning_rate": 2e-3,
        "train.warmup_steps": 0,
    },
)
class ConditionedGPT2(TransformerDecoder):
    """Regions and score-weighted tags are extra keys and values in every self-attention."""

    width: int = 768
    layers: int = 6  # fewer keep the first ones
    heads: int = 12
    weights: str = setting(
        "distilbert/distilgpt2", "A pretrained decoder's: a hub name, a folder or `random`"
    )

    def setup(self) -> None:
        self.gpt2 = gpt2.GPT2(len(self.words), self.size())
        self.tags = TagEmbeddings(self.num_findings, self.width)
        self.from_regions, self.from_tags = (
            [Dense(2 * self.width, kernel_init=gpt2.initializer) for _ in range(self.layers)]
            for _ in range(2)
        )

    def encode(self, features: Features) -> tuple[Memory, Losses]:
        tags, loss = self.tags(features)
        memory = [
            (
                split_key_values(from_regions(features.regions), self.heads, features.mask),
                split_key_values(from_tags(tags), self.heads),
            )
            for from_regions, from_tags in zip(self.from_regions, self.from_tags, strict=True)
        ]
        return memory, {"tags": loss}

    def read(
        self, memory: Memory, state: list[Cache], tokens: Tokens, t: Position
    ) -> tuple[list[Cache], Logits, AttentionWeights]:
        return self.gpt2(memory, state, tokens, t)

    @nn.nowrap
    def pretrained(self, params: PyTree) -> PyTree:
        if self.weights == RANDOM:
            return params
        loaded = gpt2.load_gpt2(self.weights, self.size(), self.layers)
        words = gpt2.embed_words(self.weights, loaded["words"]["embedding"], self.words)
        return {**params, "gpt2": loaded | {"words": {"embedding": words}}}
