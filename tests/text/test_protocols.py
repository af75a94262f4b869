import json

import numpy as np
import pytest
from data_kit import get_protocol
from hypothesis import given, settings
from hypothesis import strategies as st

from cxr_jax.base.messages import InputError
from cxr_jax.text.protocols import PROTOCOLS
from cxr_jax.text.vocabulary import EOS, PAD, UNK, Vocabulary

EXAMPLE = "1. No effusion. 2. Left-sided 2.5 cm nodule, and/or T11. Clear."


@pytest.mark.parametrize(
    ("name", "dataset", "report", "tokens"),
    [
        ("r2gen", "iu_xray", EXAMPLE, "no effusion . left-sided 25 cm nodule andor t1clear ."),
        ("r2gen", "iu_xray", "Dim... 3.\xa0Wide (old)", "dim . wide old ."),
        ("r2gen", "iu_xray", "Dim.\nWide.", "dim wide ."),
        ("r2gen", "mimic_cxr", " Dim.\n Since ___.  2.  Wide.", "dim . since . wide ."),
        ("r2gen", "iu_xray", "a <unk> rib . wide .", "a <unk> rib . wide ."),
        (
            "report",
            "iu_xray",
            EXAMPLE,
            "no effusion . left-sided 2.5 cm nodule , and/or t11 . clear .",
        ),
        ("report", "custom", "Größe <.5 cm (20%).. . At 10:30", "größe < .5 cm 20% . at 10:30"),
        ("report", "custom", "Cœur e\u0301largi. हृदय बड़ा", "cœur élargi . हृदय बड़ा"),
        ("report", "mimic_cxr", "As on _____,\n at level 3.", "as on ___ , at level 3 ."),
        ("paper", "iu_xray", EXAMPLE, "no effusion cm nodule clear"),
    ],
)
def test_tokens(name, dataset, report, tokens):
    assert get_protocol(name, dataset).tokens(report) == tokens.split()


@pytest.mark.parametrize(
    ("name", "dataset", "target", "reference", "rare"),
    [
        ("report", "iu_xray", 100, 201, "rare"),
        ("report", "mimic_cxr", 150, 201, "rare"),
        ("paper", "iu_xray", 22, 22, "rare"),
        ("r2gen", "iu_xray", 59, 59, "<unk>"),
        ("r2gen", "mimic_cxr", 99, 99, "<unk>"),
    ],
)
def test_cuts_and_rare_words(name, dataset, target, reference, rare):
    protocol = get_protocol(name, dataset)
    report = "rare " + "rib " * 198 + "rib."
    [tokens] = protocol.references(report, Vocabulary.build([["rib"]], 1))
    assert (len(tokens), tokens[:2]) == (reference, [rare, "rib"])
    assert list(map(len, protocol.targets(report))) == [target]


def test_paper_trains_on_each_sentence():
    targets = get_protocol("paper", "iu_xray").targets(EXAMPLE)
    assert targets == [["no", "effusion"], ["cm", "nodule"], ["clear"]]


def test_report_text_is_readable():
    protocol = get_protocol("report", "iu_xray")
    text = "A 2.5 cm mass, near the XXXX; new. No edema."
    assert protocol.text(protocol.tokens(text)) == text


def test_r2gen_cleans_raw_predictions_and_leaves_clean_ones():
    candidate = get_protocol("r2gen", "iu_xray").candidate
    assert candidate("Dim lungs, wide. Old rib") == ["dim", "lungs", "wide", ".", "old", "rib", "."]
    assert candidate("dim . old <unk>") == ["dim", ".", "old", "<unk>"]
    assert candidate(" ") == []


@pytest.mark.parametrize("name", PROTOCOLS)
@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.text("aXß12 ..,:-/<%_\n", max_size=25), st.integers(0, 12))
def test_generated_text_is_scored_as_the_tokens_it_came_from(name, report, cut):
    protocol = get_protocol(name, "custom")
    for target in protocol.targets(report):
        assert protocol.candidate(protocol.text(target[:cut])) == target[:cut]


def test_unknown_protocol():
    with pytest.raises(InputError, match="choose from report, paper, r2gen"):
        get_protocol("coco", "iu_xray")


def test_vocabulary(tmp_path):
    Vocabulary.build([["b", "a", "c", "<eos>"], ["b", "a", "b", "<eos>"]], 2).save(tmp_path / "v")
    vocabulary = Vocabulary.load(tmp_path / "v")
    assert (len(vocabulary), vocabulary.words[4:]) == (6, ("b", "a"))
    assert vocabulary.encode(["a", "c", "<eos>"]) == [5, UNK, UNK]
    assert vocabulary.decode(np.array([4, 5, EOS, 4])) == ["b", "a"]
    assert vocabulary.decode([4, PAD, 5]) == ["b"]
    (tmp_path / "v").write_text('["a"]')
    with pytest.raises(InputError, match="not a list of words"):
        Vocabulary.load(tmp_path / "v")


def test_the_standard_vocabulary_has_760_words_with_unk(shared):
    train = json.loads((shared / "iu_xray/r2gen_annotation.json").read_text())["train"]
    protocol = get_protocol("r2gen", "iu_xray")
    vocabulary = Vocabulary.build((protocol.tokens(e["report"]) for e in train), protocol.min_count)
    assert len(vocabulary.words[UNK:]) == 760
