"""Beam search, which keeps the few likeliest beginnings of a text at each word."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from cxr_jax.decoding.search.rules import NEVER, Rules, StepFunction, repeat
from cxr_jax.text.vocabulary import BOS, EOS, PAD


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
            log_prob, parent = log_prob.T, index.T // words.shape[1]
            last = by_study(words)[studies, index.T]
            state, tokens = jax.tree.map(lambda x: x[parent, studies], (state, beams.tokens))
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
