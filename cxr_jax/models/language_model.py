"""Reads a Llama, Qwen2, Qwen3 or Mistral from its config.json, tokenizer.json and safetensors."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from cxr_jax.base.messages import InputError
from cxr_jax.base.storage import file_sha256, fingerprint, read_json
from cxr_jax.encoders.weights import RANDOM, iter_tensors, locate, tensors_sha256
from cxr_jax.models.llama import Architecture
from cxr_jax.text.subwords import Tokenizer, read_tokenizer, tiny_tokenizer

SETTING = "model.weights"
MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3")
_ATTENTION, _MLP = ("q", "k", "v", "o"), ("gate", "up", "down")
ADVICE = "Name a plain Llama, Mistral, Qwen2 or Qwen3 with --config.model.weights."
_NAMES = {
    "embed": "model.embed_tokens.weight",
    "head": "lm_head.weight",
    "norm": "model.norm.weight",
    "attention_norm": "model.layers.{}.input_layernorm.weight",
    "mlp_norm": "model.layers.{}.post_attention_layernorm.weight",
    "q_norm": "model.layers.{}.self_attn.q_norm.weight",
    "k_norm": "model.layers.{}.self_attn.k_norm.weight",
} | {
    name + own: f"model.layers.{{}}.{part}.{name}_proj.{theirs}"
    for part, names in (("self_attn", _ATTENTION), ("mlp", _MLP))
    for name in names
    for own, theirs in (("", "weight"), ("_bias", "bias"))
}
# For `random` weights, which let the demo and the tests run offline.
_TINY = {
    "model_type": "llama",
    "vocab_size": 512,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
    "bos_token_id": 0,
    "eos_token_id": 1,
}


@dataclasses.dataclass(frozen=True)
class LanguageModel:
    source: str  # OWNER/NAME[@REVISION], a folder, or "random"
    layers: int = 0  # above 0, only the first ones are kept

    @functools.cached_property
    def _config(self) -> Any:
        if self.source == RANDOM:
            return _TINY
        return read_json(locate(self.source, SETTING, "config.json"))

    @functools.cached_property
    def net(self) -> Architecture:
        try:
            net = _architecture(self._config)
        except NotImplementedError as error:
            raise InputError(
                f"{self.source}: `lm` cannot run a model with {error}. {ADVICE}"
            ) from None
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.source}: its config.json describes no language model ({error!r}). {ADVICE}"
            ) from None
        if self.layers > net.depth:
            raise InputError(
                f"model.layers is {self.layers}, but {self.source} has {net.depth}. Lower it."
            )
        return dataclasses.replace(net, depth=self.layers or net.depth)

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        if self.source == RANDOM:
            return tiny_tokenizer()
        path, rows = locate(self.source, SETTING, "tokenizer.json"), self.net.vocabulary
        if (tokenizer := read_tokenizer(path)).get_vocab_size() > rows:
            raise InputError(
                f"{path}: has more tokens than the model's {rows:,}. Use the model's own file."
            )
        return tokenizer

    @property
    def ends(self) -> tuple[int, int]:
        """Returns the tokens that open and close a text."""
        close = self._config.get("eos_token_id")
        ends = [np.ravel(x)[0] for x in (self._config.get("bos_token_id"), close) if x is not None]
        if close is None or not all(0 <= id_ < self.net.vocabulary for id_ in ends):
            raise InputError(f"{self.source}: config.json has no usable eos_token_id. Add one.")
        return int(ends[0]), int(ends[-1])

    def weights(self, dtype: Any) -> Iterator[tuple[str, np.ndarray]]:
        """Yields `Llama`'s weights one at a time, so that the host need not hold them all."""
        for name, shape in self.net.shapes.items():
            stacked = np.empty(shape, dtype)
            rows = stacked if name in self.net.block_shapes else [stacked]
            for row, (_, tensor) in zip(rows, self._tensors(name), strict=True):
                row[...] = tensor.T if name in self.net.projections else tensor
            yield name, stacked

    @property
    def digest(self) -> str:
        """Hashes all that decides what it writes, however its weights are cut into files."""
        if self.source == RANDOM:
            return RANDOM
        tensors = tensors_sha256(x for name in self.net.shapes for x in self._tensors(name))
        tokenizer = file_sha256(locate(self.source, SETTING, "tokenizer.json"))
        frequencies = [f"{x:.5e}" for x in self.net.frequencies]  # alike on every machine
        rest = frequencies, self.net.epsilon, self.ends, tokenizer, *filter(None, [self.net.window])
        return f"{tensors}-{fingerprint(*rest)}"

    def _tensors(self, name: str) -> Iterator[tuple[str, np.ndarray]]:
        """Yields the stored tensors that make up one of the stacked weights."""
        net = self.net
        shape = net.block_shapes.get(name, net.shapes[name])
        shape = shape[::-1] if name in net.projections else shape
        shapes = {_NAMES[name].format(n): shape for n in range(net.depth)}
        if self.source != RANDOM:
            return iter_tensors(locate(self.source, SETTING), shapes)
        rng, scale = np.random.RandomState(list(name.encode())), shape[-1] ** -0.5
        scale = 0.3 if name == "embed" else scale  # or no logit could be large
        return ((k, rng.normal(0, scale, shape) if shape[1:] else np.ones(shape)) for k in shapes)


