"""The ways in which people keep predictions and references all give one score."""

import json
import math
from pathlib import Path

import pytest

import cxr_jax
from cxr_jax.base.messages import InputError
from cxr_jax.cli import main
from cxr_jax.data.tables.rows import format_csv

IDS = ["01", "02", "03"]
TRUE = ["the heart is wide , and wet .", "no nodule is seen here .", "low cardiac output"]
OURS = ["the heart is wide , not wet .", "no nodule is seen at all .", "the lungs are low ."]


def table(**columns):
    return format_csv(list(columns), zip(*columns.values(), strict=True))


def records(**columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def rows(form, *columns):
    return "\n".join(map(form.format, *columns))


def headless(texts):
    return table(report=texts).partition("\n")[2]


PREDICTIONS, REFERENCES = table(id=IDS, report=OURS), table(id=IDS, report=TRUE)
HEADED = [f"INDICATION: Effusion.\nFINDINGS: {text}\nIMPRESSION: Odd." for text in TRUE]
COCO = {
    "images": records(id=[1, 2, 3]),
    "annotations": records(id=[3, 1, 2], image_id=[1, 2, 3], caption=TRUE),
}
NAMES = ["a1.png", "b2.png", "c3.png"]
NAMED = table(id=NAMES, report=TRUE)
CAREFUL = [
    f"FINDINGS: {text}\nIMPRESSION: Odd.\nLIMITATIONS: Not assessed: edema." for text in OURS
]
PARTS = {"train": records(id=["9"], report=["x"]), "test": records(id=IDS, report=TRUE)}


@pytest.fixture
def score(tmp_path, monkeypatch, capsys):
    """Scores text as CSV, bytes as .txt, and anything else as JSON. `None` repeats the file."""
    monkeypatch.chdir(tmp_path)

    def save(name, given):
        path = Path(name + {str: ".csv", bytes: ".txt"}.get(type(given), ".json"))
        text = given.decode() if isinstance(given, bytes) else given
        path.write_text(text if isinstance(text, str) else json.dumps(text))
        return path

    def run(predictions, references, *flags):
        ours = save("predictions", predictions)
        theirs = save("references", references) if references else ours
        main(["score", f"--predictions={ours}", f"--references={theirs}", *flags])
        out, err = capsys.readouterr()
        return [json.loads(out)[key] for key in ("bleu_4", "rouge_l", "studies")], err

    return run


@pytest.mark.parametrize(
    ("predictions", "references", "flags", "said"),
    [
        (table(id=IDS, report=TRUE, prediction=OURS), REFERENCES, [], "column 'prediction'"),
        (table(id=IDS, text=TRUE, llm_output=OURS, pred_label=IDS), REFERENCES, [], "'llm_output'"),
        (table(id=IDS, Report=TRUE, GeneratedReport=OURS), REFERENCES, [], "'GeneratedReport'"),
        (PREDICTIONS, table(id=IDS, report=OURS, reference=TRUE), [], "column 'reference'"),
        (PREDICTIONS, table(id=IDS, text=OURS, ground_truth=TRUE), [], "column 'ground_truth'"),
        (table(id=IDS, report=OURS, findings=IDS), REFERENCES, ["--section=both"], "'report'"),
        (
            dict(zip(IDS, records(report=TRUE, model_prediction=OURS), strict=True)),
            REFERENCES,
            [],
            "'model_prediction'",
        ),
        (records(image_id=[1, 2, 3], caption=OURS), COCO, [], "ids from 'image_id'"),
        (table(id=[1.0, 2.0, 3.0], report=OURS), REFERENCES, [], "ids from 'id'"),
        (headless(OURS), headless(TRUE), [], "by position"),
        ("\n\n".join(OURS).encode(), "\r\n".join(TRUE).encode(), [], "one a line"),
        (headless(OURS).replace("\n", ",\n"), REFERENCES, [], "by position"),
        (OURS, PARTS, [], "by position"),
        (
            table(key=IDS[::-1], mine=OURS[::-1]),
            REFERENCES,
            ["--id_column=key", "--prediction_column=Mine"],
            "'mine'",
        ),
        (PREDICTIONS, table(id=IDS, report=HEADED), ["--section=findings"], "'report'"),
        (
            PREDICTIONS,
            table(id=IDS, report=IDS, section_findings=TRUE, section_impression=IDS),
            ["--section=findings"],
            "'report'",
        ),
        (table(id=IDS, report=CAREFUL), table(id=IDS, report=HEADED), [], "section 'findings'"),
        (table(id=IDS, report=[f"IMPRESSION: {x}" for x in OURS]), REFERENCES, [], "section"),
        (
            table(id=IDS, report=[f"Findings: Odd. Impression: {x}" for x in OURS]),
            table(id=IDS, impression=TRUE),
            [],
            "section 'impression'",
        ),
        (
            table(id=range(3), study_id=NAMES[::-1], report=OURS[::-1]),
            table(id=range(3), study_id=NAMES, report=TRUE),
            [],
            "ids from 'study_id'",
        ),
        (table(id=range(3), uid=NAMES[::-1], report=OURS[::-1]), NAMED, [], "ids from 'uid'"),
        (
            table(id=range(3), file=NAMES[::-1], report=OURS[::-1]),
            table(id=range(3), image_path=NAMES, report=TRUE),
            [],
            "ids from 'file'",
        ),
        (rows("{}\t{}", NAMES[::-1], OURS[::-1]), rows("{}\t{}", NAMES, TRUE), [], "from 'id'"),
        (rows('{},"{}"', NAMES[::-1], OURS[::-1]), NAMED, [], "from 'id'"),
        (rows("{} {}", NAMES[::-1], OURS[::-1]).encode(), NAMED, [], "from 'id'"),
        (dict(zip(IDS, map(str.split, OURS), strict=True)), REFERENCES, [], "'report'"),
        (table(id=IDS, report=[str(x.split()) for x in OURS]), REFERENCES, [], "'report'"),
        *(
            (table(id=IDS, report=list(map(form.format, OURS))), REFERENCES, [], "'report'")
            for form in (
                "startseq {} endseq",
                "<p>{}</p>",
                "<s>{}</s><pad><pad>",
                "[CLS] {} [SEP] [PAD]",
                "<think>\nIs there edema?\n</think>\n<answer>{}</answer><|endoftext|>",
                "Is there edema?</think>{}",
                "<unused94>thought\nIs there edema?<unused95>{}<end_of_turn>",
                "USER: Describe any edema. ASSISTANT: {}",
            )
        ),
    ],
    ids=lambda _: "",
)
def test_a_layout_scores_as_two_plain_tables_do(score, predictions, references, flags, said):
    expected, _ = score(PREDICTIONS, REFERENCES)
    result, messages = score(predictions, references, *flags)
    assert result == expected and 0 < result[0] < 1
    assert said in messages and "equal their references" not in messages


def test_an_empty_line_keeps_its_place(score):
    texts = [OURS[0], "", OURS[2]]
    result, _ = score("\n".join(texts).encode(), "\n".join(TRUE).encode())
    assert result == score(table(id=IDS, report=texts), REFERENCES)[0]


def test_one_file_may_hold_both(score):
    expected, _ = score(PREDICTIONS, REFERENCES)
    assert score(table(image_path=NAMES, real=TRUE, prediction=OURS), None)[0] == expected
    assert score(table(a=TRUE, pred=OURS), None, "--reference_column=a")[0] == expected
    with pytest.raises(SystemExit, match=r"no column 'report'.*--reference_column"):
        score(table(a=TRUE, pred=OURS), None)
    with pytest.raises(SystemExit, match=r"against itself.*--prediction_column"):
        score(table(report=TRUE, mine=OURS), None)
    with pytest.raises(SystemExit, match=r"missing for 1 of 3 references.*: 02"):
        score(table(id=IDS, real=TRUE, pred=[OURS[0], "", OURS[2]]), None)


def test_lists_of_sentences_are_joined(score):
    ours, true = ["No edema", "The heart is wide"], ["No edema.", "The heart is wide and wet."]
    expected, _ = score({"a": "No edema. The heart is wide."}, {"a": " ".join(true)})
    assert (
        score({"a": {"Pred Sent": dict(enumerate(ours)), "Real Sent": true}}, None)[0] == expected
    )
    with pytest.raises(SystemExit, match="a list of several references"):
        score({"a": "Fine."}, {"a": [" ".join(true), "Fine. No edema."]})


def test_rexranks_file(score):
    studies = {
        f"patient{index // 2}_study{index}": {
            "image_path": [f"{index}/a.png", f"{index}/b.png"],
            "frontal_lateral": ["PA", "LATERAL"],
            "context": "Indication: Is there an effusion?",
            "section_findings": true,
            "section_impression": "Odd." if index else math.nan,
            "report": f"Findings: {true} Impression: Odd.",
            "model_prediction": f"Findings: {ours} Impression: Fine.",
        }
        for index, (ours, true) in enumerate(zip([*OURS, "Fine."], [*TRUE, math.nan], strict=True))
    }
    expected, _ = score(PREDICTIONS, REFERENCES)
    result, said = score(studies, None)
    assert result == expected and "no findings: patient1_study3" in said
    assert score(studies, None, "--section=both")[0][2] == 4
    studies["patient0_study1"]["model_prediction"] = math.nan
    with pytest.raises(SystemExit, match=r"missing for 1 of 3 references.*: patient0_study1"):
        score(studies, None)


def test_a_copy_of_the_truth_draws_a_warning(score):
    assert "3 of 3 predictions equal their references" in score(REFERENCES, REFERENCES)[1]


@pytest.mark.parametrize(
    ("predictions", "references", "message"),
    [
        (table(id=IDS, report=TRUE, mine=OURS), REFERENCES, "equal their.*--prediction_column"),
        (PREDICTIONS, table(id=IDS, report=OURS, doctor=TRUE), "equal their.*--reference_column"),
        (
            PREDICTIONS,
            table(id=IDS, pred=OURS[::-1], doctor=TRUE),
            "'pred', 'doctor'.*--reference_",
        ),
        (table(id=IDS, gt=TRUE), table(id=IDS, pred=OURS), "'gt'.*--prediction_column"),
        (
            table(id=[7, 3, 5], study_id=NAMES[::-1], report=OURS),
            table(id=[7, 3, 5], study_id=NAMES, report=TRUE),
            "differ in 'study_id'.*--id_column",
        ),
        (
            table(id=range(3), film=NAMES[::-1], report=OURS),
            table(id=range(3), film=NAMES, report=TRUE),
            "differ in 'film'.*--id_column",
        ),
        (PREDICTIONS, table(id=IDS, text=["Describe it."] * 3), "prompts.*--reference_column"),
        (PREDICTIONS, table(id=IDS, text=["Is it wet?", "Big?", "Why?"]), "--reference_column"),
        (PREDICTIONS, table(id=IDS, text=NAMES, doctor=TRUE), "'doctor' .*--reference_column"),
        (PREDICTIONS, table(id=IDS, text=TRUE, answer="yny"), "'answer' .*--reference_column"),
        (
            table(id=range(3), subject_id="ppq", report=OURS),
            table(id=range(3), subject_id="qpp", report=TRUE),
            "2 of 3 pairs of reports differ in 'subject_id'.*--id_column",
        ),
        (
            table(id=range(3), study_id="abc", report=OURS),
            table(id=range(3), study_id="xyz", report=TRUE),
            "3 of 3 pairs of reports differ in 'study_id'",
        ),
    ],
    ids=lambda _: "",
)
def test_a_doubtful_column_or_pairing_is_refused(score, predictions, references, message):
    with pytest.raises(SystemExit, match=message):
        score(predictions, references)


@pytest.mark.parametrize(
    ("predictions", "flags", "message"),
    [
        (table(id=IDS, pred_a=OURS, pred_b=OURS), [], "'pred_a', 'pred_b' .*--prediction_column"),
        (table(id=IDS, report=HEADED, text=OURS), [], "'text' could be.*--prediction_column"),
        (PREDICTIONS, ["--reference_column=gt"], "references.csv: no column 'gt'"),
        (table(id=IDS, ID=IDS[::-1], report=OURS), [], "two columns are named 'id'"),
        (PREDICTIONS, ["--id_column=key"], "no column 'key'"),
        (table(key=IDS, report=OURS), [], "--id_column"),
        (table(**{"Our words": OURS}), [], "found: 'Our words'"),
        (headless(OURS[:2]), [], r"predictions.csv \(2\) and references.csv \(3\) differ"),
    ],
    ids=lambda _: "",
)
def test_what_is_ambiguous_is_refused(score, predictions, flags, message):
    with pytest.raises(SystemExit, match=message):
        score(predictions, REFERENCES, *flags)


@pytest.mark.parametrize(
    ("predictions", "references", "bleu"),
    [
        ("hard_inputs/scoring/report_and_prediction.csv", "references.csv", 0.279),
        ("hard_inputs/scoring/truth_and_model_prediction.json", "references.csv", 0.279),
        ("hard_inputs/scoring/coco_results.json", "coco_annotations.json", 0.279),
        ("hard_inputs/scoring/coco_results.json", "coco_annotations_own_ids.json", 0.279),
        ("hard_inputs/scoring/res.csv", "gts.csv", 0.279),
        ("hard_inputs/scoring/lines_res.txt", "lines_gts.txt", 0.279),
        ("hard_inputs_2/scoring/one_file/both.csv", "both.csv", 0.615),
        ("hard_inputs_2/scoring/row_counter/pred.csv", "ref.csv", 0.615),
        ("hard_inputs_2/scoring/special_tokens/pred.csv", "ref.csv", 0.615),
        ("hard_inputs_2/scoring/reasoning/pred.csv", "ref.csv", 0.615),
        ("hard_inputs_2/scoring/no_header/pred.tsv", "ref.tsv", 0.615),
        ("hard_inputs_2/scoring/sentence_lists/both.json", "both.json", 0.615),
    ],
)
def test_the_hard_layouts(shared, predictions, references, bleu):
    file = shared / predictions
    assert round(cxr_jax.score(file, file.with_name(references))["bleu_4"], 3) == bleu


def test_a_file_of_questions_is_scored_only_on_its_named_answers(shared):
    folder = shared / "hard_inputs_3/question_file"
    files = folder / "answers.jsonl", folder / "questions.jsonl"
    with pytest.raises(InputError, match="--reference_column"):
        cxr_jax.score(*files)
    expected = cxr_jax.score(folder / "plain.csv", folder / "plain.csv")["bleu_4"]
    assert cxr_jax.score(*files, reference_column="gpt4_answer")["bleu_4"] == expected
