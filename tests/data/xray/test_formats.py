"""Rarer formats, files in memory, and the process's warning filters."""

import io
import os
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pydicom
import pytest
from dicom_files import write_dicom
from PIL import Image
from pydicom import encaps, uid
from run_kit import ROOT

from cxr_jax.base.messages import InputError
from cxr_jax.data.xray import levels, reader
from cxr_jax.data.xray.pixels import read_pixels
from cxr_jax.data.xray.reader import open_xray, read_xray
from cxr_jax.data.xray.source import InMemory, is_source

BYTES = np.linspace(0, 255, 32 * 48).astype(np.uint8).reshape(32, 48)
DEEP = np.linspace(0, 4095, 32 * 48).astype(np.uint16).reshape(32, 48)
FORMATS = ["BMP", "GIF", "JPEG2000", "PCX", "PPM", "SGI", "TGA", "WEBP"]


@pytest.mark.parametrize("kind", FORMATS)
def test_still_formats_whole_and_cut(tmp_path, kind):
    Image.fromarray(BYTES).save(path := tmp_path / "scan", kind, lossless=True)
    np.testing.assert_array_equal(read_xray(path), BYTES / np.float32(255))
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(InputError, match=r"scan: .*(cut short|nor a whole one)"):
        read_xray(path)


@pytest.mark.parametrize("suffix", ["jp2", "j2k", "pgm"])
def test_deep_grey(tmp_path, suffix):
    Image.fromarray(DEEP).save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read_xray(tmp_path / f"a.{suffix}"), DEEP / np.float32(4095))


def test_postscript_is_never_handed_to_another_program(tmp_path):
    Image.fromarray(BYTES).save(tmp_path / "a.eps")
    with pytest.raises(InputError, match="not a PNG"):
        read_xray(tmp_path / "a.eps")


def test_an_animation_gives_its_first_frame_and_a_warning(tmp_path, capsys):
    Image.fromarray(BYTES).save(tmp_path / "a.gif", append_images=[Image.fromarray(~BYTES)])
    np.testing.assert_array_equal(read_xray(tmp_path / "a.gif"), BYTES / np.float32(255))
    assert "only the first is read" in capsys.readouterr().err


@pytest.mark.parametrize("side", [9_500, 60_000])
def test_an_oversized_bitmap_is_refused_from_its_header(side):
    with pytest.raises(InputError, match="a: the image is too large"):
        read_xray(InMemory(name="a", content=b"P5 %d %d 255 " % (side, side)))


def twelve_bit_jpeg(blocks):
    """A row of flat 8 x 8 blocks, since no library here writes this format."""

    def segment(marker, body):
        return bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body

    bits = ""
    for step in np.diff(blocks, prepend=2048).tolist():
        size = abs(step).bit_length()
        bits += f"{size:04b}{step if step > 0 else step + 2**size - 1:0{size}b}0"
    bits += "1" * (-len(bits) % 8)
    return b"".join(
        [
            b"\xff\xd8",
            segment(0xDB, b"\0" + bytes([8] * 64)),
            segment(0xC1, struct.pack(">BHH", 12, 8, 8 * len(blocks)) + b"\1\1\x11\0"),
            segment(0xC4, b"\0" + bytes([0, 0, 0, 14] + [0] * 12) + bytes(range(14))),
            segment(0xC4, b"\x10" + bytes([1] + [0] * 15) + b"\0"),
            segment(0xDA, b"\1\1\0\0\x3f\0"),
            int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0"),
            b"\xff\xd9",
        ]
    )


