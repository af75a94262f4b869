"""A head that pools a frontal view's cells by attention, for findings that fill few of them.

Alone it ranks no better than the linear head, but it errs elsewhere, so their sum is better. It
needs thousands of studies.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from cxr_jax.base.messages import progress
from cxr_jax.models.classifier.examples import Examples, patient_groups, prevalence
from cxr_jax.models.classifier.ridge import FOLDS

MIN_STUDIES = 4000
WIDTH, DROPOUT = 64, 0.2
POSITION_GAIN = 3  # so that where a cell lies is learnt about as fast as what it shows
BATCH, LEARNING_RATE, WEIGHT_DECAY = 32, 2e-3, 0.1
MOST_EPOCHS, ENOUGH_STUDIES = 4, 100_000  # a large source gets fewer passes
BLOCK_STUDIES = 16 * BATCH  # whose grids are read at once

Batch = tuple[Array, ...]  # of each study: its cells, labels, base log-odds and fold


class Attention(NamedTuple):
    """A small network for each fold of patients, which has not learnt from that fold.

    In a classifier, each field has a leading axis, for the sources that have such a head.
    """

    hidden: Float[Array | np.ndarray, "*heads channels folds width"]
    position: Float[Array | np.ndarray, "*heads cells folds width"]
    readout: Float[Array | np.ndarray, "*heads folds width 2 findings"]  # a score, and its weight
    bias: Float[Array | np.ndarray, "*heads folds findings"]

    def __call__(
        self, cells: Float[Array, "*views cells channels"], key: PRNGKeyArray | None = None
    ) -> Float[Array, "*views cells folds findings"]:
        """Returns each cell's share of each network's score. With a key, there is dropout."""
        x = jax.nn.gelu(jnp.tensordot(cells, self.hidden, 1) + POSITION_GAIN * self.position)
        if key is not None:
            x *= jax.random.bernoulli(key, 1 - DROPOUT, x.shape) / (1 - DROPOUT)
        score, weight = jnp.unstack(jnp.einsum("...mw,mwtf->...mtf", x, self.readout), axis=-2)
        return jax.nn.softmax(weight, axis=-3) * (score + self.bias)


def loss(head: Attention, batch: Batch, step: Int[Array, ""]) -> Float[Array, ""]:
    import optax  # prediction does not need it

    cells, labels, base, held_out = batch
    counts = ~jnp.isnan(labels)[:, None] & (held_out[:, None] != jnp.arange(FOLDS))[..., None]
    key = jax.random.fold_in(jax.random.key(0), step)
    logits = head(cells.astype(jnp.float32), key).sum(1) + base[:, None]
    losses = optax.sigmoid_binary_cross_entropy(logits, jnp.nan_to_num(labels)[:, None])
    return (losses * counts).mean()


def fit_attention(source: Examples, frontal: Bool[np.ndarray, "studies views"]) -> Attention | None:
    """Trains the head on each study's first frontal view. Returns None if there are too few."""
    import optax  # prediction does not need it

    rows, view = np.flatnonzero(frontal.any(1)), frontal.argmax(1)
    if len(rows) < MIN_STUDIES or source.cells == 1:
        return None
    fold, known = patient_groups(source.patients, FOLDS), ~np.isnan(source.labels)
    base_rate = prevalence(source.labels, source.enlarged).clip(1e-3, 1 - 1e-3)
    base_logits = np.log(base_rate / (1 - base_rate))
    epochs, rng = min(MOST_EPOCHS, math.ceil(ENOUGH_STUDIES / len(rows))), np.random.default_rng(0)
    order = np.concatenate([rng.permutation(rows) for _ in range(epochs)])
    order = order[: len(order) // BATCH * BATCH]
    schedule = optax.cosine_onecycle_schedule(len(order) // BATCH, LEARNING_RATE)
    optimizer = optax.adamw(schedule, weight_decay=WEIGHT_DECAY)

    @jax.jit
    def step(head: Attention, state: PyTree, batch: Batch, index: Int[Array, ""]) -> PyTree:
        updates, state = optimizer.update(jax.grad(loss)(head, batch, index), state, head)
        return optax.apply_updates(head, updates), state

    head = _fresh(source.grids(rows[:1]).shape[-1], source.cells, known.shape[1], rng)
    state = optimizer.init(head)
    for first in progress(range(0, len(order), BLOCK_STUDIES), "Fitting attention", leave=False):
        block = order[first : first + BLOCK_STUDIES]
        grids = source.grids(block)[np.arange(len(block)), view[block]]
        each = (
            np.split(x, len(block) // BATCH)
            for x in (grids, source.labels[block], base_logits[block], fold[block])
        )
        for index, batch in enumerate(zip(*each, strict=True), first // BATCH):
            head, state = step(head, state, batch, np.int32(index))
    head = jax.device_get(head)
    # A finding that the source never labels has learnt nothing, and must add nothing.
    return head._replace(readout=head.readout * known.any(0), bias=head.bias * known.any(0))


def _fresh(channels: int, cells: int, findings: int, rng: np.random.Generator) -> Attention:
    def uniform(inputs: int, *shape: int) -> np.ndarray:
        return (rng.uniform(-1, 1, shape) / inputs**0.5).astype(np.float32)

    return Attention(
        hidden=uniform(channels, channels, FOLDS, WIDTH),
        position=np.zeros((cells, FOLDS, WIDTH), np.float32),
        readout=uniform(WIDTH, FOLDS, WIDTH, 2, findings),
        bias=np.zeros((FOLDS, findings), np.float32),
    )
