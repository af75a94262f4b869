"""A run knows its patients, and an export only those of public datasets. All ids are invented."""

import json

import pytest

from cxr_jax.store.folder import RunFolder
from cxr_jax.store.seen import Seen, publishable, read_seen, source_kind, were_seen, write_seen

PRIVATE, IU, NIH = ("MRN-7", ["aa"]), ("CXR38", ["bb"]), ("nih-13", ["cc"])


def folder(path, version, dataset="iu_xray", split=(), **data):
    config = {"data": {"dataset": dataset, **data}, "train": {}}
    (path / "config.json").write_text(json.dumps({"format_version": version, "config": config}))
    if split:
        entry = {"id": "1", "report": "", "labels": None}
        train = [entry | {"patient": patient, "images": keys} for patient, keys in split]
        (path / "split.json").write_text(json.dumps({"train": train, "val": [], "test": []}))
    return RunFolder(path)


def write_format_3(run, *records):
    mixed = ({"salt": x.salt, "hashes": [*x.hashes, *x.private]} for x in map(Seen.of, records))
    (run.path / "seen.json").write_text(json.dumps(list(mixed)))


def known(lineage, *studies):
    """The ids and the pictures' keys that can be confirmed, each tried alone."""
    tries = {patient: (patient, []) for patient, _ in studies}
    tries |= {key: ("other", [key]) for _, keys in studies for key in keys}
    found = were_seen(lineage, list(tries.values()))
    return {name for name, was in zip(tries, found, strict=True) if was}


def test_each_source_keeps_its_patients_only_if_it_is_public(tmp_path, capsys):
    run = folder(tmp_path, 4)
    write_seen(run, [Seen.of([IU], "iu_xray"), Seen.of([NIH], "chestx_ray14"), Seen.of([PRIVATE])])
    site, public = ("MRN-9", ["dd"]), {"CXR38", "nih-13", "aa", "bb", "cc"}
    assert known(read_seen(run), PRIVATE, IU, NIH) == public | {"MRN-7"}
    assert not capsys.readouterr().err
    write_seen(run, publishable(run, [Seen.of([site], "labels")]))
    assert known(read_seen(run), PRIVATE, IU, NIH, site) == public | {"dd"}
    assert "does not record its private patients" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("kind", "public", "private"),
    [
        ("iu_xray", "CXR3999", "CXR88412907"),
        ("chestx_ray14", "nih-30805", "nih-412907"),
        ("chexpert", "patient64540", "patient412907"),
        ("mimic_cxr", "p10000032", "p412907"),
    ],
)
def test_private_data_in_a_public_datasets_layout_is_private(kind, public, private):
    assert not Seen.of([(public, [])], kind).private
    assert not Seen.of([(public, []), (private, [])], kind).hashes
    assert not Seen.of([(public, [])], "custom").hashes


def test_chestx_ray14_is_public_when_it_arrives_as_custom(tmp_path):
    for name in "Data_Entry_2017.csv", "mine.csv":
        (tmp_path / name).touch()
    assert source_kind("custom", str(tmp_path)) == "chestx_ray14"
    assert source_kind("custom", str(tmp_path / "mine.csv")) == "custom"


@pytest.mark.parametrize(
    ("dataset", "split", "kept"),
    [
        ("custom", [], set()),
        ("custom", [PRIVATE], {"aa"}),
        ("iu_xray", [], {"CXR38", "nih-13"}),
        ("iu_xray", [IU], {"CXR38", "bb", "nih-13"}),
    ],
)
def test_format_3_keeps_only_what_is_known_to_be_public(
    tmp_path, monkeypatch, dataset, split, kept
):
    monkeypatch.setattr("cxr_jax.store.seen.PATIENT_ROUNDS", 2)  # 35,000 ids are tried
    old = folder(tmp_path, 3, dataset, split, extra="labels.csv")
    write_format_3(old, [PRIVATE, IU, NIH])
    assert len(known(read_seen(old), PRIVATE, IU, NIH)) == 6
    assert known(publishable(old), PRIVATE, IU, NIH) == kept
