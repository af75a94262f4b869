"""Learning from labels: a table alone, further sources, own findings, and `calibrate`.

All images are synthetic. A "chest tube" is a bright line.
"""

import json
import re
import shutil

import jax
import numpy as np
import pytest
from PIL import Image
from run_kit import SMALL, TINY, contents, metrics, refusal, rows
from site_kit import write_chestx_ray14, write_site

import cxr_jax
from cxr_jax.cli import main
from cxr_jax.config import load_config, override
from cxr_jax.data.datasets.phantoms import draw_phantom
from cxr_jax.data.tables.rows import format_csv
from cxr_jax.experiment import Setup
from cxr_jax.reporting.compare.comparison import compare_runs
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.seen import publishable
from cxr_jax.training.classifier import ClassifierFit
from cxr_jax.training.corpus import load_corpus
from cxr_jax.training.extra import load_extras
from tools import check_nih

OWN = "--config.data.findings=effusion,chest_tube"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_site(tmp_path_factory.mktemp("site"), 7000, 110)


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return write_site(tmp_path_factory.mktemp("other"), 8000, 90, tubes=0.6)


@pytest.fixture(scope="module")
def run(table):
    main(
        [
            "--config=custom",
            f"--config.data.source={table}",
            OWN,
            *SMALL,
            f"--workdir={table.parent}/run",
        ]
    )
    return table.parent / "run"


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    folder = tmp_path_factory.mktemp("joined")
    extra = f"--config.data.extra={write_chestx_ray14(folder / 'nih', 9000, 200)}"
    main(["--config=demo:grounded", *TINY, extra, f"--workdir={folder}/run"])
    return folder / "run"


def test_110_labelled_films_teach_a_finding_with_no_decoder(run, other):
    scores = metrics(run)
    assert scores["system"] == "grounded" and scores["style"] == "careful"
    assert "bleu_4" not in scores["test"] and not (run / "checkpoints").exists()
    tube = scores["test"]["findings"]["chest_tube"]
    assert (
        tube["auc"] > 0.95
        and min(tube[x] for x in ("sensitivity", "specificity", "ppv", "npv")) > 0.8
    )
    assert scores["controls"]["shuffled"]["mean_auc"] < 0.8
    truth = rows(other)[:12]
    reports = cxr_jax.load(run).generate([other.parent / row["image"] for row in truth])
    for row, report in zip(truth, reports, strict=True):
        assert ("chest_tube" in report.findings) == (row["Chest tube"] == "1")
        assert "chest tube" in report.text.lower() or "chest_tube" not in report.findings
        assert "pneumothorax" in report.not_assessed
    assert "chest_tube" in (run / "report.html").read_text()


def test_a_repeat_fits_nothing_and_keeps_the_model(run, table, tmp_path, monkeypatch):
    copy = shutil.copytree(run, tmp_path / "run")
    monkeypatch.setattr(ClassifierFit, "__call__", None)
    main(["--config=custom", f"--config.data.source={table}", OWN, *SMALL, f"--workdir={copy}"])
    assert metrics(copy) == metrics(run) and not (copy / "superseded").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--config=custom:lstm_attention"], "has no reports"),
        (
            ["--config=custom", "--config.data.findings=effusion,drain"],
            "no column of labels is named 'drain'",
        ),
        (["--config=custom", "--config.decode.style=benchmark"], "needs a decoder"),
        (["--config=custom", "--config.data.extra=nowhere"], "nowhere: no such file"),
        (["--config=custom:gru", "--config.data.extra=."], "needs a classifier"),
    ],
)
def test_what_labels_cannot_serve_is_refused(table, flags, cause, tmp_path):
    assert cause in refusal(
        *flags, f"--config.data.source={table}", *SMALL, f"--workdir={tmp_path}"
    )
    assert not RunFolder(tmp_path).exists


def test_a_further_source_adds_findings_and_is_scored_on_its_own_part(joined):
    scores, split = metrics(joined), json.loads((joined / "extra.json").read_text())["nih"]
    assert "pneumothorax" not in scores["finding_names"] and len(scores["finding_names"]) == 11
    own = scores["extra"]["nih"]
    assert own["studies"] == len(split["test"]) and not set(split["test"]) & set(split["train"])
    assert own["findings"]["pneumothorax"]["auc"] > 0.9 > own["controls"]["shuffled"]["mean_auc"]
    assert "aorta" not in own["findings"]  # which it does not label


def test_the_patients_of_a_public_further_source_may_be_exported(joined):
    own, further = publishable(RunFolder(joined))
    learnt = json.loads((joined / "extra.json").read_text())["nih"]["train"]
    assert own.private == further.private == [] and len(further.hashes) == 2 * len(learnt)


