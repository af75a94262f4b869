"""Holds all that was trained or fitted, and runs its classifier and locator on a batch."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from cxr_jax.models.backbone import Variables
from cxr_jax.models.classifier.classifier import Cells, Classifier, ClassifierOutput, Maps
from cxr_jax.models.classifier.locator import Locator
from cxr_jax.models.classifier.views import LATERAL, case_of


class Examination(NamedTuple):
    """What the classifier and the locator see in a batch. Text and pictures are made from it."""

    output: ClassifierOutput
    case: Int[Array | np.ndarray, " batch"]  # which kinds of view each study has
    shares: Maps  # of each cell in the log-odds
    places: Maps | None  # the locator's


class Weights(NamedTuple):
    variables: Variables  # of the backbone, and of the decoder if there is one
    classifier: Classifier | None = None
    locator: Locator | None = None

    def examine(self, cells: Cells, views: Bool[Array, "batch views"]) -> Examination:
        assert self.classifier
        output, shares = self.classifier(cells, views)
        kinds, places = self.classifier.kinds(cells, views), None
        if self.locator:  # boxes are drawn on frontal views
            places = self.locator(cells) * ~kinds[..., LATERAL, None, None]
        return Examination(output, case_of(jnp.sum(kinds, 1)), shares, places)
