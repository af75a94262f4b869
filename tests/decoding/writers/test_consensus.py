"""The benchmark style: the decoder's obedience, and the choice among its samples.

Every sentence here is invented.
"""

import shutil
from unittest import mock

import jax
import numpy as np
import pytest
from decoder_kit import TOKENS, random_features, small_decoder
from hypothesis import given, settings
from hypothesis import strategies as st
from run_kit import metrics, rows, save_phantom
from safetensors.numpy import load_file, save_file

from cxr_jax.cli import main
from cxr_jax.decoding.generator import Generator, Output
from cxr_jax.decoding.writers.consensus import Consensus, ConsensusOptions, plain_sentences
from cxr_jax.decoding.writers.drafts import Agreement, Drafts, fluent_sentences, has_detail
from cxr_jax.decoding.writers.writer import decoded
from cxr_jax.encoders.images import Images
from cxr_jax.evaluation.text_scores import rouge_l
from cxr_jax.findings.consistency import clash, contradictions, repeats
from cxr_jax.findings.labeler import asserted
from cxr_jax.findings.names import GROUPS
from cxr_jax.models.classifier.classifier import ClassifierOutput
from cxr_jax.text.protocols import get_protocol

BENCHMARK = "--config.decode.style=benchmark"
NORMAL = "the heart is normal in size . the lungs are clear . no pneumothorax ."
OPACITY = "the heart is normal in size . there is an opacity . no pneumothorax ."


def choose(samples, told=(), **gains):
    fluent = list(fluent_sentences(text.split() for text in told))
    told = {name: [s for s in fluent if name in asserted(" ".join(s[0]))][:1] for name in GROUPS}
    pool = Drafts([sample.split() for sample in samples], told, 59, 24)
    return " ".join(pool.choose(dict.fromkeys(GROUPS, -0.05) | gains, edits=8))


def test_the_consensus_is_the_typical_sample():
    assert choose([OPACITY, NORMAL, NORMAL, "no fracture .", NORMAL]) == NORMAL


def test_a_likely_finding_replaces_the_sentence_that_denies_it():
    samples = [NORMAL] * 8 + ["there is an opacity ."] * 2
    assert choose(samples, opacity=1.0) == OPACITY


def test_a_sentence_sampled_once_is_not_trusted():
    assert choose([NORMAL] * 8 + ["no fracture . hazy opacity ."], opacity=1.0) == NORMAL


def test_a_likely_finding_that_no_sample_words_takes_the_first_fluent_emphatic_sentence():
    told = ["opacity with opacities . stable opacity . an opacity", OPACITY, "patchy opacity ."]
    assert choose([NORMAL] * 3, told, opacity=1.0) == OPACITY
    assert choose([NORMAL] * 3, told) == NORMAL


@pytest.mark.parametrize(
    ("sentence", "is_detailed"),
    [
        ("there is a left pleural effusion .", True),
        ("the right lung is clear .", True),
        ("opacity in the lower lobe .", True),
        ("bibasilar atelectasis .", True),
        ("the heart is mildly enlarged .", True),
        ("a 5 mm nodule .", True),
        ("small hiatal hernia .", True),
        ("there is a pacemaker .", True),
        ("sternotomy wires are intact .", True),
        ("otherwise the lungs are clear .", True),
        ("the heart is enlarged .", False),
        ("no large pleural effusion .", False),
        ("the lungs are clear bilaterally .", False),
    ],
)
def test_a_detail_is_a_side_a_zone_a_size_or_a_kind_of_device(sentence, is_detailed):
    assert has_detail(tuple(sentence.split()), GROUPS) == is_detailed


@pytest.mark.parametrize("gain", [0.0, 1.0])  # without a classifier, and with one
def test_a_finding_that_every_sample_and_the_stock_give_details_of_is_stated_plainly(gain):
    stored = {"effusion": [("left effusion .", 0.5)], "device": [("a pacemaker is seen .", 0.9)]}
    spare = plain_sentences(stored, get_protocol("r2gen"), GROUPS)
    sample = "no pneumothorax . there is a small left pleural effusion . there is a pacemaker ."
    chosen = Drafts([sample.split()] * 3, spare, 59, 24).choose(dict.fromkeys(GROUPS, gain), 0)
    assert " ".join(chosen) == (
        "no pneumothorax . there is a pleural effusion . "
        "there is a medical device or surgical material ."
    )


