"""Scores by name and from plugins: each beside every control, with an interval and a p."""

import importlib.util
import os
import shutil
import sys
from unittest import mock

import numpy as np
import pytest
from invented_reports import report_of

from cxr_jax.base.messages import InputError
from cxr_jax.evaluation import custom_scores, named_scores
from cxr_jax.evaluation.controls import blind_controls
from cxr_jax.evaluation.custom_scores import ordinary, register_score
from cxr_jax.evaluation.named_scores import chosen_scores
from cxr_jax.evaluation.scorer import Scorer
from cxr_jax.evaluation.wording import wording_counts
from cxr_jax.text.protocols import get_protocol
from cxr_jax.text.vocabulary import Vocabulary

REPORTS = [report_of(index) for index in range(24)]
WRITTEN = [report_of(index | 1) for index in range(24)]


@pytest.fixture(autouse=True)
def forget_what_is_registered():
    with mock.patch.dict(custom_scores._SCORES):
        yield
    named_scores._evaluator.cache_clear()
    named_scores._meteor_program.cache_clear()


def evaluate(written=WRITTEN, reports=REPORTS, scores=()):
    labels = [None] * len(reports)
    scorer = Scorer(reports, labels, get_protocol("report"), Vocabulary([]), scores=scores)
    return scorer.evaluate(written, blind_controls(written, scorer.names, "No effusion."))


def test_meteor_starts_its_program_once_for_the_model_and_all_controls(tmp_path, monkeypatch):
    pytest.importorskip("pycocoevalcap", reason="needs the `meteor` extra")
    answer = " ".join(["1"] * 23)
    script = f"#!/bin/sh\necho >>{tmp_path}/starts\nwhile read line; do echo {answer}; done\n"
    (tmp_path / "java").write_text(script)
    (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    named_scores._meteor_program.cache_clear()
    assert "meteor" in evaluate(scores=["meteor"])["controls"]["fixed"]
    assert (tmp_path / "starts").read_text() == "\n"


def assert_complete(result, name):
    for scores in result["test"], *result["controls"].values():
        low, high = scores["intervals"][name]
        assert low - 1e-9 <= scores[name] <= high + 1e-9
    for control, tests in result["paired"].items():
        lead = result["test"][name] - result["controls"][control][name]
        assert tests[name]["difference"] == pytest.approx(lead)


def test_a_score_may_have_several_values_and_sees_only_studies_with_a_report():
    @register_score("match", label="Match")
    def match(predictions, references):
        same = np.equal(predictions, references)
        return {"exact": same, "match_none": ~same}

    result = evaluate(["Fine.", *WRITTEN], ["", *REPORTS])
    assert result["custom_scores"] == {"match_exact": "Match exact", "match_none": "Match none"}
    assert result["test"]["match_exact"] == result["test"]["match_none"] == 0.5
    assert_complete(result, "match_exact")


@pytest.mark.parametrize("named", [True, False])
def test_a_corpus_score_of_counts_is_resampled_as_bleu_is(named):
    protocol = get_protocol("report")

    def counts(predictions, references):
        ours = [protocol.tokens(text) for text in predictions]
        theirs = [[protocol.tokens(text)] for text in references]
        rows = wording_counts([ours], theirs, False)[0]["bleu"][:, [0, 4, 9]]
        return dict(zip(("hits", "words", "wanted"), rows.T, strict=True)) if named else rows

    def pool(sums):
        hits, words, wanted = sums.values() if named else sums
        return hits / words * np.exp(min(0, 1 - wanted / words))

    register_score("mine", pool=pool)(counts)
    result = evaluate()
    for part in result["test"], result["test"]["intervals"], result["paired"]["shuffled"]:
        assert part["mine"] == pytest.approx(part["bleu_1"])


def test_a_corpus_score_may_have_several_values():
    register_score("size", per_study=False)(lambda ours, true: {"ours": len(ours), "one": 1})
    result = evaluate()
    assert result["controls"]["fixed"]["size_ours"] == 24 and result["test"]["size_one"] == 1


def test_tokens_and_a_raw_report_reach_a_score_in_one_form():
    seen = []
    register_score("spy")(lambda ours, true: seen.append((ours, true)) or [0])
    evaluate(["mild copd , a 2.5 cm mass . no ptx ."], ["Mild COPD, a 2.5 cm mass.\n  No PTX."])
    assert seen[0] == (["Mild copd, a 2.5 cm mass. No ptx."],) * 2
    assert ordinary("A .5 cm nodule (T11)?") == "A .5 cm nodule (t11)?"


def test_an_exception_names_the_plugins_file_and_line(tmp_path):
    code = "import json\ndef read(text):\n    return json.loads(text)\n"
    code += "def score(ours, true):\n    return [read(text) for text in ours]\n"
    scope = {}
    exec(compile(code, tmp_path / "mine.py", "exec"), scope)
    register_score("mine")(scope["score"])
    with pytest.raises(InputError, match=r"mine.py, line 3: the score mine failed with JSONDecode"):
        evaluate()


@pytest.mark.parametrize(
    ("name", "options", "function", "cause"),
    [
        ("mine", {}, lambda ours, _: ours, "must give numbers"),
        ("mine", {}, lambda *_: None, "one finite number for each study"),
        ("mine", {}, lambda *_: [np.nan, *range(23)], "1 values that are NaN"),
        ("mine", {}, lambda *_: {}, "one finite number for each study"),
        ("mine", {"per_study": False}, lambda *_: [1, 2], "one finite number for the corpus"),
        ("mine", {"pool": sum}, lambda *_: [[1, 2]], "finite counts for each study"),
        ("mine", {"pool": lambda x: x}, lambda *_: np.ones((24, 2)), "pool of the score mine"),
        ("mine", {"pool": lambda x: x / x}, lambda *_: np.zeros(24), "pool of the score mine"),
        ("mine", {}, lambda ours, _: {len(set(ours)): np.ones(24)}, "and every control"),
        ("bleu", {}, lambda *_: {"4": np.ones(24)}, "cannot be named bleu_4"),
        ("verdict", {}, lambda *_: np.ones(24), "cannot be named verdict"),
    ],
)
def test_a_faulty_score_is_refused(name, options, function, cause):
    register_score(name, **options)(function)
    with pytest.raises(InputError, match=cause):
        evaluate()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("bertscor", "Did you mean bertscore?"),
        ("f1chexbert", "--labeler=chexbert"),
        ("radgraph", r"cxr-jax\[radeval\]"),
    ],
)
def test_a_name_that_cannot_be_scored_is_refused(name, cause, monkeypatch):
    monkeypatch.setitem(sys.modules, "radeval", None)
    with pytest.raises(InputError, match=cause):
        chosen_scores([name])


