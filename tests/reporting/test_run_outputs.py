"""The parts that pages and figures are made of: cases, passages, charts and pictures."""

import dataclasses

import numpy as np
import pytest
from data_kit import get_protocol
from page_kit import GREY, HOSTILE, NAMES, careful_report, decoder_report, spots, withheld_report
from PIL import Image

from cxr_jax.base.messages import InputError
from cxr_jax.data.datasets.phantoms import draw_phantom
from cxr_jax.data.read_study import CHILD
from cxr_jax.data.study import Study
from cxr_jax.findings.names import GROUPS, OBSERVATIONS
from cxr_jax.reporting import figures
from cxr_jax.reporting.charts import all_charts, save_charts
from cxr_jax.reporting.details import (
    PICTURED_STUDIES,
    THUMBNAIL,
    Case,
    choose_cases,
    choose_pictured,
    load_cases,
    save_cases,
)
from cxr_jax.reporting.pages import attention_record, data_address, generated_passage, passage
from cxr_jax.reporting.report import draw, readable, save_figure
from cxr_jax.text.protocols import PROTOCOLS

CASE = Case(
    id="é" + HOSTILE, words=["no"], kind="best", images=[GREY], attention=spots([(0, 0, 1)])
)


def test_cases_are_the_best_the_worst_and_seeded_others():
    chosen = list(choose_cases(np.arange(100) / 100, each=2).items())
    assert chosen[:4] == [(99, "best"), (98, "best"), (0, "worst"), (1, "worst")]
    assert [kind for _, kind in chosen[4:]] == ["random"] * 2
    for studies in 0, 1, 2, 3, 5, 12, 13:  # none is chosen twice, even among ties
        assert len(choose_cases(np.zeros(studies))) == min(studies, 12)


def test_saved_cases_come_back_and_a_missing_damaged_or_pickled_file_is_named(tmp_path):
    cases = [CASE, dataclasses.replace(CASE, attention=None)]
    save_cases(tmp_path / "whole.npz", cases)
    np.testing.assert_equal([*map(vars, load_cases(tmp_path / "whole.npz"))], [*map(vars, cases)])
    (tmp_path / "cut.npz").write_bytes((tmp_path / "whole.npz").read_bytes()[:200])
    (tmp_path / "empty.npz").touch()
    np.savez(tmp_path / "pickled.npz", records=np.array("[]", object))
    np.savez(tmp_path / "other.npz", weights=np.zeros(3))
    for name in "absent", "cut", "empty", "pickled", "other":
        with pytest.raises(InputError, match=rf"{name}\.npz"):
            load_cases(tmp_path / f"{name}.npz")


def test_a_large_test_set_has_images_for_its_cases_and_a_share_of_the_rest():
    studies = [Study(id=str(i), patient="", images=(), report="") for i in range(3269)]
    rows = choose_pictured(studies, {"7", "3001"})
    assert len(set(rows)) == PICTURED_STUDIES and {0, 7, 3001, 3268} <= set(rows)
    assert choose_pictured(studies[:590], {"7"}) == list(range(590))
    assert choose_pictured(studies[:1], {"0"}) == [0]
    noise = np.random.default_rng(0).normal(0, 4, (512, 512))
    film = (np.kron(255 * draw_phantom(0).image, np.ones((8, 8))) + noise).clip(0, 255)
    assert 2 * PICTURED_STUDIES * len(data_address(np.uint8(film), side=THUMBNAIL)) < 12_000_000


def claims(record):
    found = [each for each in record["mentions"] if each[3] != "absent"]
    return {record["text"][start:end]: findings for start, end, findings, _ in found}


@pytest.mark.parametrize("name", PROTOCOLS)
def test_any_protocols_report_reads_as_ordinary_text_and_denials_are_no_claims(name):
    protocol = get_protocol(name, "custom")
    words = protocol.tokens("Cardiomegaly and effusion but no nodule.")
    record = passage(readable(protocol.text(words)), GROUPS)
    assert record["text"].rstrip(".") == "Cardiomegaly and effusion but no nodule"
    assert claims(record) == {"Cardiomegaly": ["cardiomegaly"], "effusion": ["effusion"]}
    spelt = attention_record(spots([(0, 0, 0)] * len(words)), words)["words"]
    assert len(spelt) == len(words) and "".join(spelt) == record["text"]


