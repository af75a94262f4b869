"""Every sentence here is invented."""

import pytest

from cxr_jax.findings.consistency import clash, contradict, contradictions, repeats, sentences

CONTRADICTORY = [
    ("The lungs are clear.", "A patchy basal opacity."),
    ("Clear lungs, no effusion.", "Probable lingular atelectasis."),
    ("the lungs are clear without effusion .", "mild interstitial edema ."),
    ("Heart size is normal.", "Moderate cardiomegaly."),
    ("The heart and mediastinum are within normal limits.", "The heart is enlarged."),
    ("The heart is not enlarged.", "Cardiomegaly."),
    ("No pneumothorax or effusion.", "A small left effusion."),
    ("No large pneumothorax, effusion or edema.", "A small left effusion."),
    ("No left effusion.", "Bilateral effusions."),
    ("No left or right effusion.", "A right effusion."),
    ("No focal consolidation.", "Right upper lobe consolidation."),
    ("No focal opacity.", "Right upper lobe consolidation."),
    ("The lungs are normally inflated.", "Low lung volumes."),
    ("Lung volumes are normal.", "Hyperexpanded lungs."),
    ("Low lung volumes.", "The lungs are hyperinflated."),
    ("Normal aorta.", "The aorta is tortuous."),
    ("No pneumothorax.", "An apical pneumothorax."),
]
COMPATIBLE = [
    ("Apart from basal atelectasis the lungs are clear.", "Atelectasis at the left base."),
    ("The lungs are clear of consolidation.", "Lingular atelectasis."),
    ("The lungs are clear.", "A calcified granuloma."),
    ("The right lung is clear.", "Left basal atelectasis."),
    ("No right effusion.", "A left effusion."),
    ("No large pleural effusion.", "A small effusion."),
    ("No pericardial effusion.", "A small pleural effusion."),
    ("No focal consolidation.", "Streaky basal opacities."),
    ("No focal airspace opacity.", "Streaky basal opacities."),
    ("No focal opacity.", "Diffuse interstitial opacities."),
    ("No new opacity.", "The basal opacity persists."),
    ("No acute fracture.", "Healed rib fractures."),
    ("No edema.", "Mild vascular congestion."),
    ("No aortic aneurysm.", "The aorta is tortuous."),
    ("Heart size is at the upper limit of normal.", "Borderline cardiomegaly."),
    ("Stable heart size, normal vascularity.", "Cardiomegaly."),
    ("Enlarged heart, mediastinum normal.", "Cardiomegaly."),
    ("The lungs are well expanded.", "Hyperinflation."),
    ("The chest tube has been removed.", "A PICC ends in the SVC."),
    ("No change in the effusion.", "A small effusion."),
    ("Evaluation for effusion is limited.", "A small effusion."),
    ("No effusion.", "No effusion or edema."),
]


@pytest.mark.parametrize(("a", "b"), CONTRADICTORY)
def test_contradictory(a, b):
    assert contradict(a, b) and contradict(b, a)
    assert contradictions(f"{b} The bones are intact. {a} {b}") == [(b, a)]


@pytest.mark.parametrize(("a", "b"), COMPATIBLE)
def test_compatible(a, b):
    assert not contradict(a, b) and not contradict(b, a)
    assert contradictions(f"{a} {b}") == []


@pytest.mark.parametrize(
    ("clear", "finding"),
    [
        ("otherwise the lungs are clear .", "there is airspace opacity ."),
        ("The rest of the lungs are clear.", "Lingular atelectasis."),
        ("No other nodule.", "A nodule."),
    ],
)
def test_otherwise_excuses_only_what_came_before(clear, finding):
    assert contradictions(f"A rib fracture. {clear} {finding}") == [(clear, finding)]
    assert contradict(clear, finding) and clash(finding, clear)
    assert not contradict(finding, clear)
    assert contradictions(f"{finding} {clear} Impression: {finding}") == []


def test_sentences_end_at_stops_and_blank_lines():
    text = "1. A 2.5 cm\n mass.. Scar vs. atelectasis at T11.Clear\n\n no stop"
    assert sentences(text) == [
        "A 2.5 cm\n mass.",
        "Scar vs. atelectasis at T11.",
        "Clear",
        "no stop",
    ]
    assert sentences(" . ") == []


def test_repeats_ignore_case_and_punctuation():
    text = "No air-space disease. Clear. no airspace disease . NO AIR SPACE DISEASE"
    assert repeats(text) == ["No air-space disease."]
    assert repeats("No effusion. No large effusion.") == []
