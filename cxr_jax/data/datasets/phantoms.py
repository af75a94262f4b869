"""Serves drawn phantoms as a dataset, saved as PNGs so that they are read as real images are."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import atomic, cache_dir, fingerprint
from cxr_jax.data.datasets.dataset import Dataset, Record, Source
from cxr_jax.data.datasets.phantom_drawing import Phantom, draw_phantom, draw_visits, phantom_id

MAX_PHANTOMS = 100_000


def read(where: Source) -> Iterator[Record]:
    """Draws and lists the phantoms."""
    count = where.phantoms
    if not 0 < count <= MAX_PHANTOMS:
        raise InputError(f"data.phantoms is {count}. The number must be 1 to {MAX_PHANTOMS:,}.")
    folder = cache_dir("phantoms")
    for index, phantom in enumerate(_draw(count, where.visits)):
        name, visit = phantom_id(index), index % where.visits
        pixels = np.round(phantom.image * 255).astype(np.uint8)
        # Named by content, so a changed drawing never meets an old file.
        path = folder / f"{name}-{fingerprint(pixels.tobytes().hex())}.png"
        if not path.exists():
            with atomic(path) as partial:
                Image.fromarray(pixels).save(partial, "PNG")
        yield Record(
            id=name,
            patient=phantom_id(index - visit),
            images={path: "PA"},
            report=phantom.report,
            labels=phantom.labels,
            order=(visit,),
        )


def _draw(count: int, visits: int) -> Iterator[Phantom]:
    if visits == 1:
        yield from map(draw_phantom, range(count))
    else:
        for first in range(0, count, visits):
            yield from draw_visits(first, min(visits, count - first))


DATASET = Dataset(name="phantoms", records=read, licence="Apache-2.0, as the code", synthetic=True)
