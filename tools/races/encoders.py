"""Encoding: from bytes on the host to float16 features on the host, with random weights."""

import copy
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

from cxr_jax.base import devices
from cxr_jax.base.storage import write_json
from cxr_jax.encoders.families.dinov2 import DINOv2
from cxr_jax.encoders.families.vgg import VGG16
from cxr_jax.encoders.family import IMAGENET_MEAN, IMAGENET_STD
from cxr_jax.encoders.trunk import Trunk
from tools.against_cpu import TOLERANCES, distance
from tools.races.race import Course, Race, Runner
from tools.twins import encoders as twins
from tools.twins.form import Form

BATCH_SIZES = {"cpu": (2, 16), "cuda": (64, 256)}  # the last is all the images


def random_timm_tensors(fc7: bool = False) -> dict[str, np.ndarray]:
    rng, tensors = np.random.default_rng(0), {}
    for name, shape in VGG16(weights="", image_size=224, fc7=fc7).tensor_shapes().items():
        deviation = (2 / np.prod(shape[1:])) ** 0.5 if len(shape) > 1 else 0.1
        tensors[name] = rng.standard_normal(shape, np.float32) * np.float32(deviation)
    return tensors


def vgg16(course: Course) -> Race:
    tensors, size = random_timm_tensors(), 32 if course.shrunk else 224
    with tempfile.TemporaryDirectory() as folder:
        save_file(tensors, Path(folder, "model.safetensors"))
        family = VGG16(weights=folder, image_size=size)
        trunk = Trunk(family, devices.PRECISIONS[course.precision])
    return _race(course, trunk, twins.VGG16(tensors), size, flops=30.7e9 * (size / 224) ** 2)


def random_dinov2(course: Course, folder: str) -> torch.nn.Module:
    """Saves and returns a network of the size of dinov2-small."""
    import transformers

    size, width, depth = (28, 24, 3) if course.shrunk else (224, 384, 12)
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    # With positions made for this size, `transformers` need not stretch them at each call.
    sizes = {"image_size": size, "hidden_size": width, "num_hidden_layers": depth}
    model = transformers.Dinov2Model(
        transformers.Dinov2Config(**sizes, patch_size=14, num_attention_heads=6)
    )
    model.save_pretrained(folder)
    preprocessor = {"image_mean": IMAGENET_MEAN, "image_std": IMAGENET_STD}
    write_json(Path(folder, "preprocessor_config.json"), preprocessor)
    return model


def dinov2_flops(config, blocks: int) -> float:
    """Counts the work on one image of the embedding and of so many passes through a block."""
    tokens, width = (config.image_size // 14) ** 2 + 1, config.hidden_size
    return 2.0 * tokens * width * (blocks * (12 * width + 2 * tokens) + 3 * 14**2)


def dinov2(course: Course) -> Race:
    with tempfile.TemporaryDirectory() as folder:
        model = random_dinov2(course, folder)
        family = DINOv2(weights=folder, image_size=model.config.image_size)
        trunk = Trunk(family, devices.PRECISIONS[course.precision])
    twin = twins.DINOv2(model, family.chosen_layers)
    return _race(course, trunk, twin, family.image_size, dinov2_flops(model.config, family.depth))


def _race(course: Course, trunk: Trunk, network: torch.nn.Module, size: int, flops: float) -> Race:
    sizes = (2,) if course.shrunk else BATCH_SIZES[course.device]
    pixels = np.random.default_rng(0).integers(256, size=(sizes[-1], size, size), dtype=np.uint8)

    def twin(form: Form) -> tuple[Runner, float]:
        forward = form.compile(copy.deepcopy(network).to(form.device, form.dtype), freezing=True)
        encode = torch.inference_mode()(lambda batch: forward(batch).half())
        inputs, ours = course.tensor(pixels), trunk(pixels)["grid"]
        work = form.ready(lambda: torch.cat(form.each(encode, inputs)))
        outputs = torch.empty(ours.shape, dtype=torch.half, pin_memory=form.device == "cuda")

        def run() -> np.ndarray:
            inputs.copy_(torch.from_numpy(pixels))
            return outputs.copy_(work()).numpy()

        return run, distance(ours, run())

    return Race(
        ours=lambda: trunk(pixels), twin=twin, batch_sizes=sizes, items=len(pixels), unit="images",
        tolerance=TOLERANCES[course.precision],
        flops=flops * len(pixels),
    )  # fmt: skip
