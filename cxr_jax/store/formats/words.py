"""Finds the words and sentences of a model of formats 1 and 2 that could identify a patient.

Those formats learnt a user's reports as they were.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from cxr_jax.decoding.writers.consensus import MIN_PATIENTS
from cxr_jax.decoding.writers.drafts import fluent_sentences
from cxr_jax.experiment import Experiment
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.privacy import shared_words
from cxr_jax.text.identifiers import find_identifiers, scrub
from cxr_jax.text.vocabulary import SPECIALS

NOTE = "private_words"  # in the header of a run that inherited some
SCRUBBED_FROM = 3  # the format
# Among words that cannot be traced to their reports, a title shows that names came with it.
TITLES = frozenset({"dr", "drs", "doctor", "mr", "mrs", "ms", "prof", "professor"})


def private_words(
    experiment: Experiment, run: RunFolder, visited: Sequence[Path] = ()
) -> list[str]:
    """Returns the words and sentences that keep a model from being exported."""
    header = run.header()
    if header["format_version"] >= SCRUBBED_FROM:
        return list(header.get(NOTE, ()))
    words, found = experiment.vocabulary.words[len(SPECIALS) :], []
    own = (experiment.own_vocabulary or experiment.vocabulary).words
    if experiment.dataset.private:
        stock = (experiment.wording or {}).get("benchmark", {}).values()
        if run.has_begun:
            found += _unshared(own, [[s for s, _ in each] for each in stock], experiment, run)
        else:  # an export has no reports to count patients in
            found += filter(TITLES.__contains__, words)
        found += filter(find_identifiers, (*words, *(s for each in stock for s, _ in each)))

    # A fine-tuned run keeps the words of the first, whose reports may have been a user's.
    first = RunFolder(Path(experiment.config.train.init_from or run.path))
    if first.exists and first.path not in (run.path, *visited):
        inherited = private_words(first.experiment({}, ()), first, [*visited, run.path])
        found += filter(set(words).__contains__, inherited)
    else:
        found += [x for x in words if x not in own and (x in TITLES or find_identifiers(x))]
    return list(dict.fromkeys(found))


def _unshared(
    words: Sequence[str], stock: Sequence[Sequence[str]], experiment: Experiment, run: RunFolder
) -> list[str]:
    """Returns the words and sentences that too few patients' scrubbed reports have."""
    protocol = experiment.protocol
    reports = [(entry["patient"], scrub(entry["report"])) for entry in run.split()["train"]]
    safe, patients = shared_words(reports, protocol) | set(SPECIALS), defaultdict(set)
    for patient, report in reports:
        for sentence, _ in fluent_sentences([protocol.tokens(report)]):
            patients[" ".join(sentence)].add(patient)
    # A finding's last sentence was put together from plain words, and is no report's.
    sentences = [s for own in stock for s in own[:-1] if len(patients[s]) < MIN_PATIENTS]
    # Names first, since a message shows only so many, and numbers need no pointing out.
    return sorted(set(words) - safe, key=lambda word: (not word.isalpha(), word)) + sentences
