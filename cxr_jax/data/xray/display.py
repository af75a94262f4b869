"""Turns a DICOM's stored values into what a viewer would show."""

from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Bool, Integer
from PIL import Image, ImageDraw

from cxr_jax.data.xray.dicom_file import Dataset, number, numbers
from cxr_jax.data.xray.header import text
from cxr_jax.data.xray.levels import Grey, Values, by_bands, full_scale, invert, sample, to_grey
from cxr_jax.data.xray.pictures import Note

Mask = Bool[np.ndarray, "height width"]
Table = Callable[[Values], Integer[np.ndarray, "height width"]]

STALE_SHARE = 0.9  # of the image that a window may turn black or white before it is ignored

_EDGES = ("LeftVertical", "RightVertical", "UpperHorizontal", "LowerHorizontal")


def display(dataset: Dataset, stored: Values, note: Note) -> Grey:
    """Applies the standard's chain: rescale, window or look-up table, polarity, and masks."""
    hidden = _padding(dataset, stored) | shuttered(dataset, note)
    if hidden.all():
        return np.zeros(stored.shape, np.float32)
    if hidden.any():
        _drop_hidden_outliers(stored, hidden)
    if dataset.get("ModalityLUTSequence"):
        table = _table(dataset, dataset.ModalityLUTSequence[0], sample(stored))
        stored = by_bands(lambda rows: table(stored[rows]), *stored.shape)
        slope, intercept = 1.0, 0.0
    else:
        slope = number(dataset, "RescaleSlope") or 1.0
        intercept = number(dataset, "RescaleIntercept") or 0.0
    grey = _windowed(dataset, stored, hidden, (slope, intercept), note)
    # MONOCHROME1 and INVERSE together state one inversion twice.
    inverted = dataset.PhotometricInterpretation == "MONOCHROME1"
    if inverted or text(dataset, "PresentationLUTShape") == "INVERSE":
        invert(grey)
    grey[hidden] = 0
    return grey


def shuttered(dataset: Dataset, note: Note) -> Mask:
    """Returns a mask of what lies outside any of the display shutters."""
    shown = np.ones((dataset.Rows, dataset.Columns), bool)
    rows, columns = np.ogrid[1 : dataset.Rows + 1, 1 : dataset.Columns + 1]
    shapes = text(dataset, "ShutterShape")
    try:
        if "RECTANGULAR" in shapes:
            left, right, top, bottom = numbers(dataset, *(f"Shutter{e}Edge" for e in _EDGES))
            shown &= (left <= columns) & (columns <= right) & (top <= rows) & (rows <= bottom)
        if "CIRCULAR" in shapes:
            y, x, radius = numbers(dataset, "CenterOfCircularShutter", "RadiusOfCircularShutter")
            shown &= (columns - x) ** 2 <= radius**2 - (rows - y) ** 2
        if "POLYGONAL" in shapes:
            corners = np.reshape(numbers(dataset, "VerticesOfThePolygonalShutter"), (-1, 2)) - 1
            inside = Image.new("1", (dataset.Columns, dataset.Rows))
            ImageDraw.Draw(inside).polygon([(x, y) for y, x in corners.tolist()], fill=1)
            shown &= np.asarray(inside)
        if "BITMAP" in shapes:
            shown &= dataset.overlay_array(dataset.ShutterOverlayGroup) == 0
    except (AttributeError, TypeError, ValueError):
        shown[:] = False
    if not shown.any():
        note("its shutter is incomplete or hides the whole image, so it is read without")
        return shown
    return ~shown


def _padding(dataset: Dataset, stored: Values) -> Mask:
    kinds = ("", "Float", "DoubleFloat")
    tags = (f"{kind}PixelPadding{end}" for kind in kinds for end in ("Value", "RangeLimit"))
    if not (ends := numbers(dataset, *tags)):
        return np.zeros(stored.shape, bool)
    if stored.dtype.itemsize == 2:  # writers mix up the tag's signed and unsigned forms
        ends = np.array(ends, np.int64).astype(stored.dtype).tolist()
    return (min(ends) <= stored) & (stored <= max(ends))


