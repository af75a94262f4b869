"""Turns a study's cached features into what a classifier reads and, with a decoder, into logits."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from cxr_jax.base import devices
from cxr_jax.encoders.family import FEATURE_DTYPE, Activations, Family
from cxr_jax.encoders.grids import resample
from cxr_jax.encoders.images import Images
from cxr_jax.models.decoder import (
    Decoder,
    Features,
    Findings,
    Logits,
    Losses,
    Position,
    Step,
    Token,
    Tokens,
)
from cxr_jax.models.llama import FROZEN

# `params` are trained. `constants` are measured before that, or are the published weights under
# an encoder's adapters. A language model's `frozen` weights are added just before use.
Variables = dict[str, PyTree]

TAIL = "tail"  # how the names of the encoder's trained parameters start


class Description(NamedTuple):
    """Holds a study's features, as a decoder takes them."""

    regions: Float[Array, "batch regions channels"]
    mask: Bool[Array, "batch regions"]
    vector: Float[Array, "batch dim"]  # the mean over the views


class Standardize(nn.Module):
    """Subtracts a mean and divides by a deviation, both measured on training studies."""

    @nn.compact
    def __call__(self, x: Float[Array, "... channels"]) -> Float[Array, "... channels"]:
        mean = self.variable("constants", "mean", jnp.zeros, x.shape[-1:])
        scale = self.variable("constants", "scale", jnp.ones, x.shape[-1:])
        return (x - mean.value) * scale.value


class Adapted(nn.Module):
    """Runs an encoder's tail with LoRA adapters (Hu et al., 2022), which alone are trained."""

    part: Family

    @nn.compact
    def __call__(self, inputs: Activations) -> Activations:
        tail, rank = self.part.tail().clone(parent=None), self.part.lora_rank
        published = self.variable(
            "constants", "published", lambda: tail.init(self.make_rng("params"), inputs)["params"]
        )
        params = flatten_dict(published.value)
        for (*layer, kind), weight in list(params.items()):
            if kind == "kernel" and layer[-1] in self.part.ADAPTED:
                for name, start, shape in (
                    ("lora_a", nn.initializers.lecun_normal(), (len(weight), rank)),
                    ("lora_b", nn.initializers.zeros, (rank, weight.shape[1])),
                ):
                    params[*layer, name] = self.param(".".join([*layer, name]), start, shape)
        dtype = jax.tree.leaves(inputs)[0].dtype
        return tail.apply({"params": devices.cast(unflatten_dict(params), dtype)}, inputs)  # type: ignore[return-value]


class Backbone(nn.Module, kw_only=True):
    """Runs the encoder's tuned blocks, if there are any, and standardises what they give."""

    encoder: tuple[Family, ...]  # its parts, for their feature transforms and trained tails
    dtype: Any = jnp.float32
    zones: int = 1  # the image vector keeps this many overlapping zones apart, down and across

    def setup(self) -> None:
        self.regions, self.vector = Standardize(), Standardize()
        for index, part in enumerate(self.encoder):
            if part.tuned_blocks:
                setattr(self, tail_name(index), Adapted(part) if part.lora_rank else part.tail())

    def encode(self, images: Images) -> list[Activations]:
        """Returns the output of each part of the encoder, with leaves of [batch views ...]."""
        outputs, rows = [], images.views.shape
        for index, (part, cached) in enumerate(zip(self.encoder, images.features, strict=True)):
            if part.tuned_blocks:
                tail = getattr(self, tail_name(index))
                flat = {
                    k: x.reshape(-1, *x.shape[2:]).astype(self.dtype) for k, x in cached.items()
                }
                cached = {k: x.reshape(*rows, *x.shape[1:]) for k, x in tail(flat).items()}
            outputs.append({k: part.transform(x.astype(jnp.float32)) for k, x in cached.items()})
        return outputs

    @jax.named_scope("features")
    def describe(self, images: Images) -> Description:
        outputs, views = self.encode(images), images.views
        grid, vectors = _join([output["grid"] for output in outputs]), self._vectors(outputs)
        return Description(
            regions=grid.reshape(len(grid), -1, grid.shape[-1]),
            mask=jnp.repeat(views, grid.shape[2] * grid.shape[3], axis=1),
            vector=(vectors * views[..., None]).sum(1) / views.sum(1, keepdims=True),
        )

    def standardized(self, images: Images) -> Description:
        regions, mask, vector = self.describe(images)
        return Description(self.regions(regions), mask, self.vector(vector))

    def cells(self, images: Images) -> Float[Array, "batch views cells channels"]:
        """Returns each view's standardised grid, row by row."""
        regions = self.standardized(images).regions
        return regions.reshape(*images.views.shape, -1, regions.shape[-1])

    def vectors(self, images: Images) -> Float[Array, "batch views 1 dim"]:
        """Returns each view's standardised image vector, as a grid of one cell."""
        return self.vector(self._vectors(self.encode(images)))[:, :, None]

    def _vectors(self, outputs: list[Activations]) -> Float[Array, "batch views dim"]:
        each = [x["vector"] if "vector" in x else _pool(x["grid"], self.zones) for x in outputs]
        return jnp.concatenate(each, axis=-1)

    @nn.nowrap
    def run(self, variables: Variables, method: str, *inputs: Any) -> Any:
        """Calls one of the methods as a pure function."""
        return self.apply(self.for_compute(variables), *inputs, method=method)

    @nn.nowrap
    def fresh_variables(self, key: PRNGKeyArray) -> Variables:
        model = self.clone(dtype=jnp.float32)
        return {"params": {}, **model.init(key, self.blank_study(), method="standardized")}

    @nn.nowrap
    def pretrained(self, variables: Variables) -> Variables:
        """Puts the encoder's published weights in place of the random ones of fresh variables."""
        params = dict(variables["params"])
        for index, part in enumerate(self.encoder):
            if part.tuned_blocks and not part.lora_rank:
                params[tail_name(index)] = _published_tail(part)
        return self.with_published({**variables, "params": params})

    @nn.nowrap
    def with_published(self, variables: Variables) -> Variables:
        """Adds the published weights that adapters need, and that no model file stores."""
        constants = dict(variables["constants"])
        for index, part in enumerate(self.encoder):
            if part.lora_rank:
                constants[tail_name(index)] = {"published": _published_tail(part)}
        return {**variables, "constants": constants}

    @nn.nowrap
    def blank_study(self) -> Images:
        shapes = (part.feature_shapes.items() for part in self.encoder)
        features = tuple({k: jnp.zeros((1, 1, *x), FEATURE_DTYPE) for k, x in s} for s in shapes)
        return Images(features, jnp.ones((1, 1), bool))

    @nn.nowrap
    def for_compute(self, variables: Variables) -> Variables:
        """Casts the parameters, which are kept in float32, to the dtype of the computation."""
        return {**variables, "params": devices.cast(variables["params"], self.dtype)}