def test_a_further_source_without_patients_needs_the_flag_that_says_so(other, tmp_path):
    table = tmp_path / "labels.csv"
    cells = [[other.parent / row["image"], row["Effusion"]] for row in rows(other)]
    table.write_text(format_csv(["image", "effusion"], cells))

    def load(**settings):
        settings |= {"data.extra": table, "data.phantoms": 104}
        setup, run = Setup(override(load_config("demo:grounded")[0], settings)), RunFolder(tmp_path)
        return load_extras(setup, load_corpus(setup, run), ["effusion"], run)

    with pytest.raises(cxr_jax.InputError, match="one_study_per_patient"):
        load()
    [extra] = load(**{"data.one_study_per_patient": True})
    assert len(extra.train) + len(extra.test) == 90


def test_boxes_give_maps_that_locate(joined, tmp_path):
    measured = metrics(joined)["locator"]["nodule"]
    assert measured["located"] and measured["hits"] > measured["blind_hits"] + 0.3
    phantoms = [x for x in map(draw_phantom, range(5000, 5024)) if "nodule" in x.places]
    hits = []
    for phantom, report in zip(
        phantoms, cxr_jax.load(joined).generate([x.image for x in phantoms]), strict=True
    ):
        [evidence] = report.evidence["nodule"]
        assert report.located == ("nodule",)
        hits.append(
            phantom.places["nodule"].reshape(8, 8, 8, 8).any((1, 3)).flat[evidence.argmax()]
        )
    assert np.mean(hits) > 0.8


def test_the_check_on_unseen_images_in_chestx_ray14s_layout(joined, tmp_path):
    checked = check_nih.check(joined, write_chestx_ray14(tmp_path, 9500, 40))
    assert checked["PA"]["four_auc"] > 0.95 > checked["PA"]["shuffled"]["four_auc"]
    assert checked["maps"]["nodule"]["hits"] > checked["maps"]["nodule"]["blind"] + 0.3


def test_a_further_source_never_trains_on_what_another_holds_out(table, tmp_path):
    flags = f"--config.data.source={table}", f"--config.data.extra={table}", OWN, *SMALL
    main(["--config=custom", *flags, "--config.data.folds=3", f"--workdir={tmp_path}"])
    split, extra = (
        RunFolder(tmp_path).split(),
        json.loads((tmp_path / "extra.json").read_text())["labels.csv"],
    )
    ids = {name: {entry["id"] for entry in part} for name, part in split.items()}
    assert (
        extra["train"] and set(extra["train"]) <= ids["train"] and set(extra["test"]) <= ids["test"]
    )


def test_fine_tuning_on_labels_adds_a_finding_and_says_what_it_updated(
    grounded_run, table, tmp_path, capsys
):
    flags = f"--config.data.source={table}", f"--config.train.init_from={grounded_run}"
    main(["--config=custom", *flags, "--config.data.findings=chest_tube", f"--workdir={tmp_path}"])
    said = capsys.readouterr().err
    assert "Updated by fine-tuning: effusion, chest_tube\n" in said
    assert re.search("Kept, for too few new cases.*cardiomegaly", said)
    image = [table.parent / "images/7000.png"]
    old, new = (cxr_jax.load(x).generate(image)[0].probabilities for x in (grounded_run, tmp_path))
    assert list(new) == [*old, "chest_tube"]
    assert new["cardiomegaly"] == pytest.approx(old["cardiomegaly"], abs=1e-5)


def test_a_tuned_encoder_keeps_the_first_runs_heads_but_not_what_was_measured(tmp_path):
    """Only the first run has seen a chest tube."""
    table, tuned = write_site(tmp_path / "site", 7000, 110), "--config.encoder.finetune_blocks=1"
    main(
        [
            "--config=custom",
            f"--config.data.source={table}",
            OWN,
            *SMALL,
            f"--workdir={tmp_path}/first",
        ]
    )
    flags = [flag for flag in TINY if "model." not in flag and "epochs" not in flag]
    flags += [f"--config.train.init_from={tmp_path}/first", tuned, "--config.train.epochs=2"]
    main(
        [
            "--config=demo:grounded",
            *flags,
            "--config.decode.samples=0",
            "--config.classifier.epochs=0",
            f"--workdir={tmp_path}/tuned",
        ]
    )
    first, then = (
        RunFolder(tmp_path / x).system({}, ()).weights.classifier for x in ("first", "tuned")
    )
    assert (then.kernel[-1, ..., :2] == first.kernel[0]).all()
    assert first.calibration.assessed[0, 1] and not then.calibration.assessed[0, 1]


def test_calibrate_writes_an_export_for_the_site(run, other, tmp_path, capsys):
    before, output = contents(run), tmp_path / "site"
    main(
        [
            "calibrate",
            f"--workdir={run}",
            f"--data={other}",
            f"--output={output}",
            "--sensitivity=0.8",
        ]
    )
    printed, said = capsys.readouterr()
    cases = sum(row["Chest tube"] == "1" for row in rows(other))
    assert re.search(rf"chest_tube +{cases} +{90 - cases} +0 +0\n", said)
    sensitivity = re.search(rf"chest_tube +{cases} of 90 .* to \S+ +(\S+)", printed)[1]
    assert 0.65 < float(sensitivity) < 0.95 and "PPV" in printed and contents(run) == before
    truth = [row for row in rows(other) if row["Chest tube"] == "1"]
    reports = cxr_jax.load(output).generate([other.parent / row["image"] for row in truth])
    assert 0.8 <= np.mean(["chest_tube" in report.findings for report in reports]) < 0.85
    assert "## Calibration" in (output / "README.md").read_text()
    again = f"--workdir={output}", f"--data={other}", f"--output={tmp_path}/scores"
    assert "has learnt from" in refusal("evaluate", *again)

    program = jax.export.deserialize(bytearray((output / "program.jaxexport").read_bytes()))
    probabilities = program.call({}, np.stack(2 * reports[0].images), np.array([True, False]))
    assert probabilities == pytest.approx(list(reports[0].probabilities.values()), abs=1e-3)