def _drop_hidden_outliers(stored: Values, hidden: Mask) -> None:
    """Replaces hidden values that are far from the image's own, and would set its scale."""
    shown = stored[~hidden]
    low, high = float(shown.min()), float(shown.max())
    least, most = float(stored.min()), float(stored.max())
    if least < 0 or most > full_scale(high) or most - least > 4 * (high - low):
        stored[hidden] = shown.min()


def _windowed(
    dataset: Dataset, stored: Values, hidden: Mask, rescale: tuple[float, float], note: Note
) -> Grey:
    """Applies the first of the file's look-up table and window that shows the image, if any."""
    slope, intercept = rescale

    def rescaled(values: Values) -> Grey:
        return values.astype(np.float32) * slope + intercept

    def through(window: Callable[[Values], Values]) -> Grey:
        shown = by_bands(lambda rows: window(rescaled(stored[rows])), *stored.shape)
        return shown if shown.dtype.kind == "f" else to_grey(shown)

    some, shown = sample(stored), ~sample(hidden)
    is_stale = False
    for name, window in _windows(dataset, rescaled(some), note):
        if not _hides(window(rescaled(some))[shown], some[shown]):
            return through(window)
        note(f"its {name} hides nearly all of the image, so it is read without")
        is_stale = True
    grey = to_grey(_without_strays(stored) if is_stale else stored)
    return grey if slope > 0 else invert(grey)


def _windows(
    dataset: Dataset, values: Values, note: Note
) -> Iterator[tuple[str, Callable[[Values], Values]]]:
    """Yields the look-up table, which gives whole numbers, then the window, which gives grey."""
    if dataset.get("VOILUTSequence"):
        try:
            yield "look-up table", _table(dataset, dataset.VOILUTSequence[0], values)
        except (AttributeError, TypeError, ValueError):
            note("its look-up table is incomplete, so it is read without")
    centre, width = number(dataset, "WindowCenter"), number(dataset, "WindowWidth")
    if centre is None or width is None or width <= 0:
        return
    function = text(dataset, "VOILUTFunction")
    if function == "SIGMOID":
        yield "window", lambda values: 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
        return
    if function != "LINEAR_EXACT" and width > 1:
        centre, width = centre - 0.5, width - 1
    yield "window", lambda values: np.clip((values - centre) / width + 0.5, 0, 1)


def _hides(windowed: np.ndarray, stored: np.ndarray) -> bool:
    """Says whether a window hides the image, leaving aside its commonest value, the background."""
    levels, counts = np.unique(stored, return_counts=True)
    if len(levels) < 2:
        return False
    grey = windowed if windowed.dtype.kind == "f" else to_grey(windowed)
    if grey.min() == grey.max():
        return True
    grey = grey[stored != levels[counts.argmax()]]
    return len(levels) > 2 and np.mean((grey < 1e-3) | (grey > 1 - 1e-3)) > STALE_SHARE


def _without_strays(stored: Values) -> Values:
    """Clips the few values that are far from all others, and would set the scale."""
    low, high = np.percentile(sample(stored), [0.5, 99.5])
    near = (low - (high - low) <= stored) & (stored <= high + (high - low))
    if low == high or near.all():
        return stored
    least = stored.min(where=near, initial=stored.max())
    most = stored.max(where=near, initial=least)
    return np.subtract(stored.clip(least, most), least, dtype=np.float32)


def _table(dataset: Dataset, item: Dataset, values: Values) -> Table:
    """Reads a look-up table. pydicom's reader overflows on 8-bit ones, and fails on packed ones."""
    count, first, bits = item.LUTDescriptor
    count = count % 2**16 or 2**16
    # Implicit VR does not say whether the first value has a sign, so the image's values must.
    if first % 2**16 >= 2**15:
        middle = float(np.median(values)) - count / 2
        first = min(first % 2**16, first % 2**16 - 2**16, key=lambda start: abs(start - middle))
    if isinstance(item.LUTData, bytes):
        _, little_endian = dataset.original_encoding
        table = np.frombuffer(item.LUTData, "<u2" if little_endian else ">u2").astype("<u2")
    else:
        table = np.array(item.LUTData, ndmin=1).astype("<u2")
    if bits == 8 and (len(table) < count or table.max() < 256):
        table = table.view(np.uint8) if len(table) < count else table.astype(np.uint8)
    if len(table) < count:
        raise ValueError("the table is cut short")
    return lambda values: table[np.clip(values.round().astype(np.int32) - first, 0, count - 1)]
