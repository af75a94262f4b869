"""Phantoms to try on a model that was trained on phantoms."""

import io
import itertools

import numpy as np
from PIL import Image

from cxr_jax.data.datasets.phantom_drawing import draw_phantom, phantom_id
from cxr_jax.data.datasets.phantoms import MAX_PHANTOMS
from cxr_jax.inference.app.uploads import UploadedFile

KINDS = 8  # each of three findings is drawn or not


def unseen_phantoms() -> dict[str, UploadedFile]:
    """PNG files that no run has trained on, by what is drawn in each."""
    found: dict[str, UploadedFile] = {}
    indices = itertools.count(MAX_PHANTOMS)
    while len(found) < KINDS:
        index = next(indices)
        phantom, file = draw_phantom(index), io.BytesIO()
        Image.fromarray(np.rint(phantom.image * 255).astype(np.uint8)).save(file, "PNG")
        drawn = ", ".join(label for label, present in phantom.labels.items() if present) or "normal"
        name = f"{phantom_id(index)}.png"
        found.setdefault(drawn, UploadedFile(name=name, content=file.getvalue()))
    return dict(sorted(found.items(), key=lambda item: (item[0] != "normal", len(item[0]))))
