"""The view of a study that all three pages share, as a reader meets it on the review page."""

import pytest
from page_kit import (
    DESK,
    HOSTILE,
    PHONE,
    PLACES,
    browser,
    careful_report,
    decoder_report,
    hot_spot,
    in_sight,
    printed,
    record,
    review,
    sheets,
    spills,
    spots,
    states,
    visit,
    warmth,
    watched_tab,
    withheld_report,
)

from cxr_jax.data.read_study import LATERAL_ALONE
from cxr_jax.reporting.pages import pictures_script
from cxr_jax.reporting.report import BLIND_NOTICE, NOTICE, notice_for

__all__ = ["browser", "visit"]

ILL = {"effusion": 0.8, "opacity": 0.7, "atelectasis": 0.6, "cardiomegaly": 0.3}


@pytest.mark.parametrize("screen", [DESK, PHONE], ids=["desk", "phone"])
def test_the_first_screen_has_any_caution_the_film_the_answer_and_the_impression(
    browser, tmp_path, screen
):
    reports = {
        "Acute finding": careful_report(ILL, views=2, warnings=("a.png: It is small.",)),
        "Possible acute finding": careful_report({"effusion": 0.3}),
        "Uncertain": careful_report({"edema": 0.1}),
        "No report": withheld_report(),
        "No acute finding": careful_report(clearable=True),
    }
    page = tmp_path / "index.html"
    page.write_text(review(*(record(*each) for each in reports.items())), "utf-8")
    with watched_tab(browser, page.as_uri(), screen, has_touch=screen is PHONE) as tab:
        tab.goto(page.as_uri())
        signs = set()
        for headline, report in reports.items():
            assert tab.inner_text("#study-id") == tab.inner_text(".answer b") == headline
            assert in_sight(tab, "#study-id", "#views", ".answer")
            assert not report.warnings or in_sight(tab, "#cautions")
            if report.sections:
                impression = " ".join(tab.inner_text(".leading").split())
                assert report.sections["impression"].split(". ")[-1] in impression
                assert in_sight(tab, ".leading")
            sign = "b => getComputedStyle(b, '::before').content"
            signs.add(tab.locator(".answer b").evaluate(sign))
            tab.keyboard.press("j")
        assert len(signs) == 4  # so colour is never the only sign of an answer
        # On a phone the list is under the study.
        tab.locator(".row", has_text="No report").click()
        assert in_sight(tab, "#study-id", "#cautions", "#views")


def test_what_was_found_stands_out_and_the_rest_is_one_click_away(visit):
    chances = {"effusion": 0.8, "cardiomegaly": 0.3, "opacity": 0.1996}
    chances |= {"emphysema": 0.25, "low_volume": 0.7}  # opposites, of which the stronger stays
    found = careful_report(chances, unassessed=["edema"])
    tab = visit(review(record("a", found), record("b", careful_report(clearable=True))))
    assert set(tab.locator("mark.acute").all_inner_texts()) == {"effusion"}
    assert "cardiomegaly" in tab.locator("mark.stated").all_inner_texts()
    assert "%" not in tab.inner_text("#study") and tab.locator("#attention").is_hidden()
    assert tab.inner_text("#report").count("Not assessed") == 1
    tab.get_by_text("All findings and probabilities").click()
    assert list(states(tab).items())[:4] == [
        ("effusion", "stated"),
        ("low_volume", "stated"),
        ("cardiomegaly", "suspected"),
        ("pneumothorax", "not ruled out"),
    ]

    def row(name):
        return " ".join(tab.inner_text(f"[data-name={name}]").split()[1:])

    # No number may seem to contradict its label.
    assert row("opacity").endswith("not reported 19.96% reported above 20.04%")
    assert row("emphysema").endswith("not reported another finding decides it")
    assert "only a cleared study rules it out 1%" in row("pneumothorax")
    assert row("edema").endswith("not assessed")
    tab.click("#next")
    assert states(tab)["pneumothorax"] == "denied" and not tab.locator("#study mark").count()


def test_one_lesion_has_one_statement(visit):
    both = careful_report({"mass": 0.9, "nodule": 0.8})
    tab = visit(review(record("a", both), record("b", careful_report(unassessed=["nodule"]))))
    tab.click("#table summary")
    assert tab.locator(".row > small").first.inner_text() == "Mass"
    assert "90%" in tab.inner_text("#study") and "80%" not in tab.inner_text("#study")
    tab.click("#next")
    assert "mass" not in tab.inner_text("[data-name=nodule]").lower()


def test_a_word_opens_its_own_map_and_each_study_opens_on_its_own_finding(visit):
    others = careful_report({"opacity": 0.6}), careful_report({"edema": 0.1})
    tab = visit(review(record("a", careful_report(ILL)), *map(record, "bc", others)))
    assert hot_spot(tab) == PLACES["effusion"]
    tab.locator(".leading").get_by_role("button", name="atelectasis").click()
    assert hot_spot(tab) == PLACES["atelectasis"] and "atelectasis" in tab.inner_text("#caption")
    tab.keyboard.press("Escape")
    assert hot_spot(tab) is None
    tab.click("#table summary")
    tab.locator("#findings").get_by_role("button", name="Mass").click()
    assert hot_spot(tab) is None and "below its threshold" in tab.inner_text("#caption")
    tab.click("#next")
    assert hot_spot(tab) == PLACES["opacity"]
    tab.click("#next")
    assert hot_spot(tab) is None


