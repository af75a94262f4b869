"""Chest X-ray report generation. Research software, not a medical device.

The public API is `load`, `train`, `score`, `read_xray`, `Report` and `InputError`.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from cxr_jax.base.messages import InputError

if TYPE_CHECKING:
    from cxr_jax.commands.score import score
    from cxr_jax.commands.train import train
    from cxr_jax.data.xray.reader import read_xray
    from cxr_jax.inference.api import load
    from cxr_jax.reporting.report import Report

__version__ = "0.4.0"
__all__ = ["InputError", "Report", "load", "read_xray", "score", "train"]

_MODULES = {
    "Report": "reporting.report",
    "load": "inference.api",
    "read_xray": "data.xray.reader",
    "score": "commands.score",
    "train": "commands.train",
}

# JAX would take three quarters of a GPU at once, and leave too little for a score, a labeler or an
# encoder in PyTorch. It reads this only as it starts, which is before any of those is known.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def __getattr__(name: str) -> Any:
    """Imports a public name on first use, so that `--help` and `score` do not wait for JAX."""
    if name not in _MODULES:
        raise AttributeError(f"module 'cxr_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"cxr_jax.{_MODULES[name]}"), name)
