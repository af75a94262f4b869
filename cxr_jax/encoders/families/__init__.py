"""The encoders. Each file of this folder is imported, and registers its own."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import TypeVar

from cxr_jax.base import plugins
from cxr_jax.base.messages import InputError, suggestion
from cxr_jax.encoders.family import Family

FamilyClass = TypeVar("FamilyClass", bound=type[Family])

_FAMILIES: dict[str, type[Family]] = {}


def register(name: str) -> Callable[[FamilyClass], FamilyClass]:
    """Makes a family a value of `encoder.name`."""

    def add(family: FamilyClass) -> FamilyClass:
        family.NAME, _FAMILIES[name] = name, family
        return family

    return add


def families() -> dict[str, type[Family]]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    plugins.load_installed()
    return _FAMILIES


def get_family(name: str) -> type[Family]:
    if name not in families():
        raise InputError(
            f"encoder.name: unknown encoder {name!r}.{suggestion(name, families())} Choose from "
            f"{', '.join(sorted(families()))}, or join several with +. {plugins.ADVICE}"
        )
    return families()[name]
