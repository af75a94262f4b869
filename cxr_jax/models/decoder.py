"""The interface through which one trainer and one search serve every system."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from cxr_jax.base.settings import FROM_1, SHARE, setting
from cxr_jax.models.language_model import LanguageModel
from cxr_jax.text.protocols import Protocol

Tokens = Int[Array, "batch time"]
Token = Int[Array, " batch"]
Position = Int[Array, ""]
Findings = Float[Array, "batch findings"]
Logits = Float[Array, "batch time vocabulary"]
Losses = dict[str, Float[Array, " batch"]]  # already weighted; added to the loss per token
Step = tuple[PyTree, Float[Array, "batch vocabulary"], Float[Array, "batch regions"] | None]


class Features(NamedTuple):
    """A decoder's inputs for a batch of studies."""

    regions: Float[Array, "batch regions channels"]  # the grids of all views, row by row
    mask: Bool[Array, "batch regions"]  # false on the regions of an absent view
    vector: Float[Array, "batch global"]  # the pooled grid, or fc7
    # In `__call__`, the true findings. In decoding, the classifier's, or zeros without one.
    findings: Findings
    views: Bool[Array, "batch views"] | None = None  # which of the grids are there
    context: Int[Array, "batch length"] | None = None  # as `tokenize_context` gave it
    prior: Any = None  # the `Features` of the previous study


class Decoder(nn.Module):
    """Writes words for features. Fields that are not in `CONTEXT` are keys of `config.model`.

    Subclasses compute in the dtype of their parameters and features, float32 or bfloat16.
    """

    CONTEXT: ClassVar = (
        "words",
        "num_findings",
        "finding_names",
        "training",
        "fast",
        "parent",
        "name",
    )
    ATTENDS: ClassVar = True  # false spares a pass that would look for attention in vain
    ONE_CPU_DEVICE: ClassVar = False  # see `base.cpu.use_one_device`
    STUDY_IN_STATE: ClassVar = False  # true if the memory holds nothing of any study

    words: tuple[str, ...]  # the vocabulary
    num_findings: int
    finding_names: tuple[str, ...] = ()
    training: bool = False  # turns dropout on
    fast: bool = False  # take the path made for CPUs, if there is one
    width: int = setting(256, "The width of the states and the word embeddings", FROM_1)
    dropout: float = setting(0.5, "The dropout rate", SHARE)

    def prefill(self, features: Features, max_len: int) -> tuple[PyTree, PyTree]:
        """Returns a constant memory, and a state whose every leaf has a leading batch axis."""
        raise NotImplementedError

    def step(self, memory: PyTree, state: PyTree, token: Token, t: Position) -> Step:
        """Reads the token at `t`, and returns the new state, the next logits and any attention."""
        raise NotImplementedError

    def __call__(self, features: Features, tokens: Tokens) -> tuple[Logits, Losses]:
        """Returns the logits under teacher forcing. `tokens` is BOS, the text, then padding."""
        memory, state = self.prefill(features, tokens.shape[1])

        def step(
            decoder: Decoder, state: PyTree, token: Token, t: Position
        ) -> tuple[PyTree, Array]:
            state, logits, _ = decoder.step(memory, state, token, t)
            return state, logits

        return self.scan(step, state, tokens), {}

    @nn.nowrap
    def scan(self, step: Any, state: PyTree, inputs: PyTree) -> PyTree:
        """Returns the outputs of `step(self, state, input, t) -> (state, output)` along axis 1."""
        times = jnp.arange(jax.tree.leaves(inputs)[0].shape[1])
        over_time = nn.scan(
            step,
            variable_broadcast="params",
            split_rngs={"params": False, "dropout": True},
            in_axes=(1, 0),
            out_axes=1,
        )
        return over_time(self, state, inputs, times)[1]

    @nn.nowrap
    def make_dropout(self) -> nn.Dropout:
        return nn.Dropout(self.dropout, deterministic=not self.training)

    @nn.nowrap
    def pretrained(self, params: PyTree) -> PyTree:
        """Puts any pretrained parameters among the fresh ones, once, before training."""
        return params

    @classmethod
    def language_model(cls, options: Mapping[str, Any]) -> LanguageModel | None:
        """Returns the frozen language model that it needs, if any, given `config.model`."""
        return None

    @classmethod
    def tokenizer(cls, options: Mapping[str, Any]) -> Protocol | None:
        """Returns its own tokenizer, or None if it writes the words of the run's protocol."""
        return None

    @nn.nowrap
    def tokenize_context(
        self, texts: Mapping[str, Sequence[str]]
    ) -> Int[np.ndarray, "batch length"]:
        """Returns the tokens of a batch's texts, which come by their kind in `data.context`."""
        raise NotImplementedError
