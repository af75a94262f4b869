"""Sources with labels and no reports. All of them are invented."""

import shutil

import pytest
from data_kit import read_source, write_table
from PIL import Image
from run_kit import save_phantom

from cxr_jax.base.errors import InputError
from cxr_jax.data.datasets.any_source import read_any
from cxr_jax.data.datasets.dataset import Source
from cxr_jax.data.splits import split_studies
from cxr_jax.evaluation.groups import groups_of
from cxr_jax.findings.names import GROUPS, OBSERVATIONS
from tools.invent_mimic import invent_mimic


def read(source, names=GROUPS):
    return read_any(Source(source=str(source)), names)


def present(found):
    return [{name for name, value in s.labels.items() if value} for s in found.collection.studies]


def test_chestx_ray14_labels_seven_groups(tmp_path):
    for index in range(2):
        save_phantom(index, tmp_path / f"images_001/images/{index}_000.png")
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


def test_a_table_with_a_column_for_each_finding(tmp_path):
    for index in range(3):
        save_phantom(index, tmp_path / f"{index}.png")
    table = tmp_path / "labels.csv"
    table.write_text("Path;CARDIOMEGALY;Pleural Effusion\n0.png;1.0;\n1.png;no;-1\n2.png;0;0\n")
    assert present(read(table)) == [{"cardiomegaly"}, {"effusion"}, set()]
    table.write_text("image,edema\n0.png,1\n1.png,mild\n")
    with pytest.raises(InputError, match="line 3: the label 'mild'"):
        read(table)
    table.write_text("image,colour\n0.png,1\n")
    with pytest.raises(InputError, match="no column 'report', nor one for a finding"):
        read(table)


def test_a_source_with_reports_is_known_by_its_files(tmp_path):
    found = read(invent_mimic(tmp_path, 6))
    assert (found.kind, found.has_reports, len(found.collection.studies)) == ("mimic_cxr", True, 6)
    assert found.equalized


def labels(folder, text, findings=""):
    source = write_table(folder, text, *"abcd")
    return {s.id: s.labels for s in read_source("custom", source, findings=findings).studies}


def test_finding_names():
    given = "Pleural Effusions, CHEST-TUBE,chest tube,ptx,Mass,"
    assert Source(findings=given).finding_names == (
        "effusion",
        "chest_tube",
        "pneumothorax",
        "mass",
    )
    for bad in "a;b", "=1+1", "<b>", "7", "x" * 61:
        with pytest.raises(InputError, match=r"data\.findings: .* is not a name"):
            _ = Source(findings=bad).finding_names


def test_blank_is_absent_but_na_is_unknown(tmp_path):
    text = "image,ChestTube,Pneumothorax\na,1,NA\nb,,?\nc,unknown,yes\nd,n/a,#N/A"
    assert labels(tmp_path, text, "chest_tube,pneumothorax,hernia") == {
        "a": {"chest_tube": True},
        "b": {"chest_tube": False},
        "c": {"pneumothorax": True},
    }


def test_an_unused_column_of_labels_is_named_with_its_flag(tmp_path, capsys):
    text = "image,Chest Tube,Pneumothorax,ward,Device\na,1,0,3,Acme\nb,0,1,1,Acme"
    assert labels(tmp_path, text)["b"] == {"pneumothorax": True}
    warning = capsys.readouterr().err
    assert "'Chest Tube', 'ward', 'Device'" in warning
    assert "--config.data.findings=pneumothorax,chest_tube\n" in warning
    with pytest.raises(InputError, match=r"--config\.data\.findings=chest_tube$"):
        labels(tmp_path, "image,Chest Tube\na,1")


def test_the_flag_keeps_what_reports_teach_and_unmarked_columns_go_unnamed(tmp_path, capsys):
    labels(tmp_path, "image,report,Chest Tube,hernia\na,No effusion.,1,unknown")
    warning = capsys.readouterr().err
    assert f"findings={','.join(GROUPS)},chest_tube\n" in warning and "hernia" not in warning
    with pytest.raises(InputError, match="no rows under its header"):
        labels(tmp_path, "image,Effusion\n")


