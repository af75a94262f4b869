"""Writes the consensus of many sampled reports, steered by the classifier if there is one.

A stock of common training sentences words a finding that no sample does.
"""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cxr_jax.base import devices
from cxr_jax.base.devices import program
from cxr_jax.data.study import Study
from cxr_jax.decoding.generator import Generator, Output, start_each
from cxr_jax.decoding.search import greedy_each, sample
from cxr_jax.decoding.writers.careful import stated_sentence
from cxr_jax.decoding.writers.drafts import Drafts, Placed, fluent_sentences, has_detail
from cxr_jax.decoding.writers.writer import Prediction, by_name, decoded
from cxr_jax.encoders.images import Images
from cxr_jax.findings.labeler import asserted
from cxr_jax.findings.names import NO_FINDING
from cxr_jax.findings.terms import PARTS, chest_part, known_as
from cxr_jax.models.backbone import Variables
from cxr_jax.models.classifier.classifier import ClassifierOutput
from cxr_jax.models.decoder import Findings
from cxr_jax.text.headings import without_headings
from cxr_jax.text.protocols import Protocol

# By finding: each sentence's tokens joined by spaces, and its place in a report, from 0 to 1.
Stock = Mapping[str, Sequence[Sequence[Any]]]
Spare = dict[str, list[Placed]]  # the same, as `Drafts` takes them

MIN_PATIENTS = 3  # whose reports use a word or a sentence, so that it is no one patient's
SENTENCES = 3  # for each finding


def learn_stock(studies: Sequence[Study], protocol: Protocol, names: Sequence[str]) -> Stock:
    """Returns the commonest sentences that assert one finding alone, and have no detail."""
    places, patients = defaultdict(list), defaultdict(set)
    for study in studies:
        text = without_headings(study.report)
        for sentence, place in fluent_sentences([protocol.tokens(text)]):
            places[" ".join(sentence)].append(place)
            patients[" ".join(sentence)].add(study.patient)
    stock: dict[str, list[tuple[str, float]]] = {name: [] for name in names}
    for text, at in sorted(places.items(), key=lambda item: (-len(item[1]), item[0])):
        if len(patients[text]) >= MIN_PATIENTS and not has_detail(
            tuple(text.split()), tuple(names)
        ):
            found = asserted(text, names) - {NO_FINDING}
            if len(found) == 1 and len(stock[min(found)]) < SENTENCES:
                stock[min(found)].append((text, round(sum(at) / len(at), 3)))
    return stock


def plain_sentences(stock: Stock, protocol: Protocol, names: tuple[str, ...]) -> Spare:
    """Returns each finding's stock sentences that have no detail, and then its built-in one."""
    spare: Spare = {}
    for name in names:
        stored = ((tuple(text.split()), place) for text, place in stock.get(name, ()))
        spare[name] = [each for each in stored if not has_detail(each[0], names)]
        if known_as(name) != NO_FINDING:  # some findings are never worded twice alike
            place = (PARTS.index(chest_part(name)) + 0.5) / len(PARTS)
            spare[name].append((tuple(protocol.tokens(stated_sentence(name, names))), place))
    return spare


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConsensusOptions:
    """The settings of the consensus. Each field is a key of `config.decode`."""

    samples: int
    temperature: float
    edits: int
    candidates: int
    emphasis: int
    finding_weight: float
    batch_size: int


