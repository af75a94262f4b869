"""Writes the reports that need no model, and says whether a model beats the blind ones."""

import functools
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from cxr_jax.evaluation import text_scores
from cxr_jax.evaluation.resampling import Patients, patient_numbers
from cxr_jax.findings.names import NO_FINDING
from cxr_jax.findings.terms import term
from cxr_jax.text.headings import is_headed, split_headed, with_headings, without_headings
from cxr_jax.text.protocols import Protocol
from cxr_jax.text.vocabulary import Vocabulary

Scores = Mapping[str, Any]
Paired = Mapping[str, Mapping[str, Mapping[str, float]]]  # control -> score -> difference, p

CONTROLS = {
    "fixed": "Fixed report",
    "nearest": "Nearest neighbour",
    "shuffled": "Shuffled images",
    "everything": "Every finding",
}
# Nearest-neighbour retrieval looks at the image, so it is a baseline and has no say here.
BLIND = {
    "fixed": "a fixed report",
    "shuffled": "shuffled images",
    "everything": "asserting every finding",
}
ASPECTS = {"bleu_4": ("wording", "BLEU-4"), "finding_f1": ("findings", "F1")}
ALPHA = 0.05
FIXED_SAMPLE = 10_000  # training reports
_CHUNK = 2048


def blind_controls(
    texts: Sequence[str], names: Sequence[str], fixed: str | None = None, patients: Patients = None
) -> dict[str, Sequence[str]]:
    """Returns what could be written without each study's image. `texts` are the model's own."""
    return {
        **({} if fixed is None else {"fixed": [fixed] * len(texts)}),
        "shuffled": [texts[index] for index in shuffled_order(len(texts), patients)],
        "everything": [every_finding(names)] * len(texts),
    }


def shuffled_order(n: int, patients: Patients = None) -> Int[np.ndarray, " n"]:
    """Returns the study whose output each study gets: another patient's, if there is one."""
    numbers = patient_numbers(n, patients)
    sizes = np.bincount(numbers)
    rng = np.random.default_rng(0)
    # With each patient's studies side by side, a shift by the most that one has clears them all.
    order = np.argsort(np.argsort(rng.permutation(len(sizes)))[numbers], kind="stable")
    indices = np.empty(n, int)
    indices[order] = np.roll(order, sizes.max() if len(sizes) > 1 else 1)
    own = numbers[indices] == numbers
    if own.any() and len(sizes) > 1:  # one patient has most of the studies, so others' repeat
        indices[own] = rng.choice(np.flatnonzero(numbers != sizes.argmax()), own.sum())
    return indices


def best_fixed_report(
    train_reports: Sequence[str], protocol: Protocol, vocabulary: Vocabulary
) -> str:
    """Returns the training target with the best BLEU-4 as the answer to every training study."""
    reports = sorted(train_reports)  # so that their order cannot matter
    if len(reports) > FIXED_SAMPLE:
        reports = random.Random(0).sample(reports, FIXED_SAMPLE)
    if all(map(is_headed, reports)):
        return _best_headed(reports, protocol, vocabulary)
    return protocol.text(_best_target(reports, protocol, vocabulary))


def _best_headed(reports: Sequence[str], protocol: Protocol, vocabulary: Vocabulary) -> str:
    """Chooses the report without its headings, as it is scored, and then puts them back."""
    joint = list(map(without_headings, reports))
    best = _best_target(joint, protocol, vocabulary)
    row = next(row for row, text in enumerate(joint) if best in protocol.targets(text))
    end = len(protocol.tokens(split_headed(reports[row])[0]))
    return with_headings(protocol.text(best[:end]), protocol.text(best[end:]))


