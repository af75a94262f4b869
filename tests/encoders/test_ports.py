"""DINOv2 and ResNet-50 give what their PyTorch originals do."""

import json

import numpy as np
import pytest
from encoder_kit import assert_close, features
from safetensors.numpy import load_file

from cxr_jax.base.errors import InputError
from cxr_jax.config import load_config, override
from cxr_jax.encoders.families.dinov2 import DINOv2
from cxr_jax.encoders.families.resnet import ResNet50
from cxr_jax.encoders.family import IMAGENET_MEAN, IMAGENET_STD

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


@pytest.mark.parametrize(("name", "size"), [("small", 224), ("base", 112)])
def test_dinov2(hub, xray, name, size):
    assert_equals_transformers(hub(f"facebook/dinov2-{name}"), xray(size), (6, 9, 12))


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


def test_resnet50(hub, xray):
    """`transformers` has timm's network under other names."""
    folder, pixels = hub(ResNet50.WEIGHTS), xray(224)
    tensors = load_file(folder / "model.safetensors")
    model = transformers.ResNetModel(transformers.ResNetConfig()).eval()

    def in_timm(name):
        *place, kind, tensor = name.split(".")
        is_conv = kind == "convolution"
        if place[0] == "embedder":
            return f"{'conv' if is_conv else 'bn'}1.{tensor}"
        block = f"layer{int(place[2]) + 1}.{place[4]}"
        if place[5] == "shortcut":
            return f"{block}.downsample.{int(not is_conv)}.{tensor}"
        return f"{block}.{'conv' if is_conv else 'bn'}{int(place[6]) + 1}.{tensor}"

    model.load_state_dict({k: torch.tensor(tensors[in_timm(k)]) for k in model.state_dict()})
    with torch.inference_mode():
        theirs = model(normalized(pixels)).last_hidden_state.permute(0, 2, 3, 1)
    ours = features(ResNet50(weights=str(folder), image_size=224), pixels)["grid"]
    assert_close(ours, np.asarray(theirs))
