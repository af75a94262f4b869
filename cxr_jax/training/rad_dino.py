"""Handles what is special about RAD-DINO: it has seen public datasets, and crops its images."""

import re
from collections.abc import Sequence

import numpy as np

from cxr_jax.base.messages import InputError, warn
from cxr_jax.data.datasets import chexpert
from cxr_jax.data.study import Box, Study
from cxr_jax.data.xray.pixels import RAD_DINO, CentreCrop, Preparation
from cxr_jax.data.xray.reader import read_xray
from cxr_jax.encoders.weights import RAD_DINO_WEIGHTS
from cxr_jax.experiment import Setup

_MIMIC = "MIMIC-CXR's training split"
# By their images' paths, which a user's own table of such a dataset keeps too.
_SEEN = {
    "all of ChestX-ray14": re.compile(r"/\d{8}_\d{3}\.\w+$"),
    "CheXpert": chexpert.PLACE,
    _MIMIC: re.compile(r"/p\d{8}/s\d{8}/"),
}


def warn_if_seen(setup: Setup, studies: Sequence[Study]) -> None:
    """Warns if the encoder was pretrained on studies that are to be tested."""
    encoder = setup.config.encoder
    if RAD_DINO_WEIGHTS in encoder.weights or encoder.preparation == RAD_DINO:
        for dataset, pattern in _SEEN.items():
            risky = (s for s in studies if not (dataset == _MIMIC and s.split == "test"))
            if any(pattern.search(path.as_posix()) for s in risky for path in s.images[:1]):
                warn(f"RAD-DINO was pretrained on {dataset}, so these images may not be new to it")


def visible_boxes(study: Study, preparation: Preparation) -> dict[str, tuple[Box, ...]]:
    """Returns the boxes as shares of what the encoder sees. A box outside that is left out."""
    if not (study.boxes and isinstance(preparation, CentreCrop)):
        return dict(study.boxes)
    try:
        height, width = read_xray(study.images[0]).shape
    except InputError:  # preparation has already warned of it
        return {}
    start, end = np.reshape(preparation.window(height, width), (2, 2)) / (width, height)

    def moved(box: Box) -> Box:
        corners = (np.reshape(box, (2, 2)) - start) / (end - start)
        return Box(*corners.clip(0, 1).ravel().tolist())

    return {
        name: tuple(b for b in map(moved, boxes) if b.left < b.right and b.top < b.bottom)
        for name, boxes in study.boxes.items()
    }
