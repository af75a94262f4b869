"""MIMIC-CXR is credentialed: every tree and report here is invented."""

import gzip
import json
import zipfile

import pytest
from data_kit import read_source

from cxr_jax.base.messages import InputError
from cxr_jax.data.datasets.phantoms import draw_phantom
from cxr_jax.data.datasets.registry import DATASETS
from cxr_jax.data.splits import split_studies
from tools.invent_mimic import invent_mimic


@pytest.fixture
def tree(tmp_path):
    return invent_mimic(tmp_path / "mimic-cxr-jpg/2.0.0", 10)


def read(source, section="findings"):
    return read_source("mimic_cxr", str(source), section)


def unzip_table(tree, name, old="", new=""):
    packed = tree / f"mimic-cxr-2.0.0-{name}.csv.gz"
    text = gzip.decompress(packed.read_bytes()).decode()
    packed.with_suffix("").write_text(text.replace(old, new))
    packed.unlink()
    return text


def test_studies_views_and_the_official_split(tree):
    view_of = {line[:36]: line.split(",")[-1] for line in unzip_table(tree, "metadata").split()}
    studies = read(tree.parent.parent).studies
    assert [study.id for study in studies] == [f"s{50_000_000 + n}" for n in range(10)]
    for index, study in enumerate(studies):
        assert study.report == draw_phantom(index).report
        assert study.labels is None  # -chexpert.csv is there, but it labels the impression
    views = [[view_of[path.stem] for path in study.images] for study in studies[:4]]
    assert views == [["PA", "LATERAL"], ["AP"], ["AP", "LL"], [""]]
    parts, _ = split_studies(studies, split_file=None, seed=0)
    assert [len(part) for part in parts.values()] == [6, 2, 2] and parts["val"] == studies[2:4]
    assert (
        read(tree, "both").studies[0].report
        == f"Findings: {studies[0].report} Impression: Normal phantom."
    )


def test_reports_are_a_separate_download(tree, tmp_path):
    expected = read(tree).studies
    with zipfile.ZipFile(tmp_path / "aside.zip", "w") as archive:
        for path in tree.rglob("*.txt"):
            archive.write(path, path.relative_to(tree))
            path.unlink()
    with pytest.raises(InputError, match=r"reports are missing.*mimic-cxr-reports\.zip"):
        read(tree)
    (tmp_path / "aside.zip").rename(tree / "mimic-cxr-reports.zip")
    assert read(tree).studies == expected


def test_a_partial_download_is_counted(tree, capsys):
    next(tree.rglob("s50000000.txt")).unlink()
    next(tree.rglob("s50000001/*.jpg")).unlink()
    next(tree.rglob("s50000002.txt")).write_text(" IMPRESSION: Invented.")
    next(tree.glob("*metadata*")).unlink()
    collection = read(tree)
    reasons = ("report file missing", "image files missing", "no text in the chosen section")
    assert collection.dropped == dict.fromkeys(reasons, 1)
    assert "views are chosen by file name" in capsys.readouterr().err


@pytest.mark.parametrize(
    "table, old, message",
    [("split", "validate", "unknown split 'x'"), ("split", "50000003", "study_id 'x' is not")],
)
def test_bad_tables(tree, table, old, message):
    unzip_table(tree, table, old, "x")
    with pytest.raises(InputError, match=f"{table}.csv.*{message}"):
        read(tree)


def test_ids_that_became_floats(tree):
    expected = read(tree).studies
    unzip_table(tree, "split", ",50000003,", ",50000003.0,")
    assert read(tree).studies == expected


def test_only_its_files_are_equalised():
    assert [name for name, dataset in DATASETS.items() if dataset.equalized] == ["mimic_cxr"]


def test_r2gen_entries_are_grouped_into_studies(tree):
    (folder := tree.parent / "r2gen").mkdir()
    (tree / "files").rename(folder / "images")
    images = sorted(folder.rglob("s50000000/*.jpg"))
    study = {"study_id": 50000000, "subject_id": 10000000, "report": "Invented."}
    entries = [
        study | {"id": path.stem, "image_path": [str(path.relative_to(folder / "images"))]}
        for path in images
    ]
    (folder / "annotation.json").write_text(json.dumps({"test": entries}))
    (found,) = read(folder).studies
    assert (found.id, found.patient, found.split) == ("s50000000", "p10000000", "test")
    assert list(found.images) == images
