"""Joins a model to the searches. Each method is a pure function of (variables, batch), to jit."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key, PyTree

from cxr_jax.decoding.beam import beam_search
from cxr_jax.decoding.rules import Rules, StepFunction, repeat
from cxr_jax.decoding.sampling import greedy, greedy_each, sample
from cxr_jax.models.captioner import Captioner, Images, Variables
from cxr_jax.models.classifier import Belief, Classifier
from cxr_jax.models.decoder import Findings
from cxr_jax.text.vocabulary import BOS

Written = Int[Array, "batch max_length"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decoding:
    """The fields are the keys of `config.decode`."""

    beam_size: int
    length_penalty: float
    min_length: int
    no_repeat_ngram: int
    samples: int
    temperature: float
    edits: int
    emphasis: int
    finding_weight: float
    sensitivity: float
    batch_size: int


def shift_threshold(threshold: Findings, sensitivity: float) -> Findings:
    """Unchanged at 0.5. Towards 1 it falls to 0, and more is reported."""
    odds = threshold / (1 - threshold) * (1 - sensitivity) / sensitivity
    return odds / (1 + odds)


@dataclasses.dataclass(frozen=True)
class Programs:
    model: Captioner
    settings: Decoding
    rules: Rules

    def classify(self, variables: Variables, images: Images) -> Belief:
        """Without a classifier, no finding is ever likely, or worth anything."""
        if not self.model.decoder.CLASSIFIES:
            zeros = jnp.zeros((len(images["views"]), self.model.decoder.num_findings))
            return Belief(zeros, zeros + 0.5, zeros)
        vector = self.model.run(variables, "image_vector", images)
        return Classifier(**variables["constants"]["classifier"])(vector, images["views"])

    @jax.named_scope("search")
    def likeliest(self, variables: Variables, images: Images) -> Written:
        step, state = self._start(variables, images, self._flagged(variables, images))
        if self.settings.beam_size == 1:
            return greedy(step, state, self.rules)
        return beam_search(
            step, state, self.rules, self.settings.beam_size, self.settings.length_penalty
        )

    @jax.named_scope("search")
    def samples(
        self, variables: Variables, images: Images
    ) -> Int[Array, "batch samples max_length"]:
        """Each has findings drawn by their probabilities. The same images give the same samples."""
        probabilities = self.classify(variables, images).probability
        count, (finding_key, word_key) = self.settings.samples, jax.random.split(jax.random.key(0))
        # Evenly spread draws, so that a finding's share of the samples is its probability.
        evenly = jnp.tile(
            (jnp.arange(count)[:, None, None] + 0.5) / count, (1, 1, probabilities.shape[1])
        )
        drawn = jax.random.permutation(finding_key, evenly, independent=True) < probabilities
        step, states = self._start_each(variables, images, drawn.astype(jnp.float32))
        return sample(
            step, states, self.rules, word_key, self.settings.temperature, shared_noise=True
        )

    @jax.named_scope("search")
    def emphatic(
        self, variables: Variables, images: Images
    ) -> Int[Array, "batch findings strengths max_length"]:
        """The greedy text when told of one finding, at 2 to `emphasis` times the usual strength."""
        batch, count = len(images["views"]), self.model.decoder.num_findings
        strengths = jnp.arange(2, self.settings.emphasis + 1)[:, None]
        told = (jnp.eye(count)[:, None] * strengths).reshape(-1, 1, count).repeat(batch, 1)
        texts = greedy_each(*self._start_each(variables, images, told), self.rules)
        return texts.reshape(batch, count, len(strengths), -1)

    def explore(
        self, inputs: tuple[Variables, Key[Array, ""]], batch: tuple[Images, Findings]
    ) -> tuple[Written, Written]:
        """A sample and the greedy text of each study, for self-critical training."""
        variables, key = inputs
        step, state = self._start(variables, *batch)
        return sample(step, repeat(state, 1), self.rules, key)[:, 0], greedy(
            step, state, self.rules
        )

    def attend(
        self, variables: Variables, batch: tuple[Images, Written]
    ) -> Float[Array, "batch max_length regions"] | None:
        (images, tokens), length = batch, self.rules.max_length
        findings, variables = self._flagged(variables, images), self.model.for_compute(variables)
        memory, state = self.model.run(variables, "prefill", images, findings, length)

        def step(state: PyTree, inputs: tuple[Array, Array]) -> tuple[PyTree, Array | None]:
            state, _, weights = self.model.run(variables, "step", memory, state, *inputs)
            return state, weights

        inputs = jnp.pad(tokens[:, :-1], ((0, 0), (1, 0)), constant_values=BOS)
        weights = jax.lax.scan(step, state, (inputs.T, jnp.arange(length)))[1]
        return None if weights is None else weights.swapaxes(0, 1).astype(jnp.float32)

    def _flagged(self, variables: Variables, images: Images) -> Findings:
        belief = self.classify(variables, images)
        threshold = shift_threshold(belief.threshold, self.settings.sensitivity)
        return (belief.probability > threshold).astype(jnp.float32)

    def _start_each(
        self, variables: Variables, images: Images, findings: Float[Array, "count batch findings"]
    ) -> tuple[StepFunction, PyTree]:
        """One step function, and a state for each set of findings."""
        states = jax.vmap(lambda one: self._start(variables, images, one)[1])(findings)
        return self._start(variables, images, findings[0])[0], states

    def _start(
        self, variables: Variables, images: Images, findings: Findings
    ) -> tuple[StepFunction, PyTree]:
        variables, length = self.model.for_compute(variables), self.rules.max_length
        memory, state = self.model.run(variables, "prefill", images, findings, length)

        def step(state: PyTree, token: Array, t: Array) -> tuple[PyTree, Array]:
            return self.model.run(variables, "step", memory, state, token, t)[:2]

        return step, state
