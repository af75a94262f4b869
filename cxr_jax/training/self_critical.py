"""Self-critical training (Rennie et al., 2017): reinforces samples that beat the greedy text."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Int, UInt32

from cxr_jax.decoding.writer import Writer
from cxr_jax.evaluation.text_scores import Cider
from cxr_jax.findings.labeler import asserted
from cxr_jax.models.captioner import Variables
from cxr_jax.text.vocabulary import PAD
from cxr_jax.training.step import Batch


class Critic:
    """Turns a batch of true texts into one of sampled texts, with their advantages."""

    def __init__(
        self, writer: Writer, reports: Sequence[str], cider_weight: float, finding_weight: float
    ) -> None:
        self.writer, self.reports = writer, reports
        self.cider_weight, self.finding_weight = cider_weight, finding_weight
        self.references = [writer.protocol.references(r, writer.vocabulary) for r in reports]
        self.cider = Cider(self.references)

    def reward(self, tokens: Int[np.ndarray, " max_length"], study: int) -> float:
        names = self.writer.finding_names
        said, true = asserted(self.writer.text(tokens), names), asserted(self.reports[study], names)
        agreement = 2 * len(said & true) / (len(said) + len(true)) if said | true else 1.0
        cider = self.cider.score(self.writer.vocabulary.decode(tokens), self.references[study])
        return self.cider_weight * cider + self.finding_weight * agreement

    def revise(
        self,
        variables: Variables,
        batch: Batch,
        studies: Int[np.ndarray, " rows"],
        key: UInt32[np.ndarray, " 2"],
    ) -> Batch:
        samples, greedy = self.writer.explore(
            (jax.device_get(variables), key), (batch["images"], batch["findings"])
        )
        rows = zip(samples, greedy, studies, strict=True)
        advantage = [
            self.reward(sample, study) - self.reward(base, study) for sample, base, study in rows
        ]
        # One more column, as in a true text: the last word must be an input too.
        tokens = np.pad(np.where(batch["tokens"][:, :1] != PAD, samples, PAD), ((0, 0), (0, 1)))
        return {**batch, "tokens": tokens, "advantage": np.array(advantage, np.float32)}
