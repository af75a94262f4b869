"""Damage is named or mended, and a user's files are never replaced."""

import errno
import json
import resource
import shutil
from pathlib import Path

import pytest
from PIL import Image
from run_kit import TINY, contents, history, refusal, reports, save_phantom

import cxr_jax
from cxr_jax.base.storage import write_text
from cxr_jax.cli import main
from cxr_jax.config import load_config, override
from cxr_jax.data.xray.pixels import read_pixels
from cxr_jax.experiment import Setup
from cxr_jax.store.folder import RunFolder
from cxr_jax.training.corpus import load_corpus


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


@pytest.mark.parametrize(
    "name", ["split.json", "controls.csv", "tensorboard/events", "config.json", "figures/mine.png"]
)
def test_a_folder_of_the_users_own_is_left_untouched(name, tmp_path):
    write_text(tmp_path / name, "{}")
    before = contents(tmp_path)
    assert str(tmp_path) in refusal("--config=demo", *TINY, f"--workdir={tmp_path}")
    assert contents(tmp_path) == before


def zero_end(path, count=64):
    path.write_bytes(path.read_bytes()[:-count] + bytes(count))


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("model.safetensors", zero_end),
        ("model.safetensors", lambda path: zero_end(path, path.stat().st_size)),
        ("vocabulary.json", lambda path: edit(path, list.pop)),
        ("vocabulary.json", lambda path: edit(path, lambda words: words.append(words.pop(5)))),
        ("config.json", lambda path: edit(path, lambda x: x["config"]["model"].update(width=8))),
        ("config.json", lambda path: edit(path, lambda x: x["config"]["model"].update(width="a"))),
        (
            "config.json",
            lambda path: edit(path, lambda x: x["config"]["decode"].update(edits=None)),
        ),
        (
            "config.json",
            lambda path: edit(path, lambda x: x["config"]["decode"].update(beam_size=0)),
        ),
        ("config.json", lambda path: edit(path, lambda x: x["config"].pop("encoder"))),
        ("config.json", lambda path: edit(path, lambda x: x["config"].update(system="other"))),
    ],
)
def test_a_damaged_run_is_refused_by_the_files_name(run, file, damage):
    damage(run / file)
    with pytest.raises(cxr_jax.InputError, match=file):
        cxr_jax.load(run)


def test_a_full_disk_is_named_and_the_run_resumes(tiny_run, tmp_path, monkeypatch, capfd):
    """A limit on a file's size, from the first epoch's end, fails a write as a full disk does."""
    flags = "--config=demo", *TINY, f"--workdir={tmp_path}"
    limits, write = resource.getrlimit(resource.RLIMIT_FSIZE), RunFolder.write_history

    def fill(*arguments):
        write(*arguments)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "write_history", fill)
        try:
            message = refusal(*flags)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert message.startswith(f"error: {tmp_path}/checkpoints: cannot be written")
    assert "Traceback" not in capfd.readouterr().err
    main(flags)
    assert history(tmp_path) == history(tiny_run) and reports(tmp_path) == reports(tiny_run)


def test_a_failed_write_names_its_file_and_keeps_the_old_one(tmp_path, monkeypatch):
    def no_room(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_text(tmp_path / "a.json", "old")
    monkeypatch.setattr(Path, "write_text", no_room)
    with pytest.raises(OSError) as failure:
        write_text(tmp_path / "a.json", "new")
    assert failure.value.filename == str(tmp_path / "a.json")
    assert contents(tmp_path) == {tmp_path / "a.json": b"old"}


def test_one_picture_is_never_on_two_sides_and_a_blank_one_does_not_train(tmp_path, capsys):
    lines = ["id,image,report,split"]
    for index, split in enumerate(["train", "train", "train", "val", "test"]):
        lines.append(f"s{index},{save_phantom(index, tmp_path / f'{index}.png')},Clear.,{split}")
    Image.open(tmp_path / "4.png").save(tmp_path / "0.png", compress_level=0)
    Image.new("L", (64, 64)).save(tmp_path / "1.png")
    write_text(tmp_path / "table.csv", "\n".join(lines))
    flags = {
        "data.source": f"{tmp_path}/table.csv",
        "data.one_study_per_patient": "true",
        "encoder.name": "small",
        "encoder.image_size": "64",
    }
    corpus = load_corpus(Setup(override(load_config("custom")[0], flags)), RunFolder(tmp_path))
    assert [study.id for study in corpus.train.studies] == ["s2"]
    said = capsys.readouterr().err
    assert "s0 (as s4)" in said and "1.png: the image is blank" in said


def test_a_run_on_equalised_images_equalises_new_ones(run, tmp_path):
    assert load_config("mimic_cxr")[0].data.equalize and not load_config("iu_xray")[0].data.equalize
    edit(run / "config.json", lambda header: header["config"]["data"].update(equalize=True))
    file = save_phantom(0, tmp_path / "chest.png")
    [seen] = cxr_jax.load(run).generate([file])[0].images
    assert (seen == read_pixels(file, 64, equalize=True)).all()
    assert (seen != read_pixels(file, 64)).any()


def test_a_stored_run_never_takes_a_younger_keys_default(run):
    def as_first_format(header):
        header["format_version"], header["config"]["data"]["dataset"] = 1, "mimic_cxr"
        del header["config"]["data"]["equalize"]

    edit(run / "config.json", as_first_format)
    stored = RunFolder(run).config()
    assert not stored.data.equalize
    repeated = override(stored, {"data.equalize": "true"})  # as its command now gives it
    assert not RunFolder(run).check_resumable(repeated).data.equalize
