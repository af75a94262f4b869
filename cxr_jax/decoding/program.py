"""Turns a method into a jitted program over this host's devices."""

import functools
from collections.abc import Callable
from typing import Any

from jaxtyping import PyTree

from cxr_jax.base import devices


def program(method: Callable[..., PyTree]) -> Any:
    """Makes `method(self, weights, *batch)` a jitted function of NumPy rows, to NumPy rows."""

    def bind(self: Any) -> Callable[..., PyTree]:
        def rows(weights: PyTree, batch: tuple[PyTree, ...]) -> PyTree:
            return method(self, weights, *batch)

        jitted = devices.local_devices().split_rows(functools.wraps(method)(rows))
        return lambda weights, *batch: jitted(weights, batch)

    return functools.cached_property(bind)
