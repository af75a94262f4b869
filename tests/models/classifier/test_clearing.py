"""The limits below which a study is cleared, on random features whose truth is known."""

import numpy as np
import pytest
from classifier_kit import LATERAL_CHANNEL, classify, draw, examples, fit, noise

from cxr_jax.models.classifier.decisions import fewest_for_limit, limit_below

NAMES = ("effusion", "pneumothorax", "cardiomegaly")


def studies(count, seed, prevalences=(0.2, 0.15, 0.3), strengths=(0.5, 0.5, 0.5), views=1):
    cells, truth = noise(count, views, seed), draw(count, *prevalences, seed=seed)
    cells[:, 0, :, 1:4] += (truth * strengths)[:, None]
    cells[:, 1:, :, LATERAL_CHANNEL] += 3
    return cells, truth


@pytest.fixture(scope="module")
def classifier():
    return fit([examples(*studies(800, seed=0))], names=NAMES)


def test_it_clears_many_normal_studies_and_few_acute_ones(classifier):
    cells, truth = studies(4000, seed=1)
    output, acute = classify(classifier, cells), truth[:, :2].any(1)
    assert output.clearable[acute].mean() < 0.1 and output.clearable[truth[:, 1]].mean() < 0.05
    assert output.clearable[~acute & truth[:, 2]].mean() > 0.25  # a large heart is not acute
    assert output.acute_probability.mean() == pytest.approx(acute.mean(), abs=0.03)
    assert (output.acute_probability >= output.probability[:, :2].max(1)).all()


def test_a_limit_holds_on_new_cases_nine_times_in_ten():
    limits = [limit_below(cases, 0.1) for cases in np.random.default_rng(0).random((1000, 100))]
    assert np.mean(np.array(limits) <= 0.1) > 0.9 and np.mean(limits) > 0.05


def test_too_few_cases_give_no_limit_and_no_limit_denies_what_is_likely():
    for missed in 0.1, 0.05:
        sure = np.full(fewest_for_limit(missed), 0.98)
        assert (limit_below(sure[1:], missed), limit_below(sure, missed)) == (0, 0.5)


def test_nothing_is_cleared_where_a_pneumothorax_cannot_be_told():
    cells, truth = studies(800, seed=0, strengths=(0.5, 0, 0.5))
    output = classify(fit([examples(cells, truth)], names=NAMES), cells)
    assert not output.clearable.any() and not output.has_limits.any()


def test_a_limit_holds_in_the_source_with_the_fainter_cases():
    faint = {"strengths": (0.3, 0.3, 0.3)}
    sources = [examples(*studies(1500, 0)), examples(*studies(600, 1, **faint), name="other")]
    cells, truth = studies(4000, 2, **faint)
    assert (
        0 < classify(fit(sources, names=NAMES), cells).clearable[truth[:, :2].any(1)].mean() < 0.1
    )


def test_pairs_of_views_learn_of_a_pneumothorax_from_lone_frontal_ones():
    pairs = examples(*studies(500, 0, (0.2, 0.004, 0.3), views=2), ["PA", "LATERAL"])
    classifier = fit([pairs, examples(*studies(900, 1), "PA", name="other")], names=NAMES)
    cells, truth = studies(4000, 2, views=2)
    cleared = classify(classifier, cells).clearable
    assert cleared[truth[:, 1]].mean() < 0.05 and cleared[~truth[:, :2].any(1)].mean() > 0.25


def test_fine_tuning_keeps_a_limit_only_while_the_probabilities_under_it_stay(classifier):
    def tuned(*prevalences):
        return fit([examples(*studies(120, 1, prevalences))], classifier, NAMES).clearing

    old, kept, changed = classifier.clearing, tuned(0.01, 0.01, 0.3), tuned(0.01, 0.25, 0.3)
    assert (kept.limit[0], kept.pneumothorax_limit[0]) == (old.limit[0], old.pneumothorax_limit[0])
    assert old.pneumothorax_limit[0] > 0 == changed.pneumothorax_limit[0]
