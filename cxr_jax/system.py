"""A trained system: an encoder, a classifier, a decoder and its writers.

Either the classifier or the decoder may be absent.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from cxr_jax.base import devices
from cxr_jax.base.messages import InputError
from cxr_jax.decoding.generator import Attention
from cxr_jax.decoding.writers.careful import Careful
from cxr_jax.decoding.writers.support import unsupported
from cxr_jax.decoding.writers.writer import Prediction
from cxr_jax.encoders.images import Images
from cxr_jax.experiment import Experiment
from cxr_jax.findings.names import NO_FINDING
from cxr_jax.models.classifier.classifier import Maps
from cxr_jax.models.classifier.locator import blur
from cxr_jax.models.weights import Examination, Weights

Evidence = dict[str, Float[np.ndarray, "views rows columns"]]

EVIDENCE_BLUR = 0.08  # of the image's width: one cell's share is noisy


class Explained(NamedTuple):
    prediction: Prediction
    attention: Attention | None  # only of a text that a decoder wrote
    evidence: Evidence
    located: tuple[str, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class System:
    experiment: Experiment
    weights: Weights

    def __post_init__(self) -> None:
        self.experiment.check()

    def predict(
        self,
        images: Images,
        style: str | None = None,
        sensitivities: Sequence[float | str | None] = (None,),
    ) -> list[list[Prediction]]:
        """Returns the predictions at each sensitivity. None stands for the config's."""
        return self._write(images, self.examine(images), style, sensitivities)

    def explain(
        self, images: Images, sensitivity: float | str | None = None, maps: bool = True
    ) -> list[Explained]:
        """Returns the predictions, with unsupported sentences marked, and with their maps."""
        seen = self.examine(images)
        [predictions] = self._write(images, seen, None, [sensitivity])
        if seen and predictions[0].from_decoder:
            output = seen.output.at(self.experiment.sensitivities(sensitivity))
            [careful] = Careful(self.experiment.finding_names)({}, images, [output])
            predictions = [
                dataclasses.replace(each, unsupported=unsupported(each.text, reference))
                for each, reference in zip(predictions, careful, strict=True)
            ]
        if not maps:
            return [Explained(prediction, None, {}, ()) for prediction in predictions]
        each = zip(
            predictions,
            self.attention(images, predictions),
            self.evidence(images, seen),
            strict=True,
        )
        return [
            Explained(prediction, attention, evidence, self._located(evidence))
            for prediction, attention, evidence in each
        ]

    def examine(self, images: Images) -> Examination | None:
        if not self.weights.classifier:
            return None
        return self.experiment.examine(self._replicated, images)

    def attention(
        self, images: Images, predictions: Sequence[Prediction]
    ) -> list[Attention | None]:
        if not predictions[0].from_decoder:
            return [None] * len(predictions)
        names, texts = self.experiment.finding_names, [each.words for each in predictions]
        told = [
            [each.probabilities.get(name, 0) > each.thresholds.get(name, 1) for name in names]
            for each in predictions
        ]
        variables = self._decoding.variables
        return self.experiment.generator.attention(
            variables, images, np.array(told, np.float32), texts
        )

    def evidence(self, images: Images, seen: Examination | None) -> list[Evidence]:
        """Maps each assessed finding: by the locator if it can, or else by the cells' shares."""
        if seen is None or seen.shares.shape[2] == 1:
            return [{} for _ in images.views]
        side, locator = round(seen.shares.shape[2] ** 0.5), self.weights.locator

        def grids(maps: Maps) -> Float[np.ndarray, "batch findings views side side"]:
            return np.moveaxis(np.asarray(maps), -1, 1).reshape(
                len(maps), -1, maps.shape[1], side, side
            )

        maps = blur(grids(seen.shares), EVIDENCE_BLUR)
        if locator and seen.places is not None:
            maps = np.where((locator.boxes > 0)[:, None, None, None], grids(seen.places), maps)
        return [
            {
                name: maps[row, index, views]
                for index, name in enumerate(self.experiment.finding_names)
                if seen.output.assessed[row, index] and name != NO_FINDING
            }
            for row, views in enumerate(images.views)
        ]

    @property
    def located(self) -> tuple[str, ...]:
        """Lists the findings whose maps beat the blind mean box, on held-out boxes."""
        wins = self.weights.locator.located if self.weights.locator else ()
        return tuple(
            name for name, won in zip(self.experiment.finding_names, wins, strict=False) if won
        )

    def _located(self, evidence: Evidence) -> tuple[str, ...]:
        return tuple(name for name in self.located if name in evidence and evidence[name].any())

    def _write(
        self,
        images: Images,
        seen: Examination | None,
        style: str | None,
        sensitivities: Sequence[float | str | None],
    ) -> list[list[Prediction]]:
        if seen is None and any(sensitivities):
            raise InputError(f"sensitivity: {self.experiment.config.system} has no classifier")
        outputs = [
            seen and seen.output.at(self.experiment.sensitivities(each)) for each in sensitivities
        ]
        writer = self.experiment.writers[style or self.experiment.config.decode.style]
        weights = self._decoding if writer.uses_decoder else self._replicated
        return writer(weights.variables, images, outputs)

    @functools.cached_property
    def _decoding(self) -> Weights:
        return self.experiment.placed(self._replicated)

    @functools.cached_property
    def _replicated(self) -> Weights:
        return devices.local_devices().replicate(self.weights)
