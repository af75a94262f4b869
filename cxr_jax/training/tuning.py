"""Tunes the encoder on labels, with no decoder.

A classifier is first fitted to the untuned encoder, and the encoder then learns through it. Tuning
therefore starts from the frozen model's answers, and no random head disturbs the features (Kumar
et al., 2022). Some patients of each source are held out, to choose the epoch and to calibrate on.
"""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from cxr_jax.base import devices
from cxr_jax.base.messages import InputError, say, warn
from cxr_jax.base.storage import fingerprint
from cxr_jax.data.splits import patient_key
from cxr_jax.encoders.images import Images
from cxr_jax.experiment import Experiment, pick
from cxr_jax.models.backbone import Backbone, Variables
from cxr_jax.models.classifier.decisions import MIN_SUPPORT
from cxr_jax.models.classifier.examples import Labels, prevalence
from cxr_jax.models.classifier.ridge import auc
from cxr_jax.models.weights import Weights
from cxr_jax.pipeline.part import Part, join
from cxr_jax.store.folder import RunFolder
from cxr_jax.training.augment import training_stream
from cxr_jax.training.batches import Feed, LabelBatch, Labelled
from cxr_jax.training.classifier import is_enlarged, labels_of
from cxr_jax.training.extra import apart_from
from cxr_jax.training.fitting import fit_classifier, fit_heads
from cxr_jax.training.history import SHOWN
from cxr_jax.training.job import Job
from cxr_jax.training.loop import Trainer
from cxr_jax.training.step import Stepper, Totals, Training

FOLDER = "tuning"  # in the run, with its own checkpoints and history
UNTUNED = f"{FOLDER}/model.safetensors"
HEAD = "head"  # a linear one, which starts at zero and is added to the classifier's log-odds
# So many of a source's studies are held out, but at least a tenth and at most a third of them.
HELD_OUT_STUDIES, HELD_OUT_SHARES = 1500, (0.1, 1 / 3)
WARMUP_SHARE = 0.1  # of the steps
RESAMPLES, DOUBT = 500, 0.01  # a gain is beyond chance if no more than this share of them lose


def tune_encoder(job: Job, variables: Variables, profile: bool = False) -> Weights:
    """Returns the tuned encoder with its classifier, or the untuned one if that was no worse."""
    experiment, (learnt, held) = job.experiment, hold_out(job)
    if not (untuned := job.saved(UNTUNED)):
        job.save(UNTUNED, untuned := fit_classifier(job, variables, learnt, quiet=True))
    head = np.zeros((experiment.cells_shape[1], len(experiment.finding_names)), np.float32)
    params = {name: x for name, x in variables["params"].items() if name != "decoder"}
    start = variables | {"params": params | {HEAD: head}}

    feed = _feed(experiment, learnt)
    frozen = {"classifier": untuned.classifier}
    stepper = LabelStepper(experiment, feed, devices.all_devices().replicate(frozen))
    held_out, score = HeldOut(experiment, held), devices.local_devices().split_rows(stepper.logits)

    def logits(variables: Variables) -> Float[np.ndarray, "studies findings"]:
        placed = devices.local_devices().replicate(variables | frozen)
        return held_out.part.map(lambda x: score(placed, x), feed.batch_size, "Validating")

    say(f"Tuning the encoder on {len(feed.examples):,} studies, with {len(join(held)):,} held out")
    trainer = Trainer(
        stepper=stepper,
        seed=experiment.config.seed,
        train_batches=feed,
        validate=lambda variables: held_out.scores(logits(jax.device_get(variables))),
    )
    tuned = trainer.fit(start, RunFolder(job.folder.path / FOLDER), profile)
    before, after = logits(start), logits(tuned)
    old, new = held_out.scores(before), held_out.scores(after)
    changes = (f"{SHOWN[name]} from {old[name]:.3f} to {new[name]:.3f}" for name in old)
    say(f"On the held-out studies, tuning moved the {' and the '.join(changes)}.")

    first = job.first.weights if job.first and job.first.weights.classifier else None
    if first and not held_out.gains_beyond_chance(before, after):
        warn(
            "the encoder is left untuned, since tuning brought no gain beyond chance, and would "
            "void the first model's thresholds and limits. More labelled studies may change that."
        )
        return fit_classifier(job, variables)
    if new.get("auc", -new["loss"]) < old.get("auc", -old["loss"]):
        warn("the encoder is left untuned, since tuning made the held-out scores worse.")
        return fit_classifier(job, variables)
    if first:
        warn("the encoder has changed, so only findings that the held-out studies settle are kept.")
    del tuned["params"][HEAD]
    variables = variables | {"params": variables["params"] | tuned["params"]}
    return fit_heads(job, variables, first, learnt, held)


def hold_out(job: Job) -> tuple[list[Part], list[Part]]:
    """Returns each source's studies to learn from, and those of its other patients.

    The run's validation part is always held out. No held-out patient or picture is one that the
    encoder learns from, in any source, or that a first model has learnt from.
    """
    learnt, held = [], []
    for index, part in enumerate(job.sources):
        val = [] if index else [job.corpus.val]
        total = len(part) + sum(map(len, val))
        wanted = int(np.clip(HELD_OUT_STUDIES / total, *HELD_OUT_SHARES) * total)
        order = np.array([fingerprint(FOLDER, patient_key(s.patient)) for s in part.studies])
        is_held = order < np.sort(order)[max(0, wanted - sum(map(len, val)))]
        learnt.append(part.select(np.flatnonzero(~is_held)))
        held.append(join([part.select(np.flatnonzero(is_held)), *val]))
    held = [apart_from(part, learnt) for part in held]
    held = [job.first.unseen(part) for part in held] if job.first else held
    if not all(held):
        name = ["data.source", *(each.name for each in job.extras)][[*map(len, held)].index(0)]
        raise InputError(
            f"{name}: has no patient to hold out who is new to the model, so a tuned encoder could "
            "not be calibrated. Add other patients, or set --config.classifier.epochs=0."
        )
    return learnt, held


