"""The interface of a family of image networks. docs/encoders.md shows how to add one."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree, UInt8

from cxr_jax.base.messages import InputError
from cxr_jax.base.storage import fingerprint
from cxr_jax.data.xray.pixels import Preparation
from cxr_jax.encoders.weights import RANDOM, SETTING, Shapes, iter_tensors, locate, tensors_sha256

# What flows between a network's blocks, with a row for each image. The first block gets `grid`,
# [images size size 1] in grey levels from 0 to 255. The last gives `grid`, [images rows columns
# channels], and may give `vector`, [images width], to use in place of the pooled grid.
Activations = dict[str, Any]
Tensors = Mapping[str, Any]

FEATURE_VERSION = 2  # raise it when the same pixels and weights would give other features
FEATURE_DTYPE = np.float16
MAX_IMAGE_SIZE = 2048
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family(abc.ABC):
    """One network, cut in two: a frozen trunk whose output is cached, and a trained tail.

    The fields are keys of `config.encoder`. A subclass that is a dataclass may add its own.
    """

    NAME: ClassVar[str]  # set by `register`
    WEIGHTS: ClassVar[str] = RANDOM  # the default
    IN_JAX: ClassVar[bool] = True  # if not, `trunk` cannot be traced, tuned or exported
    ADAPTED: ClassVar[tuple[str, ...]] = ()  # the names of the layers that take LoRA adapters
    FAST_NEEDS_FLOAT32: ClassVar[bool] = False  # whether `fast_trunk` ignores a lower precision
    FAST_IMAGES: ClassVar[int] = 2  # in a batch of `fast_trunk`: more would outgrow a CPU's cache

    weights: str
    image_size: int
    finetune_blocks: int = 0
    lora_rank: int = 0
    final_pool: bool = True

    @property
    @abc.abstractmethod
    def depth(self) -> int:
        """Returns the number of blocks."""

    @abc.abstractmethod
    def blocks(self, start: int, stop: int) -> nn.Module:
        """Returns some blocks, which map `Activations`. Block 0 also normalises the pixels."""

    @abc.abstractmethod
    def tensor_shapes(self) -> Shapes:
        """Returns the name and shape of each tensor that is read from the published file."""

    @abc.abstractmethod
    def port(self, tensors: Tensors) -> dict[str, PyTree]:
        """Converts the tensors to Flax's parameters. `export` calls it under `jax.jit`."""

    def transform(self, features: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """Transforms the last block's outputs, before they are standardised."""
        return features

    @classmethod
    def native_size(cls, weights: str) -> int:
        """Returns the image size that is used unless the config sets one."""
        return 224

    def own_preparation(self, equalize: bool) -> Preparation:
        """Returns the preparation that came with the weights, for `encoder.preparation=own`."""
        raise InputError(f"{self.NAME} has no preparation of its own. Unset encoder.preparation.")

    def architecture(self) -> Any:
        """Returns whatever came with the tensors and also shapes the features, for the digest."""
        return None

    def random_tensors(self) -> Tensors:
        """Draws weights in PyTorch's layout, the same on every machine."""
        rng = np.random.RandomState(0)

        def draw(name: str, shape: tuple[int, ...]) -> np.ndarray:
            if len(shape) > 1:
                return rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
            return np.full(shape, not name.endswith(("bias", "mean")))

        return {name: draw(name, x).astype(np.float32) for name, x in self.tensor_shapes().items()}

    def fast_params(self, params: dict[str, PyTree]) -> dict[str, PyTree]:
        """Converts the parameters for `fast_trunk`, a form of the trunk that suits a CPU."""
        return params

    def fast_trunk(self, params: PyTree, inputs: Activations) -> Activations:
        return self.run(0, self.frozen_blocks, params, inputs)

    def __post_init__(self) -> None:
        if not 0 <= self.finetune_blocks <= self.depth:
            raise InputError(
                f"encoder.finetune_blocks must be 0 to {self.depth}, which is all of this "
                f"{self.NAME}."
            )
        if self.lora_rank and not self.ADAPTED:
            raise InputError(
                f"{self.NAME} takes no LoRA adapters. Use dinov2, or tune whole blocks with "
                "encoder.finetune_blocks in place of encoder.lora_rank."
            )
        if not 0 < self.image_size <= MAX_IMAGE_SIZE:
            raise InputError(f"encoder.image_size must be 1 to {MAX_IMAGE_SIZE}.")

    @property
    def tuned_blocks(self) -> int:
        """Returns how many of the last blocks are trained, whole or through adapters."""
        return self.finetune_blocks or (self.depth if self.lora_rank else 0)

    @property
    def frozen_blocks(self) -> int:
        return self.depth - self.tuned_blocks

    def tail(self) -> nn.Module:
        """Returns the tuned blocks. There must be some."""
        return self.blocks(self.frozen_blocks, self.depth)

    def run(self, start: int, stop: int, params: PyTree, inputs: Activations) -> Any:
        return self._run(start, stop, params, inputs) if stop > start else inputs

    @functools.cached_property
    def _run(self) -> Callable[..., Any]:
        """Jits the blocks, so that finding their shapes and running them share one trace."""

        def blocks(start: int, stop: int, params: PyTree, inputs: Activations) -> Any:
            return self.blocks(start, stop).apply({"params": params}, inputs)

        return jax.jit(blocks, static_argnums=(0, 1))

    @jax.named_scope("encoder")
    def trunk(
        self, params: PyTree, pixels: UInt8[Array, "images size size"], fast: bool = False
    ) -> Activations:
        """Runs the frozen blocks, in the dtype of the parameters."""
        inputs = {"grid": pixels[..., None].astype(jax.tree.leaves(params)[0].dtype)}
        if fast:
            return self.fast_trunk(params, inputs)
        return self.run(0, self.frozen_blocks, params, inputs)

    @property
    def weights_file(self) -> Path:
        return locate(self.weights, SETTING)

    def tensors(self) -> Tensors:
        if self.weights == RANDOM:
            return self.random_tensors()
        return dict(iter_tensors(self.weights_file, self.tensor_shapes()))

    def load_params(self) -> dict[str, PyTree]:
        return self.port(self.tensors())

    @functools.cached_property
    def digest(self) -> str:
        """Hashes the tensors that are used, so that it does not depend on their file."""
        if self.weights == RANDOM:
            return RANDOM
        digest = tensors_sha256(iter_tensors(self.weights_file, self.tensor_shapes()))
        return f"{digest}-{fingerprint(extra)}" if (extra := self.architecture()) else digest

    @functools.cached_property
    def feature_shapes(self) -> dict[str, tuple[int, ...]]:
        """Returns the shapes of the trunk's outputs for one image."""
        pixels = jax.ShapeDtypeStruct((1, self.image_size, self.image_size), jnp.uint8)
        features = jax.eval_shape(
            lambda tensors, x: self.trunk(self.port(tensors), x), self.abstract_tensors(), pixels
        )
        return {name: feature.shape[1:] for name, feature in features.items()}

    def abstract_tensors(self) -> dict[str, jax.ShapeDtypeStruct]:
        shapes = self.tensor_shapes().items()
        return {name: jax.ShapeDtypeStruct(shape, jnp.float32) for name, shape in shapes}

    def cache_key(self, dtype: Any) -> str:
        """Hashes everything besides the pixels that shapes the trunk's output."""
        settings = dataclasses.asdict(self)
        settings |= {"weights": self.digest, "finetune_blocks": self.tuned_blocks}
        del settings["lora_rank"]  # the adapters come after the trunk
        return fingerprint(FEATURE_VERSION, self.NAME, settings, np.dtype(dtype).name)


def normalize(
    grey: Float[Array, "images size size 1"],
    mean: tuple[float, ...] = IMAGENET_MEAN,
    deviation: tuple[float, ...] = IMAGENET_STD,
) -> Float[Array, "images size size channels"]:
    """Converts grey levels to the colour image that a pretrained network expects."""
    return ((grey / 255 - jnp.array(mean)) / jnp.array(deviation)).astype(grey.dtype)


def soften(activations: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Shortens the long tail of ReLU outputs by a root. The offset keeps its slope finite."""
    return jnp.sqrt(activations + 1e-4)
