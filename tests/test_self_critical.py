"""Self-critical epochs raise the reward, and leave the model a language model."""

import jax
import numpy as np
import pytest
from run_kit import SETTINGS, history

from cxr_jax.commands.train import fit
from cxr_jax.config import load_config, override
from cxr_jax.run_folder import RunFolder
from cxr_jax.training.loop import Trainer

CHANGES = {
    "model.dropout": "0.3",
    "train.epochs": "8",
    "train.self_critical_epochs": "12",
    "train.self_critical_rate_scale": "0.5",
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("self_critical")
    config = override(load_config("demo:lstm")[0], SETTINGS | CHANGES)
    return folder, *fit(config, RunFolder(folder))


def test_the_reward_rises(run):
    before, late = history(run[0])[7], history(run[0])[-4:]
    assert np.mean([epoch["val_cider"] for epoch in late]) > before["val_cider"]
    assert late[-1]["val_loss"] < history(run[0])[0]["val_loss"] / 2


def test_samples_that_all_lose_alike_teach_nothing(run):
    _, experiment, corpus, variables = run
    trainer, rows = Trainer(experiment, corpus.train, corpus.val), np.arange(16)
    batch = {
        "images": next(corpus.train.stream(rows[None])),
        **trainer.train_texts.batch(rows, trainer.train_texts.longest),
    }

    @jax.jit
    def loss(advantage):
        inputs = {**batch, "advantage": advantage}
        return trainer.stepper.loss(experiment.model, variables, inputs, jax.random.key(0))[0]

    assert loss(np.full(16, -2.0)) == 0 != loss(-2.0 * (rows < 8))