def test_only_located_maps_are_shown_until_the_reader_asks(visit):
    # What speaks against the effusion is stronger than what speaks for it.
    effusion, against = spots([(0, 3, 0), (0, 0, 3)])
    report = careful_report(ILL, located=(), evidence={"effusion": effusion - 5 * against})
    tab = visit(review(record("a", report)))
    assert hot_spot(tab) is None and not tab.locator("[data-map]").count()
    tab.get_by_text("Adjust").click()
    tab.select_option("[name=maps]", "all")
    assert hot_spot(tab) == (0, 3, 0) and "not known to show" in tab.inner_text("#caption")
    assert warmth(tab)[0, 3] <= 2


def test_a_decoders_text_has_its_findings_its_doubts_and_its_attention(visit):
    places = [(0, 0, 3), (0, 2, 1), *[(0, 3, 3)] * 4]
    changes = {"unsupported": ("no mass .",), "not_assessed": ("pneumothorax",)}
    tab = visit(review(record("a", decoder_report(attention=spots(places), **changes))))
    assert tab.locator("#report .tag").all_inner_texts() == ["Pleural effusion"]
    assert tab.locator(".prose .unsupported").all_inner_texts() == ["No mass."]
    assert "does not support" in printed(tab) and "Not assessed: pneumothorax" in printed(tab)
    tab.get_by_text("Where the decoder looked", exact=True).press("Enter")
    assert tab.inner_text("#words") == "Small effusion. No mass."
    for key, place in zip(("Tab", "ArrowRight", "End"), places, strict=False):
        tab.keyboard.press(key)
        assert hot_spot(tab) == place
    assert tab.locator(".word[tabindex='0']").count() == 1
    tab.keyboard.press("Escape")
    assert hot_spot(tab) is None


def test_a_print_is_one_white_sheet_of_the_open_study_with_its_caution_first_and_its_whole_film(
    visit,
):
    report = careful_report(ILL, views=2)
    report = careful_report(ILL, views=2, text=f"{LATERAL_ALONE}\n{report.text}")
    others = (record(f"other{i}", careful_report()) for i in range(30))
    notice = notice_for(False, BLIND_NOTICE)
    tab = visit(review(record("mine", report), *others, notice=notice, problems=["other: cut"]))
    tab.emulate_media(color_scheme="dark")
    paper = "getComputedStyle(document.body).backgroundColor"
    assert tab.evaluate(paper) == "rgb(16, 20, 25)"
    tab.get_by_text("Adjust").click()
    tab.get_by_label("Zoom").fill("3")
    tab.get_by_label("Contrast").fill("2")
    shares = "v => [v.scrollWidth / v.clientWidth, v.scrollLeft / v.clientWidth]"
    assert tab.locator(".view").first.evaluate(shares) == pytest.approx([3, 1], abs=0.02)
    tones = tab.locator(".film > *").evaluate_all("all => all.map(x => getComputedStyle(x).filter)")
    assert tones[:2] == ["brightness(1) contrast(2)", "none"]
    tab.keyboard.type("nMy note")

    text = printed(tab)
    places = [text.index(x) for x in (NOTICE, BLIND_NOTICE, "mine", LATERAL_ALONE, "Acute", "My")]
    assert places == sorted(places) and "other" not in text and text.count(LATERAL_ALONE) == 1
    assert sheets(tab) == 1
    tab.emulate_media(media="print")
    assert tab.locator(".view").first.evaluate(shares) == pytest.approx([1, 0], abs=0.02)
    assert tab.evaluate(paper) == "rgb(255, 255, 255)"
    assert tab.locator(".notice").evaluate("n => getComputedStyle(n).color") == "rgb(0, 0, 0)"


def test_pictures_load_from_beside_the_page_or_it_says_why_not(visit, tmp_path):
    here, gone = (record(name) | {"script": f"{name}.js"} for name in ("here", "gone"))
    (tmp_path / "here.js").write_text(pictures_script(here["key"], here.pop("pictures")))
    del gone["pictures"]
    tab = visit(review(here, gone))
    tab.wait_for_selector(".view")
    assert hot_spot(tab) == PLACES["effusion"]
    tab.keyboard.type("jnAt once")
    tab.get_by_text("gone.js, which is not beside this page").wait_for()
    assert tab.input_value("#note") == "At once"


def test_text_stays_text_every_control_has_a_name_and_nothing_spills_sideways(visit):
    odd = decoder_report(text=HOSTILE, warnings=(HOSTILE,))
    tab = visit(review(record(HOSTILE, odd), record("x" * 200), problems=[HOSTILE]))
    tab.reload()
    for selector in "#problems", "#study-id", "#cautions", "#paths", ".row":
        assert HOSTILE in tab.locator(selector).first.text_content()
    assert tab.locator("img").count() == 1 and "onerror" in tab.inner_text("#report")
    tab.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    spoken = [line.strip(" -:") for line in tab.locator("main").aria_snapshot().splitlines()]
    assert not {"button", "combobox", "slider", "textbox", "searchbox", "radio", "img"} & {*spoken}
    tab.click("#next")
    assert not spills(tab, 320, 600, 880, 1200)
    tab.set_viewport_size({"width": 740, "height": 340})  # a phone on its side
    images, text = (tab.locator(part).bounding_box() for part in ("#views", ".reading"))
    assert images["x"] + images["width"] <= text["x"] and images["height"] <= 340
