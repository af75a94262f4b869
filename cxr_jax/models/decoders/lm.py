"""A pretrained language model as the writer. It reads a prompt, and goes on with the report:

    <s> [prior views] Prior: ... Indication: ... [views] cardiomegaly effusion \\n The heart is ...

Only the projector, which turns a view into tokens, and the LoRA adapters are trained.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from cxr_jax.base.products import Dense
from cxr_jax.base.settings import FROM_0, Range, setting
from cxr_jax.encoders.grids import resample
from cxr_jax.encoders.weights import RANDOM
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
from cxr_jax.models.language_model import LanguageModel
from cxr_jax.models.llama import Cache, Llama, Past
from cxr_jax.text.subwords import Subwords, spell
from cxr_jax.text.vocabulary import EOS, SPECIALS

PADDING = -1  # among the language model's own ids


class Span(NamedTuple):
    """Holds a stretch of the language model's input."""

    vectors: Float[Array, "batch length width"]
    visible: Bool[Array, "batch length"]


class Memory(NamedTuple):
    head: Float[Array, "width pieces"]
    merged: list[PyTree] | None
    first_slot: int  # of the report, in the cache


@register(
    "lm",
    settings={
        "encoder.name": "dinov2",
        "classifier.features": "cells",
        "train.epochs": 2,
        "train.batch_size": 8,
        "train.learning_rate": 2e-3,
        "train.schedule": "cosine",
        "train.warmup_steps": 20,
        "train.clip_norm": 1.0,
        "train.select": "val_loss",
        "decode.samples": 16,
        "decode.temperature": 0.8,
        "decode.candidates": 60,
        "decode.finding_weight": 0.1,
        "decode.batch_size": 8,
        "decode.emphasis": 1,
    },
    demo={
        "model.weights": RANDOM,
        "model.grid": 4,
        "model.max_tokens": 24,
        "model.finding_tokens": 4,
        "model.indication_tokens": 8,
        "model.prior_tokens": 24,
        "train.epochs": 10,
        "train.learning_rate": 1e-2,
        "train.warmup_steps": 0,
        "decode.samples": 0,
        "decode.batch_size": 16,
    },
)
class LanguageModelDecoder(Decoder):
    """Writes the report with a frozen language model and its adapters.

    It reads any text, but writes only `words`: those of its tokenizer's pieces that the training
    reports use. That spares a fifth of a small model's work, and leaves it few words from the web.
    """

    ATTENDS: ClassVar = False
    ONE_CPU_DEVICE: ClassVar = True
    STUDY_IN_STATE: ClassVar = True

    weights: str = setting(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "A pretrained decoder's: a hub name, a folder or `random`",
    )
    layers: int = setting(0, "Above 0, only the first layers are kept", FROM_0)
    rank: int = setting(16, "The rank of the LoRA adapters", Range(1, 1024))
    width: int = 256  # of the projector's hidden layer
    dropout: float = 0.3  # of the projector's input
    grid: int = setting(2, "A view becomes this many tokens, squared", Range(1, 1024))
    conditioned: bool = setting(True, "Whether the decoder is told the findings")
    max_tokens: int = setting(
        120, "The longest report, in the language model's tokens", Range(1, 8192)
    )
    finding_tokens: int = setting(12, "The prompt's room for the findings' names", Range(1, 8192))
    indication_tokens: int = setting(24, "The prompt's room for the indication", Range(0, 8192))
    prior_tokens: int = setting(128, "The prompt's room for the prior report", Range(0, 8192))
    shard: bool = setting(False, "Spreads the frozen weights over the devices")
    remat: bool = setting(False, "Saves memory, by computing each block twice")

    @classmethod
    def language_model(cls, options: Mapping[str, Any]) -> LanguageModel:
        return _language_model(options["weights"], options["layers"])

    @property
    def lm(self) -> LanguageModel:
        return _language_model(self.weights, self.layers)

    def setup(self) -> None:
        width, tokenizer = self.lm.net.width, self.lm.tokenizer
        self.llama = Llama(self.lm.net, self.rank, self.remat, self.shard)
        self.drop = self.make_dropout()
        self.projector = nn.Sequential([Dense(self.width), nn.gelu, Dense(width)])
        self.earlier = self.param("earlier", nn.initializers.normal(0.5), (width,))
        # A report has no line break, so one can stand for BOS, and for what is never written.
        ids = [tokenizer.encode("\n", add_special_tokens=False).ids[-1]] * len(SPECIALS)
        ids[EOS] = self.lm.ends[1]
        self.ids = np.array([*ids, *map(tokenizer.token_to_id, self.words[len(SPECIALS) :])])

    def prompt(self, features: Features) -> list[Span]:
        """Returns what a study's samples share, and then the findings, in which they differ."""
        spans = [self.text(jnp.full((len(features.mask), 1), self.lm.ends[0]))]
        if features.prior is not None:
            spans.append(self.views(features.prior, self.earlier))
        if features.context is not None:
            spans.append(self.text(features.context))
        told = [self.text(self.named(features.findings))] if self.conditioned else []
        return [_join(*spans, self.views(features)), *told]

    def text(self, ids: Int[Array, "batch length"]) -> Span:
        return Span(self.llama.embed(ids.clip(0)), ids != PADDING)

    def views(self, features: Features, mark: Array | float = 0.0) -> Span:
        assert features.views is not None
        (batch, views), (_, regions, channels) = features.views.shape, features.regions.shape
        side = round((regions / views) ** 0.5)
        grid = resample(features.regions.reshape(batch, views, side, side, -1), self.grid)
        tokens = self.projector(self.drop(grid.reshape(batch, -1, channels))) + mark
        # Tokens start out as large as words are, which differs a hundredfold between models.
        size = jnp.sqrt(jnp.square(self.llama.embed(self.ids)).mean())
        return Span(size * tokens, jnp.repeat(features.views, self.grid**2, axis=1))

    def named(self, findings: Findings) -> Int[Array, "batch _length"]:
        """Returns the tokens of the findings' names. If they do not all fit, each is cut."""
        names = [spell(self.lm.tokenizer, x.lower().replace("_", " ")) for x in self.finding_names]
        finding, place, ids = np.array(
            [(n, place, id_) for n, name in enumerate(names) for place, id_ in enumerate(name)]
        ).T
        told = findings[:, finding] > 0.5
        kept = jnp.sort(jnp.argsort(jnp.where(told, place, len(ids)))[:, : self.finding_tokens])
        return jnp.take_along_axis(jnp.where(told, ids, PADDING), kept, axis=1)

    def __call__(self, features: Features, tokens: Tokens) -> tuple[Logits, Losses]:
        x, _ = self.llama(*_join(*self.prompt(features), self.text(jnp.asarray(self.ids)[tokens])))
        return self.llama.logits(x[:, -tokens.shape[1] :], self.llama.head(self.ids)), {}

    def prefill(self, features: Features, max_len: int) -> tuple[Memory, Cache]:
        spans, past = self.prompt(features), Past()
        for n, span in enumerate(spans):  # apart, so that mapping over findings repeats only theirs
            visible = _join(*spans[: n + 1]).visible
            _, past = self.llama(span.vectors, visible, past)
        # A CPU would otherwise copy each block out of the stack for every token.
        merged = self.llama.merged() if self.fast and not self.shard else None
        memory = Memory(self.llama.head(self.ids), merged, visible.shape[1])
        return memory, Cache.of(past, visible, max_len)

    def step(self, memory: Memory, state: Cache, token: Token, t: Position) -> Step:
        x = self.llama.embed(jnp.asarray(self.ids)[token[:, None]])
        x, state = self.llama.step(x, state, memory.first_slot + t, memory.merged)
        return state, self.llama.logits(x, memory.head)[:, 0], None

    @classmethod
    def tokenizer(cls, options: Mapping[str, Any]) -> Subwords:
        tokenizer = cls.language_model(options).tokenizer
        return Subwords(tokenizer=tokenizer, max_tokens=options["max_tokens"])

    @nn.nowrap
    def tokenize_context(
        self, texts: Mapping[str, Sequence[str]]
    ) -> Int[np.ndarray, "batch length"]:
        """Tokenizes each kind of context into its own room, and cuts off what does not fit."""
        parts = []
        for kind, each in sorted(texts.items(), reverse=True):
            ids = np.full((len(each), getattr(self, f"{kind}_tokens")), PADDING, np.int32)
            for row, text in zip(ids, each, strict=True):
                own = spell(self.lm.tokenizer, f"{kind.capitalize()}: {text}") if text else []
                row[: len(own)] = own[: len(row)]
            parts.append(ids)
        return np.concatenate(parts, axis=1)


# Flax copies a module at every call, and a tokenizer is slow to read.
_language_model = functools.lru_cache(4)(LanguageModel)


def _join(*spans: Span) -> Span:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), *spans)
