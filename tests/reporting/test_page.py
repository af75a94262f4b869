"""What the run's page holds: cases, studies, charts and scores."""

import re

import numpy as np
import pytest
from data_kit import get_protocol
from page_kit import (
    HOSTILE,
    TRADEOFF,
    classifier_run,
    invented_run,
    make_case,
    make_study,
    run_page,
    spots,
)

from cxr_jax.base.errors import InputError
from cxr_jax.data.study import Study
from cxr_jax.decoding.writers.careful_text import careful_prediction
from cxr_jax.findings.names import GROUPS, OBSERVATIONS
from cxr_jax.reporting.case import choose_cases, load_cases, save_cases
from cxr_jax.reporting.charts import tradeoff_chart, training_charts
from cxr_jax.reporting.details import choose_pictured, read_details
from cxr_jax.reporting.passages import generated_passage, passage
from cxr_jax.reporting.records import attention_record
from cxr_jax.reporting.report import BLIND_NOTICE
from cxr_jax.reporting.run_page import PICTURED_STUDIES, render_run_page, thumbnail
from cxr_jax.text.protocols import PROTOCOLS


def spans(record, kind):
    return {record["text"][start:end]: findings for start, end, findings in record[kind]}


def cells(page, style, score):
    table = page[page.index(f'class="scores" data-style="{style}"') :]
    return re.search(rf'data-score="{score}">(.*?)</tr>', table, re.DOTALL)[1].split("<td>")[1:]


def test_cases_are_the_best_the_worst_and_seeded_others():
    scores = np.arange(100) / 100
    chosen = choose_cases(scores, each=2)
    assert chosen[:4] == [(99, "best"), (98, "best"), (0, "worst"), (1, "worst")]
    assert [kind for _, kind in chosen[4:]] == ["random"] * 2
    assert chosen == choose_cases(scores, each=2) != choose_cases(scores, each=2, seed=1)


@pytest.mark.parametrize("studies", [0, 1, 2, 3, 5, 12, 13])
def test_no_case_is_chosen_twice_even_among_ties(studies):
    indices = [index for index, _ in choose_cases([0.5] * studies)]
    assert len(set(indices)) == len(indices) == min(studies, 12)


def test_saved_cases_give_the_same_page(tmp_path):
    cases = [*invented_run()[2], make_case(id="é" + HOSTILE, words=[])]
    save_cases(tmp_path / "cases.npz", cases)
    assert run_page(cases=load_cases(tmp_path / "cases.npz")) == run_page(cases=cases)


def test_a_missing_damaged_or_pickled_file_of_cases_is_named(tmp_path):
    save_cases(tmp_path / "whole.npz", [make_case()])
    (tmp_path / "cut.npz").write_bytes((tmp_path / "whole.npz").read_bytes()[:200])
    (tmp_path / "empty.npz").touch()
    np.savez(tmp_path / "pickled.npz", records=np.array("[]", object))
    np.savez(tmp_path / "other.npz", weights=np.zeros(3))
    for name in ("absent", "cut", "empty", "pickled", "other"):
        with pytest.raises(InputError, match=rf"{name}\.npz"):
            load_cases(tmp_path / f"{name}.npz")


def test_damaged_details_are_named(tmp_path):
    assert read_details(tmp_path) == {}
    for damage in "[1]", '{"a": 1}', "{":
        (tmp_path / "studies.json").write_text(damage)
        with pytest.raises(InputError, match=r"studies\.json"):
            read_details(tmp_path)


@pytest.mark.parametrize("name", PROTOCOLS)
def test_any_protocols_report_reads_as_ordinary_text_and_denials_are_no_claims(name):
    protocol = get_protocol(name, "custom")
    words = protocol.tokens("Cardiomegaly and effusion but no nodule.")
    record = generated_passage(protocol.text(words), GROUPS, style="likeliest", findings=())
    assert record["text"].rstrip(".") == "Cardiomegaly and effusion but no nodule"
    assert " ." not in record["text"]
    assert spans(record, "claims") == {"Cardiomegaly": ["cardiomegaly"], "effusion": ["effusion"]}
    assert spans(record, "sentences") == {record["text"]: ["cardiomegaly", "effusion", "nodule"]}
    spelt = attention_record(spots([(0, 0, 0)] * len(words)), words, 2)["words"]
    assert len(spelt) == len(words) and "".join(spelt) == record["text"]


