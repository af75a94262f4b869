"""Beam search, greedy decoding and sampling. They know a step function, and not a model.

Each text that they return is words, then EOS and padding if it ended in time.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key, PyTree

from cxr_jax.base.devices import takes_fast_paths
from cxr_jax.base.products import alone
from cxr_jax.text.vocabulary import BOS, EOS, PAD, UNK

# (state, the last token of each row, its position) -> (state, logits of the next token)
StepFunction = Callable[[PyTree, Int[Array, " batch"], Int[Array, ""]], tuple[PyTree, Array]]
Written = Int[Array, "batch count max_length"]

NEVER = -1e9  # a log-probability; finite, so that sums and differences stay numbers
FEWEST_ROWS = 16  # that sampling goes on with, since fewer would take as long
HALVINGS = 3  # of those rows. Each compiles the model's step once more
LARGE_STATE = 2**16  # bytes of one beam, above which copying them all is slow
GROUP = 32  # words of the vocabulary


def repeat(state: PyTree, count: int) -> PyTree:
    """Returns the state with a new first axis, of beams or samples."""
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape)), state)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rules:
    """Limits what a search may write next, whatever the model prefers."""

    max_length: int  # words, without EOS
    min_length: int = 1
    no_repeat_ngram: int = 0  # no run of this many tokens occurs twice; 0 allows all

    @jax.named_scope("rules")
    def apply(
        self,
        log_probs: Float[Array, "rows vocabulary"],
        tokens: Int[Array, "rows max_length"],
        t: Int[Array, ""],
    ) -> Float[Array, "rows vocabulary"]:
        """Strikes out what may not follow the first `t` tokens."""
        ids = np.arange(log_probs.shape[-1])
        forbidden = np.isin(ids, (PAD, BOS, UNK)) | (ids == EOS) & (t < self.min_length)
        log_probs = jnp.minimum(log_probs, jnp.where(forbidden, NEVER, jnp.inf))
        if not 0 < self.no_repeat_ngram <= self.max_length:
            return log_probs
        repeats = jnp.broadcast_to(jnp.arange(self.max_length) < t, tokens.shape)
        for back in range(1, self.no_repeat_ngram):
            earlier = jnp.pad(tokens, ((0, 0), (back, 0)), constant_values=-1)[:, :-back]
            repeats &= earlier == tokens[:, t - back, None]
        rows = jnp.arange(len(tokens))[:, None]
        return log_probs.at[rows, jnp.where(repeats, tokens, PAD)].set(NEVER)


class _Beams(NamedTuple):
    t: Int[Array, ""]
    state: PyTree  # each leaf is [beams, batch, ...]
    tokens: Int[Array, "beams batch max_length"]
    last: Int[Array, "beams batch"]
    log_prob: Float[Array, "beams batch"]
    best_tokens: Int[Array, "batch max_length"]  # of the texts that have ended
    best_score: Float[Array, " batch"]


def beam_search(
    step: StepFunction, state: PyTree, rules: Rules, beam_size: int, length_penalty: float = 1.0
) -> Int[Array, "batch max_length"]:
    """Returns the text with the best `log-probability / length ** length_penalty` that it finds.

    A beam that writes EOS gives up its place for that step, so one beam is greedy decoding. A text
    that reaches `max_length` ends there. `step` is mapped over the beams, so whatever it closes
    over, such as image features, is never tiled or reordered.
    """
    batch = len(jax.tree.leaves(state)[0])
    studies = jnp.arange(batch)

    def by_study(x: Array) -> Array:
        return x.reshape(beam_size, batch, -1).swapaxes(0, 1).reshape(batch, -1)

    def can_improve(beams: _Beams) -> Bool[Array, ""]:
        ceiling = beams.log_prob.max(0) / rules.max_length**length_penalty
        alive = beams.log_prob.max(0) > NEVER / 2
        return (beams.t < rules.max_length) & (alive & (ceiling > beams.best_score)).any()

    def extend(beams: _Beams) -> _Beams:
        t = beams.t
        state, logits = jax.vmap(step, (0, 0, None))(beams.state, beams.last, t)
        with jax.named_scope("beam_selection"):
            logits = logits.astype(jnp.float32).reshape(beam_size * batch, -1)
            allowed = rules.apply(logits, beams.tokens.reshape(beam_size * batch, -1), t)
            # Only a beam's few best words can go on, so only they are normalised and ranked.
            best, words = jax.lax.top_k(allowed, min(beam_size, logits.shape[1]))
            totals = best + (beams.log_prob.ravel() - jax.nn.logsumexp(logits, 1))[:, None]
            log_prob, index = jax.lax.top_k(by_study(totals), beam_size)
            order = studies, jax.vmap(_stay_in_place)(index // words.shape[1]).T
            log_prob, index = log_prob[order], index[order]
            last = by_study(words)[studies, index]
            state, tokens = _inherit((state, beams.tokens), index // words.shape[1])
            tokens = tokens.at[:, :, t].set(last)

            ended = (last == EOS) | (t + 1 == rules.max_length)
            possible = log_prob > NEVER / 2
            scores = jnp.where(ended & possible, log_prob / (t + 1.0) ** length_penalty, NEVER)
            better = scores.max(0) > beams.best_score
            return _Beams(
                t=t + 1,
                state=state,
                tokens=tokens,
                last=last,
                log_prob=jnp.where(ended, NEVER, log_prob),
                best_tokens=jnp.where(
                    better[:, None], tokens[scores.argmax(0), studies], beams.best_tokens
                ),
                best_score=jnp.maximum(scores.max(0), beams.best_score),
            )

    start = _Beams(
        t=jnp.array(0),
        state=repeat(state, beam_size),
        tokens=jnp.full((beam_size, batch, rules.max_length), PAD),
        last=jnp.full((beam_size, batch), BOS, jnp.int32),
        log_prob=jnp.full((beam_size, batch), NEVER).at[0].set(0),  # or all beams would be alike
        best_tokens=jnp.full((batch, rules.max_length), PAD),
        best_score=jnp.full(batch, NEVER),
    )
    return jax.lax.while_loop(can_improve, extend, start).best_tokens


def _stay_in_place(parent: Int[Array, " beams"]) -> Int[Array, " beams"]:
    """Orders the new beams so that each parent's first child takes its place."""
    is_child = parent == jnp.arange(len(parent))[:, None]
    is_free, is_later = ~is_child.any(1), jnp.tril(is_child[parent], -1).any(1)
    return jnp.where(is_free, jnp.argsort(~is_later)[is_free.cumsum() - 1], is_child.argmax(1))


