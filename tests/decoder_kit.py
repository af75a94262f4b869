"""A tiny vocabulary, random features and small decoders, for the tests of every system."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from cxr_jax.decoding.writers.writer import StudyScores
from cxr_jax.findings.names import GROUPS, NO_FINDING
from cxr_jax.models.decoder import Features
from cxr_jax.models.decoders import get_system
from cxr_jax.text.vocabulary import BOS, SPECIALS

WORDS = (*SPECIALS, ".", "heart", "lungs", "clear", "large")
FINDINGS = 3
REGIONS = 8
TOKENS = jnp.array([[BOS, 5, 8, 4, 6, 7], [BOS, 6, 4, 7, 5, 4]])


def study_scores(probabilities, not_assessed=(), **changes):
    """Returns invented scores for a study that is not clearable, but not for a pneumothorax."""
    defaults = {
        "thresholds": dict.fromkeys(probabilities, 0.2),
        "assessed": [name for name in probabilities if name not in (*not_assessed, NO_FINDING)],
        "acute_probability": 0.25,
        "clearable": False,
        "under_pneumothorax_limit": True,
        "has_limits": True,
    }
    return StudyScores(probabilities=probabilities, **defaults | changes)


def random_features(seed=0):
    """Two studies, the second without its second view."""
    rng = np.random.default_rng(seed)
    return Features(
        regions=jnp.asarray(rng.normal(size=(2, REGIONS, 12)), jnp.float32),
        mask=jnp.asarray(np.arange(REGIONS) < np.array([[REGIONS], [REGIONS // 2]])),
        vector=jnp.asarray(rng.normal(size=(2, 10)), jnp.float32),
        findings=jnp.asarray([[1.0, 0, 0], [0, 1, 1]]),
        views=jnp.array([[True, True], [True, False]]),
    )


@functools.cache
def small_decoder(name, **changes):
    """A system's decoder at less than its demo size, and fresh variables."""
    system = get_system(name)
    settings = {**system.settings, **system.demo}
    options = {key[6:]: value for key, value in settings.items() if key.startswith("model.")}
    options = {**options, "width": 16, "fast": True, **changes}
    decoder = system.decoder(
        words=WORDS, num_findings=FINDINGS, finding_names=GROUPS[:FINDINGS], **options
    )
    key = jax.random.key(0, impl="unsafe_rbg")  # the default kind is slow to compile
    return decoder, jax.jit(decoder.init)(key, random_features(), TOKENS)


def start(decoder, variables, features, max_len):
    """A step function for a search, and its first state."""
    memory, state = decoder.apply(variables, features, max_len, method="prefill")

    def step(state, token, t):
        return decoder.apply(variables, memory, state, token, t, method="step")[:2]

    return step, state
