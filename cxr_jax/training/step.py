"""The loss, and the one training step."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from cxr_jax.base.devices import paced, without_tf32
from cxr_jax.encoders.images import Images
from cxr_jax.models.backbone import TAIL, Variables
from cxr_jax.models.captioner import Captioner
from cxr_jax.text.vocabulary import BOS, PAD
from cxr_jax.training.batches import Batch
from cxr_jax.training.optimizer import Schedules, freeze, make_optimizer
from cxr_jax.training.state import State

# Summed over steps: the words' cross-entropy, the correct words, all words, the gradient's norm.
Totals = Float[Array, " 4"]


def no_totals() -> Float[np.ndarray, " 4"]:
    return np.zeros(4, np.float32)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Training:
    """The fields are the keys of `config.train`."""

    epochs: int
    early_stop: int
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
    self_critical_group: int
    cider_reward: float
    finding_reward: float
    rewards: str


class Stepper:
    def __init__(
        self,
        model: Captioner,
        settings: Training,
        steps_per_epoch: int,
        mean_length: float,
        frozen: Variables | None = None,
    ) -> None:
        """`frozen` is on the devices already. It is an argument of each step, and in no state."""
        self.model, self.settings, self.mean_length = model, settings, mean_length
        self.steps_per_epoch = steps_per_epoch
        self.schedules = _schedules(settings, steps_per_epoch)
        self.optimizer = make_optimizer(self.schedules, settings.clip_norm, settings.weight_decay)
        train, own = jax.jit(without_tf32(self.train_step), donate_argnums=(0, 1)), frozen or {}
        measure = jax.jit(without_tf32(self.measure_step), donate_argnums=1)
        self.train = paced(lambda *arguments: train(*arguments, own))
        self.lower = lambda *arguments: train.lower(*arguments, own)
        self.measure = paced(lambda *arguments: measure(*arguments, own))

    def init(self, variables: Variables) -> State:
        params = variables["params"]
        average = params if self.settings.average_decay else None
        return State(
            jnp.array(0), params, self.optimizer.init(params), average, variables["constants"]
        )

    def train_step(
        self, state: State, totals: Totals, batch: Batch, key: PRNGKeyArray, frozen: Variables
    ) -> tuple[State, Totals]:
        dropout_key, view_key = jax.random.split(jax.random.fold_in(key, state.step))
        # A sample must be reinforced under the model that drew it, which had no dropout.
        if batch.advantage is None:
            model, images = self.model.for_training(), _hide(batch.images, self.settings, view_key)
            batch = dataclasses.replace(batch, images=images)
        else:
            # Most samples lose to the greedy text. Uncentred, that would push the probability of
            # every sample on to tokens that are never drawn, such as <unk>.
            model, mean = self.model, batch.advantage.mean(where=batch.tokens[:, 0] != PAD)
            batch = dataclasses.replace(batch, advantage=batch.advantage - mean)

        def loss(params: PyTree, batch: Batch, key: PRNGKeyArray) -> tuple[Array, Totals]:
            variables = {"params": freeze(params, self.schedules), "constants": state.constants}
            return self.loss(model, variables | frozen, batch, key)

        gradient = functools.partial(jax.grad(loss, has_aux=True), state.params)
        gradients, batch_totals = _in_parts(gradient, batch, dropout_key, self.settings.accumulate)
        with jax.named_scope("optimizer"):
            updates, moments = self.optimizer.update(gradients, state.moments, state.params)
            params, average = optax.apply_updates(state.params, updates), state.average
            if average is not None:  # it forgets faster at first, or the random start would linger
                rate = jnp.maximum(1 - self.settings.average_decay, 9 / (10 + state.step))
                average = optax.incremental_update(params, average, rate)
        totals += batch_totals.at[-1].set(optax.tree.norm(gradients))
        return State(state.step + 1, params, moments, average, state.constants), totals

    def measure_step(
        self, variables: Variables, totals: Totals, batch: Batch, frozen: Variables
    ) -> Totals:
        loss = functools.partial(self.loss, self.model, variables | frozen)
        return totals + _in_parts(loss, batch, jax.random.key(0), self.settings.accumulate)[1]

    def loss(
        self, model: Captioner, variables: Variables, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Float[Array, ""], Totals]:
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
            totals = jnp.stack([losses.sum(), correct.sum(), is_word.sum(), 0])
            return per_text.sum() / self.settings.batch_size, totals


def _in_parts(
    function: Callable[[Batch, PRNGKeyArray], PyTree], batch: Batch, key: PRNGKeyArray, parts: int
) -> PyTree:
    """Its sum over the parts of a batch, of which only one is in memory at a time."""
    if parts == 1:
        return function(batch, key)

    def of_part(n: Array | int) -> PyTree:
        # Every so many rows, so that it has some on each device.
        rows = jax.tree.map(lambda x: x.reshape(-1, parts, *x.shape[1:])[:, n], batch)
        return function(rows, jax.random.fold_in(key, n))

    zeros = optax.tree.zeros_like(jax.eval_shape(of_part, 0))
    return jax.lax.fori_loop(0, parts, lambda n, total: optax.tree.add(total, of_part(n)), zeros)


def _schedules(settings: Training, steps_per_epoch: int) -> Schedules:
    def rate(step: Array) -> Array:
        warmup = jnp.minimum(1, (step + 1) / (settings.warmup_steps + 1))
        steps = settings.epochs * steps_per_epoch
        decay = 0.5 + 0.5 * jnp.cos(jnp.pi * step / steps) if settings.schedule == "cosine" else 1
        scale = jnp.where(step >= steps, settings.self_critical_rate_scale, decay)
        return settings.learning_rate * warmup * scale

    def encoder_rate(step: Array) -> Array:
        return settings.encoder_rate_scale * rate(step)

    return {f"{TAIL}.*": encoder_rate if settings.encoder_rate_scale else None, ".*": rate}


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
