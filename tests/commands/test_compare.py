import csv
import io
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from data_kit import get_protocol
from invented_reports import entries, report_of

from cxr_jax.base.storage import file_sha256, read_json, write_json, write_text
from cxr_jax.cli import main
from cxr_jax.data.tables.rows import format_csv, read_table
from cxr_jax.evaluation import custom_scores
from cxr_jax.evaluation.scorer import Scorer, signature
from cxr_jax.findings.labelers import Rules
from cxr_jax.reporting.compare.comparison import compare_runs
from cxr_jax.text.vocabulary import Vocabulary

ABOUT = {"dataset": "phantoms", "truth": "dataset labels", "labeler": Rules()}


def studies(indices):
    return [entry | {"images": [f"hash{entry['id']}"]} for entry in entries(indices)]


@pytest.fixture
def make_run(tmp_path_factory):
    """A run folder whose model copies `right` of 24 test reports, and misreads the others."""

    def make(system, right=24, *, seed=0, start=0, name="report", section="findings", width=8):
        folder = tmp_path_factory.mktemp(system)
        protocol = get_protocol(name, "phantoms")
        test = studies(range(start, start + 24))
        ids, reports = [e["id"] for e in test], [e["report"] for e in test]
        vocabulary = Vocabulary.build(map(protocol.tokens, reports), 1)
        texts = reports[:right] + [report_of(~index) for index in range(start + right, start + 24)]
        controls = {"fixed": [report_of(0)] * 24, "shuffled": texts[3:] + texts[:3]}
        scorer = Scorer(reports, [e["labels"] for e in test], protocol, vocabulary)
        metrics = {
            "test": scorer.scores(texts),
            "controls": {name: {} for name in controls},
            "format_version": 1,
            "system": system,
            "dataset": "phantoms",
            "synthetic": True,
            "seed": seed,
            "parameters": 1234,
            "train_seconds": 600,
            "finding_names": scorer.names,
            "signature": signature(protocol, section, ids, {"beam_size": 1}, **ABOUT),
        }
        config = {"seed": seed, "data": {"source": str(folder)}, "model": {"width": width}}
        config["encoder"] = {"image_size": 32}
        parts = {
            "train": studies([900, *sorted({*range(34)} - {*range(start, start + 24)})]),
            "val": studies(range(800, 808)),
        }
        write_json(folder / "metrics.json", metrics)
        write_json(folder / "config.json", {"format_version": 1, "config": config})
        write_json(folder / "split.json", parts | {"test": test})
        vocabulary.save(folder / "vocabulary.json")
        for file, columns in (("predictions", {"report": texts}), ("controls", controls)):
            rows = zip(ids, *columns.values(), strict=True)
            write_text(folder / f"{file}.csv", format_csv(["id", *columns], rows))
        return folder

    return make


def test_seeds_are_grouped_and_tested_against_the_first_system(make_run):
    runs = [make_run("lstm"), make_run("gru", 8), make_run("lstm", 20, seed=1)]
    lstm, gru, *controls = compare_runs(runs).rows
    bleus = [read_json(run / "metrics.json")["test"]["bleu_4"] for run in runs[::2]]
    assert (lstm.name, lstm.runs) == ("lstm", 2) and "bleu_4_p" not in lstm.cells
    assert lstm.cells["bleu_4"] == np.mean(bleus) and lstm.cells["bleu_4_sd"] == np.std(
        bleus, ddof=1
    )
    assert [row.cells.get("beats_blind") for row in (lstm, gru, controls[0])] == [
        "both",
        "no",
        None,
    ]
    assert (controls[0].name, controls[0].cells["distinct"]) == ("control: fixed report", 1)
    assert [row.cells["bleu_4_p"] < 0.01 for row in (gru, *controls)] == [True] * 4


def test_other_settings_make_other_rows(make_run):
    first, second, *_ = compare_runs([make_run("lstm"), make_run("lstm", width=16)]).rows
    assert (first.name, second.name) == ("lstm model.width=8", "lstm model.width=16")
    assert second.cells["bleu_4_p"] == 1


def test_the_papers_repeats_are_paired_by_split(make_run):
    runs = [
        make_run(system, right, seed=start, start=start, name="paper")
        for system, order in (("lstm", 1), ("gru", -1))
        for start, right in [(0, 24), (10, 6)][::order]
    ]
    comparison = compare_runs(runs)
    assert comparison.rows[1].cells["rouge_l_p"] == 1
    assert comparison.conditions["split"] == "2 splits of 24 test studies"
    with pytest.raises(SystemExit, match="gru has more runs on one split than on another"):
        main(["compare", *map(str, runs[:3])])