def test_labels_with_few_reports(tmp_path):
    text = (
        "image,report,edema,effusion,diagnosis\na,Wet.,1,,pneumonia\nb,,0,,\nc,-,NA,,\nd,Dry.,NA,,"
    )
    found = read_source("custom", write_table(tmp_path, text, *"abcd"))
    assert [(s.report, s.labels) for s in found.studies] == [
        ("Wet.", {"edema": True}),
        ("", {"edema": False}),
        ("Dry.", {}),
    ]
    assert found.dropped == {"no report and no known label": 1}


@pytest.mark.parametrize("heading", ["Finding Labels", "findings", "diagnosis"])
def test_one_column_that_lists_findings(tmp_path, heading):
    text = f"image,{heading}\na,Mass|Chest tube\nb,No Finding\nc,Edema; Nodule\nd,NA"
    assert labels(tmp_path, text, "nodule,chest_tube,hernia") == {
        "a": {"nodule": True, "chest_tube": True},
        "b": {"nodule": False, "chest_tube": False},
        "c": {"nodule": True, "chest_tube": False},
    }


def test_boxes_in_pixels_or_shares(tmp_path):
    for name in "abc":
        Image.linear_gradient("L").resize((200, 100)).save(tmp_path / name, "PNG")
    text = 'image,mass,mass_box\na,1,"[20, 10, 100, 50]"\nb,,0.1 0.1 0.5 0.5|0.6 0.6 1 1\nc,0,'
    found = read(write_table(tmp_path, text))
    assert present(found) == [{"nodule"}, {"nodule"}, set()]
    box = (0.1, 0.1, 0.5, 0.5)
    boxes = [study.boxes for study in found.collection.studies]
    assert boxes == [{"nodule": (box,)}, {"nodule": (box, (0.6, 0.6, 1, 1))}, {}]
    for bad in "1 2 3", "100 50 20 10", "20 10 300 50":
        with pytest.raises(InputError, match=f"line 2: the box '{bad}'"):
            read(write_table(tmp_path, f"image,mass,mass_box\na,1,{bad}"))


def test_the_review_pages_marks(tmp_path, capsys):
    text = '\ufeff"id","image","folder","edema","aorta"\n'
    text += f'"s","{tmp_path}/a;{tmp_path}/b","x","1","unknown"'
    (study,) = read(write_table(tmp_path, text, "a", "b")).collection.studies
    assert (len(study.images), study.labels) == (2, {"edema": True})
    assert "not used" not in capsys.readouterr().err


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
    assert (found.kind, found.has_reports, len(studies)) == ("chestx_ray14", False, 12)
    assert first.labels == {"nodule": True, "hernia": True, "pneumothorax": False}
    assert (first.positions, first.boxes) == (("AP",), {"nodule": ((0.25, 0.5, 0.5, 0.625),)})
    parts, _ = split_studies(studies, split_file=None, seed=0)
    assert {study.patient for study in parts["test"]} == {"nih-5", "nih-6"}
    assert len(read_source("custom", str(source)).studies[0].labels) == 9


VIEWS = ["train/patient1/study1/view1_frontal", "train/patient1/study1/view2_lateral"]
VIEWS += ["train/patient1/study2/view1_frontal", "valid/patient2/study1/view1_frontal"]


def test_the_original_chexpert_in_a_renamed_folder(tmp_path):
    cells = ["Frontal,AP,,-1.0", "Lateral,,,-1.0", "Frontal,PA,1.0,", "Frontal,AP,,1.0"]
    rows = [f"CheXpert-v1.0/{view}.jpg,{row}" for view, row in zip(VIEWS, cells, strict=True)]
    header, images = (
        "Path,Frontal/Lateral,AP/PA,No Finding,Pleural Effusion",
        [f"{v}.jpg" for v in VIEWS],
    )
    train = write_table(tmp_path, "\n".join([header, *rows[:3]]), *images, name="train.csv")
    write_table(tmp_path, "\n".join([header, rows[3]]), name="valid.csv")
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
    assert (found.kind, found.has_reports) == ("chexpert", True)
    assert [(s.report[-2], len(s.images), s.split) for s in found.collection.studies] == [
        ("A", 2, "train"),
        ("C", 1, "train"),
        ("D", 1, "val"),
    ]
