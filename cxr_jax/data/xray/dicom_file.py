"""Opens a DICOM file. Import it late, since pydicom takes a while to load.

Headers name patients, so no message quotes one, nor an error of pydicom's that might.
"""

import contextlib
import logging
import math
import sys
from collections.abc import Iterator

from cxr_jax.base.messages import InputError
from cxr_jax.data.xray.source import Named, damaged, open_source, quiet

# pydicom imports GDCM, which takes any folder named `dl` or `DLFCN` for a Python 2 module.
_hidden = {name: sys.modules.get(name) for name in ("dl", "DLFCN")}
sys.modules.update(dict.fromkeys(_hidden))  # type: ignore[arg-type]
try:
    from pydicom import Dataset, dcmread, pixels, uid
finally:
    for _name, _module in _hidden.items():
        del sys.modules[_name]
        sys.modules.update({_name: _module} if _module else {})

__all__ = ["Dataset", "number", "numbers", "open_dicom", "pixels", "uid"]

logging.getLogger("pydicom").propagate = False


@contextlib.contextmanager
def open_dicom(source: Named, *, header_only: bool = False) -> Iterator[Dataset]:
    """Yields the file's dataset. pydicom parses lazily, so any error in the block means damage."""
    try:
        with open_source(source) as file, quiet():
            yield dcmread(file, force=True, stop_before_pixels=header_only)
    except (InputError, MemoryError):
        raise
    except Exception:
        raise damaged(source, "DICOM") from None


def numbers(dataset: Dataset, *keywords: str) -> list[float]:
    """Returns all the values of these tags. Some writers use a decimal comma."""
    elements = [dataset[keyword] for keyword in keywords if keyword in dataset]
    values = [v for e in elements if e.VM for v in (e.value if e.VM > 1 else [e.value])]
    return [float(v.replace(",", ".") if isinstance(v, str) else v) for v in values]


def number(dataset: Dataset, keyword: str) -> float | None:
    """Returns a tag's first value, which is the one that viewers open with, if it is a number."""
    try:
        first = numbers(dataset, keyword)[0]
    except (IndexError, TypeError, ValueError):
        return None
    return first if math.isfinite(first) else None
