import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from decoder_kit import FINDINGS, TOKENS, WORDS

from cxr_jax.config import load_config, override
from cxr_jax.encoders.families.vgg import Small
from cxr_jax.encoders.images import Images
from cxr_jax.experiment import pick
from cxr_jax.models.captioner import Captioner
from cxr_jax.models.decoders.attention_lstm import AttentionLSTM
from cxr_jax.training.batches import Batch
from cxr_jax.training.optimizer import freeze, make_optimizer
from cxr_jax.training.step import Stepper, Training, _schedules, no_totals

PARAMS = {
    "tail": {"kernel": jnp.ones((2, 2))},
    "head": {"kernel": jnp.ones((2, 2)), "b": jnp.ones(2)},
}


def rate(value):
    return lambda step: value / (1 + step)


def descend(optimizer):
    params, state = PARAMS, optimizer.init(PARAMS)
    for size in 1.0, -7.0:
        updates, state = optimizer.update(optax.tree.scale(size, params), state, params)
        params = optax.apply_updates(params, updates)
    return params, dict(jax.tree.leaves_with_path(state))


def test_one_schedule_is_optaxs_adamw_with_the_state_that_checkpoints_hold():
    matrices = jax.tree.map(lambda x: x.ndim > 1, PARAMS)
    adamw = optax.adamw(rate(0.1), weight_decay=0.5, mask=matrices)
    ours = descend(make_optimizer({".*": rate(0.1)}, clip_norm=5.0, weight_decay=0.5))
    theirs = descend(optax.chain(optax.clip_by_global_norm(5), adamw))
    assert ours[1].keys() == theirs[1].keys()
    jax.tree.map(np.testing.assert_allclose, ours[0], theirs[0])


def test_the_first_pattern_that_matches_chooses_and_none_freezes_even_under_weight_decay():
    schedules = {"tail/.*": None, "head": None, ".*/b": rate(0.1), ".*": rate(0.2)}
    optimizer = make_optimizer(schedules, clip_norm=5.0, weight_decay=0.5)
    updates, _ = optimizer.update(PARAMS, optimizer.init(PARAMS), PARAMS)
    steps = [float(x.mean()) for x in jax.tree.leaves(updates)]
    assert steps == pytest.approx([-0.1, -0.2 * 1.5, 0], rel=1e-4)


def test_a_parameter_without_a_schedule_is_named():
    with pytest.raises(ValueError, match="tail/kernel"):
        freeze(PARAMS, {"head/.*": None})


def test_a_cosine_warms_up_falls_to_nothing_and_leaves_self_critical_epochs_their_rate():
    changes = {"train.schedule": "cosine", "train.epochs": "2", "train.warmup_steps": "3"}
    settings = pick(Training, override(load_config("demo")[0], changes).train)
    rate = _schedules(settings, steps_per_epoch=500)[".*"]
    rates = [
        float(rate(jnp.array(step))) / settings.learning_rate for step in (0, 3, 500, 999, 1000)
    ]
    assert rates == pytest.approx([0.25, 1, 0.5, 0, 0.1], abs=1e-4)


def test_an_encoder_rate_of_zero_freezes_the_tail_and_takes_no_gradient_of_it():
    encoder = Small(weights="random", image_size=16, finetune_blocks=1)
    decoder = AttentionLSTM(words=WORDS, num_findings=FINDINGS, width=8, attention_width=8)
    model = Captioner(decoder=decoder, encoder=(encoder,))
    settings = {field.name: field.type() for field in dataclasses.fields(Training)}
    settings |= {"epochs": 1, "batch_size": 2, "learning_rate": 0.1, "select": "val_loss"}
    settings |= {"clip_norm": 5.0, "weight_decay": 0.1, "accumulate": 1}
    stepper = Stepper(model, Training(**settings), 1, 6.0)
    grid = np.random.default_rng(0).random((2, 1, *encoder.feature_shapes["grid"]), np.float32)
    images = Images(({"grid": grid},), np.ones((2, 1), bool))
    batch = Batch(
        index=np.arange(2), images=images, tokens=TOKENS, findings=jnp.zeros((2, FINDINGS))
    )
    old = stepper.init(jax.jit(model.fresh_variables)(jax.random.key(0)))
    new, _ = jax.jit(stepper.train_step)(old, no_totals(), batch, jax.random.key(0), {})

    moment = optax.tree.get(new.moments, "mu")
    jax.tree.map(np.testing.assert_array_equal, new.params["tail"], old.params["tail"])
    assert optax.tree.norm(moment["tail"]) == 0 < optax.tree.norm(moment["decoder"])
    assert not np.allclose(new.params["decoder"]["v"], old.params["decoder"]["v"])
