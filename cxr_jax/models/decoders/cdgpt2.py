"""CDGPT2 (Alfarghaly et al., 2021): a pretrained GPT-2 that attends to regions and tags.

GPT-2 (Radford et al., 2019) is read from weights in the layout of `transformers`.
"""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PyTree

from cxr_jax.base.messages import InputError
from cxr_jax.base.products import Dense
from cxr_jax.base.settings import setting
from cxr_jax.base.storage import read_json
from cxr_jax.encoders.weights import RANDOM, iter_tensors, locate, stored_shapes
from cxr_jax.models.attention import Vectors
from cxr_jax.models.decoder import Features, Logits, Losses, Position, Tokens
from cxr_jax.models.decoders import register
from cxr_jax.models.tags import TagEmbeddings
from cxr_jax.models.transformer import (
    AttentionWeights,
    Cache,
    FeedForward,
    KeyValues,
    MultiHead,
    Size,
    TransformerDecoder,
    split_key_values,
)
from cxr_jax.text.subwords import read_tokenizer
from cxr_jax.text.vocabulary import BOS, EOS, PAD

Memory = list[tuple[KeyValues, KeyValues]]  # the regions and the tags, for each layer

POSITIONS = 1024
EPSILON = 1e-5
END_OF_TEXT = "<|endoftext|>"
SETTING = "model.weights"
_ADVICE = f"Set {SETTING} to a complete GPT-2 checkpoint"

initializer = nn.initializers.normal(0.02)


class Block(nn.Module):
    size: Size

    @nn.compact
    def __call__(
        self, x: Vectors, extra: Sequence[KeyValues], cache: Cache, t: Position
    ) -> tuple[Vectors, Cache, AttentionWeights]:
        attention = MultiHead(self.size, name="attention")
        normal = nn.LayerNorm(EPSILON, name="attention_norm")(x)
        cache, text = attention.update_cache(cache, normal, t)
        seen, weights = attention(normal, *extra, text)
        x += seen
        normal = nn.LayerNorm(EPSILON, name="feed_forward_norm")(x)
        return x + FeedForward(self.size, nn.gelu, name="feed_forward")(normal), cache, weights


class GPT2(nn.Module):
    """GPT-2 with a layer for each cache, whose self-attention also reads its `extra` sources."""

    vocabulary: int
    size: Size

    @nn.compact
    def __call__(
        self, extra: Sequence[Sequence[KeyValues]], caches: list[Cache], tokens: Tokens, t: Position
    ) -> tuple[list[Cache], Logits, AttentionWeights]:
        if (length := caches[0][0].shape[2]) > POSITIONS:
            raise InputError(
                f"The texts have {length} tokens, but GPT-2 reads at most {POSITIONS}. "
                "Choose another system, or a protocol that cuts them"
            )
        width, caches = self.size.width, list(caches)
        words = nn.Embed(self.vocabulary, width, embedding_init=initializer, name="words")
        positions = nn.Embed(POSITIONS, width, embedding_init=initializer, name="positions")
        x = self.size.make_dropout()(words(tokens) + positions(t + jnp.arange(tokens.shape[1])))
        for n, sources in enumerate(extra):
            x, caches[n], weights = Block(self.size, name=f"block{n}")(x, sources, caches[n], t)
        # Pretrained logits lie far below zero, where bfloat16 is too coarse to tell them apart.
        x = nn.LayerNorm(EPSILON, name="norm")(x.astype(jnp.float32))
        return caches, words.attend(x), weights


