"""Intervals and paired tests for any score that is a function of sums over studies.

A resample is then a weighted sum of per-study counts, so no text is read twice.
"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from jaxtyping import Float

Tally = Mapping[str, Float[np.ndarray, "studies ..."]]
# From a tally's sums to scores, over any leading axes.
Pool = Callable[[Mapping[str, np.ndarray]], dict[str, np.ndarray]]

RESAMPLES = 2000  # so the smallest p is 0.0005
_CHUNK = 100


def total(tally: Tally) -> dict[str, np.ndarray]:
    return {name: counts.sum(0) for name, counts in tally.items()}


def intervals(tally: Tally, pool: Pool) -> dict[str, list[float]]:
    """95% percentile intervals, by drawing studies with replacement."""

    def draw(rng: np.random.Generator, n: int) -> np.ndarray:
        return np.bincount(rng.integers(n, size=n), minlength=n)

    chunks = [pool(sums) for sums in _weighted_sums(tally, draw)]
    return {
        score: np.percentile([chunk[score] for chunk in chunks], [2.5, 97.5]).tolist()
        for score in chunks[0]
    }


def paired_test(a: Tally, b: Tally, pool: Pool) -> dict[str, dict[str, float]]:
    """Each score's difference, a - b, and its two-sided p, by swapping outputs at random.

    Unlike a bootstrap's, this p stays valid on a handful of studies.
    """
    sum_a, sum_b = total(a), total(b)

    def differences(moved: Mapping[str, np.ndarray | int]) -> dict[str, np.ndarray]:
        first = pool({name: sum_a[name] - moved[name] for name in a})
        second = pool({name: sum_b[name] + moved[name] for name in a})
        return {score: first[score] - second[score] for score in first}

    observed = differences(dict.fromkeys(a, 0))
    as_large = dict.fromkeys(observed, 1)  # the observed arrangement is one of them
    gaps = {name: a[name] - b[name] for name in a}
    for moved in _weighted_sums(gaps, lambda rng, n: rng.integers(2, size=n)):
        for score, difference in differences(moved).items():
            as_large[score] += int(np.sum(abs(difference) >= abs(observed[score]) - 1e-12))
    return {
        score: {"difference": float(observed[score]), "p": as_large[score] / (RESAMPLES + 1)}
        for score in observed
    }


def _weighted_sums(
    tally: Tally, draw: Callable[[np.random.Generator, int], np.ndarray]
) -> Iterator[dict[str, np.ndarray]]:
    """The sums of every resample, in chunks that bound memory. Every call draws the same ones."""
    rng = np.random.default_rng(0)
    studies = len(next(iter(tally.values())))
    for _ in range(RESAMPLES // _CHUNK):
        weights = np.array([draw(rng, studies) for _ in range(_CHUNK)], float)
        yield {name: weights @ counts for name, counts in tally.items()}
