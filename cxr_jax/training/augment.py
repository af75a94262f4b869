"""Varies the training images, as `data.augment` asks.

A recipe is a JAX function from one square image, with values from 0 to 1, and a random key to
another such image. Boxes and calibration only ever meet the images as they are.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float, PRNGKeyArray, UInt8, UInt32

from cxr_jax.base import plugins
from cxr_jax.base.messages import InputError
from cxr_jax.encoders.family import Activations
from cxr_jax.encoders.trunk import StudyTrunk
from cxr_jax.experiment import Experiment
from cxr_jax.pipeline.part import Part
from cxr_jax.pipeline.store import PIXELS, FeatureStore
from cxr_jax.training.batches import Stream

Image = Float[Array, "size size"]
Pixels = UInt8[Array, "size size"]
Recipe = Callable[[Image, PRNGKeyArray], Image]

# A tighter crop could cut off an apex or a costophrenic angle, and with it the labelled finding.
SMALLEST_CROP = 0.88  # of the image's side
DEGREES, BRIGHTNESS, CONTRAST = 7.0, 0.1, 0.2  # each at most, in either direction

_RECIPES: dict[str, Recipe] = {}


def register(name: str) -> Callable[[Recipe], Recipe]:
    """Makes a recipe a value of `data.augment`."""

    def add(recipe: Recipe) -> Recipe:
        _RECIPES[name] = recipe
        return recipe

    return add


def get_recipe(name: str) -> Recipe:
    plugins.load_installed()
    if name not in _RECIPES:
        raise InputError(
            f"data.augment is {name!r}; choose {' or '.join(_RECIPES)}, or leave it empty. "
            f"{plugins.ADVICE}."
        )
    return _RECIPES[name]


@register("standard")
def standard(image: Image, key: PRNGKeyArray) -> Image:
    """Crops, rotates, and changes brightness and contrast. It never mirrors: reports name sides."""
    zoom, down, across, turn, brightness, contrast = jax.random.uniform(key, (6,), minval=-1)
    side, angle = 1 - (1 - SMALLEST_CROP) * jnp.abs(zoom), jnp.radians(DEGREES * turn)
    middle = (len(image) - 1) / 2
    y, x = side * (np.indices(image.shape, np.float32) - middle)
    rows = middle * (1 + (1 - side) * down) + jnp.cos(angle) * y - jnp.sin(angle) * x
    columns = middle * (1 + (1 - side) * across) + jnp.sin(angle) * y + jnp.cos(angle) * x
    image = map_coordinates(image, [rows, columns], order=1, mode="nearest")
    return (image - 0.5) * (1 + CONTRAST * contrast) + 0.5 + BRIGHTNESS * brightness


@functools.partial(jax.jit, static_argnums=0)
@functools.partial(jnp.vectorize, excluded={0}, signature="(n,n),(),()->(n,n)")
def vary(
    recipe: Recipe, pixels: Pixels, seed: UInt32[Array, ""], picture: UInt32[Array, ""]
) -> Pixels:
    image = recipe(pixels / 255, jax.random.fold_in(jax.random.key(seed), picture))
    return jnp.rint(255 * image.clip(0, 1)).astype(jnp.uint8)


def training_stream(experiment: Experiment, part: Part) -> Stream:
    """Returns the part's cached features or, with a recipe, those of its varied pixels."""
    if not experiment.config.data.augment:
        return lambda plan, rng: part.stream(plan)
    from cxr_jax.pipeline.stream import read_features  # it needs TensorFlow

    recipe = get_recipe(experiment.config.data.augment)
    store = FeatureStore.of_pixels(experiment.preparation.size)
    encode = StudyTrunk(experiment.encoder, experiment.dtype)

    def read(
        seed: np.uint32, keys: Sequence[str], shape: tuple[int, int]
    ) -> Iterator[tuple[Activations, ...]]:
        # A picture's change follows from the epoch and its own key, wherever it lies in a batch.
        pictures = np.array([int(key[:8], 16) for key in keys], np.uint32).reshape(-1, *shape)
        for own, [batch] in zip(pictures, read_features([store], keys, shape), strict=True):
            is_new = np.diff(own, prepend=-1) != 0  # an empty slot repeats the view before it
            yield encode(np.asarray(vary(recipe, batch[PIXELS], seed, own)), is_new).features

    return lambda plan, rng: dataclasses.replace(
        part, read=functools.partial(read, rng.integers(2**32, dtype=np.uint32))
    ).stream(plan)
