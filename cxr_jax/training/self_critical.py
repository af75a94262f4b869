"""Self-critical training: it reinforces the samples whose reward beats a baseline.

The baseline is the greedy text's reward (Rennie et al., 2017) or, as in GRPO (Shao et al., 2024),
the mean over a group of the study's samples. Each batch of samples is used for one step, so there
is no ratio to clip.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from cxr_jax.base import devices
from cxr_jax.decoding.generator import Generator, start
from cxr_jax.decoding.search import greedy, repeat, sample
from cxr_jax.models.backbone import Variables
from cxr_jax.text.vocabulary import PAD
from cxr_jax.training.batches import Batch
from cxr_jax.training.rewards import Reward


class Critic:
    """Turns a batch of true texts into one of sampled texts, with their advantages."""

    def __init__(
        self,
        generator: Generator,
        reward: Reward,
        study: Int[np.ndarray, " texts"],
        group: int,
        frozen: Variables,
    ) -> None:
        """`study` says which of the reports each training text comes from."""
        self.generator, self.reward, self.study = generator, reward, study
        self.group, self.frozen = group, frozen
        self.explore = devices.local_devices().split_rows(self._explore)

    def revise(self, variables: Variables, batch: Batch, key: UInt32[np.ndarray, " 2"]) -> Batch:
        # This host's own copy of each replicated array: nothing leaves the devices.
        local = jax.tree.map(lambda x: x.addressable_data(0), variables) | self.frozen
        # The search needs no true text, whose length would be one more shape to compile.
        batch = dataclasses.replace(batch, tokens=batch.tokens[:, :1])
        written = self.explore((local, key), batch)
        texts = [self.generator.output(row).text for study in written for row in study]
        studies = self.study[batch.index].repeat(written.shape[1]).tolist()
        advantage = advantages(self.reward(texts, studies).reshape(len(written), -1), self.group)
        batch = jax.tree.map(lambda x: x.repeat(self.group, axis=0), batch)
        samples = written[:, : self.group].reshape(len(batch.index), -1)
        # One more column, as in a true text: the last word must be an input too.
        tokens = np.pad(np.where(batch.tokens != PAD, samples, PAD), ((0, 0), (0, 1)))
        return dataclasses.replace(batch, tokens=tokens, advantage=np.float32(advantage.ravel()))

    def _explore(
        self, shared: tuple[Variables, PRNGKeyArray], batch: Batch
    ) -> Int[Array, "batch texts max_length"]:
        """A group of samples, or one and the greedy text. Each row draws its own noise."""
        (variables, key), model, rules = shared, self.generator.model, self.generator.rules
        findings = jnp.asarray(batch.findings)
        step, state = start(model, variables, batch.images, findings, rules.max_length)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.wrap_key_data(key), batch.index)
        samples = sample(step, repeat(state, self.group), rules, keys)
        if self.group > 1:
            return samples
        return jnp.concatenate([samples, greedy(step, state, rules)[:, None]], axis=1)


def advantages(
    rewards: Float[np.ndarray, "batch texts"], group: int
) -> Float[np.ndarray, "batch group"]:
    if group == 1:
        return rewards[:, :1] - rewards[:, 1:]
    centred = rewards - rewards.mean(1, keepdims=True)
    return centred / (rewards.std(1, keepdims=True) + 1e-4) / group
