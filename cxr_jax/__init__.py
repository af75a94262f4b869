"""Chest X-ray report generation. Research software, not a medical device.

The public API is `load`, `read_xray`, `Report` and `InputError`. Submodules are internal.
"""

from typing import TYPE_CHECKING, Any

from cxr_jax.base.errors import InputError

if TYPE_CHECKING:
    from cxr_jax.data.xray.reader import read_xray
    from cxr_jax.inference.api import load
    from cxr_jax.reporting.report import Report

__version__ = "0.4.0"
__all__ = ["InputError", "Report", "load", "read_xray"]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `--help` and `score` do not pay for JAX."""
    if name == "load":
        from cxr_jax.inference.api import load

        return load
    if name == "read_xray":
        from cxr_jax.data.xray.reader import read_xray

        return read_xray
    if name == "Report":
        from cxr_jax.reporting.report import Report

        return Report
    raise AttributeError(f"module 'cxr_jax' has no attribute {name!r}")
