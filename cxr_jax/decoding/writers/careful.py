"""Writes the careful style, from the classifier alone. It needs no decoder."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

from cxr_jax.decoding.writers.careful_text import careful_prediction
from cxr_jax.decoding.writers.prediction import Prediction
from cxr_jax.decoding.writers.writer import by_name
from cxr_jax.encoders.images import Images
from cxr_jax.findings.names import NO_FINDING
from cxr_jax.models.backbone import Variables
from cxr_jax.models.classifier.classifier import ClassifierOutput


@dataclasses.dataclass(frozen=True)
class Careful:
    settings: ClassVar = ("sensitivity",)

    names: tuple[str, ...]

    def __call__(
        self, variables: Variables, images: Images, beliefs: Sequence[ClassifierOutput | None]
    ) -> list[list[Prediction]]:
        return [[self._write(each, row) for row in range(len(images))] for each in beliefs if each]

    def _write(self, belief: ClassifierOutput, row: int) -> Prediction:
        probabilities, thresholds, _, assessed = (
            by_name(self.names, values[row]) for values in belief[:4]
        )
        findings = [name for name in self.names if name != NO_FINDING]
        prediction = careful_prediction(
            probabilities,
            {name: thresholds[name] for name in findings if assessed[name]},
            {},
            [name for name in findings if not assessed[name]],
        )
        return dataclasses.replace(prediction, thresholds=thresholds)