def test_the_lungs_are_not_otherwise_clear_beside_an_opacity():
    samples = ["otherwise the lungs are clear . no pneumothorax ."] * 3
    assert choose(samples, ["an opacity ."], opacity=1.0) == "no pneumothorax . an opacity ."


@pytest.mark.parametrize(
    ("text", "clearable", "acute"),
    [
        ("no effusion . cardiomegaly .", True, "no"),
        ("no effusion .", False, "uncertain"),
        ("there is an effusion .", True, "yes"),
        ("there is a fracture .", True, "yes"),  # which this classifier does not have
    ],
)
def test_a_decoders_text_is_cleared_only_if_it_asserts_nothing_acute(text, clearable, acute):
    row, yes = np.ones((1, 3)), np.array([True])
    output = ClassifierOutput(
        0.01 * row, 0.2 * row, row, row > 0, 0.25 * yes, clearable & yes, yes, yes
    )
    names, texts = ("effusion", "pneumothorax", "cardiomegaly"), [Output(text=text, words=())]
    [written], [alone] = (decoded(texts, "benchmark", names, each) for each in (output, None))
    assert (written.acute, written.acute_probability) == (acute, 0.25)
    assert (alone.acute, alone.acute_probability) == ("", None)


def test_a_finding_that_the_decoder_never_wrote_is_not_made_up():
    assert choose([NORMAL] * 3, effusion=9.0) == NORMAL


@pytest.mark.parametrize(
    "flaw",
    ["the lungs are clear .", "there is an opacity .", "xxxx is intact .", "stable scar ."],
)
def test_what_every_sample_gets_wrong_is_left_out(flaw):
    report = choose([f"{NORMAL} {flaw}"] * 3)
    assert "xxxx" not in report and "stable" not in report
    assert "no pneumothorax" in report and not repeats(report) and not contradictions(report)


@pytest.mark.parametrize(
    ("a", "b", "clashes"),
    [
        ("Low volumes with basal opacities.", "Free of focal airspace disease.", True),
        ("No focal consolidation.", "Free of focal airspace disease.", True),
        ("Heart size is normal.", "The heart is normal in size.", True),
        ("No focal consolidation.", "The lungs are clear.", False),
        ("Heart size is normal.", "No effusion.", False),
    ],
)
def test_sentences_on_one_subject_clash(a, b, clashes):
    assert clash(a, b) == clash(b, a) == clashes


TEXTS = st.lists(st.sampled_from("abc"), min_size=1, max_size=8)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(TEXTS, st.lists(TEXTS, min_size=1, max_size=4))
def test_bit_parallel_rouge_is_the_mean_of_the_plain_one(text, samples):
    expected = np.mean([rouge_l(text, [sample]) for sample in samples])
    assert Agreement(samples).rouge_l(text) == pytest.approx(expected)


def test_a_repeated_ngram_is_matched_only_by_samples_that_repeat_it():
    agreement = Agreement([["a", "a", "a", "a", "a"], ["a", "b", "c", "d", "e"]])
    # Of 5, 4, 3 and 2 n-grams, the first sample matches all, and the second only one word.
    precisions = [6.01 / 10, 4.01 / 8, 3.01 / 6, 2.01 / 4]
    assert agreement.bleu(["a"] * 5) == pytest.approx(np.prod(precisions) ** 0.25 * np.exp(-0.1))


@pytest.mark.parametrize("conditioned", [True, False])
def test_findings_reach_the_words(conditioned):
    decoder, variables = small_decoder("best", conditioned=conditioned)
    features, apply = random_features(), jax.jit(decoder.apply)
    other = features._replace(findings=1 - features.findings)
    logits, other_logits = (apply(variables, x, TOKENS)[0] for x in (features, other))
    assert (np.abs(logits - other_logits).max() > 1e-3) == conditioned


