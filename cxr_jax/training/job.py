"""Starts or resumes a training job, and saves what each of its stages has learnt."""

import contextlib
import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from cxr_jax.base import devices
from cxr_jax.base.cores import cores
from cxr_jax.base.messages import InputError
from cxr_jax.base.storage import write_json
from cxr_jax.data.xray.guards import Guards
from cxr_jax.data.xray.pixels import Pixels
from cxr_jax.encoders.images import Images
from cxr_jax.experiment import Experiment, Setup
from cxr_jax.models.attention import masked_mean
from cxr_jax.models.backbone import Backbone, Captioner, Variables
from cxr_jax.models.weights import Weights
from cxr_jax.pipeline.corpus import Corpus
from cxr_jax.pipeline.part import Part
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.formats.classifier import old_classifier
from cxr_jax.store.model_file import read_weights, write_model
from cxr_jax.store.seen import Seen, identities, source_kind, write_seen
from cxr_jax.training import extra
from cxr_jax.training.checkpoints import Checkpoints
from cxr_jax.training.extra import Extra
from cxr_jax.training.fine_tuning import FirstRun
from cxr_jax.training.planning import plan_experiment

STATISTICS_STUDIES = 1024
GUARD_IMAGES = 2000
CLASSIFIER = "classifier.safetensors"  # as it was before the decoder trained
FIRST_CLASSIFIER = "first_classifier.safetensors"  # to refit from, if the decoder tunes the encoder


@dataclasses.dataclass(frozen=True)
class Job:
    """What the stages of training share."""

    experiment: Experiment
    folder: RunFolder
    corpus: Corpus
    extras: Sequence[Extra]
    first: FirstRun | None  # that `train.init_from` names, until the job has a checkpoint

    @property
    def sources(self) -> list[Part]:
        """Returns the training studies of each source, beginning with the run's own."""
        return [self.corpus.train, *(each.train for each in self.extras)]

    def save(self, name: str, weights: Weights) -> None:
        """Writes the classifier and the encoder's variables to a file of the run."""
        if devices.is_writer():
            write_model(self.folder.path / name, _without_decoder(weights), self.experiment)

    def saved(self, name: str) -> Weights | None:
        """Reads what `save` wrote, if it did."""
        path = self.folder.path / name
        weights = read_weights(path, self.experiment) if path.exists() else None
        devices.wait_for_hosts(f"looked for {name}")
        return weights

    def save_classifier(self, weights: Weights) -> None:
        self.save(CLASSIFIER, weights)

    def save_model(self, weights: Weights) -> Weights:
        """Writes and returns the finished model. If nothing new was learnt, the old one stays."""
        folder, experiment = self.folder, self.experiment
        stored = folder.weights(experiment) if folder.model_file.exists() else None
        devices.wait_for_hosts("looked for a model")
        if stored and _are_equal(stored.variables, weights.variables):
            return stored
        if devices.is_writer():
            folder.write_weights(weights, experiment)
            if not experiment.decoder_tunes_encoder:  # otherwise further epochs need it
                (folder.path / CLASSIFIER).unlink(missing_ok=True)
        return weights


def start_job(
    setup: Setup, folder: RunFolder, corpus: Corpus, extras: Sequence[Extra], first: FirstRun | None
) -> tuple[Job, Weights]:
    """Returns the job and its initial weights, which have a classifier if one was fitted before."""
    if folder.has_begun:
        folder.check_pretrained(setup)
        experiment = dataclasses.replace(folder.experiment({}, ()), config=setup.config)
    else:
        experiment = plan_experiment(setup, corpus, extras, first.finding_names if first else ())
        experiment = first.extend(experiment, corpus.test) if first else experiment
    experiment.check()
    experiment.frozen(devices.all_devices())
    variables = initial_variables(experiment.model, corpus.train, experiment.config.seed)
    variables = first.variables(variables) if first else variables

    # Only now is the folder claimed, so that a mistyped setting can be put right and tried again.
    job = Job(experiment, folder, corpus, extras, first)
    devices.wait_for_hosts("checked the folder")
    if devices.is_writer():
        _claim(job)
    if not (experiment.has_classifier and (fitted := _fitted_before(job))):
        return job, Weights(variables)
    learnt = _without_decoder(fitted).variables
    return job, fitted._replace(variables={k: x | learnt[k] for k, x in variables.items()})


