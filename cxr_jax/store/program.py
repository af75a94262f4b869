"""program.jaxexport, which runs without this package."""

import contextlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PyTree, UInt8

from cxr_jax.data.xray.views import MAX_VIEWS
from cxr_jax.encoders.family import FEATURE_DTYPE, Family
from cxr_jax.encoders.images import Images
from cxr_jax.encoders.weights import RANDOM
from cxr_jax.system import System

PROGRAM = "program.jaxexport"


def serialized_program(system: System) -> bytes:
    """One study's pixels to tokens. The frozen encoder's tensors are an argument, to stay small.

    It writes the likeliest report: choosing among samples is Python, which cannot be exported.
    Without a decoder, or with a language model for one, it gives the findings' probabilities.
    """
    experiment = system.experiment
    parts, size = experiment.encoder.parts, experiment.encoder.image_size

    def encode(part: Family, tensors: PyTree, pixels: Array) -> PyTree:
        params = part.load_params() if part.weights == RANDOM else part.port(tensors)
        return jax.tree.map(lambda x: x.astype(FEATURE_DTYPE)[None], part.trunk(params, pixels))

    def write(
        tensors: PyTree, pixels: UInt8[Array, "2 size size"], views: Bool[Array, " 2"]
    ) -> Array:
        each = zip(parts, tensors if len(parts) > 1 else [tensors], strict=True)
        images = Images(tuple(encode(*pair, pixels) for pair in each), views[None])
        own = jax.tree.map(jnp.asarray, system.weights)
        if experiment.language_model or not experiment.has_decoder:
            return jnp.asarray(experiment.classify(own, images).belief.probability)[0]
        return experiment.generator.search_tokens(
            own.variables, images, experiment.flags(own, images)
        )[0]

    tensors = [{} if part.weights == RANDOM else part.abstract_tensors() for part in parts]
    with _without_source_paths():
        exported = jax.export.export(jax.jit(write), platforms=("cpu", "cuda"))(
            tensors if len(parts) > 1 else tensors[0],
            jax.ShapeDtypeStruct((MAX_VIEWS, size, size), jnp.uint8),
            jax.ShapeDtypeStruct((MAX_VIEWS,), jnp.bool_),
        )
    return bytes(exported.serialize())


@contextlib.contextmanager
def _without_source_paths() -> Iterator[None]:
    """JAX would note in the program which file and line each operation came from."""
    option = "jax_traceback_in_locations_limit"
    before = jax.config.values[option]
    jax.config.update(option, 0)
    try:
        yield
    finally:
        jax.config.update(option, before)
