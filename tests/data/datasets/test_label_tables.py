"""A user's table of labels, in the forms that people have. Every table is invented."""

import json

import pytest
from data_kit import read_source, write_table
from PIL import Image

from cxr_jax.base.messages import InputError
from cxr_jax.data.datasets.dataset import Source
from cxr_jax.data.datasets.registry import read_any
from cxr_jax.data.tables.rows import format_csv
from cxr_jax.findings.names import GROUPS


def studies(folder, text, findings="", name="table.csv"):
    """A bar with spaces round it ends a line. The images a to d are 200 by 100."""
    for image in "abcd":
        Image.linear_gradient("L").resize((200, 100)).save(folder / image, "PNG")
    source = write_table(folder, text.replace(" | ", "\n"), name=name)
    return {study.id: study for study in read_source("custom", source, findings=findings).studies}


def labels(folder, text, findings=""):
    """Returns each image's labels as 1, 0 or ?, in the order of the findings."""
    found = studies(folder, text, findings)
    names = Source(findings=findings).finding_names
    rows = (
        found[image].labels if image in found else {} for image in "abcd" if f"| {image}" in text
    )
    cells = ("".join(str(int(row[n])) if n in row else "?" for n in names) for row in rows)
    return " ".join(cells)


@pytest.mark.parametrize(
    ("findings", "text", "expected"),
    [
        # A column for each finding
        ("cardiomegaly,effusion", "Path;CARDIOMEGALY;Pleural Effusion | a;1.0; | b;no;-1 | c;0;0",
         "10 01 00"),
        ("chest_tube,ptx,hernia", "image,ChestTube,Pneumothorax | a,1,NA | b,,? | c,unknown,yes",
         "1?? 0?? ?1?"),
        ("chest_tube,mass,low_volume",
         "image,Chest drain,Lung mass,Hypoinflation | a,1,0,0 | b,0,1,0 | c,0,0,1", "100 010 001"),
        ("nodule,mass", "image,nodule,mass | a,0,1 | b,0,unknown | c,unknown,0", "11 0? ?0"),
        # A row that nobody read
        ("edema,mass", "image,edema,mass,portable | a,1,0,1 | b,,,1 | c,,1,0", "10 ?? 01"),
        ("edema", "image,edema | a,x | b, | c,", "1 0 0"),
        ("edema", "image,edema,No Finding,Fracture | a,,1, | b,,, | c,,,1 | d,-1,,", "0 ? 0 1"),
        ("edema", "image,finding | a,Edema | b, | c,Normal | d,todo", "1 ? 0 ?"),
        ("edema", "image,finding | a,Edema | b, | c,Mass", "1 0 0"),
        # A list of findings
        ("nodule,chest_tube,hernia",
         "image,findings | a,Mass|Chest tube | b,No Finding | c,Edema; Nodule | d,NA",
         "11? 00? 10? ???"),
        ("effusion,edema", "image,labels | a,['Effusion' 'Edema'] | b,[] | c,['Edema']",
         "11 00 01"),
        ("pneumonia,covid_19",
         "image,diagnosis | a,Pneumonia/Viral/COVID-19 | b,Viral pneumonia | c,Not pneumonia",
         "11 10 00"),
        ("effusion,mass",
         "image,class | a,pericardial effusion | b,loculated pleural effusion | c,Lung mass",
         "00 10 01"),
        ("nodule,mass", "image,class | a,Nodule/Mass | b,Mass | c,Normal", "10 11 00"),
        ("edema,mass", 'image,label | a,"{""choices"": [""Edema"", ""Mass""]}" | b,Mass | c,Normal',
         "11 01 00"),
        # A finding's own column overrules the list, and a narrower one only its own entry.
        ("ptx", "image,labels,Pneumothorax | a,Pneumothorax,NO | b,Normal,YES | c,Pneumothorax,",
         "0 1 ?"),
        ("opacity", "image,labels,Pneumonia | a,Pneumonia,NO | b,Infiltration,NO | c,Normal,YES",
         "0 1 1"),
        # A row for each finding
        ("edema,opacity",
         "image,finding,present | a,Edema,0 | a,Pneumonia,0 | a,Consolidation,1 | b,Edema,1"
         " | c,No finding,1", "01 1? 00"),
        ("edema", "image,finding,label | a,Edema,no | b,Edema,yes | c,Edema,", "0 1 ?"),
        ("edema,mass", "image,class_name,class_id | a,Edema,0 | a,Mass,1 | b,Mass,1 | c,Edema,0",
         "11 01 10"),
        ("edema", "Date,2024-01-31 | image,patient,edema | a,P,1 | b,Q,0", "1 0"),
        ("edema,mass", "image,edema,mass | a,x, | a,,x | b,,", "11 00"),
        ("opacity", "image,class,Target | a,Lung Opacity,1 | b,Normal,0 | c,No Lung Opacity,0",
         "1 0 0"),
        # A row for each reader
        ("edema", "image,annotator,edema | a,1,1 | a,2,0 | a,3,0 | b,1,1 | b,2,1 | b,3,0"
         " | c,1,1 | c,2,0 | d,1,1 | d,2,NA", "0 1 ? 1"),
        ("edema", "image,class_name,rad_id | a,Edema,R1 | a,Edema,R1 | a,Mass,R2 | a,No finding,R3"
         " | b,Edema,R1 | b,Mass,R1 | b,Edema,R2 | b,Mass,R3 | c,Mass,R1", "0 1 0"),
    ],
)  # fmt: skip
def test_labels_as_people_write_them(tmp_path, findings, text, expected):
    assert labels(tmp_path, text, findings) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,edema | a,1 | b,mild", "line 3: the label 'mild'"),
        ("image,colour | a,1", "no column 'report', nor one for a finding"),
        ("image,Chest Tube | a,1", r"--config\.data\.findings=chest_tube$"),
        ("image,Effusion", "no rows under its header"),
        ("key,class_name | a,Edema", r"no column 'image'.*found: 'key', 'class_name'"),
        ("image,edema | a,1 | b,-1", "'edema' has -1 and no 0"),
        ("image,edema | a,1 | b,-1 | c,", "'edema' has -1 and no 0"),
        ("image,edema,mass | a,1,0 | b,-1,1", "'edema' has -1 and no 0"),
        ("image,edema | a,1 | a,0 | a,0", "lines 2, 3, 4: .* a column 'reader'"),
        ("image,class | a,Edema | a,No finding", "lines 2, 3: .* a column 'reader'"),
        ("image,finding,value | a,Edema,not seen", "line 2: the label 'not seen' under 'value'"),
        ("image,finding,seen | a,Edema,1 | b,Edema,0", "'seen' may say .* name it 'present'"),
        ('image,label | a,"{""Edema"": 0}"', "neither a list of findings nor a box"),
        ('image,label | a,"{""choices"": ["', "not valid JSON"),
        ("image,mass,mass_box | a,1,1 2 3", "line 2: the box '1 2 3'"),
        ("image,mass,mass_box | a,1,100 50 20 10", "line 2: the box 100 50 20 10"),
        ("image,mass,mass_box | a,1,20 10 300 50", "line 2: the box 20 10 300 50"),
        ("image,mass,mass_box | a,1,x=5 y=5 w=20 h=20", "line 2: the box 'x=5"),
        ("image,class,bbox | a,Mass,5 5 20 20", "line 2: the box '5 5 20 20' cannot be read"),
        ("image,class,x,y,w,h | a,Mass|Edema,5,5,9,9", "may show 'Mass' or 'Edema'"),
        ("image,class,x,y,w,h | a,Mass,5,5,9,", "line 2: .* not four numbers"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
        studies(tmp_path, text)


def test_disagreements_are_counted(tmp_path, capsys):
    studies(tmp_path, "image,reader,edema | a,A,1 | a,B,0 | a,C,1 | b,A,0 | b,B,0")
    assert "readers disagree on 1 of 2 images" in capsys.readouterr().err


STUDIO = {"x": 10, "y": 10, "width": 40, "height": 40, "rectanglelabels": ["Mass"]}


@pytest.mark.parametrize(
    "text",
    [
        'image,mass,mass_box | a,1,"[20, 10, 100, 50]" | b,0,',
        "image,mass,mass_box | a,,0.1 0.1 0.5 0.5 | b,0,",
        """image,mass,mass_boxes | a,1,"[{'y': 10, 'x': 20, 'width': 80, 'height': 40}]" | b,0,""",
        "image,class,x_min,y_min,x_max,y_max,width,height | a,Mass,20,10,100,50,200,100"
        " | a,Hernia,1,1,9,9,200,100 | b,No finding,0,0,1,1,200,100",
        "image,x,y,w,h,mass,edema | a,20,10,80,40,1,0 | a,1,1,9,9,0,1 | b,,,,,0,0",
        "image,x,y,width,height,mass | a,20,10,80,40,1 | b,,,,,0",
        "image,class,reader,x1,y1,x2,y2 | a,Mass,A,20,10,100,50 | b,Mass,A,1,1,9,9"
        " | b,Normal,B,,,, | b,Normal,C,,,,",
        format_csv(["image", "label"], [["a", json.dumps([STUDIO])], ["b", "[]"]]),
    ],
)
def test_boxes_as_people_write_them(tmp_path, text):
    found = studies(tmp_path, text, "nodule")
    assert [(study.labels, study.boxes) for study in found.values()] == [
        ({"nodule": True}, {"nodule": ((0.1, 0.1, 0.5, 0.5),)}),
        ({"nodule": False}, {}),
    ]


def test_several_boxes_in_a_cell_or_in_a_json_tables_own_list(tmp_path):
    expected = {"nodule": ((0.1, 0.1, 0.5, 0.5), (0.6, 0.6, 1, 1))}
    assert (
        studies(tmp_path, "image,mass,mass_box | a,1,.1 .1 .5 .5|.6 .6 1 1")["a"].boxes == expected
    )
    drawn = [STUDIO, STUDIO | {"x": 60, "y": 60}]
    text = json.dumps([{"image": "a", "label": drawn}])
    assert studies(tmp_path, text, name="table.json")["a"].boxes == expected
    drawn[0] = STUDIO | {"rotation": 30}
    with pytest.raises(InputError, match="rotated"):
        studies(tmp_path, json.dumps([{"image": "a", "label": drawn}]), name="table.json")


def test_boxes_of_no_finding_that_is_read_are_named(tmp_path, capsys):
    studies(tmp_path, "image,mass,lung_box,cx,cy,w,h | a,1,1 1 9 9,5,5,2,2")
    assert "not used: 'lung_box', 'cx', 'cy', 'w', 'h'" in capsys.readouterr().err


def test_an_id_finds_its_file(tmp_path):
    source = write_table(tmp_path, "image_id,class\n1.2.3,Edema", "dicom/1.2.3.png", "1.2.3.json")
    assert read_source("custom", source).studies[0].images == (tmp_path / "dicom/1.2.3.png",)
    (tmp_path / "1.2.3.jpg").touch()
    with pytest.raises(InputError, match=r"line 2: the id 1\.2\.3 could be .*data\.images"):
        read_source("custom", source)
    assert read_source("custom", source, images=str(tmp_path / "dicom")).studies


@pytest.mark.parametrize(
    "text",
    [
        "id,finding,stated,probability,mark,note,report,notice,present,image,folder"
        " | s,edema,yes,0.9,wrong,,Edema.,Research.,0,a,x",
        "id,report,findings,p_edema,images,notice,status | s,Edema.,edema,0.9,a,Research.,ok",
        "id,findings,p_edema,images | s,edema,0.9,a",
        "id,report,reference | s,Edema.,Normal.",
    ],
)
def test_a_models_own_output_is_never_the_truth(tmp_path, text):
    with pytest.raises(InputError, match=r"a model's own output.*labels\.csv"):
        read_any(Source(source=write_table(tmp_path, text.replace(" | ", "\n"), "a")), GROUPS)


def test_the_review_pages_labels(tmp_path, capsys):
    rows = [
        ["s", f"{tmp_path}/a;{tmp_path}/b", "x", 1, "unknown", "unknown", "No edema."],
        ["t", f"{tmp_path}/c", "x", "unknown", "unknown", "unknown", "yes"],
    ]
    text = format_csv(["id", "image", "folder", "edema", "aorta", "hernia", "reader_note"], rows)
    found = read_any(Source(source=write_table(tmp_path, "\ufeff" + text, *"abc")), GROUPS)
    (study,) = found.collection.studies
    assert (len(study.images), study.labels, study.report) == (2, {"edema": True}, "")
    assert not capsys.readouterr().err


def test_finding_names():
    given = "Pleural Effusions, CHEST-TUBE,chest tube,ptx,Lung Opacity,Chest drain,"
    names = "effusion", "chest_tube", "pneumothorax", "opacity", "chest_drain"
    assert Source(findings=given).finding_names == names
    for bad in "a;b", "=1+1", "<b>", "7", "x" * 61:
        with pytest.raises(InputError, match=r"data\.findings: .* is not a name"):
            _ = Source(findings=bad).finding_names


def test_an_unused_column_of_labels_is_named_with_its_flag(tmp_path, capsys):
    text = "image,Chest Tube,Pneumothorax,ward,Device | a,1,0,3,Acme | b,0,1,1,Acme"
    assert studies(tmp_path, text)["b"].labels == {"pneumothorax": True}
    warning = capsys.readouterr().err
    assert "'Chest Tube', 'ward', 'Device'" in warning
    assert "--config.data.findings=pneumothorax,chest_tube\n" in warning
    # Beside reports, the flag keeps the findings that those teach.
    studies(tmp_path, "image,report,Chest Tube | a,No effusion.,1")
    assert f"findings={','.join(GROUPS)},chest_tube\n" in capsys.readouterr().err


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


def test_the_shared_tables_read_as_their_plain_forms(shared):
    def read(table, findings):
        images = str(table.parent / "train") if table.parent.name == "image_ids" else None
        found = read_source("custom", str(table), findings=findings, images=images).studies
        return {study.images: (study.labels, study.boxes) for study in found}

    tables = [t for t in shared.glob("hard_inputs_3/*/*.csv") if t.name != "plain.csv"]
    assert len(tables) == 11
    for table in tables:
        plain = table.with_name("plain.csv")
        findings = ",".join(
            h for h in plain.read_text().split()[0].split(",")[2:] if "box" not in h
        )
        if table.parent.name == "minus_one":
            with pytest.raises(InputError, match="has -1 and no 0"):
                read(table, findings)
        else:
            assert read(table, findings) == read(plain, findings), table
