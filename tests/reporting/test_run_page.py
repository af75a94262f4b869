"""A run's page in a browser, drawn from what real runs wrote. All their images are phantoms."""

import dataclasses
import json
import re
import shutil

import filelock
import numpy as np
import pytest
from page_kit import (
    HOSTILE,
    browser,
    careful_report,
    in_sight,
    listed,
    sheets,
    spills,
    states,
    visit,
)
from PIL import Image
from run_kit import SMALL, metrics, rows

from cxr_jax.base.messages import InputError
from cxr_jax.cli import main
from cxr_jax.data.datasets.phantoms import draw_phantom
from cxr_jax.findings.names import OBSERVATIONS
from cxr_jax.reporting.pages import decisions
from cxr_jax.reporting.report import BLIND_NOTICE, readable
from cxr_jax.reporting.result_files import stored_assessment
from cxr_jax.reporting.results import TEST, score
from cxr_jax.reporting.run_page import render_run_page
from cxr_jax.reporting.summary import format_summary
from cxr_jax.store.folder import RunFolder

__all__ = ["browser", "visit"]

DASH = "\N{EN DASH}"


def write_hospital(folder, indices):
    """Lays phantoms out as ChestX-ray14 does, with views, and a box around each nodule."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    labels = ["Image Index,Finding Labels,Patient ID,View Position"]
    boxes = ["Image Index,Finding Label,Bbox [x,y,w,h],,,"]
    for index in indices:
        phantom = draw_phantom(index)
        Image.fromarray(np.uint8(255 * phantom.image)).save(folder / f"images/{index}.png")
        # A large heart stands in for a pneumothorax, and one label in nine is wrong.
        names = {"nodule": "Nodule", "effusion": "Effusion", "cardiomegaly": "Pneumothorax"}
        found = [name for key, name in names.items() if phantom.labels[key] and index % 9]
        labels.append(
            f"{index}.png,{'|'.join(found) or 'No Finding'},{index},{'AP' if index % 2 else 'PA'}"
        )
        if "Nodule" in found:
            y, x = 16 * np.argwhere(phantom.places["nodule"]).mean(0)
            boxes.append(f"{index}.png,Nodule,{x - 80},{y - 80},160,160")
    (folder / "Data_Entry_2017.csv").write_text("\n".join(labels))
    (folder / "BBox_List_2017.csv").write_text("\n".join(boxes))
    return folder


@pytest.fixture(scope="module")
def labels_run(common, tmp_path_factory):
    """A classifier alone, with two views, a further source and a locator."""
    folder = tmp_path_factory.mktemp("hospitals")
    flags = [
        f"--config.data.source={write_hospital(folder / 'first', range(9000, 9150))}",
        f"--config.data.extra={write_hospital(folder / 'ward', range(9200, 9350))}",
        "--config.data.findings=effusion,nodule,pneumothorax",
    ]
    with filelock.FileLock(common / "hospitals.lock"):
        if not (common / "hospitals/report.html").exists():
            main(["--config=custom", *flags, *SMALL, f"--workdir={common}/hospitals"])
    return common / "hospitals"


@pytest.fixture(scope="module")
def results(grounded_run):
    """A run with a decoder, and two styles."""
    run = RunFolder(grounded_run)
    experiment = run.experiment({}, ())
    return score(experiment, run, stored_assessment(experiment, run))


def page_of(run):
    return (run / "report.html").read_text("utf-8")


def one_study(results, reference, benchmark, report, scorer=None, **fields):
    """The page of those results, had their one test study been this. Its report is its truth."""
    old = results.assessment
    study = dataclasses.replace(old.studies[0], report=reference, labels=None, **fields)
    details = {study.id: {"report": report.text, "warnings": report.warnings, **decisions(report)}}
    changes = {"studies": [study], "predictions": {TEST: [report]}, "details": details}
    changed = dataclasses.replace(
        results,
        assessment=dataclasses.replace(old, cases=(), **changes),
        scorer=scorer or results.experiment.scorer([study]),
        texts={TEST: [benchmark], "careful": [report.section("findings")]},
    )
    return render_run_page(changed)


def with_metrics(results, **changes):
    return render_run_page(dataclasses.replace(results, metrics=results.metrics | changes))


def cells(tab, row):
    return [" ".join(text.split()) for text in tab.locator(f"{row} td").all_text_contents()]


def test_it_says_first_whether_the_model_reads_the_image_then_how_it_does_held_out(
    visit, labels_run
):
    tab = visit(page_of(labels_run))
    assert tab.locator("h2").all_inner_texts()[:2] == [
        "Does the model read the image?",
        "Held-out studies, by source and view",
    ]
    assert tab.inner_text(".verdict").startswith("Yes.") and in_sight(tab, ".verdict")
    assert metrics(labels_run)["verdict"] in tab.inner_text(".verdict")
    assert not tab.locator("#more details[open]").count()
    figures = " ".join(tab.locator("main > section:not(#studies)").all_text_contents())
    assert not re.search(r"BLEU|[Ee]poch|None|nan\b|usual study", figures)


def test_each_held_out_figure_has_its_count_and_control_and_agrees_with_the_metrics(
    visit, labels_run
):
    tab, stored = visit(page_of(labels_run)), metrics(labels_run)
    sources = {TEST: stored["test"] | {"clearing": stored["clearing"]}, **stored["extra"]}
    assert len(sources) == 2
    for source, scores in sources.items():
        table, views = f"[data-source='{source}']", {"all": scores} | scores["groups"]["view"]
        heads = tab.locator(f"{table} thead th").all_text_contents()
        names = "All views", "AP", "PA"
        assert heads == [
            f"{n} {x['studies']} studies" for n, x in zip(names, views.values(), strict=True)
        ]
        for kind in "normal", "acute", "pneumothorax":
            for view, cell in zip(views, cells(tab, f"{table} [data-score={kind}]"), strict=True):
                own = scores["clearing"][view]
                if not own[kind]["studies"]:
                    assert cell == DASH
                    continue
                (part, whole, (low, high)), blind = own[kind].values(), own["shuffled"][kind]
                assert cell == (
                    f"{part / whole:.0%} {part} of {whole} ({low:.0%}{DASH}{high:.0%}) "
                    f"shuffled {blind['cleared'] / blind['studies']:.0%}"
                )
        alarms = cells(tab, f"{table} [data-score=normal_as_abnormal]")
        areas = cells(tab, f"{table} [data-name=effusion]")
        for alarm, area, own in zip(alarms, areas, views.values(), strict=True):
            share, counts = own["normal_as_abnormal"], own["counts"]
            said = f"{share:.0%} {share * counts['normal']:.0f} of {counts['normal']}"
            assert alarm.startswith(said if counts["normal"] else DASH)
            auc = own["findings"]["effusion"]["auc"] if own is scores else own["auc"]["effusion"]
            assert area.startswith(
                f"{auc:.2f} {counts['cases']['effusion']} cases" if auc else DASH
            )


def test_a_maps_hits_are_counts(visit, labels_run):
    nodule = metrics(labels_run)["locator"]["nodule"]
    hits, blind, _ = cells(visit(page_of(labels_run)), "#locator [data-name=nodule]")
    for cell, share in (hits, nodule["hits"]), (blind, nodule["blind_hits"]):
        part, whole = map(int, cell.split(" of "))
        assert whole == nodule["boxes"] and part / whole == pytest.approx(share) and part > 1


def test_the_summary_of_a_run_without_a_decoder_is_whole_and_fits_a_terminal(labels_run):
    stored = metrics(labels_run) | {"would_withhold": 3, "external": {"seen": 5}}
    summary, acute = format_summary(stored), stored["clearing"]["AP"]["acute"]
    assert max(map(len, summary.splitlines())) <= 100 and "BLEU" not in summary
    for said in (
        "Left out: 5 studies",
        "would withhold them: 3",
        "blind guess: Nodule",
        f"mean AUC {stored['test']['mean_auc']:.3f}",
        f"AP: acute, but cleared {acute['cleared']} of {acute['studies']}",
        "ward, held-out studies: ",
    ):
        assert said in " ".join(summary.split())


def test_each_score_stands_with_its_interval_beside_the_controls(visit, grounded_run):
    tab, stored = visit(page_of(grounded_run)), metrics(grounded_run)
    summary = [x.split()[1:] for x in format_summary(stored).splitlines() if x.startswith("BLEU-4")]
    styles = ("careful", stored["careful"]), (TEST, stored)
    for (style, beside), line in zip(styles, summary, strict=True):
        columns = [stored[style], *beside["controls"].values()]
        assert line == [f"{scores['bleu_4']:.3f}" for scores in columns]
        row = cells(tab, f"[data-scores={style}] [data-score=bleu_4]")
        for cell, scores in zip(row, columns, strict=True):
            expected = [f"{x:.3f}" for x in (scores["bleu_4"], *scores["intervals"]["bleu_4"])]
            assert re.findall(r"\d\.\d{3}", cell)[:3] == expected
            assert ("p " in cell) == (scores is not stored[style])
        assert beside["signature"]["text"] in tab.text_content("#more")
    for row, point in enumerate(stored["tradeoff"], 1):
        shown = cells(tab, f"#tradeoff tbody tr:nth-child({row})")[:2]
        assert shown == [f"{1 - point['recall']:.0%}", f"{point['false_alarms']:.2f}"]
    fixed = readable(rows(grounded_run / "controls.csv")[0]["fixed"])
    for said in fixed, "only synthetic phantoms", "Gradient norm", "decode.sensitivity=":
        assert said in tab.text_content("body")


@pytest.mark.parametrize(
    ("name", "difference", "weakest_p", "bold"),
    [
        ("bleu_4", 0.1, 0.01, True),
        ("bleu_4", 0.1, 0.2, False),
        ("bleu_4", -0.1, 0.01, False),
        ("abnormal_as_normal", -0.1, 0.01, True),
        ("abnormal_as_normal", 0.1, 0.01, False),
    ],
)
def test_only_a_significant_lead_of_the_model_is_bold(results, name, difference, weakest_p, bold):
    paired = {x: {name: {"difference": difference, "p": 0.001}} for x in results.controls}
    paired["nearest"][name]["p"] = weakest_p
    table = with_metrics(results, paired=paired).split('data-scores="test"')[1].split("</table>")[0]
    assert table.count('class="best"') == bold


def test_it_warns_of_a_blind_model_and_of_a_curve_of_the_other_style(results):
    paired = {"shuffled": {"finding_f1": {"difference": 0.1, "p": 0.3}}}
    assert BLIND_NOTICE in with_metrics(results, styles=[], paired=paired)
    page = with_metrics(results, tradeoff_style="benchmark", synthetic=False)
    assert not any(x in page for x in (BLIND_NOTICE, "decode.sensitivity", "synthetic phantoms"))


def test_each_count_leads_to_its_studies_and_back_returns_to_the_table(visit, grounded_run):
    tab = visit(page_of(grounded_run))
    assert len(listed(tab)) == metrics(grounded_run)["test"]["studies"]
    link = "[data-findings=careful] [data-name=effusion] a"
    tab.locator(link).first.click()
    tab.click("#next")
    before = listed(tab), tab.inner_text("#study")
    assert in_sight(tab, "#views", ".answer", ".leading")
    tab.reload()
    assert (listed(tab), tab.inner_text("#study")) == before
    tab.go_back()
    tab.wait_for_url(lambda url: "finding" not in url.split(".html")[1])
    assert in_sight(tab, "[data-findings=careful] [data-name=effusion]")
    counts = tab.locator(".linked a").evaluate_all(
        "links => links.map(a => (a.click(), [+a.text, document.querySelectorAll('.row').length]))"
    )
    assert len(counts) > 15 and all(count == found for count, found in counts)


def test_the_examples_are_ranked_on_the_text_that_is_shown(grounded_run):
    studies = json.loads(re.search(r'id="data">(.*?)</script>', page_of(grounded_run))[1])[
        "studies"
    ]
    for style in zip(*(study["reports"] for study in studies), strict=True):
        scores = sorted(report["rouge_l"] for report in style)
        for kind, expected in ("worst", scores[:4]), ("best", scores[-4:]):
            assert sorted(x["rouge_l"] for x in style if x["example"] == kind) == expected


def test_a_suspected_finding_is_found_though_it_is_not_scored(visit, results):
    report = careful_report({"pneumothorax": 0.3})
    results = dataclasses.replace(results, experiment=KnowsPneumothorax(results.experiment))
    tab = visit(one_study(results, "Pneumothorax.", "", report))
    tab.select_option("[name=finding]", "pneumothorax")
    tab.select_option("[name=kind]", label="Stated")
    assert len(listed(tab)) == 1 and states(tab)["pneumothorax"] == "suspected"
    assert not any(word in tab.inner_text("#study") for word in ("invented", "not found"))


class KnowsPneumothorax:
    """An experiment whose model learnt one more finding from a further source."""

    def __init__(self, experiment):
        self._experiment = experiment
        self.finding_names = (*experiment.finding_names, "pneumothorax")

    def __getattr__(self, name):
        return getattr(self._experiment, name)


def test_only_findings_are_marked_as_missed_and_by_more_than_colour(visit, results):
    reference = "\U0001f600 Stable heart. Right pneumothorax. A 2.5 cm nodule. Small effusion."
    report = careful_report({"effusion": 0.9, "atelectasis": 0.9}, unassessed=["pneumothorax"])
    tab = visit(one_study(results, reference, "there is no pneumothorax .", report))
    assert tab.inner_text("#truth .prose") == reference
    assert tab.inner_text("#truth .caution").endswith("was not found: pneumothorax.")
    assert "heart" not in "".join(tab.locator("#study mark, #study .tag").all_inner_texts())
    assert tab.inner_text("#truth mark.missed") == "nodule"
    assert tab.locator("#report mark.invented").first.inner_text() == "atelectasis"
    tags = [text.split(":")[0] for text in tab.locator("#truth .tag").all_inner_texts()]
    assert tags == ["missed", "invented", "matched"]
    for look in "m).textDecorationStyle", "m, '::before').content":
        looks = tab.locator("mark").evaluate_all(f"all => all.map(m => getComputedStyle({look})")
        assert len(set(looks)) == 3
    assert "There is no pneumothorax" not in tab.inner_text("#studies")
    tab.select_option("#style", label="Benchmark")
    assert tab.inner_text("#report mark.missed") == "pneumothorax"
    assert "The report rules none of these out" in tab.inner_text("#report")


def test_chexperts_no_finding_is_none_to_miss(visit, results):
    study = dataclasses.replace(results.assessment.studies[0], report="Clear lungs.", labels=None)
    scorer = results.experiment.scorer([study], OBSERVATIONS)
    report = careful_report({"pneumothorax": 0.9}, findings=("Pneumothorax",))
    tab = visit(one_study(results, study.report, "", report, scorer))
    assert tab.locator("#truth .tag").all_inner_texts() == ["invented: pneumothorax"]


def test_damaged_details_are_named(results, grounded_run, tmp_path):
    run = RunFolder(shutil.copytree(grounded_run, tmp_path / "run"))
    for damage in "[1]", '{"a": 1}', "{":
        (run.path / "studies.json").write_text(damage)
        with pytest.raises(InputError, match=r"studies\.json"):
            stored_assessment(results.experiment, run)


def test_text_stays_text(visit, results):
    changes = dict.fromkeys(("system", "verdict"), HOSTILE)
    results = dataclasses.replace(results, metrics=results.metrics | changes)
    report = careful_report(warnings=(HOSTILE,))
    tab = visit(one_study(results, HOSTILE + "y" * 200, HOSTILE, report, id=HOSTILE))
    tab.select_option("#style", label="Benchmark")
    for selector in "h1", "#reads", ".row", "#study-id", "#cautions", "#truth":
        assert HOSTILE in tab.text_content(selector)
    assert tab.title().startswith(HOSTILE) and not spills(tab, 320, 1200)
    assert (tab.locator("img").count(), tab.locator("script").count()) == (0, 2)


@pytest.mark.parametrize("run", ["labels_run", "grounded_run"])
def test_every_table_fits_the_screen_and_the_paper_and_keeps_its_names_on_a_phone(
    visit, request, run
):
    tab = visit(page_of(request.getfixturevalue(run)))
    assert sheets(tab) <= 3
    tab.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    cut = "all => all.filter((each) => each.scrollWidth > each.clientWidth).length"
    assert not tab.locator(".wide").evaluate_all(cut) and not spills(tab, 880, 320)
    row = tab.locator("#by-finding [data-name=effusion]")
    row.evaluate("row => row.closest('div').scrollLeft = 999")
    assert row.evaluate("row => row.closest('div').scrollLeft") > 50
    assert row.locator("th").bounding_box()["x"] >= 0
    tab.emulate_media(media="print")
    assert not spills(tab, 700) and not tab.locator(".wide").evaluate_all(cut)  # A4's width
    positions = tab.locator("*").evaluate_all("all => all.map(x => getComputedStyle(x).position)")
    assert "sticky" not in positions
