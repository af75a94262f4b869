"""Defines a writer and the prediction that it gives for a study, with the plainest writer."""

import dataclasses
import functools
import operator
from collections.abc import Collection, Sequence
from typing import Any, ClassVar, Literal, Protocol

import jax
import numpy as np

from cxr_jax.base.devices import pad_rows
from cxr_jax.decoding.generator import Generator, Output
from cxr_jax.encoders.images import Images
from cxr_jax.findings.labeler import asserted
from cxr_jax.findings.names import NO_FINDING
from cxr_jax.findings.terms import ACUTE, PNEUMOTHORAX, is_acute, known_as
from cxr_jax.models.backbone import Variables
from cxr_jax.models.classifier.classifier import ClassifierOutput
from cxr_jax.text.headings import HEADINGS, with_headings

Style = Literal["careful", "benchmark", "likeliest"]
Acute = Literal["yes", "no", "uncertain", ""]
LIKELY = 0.5  # from this probability a finding is never denied, and is stated if it is reported


@dataclasses.dataclass(frozen=True, kw_only=True)
class Prediction:
    """One study's report. A system without a classifier fills in only the text and its findings."""

    text: str  # all that a reader must see
    words: tuple[str, ...]  # the tokens of the text
    findings: tuple[str, ...]  # those that the text states or suspects
    style: Style = "likeliest"
    # The text's `findings` and `impression`, without their headings, if it has them.
    sections: dict[str, str] = dataclasses.field(default_factory=dict)
    probabilities: dict[str, float] = dataclasses.field(default_factory=dict)
    thresholds: dict[str, float] = dataclasses.field(default_factory=dict)  # to report a finding
    indeterminate: tuple[str, ...] = ()  # acute findings that the text leaves open by name
    not_assessed: tuple[str, ...] = ()  # what the classifier cannot tell on these views
    unsupported: tuple[str, ...] = ()  # a decoder's sentences that the classifier does not support
    # `yes` if an acute finding is stated or suspected, and `no` if the study is cleared.
    acute: Acute = ""  # empty without a classifier, or if withheld
    acute_probability: float | None = None  # that there is any acute finding

    @property
    def from_decoder(self) -> bool:
        """Tells whether a decoder wrote the text, which is then bare tokens with no layout."""
        return self.style != "careful"

    def section(self, name: str) -> str:
        """Returns the text to score against references of `findings`, `impression` or `both`."""
        if self.sections and name == "both":
            return with_headings(*(self.sections.get(key, "") for key in HEADINGS))
        return self.sections.get(name, self.text)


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
    under_pneumothorax_limit: bool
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
            under_pneumothorax_limit=bool(output.under_pneumothorax_limit[row]),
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


@dataclasses.dataclass(frozen=True)
class Likeliest:
    """Writes the decoder's likeliest text, by greedy or beam search."""

    uses_decoder: ClassVar[bool] = True

    generator: Generator
    has_classifier: bool

    @property
    def settings(self) -> list[str]:
        own = [field.name for field in dataclasses.fields(self.generator.options)]
        own += ["length_penalty"] * (self.generator.beam_size > 1)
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
