"""Keeps a model from learning the rare words of private reports, which could be names."""

import functools
from collections import Counter
from collections.abc import Sequence

from cxr_jax.data.study import Study
from cxr_jax.decoding.writers.consensus import MIN_PATIENTS
from cxr_jax.experiment import Setup
from cxr_jax.text.identifiers import REMOVED
from cxr_jax.text.protocols import Protocol


def shared_words(reports: Sequence[tuple[str, str]], protocol: Protocol) -> set[str]:
    """Returns the words that several patients share, given (patient, report) pairs."""
    pairs = {(word, patient) for patient, report in reports for word in protocol.tokens(report)}
    return {word for word, n in Counter(word for word, _ in pairs).items() if n >= MIN_PATIENTS}


def reports_to_learn(setup: Setup, studies: Sequence[Study]) -> list[str]:
    """Returns the reports, less their rare private words if a language model could spell them."""
    if not (setup.language_model and setup.dataset.private):
        return [study.report for study in studies]
    safe = shared_words([(study.patient, study.report) for study in studies], setup.tokenizer)

    @functools.cache
    def kept(word: str) -> str:
        if safe.issuperset(setup.tokenizer.tokens(word)):
            return word
        return REMOVED + word[len(word.rstrip(".,;:")) :]

    return [" ".join(map(kept, study.report.split())) for study in studies]
