"""Random features whose truth is known, as the classifier takes them."""

import jax
import jax.numpy as jnp
import numpy as np

from cxr_jax.models.classifier.examples import Examples
from cxr_jax.models.classifier.fitting import fit_classifier

CELLS, CHANNELS = 16, 8
LATERAL_CHANNEL, BEDSIDE_CHANNEL = 0, 7


def noise(studies, views=1, seed=0):
    return np.random.default_rng(seed).standard_normal(
        (studies, views, CELLS, CHANNELS), np.float32
    )


def draw(studies, *prevalences, seed=0):
    return np.random.default_rng(seed + 100).random((studies, len(prevalences))) < prevalences


def examples(cells, labels, positions="", name="p", enlarged=False, **more):
    return Examples(
        labels=np.float32(labels),
        patients=[f"{name}{row}" for row in range(len(cells))],
        views=np.ones(cells.shape[:2], bool),
        positions=np.broadcast_to(positions, cells.shape[:2]),
        cells=CELLS,
        enlarged=np.broadcast_to(enlarged, len(cells)),
        read=lambda rows, pooling: pooling @ cells[rows],
        **more,
    )


def fit(sources, first=None, names=None):
    """Unless they are named, the findings are a user's own, which are acute."""
    names = names or [f"own_{index}" for index in range(sources[0].labels.shape[1])]
    return fit_classifier(sources, names, first)


def classify(classifier, cells, views=True):
    views = jnp.broadcast_to(jnp.array(views, bool), cells.shape[:2])
    return jax.device_get(jax.jit(type(classifier).__call__)(classifier, cells, views)[0])
