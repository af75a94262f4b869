"""Declares a config key with its default, meaning and bounds, and checks a value against them."""

import ast
import contextlib
import dataclasses
import math
from collections.abc import Collection
from typing import Any, NamedTuple

from absl import flags

from cxr_jax.base.messages import InputError

LARGEST = 2**63 - 1  # that fits one of JAX's integers
_PARSERS = {bool: flags.BooleanParser(), int: flags.IntegerParser(), float: flags.FloatParser()}


@dataclasses.dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`. An open end is itself left out."""

    low: float
    high: float = LARGEST
    open_low: bool = False
    open_high: bool = False

    def __contains__(self, value: float) -> bool:
        above = value > self.low if self.open_low else value >= self.low
        return above and (value < self.high if self.open_high else value <= self.high)

    def __str__(self) -> str:
        if self.high < LARGEST:
            return f"{self.low} to {'below ' * self.open_high}{self.high:,}"
        return f"above {self.low}" if self.open_low else f"at least {self.low}"


FROM_0, FROM_1, ABOVE_0 = Range(0), Range(1), Range(0, open_low=True)
SHARE = Range(0, 1, open_high=True)


class Key(NamedTuple):
    """A config key. `allowed` is a range, or the choices there are besides the default."""

    default: Any
    meaning: str = ""
    allowed: Range | tuple[Any, ...] | None = None

    @property
    def bounds(self) -> str:
        """What is allowed, in words. It is empty where that is all but negative numbers."""
        if isinstance(self.allowed, tuple):
            choices = dict.fromkeys((self.default, *self.allowed))
            return " or ".join(str(choice) for choice in choices if choice != "")
        return "" if not self.allowed or str(self.allowed) == str(FROM_0) else str(self.allowed)

    def read(self, name: str, value: Any) -> Any:
        """Returns the value in the default's type, once it is known to be allowed."""
        value = _as_type_of(self.default, name, value)
        if self.allowed is None or value == self.default or value in self.allowed:
            return value
        if isinstance(self.allowed, tuple):
            raise InputError(f"{name} is {value!r:.40}; choose {self.bounds}.")
        is_huge = isinstance(value, int | float) and not value <= LARGEST
        raise InputError(
            f"{name} is {value!s:.40}; it must be {self.allowed}"
            f"{f', and at most {LARGEST:,}' * (is_huge and self.allowed.high == LARGEST)}."
        )


def setting(default: Any, meaning: str, allowed: Range | tuple[Any, ...] | None = None) -> Any:
    """Declares a field of a decoder or an encoder with the meaning and the bounds of its key."""
    return dataclasses.field(default=default, metadata={Key: (meaning, allowed)})


def field_keys(part: type, names: Collection[str]) -> dict[str, Key]:
    """Returns the keys of a dataclass's named fields, less those that JSON could not store.

    A subclass that only changes a field's default keeps its meaning and its bounds.
    """
    keys = {}
    for field in (field for field in dataclasses.fields(part) if field.name in names):
        default = field.default_factory() if callable(field.default_factory) else field.default
        if default is dataclasses.MISSING:
            raise InputError(f"{part.__name__}.{field.name} has no default. Give it one.")
        versions = (getattr(x, "__dataclass_fields__", {}).get(field.name) for x in part.__mro__)
        declared = next((x.metadata[Key] for x in versions if x and Key in x.metadata), ())
        if _is_plain(default):
            keys[field.name] = Key(_with_tuples(default), *declared)
    return keys


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)


def _with_tuples(value: Any) -> Any:
    """JSON stores a tuple as a list, and a jitted module needs fields that can be hashed."""
    return tuple(map(_with_tuples, value)) if isinstance(value, tuple | list) else value


def _as_type_of(default: Any, name: str, value: Any) -> Any:
    """Converts text from the command line, or a value from Python or from JSON."""
    kind, given = type(default), value
    if isinstance(value, str) and kind in _PARSERS:
        with contextlib.suppress(ValueError):
            value = _PARSERS[kind].parse(value)  # type: ignore[attr-defined]
    elif isinstance(value, str) and kind is not str:
        value = _literal(value)
        if kind is tuple and isinstance(value, str):  # words, as in relu,tanh
            value = [word.strip() for word in value.strip("()[] ").split(",") if word.strip()]
        elif kind is tuple and not isinstance(value, tuple | list):
            value = [value]
    value = float(value) if kind is float and type(value) is int else _with_tuples(value)
    if not _is_plain(value) or not (default is None or isinstance(value, kind)):
        raise InputError(f"{name}: {given!r:.60} is not of type {kind.__name__}.")
    if isinstance(value, float) and math.isnan(value):
        raise InputError(f"{name} is nan; it must be a number.")
    if kind is tuple and len(set(map(type, default))) == 1:
        return tuple(_as_type_of(default[0], name, item) for item in value)
    return value


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