def load_gpt2(source: str, size: Size, layers: int) -> PyTree:
    """Loads the first `layers` of a checkpoint as the parameters of a `GPT2` over its pieces."""
    width, hidden = size.width, size.expansion * size.width
    shapes: dict[str, tuple[int, ...]] = {
        "wte.weight": (_check_config(source, size, layers), width),
        "wpe.weight": (POSITIONS, width),
    }
    block = {
        "ln_1": (width,),
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "ln_2": (width,),
        "mlp.c_fc": (width, hidden),
        "mlp.c_proj": (hidden, width),
    }
    modules = {f"h.{n}.{name}": shape for n in range(layers) for name, shape in block.items()}
    for name, shape in (modules | {"ln_f": (width,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    path = locate(source, SETTING)
    # A model that was saved without its head, as OpenAI's are, has no prefix.
    prefix = "" if "wte.weight" in stored_shapes(path) else "transformer."
    stored = iter_tensors(path, {prefix + name: shape for name, shape in shapes.items()})
    tensors = {name.removeprefix(prefix): tensor for name, tensor in stored}

    def module(name: str, weight: str = "kernel", columns: slice = slice(None)) -> PyTree:
        return {
            weight: tensors[f"{name}.weight"][..., columns],
            "bias": tensors[f"{name}.bias"][columns],
        }

    blocks = {
        f"block{n}": {
            "attention_norm": module(f"h.{n}.ln_1", "scale"),
            "attention": {
                "query": module(f"h.{n}.attn.c_attn", columns=slice(width)),
                "key_value": module(f"h.{n}.attn.c_attn", columns=slice(width, None)),
                "out": module(f"h.{n}.attn.c_proj"),
            },
            "feed_forward_norm": module(f"h.{n}.ln_2", "scale"),
            "feed_forward": {"up": module(f"h.{n}.mlp.c_fc"), "down": module(f"h.{n}.mlp.c_proj")},
        }
        for n in range(layers)
    }
    return blocks | {
        "words": {"embedding": tensors["wte.weight"]},
        "positions": {"embedding": tensors["wpe.weight"]},
        "norm": module("ln_f", "scale"),
    }


def _check_config(source: str, size: Size, layers: int) -> int:
    """Checks the sizes, which no tensor gives for the heads, and returns the number of pieces."""
    config = read_json(path := locate(source, SETTING, "config.json"))
    try:
        width, heads, depth, pieces = (
            int(config[key]) for key in ("n_embd", "n_head", "n_layer", "vocab_size")
        )
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: This is not a GPT-2's config ({error!r}). {_ADVICE}") from error
    if (size.width, size.heads) != (width, heads) or layers > depth:
        raise InputError(
            f"{source}: These weights have another size. Set model.width={width}, "
            f"model.heads={heads} and model.layers up to {depth}"
        )
    return pieces


def embed_words(
    source: str, pieces: Float[np.ndarray, "pieces width"], words: Sequence[str]
) -> Float[np.ndarray, "words width"]:
    """Embeds each word as the mean of its BPE pieces. One token pads, starts and ends a text."""
    tokenizer = read_tokenizer(path := locate(source, SETTING, "tokenizer.json"))
    tokenizer.encode_special_tokens = False  # or END_OF_TEXT would be cut up like any text
    # Within a text, a word's first piece holds the space before it. Punctuation has none.
    texts = [f" {word}" if any(map(str.isalnum, word)) else word for word in words]
    texts[PAD] = texts[BOS] = texts[EOS] = END_OF_TEXT
    encoded = [tokenizer.encode(text).ids for text in texts]
    if not all(ids and max(ids) < len(pieces) for ids in encoded):
        raise InputError(f"{path}: This tokenizer does not match the weights beside it. {_ADVICE}")
    return np.stack([pieces[ids].mean(0) for ids in encoded])


@register(
    "cdgpt2",
    settings={"train.learning_rate": 1e-4, "train.batch_size": 16, "decode.beam_size": 7},
    reduced={
        "model.layers": 2,
        "train.learning_rate": 3e-4,
        "train.warmup_steps": 30,
        "train.batch_size": 32,
        "train.epochs": 5,
        "decode.beam_size": 3,
    },
    demo={
        "model.weights": RANDOM,
        "model.layers": 1,
        "model.heads": 2,
        "train.learning_rate": 2e-3,
        "train.warmup_steps": 0,
    },
)
class ConditionedGPT2(TransformerDecoder):
    """Regions and score-weighted tags are extra keys and values in every self-attention."""

    width: int = 768
    layers: int = 6  # fewer keep the first ones
    heads: int = 12
    weights: str = setting(
        "distilbert/distilgpt2", "A pretrained decoder's: a hub name, a folder or `random`"
    )

    def setup(self) -> None:
        self.gpt2 = GPT2(len(self.words), self.size())
        self.tags = TagEmbeddings(self.num_findings, self.width)
        self.from_regions, self.from_tags = (
            [Dense(2 * self.width, kernel_init=initializer) for _ in range(self.layers)]
            for _ in range(2)
        )

    def encode(self, features: Features) -> tuple[Memory, Losses]:
        tags, loss = self.tags(features)
        memory = [
            (
                split_key_values(from_regions(features.regions), self.heads, features.mask),
                split_key_values(from_tags(tags), self.heads),
            )
            for from_regions, from_tags in zip(self.from_regions, self.from_tags, strict=True)
        ]
        return memory, {"tags": loss}

    def read(
        self, memory: Memory, state: list[Cache], tokens: Tokens, t: Position
    ) -> tuple[list[Cache], Logits, AttentionWeights]:
        return self.gpt2(memory, state, tokens, t)

    @nn.nowrap
    def pretrained(self, params: PyTree) -> PyTree:
        if self.weights == RANDOM:
            return params
        loaded = load_gpt2(self.weights, self.size(), self.layers)
        words = embed_words(self.weights, loaded["words"]["embedding"], self.words)
        return {**params, "gpt2": loaded | {"words": {"embedding": words}}}
