"""Takes X-rays to reports in three steps, for `load`, `predict` and `serve`: read, encode, write.

A study's report never depends on which studies come with it. Sums round differently in batches of
different shapes, so the encoder takes one image at a time, and all that follows one study.
"""

import dataclasses
import functools
import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Float

from cxr_jax import __version__
from cxr_jax.base.compilation import use_compilation_cache
from cxr_jax.base.cores import ahead
from cxr_jax.base.devices import without_tf32
from cxr_jax.base.messages import InputError, warn
from cxr_jax.base.storage import file_sha256, fingerprint
from cxr_jax.data.context import NO_CONTEXT, Context
from cxr_jax.data.read_study import ReadStudy, add_context, read_study
from cxr_jax.data.study import MAX_VIEWS
from cxr_jax.data.xray.source import Source
from cxr_jax.encoders.images import Images
from cxr_jax.encoders.trunk import image_trunk
from cxr_jax.models.backbone import Description
from cxr_jax.reporting.report import Report, blind_caveat, notice_for
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.hub import local_folder
from cxr_jax.store.model_file import read_model
from cxr_jax.system import System

WITHHELD = "No report was written."
_CONTEXT_WORDS = {"indication": "indication", "prior": "prior study"}

Item = TypeVar("Item")


class EncodedStudy(NamedTuple):
    """Holds a study that has been read, with the frozen encoder's features of its views."""

    read: ReadStudy
    images: Images | None  # a batch of this study alone; None if it is withheld
    prior: Images | None = None


class Predictor:
    """Holds an opened model. `read`, `encode` and `write` each take a study one step on."""

    def __init__(self, folder: str | os.PathLike[str], overrides: Mapping[str, str]) -> None:
        use_compilation_cache()
        self._run = run = RunFolder(local_folder(folder))
        experiment = run.experiment(overrides, ("decode.", "encoder.weights", "model.weights"))
        decodes = experiment.config.decode.style != "careful"
        run.check_pretrained(experiment, decodes)
        self._system = System(experiment, read_model(run.model_file, experiment, decodes))
        self._guards = run.guards()
        self._trunks = [image_trunk(part, experiment.dtype) for part in experiment.encoder.parts]
        has_classifier = experiment.has_classifier
        self.config = experiment.config
        self.system: str = self.config.system
        self.context: tuple[str, ...] = experiment.context if decodes else ()  # that it takes
        self._said: set[str] = set()
        self.finding_names = experiment.finding_names
        self.classified = self.finding_names if has_classifier else ()  # those with a probability
        self.sensitivity = self.config.decode.sensitivity if has_classifier else None
        self.synthetic = experiment.dataset.synthetic
        caveat = blind_caveat(run.beat_blind_controls(), has_classifier)
        self.notice = notice_for(self.synthetic, caveat)

    @functools.cached_property
    def identity(self) -> str:
        """Returns a key of the model, the settings and the release, which decide what it writes."""
        decode = {key: value for key, value in self.config.decode.items() if key != "batch_size"}
        model = [file_sha256(file) for file in sorted(self._run.path.glob("*.safetensors"))]
        return fingerprint(model, decode, self.notice, __version__)

    def unused(self, contexts: Iterable[Context]) -> str:
        """Returns a sentence on what the model does not take of these, if there is anything."""
        given = {kind for context in contexts for kind in context.kinds}.difference(self.context)
        words = " and no ".join(words for kind, words in _CONTEXT_WORDS.items() if kind in given)
        who = "The careful style" if self.config.decode.style == "careful" else "This model"
        return words and f"{who} takes no {words}, so what was given was not used."

    def warn_of_unused(self, contexts: Iterable[Context]) -> None:
        if (sentence := self.unused(contexts)) and sentence not in self._said:
            self._said.add(sentence)
            warn(sentence)

    def read(
        self,
        sources: Sequence[Source],
        context: Context = NO_CONTEXT,
        *,
        guards: bool = True,
        previews: bool = False,
        strict: bool = True,
    ) -> ReadStudy:
        """Reads a study and its prior, past the guards. Without `strict`, one image will do."""
        preparation = self._system.experiment.preparation

        def read(sources: Sequence[Source], previews: bool = False) -> ReadStudy:
            return read_study(
                sources, preparation, self._guards, previews=previews, act=guards, strict=strict
            )

        return add_context(read(sources, previews), context.only(self.context), read, strict)

    def encode(self, study: ReadStudy) -> EncodedStudy:
        """Runs the frozen encoder on each view, unless the study is withheld."""
        prior = self._features(study.prior) if study.prior else None
        return EncodedStudy(study, self._features(study), prior)

    def _features(self, study: ReadStudy) -> Images | None:
        if study.status == "withheld":
            return None
        slots, count, features = np.arange(MAX_VIEWS)[None], len(study.views), []
        for trunk in self._trunks:
            views = [trunk(view.pixels) for view in study.views]
            features.append({k: np.stack([x[k] for x in views])[slots % count] for k in views[0]})
        return Images(tuple(features), slots < count)

    def encode_each(
        self, items: Sequence[Item], read: Callable[[Item], ReadStudy]
    ) -> Generator[EncodedStudy | InputError, None, None]:
        """Yields each item's study or its error, while the next few are read and encoded."""
        return ahead(lambda item: self.encode(read(item)), items)

    def cells(self, images: Images) -> Float[np.ndarray, "views rows columns channels"]:
        """Returns the whole encoder's grid for each view of a study, tuned blocks included."""
        regions = np.asarray(self._describe(images).regions[0])
        side = round((len(regions) / MAX_VIEWS) ** 0.5)
        return regions.reshape(MAX_VIEWS, side, side, -1)[: images.views.sum()]

    @functools.cached_property
    def _describe(self) -> Callable[[Images], Description]:
        run = jax.jit(without_tf32(self._system.experiment.backbone.run), static_argnums=1)
        return functools.partial(run, jax.device_put(self._system.weights.variables), "describe")

    def write(
        self, study: EncodedStudy, sensitivity: float | str | None = None, maps: bool = True
    ) -> Report:
        """Classifies a study and writes its report. `maps` adds the evidence and the attention."""
        read = study.read
        report = functools.partial(
            Report,
            images=tuple(view.pixels for view in read.views),
            previews=tuple(view.preview for view in read.views if view.preview is not view.pixels),
            files=tuple(view.name for view in read.views),
            status=read.status,
            warnings=read.warnings,
            notice=self.notice,
        )
        if study.images is None:
            text = f"{WITHHELD} {read.cause}"
            return report(text=text, words=(), findings=(), style=self.config.decode.style)
        images, experiment = study.images, self._system.experiment
        if self.context:
            indication, prior = read.context.texts(self.config.data.section)
            images = experiment.with_context(images, [indication], [prior], study.prior)
        [(prediction, attention, evidence, located)] = self._system.explain(
            images, sensitivity, maps
        )
        text = "\n".join([*read.remarks, prediction.text])
        return report(
            **vars(dataclasses.replace(prediction, text=text)),
            attention=attention,
            evidence=evidence,
            located=located,
        )
