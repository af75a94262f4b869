"""Where an image comes from: a file, or memory."""

import dataclasses
import io
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeAlias

import numpy as np
from PIL import Image

from cxr_jax.base.errors import InputError

if TYPE_CHECKING:
    from pydicom import Dataset

MAX_BYTES = 2**30

Content: TypeAlias = "bytes | np.ndarray | Image.Image | Dataset"


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class InMemory:
    """An image that is not on disk, such as an upload, with a name for messages."""

    name: str
    content: Content = dataclasses.field(repr=False)

    def __str__(self) -> str:
        return self.name


Named: TypeAlias = str | os.PathLike[str] | InMemory
Source: TypeAlias = "Named | Content"


def is_source(thing: object) -> bool:
    """Whether it is one image, and not a list of them or something else."""
    return isinstance(thing, str | os.PathLike | InMemory) or _kind(thing) is not None


def named(source: Source) -> Named:
    """A path, or `InMemory` with a file's bytes or a picture. Either can stand in a message."""
    if isinstance(source, str | os.PathLike):
        return source
    content = source.content if isinstance(source, InMemory) else source
    kind = _kind(content)
    if kind is None:
        raise InputError(
            "an image must be a path, bytes, an array, a PIL image or a pydicom dataset, "
            f"not {type(content).__name__}"
        )
    name = source.name if isinstance(source, InMemory) else kind
    if kind == "DICOM dataset":
        from cxr_jax.data.xray.dicom_file import to_bytes

        content = to_bytes(name, content)  # type: ignore[arg-type]
    return InMemory(name=name, content=content)


def _kind(content: object) -> str | None:
    pydicom = sys.modules.get("pydicom")  # nobody has a dataset before it is imported
    if isinstance(content, bytes | bytearray | memoryview):
        return "bytes"
    if isinstance(content, Image.Image):
        return "PIL image"
    if isinstance(content, getattr(pydicom, "Dataset", ())):
        return "DICOM dataset"
    if isinstance(content, np.ndarray):
        return "array" if content.dtype.kind in "buif" else None  # not an array of paths
    return "array" if hasattr(content, "__dlpack__") else None  # of JAX or PyTorch


def is_decoded(source: Named) -> bool:
    """Whether it is an array or a PIL image, and so has no file to open."""
    return isinstance(source, InMemory) and _kind(source.content) != "bytes"


def short_name(source: Named) -> str:
    """For a study's warnings, which do not show folders."""
    return as_text(source.name if isinstance(source, InMemory) else Path(source).name)


def as_text(name: str) -> str:
    """A name from the file system, which Python leaves as bytes where the locale cannot read it."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def open_source(source: Named) -> BinaryIO:
    if isinstance(source, InMemory):
        return io.BytesIO(source.content)  # type: ignore[arg-type]
    path = Path(source)
    try:
        if not (path.is_file() or path.is_dir()) and path.exists():
            return io.BytesIO()  # reading a pipe could wait for ever
        return path.open("rb")
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}") from error


def check_bytes(source: Named) -> None:
    with open_source(source) as file:
        size = file.seek(0, os.SEEK_END)
    if not size:
        raise InputError(f"{source}: the file is empty")
    if size > MAX_BYTES:
        raise InputError(f"{source}: too large: over the limit of {MAX_BYTES // 2**30} GiB")
