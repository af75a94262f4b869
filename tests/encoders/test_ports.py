"""DINOv2 and ResNet give what their PyTorch originals do."""

import json

import numpy as np
import pytest
from encoder_kit import assert_close, features
from safetensors.numpy import load_file, save_file

from cxr_jax.base.messages import InputError
from cxr_jax.config import load_config, override
from cxr_jax.encoders.families.dinov2 import DINOv2
from cxr_jax.encoders.families.resnet import ResNet, ResNet50
from cxr_jax.encoders.family import IMAGENET_MEAN, IMAGENET_STD

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch", reason="needs the `torch` extra")
transformers = pytest.importorskip("transformers", reason="needs the `torch` extra")


def normalized(pixels, mean=IMAGENET_MEAN, deviation=IMAGENET_STD):
    mean, deviation = (torch.tensor(x)[:, None, None] for x in (mean, deviation))
    return (torch.tensor(pixels)[:, None] / 255 - mean) / deviation


def assert_equals_transformers(folder, pixels, layers):
    model = transformers.Dinov2Model.from_pretrained(folder).eval()
    preprocessor = json.loads((folder / "preprocessor_config.json").read_text())
    with torch.inference_mode():
        inputs = normalized(pixels, preprocessor["image_mean"], preprocessor["image_std"])
        hidden = model(inputs, output_hidden_states=True).hidden_states
        theirs = torch.cat([model.layernorm(hidden[n])[:, 1:] for n in layers], -1)
    settings = {"image_size": pixels.shape[1], "final_pool": False, "layers": str(layers)}
    ours = features(DINOv2(weights=str(folder), **settings), pixels)["grid"]
    assert_close(ours.reshape(theirs.shape), theirs)


def test_dinov2(hub, xray):
    assert_equals_transformers(hub(DINOv2.WEIGHTS), xray(224), (6, 9, 12))


def chest_encoder(folder, **changes):
    """Tiny and random, with a preprocessor of its own, as `microsoft/rad-dino` has."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.Dinov2Config(
        image_size=70, patch_size=14, initializer_range=0.2, **sizes, **changes
    )
    transformers.Dinov2Model(config).save_pretrained(folder)
    preprocessor = {"image_mean": [0.5307] * 3, "image_std": [0.2583] * 3}
    preprocessor |= {"crop_size": {"height": 70, "width": 70}, "size": {"shortest_edge": 70}}
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    return folder


@pytest.mark.parametrize(
    ("size", "changes"), [(70, {}), (101, {"use_swiglu_ffn": True, "qkv_bias": False})]
)
def test_any_dinov2_folder_at_any_size(tmp_path, xray, size, changes):
    assert_equals_transformers(chest_encoder(tmp_path, **changes), xray(size), (1, 2))


def test_a_dinov2_needs_only_its_name(tmp_path):
    flags = {"encoder.name": "dinov2", "encoder.weights": str(chest_encoder(tmp_path))}
    config = load_config("iu_xray")[0]
    assert override(config, flags).encoder.image_size == 70
    assert override(config, flags | {"encoder.image_size": "224"}).encoder.image_size == 224
    config.encoder.image_size = 224
    assert override(config, flags).encoder.image_size == 224


def test_another_kind_of_model_is_refused_by_name(tmp_path):
    (chest_encoder(tmp_path) / "config.json").write_text('{"model_type": "vit"}')
    with pytest.raises(InputError, match=r"this is a vit model.*name=torch"):
        DINOv2(weights=str(tmp_path), image_size=70)


def in_timm(name):
    """Returns timm's name for a tensor of `transformers`' ResNet."""
    *place, kind, tensor = name.split(".")
    is_conv = kind == "convolution"
    if place[0] == "embedder":
        return f"{'conv' if is_conv else 'bn'}1.{tensor}"
    block = f"layer{int(place[2]) + 1}.{place[4]}"
    if place[5] == "shortcut":
        return f"{block}.downsample.{int(not is_conv)}.{tensor}"
    return f"{block}.{'conv' if is_conv else 'bn'}{int(place[6]) + 1}.{tensor}"


def assert_equals_resnet(family, model, pixels, *normalisation):
    with torch.inference_mode():
        theirs = model.eval()(normalized(pixels, *normalisation)).last_hidden_state
    assert_close(features(family, pixels)["grid"], np.asarray(theirs.permute(0, 2, 3, 1)))


def test_resnet50(hub, xray):
    folder = hub(ResNet50.WEIGHTS)
    tensors = load_file(folder / "model.safetensors")
    model = transformers.ResNetModel(transformers.ResNetConfig())
    model.load_state_dict({k: torch.tensor(tensors[in_timm(k)]) for k in model.state_dict()})
    assert_equals_resnet(ResNet50(weights=str(folder), image_size=96), model, xray(96))


def test_resnet_reads_either_layout_with_its_normalisation(tmp_path, xray):
    torch.manual_seed(0)
    sizes = {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
    whole = transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes))
    for tensor in whole.state_dict().values():
        if tensor.ndim == 1:
            tensor += 0.2 * torch.rand_like(tensor)
    whole.save_pretrained(theirs := tmp_path / "transformers")
    own = {"image_mean": [0.5] * 3, "image_std": [0.3] * 3}
    (theirs / "preprocessor_config.json").write_text(json.dumps(own))
    family = ResNet(weights=str(theirs), image_size=32)
    assert_equals_resnet(family, whole.resnet, xray(32), *own.values())

    tensors = {in_timm(k): x.numpy() for k, x in whole.resnet.state_dict().items()}
    save_file(tensors, tmp_path / "model.safetensors")
    assert_equals_resnet(ResNet(weights=str(tmp_path), image_size=32), whole.resnet, xray(32))
