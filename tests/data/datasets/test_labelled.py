"""The public datasets of labels, on invented trees."""

import shutil

import pytest
from data_kit import read_source, write_table

from cxr_jax.data.datasets.dataset import Source
from cxr_jax.data.datasets.registry import read_any
from cxr_jax.data.splits import split_studies
from cxr_jax.findings.names import GROUPS, OBSERVATIONS
from cxr_jax.reporting.scoring import groups_of
from tools.invent_mimic import invent_mimic


def read(source, names=GROUPS):
    return read_any(Source(source=str(source)), names)


def present(found):
    return [{name for name, value in s.labels.items() if value} for s in found.collection.studies]


def test_chestx_ray14_labels_seven_groups(tmp_path):
    write_table(tmp_path, "", "images_001/images/0_000.png", "images_001/images/1_000.png")
    (tmp_path / "Data_Entry_2017_v2020.csv").write_text(
        "Image Index,Finding Labels,Patient ID,Patient Age,Patient Gender,View Position\n"
        "0_000.png,Mass|Infiltration|Hernia,0,058Y,F,PA\n"
        "1_000.png,No Finding,1,411,M,AP\n"
        "2_000.png,Edema,2,30,M,AP\n"
    )
    found = read(tmp_path)
    assert present(found) == [{"nodule", "opacity"}, set()]
    assert len(found.collection.studies[0].labels) == 7 and found.collection.dropped.total() == 1
    assert groups_of(found.collection.studies) == {
        "view": {"AP": [1], "PA": [0]},
        "sex": {"female": [0], "male": [1]},
        "age": {"40 to 59": [0], "unknown": [1]},
    }
    assert present(read(tmp_path, OBSERVATIONS))[0] == {"Lung Lesion", "Lung Opacity"}


def test_a_source_with_reports_is_known_by_its_files(tmp_path):
    found = read(invent_mimic(tmp_path, 6))
    assert (found.kind, len(found.collection.studies)) == ("mimic_cxr", 6)
    assert found.equalized


def chestx_ray14(folder, layout):
    names = [f"{patient:08d}_00{visit}.png" for patient in range(1, 7) for visit in (0, 1)]
    rows = [f"{name},Mass|Hernia,{int(name[:8])},AP," for name in names]
    header = "Image Index,Finding Labels,Patient ID,View Position,"
    places = (f"images_00{1 + n % 2}/images/{name}" for n, name in enumerate(names))
    write_table(folder, "\n".join([header, *rows]), *places, name="Data_Entry_2017.csv")
    (folder / "train_val_list.txt").write_text("\n".join(names[:8]))
    (folder / "test_list.txt").write_text("\r\n".join(names[8:]))
    (folder / "BBox_List_2017.csv").write_text(
        f"Image Index,Finding Label,Bbox [x,y,w,h],,,\n{names[0]},Mass,256,512,256,128\n"
    )
    for part in {"packed": ("images_001", "images_002"), "mixed": ("images_002",)}.get(layout, ()):
        shutil.make_archive(folder / part, "gztar", folder / part)
        shutil.rmtree(folder / part)
    if layout == "mixed":  # unpacked already, so never opened beyond its first file
        whole = shutil.make_archive(folder / "images_001", "gztar", folder / "images_001")
        with open(whole, "r+b") as file:  # noqa: PTH123
            file.seek(-4, 2), file.write(b"\0\0\0\1")
    return shutil.make_archive(folder, "zip", folder) if layout == "zip" else folder


@pytest.mark.parametrize("layout", ["kaggle", "packed", "mixed", "zip"])
def test_chestx_ray14_as_it_is_downloaded(tmp_path, layout):
    source = chestx_ray14(tmp_path / "nih", layout)
    found = read(source, ["nodule", "hernia", "pneumothorax", "aorta"])
    first, *_ = studies = found.collection.studies
    assert (found.kind, len(studies)) == ("chestx_ray14", 12)
    assert first.labels == {"nodule": True, "hernia": True, "pneumothorax": False}
    assert (first.positions, first.boxes) == (("AP",), {"nodule": ((0.25, 0.5, 0.5, 0.625),)})
    parts, _ = split_studies(studies, split_file=None, seed=0)
    assert {study.patient for study in parts["test"]} == {"nih-5", "nih-6"}
    assert len(read_source("custom", str(source)).studies[0].labels) == 9


