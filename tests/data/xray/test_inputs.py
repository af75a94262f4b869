import numpy as np
import pydicom
import pytest
from dicom_files import write_dicom
from PIL import Image

from cxr_jax.base.messages import InputError
from cxr_jax.data.xray import reader
from cxr_jax.data.xray.inputs import find_studies
from cxr_jax.data.xray.reader import read_xray

PIXELS = np.arange(64, dtype=np.uint16).reshape(8, 8) * 60


def pictures(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS).save(folder / name, "PNG")


def found(folder, paths=None, table=None):
    studies, problems = find_studies([folder] if paths is None else paths, table)
    return {k: [str(p.relative_to(folder)) for p in v] for k, v in studies.items()}, problems


def test_folders_are_searched_by_content_and_clutter_is_mentioned(tmp_path, capsys):
    pictures(tmp_path, "a.PNG", "deep/er/scan", "IMG.0001")
    (tmp_path / "notes.txt").write_text("notes")
    (tmp_path / "._a.PNG").write_text("macOS")
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    index = pydicom.dcmread(write_dicom(tmp_path / "DICOMDIR", PIXELS))
    index.file_meta.MediaStorageSOPClassUID = pydicom.uid.MediaStorageDirectoryStorage
    del index.Rows, index.PixelData
    index.save_as(tmp_path / "DICOMDIR")
    expected = {"a": ["a.PNG"], "scan": ["deep/er/scan"], "IMG.0001": ["IMG.0001"]}
    assert found(tmp_path, [tmp_path, tmp_path / "a.PNG"]) == (expected, [])
    message = capsys.readouterr().err
    assert "notes.txt" in message and "DICOMDIR" in message


def test_no_bad_file_is_taken_for_clutter(tmp_path):
    pictures(tmp_path, "good.png", "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:60])
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "IM2").touch()
    (tmp_path / "IM3").write_bytes(write_dicom(tmp_path / "IM3", PIXELS).read_bytes()[:400])
    (tmp_path / "named.txt").write_text("notes")
    studies, problems = found(tmp_path, [tmp_path, tmp_path / "named.txt", tmp_path / "absent"])
    assert problems == [f"{tmp_path / 'absent'}: No such file or directory."]
    causes = {"IM2": "empty", "IM3": "cut", "cut": "cut", "empty": "empty", "named": "not a PNG"}
    assert studies.keys() == {"good", *causes}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f": .*{cause}"):
            read_xray(tmp_path / studies[name][0])


def test_a_pair_is_found_without_decoding(tmp_path, monkeypatch):
    monkeypatch.delattr(reader, "_decode")
    for name in "ab":
        write_dicom(tmp_path / name, PIXELS, StudyInstanceUID="1.2")
    assert found(tmp_path) == ({"a+b": ["a", "b"]}, [])


def test_clashing_stems_get_distinct_ids(tmp_path):
    pictures(tmp_path, "x/a.png", "y/a.png", "x_a.png", "b.png", "b.jpg")
    assert found(tmp_path)[0] == {
        "b.jpg": ["b.jpg"],
        "b.png": ["b.png"],
        "x_a": ["x_a.png"],
        "x_a-2": ["x/a.png"],
        "y_a": ["y/a.png"],
    }


def test_dicom_views_are_grouped_and_named_after_their_files(tmp_path, capsys):
    for name, view in {"a": "LL", "b": "LL", "c": "PA"}.items():
        write_dicom(tmp_path / f"{name}.dcm", PIXELS, StudyInstanceUID="1.2", ViewPosition=view)
    write_dicom(tmp_path / "d.dcm", PIXELS, StudyInstanceUID="1.3")
    write_dicom(tmp_path / "e.dcm", PIXELS, StudyInstanceUID="1.3", PatientID="ANOTHER")
    write_dicom(tmp_path / "f.dcm", PIXELS)
    write_dicom(tmp_path / "g.dcm", PIXELS)
    lone = {name: [f"{name}.dcm"] for name in "defg"}
    assert found(tmp_path) == ({"a+c": ["c.dcm", "a.dcm"]} | lone, [])
    assert "b.dcm was passed over, since it repeats" in capsys.readouterr().err


def test_a_table_pairs_images(tmp_path):
    pictures(tmp_path, "x/1.png", "x/2.png", "x/3.png", "one.png")
    table = tmp_path / "studies.csv"
    table.write_text("ID;Image\none;x\\2.png\none;x/1.png\ntwo;x/3.png\ntwo;x/4.png\n")
    listed = {"one": ["x/1.png", "x/2.png"], "two": ["x/3.png"]}
    missing = [f"{tmp_path / 'x/4.png'}: No such file or directory."]
    assert found(tmp_path, [], table) == (listed, missing)
    assert found(tmp_path, None, table) == (listed | {"one-2": ["one.png"]}, missing)


def test_nothing_to_read_is_an_error(tmp_path):
    with pytest.raises(InputError, match="No image was found"):
        find_studies([tmp_path], None)
