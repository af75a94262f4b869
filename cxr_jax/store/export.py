"""Writes an export: a small folder for inference, with no report, id, path or optimiser state."""

import contextlib
import dataclasses
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PyTree, UInt8

from cxr_jax.base.messages import InputError, say
from cxr_jax.base.storage import atomic, write_text
from cxr_jax.config import DATA_PATHS, override
from cxr_jax.data.study import MAX_VIEWS
from cxr_jax.data.tables.rows import listing
from cxr_jax.encoders.family import FEATURE_DTYPE, Family
from cxr_jax.encoders.images import Images
from cxr_jax.encoders.weights import RANDOM
from cxr_jax.store import local_weights
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.formats.words import private_words
from cxr_jax.store.seen import Seen, publishable, write_seen
from cxr_jax.system import System

CARD = "README.md"
PROGRAM = "program.jaxexport"
IN_PROGRESS = ".exporting"  # a lock in the hidden folder that becomes the export


def check_output(output: Path) -> None:
    """Refuses a place where an export would replace something."""
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise InputError(f"{output}: already exists. Choose a new or empty folder.")


def check_words(system: System, source: RunFolder) -> None:
    """Refuses a model whose words could identify a patient."""
    if words := private_words(system.experiment, source):
        raise InputError(
            f"{source.path}: an earlier release taught it {len(words):,} words or sentences that "
            f"could identify a patient: {listing(list(map(repr, words)), 30)}. They are "
            "identifiers, or titles that names follow, or fewer than three patients' reports use "
            "them. Train it again with this release, which leaves them out."
        )


def write_export(
    system: System,
    source: RunFolder,
    output: Path,
    card: str,
    also_seen: Sequence[Seen] = (),
    *,
    program: bool = True,
) -> None:
    """Writes `system`, which came from `source`, to a new folder. Every export is written here.

    `also_seen` is what the system has learnt from since it left `source`, as in calibration.
    """
    check_words(system, source)
    experiment, lineage = system.experiment, publishable(source, also_seen)
    if program and not all(part.IN_JAX for part in experiment.encoder.parts):
        say(f"The export has no {PROGRAM}, since its encoder runs in PyTorch. cxr-jax loads it.")
        program = False
    if experiment.dataset.private or any(each.private is None for each in lineage):
        # A signature's split is a hash of the test studies' ids, and a few ids can be guessed.
        card = re.sub(r"\bsplit:[0-9a-f]{8}\b", "split:private", card)
    config = override(experiment.config, {})
    # Where the data lay is nobody's business.
    config.update_from_flattened_dict(dict.fromkeys([*DATA_PATHS, "train.init_from"]))
    config.data.extra, config.data.labeler = "", "rules"
    digest = experiment.encoder.digest + getattr(experiment.language_model, "digest", "")
    config.update_from_flattened_dict(local_weights.hide(config, digest))
    # Format 2's careful sentences are no longer used, and were the training reports' own.
    wording = experiment.wording and {
        key: x for key, x in experiment.wording.items() if key in ("benchmark", "pieces")
    }
    experiment = dataclasses.replace(experiment, wording=wording)
    with _new_folder(output.absolute()) as partial:
        folder = RunFolder(partial)
        folder.write_weights(system.weights, experiment)
        folder.write_experiment(
            experiment, config, beat_blind_controls=source.beat_blind_controls()
        )
        write_text(partial / CARD, card)
        if lineage:
            write_seen(folder, lineage)
        if guards := source.guards():
            guards.save(folder.guards_file)
        if program:
            (partial / PROGRAM).write_bytes(_serialized_program(system))


@contextlib.contextmanager
def _new_folder(output: Path) -> Iterator[Path]:
    """Yields a folder that becomes `output` when it is whole, and clears what a kill has left."""
    for partial in output.parent.glob(".partial-*/"):
        if (partial / IN_PROGRESS).exists() or (partial / "model.safetensors").exists():
            lock = filelock.FileLock(partial / IN_PROGRESS, blocking=False)
            with contextlib.suppress(OSError), lock:  # a living export holds its lock
                shutil.rmtree(partial)
    with atomic(output) as partial:
        partial.mkdir()
        with filelock.FileLock(partial / IN_PROGRESS):
            yield partial
            (partial / IN_PROGRESS).unlink()
            check_output(output)  # another may have finished meanwhile


def _serialized_program(system: System) -> bytes:
    """Returns a program from one study's pixels to tokens, which runs without this package.

    The frozen encoder's tensors are an argument, which keeps it small. It writes the likeliest
    report, since choosing among samples is Python. Without a decoder, or with a language model
    for one, it gives the findings' probabilities.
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
            return jnp.asarray(experiment.classify(own, images).output.probability)[0]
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
    """Keeps JAX from noting in a program which file and line each operation came from."""
    option = "jax_traceback_in_locations_limit"
    before = jax.config.values[option]
    jax.config.update(option, 0)
    try:
        yield
    finally:
        jax.config.update(option, before)
