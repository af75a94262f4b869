import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from data_kit import get_protocol
from invented_reports import entries, report_of

import cxr_jax
from cxr_jax.base.messages import InputError
from cxr_jax.cli import main
from cxr_jax.data.tables.rows import format_csv
from cxr_jax.evaluation.scorer import Scorer
from cxr_jax.text.protocols import PROTOCOLS
from cxr_jax.text.vocabulary import Vocabulary

TRAIN, TEST = entries(range(100, 124)), entries(range(16))
TRUE = {entry["id"]: entry["report"] for entry in TEST}


@pytest.fixture
def score(tmp_path, monkeypatch, capsys):
    """Scores files, or {id: report}. Returns the JSON, and what was said beside it."""
    monkeypatch.chdir(tmp_path)
    Path("split.json").write_text(json.dumps({"train": TRAIN, "val": [], "test": TEST}))

    def run(predictions, references, *flags):
        files = []
        for name, given in (("predictions", predictions), ("references", references)):
            if isinstance(given, dict):
                Path(f"{name}.csv").write_text(format_csv(["id", "report"], given.items()))
            files.append(f"--{name}={f'{name}.csv' if isinstance(given, dict) else given}")
        main(["score", *files, *flags])
        out, err = capsys.readouterr()
        return json.loads(out), err

    return run


