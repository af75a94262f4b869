"""Schedules the writing of texts. Once half of them have ended, a CPU goes on with the others."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from cxr_jax.base.devices import takes_fast_paths

FEWEST_ROWS = 16  # fewer would take as long
HALVINGS = 3  # each compiles the model's step once more


def until_finished(
    extend: Callable[[Array, PyTree], PyTree],
    unfinished: Callable[[PyTree], Array],
    texts: PyTree,
    max_length: int,
) -> PyTree:
    """Applies `extend(t, texts)` for each position t, while any text is unfinished.

    Each leaf of `texts` is [count, batch, ...]. Every study keeps its place and as many texts
    as the others, since a model knows a study by its place.
    """

    def go_on(t: Array, texts: PyTree, halvings: int) -> PyTree:
        count, batch = unfinished(texts).shape
        kept = count // 2 if halvings and count // 2 * batch >= FEWEST_ROWS else 0
        t, texts = jax.lax.while_loop(
            lambda loop: (loop[0] < max_length) & (unfinished(loop[1]).sum(0).max() > kept),
            lambda loop: (loop[0] + 1, extend(*loop)),
            (t, texts),
        )
        if not kept:
            return texts
        rows = jnp.argsort(~unfinished(texts), axis=0)[:kept], jnp.arange(batch)
        rest = go_on(t, jax.tree.map(lambda x: x[rows], texts), halvings - 1)
        return jax.tree.map(lambda x, own: x.at[rows].set(own), texts, rest)

    return go_on(jnp.array(0), texts, HALVINGS if takes_fast_paths() else 0)
