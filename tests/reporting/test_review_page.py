"""`predict`'s page in a browser: the worklist, and labelling for `calibrate`."""

import json

import pytest
from page_kit import (
    NAMES,
    browser,
    careful_report,
    hot_spot,
    listed,
    page_in,
    record,
    review,
    visit,
    withheld_report,
)
from run_kit import refusal, rows, save_phantom

from cxr_jax.base.storage import fingerprint
from cxr_jax.cli import main
from cxr_jax.data.datasets.phantoms import draw_phantom

__all__ = ["browser", "visit"]


def ward(count):
    return review(*(record(f"s{i}") for i in range(count)))


@pytest.fixture(scope="module")
def mixed():
    reports = {
        "clear": careful_report(clearable=True),
        "hip": withheld_report(),
        "CXR3378": careful_report({"edema": 0.1, "mass": 0.15}, unassessed=["effusion"]),
        "small": careful_report({"effusion": 0.3}),
        "large": careful_report({"effusion": 0.9, "mass": 0.05}),
        "air": careful_report({"pneumothorax": 0.25}),
    }
    return review(*(record(*each) for each in reports.items()))


def downloaded(tab, folder):
    with tab.expect_download() as download:
        tab.get_by_role("button", name="Download").click()  # which fails if there are two
    download.value.save_as(folder / download.value.suggested_filename)
    return rows(folder / "labels.csv")


def saved(tab):
    """The note and the labels of each study that has any."""
    script = "DATA.studies.map(s => [s.id, stored(STORE + s.key)]).filter(([, entry]) => entry)"
    entries = {id_: (each["note"], each["labels"]) for id_, each in tab.evaluate(script)}
    return {id_: entry for id_, entry in entries.items() if any(entry)}


def start_labelling(tab, finding):
    tab.get_by_text("Label studies").click()
    tab.select_option("#label", finding)


def test_the_most_urgent_come_first_and_each_count_filters_the_list(visit, mixed):
    tab = visit(mixed)
    assert listed(tab) == ["air", "large", "small", "CXR3378", "hip", "clear"]
    kinds = {
        "Acute 3": ["air", "large", "small"],
        "Uncertain 1": ["CXR3378"],
        "Cleared 1": ["clear"],
        "Withheld 1": ["hip"],
    }
    for count, studies in kinds.items():
        tab.locator("#counts").get_by_text(count).click()
        assert listed(tab) == studies and tab.inner_text("#study-id") == studies[0]


def test_search_finds_what_a_study_has_and_says_what_the_filters_hide(visit, mixed):
    tab = visit(mixed)
    tab.keyboard.type("nAsk Dr Who")
    for phrase, found in {
        "effusion": ["large", "small"],  # and not the report that denies one
        "cxr 3378": ["CXR3378"],
        "possible pneumothorax": ["air"],
        "zz": [],
        "/ward/hip": ["hip"],
        "dr who": ["air"],
    }.items():
        tab.get_by_label("Search").fill(phrase)
        assert listed(tab) == found and tab.locator("#study").is_visible() == bool(found)
    tab.select_option("[name=finding]", "effusion")
    assert listed(tab) == [] and "hide 1 of the search's matches" in tab.inner_text("#filtered")
    assert "does not assess pleural effusion on 1" in tab.inner_text("#filtered")
    tab.click("#clear")
    tab.select_option("[name=kind]", "warned")
    assert listed(tab) == ["hip"]


def test_sorting_by_a_probability_shows_it_and_keeps_the_open_study(visit, mixed):
    tab = visit(mixed)
    tab.locator(".row", has_text="small").click()
    tab.select_option("[name=order]", "mass")
    assert listed(tab)[:2] == ["CXR3378", "large"] and tab.inner_text("#study-id") == "small"
    chances = tab.locator(".row .chance").all_inner_texts()
    assert chances[:2] == ["Mass: 15%", "Mass: 5%"] and chances[-1] == "Mass: not assessed"