def test_a_run_reads_its_images(grounded_run):
    scores = metrics(grounded_run)
    assert scores["test"]["finding_f1"] > 0.85 > 0.6 > scores["controls"]["shuffled"]["finding_f1"]


def test_where_the_classifier_is_unsure_sensitivity_trades_misses_for_false_alarms(
    grounded_run, tmp_path
):
    unsure = shutil.copytree(grounded_run, tmp_path / "unsure")
    tensors = load_file(unsure / "model.safetensors")
    for name in "slope", "centre", "scale", "intercept":
        tensors[f"classifier/calibration/{name}"] *= 0.1
    save_file(tensors, unsure / "model.safetensors")
    # Phantoms are so plain that, at the usual weight, the decoder's samples outvote the classifier.
    main(["evaluate", f"--workdir={unsure}", BENCHMARK, "--config.decode.finding_weight=10"])
    (evaluation,) = (unsure / "evaluations").iterdir()
    for key in "recall", "false_alarms":
        curve = [point[key] for point in metrics(evaluation)["tradeoff"]]
        assert curve == sorted(curve) and curve[-1] - curve[0] > 0.3


def test_predict_gives_the_runs_reports_with_probabilities(grounded_run, tmp_path):
    tested = rows(grounded_run / "predictions.csv")[:16]
    files = [str(save_phantom(int(r["id"][-5:]), tmp_path / f"{r['id']}.png")) for r in tested]
    flags = f"--workdir={grounded_run}", f"--output={tmp_path}/out", BENCHMARK, "--no_pictures"
    main(["predict", *flags, *files])
    for row, expected in zip(rows(tmp_path / "out/predictions.csv"), tested, strict=True):
        assert row["report"] == expected["report"]
        assert (float(row["p_cardiomegaly"]) > 0.5) == ("Enlarged" in expected["reference"])


@pytest.mark.parametrize("colon", ["", " :"])
def test_headings_stay_whole_and_in_order(colon):
    def report(findings, impression):
        return f"findings{colon} {findings} impression{colon} {impression}".split()

    normal = report("no effusion . no pneumothorax .", "no effusion .")
    samples = [normal] * 6 + [report("an effusion . no pneumothorax .", "an effusion .")] * 2
    samples.append(report("stable chest . no pneumothorax .", "no effusion ."))
    spare = {"effusion": [], "nodule": [(("a", "nodule", "."), 1.0)]}
    drafts = Drafts(samples, spare, 59, 24, headed=True)
    assert drafts.choose({"effusion": -1.0, "nodule": -1.0}, 8) == normal
    chosen = drafts.choose({"effusion": 5.0, "nodule": 5.0}, 8)
    assert chosen == report("an effusion . no pneumothorax . a nodule .", "an effusion .")
    # The first sentence, which is never fit, does not take its heading with it.
    drafts = Drafts([samples[-1]] * 2, {}, 59, 24, headed=True)
    assert drafts.choose({}, 8) == report("no pneumothorax .", "no effusion .")


def test_the_writer_of_both_sections_keeps_a_heading_whose_sentence_it_drops():
    sample = "findings stable chest . no pneumothorax . impression no effusion ."

    class Rehearsed(Consensus):
        def sample(self, variables, images, probabilities):
            return [[sample] * 2] * len(images)

    generator = mock.Mock(
        Generator, output=lambda text: Output(text=text, words=text.split()), finding_names=()
    )
    generator.protocol, generator.rules = get_protocol("r2gen"), mock.Mock(max_length=59)
    generator.nothing.return_value = np.zeros((1, 0))
    options = mock.Mock(ConsensusOptions, edits=8, candidates=8, emphasis=1, batch_size=1)
    options.finding_weight = 0.0
    writer = Rehearsed(generator, options, {}, has_classifier=False, headed=True)
    [[written]] = writer({}, Images((), np.ones((1, 1), bool)), [None])
    assert written.text == "findings no pneumothorax . impression no effusion ."
