"""The classifier, on random features whose truth is known."""

import dataclasses

import numpy as np
import pytest
from classifier_kit import BEDSIDE_CHANNEL, LATERAL_CHANNEL, classify, draw, examples, fit, noise

from cxr_jax.models.classifier import attention, decisions, linear, ridge
from cxr_jax.models.classifier.classifier import ClassifierOutput
from cxr_jax.models.classifier.examples import link_patients
from cxr_jax.models.classifier.ridge import auc, make_targets
from cxr_jax.models.classifier.views import AP, CASES, LATERAL, PA, fit_view_tests


def pairs(studies, seed):
    """Finding 0 shows in one corner of the frontal view. Finding 1 is noise, and 2 is rare."""
    cells, truth = noise(studies, 2, seed), draw(studies, 0.3, 0.3, 0.01, seed=seed)
    cells[:, 1, :, LATERAL_CHANNEL] += 3
    cells[truth[:, 0], 0, 3, 1] += 3
    cells[truth[:, 2], :, :, 2] += 2
    return cells, truth


def shown(studies, prevalence, seed, strength=0.5):
    """One view, and one finding that shows all over it."""
    cells, truth = noise(studies, seed=seed), draw(studies, prevalence, seed=seed)
    cells[truth[:, 0], :, :, 1] += strength
    return cells, truth


@pytest.fixture(scope="module")
def paired():
    cells, truth = pairs(500, seed=0)
    cells[::3] = cells[::3, ::-1]
    return fit([examples(cells, truth)])


def test_the_order_of_views_does_not_matter(paired):
    cells, truth = pairs(300, seed=1)
    one, other = (classify(paired, x).probability for x in (cells, cells[:, ::-1]))
    np.testing.assert_allclose(one, other, atol=1e-5)
    assert auc(np.float32(truth[:, 0]), one[:, 0]) > 0.9


def test_only_what_these_views_can_tell_is_assessed(paired):
    study = pairs(1, seed=1)[0]
    for views, expected in ([1, 1], [1, 0, 0]), ([1, 0], [1, 0, 0]), ([0, 1], [0, 0, 0]):
        assert classify(paired, study, views).assessed[0].tolist() == expected
    assert paired.calibration.auc[CASES.index((PA, LATERAL)), 2] > 0.9  # but of too few cases


@pytest.mark.parametrize("alike", [0, 0.25, 0.5])
def test_laterals_are_told_though_many_pairs_are_of_one_kind(alike):
    cells, truth = pairs(200, seed=0)
    both_frontal = np.arange(200) < alike * 200
    cells[both_frontal, 1, :, LATERAL_CHANNEL] -= 3
    source = examples(cells, truth)
    kinds = fit_view_tests([source])(source.pooled(np.arange(200)), source.views)
    assert not kinds[:, 0, LATERAL].any() and (kinds[:, 1, LATERAL] == ~both_frontal).all()


def test_known_positions_say_which_kind_is_lateral():
    cells, truth = pairs(200, seed=0)
    source = examples(cells[:, ::-1], truth, ["LATERAL", "PA"])
    assert fit_view_tests([source])(source.pooled(np.arange(200)), source.views)[
        :, 0, LATERAL
    ].all()


def test_views_that_are_all_alike_are_of_one_kind():
    assert not fit_view_tests([examples(noise(200, 2), draw(200, 0.5))]).kernel.any()


def test_a_finding_that_bedside_films_hide_is_not_assessed_on_them():
    cells, truth = shown(800, 0.3, seed=0, strength=0)
    bedside = np.arange(800) % 2 == 0
    cells[bedside, :, :, BEDSIDE_CHANNEL] += 2
    cells[truth[:, 0] & ~bedside, :, :, 1] += 0.6
    classifier = fit([examples(cells, truth, np.where(bedside, "AP", "PA")[:, None])])
    assert (classify(classifier, cells).assessed[:, 0] == ~bedside).all()
    assert classifier.view_tests.name((AP,)) == "AP"


