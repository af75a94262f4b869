"""`resnet` finds its depth, and refuses the networks that only resemble it."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from cxr_jax.base.messages import InputError
from cxr_jax.encoders.families.resnet import ResNet


def save(folder, depth, config=None, **more):
    """Saves one number for each tensor, since the depth follows from their names."""
    shapes = ResNet(weights="random", image_size=32, resnet_depth=depth).tensor_shapes()
    tensors = {name: np.zeros((1,) * len(shape)) for name, shape in shapes.items()}
    save_file(tensors | more, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config or {}))
    return str(folder)


# The numbers of parameters are torchvision's, less its last layer's.
@pytest.mark.parametrize(
    ("depth", "blocks", "parameters"),
    [
        (18, 8, 11_689_512 - 513_000),
        (34, 16, 21_797_672 - 513_000),
        (50, 16, 25_557_032 - 2_049_000),
        (101, 33, 44_549_160 - 2_049_000),
        (152, 50, 60_192_808 - 2_049_000),
    ],
)
def test_the_depth_is_read_from_the_weights(tmp_path, depth, blocks, parameters):
    family = ResNet(weights=save(tmp_path, depth), image_size=32)
    shapes = [shape for name, shape in family.tensor_shapes().items() if "running" not in name]
    assert family.depth == blocks and sum(map(np.prod, shapes)) == parameters


@pytest.mark.parametrize(
    ("config", "more"),
    [
        ({"architecture": "resnetaa50"}, {}),
        ({"downsample_in_bottleneck": True}, {}),
        ({}, {"layer1.0.se.fc1.weight": np.zeros((1, 1, 1, 1))}),
    ],
)
def test_a_variant_is_refused(tmp_path, config, more):
    with pytest.raises(InputError, match=r"not a plain ResNet.*name=torch"):
        ResNet(weights=save(tmp_path, 50, config, **more), image_size=32)


def test_a_depth_that_the_weights_do_not_have_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"resnet_depth is 101, .* unset or 18\."):
        ResNet(weights=save(tmp_path, 18), image_size=32, resnet_depth=101)
    with pytest.raises(InputError, match="18 or 34 or 50"):
        ResNet(weights="random", image_size=32, resnet_depth=20)
