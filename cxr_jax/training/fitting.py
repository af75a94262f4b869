"""Trains an experiment into its run folder. It never sees the test studies."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from cxr_jax.base import devices
from cxr_jax.base.compilation import use_compilation_cache
from cxr_jax.base.console import say
from cxr_jax.base.cores import cores
from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import write_json
from cxr_jax.data.xray.guards import Guards
from cxr_jax.data.xray.pixels import Pixels
from cxr_jax.encoders.images import Images
from cxr_jax.experiment import Experiment, Setup, pick
from cxr_jax.models.backbone import Variables
from cxr_jax.models.weights import Weights
from cxr_jax.pipeline.corpus import Corpus
from cxr_jax.pipeline.part import Part
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.formats.classifier import old_classifier
from cxr_jax.store.model_file import read_weights, write_model
from cxr_jax.store.privacy import reports_to_learn
from cxr_jax.store.seen import Seen, identities, write_seen
from cxr_jax.system import System
from cxr_jax.training import extra
from cxr_jax.training.batches import Feed, Texts
from cxr_jax.training.checkpoints import Checkpoints
from cxr_jax.training.classifier import ClassifierFit
from cxr_jax.training.context import with_context
from cxr_jax.training.corpus import load_corpus, with_reports
from cxr_jax.training.extra import Extra, load_extras
from cxr_jax.training.fine_tuning import FirstRun
from cxr_jax.training.history import History
from cxr_jax.training.initialize import initial_variables
from cxr_jax.training.loop import Trainer
from cxr_jax.training.planning import candidate_findings, plan_experiment
from cxr_jax.training.profile import write_trace
from cxr_jax.training.rewards import Reward, parse_rewards
from cxr_jax.training.self_critical import Critic
from cxr_jax.training.step import Stepper, Training
from cxr_jax.training.tensorboard import live_scalars

GUARD_IMAGES = 2000
FEWEST_UNSEEN = 20  # training studies, to weigh a first run's classifier on
VALIDATION_SCORES = ("bleu_4", "rouge_l", "cider", "finding_f1", "distinct")
CLASSIFIER = "classifier.safetensors"  # until the model is written
FIRST_CLASSIFIER = "first_classifier.safetensors"  # while the encoder is tuned, to refit from

Complete = Callable[[Variables], Weights]  # adds the classifier that goes with some variables


def fit(
    config: ConfigDict, folder: RunFolder, profile: bool = False
) -> tuple[System, Corpus, list[Extra]]:
    """Run again, it resumes."""
    use_compilation_cache()
    setup, resuming = Setup(folder.check_resumable(config)), folder.has_begun
    parse_rewards(setup.config.train.rewards)
    if resuming:
        folder.check_pretrained(setup)
    # Once there is a checkpoint or a model, that is where training starts.
    has_learnt = folder.history() or folder.model_file.exists()
    first = FirstRun.of(setup.config) if setup.config.train.init_from and not has_learnt else None
    corpus = load_corpus(setup, folder)
    extras = load_extras(setup, corpus, candidate_findings(setup), folder)
    if resuming:
        experiment = dataclasses.replace(folder.experiment({}, ()), config=setup.config)
    else:
        experiment = plan_experiment(setup, corpus, extras, first.finding_names if first else ())
        experiment = first.extend(experiment, corpus.test) if first else experiment
    experiment.check()
    experiment.frozen(devices.all_devices())  # bad weights are found before the folder is claimed
    variables = initial_variables(experiment.model, corpus.train, experiment.config.seed)
    variables = first.variables(variables) if first else variables

    # Only now is the folder claimed, so that a mistyped setting can be put right and tried again.
    devices.wait_for_hosts("checked the folder")
    stored = folder.weights(experiment) if folder.model_file.exists() else None
    if devices.is_writer():
        _claim(folder, experiment, corpus, extras, first)
    complete = _completer(folder, experiment, corpus, extras, first, stored, variables)
    if experiment.has_decoder:
        variables = _train_decoder(folder, experiment, corpus, variables, complete, profile)
    if stored and (not experiment.has_decoder or _are_equal(stored.variables, variables)):
        return System(experiment, stored), corpus, extras
    weights = complete(variables)
    devices.wait_for_hosts("read the folder")
    if devices.is_writer():
        folder.write_weights(weights, experiment)
        (folder.path / CLASSIFIER).unlink(missing_ok=True)
    return System(experiment, weights), corpus, extras


def _claim(
    folder: RunFolder,
    experiment: Experiment,
    corpus: Corpus,
    extras: Sequence[Extra],
    first: FirstRun | None,
) -> None:
    if not folder.has_begun:
        folder.write_experiment(experiment, **(first.notes() if first else {}))
        learnt = identities(corpus.train, corpus.val, *(each.train for each in extras))
        write_seen(folder, [Seen.of(learnt), *(first.lineage if first else ())])
        if extras:
            write_json(folder.path / extra.FILE, extra.records(extras))
        write_json(folder.path / "split.json", corpus.records())  # with this, it has begun
    folder.write_epochs(experiment.config.train.epochs)
    if not folder.guards_file.exists():
        parts = [corpus.train, *(each.train for each in extras)]
        fit_guards(experiment, parts).save(folder.guards_file)


def _completer(
    folder: RunFolder,
    experiment: Experiment,
    corpus: Corpus,
    extras: Sequence[Extra],
    first: FirstRun | None,
    stored: Weights | None,
    variables: Variables,
) -> Complete:
    """On a frozen encoder the classifier is fitted once. On a tuned one, whenever it is needed."""
    if not experiment.has_classifier:
        return Weights

    def kept(name: str, weights: Weights | None = None) -> Weights | None:
        path = folder.path / name
        if weights and devices.is_writer():
            write_model(path, weights._replace(variables={}), experiment)
        return weights or (read_weights(path, experiment) if path.exists() else None)

    if experiment.encoder.is_trained:
        inherited = first.weights if first else None
        return ClassifierFit(experiment, corpus, extras, kept(FIRST_CLASSIFIER, inherited))
    fitted = stored or kept(CLASSIFIER) or _from_old_checkpoint(folder, experiment)
    devices.wait_for_hosts("looked for a classifier")
    if not fitted:
        fitted = _fit_classifier(experiment, corpus, extras, first, variables)
        kept(CLASSIFIER, fitted)
    return lambda variables: fitted._replace(variables=variables)


def _fit_classifier(
    experiment: Experiment,
    corpus: Corpus,
    extras: Sequence[Extra],
    first: FirstRun | None,
    variables: Variables,
) -> Weights:
    """On studies that they learnt from, a first run's heads would look better than they are."""
    inherited = first.weights if first else None
    if first and first.weights.classifier:
        train, further = first.unseen(corpus.train), [first.unseen(x.train) for x in extras]
        if len(train) >= min(FEWEST_UNSEEN, len(corpus.train)):
            corpus = dataclasses.replace(corpus, train=train)
            pairs = zip(extras, further, strict=True)
            extras = [dataclasses.replace(x, train=part) for x, part in pairs if len(part)]
        elif first.finding_names == experiment.finding_names and not any(map(len, further)):
            say("The classifier is kept, since it has learnt from these studies already")
            return first.weights
        else:
            say("The classifier is fitted anew, since the first has learnt from these studies")
            inherited = None
    fitter = ClassifierFit(experiment, corpus, extras, inherited)
    fitter.say_changes(fitted := fitter(variables))
    return fitted


