"""Builds the model before its first step, with the statistics of its features."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from cxr_jax.base import devices
from cxr_jax.encoders.images import Images
from cxr_jax.models.attention import masked_mean
from cxr_jax.models.backbone import Backbone, Variables
from cxr_jax.models.captioner import Captioner
from cxr_jax.pipeline.part import Part

STATISTICS_STUDIES = 1024


def initial_variables(model: Backbone, train: Part, seed: int) -> Variables:
    """Returns random parameters, pretrained ones where there are any, and the statistics."""
    variables = jax.device_get(jax.jit(model.fresh_variables)(jax.random.key(seed)))
    variables = model.pretrained(variables)
    params, constants = variables["params"], variables["constants"]
    if isinstance(model, Captioner):
        params["decoder"] = model.decoder.pretrained(params["decoder"])
    statistics = _statistics(model, variables, train.sample(STATISTICS_STUDIES))
    return {"params": params, "constants": constants | statistics}


def _statistics(model: Backbone, variables: Variables, studies: Part) -> PyTree:
    def moments(variables: Variables, images: Images) -> Array:
        regions, mask, vector = model.run(variables, "describe", images)
        return jnp.concatenate([*(masked_mean(regions**n, mask) for n in (1, 2)), vector], axis=1)

    local, channels = devices.local_devices(), len(variables["constants"]["regions"]["mean"])
    measure, placed = local.split_rows(moments), local.replicate(variables)
    rows = studies.map(lambda images: measure(placed, images), 32, "Measuring features")
    mean, square, vectors = np.split(rows.astype(np.float64), [channels, 2 * channels], axis=1)
    return {
        "regions": _standardizer(mean.mean(0), square.mean(0) - mean.mean(0) ** 2),
        "vector": _standardizer(vectors.mean(0), vectors.var(0)),
    }


def _standardizer(mean: np.ndarray, variance: np.ndarray) -> dict[str, np.ndarray]:
    # The floor keeps a channel that is nearly dead in training from exploding on another image.
    scale = (variance.clip(0) + 0.05 * variance.mean() + 1e-8) ** -0.5
    return {"mean": mean.astype(np.float32), "scale": scale.astype(np.float32)}
