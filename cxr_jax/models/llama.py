"""The Llama architecture (Touvron et al., 2023), frozen, with LoRA adapters (Hu et al., 2022).

    x   += W_o attention(rotate(W_q n), rotate(W_k n), W_v n),   n = rms_norm(x)
    x   += W_down (silu(W_gate n) * W_up n),                     n = rms_norm(x)
    W n  = W_0 n + B A n,   where only A and B are trained

Qwen2 adds biases, Qwen3 normalises each head's queries and keys, and Mistral has a sliding window.
The blocks' weights are stacked along a first axis, so that one scanned block is compiled for all.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Float, Int, PyTree

from cxr_jax.base.products import alone, einsum, matmul
from cxr_jax.models.attention import Vectors

Heads = Float[Array, "batch length _heads dim"]
Visible = Bool[Array, "batch _length"]
Past = tuple[Float[Array, "depth batch _length key_heads dim"], ...]  # keys and values, or nothing
Attend = Callable[[Heads, Heads, Heads], tuple[Heads, PyTree]]

FROZEN = "frozen"  # the collection of the weights that are neither trained nor stored


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    vocabulary: int
    width: int
    hidden: int
    depth: int
    heads: int
    key_heads: int  # each serves a group of the queries
    dim: int  # of a head
    frequencies: tuple[float, ...]  # of the rotary positions, in radians a token
    epsilon: float = 1e-5
    tied: bool = True  # whether the embeddings are the head too
    biased: tuple[str, ...] = ()  # the projections that have a bias
    normed: tuple[str, ...] = ()  # the projections whose heads are normalised
    window: int = 0  # above 0, a token sees only so many of the latest ones, itself included

    @property
    def projections(self) -> dict[str, tuple[int, int]]:
        """Returns the inputs and the outputs of each of a block's matrices."""
        queries, keys = self.heads * self.dim, self.key_heads * self.dim
        return {
            "q": (self.width, queries),
            "k": (self.width, keys),
            "v": (self.width, keys),
            "o": (queries, self.width),
            "gate": (self.width, self.hidden),
            "up": (self.width, self.hidden),
            "down": (self.hidden, self.width),
        }

    @property
    def block_shapes(self) -> dict[str, tuple[int, ...]]:
        norms = dict.fromkeys(("attention_norm", "mlp_norm"), (self.width,))
        norms |= {f"{name}_norm": (self.dim,) for name in self.normed}
        biases = {f"{name}_bias": self.projections[name][1:] for name in self.biased}
        return {**self.projections, **norms, **biases}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Returns the shapes of all the frozen weights."""
        tables = dict.fromkeys(["embed", "head"][: 2 - self.tied], (self.vocabulary, self.width))
        blocks = {name: (self.depth, *shape) for name, shape in self.block_shapes.items()}
        return {**tables, **blocks, "norm": (self.width,)}


class Cache(NamedTuple):
    """Holds the keys and values of the tokens so far, with room for more."""

    keys: list[Float[Array, "batch key_heads room dim"]]  # of each block
    values: list[Float[Array, "batch key_heads room dim"]]
    visible: Bool[Array, "batch room"]  # false on padding, and on the room that is left

    @classmethod
    def of(cls, past: Past, visible: Visible, room: int) -> "Cache":
        """Returns the cache of a prompt, with room for this many more tokens."""
        padding = (0, 0), (0, 0), (0, 0), (0, room), (0, 0)
        keys, values = (list(jnp.pad(y.swapaxes(2, 3), padding)) for y in past)
        return cls(keys, values, jnp.pad(visible, ((0, 0), (0, room))))


class Llama(nn.Module):
    """Runs the language model. Padding may lie anywhere: it is unseen, and takes no position."""

    net: Architecture
    rank: int
    remat: bool = False  # keep only each block's input for the backward pass
    shard: bool = False  # whether the frozen weights are spread over the devices

    def setup(self) -> None:
        def unloaded(shape: tuple[int, ...]) -> Array:
            return 0.1 * jax.random.normal(self.make_rng("params"), shape)

        net, shapes = self.net, self.net.shapes.items()
        self.frozen = {name: self.variable(FROZEN, name, unloaded, x).value for name, x in shapes}
        adapters, down = {}, nn.initializers.lecun_normal(batch_axis=0)
        for name, (inputs, outputs) in net.projections.items():
            adapters[f"{name}_a"] = down, (net.depth, inputs, self.rank)
            adapters[f"{name}_b"] = nn.initializers.zeros, (net.depth, self.rank, outputs)
        own = {name: self.param(name, *adapter) for name, adapter in adapters.items()}
        self.blocks = {name: self.frozen[name] for name in net.block_shapes} | own

    def embed(self, ids: Int[Array | np.ndarray, "..."]) -> Float[Array, "... width"]:
        return self.frozen["embed"][ids]

    def head(self, ids: Int[np.ndarray, " pieces"]) -> Float[Array, "width pieces"]:
        """Returns the output layer, for these tokens alone."""
        return self.laid_out(self.frozen["embed" if self.net.tied else "head"][ids].T)

    def logits(self, x: Vectors, head: Float[Array, "width pieces"]) -> Array:
        """Returns logits in float32, since bfloat16 cannot tell the likeliest tokens apart."""
        x = rms_norm(x, self.frozen["norm"], self.net.epsilon)
        return jnp.matmul(x, head, preferred_element_type=jnp.float32)

    def __call__(self, x: Vectors, visible: Visible, past: Past = ()) -> tuple[Vectors, Past]:
        """Reads whole texts, or what follows their `past`, which `visible` then covers too."""
        positions, new = visible.cumsum(1) - 1, slice(-x.shape[1], None)
        angles = _angles(self.net, positions[:, new])
        mask = visible[:, None, None] & np.tri(visible.shape[1], dtype=bool)[new]
        if self.net.window:
            mask &= (positions[:, new, None] - positions[:, None] < self.net.window)[:, None]

        def layer(x: Vectors, of_block: tuple[PyTree, PyTree]) -> tuple[Vectors, PyTree]:
            weights, old = of_block

            def attend(q: Heads, *added: Heads) -> tuple[Heads, PyTree]:
                keys, values = map(jnp.hstack, zip(old, added, strict=True)) if old else added
                return jax.nn.dot_product_attention(q, keys, values, mask=mask), (keys, values)

            x, cached = block(self.net, angles, attend, x, self.laid_out(weights))
            return self.laid_out(x, "batch"), cached

        # What lies between the products is quicker to compute again than to keep.
        kept = jax.checkpoint_policies.save_only_these_names(*["product"] * (not self.remat))
        body = jax.checkpoint(layer, policy=kept, prevent_cse=False)
        return jax.lax.scan(body, self.laid_out(x, "batch"), (self.blocks, past))

    @nn.nowrap
    def laid_out(self, tree: PyTree, *axes: str) -> PyTree:
        """Has a sharded model keep these arrays whole on each device, or split along `axes`.

        Left to itself, XLA would keep the weights apart and exchange the far larger activations.
        """
        mesh = jax.typeof(self.frozen["embed"]).sharding.mesh
        if not (self.shard and mesh.auto_axes):
            return tree
        return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, PartitionSpec(*axes)))

    def step(
        self, x: Vectors, cache: Cache, slot: Int[Array, ""], merged: list[PyTree] | None = None
    ) -> tuple[Vectors, Cache]:
        """Reads one token, whose keys and values go into this slot of the cache."""
        angles = _angles(self.net, cache.visible.sum(1, keepdims=True))
        new = Cache([], [], cache.visible | (jnp.arange(cache.visible.shape[1]) == slot))
        seen = new.visible
        if self.net.window:
            seen &= seen.sum(1, keepdims=True) - seen.cumsum(1) < self.net.window
        parts = 4 if merged else 1  # a CPU reads only those quarters of the cache that are in use
        for n, old in enumerate(zip(cache.keys, cache.values, strict=True)):
            attend = functools.partial(_attend_to_cache, parts, old, seen, slot)
            weights = merged[n] if merged else {name: w[n] for name, w in self.blocks.items()}
            x, (keys, values) = block(self.net, angles, attend, x, weights)
            new.keys.append(keys)
            new.values.append(values)
        return x, new

    def merged(self) -> list[PyTree]:
        """Returns a second copy of each block's weights, with the adapters added in."""
        blocks = [{name: w[n] for name, w in self.blocks.items()} for n in range(self.net.depth)]
        for weights, name in itertools.product(blocks, self.net.projections):
            weights[name] = weights[name] + weights.pop(f"{name}_a") @ weights.pop(f"{name}_b")
        return blocks