def tail_name(part: int) -> str:
    return f"{TAIL}_{part}" if part else TAIL


def without_published(variables: Variables) -> Variables:
    """Undoes `Backbone.with_published`, to leave what must be stored."""
    constants = variables.get("constants", {}).items()
    return {**variables, "constants": {k: x for k, x in constants if not k.startswith(TAIL)}}


def _published_tail(part: Family) -> PyTree:
    inputs = {
        name: np.zeros((1, *shape), np.float32) for name, shape in part.feature_shapes.items()
    }
    used = jax.eval_shape(part.tail().init, jax.random.key(0), inputs)["params"]
    return {name: layer for name, layer in part.load_params().items() if name in used}


def _join(grids: list[Array]) -> Float[Array, "batch views side side channels"]:
    """Puts the parts' channels side by side, on the coarsest of their grids."""
    side = min(grid.shape[-2] for grid in grids)
    return jnp.concatenate([resample(grid, side) for grid in grids], axis=-1)


def _pool(
    grid: Float[Array, "batch views side side channels"], zones: int
) -> Float[Array, "batch views dim"]:
    side, grid = grid.shape[2], grid.reshape(*grid.shape[:2], -1, grid.shape[-1])
    starts = np.linspace(0, side, zones + 1)
    cells = np.arange(side)
    touches = (cells + 1 > starts[:-1, None]) & (cells < starts[1:, None])
    shares = touches / touches.sum(1, keepdims=True)
    weights = np.kron(shares, shares).astype(np.float32)[..., None]
    # As a matmul, this would have XLA transpose the whole grid first.
    return (weights * grid[:, :, None]).sum(3).reshape(*grid.shape[:2], -1)


class Captioner(Backbone, kw_only=True):
    """Runs the backbone, and hands its features to a decoder."""

    decoder: Decoder

    def features(self, images: Images, findings: Findings) -> Features:
        regions, mask, vector = self.standardized(images)
        if images.blind is not None:  # features are standardised, so zeros are the mean image
            sees = ~images.blind[:, None]
            regions, vector, findings = regions * sees[..., None], vector * sees, findings * sees
        prior = None if images.prior is None else self.features(images.prior, 0 * findings)
        views, context = jax.tree.map(jnp.asarray, (images.views, images.context))
        features = Features(regions, mask, vector, findings, views, context, prior)
        return devices.cast(features, self.dtype)

    def __call__(self, images: Images, findings: Findings, tokens: Tokens) -> tuple[Logits, Losses]:
        return self.decoder(self.features(images, findings), tokens)

    def prefill(self, images: Images, findings: Findings, max_len: int) -> tuple[PyTree, PyTree]:
        return self.decoder.prefill(self.features(images, findings), max_len)

    def step(self, memory: PyTree, state: PyTree, token: Token, t: Position) -> Step:
        return self.decoder.step(memory, state, token, t)

    @nn.nowrap
    def fresh_variables(self, key: PRNGKeyArray) -> Variables:
        findings, tokens = jnp.zeros((1, self.decoder.num_findings)), jnp.ones((1, 2), int)
        fresh = self.clone(dtype=jnp.float32).init(key, self.blank_study(), findings, tokens)
        return {name: each for name, each in fresh.items() if name != FROZEN}

    @nn.nowrap
    def for_training(self) -> "Captioner":
        return self.clone(decoder=self.decoder.clone(training=True))