def test_the_benchmark_has_nihs_own_labels_and_split(tmp_path, capsys):
    source = str(chestx_ray14(tmp_path, "kaggle"))
    studies = read_source("chestx_ray14", source).studies
    assert len(studies[0].labels) == 14 and list(studies[0].boxes) == ["mass"]
    assert {name for name, value in studies[0].labels.items() if value} == {"mass", "hernia"}
    assert [study.split for study in studies] == ["train"] * 8 + ["test"] * 4
    # A model that learnt them is tested on the same labels, and any other on the groups.
    assert present(read(source, list(studies[0].labels)))[0] == {"mass", "hernia"}
    assert present(read(source, ["nodule", "mass"]))[0] == {"nodule", "mass"}
    assert not capsys.readouterr().err
    for name in "test_list.txt", "train_val_list.txt":
        (tmp_path / name).unlink()
    read_source("chestx_ray14", source)
    assert "not the official one" in capsys.readouterr().err


VIEWS = ["train/patient1/study1/view1_frontal", "train/patient1/study1/view2_lateral"]
VIEWS += ["train/patient1/study2/view1_frontal", "valid/patient2/study1/view1_frontal"]


@pytest.mark.parametrize("in_batches", [False, True])
def test_the_original_chexpert_in_a_renamed_folder(tmp_path, in_batches):
    cells = ["Frontal,AP,,-1.0", "Lateral,,,-1.0", "Frontal,PA,1.0,", "Frontal,AP,,1.0"]
    rows = [f"CheXpert-v1.0/{view}.jpg,{row}" for view, row in zip(VIEWS, cells, strict=True)]
    header, first = "Path,Frontal/Lateral,AP/PA,No Finding,Pleural Effusion", ""
    images = [f"{view}.jpg" for view in VIEWS]
    if in_batches:
        first = "CheXpert-v1.0 batch 1 (validate & csv)/"
        images = [name.replace("train", "CheXpert-v1.0 batch 3 (train 2)") for name in images]
        images[-1] = first + images[-1]
    train = write_table(tmp_path, "\n".join([header, *rows[:3]]), *images, name=f"{first}train.csv")
    write_table(tmp_path, "\n".join([header, rows[3]]), name=f"{first}valid.csv")
    found = read(tmp_path, OBSERVATIONS)
    assert [(s.id, s.patient, s.positions, s.split) for s in found.collection.studies] == [
        ("patient1_study1", "patient1", ("AP", "LATERAL"), "train"),
        ("patient1_study2", "patient1", ("PA",), "train"),
        ("patient2_study1", "patient2", ("AP",), "val"),
    ]
    assert present(found) == [{"Pleural Effusion"}, {"No Finding"}, {"Pleural Effusion"}]
    assert present(read(train)) == [{"effusion"}, set()]


def test_chexpert_plus_in_chunks_and_anonymised_apart(tmp_path):
    rows = [
        f"{v}.jpg,{v[6:14]},All.,Seen at Ward {'ABCD'[n]}.,{v[:5]}" for n, v in enumerate(VIEWS)
    ]
    header = "path_to_image,deid_patient_id,report,section_findings,split"
    images = [f"png_chexpert_plus_chunk_{n % 2}/PNG/{view}.png" for n, view in enumerate(VIEWS)]
    write_table(tmp_path, "\n".join([header, *rows]), *images, name="df_chexpert_plus_240401.csv")
    found = read(tmp_path)
    assert found.kind == "chexpert"
    assert [(s.report[-2], len(s.images), s.split) for s in found.collection.studies] == [
        ("A", 2, "train"),
        ("C", 1, "train"),
        ("D", 1, "val"),
    ]
