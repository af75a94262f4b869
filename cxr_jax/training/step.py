"""Defines the one training step, with the decoder's loss."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from cxr_jax.base.devices import paced, without_tf32
from cxr_jax.encoders.images import Images
from cxr_jax.models.backbone import TAIL, Backbone, Captioner, Variables
from cxr_jax.text.vocabulary import BOS, PAD

# Sums over some steps. The loss and what is correct are summed over `count` words or labels, and
# a decoder's further losses, as `loss_NAME`, over `rows` texts.
Totals = dict[str, Any]
_SUMS = "loss", "correct", "count", "rows", "grad_norm", "learning_rate", "steps"


def no_totals(further: Iterable[str] = ()) -> Totals:
    return {name: np.zeros((), np.float32) for name in (*_SUMS, *further)}


def averages(totals: Totals) -> dict[str, float]:
    """Returns the means that some totals give. The gradient's norm is that before clipping."""
    sums = {name: float(x) for name, x in jax.device_get(totals).items()}
    count, rows = max(sums["count"], 1), max(sums["rows"], 1)
    means = {"loss": sums["loss"] / count, "accuracy": sums["correct"] / count}
    means |= {name: x / rows for name, x in sums.items() if name not in _SUMS}
    if sums["steps"]:
        means |= {name: sums[name] / sums["steps"] for name in ("grad_norm", "learning_rate")}
    return means


class State(NamedTuple):
    """All that training changes."""

    step: Int[Array, ""]
    params: PyTree
    moments: optax.OptState
    average: PyTree | None  # of the parameters over recent steps, if asked for
    constants: PyTree

    @property
    def variables(self) -> Variables:
        """Returns the model that is validated and kept."""
        return {"params": self.average or self.params, "constants": self.constants}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Training:
    """The trainer's settings, which are keys of `config.train`."""

    epochs: int
    early_stop: int
    checkpoint_minutes: float
    batch_size: int
    accumulate: int
    learning_rate: float
    schedule: str
    encoder_rate_scale: float
    warmup_steps: int
    weight_decay: float
    clip_norm: float
    average_decay: float
    view_dropout: float
    image_dropout: float
    select: str
    self_critical_epochs: int
    self_critical_rate_scale: float


class Stepper:
    """Takes steps on a decoder's loss. For another, override `for_training` and `loss`."""

    def __init__(
        self,
        model: Backbone,
        settings: Training,
        steps_per_epoch: int,
        mean_length: float,
        frozen: Variables | None = None,
    ) -> None:
        """Takes `frozen` as already placed. It is an argument of each step, and in no state."""
        self.model, self.settings, self.mean_length = model, settings, mean_length
        self.steps_per_epoch, self.frozen = steps_per_epoch, frozen or {}
        self.sums: list[str] = []
        self.rate = functools.partial(_rate, settings, steps_per_epoch)
        adamw = optax.adamw(self.rate, weight_decay=settings.weight_decay, mask=_is_matrix)
        self.optimizer = optax.chain(optax.clip_by_global_norm(settings.clip_norm), adamw)
        train = jax.jit(without_tf32(self.train_step), donate_argnums=(0, 1))
        measure = jax.jit(without_tf32(self.measure_step), donate_argnums=1)
        self.train = paced(lambda *arguments: train(*arguments, self.frozen))
        self.lower = lambda *arguments: train.lower(*arguments, self.frozen)
        self.measure = paced(lambda *arguments: measure(*arguments, self.frozen))

    def init(self, variables: Variables) -> State:
        params = variables["params"]
        average = params if self.settings.average_decay else None
        return State(
            jnp.array(0), params, self.optimizer.init(params), average, variables["constants"]
        )

    def zeros(self, variables: Variables, batch: PyTree) -> Totals:
        """Returns totals with a place for each loss that the model names."""
        if not self.sums:
            loss = functools.partial(self.loss, self.model)
            self.sums = [
                *jax.eval_shape(loss, variables | self.frozen, batch, jax.random.key(0))[1]
            ]
        return no_totals(self.sums)

    def train_step(
        self, state: State, totals: Totals, batch: PyTree, key: PRNGKeyArray, frozen: Variables
    ) -> tuple[State, Totals]:
        dropout_key, view_key = jax.random.split(jax.random.fold_in(key, state.step))
        model, batch = self.for_training(batch, view_key)
        scale = self.settings.encoder_rate_scale

        def loss(params: PyTree, batch: PyTree, key: PRNGKeyArray) -> tuple[Array, Totals]:
            if not scale:  # frozen blocks then cost no gradient, and add none to its norm
                params = _map_encoder(jax.lax.stop_gradient, params)
            variables = {"params": params, "constants": state.constants}
            return self.loss(model, variables | frozen, batch, key)

        gradient = functools.partial(jax.grad(loss, has_aux=True), state.params)
        gradients, sums = _in_parts(gradient, batch, dropout_key, self.settings.accumulate)
        with jax.named_scope("optimizer"):
            updates, moments = self.optimizer.update(gradients, state.moments, state.params)
            updates = _map_encoder(lambda x: scale * x, updates)
            params, average = optax.apply_updates(state.params, updates), state.average
            if average is not None:  # it forgets faster at first, or the random start would linger
                rate = jnp.maximum(1 - self.settings.average_decay, 9 / (10 + state.step))
                average = optax.incremental_update(params, average, rate)
        sums |= {"grad_norm": optax.tree.norm(gradients), "steps": 1}
        sums["learning_rate"] = self.rate(state.step)
        return State(state.step + 1, params, moments, average, state.constants), _add(totals, sums)

    def measure_step(
        self, variables: Variables, totals: Totals, batch: PyTree, frozen: Variables
    ) -> Totals:
        loss = functools.partial(self.loss, self.model, variables | frozen)
        return _add(totals, _in_parts(loss, batch, jax.random.key(0), self.settings.accumulate)[1])

    def for_training(self, batch: Any, key: PRNGKeyArray) -> tuple[Backbone, Any]:
        """Returns the model and the batch as a training step uses them."""
        assert isinstance(self.model, Captioner)
        if batch.advantage is None:
            images = _hide(batch.images, self.settings, key)
            return self.model.for_training(), dataclasses.replace(batch, images=images)
        # A sample must be reinforced under the model that drew it, which had no dropout. Most
        # samples lose to the greedy text. Uncentred, that would push the probability of every
        # sample on to tokens that are never drawn, such as <unk>.
        mean = batch.advantage.mean(where=batch.tokens[:, 0] != PAD)
        return self.model, dataclasses.replace(batch, advantage=batch.advantage - mean)

    def loss(
        self, model: Backbone, variables: Variables, batch: Any, key: PRNGKeyArray
    ) -> tuple[Float[Array, ""], Totals]:
        """Returns the loss to descend, and the batch's sums."""
        labels = batch.tokens
        is_word = labels != PAD
        inputs = jnp.pad(
            jnp.where(is_word[:, 1:], labels[:, :-1], PAD), ((0, 0), (1, 0)), constant_values=BOS
        )
        logits, extra = model.apply(
            model.for_compute(variables),
            batch.images,
            batch.findings,
            inputs,
            rngs={"dropout": key},
        )
        with jax.named_scope("loss"):
            logits = logits.astype(jnp.float32)
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels) * is_word
            # Dividing by the corpus's mean length, not the batch's, weighs all words alike.
            per_text = losses.sum(1) / self.mean_length
            if batch.advantage is not None:
                per_text *= batch.advantage
            else:
                per_text += sum(extra.values()) * is_word[:, 0]
            correct = (logits.argmax(-1) == labels) & is_word
            sums = {"loss": losses, "correct": correct, "count": is_word, "rows": is_word[:, 0]}
            sums |= {f"loss_{name}": x * is_word[:, 0] for name, x in extra.items()}
            sums = {name: x.sum(dtype=jnp.float32) for name, x in sums.items()}
            return per_text.sum() / self.settings.batch_size, sums