def test_a_careful_reports_states_are_those_that_its_writer_chose():
    chances = {"aorta": 0.3, "degenerative": 0.3, "effusion": 0.9, "edema": 0.1, "chest_tube": 0.0}
    written = careful_prediction(
        chances, dict.fromkeys(chances, 0.2), dict.fromkeys(chances, 0.05), ()
    )
    shown = generated_passage(
        written.text,
        list(chances),
        style=written.style,
        findings=written.findings,
        indeterminate=written.indeterminate,
    )
    expected = ["suspected", "suspected", "stated", "indeterminate", "denied"]
    assert list(shown["states"].values()) == expected and shown["text"] == written.text


def test_a_phrase_names_an_unscored_finding_only_if_it_has_no_scored_one():
    text = "Right pneumothorax. Emphysema. Small effusion."
    claims = spans(passage(text, GROUPS), "claims").values()
    assert [name.lower() for [name] in claims] == ["pneumothorax", "emphysema", "effusion"]
    assert spans(passage(text, OBSERVATIONS), "claims")["effusion"] == ["Pleural Effusion"]


@pytest.mark.parametrize(
    "losses", [[0.0], [3.0, 3.0], [1e-7, 2e-7], [0.1, 9e9], [2.0, float("nan"), None, 1.0]]
)
def test_axes_enclose_any_history(losses):
    history = [{"epoch": epoch, "loss": loss} for epoch, loss in enumerate(losses, start=1)]
    [chart] = training_charts(history, best_epoch=1)
    assert chart.chosen == 1
    assert all(tick.is_integer() for tick in chart.x.ticks)
    assert 2 <= len(chart.y.ticks) <= 7
    for epoch, loss in chart.lines["training"]:
        assert 0 <= chart.x.share(epoch) <= 1
        assert 0 <= chart.y.share(loss) <= 1


def test_the_tradeoff_plots_misses_against_false_alarms_and_names_its_points():
    chart = tradeoff_chart(TRADEOFF[::-1])
    assert chart.lines["missed"][-1] == pytest.approx((1.62, 100 * (1 - 0.9**0.5)))
    assert chart.chosen == 0.5
    assert [name for _, name in chart.names] == ["0.1", "0.3", "0.5", "0.7", "0.9"]
    alike = tradeoff_chart([TRADEOFF[0], TRADEOFF[0] | {"sensitivity": 0.2}])
    assert [name for _, name in alike.names] == ["0.1, 0.2"]
    assert "--config.decode.sensitivity=" in run_page(tradeoff=TRADEOFF, tradeoff_style="careful")
    # An older run traced the benchmark style, whose best setting may be the careful one's worst.
    assert "decode.sensitivity" not in run_page(tradeoff=TRADEOFF)
    assert "decode.sensitivity" not in run_page()


def test_each_score_stands_with_its_interval_beside_the_controls():
    metrics, page = invented_run()[0], run_page()
    assert page.index('data-style="careful"') < page.index('data-style="test"')
    for style, beside in ("test", metrics), ("careful", metrics["careful"]):
        columns = [metrics[style], *beside["controls"].values()]
        for cell, scores in zip(cells(page, style, "bleu_4"), columns, strict=True):
            expected = [f"{x:.3f}" for x in (scores["bleu_4"], *scores["intervals"]["bleu_4"])]
            assert re.findall(r"\d\.\d{3}", cell)[:3] == expected
            assert ('class="p"' in cell) == (scores is not metrics[style])
    assert metrics["signature"]["text"] in page
    assert "areful style" not in run_page(styles=[])