def test_calibrate_reads_a_review_pages_marks_and_leaves_out_what_guards_act_on(
    run, other, tmp_path, capsys
):
    marks = [
        [row["patient"], other.parent / row["image"], other.parent, row["Chest tube"], "unknown"]
        for row in rows(other)
    ]
    Image.new("L", (64, 64)).save(tmp_path / "blank.png")
    Image.fromarray(np.uint8(255 * np.rot90(draw_phantom(1).image))).save(tmp_path / "turned.png")
    marks += [[x, tmp_path / f"{x}.png", tmp_path, "1", "unknown"] for x in ("blank", "turned")]
    table = tmp_path / "labels.csv"
    table.write_text(format_csv(["id", "image", "folder", "chest_tube", "pneumothorax"], marks))
    main(["calibrate", f"--workdir={run}", f"--data={table}", f"--output={tmp_path}/out"])
    printed, said = capsys.readouterr()
    assert re.search(r"chest_tube +\d+ of 90 ", printed) and "no labels here: effusion" in printed
    assert "set right: blank, turned" in said and "not used" not in said


def test_the_card_gives_each_style_and_source_its_own_controls(joined, tmp_path):
    main(["export", f"--workdir={joined}", f"--output={tmp_path}/out"])
    card, scores = (tmp_path / "out/README.md").read_text(), metrics(joined)
    verdicts = [x["verdict"] for x in (scores["careful"], scores, scores["extra"]["nih"])]
    places = list(map(card.index, verdicts))
    assert places == sorted(places) and card.count("Control: shuffled") == 3


def test_on_other_data_only_the_seeds_of_one_training_set_are_averaged(run, other, tmp_path):
    seed, elsewhere = (shutil.copytree(run, tmp_path / name) for name in ("seed", "elsewhere"))
    for folder, file, old, new in (
        (seed, "config.json", '"seed": 0', '"seed": 1'),
        (elsewhere, "split.json", "false", "true"),
    ):
        (folder / file).write_text((folder / file).read_text().replace(old, new))
    outputs = [tmp_path / name for name in "abc"]
    for folder, output in zip((run, seed, elsewhere), outputs, strict=True):
        main(["evaluate", f"--workdir={folder}", f"--data={other}", f"--output={output}"])
    assert [row.runs for row in compare_runs(outputs).rows[:2]] == [2, 1]
    assert str(run.parent) not in (outputs[0] / "metrics.json").read_text()


def test_runs_with_other_findings_are_ranked_by_the_auc_of_those_they_share(run, tmp_path, capsys):
    worse = shutil.copytree(run, tmp_path / "worse")
    header, scores = json.loads((worse / "config.json").read_text()), metrics(run)
    header["config"]["data"]["findings"] = "effusion"
    scores |= {"finding_names": ["effusion"]}
    scores["val"]["auc"]["effusion"] = 0.625
    (worse / "config.json").write_text(json.dumps(header))
    (worse / "metrics.json").write_text(json.dumps(scores))
    main(["compare", str(worse), str(run), "--on=val"])
    table = capsys.readouterr().out
    assert "chest_tube" in table.splitlines()[1] and "0.625" in table.splitlines()[2]
    assert "by Mean AUC" in " ".join(table.split())


def test_calibrate_refuses_what_it_cannot_do(run, tiny_run, other, tmp_path):
    few = write_site(tmp_path / "few", 8500, 12)
    inverted = other.with_name("inverted.csv")
    inverted.write_text(re.sub(r"(?m)[01]$", lambda x: str(1 - int(x[0])), other.read_text()))
    flags = "calibrate", f"--output={tmp_path}/out"
    assert re.search(
        r"too few cases.*chest_tube \(\d of 12\)",
        refusal(*flags, f"--workdir={run}", f"--data={few}"),
    )
    said = refusal(*flags, f"--workdir={run}", f"--data={inverted}")
    assert re.search(r"run against the model.* chest_tube \(AUC 0.0\d\)", said)
    assert "has no classifier" in refusal(*flags, f"--workdir={tiny_run}", f"--data={other}")
    aims = "--sensitivity=0.9", "--specificity=effusion=0.9"
    assert "both set" in refusal(*flags, f"--workdir={run}", f"--data={other}", *aims)
    assert "below 1" in refusal(*flags, f"--workdir={run}", f"--data={other}", "--sensitivity=90")
    assert not (tmp_path / "out").exists()
