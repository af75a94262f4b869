"""Semantic features (Alfarghaly et al., 2021): each tag's embedding, weighted by its score."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from cxr_jax.models.decoder import Features


def binary_cross_entropy(logits: Float[Array, "batch n"], truth: Shaped[Array, "batch n"]) -> Array:
    """Returns the loss of each logit. Optax has it too, but is slow to import for a prediction."""
    logits = logits.astype(jnp.float32)
    return -(truth * nn.log_sigmoid(logits) + (1.0 - truth) * nn.log_sigmoid(-logits))


class TagEmbeddings(nn.Module):
    """Embeds the findings as tags. The image gives their scores, and the truth only the loss."""

    num_tags: int
    width: int

    @nn.compact
    def __call__(
        self, features: Features
    ) -> tuple[Float[Array, "batch tags width"], Float[Array, " batch"]]:
        logits = nn.Dense(self.num_tags, name="classifier")(features.vector)
        table = self.param("embedding", nn.initializers.normal(1.0), (self.num_tags, self.width))
        # Only the tags train the classifier, so that a score stays the probability of its tag.
        scores = jax.lax.stop_gradient(nn.sigmoid(logits))
        return scores[..., None] * table, binary_cross_entropy(logits, features.findings).mean(-1)