@pytest.mark.parametrize(
    ("score", "difference", "weakest_p", "bold"),
    [
        ("bleu_4", 0.1, 0.01, True),
        ("bleu_4", 0.1, 0.2, False),
        ("bleu_4", -0.1, 0.01, False),
        ("abnormal_as_normal", -0.1, 0.01, True),
        ("abnormal_as_normal", 0.1, 0.01, False),
    ],
)
def test_only_a_significant_lead_of_the_model_is_bold(score, difference, weakest_p, bold):
    controls = invented_run()[0]["controls"]
    paired = {name: {score: {"difference": difference, "p": 0.001}} for name in controls}
    paired["nearest"][score]["p"] = weakest_p
    row = cells(run_page(paired=paired), "test", score)
    assert ["best" in cell for cell in row] == [bold] + [False] * len(controls)


def test_the_page_says_what_it_is_and_what_it_lacks():
    page = run_page(fixed="the heart is normal . no effusion .")
    for said in "only synthetic phantoms", "likeliest report", "The heart is normal. No effusion.":
        assert said in page
    scores = invented_run()[0]["test"]
    assert "{:.2f}\N{EN DASH}{:.2f}".format(*scores["findings"]["nodule"]["auc_interval"]) in page
    assert "Gradient norm" in page
    real = run_page(synthetic=False, history=[], cases=[])
    assert "not for clinical use" in real and "synthetic phantoms" not in real
    assert "no spatial attention" in real and "no spatial attention" not in page


def test_a_run_without_a_decoder_shows_its_views_sources_maps_and_further_scores():
    page = render_run_page(classifier_run(), [], [make_study(reference="")], [], "")
    text = " ".join(re.sub(r"<[^>]+>", " ", page.split("<main>")[1].split("</main>")[0]).split())
    for said in (
        "Sensitivity Specificity PPV NPV",
        "0.61 0.62 0.63 \N{EN DASH}",
        "Pleural effusion 32 cases 0.80 30 cases 0.87 not assessed, 2 cases",
        "ward 77 held-out studies",
        "Pleural effusion 40 31 12 yes",
        "would be withheld 3",
        "since the model had learnt from them: 5",
        "CheXbert micro F1 of 14",
        "0.234",
        "--config.decode.sensitivity=",
    ):
        assert said in text
    assert not any(word in text for word in ("BLEU-1", "no spatial attention", "epoch", "None"))


@pytest.mark.parametrize(("p", "is_said"), [(0.001, False), (0.3, True)])
def test_a_model_that_did_not_beat_its_blind_controls_says_so(p, is_said):
    paired = {"shuffled": {"finding_f1": {"difference": 0.1, "p": p}}}
    assert (BLIND_NOTICE in run_page(styles=[], paired=paired)) == is_said


def test_attention_for_other_words_is_refused():
    with pytest.raises(ValueError, match="for 3 words, 1 views"):
        run_page([make_study()], [make_case(attention=spots([(0, 0, 0)] * 2, views=1))])


def test_a_large_test_set_has_images_for_its_cases_and_a_share_of_the_rest():
    studies = [Study(id=str(i), patient="", images=(), report="") for i in range(3269)]
    rows = choose_pictured(studies, {"7", "3001"})
    assert len(set(rows)) == PICTURED_STUDIES and {0, 7, 3001, 3268} <= set(rows)
    assert choose_pictured(studies[:590], {"7"}) == list(range(590))
    assert choose_pictured(studies[:1], {"0"}) == [0]

    noise = np.random.default_rng(0).normal(0, 4, (512, 512))
    image = np.kron(invented_run()[2][0].images[0], np.ones((8, 8))) + noise
    details = {"views": [thumbnail(image.clip(0, 255).astype(np.uint8))] * 2}
    page = run_page([make_study(details=details)] * len(rows) + [make_study()] * 2469, [])
    assert len(page.encode()) < 15_000_000
    assert "images of 800 of its 3,269 studies" in page
