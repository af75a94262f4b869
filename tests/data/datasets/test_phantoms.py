import numpy as np
from data_kit import read_source

from cxr_jax.data.context import prior_rows
from cxr_jax.data.datasets.phantoms import draw_phantom
from cxr_jax.data.xray.reader import read_xray
from cxr_jax.findings.labeler import asserted

PHANTOMS = [draw_phantom(index) for index in range(300)]
CHANGES = {(False, True): "New", (True, True): "Unchanged", (True, False): "Resolved"}


def test_phantoms_repeat_by_index_and_cover_every_report():
    np.testing.assert_array_equal(draw_phantom(7).image, PHANTOMS[7].image)
    assert len({phantom.image.tobytes() for phantom in PHANTOMS}) == 300
    assert len({phantom.report for phantom in PHANTOMS}) == 2 * 3 * 3


def test_the_labeler_reads_the_drawn_findings():
    for phantom in PHANTOMS:
        assert asserted(phantom.report) == {name for name, on in phantom.labels.items() if on}
        assert len(phantom.places) == sum(phantom.labels.values())


def test_findings_are_bright_and_the_patients_left_is_on_the_right():
    for phantom in PHANTOMS:
        for sentence in phantom.report.lower().split(". "):
            word = sentence.split()[0]
            if word in ("effusion", "nodule"):
                mask = phantom.places[word]
                assert (np.nonzero(mask)[1].mean() > 32) == ("left" in sentence)
                assert phantom.image[mask].mean() > np.median(phantom.image) + 0.1


def test_the_source_saves_what_was_drawn():
    studies = read_source("phantoms", None, phantoms=3).studies
    assert [study.id for study in studies] == ["phantom-00000", "phantom-00001", "phantom-00002"]
    assert studies[2].report == PHANTOMS[2].report
    np.testing.assert_allclose(read_xray(*studies[2].images), PHANTOMS[2].image, atol=0.51 / 255)


def test_later_visits_say_what_changed_and_the_labeler_reads_them():
    studies = read_source("phantoms", None, phantoms=62, visits=3).studies
    assert prior_rows(studies) == [row - 1 if row % 3 else None for row in range(62)]
    said = set()
    for study, row in zip(studies, prior_rows(studies), strict=True):
        assert asserted(study.report) == {name for name, on in study.labels.items() if on}
        sentences = study.report.split(". ")
        for name, sentence in zip(("cardiomegaly", "effusion", "nodule"), sentences, strict=True):
            change = row is not None and CHANGES.get(
                (studies[row].labels[name], study.labels[name])
            )
            assert {sentence.split()[0]} & {*CHANGES.values()} == ({change} if change else set())
            said.add((name, change))
    assert len(said) == 3 * 5  # the three changes, no change, and a first visit
