import numpy as np
import pytest
from data_kit import get_protocol
from invented_reports import labels_of, report_of

from cxr_jax.evaluation import controls
from cxr_jax.evaluation.resampling import RESAMPLES, intervals, paired_tests
from cxr_jax.evaluation.scorer import Scorer, signature
from cxr_jax.findings.labelers import Rules
from cxr_jax.findings.names import GROUPS, OBSERVATIONS
from cxr_jax.text.protocols import PROTOCOLS
from cxr_jax.text.vocabulary import Vocabulary

REPORTS = [report_of(index) for index in range(64)]
LABELS = [labels_of(index) for index in range(64)]


def make_scorer(reports, labels=None, name="report", names=GROUPS):
    protocol = get_protocol(name, "custom")
    vocabulary = Vocabulary.build(map(protocol.tokens, reports), 1)
    return Scorer(reports, labels or [None] * len(reports), protocol, vocabulary, names)


def evaluate(predictions):
    shuffled = [predictions[index] for index in controls.shuffled_order(64)]
    others = {"fixed": [REPORTS[0]] * 64, "shuffled": shuffled, "nearest": REPORTS}
    return make_scorer(REPORTS, LABELS).evaluate(predictions, others)


def test_finding_scores_by_hand():
    scorer = make_scorer(["Cardiomegaly.", "Cardiomegaly. Pleural effusion.", "Fine.", "Nodule."])
    predictions = ["Cardiomegaly.", "Pleural effusion.", "Cardiomegaly. Atelectasis.", ""]
    result = scorer.evaluate(predictions, {})["test"]
    expected = {
        "finding_f1": (0.5 + 1 + 0 + 0) / 4,  # the seven that nobody asserts stay out
        "finding_micro_precision": 2 / 4,
        "finding_micro_recall": 2 / 4,
        "abnormal_as_normal": 1 / 3,
    }
    assert {name: result[name] for name in expected} == pytest.approx(expected)
    assert result["truth"] == "labelled references"
    assert result["findings"]["cardiomegaly"] == {
        "support": 2,
        "known": 4,
        "predicted": 2,
        "precision": 0.5,
        "recall": 0.5,
        "f1": 0.5,
    }


def test_dataset_labels_outrank_the_reference_text():
    scorer = make_scorer(["Cardiomegaly."], [{"cardiomegaly": False, "edema": True}])
    assert scorer.truth == [{"edema"}]


def test_no_finding_is_not_an_abnormality():
    scorer = make_scorer(["Fine.", "Pneumothorax.", "Pneumothorax."], names=OBSERVATIONS)
    assert scorer.scores(["Fine.", "Fine.", "Pneumothorax."])["abnormal_as_normal"] == 0.5


def test_variety_and_consistency():
    predictions = ["Fine. Fine.", "fine . fine .", "No effusion. Small effusion.", "Fine."]
    scores = make_scorer(REPORTS[:4]).scores(predictions)
    names = ("distinct", "commonest_share", "repeat_share", "contradiction_share")
    assert [scores[name] for name in names] == [3, 0.5, 0.5, 0.25]


def test_a_perfect_model_wins_though_it_only_ties_with_retrieval():
    result = evaluate(REPORTS)
    assert result["test"]["finding_f1"] == result["test"]["bleu_4"] == 1
    assert result["paired"]["shuffled"]["finding_f1"]["p"] < 0.001
    assert result["paired"]["nearest"]["bleu_4"] == {"difference": 0, "p": 1}
    assert result["verdict"].startswith("The model beats the blind controls on both wording")


@pytest.mark.parametrize(
    "predictions",
    [
        [REPORTS[7]] * 64,
        [REPORTS[7]] * 63 + [REPORTS[6]],
        [REPORTS[index] for index in np.random.default_rng(1).permutation(64)],
    ],
    ids=["constant", "nearly constant", "varied"],
)
def test_a_blind_model_cannot_win_by_beating_the_fixed_report(predictions):
    result = evaluate(predictions)
    against_fixed = result["paired"]["fixed"]["finding_f1"]
    assert against_fixed["difference"] > 0 and against_fixed["p"] < 0.01
    assert result["verdict"].startswith("The model does not beat the blind controls")