@pytest.mark.parametrize(
    ("change", "what"),
    [({"name": "r2gen"}, "protocol"), ({"section": "both"}, "section"), ({"start": 1}, "split")],
)
def test_runs_that_do_not_compare_are_refused(make_run, change, what):
    with pytest.raises(SystemExit, match=f"cannot rank runs whose {what} differs"):
        main(["compare", str(make_run("lstm")), str(make_run("gru", **change))])


def test_bad_folders_are_named(make_run, tmp_path):
    run = make_run("lstm")
    with pytest.raises(SystemExit, match="no metrics"):
        main(["compare", str(tmp_path)])
    with pytest.raises(SystemExit, match="given twice"):
        main(["compare", str(run), str(run / ".." / run.name)])
    write_text(run / "predictions.csv", "id,report\ns000,Fine.\n")
    with pytest.raises(SystemExit, match="test studies are missing: s001"):
        main(["compare", str(run)])
    write_json(run / "metrics.json", [])
    with pytest.raises(SystemExit, match="damaged"):
        main(["compare", str(run)])


def test_the_three_formats(make_run, capsys):
    runs = [str(make_run("lstm", seed=seed, width="a|b")) for seed in (0, 1)]
    runs.append(str(make_run("lstm", 8)))

    def table(form):
        main(["compare", *runs, f"--format={form}"])
        return capsys.readouterr().out

    assert "1.000 ± 0.000" in table("terminal").splitlines()[1]
    line = table("markdown").splitlines()[2]
    assert line.startswith(r"| lstm model.width=a\|b | 2 | 1.000 ± 0.000 |")
    assert line.endswith("| both | 1,234 | 600 |")
    first, second, *_ = csv.DictReader(io.StringIO(table("csv")))
    assert (first["bleu_4"], first["bleu_4_sd"], first["protocol"]) == ("1.0", "0.0", "report")
    assert float(second["bleu_4_p"]) < 0.01


def change(path, **values):
    write_json(path, read_json(path) | values)


def test_other_encoder_weights_are_not_averaged_as_seeds(make_run):
    runs = [make_run("lstm", seed=seed) for seed in range(3)]
    for run, digest in zip(runs, "aab", strict=True):
        change(run / "config.json", encoder_sha256=digest * 64)
    first, second, *_ = compare_runs(runs).rows
    assert (first.name, first.runs) == ("lstm encoder.weights=aaaaaaaa", 2)
    assert (second.name, second.runs) == ("lstm encoder.weights=bbbbbbbb", 1)


def edit(path, function):
    content = read_json(path)
    function(content)
    write_json(path, content)


@pytest.fixture
def table(capsys):
    """The rows of the CSV, by name."""

    def run(*words):
        main(["compare", *map(str, words), "--format=csv"])
        return {row["system"]: row for row in csv.DictReader(io.StringIO(capsys.readouterr().out))}

    return run


def test_a_run_of_another_labeler_is_scored_again_from_its_texts(make_run):
    old, new = make_run("lstm", 8), make_run("gru", 8)
    expected = read_json(new / "metrics.json")["test"]["finding_f1"]
    edit(old / "metrics.json", lambda x: (x["signature"].pop("labeler"), x["test"].clear()))
    first, second, *_ = compare_runs([old, new]).rows
    assert first.cells["finding_f1"] == second.cells["finding_f1"] == expected


def test_an_unknown_label_is_not_the_same_truth_as_an_absent_one(make_run):
    one, other = make_run("lstm"), make_run("lstm", seed=1)
    for run in one, other:
        edit(run / "config.json", lambda header: header.update(format_version=3))
    edit(other / "split.json", lambda split: split["test"][0]["labels"].pop("effusion"))
    assert read_json(one / "split.json")["test"][0]["labels"]["effusion"] is False
    with pytest.raises(SystemExit, match=r"truth differs.*disagree on s000$"):
        main(["compare", str(one), str(other)])


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"labels": {"nodule": True}}, "truth differs.*s002"),
        ({"labels": None}, "truth differs.*s002"),
        ({"report": report_of(3)}, "truth differs.*s002"),
        ({"images": ["other"]}, "images differ.*s002"),
    ],
)
def test_other_truth_or_images_are_neither_averaged_nor_ranked(make_run, changed, message):
    one, other = make_run("lstm"), make_run("gru", seed=1)
    edit(other / "split.json", lambda split: split["test"][2].update(changed))
    with pytest.raises(SystemExit, match=message):
        main(["compare", str(one), str(other)])


def test_images_of_another_size_have_other_hashes_and_still_compare(make_run, table):
    one, other = make_run("lstm"), make_run("gru")
    edit(other / "split.json", lambda x: [e.update(images=[e["id"]]) for e in x["test"]])
    with pytest.raises(SystemExit, match="images differ"):
        table(one, other)
    edit(other / "config.json", lambda x: x["config"]["encoder"].update(image_size=64))
    assert list(table(one, other))[:2] == ["lstm", "gru"]