def block(
    net: Architecture, angles: tuple[Array, Array], attend: Attend, x: Vectors, weights: PyTree
) -> tuple[Vectors, PyTree]:
    def project(name: str, x: Array) -> Array:
        y = matmul(x, weights[name])
        if f"{name}_a" in weights:  # unless they are merged
            narrow = checkpoint_name(matmul(x, weights[f"{name}_a"]), "product")
            y += matmul(narrow, weights[f"{name}_b"])
        return checkpoint_name(y + weights[f"{name}_bias"] if name in net.biased else y, "product")

    def heads(name: str, x: Array) -> Heads:
        y = project(name, x).reshape(*x.shape[:2], -1, net.dim)
        return rms_norm(y, weights[f"{name}_norm"], net.epsilon) if name in net.normed else y

    with jax.named_scope("attention"):
        n = rms_norm(x, weights["attention_norm"], net.epsilon)
        q, k, v = (heads(name, n) for name in "qkv")
        seen, kept = attend(_rotate(q, *angles), _rotate(k, *angles), v)
        x += project("o", seen.reshape(*x.shape[:2], -1))
    with jax.named_scope("feed_forward"):
        n = rms_norm(x, weights["mlp_norm"], net.epsilon)
        return x + project("down", nn.silu(project("gate", n)) * project("up", n)), kept


