import pytest

from cxr_jax.base.messages import InputError
from cxr_jax.findings.labeler import LABELER_VERSION
from cxr_jax.findings.labelers import asserted_by, get_labeler


@pytest.mark.parametrize("spec", ["", "rules"])
def test_the_rules_label_a_batch(spec):
    labeler, names = get_labeler(spec), ["effusion", "edema"]
    texts = ["Possible edema. No effusion.", "Pleural effusion."]
    assert labeler.name == f"rules-{LABELER_VERSION}"
    assert labeler.label(texts, names) == [
        {"effusion": "absent", "edema": "uncertain"},
        {"effusion": "present", "edema": "absent"},
    ]
    labeler.label(texts, names)[0].clear()  # a caller's changes do not reach the cache
    assert asserted_by(labeler, texts * 2, names) == [{"edema"}, {"effusion"}] * 2


@pytest.mark.parametrize(
    ("spec", "said"),
    [("chexpert", "Did you mean chexbert?"), ("chexbert:", "chexbert:FILE"), ("rules:x", "choose")],
)
def test_an_unknown_labeler_is_refused(spec, said):
    with pytest.raises(InputError, match=said):
        get_labeler(spec)
