"""The careful report. Every probability here is invented."""

import random

import pytest

from cxr_jax.decoding.writers.careful_text import careful_prediction, stated_sentence
from cxr_jax.findings.consistency import contradictions, repeats
from cxr_jax.findings.labeler import Status, asserted, label
from cxr_jax.findings.names import FURTHER, GROUPS, NO_FINDING, OBSERVATIONS
from cxr_jax.text.protocols import PROTOCOLS
from cxr_jax.text.sections import one_section

STATED, SUSPECTED, INDETERMINATE, DENIED = 0.8, 0.3, 0.1, 0.01
DEVICES = ("chest_tube", "ett", "ng_tube", "central_line", "pacemaker", "sternal_wires")
OWN = ("hiatal_hernia", "Hernia", "my_sign", "mild_scoliosis", "small_effusion")
NAME_SETS = {
    "groups": GROUPS,
    "further": (*GROUPS, *FURTHER),
    "chexpert": OBSERVATIONS,
    "chestx-ray14": tuple(
        "Atelectasis Cardiomegaly Effusion Infiltration Mass Nodule Pneumonia Pneumothorax"  # noqa: SIM905
        " Consolidation Edema Emphysema Fibrosis Pleural_Thickening Hernia".split()
    ),
    "own": (*DEVICES, *OWN, "granuloma", "aortic_calcification"),
    "mixed": (*GROUPS, *FURTHER, *DEVICES, *OWN, "mass", "pneumonia", "granuloma", NO_FINDING),
}


def write(probabilities, not_assessed=()):
    assessed = [name for name in probabilities if name not in not_assessed]
    limits = dict.fromkeys(assessed, 0.2), dict.fromkeys(assessed, 0.05)
    return careful_prediction(probabilities, *limits, not_assessed)


def random_reports(names, count):
    rng = random.Random(0)
    for _ in range(count):
        weights = [rng.random() ** 3 for _ in range(5)]
        levels = rng.choices([STATED, SUSPECTED, INDETERMINATE, DENIED, 0.5], weights, k=len(names))
        unassessed = [name for name, level in zip(names, levels, strict=True) if level == 0.5]
        yield write(dict(zip(names, levels, strict=True)), unassessed)


@pytest.mark.parametrize("names", NAME_SETS.values(), ids=NAME_SETS)
def test_the_labeler_reads_every_report_back(names):
    for report in random_reports(names, 30):
        found = set(report.findings)
        for text in report.text, report.section("findings"), one_section(report.text, "findings"):
            assert asserted(text, names) == found, text
            for protocol in PROTOCOLS.values():
                cleaned = protocol.text(protocol.tokens(text))
                assert asserted(cleaned, names) == found, cleaned
        assert asserted(report.section("impression"), names) == found, report.text
        assert not contradictions(report.section("both")) + repeats(report.section("findings"))
        calls = [*report.findings, *report.indeterminate, *report.not_assessed]
        assert len(calls) == len(set(calls))
        statuses = label(report.text, names)
        for name in found & report.thresholds.keys() - {NO_FINDING}:
            assert report.probabilities[name] < 0.5 or statuses[name] is Status.PRESENT


@pytest.mark.parametrize("names", [(*GROUPS, *FURTHER), OBSERVATIONS, ("my_sign", *DEVICES)])
def test_a_stated_sentence_asserts_only_its_finding(names):
    for name in set(names) - {NO_FINDING}:
        statuses = label(stated_sentence(name), set(names) - {NO_FINDING})
        assert {n: s for n, s in statuses.items() if s is not Status.ABSENT} == {name: "present"}


@pytest.mark.parametrize("names", [(*GROUPS, *FURTHER), OBSERVATIONS])
def test_a_doubt_reaches_the_end_of_its_list(names):
    for report in random_reports(names, 100):
        statuses = label(report.text, names)
        for name in set(report.findings) - {NO_FINDING}:
            sure = report.probabilities[name] == STATED
            assert statuses[name] == ("present" if sure else "uncertain"), report.text


