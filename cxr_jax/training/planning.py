"""Checks a setup, and takes from its training studies the findings and the words to learn."""

from collections.abc import Sequence
from typing import Any

from cxr_jax.base.messages import InputError, say
from cxr_jax.data.datasets.dataset import Source
from cxr_jax.data.study import Study
from cxr_jax.decoding.writers.consensus import MIN_PATIENTS, learn_stock
from cxr_jax.experiment import Experiment, Setup, pick
from cxr_jax.findings.labeler import knows
from cxr_jax.findings.labelers import get_labeler
from cxr_jax.findings.names import FURTHER, GROUPS
from cxr_jax.pipeline.corpus import Corpus
from cxr_jax.store.privacy import reports_to_learn, shared_words
from cxr_jax.text.vocabulary import SPECIALS, Vocabulary
from cxr_jax.training.augment import get_recipe
from cxr_jax.training.corpus import check_context, labelled_findings, with_reports
from cxr_jax.training.extra import Extra
from cxr_jax.training.self_critical import parse_rewards

MIN_REPORTS = 20  # with fewer, a system that can do without a decoder has none


def check_setup(setup: Setup) -> None:
    """Refuses, before any data is read, the settings that training would only fail on later."""
    get_labeler(setup.config.data.labeler)
    parse_rewards(setup.config.train.rewards)
    if setup.config.data.augment:
        get_recipe(setup.config.data.augment)


def candidate_findings(setup: Setup) -> tuple[str, ...]:
    """Returns the findings that the sources are asked for."""
    own = setup.dataset.finding_names
    # A mass is part of the group `nodule`, but unlike a small nodule it can be seen at this size.
    further = (*FURTHER, "mass") if own == GROUPS else ()
    return pick(Source, setup.config.data).finding_names or own + further


def plan_experiment(
    setup: Setup, corpus: Corpus, extras: Sequence[Extra], inherited: Sequence[str] = ()
) -> Experiment:
    """Returns the experiment. The findings `inherited` from a first model keep their places."""
    studies, reported = corpus.train.studies, with_reports(corpus.train).studies
    validated, enough = len(with_reports(corpus.val)), len(reported) >= MIN_REPORTS
    has_decoder = bool(reported and validated)
    if setup.is_careful and not (has_decoder and enough):
        say(
            f"No decoder is trained: it takes {MIN_REPORTS} reports in training and one in "
            f"validation, and there are {len(reported):,} and {validated:,}"
        )
        has_decoder = False
    elif not has_decoder:
        raise InputError(
            f"{setup.config.data.source}: {setup.config.system} needs reports in the training and "
            "validation parts. To learn from labels, use --config=FILE:grounded"
        )

    _check_tuning(setup, has_decoder)

    at_home = _taught(setup, studies, has_decoder or enough)
    taught = at_home.union(*(_taught(setup, each.train.studies, True) for each in extras))
    wanted = candidate_findings(setup)
    untaught = [name for name in wanted if name not in {*taught, *inherited}]
    if untaught and (setup.config.data.findings or not taught):
        cause = "no reports can tell it"
        if reported and not enough and knows(untaught[0]):
            cause = f"it takes {MIN_REPORTS} training reports to learn it from, not {len(reported)}"
        raise InputError(
            f"{setup.config.data.source or setup.dataset.name}: no column of labels is named "
            f"{untaught[0]!r}, and {cause} (data.findings)"
        )
    names = tuple(dict.fromkeys([*inherited, *filter(taught.__contains__, wanted)]))
    if not at_home.intersection(names):
        raise InputError(f"{setup.config.data.source}: labels none of {', '.join(names)}")
    check_context(setup, reported)
    return Experiment(
        setup.config,
        finding_names=names,
        borrowed_findings=tuple(name for name in names if name not in at_home),
        vocabulary=_vocabulary(setup, reported) if has_decoder else Vocabulary(SPECIALS),
        wording=(has_decoder and _wording(setup, reported, names)) or None,
    )


def _check_tuning(setup: Setup, has_decoder: bool) -> None:
    """Refuses tuning or augmentation that would change nothing."""
    config = setup.config
    if setup.labels_tune_encoder:
        return
    if not has_decoder and setup.encoder.is_trained and not config.train.init_from:
        raise InputError(
            "nothing would tune the encoder, since there is no decoder and classifier.epochs is 0. "
            "Raise --config.classifier.epochs."
        )
    if config.data.augment and not has_decoder:
        raise InputError(
            "data.augment would change nothing, since a frozen encoder's classifier learns from "
            "images as they are. Tune the encoder, as with --config.encoder.finetune_blocks=4."
        )
    if config.data.augment and setup.has_classifier and not setup.encoder.is_trained:
        say("The encoder is frozen, so data.augment changes the decoder, and not the classifier.")


def _wording(setup: Setup, studies: Sequence[Study], names: Sequence[str]) -> dict[str, Any]:
    wording: dict[str, Any] = {}
    if setup.has_classifier:
        wording["benchmark"] = learn_stock(studies, setup.tokenizer, names)
    if setup.language_model:
        texts = (setup.tokenizer.pieces(report)[0] for report in reports_to_learn(setup, studies))
        wording["pieces"] = list(Vocabulary.build(texts, 1).words[len(SPECIALS) :])
    return wording


def _taught(setup: Setup, studies: Sequence[Study], by_reports: bool) -> set[str]:
    """Returns the findings that these studies label, in columns or in their reports."""
    asked = pick(Source, setup.config.data).finding_names or setup.dataset.finding_names
    reads = by_reports and any(study.report for study in studies)
    return labelled_findings(studies) | {name for name in asked if reads and knows(name)}


def _vocabulary(setup: Setup, studies: Sequence[Study]) -> Vocabulary:
    protocol = setup.protocol
    vocabulary = Vocabulary.build((protocol.tokens(s.report) for s in studies), protocol.min_count)
    rule = f"occurs {protocol.min_count} times"
    if setup.dataset.private:
        kept = shared_words([(s.patient, s.report) for s in studies], protocol) | set(SPECIALS)
        vocabulary = Vocabulary(filter(kept.__contains__, vocabulary.words))
        rule += f", in the reports of {MIN_PATIENTS} patients"
    if len(vocabulary) == len(SPECIALS):
        raise InputError(f"{setup.config.data.source}: no training word {rule}")
    return vocabulary
