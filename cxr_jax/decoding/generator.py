"""Runs a decoder on a batch of features, on this host's devices.

With guidance (Sanchez et al., 2023), a search prefers the words that the image adds:

    log p(word | image) + guidance * (log p(word | image) - log p(word | no image))

Only words that are plausible given the image compete (Li et al., 2023). The difference alone would
favour nonsense that is merely less unlikely than before.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from cxr_jax.base.devices import program
from cxr_jax.decoding.search import Rules, StepFunction, beam_search, greedy
from cxr_jax.encoders.images import Images
from cxr_jax.models.backbone import Captioner, Variables
from cxr_jax.models.decoder import Findings, Tokens
from cxr_jax.text.protocols import Protocol
from cxr_jax.text.vocabulary import BOS, PAD, Vocabulary

Attention = Float[np.ndarray, "words views rows columns"]

PLAUSIBLE = 0.05  # of the likeliest word's probability
IMPLAUSIBLE = -1e4  # not `NEVER`: such a word must serve if the rules forbid all the others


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
    """Turns a decoder's steps into text. A system that writes in its own way subclasses it."""

    OPTIONS: ClassVar[type[Options]] = Options

    model: Captioner
    rules: Rules
    beam_size: int = 1
    length_penalty: float = 1.0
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
    def search_tokens(self, variables: Variables, images: Images, findings: Findings) -> Tokens:
        """Returns the likeliest texts that the search finds."""
        length = self.rules.max_length
        step, state = start(self.model, variables, images, findings, length, self.guidance)
        if self.beam_size == 1:
            return greedy(step, state, self.rules)
        return beam_search(step, state, self.rules, self.beam_size, self.length_penalty)

    likeliest = program(search_tokens)

    def output(self, tokens: Int[np.ndarray, " max_length"]) -> Output:
        """Turns one row of a search's result into text."""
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
    ) -> Float[Array, "batch time regions"] | None:
        model, length = self.model, tokens.shape[1]
        variables = model.for_compute(variables)
        memory, state = model.run(variables, "prefill", images, findings, length)

        def step(state: PyTree, inputs: tuple[Array, Array]) -> tuple[PyTree, Array | None]:
            state, _, weights = model.run(variables, "step", memory, state, *inputs)
            return state, weights

        inputs = jnp.pad(tokens[:, :-1], ((0, 0), (1, 0)), constant_values=BOS)
        weights = jax.lax.scan(step, state, (inputs.T, jnp.arange(length)))[1]
        return None if weights is None else weights.swapaxes(0, 1).astype(jnp.float32)


def start(
    model: Captioner,
    variables: Variables,
    images: Images,
    findings: Findings,
    max_length: int,
    guidance: float = 0.0,
) -> tuple[StepFunction, PyTree]:
    """Returns the step function and its first state, for a decoder that is told these findings."""
    if guidance:  # each study runs beside a blind twin, since one batch costs less than two
        images, findings = jax.tree.map(lambda x: jnp.repeat(x, 2, axis=0), (images, findings))
        twins = dataclasses.replace(images, blind=jnp.arange(len(images)) % 2 == 1)
        return _guided(*start(model, variables, twins, findings, max_length), guidance)
    variables = model.for_compute(variables)
    memory, state = model.run(variables, "prefill", images, findings, max_length)

    def step(state: PyTree, token: Array, t: Array) -> tuple[PyTree, Array]:
        return model.run(variables, "step", memory, state, token, t)[:2]

    return step, state


def start_each(
    model: Captioner,
    variables: Variables,
    images: Images,
    findings: Float[Array, "count batch findings"],
    max_length: int,
    guidance: float = 0.0,
) -> tuple[StepFunction, PyTree]:
    """Returns one step function, and a state for each set of findings."""

    def told(findings: Findings) -> tuple[StepFunction, PyTree]:
        return start(model, variables, images, findings, max_length, guidance)

    return told(findings[0])[0], jax.vmap(lambda one: told(one)[1])(findings)


def _guided(step: StepFunction, state: PyTree, strength: float) -> tuple[StepFunction, PyTree]:
    """Turns the twins' step and state into those of the studies."""

    def paired(state: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x.reshape(-1, 2, *x.shape[1:]), state)

    def guided_step(state: PyTree, token: Array, t: Array) -> tuple[PyTree, Array]:
        state = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), state)
        state, logits = step(state, jnp.repeat(token, 2), t)
        return paired(state), contrast(logits[::2], logits[1::2], strength)

    return guided_step, paired(state)


def contrast(
    seeing: Float[Array, "batch vocabulary"],
    blind: Float[Array, "batch vocabulary"],
    strength: float,
) -> Float[Array, "batch vocabulary"]:
    """Returns the guided scores of the next word, from the logits of the two passes."""
    seeing, blind = (jax.nn.log_softmax(x.astype(jnp.float32)) for x in (seeing, blind))
    plausible = seeing >= seeing.max(-1, keepdims=True) + math.log(PLAUSIBLE)
    return jnp.where(plausible, seeing + strength * (seeing - blind), seeing + IMPLAUSIBLE)