def test_a_label_that_a_source_lacks_is_unknown_and_not_absent():
    def source(seed, labelled):
        cells, truth = noise(400, seed=seed), draw(400, 0.3, 0.3, seed=seed)
        cells[truth[:, 0], :, :, 1] += 0.6
        cells[truth[:, 1], :, :, 2] += 0.6
        return examples(cells, np.where(labelled, truth, np.nan), name=f"s{seed}-"), cells, truth

    classifier = fit([source(0, [True, False])[0], source(1, [False, True])[0]])
    _, cells, truth = source(2, True)
    output = classify(classifier, cells)
    assert output.assessed.all() and output.probability.mean(0) == pytest.approx(
        truth.mean(0), abs=0.05
    )


def test_a_source_whose_labels_are_noise_gets_no_weight():
    home = examples(*shown(400, 0.3, seed=0))
    junk = examples(noise(400, seed=1), draw(400, 0.3, seed=5), name="junk")
    cells, truth = shown(600, 0.3, seed=2)
    alone, both = (classify(fit(x), cells).probability for x in ([home], [home, junk]))
    assert (
        auc(np.float32(truth[:, 0]), both[:, 0]) > auc(np.float32(truth[:, 0]), alone[:, 0]) - 0.01
    )


def test_all_chunks_calibrate_a_rare_finding(monkeypatch):
    monkeypatch.setattr(linear, "CHUNK_STUDIES", 200)
    cells, truth = shown(1200, 0.03, seed=0, strength=1)
    sizes, read = [], examples(cells, truth).read
    source = examples(cells, truth)
    source = dataclasses.replace(
        source, read=lambda rows, by: sizes.append(len(rows)) or read(rows, by)
    )
    tables = fit([source]).calibration
    assert tables.support[0, 0] == truth.sum() and tables.assessed[0, 0]
    assert max(sizes) < 1200


def test_chunked_scores_of_noise_are_no_better_than_chance(monkeypatch):
    monkeypatch.setattr(linear, "CHUNK_STUDIES", 200)
    assert fit([examples(noise(900), draw(900, 0.5))]).calibration.auc[0, 0] < 0.57


