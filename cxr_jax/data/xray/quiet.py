"""Silences two libraries while a file is read, and leaves the warning filters as they were."""

import contextlib
import re
import warnings
from collections.abc import Iterator

from PIL import Image

_IGNORED = (
    ("ignore", None, Warning, re.compile("pydicom"), 0),  # they quote headers, which name patients
    ("ignore", None, Image.DecompressionBombWarning, None, 0),  # our limit is lower
)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Each reader adds and removes its own entries: `catch_warnings` is not safe in threads."""
    filters: list = warnings.filters  # type: ignore[assignment]
    filters[:0] = _IGNORED
    try:
        yield
    finally:
        for entry in _IGNORED:
            with contextlib.suppress(ValueError):  # someone has reset the filters meanwhile
                filters.remove(entry)
