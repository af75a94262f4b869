"""The app's page in a browser, on a real server whose model is invented."""

import pytest
from app_kit import InventedPredictor, serving
from page_kit import DESK, HOSTILE, PHONE, browser, in_sight, listed, printed, spills, watched_tab

from cxr_jax.data.read_study import LATERAL_ALONE

__all__ = ["browser"]

DROP = """names => {
    const dataTransfer = new DataTransfer();
    names.forEach((name) => dataTransfer.items.add(new File(["x"], name)));
    document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
}"""


@pytest.fixture(scope="module")
def model():
    return InventedPredictor()


@pytest.fixture(scope="module")
def home(model):
    with serving(model) as client:
        yield str(client.base_url)


@pytest.fixture
def tab(browser, home):
    """With the study `first` open."""
    with watched_tab(browser, home) as tab:
        tab.goto(home)
        # The real clipboard is one for the whole computer, so parallel tests would share it.
        tab.evaluate("() => { navigator.clipboard.writeText = async (x) => (window.copy_ = x) }")
        drop(tab, "first")
        yield tab


def drop(tab, *names):
    tab.evaluate(DROP, names)
    tab.locator(".row > b").get_by_text(" + ".join(names), exact=True).wait_for()


def copied(tab):
    tab.click("#copy")
    tab.get_by_text("Copied").wait_for()
    return tab.evaluate("copy_")


def set_level(tab, level):
    if tab.is_hidden("#sensitivity"):
        tab.click("#settings")
    tab.locator("#sensitivity").fill(level)
    tab.locator("#report").get_by_text(f"at {level}.").wait_for()


def test_no_click_erases_an_edit(tab):
    tab.click("#edit")
    tab.fill("#draft", HOSTILE)
    tab.get_by_role("button", name="Done").click()
    assert tab.inner_text("#shown-draft") == HOSTILE and HOSTILE in printed(tab)
    tab.click("#revert")
    assert "Of first" in copied(tab) and "edited" not in copied(tab)
    tab.click("#edit")
    tab.fill("#draft", "Another")
    for text in HOSTILE, "Another":
        tab.click("#restore")
        assert tab.input_value("#draft") == text
    assert not spills(tab, 320)


def test_undo_in_another_study_changes_neither_and_an_empty_text_is_not_copied(tab):
    tab.click("#edit")
    tab.keyboard.type("Mine")
    tab.locator("h1").click()
    drop(tab, "second")
    for _ in range(2):  # with its editor shut, and then open
        tab.keyboard.press("Control+z")
        assert "Of second" in copied(tab) and "Mine" not in copied(tab)
        tab.click("#edit")
    tab.locator(".row").last.click()
    assert "Mine" in copied(tab) and "Of first" in copied(tab)
    tab.fill("#draft", "")
    tab.click("#copy")
    assert "Nothing was copied" in tab.inner_text("#copied")


def test_the_editor_keeps_its_study_and_focus_while_answers_arrive(tab, model):
    tab.click("#edit")
    tab.fill("#draft", "a")
    tab.click("#settings")
    model.free.clear()
    tab.locator("#sensitivity").fill("0.7")
    tab.evaluate(DROP, ["second"])
    tab.press("#draft", "End")
    tab.keyboard.type("b")
    model.free.set()
    tab.get_by_text("Of first at 0.7").wait_for()
    tab.locator(".row > b").get_by_text("second").wait_for()
    tab.keyboard.type("c")
    assert tab.inner_text("#study-id") == "first" and tab.input_value("#draft") == "abc"


def test_a_copy_and_a_print_name_the_true_setting_and_say_that_an_edit_is_older(tab):
    tab.click("#edit")
    set_level(tab, "0.1")
    assert "Of first at 0.1" in tab.input_value("#draft") and "Of first at 0.1" in copied(tab)
    assert copied(tab).count("Not assessed") == 1 and "by hand" not in copied(tab)
    tab.fill("#draft", "Normal.")
    assert "then edited by hand" in copied(tab)
    set_level(tab, "0.9")
    for text in copied(tab), printed(tab):
        written, edit = text.split("The edit by hand is older")
        assert "report at 0.9 (its default is 0.5)" in written and "report at 0.1" in edit
        assert all(x in text for x in ("first", "Normal.", "Not assessed", "not for clinical use"))
    drop(tab, "second")
    assert "Of second at 0.5" in copied(tab) and tab.input_value("#sensitivity") == "0.5"


def test_the_app_opens_with_one_thing_to_do_and_folds_its_settings_away(tab):
    assert in_sight(tab, "#views", ".answer", ".leading") and tab.is_hidden("#sensitivity")
    tab.reload()
    assert tab.locator("button:visible, summary:visible").all_inner_texts() == ["Choose files"]