def test_twelve_bit_jpeg_from_memory(tmp_path):
    blocks = [0, 700, 4095, 2000, 2001, 90]
    values = np.kron([blocks], np.ones((8, 8))).astype(np.uint16)
    dataset = pydicom.dcmread(path := write_dicom(tmp_path / "a", values))
    dataset.file_meta.TransferSyntaxUID = uid.JPEGExtended12Bit
    dataset.PixelData = encaps.encapsulate([twelve_bit_jpeg(blocks)])
    dataset.save_as(path)
    image = read_xray(InMemory(name="upload", content=path.read_bytes()))
    np.testing.assert_array_equal(image, values / np.float32(4095))


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "dcm"])
def test_memory_reads_as_the_file_does(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    write_dicom(path, DEEP) if suffix == "dcm" else Image.fromarray(BYTES).save(path)
    content = path.read_bytes()
    np.testing.assert_array_equal(read_xray(InMemory(name="up", content=content)), read_xray(path))
    for length, cause in {0: "empty", len(content) // 2: "cut short"}.items():
        with pytest.raises(InputError, match=f"^up: .*{cause}"):
            read_xray(InMemory(name="up", content=content[:length]))


def in_jpeg_2000(folder, values, syntax):
    Image.fromarray(values).save(stream := io.BytesIO(), "JPEG2000", no_jp2=True)
    dataset = pydicom.dcmread(write_dicom(folder / "a", DEEP))
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PixelData = encaps.encapsulate([stream.getvalue()])
    return dataset


@pytest.mark.parametrize("syntax", [uid.JPEG2000Lossless, uid.HTJ2KLossless])
def test_bits_above_those_stored_are_an_overlay_unless_they_are_the_image(tmp_path, syntax):
    marked = DEEP | np.eye(32, 48, dtype=np.uint16) << 15
    image = read_xray(in_jpeg_2000(tmp_path, marked, syntax))
    np.testing.assert_array_equal(image, DEEP / np.float32(4095))
    deeper = DEEP + DEEP // 4
    image = read_xray(in_jpeg_2000(tmp_path, deeper, syntax))
    np.testing.assert_array_equal(image, deeper / np.float32(8191))


@pytest.mark.parametrize("where", [np.s_[::8], np.s_[:, ::8], np.s_[4:], np.s_[:]])
def test_an_overlay_of_any_shape_is_dropped_before_the_window(tmp_path, where):
    marked = DEEP.copy()
    marked[where] |= 1 << 14
    dataset = in_jpeg_2000(tmp_path, marked, uid.HTJ2KLossless)
    dataset.WindowCenter, dataset.WindowWidth = 2048, 4096
    np.testing.assert_allclose(read_xray(dataset), DEEP / 4095, atol=1e-3)


GREY = BYTES / np.float32(255)


@pytest.mark.parametrize(
    "source",
    [
        *(BYTES, BYTES.astype(np.uint16) * 257, BYTES.astype(int), BYTES.astype(float), GREY),
        *(np.dstack([BYTES] * 3), np.dstack([GREY] * 3), np.stack([BYTES] * 3), GREY[None]),
        *(Image.fromarray(BYTES).convert(mode) for mode in ("L", "RGB", "RGBA", "P", "I", "F")),
    ],
    ids=lambda source: getattr(source, "mode", None) or f"{source.dtype}{source.shape}",
)
def test_arrays_and_pil_images(source):
    assert is_source(source) and not is_source([source])
    np.testing.assert_allclose(read_xray(source), GREY, atol=1e-6)


def test_the_readers_own_output_reads_as_itself_however_faint():
    faint = read_xray(BYTES // 5)
    again = read_xray(faint)
    np.testing.assert_array_equal(again, faint)
    assert not np.shares_memory(again, faint)


def test_a_dataset_is_read_as_its_file_is_and_left_alone(tmp_path):
    path = write_dicom(tmp_path / "a", DEEP, photometric="MONOCHROME1", PixelPaddingValue=0)
    for dataset in pydicom.dcmread(path), pydicom.Dataset(dict(pydicom.dcmread(path))):
        np.testing.assert_array_equal(read_xray(dataset), read_xray(path))
        assert dataset.PixelData == DEEP.tobytes()


@pytest.mark.parametrize(
    "source, message",
    [
        (np.zeros((2, 32, 48)), r"array: it has the shape \(2, 32, 48\)"),
        (np.zeros((0, 48)), "array: it has the shape"),
        (GREY * np.nan, "array: some of its pixels are not numbers"),
        (b"text", "bytes: it is not a PNG"),
        (pydicom.Dataset(), "DICOM dataset: .*no image"),
        (7, "must be a path, .* not int"),
    ],
)
def test_other_things_are_refused_with_the_cause(source, message):
    with pytest.raises(InputError, match=message):
        read_xray(source)


@pytest.mark.parametrize("suffix", ["png", "dcm"])
def test_reading_in_bands_changes_no_pixel(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"a.{suffix}"
    window = {"WindowCenter": 1500, "WindowWidth": 2000}
    write_dicom(path, DEEP, **window) if suffix == "dcm" else Image.fromarray(DEEP).save(path)
    whole = read_pixels(path, 20, equalize=True)
    monkeypatch.setattr(levels, "BAND_PIXELS", 5 * 48)
    np.testing.assert_array_equal(read_pixels(path, 20, equalize=True), whole)


@pytest.mark.parametrize("room, together", [(2 * BYTES.size, True), (2 * BYTES.size - 1, False)])
def test_images_are_held_together_only_if_both_fit(monkeypatch, room, together):
    monkeypatch.setattr(reader, "_free_pixels", room)
    barrier = threading.Barrier(2)

    def meet(image):
        try:
            with open_xray(image):
                return barrier.wait(timeout=60 if together else 0.3) >= 0
        except threading.BrokenBarrierError:
            return False

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(meet, [BYTES] * 2)) == [together] * 2


def test_importing_and_reading_in_threads_leave_the_warning_filters_alone(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", DEEP, StudyInstanceUID="1.234567")
    path.write_bytes(path.read_bytes().replace(b"1.234567", b"1.SECRET"))  # pydicom objects to it
    code = """
import warnings
from concurrent.futures import ThreadPoolExecutor
import numpy, pydicom  # they and their dependencies add filters of their own
warnings.simplefilter("always")
before = list(warnings.filters)
import cxr_jax.data.xray.dicom, cxr_jax.data.xray.inputs
assert warnings.filters == before
with ThreadPoolExecutor(8) as pool:
    print(len(list(pool.map(cxr_jax.read_xray, ["a.dcm"] * 200))))
assert warnings.filters == before
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (result.stdout, result.returncode) == ("200\n", 0), result.stderr
    assert "SECRET" not in result.stderr


def test_the_hard_images(shared):
    plain = read_xray(shared / "xray_files/same_image/plain.png")
    files = list((shared / "hard_inputs/images").iterdir())
    lower = slice(len(plain) // 2, None)  # one has padding in its top corners
    assert len(files) == 6
    assert max(np.abs(read_xray(file) - plain)[lower].mean() for file in files) < 0.005


def test_the_second_hard_images(shared):
    plain = read_xray(Image.open(shared / "xray_files/same_image/plain.png").resize((128, 128)))
    files = list((shared / "hard_inputs_2/images").iterdir())
    assert len(files) == 7
    files.append(shared / "hard_inputs_3/overlay_bits_window.dcm")
    assert max(np.abs(read_xray(file) - plain).mean() for file in files) < 0.005
