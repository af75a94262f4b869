"""Tells PA, AP and lateral views apart by their features, and names the cases that they make.

A study's case is the kinds of its one or two views. Each case is calibrated on its own.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cxr_jax.models.classifier.examples import Examples, patient_groups, zone_weights
from cxr_jax.models.classifier.ridge import FOLDS, fit_ridge, make_targets

KINDS = PA, LATERAL, AP = 0, 1, 2  # a frontal view counts as PA where AP cannot be told from it
CASES = (*((kind,) for kind in KINDS), *itertools.combinations_with_replacement(KINDS, 2))

SAMPLE_STUDIES = 1000  # of each source
MIN_LATERALS = 20
MIN_BEDSIDE = 150  # AP views, and PA ones. Fewer would leave each with too few cases of a finding
MIN_ACCURACY = 0.85
# The share of the variance that lies between two clusters. One normal distribution gives 0.64.
MIN_SEPARATION = 0.8

Test = tuple[Float[np.ndarray, "zones channels"], float]  # true where `x . kernel > offset`


class ViewTests(NamedTuple):
    """Two linear tests: whether a view is lateral, and else whether it is AP."""

    kernel: Float[Array | np.ndarray, "2 zones channels"]
    offset: Float[Array | np.ndarray, " 2"]

    def __call__(
        self,
        pooled: Float[Array | np.ndarray, "batch views zones channels"],
        views: Bool[Array | np.ndarray, "batch views"],
    ) -> Bool[Array | np.ndarray, "batch views kinds"]:
        """Returns each view's kind. It serves NumPy in fitting, and JAX in prediction."""
        passed = pooled.reshape(*views.shape, -1) @ self.kernel.reshape(2, -1).T > self.offset
        lateral, bedside = passed[..., :1], passed[..., 1:]
        kind = LATERAL * lateral + AP * (bedside & ~lateral)
        return (kind == np.array(KINDS)) & views[..., None]

    def name(self, case: Sequence[int]) -> str:
        names = {PA: "PA" if self.kernel[1].any() else "frontal", LATERAL: "lateral", AP: "AP"}
        return " and ".join(names[kind] for kind in (PA, AP, LATERAL) if kind in case)

    def cases(self) -> dict[str, int]:
        """Names the usual cases that these tests can give, each with its index in CASES."""
        possible = {PA, *(kind for kind, test in enumerate(self.kernel, 1) if test.any())}
        usual = (PA,), (LATERAL,), (AP,), (PA, LATERAL), (LATERAL, AP)
        return {self.name(case): CASES.index(case) for case in usual if possible.issuperset(case)}


def case_of(counts: Int[Array | np.ndarray, "batch kinds"]) -> Int[Array, " batch"]:
    """Returns an index into CASES, from how many views of each kind a study has."""
    known = np.array([np.bincount(case, minlength=len(KINDS)) for case in CASES])
    return jnp.argmax((counts[:, None] == known).all(-1), axis=1)


def fit_view_tests(sources: Sequence[Examples]) -> ViewTests:
    """Fits the tests to known positions if there are enough, or to how a study's views differ."""
    samples = [(source, source.sample(SAMPLE_STUDIES)) for source in sources]
    x = np.concatenate([each.pooled(rows)[each.views[rows]] for each, rows in samples])
    positions = np.concatenate([each.positions[rows][each.views[rows]] for each, rows in samples])
    counts = np.concatenate([each.views[rows].sum(1) for each, rows in samples])
    study = np.repeat(np.arange(len(counts)), counts)
    patients = [each.patients[row] for each, rows in samples for row in rows]
    fold, weights = patient_groups(patients, FOLDS)[study], zone_weights(sources[0].cells)

    def test(yes: np.ndarray, no: np.ndarray, fewest: int) -> Test:
        if min(yes.sum(), no.sum()) >= fewest:
            known, answer = x[yes | no], yes[yes | no]
            targets = make_targets(answer[:, None].astype(np.float32), fold[yes | no])
            (*_, kernel), scores = fit_ridge(known, np.arange(len(known)), targets, weights)
            middle = (scores[answer].mean() + scores[~answer].mean()) / 2
            if ((scores[:, 0] > middle) == answer).mean() >= MIN_ACCURACY:
                centre = known.mean(0, dtype=np.float32)
                return kernel[..., 0], float((centre * kernel[..., 0]).sum() + middle)
        return np.zeros(x.shape[1:], np.float32), 0.0

    lateral, frontal = positions == "LATERAL", np.isin(positions, ["PA", "AP", "FRONTAL"])
    if min(lateral.sum(), frontal.sum()) < MIN_LATERALS:
        lateral = _lateral_by_pairs(x[:, 0].astype(np.float32), study, frontal)
        frontal = ~lateral
    # A frontal view that comes with a lateral one was nearly always taken standing.
    standing = frontal & np.isin(study, study[lateral]) & (positions != "AP")
    tests = [
        test(lateral, frontal, MIN_LATERALS),
        test(positions == "AP", (positions == "PA") | standing, MIN_BEDSIDE),
    ]
    return ViewTests(np.stack([x for x, _ in tests]), np.array([x for _, x in tests], np.float32))


def _lateral_by_pairs(
    x: Float[np.ndarray, "views channels"],
    study: Int[np.ndarray, " views"],
    frontal: Bool[np.ndarray, " views"],
) -> Bool[np.ndarray, " views"]:
    """Splits the views in two, along the direction in which a study's two views differ most."""
    second, none = np.flatnonzero(np.diff(study) == 0) + 1, np.zeros(len(x), bool)
    if len(second) < MIN_LATERALS:
        return none
    gaps = x[second] - x[second - 1]
    place = x @ (np.linalg.eigh(gaps @ gaps.T)[1][:, -1] @ gaps)
    ordered, below = np.sort(place - place.mean()), np.arange(1, len(x))
    between = ordered.cumsum()[:-1] ** 2 / below / (len(x) - below)  # Otsu's criterion
    if between.max() <= MIN_SEPARATION * place.var():
        return none
    above = place - place.mean() > ordered[between.argmax()]
    # The frontal cluster is that of the known frontal views, or else of most first views.
    likely_frontal = frontal if frontal.any() else ~np.isin(np.arange(len(x)), second)
    return ~above if above[likely_frontal].mean() > 0.5 else above
