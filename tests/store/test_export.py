"""An export is safe to publish, and knows whom it learnt from. Every name here is invented."""

import dataclasses
import json
import shutil

import filelock
import pytest
from run_kit import ROOT, SMALL, contents, metrics, refusal, save_phantom
from safetensors.numpy import save_file

import cxr_jax
from cxr_jax.cli import main
from cxr_jax.data.datasets.phantoms import draw_phantom
from cxr_jax.data.tables.rows import format_csv
from cxr_jax.encoders.encoder import make_encoder
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.formats.words import private_words
from cxr_jax.store.seen import read_seen, were_seen
from cxr_jax.text.vocabulary import Vocabulary

SECRETS = ("zorblatt", "quenneville", "88412907", "555-0142", "03/14/2019", "kazoo")
QUICK = ("--config.train.epochs=1", "--config.model.width=16", "--config.decode.samples=2")


def write_table(path, indices, patients=None):
    rows = []
    for index in indices:
        report = draw_phantom(index).report
        report += " Effusion discussed with Dr. Zorblatt at 555-0142 on 03/14/2019."
        report += " Quenneville has a kazoo nodule. MRN 88412907." * (index < 6006)
        patient = "MRN-I" if index < 6006 else f"MRN-{index}"
        rows.append(
            [save_phantom(index, path.parent / f"{index}.png"), patients or patient, report]
        )
    path.write_text(format_csv(["image", "patient", "report"], rows))
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """On a user's reports, with local weights."""
    folder = tmp_path_factory.mktemp("private")
    (folder / "weights").mkdir()
    tensors = make_encoder("small", "random", image_size=64).parts[0].tensors()
    save_file(dict(tensors), folder / "weights/model.safetensors")
    flags = f"--config.data.source={write_table(folder / 'table.csv', range(6000, 6060))}"
    weights = f"--config.encoder.weights={folder}/weights"
    main(["--config=custom", flags, *SMALL, weights, *QUICK, f"--workdir={folder}/run"])
    assert "MRN-I" in {entry["patient"] for entry in RunFolder(folder / "run").split()["train"]}
    main(["export", f"--workdir={folder}/run", f"--output={folder}/export"])
    return folder / "run"


def test_it_holds_no_identifier_and_no_path(run):
    files = contents(run.parent / "export")
    assert {"program.jaxexport", "wording.json", "seen.json"} <= {path.name for path in files}
    private = *SECRETS, "mrn-", str(run.parent), str(ROOT), "site-packages"
    private += (metrics(run)["signature"]["split_hash"],)  # which is a hash of study ids
    for path, data in files.items():
        assert not [word for word in private if word.lower().encode() in data.lower()], path
    assert "effusion" in json.loads((run.parent / "export/vocabulary.json").read_text())


def test_its_local_weights_are_found_here_and_asked_for_elsewhere(run, tmp_path, monkeypatch):
    export, image = run.parent / "export", [run.parent / "6000.png"]
    expected = cxr_jax.load(export).generate(image)[0].probabilities
    monkeypatch.setenv("CXR_JAX_CACHE", str(tmp_path))
    with pytest.raises(cxr_jax.InputError, match=r"encoder\.weights=FOLDER"):
        cxr_jax.load(export)
    moved = cxr_jax.load(export, encoder_weights=run.parent / "weights")
    assert moved.generate(image)[0].probabilities == expected


def test_an_older_runs_private_words_are_refused_by_name(run, tmp_path, monkeypatch):
    old = shutil.copytree(run, tmp_path / "old")
    folder, header = RunFolder(old), json.loads((old / "config.json").read_text())
    weights, words = (
        folder.system({}, ()).weights,
        json.loads((old / "vocabulary.json").read_text()),
    )
    (old / "config.json").write_text(json.dumps(header | {"format_version": 2}))
    main(["export", f"--workdir={old}", f"--output={tmp_path}/clean"])
    (old / "vocabulary.json").write_text(json.dumps([*words[:-2], "quenneville", "88412907"]))
    folder.write_weights(weights, folder.experiment({}, ()))
    message = refusal("export", f"--workdir={old}", f"--output={tmp_path}/out")
    assert (
        "'quenneville'" in message and "'88412907'" in message and not (tmp_path / "out").exists()
    )

    table = f"--config.data.source={write_table(tmp_path / 'new.csv', range(6100, 6140))}"
    start = f"--config.train.init_from={old}"
    main(["--config=custom", table, start, *QUICK, f"--workdir={tmp_path}/tuned"])
    assert "'quenneville'" in refusal(
        "export", f"--workdir={tmp_path}/tuned", f"--output={tmp_path}/out"
    )


