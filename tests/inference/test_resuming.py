"""However `predict` is stopped, the finished studies stay, and a repeat does only the rest."""

import itertools
import json
import re
import resource
import shutil

import pytest
from run_kit import contents, rows, save_phantom

from cxr_jax.base.cores import ahead
from cxr_jax.inference import output_folder, predictor
from cxr_jax.inference.predictor import Predictor

TABLE = "predictions.csv"


@pytest.fixture
def scans(tmp_path):
    for number, name in enumerate("abc"):
        save_phantom(5000 + number, tmp_path / f"scans/{name}.png")
    return tmp_path / "scans"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


class Spy:
    """The files that reports were written for, and what to do before writing one."""

    def __init__(self):
        self.written, self.before = [], {}

    def take(self):
        written, self.written = self.written, []
        return written


@pytest.fixture
def spy(monkeypatch):
    spy, write = Spy(), Predictor.write

    def watched(self, study, **options):
        name = study.read.views[0].name
        spy.before.pop(name, lambda: None)()
        spy.written.append(name)
        return write(self, study, **options)

    monkeypatch.setattr(Predictor, "write", watched)
    return spy


def interrupt():
    raise KeyboardInterrupt


@pytest.fixture
def stopped(predict, spy, scans, out):
    """Ctrl-C, after two studies of three."""
    spy.before["c.png"] = interrupt
    with pytest.raises(SystemExit, match="130"):
        predict(out, scans)
    assert spy.take() == ["a.png", "b.png"]


def ids(folder):
    return [row["id"] for row in rows(folder / TABLE)]


def test_a_repeat_does_the_rest_and_ends_as_an_unbroken_run(stopped, predict, spy, scans, out):
    assert ids(out) == ["a", "b"] and "b.png" in (out / "index.html").read_text(encoding="utf-8")
    predict(out, scans)
    assert spy.take() == ["c.png"]
    (out / ".predict.json").unlink()
    resumed = contents(out)
    shutil.rmtree(out)
    predict(out, scans)
    (out / ".predict.json").unlink()
    assert contents(out) == resumed


def test_a_kill_at_any_write_loses_no_row(predict, spy, scans, out, monkeypatch):
    """A copy of the folder, before and after each append, is what a kill would leave."""
    (scans / "c.png").unlink()
    states, append = [], output_folder._append

    def watched(*arguments):
        states.append(contents(out))
        append(*arguments)
        states.append(contents(out))

    with monkeypatch.context() as patch:
        patch.setattr(output_folder, "_append", watched)
        whole = predict(out, scans, "--no_pictures")
    names, counts = set(contents(out)), set()
    for state, _ in itertools.groupby(states):
        shutil.rmtree(out)
        out.mkdir()
        for path, data in state.items():
            path.write_bytes(data + b'{"studies": {"cut sh' * (path.name == ".predict.json"))
        done = ids(out) if (out / TABLE).exists() else []
        counts.add(len(done))
        spy.take()
        assert predict(out, scans, "--no_pictures") == whole
        assert not {f"{id_}.png" for id_ in done} & set(spy.take())
        assert set(contents(out)) == names
    assert counts == {0, 1, 2}


