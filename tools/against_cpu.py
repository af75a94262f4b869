"""Measures for `gpu_check.py` how far the default device's results are from the CPU's float32.

Inputs are random, as are all weights but the built-in model's. Decoders have their demo sizes.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from cxr_jax.base import devices
from cxr_jax.config import load_config, override
from cxr_jax.decoding.generator import start
from cxr_jax.encoders.families import families
from cxr_jax.encoders.images import Images
from cxr_jax.experiment import Experiment, pick
from cxr_jax.findings.names import GROUPS
from cxr_jax.models.classifier import attention
from cxr_jax.models.classifier.classifier import Calibration, Classifier
from cxr_jax.models.classifier.clearing import Clearing
from cxr_jax.models.classifier.examples import pooling
from cxr_jax.models.classifier.locator import Locator
from cxr_jax.models.classifier.ridge import FOLDS
from cxr_jax.models.classifier.views import CASES, KINDS, ViewTests
from cxr_jax.models.weights import Weights
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.hub import BUILTIN, local_folder
from cxr_jax.store.model_file import read_weights
from cxr_jax.text.vocabulary import EOS, SPECIALS, Vocabulary
from cxr_jax.training import augment
from cxr_jax.training.batches import Batch, Feed, Labelled
from cxr_jax.training.step import Stepper, Training
from cxr_jax.training.tuning import HEAD, LabelStepper

TOLERANCES = {"float32": 1e-3, "bfloat16": 0.1}  # of the difference's norm, over the CPU's
WORDS = Vocabulary([*SPECIALS, *".abcdefghijklmnopqrst"])  # which any tokenizer has too
ROWS, LENGTH = 4, 12
# As a large model needs it. The weights are spread over all of the machine's devices.
SHARDED = {"model.shard": "True", "model.remat": "True", "data.context": "indication,prior"}


def on_cpu(function, *arguments):
    return jax.jit(function)(*jax.device_put(jax.device_get(arguments), jax.devices("cpu")[0]))


def distance(ours, theirs) -> float:
    """Returns the norm of the difference of two trees, over that of the second."""
    ours, theirs = (
        np.concatenate([np.asarray(x, np.float32).ravel() for x in jax.tree.leaves(tree)])
        for tree in (ours, theirs)
    )
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


def check_encoder(name: str) -> dict[str, float]:
    family = families()[name](weights="random", image_size=64)
    params = family.load_params()
    pixels = np.random.default_rng(0).integers(256, size=(2, 64, 64), dtype=np.uint8)
    fast = functools.partial(family.trunk, fast=True)
    expected = on_cpu(fast, family.fast_params(params), pixels)
    trunk = jax.jit(devices.without_tf32(family.trunk))
    return {
        precision: distance(trunk(devices.cast(params, dtype), pixels), expected)
        for precision, dtype in devices.PRECISIONS.items()
    }


def make_trial(system: str, settings: dict[str, str]) -> tuple[Experiment, Batch]:
    config = override(load_config(f"demo:{system}")[0], settings)
    experiment = Experiment(config, finding_names=GROUPS, vocabulary=WORDS)
    rng, [part] = np.random.default_rng(0), experiment.encoder.parts
    shapes = part.feature_shapes.items()
    features = {name: rng.random((ROWS, 2, *shape)).astype(np.float16) for name, shape in shapes}
    images = Images((features,), np.arange(2) <= np.arange(ROWS)[:, None] % 2)
    tokens = rng.integers(len(SPECIALS), len(WORDS), (ROWS, LENGTH), np.int32)
    tokens[:, -1] = EOS
    return experiment, Batch(
        images=experiment.with_context(images, ["cough"] * ROWS, ["clear lungs"] * ROWS, images),
        findings=np.float32(rng.random((ROWS, len(GROUPS))) < 0.3),
        tokens=tokens,
        index=np.arange(ROWS),
    )


def outputs(experiment: Experiment, fast: bool, variables, batch: Batch):
    """Returns what training and a search need: the gradient, and the logits word by word."""
    model = experiment.captioner.clone(decoder=experiment.captioner.decoder.clone(fast=fast))
    stepper = Stepper(model, pick(Training, experiment.config.train), 1, float(LENGTH))

    def loss(params):
        return stepper.loss(model, variables | {"params": params}, batch, jax.random.key(0))[0]

    step, state = start(model, variables, batch.images, batch.findings, LENGTH)
    inputs = batch.tokens.T, np.arange(LENGTH)
    logits = jax.lax.scan(lambda state, x: step(state, *x), state, inputs)[1]
    return jax.grad(loss)(variables["params"]), logits


def check_system(name: str) -> dict[str, float]:
    settings, local, found = SHARDED if name == "lm" else {}, devices.local_devices(), {}
    experiment, batch = make_trial(name, settings | {"precision": "float32"})
    variables = jax.device_get(on_cpu(experiment.captioner.fresh_variables, jax.random.key(0)))
    fast = functools.partial(outputs, experiment, True)
    expected = on_cpu(fast, variables | experiment.frozen(local), batch)
    for precision in devices.PRECISIONS:
        experiment, _ = make_trial(name, settings | {"precision": precision})
        plain = jax.jit(devices.without_tf32(functools.partial(outputs, experiment, False)))
        results = plain(variables | experiment.frozen(local), batch)
        found[precision] = float(np.max(list(map(distance, results, expected))))
    return found


def random_classifier(cells: int, channels: int) -> Weights:
    """Returns a classifier with two linear heads, an attention head and a locator."""
    rng, zones, findings = np.random.default_rng(0), len(pooling(cells)), len(GROUPS)

    def draw(*shape: int) -> np.ndarray:
        return 0.1 * rng.standard_normal(shape, np.float32)

    slope, table = draw(len(CASES), findings, len(KINDS), 3), 0.5 + draw(len(CASES), findings)
    head = attention.Attention(
        hidden=draw(1, channels, FOLDS, attention.WIDTH),
        position=draw(1, cells, FOLDS, attention.WIDTH),
        readout=draw(1, FOLDS, attention.WIDTH, 2, findings),
        bias=draw(1, FOLDS, findings),
    )
    classifier = Classifier(
        ViewTests(draw(2, zones, channels), draw(2)),
        draw(2, zones, channels, findings),
        draw(2, cells, findings),
        Calibration(slope, *[table] * (len(Calibration._fields) - 1)),
        Clearing.without_limits(GROUPS),
        head,
    )
    locator = Locator(draw(channels, findings), draw(cells, findings), *1 + draw(4, findings))
    return Weights({}, classifier, locator)


def classifier_outputs(weights: Weights, cells, batch: Batch):
    """Returns the probabilities, both kinds of map, and the attention head's gradient."""
    seen = weights.examine(cells, batch.images.views)
    head = jax.tree.map(lambda x: x[0], weights.classifier.attention)
    examples = cells[:, 0], batch.findings, 0 * batch.findings, batch.index % FOLDS
    gradient = jax.grad(attention.loss)(head, examples, batch.index[0])
    return seen.output.probability, seen.shares, seen.places, gradient


