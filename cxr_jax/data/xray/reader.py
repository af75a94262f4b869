"""The one X-ray reader, for training and prediction alike."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from cxr_jax.base import console
from cxr_jax.base.errors import InputError
from cxr_jax.data.xray.formats import image_format
from cxr_jax.data.xray.header import Header
from cxr_jax.data.xray.levels import Grey
from cxr_jax.data.xray.memory import room_for
from cxr_jax.data.xray.pictures import Admit, read_decoded, read_picture
from cxr_jax.data.xray.source import InMemory, Named, Source, check_bytes, is_decoded, named

_Result = TypeVar("_Result")


@dataclasses.dataclass(frozen=True, eq=False)
class Xray:
    source: Named
    image: Grey
    header: Header
    notes: tuple[str, ...]  # clauses on how it was read, such as that it was mirrored

    def warn(self) -> None:
        """Prints the notes and the header's doubts, where there is no report to add them to."""
        for clause in (*self.notes, *(f"its header says that {d}" for d in self.header.doubts)):
            _warn_once(f"{self.source}: {clause}")


def read_xray(path: Source) -> Grey:
    """An X-ray as float32 in [0, 1], upright, with bone bright.

    It takes a DICOM file or a picture such as a PNG, as a path or as bytes, and also an array, a
    PIL image or a pydicom dataset. It raises InputError, which names the file and the cause, if
    the image cannot be read whole.
    """

    def whole(xray: Xray) -> Grey:
        xray.warn()
        return np.ascontiguousarray(xray.image)

    return use_xray(path, whole)


def use_xray(source: Source, use: Callable[[Xray], _Result]) -> _Result:
    """What `use` makes of an image. Meanwhile, other threads wait if theirs would not fit too."""
    file = named(source)
    with contextlib.ExitStack() as held:
        try:
            return use(_read(file, lambda *size: held.enter_context(room_for(file, *size))))
        except MemoryError:
            raise InputError(f"{file}: there is not enough memory to read it") from None


def _read(source: Named, admit: Admit) -> Xray:
    if isinstance(source, InMemory) and is_decoded(source):
        return Xray(source, read_decoded(source, admit), Header(), ())
    check_bytes(source)
    kind = image_format(source)
    if kind is None:
        raise InputError(
            f"{source}: not a PNG, JPEG, TIFF or DICOM image, "
            "nor a whole one of another known format"
        )
    notes: list[str] = []
    if kind == "DICOM":
        from cxr_jax.data.xray.dicom import read_dicom  # pydicom takes a while to import

        image, header = read_dicom(source, admit, notes.append)
    else:
        image, header = read_picture(source, kind, admit, notes.append), Header()
    return Xray(source, image, header, tuple(notes))


@functools.lru_cache(maxsize=4096)
def _warn_once(message: str) -> None:
    console.warn(message)
