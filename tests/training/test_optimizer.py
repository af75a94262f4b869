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
from cxr_jax.models.backbone import Captioner
from cxr_jax.models.decoders.attention_lstm import AttentionLSTM
from cxr_jax.training.batches import Batch
from cxr_jax.training.step import Stepper, Training, _rate, no_totals


def test_a_cosine_warms_up_falls_to_nothing_and_leaves_self_critical_epochs_their_rate():
    changes = {"train.schedule": "cosine", "train.epochs": "2", "train.warmup_steps": "3"}
    settings = pick(Training, override(load_config("demo")[0], changes).train)
    rates = [
        float(_rate(settings, 500, jnp.array(step))) / settings.learning_rate
        for step in (0, 3, 500, 999, 1000)
    ]
    assert rates == pytest.approx([0.25, 1, 0.5, 0, 0.1], abs=1e-4)


@pytest.mark.parametrize("scale", [0.0, 0.5])
def test_the_encoder_learns_at_its_share_of_the_rate_and_at_zero_takes_no_gradient(scale):
    encoder = Small(weights="random", image_size=16, finetune_blocks=1)
    decoder = AttentionLSTM(words=WORDS, num_findings=FINDINGS, width=8, attention_width=8)
    model = Captioner(decoder=decoder, encoder=(encoder,))
    settings = {field.name: field.type() for field in dataclasses.fields(Training)}
    settings |= {"epochs": 1, "batch_size": 2, "learning_rate": 0.1, "select": "val_loss"}
    settings |= {
        "clip_norm": 5.0,
        "weight_decay": 0.1,
        "accumulate": 1,
        "encoder_rate_scale": scale,
    }
    stepper = Stepper(model, Training(**settings), 1, 6.0)
    grid = np.random.default_rng(0).random((2, 1, *encoder.feature_shapes["grid"]), np.float32)
    images = Images(({"grid": grid},), np.ones((2, 1), bool))
    batch = Batch(
        index=np.arange(2), images=images, tokens=TOKENS, findings=jnp.zeros((2, FINDINGS))
    )
    old = stepper.init(jax.jit(model.fresh_variables)(jax.random.key(0)))
    new, _ = jax.jit(stepper.train_step)(old, no_totals(), batch, jax.random.key(0), {})

    moment = optax.tree.get(new.moments, "mu")
    assert (optax.tree.norm(moment["tail"]) > 0) == (scale > 0)
    # Adam's first step is as large as its rate, and the matrices also decay.
    changes = optax.tree.sub(new.params, old.params)
    for name, rate in ("tail", 0.1 * scale), ("decoder", 0.1):
        largest = max(np.abs(x).max() for x in jax.tree.leaves(changes[name]))
        assert 0.99 * rate <= largest <= 1.5 * rate
