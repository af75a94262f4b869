"""The locator is credited only where it beats the blind mean box."""

import numpy as np
from classifier_kit import examples, noise

from cxr_jax.models.classifier.examples import Boxed
from cxr_jax.models.classifier.locator import coverage, fit_locator, holds_peak


def box(cell):
    top, left = np.array(divmod(cell, 4)) / 4
    return [(left, top, left + 0.25, top + 0.25)]


def test_only_a_finding_that_shows_where_it_is_counts_as_located():
    """Finding 0 shows at its box, 1 does not, 2 is always in one place, and 3 has three boxes."""
    cells, places = noise(123), np.random.default_rng(0).integers(16, size=123).tolist()
    places[80:120] = [5] * 40
    boxed = [Boxed(row, row // 40, box(place)) for row, place in enumerate(places)]
    for row in *range(40), *range(80, 123):
        cells[row, 0, places[row], 1 + row // 40] += 6
    locator = fit_locator([examples(cells, np.ones((123, 4)), boxed=boxed)])
    assert locator.located.tolist() == [1, 0, 0, 0] and locator.boxes.tolist() == [40, 40, 40, 0]
    assert locator.hits[0] > 0.8 > 0.3 > locator.blind_hits[0] and locator.blind_hits[2] == 1


def test_random_boxes_locate_nothing():
    places = np.random.default_rng(0).integers(16, size=(12, 30))
    boxed = [Boxed(row, finding, box(place)) for (row, finding), place in np.ndenumerate(places)]
    assert not fit_locator([examples(noise(12), np.ones((12, 30)), boxed=boxed)]).located.any()


def test_without_boxes_there_is_no_locator():
    assert fit_locator([examples(noise(20), np.ones((20, 1)))]) is None


def test_a_box_is_read_across_and_then_down():
    wide = [(0.5, 0.0, 1.0, 0.25)]
    assert coverage(wide, 2).tolist() == [0, 0.5, 0, 0]
    assert holds_peak(np.eye(16)[3], wide) and not holds_peak(np.eye(16)[12], wide)
