"""Builds the parts of an experiment from its config. The parts take plain arguments."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from cxr_jax.base import devices
from cxr_jax.base.devices import program
from cxr_jax.base.messages import InputError
from cxr_jax.base.plugins import origin
from cxr_jax.data.datasets.dataset import Dataset
from cxr_jax.data.datasets.registry import get_dataset
from cxr_jax.data.study import Study
from cxr_jax.data.xray.pixels import Preparation
from cxr_jax.decoding.generator import Generator
from cxr_jax.decoding.search import Rules
from cxr_jax.decoding.writers.careful import Careful
from cxr_jax.decoding.writers.consensus import Consensus, ConsensusOptions
from cxr_jax.decoding.writers.writer import Likeliest, Writer
from cxr_jax.encoders.encoder import Encoder, make_encoder
from cxr_jax.encoders.images import Images
from cxr_jax.evaluation.scorer import Scorer
from cxr_jax.findings.labelers import Labeler, get_labeler
from cxr_jax.findings.names import for_each_finding
from cxr_jax.models.backbone import Backbone, Captioner, Variables
from cxr_jax.models.classifier.classifier import Cells
from cxr_jax.models.decoder import Decoder, Findings
from cxr_jax.models.decoders import get_system
from cxr_jax.models.language_model import LanguageModel
from cxr_jax.models.llama import FROZEN
from cxr_jax.models.weights import Examination, Weights
from cxr_jax.text.identifiers import scrub
from cxr_jax.text.protocols import Protocol
from cxr_jax.text.vocabulary import SPECIALS, Vocabulary

Settings = TypeVar("Settings")
CELLS = "cells"  # features that are already what the classifier reads


def pick(kind: type[Settings], section: ConfigDict) -> Settings:
    """Builds a dataclass from the keys that it has fields for."""
    return kind(**{f.name: section[f.name] for f in dataclasses.fields(kind)})  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True)
class Setup:
    """Holds what follows from the config alone. Making one checks it, before any data is read."""

    config: ConfigDict

    def __post_init__(self) -> None:
        if self.config.decode.min_length > self.tokenizer.max_tokens:
            raise InputError(
                f"decode.min_length is above the protocol's {self.tokenizer.max_tokens} tokens"
            )
        if self.context and self.decoder_class.tokenize_context is Decoder.tokenize_context:
            raise InputError(
                f"data.context needs a decoder that reads text, which {self.config.system} does "
                "not; use --config=FILE:lm"
            )
        pick(self.generator_class.OPTIONS, self.config.decode)

    @property
    def dataset(self) -> Dataset:
        return get_dataset(self.config.data.dataset)

    @property
    def protocol(self) -> Protocol:
        return self.dataset.protocol(self.config.data.protocol)

    @property
    def decoder_class(self) -> type[Decoder]:
        return get_system(self.config.system).decoder

    @functools.cached_property
    def tokenizer(self) -> Protocol:
        """Returns how the decoder cuts a text into tokens. `protocol` is for scoring."""
        return self.decoder_class.tokenizer(self.config.model.to_dict()) or self.protocol

    @property
    def language_model(self) -> LanguageModel | None:
        return self.decoder_class.language_model(self.config.model.to_dict())

    @property
    def context(self) -> tuple[str, ...]:
        return tuple(filter(None, self.config.data.context.split(",")))

    @functools.cached_property
    def labeler(self) -> Labeler:
        return get_labeler(self.config.data.labeler)

    @property
    def dtype(self) -> Any:
        return devices.PRECISIONS[devices.resolve_precision(self.config.precision)]

    @functools.cached_property
    def encoder(self) -> Encoder:
        return make_encoder(**{k: v for k, v in self.config.encoder.items() if k != "zones"})

    @property
    def preparation(self) -> Preparation:
        return self.encoder.preparation(self.config.encoder.preparation, self.config.data.equalize)

    @property
    def has_classifier(self) -> bool:
        return bool(self.config.classifier.features)

    @property
    def labels_tune_encoder(self) -> bool:
        return self.encoder.is_trained and self.has_classifier and self.config.classifier.epochs > 0

    @property
    def is_careful(self) -> bool:
        """Says whether it can do without a decoder, and is scored on the careful style."""
        usual = get_system(self.config.system).settings.get("decode.style")
        return self.has_classifier and "careful" in (usual, self.config.decode.style)

    @property
    def plugins(self) -> dict[str, str]:
        """Returns where each part that is not built in comes from."""
        parts: dict[str, type] = {part.NAME: type(part) for part in self.encoder.parts}
        parts[self.config.system] = self.decoder_class
        return {name: plugin for name, part in parts.items() if (plugin := origin(part))}

    @property
    def generator_class(self) -> type[Generator]:
        return get_system(self.config.system).generator or Generator


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment(Setup):
    """A setup, with the findings and the words that it took from the training studies."""

    finding_names: tuple[str, ...]
    borrowed_findings: tuple[str, ...] = ()  # learnt and scored on `data.extra`, not at home
    vocabulary: Vocabulary  # has no words if there is no decoder
    # As wording.json has it: the consensus's stock under "benchmark", and a tokenizer's "pieces".
    wording: Any = None
    # Of a fine-tuned run's own training reports. References are scored by it, as in any other run.
    own_vocabulary: Vocabulary | None = None

    @property
    def has_decoder(self) -> bool:
        return len(self.vocabulary) > len(SPECIALS)

    @property
    def decoder_tunes_encoder(self) -> bool:
        may = self.has_decoder and self.encoder.is_trained and not self.labels_tune_encoder
        return may and self.config.train.encoder_rate_scale > 0

    @functools.cached_property
    def pieces(self) -> Vocabulary:
        """Returns the tokens that the decoder can write."""
        own = (self.wording or {}).get("pieces")
        return Vocabulary([*SPECIALS, *own]) if own else self.vocabulary

    @functools.cached_property
    def backbone(self) -> Backbone:
        zones = self.config.encoder.zones
        return Backbone(encoder=self.encoder.parts, dtype=self.dtype, zones=zones)

    @functools.cached_property
    def captioner(self) -> Captioner:
        decoder = self.decoder_class(
            words=self.pieces.words,
            num_findings=len(self.finding_names),
            finding_names=self.finding_names,
            fast=devices.takes_fast_paths(),
            **self.config.model,
        )
        zones = self.config.encoder.zones
        return Captioner(decoder=decoder, encoder=self.encoder.parts, dtype=self.dtype, zones=zones)

    @property
    def model(self) -> Backbone:
        """Returns the module that holds all the variables."""
        return self.captioner if self.has_decoder else self.backbone

    def frozen(self, where: devices.Devices) -> Variables:
        """Returns the variables that no run stores, loaded on to these devices once."""
        if self.language_model and where.mesh not in self._frozen:
            place = where.spread if self.config.model.shard else where.replicate
            weights = {name: place(x) for name, x in self.language_model.weights(self.dtype)}
            self._frozen[where.mesh] = {FROZEN: {"decoder": {"llama": weights}}}
        return self._frozen.get(where.mesh, {})

    @functools.cached_property
    def _frozen(self) -> dict[Any, Variables]:
        return {}

    def placed(self, weights: Weights) -> Weights:
        """Returns the weights on this host's devices, with all that the decoder needs."""
        local = devices.local_devices()
        weights = local.replicate(weights)
        return weights._replace(variables=weights.variables | self.frozen(local))

    def with_context(
        self,
        images: Images,
        indications: Sequence[str],
        prior_reports: Sequence[str],
        priors: Images | None,
    ) -> Images:
        """Adds the kinds of context that the model takes. A study may lack any of them."""
        if not self.context:
            return images
        texts = {"indication": indications, "prior": prior_reports}
        wanted = {kind: [x and scrub(x) for x in texts[kind]] for kind in self.context}
        if priors is None:
            priors = images.showing(np.zeros_like(images.views))
        return dataclasses.replace(
            images,
            context=self.captioner.decoder.tokenize_context(wanted),
            prior=priors if "prior" in self.context else None,
        )

    def cells(self, variables: Variables, images: Images) -> Cells:
        """Returns what the classifier reads."""
        if CELLS in images.features[0]:
            return jnp.asarray(images.features[0][CELLS], jnp.float32)
        return self.backbone.run(variables, self.config.classifier.features, images)

    @functools.cached_property
    def cells_shape(self) -> tuple[int, ...]:
        """Returns the number of cells and of channels in one view."""
        variables = jax.eval_shape(self.backbone.fresh_variables, jax.random.key(0))
        return jax.eval_shape(self.cells, variables, self.backbone.blank_study()).shape[2:]

    def classify(self, weights: Weights, images: Images) -> Examination:
        return weights.examine(self.cells(weights.variables, images), jnp.asarray(images.views))

    examine = program(classify)

    def flags(self, weights: Weights, images: Images) -> Findings:
        """Returns the findings that the decoder is told: the classifier's, or none without one."""
        if not weights.classifier:
            return jnp.zeros((len(images), len(self.finding_names)))
        output = self.classify(weights, images).output.at(self.sensitivities())
        return jnp.asarray(output.flagged, jnp.float32)

    told_findings = program(flags)

    def sensitivities(self, value: float | str | None = None) -> Float[np.ndarray, " findings"]:
        """Returns each finding's sensitivity, by default from `decode.sensitivity`."""
        value = self.config.decode.sensitivity if value is None else value
        given = for_each_finding("decode.sensitivity", value, self.finding_names)
        return np.array([given.get(name, 0.5) for name in self.finding_names], np.float32)

    @functools.cached_property
    def generator(self) -> Generator:
        decode = self.config.decode
        return self.generator_class(
            model=self.captioner,
            beam_size=decode.beam_size,
            length_penalty=decode.length_penalty,
            rules=Rules(
                max_length=self.tokenizer.max_tokens,
                min_length=decode.min_length,
                no_repeat_ngram=decode.no_repeat_ngram,
            ),
            guidance=decode.guidance,
            protocol=self.tokenizer,
            vocabulary=self.pieces,
            finding_names=self.finding_names,
            options=pick(self.generator_class.OPTIONS, decode),
        )

    @functools.cached_property
    def writers(self) -> dict[str, Writer]:
        """Returns the writers by their `decode.style`. The decoder's comes first."""
        writers: dict[str, Writer] = {}
        if self.has_decoder and self.config.decode.samples and self.generator_class is Generator:
            options, stock = pick(ConsensusOptions, self.config.decode), self.wording or {}
            writers["benchmark"] = Consensus(
                self.generator,
                options,
                stock.get("benchmark", {}),
                self.has_classifier,
                headed=self.config.data.section == "both",
            )
        elif self.has_decoder:
            writers["benchmark"] = Likeliest(self.generator, self.has_classifier)
        if self.is_careful:
            writers["careful"] = Careful(self.finding_names)
        return writers

    def check(self) -> None:
        """Refuses, before any work, the settings that these findings and words cannot serve."""
        self.sensitivities()
        if self.config.decode.style not in self.writers:
            raise InputError("decode.style=benchmark needs a decoder, and this model has none")

    def scorer(
        self, studies: Sequence[Study], names: Sequence[str] = (), scores: Sequence[str] = ()
    ) -> Scorer:
        """Returns a scorer of the findings that the run's own data has, or of those named."""
        return Scorer(
            [study.report for study in studies],
            [study.labels for study in studies],
            self.protocol,
            self.own_vocabulary or self.vocabulary,
            names or [name for name in self.finding_names if name not in self.borrowed_findings],
            patients=[study.patient for study in studies],
            labeler=self.labeler,
            scores=scores,
            section=self.config.data.section,
        )
