"""The `torch` encoder gives what timm and `transformers` give for the same picture."""

import json

import numpy as np
import pytest
from encoder_kit import assert_close, features
from PIL import Image
from safetensors.numpy import load_file, save_file

from cxr_jax.base.messages import InputError
from cxr_jax.encoders.encoder import default_preparation, make_encoder, native_size
from cxr_jax.encoders.trunk import Trunk, image_trunk

VIT = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
VIT |= {"image_size": 32, "patch_size": 8}
SWIN = {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 4}
CONVNEXT = {"hidden_sizes": [4, 8], "depths": [1, 1], "num_stages": 2}
TEXT = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 8}
CLIP = {"vision_config": VIT, "text_config": TEXT}
CROP = {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}


@pytest.fixture
def film(xray):
    """Returns a picture that is not square, and that has every grey level."""
    pixels = xray(120)[0, :, :90].copy()
    pixels[0, :2] = 0, 255
    return pixels


def save(folder, kind="vit", config=VIT, preprocessor=None):
    import torch
    import transformers

    torch.manual_seed(0)
    auto = transformers.AutoModel if kind != "vit" else transformers.AutoModelForImageClassification
    model = auto.from_config(transformers.AutoConfig.for_model(kind, **config)).eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor or {"size": 32}))
    return getattr(model, "vision_model", model.base_model)


def encoder(folder, **settings):
    size = native_size("torch", str(folder))
    return make_encoder("torch", str(folder), **{"image_size": size, **settings})


def assert_as_theirs(folder, film, their_input, forward):
    """Checks the picture that the model sees, to within rounding, and then its features."""
    import torch

    ours = encoder(folder, final_pool=False)
    preparation = ours.preparation(default_preparation("torch", str(folder)), False)
    pixels = preparation.pixels(film / np.float32(255))
    black, white, whole = (
        their_input(Image.fromarray(x).convert("RGB")) for x in (0 * film, 0 * film + 255, film)
    )
    assert np.abs(((whole - black) / (white - black) * 255).numpy() - pixels).max() < 2.1
    with torch.inference_mode():
        theirs = forward(black + (white - black) * torch.tensor(pixels) / 255).numpy()
    grid = features(ours.parts[0], pixels[None])["grid"]
    assert_close(grid.reshape(theirs.shape), theirs)


@pytest.mark.torch
@pytest.mark.parametrize(
    ("kind", "config", "preprocessor", "cells"),
    [
        ("vit", VIT, {"size": 32}, lambda x: x[:, 1:]),
        ("swin", SWIN, {"size": 32, "image_std": [0.2, 0.3, 0.4]}, lambda x: x),
        ("convnext", CONVNEXT, {"size": 32, "crop_pct": 0.875}, lambda x: x.permute(0, 2, 3, 1)),
        ("clip", CLIP, CROP, lambda x: x[:, 1:]),
    ],
)
def test_a_model_of_transformers(tmp_path, film, kind, config, preprocessor, cells):
    from transformers import AutoImageProcessor

    model = save(tmp_path, kind, config, preprocessor)
    processor = AutoImageProcessor.from_pretrained(tmp_path)
    assert_as_theirs(
        tmp_path,
        film,
        lambda image: processor(image, return_tensors="pt")["pixel_values"],
        lambda x: cells(model(x).last_hidden_state),
    )


@pytest.mark.torch
@pytest.mark.parametrize(
    ("name", "cells"),
    [("test_resnet", lambda x: x.permute(0, 2, 3, 1)), ("test_vit", lambda x: x[:, 1:])],
)
def test_a_model_of_timm(tmp_path, film, name, cells):
    timm = pytest.importorskip("timm", reason="needs timm, of the `torch` extra")
    model = timm.create_model(name).eval()
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    assert_as_theirs(
        tmp_path,
        film,
        lambda image: prepare(image)[None],
        lambda x: cells(model.forward_features(x)),
    )


@pytest.mark.torch
def test_training_and_prediction_get_the_same_pooled_features(tmp_path, xray):
    save(tmp_path, config=VIT | {"patch_size": 2})
    [part], pixels = encoder(tmp_path).parts, xray(32)
    batch, one = Trunk(part, np.float32)(pixels), image_trunk(part, np.float32)(pixels[0])
    assert one["grid"].shape == part.feature_shapes["grid"] == (8, 8, 8)
    np.testing.assert_allclose(batch["grid"][0], one["grid"], atol=1e-2)


@pytest.mark.torch
def test_a_model_that_would_give_wrong_features_is_refused(tmp_path):
    save(masked := tmp_path / "masked", "vit_mae", VIT)
    save(partial := tmp_path / "partial")
    tensors = load_file(partial / "model.safetensors")
    del tensors["vit.layernorm.weight"]
    save_file(tensors, partial / "model.safetensors")
    for folder, cause in (masked, "features are random"), (partial, "no tensor for layernorm"):
        with pytest.raises(InputError, match=cause):
            encoder(folder).parts[0].load_params()


@pytest.mark.torch
def test_a_pickle_is_never_read(tmp_path):
    save(tmp_path)
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"model\.safetensors: no such file"):
        encoder(tmp_path).parts[0].load_params()


def test_a_repositorys_own_code_is_never_run(tmp_path):
    (tmp_path / "config.json").write_text('{"auto_map": {"AutoModel": "net.Net"}}')
    with pytest.raises(InputError, match="own code, which is never run"):
        encoder(tmp_path)


@pytest.mark.parametrize("key", ["finetune_blocks", "lora_rank"])
def test_it_says_that_it_cannot_be_tuned(key):
    with pytest.raises(InputError, match="cannot be tuned or put in an exported program"):
        make_encoder("torch", "lab/net", image_size=32, **{key: 1})


def test_it_asks_for_weights():
    with pytest.raises(InputError, match="no default or random weights"):
        native_size("torch", "")
