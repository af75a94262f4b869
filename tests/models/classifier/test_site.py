"""Calibrating to a site whose patients are not those of the training data."""

import jax
import numpy as np
import pytest
from classifier_kit import BEDSIDE_CHANNEL, classify, draw, examples, fit, noise

from cxr_jax.models.classifier.clearing import Clearing
from cxr_jax.models.classifier.site import Aim, Site, fit_site
from cxr_jax.models.classifier.views import AP, CASES, PA

NAMES = ("effusion", "edema", "pneumothorax")


def studies(count, prevalences, seed, strengths=(0.5, 0.5, 0.5)):
    cells, truth = noise(count, seed=seed), draw(count, *prevalences, seed=seed)
    cells[..., 1:4] += (truth * strengths)[:, None, None]
    return cells, truth


@pytest.fixture(scope="module")
def classifier():
    cells, truth = studies(1400, (0.1, 0.2, 0.2), seed=0)
    bedside = np.arange(len(cells)) % 2 == 0
    cells[bedside, :, :, BEDSIDE_CHANNEL] += 3
    return fit([examples(cells, truth, np.where(bedside, "AP", "PA")[:, None])], names=NAMES)


def site_of(classifier, cells, truth):
    """All of its films are PA."""
    rows = np.arange(len(cells))
    probabilities = classify(classifier, cells).probability
    return Site(probabilities, np.float32(truth), np.zeros_like(rows), rows.astype(str))


def calibrated(classifier, cells, truth, aim=None):
    return fit_site(classifier, site_of(classifier, cells, truth), [aim or Aim()] * 3)


@pytest.mark.parametrize("aim", [Aim(sensitivity=0.9), Aim(specificity=0.9)])
def test_new_studies_get_the_sites_prevalence_and_the_stated_share(classifier, aim):
    """At the site, finding 0 is common, 1 is too rare to calibrate, and 2 does not show."""
    site = studies(900, (0.5, 0.004, 0.4), seed=1, strengths=(0.5, 0.5, 0))
    new, outcomes = calibrated(classifier, *site, aim)
    cells, truth = studies(3000, (0.5, 0.2, 0.2), seed=2)
    before, after = classify(classifier, cells), classify(new, cells)
    assert before.probability[:, 0].mean() < 0.4
    assert after.probability[:, 0].mean() == pytest.approx(0.5, abs=0.04)
    cases, flagged = truth[:, 0], after.flagged[:, 0]
    share = flagged[cases].mean() if aim.sensitivity else (~flagged[~cases]).mean()
    assert share == pytest.approx(0.9, abs=0.04)
    assert list(outcomes) == [0] and (after.probability == before.probability)[:, 1].all()
    assert before.assessed[:, 2].all() and not after.assessed[:, 2].any()
    assert before.clearable.any() and not after.clearable.any()  # it cannot tell a pneumothorax


def test_views_that_the_site_did_not_supply_stay_as_they_were(classifier):
    new, _ = calibrated(classifier, *studies(400, (0.5, 0.5, 0.5), seed=1))
    old, new = ((x.calibration, x.clearing[2:]) for x in (classifier, new))
    for before, after in zip(jax.tree.leaves(old), jax.tree.leaves(new), strict=True):
        assert (before[CASES.index((AP,))] == after[CASES.index((AP,))]).all()
    assert (old[0].threshold != new[0].threshold)[CASES.index((PA,))].all()


def test_a_few_cases_of_noise_change_nothing(classifier):
    new, outcomes = calibrated(classifier, *studies(70, (0.3,) * 3, seed=1, strengths=(0, 0, 0)))
    assert not outcomes and new.calibration.assessed[0].all()


def test_labels_that_run_against_the_model_are_noticed(classifier):
    cells, truth = studies(45, (0.5, 0.5, 0.5), seed=1, strengths=(0.5, 0.5, 0))
    site = site_of(classifier, cells, truth ^ [True, False, False])
    assert [site.runs_against(finding) for finding in range(3)] == [True, False, False]


@pytest.mark.parametrize("had_limits", [True, False])
def test_the_limits_hold_at_a_site_whose_cases_are_fainter(classifier, had_limits):
    def faint(count, seed):
        cells, truth = studies(count, (0.15, 0.15, 0.15), seed, (0.4, 0.4, 0.4))
        cells[..., 1:4] -= 0.15
        return cells, truth

    cells, truth = faint(4000, seed=2)
    acute = truth.any(1)
    assert classify(classifier, cells).clearable[acute].mean() > 0.15
    if not had_limits:
        classifier = classifier._replace(clearing=Clearing.without_limits(NAMES))
        assert not classify(classifier, cells).clearable.any()
    output = classify(calibrated(classifier, *faint(1000, seed=1))[0], cells)
    assert output.clearable[acute].mean() < 0.1 and output.clearable[truth[:, 2]].mean() < 0.05
    assert output.clearable[~acute].mean() > 0.12
    assert output.acute_probability.mean() == pytest.approx(acute.mean(), abs=0.04)
