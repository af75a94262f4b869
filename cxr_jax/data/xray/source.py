"""Opens an image's source, which is a file or something in memory, and tells its format."""

import contextlib
import copy
import dataclasses
import io
import os
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeAlias

import numpy as np
from PIL import Image

from cxr_jax.base.messages import InputError

if TYPE_CHECKING:
    from pydicom import Dataset

MAX_BYTES = 2**30
MAX_PIXELS = 80_000_000  # the largest detectors give about 20 million

# These are known even when they are cut short.
_SIGNATURES = {
    "PNG": (b"\x89PNG",),
    "JPEG": (b"\xff\xd8\xff",),
    "TIFF": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "JPEG2000": (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"),
    "DICOM": (b"\x02\0\0\0UL", b"\x02\0\x01\0OB", *(b"\x08\0%c\0" % n for n in (0, 5, 8, 0x16))),
}
# Pillow only recognises these, or hands them to another program, or they are films.
_NOT_DECODED = {"BUFR", "EPS", "FLI", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
# pydicom's warnings quote headers, which name patients. Pillow's say what our errors say.
_IGNORED = ("ignore", None, Warning, re.compile("pydicom|PIL"), 0)

Content: TypeAlias = "bytes | np.ndarray | Image.Image | Dataset"


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class InMemory:
    """Holds an image that is not on disk, such as an upload, with a name for messages."""

    name: str
    content: Content = dataclasses.field(repr=False)

    def __str__(self) -> str:
        return self.name


Named: TypeAlias = str | os.PathLike[str] | InMemory
Source: TypeAlias = "Named | Content"


def is_source(thing: object) -> bool:
    """Says whether this is one image, and not a list of them or something else."""
    return isinstance(thing, str | os.PathLike | InMemory) or _kind(thing) is not None


def named(source: Source, name: str = "") -> Named:
    """Returns a path, or an `InMemory` with a picture or a file's bytes."""
    if isinstance(source, str | os.PathLike):
        return source
    name, content = (
        (source.name, source.content) if isinstance(source, InMemory) else (name, source)
    )
    kind = _kind(content)
    if kind is None:
        raise InputError(
            f"{name or 'image'}: an image must be a path, bytes, an array, a PIL image or a "
            f"pydicom dataset, not {type(content).__name__}."
        )
    if kind == "DICOM dataset":
        content = _dicom_bytes(name or kind, content)  # type: ignore[arg-type]
    return InMemory(name=name or kind, content=content)


def _dicom_bytes(name: str, dataset: "Dataset") -> bytes:
    """Writes a copy of a dataset as a file, so that it is read exactly as its file would be."""
    pydicom = sys.modules["pydicom"]
    try:
        with quiet():
            dataset = copy.deepcopy(dataset)
            dataset.ensure_file_meta()
            if not dataset.file_meta.get("TransferSyntaxUID"):  # DICOM's default is meant
                dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
            dataset.preamble = bytes(128)
            pydicom.dcmwrite(file := io.BytesIO(), dataset)
    except Exception:
        raise damaged(name, "DICOM") from None
    return file.getvalue()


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
    """Says whether this is an array or a PIL image, and so has no file to open."""
    return isinstance(source, InMemory) and _kind(source.content) != "bytes"


def short_name(source: Named) -> str:
    """Returns the name without its folders, for a study's warnings."""
    return as_text(source.name if isinstance(source, InMemory) else Path(source).name)


def as_text(name: str) -> str:
    """Escapes the bytes of a file's name that the locale could not decode."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def open_source(source: Named) -> BinaryIO:
    """Opens a file, or the bytes of one, for reading."""
    if isinstance(source, InMemory):
        return io.BytesIO(source.content)  # type: ignore[arg-type]
    path = Path(source)
    try:
        if not (path.is_file() or path.is_dir()) and path.exists():
            return io.BytesIO()  # reading a pipe could wait for ever
        return path.open("rb")
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}.") from error


def check_bytes(source: Named) -> None:
    """Refuses a file that is empty or too large."""
    with open_source(source) as file:
        size = file.seek(0, os.SEEK_END)
    if not size:
        raise InputError(f"{source}: the file is empty. Copy it again.")
    if size > MAX_BYTES:
        raise InputError(f"{source}: the file is too large, at over 1 GiB. Export it smaller.")


def too_large(source: object) -> InputError:
    cause = f"the image is too large, at over {MAX_PIXELS:,} pixels"
    return InputError(f"{source}: {cause}. Export it smaller.")


def damaged(source: object, kind: str) -> InputError:
    return InputError(f"{source}: the {kind} is cut short or damaged. Copy or export it again.")


def image_format(source: Named) -> str | None:
    """Returns `DICOM`, Pillow's name for the format, or None, by the file's content alone."""
    with open_source(source) as file, quiet():
        try:
            head = file.read(132)
        except OSError as error:
            raise InputError(f"{source}: {error.strerror}.") from error
        if head[128:] == b"DICM":  # first, since the 128 bytes before it may pose as a TIFF
            return "DICOM"
        for kind, starts in _SIGNATURES.items():
            if head.startswith(starts):
                return kind
        try:
            Image.init()
            return Image.open(file, formats=[x for x in Image.ID if x not in _NOT_DECODED]).format
        except Image.DecompressionBombError as error:
            raise too_large(source) from error
        except Exception:  # any file may begin as a bitmap does, and then fail in any way
            return None


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Silences two libraries' warnings. Unlike `catch_warnings`, it is safe in threads."""
    filters: list = warnings.filters  # type: ignore[assignment]
    filters.insert(0, _IGNORED)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # someone has reset the filters meanwhile
            filters.remove(_IGNORED)
