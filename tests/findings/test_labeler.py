"""Every sentence here is invented, and its expected labels are model-labelled."""

import pytest
from data_kit import get_protocol
from hypothesis import given, settings
from hypothesis import strategies as st

from cxr_jax.data.datasets.iu_xray import mesh_labels
from cxr_jax.findings.labeler import Status, asserted, label, mentions
from cxr_jax.findings.names import FURTHER, GROUPS, OBSERVATIONS
from cxr_jax.findings.signs import SIGNS

# A report, and every group that it asserts. A question mark means uncertain.
REPORTS = {
    # Plain statements
    "The cardiac silhouette has become moderately enlarged.": "cardiomegaly",
    "Marked enlargement of the heart.": "cardiomegaly",
    "The heart is enlarged, pulmonary vessels normal.": "cardiomegaly",
    "The heart is stable, enlarged pulmonary arteries.": "",
    "Heart size is top normal.": "",
    "The heart is normal and the thyroid is enlarged.": "",
    "Stable heart size, large right effusion.": "effusion",
    "A large hiatal hernia lies behind the heart.": "",
    "Patchy air-space disease at one base.": "opacity",
    "Collapse of the left lower lobe.": "atelectasis",
    "Lingular scar/atelectasis.": "atelectasis",
    "A pericardial effusion and subcutaneous emphysema.": "",
    "The pulmonary vasculature is engorged.": "edema",
    "Prominence of the upper zone vascularity.": "edema",
    "Both lungs look over-inflated.": "emphysema",
    "Lung volumes are again rather low.": "low_volume",
    "Shallow inspiration.": "low_volume",
    "Right lower lobe volume loss.": "",
    "A 2.5 cm mass abuts the fissure.": "nodule",
    "Two calcified subcarinal lymph nodes.": "nodule",
    "Bridging osteophytes.": "degenerative",
    "The descending aorta is somewhat unfolded.": "aorta",
    "A left IJ line ends in the upper SVC.": "device",
    # Negation before the term, and lists
    "No consolidation, edema, nodule or effusion.": "",
    "No lobar consolidation, small effusion, or pneumothorax.": "",
    "The lungs are free of infiltrate and effusion.": "",
    "Neither atelectasis nor edema.": "",
    "No opacity is seen that would be concerning for pneumonia.": "",
    "No opacity consistent with pneumonia.": "",
    "I do not see an effusion.": "",
    "The heart does not appear enlarged.": "",
    "No degenerative changes.": "",
    "No increased opacity.": "",
    # Negation after it
    "An effusion is not clearly seen.": "",
    "Consolidation, edema and effusion are absent.": "",
    "Effusion: none.": "",
    "A nodule that was not visible on the prior film.": "nodule",
    "A basal opacity, not seen on the lateral view.": "opacity",
    # No change
    "No change in the left effusion.": "effusion",
    "There has been no significant interval change in mild edema.": "edema",
    "Cardiomegaly has not changed.": "cardiomegaly",
    "No increase in the effusion and no edema.": "effusion",
    "The effusion is no larger, and atelectasis is no worse.": "effusion atelectasis",
    "No worsening of the edema.": "edema",
    # Resolved and removed
    "Chest tube removal without complication.": "",
    "The right effusion has completely resolved.": "",
    "Interval resolution of edema.": "",
    "Resolved pneumonia.": "",
    "Effusion resolved, atelectasis persists.": "atelectasis",
    "The edema has nearly resolved.": "edema",
    "The effusion has not resolved.": "effusion",
    "Near-complete resolution of the opacity.": "opacity",
    "Resolving pneumonia.": "opacity",
    "The endotracheal tube, enteric tube and PICC have been removed.": "",
    "The catheter with its tip in the SVC has been removed.": "",
    "Removal of the chest tube with residual atelectasis.": "atelectasis",
    "Removal of the drain and placement of a pigtail.": "device",
    "The previously noted opacity is no longer evident.": "",
    "The heart is enlarged and the effusion has resolved.": "cardiomegaly",
    "Cardiomegaly persists, edema has resolved.": "cardiomegaly",
    # Clause boundaries
    "No effusion, but there is a nodule.": "nodule",
    "No effusion; basal atelectasis.": "atelectasis",
    "No pneumothorax, mild cardiomegaly.": "cardiomegaly",
    "No pneumothorax, heart size is enlarged.": "cardiomegaly",
    "No edema is seen and a nodule projects over the apex.": "nodule",
    "No effusion and the aorta is tortuous.": "aorta",
    "No pneumothorax with the chest tube in place.": "device",
    "No abnormality other than a granuloma.": "nodule",
    "The heart is not enlarged, aorta tortuous.": "aorta",
    "Low lung volumes without consolidation.": "low_volume",
    "Cardiomegaly without overt edema.": "cardiomegaly",
    "No pneumothorax after placement of a PICC.": "device",
    "Atelectasis rather than pneumonia.": "atelectasis",
    # Hedges
    "A trace effusion, if any, and a nodule.": "effusion? nodule",
    "Pneumonia would be difficult to exclude in this setting.": "opacity?",
    "A basal opacity may reflect atelectasis.": "opacity atelectasis?",
    "Atelectasis vs. pneumonia.": "atelectasis? opacity?",
    "A trace effusion cannot be entirely excluded.": "effusion?",
    "Can't rule out a mass.": "nodule?",
    "Pneumonia is not excluded.": "opacity?",
    "Cardiomegaly with possible edema.": "cardiomegaly edema?",
    "Effusions are small and edema is possible.": "effusion edema?",
    "Possible effusion. A definite left effusion.": "effusion",
    # Named, and nothing said
    "Evaluation for effusion is limited.": "",
    "The scapula could obscure a nodule.": "",
    "History of pneumonia.": "",
}


