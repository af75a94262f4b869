"""Where a config is read: the parts of an experiment, built from plain arguments."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from cxr_jax import parallel
from cxr_jax.data.study import Study
from cxr_jax.decoding.programs import Decoding
from cxr_jax.decoding.writer import Writer
from cxr_jax.evaluation.scorer import Scorer
from cxr_jax.findings.names import GROUPS, OBSERVATIONS
from cxr_jax.models.captioner import Captioner
from cxr_jax.models.decoders import get_system
from cxr_jax.models.encoder import Encoder
from cxr_jax.storage import cache_dir
from cxr_jax.text.protocols import Protocol, get_protocol
from cxr_jax.text.vocabulary import Vocabulary


def use_compilation_cache() -> None:
    """Leaves alone a cache that the calling program has chosen."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@dataclasses.dataclass(frozen=True)
class Experiment:
    config: ConfigDict
    vocabulary: Vocabulary
    encoder: Encoder

    @property
    def dtype(self) -> Any:
        return parallel.compute_dtype(self.config.precision)

    @property
    def protocol(self) -> Protocol:
        return get_protocol(self.config.data.protocol, self.config.data.dataset)

    @property
    def finding_names(self) -> tuple[str, ...]:
        return OBSERVATIONS if self.config.data.dataset == "mimic_cxr" else GROUPS

    @functools.cached_property
    def model(self) -> Captioner:
        decoder = get_system(self.config.system).decoder(
            words=self.vocabulary.words,
            num_findings=len(self.finding_names),
            fast=jax.default_backend() == "cpu" and self.dtype == jnp.float32,
            **self.config.model,
        )
        return Captioner(decoder, self.encoder.tail, self.dtype, self.encoder.zones)

    @functools.cached_property
    def writer(self) -> Writer:
        settings = Decoding(**self.config.decode)
        return Writer(self.model, settings, self.protocol, self.vocabulary, self.finding_names)

    def scorer(self, studies: Sequence[Study]) -> Scorer:
        reports, labels = [s.report for s in studies], [s.labels for s in studies]
        return Scorer(reports, labels, self.protocol, self.vocabulary, self.finding_names)
