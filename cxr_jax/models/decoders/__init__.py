"""The registry of systems. Each file of this folder is imported, and registers its own."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from cxr_jax.base import plugins
from cxr_jax.base.messages import InputError, suggestion
from cxr_jax.models.decoder import Decoder

DEFAULT_SYSTEM = "lstm_attention"

Settings = Mapping[str, Any]  # config values by dotted key
DecoderClass = TypeVar("DecoderClass", bound=type[Decoder])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """A system by name: its decoder, and where it departs from the default config."""

    decoder: type[Decoder]
    generator: type | None = None  # a subclass of `Generator`, to write reports in its own way
    settings: Settings = dataclasses.field(default_factory=dict)  # as published
    reduced: Settings = dataclasses.field(default_factory=dict)  # then, to fit a CPU
    demo: Settings = dataclasses.field(default_factory=dict)  # then, for configs/demo.py


_SYSTEMS: dict[str, Recipe] = {}


def register(name: str, **settings: Any) -> Callable[[DecoderClass], DecoderClass]:
    """Makes a decoder a SYSTEM of every config. The keywords are the fields of `Recipe`."""

    def add(decoder: DecoderClass) -> DecoderClass:
        _SYSTEMS[name] = Recipe(decoder=decoder, **settings)
        return decoder

    return add


def systems() -> dict[str, Recipe]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f".{module.name}", __name__)
    plugins.load_installed()
    return _SYSTEMS


def get_system(name: str) -> Recipe:
    if name not in systems():
        raise InputError(
            f"unknown system {name!r}.{suggestion(name, systems())} "
            f"Choose from {', '.join(sorted(systems()))}. {plugins.ADVICE}"
        )
    return systems()[name]
