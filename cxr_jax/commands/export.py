"""`export`: a small folder for inference, with no report, study id or optimiser state in it."""

import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, UInt8

from cxr_jax.config import override
from cxr_jax.console import say
from cxr_jax.data.features import FEATURE_DTYPE
from cxr_jax.data.study import MAX_VIEWS
from cxr_jax.errors import InputError
from cxr_jax.experiment import Experiment
from cxr_jax.models import vgg
from cxr_jax.models.captioner import Variables
from cxr_jax.models.encoder import RANDOM
from cxr_jax.run_folder import RunFolder
from cxr_jax.storage import atomic

PROGRAM = "program.jaxexport"


def run(workdir: Path, output: Path) -> None:
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise InputError(f"{output}: already exists; choose a new or empty folder")
    source = RunFolder(workdir)
    experiment = source.experiment({}, allowed=())
    variables = source.model(experiment.encoder)
    config = override(experiment.config, {})
    config.data.source = config.data.split_file = None  # where the data lay is nobody's business
    with atomic(output.absolute()) as partial:
        export = RunFolder(partial)
        export.write_model(variables)
        export.write_experiment(dataclasses.replace(experiment, config=config))
        (partial / PROGRAM).write_bytes(_program(experiment, variables).serialize())
    say(f"Exported to {output}")


def _program(experiment: Experiment, variables: Variables) -> jax.export.Exported:
    """One study's pixels to tokens. The frozen encoder's tensors are an argument, to stay small.

    It writes the likeliest report: choosing among samples is Python, which cannot be exported.
    """
    encoder = experiment.encoder
    is_random = encoder.weights == RANDOM

    def write(
        tensors: dict[str, Array], pixels: UInt8[Array, "2 size size"], views: Bool[Array, " 2"]
    ) -> Array:
        params = (
            encoder.load_params() if is_random else vgg.port(tensors, encoder.blocks, encoder.fc7)
        )
        features = encoder.trunk.run(params, pixels[..., None].astype(jnp.float32))
        images = {name: x.astype(FEATURE_DTYPE)[None] for name, x in features.items()}
        return experiment.writer.programs.likeliest(
            jax.tree.map(jnp.asarray, variables), {**images, "views": views[None]}
        )[0]

    shapes = {} if is_random else vgg.timm_shapes(encoder.blocks, encoder.fc7)
    return jax.export.export(jax.jit(write), platforms=("cpu", "cuda"))(
        {name: jax.ShapeDtypeStruct(shape, jnp.float32) for name, shape in shapes.items()},
        jax.ShapeDtypeStruct((MAX_VIEWS, encoder.image_size, encoder.image_size), jnp.uint8),
        jax.ShapeDtypeStruct((MAX_VIEWS,), jnp.bool_),
    )
