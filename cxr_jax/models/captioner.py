"""Joins a decoder to the backbone, to go from a study's cached features to logits."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, PyTree

from cxr_jax.base import devices
from cxr_jax.encoders.images import Images
from cxr_jax.models.backbone import Backbone, Variables
from cxr_jax.models.decoder import (
    Decoder,
    Features,
    Findings,
    Logits,
    Losses,
    Position,
    Step,
    Token,
    Tokens,
)
from cxr_jax.models.llama import FROZEN


class Captioner(Backbone, kw_only=True):
    """Runs the backbone, and hands its features to a decoder."""

    decoder: Decoder

    def features(self, images: Images, findings: Findings) -> Features:
        regions, mask, vector = self.standardized(images)
        if images.blind is not None:  # features are standardised, so zeros are the mean image
            sees = ~images.blind[:, None]
            regions, vector, findings = regions * sees[..., None], vector * sees, findings * sees
        prior = None if images.prior is None else self.features(images.prior, 0 * findings)
        views, context = jax.tree.map(jnp.asarray, (images.views, images.context))
        features = Features(regions, mask, vector, findings, views, context, prior)
        return devices.cast(features, self.dtype)

    def __call__(self, images: Images, findings: Findings, tokens: Tokens) -> tuple[Logits, Losses]:
        return self.decoder(self.features(images, findings), tokens)

    def prefill(self, images: Images, findings: Findings, max_len: int) -> tuple[PyTree, PyTree]:
        return self.decoder.prefill(self.features(images, findings), max_len)

    def step(self, memory: PyTree, state: PyTree, token: Token, t: Position) -> Step:
        return self.decoder.step(memory, state, token, t)

    @nn.nowrap
    def fresh_variables(self, key: PRNGKeyArray) -> Variables:
        findings, tokens = jnp.zeros((1, self.decoder.num_findings)), jnp.ones((1, 2), int)
        fresh = self.clone(dtype=jnp.float32).init(key, self.blank_study(), findings, tokens)
        return {name: each for name, each in fresh.items() if name != FROZEN}

    @nn.nowrap
    def for_training(self) -> "Captioner":
        return self.clone(decoder=self.decoder.clone(training=True))