def test_runs_that_learnt_from_other_data_are_not_averaged(make_run, table):
    one, other = make_run("lstm"), make_run("lstm", seed=1)
    edit(other / "split.json", lambda split: split["train"][0].update(labels={"edema": True}))
    rows = list(table(one, other).values())[:2]
    assert all(re.fullmatch(r"lstm data=\w{8}", row["system"]) for row in rows)


@pytest.mark.parametrize("key", ["mask_seed", "source"])
def test_a_plugins_setting_is_never_taken_for_a_path_or_a_seed(make_run, table, key):
    runs = [make_run("lstm", seed=seed) for seed in (0, 1)]
    for run, value in zip(runs, (0.1, 0.2), strict=True):
        edit(run / "config.json", lambda x, value=value: x["config"]["model"].update({key: value}))
    assert list(table(*runs))[:2] == [f"lstm model.{key}=0.1", f"lstm model.{key}=0.2"]


def evaluation(run, name, **decoding):
    folder = run / "evaluations" / name
    folder.mkdir(parents=True)
    for file in "metrics.json", "predictions.csv", "controls.csv":
        shutil.copy(run / file, folder)
    edit(folder / "metrics.json", lambda x: x["signature"]["decoding"].update(decoding))
    return folder


def test_evaluations_open_and_are_no_repeats_of_their_run(make_run, table):
    run = make_run("lstm")
    rows = table(run, evaluation(run, "beam", beam_size=3), evaluation(run, "labeler=other"))
    assert [(name, row["runs"]) for name, row in rows.items()][:2] == [
        ("lstm decode.beam_size=1", "1"),
        ("lstm decode.beam_size=3", "1"),
    ]


def test_stale_scores_are_never_shown(make_run, table):
    run = make_run("lstm")
    (run / "model.safetensors").write_bytes(b"first")
    change(run / "metrics.json", model_sha256=file_sha256(run / "model.safetensors"))
    folders = run, evaluation(run, "beam", beam_size=3)
    assert table(*folders)
    (run / "model.safetensors").write_bytes(b"second")
    for folder in folders:
        with pytest.raises(SystemExit, match="scores are of an earlier model"):
            table(folder)


def test_results_on_other_data_open(make_run, table):
    folders = [make_run("lstm"), make_run("gru", 8)]
    expected = table(*folders)
    for folder in folders:
        (folder / "config.json").unlink()
        edit(folder / "split.json", lambda split: (split.pop("train"), split.pop("val")))
        change(folder / "metrics.json", dataset="table", external={"trained_on": "phantoms"})
    rows = table(*folders)
    assert rows["gru"]["bleu_4_p"] == expected["gru"]["bleu_4_p"]
    assert rows["gru"]["dataset"] == "table"


def test_another_models_file_scores_as_a_run_that_wrote_it(make_run, table, tmp_path):
    run, rival = make_run("lstm"), make_run("gru", 8)
    written = {
        x["id"]: x["report"] for x in read_table(rival / "predictions.csv", ("id", "report"))
    }
    file = tmp_path / "rival.json"
    headed = {k.upper(): f"Findings: {v} Impression: Edema." for k, v in reversed(written.items())}
    write_json(file, headed | {"s900": "A training study."})
    rows = table(run, rival, file)
    for key in "bleu_4", "bleu_4_p", "finding_f1", "distinct":
        assert rows["rival"][key] == rows["gru"][key]
    assert next(iter(table(file, run))) == "rival"
    with pytest.raises(SystemExit, match="name a run as well"):
        table(file)
    write_json(file, dict(list(written.items())[1:]))
    with pytest.raises(SystemExit, match=r"missing for 1 of 24 references.*: s000"):
        table(run, file)


def test_the_careful_style_and_the_auc_on_the_findings_that_all_have(make_run, table):
    run, other = make_run("grounded", 8), make_run("lstm")
    shutil.copy(other / "predictions.csv", run / "predictions_careful.csv")
    names = ["effusion", "nodule", "edema"]
    change(run / "metrics.json", styles=["careful"], careful={"controls": {}}, finding_names=names)
    change(other / "metrics.json", finding_names=["cardiomegaly", "effusion", "nodule"])
    known = [(e["id"], float(e["labels"]["effusion"]), 0.5, 0.5) for e in entries(range(24))]
    write_text(run / "probabilities.csv", format_csv(["id", *names], known))
    rows = table(run, other, "--columns=finding_f1,mean_auc")
    assert (rows["grounded"]["mean_auc"], rows["lstm"]["mean_auc"]) == ("0.75", "")
    assert float(rows["control: shuffled images"]["mean_auc"]) < 0.65
    assert rows["grounded (careful)"]["finding_f1"] == "1.0" != rows["grounded"]["finding_f1"]
    assert "bleu_4" not in rows["lstm"]