@pytest.mark.parametrize("screen", [DESK, PHONE], ids=["desk", "phone"])
def test_what_the_slider_changes_stays_in_sight_and_so_does_its_error(tab, screen):
    tab.set_viewport_size(screen)
    tab.click("#edit")
    set_level(tab, "0.9")
    assert in_sight(tab, "#sensitivity", ".answer", ".leading")
    tab.route("**/api/reports", lambda route: route.fulfill(status=503, json={"detail": "Busy."}))
    tab.locator("#sensitivity").fill("0.2")
    tab.get_by_text("stays as it was. Busy.").wait_for()
    assert in_sight(tab, "#sensitivity", "#error") and tab.input_value("#sensitivity") == "0.9"


def test_on_a_phone_nothing_lies_over_a_caution_the_report_or_the_editor(tab):
    tab.set_viewport_size(PHONE)
    drop(tab, "side")
    assert in_sight(tab, "#cautions", "#views", ".answer", ".leading")
    tab.click("#edit")
    assert in_sight(tab, "#draft")
    tab.locator("#draft").blur()
    drop(tab, "hip")
    assert in_sight(tab, "#cautions", "#views", "#anyway")


def test_a_refusal_is_an_entry_of_its_own_and_stands_over_no_report(tab):
    drop(tab, "cut")
    assert tab.inner_text("#study-id") == "cut" and "cut short" in tab.inner_text("#cautions")
    assert "first" not in printed(tab) and tab.locator("#copy").is_hidden()
    tab.locator(".row").last.click()
    assert "Of first" in printed(tab) and "cut short" not in printed(tab)


def test_only_a_frontal_and_a_lateral_are_joined_and_nothing_is_lost(tab):
    drop(tab, "second")
    assert tab.locator("#join").is_hidden()
    tab.click("#edit")
    tab.fill("#draft", "Mine")
    tab.locator("h1").click()
    drop(tab, "side")
    assert copied(tab).startswith(f"CAUTION: {LATERAL_ALONE}")
    assert tab.inner_text("#cautions") == LATERAL_ALONE
    tab.get_by_text("Read with second as one study").click()
    tab.wait_for_selector(".view + .view")
    assert listed(tab) == ["second + side", "side", "second", "first"]
    assert tab.locator("#add-view").is_hidden()
    tab.locator(".row").nth(2).click()
    assert "Mine" in copied(tab)


def test_a_second_view_keeps_the_setting_and_the_focus(tab):
    set_level(tab, "0.7")
    with tab.expect_file_chooser() as chooser:
        tab.click("#add-view")
    chooser.value.set_files({"name": "side", "mimeType": "image/png", "buffer": b"x"})
    tab.get_by_text("Of first and side at 0.7").wait_for()
    assert tab.evaluate("document.activeElement.id") == "study-id" and len(listed(tab)) == 2


def test_a_withheld_study_is_read_only_on_request_and_that_caution_then_leads(tab):
    drop(tab, "hip")
    assert "Withheld" in tab.inner_text("#cautions")
    assert all(map(tab.is_hidden, ("#copy", "#settings", "#table")))
    tab.get_by_text("Read it anyway").click()
    tab.wait_for_selector("#report .prose")
    assert tab.evaluate("document.activeElement.id") == "study-id"
    set_level(tab, "0.7")
    for text in copied(tab), printed(tab):
        assert text.index("read anyway") < text.index("Acute finding")
    assert copied(tab).startswith("CAUTION")
    drop(tab, "hip", "side")
    assert "Withheld" in tab.inner_text("#cautions")


def test_context_belongs_to_one_study_and_an_unsupported_sentence_is_marked(tab, browser):
    assert not tab.locator("#context").count()  # this model takes none
    model = InventedPredictor()
    model.context = ("indication", "prior")
    with serving(model) as client, watched_tab(browser, str(client.base_url)) as tab:
        tab.goto(str(client.base_url))
        drop(tab, "first")
        tab.click("#context summary")
        tab.fill("#indication", HOSTILE)
        with tab.expect_file_chooser() as chooser:
            tab.click("#add-prior")
        chooser.value.set_files({"name": "old", "mimeType": "image/png", "buffer": b"x"})
        assert "without these changes" in tab.inner_text("#unsent")
        tab.click("#rewrite")
        tab.get_by_text("given the indication and the prior images").wait_for()
        sent = model.uploads[-1].context
        assert (sent.indication, sent.prior_images[0].name) == (HOSTILE, "old")
        assert tab.is_hidden("#unsent")
        assert tab.locator(".prose .unsupported").all_inner_texts() == ["Small effusion."]
        assert "does not support" in printed(tab)
        assert "Not supported by the classifier: “Small effusion.”" in tab.evaluate(
            "copyOf(visit[0])"
        )

        drop(tab, "second")
        assert not model.uploads[-1].context.kinds
        assert not (tab.input_value("#indication") or tab.inner_text("#prior-names"))
