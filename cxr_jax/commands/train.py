"""Trains a system, from the data to the run's page. Run again, it resumes."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cxr_jax.base import cpu, devices, hosts
from cxr_jax.base.compilation import use_compilation_cache
from cxr_jax.commands.shared import ANY_KEY, AddFlag, scoring_flags, with_labeler
from cxr_jax.config import load_config
from cxr_jax.evaluation.named_scores import chosen_scores
from cxr_jax.experiment import Setup
from cxr_jax.inference.api import Model, load
from cxr_jax.reporting.assessment import assess
from cxr_jax.reporting.result_files import publish
from cxr_jax.reporting.results import score
from cxr_jax.store.folder import RunFolder
from cxr_jax.system import System
from cxr_jax.training.classifier import ClassifierFit
from cxr_jax.training.corpus import load_corpus
from cxr_jax.training.decoder import train_decoder
from cxr_jax.training.extra import load_extras
from cxr_jax.training.fine_tuning import FirstRun, inherit
from cxr_jax.training.fitting import fit_classifier, refit_classifier
from cxr_jax.training.job import start_job
from cxr_jax.training.planning import candidate_findings, check_setup
from cxr_jax.training.tuning import tune_encoder

OVERRIDES = ANY_KEY


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path
    metrics: dict[str, Any] = dataclasses.field(repr=False)  # what metrics.json holds

    @functools.cached_property
    def model(self) -> Model:
        """Returns the trained model, as `cxr_jax.load` does."""
        return load(self.folder)


def train(
    config: ConfigDict | str,
    workdir: str | os.PathLike[str] | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    scores: Sequence[str] = (),
    profile: bool = False,
) -> Run:
    """Trains and scores a system in `workdir`, or resumes the run that is there.

    `config` is a ConfigDict, or a config's name or file, as in "iu_xray:grounded". `overrides`
    sets keys by their dotted names. Bad settings and bad data raise `InputError`.
    """
    config, name = load_config(config)
    folder = RunFolder(Path(workdir or f"runs/{name}").expanduser())
    config = inherit(config, overrides or {}, folder)
    check_setup(setup := Setup(folder.check_resumable(config)))
    chosen_scores(scores)
    cpu.use_one_device(setup.decoder_class.ONE_CPU_DEVICE)
    use_compilation_cache()

    with folder.locked():
        setup = Setup(folder.check_resumable(config))  # another process may have begun meanwhile
        first = FirstRun.needed_by(setup.config, folder)

        # Load the data, and encode the images that the cache lacks.
        corpus = load_corpus(setup, folder)
        extras = load_extras(setup, corpus, candidate_findings(setup), folder)
        job, weights = start_job(setup, folder, corpus, extras, first)
        experiment = job.experiment

        # Fit the classifier, unless an earlier start of this run did.
        if experiment.has_classifier and not weights.classifier:
            ClassifierFit(experiment, corpus, extras).say_counts()
            if experiment.labels_tune_encoder:
                weights = tune_encoder(job, weights.variables, profile)
            else:
                weights = fit_classifier(job, weights.variables)
            job.save_classifier(weights)

        # Train the decoder.
        if experiment.has_decoder:
            weights = train_decoder(job, weights, profile)
            if experiment.has_classifier and experiment.decoder_tunes_encoder:
                weights = refit_classifier(job, weights.variables)
        system = System(experiment, job.save_model(weights))

        # Score the model on the test studies, which nothing above has used, and publish.
        assessment = assess(system, corpus, extras)
        if devices.is_writer():
            publish(score(experiment, folder, assessment, scores), folder.path)
        devices.wait_for_hosts("published")
    return Run(folder.path.absolute(), folder.metrics())


def flags(add: AddFlag) -> None:
    add("--config", required=True, metavar="FILE[:SYSTEM]", help="a file, or a shipped name")
    add("--workdir", type=Path, metavar="RUN", help="default: runs/CONFIG[-SYSTEM]")
    add("--profile", action="store_true", help="write an XLA trace to RUN/profile")
    scoring_flags(add)


def run(
    config: str,
    workdir: Path | None,
    profile: bool = False,
    overrides: Mapping[str, str] | None = None,
    labeler: str | None = None,
    scores: Sequence[str] = (),
) -> None:
    cpu.tune()
    hosts.join_hosts()
    train(
        config, workdir, overrides=with_labeler(overrides, labeler), scores=scores, profile=profile
    )
