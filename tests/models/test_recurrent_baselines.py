"""The mechanism that defines each recurrent baseline."""

import functools
import itertools
import json
import sys

import jax
import numpy as np
import pytest
from decoder_kit import TOKENS, WORDS, random_features, small_decoder
from flax.traverse_util import flatten_dict, unflatten_dict
from numpy.testing import assert_allclose
from run_kit import ROOT, command
from scipy.special import expit, log_expit, softmax

from cxr_jax.base.messages import InputError
from cxr_jax.models.decoders.captioning import content_words, ranking_loss
from cxr_jax.text.vocabulary import BOS, EOS, PAD, SPECIALS

SYSTEMS = ("bilstm", "lrcn", "soft_att", "att_rk", "hierarchical", "cnn_rnn2", "tienet", "vsgru")
STOP, HEART, LUNGS, CLEAR, LARGE = range(4, 9)
PADDED = np.array([[BOS, HEART, STOP, CLEAR, STOP, PAD], [BOS, LUNGS, CLEAR, PAD, PAD, PAD]])
FEATURES = random_features()


class Probe:
    """A small decoder, with some parameters set: `layer__bias=0` fills `layer/bias` with 0."""

    def __init__(self, name, options=(), **values):
        self.decoder, variables = small_decoder(name, **dict(options))
        self.params = flatten_dict(jax.device_get(variables["params"]), sep="__")
        for key, value in values.items():
            self.params[key] = np.full_like(self.params[key], value)
        self.variables = {"params": unflatten_dict(self.params, sep="__")}

    def call(self, features=FEATURES, tokens=TOKENS):
        return jax.device_get(jitted(self.decoder)(self.variables, features, tokens))

    def logits(self, *args, **kwargs):
        return self.call(*args, **kwargs)[0]

    def prefill(self, features=FEATURES):
        return jax.device_get(jitted(self.decoder, "prefill")(self.variables, features, 6))

    def read(self, memory, state, tokens=TOKENS):
        return jax.device_get(jitted(self.decoder, "read")(self.variables, memory, state, tokens))

    def dense(self, name, x):
        return x @ self.params[f"{name}__kernel"] + self.params.get(f"{name}__bias", 0)


@functools.cache
def jitted(decoder, method=None):
    static = 2 if method == "prefill" else ()
    return jax.jit(functools.partial(decoder.apply, method=method), static_argnums=static)


def differ(a, b):
    """Whether they do at every study and step."""
    return (np.abs(a - b).max(-1) > 1e-5).all()


@pytest.mark.parametrize("name", SYSTEMS)
def test_the_true_findings_never_reach_the_logits(name):
    blind = FEATURES._replace(findings=1 - FEATURES.findings)
    np.testing.assert_array_equal(Probe(name).logits(), Probe(name).logits(blind))


@pytest.mark.parametrize("window", [0, 4])
def test_bilstm_reads_each_prefix_from_its_end(window):
    options = {} if window else {"window": 0}
    model = Probe("bilstm", options, forward__readout__kernel=0)
    logits = model.logits()
    for t in range(TOKENS.shape[1]):
        cell = output = np.zeros((2, model.decoder.backward_width))
        for token in TOKENS.T[t::-1][: window or None]:
            gates = model.dense("backward__input", model.params["embed__embedding"][token])
            write, forget, new, show = np.split(gates + model.dense("backward", output), 4, -1)
            cell = expit(forget + 1) * cell + expit(write) * np.tanh(new)
            output = expit(show) * np.tanh(cell)
        assert_allclose(logits[:, t], model.dense("readout", output), atol=1e-5)
    assert differ(logits, Probe("bilstm", options).logits())


def test_lrcn_shows_the_image_to_its_second_layer_alone_at_every_step():
    model = Probe("lrcn")
    (image, blank), (other_image, _) = model.prefill(), model.prefill(random_features(1))
    later = model.read(image, blank).state
    one, other = model.read(image, later), model.read(other_image, later)
    assert differ(one.logits, other.logits)
    np.testing.assert_array_equal(one.state[0], other.state[0])
    assert differ(model.logits()[:, 1:], Probe("lrcn", language__kernel=0).logits()[:, 1:])


