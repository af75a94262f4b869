"""Chooses the studies that the classifier is fitted to and calibrated on, and fits it."""

import contextlib
import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from cxr_jax.base import devices
from cxr_jax.base.messages import progress, say
from cxr_jax.encoders.images import Images
from cxr_jax.experiment import CELLS
from cxr_jax.models.backbone import Variables
from cxr_jax.models.weights import Weights
from cxr_jax.pipeline.part import Part
from cxr_jax.pipeline.store import FeatureStore
from cxr_jax.training.classifier import ClassifierFit
from cxr_jax.training.job import FIRST_CLASSIFIER, Job

FEWEST_UNSEEN = 20  # training studies, to weigh a first run's classifier on
BATCH_IMAGES = 32


def fit_classifier(
    job: Job, variables: Variables, sources: Sequence[Part] = (), quiet: bool = False
) -> Weights:
    """Fits the classifier on an encoder that has not learnt from `sources`, by default the job's.

    A first model's heads would look better than they are on studies that they learnt from, so
    those studies are left out.
    """
    sources, first = sources or job.sources, job.first
    inherited = first.weights if first else None
    if first and first.weights.classifier:
        own, *further = unseen = [first.unseen(part) for part in sources]
        if len(own) >= min(FEWEST_UNSEEN, len(sources[0])):
            sources = unseen
        elif first.finding_names == job.experiment.finding_names and not any(map(len, further)):
            say("The classifier is kept, since it has learnt from these studies already.")
            return first.weights._replace(variables=variables)
        else:
            say("The classifier is fitted anew, since the first has learnt from these studies.")
            inherited = None
    return fit_heads(job, variables, inherited, sources, quiet=quiet)


def refit_classifier(job: Job, variables: Variables) -> Weights:
    """Fits the classifier again, after the decoder has tuned the encoder."""
    held_out = [job.corpus.val, *(None for _ in job.extras)]
    return fit_heads(job, variables, job.saved(FIRST_CLASSIFIER), job.sources, held_out)


def fit_heads(
    job: Job,
    variables: Variables,
    first: Weights | None,
    sources: Sequence[Part],
    held_out: Sequence[Part | None] = (),
    quiet: bool = False,
) -> Weights:
    """Fits the classifier to each source. One with a `held_out` part is calibrated on that."""
    if len(sources) > 1 and not all(sources):  # a first model may know all of a further source
        kept = [True, *map(bool, sources[1:])]
        job = dataclasses.replace(job, extras=[*itertools.compress(job.extras, kept[1:])])
        sources = [*itertools.compress(sources, kept)]
    with _cached_cells(job, variables) as cached:
        own, *further = map(cached, sources)
        corpus = dataclasses.replace(job.corpus, train=own)
        extras = [dataclasses.replace(x, train=y) for x, y in zip(job.extras, further, strict=True)]
        held_out = [part and cached(part) for part in held_out]
        fit = ClassifierFit(job.experiment, corpus, extras, first, held_out)
        weights = fit(variables)
    if not quiet:
        fit.say_changes(weights)
    return weights


@contextlib.contextmanager
def _cached_cells(job: Job, variables: Variables) -> Iterator[Callable[[Part], Part]]:
    """Yields a function that runs a part through the tuned blocks once, and keeps the result.

    Fitting reads each study several times, and would otherwise run those blocks each time.
    """
    experiment, local = job.experiment, devices.local_devices()
    if not experiment.encoder.is_trained:
        yield lambda part: part
        return
    from cxr_jax.pipeline.stream import read_features  # it needs TensorFlow

    cells, variables = local.split_rows(experiment.cells), local.replicate(variables)

    def cached(part: Part) -> Part:
        keys = [key for own in part.keys for key in own]
        keys += keys[:1] * (-len(keys) % BATCH_IMAGES)
        batches = np.reshape(keys, (-1, BATCH_IMAGES)).tolist()
        features = zip(batches, part.read(keys, (BATCH_IMAGES, 1)), strict=True)
        for own, batch in progress(features, "Encoding", total=len(batches), leave=False, delay=2):
            grids = cells(variables, Images(batch, np.ones((BATCH_IMAGES, 1), bool)))
            for key, [grid] in zip(own, grids, strict=True):
                store.write(key, {CELLS: grid})
        return dataclasses.replace(part, read=functools.partial(read_features, [store]))

    # The next holder of the run's lock clears a folder of this name, if the process is killed.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=job.folder.path) as folder:
        store = FeatureStore(Path(folder), {CELLS: experiment.cells_shape})
        yield cached