@pytest.fixture
def mock_radeval(tmp_path, monkeypatch):
    """A package with RadEval's interface and habits, in which a score is a text's length."""
    (tmp_path / "radeval").mkdir()
    (tmp_path / "radeval/keys.py").write_text(
        "KEYS = {'radgraph': ['radgraph_simple', 'radgraph_partial'], 'radcliq': ['radcliq_v1']}"
    )
    (tmp_path / "radeval/__init__.py").write_text("""
class RadEval:
    def __init__(self, metrics, per_sample, show_progress):
        from RadEval.keys import KEYS
        print("Using device: cpu")
        self.keys = KEYS[metrics[0]]

    def __call__(self, refs, hyps):
        assert len(refs) == (24 if "radcliq_v1" in self.keys else len(set(zip(refs, hyps))))
        return {key: [len(text) or -1 for text in hyps] for key in self.keys}
""")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    yield
    for name in [name for name in sys.modules if name.lower().partition(".")[0] == "radeval"]:
        del sys.modules[name]


def test_radevals_values_stand_beside_every_control(mock_radeval, capsys):
    result, mean = evaluate(scores=["radgraph", "radcliq"]), np.mean(list(map(len, WRITTEN)))
    assert result["test"]["radgraph_partial"] == pytest.approx(mean)
    assert result["test"]["radcliq_v1"] == pytest.approx(1 / mean)
    assert result["custom_scores"]["radgraph_partial"] == "RadGraph partial"
    assert_complete(result, "radgraph_partial")
    assert_complete(result, "radcliq_v1")
    assert not capsys.readouterr().out
    with pytest.raises(InputError, match="could not load green or its model"):
        chosen_scores(["green"])


def test_radcliqs_inverse_is_refused_where_the_error_changes_sign(mock_radeval):
    with pytest.raises(InputError, match="ask for negated_radcliq"):
        evaluate([""] * 24, scores=["radcliq"])
    assert evaluate([""] * 24, scores=["negated_radcliq"])["test"]["negated_radcliq"] == 1


@pytest.mark.torch
def test_bertscore_is_what_radeval_gives_for_the_raw_reports():
    if not importlib.util.find_spec("radeval"):
        pytest.skip("needs the `radeval` extra, and downloads DistilBERT")
    from radeval import RadEval

    result = evaluate([text.lower() for text in WRITTEN], scores=["bertscore"])
    theirs = RadEval(metrics=["bertscore"], show_progress=False)(refs=REPORTS, hyps=WRITTEN)
    assert result["test"]["bertscore"] == pytest.approx(theirs["bertscore"], abs=1e-4)
    assert result["paired"]["shuffled"]["bertscore"]["p"] < 0.05
    assert_complete(result, "bertscore")


@pytest.mark.skipif(
    not (os.environ.get("CXR_JAX_TEST_METEOR") and shutil.which("java")),
    reason="METEOR is slow to start: needs Java and CXR_JAX_TEST_METEOR=1",
)
def test_meteor_is_what_its_own_program_makes_of_the_corpus():
    from pycocoevalcap.meteor.meteor import Meteor

    written = [*WRITTEN[:-3], "", "The heart is big, and an effusion is forming.", "Ödem."]
    result, tokens = evaluate(written, scores=["meteor"]), get_protocol("report").tokens
    theirs, _ = Meteor().compute_score(
        *({i: [" ".join(tokens(t))] for i, t in enumerate(texts)} for texts in (REPORTS, written))
    )
    assert result["test"]["meteor"] == pytest.approx(theirs)
    assert_complete(result, "meteor")