@pytest.mark.parametrize("flags", [[], ["--no_pictures"]])
def test_a_full_disk_is_named_and_leaves_whole_rows(predict, spy, scans, out, flags):
    """A limit on a file's size fails a write halfway, as a full disk does."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill():
        room = (out / ".predict.json").stat().st_size + 20
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))

    spy.before["b.png"] = fill
    try:
        with pytest.raises(SystemExit, match=f"error: {out}/.*File too large"):
            predict(out, scans, *flags)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ids(out) == ["a"] and spy.take() == ["a.png", "b.png"]
    assert len(predict(out, scans, *flags)) == 3 and spy.take() == ["b.png", "c.png"]


def test_inputs_may_be_removed_as_it_runs_and_come_back(predict, spy, scans, out, monkeypatch):
    def in_turn(read, items):
        for item in items:
            yield from ahead(read, [item])

    monkeypatch.setattr(predictor, "ahead", in_turn)
    spy.before["a.png"] = lambda: [(scans / name).unlink() for name in ("a.png", "b.png")]
    with pytest.raises(SystemExit, match="could not be used, named above: 1"):
        predict(out, scans)
    assert ids(out) == ["a", "c"] and spy.take() == ["a.png", "c.png"]
    save_phantom(5001, scans / "b.png")
    predict(out, scans)
    assert ids(out) == ["a", "b", "c"] and spy.take() == ["b.png"]

    save_phantom(5009, scans / "a.png")  # another image, under a finished study's name
    with pytest.raises(SystemExit, match="other images"):
        predict(out, scans)


def test_a_study_gains_the_view_that_could_not_be_read(predict, scans, out):
    (table := scans / "pairs.csv").write_text("id,image\nx,a.png\nx,b.png\n")
    whole = (scans / "b.png").read_bytes()
    (scans / "b.png").write_bytes(whole[:200])
    for _ in range(2):
        with pytest.raises(SystemExit, match="could not be used"):
            predict(out, f"--studies={table}")
    [row] = rows(out / TABLE)
    assert row["images"].endswith("a.png") and "b.png" in row["warnings"]
    (scans / "b.png").write_bytes(whole)
    [row] = predict(out, f"--studies={table}")
    assert row["images"].count(";") == 1 and not row["warnings"]


@pytest.mark.parametrize(
    "change",
    [
        lambda lines: [f"{line},mine" for line in lines],
        lambda lines: [*lines, "my own remark"],
        lambda lines: lines[:-1],
    ],
)
def test_a_table_that_was_changed_after_a_stop_survives(stopped, predict, spy, scans, out, change):
    (out / TABLE).write_text("\n".join(change((out / TABLE).read_text().splitlines())) + "\n")
    before = contents(out)
    with pytest.raises(SystemExit, match=r"predictions\.csv: exists.*changed since"):
        predict(out, scans)
    assert contents(out) == before
    assert len(predict(out, scans, "--overwrite")) == 3 and spy.take() == ["c.png"]


def test_a_table_that_is_changed_as_it_runs_survives(predict, spy, scans, out):
    spy.before["c.png"] = lambda: (out / TABLE).write_text("mine\n")
    with pytest.raises(SystemExit, match="changed while"):
        predict(out, scans)
    assert (out / TABLE).read_text() == "mine\n"


def test_a_second_command_is_refused_while_the_first_runs(predict, spy, scans, out):
    def second():
        with pytest.raises(SystemExit, match="another `predict` is writing"):
            predict(out, scans / "c.png", "--overwrite")

    spy.before["b.png"] = second
    assert len(predict(out, scans)) == 3 and not spy.before


def test_only_what_is_missing_is_made_again(predict, spy, scans, out):
    whole = predict(out, scans, "--no_pictures")
    assert predict(out, scans) == whole and len(spy.take()) == 6
    (out / "attention/b.png").unlink()
    (out / TABLE).unlink()
    assert predict(out, scans) == whole and spy.take() == ["b.png"]
    assert predict(out, scans, "--no_pictures") == whole and not spy.take()
    assert b"data:image/webp" not in (out / "index.html").read_bytes()
    assert len(list((out / "attention").iterdir())) == 3


def test_an_emptied_folder_takes_other_studies(stopped, predict, scans, out):
    for file in contents(out).keys() - {out / ".predict.json"}:
        file.unlink()
    (scans / "a.png").unlink()
    assert [row["id"] for row in predict(out, scans / "c.png")] == ["c"]


@pytest.mark.parametrize("indent", [None, 1])
def test_results_of_another_release_are_replaced_only_when_asked(predict, scans, out, indent):
    out.mkdir()
    (out / TABLE).write_text("id,report,findings\nold,Clear.,\n")
    (out / ".predict.json").write_text(json.dumps({"settings": "0", "files": {}}, indent=indent))
    with pytest.raises(SystemExit, match="another release"):
        predict(out, scans, "--no_pictures")
    assert len(predict(out, scans, "--no_pictures", "--overwrite")) == 3


def test_nothing_is_replaced_until_there_is_a_result(stopped, predict, scans, out):
    before = contents(out)
    (scans / "d.png").write_bytes((scans / "a.png").read_bytes()[:200])
    with pytest.raises(SystemExit, match="No usable X-ray"):
        predict(out, scans / "d.png", "--overwrite")
    assert contents(out) == before


def test_a_study_is_appended_and_no_file_is_written_anew(predict, spy, scans, out):
    inodes = []
    for name in "b.png", "c.png":
        files = out / TABLE, out / ".predict.json"
        spy.before[name] = lambda files=files: inodes.append([x.stat().st_ino for x in files])
    predict(out, scans, "--no_pictures")
    assert inodes[0] == inodes[1]


def mark_keys(out):
    page = (out / "index.html").read_text(encoding="utf-8")
    data = json.loads(re.search(r'id="data">(.*?)</script>', page, re.DOTALL)[1])
    return {study["id"]: study["key"] for study in data["studies"]}


@pytest.mark.parametrize("flags", [[], ["--overwrite"], ["--overwrite", "--no_guards"]])
def test_an_id_and_its_marks_stay_when_a_namesake_comes(predict, spy, out, tmp_path, flags):
    save_phantom(5000, tmp_path / "in/b/chest.png")
    [first] = predict(out, tmp_path / "in", "--no_pictures")
    keys, _ = mark_keys(out), spy.take()
    save_phantom(5001, tmp_path / "in/a/chest.png")
    new, old = predict(out, tmp_path / "in", "--no_pictures", *flags)
    assert (new["id"], old) == ("a_chest", first) and keys.items() < mark_keys(out).items()
    assert len(spy.take()) == 1 + ("--no_guards" in flags)


def test_a_study_that_has_lost_a_view_keeps_its_report(predict, spy, scans, out):
    (table := scans / "pairs.csv").write_text("id,image\nx,a.png\nx,b.png\n")
    whole = predict(out, f"--studies={table}", "--no_pictures")
    table.write_text("id,image\nx,a.png\n")
    with pytest.raises(SystemExit, match="other images"):  # the table was wrong, and so the report
        predict(out, f"--studies={table}", "--no_pictures")
    (scans / "b.png").unlink()
    assert predict(out, f"--studies={table}", "--no_pictures") == whole and len(spy.take()) == 1


def test_an_id_stays_when_files_move_or_a_namesake_goes(predict, out, tmp_path):
    def ids_of(folder):
        table = predict(out, tmp_path / folder, "--no_pictures")
        return {row["id"]: row["images"].removeprefix(f"{tmp_path}/") for row in table}

    save_phantom(5000, tmp_path / "in/a/chest.png")
    ids_of("in")
    shutil.rmtree(tmp_path / "in/a")
    save_phantom(5001, tmp_path / "in/b/chest.png")
    assert ids_of("in") == {"chest": "in/a/chest.png", "chest-2": "in/b/chest.png"}
    (tmp_path / "in").rename(tmp_path / "moved")
    assert ids_of("moved") == {"chest": "in/a/chest.png", "chest-2": "moved/b/chest.png"}
