"""The model before its first step: fresh parameters, and what is measured on the data."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from cxr_jax import parallel
from cxr_jax.data.pipeline import Part
from cxr_jax.experiment import Experiment
from cxr_jax.models.attention import masked_mean
from cxr_jax.models.captioner import Captioner, Images, Variables
from cxr_jax.models.classifier import Classifier, fit_head
from cxr_jax.models.encoder import Encoder

STATISTICS_STUDIES = 1024
CLASSIFIER_STUDIES = 30_000  # their vectors are held in memory: 1.7 GB


def initial_variables(model: Captioner, encoder: Encoder, train: Part, seed: int) -> Variables:
    """Random parameters, pretrained ones where there are any, and the features' statistics."""
    images = next(train.stream(np.zeros((1, 1), int)))
    findings, tokens = (
        np.zeros((1, model.decoder.num_findings), np.float32),
        np.ones((1, 2), np.int32),
    )
    init = jax.jit(model.clone(dtype=np.float32).init)
    params = jax.device_get(init(jax.random.key(seed), images, findings, tokens)["params"])
    params["decoder"] = model.decoder.pretrained(params["decoder"])
    if encoder.tail:
        params["tail"] = encoder.tail.own(encoder.load_params())
    return {
        "params": params,
        "constants": _statistics(model, params, train.sample(STATISTICS_STUDIES)),
    }


def _statistics(model: Captioner, params: PyTree, studies: Part) -> PyTree:
    def moments(variables: Variables, images: Images) -> Array:
        raw = model.run(variables, "describe", images)
        regions = (masked_mean(raw["regions"] ** n, raw["mask"]) for n in (1, 2))
        return jnp.concatenate([*regions, raw["vector"]], axis=1)

    measure = parallel.local_devices().split_rows(moments)
    rows = studies.map(lambda images: measure({"params": params}, images), 32, "Measuring features")
    channels = model.tail.blocks[-1][-1] if model.tail else studies.store.shapes["grid"][-1]
    mean, square, vectors = np.split(rows.astype(np.float64), [channels, 2 * channels], axis=1)
    return {
        "regions": _standardizer(mean.mean(0), square.mean(0) - mean.mean(0) ** 2),
        "vector": _standardizer(vectors.mean(0), vectors.var(0)),
    }


def fit_classifier(
    experiment: Experiment, variables: Variables, train: Part, val: Part
) -> dict[str, np.ndarray]:
    model, devices = experiment.model, parallel.local_devices()

    def vectors(variables: Variables, images: Images) -> Array:
        """Of the whole study, then of each view alone. A study's only view fills every slot."""
        views = images["views"]
        masks = [
            views,
            *(jnp.broadcast_to(row, views.shape) for row in np.eye(views.shape[1], dtype=bool)),
        ]
        each = [model.run(variables, "image_vector", {**images, "views": m}) for m in masks]
        return jnp.stack(each, axis=1)

    describe, variables = devices.split_rows(vectors), devices.replicate(variables)
    whole, single = [], []
    for part in train.sample(CLASSIFIER_STUDIES), val.sample(CLASSIFIER_STUDIES):
        x = part.map(lambda images: describe(variables, images), 64, "Fitting the classifier")
        truth = experiment.scorer(part.studies).truth
        y = np.array(
            [[name in found for name in experiment.finding_names] for found in truth], np.float32
        )
        whole.append((np.ascontiguousarray(x[:, 0]), y))
        single.append((x[:, 1:].reshape(-1, x.shape[-1]), y.repeat(part.slots, axis=0)))
    heads = zip(Classifier._fields, fit_head(*whole), fit_head(*single), strict=True)
    return {name: np.stack(both) for name, *both in heads}


def _standardizer(mean: np.ndarray, variance: np.ndarray) -> dict[str, np.ndarray]:
    # The floor keeps a channel that is nearly dead in training from exploding on another image.
    scale = (variance.clip(0) + 0.05 * variance.mean() + 1e-8) ** -0.5
    return {"mean": mean.astype(np.float32), "scale": scale.astype(np.float32)}
