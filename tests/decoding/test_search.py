"""The searches, on small Markov chains whose answers are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import TypeCheckError

from cxr_jax.decoding import search as searches
from cxr_jax.decoding.search import Rules, beam_search, greedy, inverse_cdf, repeat, sample
from cxr_jax.text.vocabulary import BOS, EOS, PAD, UNK

A, B, C = 4, 5, 6
STATE = jnp.zeros(1)
KEYS = jax.random.key(0)[None]
# The likeliest first word leads to a worse text: A EOS has .6 x .4, and B EOS has .4 x .9.
TRAP = {BOS: {A: 0.6, B: 0.4}, A: {EOS: 0.4, B: 0.3, C: 0.3}, B: {EOS: 0.9, C: 0.1}, C: {EOS: 1}}


def chain(transitions):
    table = np.full((7, 7), 1e-9)
    for token, followers in transitions.items():
        table[token, list(followers)] = list(followers.values())
    return lambda state, token, t: (state, jnp.log(table)[token])


SEARCHES = {
    "greedy": lambda step, rules: greedy(step, STATE, rules),
    "beam": lambda step, rules: beam_search(step, STATE, rules, 3),
    "sample": lambda step, rules: sample(step, repeat(STATE, 1), rules, KEYS)[0],
}


def words(tokens):
    return [token for token in np.asarray(tokens)[0].tolist() if token not in (PAD, EOS)]


def test_a_beam_escapes_the_trap_that_greedy_falls_into():
    assert words(greedy(chain(TRAP), STATE, Rules(max_length=4))) == [A]
    assert words(beam_search(chain(TRAP), STATE, Rules(max_length=4), 2, 0.0)) == [B]


@pytest.mark.parametrize(("penalty", "expected"), [(0.0, [A]), (1.0, [A, B, C])])
def test_length_normalisation_lets_a_longer_text_win(penalty, expected):
    step = chain({BOS: {A: 1}, A: {EOS: 0.55, B: 0.45}, B: {C: 1}, C: {EOS: 1}})
    assert words(beam_search(step, STATE, Rules(max_length=5), 2, penalty)) == expected


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
class TestEverySearch:
    def test_never_writes_a_special_token(self, search):
        step = chain({BOS: {UNK: 0.5, PAD: 0.3, BOS: 0.19, A: 0.01}, A: {UNK: 0.99, EOS: 0.01}})
        assert words(search(step, Rules(max_length=4))) == [A]

    def test_returns_text_if_nothing_ends(self, search):
        assert words(search(chain({BOS: {A: 1}, A: {A: 1}}), Rules(max_length=3))) == [A, A, A]

    def test_keeps_the_minimum_length(self, search):
        step = chain({BOS: {A: 1}, A: {EOS: 0.999, B: 0.001}, B: {EOS: 1}})
        assert words(search(step, Rules(max_length=5, min_length=2))) == [A, B]

    def test_blocks_repeats(self, search):
        step = chain({BOS: {A: 1}, A: {B: 0.9999, C: 0.0001}, B: {A: 1}, C: {EOS: 1}})
        assert words(search(step, Rules(max_length=6, no_repeat_ngram=2))) == [A, B, A, C]


@pytest.mark.parametrize(("temperature", "share"), [(1.0, 0.6), (0.5, 0.36 / 0.52)])
def test_samples_follow_the_distribution(temperature, share):
    states, rules = repeat(STATE, 4000), Rules(max_length=3)
    tokens = sample(chain(TRAP), states, rules, KEYS, temperature)
    assert np.mean(tokens[0, :, 0] == A) == pytest.approx(share, abs=0.025)


def test_leaving_out_ended_samples_changes_none_and_saves_steps(monkeypatch):
    def write(halves, pooled=False):
        def step(state, token, t):
            jax.debug.callback(stepped.append, token)
            logits = chain({BOS: {A: 1}, A: {A: 0.4, B: 0.3, EOS: 0.3}, B: {A: 1}})(state, token, t)
            return state * 0.9, logits[1].at[:, B].add(state)

        monkeypatch.setattr(searches, "takes_fast_paths", lambda: halves)
        stepped, states = [], jnp.linspace(-1, 1, 2 * 20).reshape(20, 2)
        keys = jax.random.split(KEYS[0])
        tokens = sample(step, states, Rules(max_length=18), keys, pooled=pooled)
        return np.asarray(tokens), len(stepped)

    monkeypatch.setattr(searches, "FEWEST_ROWS", 4)
    (tokens, steps), (expected, all_steps) = write(True), write(False)
    np.testing.assert_array_equal(tokens, expected)
    np.testing.assert_array_equal(write(True, pooled=True)[0], expected)
    assert len(np.unique((tokens != PAD).sum(-1))) > 5
    assert steps < 0.7 * all_steps


def test_copying_only_the_beams_that_moved_keeps_each_with_its_own_state(monkeypatch):
    table = jax.random.normal(jax.random.key(0), (101, 12)).at[:, EOS].set(-20)

    def step(history, token, t):  # a hash of the text so far chooses the logits
        history = (7 * history + token) % len(table)
        return history, table[history]

    def search(large):
        monkeypatch.setattr(searches, "LARGE_STATE", large)
        return beam_search(step, jnp.arange(8), Rules(max_length=10), 4)

    np.testing.assert_array_equal(search(0), search(2**30))


def test_every_parent_keeps_its_place_and_no_beam_is_lost():
    parents = np.indices((4,) * 4).reshape(4, -1).T
    for parent, order in zip(parents, jax.vmap(searches._stay_in_place)(parents), strict=True):
        assert sorted(order.tolist()) == [0, 1, 2, 3]
        assert parent[order][parent].tolist() == parent.tolist()


def test_a_draw_that_rounding_takes_past_the_last_word_is_the_likeliest_word():
    weights = jnp.array([[0.0, 1, 2, 1, 0]] * 3)
    assert inverse_cdf(weights, jnp.array([0, 0.9, 1])).tolist() == [1, 3, 2]


@pytest.mark.parametrize("words", [5, 32, 33, 100])
def test_a_draw_is_where_the_running_sum_over_all_words_passes_it(words):
    weights = np.random.default_rng(0).integers(3, size=words).astype(np.float32)
    weights[32:64] = 0
    uniform = (np.arange(weights.sum()) + 0.5) / weights.sum()
    drawn = inverse_cdf(jnp.tile(weights, (len(uniform), 1)), jnp.array(uniform))
    np.testing.assert_array_equal(drawn, np.arange(words).repeat(weights.astype(int)))


def test_shapes_in_annotations_are_checked():
    with pytest.raises(TypeCheckError, match="tokens"):
        Rules(max_length=3).apply(jnp.zeros((2, 7)), jnp.zeros((5, 3), int), jnp.array(0))
