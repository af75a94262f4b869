"""A batch of studies, as the frozen encoder leaves them."""

import dataclasses
from typing import TYPE_CHECKING, Any

import flax.struct
import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from cxr_jax.encoders.family import Activations

if TYPE_CHECKING:
    AnyArray = Array | np.ndarray
else:  # a program that is compiled ahead describes its arguments in the same classes
    AnyArray = Array | np.ndarray | jax.stages.ArgInfo


@flax.struct.dataclass
class Images:
    """Holds each study's views in no order. One with fewer views than slots repeats its own."""

    features: tuple[Activations, ...]  # of each part of the encoder; leaves are [batch views ...]
    views: Bool[AnyArray, "batch views"]  # false on the repeats
    # What a decoder is given besides, if `data.context` asks for it. No classifier sees it.
    context: Int[AnyArray, "batch length"] | None = None  # texts, in the decoder's own tokens
    prior: Any = None  # the `Images` of the previous studies; a row with none has no views
    blind: Bool[AnyArray, " batch"] | None = None  # rows whose decoder sees no image or finding

    def __len__(self) -> int:
        return len(self.views)

    def showing(self, views: Bool[AnyArray, "batch views"]) -> "Images":
        return dataclasses.replace(self, views=views)
