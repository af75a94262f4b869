"""Which of a decoder's sentences the classifier supports. The sentences are invented."""

import pytest
from decoder_kit import study_scores

from cxr_jax.decoding.writers.careful import careful_report
from cxr_jax.decoding.writers.support import unsupported
from cxr_jax.findings.names import GROUPS
from cxr_jax.reporting.report import marked

FLAGGED = ("cardiomegaly", "opacity", "device", "chest_tube", "hiatal_hernia")
NAMES = (*GROUPS, "chest_tube", "hiatal_hernia")
CHANCES = dict.fromkeys(NAMES, 0.01) | dict.fromkeys((*FLAGGED, "nodule"), 0.9)
CAREFUL = careful_report(study_scores(CHANCES | {"edema": 0.15, "aorta": 0.15}, ["nodule"]))


@pytest.mark.parametrize(
    ("sentence", "is_supported"),
    [
        ("the heart is enlarged .", True),
        ("Possible airspace disease.", True),
        ("There is a chest tube.", True),
        ("No large left pleural effusion is seen.", True),
        ("No degenerative changes of the spine.", True),
        ("The aorta is normal.", True),  # as likely as the edema, but not acute
        ("Heart size is normal.", False),  # flagged
        ("There is a pleural effusion.", False),  # not flagged
        ("No pulmonary edema.", False),  # not ruled out
        ("Possible pulmonary edema.", False),
        ("There is a nodule.", False),  # not assessed, however likely
        ("No nodule.", False),
        ("No pleural effusion or pneumothorax.", False),  # unknown to the classifier
        ("The lungs are clear.", False),
        ("Left airspace disease.", False),
        ("The heart is mildly enlarged.", False),
        ("New cardiomegaly.", False),
        ("Resolved effusion.", False),
        ("No change in cardiomegaly.", False),
        ("There is pneumonia.", False),
        ("There are surgical clips.", False),
        ("Cardiomegaly, and the bones are normal.", False),
        ("The trachea is midline.", False),
        ("Normal.", False),
    ],
)
def test_a_sentence_is_supported_only_if_the_classifier_says_all_of_it(sentence, is_supported):
    assert unsupported(sentence, CAREFUL) == (() if is_supported else (sentence,))


def test_a_users_own_finding_is_judged_by_its_name():
    careful = careful_report(study_scores({"goitre": 0.9}))
    assert unsupported("There is a goitre. No goitre.", careful) == ("No goitre.",)


def test_only_a_cleared_study_may_deny_a_pneumothorax_or_a_borderline_finding():
    chances, text = {"pneumothorax": 0.01, "edema": 0.1}, "No pneumothorax. No edema."

    def marks(**limits):
        return unsupported(text, careful_report(study_scores(chances, **limits)))

    assert (marks(), marks(clearable=True)) == (("No pneumothorax.", "No edema."), ())


def test_only_the_sentence_itself_is_marked_in_the_readable_text():
    text = "A remark.\nfindings : no effusion . effusion . cardiomegaly . the trachea is midline"
    found = unsupported(text.split("\n")[1], CAREFUL)
    assert marked(text, found) == (
        "A remark.\nFindings: no effusion. Effusion [?]. Cardiomegaly. The trachea is midline [?]"
    )
