"""Gives a study one probability of any acute finding, and the limits below which it is cleared."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cxr_jax.findings.terms import PNEUMOTHORAX, is_acute, known_as
from cxr_jax.models.classifier.decisions import FEWEST_CASES, logistic, logit, support
from cxr_jax.models.classifier.examples import Labels
from cxr_jax.models.classifier.views import CASES

MISSED = 0.1  # the most studies with an acute finding that may be cleared
MISSED_PNEUMOTHORAX = 0.05  # the same of those with a pneumothorax
SLOPE_PENALTY = 3.0  # towards taking the findings as independent

PerCase = Float[Array | np.ndarray, " cases"]
PerFinding = Float[Array | np.ndarray, "batch findings"]


class Clearing(NamedTuple):
    acute: Float[Array | np.ndarray, " findings"]  # 1 for each acute finding
    pneumothorax: Float[Array | np.ndarray, " findings"]  # 1 for that one
    slope: PerCase  # these two calibrate the log-odds of `any_acute`
    intercept: PerCase
    limit: PerCase  # on the acute probability; 0 clears nothing
    pneumothorax_limit: PerCase  # on its probability, for the studies under `limit`

    @classmethod
    def without_limits(cls, names: Sequence[str]) -> "Clearing":
        acute = [is_acute(name) for name in names]
        pneumothorax = [known_as(name) == PNEUMOTHORAX for name in names]
        line_and_limits = np.repeat([[1], [0], [0], [0]], len(CASES), axis=1)
        return cls(*(np.array(x, np.float32) for x in (acute, pneumothorax, *line_and_limits)))

    def any_acute(self, probability: PerFinding) -> Float[Array, " batch"]:
        """Returns the probability of any acute finding, as if they were independent."""
        return 1 - jnp.prod(1 - probability * self.acute, axis=1)

    def scores(
        self, probability: PerFinding, case: Int[Array | np.ndarray, " batch"] | int
    ) -> tuple[Float[Array, " batch"], Float[Array, " batch"]]:
        """Returns what the limits apply to: the acute probability, and a pneumothorax's."""
        p = self.any_acute(probability).clip(1e-7, 1 - 1e-7)
        slope, intercept = jnp.asarray(self.slope)[case], jnp.asarray(self.intercept)[case]
        calibrated = 1 / (1 + jnp.exp(-intercept) * ((1 - p) / p) ** slope)
        likeliest = jnp.max(probability * self.acute, axis=1)
        return jnp.maximum(calibrated, likeliest), jnp.max(probability * self.pneumothorax, axis=1)

    def truth(self, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
        """Returns each study's label for any acute finding, and for a pneumothorax."""
        acute, pneumothorax = (
            np.fmax.reduce(labels[:, mask > 0], axis=1, initial=np.nan)
            for mask in (self.acute, self.pneumothorax)
        )
        return acute, pneumothorax

    def calibrate(self, case: int, probability: PerFinding, labels: Labels) -> None:
        """Fits one case's acute probability to held-out studies, in place, if they are enough."""
        acute = self.truth(labels)[0]
        if support(acute) >= FEWEST_CASES:
            known = ~np.isnan(acute)
            logits = logit(np.asarray(self.any_acute(probability)))[known, None]
            line = logistic(logits, acute[known], SLOPE_PENALTY, prior=1.0)
            (self.slope[case],), (self.intercept[case],) = line  # type: ignore[index]