def _from_old_checkpoint(folder: RunFolder, experiment: Experiment) -> Weights | None:
    """Formats 1 and 2 kept the classifier among the decoder's constants."""
    if not folder.history() or not (epoch := (saved := Checkpoints(folder.checkpoints)).latest()):
        return None
    arrays, prefix = saved.read(epoch)[0], "constants-classifier-"
    old = {path.removeprefix(prefix): x for path, x in arrays.items() if path.startswith(prefix)}
    return Weights({}, old_classifier(old, experiment.finding_names)) if old else None


def _train_decoder(
    folder: RunFolder,
    experiment: Experiment,
    corpus: Corpus,
    variables: Variables,
    complete: Complete,
    profile: bool,
) -> Variables:
    train, val = (with_reports(with_context(experiment, x)) for x in (corpus.train, corpus.val))
    trainer = make_trainer(experiment, train, val, complete)
    state = jax.device_get(jax.jit(trainer.stepper.init)(variables))
    if profile:
        write_trace(trainer, state, folder.path / "profile")
    with contextlib.ExitStack() as stack:
        records: list[Callable[[History], None]] = [folder.write_history]
        if devices.is_writer():
            records.append(stack.enter_context(live_scalars(folder.path / "tensorboard")))
        return trainer.fit(state, Checkpoints(folder.checkpoints), records)


