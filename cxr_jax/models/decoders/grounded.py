"""The systems that have a classifier, and whose decoder is told which findings to report."""

import flax.linen as nn
from jaxtyping import Array, Float

from cxr_jax.base.settings import setting
from cxr_jax.models.decoder import Findings
from cxr_jax.models.decoders import register
from cxr_jax.models.decoders.attention_lstm import AttentionLSTM
from cxr_jax.models.recurrent import Gates

_TRAINING = {
    "train.epochs": 16,
    "train.batch_size": 32,
    "train.learning_rate": 3e-3,
    "train.weight_decay": 0.05,
    "train.average_decay": 0.99,
    "train.view_dropout": 0.2,
    "train.select": "val_loss",
    "decode.samples": 160,
    "decode.batch_size": 4,
}
_GROUNDED = {
    "encoder.name": "dinov2",
    "classifier.features": "cells",
    "decode.style": "careful",
    "decode.candidates": 60,
    "decode.emphasis": 1,
    "decode.finding_weight": 0.1,
}
_BEST = {"encoder.zones": 3, "classifier.features": "vectors"}
_DEMO = {"model.attention_width": 32, "decode.samples": 8, "decode.batch_size": 32}


@register("grounded", settings=_TRAINING | _GROUNDED, demo=_DEMO)
@register("best", settings=_TRAINING | _BEST, demo=_DEMO)
class FindingLSTM(AttentionLSTM):
    """The paper's decoder, told the report's findings in training and later the classifier's."""

    attention_width: int = 64
    dropout: float = 0.3
    conditioned: bool = setting(True, "Whether the decoder is told the findings")

    def setup(self) -> None:
        super().setup()
        self.findings = nn.Dense(self.GATES * self.width, use_bias=False)

    def condition(self, gates: Gates, findings: Findings) -> Gates:
        return gates + self.findings(findings * self.conditioned)

    def logits(self, output: Float[Array, "... width"]) -> Float[Array, "... vocabulary"]:
        return super().logits(self.drop(output))
