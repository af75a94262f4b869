import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pydicom
import pytest
from dicom_files import write_dicom
from PIL import Image
from pydicom import encaps, uid
from run_kit import ROOT

from cxr_jax.base.messages import InputError
from cxr_jax.data.datasets.phantoms import draw_phantom
from cxr_jax.data.xray.reader import read_xray

BYTES = (draw_phantom(5).image[:, 4:52] * 255).astype(np.uint8)  # not square, not symmetric
BYTES[0, :2] = 0, 255
PLAIN = BYTES / np.float32(255)


def scaled(bits, dtype=np.uint16):
    return np.round(PLAIN * (2**bits - 1)).astype(dtype)


def assert_plain(path, tolerance=0.002):
    image = read_xray(path)
    assert image.dtype == np.float32 and image.shape == PLAIN.shape
    assert image.min() >= 0 and image.max() <= 1
    assert np.abs(image - PLAIN).mean() < tolerance


def write_png(path, width, height, depth, colour_type, rows):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    body = zlib.compress(b"".join(b"\0" + row for row in rows))
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", body) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def test_eight_bit_grey_is_value_over_255_whatever_the_name(tmp_path):
    Image.fromarray(BYTES // 3).save(tmp_path / "a.dcm", "PNG")
    np.testing.assert_array_equal(read_xray(str(tmp_path / "a.dcm")), BYTES // 3 / np.float32(255))


@pytest.mark.parametrize(
    "mode, suffix",
    [("RGB", "png"), ("RGBA", "png"), ("LA", "png"), ("P", "png"), ("CMYK", "jpg"), ("RGB", "tif")],
)
def test_colour_modes(tmp_path, mode, suffix):
    Image.fromarray(BYTES).convert(mode).save(tmp_path / f"a.{suffix}", quality=98)
    assert_plain(tmp_path / f"a.{suffix}", 0.005)


def test_transparent_parts_are_black(tmp_path):
    Image.new("RGBA", (4, 4), (255, 255, 255, 0)).save(tmp_path / "a.png")
    assert read_xray(tmp_path / "a.png").max() == 0


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_any_depth_inside_sixteen_bits(tmp_path, bits, suffix):
    Image.fromarray(scaled(bits)).save(tmp_path / f"a.{suffix}")
    assert_plain(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize("colour_type, channels", [(2, 3), (4, 2), (6, 4)])
def test_twelve_bits_inside_sixteen_bit_colour(tmp_path, colour_type, channels):
    values = np.repeat(scaled(12)[..., None], channels, axis=2).astype(">u2")
    if channels % 2 == 0:
        values[..., -1] = 65535
    write_png(tmp_path / "a.png", 48, 64, 16, colour_type, [row.tobytes() for row in values])
    assert_plain(tmp_path / "a.png")


@pytest.mark.parametrize(
    "values",
    [PLAIN, PLAIN * 255, scaled(12, np.int32) - 2000, scaled(12) + 40000, scaled(16, ">u2")],
    ids=["unit float", "float", "signed", "offset", "big-endian"],
)
def test_tiff_number_types(tmp_path, values):
    Image.fromarray(values).save(tmp_path / "a.tif")
    assert_plain(tmp_path / "a.tif")


def test_sixteen_bit_tiff_where_white_is_zero(tmp_path):
    Image.fromarray(65535 - scaled(16)).save(tmp_path / "a.tif", tiffinfo={262: 0})
    assert_plain(tmp_path / "a.tif")


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize(
    "orientation, stored",
    [(2, BYTES[:, ::-1]), (3, np.rot90(BYTES, 2)), (6, np.rot90(BYTES)), (8, np.rot90(BYTES, -1))],
)
def test_exif_orientation(tmp_path, suffix, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored).save(tmp_path / f"a.{suffix}", exif=exif, quality=98)
    assert_plain(tmp_path / f"a.{suffix}", 0.005)


def table(values, bits):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [len(values), 0, bits])
    item.add_new("LUTData", "OW", values.astype("<u2").tobytes())
    return [item]


WINDOW = {"WindowCenter": 2048, "WindowWidth": 4096}
MONOCHROME1 = {"photometric": "MONOCHROME1"}
DICOMS = {
    "plain": (scaled(12), {}),
    "12 bits declared as 16": (scaled(12), {"bits": 16}),
    "signed": (scaled(12, np.int16) - 2048, {}),
    "inverted": (4095 - scaled(12), MONOCHROME1),
    "inverted, windowed": (4095 - scaled(12), MONOCHROME1 | WINDOW),
    "inverted, said twice": (4095 - scaled(12), MONOCHROME1 | {"PresentationLUTShape": "INVERSE"}),
    "inverted on presentation": (4095 - scaled(12), {"PresentationLUTShape": "INVERSE"}),
    "negative slope": (4095 - scaled(12), {"RescaleSlope": -1, "RescaleIntercept": 4095}),
    "rescaled": (scaled(10) + 500, {"RescaleSlope": 4, "RescaleIntercept": -2000} | WINDOW),
    "two windows": (scaled(10) + 900, {"WindowCenter": [1412, 9], "WindowWidth": [1024, 9]}),
    "empty window": (scaled(12), {"WindowCenter": None, "WindowWidth": None}),
    "window off the image": (scaled(12), {"WindowCenter": 30000, "WindowWidth": 100}),
    "VOI table": (255 - scaled(8), {"VOILUTSequence": table(np.arange(256)[::-1] * 257, 16)}),
    "modality table": (255 - scaled(8), {"ModalityLUTSequence": table(np.arange(256)[::-1], 16)}),
    "colour": (np.dstack([BYTES] * 3), {"photometric": "RGB", "bits": 8}),
    "RLE": (scaled(12), {"syntax": uid.RLELossless}),
    "upside down": (np.rot90(scaled(12), 2), {"PatientOrientation": ["R", "H"]}),
    "feet to the right": (np.rot90(scaled(12)), {"PatientOrientation": ["F", "R"]}),
    "feet to the left": (np.rot90(scaled(12), -1), {"PatientOrientation": ["H", "L"]}),
}


@pytest.mark.parametrize("name", DICOMS)
def test_dicom_encodings(tmp_path, name):
    values, tags = DICOMS[name]
    assert_plain(write_dicom(tmp_path / "IM1", values, **tags))


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_windows_agree_with_pydicom(tmp_path, function):
    tags = {"WindowCenter": 1500, "WindowWidth": 900, "VOILUTFunction": function}
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a", scaled(12), **tags))
    expected = pydicom.pixels.apply_windowing(dataset.pixel_array, dataset) / 4095
    np.testing.assert_allclose(read_xray(tmp_path / "a"), expected, atol=1e-5)


def test_dicom_without_preamble(tmp_path):
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a", scaled(12)))
    pydicom.dcmwrite(tmp_path / "bare", pydicom.Dataset(dict(dataset)), implicit_vr=True)
    assert b"DICM" not in (tmp_path / "bare").read_bytes()
    assert_plain(tmp_path / "bare")


@pytest.mark.parametrize(
    "tags, doubt",
    [
        ({"BodyPartExamined": "HIP"}, "body part HIP"),
        ({"BodyPartExamined": "SECRET"}, None),
        ({"BodyPartExamined": "PECTUS", "StudyDescription": "Tórax y hombro"}, None),
        ({"SeriesDescription": "Hüfte links"}, "body part HUFTE"),
        ({"StudyDescription": "Secret's left knee"}, "body part KNEE"),
        ({"BodyPartExamined": "CHEST", "Modality": "CT"}, "another modality"),
        ({"BodyPartExamined": "THORAX"}, None),
        ({"StudyDescription": "Chest and abdomen"}, None),
        ({}, None),
    ],
)
def test_warns_once_of_other_body_parts_without_quoting(tmp_path, capsys, tags, doubt):
    path = write_dicom(tmp_path / "a.dcm", scaled(12), **tags)
    read_xray(path), read_xray(path)
    warning = f"warning: {path}: its header says that it is not a chest X-ray ({doubt})\n"
    assert capsys.readouterr().err == (warning if doubt else "")


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "dcm"])
@pytest.mark.parametrize("share", [0, 0.03, 0.1, 0.5, 0.95])
def test_cut_files_are_named_with_the_cause(tmp_path, recwarn, suffix, share):
    path = tmp_path / f"a.{suffix}"
    write_dicom(path, scaled(12)) if suffix == "dcm" else Image.fromarray(BYTES).save(path)
    os.truncate(path, int(path.stat().st_size * share))
    with pytest.raises(InputError, match=f"a.{suffix}: .*" + ("cut short" if share else "empty")):
        read_xray(path)
    assert not recwarn


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_oversized_images_are_refused_from_their_header(tmp_path, side):
    write_png(tmp_path / "a.png", side, side, 8, 0, [b""])
    write_dicom(tmp_path / "a.dcm", scaled(12), Rows=side, Columns=side)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"too large.*80,000,000 pixels"):
            read_xray(path)


