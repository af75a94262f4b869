"""IU X-Ray's layouts and the custom table, on invented studies. Sources do not open images."""

import json
import shutil

import pytest
from data_kit import read_source

from cxr_jax.base.messages import InputError
from cxr_jax.data.datasets.iu_xray import mesh_labels
from cxr_jax.data.splits import split_studies
from cxr_jax.findings.names import FURTHER, GROUPS

# number -> findings, MeSH, image -> projection
IU = {
    1: ("A big heart, drawn & invented.", "Cardiomegaly/mild", {"1001": "Frontal"}),
    2: ("All invented.", "normal", {"1001": "Lateral", "2001": "Lateral", "3001": "Frontal"}),
    3: ("", "normal", {"1001": "Frontal"}),
    4: ("No picture.", "normal", {}),
}


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def open_i(folder):
    for number, (findings, mesh, images) in IU.items():
        names = [f"CXR{number}_IM-0007-{image}" for image in images]
        write(
            folder / f"reports/ecgen-radiology/{number}.xml",
            f"""<eCitation><uId id="CXR{number}"/><MeSH><major>{mesh}</major></MeSH>
            <AbstractText Label="FINDINGS">{findings.replace("&", "&amp;")}</AbstractText>
            <AbstractText Label="IMPRESSION">Fine.</AbstractText>
            {"".join(f'<parentImage id="{name}"/>' for name in names)}</eCitation>""",
        )
        for name in names:
            write(folder / f"png/{name}.png")
    return folder


def open_i_archives(folder):
    for part in ("reports", "png"):
        made = shutil.make_archive(folder / part, "gztar", open_i(folder / ".loose") / part)
        shutil.move(made, folder / f"NLMCXR_{part}.tgz")
    return folder / "NLMCXR_png.tgz"


def kaggle(folder):
    reports, projections = "uid,MeSH,findings,impression\n", "uid,filename,projection\n"
    for number, (findings, mesh, images) in IU.items():
        reports += f'{number},{mesh},"{findings}",Fine.\n'
        for image, projection in images.items():
            path = write(folder / f"images/images_normalized/{number}_IM-0007-{image}.dcm.png")
            projections += f"{number},{path.name},{projection}\n"
    write(folder / "indiana_reports.csv", reports)
    write(folder / "indiana_projections.csv", projections)
    return folder


def kaggle_zip(folder):
    return shutil.make_archive(folder / "archive", "zip", kaggle(folder / "loose"))


def r2gen(folder):
    entries = []
    for number in (1, 2):
        name = f"CXR{number}_IM-0007"
        write(folder / f"iu_xray/images/{name}/0.png")
        entries.append({"id": name, "report": IU[number][0], "image_path": [f"{name}/0.png"]})
    write(folder / "iu_xray/annotation.json", json.dumps({"train": entries}))
    return folder


def iu(source, section="findings"):
    return read_source("iu_xray", str(source), section)


@pytest.mark.parametrize("layout", [open_i, open_i_archives, kaggle, kaggle_zip, r2gen])
def test_every_layout_gives_the_same_studies(tmp_path, layout):
    collection = iu(layout(tmp_path))
    studies = collection.studies
    assert [(s.id, s.report) for s in studies] == [("CXR1", IU[1][0]), ("CXR2", IU[2][0])]
    assert all(path.is_absolute() and path.is_file() for s in studies for path in s.images)
    if layout is not r2gen:
        assert [s.labels["cardiomegaly"] for s in studies] == [True, False]
        assert collection.dropped == {"no text in the chosen section": 1, "no image listed": 1}


@pytest.mark.parametrize("layout, views", [(open_i, ["1001", "2001"]), (kaggle, ["3001", "1001"])])
def test_two_of_three_views(tmp_path, layout, views):
    assert [path.name.split("-")[2][:4] for path in iu(layout(tmp_path)).studies[1].images] == views


def test_mesh_labels_further_findings_on_request():
    terms = ["Pneumothorax/left", "Thickening/lung", "Fractures, Bone/ribs"]
    assert list(mesh_labels(terms)) == list(GROUPS)
    labels = mesh_labels(terms, FURTHER)
    assert [labels[name] for name in FURTHER] == [True, False, True]


