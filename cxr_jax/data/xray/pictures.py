"""Reads arrays, and the formats that Pillow decodes: PNG, JPEG, TIFF, BMP, WebP and so on."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import UInt16
from PIL import ExifTags, Image, ImageFile, ImageOps, TiffImagePlugin

from cxr_jax.base.messages import InputError
from cxr_jax.data.xray.levels import Grey, Values, by_bands, invert, luminance, to_grey
from cxr_jax.data.xray.source import InMemory, Named, damaged, open_source, quiet, too_large

Reserve = Callable[[int, int], None]  # is told an image's width and height before it is decoded
Note = Callable[[str], None]  # is told, in a clause, what was done that the file did not ask for

_ONE_PICTURE = ("JPEG", "PSD")  # their further frames are previews or layers
# Pillow keeps only the high byte of 16-bit colour. Read in the other byte order, it gives the low.
_LOW_BYTE = {"LA;16B": "ARGB"} | {
    f"{mode};16{order}": f"{mode};16{other}"
    for mode in ("RGB", "RGBA")
    for order, other in ("BL", "LB", "NB")
}


def read_picture(source: Named, kind: str, reserve: Reserve, note: Note) -> Grey:
    """Decodes a file of the format that Pillow calls `kind`."""
    with _explained(source, kind), open_source(source) as file:
        with contextlib.closing(Image.open(file, formats=[kind])) as image:
            reserve(*image.size)
            if kind not in _ONE_PICTURE and getattr(image, "is_animated", False):
                note("it has several pages, and only the first is read")
            if kind in ("PNG", "TIFF") and image.tile and _raw_mode(image) in _LOW_BYTE:
                return to_grey(_read_deep_colour(source))
            values, white_is_zero = _values(image), _white_is_zero(image)
        return invert(to_grey(values)) if white_is_zero else to_grey(values)


def read_decoded(source: InMemory, reserve: Reserve) -> Grey:
    """Reads a PIL image or an array as its file would be read, without changing it."""
    if isinstance(image := source.content, Image.Image):
        if not (image.width and image.height):
            raise InputError(f"{source}: the image has no pixels.")
        reserve(*image.size)
        with _explained(source, "image"):
            grey = to_grey(_values(image))
            return invert(grey) if _white_is_zero(image) else grey
    values = _channels_last(source, np.asarray(source.content))
    reserve(values.shape[1], values.shape[0])
    if values.ndim == 3 and values.dtype == np.uint8:
        values = _values(Image.fromarray(values))
    elif values.ndim == 3:
        is_grey = np.array_equal(values[..., 0], values[..., 1])
        values = values[..., 0] if is_grey else luminance(values)
    if not np.isfinite([low := values.min(), high := values.max()]).all():
        raise InputError(f"{source}: some of its pixels are not numbers. Replace each NaN.")
    # Floats in [0, 1] are grey levels already, such as those that `read_xray` returned.
    is_scaled = values.dtype.kind == "f" and 0 <= low <= high <= 1
    return values.astype(np.float32) if is_scaled else to_grey(values)


def _channels_last(source: InMemory, values: np.ndarray) -> np.ndarray:
    shape = values.shape
    if values.ndim == 3 and shape[0] in (1, 3) and shape[2] not in (1, 3, 4):
        values = np.moveaxis(values, 0, 2)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    if not (values.size and values.ndim >= 2 and values.shape[2:] in ((), (3,), (4,))):
        raise InputError(
            f"{source}: it has the shape {shape}. Give one image, as (height, width) or as "
            "(height, width, channels) with 1, 3 or 4 channels."
        )
    return values


@contextlib.contextmanager
def _explained(source: Named, kind: str) -> Iterator[None]:
    try:
        with quiet():
            yield
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise too_large(source) from error
    except Exception as error:  # each of Pillow's decoders fails in its own way
        raise damaged(source, kind) from error


def _values(image: Image.Image) -> Values:
    return _by_bands(image, lambda band: np.asarray(band if _is_deep(band) else _flatten(band)))


def _by_bands(image: Image.Image, convert: Callable[[Image.Image], np.ndarray]) -> Values:
    """Converts an image a band at a time, after turning it as its EXIF orientation says."""
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    width, height = image.size
    return by_bands(lambda r: convert(image.crop((0, r.start, width, r.stop))), height, width)


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _white_is_zero(image: Image.Image) -> bool:
    """Says whether a TIFF must be inverted, which Pillow sees to only up to 8 bits."""
    tiff = image.tag_v2 if isinstance(image, TiffImagePlugin.TiffImageFile) else {}
    return _is_deep(image) and tiff.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0


def _flatten(image: Image.Image) -> Image.Image:
    """Converts any 8-bit colour mode to grey, with black where it is transparent."""
    if image.mode == "LAB":
        return image.getchannel("L")
    if image.has_transparency_data:
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    return image.convert("L")


def _raw_mode(image: ImageFile.ImageFile) -> str:
    arguments = image.tile[0].args
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _read_deep_colour(source: Named) -> UInt16[np.ndarray, "height width"]:
    """Reads all 16 bits of the first channel: a 12-bit X-ray has only 4 in its high byte."""

    def read_byte(low: bool) -> Values:
        with open_source(source) as file, contextlib.closing(Image.open(file)) as image:
            mode = _LOW_BYTE[_raw_mode(image)] if low else _raw_mode(image)
            image.tile = [
                tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)
                for tile in image.tile
            ]
            return _by_bands(image, lambda band: np.asarray(band)[..., 0])

    return read_byte(low=False).astype(np.uint16) << 8 | read_byte(low=True)