def _inherit(state: PyTree, parent: Int[Array, "beams batch"]) -> PyTree:
    """Gives each beam its parent's state. A CPU copies a large one only if it has moved."""
    row_bytes = sum(x.nbytes for x in jax.tree.leaves(state)) // parent.size
    if row_bytes < LARGE_STATE or not takes_fast_paths():
        return jax.tree.map(lambda x: x[parent, jnp.arange(parent.shape[1])], state)
    moved = parent != jnp.arange(len(parent))[:, None]
    places = jnp.argwhere(moved, size=moved.size)

    def copy(n: Array, state: PyTree) -> PyTree:
        beam, study = places[n]
        rows = alone(jax.tree.map(lambda x: x[parent[beam, study], study], state))
        return jax.tree.map(lambda x, row: x.at[beam, study].set(row, mode="clip"), state, rows)

    return jax.lax.fori_loop(0, moved.sum(), copy, state)


class _Texts(NamedTuple):
    state: PyTree  # each leaf is [count, batch, ...]
    tokens: Int[Array, "count batch max_length"]
    last: Int[Array, "count batch"]
    dice: Float[Array, "count batch max_length"]  # a random number for each word

    def unfinished(self) -> Bool[Array, "count batch"]:
        return (self.last != EOS) & (self.last != PAD)


def greedy(step: StepFunction, state: PyTree, rules: Rules) -> Int[Array, "batch max_length"]:
    return greedy_each(step, repeat(state, 1), rules)[:, 0]


def greedy_each(step: StepFunction, states: PyTree, rules: Rules) -> Written:
    """Writes the greedy text from each of `states`, whose leaves are [count, batch, ...]."""
    dice = jnp.zeros((*jax.tree.leaves(states)[0].shape[:2], rules.max_length))
    return _write(step, states, rules, lambda logits, _: logits.argmax(-1), dice).swapaxes(0, 1)


