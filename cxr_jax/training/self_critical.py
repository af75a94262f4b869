"""Self-critical training: it reinforces the samples whose reward beats a baseline.

The baseline is the greedy text's reward (Rennie et al., 2017) or, as in GRPO (Shao et al., 2024),
the mean over a group of the study's samples. Each batch of samples is used for one step, so there
is no ratio to clip.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from cxr_jax.base import devices
from cxr_jax.base.messages import InputError, warn
from cxr_jax.decoding.generator import Generator, start
from cxr_jax.decoding.search import greedy, repeat, sample
from cxr_jax.evaluation.custom_scores import custom_scores, ordinary
from cxr_jax.evaluation.named_scores import NAMES, chosen_scores
from cxr_jax.evaluation.text_scores import bleu, ngram_rarity
from cxr_jax.evaluation.wording import wording_counts
from cxr_jax.findings.labeler import asserted
from cxr_jax.models.backbone import Variables
from cxr_jax.text.headings import without_headings
from cxr_jax.text.protocols import Protocol
from cxr_jax.text.vocabulary import PAD, Vocabulary
from cxr_jax.training.batches import Batch

# From some texts, and which report each is for, to a number for each.
Score = Callable[[Sequence[str], Sequence[int]], Float[np.ndarray, " texts"]]

BUILT_IN = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "cider", "finding_f1")


def parse_rewards(setting: str) -> dict[str, float]:
    """Returns the weights in a setting such as `rouge_l,radgraph_partial=2`, or refuses it."""
    weights = {}
    for item in filter(str.strip, setting.split(",")):
        name, _, weight = map(str.strip, item.partition("="))
        try:
            weights[name] = float(weight or 1)
        except ValueError:
            weights[name] = math.nan
        if not math.isfinite(weights[name]):
            raise InputError(f"train.rewards: {weight!r} is not a weight for {name}")
        if name not in BUILT_IN:
            _family(name)
    return weights


class Reward:
    """Rewards texts, each against the training report of its study."""

    def __init__(
        self,
        weights: Mapping[str, float],
        reports: Sequence[str],
        protocol: Protocol,
        vocabulary: Vocabulary,
        finding_names: Sequence[str],
        headed: bool = False,
    ) -> None:
        self.protocol, self.names, self.headed = protocol, finding_names, headed
        self.reports = self._scored(reports)
        self.references = [protocol.references(report, vocabulary) for report in self.reports]
        self.rarity = ngram_rarity(self.references)  # a batch's own would be noise
        self.scores = [(weight, self._score(name)) for name, weight in weights.items() if weight]

    def __call__(self, texts: Sequence[str], studies: Sequence[int]) -> Float[np.ndarray, " texts"]:
        each = (weight * score(self._scored(texts), studies) for weight, score in self.scores)
        return sum(each, np.zeros(len(texts)))

    def _scored(self, texts: Sequence[str]) -> Sequence[str]:
        return [without_headings(text, bare=True) for text in texts] if self.headed else texts

    def _score(self, name: str) -> Score:
        if name in BUILT_IN:
            return functools.partial(self._built_in, name)
        family = _family(name)
        [score] = (each for each in chosen_scores([family]) if each.name == family)

        def compute(texts: Sequence[str], studies: Sequence[int]) -> np.ndarray:
            if score.on_tokens:
                ours = list(map(self.protocol.candidate, texts))
                rows = score.compute(ours, [self.references[x] for x in studies], allow_nan=True)
            else:
                theirs = [ordinary(self.reports[study]) for study in studies]
                rows = score.compute(list(map(ordinary, texts)), theirs, allow_nan=True)
            values = {
                score.name_of(k): x for k, x in score.pooled(rows, np.ones(len(texts))).items()
            }
            if name not in values and (name != family or len(values) > 1):
                raise InputError(f"train.rewards: for {name}, name one of {', '.join(values)}")
            return _where_known(name, values.get(name, next(iter(values.values()))), studies)

        return compute

    def _built_in(self, name: str, texts: Sequence[str], studies: Sequence[int]) -> np.ndarray:
        if name == "finding_f1":
            return np.array([*map(self._finding_f1, texts, studies)])
        ours, theirs = [*map(self.protocol.candidate, texts)], [self.references[x] for x in studies]
        [counts] = wording_counts([ours], theirs, False, self.rarity)
        return bleu(counts["bleu"])[:, int(name[-1]) - 1] if "bleu" in name else counts[name]

    def _finding_f1(self, text: str, study: int) -> float:
        said, true = asserted(text, self.names), asserted(self.reports[study], self.names)
        return 2 * len(said & true) / (len(said) + len(true)) if said | true else 1.0


def _where_known(name: str, values: np.ndarray, studies: Sequence[int]) -> np.ndarray:
    """Gives all of a study's texts the same reward if the score has no value for one of them.

    Texts learn from their differences within a study, so this score then teaches it nothing.
    """
    unknown = ~np.isfinite(values)
    if unknown.all():
        raise InputError(
            f"train.rewards: {name} has no value (NaN) for any text of a batch; choose another"
        )
    if unknown.any():
        _warn_of_nan(name)
    return np.where(np.isin(studies, np.compress(unknown, studies)), 0.0, values)


@functools.cache
def _warn_of_nan(name: str) -> None:
    warn(
        f"train.rewards: {name} has no value for some texts, so it skips their studies in that step"
    )


def _family(name: str) -> str:
    """Returns the score that gives this value, as `radgraph` gives `radgraph_partial`."""
    if name.removeprefix("negated_").startswith("radcliq"):
        raise InputError(
            f"train.rewards: {name} cannot be a reward, since it weighs words by their rarity in "
            "each batch, and its inverse changes sign. Use its parts, such as radgraph_radcliq, "
            "bertscore and bleu_2."
        )
    named = [each for each in NAMES if each.removeprefix("negated_") != "radcliq"]
    known = [*named, *(score.name for score in custom_scores() if score.per_study)]
    if found := [each for each in known if f"{name}_".startswith(f"{each}_")]:
        return max(found, key=len)
    raise InputError(
        f"train.rewards: {name!r} is no score of one study; "
        f"choose from {', '.join([*BUILT_IN, *known])}"
    )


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