def test_columns_are_chosen_by_name(make_run, capsys):
    runs = str(make_run("lstm")), str(make_run("gru", 8))
    main(["compare", *runs, "--format=markdown", "--columns=cider,cider_p,parameters"])
    assert capsys.readouterr().out.startswith("| System | Runs | CIDEr | p CIDEr | Parameters |\n")
    with pytest.raises(SystemExit, match=r"no 'bleu4'\. Did you mean bleu_4"):
        main(["compare", *runs, "--columns=bleu4"])


def test_a_further_score_gets_a_column_and_a_test(make_run, table, monkeypatch):
    def same(ours, theirs):
        return [a == b for a, b in zip(ours, theirs, strict=True)]

    monkeypatch.setattr(custom_scores, "_SCORES", {})
    custom_scores.register_score("same")(same)
    rows = table(make_run("lstm"), make_run("gru", 6), "--scores=same")
    assert (rows["lstm"]["same"], rows["gru"]["same"]) == ("1.0", "0.25")
    assert float(rows["gru"]["same_p"]) < 0.01 and rows["control: fixed report"]["same"] == "0.125"


def test_a_patients_studies_are_swapped_together(make_run, table):
    runs = make_run("lstm"), make_run("gru", 0)
    assert float(table(*runs)["gru"]["bleu_4_p"]) < 0.001
    for run in runs:
        edit(run / "split.json", lambda x: [e.update(patient=e["id"][:3]) for e in x["test"]])
    assert float(table(*runs)["gru"]["bleu_4_p"]) == pytest.approx(2 / 2**3, abs=0.03)


def test_a_sweep_is_ranked_on_validation_and_shows_no_test_score(make_run, table):
    runs = [make_run("lstm", right, width=width) for right, width in ((24, 8), (0, 16), (8, 32))]
    for run, (bleu, f1) in zip(runs[:2], ((0.1, 0.9), (0.3, 0.5)), strict=True):
        change(run / "metrics.json", val={"bleu_4": bleu, "finding_f1": f1})
    epochs = [{"epoch": n, "val_bleu_4": n / 10, "val_finding_f1": 0.7} for n in (1, 2, 3)]
    write_text(runs[2] / "history.jsonl", "\n".join(map(json.dumps, epochs)))
    change(runs[2] / "metrics.json", best_epoch=2)
    rows = table(*runs, "--on=val")
    assert [row["bleu_4"] for row in rows.values()][:3] == ["0.3", "0.2", "0.1"]
    assert list(rows)[3:] == ["control: fixed report", "control: every finding"]
    # The third run's stored finding F1 is by an earlier labeler.
    assert not {"beats_blind", "finding_f1"} & rows["control: fixed report"].keys()
    rows = table(*runs[:2], "--on=val", "--columns=finding_f1")
    assert list(rows)[:2] == ["lstm model.width=8", "lstm model.width=16"]
    edit(runs[2] / "config.json", lambda x: x["config"].update(decode={"samples": 8}))
    with pytest.raises(SystemExit, match="its likeliest texts"):
        table(*runs, "--on=val")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_the_latex_compiles_within_the_pages_width(make_run, tmp_path, capsys):
    runs = [make_run("lstm", 20 + seed, seed=seed) for seed in (0, 1)]
    main(
        [
            "compare",
            *map(str, runs),
            str(make_run("lstm", 8, seed=2, width="a_setting & one that is long")),
            "--format=latex",
        ]
    )
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "a.tex").write_text(rf"{start}{capsys.readouterr().out}\end{{document}}")
    command = ["pdflatex", "-interaction=nonstopmode", "a.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "Overfull" not in log


def test_headings_count_for_nothing_beside_a_run_that_has_none(make_run):
    old, new = (make_run(system, name="r2gen", section="both") for system in ("lstm", "gru"))
    split = read_json(new / "split.json")
    for study in split["test"]:
        study["report"] = f"Findings: {study['report']}"
    write_json(new / "split.json", split)
    tokens = get_protocol("r2gen", "phantoms").tokens
    rows = [(study["id"], " ".join(tokens(study["report"]))) for study in split["test"]]
    write_text(new / "predictions.csv", format_csv(["id", "report"], rows))
    lstm, gru, *_ = compare_runs([old, new]).rows
    assert gru.cells["bleu_4"] == lstm.cells["bleu_4"] == pytest.approx(1)
