"""Scores a finished run again, or scores a model on other data."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from cxr_jax.base import cpu
from cxr_jax.base.compilation import use_compilation_cache
from cxr_jax.base.messages import InputError, warn
from cxr_jax.base.storage import fingerprint
from cxr_jax.commands.shared import DECODE_KEYS, AddFlag, scoring_flags, with_labeler
from cxr_jax.config import DATA_PATHS, PRETRAINED, extra_sources
from cxr_jax.data.datasets.dataset import Source
from cxr_jax.encoders.encoder import split_weights
from cxr_jax.evaluation.named_scores import chosen_scores
from cxr_jax.experiment import Experiment
from cxr_jax.reporting.assessment import assess
from cxr_jax.reporting.external import validate_elsewhere
from cxr_jax.reporting.result_files import publish, stored_assessment
from cxr_jax.reporting.results import Assessment, score
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.hub import BUILTIN, local_folder
from cxr_jax.system import System
from cxr_jax.training.corpus import load_corpus
from cxr_jax.training.extra import load_extras
from cxr_jax.training.planning import candidate_findings

OVERRIDES = DECODE_KEYS
# What may be set when a model reads another source.
READING = (
    "decode.",
    *PRETRAINED,
    "data.images",
    "data.section",
    "data.equalize",
    "data.labeler",
    "data.one_study_per_patient",
)


def flags(add: AddFlag) -> None:
    add("--workdir", type=Path, metavar="RUN", help=f"with --data, any model (default: {BUILTIN})")
    add("--data", type=Path, metavar="SOURCE", help="score all of this source, and not the run's")
    add("--output", type=Path, metavar="DIR", help="where the results of --data go")
    scoring_flags(add)


def run(
    workdir: Path | None = None,
    overrides: Mapping[str, str] | None = None,
    data: Path | None = None,
    output: Path | None = None,
    labeler: str | None = None,
    scores: Sequence[str] = (),
) -> None:
    cpu.tune()
    overrides, scores = with_labeler(overrides, labeler), tuple(scores)
    chosen_scores(scores)
    if data and output:
        run = RunFolder(local_folder(workdir or BUILTIN))
        system = run.system(overrides, READING)
        cpu.use_one_device(system.experiment.decoder_class.ONE_CPU_DEVICE)
        validate_elsewhere(system, run, other_source(system, data, overrides), output, scores)
    elif data or output:
        raise InputError("--data names the studies and --output the results' folder. Give both.")
    elif workdir:
        _again(RunFolder(local_folder(workdir)), overrides, scores)
    else:
        raise InputError("there is nothing to score. Name a run with --workdir, or give --data.")


def other_source(system: System, data: Path, overrides: Mapping[str, str]) -> Source:
    """Returns the source that --data names, to be read as the model's own was."""
    if not data.exists():
        raise InputError(f"{data}: no such file or folder")
    settings = system.experiment.config.data
    # What was true of the training table's patients need not be of this one's.
    one_each = "data.one_study_per_patient" in overrides and settings.one_study_per_patient
    return Source(
        source=str(data),
        images=overrides.get("data.images"),
        section=settings.section,
        one_study_per_patient=one_each,
    )


def _again(run: RunFolder, overrides: Mapping[str, str], scores: tuple[str, ...]) -> None:
    """Scores a run on its own test studies."""
    if run.header() and not run.has_begun:
        raise InputError(f"{run.path}: has no test studies of its own. Name some with --data")
    movable = (*DATA_PATHS, "data.extra", *PRETRAINED)
    experiment = run.experiment(overrides, allowed=("decode.", "data.labeler", *movable))
    config, stored = experiment.config, run.config()
    paths = [config[key] for key in DATA_PATHS] + extra_sources(config.data.extra)
    paths += split_weights(config.encoder.name, config.encoder.weights)
    gone = [path for path in paths if path and Path(path).is_absolute() and not Path(path).exists()]

    # Other settings get a folder of their own, so that the run's results stay whole.
    changes = [f"{key}={x}" for key, x in config.decode.items() if x != stored.decode[key]]
    if config.data.labeler != stored.data.labeler:
        changes.append(f"labeler={experiment.labeler.name}")
    name = re.sub(r"[/\\:]", "=", ",".join(changes))
    name = name if len(name) < 100 else f"{name[:80]}-{fingerprint(name)}"
    with run.locked():
        if gone and overrides.keys() <= {"data.labeler"}:
            warn(f"{gone[0]} is not there, so the stored reports are scored and not written anew")
            assessment = stored_assessment(experiment, run)
        else:
            assessment = _assess_again(experiment, run)
        folder = run.path / "evaluations" / name if changes else run.path
        publish(score(experiment, run, assessment, scores), folder)


def _assess_again(experiment: Experiment, run: RunFolder) -> Assessment:
    use_compilation_cache()
    cpu.use_one_device(experiment.decoder_class.ONE_CPU_DEVICE)
    system, corpus = System(experiment, run.weights(experiment)), load_corpus(experiment, run)
    return assess(
        system, corpus, load_extras(experiment, corpus, candidate_findings(experiment), run)
    )