@dataclasses.dataclass(frozen=True, eq=False)
class Consensus:
    """Samples reports on the devices, and has `Drafts` choose among them."""

    uses_decoder: ClassVar[bool] = True

    generator: Generator
    options: ConsensusOptions
    stock: Stock
    has_classifier: bool
    headed: bool = False  # whether its reports have both sections, under their headings

    @property
    def settings(self) -> list[str]:
        steering = ["emphasis", "finding_weight", "sensitivity"] * self.has_classifier
        rules = ["min_length", "no_repeat_ngram", *["guidance"] * bool(self.generator.guidance)]
        return ["samples", "temperature", "edits", "candidates", *rules, *steering]

    def __call__(
        self, variables: Variables, images: Images, classified: Sequence[ClassifierOutput | None]
    ) -> list[list[Prediction]]:
        """Returns the predictions for each of `classified`, all from one set of samples.

        The devices sample the next `batch_size` studies while Python chooses for the last.
        """
        generator, nothing, options = self.generator, self.generator.nothing(images), self.options
        probabilities = classified[0].probability if classified[0] else nothing
        size = min(len(images), devices.local_devices().round_up(options.batch_size))

        def draw(first: int) -> Iterator[tuple[np.ndarray, Spare]]:
            own = jax.tree.map(lambda x: x[first : first + size], (images, probabilities))
            own = devices.pad_rows(own, size)
            spare = self._spare_sentences(variables, own[0])
            return zip(self.sample(variables, *own), spare, strict=True)

        longest = generator.rules.max_length
        gains = [np.asarray(each.gain) if each else nothing for each in classified]
        outputs: list[list[Output]] = [[] for _ in classified]
        with ThreadPoolExecutor(1) as pool:
            studies = itertools.chain.from_iterable(pool.map(draw, range(0, len(images), size)))
            for row, (samples, spare) in enumerate(itertools.islice(studies, len(images))):
                texts = [generator.output(each).words for each in samples]
                drafts = Drafts(texts, spare, longest, options.candidates, self.headed)
                for gain, own in zip(gains, outputs, strict=True):
                    own.append(self._choose(drafts, gain[row]))
        return [
            decoded(own, "benchmark", generator.finding_names, each)
            for each, own in zip(classified, outputs, strict=True)
        ]

    def _choose(self, drafts: Drafts, gain: Float[np.ndarray, " findings"]) -> Output:
        gains = by_name(self.generator.finding_names, self.options.finding_weight * gain)
        words = drafts.choose(gains, self.options.edits)
        return Output(text=self.generator.protocol.text(words), words=words)

    def _spare_sentences(self, variables: Variables, images: Images) -> list[Spare]:
        """Returns plain sentences for each study and finding, in case no sample has one."""
        names = self.generator.finding_names
        stock = plain_sentences(self.stock, self.generator.protocol, names)
        if self.options.emphasis < 2 or not self.has_classifier:
            return [stock] * len(images)

        def first(name: str, rows: Int[np.ndarray, "strengths max_length"]) -> list[Placed]:
            sentences = fluent_sentences(self.generator.output(row).words for row in rows)
            sentences = (each for each in sentences if not has_detail(each[0], names))
            return [s for s in sentences if name in asserted(" ".join(s[0]), names)][:1]

        return [
            {name: first(name, rows) + stock[name] for name, rows in zip(names, study, strict=True)}
            for study in self.emphasize(variables, images)
        ]

    @program
    @jax.named_scope("search")
    def sample(
        self, variables: Variables, images: Images, probabilities: Findings
    ) -> Int[Array, "batch samples max_length"]:
        """Samples texts, each told findings drawn by their probabilities, from a fixed seed."""
        model, rules = self.generator.model, self.generator.rules
        count, (finding_key, word_key) = self.options.samples, jax.random.split(jax.random.key(0))
        # Evenly spread draws, so that a finding's share of the samples is its probability.
        evenly = (jnp.arange(count)[:, None, None] + 0.5) / count
        evenly = jnp.tile(evenly, (1, 1, probabilities.shape[1]))
        drawn = jax.random.permutation(finding_key, evenly, independent=True) < probabilities
        told, guidance = drawn.astype(jnp.float32), self.generator.guidance
        step, states = start_each(model, variables, images, told, rules.max_length, guidance)
        keys = jnp.broadcast_to(word_key, len(images))
        pooled = model.decoder.fast and model.decoder.STUDY_IN_STATE
        return sample(step, states, rules, keys, self.options.temperature, pooled)

    @program
    @jax.named_scope("search")
    def emphasize(
        self, variables: Variables, images: Images
    ) -> Int[Array, "batch findings strengths max_length"]:
        """Writes the greedy text for each finding alone, told 2 to `emphasis` times as strongly."""
        model, rules = self.generator.model, self.generator.rules
        batch, count = len(images), len(self.generator.finding_names)
        strengths = jnp.arange(2, self.options.emphasis + 1)[:, None]
        findings = (jnp.eye(count)[:, None] * strengths).reshape(-1, 1, count).repeat(batch, 1)
        step, states = start_each(model, variables, images, findings, rules.max_length)
        return greedy_each(step, states, rules).reshape(batch, count, len(strengths), -1)