def test_sections(tmp_path):
    reports = [study.report for study in iu(open_i(tmp_path), "both").studies]
    assert reports[1:] == ["Findings: All invented. Impression: Fine.", "Impression: Fine."]
    assert {study.report for study in iu(tmp_path, "impression").studies} == {"Fine."}
    with pytest.raises(InputError, match="findings only"):
        iu(r2gen(tmp_path / "other"), "both")


def test_incomplete_iu_folders(tmp_path, capsys):
    (open_i(tmp_path) / "png/CXR1_IM-0007-1001.png").unlink()
    assert iu(tmp_path).dropped["image files missing"] == 1
    assert "CXR1_IM-0007-1001.png" in capsys.readouterr().err
    for folder, message in {
        "png": "no IU X-Ray reports",
        "reports": "no images",
        "x": "no such",
    }.items():
        with pytest.raises(InputError, match=message):
            iu(tmp_path / folder)
    write(tmp_path / "reports/9.xml", "<eCitation><uId")
    with pytest.raises(InputError, match=r"9\.xml: not valid XML"):
        iu(tmp_path)


def test_the_real_collection_fills_the_standard_split(shared):
    collection = iu(shared / "iu_xray")
    annotation = shared / "iu_xray/r2gen_annotation.json"
    parts, dropped = split_studies(collection.studies, split_file=annotation, seed=0)
    assert [len(part) for part in parts.values()] == [2069, 296, 590] and not dropped
    assert sorted(collection.dropped.values()) == [88, 382, 530]
    expected = json.loads(annotation.read_text())["test"]
    assert {s.id: s.report for s in parts["test"]} == {
        entry["id"].split("_")[0]: entry["report"].strip() for entry in expected
    }


def custom(folder, text):
    for name in ("a.png", "b.png", "c.png", "more/a.png"):
        write(folder / name)
    return read_source("custom", str(write(folder / "table.csv", text)))


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    collection = custom(
        tmp_path,
        "\ufeffOur X-rays;;;;\n\nStudy ID;Patient;Image Path;Report;Split\n"
        '007;p1;more\\a.png;"One;\ntwo.";Training\n007;;b.png;;\n;;;;\n'
        f"8;p2;{tmp_path}/c.png;Three.; VALIDATE\n9;p3;gone.png;Four.;test\n10;p4;a.png;;test\n",
    )
    assert [(s.id, s.patient, s.images, s.report, s.split) for s in collection.studies] == [
        ("007", "p1", (tmp_path / "more/a.png", tmp_path / "b.png"), "One; two.", "train"),
        ("8", "p2", (tmp_path / "c.png",), "Three.", "val"),
    ]
    assert collection.dropped == {"image files missing": 1, "no text in the chosen section": 1}


def test_without_a_study_column_each_image_is_a_study_and_a_patient(tmp_path):
    studies = custom(tmp_path, "image,report\na.png,A.\nmore/a.png,B.\nb.png,C.\nb.png,C.").studies
    assert {s.id: s.report for s in studies} == {"a.png": "A.", "more_a": "B.", "b": "C."}
    assert len({study.patient for study in studies}) == 3


@pytest.mark.parametrize(
    "rows, message",
    [
        ("a.png,A.,1,p,train\nb.png,B.,2,p,test", "patient p is in both train and test"),
        ("a.png,A.,1,p1,train\nb.png,B.,2,P1,test", "patient p1 is in both train and test"),
        (
            "a.png,A.,1,p,train\nmore/../a.png,B.,2,q,test",
            "lines 2 and 3: the image .* two studies",
        ),
        ("a.png,A.,1,007,train\nb.png,B.,2,7.0,test", "patient 007 is in both"),
        ("a.png,A.,1,p,\na.png,B.,2,q,", "is in two studies"),
        ("a.png,A.,1,p,train\nb.png,B.,1,p,train", "study 1 has more than one report"),
        ("a.png,A.,1,p,train\nb.png,A.,1,p,test", "study 1 has more than one split"),
        ("a.png,A.,1,p,2", "line 2: split '2' is not"),
        ("a.png,A.,1.23E+15,p,\nb.png,A.,1.23E+15,p,", "line 2: a spreadsheet has rounded"),
        ("gone.png,A.,1,p,train", "no usable study.*gone.png"),
        ("", "no rows under its header"),
    ],
)
def test_bad_tables(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        studies = custom(tmp_path, f"image,report,study,patient,split\n{rows}").studies
        split_studies(studies, split_file=None, seed=0)
