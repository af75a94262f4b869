"""A batch of studies, as the frozen encoder leaves them."""

from typing import TYPE_CHECKING

import flax.struct
import jax
import numpy as np
from jaxtyping import Array, Bool

from cxr_jax.encoders.family import Activations

if TYPE_CHECKING:
    AnyArray = Array | np.ndarray
else:  # a program that is compiled ahead describes its arguments in the same classes
    AnyArray = Array | np.ndarray | jax.stages.ArgInfo


@flax.struct.dataclass
class Images:
    """Views come in no order. A study with fewer than there are slots repeats its own."""

    features: tuple[Activations, ...]  # of each part of the encoder; leaves are [batch views ...]
    views: Bool[AnyArray, "batch views"]  # false on the repeats

    def __len__(self) -> int:
        return len(self.views)

    def showing(self, views: Bool[AnyArray, "batch views"]) -> "Images":
        return Images(self.features, views)
