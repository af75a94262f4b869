"""The meshed-memory transformer (Cornia et al., 2020), which Miura et al. (2021) gave X-rays."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool

from cxr_jax.base.settings import FROM_0, setting
from cxr_jax.models import transformer
from cxr_jax.models.attention import Vectors
from cxr_jax.models.decoder import Features, Logits, Losses, Position, Tokens
from cxr_jax.models.decoders import register

Levels = list[
    transformer.KeyValues
]  # the output of every encoder layer, as one decoder layer sees it


class MemoryLayer(nn.Module):
    """Regions attend to each other, and to learned keys and values that no image changes."""

    size: transformer.Size
    slots: int

    @nn.compact
    def __call__(self, x: Vectors, mask: Bool[Array, "batch regions"]) -> Vectors:
        init = nn.initializers.normal((self.size.width / self.size.heads) ** -0.5)
        slots = self.param("slots", init, (1, self.slots, 2 * self.size.width))
        attention = transformer.MultiHead(self.size)
        seen, _ = attention(
            x, attention.key_values(x, mask), transformer.split_key_values(slots, self.size.heads)
        )
        x = nn.LayerNorm()(x + seen)
        return nn.LayerNorm()(x + transformer.FeedForward(self.size)(x))


class MeshedLayer(nn.Module):
    """One cross-attention reads each level of the encoder, and a gate for each weighs it."""

    size: transformer.Size
    levels: int

    def setup(self) -> None:
        self.text, self.image = transformer.MultiHead(self.size), transformer.MultiHead(self.size)
        self.gates = [nn.Dense(self.size.width) for _ in range(self.levels)]
        self.feed_forward = transformer.FeedForward(self.size)
        self.norms = [nn.LayerNorm() for _ in range(3)]

    def __call__(
        self, x: Vectors, levels: Levels, cache: transformer.Cache, t: Position
    ) -> tuple[Vectors, transformer.Cache, transformer.AttentionWeights]:
        cache, text = self.text.update_cache(cache, x, t)
        x = self.norms[0](x + self.text(x, text)[0])
        mesh, attentions = jnp.zeros_like(x), []
        for gate, level in zip(self.gates, levels, strict=True):
            seen, attention = self.image(x, level)
            seen = self.norms[1](x + seen)
            mesh += nn.sigmoid(gate(jnp.concatenate([x, seen], axis=-1))) * seen
            attentions.append(attention)
        x = mesh * self.levels**-0.5
        return self.norms[2](x + self.feed_forward(x)), cache, jnp.stack(attentions).mean(0)


@register(
    "meshed_memory",
    settings={
        "train.learning_rate": 4e-4,
        "train.warmup_steps": 1000,
        "train.epochs": 30,
        "train.self_critical_epochs": 5,
        "decode.beam_size": 5,
    },
    reduced={
        "model.width": 128,
        "model.layers": 2,
        "model.heads": 4,
        "model.expansion": 2,
        "train.learning_rate": 1e-3,
        "train.warmup_steps": 60,
        "train.batch_size": 32,
        "train.epochs": 10,
        "train.self_critical_epochs": 2,
    },
    demo={
        "model.layers": 2,  # the fewest that make a mesh
        "model.heads": 2,
        "model.expansion": 1,
        "model.slots": 4,
        "train.learning_rate": 2e-3,
        "train.warmup_steps": 0,
        "train.self_critical_epochs": 1,
    },
)
class MeshedMemory(transformer.TransformerDecoder):
    slots: int = setting(40, "The slots in a transformer's memory", FROM_0)

    def setup(self) -> None:
        size = self.size()
        self.project, self.drop = nn.Dense(self.width), self.make_dropout()
        self.norm = nn.LayerNorm()
        self.encoder = [MemoryLayer(size, self.slots) for _ in range(self.layers)]
        self.embed = transformer.SinusoidEmbedding(len(self.words), size)
        self.decoder = [MeshedLayer(size, self.layers) for _ in range(self.layers)]
        self.readout = nn.Dense(len(self.words), use_bias=False)

    def encode(self, features: Features) -> tuple[list[Levels], Losses]:
        x, levels = self.norm(self.drop(nn.relu(self.project(features.regions)))), []
        for layer in self.encoder:
            x = layer(x, features.mask)
            levels.append(x)
        memory = [
            [layer.image.key_values(x, features.mask) for x in levels] for layer in self.decoder
        ]
        return memory, {}

    def read(
        self, memory: list[Levels], state: list[transformer.Cache], tokens: Tokens, t: Position
    ) -> tuple[list[transformer.Cache], Logits, transformer.AttentionWeights]:
        x, caches = self.embed(tokens, t), list(state)
        for n, layer in enumerate(self.decoder):
            x, caches[n], attention = layer(x, memory[n], caches[n], t)
        return caches, self.readout(x), attention
