"""Trains and decodes a tiny `lm` on four CPU devices, plainly and as a large one is."""

import json

import jax
import numpy as np

from cxr_jax.base import devices
from cxr_jax.config import load_config, override
from cxr_jax.encoders.images import Images
from cxr_jax.experiment import Experiment, pick
from cxr_jax.findings.names import GROUPS
from cxr_jax.models.weights import Weights
from cxr_jax.text.vocabulary import EOS, SPECIALS, Vocabulary
from cxr_jax.training.batches import Batch
from cxr_jax.training.step import Stepper, Training, no_totals


def run(large):
    flags = {"model.shard": large, "model.remat": large, "train.accumulate": 1 + large}
    flags |= {"model.dropout": 0, "model.max_tokens": 6, "train.batch_size": 8}
    config = override(load_config("demo:lm")[0], {key: str(x) for key, x in flags.items()})
    words = Vocabulary([*SPECIALS, "heart", "lung", "clear", "large"])
    experiment = Experiment(config, finding_names=GROUPS, vocabulary=words)
    rng, four, model = np.random.default_rng(0), devices.all_devices(), experiment.captioner
    grid = rng.random((8, 1, *experiment.encoder.parts[0].feature_shapes["grid"]), np.float32)
    images, findings = Images(({"grid": grid},), np.ones((8, 1), bool)), np.eye(8, 11, dtype="f")
    tokens = rng.integers(4, 8, (8, 5), np.int32)
    tokens[:4, 1] = tokens[:, -1] = EOS  # so that some devices' texts end before the others'
    batch = four.shard(Batch(images, findings, tokens, np.arange(8)))
    stepper = Stepper(model, pick(Training, config.train), 100, 5.0, experiment.frozen(four))
    state = jax.device_get(
        jax.jit(lambda: stepper.init(model.fresh_variables(jax.random.key(0))))()
    )
    state, totals, key = four.replicate((state, no_totals(), jax.random.PRNGKey(0)))
    for _ in range(20):
        state, totals = stepper.train(state, totals, batch, key)
    variables = experiment.placed(Weights(state.variables)).variables
    frozen = jax.tree.leaves(variables["frozen"])
    held = [sum(x.addressable_shards[n].data.size for x in frozen) for n in range(4)]
    return {
        "totals": [float(x) for x in totals.values()],
        "texts": experiment.generator.likeliest(variables, images, findings).tolist(),
        "shares": [size / sum(x.size for x in frozen) for size in held],
    }


if __name__ == "__main__":
    print(json.dumps([run(False), run(True)]))
