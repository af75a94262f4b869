"""The careful report. Every probability here is invented."""

import random
import re
from pathlib import Path

import pytest
from decoder_kit import study_scores

from cxr_jax.decoding.writers.careful import careful_report, stated_sentence
from cxr_jax.findings.consistency import contradictions, repeats, sentences
from cxr_jax.findings.labeler import Status, asserted, label, mentions
from cxr_jax.findings.names import FURTHER, GROUPS, NO_FINDING, OBSERVATIONS
from cxr_jax.findings.terms import is_acute
from cxr_jax.reporting.report import readable
from cxr_jax.text.protocols import PROTOCOLS
from cxr_jax.text.sections import one_section

STATED, SUSPECTED, BORDERLINE, LOW = 0.8, 0.3, 0.1, 0.01  # the threshold is 0.2
HEDGE = re.compile(r"\b(?:may|possibl[ey]|cannot|definite|ruled out)\b", re.IGNORECASE)
ALL = (*GROUPS, *FURTHER, "mass")
NORMAL = dict.fromkeys((*GROUPS, "pneumothorax", "mass"), LOW)
DEVICES = ("chest_tube", "ett", "ng_tube", "central_line", "pacemaker", "sternal_wires")
OWN = ("hiatal_hernia", "Hernia", "my_sign", "mild_scoliosis", "small_effusion")
NAME_SETS = {
    "groups": GROUPS,
    "further": ALL,
    "chexpert": OBSERVATIONS,
    "chestx-ray14": tuple(
        "Atelectasis Cardiomegaly Effusion Infiltration Mass Nodule Pneumonia Pneumothorax"  # noqa: SIM905
        " Consolidation Edema Emphysema Fibrosis Pleural_Thickening Hernia".split()
    ),
    "own": (*DEVICES, *OWN, "granuloma", "aortic_calcification"),
    "mixed": (*GROUPS, *FURTHER, *DEVICES, *OWN, "mass", "pneumonia", "granuloma", NO_FINDING),
}


def write(probabilities, not_assessed=(), **changes):
    return careful_report(study_scores(probabilities, not_assessed, **changes))


def random_reports(names, count):
    rng = random.Random(0)
    for _ in range(count):
        weights = [rng.random() ** 5 for _ in range(3)] + [rng.random(), rng.random() ** 3]
        levels = rng.choices([STATED, SUSPECTED, BORDERLINE, LOW, 0.5], weights, k=len(names))
        chances, stage = dict(zip(names, levels, strict=True)), rng.randrange(4)
        if rng.random() < 0.6:  # or nearly every study would have an acute finding
            chances |= {
                n: min(p, rng.choice([BORDERLINE, LOW])) for n, p in chances.items() if is_acute(n)
            }
        yield write(
            chances,
            [name for name, level in zip(names, levels, strict=True) if level == 0.5],
            has_limits=stage > 0,
            under_pneumothorax_limit=stage > 1,
            clearable=stage > 2,
        )


@pytest.mark.parametrize("names", NAME_SETS.values(), ids=NAME_SETS)
def test_the_labeler_reads_every_report_back(names):
    for report in random_reports(names, 40):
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
        for name in found - {NO_FINDING}:
            is_stated = report.probabilities[name] == STATED
            assert statuses[name] is Status.PRESENT or not is_stated, report.text


@pytest.mark.parametrize("names", NAME_SETS.values(), ids=NAME_SETS)
def test_every_report_commits_and_denies_only_what_a_limit_backs(names):
    for report in random_reports(names, 40):
        assert sum(map(bool, map(HEDGE.search, sentences(report.section("both"))))) <= 2
        assert "pneumothorax" in report.text.lower() and readable(report.text) == report.text
        assert (report.acute == "yes") == any(map(is_acute, report.findings))
        assert len(report.indeterminate) <= 3 and all(map(is_acute, report.indeterminate))
        denied = {m.finding for m in mentions(report.text, names) if m.status is Status.ABSENT}
        if report.acute != "no":
            assert not denied, report.text
            assert NO_FINDING not in report.findings and "No acute" not in report.text


