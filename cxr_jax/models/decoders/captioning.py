"""The two baselines from image captioning that read only the image vector: att_rk and lrcn."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cxr_jax.base.messages import InputError
from cxr_jax.base.settings import FROM_1, setting
from cxr_jax.models.attention import Vectors
from cxr_jax.models.decoder import Features, Losses, Tokens
from cxr_jax.models.decoders import register
from cxr_jax.models.recurrent import LSTM, Gates, Recurrent, State, Unrolled

_STOP_WORDS = """
    a about again also an and any are as at be been being both but by can could for from has have if
    in into is it its may no nor not of on or over than that the their there these this to was were
    which with within without xxxx
"""

WordScores = Float[Array, "batch vocabulary"]
Attributes = Float[Array, "batch attributes width"]


def content_words(words: tuple[str, ...]) -> Bool[np.ndarray, " vocabulary"]:
    """Marks the words that can be attributes: all but stop words, numbers, marks and specials."""
    stop_words = set(_STOP_WORDS.split())
    return np.array([word[0].isalpha() and word not in stop_words for word in words])


def ranking_loss(
    scores: WordScores, tokens: Tokens, content: Bool[Array | np.ndarray, " vocabulary"]
) -> Float[Array, " batch"]:
    """Returns the mean hinge loss over pairs of a content word in the text and one not in it."""
    counts = nn.one_hot(tokens, len(content)).sum(1)
    # A repeated word counts once.
    present = jnp.asarray(content)[tokens] / jnp.take_along_axis(counts, tokens, 1)
    absent = content & (counts == 0)
    hinges = nn.relu(1 - jnp.take_along_axis(scores, tokens, 1)[..., None] + scores[:, None])
    total = jnp.einsum("bt,btv,bv->b", present, hinges, absent.astype(jnp.float32))
    return total / jnp.maximum(present.sum(-1) * absent.sum(-1), 1)


class AttributeAttention(nn.Module):
    """Adds to each vector the attributes that match it under a bilinear form."""

    @nn.compact
    def __call__(self, vectors: Vectors, attributes: Attributes) -> Vectors:
        width = vectors.shape[-1]
        keys = nn.Dense(width, use_bias=False, name="bilinear")(attributes)
        weights = nn.softmax(vectors @ keys.swapaxes(1, 2) * width**-0.5)
        return vectors + self.param("gain", nn.initializers.ones, (width,)) * (weights @ attributes)


class Memory(NamedTuple):
    scores: WordScores
    attributes: Attributes


@register("att_rk", settings={"model.width": 512}, reduced={"model.width": 256})
class SemanticAttention(Recurrent):
    """Semantic attention (You et al., 2016), with attributes from a ranking model.

    The image starts the LSTM, whose input and output each attend to the predicted attributes.
    """

    attributes: int = setting(10, "How many attribute words are attended to", FROM_1)

    def setup(self) -> None:
        super().setup()
        self.ranker = nn.Dense(len(self.words), kernel_init=nn.initializers.zeros)
        self.image = nn.Dense(self.width)
        self.layer = LSTM(self.width)
        self.at_input, self.at_output = AttributeAttention(), AttributeAttention()

    def prefill(self, features: Features, max_len: int) -> tuple[Memory, State]:
        content = content_words(self.words)
        if not content.any():
            raise InputError(
                "The vocabulary has only stop words, so att_rk has no attributes. "
                "Train on more reports, or choose another system"
            )
        vector = self.drop(features.vector)
        scores = self.ranker(vector)
        count = min(self.attributes, int(content.sum()))
        # `top_k` would gather the batch from all devices, which can deadlock those of a CPU.
        best = jnp.argsort(jnp.where(content, -scores, jnp.inf))[:, :count]
        image = self.layer.gates(self.image(vector))
        state = self.layer.advance(self.layer.blank(len(vector)), image)
        return Memory(scores, self.embed(best)), state

    def read(self, memory: Memory, state: State, tokens: Tokens) -> Unrolled:
        inputs = self.at_input(self.embed(tokens), memory.attributes)
        states = self.layer(state, self.layer.gates(self.drop(inputs)))
        outputs = self.at_output(states.output, jnp.tanh(memory.attributes))
        return Unrolled(states.last(), self.readout(self.drop(outputs)))

    def losses(self, features: Features, tokens: Tokens, memory: Memory, read: Unrolled) -> Losses:
        scores = memory.scores.astype(jnp.float32)
        return {"ranking": ranking_loss(scores, tokens, content_words(self.words))}


@register("lrcn", settings={"model.width": 1000}, reduced={"model.width": 256})
class LRCN(Recurrent):
    """LRCN (Donahue et al., 2015): one LSTM reads the words, and another that and the image."""

    def setup(self) -> None:
        super().setup()
        self.language, self.fusion = LSTM(self.width), LSTM(self.width)
        self.image = nn.Dense(LSTM.GATES * self.width, use_bias=False)

    def prefill(self, features: Features, max_len: int) -> tuple[Gates, tuple[State, State]]:
        blank = self.language.blank(len(features.vector))
        return self.image(self.drop(features.vector)), (blank, blank)

    def read(self, memory: Gates, state: tuple[State, State], tokens: Tokens) -> Unrolled:
        language = self.language(state[0], self.language.gates(self.drop(self.embed(tokens))))
        fusion = self.fusion(state[1], self.fusion.gates(language.output) + memory[:, None])
        return Unrolled((language.last(), fusion.last()), self.readout(self.drop(fusion.output)))
