"""The interface of a writer, which turns a batch of studies into predictions."""

import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import Any, ClassVar, Protocol

from cxr_jax.decoding.generator import Output
from cxr_jax.decoding.writers.prediction import Acute, Prediction, Style
from cxr_jax.encoders.images import Images
from cxr_jax.findings.labeler import asserted
from cxr_jax.findings.names import NO_FINDING
from cxr_jax.findings.terms import known_as
from cxr_jax.findings.urgency import ACUTE, PNEUMOTHORAX, is_acute
from cxr_jax.models.backbone import Variables
from cxr_jax.models.classifier.classifier import ClassifierOutput

LIKELY = 0.5  # from this probability a finding is never denied, and is stated if it is reported


class Writer(Protocol):
    uses_decoder: ClassVar[bool]

    @property
    def settings(self) -> Sequence[str]:
        """Lists the keys of `config.decode` that have an effect on what it writes."""

    def __call__(
        self, variables: Variables, images: Images, classified: Sequence[ClassifierOutput | None]
    ) -> list[list[Prediction]]:
        """Returns the batch's predictions for each of `classified`, which differ in thresholds."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class StudyScores:
    """One study's row of a `ClassifierOutput`, with the findings by name."""

    probabilities: dict[str, float]
    thresholds: dict[str, float]
    assessed: Collection[str]
    acute_probability: float
    clearable: bool
    no_pneumothorax: bool
    has_limits: bool

    @classmethod
    def of(cls, output: ClassifierOutput, row: int, names: Sequence[str]) -> "StudyScores":
        assessed = by_name(names, output.assessed[row])
        return cls(
            probabilities=by_name(names, output.probability[row]),
            thresholds=by_name(names, output.threshold[row]),
            assessed=[name for name in names if assessed[name] and known_as(name) != NO_FINDING],
            acute_probability=float(output.acute_probability[row]),
            clearable=bool(output.clearable[row]),
            no_pneumothorax=bool(output.no_pneumothorax[row]),
            has_limits=bool(output.has_limits[row]),
        )

    @functools.cached_property
    def pneumothorax(self) -> str | None:
        """Gives the model's name for a pneumothorax, if it assesses one on these views."""
        return next((name for name in self.assessed if known_as(name) == PNEUMOTHORAX), None)

    def is_flagged(self, name: str) -> bool:
        return self.probabilities[name] > self.thresholds[name]

    def is_unlikely(self, name: str) -> bool:
        """Returns whether a finding is unflagged, and not merely through a raised threshold."""
        return self.probabilities[name] < LIKELY and not self.is_flagged(name)

    def answer(self, findings: Collection[str]) -> Acute:
        """Returns `Prediction.acute` for a text that states or suspects these findings."""
        if any(map(is_acute, findings)):
            return "yes"
        unlikely = all(self.is_unlikely(name) for name in self.assessed if is_acute(name))
        return "no" if self.clearable and self.pneumothorax and unlikely else "uncertain"


def decoded(
    outputs: Sequence[Output],
    style: Style,
    names: Sequence[str],
    classified: ClassifierOutput | None,
) -> list[Prediction]:
    """Returns the predictions for a decoder's texts, whose findings the labeler reads."""
    predictions = []
    for row, output in enumerate(outputs):
        findings = tuple(filter(asserted(output.text, names).__contains__, names))
        each = Prediction(
            text=output.text, words=tuple(output.words), findings=findings, style=style
        )
        if classified:
            scores = StudyScores.of(classified, row, names)
            each = dataclasses.replace(
                each,
                probabilities=scores.probabilities,
                thresholds=scores.thresholds,
                # A decoder can also write of an acute finding that the classifier does not have.
                acute=scores.answer({*findings, *asserted(output.text, ACUTE)}),
                acute_probability=scores.acute_probability,
            )
        predictions.append(each)
    return predictions


def by_name(names: Sequence[str], values: Any) -> dict[str, Any]:
    return dict(zip(names, values.tolist(), strict=True))