@pytest.mark.parametrize(("report", "expected"), REPORTS.items())
def test_groups(report, expected):
    statuses = dict.fromkeys(GROUPS, Status.ABSENT)
    for name in expected.split():
        statuses[name.rstrip("?")] = Status.UNCERTAIN if name.endswith("?") else Status.PRESENT
    assert label(report) == statuses


@pytest.mark.parametrize("name", ["report", "r2gen"])
def test_cleaning_keeps_the_findings(name):
    protocol = get_protocol(name, "iu_xray")
    # Without its punctuation a person could not read these either.
    ambiguous = {"No effusion; basal atelectasis.", "Effusion: none."}
    changed = {
        report
        for report in REPORTS.keys() - ambiguous
        if asserted(protocol.text(protocol.tokens(report))) != asserted(report)
    }
    assert not changed


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ("No acute process.", {"No Finding"}),
        ("A pacemaker. No pneumothorax.", {"No Finding", "Support Devices"}),
        ("Tiny apical pneumothorax beside two rib fractures.", {"Pneumothorax", "Fracture"}),
        ("The mediastinum is widened.", {"Enlarged Cardiomediastinum"}),
        ("Apical pleural thickening.", {"Pleural Other"}),
        ("A spiculated nodule.", {"Lung Lesion"}),
        ("A calcified granuloma.", set()),
        ("Dense consolidation, worrisome for infection.", {"Consolidation", "Pneumonia"}),
        (
            " In comparison with ___, there is no\n relevant change in the pleural\n effusions,"
            " or in pulmonary vascular\n congestion.  No\n pneumothorax.",
            {"Pleural Effusion", "Edema"},
        ),
    ],
)
def test_chexpert_observations(report, expected):
    assert asserted(report, OBSERVATIONS) == expected
    statuses = label(report, OBSERVATIONS)
    assert {name for name in OBSERVATIONS if statuses[name] is not Status.ABSENT} == expected


def test_signs_cover_both_sets_of_findings():
    covered = {name for sign in SIGNS.values() for name in sign.findings}
    assert covered >= {*GROUPS, *FURTHER, *OBSERVATIONS} - {"No Finding"}


def test_mentions_point_into_the_original_text():
    report = "İİ.  The HEART is\n enlarged. No effusion; possible air-space disease."
    assert [(m.finding, m.status, report[m.start : m.end]) for m in mentions(report)] == [
        ("cardiomegaly", Status.PRESENT, "HEART is\n enlarged"),
        ("effusion", Status.ABSENT, "effusion"),
        ("opacity", Status.UNCERTAIN, "air-space disease"),
    ]


WORDS = sorted({word for report in REPORTS for word in report.split()})


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=25).map(" ".join))
def test_the_three_views_agree_on_any_text(text):
    found = mentions(text)
    assert all(0 <= m.start < m.end <= len(text) for m in found)
    assert asserted(text) == {m.finding for m in found if m.status is not Status.ABSENT}
    assert asserted(text) == {name for name, s in label(text).items() if s is not Status.ABSENT}


@pytest.mark.parametrize("unit", ["heart ", "not to ", "calcified", " ", "\n ", "is not seen , "])
def test_a_huge_sentence_is_read_to_its_end(unit):
    assert asserted(unit * (100_000 // len(unit)) + " but a nodule") == {"nodule"}


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("Cardiac Shadow/borderline", {"cardiomegaly"}),
        ("Cardiac Shadow/obscured", set()),
        ("Infiltrate/lung/base", {"opacity"}),
        ("Pericardial Effusion", set()),
        ("Lung/bilateral/hyperdistention", {"emphysema"}),
        ("Lung/hypoinflation/mild", {"low_volume"}),
        ("Calcinosis/mediastinum/lymph nodes", {"nodule"}),
        ("Calcinosis/aorta", set()),
        ("Mastectomy/left", set()),
        ("Spine/degenerative", {"degenerative"}),
        ("Aorta, Thoracic/tortuous", {"aorta"}),
        ("Implanted Medical Device/aortic valve", {"device"}),
        ("Tube, Inserted", {"device"}),
        ("Tuberculosis", set()),
    ],
)
def test_mesh_terms(term, expected):
    labels = mesh_labels(["normal", term])
    assert tuple(labels) == GROUPS
    assert {group for group in GROUPS if labels[group]} == expected
