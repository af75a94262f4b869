"""R2Gen (Chen et al., 2020): a relational memory steers the layer norms of a transformer."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from cxr_jax.base.settings import FROM_1, setting
from cxr_jax.models.attention import Vectors
from cxr_jax.models.decoder import Features, Logits, Losses, Position, Tokens
from cxr_jax.models.decoders import register
from cxr_jax.models.transformer import (
    AttentionWeights,
    Cache,
    FeedForward,
    KeyValues,
    MultiHead,
    SinusoidEmbedding,
    Size,
    TransformerDecoder,
)

Slots = Float[Array, "batch slots width"]
Condition = Float[Array, "batch time flat"]  # the slots after each word


class RelationalMemory(nn.Module):
    """The slots attend to each other and to the new word. Gates set how much of them changes."""

    size: Size

    @nn.compact
    def __call__(self, slots: Slots, word: Float[Array, "batch width"]) -> Slots:
        size, word = dataclasses.replace(self.size, expansion=1, dropout=0.0), word[:, None]
        attention = MultiHead(size)
        new = (
            slots
            + attention(slots, attention.key_values(jnp.concatenate([slots, word], axis=1)))[0]
        )
        new += nn.relu(FeedForward(size)(new))
        gates = nn.Dense(2 * size.width, name="word_gates")(word)
        gates += nn.Dense(2 * size.width, use_bias=False, name="slot_gates")(jnp.tanh(slots))
        write, keep = jnp.split(nn.sigmoid(gates), 2, axis=-1)
        return keep * slots + write * jnp.tanh(new)


class ConditionalNorm(nn.Module):
    """A layer norm whose gain and bias the memory shifts. The shifts start at zero."""

    @nn.compact
    def __call__(self, x: Vectors, condition: Condition) -> Vectors:
        def shift(name: str) -> Vectors:
            hidden = nn.relu(nn.Dense(x.shape[-1], name=f"{name}_hidden")(condition))
            return nn.Dense(x.shape[-1], kernel_init=nn.initializers.zeros, name=name)(hidden)

        normal = nn.LayerNorm(use_scale=False, use_bias=False)(x)
        return (1 + shift("gain")) * normal + shift("bias")


class EncoderLayer(nn.Module):
    size: Size

    @nn.compact
    def __call__(self, x: Vectors, mask: Bool[Array, "batch regions"]) -> Vectors:
        attention, normal = MultiHead(self.size), nn.LayerNorm()(x)
        x += attention(normal, attention.key_values(normal, mask))[0]
        return x + FeedForward(self.size)(nn.LayerNorm()(x))


class DecoderLayer(nn.Module):
    size: Size

    def setup(self) -> None:
        self.text, self.image = MultiHead(self.size), MultiHead(self.size)
        self.feed_forward = FeedForward(self.size)
        self.norms = [ConditionalNorm() for _ in range(3)]

    def __call__(
        self, x: Vectors, condition: Condition, image: KeyValues, cache: Cache, t: Position
    ) -> tuple[Vectors, Cache, AttentionWeights]:
        normal = self.norms[0](x, condition)
        cache, text = self.text.update_cache(cache, normal, t)
        x += self.text(normal, text)[0]
        seen, attention = self.image(self.norms[1](x, condition), image)
        x += seen
        return x + self.feed_forward(self.norms[2](x, condition)), cache, attention


@register(
    "r2gen",
    settings={
        "train.learning_rate": 1e-4,
        "train.weight_decay": 5e-5,
        "train.batch_size": 16,
        "train.epochs": 30,
        "decode.beam_size": 3,
    },
    reduced={
        "model.width": 128,
        "model.layers": 2,
        "model.heads": 4,
        "train.learning_rate": 1e-3,
        "train.warmup_steps": 60,
        "train.batch_size": 32,
        "train.epochs": 10,
    },
    demo={
        "model.layers": 1,
        "model.heads": 2,
        "train.learning_rate": 2e-3,
        "train.warmup_steps": 0,
    },
)
class R2Gen(TransformerDecoder):
    expansion: int = 1
    slots: int = setting(3, "The slots in a transformer's memory", FROM_1)

    def setup(self) -> None:
        size = self.size()
        self.project, self.drop = nn.Dense(self.width), self.make_dropout()
        self.encoder = [EncoderLayer(size) for _ in range(self.layers)]
        self.embed = SinusoidEmbedding(len(self.words), size)
        self.relational_memory = RelationalMemory(size)
        self.decoder = [DecoderLayer(size) for _ in range(self.layers)]
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(), nn.LayerNorm()
        self.readout = nn.Dense(len(self.words))

    def encode(self, features: Features) -> tuple[list[KeyValues], Losses]:
        x = self.drop(nn.relu(self.project(features.regions)))
        for layer in self.encoder:
            x = layer(x, features.mask)
        x = self.encoder_norm(x)
        return [layer.image.key_values(x, features.mask) for layer in self.decoder], {}

    @nn.nowrap
    def blank_state(self, batch: int, max_len: int, dtype: jnp.dtype) -> tuple[list[Cache], Slots]:
        # The slots share their weights, so only different starts let them hold different things.
        slots = jnp.tile(jnp.eye(self.slots, self.width, dtype=dtype), (batch, 1, 1))
        return super().blank_state(batch, max_len, dtype), slots

    def read(
        self, memory: list[KeyValues], state: PyTree, tokens: Tokens, t: Position
    ) -> tuple[PyTree, Logits, AttentionWeights]:
        def update(decoder: R2Gen, slots: Slots, word: Array, _: Position) -> tuple[Slots, Slots]:
            slots = decoder.relational_memory(slots, word)
            return slots, slots

        x, caches = self.embed(tokens, t), list(state[0])
        history = self.scan(update, state[1], x)
        condition = history.reshape(*tokens.shape, -1)
        for n, layer in enumerate(self.decoder):
            x, caches[n], attention = layer(x, condition, memory[n], caches[n], t)
        return (caches, history[:, -1]), self.readout(self.decoder_norm(x)), attention