def test_a_careful_reports_states_are_those_that_its_writer_chose():
    generator = np.random.default_rng(0)
    for _ in range(60):
        chances = dict(
            zip(NAMES, generator.choice([0.01, 0.01, 0.3, 0.9], len(NAMES)).tolist(), strict=True)
        )
        report = careful_report(chances | {"nodule": 0.01})
        shown = generated_passage(report.text, NAMES, report.findings, report.indeterminate)
        assert shown["sections"][0][2] == "Impression"
        for name in set(report.findings) - {"nodule"}:
            assert shown["states"][name] == ("stated" if chances[name] > 0.5 else "suspected")


def test_a_phrase_names_an_unscored_finding_only_if_it_has_no_scored_one():
    text = "Right pneumothorax. Emphysema. Small effusion."
    named = claims(passage(text, GROUPS)).values()
    assert list(named) == [["pneumothorax"], ["emphysema"], ["effusion"]]
    assert claims(passage(text, OBSERVATIONS))["effusion"] == ["Pleural Effusion"]


@pytest.mark.parametrize(
    "losses", [[0.0], [3.0, 3.0], [1e-7, 2e-7], [0.1, 9e9], [2.0, float("nan"), None, 1.0]]
)
def test_axes_enclose_any_history(losses):
    history = [{"epoch": epoch, "loss": loss} for epoch, loss in enumerate(losses, start=1)]
    [chart] = all_charts({"test": {}, "best_epoch": 1}, history).values()
    assert chart.chosen == 1 and 2 <= len(chart.y.ticks) <= 7
    assert all(tick.is_integer() for tick in chart.x.ticks)
    for epoch, loss in chart.lines["training"]:
        assert 0 <= chart.x.share(epoch) <= 1 and 0 <= chart.y.share(loss) <= 1


def test_charts_are_saved_one_to_a_page(tmp_path):
    calibration = {"bins": [{"probability": 0.1, "observed": 0.2}]}
    charts = all_charts({"test": {"calibration": calibration}}, [{"epoch": 1, "loss": 1.0}])
    assert charts["calibration"].lines["observed"] == [(10, 20)]
    save_charts(tmp_path / "charts.pdf", charts.values(), HOSTILE)
    assert b"/Count 2" in (tmp_path / "charts.pdf").read_bytes()


@pytest.fixture
def lettered(monkeypatch):
    """The texts that pictures are given, in order."""
    texts, lettering = [], figures._lettering
    monkeypatch.setattr(figures, "_lettering", lambda *x: texts.append(x[0]) or lettering(*x))
    return texts


def test_each_map_is_drawn_over_its_own_view_and_under_its_own_caption():
    places = {"heart": (0, 1, 2), "left": (1, 3, 0), "w" * 500: (1, 0, 3)}
    sheet = figures.Sheet([GREY, GREY])
    levels = figures.heat_levels(spots(places.values(), views=2))
    sheet.maps(list(zip(places, levels, strict=True)), figures.ATTENTION)
    mosaic = np.asarray(sheet.picture(), int).sum(-1)
    for (caption, (x, y)), place in zip(sheet.parts[3::3], places.values(), strict=True):
        side = caption.width // 2  # a caption is as wide as its views, however long its text
        views = mosaic[y + caption.height :][:side, x : x + 2 * side]
        row, column = np.unravel_index(views.argmax(), views.shape)
        assert (column // side, 4 * row // side, 4 * (column % side) // side) == place


def test_a_picture_has_the_whole_text_with_cautions_first_and_only_located_maps(lettered):
    report = careful_report({"effusion": 0.8, "mass": 0.8}, located=("effusion", "edema"))
    report = dataclasses.replace(report, text=f"{CHILD}\n{report.text}", warnings=("Odd.",))
    draw(report)
    assert lettered[:2] == [CHILD, "Warning: Odd."] and lettered[2].startswith("ACUTE: yes")
    assert " ".join(str(report).split()) in " ".join(" ".join(lettered).split())
    assert lettered[-2:] == ["(input)", "Pleural effusion"]


@pytest.mark.parametrize(
    ("report", "said"),
    [
        (decoder_report(words=[HOSTILE], attention=spots([(0, 0, 0)])), HOSTILE),
        (decoder_report(located=()), "Small effusion. No mass."),
        (decoder_report(text="", words=[], attention=spots([])), "(The report is empty.)"),
        (withheld_report(images=()), "No report was written. It is a hip."),
    ],
)
def test_figures_are_saved_whatever_the_words(tmp_path, lettered, report, said):
    for suffix in "pdf", "png":
        save_figure(path := tmp_path / f"figures/study.1.{suffix}", report, "two\nlines " * 99)
    with Image.open(path) as image:
        assert image.format == "PNG" and np.asarray(image)[:50].min() < 50  # the title's ink
    assert said in lettered and path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