def _architecture(config: Any) -> Architecture:
    if (kind := config["model_type"]) not in MODEL_TYPES:
        raise NotImplementedError(f"model_type {kind!r}")
    if config.get("hidden_act", "silu") != "silu":
        raise NotImplementedError(f"hidden_act {config['hidden_act']!r}")
    if config.get("quantization_config"):
        raise NotImplementedError("quantised weights")
    if config.get("use_sliding_window") or (kind == "mistral" and config.get("layer_types")):
        raise NotImplementedError("a sliding window that is set layer by layer")
    biased = _ATTENTION * bool(config.get("attention_bias")) + _MLP * bool(config.get("mlp_bias"))
    width, heads = int(config["hidden_size"]), int(config["num_attention_heads"])
    dim = int(config.get("head_dim") or (128 if kind == "qwen3" else width // heads))
    key_heads = int(config.get("num_key_value_heads") or heads)
    if heads % key_heads or dim % 2:
        raise ValueError(f"{heads} heads, {key_heads} for keys, each {dim} wide")
    return Architecture(
        vocabulary=int(config["vocab_size"]),
        width=width,
        hidden=int(config["intermediate_size"]),
        depth=int(config["num_hidden_layers"]),
        heads=heads,
        key_heads=key_heads,
        dim=dim,
        frequencies=tuple(_frequencies(config, dim).tolist()),
        epsilon=float(config.get("rms_norm_eps", 1e-6)),
        tied=bool(config.get("tie_word_embeddings")),
        biased=("q", "k", "v") if kind == "qwen2" else biased,
        normed=("q", "k") if kind == "qwen3" else (),
        window=int(config.get("sliding_window", 4096) or 0) if kind == "mistral" else 0,
    )


def _frequencies(config: Any, dim: int) -> Float[np.ndarray, " pairs"]:
    """Returns the rotary frequencies, from the keys of `transformers` 4 or of 5."""
    rope = config | (config.get("rope_scaling") or {}) | (config.get("rope_parameters") or {})
    if rope.get("rope_interleaved") or rope.get("partial_rotary_factor", 1) != 1:
        raise NotImplementedError("interleaved or partial rotary positions")
    frequencies = float(rope.get("rope_theta", 10_000)) ** -(np.arange(0, dim, 2) / dim)
    match kind := rope.get("rope_type") or rope.get("type") or "default":
        case "default":
            return frequencies
        case "linear":
            return frequencies / rope["factor"]
        case "llama3":  # slow waves are stretched, fast ones kept, and those between blended
            turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
            kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
            return frequencies * (kept + (1 - kept) / rope["factor"])
    raise NotImplementedError(f"rotary positions of the type {kind!r}")