class LabelStepper(Stepper):
    """Takes steps on the cross-entropy of the labels that are known."""

    def __init__(self, experiment: Experiment, feed: Feed, frozen: Variables) -> None:
        own, self.experiment = experiment.config.classifier, experiment
        settings = dataclasses.replace(
            pick(Training, experiment.config.train),
            epochs=own.epochs,
            batch_size=feed.batch_size,
            accumulate=feed.accumulate,
            learning_rate=own.learning_rate,
            encoder_rate_scale=1.0,
            schedule="cosine",
            warmup_steps=int(WARMUP_SHARE * own.epochs * len(feed)),
            average_decay=0.0,
            self_critical_epochs=0,
            select="val_auc",
        )
        super().__init__(
            experiment.backbone, settings, len(feed), feed.examples.mean_length, frozen
        )

    def for_training(self, batch: LabelBatch, key: PRNGKeyArray) -> tuple[Backbone, LabelBatch]:
        return self.model, batch

    def logits(self, variables: Variables, images: Images) -> Float[Array, "batch findings"]:
        views = jnp.asarray(images.views)
        cells = self.experiment.cells({k: variables[k] for k in ("params", "constants")}, images)
        p = variables["classifier"](cells, views)[0].probability.clip(1e-6, 1 - 1e-6)
        pooled = cells.mean((1, 2), where=views[..., None, None])
        return jnp.log(p) - jnp.log1p(-p) + pooled @ variables["params"][HEAD]

    def loss(
        self, model: Backbone, variables: Variables, batch: LabelBatch, key: PRNGKeyArray
    ) -> tuple[Float[Array, ""], Totals]:
        known, labels = ~jnp.isnan(batch.labels), jnp.nan_to_num(batch.labels)
        logits = self.logits(variables, batch.images) + batch.offset
        loss = optax.sigmoid_binary_cross_entropy(logits, labels).sum(where=known)
        correct = (((logits > 0) == (labels > 0)) & known).sum()
        sums = {"loss": loss, "correct": correct, "count": known.sum(), "rows": known.any(1).sum()}
        return loss / self.mean_length / self.settings.batch_size, sums


class HeldOut:
    """Scores log-odds on the held-out studies, within each source apart."""

    def __init__(self, experiment: Experiment, parts: Sequence[Part]) -> None:
        self.part = join(parts)
        self.labels = labels_of(experiment, self.part.studies)
        self.source = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        self.measurable = [
            (source, finding)
            for source, finding in np.ndindex(len(parts), self.labels.shape[1])
            if min((self.labels[self.source == source, finding] == x).sum() for x in (0, 1))
            >= MIN_SUPPORT
        ]

    def scores(self, logits: Float[np.ndarray, "studies findings"]) -> dict[str, float]:
        """Returns the loss and, if any finding has enough cases, the mean AUC of those."""
        losses = np.logaddexp(0, logits) - self.labels * logits
        scores = {"loss": float(np.nansum(losses) / max(1, (~np.isnan(self.labels)).sum()))}
        if self.measurable:
            scores["auc"] = self._auc(logits, np.arange(len(logits)))
        return scores

    def gains_beyond_chance(self, before: np.ndarray, after: np.ndarray) -> bool:
        """Tests the gain in mean AUC, by resampling the patients."""
        if not self.measurable:
            return False
        names = [patient_key(study.patient) for study in self.part.studies]
        patient, rng = np.unique(names, return_inverse=True)[1], np.random.default_rng(0)
        count, losses = patient.max() + 1, 0
        for draws in rng.multinomial(count, np.full(count, 1 / count), RESAMPLES):
            rows = np.repeat(np.arange(len(patient)), draws[patient])
            losses += self._auc(after, rows) <= self._auc(before, rows)
        return losses <= DOUBT * RESAMPLES

    def _auc(self, logits: np.ndarray, rows: Int[np.ndarray, " rows"]) -> float:
        each = ((rows[self.source[rows] == source], finding) for source, finding in self.measurable)
        return math.fsum(auc(self.labels[at], logits[at]) for at in each) / len(self.measurable)


def _feed(experiment: Experiment, parts: Sequence[Part]) -> Feed:
    labels = [labels_of(experiment, part.studies) for part in parts]
    size, config = experiment.preparation.size, experiment.config

    def offset(part: Part, labels: Labels) -> Labels:
        """Gives the loss what an image's blur foretells, so that the encoder need not learn it."""
        enlarged = np.array([is_enlarged(study.images[0], size) for study in part.studies])
        own, usual = (
            prevalence(labels, x).clip(1e-3, 1 - 1e-3) for x in (enlarged, enlarged & False)
        )
        return np.log(own / (1 - own) * (1 - usual) / usual)

    examples = Labelled(np.concatenate(labels), np.concatenate(list(map(offset, parts, labels))))
    rows = config.classifier.batch_size
    stream = training_stream(experiment, join(parts))
    return Feed(examples, stream, rows, min(rows, config.train.accumulate))
