"""Calibrating to a site whose prevalence is not the training data's."""

import numpy as np
import pytest
from classifier_kit import believe, draw, examples, noise

from cxr_jax.models.classifier.fitting import fit_classifier
from cxr_jax.models.classifier.site import Aim, fit_site


def studies(count, prevalences, seed, visible=(True, True, True)):
    cells, truth = noise(count, seed=seed), draw(count, *prevalences, seed=seed)
    for finding in np.flatnonzero(visible):
        cells[truth[:, finding], :, :, 1 + finding] += 0.5
    return cells, truth


@pytest.fixture(scope="module")
def classifier():
    return fit_classifier([examples(*studies(700, (0.1, 0.2, 0.2), seed=0))])


def calibrated(classifier, aim):
    """At the site, finding 0 is common, 1 is too rare to calibrate, and 2 does not show."""
    cells, truth = studies(500, (0.5, 0.006, 0.3), seed=1, visible=(True, True, False))
    probabilities, patients = believe(classifier, cells).probability, list(map(str, range(500)))
    tables, outcomes = fit_site(
        classifier.calibration,
        probabilities,
        np.float32(truth),
        np.zeros(500, int),
        patients,
        [aim] * 3,
    )
    return classifier._replace(calibration=tables), outcomes


@pytest.mark.parametrize("aim", [Aim(sensitivity=0.9), Aim(specificity=0.9)])
def test_new_studies_get_the_sites_prevalence_and_the_stated_share(classifier, aim):
    cells, truth = studies(3000, (0.5, 0.2, 0.2), seed=2)
    new, outcomes = calibrated(classifier, aim)
    before, after = believe(classifier, cells), believe(new, cells)
    assert before.probability[:, 0].mean() < 0.4 and after.probability[
        :, 0
    ].mean() == pytest.approx(0.5, abs=0.04)
    cases, flagged = truth[:, 0], after.flagged[:, 0]
    share = flagged[cases].mean() if aim.sensitivity else (~flagged[~cases]).mean()
    assert share == pytest.approx(0.9, abs=0.04)
    assert (after.probability < after.rule_out)[cases, 0].mean() <= 0.11
    assert outcomes[1].correction is None and (after.probability == before.probability)[:, 1].all()
    assert before.assessed[:, 2].all() and not after.assessed[:, 2].any()
