"""Unknown is not absent, and a study may have no report."""

import numpy as np
import pytest

from cxr_jax.evaluation.finding_scores import truth_table
from cxr_jax.evaluation.scorer import Scorer
from cxr_jax.text.protocols import get_protocol
from cxr_jax.text.vocabulary import Vocabulary

NAMES = ("effusion", "pneumothorax", "hiatal_hernia")
NAN = np.nan


def scorer(reports, labels, protocol="report"):
    return Scorer(reports, labels, get_protocol(protocol), Vocabulary([]), NAMES)


@pytest.mark.parametrize(
    ("report", "labels", "row", "source"),
    [
        ("Effusion. Hiatal hernia.", None, [1, 0, NAN], "labelled references"),
        (
            "Effusion. Possible pneumothorax.",
            {"effusion": False, "hiatal_hernia": True},
            [0, 1, 1],
            "dataset labels and labelled references",
        ),
        ("Effusion.", {"effusion": True, "pneumothorax": True}, [1, 1, NAN], "dataset labels"),
        ("", {"pneumothorax": False}, [NAN, 0, NAN], "dataset labels"),
        ("Derrame pleural izquierdo, sin neumotórax en el lado derecho.", None, [NAN] * 3, "none"),
        (" \n", None, [NAN, NAN, NAN], "none"),
    ],
)
def test_labels_come_first_then_the_report(report, labels, row, source):
    np.testing.assert_array_equal(truth_table([report], [labels], NAMES), [row])
    assert scorer([report], [labels]).truth_source == source


def test_an_unknown_finding_is_neither_a_false_alarm_nor_a_miss():
    labels = [{"effusion": True}, {"pneumothorax": False}, {"effusion": False}, None]
    result = scorer([""] * 4, labels).evaluate(["Effusion."] * 4, {})["test"]
    counts = {k: result["findings"]["effusion"][k] for k in ("known", "support", "predicted")}
    assert counts == {"known": 2, "support": 1, "predicted": 2}
    assert result["finding_precision"] == 0.5 == result["normal_as_abnormal"]
    assert "bleu_4" not in result


@pytest.mark.parametrize("protocol", ["report", "r2gen", "paper"])
def test_wording_is_scored_on_the_studies_that_have_a_report(protocol):
    reports = ["The lungs are clear today.", "There is a small effusion.", "No change is seen."]
    written = ["The lungs are clear today.", "There is a large effusion.", "No effusion."]
    alone = scorer(reports, [None] * 3, protocol).scores(written)
    mixed = scorer(["", *reports], [None] * 4, protocol).scores(["The lungs are.", *written])
    for name in "bleu_1", "bleu_4", "rouge_l", "cider":
        assert mixed[name] == pytest.approx(alone[name]) and alone[name] > 0.3
