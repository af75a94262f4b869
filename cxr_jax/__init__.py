"""Chest X-ray report generation. Research software, not a medical device.

The public API is `load`, `read_xray` and `InputError`. Submodules are internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cxr_jax.errors import InputError

if TYPE_CHECKING:
    from cxr_jax.data.xray import read_xray
    from cxr_jax.inference import load

__version__ = "0.1.0"
__all__ = ["InputError", "load", "read_xray"]

# Imported on first use, so that `--help` and `score` do not pay for JAX.
_LAZY = {"load": "cxr_jax.inference", "read_xray": "cxr_jax.data.xray"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'cxr_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
