"""A trained model, from X-rays to reports. It needs neither TensorFlow nor the data."""

import io
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cxr_jax.base.errors import InputError
from cxr_jax.base.plugins import load_plugin
from cxr_jax.data.context import NO_CONTEXT, Context
from cxr_jax.data.xray.source import InMemory, Source, is_source
from cxr_jax.data.xray.views import MAX_VIEWS
from cxr_jax.inference.predictor import Predictor
from cxr_jax.reporting.report import Report

__all__ = ["Model", "Report", "load"]

File = str | os.PathLike[str]
Sensitivity = float | str | Mapping[str, float]

_KEYS = ("images", "indication", "prior_images", "prior_report")


class Model:
    """Made by `load`."""

    def __init__(self, folder: Path, overrides: Mapping[str, str]) -> None:
        self._predictor = Predictor(folder, overrides)

    def generate(
        self,
        studies: "Iterable[Iterable[Source] | Source | Mapping[str, Any]]",
        *,
        guards: bool = True,
        sensitivity: Sensitivity | None = None,
    ) -> list[Report]:
        """A report for each study, which is one image, or a list of one or two in any order.

        An image is a file's path or bytes, an array, a PIL image or a pydicom dataset. With
        `guards=False`, each is read as it is, and no report is withheld.

        For a model that takes them, a study may be a mapping of its `images` and any of
        `indication`, `prior_images` and `prior_report`.
        """
        if isinstance(studies, Mapping):
            raise InputError("generate takes a list of studies, as in [{'images': image}]")
        if is_source(studies) or not isinstance(studies, Iterable):
            example = (
                repr(os.fspath(studies)) if isinstance(studies, str | os.PathLike) else "image"
            )
            raise InputError(f"generate takes a list of studies, as in [[{example}]]")
        pairs = [_study(f"studies[{number}]", study) for number, study in enumerate(studies)]
        sources, contexts = [views for views, _ in pairs], [context for _, context in pairs]
        value = None if sensitivity is None else _setting(sensitivity)
        return self._predictor.generate(sources, contexts, guards=guards, sensitivity=value)

    def __repr__(self) -> str:
        return f"Model(system={self._predictor.system!r}, notice={self._predictor.notice!r})"


def load(
    folder: File,
    *,
    encoder_weights: File | None = None,
    model_weights: File | None = None,
    plugin: File | None = None,
    **decode: float | str | Mapping[str, float],
) -> Model:
    """Opens a run folder or an export, which may be on the hub as hf://OWNER/NAME.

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
    return Model(Path(folder), overrides)


def _study(name: str, study: Any) -> tuple[list[Source], Context]:
    if is_source(study) or not isinstance(study, Mapping):
        return _views(name, study), NO_CONTEXT
    if unknown := [key for key in study if key not in _KEYS]:
        raise InputError(f"{name}: has the key {unknown[0]!r}; the keys are {', '.join(_KEYS)}")
    given = {key: value for key, value in study.items() if not _is_missing(value)}
    views, priors = _views(f"{name}['images']", given.pop("images", ())), []
    if "prior_images" in given:
        priors = _views(f"{name}['prior_images']", given.pop("prior_images"))
    for key, text in given.items():
        if not isinstance(text, str):
            raise InputError(f"{name}[{key!r}]: must be text, not {type(text).__name__}")
    try:
        texts = {key: text.strip() for key, text in given.items()}
        return views, Context(prior_images=tuple(priors), **texts)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


def _is_missing(value: Any) -> bool:
    """As None, an empty text or list, or a data frame's NaN says."""
    is_empty = isinstance(value, str | list | tuple) and not value
    return value is None or is_empty or (isinstance(value, float) and math.isnan(value))


def _views(name: str, study: Any) -> list[Source]:
    """An image that is not a file is called by its place in the list."""
    # Arrays, bytes, datasets and open files can be iterated over too, but each is one thing.
    if is_source(study) or isinstance(study, io.IOBase) or not isinstance(study, Iterable):
        images = {name: study}
    else:
        images = {f"{name}[{number}]": image for number, image in enumerate(study)}
    if not 1 <= len(images) <= MAX_VIEWS:
        raise InputError(f"{name} has {len(images)} images; give one or two")
    for place, image in images.items():
        if not is_source(image):
            raise InputError(
                f"{place}: an image must be a path, bytes, an array, a PIL image or a pydicom "
                f"dataset, not {type(image).__name__}"
            )
    return [
        image
        if isinstance(image, str | os.PathLike | InMemory)
        else InMemory(name=place, content=image)
        for place, image in images.items()
    ]


def _setting(value: object) -> str:
    """As the command line gives it."""
    if isinstance(value, Mapping):
        return ",".join(f"{name}={each}" for name, each in value.items())
    return str(value)