def _best_target(reports: Sequence[str], protocol: Protocol, vocabulary: Vocabulary) -> list[str]:
    # With one answer for all, the k-th use of an n-gram earns a match in each study that credits
    # it k times or more. Counting those once spares scoring every pair of reports.
    studies_crediting: Counter[tuple[text_scores.Ngram, int]] = Counter()
    lengths: Counter[frozenset[int]] = Counter()
    for report in reports:
        references = protocol.references(report, vocabulary)
        studies_crediting.update(_uses(text_scores.creditable(references)))
        lengths[frozenset(map(len, references))] += 1

    @functools.cache
    def length_counts(length: int) -> list[int]:
        totals = [*text_scores.ngram_totals(length, protocol.nltk_bleu), length]
        closest = sum(n * text_scores.closest_length(length, each) for each, n in lengths.items())
        return [*(len(reports) * count for count in totals), closest]

    def counts(candidate: Sequence[str]) -> list[int]:
        matches = [0] * text_scores.ORDERS
        for use in _uses(text_scores.ngrams(candidate)):
            matches[len(use[0]) - 1] += studies_crediting[use]
        return matches + length_counts(len(candidate))

    candidates = sorted({tuple(t) for report in reports for t in protocol.targets(report)})
    bleus = text_scores.bleu(np.array(list(map(counts, candidates))), protocol.nltk_bleu)
    return list(candidates[np.lexsort(bleus.T)[-1]])  # lower orders break ties


def every_finding(names: Sequence[str]) -> str:
    """Returns one report that asserts them all, which shows what finding F1 gives for no skill."""
    return " ".join(f"{term(name).capitalize()}." for name in names if name != NO_FINDING)


def _uses(counts: Counter[text_scores.Ngram]) -> list[tuple[text_scores.Ngram, int]]:
    return [(ngram, k) for ngram, count in counts.items() for k in range(count)]


def nearest_neighbours(
    train_vectors: Float[np.ndarray, "train dim"], query_vectors: Float[np.ndarray, "queries dim"]
) -> Int[np.ndarray, " queries"]:
    """Returns each query's closest training row, by the cosine of standardised features."""
    train = np.array(train_vectors, np.float32)
    mean, deviation = train.mean(0, dtype=np.float64), train.std(0, dtype=np.float64)
    deviation[deviation < 1e-8] = np.inf  # a constant feature says nothing
    train -= mean
    train /= deviation
    train /= np.maximum(np.linalg.norm(train, axis=1, keepdims=True), 1e-12)
    queries = ((query_vectors - mean) / deviation).astype(np.float32)
    rows = max(1, _CHUNK**2 // len(train))
    chunks = np.split(queries, range(rows, len(queries), rows))
    return np.concatenate([(chunk @ train.T).argmax(1) for chunk in chunks])


def beats_blind(paired: Paired, score: str) -> bool:
    """Returns whether it beats every blind control, so their number needs no correction."""
    tests = [paired[name][score] for name in BLIND if name in paired]
    return bool(tests) and all(map(_is_win, tests))


def format_p(p: float) -> str:
    """Writes a p to three decimals, and never as zero."""
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def verdict(test: Scores, controls: Mapping[str, Scores], paired: Paired) -> str:
    """Says in one sentence whether a model does better than it could without the image."""
    blind = [name for name in BLIND if name in controls]
    if not blind or test["patients"] < 2:
        return "There is no verdict, since it takes several patients' studies and a blind control."
    if test["distinct"] == 1:
        return "The model does not beat the blind controls: it writes one report for every study."

    aspects = {score: names for score, names in ASPECTS.items() if score in test}
    if test.get("truth") == "none":  # no study's findings are known
        aspects.pop("finding_f1", None)
    if not aspects:
        return "There is no verdict, since the studies have neither reports nor labels."

    won: list[str] = []
    lost: list[str] = []
    for score, (aspect, label) in aspects.items():
        # The evidence is the strongest control, among the unbeaten if there are any.
        _, _, rival = min(
            (_is_win(paired[name][score]), -controls[name][score], name) for name in blind
        )
        p = f"p = {format_p(paired[rival][score]['p'])}".replace("= <", "< ")
        evidence = (
            f"{aspect} ({label} {test[score]:.3f} against {controls[rival][score]:.3f} for "
            f"{BLIND[rival]}, {p})"
        )
        (won if beats_blind(paired, score) else lost).append(evidence)

    rivals = "the blind controls" if len(blind) > 1 else "the one blind control available"
    if not won:
        return f"The model does not beat {rivals} on {' or on '.join(lost)}."
    if not lost:
        return f"The model beats {rivals} on {'both ' * (len(won) > 1)}{' and '.join(won)}."
    return f"The model beats {rivals} on {won[0]}, but not on {lost[0]}."


def _is_win(test: Mapping[str, float]) -> bool:
    return test["difference"] > 0 and test["p"] < ALPHA
