"""The demo learns to read its phantoms, and its run folder is all that the interface promises."""

import json
import re
import shutil

import numpy as np
import pytest
from run_kit import contents, history, metrics, reports, rows

from cxr_jax.cli import main
from tools.check_attention import pointing, read_unseen


def exactly_right(run, table, column):
    truth = [row["reference"].lower() for row in rows(run / "predictions.csv")]
    return np.mean(np.array([row[column].lower() for row in rows(run / table)]) == truth)


def page_studies(run):
    page = (run / "report.html").read_text(encoding="utf-8")
    return json.loads(re.search(r'id="data">(.*?)</script>', page)[1])["studies"]


def test_findings_and_sides_are_right_on_unseen_phantoms(demo_run):
    split = json.loads((demo_run / "split.json").read_text())
    assert reports(demo_run).keys().isdisjoint(s["id"] for s in split["train"] + split["val"])
    assert metrics(demo_run)["test"]["finding_f1"] > 0.95
    assert exactly_right(demo_run, "predictions.csv", "report") > 0.9


def test_they_are_wrong_when_images_are_shuffled(demo_run):
    assert metrics(demo_run)["controls"]["shuffled"]["finding_f1"] < 0.6
    assert exactly_right(demo_run, "controls.csv", "shuffled") < 0.2
    assert metrics(demo_run)["paired"]["shuffled"]["finding_f1"]["p"] < 0.01


def test_attention_falls_on_a_nodule_far_more_often_than_chance(demo_run):
    nodule = pointing(read_unseen(demo_run, 64))["nodule"]
    assert nodule["cases"] > 20 and nodule["hit"] > 4 * nodule["chance"]


def test_the_latest_and_the_best_checkpoints_are_kept(demo_run):
    losses = [record["val_loss"] for record in history(demo_run)]
    assert metrics(demo_run)["best_epoch"] == np.argmin(losses) + 1
    kept = {int(path.name) for path in (demo_run / "checkpoints").iterdir()}
    assert kept == {len(losses), np.argmin(losses) + 1}


def test_score_gives_the_runs_own_scores(demo_run, capsys):
    split = demo_run / "split.json"
    files = f"--predictions={demo_run}/predictions.csv", f"--references={split}"
    main(["score", *files, f"--split_file={split}"])
    scores = json.loads(capsys.readouterr().out)
    for key in "bleu_4", "rouge_l", "cider", "finding_f1", "distinct":
        assert scores[key] == pytest.approx(metrics(demo_run)["test"][key])


def test_evaluate_after_a_move_gives_the_same_results(tiny_run, tmp_path):
    moved = shutil.copytree(tiny_run, tmp_path / "moved")
    (moved / "report.html").unlink()
    main(["evaluate", f"--workdir={moved}"])
    assert metrics(moved) == metrics(tiny_run) and (moved / "report.html").exists()


def test_evaluate_without_the_data_scores_the_stored_reports(tiny_run, tmp_path, capsys):
    moved = shutil.copytree(tiny_run, tmp_path / "moved")
    header = json.loads((moved / "config.json").read_text())
    header["config"]["data"]["source"] = str(tmp_path / "gone")
    (moved / "config.json").write_text(json.dumps(header))
    main(["evaluate", f"--workdir={moved}"])
    assert "gone is not there" in capsys.readouterr().err
    assert metrics(moved) == metrics(tiny_run)
    assert page_studies(moved) == page_studies(tiny_run)


def test_the_runs_page_has_every_test_study_with_both_styles_and_its_evidence(grounded_run):
    studies = page_studies(grounded_run)
    careful = [row["report"] for row in rows(grounded_run / "predictions_careful.csv")]
    assert [study["id"] for study in studies] == list(reports(grounded_run))
    for study, scored in zip(studies, careful, strict=True):
        findings, _ = study["reports"][0]["text"].split("IMPRESSION:")
        assert findings.removeprefix("FINDINGS:").strip() == scored
        assert len(study["pictures"]["views"]) == 1 and "pneumothorax" in study["not_assessed"]
        assert study["pictures"]["evidence"].keys() >= {n for n, x in study["truth"].items() if x}


def test_other_decoding_leaves_the_runs_results_alone(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    before = contents(run)
    main(["evaluate", f"--workdir={run}", "--config.decode.beam_size=2"])
    assert before.items() <= contents(run).items()
    assert metrics(run / "evaluations/beam_size=2")["signature"] != metrics(run)["signature"]