def test_attention_finds_what_no_sum_of_cells_can_and_survives_fine_tuning(monkeypatch):
    """Finding 0 is one cell that is far above or far below the others. Finding 1 is noise."""

    def studies(count, seed):
        cells, truth = noise(count, seed=seed), draw(count, 0.4, 0.4, seed=seed)
        rows = np.flatnonzero(truth[:, 0])
        cells[rows, 0, rows % 16, 1] += 8 * (-1) ** (rows // 16)
        return cells, np.float32(truth)

    monkeypatch.setattr(attention, "MIN_STUDIES", 1000)
    classifier, (cells, truth) = fit([examples(*studies(1500, 0))]), studies(400, 1)
    before = classify(classifier, cells)
    assert auc(truth[:, 0], before.probability[:, 0]) > 0.9 and before.assessed[0].tolist() == [
        1,
        0,
    ]
    assert before.probability[:, 0].mean() == pytest.approx(truth[:, 0].mean(), abs=0.1)
    tuned = fit([examples(cells, np.hstack([truth, truth[:, :1] * np.nan]))], classifier)
    assert auc(truth[:, 0], classify(tuned, cells).probability[:, 0]) > 0.9


def test_a_tuned_encoder_is_calibrated_on_validation():
    """It has learnt the training labels by heart, which no fold of them can show."""
    learnt = examples(*shown(300, 0.3, seed=0, strength=2))
    unseen = examples(*shown(200, 0.3, seed=1, strength=0))
    first, tuned = fit([learnt]), dataclasses.replace(learnt, validation=unseen)
    assert first.calibration.assessed[0, 0]
    for sources, start in ([tuned], None), ([tuned, learnt], None), ([tuned], first):
        assert not fit(sources, start).calibration.assessed.any()


def test_coin_tosses_are_not_assessed_though_a_second_source_shares_half_of_the_films():
    cells, truth = noise(300), draw(300, *[0.5] * 30)
    pictures = [[str(row)] for row in (*range(200), *range(100, 300))]
    patients = link_patients([f"p{row}" for row in range(400)], pictures)
    sources = [
        dataclasses.replace(examples(cells[rows], truth[rows]), patients=own)
        for rows, own in ((np.s_[:200], patients[:200]), (np.s_[100:], patients[200:]))
    ]
    tables = fit(sources).calibration
    assert not tables.assessed.any() and tables.auc[0].mean() < 0.55


def test_a_few_new_cases_do_not_overrule_many_in_fine_tuning():
    first = fit([examples(*shown(1200, 0.3, seed=0))])
    few, many = (fit([examples(*shown(n, 0.3, 1, strength=0))], first) for n in (80, 1200))
    assert few.calibration.assessed[0, 0] and not many.calibration.assessed[0, 0]


def test_fine_tuning_adds_a_finding_and_keeps_one_with_too_few_new_cases():
    first = fit([examples(*shown(400, 0.3, seed=0))])
    cells, truth = noise(150, seed=1), draw(150, 0.02, 0.4, seed=1)
    cells[truth[:, 1], :, :, 2] += 0.8
    tuned = fit([examples(cells, truth)], first)
    old, new = classify(first, cells), classify(tuned, cells)
    np.testing.assert_allclose(new.probability[:, :1], old.probability, atol=1e-5)
    assert new.assessed.all() and (new.threshold[:, :1] == old.threshold).all()


def test_a_held_out_label_never_reaches_the_targets_of_its_fold():
    rng, fold = np.random.default_rng(0), np.arange(50) % ridge.FOLDS
    truth, ngrams = rng.random((50, 2)) < 0.4, [set(x) for x in rng.choice(list("abcdef"), (50, 4))]
    flipped = truth ^ (fold == 0)[:, None]
    one, other = (ridge.make_targets(np.float32(x), fold, ngrams).soft for x in (truth, flipped))
    assert (one[0] == other[0]).all() and not np.allclose(one[1], other[1])


def test_a_study_weighs_more_in_a_rare_findings_f1():
    weights = [decisions.f1_weight(np.float32(np.arange(100) < n), 0.5) for n in (50, 10)]
    assert weights == pytest.approx([1, 5])


def test_sensitivity_lowers_each_findings_threshold():
    output = ClassifierOutput(*np.full((len(ClassifierOutput._fields), 1, 3), 0.2))
    low, usual, high = output.at(np.array([0.1, 0.5, 0.9])).threshold[0]
    assert low > usual == pytest.approx(0.2) and usual > high > 0


def test_a_lone_view_is_centred_where_lone_views_are_used():
    """Only the pairs have labels. The other hospital's films all look a little like the finding."""
    cells, truth = pairs(400, seed=0)
    lone = noise(400, seed=3)
    lone[:, :, 3, 1] += 2 + 3 * draw(400, 0.3, seed=3)[:, :1]
    sources = [examples(cells, truth), examples(lone, truth * np.nan, "PA", name="other")]
    assert classify(fit(sources), lone).probability[:, 0].mean() == pytest.approx(0.3, abs=0.08)


def test_ngrams_replace_only_the_labels_that_they_can_tell():
    """As with a column for chest tubes, beside reports that never mention one."""
    rng = np.random.default_rng(0)
    labels = np.float32(rng.random((200, 2)) < 0.3)
    ngrams = [{"effusion" if has else "clear", f"word{rng.integers(8)}"} for has in labels[:, 0]]
    fold = np.arange(200) % 5
    plain, hinted = make_targets(labels, fold).soft, make_targets(labels, fold, ngrams).soft
    assert (hinted[..., 1] == plain[..., 1]).all() and (hinted[..., 0] != plain[..., 0]).any()


def test_sharpness_is_no_shortcut_though_the_sharp_images_have_more_cases():
    enlarged = np.arange(1200) % 4 > 0
    cells, truth = noise(1200), np.where(enlarged[:, None], draw(1200, 0.1), draw(1200, 0.5))
    cells[truth[:, 0], :, :, 1] += 0.4
    cells[enlarged, :, :, 2] -= 2
    classifier = fit([examples(cells, truth, enlarged=enlarged)])
    sharp, _ = shown(2000, truth.mean(), seed=1, strength=0.4)
    assert classify(classifier, sharp).probability.mean() == pytest.approx(truth.mean(), abs=0.04)


def test_noisy_labels_elsewhere_do_not_hide_a_finding_but_the_runs_own_data_may():
    cells, truth = pairs(400, seed=0)
    lone = examples(noise(400, seed=3), draw(400, 0.3, 0.3, 0.3, seed=3), "PA", name="other")
    assert fit([examples(cells, truth), lone]).calibration.assessed[0, 0]
    assert not fit([lone, examples(cells, truth)]).calibration.assessed[0, 0]
