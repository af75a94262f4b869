"""Training from pixels, and LoRA adapters."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from encoder_kit import assert_close

from cxr_jax.base.messages import InputError
from cxr_jax.encoders.encoder import make_encoder
from cxr_jax.encoders.trunk import StudyTrunk, Trunk
from cxr_jax.models.backbone import Backbone, without_published

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 2, 16, 16), np.uint8)
VIEWS = np.array([[True, False], [True, True]])


def model(name="dinov2", dtype=jnp.float32, **settings):
    """Returns a backbone, its variables before training, and its input."""
    encoder = make_encoder(name, "random", image_size=16, **settings)
    backbone = Backbone(encoder=encoder.parts, dtype=dtype)
    variables = backbone.pretrained(jax.jit(backbone.fresh_variables)(jax.random.key(0)))
    return backbone, variables, StudyTrunk(encoder, np.float32)(PIXELS, VIEWS)


def cells(backbone, variables, images):
    return jax.jit(backbone.run, static_argnums=1)(variables, "cells", images)


def gradients(backbone, variables, images):
    def loss(params, images):
        return jnp.sin(backbone.run(variables | {"params": params}, "cells", images)).sum()

    return jax.jit(jax.grad(loss))(variables["params"], images)["tail"]


def test_studies_get_the_features_that_the_cache_would_hold():
    encoder = make_encoder("small", "random", image_size=16)
    cached = Trunk(encoder.parts[0], np.float32)(PIXELS[[0, 0, 1, 1], [0, 0, 0, 1]])["grid"]
    [ours] = StudyTrunk(encoder, np.float32)(PIXELS, VIEWS).features
    np.testing.assert_array_equal(ours["grid"].reshape(cached.shape), cached)


def test_tuning_every_block_reaches_the_embeddings():
    slopes = gradients(*model(finetune_blocks=1, layers="1"))
    assert np.any(slopes["patches"]["kernel"]) and np.any(slopes["positions"])


@pytest.mark.parametrize(("blocks", "adapted"), [(0, {"block0", "block1"}), (1, {"block1"})])
def test_only_the_adapters_are_trained_and_stored(blocks, adapted):
    backbone, variables, images = model(finetune_blocks=blocks, lora_rank=2, layers="2")
    slopes = gradients(backbone, variables, images)
    assert {name.split(".")[0] for name in slopes} == adapted and len(slopes) == 12 * len(adapted)
    assert all(np.any(x) for name, x in slopes.items() if name.endswith("lora_b"))
    stored = without_published(variables)
    assert stored["constants"].keys() == {"regions", "vector"}
    jax.tree.map(np.testing.assert_array_equal, backbone.with_published(stored), variables)


def test_an_adapter_starts_at_zero_and_adds_its_product_to_the_weight():
    backbone, variables, images = model(finetune_blocks=1, lora_rank=2)
    plain, merged, _ = model(finetune_blocks=1)
    assert_close(cells(backbone, variables, images), before := cells(plain, merged, images))

    adapters, rng = variables["params"]["tail"], np.random.default_rng(0)
    for name in backbone.encoder[0].ADAPTED:
        a, b = (f"block3.{name}.lora_{x}" for x in "ab")
        adapters[b] = rng.normal(0, 0.1, adapters[b].shape).astype(np.float32)
        merged["params"]["tail"]["block3"][name]["kernel"] += adapters[a] @ adapters[b]
    assert_close(cells(backbone, variables, images), after := cells(plain, merged, images))
    assert np.abs(after - before).max() > 0.1
    assert np.abs(cells(backbone.clone(dtype=jnp.bfloat16), variables, images) - after).max() < 0.2


def test_adapters_share_the_cache_of_their_trunk():
    [whole] = make_encoder("dinov2", "random", image_size=16, lora_rank=2).parts
    keys = [
        dataclasses.replace(whole, lora_rank=0, finetune_blocks=blocks).cache_key("float32")
        for blocks in (4, 0)
    ]
    assert whole.cache_key("float32") == keys[0] != keys[1]


def test_a_family_without_adapters_refuses_them():
    with pytest.raises(InputError, match="small takes no LoRA adapters"):
        make_encoder("small", "random", image_size=16, lora_rank=2)
