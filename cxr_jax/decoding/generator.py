"""Runs a decoder on a batch of features, on this host's devices.

A system whose decoder writes in a way of its own subclasses `Generator`.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import numpy as np
from jaxtyping import Float, Int, PyTree

from cxr_jax.decoding.program import program
from cxr_jax.decoding.search.rules import Rules
from cxr_jax.decoding.search.strategies import Search, Written
from cxr_jax.decoding.steps import attention_weights, start
from cxr_jax.encoders.images import Images
from cxr_jax.models.backbone import Variables
from cxr_jax.models.captioner import Captioner
from cxr_jax.models.decoder import Findings, Tokens
from cxr_jax.text.protocols import Protocol
from cxr_jax.text.vocabulary import PAD, Vocabulary

Attention = Float[np.ndarray, "words views rows columns"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Output:
    """A decoder's text for one study."""

    text: str
    words: Sequence[str]  # the tokens of the text


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """A generator's own settings. Each field of a subclass is a key of `config.decode`."""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Generator:
    """Turns a decoder's steps into text."""

    OPTIONS: ClassVar[type[Options]] = Options

    model: Captioner
    search: Search
    rules: Rules
    guidance: float = 0.0
    protocol: Protocol  # the tokenizer
    vocabulary: Vocabulary
    finding_names: tuple[str, ...]
    options: Any  # of the class OPTIONS

    def generate(self, variables: Variables, images: Images, options: Any) -> list[Output]:
        """Returns the texts of a decoder that is told no findings."""
        return list(map(self.output, self.likeliest(variables, images, self.nothing(images))))

    def nothing(self, images: Images) -> Float[np.ndarray, "batch findings"]:
        """Returns the input that tells the decoder of no finding."""
        return np.zeros((len(images), len(self.finding_names)), np.float32)

    @jax.named_scope("search")
    def search_tokens(self, variables: Variables, images: Images, findings: Findings) -> Written:
        length = self.rules.max_length
        step, state = start(self.model, variables, images, findings, length, self.guidance)
        return self.search(step, state, self.rules)

    likeliest = program(search_tokens)

    def words(self, tokens: Int[np.ndarray, " max_length"]) -> Sequence[str]:
        return self.protocol.read(self.vocabulary.decode(tokens))[1]

    def output(self, tokens: Int[np.ndarray, " max_length"]) -> Output:
        text, words = self.protocol.read(self.vocabulary.decode(tokens))
        return Output(text=text, words=words)

    def attention(
        self,
        variables: Variables,
        images: Images,
        findings: Float[np.ndarray, "batch findings"],
        texts: Sequence[Sequence[str]],
    ) -> list[Attention | None]:
        """Returns where the decoder looks at each word of a study, or None if it cannot tell."""
        if not self.model.decoder.ATTENDS:
            return [None] * len(texts)
        longest = max(1, *map(len, texts))
        tokens = np.full((len(texts), longest + -longest % self.rules.max_length), PAD, np.int32)
        for row, words in zip(tokens, texts, strict=True):
            row[: len(words)] = self.vocabulary.encode(words)
        weights = self._attention(variables, images, findings, tokens)
        if weights is None:
            return [None] * len(texts)
        slots = images.views.shape[1]
        side = round((weights.shape[-1] / slots) ** 0.5)
        studies = zip(
            weights.reshape(*tokens.shape, slots, side, side), texts, images.views, strict=True
        )
        return [grid[: len(words), views] for grid, words, views in studies]

    @program
    def _attention(
        self, variables: Variables, images: Images, findings: Findings, tokens: Tokens
    ) -> PyTree:
        return attention_weights(self.model, variables, images, findings, tokens)
