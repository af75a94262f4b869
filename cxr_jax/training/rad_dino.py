"""What follows from RAD-DINO: it has seen the public datasets, and its images are cropped."""

import re
from collections.abc import Sequence

import numpy as np

from cxr_jax.base.console import warn
from cxr_jax.base.errors import InputError
from cxr_jax.data.datasets import chexpert
from cxr_jax.data.study import Box, Study
from cxr_jax.data.xray.pixels import RAD_DINO, CentreCrop, Preparation
from cxr_jax.data.xray.reader import read_xray
from cxr_jax.encoders.weights import RAD_DINO_WEIGHTS
from cxr_jax.experiment import Setup

# By their images' paths, which a user's own table of such a dataset keeps too.
_SEEN = {
    "all of ChestX-ray14": re.compile(r"/\d{8}_\d{3}\.\w+$"),
    "CheXpert": chexpert.PLACE,
    "most of MIMIC-CXR": re.compile(r"/p\d{8}/s\d{8}/"),
}


def warn_if_seen(setup: Setup, studies: Sequence[Study]) -> None:
    encoder = setup.config.encoder
    if RAD_DINO_WEIGHTS in encoder.weights or encoder.preparation == RAD_DINO:
        paths = [path.as_posix() for study in studies for path in study.images[:1]]
        for dataset, pattern in _SEEN.items():
            if any(map(pattern.search, paths)):
                warn(f"RAD-DINO was pretrained on {dataset}, so these images may not be new to it")


def visible_boxes(study: Study, preparation: Preparation) -> dict[str, tuple[Box, ...]]:
    """As shares of what the encoder sees of the first image. A box outside that is left out."""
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
