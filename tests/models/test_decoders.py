"""What every registered decoder must do."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from decoder_kit import REGIONS, TOKENS, WORDS, random_features, small_decoder, start

from cxr_jax.base.devices import cast
from cxr_jax.decoding.search import Rules, beam_search, greedy
from cxr_jax.models.decoders import systems
from cxr_jax.text.vocabulary import BOS, EOS, PAD

LENGTH = TOKENS.shape[1]


@pytest.fixture(params=sorted(systems().keys() - {"best"}))  # which has `grounded`'s decoder
def model(request):
    return with_noise(request.param)


@functools.cache
def with_noise(name):
    """Adds noise to the parameters, so that those that start at zero hide nothing."""
    decoder, variables = small_decoder(name)
    rng = np.random.default_rng(0)
    noisy = jax.tree.map(
        lambda x: np.float32(np.asarray(x) + rng.normal(0, 0.1, x.shape)), variables
    )
    return decoder, jax.device_put(noisy)


@functools.cache
def teacher_forced(decoder):
    return jax.jit(lambda *args: decoder.apply(*args)[0])


@functools.cache
def stepwise(decoder):
    def run(variables, features, tokens):
        memory, state = decoder.apply(variables, features, LENGTH, method="prefill")
        assert all(len(leaf) == len(tokens) for leaf in jax.tree.leaves(state))

        def step(state, inputs):
            state, *outputs = decoder.apply(variables, memory, state, *inputs, method="step")
            return state, outputs

        return jax.lax.scan(step, state, (tokens.T, jnp.arange(LENGTH)))[1]

    return jax.jit(run)


def test_shapes_in_training_and_decoding_in_bfloat16(model):
    decoder, variables = model
    variables, features = cast((variables, random_features()), jnp.bfloat16)
    train = functools.partial(
        decoder.clone(training=True).apply, rngs={"dropout": jax.random.key(0)}
    )
    logits, losses = jax.eval_shape(jax.jit(train), variables, features, TOKENS)
    assert logits.shape == (2, LENGTH, len(WORDS))
    assert all(loss.shape == (2,) for loss in losses.values())
    logits, attention = jax.eval_shape(stepwise(decoder), variables, features, TOKENS)
    assert logits.shape == (LENGTH, 2, len(WORDS))
    assert attention is None or attention.shape == (LENGTH, 2, REGIONS)


def test_stepwise_logits_equal_teacher_forced_ones(model):
    decoder, variables = model
    logits, _ = stepwise(decoder)(variables, random_features(), TOKENS)
    expected = teacher_forced(decoder)(variables, random_features(), TOKENS)
    np.testing.assert_allclose(logits.swapaxes(0, 1), expected, atol=1e-4)


def test_a_later_token_never_changes_an_earlier_logit(model):
    decoder, variables = model
    changed = np.array(TOKENS)
    changed[:, 3:] = 8
    before, after = (
        teacher_forced(decoder)(variables, random_features(), x) for x in (TOKENS, changed)
    )
    np.testing.assert_allclose(before[:, :3], after[:, :3], atol=1e-6)
    assert np.abs(before[:, 3:] - after[:, 3:]).max() > 1e-3


def test_an_absent_view_is_ignored(model):
    decoder, variables = model
    features = random_features()
    other = features._replace(regions=jnp.where(features.mask[..., None], features.regions, 9.0))
    (logits, attention), (other_logits, _) = (
        stepwise(decoder)(variables, x, TOKENS) for x in (features, other)
    )
    np.testing.assert_allclose(logits, other_logits, atol=1e-5)
    if attention is not None:
        np.testing.assert_allclose((attention * features.mask).sum(-1), 1, atol=1e-4)


# A search knows only `step`, so one recurrent state and one cache of keys stand for all.
@pytest.mark.parametrize("name", ["grounded", "r2gen"])
def test_one_beam_is_greedy_and_an_exhaustive_beam_is_brute_force(name):
    decoder, variables = with_noise(name)
    features, words = random_features(), range(4, len(WORDS))
    texts = [(word, EOS) for word in words] + list(
        itertools.product(words, [*words], [EOS, *words])
    )

    def score(text):
        inputs = np.array([[BOS, *text] + [PAD] * (LENGTH - 1 - len(text))] * 2)
        logits = np.asarray(teacher_forced(decoder)(variables, features, inputs))
        log_probs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
        return log_probs[:, range(len(text)), text].mean(-1)

    @jax.jit
    def search(variables):
        arguments = *start(decoder, variables, features, LENGTH), Rules(max_length=3)
        return greedy(*arguments), beam_search(*arguments, 1), beam_search(*arguments, 30)

    first, one_beam, exhaustive = jax.device_get(search(variables))
    np.testing.assert_array_equal(first, one_beam)
    best = [texts[index] for index in np.argmax([score(text) for text in texts], axis=0)]
    assert [tuple(row[row != PAD]) for row in exhaustive] == best


def test_two_images_with_different_texts_are_overfitted(model):
    decoder, variables = model
    features, optimizer = random_features(), optax.adam(0.01)
    targets = np.concatenate([TOKENS[:, 1:], [[EOS], [EOS]]], axis=1)

    def loss(variables):
        logits, losses = decoder.apply(variables, features, TOKENS)
        words = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
        return words.mean() + sum(loss.mean() for loss in losses.values())

    def update(_, carry):
        updates, moments = optimizer.update(jax.grad(loss)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), moments

    trained, _ = jax.jit(lambda v: jax.lax.fori_loop(0, 150, update, (v, optimizer.init(v))))(
        variables
    )
    np.testing.assert_array_equal(
        stepwise(decoder)(trained, features, TOKENS)[0].argmax(-1).T, targets
    )
