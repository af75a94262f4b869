"""Decodes a DICOM image's stored values, and has them shown as a viewer would."""

import io
import re
import subprocess
import sys

import numpy as np

from cxr_jax.base.messages import InputError
from cxr_jax.data.xray.dicom_file import Dataset, number, open_dicom, pixels, uid
from cxr_jax.data.xray.display import display, shuttered
from cxr_jax.data.xray.header import Header, describe
from cxr_jax.data.xray.levels import Grey, Values, bands, by_bands, luminance, sample, to_grey
from cxr_jax.data.xray.pictures import Note, Reserve
from cxr_jax.data.xray.source import Named, damaged, open_source

DECODE_SECONDS = 120
_HIGH_THROUGHPUT = (uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL)
# pydicom refuses 12-bit JPEG Extended by its label. GDCM goes by the stream, and decodes it.
_DECODER = """
import io, sys
sys.modules["dl"] = sys.modules["DLFCN"] = None
import numpy, pydicom
dataset = pydicom.dcmread(io.BytesIO(sys.stdin.buffer.read()), force=True)
if dataset.file_meta.TransferSyntaxUID == pydicom.uid.JPEGExtended12Bit and dataset.BitsStored > 8:
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLossless
output = io.BytesIO()
numpy.save(output, dataset.pixel_array)
sys.stdout.buffer.write(output.getbuffer())
"""


def read_dicom(source: Named, reserve: Reserve, note: Note) -> tuple[Grey, Header]:
    """Decodes a DICOM file, and returns its image as a viewer would show it, and its header."""
    no_image = InputError(f"{source}: the DICOM is cut short, or holds no image. Export it again.")
    with open_dicom(source, header_only=True) as dataset:
        if "Rows" not in dataset:
            raise no_image
        if (frames := int(number(dataset, "NumberOfFrames") or 1)) > 1:
            raise InputError(f"{source}: it has {frames} frames. Export a single X-ray.")
        reserve(dataset.Columns, dataset.Rows)
    with open_dicom(source) as dataset:
        keywords = [f"{kind}PixelData" for kind in ("", "Float", "DoubleFloat")]
        if not (held := [keyword for keyword in keywords if keyword in dataset]):
            raise no_image
        values = _decode(source, dataset)
        del dataset[held[0]]  # a large image's bytes are not kept beside its values
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            values = pixels.apply_color_lut(values, dataset)
        if values.ndim == 3:
            grey = to_grey(luminance(values))
            grey[shuttered(dataset, note)] = 0
        else:
            grey = display(dataset, values, note)
        return grey, describe(dataset)


def _decode(source: Named, dataset: Dataset) -> np.ndarray:
    meta = dataset.file_meta
    if "TransferSyntaxUID" not in meta:  # a bare data set, from an old archive
        implicit, _ = dataset.original_encoding
        meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        )
    syntax = meta.TransferSyntaxUID
    if syntax in _HIGH_THROUGHPUT:  # Pillow decodes it, which pydicom does not know
        meta.TransferSyntaxUID = uid.JPEG2000
        return _without_overlays(dataset, pixels.pixel_array(dataset, decoding_plugin="pillow"))
    try:
        decoder = pixels.get_decoder(syntax)
    except NotImplementedError:
        decoder = None
    if not (decoder and decoder.is_available):
        raise InputError(f"{source}: no decoder reads its compression. Export it uncompressed.")
    if not syntax.is_compressed or syntax == uid.RLELossless:
        plugin = "pydicom" if syntax.is_compressed else ""
        words = pixels.pixel_array(dataset, decoding_plugin=plugin, correct_unused_bits=False)
        return _stored_bits(dataset, words, _low_bit(dataset, words))
    if syntax == uid.JPEGBaseline8Bit:
        return pixels.pixel_array(dataset, decoding_plugin="pillow")
    return _without_overlays(dataset, _decode_apart(source))


def _decode_apart(source: Named) -> np.ndarray:
    """Decodes in a process of its own, since GDCM aborts on some damaged streams."""
    command = [sys.executable, "-P", "-c", _DECODER]
    with open_source(source) as file:
        done = subprocess.run(
            command, input=file.read(), capture_output=True, timeout=DECODE_SECONDS
        )
    # On others it fills the gap with grey, and only libjpeg's complaint tells.
    if done.returncode or re.search(rb"Corrupt JPEG|Premature end", done.stderr):
        raise damaged(source, "DICOM's compressed image")
    return np.load(io.BytesIO(done.stdout))


def _spare_bits(dataset: Dataset, words: np.ndarray) -> int:
    is_packed = words.dtype.kind in "ui" and "BitsStored" in dataset
    return max(0, 8 * words.itemsize - dataset.BitsStored) if is_packed else 0


def _stored_bits(dataset: Dataset, words: np.ndarray, low_bit: int = 0) -> np.ndarray:
    """Returns `BitsStored` bits of each word, from `low_bit` up, with their sign."""
    if not (spare := _spare_bits(dataset, words)):
        return words
    return by_bands(lambda rows: words[rows] << (spare - low_bit) >> spare, *words.shape[:2])


def _low_bit(dataset: Dataset, words: np.ndarray) -> int:
    """Returns where `HighBit` puts a value's lowest bit, or 0 if the words show it wrong."""
    spare = _spare_bits(dataset, words)
    low_bit = (dataset.get("HighBit") or 0) + 1 - dataset.BitsStored if spare else 0
    if not 0 < low_bit <= spare:
        return 0
    some = sample(words)
    fits = (some >> dataset.BitsStored == 0) | (some == _stored_bits(dataset, some))
    return 0 if fits.mean() > 0.9 and (some % 2**low_bit).any() else low_bit


def _without_overlays(dataset: Dataset, words: np.ndarray) -> np.ndarray:
    """Drops a compressed stream's bits above `BitsStored`, unless they are part of the image.

    An overlay covers little of the image or has few values, and the image is smoother without it.
    """
    if words.ndim != 2 or not _spare_bits(dataset, words):
        return words
    if (number(dataset, "PixelPaddingValue") or 0) >= 2**dataset.BitsStored:
        return words
    values = _stored_bits(dataset, words)
    is_sparse = np.count_nonzero(values != words) < words.size / 2
    is_overlay = is_sparse or len(np.unique(sample(words) >> dataset.BitsStored)) <= 4
    return values if is_overlay and _roughness(values) <= _roughness(words) else words


def _roughness(values: Values) -> float:
    """Sums the steps between neighbours, both ways: a line along one axis has none along it."""
    parts = (values[rows].astype(np.int64) for rows in bands(*values.shape))
    return float(sum(np.abs(np.diff(part, axis=axis)).sum() for part in parts for axis in (0, 1)))
