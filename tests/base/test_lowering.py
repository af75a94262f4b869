"""Every program lowers for CUDA, in the form and the precision that a GPU takes. Nothing runs."""

import dataclasses
import functools
from unittest import mock

import jax
import jax.extend
import numpy as np
import pytest

from cxr_jax.base import devices
from cxr_jax.encoders.families import families
from cxr_jax.experiment import pick
from cxr_jax.models.decoders import systems
from cxr_jax.training.self_critical import Critic, Reward
from cxr_jax.training.step import Stepper, Training, no_totals
from tools import against_cpu

KEY = np.zeros(2, np.uint32)
GUIDED_SAMPLES = {"decode.guidance": "0.5", "decode.samples": "4"}
# Systems that differ only in settings have the same programs.
DECODERS = {(recipe.decoder, recipe.generator): name for name, recipe in systems().items()}


def lower(function, *arguments):
    """Zeros in the shape of its results."""
    leaves, tree = jax.tree.flatten(arguments)  # `export` would fill them with what is no array
    flat = jax.jit(devices.without_tf32(lambda leaves: function(*tree.unflatten(leaves))))
    exported = jax.export.export(flat, platforms=["cuda"])(leaves)
    return exported.out_tree.unflatten([np.zeros(x.shape, x.dtype) for x in exported.out_avals])


def zeros(function, *arguments):
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(function, *arguments))


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(
        devices.Devices, "split_rows", lambda _, function: functools.partial(lower, function)
    )


def prepare(system, **settings):
    experiment, batch = against_cpu.make_trial(system, {"precision": "bfloat16", **settings})
    assert not experiment.captioner.decoder.fast
    variables = zeros(experiment.captioner.fresh_variables, jax.random.key(0))
    return experiment, batch, variables, experiment.frozen(devices.local_devices())


def lower_training(experiment, batch, variables, frozen):
    stepper = Stepper(experiment.captioner, pick(Training, experiment.config.train), 1, 1.0)
    lower(stepper.train_step, zeros(stepper.init, variables), no_totals(), batch, KEY, frozen)
    return stepper


@pytest.mark.parametrize("system", DECODERS.values())
def test_a_system_trains_and_searches(system):
    """Greedy search is sampling's loop, with another choice of the word."""
    experiment, batch, variables, frozen = prepare(system, **GUIDED_SAMPLES)
    lower_training(experiment, batch, variables, frozen)
    generator = dataclasses.replace(experiment.generator, beam_size=2, guidance=0.0)
    generator.generate(variables | frozen, batch.images, generator.options)
    experiment.writers["benchmark"].sample(variables | frozen, batch.images, batch.findings)


@pytest.mark.parametrize(
    ("system", "settings"),
    [
        ("grounded", {"encoder.name": "dinov2", "encoder.finetune_blocks": "1"}),
        ("lm", against_cpu.SHARDED | {"data.context": "indication"}),
    ],
)
def test_the_other_ways_to_train_and_decode(system, settings):
    more = {"train.accumulate": "2", "train.image_dropout": "0.1", "decode.no_repeat_ngram": "3"}
    more |= GUIDED_SAMPLES | {"decode.emphasis": "2"}
    experiment, batch, variables, frozen = prepare(system, **settings | more)
    stepper = lower_training(experiment, batch, variables, frozen)
    lower(stepper.measure_step, variables, no_totals(), batch, frozen)
    reinforced = dataclasses.replace(batch, advantage=np.ones(len(batch.index), np.float32))
    lower_training(experiment, reinforced, variables, frozen)

    generator, inputs = experiment.generator, (variables | frozen, batch.images, batch.findings)
    assert generator.beam_size == 1 and generator.guidance
    generator.likeliest(*inputs)
    generator.attention(*inputs, [["a"]] * len(batch.index))
    experiment.writers["benchmark"].emphasize(*inputs[:2])
    critic = Critic(generator, mock.Mock(Reward), batch.index, 1, frozen)
    critic.explore((inputs[0], KEY), batch)


def test_labels_tune_the_encoder_from_pixels():
    lower(*against_cpu.make_tuning_trial("bfloat16"))


def test_the_classifier_and_the_locator():
    experiment, batch, variables, _ = prepare("grounded")
    weights = against_cpu.random_classifier(*experiment.cells_shape)._replace(variables=variables)
    assert experiment.examine(weights, batch.images).places is not None
    cells = zeros(experiment.cells, variables, batch.images)
    lower(against_cpu.classifier_outputs, weights, cells, batch)


@pytest.mark.parametrize("name", [name for name, x in families().items() if x.IN_JAX])
def test_an_encoder(name):
    family = families()[name](weights="random", image_size=32)

    def encode(tensors, pixels):
        return family.trunk(devices.cast(family.port(tensors), "bfloat16"), pixels)

    lower(encode, family.abstract_tensors(), np.zeros((2, 32, 32), np.uint8))


def test_what_cannot_lower_for_cuda_is_caught():
    only_on_a_cpu = jax.extend.core.Primitive("only_on_a_cpu")
    only_on_a_cpu.def_abstract_eval(lambda x: x)
    jax.interpreters.mlir.register_lowering(only_on_a_cpu, lambda _, x: [x], platform="cpu")
    assert jax.jit(only_on_a_cpu.bind)(1.0) == 1
    with pytest.raises(NotImplementedError, match="cuda"):
        lower(only_on_a_cpu.bind, 1.0)