def rms_norm(x: Float[Array, "*rows dim"], scale: Float[Array, " dim"], epsilon: float) -> Array:
    wide = x.astype(jnp.float32)
    wide *= jax.lax.rsqrt(jnp.square(wide).mean(-1, keepdims=True) + epsilon)
    return wide.astype(x.dtype) * scale


def _angles(net: Architecture, positions: Int[Array, "batch length"]) -> tuple[Array, Array]:
    angles = positions[..., None, None] * np.array(net.frequencies, np.float32)
    return jnp.cos(angles), jnp.sin(angles)


def _rotate(x: Heads, cos: Array, sin: Array) -> Heads:
    """Rotates each channel of the first half with one of the second, as `transformers` does."""
    a, b = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1).astype(x.dtype)


@functools.partial(jax.jit, static_argnums=0)  # so that it is traced once for all blocks
def _attend_to_cache(
    parts: int, old: PyTree, visible: Visible, slot: Array, q: Heads, k: Heads, v: Heads
) -> tuple[Heads, PyTree]:
    """Adds a token to the cache and attends. `dot_product_attention` would transpose it all."""
    keys, values = (
        jax.lax.dynamic_update_slice_in_dim(each, new.swapaxes(1, 2), slot, axis=2)
        for each, new in zip(old, (k, v), strict=True)
    )
    groups = q.reshape(*keys.shape[:2], -1, q.shape[-1])

    def read(used: int) -> Heads:
        scores = alone(einsum("bhkd,bhgd->bhkg", keys[:, :, :used], groups)).mT.astype(jnp.float32)
        scores = jnp.where(visible[:, None, None, :used], scores * q.shape[-1] ** -0.5, -1e9)
        return einsum("bhgk,bhkd->bhgd", nn.softmax(scores).astype(q.dtype), values[:, :, :used])

    size = -(-visible.shape[1] // parts)
    reads = [functools.partial(read, size * (n + 1)) for n in range(parts)]
    return jax.lax.switch(slot // size, reads).reshape(q.shape), (keys, values)
