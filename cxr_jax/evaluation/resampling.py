"""Computes intervals and paired tests for any score that is a function of sums over studies.

A resample is then a weighted sum of counts, so no text is read twice. One patient's studies are
alike, so they are drawn or swapped together.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int

Tally = Mapping[str, Float[np.ndarray, "studies ..."]]
Sums = Mapping[str, np.ndarray]  # of a tally's rows, with any leading axes
Pool = Callable[[Sums], dict[str, np.ndarray]]  # from those to scores
Patients = Sequence[Hashable] | None  # each study's. With none, or "", a study stands alone.
Draw = Callable[[np.random.Generator, int], np.ndarray]  # a weight for each of so many patients

RESAMPLES = 2000  # so the smallest p is 0.0005
_CHUNK = 100


def total(tally: Tally) -> dict[str, np.ndarray]:
    """Sums a tally over its studies."""
    return {name: counts.sum(0) for name, counts in tally.items()}


def patient_numbers(studies: int, patients: Patients) -> Int[np.ndarray, " studies"]:
    """Numbers each study's patient, from 0 in order of appearance."""
    if patients is None:
        return np.arange(studies)
    numbers: dict[Hashable, int] = {}
    named = zip(range(studies), patients, strict=True)
    keys = (object() if patient in ("", None) else patient for _, patient in named)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)


def intervals(
    tallies: Sequence[Tally], pool: Pool, patients: Patients = None
) -> list[dict[str, list[float]]]:
    """Returns each tally's 95% percentile intervals, by drawing patients with replacement."""
    return [
        {score: percentiles(values) for score, values in pool(sums).items()}
        for sums in _weighted_sums(tallies, patients, _with_replacement)
    ]


def bootstrap_weights(studies: int, patients: Patients) -> Iterator[Float[np.ndarray, "n studies"]]:
    """Yields the same draws in chunks, for a score that is no function of sums."""
    numbers = patient_numbers(studies, patients)
    for weights in _weights(numbers.max() + 1, _with_replacement):
        yield weights[:, numbers]


def percentiles(scores: Float[np.ndarray, " resamples"]) -> list[float]:
    """Returns the 95% interval of the resamples in which a score has a value."""
    return np.percentile(scores[np.isfinite(scores)], [2.5, 97.5]).tolist()


def paired_tests(
    a: Tally, others: Sequence[Tally], pool: Pool, patients: Patients = None
) -> list[dict[str, dict[str, float]]]:
    """Returns for each other tally each score's difference from `a`, and its two-sided p.

    Outputs are swapped at random. Unlike a bootstrap's, this p is valid on a handful of patients.
    """
    gaps = [{name: a[name] - b[name] for name in a} for b in others]
    swaps = zip(others, _weighted_sums(gaps, patients, _coin) if others else [], strict=True)
    return [_test(total(a), total(b), moved, pool) for b, moved in swaps]


def _test(a: Sums, b: Sums, swaps: Sums, pool: Pool) -> dict[str, dict[str, float]]:
    def differences(moved: Mapping[str, np.ndarray | int]) -> dict[str, np.ndarray]:
        first = pool({name: a[name] - moved[name] for name in a})
        second = pool({name: b[name] + moved[name] for name in a})
        return {score: first[score] - second[score] for score in first}

    observed, swapped = differences(dict.fromkeys(a, 0)), differences(swaps)
    tests = {}
    for score, difference in observed.items():
        smaller = np.sum(abs(swapped[score]) < abs(difference) - 1e-12)
        # The observed arrangement is one more of those that are as large.
        p = (RESAMPLES + 1 - int(smaller)) / (RESAMPLES + 1)
        tests[score] = {"difference": float(difference), "p": p}
    return tests


def _with_replacement(rng: np.random.Generator, patients: int) -> np.ndarray:
    return np.bincount(rng.integers(patients, size=patients), minlength=patients)


def _coin(rng: np.random.Generator, patients: int) -> np.ndarray:
    return rng.integers(2, size=patients)


def _weighted_sums(tallies: Sequence[Tally], patients: Patients, draw: Draw) -> list[Sums]:
    """Returns each tally's sums in every resample."""
    columns = [counts.reshape(len(counts), -1) for tally in tallies for counts in tally.values()]
    numbers = patient_numbers(len(columns[0]), patients)
    edges = np.cumsum([each.shape[1] for each in columns])
    by_patient = np.zeros((numbers.max() + 1, edges[-1]))
    np.add.at(by_patient, numbers, np.hstack(columns))
    sums = np.vstack([weights @ by_patient for weights in _weights(len(by_patient), draw)])
    parts = iter(np.hsplit(sums, edges[:-1]))
    return [
        {name: next(parts).reshape(RESAMPLES, *counts.shape[1:]) for name, counts in tally.items()}
        for tally in tallies
    ]


def _weights(patients: int, draw: Draw) -> Iterator[Float[np.ndarray, "chunk patients"]]:
    """Yields every resample, in chunks that bound memory. Every call draws the same ones."""
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES // _CHUNK):
        yield np.array([draw(rng, patients) for _ in range(_CHUNK)], float)