@pytest.mark.parametrize("name", ["soft_att", "tienet"])
def test_the_image_gives_the_first_state_and_a_gate_admits_the_context(name):
    model, shut = Probe(name), Probe(name, context_gate__bias=-1e4)
    (sources, state), (others, other_state) = model.prefill(), model.prefill(random_features(1))
    assert differ(state.cell, other_state.cell) and differ(state.output, other_state.output)
    assert differ(model.read(sources, state).logits, model.read(others, state).logits)
    assert_allclose(shut.read(sources, state).logits, shut.read(others, state).logits)


def test_soft_att_reads_out_the_word_and_the_context_beside_the_state():
    model = Probe("soft_att", deep_output__kernel=0)
    words = np.tanh(model.params["embed__embedding"][TOKENS])
    assert_allclose(model.logits(), model.dense("readout", words), atol=1e-5)
    model = Probe("soft_att", context__kernel=0)  # the LSTM is blind to the context
    (sources, state), (others, _) = model.prefill(), model.prefill(random_features(1))
    assert differ(model.read(sources, state).logits, model.read(others, state).logits)


def test_soft_att_penalises_uneven_attention_over_real_words_and_regions():
    model = Probe("soft_att")
    attention = model.read(*model.prefill(), PADDED).attention
    received = attention[0, :5].sum(0), attention[1, :3, :4].sum(0)
    expected = [np.square(1 - x).mean() for x in received]
    assert_allclose(model.call(tokens=PADDED)[1]["coverage"], expected, rtol=1e-5)


def test_att_rk_takes_the_best_ranked_content_words():
    model = Probe("att_rk", {"attributes": 2}, ranker__bias=[9, 9, 9, 9, 9, 1, 3, 0, 2])
    expected = model.params["embed__embedding"][[LUNGS, LARGE]]
    assert_allclose(model.prefill()[0].attributes, [expected, expected])
    words = (*SPECIALS, ".", "the", "2.5", "xxxx", "left-sided", "heart")
    assert list(itertools.compress(words, content_words(words))) == ["left-sided", "heart"]
    with pytest.raises(InputError, match="only stop words"):
        model.decoder.clone(words=(*SPECIALS, "no")).init(jax.random.key(0), FEATURES, TOKENS)


@pytest.mark.parametrize("place", ["at_input", "at_output"])
def test_att_rk_attends_to_its_attributes(place):
    evenly = Probe("att_rk", **{f"{place}__bilinear__kernel": 0})
    assert differ(Probe("att_rk").logits(), evenly.logits())


def test_att_rk_ranks_the_words_of_the_text_above_the_rest():
    scores = np.random.default_rng(0).normal(size=(2, len(WORDS))).astype(np.float32)
    tokens = np.array([[BOS, HEART, HEART, LARGE, STOP, PAD], [BOS, STOP, PAD, PAD, PAD, PAD]])
    pairs = list(itertools.product([HEART, LARGE], [LUNGS, CLEAR]))
    expected = np.mean([max(0, 1 - scores[0, a] + scores[0, b]) for a, b in pairs])
    loss = jax.jit(ranking_loss)(scores, tokens, content_words(WORDS))
    assert_allclose(loss, [expected, 0], rtol=1e-5)
    losses = Probe("att_rk", ranker__bias=scores[0]).call(tokens=tokens)[1]
    assert_allclose(losses["ranking"], loss, rtol=1e-5)


@pytest.mark.parametrize("name", ["hierarchical", "cnn_rnn2"])
class TestSentences:
    def test_the_plan_changes_only_after_a_full_stop(self, name):
        model = Probe(name)
        stop = model.read(*model.prefill()).outputs
        np.testing.assert_array_equal(np.diff(stop) != 0, TOKENS[:, 1:] == STOP)

    def test_a_sentence_follows_its_topic_and_not_the_words_before(self, name):
        reworded = np.where(np.isin(np.arange(6), (1, 2)) & (TOKENS != STOP), CLEAR, TOKENS)
        logits, other = Probe(name).logits(), Probe(name).logits(tokens=reworded)
        assert_allclose(logits[0, 3:], other[0, 3:], atol=1e-6)
        assert differ(logits[0, 1:3], other[0, 1:3])
        assert differ(logits[..., STOP:], Probe(name, topic__kernel=0).logits()[..., STOP:])

    def test_the_stop_probability_is_that_of_eos_between_sentences(self, name):
        logits, losses = Probe(name, stop__kernel=0, stop__bias=1.5).call(tokens=PADDED)
        is_stop = np.isclose(softmax(logits, -1)[..., EOS], expit(1.5))
        np.testing.assert_array_equal(is_stop, np.isin(PADDED, (BOS, STOP)))
        go_on, stop = -log_expit(-1.5), -log_expit(1.5)
        assert_allclose(losses["stop"], [4 * (2 * go_on + stop) / 5, 4 * go_on / 3], rtol=1e-5)


