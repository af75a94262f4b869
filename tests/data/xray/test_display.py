"""Padding, look-up tables, shutters and orientation, on an invented ramp."""

import numpy as np
import pydicom
import pytest
from dicom_files import write_dicom

from cxr_jax.base.messages import InputError
from cxr_jax.data.xray.reader import read_xray

VALUES = np.linspace(0, 4095, 20 * 30).round().astype(np.uint16).reshape(20, 30)
PLAIN = VALUES / np.float32(4095)
PAD = np.zeros(VALUES.shape, bool)
PAD[5:9, :6] = True


def read(folder, values, **tags):
    return read_xray(write_dicom(folder / "a.dcm", values, **tags))


@pytest.mark.parametrize(
    "values, fill, tags",
    [
        (VALUES, 65535, {}),
        (VALUES, 65535, {"WindowCenter": 2048, "WindowWidth": 4096}),
        (VALUES, 61000, {"PixelPaddingValue": 65535, "PixelPaddingRangeLimit": 60000}),
        (VALUES + 30000, 0, {}),
        (4095 - VALUES, 65535, {"photometric": "MONOCHROME1"}),
        (34095 - VALUES, 0, {"photometric": "MONOCHROME1"}),
        (VALUES.astype(np.int16), -2000, {}),
        (VALUES.astype(np.int16) - 2048, 32767, {}),
    ],
)
def test_padding_is_black_and_sets_no_scale(tmp_path, values, fill, tags):
    padded = np.where(PAD, fill, values).astype(values.dtype)
    image = read(tmp_path, padded, bits=16, **{"PixelPaddingValue": fill} | tags)
    np.testing.assert_allclose(image, np.where(PAD, 0, PLAIN), atol=1e-3)


def test_black_padding_within_the_scale_changes_no_bit(tmp_path):
    values = np.where(PAD, 0, VALUES // 3 + 1500).astype(np.uint16)
    np.testing.assert_array_equal(
        read(tmp_path, values, PixelPaddingValue=0), read(tmp_path, values)
    )


def test_nothing_but_padding_is_blank(tmp_path):
    assert not read(tmp_path, VALUES * 0 + 7, PixelPaddingValue=7).any()


def table(data, vr, count=4096, first=0):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [count, first, 8])
    item.add_new("LUTData", vr, data.tobytes() if vr == "OW" else data.view("<u2").tolist())
    return [item]


