"""Reads an X-ray of any format, for training and prediction alike."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image

from cxr_jax.base.messages import InputError, warn
from cxr_jax.data.xray.header import Header
from cxr_jax.data.xray.layout import SIDE, Picture, has_heart_on_usual_side
from cxr_jax.data.xray.levels import Grey, sample, standardize_contrast
from cxr_jax.data.xray.pictures import Note, Reserve, read_decoded, read_picture
from cxr_jax.data.xray.source import (
    MAX_PIXELS,
    InMemory,
    Named,
    Source,
    check_bytes,
    image_format,
    is_decoded,
    named,
    too_large,
)

_room_changed = threading.Condition()
_free_pixels = MAX_PIXELS


@dataclasses.dataclass(frozen=True, eq=False)
class Xray:
    """Holds a decoded image at its full size, upright as far as its file can tell."""

    source: Named
    image: Grey
    header: Header
    notes: tuple[str, ...]  # clauses on how it was read, such as that it was mirrored

    def warn(self) -> None:
        """Prints the notes and the header's doubts, where there is no report to add them to."""
        for clause in (*self.notes, *(f"its header says that {d}" for d in self.header.doubts)):
            _warn_once(f"{self.source}: {clause}")


def read_xray(path: Source) -> Grey:
    """Reads an X-ray as float32 in [0, 1], upright, with bone bright.

    It takes a DICOM file or a picture such as a PNG, as a path or as bytes, and also an array, a
    PIL image or a pydicom dataset. It raises InputError, which names the file and the cause, if
    the image cannot be read whole.
    """
    with open_xray(path) as xray:
        xray.warn()
        return np.ascontiguousarray(xray.image)


@contextlib.contextmanager
def open_xray(
    source: Source, faces_the_usual_way: Callable[[Picture], bool] = has_heart_on_usual_side
) -> Iterator[Xray]:
    """Yields an X-ray. Meanwhile, other threads wait if theirs would not fit in memory too.

    A header that asks for mirroring is often wrong, so `faces_the_usual_way` can overrule it.
    """
    file, notes = named(source), list[str]()
    with contextlib.ExitStack() as held:
        try:
            image, header = _decode(
                file, lambda *size: held.enter_context(_room_for(file, *size)), notes.append
            )
            image = np.rot90(image, header.turns)
            said = "its header says that left and right are swapped"
            if header.mirrored and faces_the_usual_way(_glimpse(image)):
                notes.append(f"{said}, but it does not look so and was not mirrored")
            elif header.mirrored:
                notes.append(f"it was mirrored, since {said}")
                image = image[:, ::-1]
            yield Xray(file, image, header, tuple(notes))
        except MemoryError:
            raise InputError(f"{file}: there is not enough memory to read it.") from None


def _decode(source: Named, reserve: Reserve, note: Note) -> tuple[Grey, Header]:
    if isinstance(source, InMemory) and is_decoded(source):
        return read_decoded(source, reserve), Header()
    check_bytes(source)
    kind = image_format(source)
    if kind is None:
        cause = "it is not a PNG, JPEG, TIFF or DICOM image, nor a whole one of another format"
        raise InputError(f"{source}: {cause}. Export it as one of those.")
    if kind == "DICOM":
        from cxr_jax.data.xray.dicom import read_dicom  # pydicom takes a while to import

        return read_dicom(source, reserve, note)
    return read_picture(source, kind, reserve, note), Header()


def _glimpse(image: Grey) -> Picture:
    small = Image.fromarray(sample(image).astype(np.float32)).resize((SIDE, SIDE))
    return np.rint(standardize_contrast(np.asarray(small)) * 255).astype(np.uint8)


@contextlib.contextmanager
def _room_for(source: object, width: int, height: int) -> Iterator[None]:
    """Waits until this image and those that other threads hold are within `MAX_PIXELS` in all."""
    global _free_pixels
    pixels = width * height
    if pixels > MAX_PIXELS:
        raise too_large(source)
    with _room_changed:
        _room_changed.wait_for(lambda: _free_pixels >= pixels)
        _free_pixels -= pixels
    try:
        yield
    finally:
        with _room_changed:
            _free_pixels += pixels
            _room_changed.notify_all()


@functools.lru_cache(maxsize=4096)
def _warn_once(message: str) -> None:
    warn(message)