def test_an_older_models_words_are_checked_where_its_reports_are_not_at_hand(run, tmp_path):
    def as_format_2(source, name, **train):
        folder = RunFolder(shutil.copytree(source, tmp_path / name))
        header = folder.header()
        header["config"]["train"] |= train
        (folder.path / "config.json").write_text(json.dumps(header | {"format_version": 2}))
        return folder

    def private(folder, *more):
        experiment = folder.experiment({}, ())
        own = Vocabulary(word for word in experiment.vocabulary.words if word != "dr")
        words = {"vocabulary": Vocabulary([*own.words, *more]), "own_vocabulary": own}
        return private_words(dataclasses.replace(experiment, **words), folder)

    export = as_format_2(run.parent / "export", "export")
    assert private(export) == [] and private(export, "dr", "zorblatt") == ["dr"]

    first = as_format_2(run, "first")
    Vocabulary([*first.experiment({}, ()).vocabulary.words, "kazoo"]).save(
        first.path / "vocabulary.json"
    )
    tuned = as_format_2(run, "tuned", init_from=str(first.path))
    assert private(tuned) == [] and private(tuned, "kazoo") == ["kazoo"]
    shutil.rmtree(first.path)
    assert private(tuned, "88412907") == ["88412907"]


def test_what_it_learnt_from_is_left_out_of_a_test(run, tmp_path):
    """Two studies have a known picture under a new id. Only the run knows a third's patient."""
    learnt = [int(entry["id"]) for entry in RunFolder(run).split()["train"][-2:]]
    table = write_table(tmp_path / "t.csv", [*learnt, *range(6200, 6210)])
    table.write_text(table.read_text().replace("MRN-", "X-").replace("X-6200", "mrn-i"))
    flags = (
        "evaluate",
        f"--workdir={run.parent}/export",
        f"--data={table}",
        f"--output={tmp_path}/out",
    )
    main(list(flags))
    assert metrics(tmp_path / "out")["external"]["seen"] == 2
    assert metrics(tmp_path / "out")["test"]["studies"] == 10
    patient = [("mrn-i", [])]
    assert were_seen(read_seen(RunFolder(run)), patient) == [True]
    assert were_seen(read_seen(RunFolder(run.parent / "export")), patient) == [False]

    before = contents(tmp_path / "out")
    assert "would be replaced" in refusal(*flags, "--config.data.equalize=true")
    table.write_text(table.read_text().replace("Normal heart size", "Enlarged heart"))
    assert "would be replaced" in refusal(*flags) and contents(tmp_path / "out") == before


def test_fine_tuning_an_export_refuses_test_patients_that_it_learnt_from(run, tmp_path):
    flags = f"--config.data.source={run.parent}/table.csv", "--config.data.split_seed=1"
    start = f"--config.train.init_from={run.parent}/export"
    assert "was trained on the patient" in refusal(
        "--config=custom", *flags, start, f"--workdir={tmp_path}"
    )


def test_the_hidden_copy_of_a_killed_export_is_cleared_and_a_living_one_is_not(run, tmp_path):
    dead, alive = (shutil.copytree(run.parent / "export", tmp_path / f".partial-{x}") for x in "ab")
    with filelock.FileLock(alive / ".exporting"):
        main(["export", f"--workdir={run.parent}/export", f"--output={tmp_path}/out"])
    assert alive.exists() and not dead.exists()
    assert {p.name for p in (tmp_path / "out").iterdir()} == {
        p.name for p in (run.parent / "export").iterdir()
    }
