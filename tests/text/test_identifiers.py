"""Every name and number here is invented."""

import pytest

from cxr_jax.text.identifiers import find_identifiers, scrub
from cxr_jax.text.protocols import get_protocol

REPORT = get_protocol("report")

# A sentence, and what must not remain of it.
MARKED = [
    ("Effusion, MRN 4821937.", "4821937"),
    ("Effusion (mrn: 482).", "482"),
    ("Effusion, record no. 77-1234.", "77 1234"),
    ("Effusion as in study CR-19-0048213.", "0048213"),
    ("Effusion as in AB4821937X.", "4821937"),
    ("Effusion, 123-45-6789.", "6789"),
    ("Effusion, 943 476 5919.", "476"),
    ("Effusion since 3/5/2001.", "2001"),
    ("Effusion since 03/05/01.", "05"),
    ("Effusion since 2001-03-05.", "2001"),
    ("Effusion since 25.12.2001.", "2001"),
    ("Effusion since March 5, 2001.", "march 2001"),
    ("Effusion since Mar. 5th.", "5th"),
    ("Effusion since 5 May 2001.", "may 2001"),
    ("Effusion since the 5th of March.", "5th march"),
    ("Effusion since 05-Mar-01.", "mar"),
    ("Effusion since December 2001.", "december"),
    ("Effusion since 3/15.", "15"),
    ("Effusion, seen at 14:35.", "35"),
    ("Effusion, call (555) 010-4477.", "555 4477"),
    ("Effusion, call 555-0104.", "0104"),
    ("Effusion, call +44 20 7946 0958.", "7946 0958"),
    ("Effusion, pager 4477.", "4477"),
    ("Effusion was shown to Dr. Quillfeather.", "quillfeather"),
    ("Effusion was shown to Dr Anna B. van Quill-Feather today.", "anna quill feather"),
    ("EFFUSION WAS SHOWN TO DR. ANNA QUILL AT ONCE.", "anna quill"),
    ("Mrs. O'Quill has an effusion.", "quill"),
    ("Mr. Ünal Østby has an effusion.", "ünal østby"),
    ("Effusion discussed with Anna Quill by phone.", "anna quill"),
    ("Effusion, signed by A. Quill.", "quill"),
    ("Effusion was seen; Anna Quill, MD agrees.", "anna quill"),
    ("Patient: Anna Quill has an effusion.", "anna quill"),
]
CLINICAL = [
    "A 2.5 cm nodule, 12 x 14 mm, at T11 and the 5th rib.",
    "Fractures of ribs 8/9/10, and of the 9/10/11 ribs, and T10-11-12.",
    "The lower 1/3 is opaque, with loss from 1/2 of its height.",
    "The cardiothoracic ratio is 16:31, or 0.51613, or 14.5/28.3.",
    "About 100-1500 ml. The tube is 3.5-4.5 cm above the carina.",
    "Recommend MR imaging. History of MS. No effusion.",
    "Discussed with the referring physician. Compared with prior.",
    "These 2 may be nodules. COVID-19 is possible. Stable since 2019.",
    "The nodule was reported to measure 5 mm, as reported by outside CT.",
    "The patient is rotated. Supine AP view. A 50% collapse of L1.",
    "Referred with haemoptysis.",
    "REFERRED WITH HAEMOPTYSIS.",
    "referred with haemoptysis .",
    "Referred with Crohn's disease and Raynaud syndrome.",
    "Previously reported with bronchiectasis. Requested to exclude sarcoidosis.",
    "THE PATIENT IS ROTATED. DISCUSSED WITH THE EMERGENCY DEPARTMENT.",
]


@pytest.mark.parametrize(("text", "secrets"), MARKED)
def test_identifiers_go_and_the_finding_stays(text, secrets):
    clean = scrub(text).lower()
    assert "effusion" in clean and not [word for word in secrets.split() if word in clean]
    assert find_identifiers(scrub(text)) == []
    assert find_identifiers(" ".join(REPORT.tokens(text)))


@pytest.mark.parametrize("text", CLINICAL)
def test_clinical_text_is_untouched(text):
    assert scrub(text) == text
    tokens = REPORT.tokens(text)
    assert find_identifiers(" ".join(tokens)) == []


def test_a_word_in_lower_case_is_no_name_where_an_illness_or_a_test_could_stand():
    text = "Verified by ultrasound. The nurse reports wheeze. It communicated with bronchi."
    assert scrub(text) == text
    assert find_identifiers("Referred by Anna Quill with wheeze. Nurse Roe.") == [
        "Anna Quill",
        "Roe",
    ]


def test_an_illness_is_no_title():
    assert find_identifiers("History of MS. Calcified granuloma. MS. QUILL") == ["QUILL"]


def test_single_words_of_a_vocabulary():
    words = ["4821937", "3/5/2001", "555-010-4477", "mrn4821", "2.5", "t11", "5th", "dr", "may"]
    assert [word for word in words if find_identifiers(word)] == words[:4]


def test_a_sentence_that_only_passes_the_result_on_is_dropped():
    text = (
        "Small effusion. Findings were discussed by telephone with Anna Quill at 10:30 on 3/5/2001."
        " Please email a.quill@example.org. Dr. Quill was notified. No pneumothorax."
    )
    assert scrub(text) == "Small effusion. No pneumothorax."
    assert scrub("Dr. Quill. Lungs are clear.") == "Lungs are clear."


def test_known_values_go_without_harm_to_the_findings():
    text = "Ann Small (4821) has a small effusion, 12 mm, at T11. No mass."
    known = ["SMALL^ANN", "No, Kim", "4821", "12", "T11"]
    assert scrub(text, known) == "XXXX (XXXX) has a small effusion, 12 mm, at T11. No mass."
