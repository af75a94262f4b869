"""Semantic features (Alfarghaly et al., 2021): each tag's embedding, weighted by its score."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cxr_jax.models.decoder import Features


def tag_loss(
    logits: Float[Array, "batch tags"], truth: Float[Array, "batch tags"]
) -> Float[Array, " batch"]:
    import optax  # slow to import, and prediction does not need it

    return optax.sigmoid_binary_cross_entropy(logits.astype(jnp.float32), truth).mean(-1)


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
        return scores[..., None] * table, tag_loss(logits, features.findings)
