"""The classifier. Its scores are sums over each view's cells, so it can show its evidence.

Each source of labels has its own linear heads, for frontal and for lateral views, and a large one
also has an attention head. A study's case, which is the kinds of view that it has, says how the
heads are weighed for each finding, and how their sum becomes a probability.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cxr_jax.models.classifier.attention import Attention
from cxr_jax.models.classifier.clearing import MISSED, MISSED_PNEUMOTHORAX, Clearing, PerFinding
from cxr_jax.models.classifier.decisions import fewest_for_limit
from cxr_jax.models.classifier.examples import pooling
from cxr_jax.models.classifier.views import ViewTests, case_of

Cells = Float[Array, "batch views cells channels"]  # standardised features, row by row
Maps = Float[Array | np.ndarray, "batch views cells findings"]
Table = Float[Array | np.ndarray, "*cases"]  # a number, or one for each case and finding


class ClassifierOutput(NamedTuple):
    """What the classifier makes of a batch of studies."""

    probability: PerFinding
    threshold: PerFinding  # above which to report a finding
    f1_weight: PerFinding  # how far one study moves the finding's F1
    assessed: Bool[Array | np.ndarray, "batch findings"]  # whether these views can tell at all
    acute_probability: Float[Array | np.ndarray, " batch"]  # that there is any acute finding
    # Whether the study lies under both clearing limits. It is cleared if nothing acute is flagged.
    clearable: Bool[Array | np.ndarray, " batch"]
    under_pneumothorax_limit: Bool[Array | np.ndarray, " batch"]
    has_limits: Bool[Array | np.ndarray, " batch"]  # whether any study with these views is cleared

    def at(self, sensitivity: Float[np.ndarray, " findings"]) -> "ClassifierOutput":
        """Moves the thresholds: not at all at 0.5, and down to 0 as `sensitivity` nears 1."""
        weight = self.threshold * (1 - sensitivity)
        return self._replace(threshold=weight / (weight + (1 - self.threshold) * sensitivity))

    @property
    def flagged(self) -> Bool[Array | np.ndarray, "batch findings"]:
        return self.probability > self.threshold

    @property
    def gain(self) -> PerFinding:
        """Returns what asserting each finding adds to its expected F1, up to a constant factor."""
        return self.f1_weight * (self.probability - self.threshold)


class Calibration(NamedTuple):
    """Turns the heads' scores into a decision. In a classifier, each field is [cases findings]."""

    slope: Float[Array | np.ndarray, "*cases kinds heads"]  # from a head's score to log-odds
    centre: Table  # the weighed sum's mean
    scale: Table  # further than this from the centre, more evidence counts less
    intercept: Table
    threshold: Table
    f1_weight: Table
    auc: Table  # on held-out studies; 0 where there is none
    support: Table  # the rarer of cases and non-cases among those
    assessed: Table  # 1 or 0


class Classifier(NamedTuple):
    view_tests: ViewTests
    kernel: Float[Array | np.ndarray, "heads zones channels findings"]
    baseline: Float[Array | np.ndarray, "heads cells findings"]  # each cell's mean score
    calibration: Calibration  # its heads are the linear ones, then those of `attention`
    clearing: Clearing
    attention: Attention | None = None

    def __call__(
        self, cells: Cells, views: Bool[Array, "batch views"]
    ) -> tuple[ClassifierOutput, Maps]:
        """Classifies a batch, and returns each cell's share of the log-odds too."""
        with jax.default_matmul_precision("highest"):
            kinds = self.kinds(cells, views)
            counts = kinds.sum(1)
            case = case_of(counts)
            own = jax.tree.map(lambda table: jnp.asarray(table)[case], self.calibration)
            shares = kinds / jnp.maximum(counts, 1)[:, None]  # two views of a kind share its weight
            weights = jnp.einsum("zn,hzcf->hncf", pooling(cells.shape[2]), self.kernel)
            scores = jnp.einsum("bvnc,hncf->bvhnf", cells, weights) - self.baseline
            if self.attention:
                each = jax.vmap(Attention.__call__, (0, None), 2)(self.attention, cells)
                scores = jnp.concatenate([scores, each.mean(-2)], axis=2)
            maps = jnp.einsum("bvk,bfkh,bvhnf->bvnf", shares, own.slope, scores)
        per_cell = views / (views.sum(1, keepdims=True) * cells.shape[2])
        maps -= per_cell[..., None, None] * own.centre[:, None, None]
        # A straight line would be too sure of the few studies with very high scores.
        logits = own.scale * jnp.arcsinh(maps.sum((1, 2)) / own.scale) + own.intercept
        probability = jax.nn.sigmoid(logits)
        acute, pneumothorax = self.clearing.scores(probability, case)
        limit = jnp.asarray(self.clearing.limit)[case]
        pneumothorax_limit = jnp.asarray(self.clearing.pneumothorax_limit)[case]
        return ClassifierOutput(
            probability=probability,
            threshold=own.threshold,
            f1_weight=own.f1_weight,
            assessed=own.assessed > 0,
            acute_probability=acute,
            clearable=(acute < limit) & (pneumothorax < pneumothorax_limit),
            under_pneumothorax_limit=pneumothorax < pneumothorax_limit,
            has_limits=(limit > 0) & (pneumothorax_limit > 0),
        ), maps

    def kinds(
        self, cells: Cells, views: Bool[Array, "batch views"]
    ) -> Bool[Array, "batch views kinds"]:
        return jnp.asarray(self.view_tests(pooling(cells.shape[2]) @ cells, views))


def cleared_views(classifier: Classifier) -> str:
    """Returns a sentence on the views whose studies can be cleared, or on why there are none."""
    limits = np.minimum(classifier.clearing.limit, classifier.clearing.pneumothorax_limit)
    if views := [name for name, case in classifier.view_tests.cases().items() if limits[case]]:
        return f"It clears studies with these views: {'; '.join(views)}."
    acute, pneumothoraces = map(fewest_for_limit, (MISSED, MISSED_PNEUMOTHORAX))
    return (
        f"It clears no study. That takes {acute} held-out studies with an acute finding, and "
        f"{pneumothoraces} with a pneumothorax, on views where it assesses one."
    )
