import json
from pathlib import Path

import pytest

from cxr_jax.base.messages import InputError
from cxr_jax.data.splits import split_studies
from cxr_jax.data.study import Study


def study(name, patient=None, split=None):
    return Study(id=name, patient=patient or name, images=(Path(name),), report="x", split=split)


def ids(studies, split_file=None, seed=0, **options):
    parts, _ = split_studies(studies, split_file=split_file, seed=seed, **options)
    return {name: {study.id for study in part} for name, part in parts.items()}


def split_file(folder, **parts):
    (folder / "split.json").write_text(json.dumps(parts))
    return folder / "split.json"


def test_the_seeded_split_keeps_patients_whole():
    studies = [study(f"{patient}.{n}", str(patient)) for patient in range(100) for n in range(2)]
    parts = ids(studies)
    assert [len(part) for part in parts.values()] == [144, 16, 40]
    assert [len({i.split(".")[0] for i in part}) for part in parts.values()] == [72, 8, 20]
    assert ids(studies[::-1]) == parts != ids(studies, seed=1)


def test_three_patients_are_the_fewest():
    assert all(ids([study(name) for name in "abc"]).values())
    with pytest.raises(InputError, match="at least 3 patients"):
        ids([study(name) for name in "ab"])


def test_an_official_split_is_kept_and_lends_validation_from_training():
    studies = [study(str(n), split="train" if n < 20 else "test") for n in range(22)]
    parts = ids(studies)
    assert parts["test"] == {"20", "21"} and (len(parts["train"]), len(parts["val"])) == (18, 2)
    assert len(ids(studies, use_official=False)["test"]) == 4


def test_a_split_file_wins_and_joins_on_study_ids(tmp_path):
    studies = [study(name, split="train") for name in ("CXR1", "CXR10", "s50000001", "CXR4")]
    path = split_file(
        tmp_path,
        train=[{"id": "CXR1_1_IM-0001"}, {"id": "CXR99_IM-2"}],
        Validate=[{"id": "CXR10"}],
        test=[{"id": image, "study_id": 50000001} for image in "ab"],
    )
    assert ids(studies, path) == {"train": {"CXR1"}, "val": {"CXR10"}, "test": {"s50000001"}}
    assert split_studies(studies, split_file=path, seed=0)[1] == {
        "not in the split file": 1,
        "in the split file, but not usable in the data": 1,
    }


@pytest.mark.parametrize(
    "test, message",
    [
        ([{"id": "a"}], "study a is in both train and test"),
        ([{"id": "c"}], "patient one is in both train and test"),
        ([{"id": "z"}], "no usable study falls in test"),
        (["c"], 'entries that have an "id"'),
    ],
)
def test_bad_split_files(tmp_path, test, message):
    path = split_file(tmp_path, train=[{"id": "a"}], val=[{"id": "b"}], test=test)
    with pytest.raises(InputError, match=f"split.json: .*{message}"):
        ids([study("a", "one"), study("b"), study("c", "one")], path)


def test_with_no_official_test_part_the_validation_part_is_tested_on(capsys):
    studies = [study(str(n), split="train" if n < 20 else "val") for n in range(22)]
    parts = ids(studies)
    assert parts["test"] == {"20", "21"} and len(parts["val"]) == 2
    assert "no test part" in capsys.readouterr().err


def test_a_split_file_finds_ids_that_a_spreadsheet_rewrote(tmp_path):
    path = split_file(tmp_path, train=[{"id": 7}], val=[{"id": " AB "}], test=[{"id": 9.0}])
    parts = ids([study(name) for name in ("007", "ab", "9")], path)
    assert parts == {"train": {"007"}, "val": {"ab"}, "test": {"9"}}