@pytest.mark.parametrize("sequence", ["VOILUTSequence", "ModalityLUTSequence"])
@pytest.mark.parametrize("vr", ["OW", "US"])
@pytest.mark.parametrize("entry", ["u1", "<u2"], ids=["packed", "in words"])
def test_eight_bit_tables(tmp_path, sequence, vr, entry):
    entries = (255 - np.arange(4096) // 16).astype(entry)
    image = read(tmp_path, VALUES + 100, bits=16, **{sequence: table(entries, vr, first=100)})
    np.testing.assert_array_equal(image, (255 - VALUES // 16) / np.float32(255))


def test_a_table_cut_short_gives_way_to_the_window_unless_it_defines_the_values(tmp_path, capsys):
    short, window = table(np.zeros(100, "u1"), "OW"), {"WindowCenter": 1024, "WindowWidth": 2048}
    image = read(tmp_path, VALUES, VOILUTSequence=short, **window)
    np.testing.assert_allclose(image, np.minimum(2 * PLAIN, 1), atol=1e-3)
    assert "its look-up table is incomplete" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"a\.dcm: .*damaged"):
        read(tmp_path, VALUES, ModalityLUTSequence=short)


ROW, COLUMN = np.mgrid[1:21, 1:31]
BOX = (COLUMN >= 3) & (COLUMN <= 25) & (ROW >= 2) & (ROW <= 18)
DISC = np.hypot(ROW - 10, COLUMN - 20) <= 9
SHUTTERS = {
    "ShutterLeftVerticalEdge": 3,
    "ShutterRightVerticalEdge": 25,
    "ShutterUpperHorizontalEdge": 2,
    "ShutterLowerHorizontalEdge": 18,
    "CenterOfCircularShutter": [10, 20],
    "RadiusOfCircularShutter": 9,
    "VerticesOfThePolygonalShutter": [2, 3, 2, 25, 18, 25, 18, 3],
}


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(
    "shape, shown",
    [
        ("RECTANGULAR", BOX),
        ("POLYGONAL", BOX),
        ("CIRCULAR", DISC),
        (["RECTANGULAR", "CIRCULAR"], BOX & DISC),
    ],
)
def test_what_a_shutter_covers_is_black(tmp_path, shape, shown, photometric):
    values = VALUES if photometric == "MONOCHROME2" else 4095 - VALUES
    image = read(tmp_path, values, photometric=photometric, ShutterShape=shape, **SHUTTERS)
    np.testing.assert_allclose(image, PLAIN * shown, atol=1e-6)


def test_a_bitmap_shutter(tmp_path):
    path = write_dicom(tmp_path / "a", VALUES, ShutterShape="BITMAP", ShutterOverlayGroup=0x6000)
    dataset = pydicom.dcmread(path)
    for element, value in {0x10: 20, 0x11: 30, 0x100: 1}.items():
        dataset.add_new((0x6000, element), "US", value)
    dataset.add_new((0x6000, 0x3000), "OW", pydicom.pixels.pack_bits(PAD.astype(np.uint8)))
    dataset.save_as(path)
    np.testing.assert_array_equal(read_xray(path), PLAIN * ~PAD)


@pytest.mark.parametrize("tags", [{}, SHUTTERS | {"ShutterRightVerticalEdge": 0}])
def test_a_senseless_shutter_is_ignored_with_a_warning(tmp_path, capsys, tags):
    np.testing.assert_array_equal(read(tmp_path, VALUES, ShutterShape="RECTANGULAR", **tags), PLAIN)
    assert "its shutter is incomplete or hides the whole image" in capsys.readouterr().err


@pytest.mark.parametrize(
    "orientation, stored",
    [
        ("LF", VALUES),
        ("RF", VALUES[:, ::-1]),
        ("LH", VALUES[::-1]),
        ("RH", VALUES[::-1, ::-1]),
        ("FL", VALUES.T),
        ("HL", VALUES.T[:, ::-1]),
        ("FR", VALUES.T[::-1]),
        ("HR", VALUES.T[::-1, ::-1]),
        ("AF", VALUES),
        ("PF", VALUES),
        ("AH", VALUES[::-1, ::-1]),
    ],
)
def test_every_orientation(tmp_path, orientation, stored):
    image = read(tmp_path, stored, PatientOrientation=list(orientation))
    np.testing.assert_array_equal(image, PLAIN)


@pytest.mark.parametrize("syntax", [None, pydicom.uid.RLELossless])
@pytest.mark.parametrize("shift, high_bit", [(4, 15), (2, 13), (0, 15), (0, 0)])
@pytest.mark.parametrize("values", [VALUES, VALUES.astype(np.int16) - 2048], ids=["US", "SS"])
def test_the_high_bit_is_followed_unless_it_is_wrong(tmp_path, values, shift, high_bit, syntax):
    dataset = pydicom.dcmread(path := write_dicom(tmp_path / "a", values << shift, bits=16))
    if syntax:
        dataset.compress(syntax, encoding_plugin="pydicom")
    dataset.BitsStored, dataset.HighBit = 12, high_bit
    dataset.save_as(path)
    np.testing.assert_array_equal(read_xray(path), PLAIN)


@pytest.mark.parametrize("function", ["LINEAR", "SIGMOID"])
@pytest.mark.parametrize("centre", [2000, 12000, 16200])
def test_a_window_that_hides_nearly_all_is_ignored_and_strays_set_no_scale(
    tmp_path, centre, function
):
    values = VALUES + 12000
    values[0, 1] = 0
    window = {"WindowCenter": centre, "WindowWidth": 100, "VOILUTFunction": function}
    np.testing.assert_allclose(read(tmp_path, values, bits=16, **window), PLAIN, atol=0.002)


def test_a_window_may_hide_a_wide_background(tmp_path):
    values = np.where(PAD, VALUES, 0)
    image = read(tmp_path, values, WindowCenter=1024, WindowWidth=2048)
    np.testing.assert_allclose(image, values / 2047, atol=1e-3)


@pytest.mark.parametrize("intercept", [-1024, 40000])
def test_a_tables_first_value_takes_its_sign_from_the_image(tmp_path, intercept):
    lut = table((np.arange(4096) // 16).astype("u1"), "OW", first=intercept % 2**16)
    image = read(tmp_path, VALUES, RescaleIntercept=intercept, RescaleSlope=1, VOILUTSequence=lut)
    np.testing.assert_array_equal(image, VALUES // 16 / np.float32(255))


def test_decimal_commas_are_points_and_other_text_is_no_number(tmp_path):
    tags = {"WindowCenter": ["1023.5", "9.25"], "WindowWidth": "1024.5", "RescaleSlope": "0.5"}
    expected = read_xray(path := write_dicom(tmp_path / "a", VALUES, **tags))
    content = path.read_bytes()
    for number in b"1023.5", b"1024.5", b"0.5 ":
        content = content.replace(number, number.replace(b".", b","))
    np.testing.assert_array_equal(read_xray(content), expected)
    np.testing.assert_array_equal(read_xray(content.replace(b"1024,5", b"unset ")), PLAIN)
