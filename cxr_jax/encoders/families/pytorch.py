"""Any vision model of timm or `transformers`, run frozen in PyTorch.

Neither library loads the model itself, since its folder might hold code or a pickle. Each builds
one of its own networks from config.json, and is handed tensors that were read from safetensors.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np
from jaxtyping import PyTree
from PIL import Image

from cxr_jax.base.messages import InputError
from cxr_jax.data.xray.pixels import CentreCrop, Preparation
from cxr_jax.encoders.families import register
from cxr_jax.encoders.family import FEATURE_DTYPE, Activations, Family
from cxr_jax.encoders.grids import resample
from cxr_jax.encoders.weights import (
    PREPROCESSOR,
    RANDOM,
    SETTING,
    Shapes,
    locate,
    read_settings,
    stored_shapes,
)

LARGEST_UNPOOLED = 8  # cells across a grid. `final_pool` halves a larger one


@dataclasses.dataclass(frozen=True, kw_only=True)
class OwnPreparation(CentreCrop):
    """Resizes a film's short side, or both sides if it is squashed, and crops the centre."""

    resized: int
    squashed: bool
    resample: Any  # one of Pillow's filters

    def window(self, height: int, width: int) -> tuple[float, float, float, float]:
        def ends(side: int) -> tuple[float, float]:
            resized = self.resized * side // (side if self.squashed else min(height, width))
            start = (resized - self.size) // 2
            return start * side / resized, (start + self.size) * side / resized

        (left, right), (top, bottom) = ends(width), ends(height)
        return left, top, right, bottom


class Inputs(NamedTuple):
    """Says how the model's authors prepare an image for it."""

    preparation: OwnPreparation
    black: np.ndarray  # what each channel is normalised to
    white: np.ndarray