def _add(totals: Totals, sums: Totals) -> Totals:
    return {name: x + sums.get(name, 0) for name, x in totals.items()}


def _in_parts(
    function: Callable[[Any, PRNGKeyArray], PyTree], batch: PyTree, key: PRNGKeyArray, parts: int
) -> PyTree:
    """Returns a function's sum over the parts of a batch, with one part in memory at a time."""
    if parts == 1:
        return function(batch, key)

    def of_part(n: Array | int) -> PyTree:
        # Every so many rows, so that it has some on each device.
        rows = jax.tree.map(lambda x: x.reshape(-1, parts, *x.shape[1:])[:, n], batch)
        return function(rows, jax.random.fold_in(key, n))

    zeros = optax.tree.zeros_like(jax.eval_shape(of_part, 0))
    return jax.lax.fori_loop(0, parts, lambda n, total: optax.tree.add(total, of_part(n)), zeros)


def _rate(settings: Training, steps_per_epoch: int, step: Array) -> Array:
    warmup = jnp.minimum(1, (step + 1) / (settings.warmup_steps + 1))
    steps = settings.epochs * steps_per_epoch
    decay = 0.5 + 0.5 * jnp.cos(jnp.pi * step / steps) if settings.schedule == "cosine" else 1
    scale = jnp.where(step >= steps, settings.self_critical_rate_scale, decay)
    return settings.learning_rate * warmup * scale


def _map_encoder(function: Callable[[Array], Array], params: PyTree) -> PyTree:
    """Applies a function to the parameters of the encoder's tuned blocks alone."""
    return params | {k: jax.tree.map(function, x) for k, x in params.items() if k.startswith(TAIL)}


def _is_matrix(params: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x.ndim > 1, params)


def _hide(images: Images, settings: Training, key: PRNGKeyArray) -> Images:
    if settings.view_dropout:
        images = _drop_views(images, settings.view_dropout, key)
    if settings.image_dropout:  # so that guidance has a blind pass that was trained to be blind
        draws = jax.random.uniform(jax.random.fold_in(key, 1), (len(images),))
        images = dataclasses.replace(images, blind=draws < settings.image_dropout)
    return images


def _drop_views(images: Images, rate: float, key: PRNGKeyArray) -> Images:
    """Hides one view of some studies, but never a study's only one."""
    views = images.views
    draw = jax.random.uniform(key, (len(views), 1))
    hidden = (draw < rate) & (jnp.floor(draw / rate * views.shape[1]) == jnp.arange(views.shape[1]))
    return images.showing(views & ~(hidden & (views.sum(1, keepdims=True) > 1)))