def sample(
    step: StepFunction,
    states: PyTree,
    rules: Rules,
    keys: Key[Array, " batch"],
    temperature: float = 1.0,
    pooled: bool = False,
) -> Written:
    """Samples a text from each of `states`, whose leaves are [count, batch, ...].

    A study has a key of its own, so its samples do not depend on its row or its device. If `step`
    knows a study by its state alone, the texts can be `pooled`, so that none waits for another.
    """
    count, batch = jax.tree.leaves(states)[0].shape[:2]

    def draw(logits: Array, dice: Array) -> Array:
        return inverse_cdf(jnp.exp((logits - logits.max(-1, keepdims=True)) / temperature), dice)

    roll = jax.vmap(lambda key, t: jax.random.uniform(jax.random.fold_in(key, t), count), (None, 0))
    dice = jax.vmap(roll, (0, None))(keys, jnp.arange(rules.max_length)).transpose(2, 0, 1)
    if pooled:
        states, dice = jax.tree.map(lambda x: x.reshape(-1, 1, *x.shape[2:]), (states, dice))
    return _write(step, states, rules, draw, dice).reshape(count, batch, -1).swapaxes(0, 1)


def _write(
    step: StepFunction, states: PyTree, rules: Rules, choose: Callable[..., Array], dice: Array
) -> Int[Array, "count batch max_length"]:
    """Writes texts with the words that `choose(logits, dice)` picks."""
    count, batch, _ = dice.shape

    def extend(t: Array, texts: _Texts) -> _Texts:
        rows = texts.last.size
        state, logits = jax.vmap(step, (0, 0, None))(texts.state, texts.last, t)
        logits = logits.reshape(rows, -1).astype(jnp.float32)
        logits = rules.apply(logits, texts.tokens.reshape(rows, -1), t)
        last = choose(logits, texts.dice[..., t].ravel()).reshape(-1, batch)
        last = jnp.where(texts.unfinished(), last, PAD)
        return _Texts(state, texts.tokens.at[..., t].set(last), last, texts.dice)

    def finish(t: Array, texts: _Texts, halvings: int) -> _Texts:
        """Extends the texts. Once half of each study's have ended, a CPU leaves those out."""
        half = len(texts.last) // 2
        kept = half if halvings and half * batch >= FEWEST_ROWS else 0
        t, texts = jax.lax.while_loop(
            lambda loop: (loop[0] < rules.max_length) & (loop[1].unfinished().sum(0).max() > kept),
            lambda loop: (loop[0] + 1, extend(*loop)),
            (t, texts),
        )
        if not kept:
            return texts
        # Every study keeps its column, since a model knows a study by its place in the batch.
        rows = jnp.argsort(~texts.unfinished(), axis=0)[:kept], jnp.arange(batch)
        rest = finish(t, jax.tree.map(lambda x: x[rows], texts), halvings - 1)
        return jax.tree.map(lambda x, own: x.at[rows].set(own), texts, rest)

    start = _Texts(states, jnp.full(dice.shape, PAD), jnp.full((count, batch), np.int32(BOS)), dice)
    return finish(jnp.array(0), start, HALVINGS if takes_fast_paths() else 0).tokens


def inverse_cdf(
    weights: Float[Array, "rows n"], uniform: Float[Array, " rows"]
) -> Int[Array, " rows"]:
    """Draws a word with one random number, where `jax.random.categorical` takes one a word.

    It finds a group of words and then one of them, since a running sum over all is slow.
    """
    rows = jnp.arange(len(weights))
    groups = jnp.pad(weights, ((0, 0), (0, -weights.shape[1] % GROUP)))
    groups = groups.reshape(len(weights), -1, GROUP)
    sums = groups.sum(-1)
    group, remainder = _search_cumulative(sums, uniform * sums.sum(-1))
    return group * GROUP + _search_cumulative(groups[rows, group], remainder)[0]


def _search_cumulative(
    weights: Float[Array, "rows choices"], target: Float[Array, " rows"]
) -> tuple[Int[Array, " rows"], Float[Array, " rows"]]:
    """Returns where the running sum passes the target, and what is left of the target there."""
    cumulative = weights.cumsum(-1)
    passed = (cumulative > target[:, None]) & (weights > 0)
    # Only rounding leaves a row without a choice.
    index = jnp.where(passed.any(-1), passed.argmax(-1), weights.argmax(-1))
    return index, target - (cumulative - weights)[jnp.arange(len(index)), index]