@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_runs_predictions_score_as_they_did_in_the_run(score, name):
    protocol = get_protocol(name, "iu_xray")
    vocabulary = Vocabulary.build((protocol.tokens(e["report"]) for e in TRAIN), protocol.min_count)
    texts = [protocol.text(protocol.targets(report_of(i // 2))[0][: 2 * i]) for i in range(16)]
    own = Scorer(list(TRUE.values()), [e["labels"] for e in TEST], protocol, vocabulary)
    backwards = dict(reversed(list(zip(TRUE, texts, strict=True))))
    result, _ = score(backwards, TRUE, f"--protocol={name}", "--split_file=split.json")
    expected = own.evaluate(texts, {})["test"]
    assert {key: result[key] for key in expected} == expected
    assert list(result["controls"]) == list(result["paired"]) == ["fixed", "shuffled", "everything"]


def test_without_a_split_file_there_is_no_fixed_control(score):
    result, said = score(TRUE, "split.json")
    assert (result["bleu_4"], result["studies"], list(result["controls"])) == (
        1,
        16,
        ["shuffled", "everything"],
    )
    assert result["verdict"].startswith("The model beats the blind controls")
    assert result["signature"]["protocol"] == "report"
    assert "CIDEr" in said


@pytest.mark.parametrize("name", PROTOCOLS)
def test_empty_reports_are_named_and_score_nothing(score, name):
    flags = f"--protocol={name}", "--split_file=split.json"
    result, said = score({"a": "", "b": ""}, {"a": "Cardiomegaly.", "b": ""}, *flags)
    assert [result[key] for key in ("bleu_1", "rouge_l", "cider", "finding_f1")] == [0] * 4
    assert "predictions.csv: 1 of 1 reports are empty, and match nothing: a" in said


def test_one_study_has_no_verdict(score):
    result, _ = score({"a": "Fine."}, {"a": "Fine."})
    assert result["rouge_l"] == 1 and "no verdict" in result["verdict"]


def test_kaggle_references_join_by_number_and_bring_their_mesh_terms(score):
    Path("k.csv").write_text("uid,MeSH,findings\n1,normal,Fine.\n12,Cardiomegaly,Odd.\n3,,\n")
    ours = {"CXR12_IM-0001": "Cardiomegaly.", "CXR1": "Fine."}
    result, _ = score(ours, "k.csv")
    assert (result["finding_f1"], result["truth"], result["studies"]) == (1, "dataset labels", 2)
    with pytest.raises(SystemExit, match=r"missing for 1 of 2 references.*--split_file.*: 1$"):
        score({"CXR12": "Cardiomegaly."}, "k.csv")


@pytest.mark.parametrize(
    ("predictions", "references", "flags", "message"),
    [
        ({"a": "x", "b": "x"}, {"a": "x"}, [], "missing from references.csv: b"),
        ({"a": "x"}, {"a": "x", "b": "x"}, [], "prediction is missing for 1 of 2.*: b"),
        (dict(list(TRUE.items())[1:]), "split.json", [], "missing for 1 of 16 references.*: s000"),
        ({"CXR1_IM-1": "x", "CXR1_IM-2": "x"}, {"CXR1": "x"}, [], "are one study"),
        ({"CXR1": "x"}, {"CXR1_IM-1": "x", "CXR1_IM-2": "x"}, [], "could mean any"),
        ({"a": "x"}, {"a": ""}, [], "every report .* is empty"),
        ({"a": "x" * 20_001}, {"a": "x"}, [], "over 20,000 characters: a"),
        ({"a": "NaN"}, {"a": "x"}, [], "prediction is missing for 1 of 1"),
        ({"a": "<think>Edema?"}, {"a": "x"}, [], "prediction a: a thought trace"),
        (TRUE, TRUE, ["--labeler=chexpert"], "unknown labeler"),
        (TRUE, TRUE, ["--scores=meteor,blue"], "unknown score 'blue'"),
        (TRUE, TRUE, ["--protocol=r2gen"], "needs --split_file"),
        (TRUE, "split.json", ["--dataset=mimic_cxr"], "set --dataset"),
    ],
)
def test_refusals(score, predictions, references, flags, message):
    with pytest.raises(SystemExit, match=message):
        score(predictions, references, *flags)


OURS = {id_: report_of(index // 2) for index, id_ in enumerate(TRUE)}


def test_studies_that_the_model_learnt_from_are_left_out_and_counted(score):
    Path("split.json").write_text(json.dumps({"train": TRAIN[1:], "val": TRAIN[:1], "test": TEST}))
    expected, _ = score(OURS, TRUE, "--split_file=split.json")
    learnt = {entry["id"].upper(): entry["report"] for entry in TRAIN[:5]}
    for references in TRUE, TRUE | learnt, "split.json":
        result, said = score(OURS | learnt, references, "--split_file=split.json")
        assert (result["bleu_4"], result["studies"]) == (expected["bleu_4"], 16)
        assert result["left_out"]["learnt_from"] == 5 and "left out 5 of 21 studies" in said
    with pytest.raises(SystemExit, match=r"learnt from all 5 studies.*--on=val"):
        score(learnt, "split.json")
    result, _ = score(learnt, "split.json", "--on=val")
    assert (result["studies"], result["left_out"]["learnt_from"]) == (1, 4)


def test_a_training_patients_other_study_is_left_out(score):
    rows = [(id_, "0100" if id_ == "s001" else id_, text) for id_, text in TRUE.items()]
    Path("new.csv").write_text(format_csv(["id", "Patient ID", "report"], rows))
    Path("split.json").write_text(json.dumps({"train": TRAIN}))
    result, said = score(OURS, "new.csv", "--split_file=split.json")
    assert (result["studies"], result["left_out"]["learnt_from"]) == (15, 1) and ": s001" in said


def test_patient_zero_is_a_patient_too(score):
    rows = [(id_, "0" if id_ == "s001" else id_, text) for id_, text in TRUE.items()]
    Path("new.csv").write_text(format_csv(["id", "patient", "report"], rows))
    Path("split.json").write_text(json.dumps({"train": [{"id": "x", "patient": 0}]}))
    assert score(OURS, "new.csv", "--split_file=split.json")[0]["left_out"]["learnt_from"] == 1


def test_python_gives_what_the_command_prints(score):
    printed, _ = score(OURS, TRUE, "--split_file=split.json", "--findings=effusion,nodule")
    options = {"split_file": "split.json", "findings": ["effusion", "nodule"]}
    assert cxr_jax.score("predictions.csv", "references.csv", **options) == printed
    given = cxr_jax.score(dict(reversed(OURS.items())), TRUE, **options)
    assert given | {"signature": None} == printed | {"signature": None}
    listed = cxr_jax.score(list(OURS.values()), tuple(TRUE.values()))
    assert listed["bleu_4"] == printed["bleu_4"] and listed["studies"] == 16


@pytest.mark.parametrize(
    ("predictions", "references", "options", "message"),
    [
        (["a", "b", ""], ["a", "b"], {}, "counts of the predictions"),
        (["a", None], ["a", "b"], {}, "missing for 1 of 2"),
        ([], [], {}, "holds no predictions"),
        ([3], ["a"], {}, "predictions: report 1 must be text"),
        (None, ["a"], {}, "must be a list of texts"),
        ({"a", "b"}, ["a", "b"], {}, "must be a list of texts"),
        ("No effusion.", ["a"], {}, "No effusion"),
        (["a"], ["a"], {"section": "all"}, "one of findings"),
        (["a"], ["a"], {"split_file": "nowhere.json"}, "nowhere.json"),
    ],
)
def test_python_raises_and_never_exits(predictions, references, options, message):
    with pytest.raises(InputError, match=message):
        cxr_jax.score(predictions, references, **options)


def test_a_signature_is_not_taken_for_a_chat():
    report = "FINDINGS: Large right pneumothorax. PHYSICIAN ASSISTANT: Jane Roe"
    result = cxr_jax.score(*[["USER: jr. " + report]] * 2, findings="pneumothorax")
    assert result["finding_f1"] == result["rouge_l"] == 1


def test_intervals_resample_the_patients_that_any_file_names(score):
    def width(result):
        low, high = result["intervals"]["rouge_l"]
        return high - low

    ours = {id_: TRUE[id_] if id_ < "s008" else "Fine." for id_ in TRUE}
    alone, _ = score(ours, TRUE)
    patients = {id_: f"p1000000{index // 4}" for index, id_ in enumerate(TRUE)}
    rows = [(id_, patients[id_], f"files/{patients[id_]}/a.jpg", TRUE[id_]) for id_ in TRUE]
    Path("column.csv").write_text(format_csv(["id", "subject_id", "x", "report"], rows))
    Path("path.csv").write_text(format_csv(["id", "x", "image_path", "report"], rows))
    test = [{"id": id_, "subject_id": patients[id_]} for id_ in TRUE]
    Path("ids.json").write_text(json.dumps({"test": test}))
    for given in ["column.csv"], ["path.csv"], [TRUE, "--split_file=ids.json"]:
        result, _ = score(ours, *given)
        assert (result["patients"], alone["patients"]) == (4, 16)
        assert width(result) > 1.5 * width(alone)


def test_withheld_reports_are_counted_and_score_as_empty_ones(score):
    expected, _ = score(OURS | {"s003": ""}, TRUE)
    rows = [(id_, text, "ok") for id_, text in OURS.items() if id_ != "s003"]
    rows.append(("s003", "No report was written. The heart is not in view.", "withheld"))
    Path("ours.csv").write_text(format_csv(["id", "report", "status"], rows))
    result, said = score("ours.csv", TRUE)
    assert (result["withheld"], result["studies"]) == (1, 16)
    assert result["bleu_1"] == expected["bleu_1"] and "1 of 16 reports were withheld" in said


def test_a_reference_with_no_findings_is_left_out_and_counted(score):
    headed = {id_: f"FINDINGS: {text}\nIMPRESSION: Odd." for id_, text in TRUE.items()}
    expected, _ = score(OURS, TRUE)
    result, said = score(OURS | {"x": "Fine."}, headed | {"x": "IMPRESSION: Fine."})
    assert (result["bleu_4"], result["left_out"]["no_reference"]) == (expected["bleu_4"], 1)
    assert result["signature"]["section"] == "findings" and "no findings: x" in said


def test_a_terminal_gets_a_short_table_and_the_verdict(score, capsys, monkeypatch):
    result, _ = score(OURS, TRUE, "--split_file=split.json")
    files = "--predictions=predictions.csv", "--references=references.csv"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    main(["score", *files, "--split_file=split.json"])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 30 and max(map(len, lines)) <= 80
    row = next(line.split() for line in lines if line.startswith("BLEU-4"))
    assert row[1] == f"{result['bleu_4']:.3f}"
    assert row[-3:] == [f"{each['bleu_4']:.3f}" for each in result["controls"].values()]
    assert result["verdict"] in " ".join(lines)
    main(["score", *files, "--format=json"])
    assert json.loads(capsys.readouterr().out)["bleu_4"] == result["bleu_4"]


def test_the_findings_to_score_can_be_named(score):
    result, _ = score(OURS, TRUE, "--findings=effusion,nodule")
    assert list(result["findings"]) == ["effusion", "nodule"]
    assert result["signature"]["dataset"] == "references.csv"


def test_meteor_says_what_it_lacks(score, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match="needs Java"):
        score(TRUE, TRUE, "--meteor")
    (tmp_path / "java").write_text("#!/bin/sh\necho no runtime found >&2\n")
    (tmp_path / "java").chmod(0o755)
    with pytest.raises(SystemExit, match="failed: no runtime found"):
        score(TRUE, TRUE, "--meteor")
    monkeypatch.setitem(sys.modules, "pycocoevalcap.meteor.meteor", None)
    with pytest.raises(SystemExit, match="needs the meteor extra"):
        score(TRUE, TRUE, "--meteor")


@pytest.mark.skipif(
    not (os.environ.get("CXR_JAX_TEST_METEOR") and shutil.which("java")),
    reason="METEOR is slow to start: needs Java and CXR_JAX_TEST_METEOR=1",
)
def test_meteor_credits_a_synonym(score):
    result, _ = score({"a": "the heart is big"}, {"a": "the heart is large"}, "--meteor")
    assert result["meteor"] == pytest.approx(0.925)  # pycocoevalcap's figure for this pair


def test_neither_jax_nor_tensorflow_is_imported(tmp_path):
    path = tmp_path / "reports.json"
    path.write_text(json.dumps({k: {"prediction": v, "reference": v} for k, v in TRUE.items()}))
    program = (
        "import sys; from cxr_jax.cli import main; main(sys.argv[1:]);"
        "import cxr_jax.commands.compare; cxr_jax.score(['a'], ['a']);"
        "assert not {'jax', 'tensorflow'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", program, "score", "--predictions", path, "--references", path]
    out = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    assert json.loads(out)["bleu_4"] == 1


def test_the_published_cvt2distilgpt2_figures(score, shared):
    annotation = shared / "iu_xray/r2gen_annotation.json"
    outputs = shared / "iu_xray/cvt2distilgpt2_test_reports.csv"
    result, _ = score(outputs, annotation, "--protocol=r2gen", f"--split_file={annotation}")
    names = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "cider", "distinct")
    expected = [0.47341, 0.30362, 0.22399, 0.17524, 0.37611, 0.69411, 4]
    assert [round(result[name], 5) for name in names] == expected
    assert round(result["controls"]["fixed"]["bleu_4"], 3) == 0.172
    assert result["verdict"].startswith("The model does not beat")


def test_reports_in_another_language_are_scored_on_wording_alone(score):
    true = {id_: f"Se observa un derrame pleural en la base del pulmón {id_}." for id_ in TRUE}
    result, said = score({id_: text.replace("un ", "") for id_, text in true.items()}, true)
    assert 0.5 < result["bleu_4"] < 1 and "only their wording is scored" in said
    assert "finding_f1" not in json.dumps(result) and "findings" not in result["verdict"]