def make_trainer(
    experiment: Experiment, train: Part, val: Part, complete: Complete = Weights
) -> Trainer:
    settings, generator = pick(Training, experiment.config.train), experiment.generator
    train_feed = make_feed(experiment, train, reports_to_learn(experiment, train.studies))
    val_feed = make_feed(experiment, val, [study.report for study in val.studies])
    scorer, decode = experiment.scorer(val.studies), experiment.config.decode
    # `decode.batch_size` leaves room for a study's samples, and validation draws none.
    room = decode.batch_size * decode.samples // decode.beam_size
    val_batch_size = max(decode.batch_size, min(room, settings.batch_size))

    def likeliest(weights: Weights, images: Images) -> np.ndarray:
        return generator.likeliest(
            weights.variables, images, experiment.told_findings(weights, images)
        )

    def val_scores(variables: Variables) -> dict[str, float]:
        write = functools.partial(likeliest, experiment.placed(complete(variables)))
        tokens = val.map(write, val_batch_size, "Validating")
        scores = scorer.scores([generator.output(row).text for row in tokens])
        return {name: scores[name] for name in VALIDATION_SCORES}

    critic = None
    if settings.self_critical_epochs:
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
        group, local = settings.self_critical_group, experiment.frozen(devices.local_devices())
        critic = Critic(generator, reward, train_feed.texts.study, group, local)
    sizes, frozen = (
        (len(train_feed), train_feed.texts.mean_length),
        experiment.frozen(devices.all_devices()),
    )
    return Trainer(
        stepper=Stepper(experiment.captioner, settings, *sizes, frozen),
        seed=experiment.config.seed,
        train_batches=train_feed,
        val_batches=lambda: val_feed(np.random.default_rng(0), val_feed.texts.longest),
        val_scores=val_scores,
        critic=critic,
        lengths=train_feed.lengths(),
    )


def make_feed(experiment: Experiment, part: Part, reports: Sequence[str]) -> Feed:
    texts = Texts(reports, experiment.tokenizer, experiment.pieces, experiment.finding_names)
    train = experiment.config.train
    return Feed(texts, part.stream, train.batch_size, train.accumulate)


def fit_guards(experiment: Experiment, parts: Sequence[Part]) -> Guards:
    def read(path: Path) -> Pixels | None:
        with contextlib.suppress(InputError):  # preparation has already warned of it
            return experiment.preparation.read(path)
        return None

    samples = (part.sample(GUARD_IMAGES // part.slots // len(parts)) for part in parts)
    studies = [study for part in samples for study in part.studies]
    with ThreadPoolExecutor(cores()) as pool:
        images = pool.map(read, [path for study in studies for path in study.images])
        ages = [float(age[0]) for s in studies if (age := re.match(r"\d+", s.age))]
        return Guards.fit([pixels for pixels in images if pixels is not None], ages)


def _are_equal(one: Variables, other: Variables) -> bool:
    return all(map(np.array_equal, jax.tree.leaves(one), jax.tree.leaves(other)))
