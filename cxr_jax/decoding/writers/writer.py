"""What every writer is to the rest of the package."""

from collections.abc import Sequence
from typing import Any, Protocol

from cxr_jax.decoding.generator import Output
from cxr_jax.decoding.writers.prediction import Prediction, Style
from cxr_jax.encoders.images import Images
from cxr_jax.findings.labeler import asserted
from cxr_jax.models.backbone import Variables
from cxr_jax.models.classifier.classifier import ClassifierOutput


class Writer(Protocol):
    @property
    def settings(self) -> Sequence[str]:
        """The keys of `config.decode` that have an effect on what it writes."""

    def __call__(
        self, variables: Variables, images: Images, beliefs: Sequence[ClassifierOutput | None]
    ) -> list[list[Prediction]]:
        """The batch's predictions under each belief. The beliefs differ only in thresholds."""


def decoded(
    outputs: Sequence[Output], style: Style, names: Sequence[str], belief: ClassifierOutput | None
) -> list[Prediction]:
    """Of a decoder's texts, which alone can say what they assert."""
    return [
        Prediction(
            text=output.text,
            words=tuple(output.words),
            findings=tuple(filter(asserted(output.text, names).__contains__, names)),
            style=style,
            probabilities=by_name(names, belief.probability[row]) if belief else {},
            thresholds=by_name(names, belief.threshold[row]) if belief else {},
        )
        for row, output in enumerate(outputs)
    ]


def by_name(names: Sequence[str], values: Any) -> dict[str, Any]:
    return dict(zip(names, values.tolist(), strict=True))