@register("torch")
class Torch(Family):
    """Gives the last layer's grid. It always computes in float32, on a GPU if there is one."""

    IN_JAX: ClassVar = False
    depth = 1

    def blocks(self, *_: Any) -> NoReturn:
        raise InputError(
            "The torch encoder runs in PyTorch, so it cannot be tuned or put in an exported "
            "program. Leave encoder.finetune_blocks and lora_rank unset, or use dinov2 or resnet."
        )

    port = blocks  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.finetune_blocks or self.lora_rank:
            self.blocks()
        super().__post_init__()

    @classmethod
    def native_size(cls, weights: str) -> int:
        return _inputs(weights).preparation.size

    def own_preparation(self, equalize: bool) -> Preparation:
        own, size = _inputs(self.weights).preparation, self.image_size
        resized = own.resized * size // own.size
        return dataclasses.replace(own, size=size, resized=resized, equalize=equalize)

    def architecture(self) -> Any:
        config = _config(self.weights)
        return config, "architecture" in config or read_settings(self.weights, PREPROCESSOR)

    def tensor_shapes(self) -> Shapes:
        return stored_shapes(self.weights_file)

    def load_params(self) -> dict[str, PyTree]:
        _ = self.feature_shapes  # loads and tries the network, before threads share it
        return {}

    @functools.cached_property
    def feature_shapes(self) -> dict[str, tuple[int, ...]]:
        noise = np.random.default_rng(0).integers(0, 256, (1, *[self.image_size] * 2), np.uint8)
        with _failures(self.weights):
            first, again = (self.trunk({}, noise)["grid"].astype(FEATURE_DTYPE) for _ in range(2))
            if not (np.isfinite(first).all() and np.allclose(first, again, 0.01, 0.01)):
                raise ValueError("its features are random, or too large to be stored")
        return {"grid": first.shape[1:]}

    def trunk(self, params: PyTree, pixels: Any, fast: bool = False) -> Activations:
        _, black, white = _inputs(self.weights)
        x = self._network(black + (white - black) * (np.asarray(pixels)[:, None] / np.float32(255)))
        if x.ndim == 3:  # class and register tokens come before the patches
            side = math.isqrt(x.shape[1])
            x = x[:, -(side**2) :].reshape(len(x), side, side, -1)
        elif x.shape[2] == x.shape[3]:  # the channels come first
            x = x.transpose(0, 2, 3, 1)
        if self.final_pool and x.shape[1] > LARGEST_UNPOOLED:
            x = np.asarray(resample(x, -(-x.shape[1] // 2)))
        return {"grid": x}

    @functools.cached_property
    def _network(self) -> Callable[[np.ndarray], np.ndarray]:
        import torch

        config, device = _config(self.weights), "cuda" if torch.cuda.is_available() else "cpu"
        tensors = {name: torch.from_numpy(x) for name, x in self.tensors().items()}
        build = _from_timm if "architecture" in config else _from_transformers
        model, forward, missing = build(config, tensors)
        if missing:
            raise ValueError(f"its file has no tensor for {min(missing)}")
        model.to(device).eval()
        return torch.inference_mode()(lambda x: forward(torch.tensor(x).to(device)).cpu().numpy())


def _from_timm(config: Any, tensors: Any) -> tuple[Any, Any, list[str]]:
    """Returns the network, its forward pass, and the tensors that it lacks."""
    import timm

    create = timm.models.model_entrypoint(config["architecture"])
    overlay = config["pretrained_cfg"] | {"num_classes": config["num_classes"]}
    options = {"in_chans": overlay["input_size"][0], **config.get("model_args", {})}
    model = create(pretrained=False, pretrained_cfg=overlay, **options)
    return model, model.forward_features, model.load_state_dict(tensors, strict=False).missing_keys


def _from_transformers(config: Any, tensors: Any) -> tuple[Any, Any, list[str]]:
    """Returns the network, its forward pass, and the tensors that it lacks."""
    import transformers

    transformers.logging.set_verbosity_error()  # it would list the unused head's tensors
    transformers.logging.disable_progress_bar()
    settings = transformers.AutoConfig.for_model(**config)
    if settings.is_encoder_decoder or "num_detection_tokens" in config:
        raise ValueError("its outputs are not a grid over the image")
    architecture: Any = transformers.MODEL_MAPPING[type(settings)]
    model, report = architecture.from_pretrained(
        None, config=settings, state_dict=tensors, dtype="float32", output_loading_info=True
    )
    model = getattr(model, "vision_model", model)  # of a model of images and texts, such as CLIP
    missing = [name for name in report["missing_keys"] if not name.startswith("pooler.")]
    return model, lambda x: model(pixel_values=x).last_hidden_state, missing


@functools.cache
def _inputs(weights: str) -> Inputs:
    config = _config(weights)
    with _failures(weights):
        if "architecture" in config:
            own = config["pretrained_cfg"]
            size, squashed = own["input_size"][-1], own.get("crop_mode") == "squash"
            resized = max(size, int(size / own["crop_pct"]))
            filter_ = Image.Resampling[own["interpolation"].upper()]
            ends = (np.array([[0], [1]]) - own["mean"]) / own["std"]
        else:
            from transformers import AutoImageProcessor

            folder = locate(weights, SETTING, PREPROCESSOR).parent
            own = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
            # Black and white images show its size and its normalisation, whatever the settings.
            images = [Image.new("RGB", (64, 64), colour) for colour in ("black", "white")]
            done = np.asarray(own(images, return_tensors="pt")["pixel_values"])
            size, ends = done.shape[-1], done[:, :, 0, 0]
            resized = own.size.get("shortest_edge") or own.size["height"]
            squashed, filter_ = not own.size.get("shortest_edge"), Image.Resampling(own.resample)
            if share := getattr(own, "crop_pct", None):  # as ConvNeXt and ResNet have it
                resized, squashed = (int(size / share), False) if size < 384 else (size, True)
    preparation = OwnPreparation(size, resized=resized, squashed=squashed, resample=filter_)
    return Inputs(preparation, *ends.astype(np.float32)[..., None, None])


def _config(weights: str) -> Any:
    """Reads config.json, less the settings that could make a library fetch and run code."""

    def safe(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if "auto_map" in value or "quantization_config" in value:
            raise InputError(
                f"{weights}: this model is quantised, or needs its repository's own code, which "
                "is never run. Choose a model that timm or `transformers` defines itself."
            )
        return {k: safe(x) for k, x in value.items() if k[:1] != "_" and "implementation" not in k}

    if weights == RANDOM:
        raise InputError(
            "The torch encoder has no default or random weights. Name a model of timm or "
            "`transformers` with --config.encoder.weights=OWNER/NAME or FOLDER."
        )
    return safe(read_settings(weights, "config.json"))


@contextlib.contextmanager
def _failures(weights: str) -> Iterator[None]:
    """Turns whatever the libraries raise into one message."""
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        raise InputError(
            f"The torch encoder lacks a package ({str(error).strip():.100}). "
            "Install the extra with `pip install '.[torch]'`."
        ) from error
    except Exception as error:
        raise InputError(
            f"{weights}: this model cannot be run as an image encoder ({error!r:.300}). Choose a "
            "vision model of timm or `transformers`, and leave encoder.image_size unset."
        ) from error
