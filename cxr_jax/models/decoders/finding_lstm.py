"""The paper's decoder, told at every word which findings to report."""

import flax.linen as nn
from jaxtyping import Array, Float

from cxr_jax.base.settings import setting
from cxr_jax.models.cells import Gates
from cxr_jax.models.decoder import Findings
from cxr_jax.models.decoders.attention_lstm import AttentionLSTM


class FindingLSTM(AttentionLSTM):
    """Trained on each report's own findings, and given the classifier's when it writes."""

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