@pytest.mark.parametrize("names", [ALL, OBSERVATIONS, ("my_sign", *DEVICES)])
def test_a_stated_sentence_asserts_only_its_finding(names):
    for name in set(names) - {NO_FINDING}:
        statuses = label(stated_sentence(name, names), set(names) - {NO_FINDING})
        assert {n: s for n, s in statuses.items() if s is not Status.ABSENT} == {name: "present"}


@pytest.mark.parametrize("names", [ALL, OBSERVATIONS])
def test_a_doubt_reaches_the_end_of_its_list(names):
    for report in random_reports(names, 60):
        statuses = label(report.text, names)
        for name in set(report.findings) - {NO_FINDING}:
            sure = report.probabilities[name] == STATED
            assert statuses[name] == ("present" if sure else "uncertain"), report.text


def test_a_cleared_study_gets_plain_negatives_and_its_minor_findings():
    report = write(NORMAL | {"cardiomegaly": STATED}, ["nodule"], clearable=True)
    assert report.text.splitlines() == [
        "FINDINGS:",
        "The heart is enlarged. No pneumothorax or pleural effusion. "
        "No pulmonary edema, airspace opacity, mass or atelectasis.",
        "",
        "IMPRESSION:",
        "1. No acute cardiopulmonary abnormality.",
        "2. Cardiomegaly.",
        "",
        "LIMITATIONS:",
        "Not assessed: fracture and pulmonary nodule.",
    ]
    assert (report.acute, report.acute_probability) == ("no", 0.25)
    assert (report.findings, report.indeterminate) == (("cardiomegaly",), ())
    assert report.not_assessed == ("nodule",)
    assert "assessed" not in report.section("both") + one_section(report.text, "both")


def test_the_manuals_example_is_what_it_writes():
    found = {"effusion": STATED, "cardiomegaly": STATED}
    found |= {"opacity": SUSPECTED, "atelectasis": SUSPECTED}
    page = Path(__file__).parents[3] / "docs/careful_report.md"
    assert write(NORMAL | found).text in page.read_text()


def test_a_cleared_study_claims_no_more_than_was_assessed():
    report = write(NORMAL, ["effusion"], clearable=True)
    assert "effusion" not in report.section("both") and "cardiopulmonary" not in report.text
    assert report.acute == "no"


def test_what_was_found_leads_by_urgency():
    chances = {"aorta": STATED, "effusion": STATED, "opacity": SUSPECTED, "atelectasis": SUSPECTED}
    report = write(NORMAL | chances, clearable=True)
    assert report.acute == "yes" and report.sections == {
        "findings": "There is a pleural effusion. There may be airspace opacity and atelectasis; "
        "no definite pneumothorax, but it is not ruled out. The aorta is tortuous or calcified.",
        "impression": "Pleural effusion. Possible airspace opacity and atelectasis. "
        "Aortic tortuosity or calcification.",
    }
    doubtful = write(NORMAL | {"effusion": STATED, "pneumothorax": SUSPECTED})
    assert doubtful.section("impression") == "Possible pneumothorax. Pleural effusion."


