"""Guidance against a blind pass."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from decoder_kit import FINDINGS, small_decoder

from cxr_jax.decoding.generator import contrast, start
from cxr_jax.encoders.families.vgg import Small
from cxr_jax.encoders.images import Images
from cxr_jax.models.backbone import Captioner


def test_it_prefers_the_word_that_the_image_adds_if_that_is_plausible():
    seeing, blind = jnp.log(jnp.array([[[0.7, 0.299, 0.001]], [[0.9, 0.1, 1e-9]]]))
    assert contrast(seeing, blind, 0.1).argmax() == 0
    assert contrast(seeing, blind, 1.0).argmax() == 1


@pytest.mark.parametrize("name", ["grounded", "r2gen"])
def test_the_blind_pass_has_neither_the_image_nor_its_findings(name):
    encoder = Small(weights="random", image_size=16)
    model = Captioner(decoder=small_decoder(name)[0], encoder=(encoder,))
    grid = jax.random.uniform(jax.random.key(1), (2, 1, *encoder.feature_shapes["grid"]))
    told, views = jnp.eye(2, FINDINGS), jnp.ones((2, 1), bool)

    def second_logits(variables, findings, guidance=0.0, blind=None):
        images = Images(({"grid": grid},), views, blind=blind)
        step, state = start(model, variables, images, findings, 2, guidance)
        state, _ = step(state, jnp.array([1, 1]), jnp.array(0))
        return step(state, jnp.array([5, 5]), jnp.array(1))[1]

    @jax.jit
    def run(key):
        variables = model.fresh_variables(key)
        blind = second_logits(variables, told, blind=views[:, 0])
        return second_logits(variables, told), blind, second_logits(variables, told, 2.0)

    seeing, blind, guided = run(jax.random.key(0, impl="unsafe_rbg"))
    np.testing.assert_allclose(blind[0], blind[1], atol=1e-6)
    assert np.abs(seeing - blind).max() > 1e-3
    np.testing.assert_allclose(guided, contrast(seeing, blind, 2.0), rtol=1e-4, atol=1e-4)
