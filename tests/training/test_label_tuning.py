"""Labels tune the encoder, from augmented pixels, through `cxr_jax.train`."""

import json
import signal
from unittest import mock

import jax
import numpy as np
import pytest
from run_kit import history, metrics, rows
from site_kit import write_site

import cxr_jax
from cxr_jax.data.tables.rows import format_csv
from cxr_jax.store.folder import RunFolder
from cxr_jax.training import augment, tuning
from cxr_jax.training.classifier import ClassifierFit
from cxr_jax.training.loop import Trainer

FROZEN = {"encoder.name": "small", "encoder.image_size": 64, "data.findings": "effusion,chest_tube"}
TUNED = FROZEN | {"encoder.finetune_blocks": 1, "data.augment": "standard"}
TUNED |= {"classifier.epochs": 2, "classifier.batch_size": 16}


def train(table, folder, settings=TUNED):
    return cxr_jax.train("custom", folder, overrides=settings | {"data.source": table})


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Every fifth effusion label is unknown."""
    path = write_site(tmp_path_factory.mktemp("site"), 7000, 200)
    table = rows(path)
    for row in table[::5]:
        row["Effusion"] = "unknown"
    path.write_text(format_csv(list(table[0]), [list(row.values()) for row in table]))
    return path


@pytest.fixture(scope="module")
def tuned(table):
    """The run, the parts that its encoder learnt from, and the last fit of its classifier."""
    with (
        mock.patch.object(tuning, "training_stream", wraps=tuning.training_stream) as stream,
        mock.patch.object(ClassifierFit, "__call__", autospec=True, side_effect=FIT) as fit,
    ):
        run = train(table, table.parent / "run")
    return run, stream.call_args.args[1], fit.call_args.args[0]


FIT = ClassifierFit.__call__


def test_labels_tune_the_last_block_though_some_are_unknown(tuned, table):
    run = tuned[0]
    system = RunFolder(run.folder).system({}, ())
    before, params = system.experiment.encoder.parts[0].load_params(), system.weights.variables
    [(name, layer)] = params["params"]["tail"].items()
    assert list(params["params"]) == ["tail"]
    assert 0 < np.abs(layer["kernel"] - before[name]["kernel"]).max() < 0.01
    assert len(history(run.folder / "tuning")) == 2
    assert run.metrics == metrics(run.folder) and run.metrics["test"]["mean_auc"] > 0.9
    [report] = run.model.generate([table.parent / "images/7000.png"])
    assert list(report.probabilities) == ["effusion", "chest_tube"]


def test_it_is_calibrated_on_patients_that_the_encoder_did_not_learn_from(tuned):
    run, learnt, fit = tuned
    [held], tested = fit.held_out, RunFolder(run.folder).split()["test"]
    groups = [{study.patient for study in part.studies} for part in (learnt, held)]
    groups.append({entry["patient"] for entry in tested})
    assert len(held) > 40 and sum(map(len, groups)) == len(set().union(*groups)) == 200


def test_sigterm_saves_within_an_epoch_and_the_run_ends_with_the_same_model(
    tuned, table, tmp_path, capsys
):
    steps = Trainer.steps

    def pre_empted(trainer, state, epoch, *position):
        for index, result in enumerate(steps(trainer, state, epoch, *position)):
            if (epoch, index) == (2, 2):
                signal.raise_signal(signal.SIGTERM)
            yield result

    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with mock.patch.object(Trainer, "steps", pre_empted), pytest.raises(KeyboardInterrupt):
            train(table, tmp_path)
    finally:
        signal.signal(signal.SIGTERM, usual)
    train(table, tmp_path)
    said = capsys.readouterr().err
    assert "Resuming after step 3 of epoch 2" in said and "Positive  Negative  Unknown" in said
    assert history(tmp_path / "tuning") == history(tuned[0].folder / "tuning")
    models = (folder / "model.safetensors" for folder in (tmp_path, tuned[0].folder))
    assert len({model.read_bytes() for model in models}) == 1
    [events] = sorted((tmp_path / "tuning/tensorboard/steps").iterdir())[-1:]
    for name in b"loss", b"learning_rate", b"examples_per_second":
        assert b"steps/" + name in events.read_bytes()


def test_a_first_model_keeps_its_guards_and_its_encoder_unless_tuning_gains(
    tuned, tmp_path, capsys
):
    first, few = tuned[0].folder, write_site(tmp_path / "site", 8000, 50)
    settings = {"train.init_from": first, "classifier.epochs": 1, "classifier.batch_size": 16}
    run = train(few, tmp_path / "run", settings)
    assert "the encoder is left untuned" in capsys.readouterr().err
    old, new = (RunFolder(x).system({}, ()).weights.variables for x in (first, run.folder))
    jax.tree.map(np.testing.assert_array_equal, old, new)
    assert len({RunFolder(x).guards_file.read_bytes() for x in (first, run.folder)}) == 1
    lineage = json.loads((run.folder / "seen.json").read_text())
    assert len(lineage) == 2 and all(each["private"] for each in lineage)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (FROZEN | {"data.augment": "standard"}, "data.augment would change nothing"),
        (TUNED | {"data.augment": "wild"}, "data.augment is 'wild'; choose standard"),
        (TUNED | {"classifier.epochs": 0}, "nothing would tune the encoder"),
        ({"train.epoch": 1}, "no such key"),
    ],
)
def test_a_bad_setting_raises_and_claims_no_folder(table, tmp_path, settings, cause):
    with pytest.raises(cxr_jax.InputError, match=cause):
        train(table, tmp_path, settings)
    assert not RunFolder(tmp_path).exists


def test_the_standard_recipe_is_seeded_and_never_mirrors_or_loses_a_corner_of_the_lungs():
    image = np.full((64, 64), 0.3, np.float32)
    image[8:14, 8:14] = 0.8
    vary = jax.jit(jax.vmap(augment.standard, (None, 0)))
    keys = jax.random.split(jax.random.key(0), 100)
    varied = np.asarray(vary(image, keys))
    assert (varied == vary(image, keys)).all() and len({x.tobytes() for x in varied}) == 100
    assert (varied[:, :24, :24].max((1, 2)) > 0.6).all() and varied[:, :, 32:].max() < 0.5
