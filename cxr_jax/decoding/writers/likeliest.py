"""Writes the decoder's likeliest text, by greedy or beam search."""

import dataclasses
import operator
from collections.abc import Sequence
from typing import ClassVar

import jax
import numpy as np

from cxr_jax.base.devices import pad_rows
from cxr_jax.decoding.generator import Generator
from cxr_jax.decoding.search.strategies import Beam
from cxr_jax.decoding.writers.prediction import Prediction
from cxr_jax.decoding.writers.writer import decoded
from cxr_jax.encoders.images import Images
from cxr_jax.models.backbone import Variables
from cxr_jax.models.classifier.classifier import ClassifierOutput


@dataclasses.dataclass(frozen=True)
class Likeliest:
    uses_decoder: ClassVar[bool] = True

    generator: Generator
    has_classifier: bool

    @property
    def settings(self) -> list[str]:
        own = [field.name for field in dataclasses.fields(self.generator.options)]
        own += ["length_penalty"] * isinstance(self.generator.search, Beam)
        own += ["guidance"] * bool(self.generator.guidance)
        own += ["sensitivity"] * self.has_classifier
        return ["beam_size", "min_length", "no_repeat_ngram", *own]

    def __call__(
        self, variables: Variables, images: Images, classified: Sequence[ClassifierOutput | None]
    ) -> list[list[Prediction]]:
        generator, names = self.generator, self.generator.finding_names
        if not self.has_classifier:
            outputs = generator.generate(variables, images, generator.options)
            return [decoded(outputs, "likeliest", names, None)] * len(classified)
        # Most studies are told the same findings at several sensitivities, and are written once.
        size, flagged = len(images), np.stack([each.flagged for each in classified if each])
        rows = np.broadcast_to(np.arange(size)[:, None], (len(classified), size, 1))
        tasks = np.concatenate([rows, flagged], axis=-1).reshape(-1, 1 + len(names))
        tasks, task = np.unique(tasks, axis=0, return_inverse=True)
        outputs = []
        for first in range(0, len(tasks), size):
            batch = pad_rows(tasks[first : first + size], size)
            chosen = jax.tree.map(operator.itemgetter(batch[:, 0]), images)
            tokens = generator.likeliest(variables, chosen, batch[:, 1:].astype(np.float32))
            outputs += map(generator.output, tokens)
        return [
            decoded([outputs[index] for index in own], "benchmark", names, each)
            for own, each in zip(task.reshape(-1, size), classified, strict=True)
        ]
