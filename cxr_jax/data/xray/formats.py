"""Knows an image's format by its content, whatever its name says."""

import functools

from PIL import Image

from cxr_jax.base.errors import InputError
from cxr_jax.data.xray.memory import too_large
from cxr_jax.data.xray.quiet import quiet
from cxr_jax.data.xray.source import Named, open_source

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


def image_format(source: Named) -> str | None:
    """`DICOM`, or Pillow's name for the format. None if it is no image."""
    with open_source(source) as file, quiet():
        try:
            head = file.read(132)
        except OSError as error:
            raise InputError(f"{source}: {error.strerror}") from error
        if head[128:] == b"DICM":  # first, since the 128 bytes before it may pose as a TIFF
            return "DICOM"
        for kind, starts in _SIGNATURES.items():
            if head.startswith(starts):
                return kind
        try:
            return Image.open(file, formats=_pillow_formats()).format
        except Image.DecompressionBombError as error:
            raise too_large(source) from error
        except Exception:  # any file may begin as a bitmap does, and then fail in any way
            return None


@functools.cache
def _pillow_formats() -> list[str]:
    Image.init()
    return [kind for kind in Image.ID if kind not in _NOT_DECODED]
