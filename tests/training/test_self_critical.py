"""Self-critical epochs raise the reward, and leave the model a language model."""

import dataclasses

import jax
import numpy as np
import pytest
from run_kit import SETTINGS

import cxr_jax
from cxr_jax.base import devices
from cxr_jax.config import load_config, override
from cxr_jax.store.folder import RunFolder
from cxr_jax.training.corpus import load_corpus
from cxr_jax.training.decoder import make_trainer
from cxr_jax.training.step import no_totals

REWARD = {"train.cider_reward": "0", "train.rewards": "bleu_4"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Half trained, and set up for self-critical epochs to follow."""
    folder = tmp_path_factory.mktemp("self_critical")
    config = override(load_config("demo:lstm")[0], SETTINGS | {"train.epochs": "8"})
    run = RunFolder(cxr_jax.train(config, folder).folder)
    system = run.system({}, ())
    corpus = load_corpus(system.experiment, run)
    more = {"train.self_critical_epochs": "40", "train.learning_rate": "0.004"}
    experiment = dataclasses.replace(system.experiment, config=override(config, more))
    return folder, experiment, corpus, system.weights.variables


@pytest.mark.parametrize("group", ["1", "4"], ids=["greedy baseline", "group baseline"])
def test_the_samples_reward_rises(run, group):
    changes = REWARD | {"train.self_critical_group": group}
    _, experiment, corpus, variables = run
    experiment = dataclasses.replace(experiment, config=override(experiment.config, changes))
    trainer = make_trainer(experiment, corpus.train, corpus.val)
    critic, rng = trainer.critic, np.random.default_rng(0)

    def reward(state):
        each = []
        for batch in (batch for _ in range(4) for batch in trainer.train_batches(rng)):
            batch = critic.revise(state.variables, batch, rng.integers(99, size=2, dtype="uint32"))
            real = batch.index >= 0
            texts = [critic.generator.output(row).text for row in batch.tokens[real]]
            each += list(critic.reward(texts, batch.index[real].tolist()))
        return np.mean(each)

    state = devices.all_devices().replicate(trainer.stepper.init(variables))
    before, loss = reward(state), trainer.validate(state.variables)["loss"]
    for epoch in range(9, 9 + 40 // critic.group):  # as many samples for either baseline
        state, _ = trainer.run_epoch(state, epoch)
    assert reward(state) > 1.05 * before
    assert trainer.validate(state.variables)["loss"] < 3 * loss


def test_samples_that_all_lose_alike_teach_nothing(run):
    _, experiment, corpus, variables = run
    trainer, rows = make_trainer(experiment, corpus.train, corpus.val), np.arange(16)
    texts = trainer.train_batches.examples
    batch = texts.batch(next(corpus.train.stream(rows[None])), rows, texts.longest)

    @jax.jit
    def gradient(batch):
        state, key = trainer.stepper.init(variables), jax.random.key(0)
        return trainer.stepper.train_step(state, no_totals(), batch, key, {})[1]["grad_norm"]

    alike, mixed = (dataclasses.replace(batch, advantage=-2.0 * (rows < n)) for n in (16, 8))
    assert gradient(alike) == 0 != gradient(mixed)


def test_each_text_draws_its_own_noise_in_whichever_row_it_lies(run):
    """A device sees only its own rows, so noise by row would repeat on every device."""
    _, experiment, corpus, variables = run
    trainer = make_trainer(experiment, corpus.train, corpus.val)
    flat = jax.tree.map(lambda x: x * 0.3, variables["params"])  # so that samples vary
    variables = devices.all_devices().replicate({**variables, "params": flat})
    texts, first = trainer.train_batches.examples, np.zeros(4, int)
    one_study = texts.batch(next(corpus.train.stream(first[None])), first, texts.longest)

    def samples(*indices):
        batch = dataclasses.replace(one_study, index=np.int32(indices))
        return trainer.critic.revise(variables, batch, np.uint32([1, 2])).tokens.tolist()

    assert len({tuple(row) for row in samples(0, 1, 2, 3) + samples(4, 5, 6, 7)}) == 8
    assert samples(3, 2, 1, 0) == samples(0, 1, 2, 3)[::-1]
