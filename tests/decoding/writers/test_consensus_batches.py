import jax
import numpy as np

from cxr_jax.base.devices import local_devices
from cxr_jax.decoding.writers.consensus import Consensus
from cxr_jax.models.classifier.classifier import ClassifierOutput
from cxr_jax.text.vocabulary import EOS
from tools.against_cpu import ROWS, WORDS, make_trial


def test_each_study_gets_its_own_samples_and_gains_across_a_short_last_batch(monkeypatch):
    settings = {"decode.batch_size": "3", "decode.samples": "2"}
    experiment, batch = make_trial("grounded", settings)
    sizes, gains, choose = [], [], Consensus._choose

    def sample(_, variables, images, probabilities):
        sizes.append(len(images))
        letters = ["abcd"[int(10 * each[0])] for each in probabilities]
        return np.array([[[*WORDS.encode([letter, "."]), EOS]] * 2 for letter in letters])

    monkeypatch.setattr(Consensus, "sample", sample)
    monkeypatch.setattr(Consensus, "_choose", lambda *a: gains.append(a[2][0]) or choose(*a))
    ones = np.ones_like(batch.findings)
    probability = np.float32(0.1 * np.arange(ROWS)[:, None] + 0.05) * ones
    outputs = [
        ClassifierOutput(probability, x * ones, ones, ones > 0, ones[:, 0], *[ones[:, 0] > 0] * 3)
        for x in (0.5, 0.25)
    ]
    for predictions in experiment.writers["benchmark"]({}, batch.images, outputs):
        assert [each.words for each in predictions] == [(letter, ".") for letter in "abcd"]
    assert sizes == [3, 3]
    assert gains == [output.gain[row, 0] for row in range(ROWS) for output in outputs]


def test_a_language_models_pooled_samples_are_those_of_the_plain_path(monkeypatch):
    def samples(fast):
        monkeypatch.setenv("CXR_JAX_FAST_PATHS", fast)
        experiment, batch = make_trial("lm", {"decode.samples": "3", "model.max_tokens": "8"})
        variables = jax.jit(experiment.captioner.fresh_variables)(jax.random.key(0))
        variables |= experiment.frozen(local_devices())
        return experiment.writers["benchmark"].sample(variables, batch.images, batch.findings / 2)

    pooled = samples("1")
    assert len(np.unique(pooled.reshape(3 * ROWS, -1), axis=0)) > 3
    np.testing.assert_array_equal(pooled, samples("0"))