def test_a_whole_report():
    calls = dict.fromkeys(GROUPS, INDETERMINATE) | dict.fromkeys(["edema", "cardiomegaly"], DENIED)
    calls |= {"effusion": STATED, "aorta": STATED, "opacity": SUSPECTED, "atelectasis": SUSPECTED}
    report = write(calls, ["nodule"])
    assert report.text.splitlines() == [
        "FINDINGS:",
        "Heart and mediastinum: The aorta is tortuous or calcified. The heart is not enlarged.",
        "Lungs: There may be airspace opacity and atelectasis. There is no pulmonary edema. "
        "No conclusion can be drawn about emphysema or low lung volumes.",
        "Pleura: There is a pleural effusion.",
        "Bones and devices: No conclusion can be drawn about a medical device or degenerative "
        "changes.",
        "",
        "IMPRESSION:",
        "1. Pleural effusion, with possible airspace opacity and atelectasis.",
        "2. Aortic tortuosity or calcification.",
        "3. Partly indeterminate, with no conclusion about emphysema, a medical device, "
        "low lung volumes or degenerative changes.",
        "",
        "LIMITATIONS:",
        "Not assessed: pneumothorax and lung nodules.",
        "Nothing that is not listed in this report was looked for.",
    ]
    assert report.findings == ("opacity", "atelectasis", "effusion", "aorta")
    assert report.indeterminate == ("emphysema", "low_volume", "degenerative", "device")
    assert (report.not_assessed, report.style) == (("nodule", "pneumothorax"), "careful")
    assert report.section("both") == "Findings: {findings} Impression: {impression}".format(
        **report.sections
    )
    assert "pneumothorax" not in report.section("both")
    assert "assessed" not in one_section(report.text, "both")


@pytest.mark.parametrize(
    ("probability", "deny_below", "sentence"),
    [
        (0.5, 0.05, "There is a pneumothorax."),
        (0.49, 0.05, "There may be a pneumothorax."),
        (0.2, 0.05, "No conclusion can be drawn about pneumothorax."),
        (0.04, 0.05, "There is no pneumothorax."),
        (0.0, 0.0, "No conclusion can be drawn about pneumothorax."),
        (float("nan"), 0.05, "No conclusion can be drawn about pneumothorax."),
    ],
)
def test_the_probability_decides_the_call(probability, deny_below, sentence):
    limits = ({"pneumothorax": value} for value in (probability, 0.2, deny_below))
    assert careful_prediction(*limits, ()).section("findings") == sentence


def test_a_doubtful_pneumothorax_leads_the_impression():
    report = write({"degenerative": STATED, "effusion": SUSPECTED, "pneumothorax": SUSPECTED})
    assert report.section("impression") == (
        "Possible pneumothorax. There may also be a pleural effusion. Bony degenerative change."
    )


def test_of_two_opposites_the_one_further_above_its_threshold_stays():
    probabilities = {"emphysema": 0.6, "low_volume": 0.4}
    report = careful_prediction(probabilities, {"emphysema": 0.5, "low_volume": 0.1}, {}, ())
    assert (report.findings, report.indeterminate) == (("low_volume",), ("emphysema",))


def test_a_whole_is_not_denied_beside_its_part():
    assert write({"Lung Opacity": DENIED, "Edema": STATED}).indeterminate == ("Lung Opacity",)
    assert write({"device": DENIED, "chest_tube": STATED}).findings == ("device", "chest_tube")
    assert "mass" not in write({"nodule": STATED, "mass": DENIED}).section("impression")


def test_no_finding_is_never_written_and_needs_every_disease_denied():
    calls = dict.fromkeys(OBSERVATIONS, DENIED) | {NO_FINDING: STATED}
    normal = write(calls)
    assert normal.findings == (NO_FINDING,) and "no finding" not in normal.text.lower()
    assert write(calls | {"Edema": INDETERMINATE}).findings == ()
    assert write(calls, OBSERVATIONS).findings == ()