def test_hierarchical_pools_regions_by_their_maximum():
    def logits(*regions):
        features = FEATURES._replace(regions=FEATURES.regions[:, regions * 2, :])
        return Probe("hierarchical").logits(features)

    assert_allclose(logits(0, 0, 0, 1), logits(0, 1, 1, 1), atol=1e-6)
    assert differ(logits(0, 0, 0, 1), logits(0, 0, 0, 0))


def test_cnn_rnn2_mixes_the_regions_with_a_gated_sentinel():
    model = Probe("cnn_rnn2", attention__v=0)  # the regions and the sentinel weigh the same
    (memory, state), sentinels = model.prefill(), np.ones((2, 6, 16), np.float32)
    sources = memory.for_words
    attend = jitted(model.decoder, "attend")
    contexts, _ = attend(model.variables, sources, sentinels, sentinels)
    for study, regions in enumerate((8, 4)):
        expected = (sources.values[study, :regions].sum(0) + 1) / (regions + 1)
        assert_allclose(contexts[study, 0], expected, atol=1e-5)
    logits = model.logits()
    assert differ(logits, Probe("cnn_rnn2", attention__v=0, sentinel_gate__bias=-1e4).logits())
    dark = memory._replace(for_words=sources._replace(values=0 * sources.values))
    assert differ(logits, model.read(dark, state).logits)


def test_tienet_classifies_from_attended_states_and_salient_regions():
    model = Probe("tienet")
    sources, state = model.prefill()
    read, losses = model.read(sources, state, PADDED), model.call(tokens=PADDED)[1]
    for study, length in enumerate((5, 3)):
        states, attention = read.outputs[study, :length], read.attention[study, :length]
        hidden = np.tanh(model.dense("summary_hidden", states))
        rows = softmax(model.dense("summary_scores", hidden), axis=0).T
        both = [(rows @ states).max(0), rows.max(0) @ attention @ sources.values[study]]
        logits = model.dense("classifier", np.concatenate(both))
        errors = -log_expit(np.where(FEATURES.findings[study], logits, -logits))
        assert_allclose(losses["findings"][study], 0.85 / 0.15 * errors.mean(), rtol=1e-4)


def test_vsgru_attends_to_tags_weighted_by_their_predicted_scores():
    bias = np.array([2.0, 0, -2])
    model = Probe("vsgru", tags__classifier__kernel=0, tags__classifier__bias=bias)
    expected = expit(bias)[:, None] * model.params["tags__embedding"]
    assert_allclose(model.prefill()[0].sources.values[0, :3], expected, atol=1e-6)
    logits, losses = model.call()
    assert differ(logits, Probe("vsgru", tags__classifier__kernel=0).logits())
    errors = -log_expit(np.where(FEATURES.findings, bias, -bias))
    assert_allclose(losses["tags"], errors.mean(-1), rtol=1e-5)
    assert model.params["layer__kernel"].shape == (16, 3 * 16)


def test_two_cpu_devices_never_wait_on_different_collectives():
    """That is a deadlock. These are the systems with several loops, or with gathers."""
    names = "att_rk", "bilstm", "lrcn", "hierarchical", "cnn_rnn2"
    script = [sys.executable, ROOT / "tests/models/collectives_order.py", *names]
    said = command(program=script, JAX_NUM_CPU_DEVICES=2, JAX_PLATFORMS="cpu", PYTHONPATH=ROOT)
    for name, (count, unordered) in zip(names, json.loads(said.splitlines()[-1]), strict=True):
        assert count > 0 and unordered == [], name