def check_classifier() -> dict[str, float]:
    """Checks the classifier, which always computes in float32."""
    cells = np.random.default_rng(0).standard_normal((ROWS, 2, 64, 384), np.float32)
    inputs = random_classifier(*cells.shape[2:]), cells, make_trial("grounded", {})[1]
    results = jax.jit(devices.without_tf32(classifier_outputs))(*inputs)
    expected = on_cpu(classifier_outputs, *inputs)
    return {"float32": float(np.max(list(map(distance, results, expected))))}


def check_builtin() -> dict[str, float]:
    """Checks the built-in classifier and locator. Their encoder would need a download."""
    folder = RunFolder(local_folder(BUILTIN))
    experiment = folder.experiment({"encoder.weights": "random"}, ["encoder.weights"])
    weights = read_weights(folder.model_file, experiment)
    shape = weights.classifier.baseline.shape[1], weights.classifier.kernel.shape[2]
    cells = np.random.default_rng(0).standard_normal((ROWS, 1, *shape), np.float32)

    def outputs(weights: Weights, cells):
        seen = weights.examine(cells, jnp.ones((ROWS, 1), bool))
        # `seen.places` is empty for cells that pass for a lateral view.
        return seen.output.probability, seen.shares, weights.locator(cells)

    results = jax.jit(devices.without_tf32(outputs))(weights, cells)
    return {"float32": float(np.max(list(map(distance, results, on_cpu(outputs, weights, cells)))))}


def tuning_gradient(experiment: Experiment, variables, pixels):
    """Returns the gradient of a step that tunes the encoder on labels, from augmented pixels."""
    [part], labels = experiment.encoder.parts, np.float32(np.eye(ROWS, len(GROUPS)))
    varied = augment.vary(augment.standard, pixels, np.uint32(0), np.arange(ROWS, dtype=np.uint32))
    features = part.trunk(devices.cast(part.load_params(), experiment.dtype), varied)
    images = Images(({k: x[:, None] for k, x in features.items()},), np.ones((ROWS, 1), bool))
    examples = Labelled(labels, 0 * labels)
    stepper = LabelStepper(experiment, Feed(examples, lambda *_: iter(()), ROWS), {})
    batch, key = examples.batch(images, np.arange(ROWS), 0), jax.random.key(0)

    def loss(params):
        return stepper.loss(stepper.model, variables | {"params": params}, batch, key)[0]

    return jax.grad(loss)(variables["params"])


def make_tuning_trial(precision: str):
    """Returns the function and the arguments that give `tuning_gradient` for a small DINOv2."""
    settings = {"encoder.name": "dinov2", "encoder.finetune_blocks": "1", "precision": precision}
    experiment, _ = make_trial("grounded", settings | {"encoder.weights": "random"})
    (cells, channels), size = experiment.cells_shape, experiment.preparation.size
    variables = jax.device_get(on_cpu(experiment.backbone.fresh_variables, jax.random.key(0)))
    variables["params"][HEAD] = np.zeros((channels, len(GROUPS)), np.float32)
    variables["classifier"] = random_classifier(cells, channels).classifier
    pixels = np.random.default_rng(0).integers(256, size=(ROWS, size, size), dtype=np.uint8)
    return functools.partial(tuning_gradient, experiment), variables, pixels


def check_tuning() -> dict[str, float]:
    expected, found = on_cpu(*make_tuning_trial("float32")), {}
    for precision in devices.PRECISIONS:
        gradient, *inputs = make_tuning_trial(precision)
        found[precision] = distance(jax.jit(devices.without_tf32(gradient))(*inputs), expected)
    return found
