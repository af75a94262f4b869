"""From studies to parts, on synthetic phantoms."""

import os
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from PIL import Image
from run_kit import save_phantom

from cxr_jax.base.messages import InputError
from cxr_jax.data.study import Box, Study
from cxr_jax.data.xray.pixels import Preparation, pixel_key
from cxr_jax.encoders.encoder import make_encoder
from cxr_jax.pipeline.corpus import make_corpus, make_part
from cxr_jax.pipeline.prepare import prepare

PREPARATION = Preparation(64)
BOXES = {"nodule": (Box(0.1, 0.2, 0.3, 0.4),)}


def prepared(studies):
    return prepare(studies, PREPARATION, make_encoder("small", "random", image_size=64), np.float32)


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for index in range(5):
        save_phantom(index, folder / f"{index}.png")
    Image.new("L", (64, 64), 7).save(folder / "blank.png")
    (folder / "broken.png").write_text("no image")

    def study(*names):
        return Study(
            id="+".join(names),
            patient="+".join(names),
            images=tuple(folder / f"{name}.png" for name in names),
            positions=("PA", "LATERAL")[: len(names)],
            report="",
            boxes=BOXES,
        )

    train = [study("0", "blank"), study("broken", "1"), study("blank", "2")]
    train += [study("blank"), study("broken")]
    return {"train": train, "val": [study("3")], "test": [study("4")]}


def test_blank_and_unreadable_images_leave_images_positions_and_keys(splits, capsys):
    train = make_corpus(splits, Counter(), prepared).train
    assert [([p.stem for p in s.images], s.positions, s.boxes) for s in train.studies] == [
        (["0"], ("PA",), BOXES),
        (["1"], ("LATERAL",), {}),
        (["2"], ("LATERAL",), {}),
    ]
    assert train.keys == [[pixel_key(PREPARATION.read(s.images[0]))] for s in train.studies]
    said = "".join(capsys.readouterr())
    assert "1: its images are blank" in said and "1: no readable image" in said


def test_scoring_and_stored_runs_keep_a_blank_study(splits):
    ids = ["0+blank", "broken+1", "blank+2", "blank"]
    part = make_part(splits["train"], Counter(), prepared)
    assert [s.id for s in part.studies] == ids and list(map(len, part.keys)) == [1, 1, 1, 1]
    stored = make_corpus(splits, Counter(), prepared, keep_twins=True).train
    assert [s.id for s in stored.studies] == ids and list(map(len, stored.keys)) == [2, 1, 2, 1]


def test_an_image_that_failed_once_is_read_again(splits, monkeypatch, capsys):
    def no_codec(self, path):
        raise InputError(f"{path}: no codec")

    with monkeypatch.context() as patch:
        patch.setattr(Preparation, "read", no_codec)
        assert prepared(splits["val"])[1] == {"3": []}
    assert "no codec" in capsys.readouterr().err
    assert len(prepared(splits["val"])[1]["3"]) == 1
    assert "left out" not in capsys.readouterr().err


def test_leftovers_are_cleared_unless_they_may_have_a_writer(splits, tmp_path, monkeypatch):
    monkeypatch.setenv("CXR_JAX_CACHE", str(tmp_path))
    old = [tmp_path / "prepared/.partial-1", tmp_path / "features/a/ab/.partial-2.grid"]
    kept = [tmp_path / "features/a/ab/ab12.grid", tmp_path / "features/a/ab/.partial-3.grid"]
    for path in old[0] / "file", old[1], *kept:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    for path in *old, kept[0]:
        os.utime(path, (0, 0))
    prepared(splits["val"])
    assert [path.exists() for path in old + kept] == [False, False, True, True]


@pytest.mark.parametrize("damage", ["cut short", "zeroed", "zeroed, in the shard too", "the index"])
def test_a_start_reads_no_cached_image_and_damage_is_mended(splits, damage, tmp_path, monkeypatch):
    monkeypatch.setenv("CXR_JAX_CACHE", str(tmp_path))

    def features():
        read, keys = prepared(splits["val"] + splits["test"])
        return next(read([key for [key] in keys.values()], (2, 1)))[0]["grid"]

    whole = features()
    with (
        mock.patch("cxr_jax.pipeline.store._checksum", None),
        mock.patch("cxr_jax.pipeline.shards._checksum", None),
    ):
        prepared(splits["val"] + splits["test"])

    files = [*tmp_path.glob("prepared/*/index.json" if "index" in damage else "features/*/*/*")]
    for path in files + [*tmp_path.glob("prepared/**/*tfrecord*")] * ("shard" in damage):
        path.write_bytes(path.read_bytes()[:-2000] + bytes(2000 * ("zeroed" in damage)))
    if "zeroed" in damage:
        with pytest.raises(InputError, match=r"damaged entries \(2\).*Repeat the command"):
            features()
    assert (features() == whole).all()
