"""`grounded` on phantoms: its text follows its classifier, and its maps find what was drawn."""

import numpy as np
import pytest
from run_kit import history, metrics, rows, save_phantom

import cxr_jax
from cxr_jax.base.messages import InputError
from cxr_jax.cli import main
from cxr_jax.data.datasets.phantoms import draw_phantom
from cxr_jax.findings.labeler import asserted
from cxr_jax.findings.names import GROUPS

DRAWN = {"cardiomegaly": "enlarged", "effusion": "effusion", "nodule": "nodule"}
UNSEEN = range(5000, 5048)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unseen")
    return [save_phantom(index, folder / f"{index}.png") for index in UNSEEN]


@pytest.fixture(scope="module")
def results(grounded_run, files):
    return cxr_jax.load(grounded_run).generate(files)


def test_both_styles_are_scored_beside_their_controls(grounded_run):
    scores = metrics(grounded_run)
    for own, controls in (scores["test"], scores), (scores["careful"], scores["careful"]):
        assert own["finding_f1"] > 0.9 > 0.6 > controls["controls"]["shuffled"]["finding_f1"]
        assert controls["controls"]["everything"]["finding_recall"] == pytest.approx(3 / 11)
        nodule = own["findings"]["nodule"]
        assert 0.9 < nodule["auc_interval"][0] <= nodule["auc"] <= nodule["auc_interval"][1]
        assert own["findings"]["edema"]["auc"] is None
    assert scores["controls"]["shuffled"]["mean_auc"] < 0.7
    assert all(epoch["grad_norm"] > 0 for epoch in history(grounded_run))
    for file in "predictions.csv", "predictions_careful.csv":  # no classifier knows a side
        written = rows(grounded_run / file)
        assert any("left" in row["reference"] for row in written)
        assert not any("left" in row["report"].lower() for row in written)


def test_the_careful_text_asserts_what_is_flagged_and_nothing_else(results):
    for report in results:
        flagged = {name for name in DRAWN if report.probabilities[name] > report.thresholds[name]}
        assert asserted(report.text) == flagged == set(report.findings)
        assert set(report.not_assessed) == {*GROUPS, "pneumothorax"} - DRAWN.keys()
        assert report.evidence.keys() == DRAWN.keys()
        assert report.attention is None  # no decoder wrote this text


@pytest.mark.parametrize("finding", DRAWN)
def test_the_evidence_peaks_on_the_finding(results, finding):
    hits, chance = [], []
    for index, report in zip(UNSEEN, results, strict=True):
        if (place := draw_phantom(index).places.get(DRAWN[finding])) is not None:
            [evidence] = report.evidence[finding]
            touched = place.reshape(len(evidence), -1, len(evidence), 8).any((1, 3))
            hits.append(touched.flat[evidence.argmax()])
            chance.append(touched.mean())
    assert np.mean(hits) > 0.8 > 0.3 > np.mean(chance)


def test_the_sum_of_a_map_decides_the_probability(results):
    by_sum = sorted(results, key=lambda report: report.evidence["nodule"].sum())
    probabilities = [report.probabilities["nodule"] for report in by_sum]
    assert np.diff(probabilities).min() > -1e-6 and np.ptp(probabilities) > 0.9


def test_an_export_writes_either_style(grounded_run, results, files, tmp_path):
    main(["export", f"--workdir={grounded_run}", f"--output={tmp_path}"])
    careful = cxr_jax.load(tmp_path).generate(files[:16])
    assert [report.text for report in careful] == [report.text for report in results[:16]]
    tested = rows(grounded_run / "predictions.csv")[0]
    file = save_phantom(int(tested["id"][-5:]), tmp_path / "tested.png")
    assert cxr_jax.load(tmp_path, style="benchmark").generate([file])[0].text == tested["report"]
    with pytest.raises(InputError, match="choose benchmark or careful"):
        cxr_jax.load(tmp_path, style="bold")


def test_the_curve_is_of_the_style_that_predict_writes(grounded_run):
    scores = metrics(grounded_run)
    [chosen] = [point for point in scores["tradeoff"] if point["chosen"]]
    assert chosen["bleu_4"] == scores["careful"]["val"]["bleu_4"] != scores["val"]["bleu_4"]
    assert scores["careful"]["signature"]["decoding"] == {"sensitivity": 0.5, "style": "careful"}


def test_sensitivity_takes_a_value_for_each_finding(grounded_run, results, files):
    [report] = cxr_jax.load(grounded_run, sensitivity="Nodule=0.9").generate(files[:1])
    assert report.thresholds["nodule"] < results[0].thresholds["nodule"] / 2
    assert report.thresholds["effusion"] == pytest.approx(results[0].thresholds["effusion"])
    with pytest.raises(InputError, match=r"no finding 'nodul'.+Did you mean nodule"):
        cxr_jax.load(grounded_run, sensitivity="nodul=0.9")
