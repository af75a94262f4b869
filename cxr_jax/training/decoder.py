"""Trains the decoder on the reports, with the one trainer."""

import dataclasses

import jax
import numpy as np

from cxr_jax.base import devices
from cxr_jax.encoders.images import Images
from cxr_jax.experiment import Experiment, pick
from cxr_jax.models.backbone import Variables
from cxr_jax.models.weights import Weights
from cxr_jax.pipeline.part import Part
from cxr_jax.store.privacy import reports_to_learn
from cxr_jax.training.augment import training_stream
from cxr_jax.training.batches import Feed, Stream, Texts
from cxr_jax.training.corpus import with_context, with_reports
from cxr_jax.training.job import Job
from cxr_jax.training.loop import Trainer, mean_losses
from cxr_jax.training.self_critical import Critic, Reward, parse_rewards
from cxr_jax.training.step import Stepper, Training

VALIDATION_SCORES = ("bleu_4", "rouge_l", "cider", "finding_f1", "distinct")


def train_decoder(job: Job, weights: Weights, profile: bool = False) -> Weights:
    """Returns the weights with the variables of the best epoch."""
    experiment, corpus = job.experiment, job.corpus
    train, val = (with_reports(with_context(experiment, x)) for x in (corpus.train, corpus.val))
    trainer = make_trainer(experiment, train, val, weights)
    return weights._replace(variables=trainer.fit(weights.variables, job.folder, profile))


def make_trainer(
    experiment: Experiment, train: Part, val: Part, fitted: Weights | None = None
) -> Trainer:
    """Returns the decoder's trainer. In validation, `fitted` tells the decoder the findings."""
    settings, generator = pick(Training, experiment.config.train), experiment.generator
    if experiment.labels_tune_encoder:  # the classifier is calibrated on the encoder as it is now
        settings = dataclasses.replace(settings, encoder_rate_scale=0.0)

    def feed(reports: list[str], stream: Stream) -> Feed:
        texts = Texts(reports, experiment.tokenizer, experiment.pieces, experiment.finding_names)
        return Feed(texts, stream, settings.batch_size, settings.accumulate)

    reports = list(reports_to_learn(experiment, train.studies))
    train_feed = feed(reports, training_stream(experiment, train))
    val_feed = feed([study.report for study in val.studies], lambda plan, rng: val.stream(plan))
    texts, frozen = train_feed.examples, experiment.frozen(devices.all_devices())
    stepper = Stepper(experiment.captioner, settings, len(train_feed), texts.mean_length, frozen)
    scorer, decode = experiment.scorer(val.studies), experiment.config.decode
    # `decode.batch_size` leaves room for a study's samples, and validation draws none.
    room = decode.batch_size * decode.samples // decode.beam_size
    val_batch_size = max(decode.batch_size, min(room, settings.batch_size))

    def validate(variables: Variables) -> dict[str, float]:
        """Scores decoded reports too, since the loss can fall while all reports become one."""
        batches = val_feed(np.random.default_rng(0), length=val_feed.examples.longest)
        losses = mean_losses(stepper, variables, batches)
        now = (fitted or Weights({}))._replace(variables=jax.device_get(variables))
        now = experiment.placed(now)
        # A classifier suits only the encoder that it was fitted to.
        told_by = experiment.placed(fitted) if fitted and experiment.decoder_tunes_encoder else now

        def likeliest(images: Images) -> np.ndarray:
            findings = experiment.told_findings(told_by, images)
            return generator.likeliest(now.variables, images, findings)

        tokens = val.map(likeliest, val_batch_size, "Validating")
        scores = scorer.scores([generator.output(row).text for row in tokens])
        return losses | {name: scores[name] for name in VALIDATION_SCORES}

    return Trainer(
        stepper=stepper,
        seed=experiment.config.seed,
        train_batches=train_feed,
        validate=validate,
        critic=_critic(experiment, train, texts.study) if settings.self_critical_epochs else None,
    )


def _critic(experiment: Experiment, train: Part, study: np.ndarray) -> Critic:
    settings = experiment.config.train
    weights = {"cider": settings.cider_reward, "finding_f1": settings.finding_reward}
    reward = Reward(
        weights | parse_rewards(settings.rewards),
        [study.report for study in train.studies],
        experiment.protocol,
        experiment.vocabulary,
        experiment.finding_names,
        headed=experiment.config.data.section == "both",
    )
    reward([train.studies[0].report], [0])  # a score that fails should do so before any epoch
    frozen = experiment.frozen(devices.local_devices())
    return Critic(experiment.generator, reward, study, settings.self_critical_group, frozen)