def test_labelling_goes_through_every_study_in_order_blind_to_the_model_with_undo(visit, mixed):
    tab = visit(mixed)
    tab.keyboard.type("pau")  # which label nothing in the worklist
    tab.select_option("[name=finding]", "effusion")
    tab.get_by_text("Label studies").click()
    assert listed(tab) == ["clear", "hip", "CXR3378", "small", "large", "air"] and not saved(tab)
    tab.keyboard.type("aup")
    assert tab.inner_text("#study-id") == "small" and hot_spot(tab) is None
    assert not any(word in tab.inner_text("main") for word in ("Acute", "Possible", "Cleared"))
    tab.keyboard.type("pzza")
    labels = {id_: each["effusion"] for id_, (_, each) in saved(tab).items()}
    assert labels == {"clear": False, "hip": None, "CXR3378": False}
    assert tab.inner_text("#progress") == "3 of 6 labelled: 0 present, 2 absent, 1 unsure."
    tab.select_option("#label", "mass")
    assert tab.inner_text("#study-id") == "clear"
    tab.select_option("#label", "effusion")
    assert tab.inner_text("#study-id") == "small"  # the first that lacks this label


def test_a_key_does_one_thing_wherever_the_focus_is(visit):
    tab = visit(ward(12))
    start_labelling(tab, "mass")
    places = ".row[aria-current=true]", "#label", "#study-id", "[data-key=a]", ".view", "#mode"
    for place in places:
        tab.locator(place).focus()
        tab.keyboard.press("ArrowDown")
        tab.keyboard.press("p")
    assert saved(tab) == {f"s{i}": ("", {"mass": True}) for i in range(1, 12, 2)}
    tab.keyboard.type("kkkknjapuz")  # in a note they are letters
    assert saved(tab)["s7"] == ("japuz", {"mass": True})
    tab.keyboard.press("Escape")
    tab.keyboard.press("k")
    for _ in range(3):
        tab.keyboard.down("a")  # held down
    assert saved(tab)["s6"] == ("", {"mass": False}) and len(saved(tab)) == 7


def test_the_one_download_holds_only_what_the_reader_said(visit, tmp_path):
    reports = careful_report({"edema": 0.1}), careful_report(unassessed=["edema"])
    studies = *map(record, ("=1+1", "b"), reports), record("c", withheld_report())
    tab = visit(review(*studies, record("d"), record("e"), record("unseen")))
    start_labelling(tab, "edema")
    tab.keyboard.type("papun")
    tab.fill("#note", note := '@é, "jar"\nand so')
    table = downloaded(tab, tmp_path)
    assert table[0].keys() == {"id", "image", "folder", *NAMES, "note"}
    assert [(row["id"], row["edema"], row["note"]) for row in table] == [
        ("'=1+1", "1", ""),
        ("b", "0", ""),
        ("c", "1", ""),
        ("d", "unknown", ""),
        ("e", "unknown", f"'{note}"),
    ]
    assert {row[name] for row in table for name in NAMES if name != "edema"} == {"unknown"}
    assert (table[1]["image"], table[1]["folder"]) == ("/ward/b/front.dcm", "/ward/b")


def test_calibrate_reads_the_download_and_refuses_the_models_own_table(
    visit, grounded_run, tmp_path, capsys
):
    phantoms = range(6000, 6060)
    files = [save_phantom(index, tmp_path / f"films/{index}.png") for index in phantoms]
    model = f"--workdir={grounded_run}"
    main(["predict", *map(str, files), model, f"--output={tmp_path}/out", "--no_pictures"])
    tab = visit((tmp_path / "out/index.html").read_text("utf-8"))
    start_labelling(tab, "effusion")
    # The reader is unsure of the first five, and sees no effusion in the next five.
    truth = [draw_phantom(index).labels["effusion"] for index in phantoms[10:]]
    tab.keyboard.type("uuuuuaaaaa" + "".join("ap"[each] for each in truth))
    downloaded(tab, tmp_path)
    capsys.readouterr()
    main(["calibrate", model, f"--data={tmp_path}/labels.csv", f"--output={tmp_path}/site"])
    said = capsys.readouterr()
    [row] = [line for line in said.out.splitlines() if line.lower().startswith("effusion")]
    assert f" {sum(truth)} of 55 " in row and "not used" not in said.err
    assert not any(line.startswith("nodule") for line in said.out.splitlines())
    own = f"--data={tmp_path}/out/predictions.csv", f"--output={tmp_path}/wrong"
    assert "a model's own output" in refusal("calibrate", model, *own)


