"""Opens a trained model from Python. It needs neither TensorFlow nor the training data."""

import io
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float

from cxr_jax.base.messages import InputError, warn
from cxr_jax.base.plugins import load_plugin
from cxr_jax.data.context import NO_CONTEXT, Context
from cxr_jax.data.study import MAX_VIEWS
from cxr_jax.data.xray.source import Source, is_source, named
from cxr_jax.inference.predictor import EncodedStudy, Predictor
from cxr_jax.reporting.report import Report
from cxr_jax.store.hub import BUILTIN

__all__ = ["Model", "Report", "load"]

File = str | os.PathLike[str]
Sensitivity = float | str | Mapping[str, float]
Studies: TypeAlias = "Iterable[Iterable[Source] | Source | Mapping[str, Any]]"

_Study = tuple[list[Source], Context]
_KEYS = ("images", "indication", "prior_images", "prior_report")


class Model:
    """Writes reports for X-rays, and gives their features. `load` makes one."""

    def __init__(self, folder: File, overrides: Mapping[str, str]) -> None:
        self._predictor = Predictor(folder, overrides)

    def generate(
        self, studies: Studies, *, guards: bool = True, sensitivity: Sensitivity | None = None
    ) -> list[Report]:
        """Returns a report for each study, which is one image, or a list of one or two.

        An image is a file's path or bytes, an array, a PIL image or a pydicom dataset. With
        `guards=False`, each is read as it is, and no report is withheld.

        For a model that takes them, a study may be a mapping of its `images` and any of
        `indication`, `prior_images` and `prior_report`.
        """
        value = None if sensitivity is None else _setting(sensitivity)
        pairs = _studies(studies)
        self._predictor.warn_of_unused(context for _, context in pairs)
        return [self._predictor.write(study, value) for study in self._encode(pairs, guards)]

    def features(
        self, studies: Studies, *, grid: bool = False, guards: bool = True
    ) -> Float[np.ndarray, "studies *cells channels"]:
        """Returns the encoder's features, [studies, channels], as the mean over views and cells.

        With `grid=True` it returns the cells, [studies, views, rows, columns, channels]. Studies
        are given and read as in `generate`. A study that the guards withhold gets NaN, as does the
        second view of a study that has one where others have two.
        """
        pairs = [(views, NO_CONTEXT) for views, _ in _studies(studies)]
        rows: dict[int, np.ndarray] = {}
        for number, study in enumerate(self._encode(pairs, guards)):
            if study.images is None:
                warn(f"studies[{number}] is withheld, so its features are NaN. {study.read.cause}")
            else:
                cells = self._predictor.cells(study.images)
                rows[number] = cells if grid else cells.mean((0, 1, 2))
        if not rows:
            raise InputError("No study was read. If all were withheld, pass guards=False.")
        shape = max(row.shape for row in rows.values())
        features = np.full((len(pairs), *shape), np.nan, np.float32)
        for number, row in rows.items():
            features[number, : len(row)] = row
        return features

    def _encode(self, pairs: Sequence[_Study], guards: bool) -> Iterator[EncodedStudy]:
        predictor = self._predictor
        for study in predictor.encode_each(pairs, lambda x: predictor.read(*x, guards=guards)):
            if isinstance(study, InputError):
                raise study
            yield study

    def __repr__(self) -> str:
        return f"Model(system={self._predictor.system!r}, notice={self._predictor.notice!r})"


def load(
    folder: File = BUILTIN,
    *,
    encoder_weights: File | None = None,
    model_weights: File | None = None,
    plugin: File | None = None,
    **decode: float | str | Mapping[str, float],
) -> Model:
    """Opens the built-in model, a run folder, or an export, which may be hf://OWNER/NAME.

    `encoder_weights` and `model_weights` are where the pretrained encoder and language model are
    now, if they have moved. `plugin` is the module or file that registers its decoder or encoder.
    Other keywords are keys of `config.decode`, as in `beam_size=3`, `sensitivity=0.7` or
    `sensitivity={"effusion": 0.8}`.
    """
    if plugin is not None:
        load_plugin(os.fspath(plugin))
    overrides = {f"decode.{key}": _setting(value) for key, value in decode.items()}
    moved = {"encoder.weights": encoder_weights, "model.weights": model_weights}
    overrides |= {key: os.fspath(place) for key, place in moved.items() if place is not None}
    return Model(folder, overrides)


def _studies(studies: Any) -> list[_Study]:
    if is_source(studies) or isinstance(studies, Mapping) or not isinstance(studies, Iterable):
        raise InputError("Give a list of studies, even for a single one, as in ['scan.dcm'].")
    return [_study(f"studies[{number}]", study) for number, study in enumerate(studies)]


def _study(name: str, study: Any) -> _Study:
    if is_source(study) or not isinstance(study, Mapping):
        return _views(name, study), NO_CONTEXT
    if unknown := [key for key in study if key not in _KEYS]:
        raise InputError(f"{name} has the key {unknown[0]!r}. Use only {', '.join(_KEYS)}.")
    given = {key: value for key, value in study.items() if not _is_missing(value)}
    views, priors = _views(f"{name}['images']", given.pop("images", ())), []
    if "prior_images" in given:
        priors = _views(f"{name}['prior_images']", given.pop("prior_images"))
    for key, text in given.items():
        if not isinstance(text, str):
            raise InputError(f"{name}[{key!r}] must be text, not {type(text).__name__}.")
    try:
        texts = {key: text.strip() for key, text in given.items()}
        return views, Context(prior_images=tuple(priors), **texts)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


def _is_missing(value: Any) -> bool:
    """Says whether a value is None, an empty text or list, or a data frame's NaN."""
    is_empty = isinstance(value, str | list | tuple) and not value
    return value is None or is_empty or (isinstance(value, float) and math.isnan(value))


def _views(name: str, study: Any) -> list[Source]:
    """Returns a study's images. One that is not a file is named by its place in the list."""
    # Arrays, bytes, datasets and open files can be iterated over too, but each is one thing.
    if is_source(study) or isinstance(study, io.IOBase) or not isinstance(study, Iterable):
        images = {name: study}
    else:
        images = {f"{name}[{number}]": image for number, image in enumerate(study)}
    if not 1 <= len(images) <= MAX_VIEWS:
        raise InputError(f"{name} has {len(images)} images. Give one or two.")
    return [named(image, place) for place, image in images.items()]


def _setting(value: object) -> str:
    """Writes a value as the command line gives it."""
    if isinstance(value, Mapping):
        return ",".join(f"{name}={each}" for name, each in value.items())
    return str(value)