@pytest.mark.parametrize(
    ("chances", "changes", "left_open", "cause"),
    [
        (
            {"opacity": 0.15, "mass": 0.06, "atelectasis": 0.1},
            {},
            ("pneumothorax", "opacity", "atelectasis"),
            "for airspace opacity and atelectasis",
        ),
        ({"mass": 0.03}, {}, ("pneumothorax", "mass"), "for mass"),
        (
            {"opacity": 0.15, "mass": 0.1},
            {"under_pneumothorax_limit": False},
            ("pneumothorax", "opacity"),
            "for pneumothorax and",
        ),
        ({}, {"under_pneumothorax_limit": False}, ("pneumothorax",), "for pneumothorax"),
        (
            {},
            {"under_pneumothorax_limit": False, "has_limits": False},
            ("pneumothorax",),
            "not calibrated",
        ),
        ({}, {"not_assessed": ["pneumothorax"], "has_limits": False}, (), "was not assessed"),
    ],
)
def test_an_uncertain_study_says_what_keeps_it_from_being_cleared(
    chances, changes, left_open, cause
):
    report = write(NORMAL | chances, **changes)
    assert (report.acute, report.findings, report.indeterminate) == ("uncertain", (), left_open)
    assert cause in report.section("impression")


def test_an_uncertain_study_leads_with_what_was_found():
    report = write(NORMAL | {"cardiomegaly": STATED, "opacity": 0.15, "atelectasis": 0.1})
    assert report.section("findings") == (
        "The heart is enlarged. "
        "No definite pneumothorax, airspace opacity or atelectasis, but none is ruled out."
    )


@pytest.mark.parametrize(
    ("probability", "threshold", "under_limit", "sentence"),
    [
        (0.5, 0.2, True, "There is a pneumothorax."),
        (0.49, 0.2, True, "There may be a pneumothorax."),
        (0.2, 0.2, False, "No definite pneumothorax, but it is not ruled out."),
        (0.01, 0.2, True, "No pneumothorax."),
        (0.5, 0.9, True, "Review is needed to evaluate for pneumothorax."),
        (float("nan"), 0.2, True, "No definite pneumothorax, but it is not ruled out."),
    ],
)
def test_a_pneumothorax_is_always_spoken_of(probability, threshold, under_limit, sentence):
    limits = {"under_pneumothorax_limit": under_limit, "clearable": under_limit}
    report = write({"pneumothorax": probability}, thresholds={"pneumothorax": threshold}, **limits)
    assert report.section("findings") == sentence


def test_a_model_without_pneumothorax_says_so_in_one_short_line_and_clears_nothing():
    report = write(dict.fromkeys(GROUPS, LOW), GROUPS[5:], clearable=True)
    assert (report.acute, report.not_assessed) == ("uncertain", (*GROUPS[5:], "pneumothorax"))
    assert report.text.endswith("fracture, pulmonary nodule, emphysema and 4 other findings.")


def test_a_likely_finding_is_not_cleared_by_a_raised_threshold():
    thresholds = dict.fromkeys(NORMAL, 0.99)
    report = write(NORMAL | {"effusion": STATED}, thresholds=thresholds, clearable=True)
    assert (report.acute, report.indeterminate) == ("uncertain", ("pneumothorax", "effusion"))


def test_of_two_opposites_the_one_further_above_its_threshold_stays():
    thresholds = {"emphysema": 0.5, "low_volume": 0.1}
    report = write({"emphysema": 0.6, "low_volume": 0.4}, thresholds=thresholds)
    assert report.findings == ("low_volume",)


def test_one_lesion_gets_one_statement():
    for nodule in LOW, SUSPECTED, STATED:
        report = write(NORMAL | {"nodule": nodule, "mass": SUSPECTED})
        assert (report.findings, report.section("impression")) == (("mass",), "Possible mass.")
    assert write(NORMAL | {"nodule": STATED}).section("findings").count("a lung nodule.") == 1
    tube = write({"device": STATED, "chest_tube": STATED})
    assert tube.findings == ("device", "chest_tube") and "device" not in tube.text


def test_no_finding_is_never_written_and_needs_a_cleared_study():
    calls = dict.fromkeys(OBSERVATIONS, LOW) | {NO_FINDING: STATED}
    normal = write(calls, clearable=True)
    assert normal.findings == (NO_FINDING,) and "no finding" not in normal.text.lower()
    assert write(calls).findings == write(calls, OBSERVATIONS).findings == ()