def test_other_unreadable_files(tmp_path):
    (tmp_path / "page.png").write_text("<html>")
    write_dicom(tmp_path / "film.dcm", np.stack([scaled(12)] * 3))
    Image.fromarray(PLAIN * np.nan).save(tmp_path / "nan.tif")
    causes = {"page.png": "not a PNG", "film.dcm": "3 frames", "nan.tif": "damaged"}
    for name, cause in (causes | {"absent.png": "No such file"}).items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            read_xray(tmp_path / name)


def write_compressed(path, stream, syntax):
    dataset = pydicom.dcmread(write_dicom(path, BYTES, bits=8))
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PixelData = encaps.encapsulate([stream])
    dataset.save_as(path)
    return path


@pytest.mark.parametrize(
    "suffix, syntax", [("jpg", uid.JPEGBaseline8Bit), ("j2k", uid.JPEG2000Lossless)]
)
def test_compressed_dicom_whole_and_cut(tmp_path, suffix, syntax):
    Image.fromarray(BYTES).save(tmp_path / f"a.{suffix}", quality=98)
    stream = (tmp_path / f"a.{suffix}").read_bytes()
    assert_plain(write_compressed(tmp_path / "whole.dcm", stream, syntax), 0.005)
    with pytest.raises(InputError, match=r"cut\.dcm: .*damaged"):
        read_xray(write_compressed(tmp_path / "cut.dcm", stream[: len(stream) // 2], syntax))


def test_a_garbled_stream_leaves_the_process_alive(tmp_path):
    path = write_compressed(
        tmp_path / "a.dcm", b"\xff\xd8\xff\xc3" + bytes(99), uid.JPEGLosslessSV1
    )
    with pytest.raises(InputError, match="compressed image is cut short or damaged"):
        read_xray(path)


def test_a_fresh_process_beside_a_folder_named_dl_prints_no_header_text(tmp_path):
    (tmp_path / "dl").mkdir()
    path = write_dicom(tmp_path / "a.dcm", scaled(12), StudyInstanceUID="1.234567")
    path.write_bytes(path.read_bytes().replace(b"1.234567", b"1.SECRET"))  # pydicom objects to it
    code = """
import logging, sys
logging.basicConfig()
from cxr_jax.data.xray.inputs import find_studies
assert "pydicom" not in sys.modules
print(*find_studies(["a.dcm"])[0])
import dl
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (result.stdout, result.returncode) == ("a\n", 0), result.stderr
    assert "SECRET" not in result.stderr


def test_one_real_xray_saved_eight_ways(shared):
    files = list((shared / "xray_files/same_image").iterdir())
    plain = read_xray(shared / "xray_files/same_image/plain.png")
    assert len(files) == 8
    assert max(np.abs(read_xray(file) - plain).mean() for file in files) < 0.001


def test_real_compressed_dicom(shared):
    images = {file.stem: read_xray(file) for file in (shared / "xray_files/dicom").iterdir()}
    assert len(images) == 4 and all(image.std() > 0.1 for image in images.values())
    chest = images["RG1_J2KI"]
    assert np.abs(chest - images["RG1_JLSN"]).mean() < 0.01
    assert chest[1200:1500, 850:1000].mean() > chest[400:700, 400:650].mean() + 0.1  # spine, lung
