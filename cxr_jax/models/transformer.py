"""The parts that the transformers share: attention, the key/value cache and a base class."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from cxr_jax.base.messages import InputError
from cxr_jax.base.products import Dense
from cxr_jax.base.settings import FROM_1, setting
from cxr_jax.models.attention import Vectors
from cxr_jax.models.decoder import Decoder, Features, Logits, Losses, Position, Step, Token, Tokens

Heads = Float[Array, "batch heads _length dim"]
AttentionWeights = Float[Array, "batch queries keys"]
Cache = tuple[Heads, Heads]  # one layer's keys and values, with room for the longest text


@dataclasses.dataclass(frozen=True, kw_only=True)
class Size:
    width: int
    heads: int
    expansion: int = 4  # of the feed-forward layers
    dropout: float = 0.0  # zero outside training

    def make_dropout(self) -> nn.Dropout:
        return nn.Dropout(self.dropout, deterministic=False)


class KeyValues(NamedTuple):
    """The keys and values that attention reads: of an image, some tags, or the text so far."""

    keys: Heads
    values: Heads
    mask: Bool[Array, "#batch #queries length"]


def split_heads(x: Vectors, heads: int) -> Heads:
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def split_key_values(
    keys_and_values: Float[Array, "batch length both"],
    heads: int,
    mask: Bool[Array, "batch length"] | None = None,
) -> KeyValues:
    keys, values = (split_heads(x, heads) for x in jnp.split(keys_and_values, 2, axis=-1))
    mask = jnp.ones(keys_and_values.shape[:2], bool) if mask is None else mask
    return KeyValues(keys, values, mask[:, None])


def blank_caches(size: Size, layers: int, batch: int, max_len: int, dtype: Any) -> PyTree:
    blank = jnp.zeros((batch, size.heads, max_len, size.width // size.heads), dtype)
    return [(blank, blank)] * layers


def _products(
    queries: Float[Array, "batch heads queries dim"], keys: Float[Array, "#batch heads keys dim"]
) -> Float[Array, "batch heads queries keys"]:
    """Multiplies queries by keys. For one word the keys go first, to spare XLA a transpose."""
    return (keys @ queries.mT).mT if queries.shape[2] == 1 else queries @ keys.mT


class MultiHead(nn.Module):
    """Scaled dot-product attention (Vaswani et al., 2017), with dropout on its output."""

    size: Size

    def setup(self) -> None:
        width = self.size.width
        self.query, self.key_value, self.out = Dense(width), Dense(2 * width), Dense(width)
        self.drop = self.size.make_dropout()

    def key_values(self, x: Vectors, mask: Bool[Array, "batch length"] | None = None) -> KeyValues:
        return split_key_values(self.key_value(x), self.size.heads, mask)

    def update_cache(self, cache: Cache, x: Vectors, t: Position) -> tuple[Cache, KeyValues]:
        """Writes words into the cache from position `t`. Each sees itself and those before it."""
        keys, values = (
            jax.lax.dynamic_update_slice_in_dim(old, new, t, axis=2)
            for old, new in zip(cache, self.key_values(x)[:2], strict=True)
        )
        visible = jnp.arange(keys.shape[2]) <= t + jnp.arange(x.shape[1])[:, None]
        return (keys, values), KeyValues(keys, values, visible[None])

    def __call__(self, x: Vectors, *sources: KeyValues) -> tuple[Vectors, AttentionWeights]:
        """Attends to all sources in one softmax, and also returns the mean attention in the first.

        Scores are joined, and keys are not, so that a search does not copy the image for each beam.
        """
        queries = split_heads(self.query(x), self.size.heads)
        queries *= queries.shape[-1] ** -0.5
        scores = [
            jnp.where(mask[:, None], _products(queries, keys).astype(jnp.float32), -1e9)
            for keys, _, mask in sources
        ]
        weights = nn.softmax(jnp.concatenate(scores, axis=-1)).astype(x.dtype)
        shares = jnp.split(weights, np.cumsum([s.shape[-1] for s in scores[:-1]]), axis=-1)
        reads = [share @ source.values for share, source in zip(shares, sources, strict=True)]
        read = sum(reads[1:], reads[0]).swapaxes(1, 2).reshape(x.shape)
        return self.drop(self.out(read)), nn.softmax(scores[0]).mean(1)


class FeedForward(nn.Module):
    size: Size
    activation: Callable[[Array], Array] = nn.relu

    @nn.compact
    def __call__(self, x: Vectors) -> Vectors:
        hidden = self.activation(Dense(self.size.expansion * self.size.width, name="up")(x))
        return self.size.make_dropout()(Dense(self.size.width, name="down")(hidden))


class SinusoidEmbedding(nn.Module):
    """Embeds words, and adds fixed waves for their positions, which start at `t`."""

    vocabulary: int
    size: Size

    @nn.compact
    def __call__(self, tokens: Tokens, t: Position) -> Vectors:
        width = self.size.width
        words = nn.Embed(self.vocabulary, width)(tokens) * width**0.5
        pair, is_cosine = np.divmod(np.arange(width), 2)
        angles = (t + jnp.arange(tokens.shape[1]))[:, None] / 10_000 ** (2 * pair / width)
        waves = jnp.sin(angles + is_cosine * np.pi / 2).astype(words.dtype)
        return self.size.make_dropout()(words + waves)


class TransformerDecoder(Decoder):
    """A transformer decoder. Its `read` takes a whole text in training, and a word in a search."""

    ONE_CPU_DEVICE: ClassVar = True

    width: int = 512
    dropout: float = 0.1
    layers: int = setting(3, "The number of layers", FROM_1)
    heads: int = setting(8, "A transformer's attention heads", FROM_1)
    expansion: int = setting(4, "How much wider its feed-forward layers are", FROM_1)

    def encode(self, features: Features) -> tuple[PyTree, Losses]:
        """Returns the memory, which is the keys and values of the study."""
        raise NotImplementedError

    def read(
        self, memory: PyTree, state: PyTree, tokens: Tokens, t: Position
    ) -> tuple[PyTree, Logits, AttentionWeights]:
        """Reads words from position `t` on. The attention is the last layer's, over regions."""
        raise NotImplementedError

    @nn.nowrap
    def size(self) -> Size:
        if self.width % self.heads:
            raise InputError(
                f"model.width ({self.width}) is not a multiple of model.heads ({self.heads}). "
                "Change one of them"
            )
        dropout = self.dropout if self.training else 0.0
        return Size(width=self.width, heads=self.heads, expansion=self.expansion, dropout=dropout)

    @nn.nowrap
    def blank_state(self, batch: int, max_len: int, dtype: Any) -> PyTree:
        return blank_caches(self.size(), self.layers, batch, max_len, dtype)

    def prefill(self, features: Features, max_len: int) -> tuple[PyTree, PyTree]:
        state = self.blank_state(len(features.mask), max_len, features.regions.dtype)
        return self.encode(features)[0], state

    def step(self, memory: PyTree, state: PyTree, token: Token, t: Position) -> Step:
        state, logits, attention = self.read(memory, state, token[:, None], t)
        return state, logits[:, 0], attention[:, 0]

    def __call__(self, features: Features, tokens: Tokens) -> tuple[Logits, Losses]:
        memory, losses = self.encode(features)
        state = self.blank_state(len(tokens), tokens.shape[1], features.regions.dtype)
        return self.read(memory, state, tokens, jnp.array(0))[1], losses