def test_the_verdict_tells_findings_from_wording():
    terse = [" ".join(f"{name}." for name in labels if labels[name]) for labels in LABELS]
    verdict = evaluate(terse)["verdict"]
    assert "beats the blind controls on findings (F1 1.000" in verdict
    assert "but not on wording (BLEU-4 0.000" in verdict


def mean(sums):
    return {"mean": sums["x"] / sums["n"]}


def tally(values):
    return {"x": np.array(values, float), "n": np.ones(len(values))}


def test_the_interval_of_a_mean_is_the_textbook_one():
    values = np.random.default_rng(0).normal(size=400)
    margin = 1.96 * values.std() / 20
    expected = [values.mean() - margin, values.mean() + margin]
    assert intervals([tally(values)], mean)[0]["mean"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("wins", "losses", "p"), [(3, 0, 1 / 4), (9, 1, 22 / 1024), (2, 2, 1)])
def test_the_paired_test_is_the_sign_test_on_wins_and_losses(wins, losses, p):
    a, b = tally([1] * wins + [0] * losses), tally([0] * wins + [1] * losses)
    standard_error = (p * (1 - p) / RESAMPLES) ** 0.5
    assert paired_tests(a, [b], mean)[0]["mean"]["p"] == pytest.approx(p, abs=3 * standard_error)


@pytest.mark.parametrize("name", PROTOCOLS)
def test_the_fixed_report_is_the_one_that_brute_force_finds(name):
    reports = [REPORTS[i] for i in (0, 1, 1, 3, 5, 6, 7)] + [REPORTS[2] * 3, "Fine."]
    scorer = make_scorer(reports, name=name)
    protocol = scorer.protocol

    def bleu_4(text):
        return scorer.scores([text] * len(reports))["bleu_4"]

    best = max(bleu_4(protocol.text(t)) for report in reports for t in protocol.targets(report))
    vocabulary = Vocabulary.build(map(protocol.tokens, reports), 1)
    assert bleu_4(controls.best_fixed_report(reports, protocol, vocabulary)) == best


def test_a_large_training_set_is_sampled_whatever_its_order(monkeypatch):
    monkeypatch.setattr(controls, "FIXED_SAMPLE", 40)
    reports = [f"An odd one, number {n}." for n in range(100)] + [REPORTS[3]] * 200
    protocol, vocabulary = get_protocol("report", "custom"), Vocabulary.build([], 1)
    for order in (reports, reports[::-1]):
        assert controls.best_fixed_report(order, protocol, vocabulary) == REPORTS[3]


def test_neighbours_ignore_the_scale_of_each_feature(monkeypatch):
    monkeypatch.setattr(controls, "_CHUNK", 12)
    rng = np.random.default_rng(0)
    train = rng.normal(size=(30, 16))
    queries = train[::-1] + rng.normal(size=train.shape) / 10
    scale = np.array([1000, 0, *[1] * 14])
    found = controls.nearest_neighbours(train * scale + 50, queries * scale + 50)
    assert found.tolist() == list(range(30))[::-1]


def sign(*ids):
    about = {"dataset": "iu_xray", "truth": "dataset labels", "labeler": Rules()}
    return signature(PROTOCOLS["r2gen"], "findings", ids, {"beam_size": 3}, **about)


def test_the_split_hash_depends_on_the_studies_alone():
    hashes = [
        sign(*ids)["split_hash"] for ids in (["CXR1", "CXR2"], ["CXR2_IM-9", "CXR1"], ["CXR1"])
    ]
    assert hashes[0] == hashes[1] != hashes[2]


def test_the_signature_names_the_dataset_the_truth_and_the_labeler():
    parts = {"dataset:iu_xray", "truth:dataset labels", "labeler:rules-4", "uncertain:positive"}
    assert parts < set(sign("CXR1")["text"].split(" | "))
