"""VGG16: the port of timm's weights, and the fast convolution."""

import jax
import numpy as np
import pytest
from encoder_kit import assert_close, features
from safetensors.numpy import load_file, save_file

from cxr_jax.base.messages import InputError
from cxr_jax.data.xray.pixels import read_pixels
from cxr_jax.encoders.families.vgg import VGG16, transform_kernel, winograd
from cxr_jax.encoders.trunk import Trunk


@pytest.fixture
def real_weights(hub):
    return str(hub(VGG16.WEIGHTS))


@pytest.fixture
def twin():
    from tools.twins import encoders

    return encoders


@pytest.mark.parametrize("shape", [(2, 7, 7), (1, 14, 9), (1, 224, 8)])
def test_winograd_is_the_plain_convolution(shape):
    rng = np.random.default_rng(0)
    x, kernel = (rng.standard_normal(s, np.float32) for s in [(*shape, 5), (3, 3, 5, 6)])
    layout = "NHWC", "HWIO", "NHWC"
    plain = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, layout)
    assert_close(jax.jit(winograd)(x, transform_kernel(kernel)), plain)


@pytest.mark.torch
def test_both_paths_and_the_fc_layers_equal_pytorch_on_random_weights(twin, tmp_path):
    import torch

    from tools.races.encoders import random_timm_tensors

    tensors = random_timm_tensors(fc7=True)
    save_file(tensors, tmp_path / "model.safetensors")
    pixels = np.random.default_rng(0).integers(256, size=(1, 224, 224), dtype=np.uint8)
    with torch.inference_mode():
        grid = twin.VGG16(tensors)(torch.tensor(pixels))
        x = grid.permute(0, 3, 1, 2)
        for layer in "fc1", "fc2":
            weights = (torch.tensor(tensors[f"pre_logits.{layer}.{p}"]) for p in ("weight", "bias"))
            x = torch.nn.functional.conv2d(x, *weights).relu()
    encoder = VGG16(weights=str(tmp_path), image_size=224, fc7=True)
    for fast in False, True:
        ours = features(encoder, pixels, fast)
        assert_close(ours["grid"], grid)
        assert_close(ours["vector"], x.flatten(1))


@pytest.mark.torch
def test_the_convolutions_equal_pytorch_on_real_weights(twin, real_weights, xray):
    import torch

    pixels = xray(224)
    with torch.inference_mode():
        grid = twin.VGG16(load_file(f"{real_weights}/model.safetensors"))(torch.tensor(pixels))
    encoder = VGG16(weights=real_weights, image_size=224)
    assert_close(features(encoder, pixels, True)["grid"], grid)


def test_open_i_images_have_much_the_features_of_their_copies(real_weights, shared):
    originals = sorted((shared / "xray_files/open_i").glob("*.png"))
    copies = [next((shared / "iu_xray/images").glob(f"{file.stem}.*")) for file in originals]
    trunk = Trunk(VGG16(weights=real_weights, image_size=224), np.float32)
    grids = trunk(np.stack([read_pixels(file, 224) for file in originals + copies]))["grid"]
    vectors = np.sqrt(grids.astype(np.float32)).mean((1, 2))
    similarity = np.corrcoef(vectors - vectors.mean(0))[: len(originals), len(originals) :]
    assert similarity.argmax(1).tolist() == list(range(len(originals)))
    assert similarity.diagonal().min() > 0.7


def test_missing_weights_are_an_error_and_never_a_random_start(tmp_path):
    encoder = VGG16(weights=str(tmp_path), image_size=224, fc7=True)
    with pytest.raises(InputError, match=r"no such file.*--config\.encoder\.weights=FOLDER"):
        encoder.load_params()
    shapes = VGG16(weights="", image_size=224).tensor_shapes()
    zeros = {name: np.zeros(shape, np.float16) for name, shape in shapes.items()}
    save_file(zeros, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"no tensor named pre_logits\.fc1"):
        encoder.load_params()