def test_after_a_reload_or_back_a_label_and_a_note_go_to_the_study_that_was_open(visit, tmp_path):
    tab = visit(ward(8))
    start_labelling(tab, "mass")
    tab.locator(".row").nth(4).click()
    tab.keyboard.type("nfifth")
    tab.reload()
    tab.get_by_role("button", name="Absent").click()
    tab.get_by_text("Back to the worklist").click()
    tab.get_by_label("Search").fill("s6")
    tab.keyboard.press("Enter")
    tab.keyboard.type("nseventh")
    (tmp_path / "other.html").write_text("<p>Elsewhere")
    tab.goto((tmp_path / "other.html").as_uri())
    tab.go_back()
    assert tab.get_by_label("Search").input_value() == "s6" and listed(tab) == ["s6"]
    tab.press("#note", "End")
    tab.keyboard.type("!")
    assert saved(tab) == {"s4": ("fifth", {"mass": False}), "s6": ("seventh!", {})}


def test_an_address_of_a_study_that_is_gone_opens_no_other(visit):
    tab = visit(ward(2))
    tab.evaluate("location.hash = 'study=s7&label=mass'")
    tab.get_by_text("s7 is not on this page").wait_for()
    tab.keyboard.press("p")
    assert tab.locator("#study").is_hidden() and not saved(tab)


def test_undo_and_redo_of_a_note_stay_within_a_study(visit):
    tab = visit(ward(2))
    tab.keyboard.type("n1")
    tab.click("#next")
    tab.keyboard.type("n2")
    for key in ["Control+z"] * 3 + ["Control+Shift+z"] * 3:
        tab.keyboard.press(key)
        assert saved(tab)["s0"][0] == "1" and tab.input_value("#note") in ("", "2")


def test_labels_stay_with_the_image_when_its_id_changes(visit, tmp_path):
    def predict(**images):
        page, report = page_in(tmp_path), careful_report()
        studies = [page.record(id_, report, [f"/{x}.png"], [x]) for id_, x in images.items()]
        return visit(review(*studies))

    tab = predict(scan="first")
    start_labelling(tab, "mass")
    tab.keyboard.press("p")
    predict(scan="second", renamed="first")
    assert [(row["id"], row["mass"]) for row in downloaded(tab, tmp_path)] == [("renamed", "1")]


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_an_earlier_releases_marks_outlast_new_reports(visit, tmp_path, release):
    folder, content, text = tmp_path.resolve(), fingerprint("a", ["a"]), "there is edema ."
    if release == "0.2.0":
        key, store = fingerprint(folder, content, text), "marks"
        entry = {"marks": {"edema": "right", "opacity": "wrong", "mass": "wrong"}}
    else:
        key, store = fingerprint(folder, content), "labels"
        entry = {"labels": {"edema": True, "opacity": False, "mass": True}}
    report = {"text": "There is edema.", "stated": ["edema", "opacity"]}
    old = {"studies": [{"id": id_, "key": key, "reports": [report]} for id_ in "ab"]}
    tab = visit(f'<script type="application/json" id="data">{json.dumps(old)}</script>')
    stored = [f"cxr-jax {store} {key}", json.dumps(entry | {"note": "Seen"})]
    tab.evaluate("([key, entry]) => localStorage.setItem(key, entry)", stored)
    for _ in range(2):  # `predict` may be run again before the page is next opened
        page = page_in(tmp_path)
        html = review(*(record(id_, page=page) for id_ in "ab"))
        (tmp_path / "index.html").write_text(html, encoding="utf-8")
    tab.reload()
    [row] = downloaded(tab, tmp_path)
    assert [row[x] for x in ("id", "edema", "opacity", "mass", "note")] == [*"a101", "Seen"]
    tab.fill("#note", "")
    tab.reload()
    assert tab.input_value("#note") == ""  # what the reader cleared does not come back


def test_five_thousand_studies_are_drawn_a_hundred_at_a_time(visit):
    plain = record(report=careful_report(clearable=True, previews=()))
    studies = [plain | {"id": f"s{i}", "key": str(i)} for i in range(5000)]
    studies[4000] = record("likely")
    tab = visit(review(*studies))
    assert len(listed(tab)) == 100 and tab.inner_text("#count") == "5,000 studies"
    tab.locator(".row").first.focus()
    for key, expected in ("End", "s4999"), ("ArrowUp", "s4998"), ("Home", "likely"):
        tab.keyboard.press(key)
        assert tab.inner_text("#study-id") == tab.inner_text(".row:focus > b") == expected
    tab.click("#later")
    assert listed(tab)[0] == "s99" and tab.inner_text("#study-id") == "likely"
    tab.get_by_label("Search").fill("S4999")
    assert listed(tab) == ["s4999"]
    start_labelling(tab, "mass")
    tab.keyboard.type("papa")
    assert tab.inner_text("#progress").startswith("4 of 5,000") and len(listed(tab)) == 100