def initial_variables(model: Backbone, train: Part, seed: int) -> Variables:
    """Returns random parameters, pretrained ones where there are any, and the statistics."""
    variables = jax.device_get(jax.jit(model.fresh_variables)(jax.random.key(seed)))
    variables = model.pretrained(variables)
    params, constants = variables["params"], variables["constants"]
    if isinstance(model, Captioner):
        params["decoder"] = model.decoder.pretrained(params["decoder"])
    statistics = _statistics(model, variables, train.sample(STATISTICS_STUDIES))
    return {"params": params, "constants": constants | statistics}


def _statistics(model: Backbone, variables: Variables, studies: Part) -> PyTree:
    def moments(variables: Variables, images: Images) -> Array:
        regions, mask, vector = model.run(variables, "describe", images)
        return jnp.concatenate([*(masked_mean(regions**n, mask) for n in (1, 2)), vector], axis=1)

    local, channels = devices.local_devices(), len(variables["constants"]["regions"]["mean"])
    measure, placed = local.split_rows(moments), local.replicate(variables)
    rows = studies.map(lambda images: measure(placed, images), 32, "Measuring features")
    mean, square, vectors = np.split(rows.astype(np.float64), [channels, 2 * channels], axis=1)
    return {
        "regions": _standardizer(mean.mean(0), square.mean(0) - mean.mean(0) ** 2),
        "vector": _standardizer(vectors.mean(0), vectors.var(0)),
    }


def _standardizer(mean: np.ndarray, variance: np.ndarray) -> dict[str, np.ndarray]:
    # The floor keeps a channel that is nearly dead in training from exploding on another image.
    scale = (variance.clip(0) + 0.05 * variance.mean() + 1e-8) ** -0.5
    return {"mean": mean.astype(np.float32), "scale": scale.astype(np.float32)}


def _claim(job: Job) -> None:
    """Writes all that a run keeps besides its model and its results."""
    folder, experiment, corpus, first = job.folder, job.experiment, job.corpus, job.first
    if not folder.has_begun:
        data = experiment.config.data
        folder.write_experiment(experiment, **(first.notes() if first else {}))
        own = Seen.of(identities(corpus.train, corpus.val), source_kind(data.dataset, data.source))
        further = [Seen.of(identities(each.train), each.kind) for each in job.extras]
        write_seen(folder, [own, *further, *(first.lineage if first else ())])
        if job.extras:
            write_json(folder.path / extra.FILE, extra.records(job.extras))
        write_json(folder.path / "split.json", corpus.records())  # with this, it has begun
    folder.write_epochs(experiment.config.train.epochs)
    if not folder.guards_file.exists():
        inherited = first.folder.guards() if first else None
        (inherited or fit_guards(experiment, job.sources)).save(folder.guards_file)
    if first and first.weights.classifier and experiment.decoder_tunes_encoder:
        job.save(FIRST_CLASSIFIER, first.weights)


def fit_guards(experiment: Experiment, parts: Sequence[Part]) -> Guards:
    """Fits the guards to an equal sample of each part."""

    def read(path: Path) -> Pixels | None:
        with contextlib.suppress(InputError):  # preparation has already warned of it
            return experiment.preparation.read(path)
        return None

    samples = (part.sample(GUARD_IMAGES // part.slots // len(parts)) for part in parts)
    studies = [study for part in samples for study in part.studies]
    with ThreadPoolExecutor(cores()) as pool:
        images = pool.map(read, [path for study in studies for path in study.images])
        ages = [study.years for study in studies if study.years is not None]
        return Guards.fit([pixels for pixels in images if pixels is not None], ages)


def _fitted_before(job: Job) -> Weights | None:
    """Returns the classifier of an earlier start of this run, wherever that left it."""
    folder = job.folder
    if fitted := job.saved(CLASSIFIER) or job.saved(folder.model_file.name):
        return fitted
    if not folder.history() or not (epoch := (saved := Checkpoints(folder.checkpoints)).latest()):
        return None
    # Formats 1 and 2 kept the classifier among the decoder's constants.
    arrays, prefix = saved.read(epoch)[0], "constants-classifier-"
    old = {path.removeprefix(prefix): x for path, x in arrays.items() if path.startswith(prefix)}
    nothing: Variables = {"params": {}, "constants": {}}
    return Weights(nothing, old_classifier(old, job.experiment.finding_names)) if old else None


def _without_decoder(weights: Weights) -> Weights:
    params = {name: x for name, x in weights.variables["params"].items() if name != "decoder"}
    return weights._replace(variables=weights.variables | {"params": params})


def _are_equal(one: Variables, other: Variables) -> bool:
    return all(map(np.array_equal, jax.tree.leaves(one), jax.tree.leaves(other)))
