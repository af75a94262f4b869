"""For the tests of pages: invented studies, an invented run on phantoms, and a browser."""

import contextlib
import functools
import io
import os
import shutil

import numpy as np
import pytest
from data_kit import get_protocol
from PIL import Image

from cxr_jax.data.datasets.phantoms import SIZE, draw_phantom, phantom_id
from cxr_jax.evaluation.controls import every_finding
from cxr_jax.evaluation.probability_scores import probability_scores
from cxr_jax.evaluation.scorer import Scorer, signature
from cxr_jax.findings.names import GROUPS
from cxr_jax.reporting.case import Case, choose_cases
from cxr_jax.reporting.report import Report
from cxr_jax.reporting.run_page import ScoredStudy, render_run_page
from cxr_jax.text.vocabulary import Vocabulary

PROTOCOL = get_protocol("report", "phantoms")
HOSTILE = """</script><img src=x onerror="document.title='run'"> & $\\nosuch$ {{ 7 * 7 }}"""
STUDIES, GRID = 24, 8
IS_FIREFOX = os.environ.get("CXR_JAX_BROWSER") == "firefox"
GREY = np.full((32, 32), 128, np.uint8)
NAMES = ("cardiomegaly", "opacity", "effusion", "edema", "nodule", "chest_tube")
CAREFUL = """FINDINGS:
Heart and mediastinum: Possible cardiomegaly.
Lungs: There is no pulmonary edema.
Pleura: There is a pleural effusion.
Devices: Chest tube.

IMPRESSION:
1. Pleural effusion.

Not assessed: nodule and pneumothorax."""
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

HISTORY = [
    {
        "epoch": epoch,
        "loss": 2 / epoch,
        "accuracy": 1 - 0.6 / epoch,
        "val_loss": 1.6 / epoch + 0.04 * epoch,
        "val_accuracy": 0.9 - 0.4 / epoch,
        "grad_norm": 1 / epoch,
        "seconds": 2.5,
        "val_bleu_4": 0.7 - 0.5 / epoch,
        "val_rouge_l": 0.8 - 0.4 / epoch,
        "val_cider": 5 - 4 / epoch,
        "val_finding_f1": 0.8 - 0.8 / epoch,
        "val_distinct": min(2 * epoch - 1, 14),
    }
    for epoch in range(1, 11)
]

TRADEOFF = [
    {
        "sensitivity": level / 10,
        "recall": (level / 10) ** 0.5,
        "precision": 1 - level / 20,
        "false_alarms": level**2 / 50,
        "finding_f1": 0.6,
        "bleu_4": 0.5,
        "chosen": level == 5,
    }
    for level in (1, 3, 5, 7, 9)
]


def make_case(**changes):
    fields = {
        "id": "study-1",
        "images": [GREY],
        "reference": "No effusion.",
        "words": ["no", "effusion", "."],
        "attention": None,
        "truth": frozenset(),
        "score": 0.5,
        "kind": "best",
    }
    return Case(**fields | changes)


def spots(places, views=2, grid=4):
    """Attention that gives each word to one (view, row, column)."""
    attention = np.zeros((len(places), views, grid, grid), np.float32)
    for word, place in enumerate(places):
        attention[word][place] = 1
    return attention


def make_study(text="No effusion.", **changes):
    fields = {
        "id": "study-1",
        "reference": "No effusion.",
        "truth": frozenset(),
        "reports": {"test": (text, 0.5), "careful": (text, 0.5)},
        "probabilities": {},
        "details": {},
    }
    return ScoredStudy(**fields | changes)


def make_report(**changes):
    """Of two views. The effusion is likely, and the nodule is not."""
    effusion, nodule = spots([(1, 3, 0), (0, 0, 2)])
    fields = {
        "text": "small effusion . no nodule .",
        "words": ("small", "effusion", ".", "no", "nodule", "."),
        "attention": None,
        "findings": ("effusion",),
        "probabilities": {"effusion": 0.8, "nodule": 0.01},
        "thresholds": {"effusion": 0.3, "nodule": 0.3},
        # What speaks against the effusion is stronger than what speaks for it.
        "evidence": {"effusion": effusion - 5 * nodule, "nodule": nodule},
        "located": ("effusion", "nodule"),
        "images": (GREY, GREY),
        "previews": (GREY, GREY),
    }
    return Report(**fields | changes)


def careful_report(**changes):
    """It has a finding in every state."""
    fields = {
        "text": CAREFUL,
        "style": "careful",
        "findings": ("cardiomegaly", "effusion", "chest_tube"),
        "indeterminate": ("opacity",),
        "not_assessed": ("nodule", "pneumothorax"),
        "probabilities": dict(zip(NAMES, (0.6, 0.1996, 0.8, 0.01, 0.3, 0.9), strict=True)),
        "thresholds": dict.fromkeys(NAMES, 0.2004),
    }
    return make_report(**fields | changes)


def withheld_report(**changes):
    empty = {"findings": (), "probabilities": {}, "thresholds": {}, "evidence": {}, "words": ()}
    fields = {"text": "No report was written.", "status": "withheld", "warnings": ("It is a hip.",)}
    return make_report(**empty | fields | changes)


@functools.cache
def invented_run():
    """The metrics, studies and cases of a model that gives every third study another's report.

    Its careful style only ever says the first sentence.
    """
    phantoms = [draw_phantom(index) for index in range(STUDIES)]
    reports = [phantom.report for phantom in phantoms]
    written = [reports[index - 5 * (index % 3 == 0)] for index in range(STUDIES)]
    careful = [text[: text.index(".") + 1] for text in written]
    vocabulary = Vocabulary.build([PROTOCOL.tokens(report) for report in reports], 1)
    scorer = Scorer(reports, [phantom.labels for phantom in phantoms], PROTOCOL, vocabulary)
    controls = {
        "fixed": reports[:1] * STUDIES,
        "nearest": reports[:12] + reports[:12],
        "shuffled": written[1:] + written[:1],
        "everything": [every_finding(GROUPS)] * STUDIES,
    }
    ids, other = [phantom_id(index) for index in range(STUDIES)], scorer.evaluate(careful, controls)
    metrics = {
        "system": "invented",
        "dataset": "phantoms",
        "synthetic": True,
        "seed": 0,
        "parameters": 123456,
        "train_seconds": 25.0,
        "best_epoch": 7,
        "finding_names": list(GROUPS),
        "signature": signature(PROTOCOL, "findings", ids, {"beam_size": 3}),
        **scorer.evaluate(written, controls),
        "careful": other.pop("test") | other,
        "styles": ["careful"],
    }
    truth = np.array([[name in found for name in GROUPS] for found in scorer.truth])
    chances = 0.3 * truth + 0.5 * np.random.default_rng(0).random(truth.shape)
    each, together = probability_scores(GROUPS, truth, chances)
    metrics["test"] |= together
    for name, scores in each.items():
        metrics["test"]["findings"][name] |= scores

    scores = scorer.per_study(written)["rouge_l"]
    studies = [
        ScoredStudy(
            id=ids[index],
            reference=reports[index],
            truth=scorer.truth[index],
            reports={"test": (written[index], scores[index]), "careful": (careful[index], 0.3)},
            probabilities=dict(zip(GROUPS, chances[index].tolist(), strict=True)),
            details={},
        )
        for index in range(STUDIES)
    ]
    cases = []
    for index, kind in choose_cases(scores, each=2):
        phantom, words = phantoms[index], PROTOCOL.tokens(written[index])
        masks = np.array([phantom.places.get(word, phantom.image) for word in words], float)
        views = 1 + index % 2
        attention = masks.reshape(-1, 1, GRID, SIZE // GRID, GRID, SIZE // GRID).mean((3, 5))
        case = Case(
            id=ids[index],
            images=[(255 * phantom.image).astype(np.uint8)] * views,
            reference=phantom.report,
            words=words,
            attention=attention * np.array([1, 0.3])[:views, None, None],
            truth=scorer.truth[index],
            score=scores[index],
            kind=kind,
        )
        cases.append(case)
    return metrics, studies, cases


def classifier_run():
    """The metrics of a run with labels alone, a further source and a locator."""
    metrics = invented_run()[0]
    wording = ("bleu_", "rouge_l", "cider")
    test = {key: value for key, value in metrics["test"].items() if not key.startswith(wording)}
    rates = {"sensitivity": 0.61, "specificity": 0.62, "ppv": 0.63, "npv": None}
    test["findings"] = {name: row | rates for name, row in test["findings"].items()}
    test |= {"chexbert_micro_f1_14": 0.456, "radgraph": 0.234}
    by_view = {"PA": {"auc": 0.87, "cases": 30, "assessed": True}}
    by_view["AP"] = {"auc": None, "cases": 2, "assessed": False}
    beside = {key: metrics[key] for key in ("controls", "paired", "verdict")}
    shared = ("system", "dataset", "synthetic", "seed", "finding_names", "signature")
    return {key: metrics[key] for key in shared} | {
        **beside,
        "test": test,
        "style": "careful",
        "styles": [],
        "custom_scores": {"radgraph": "RadGraph F1, with a very long name" * 3},
        "classifier": {
            "effusion": {"auc": 0.8, "cases": 32, "assessed": True, "by_view": by_view},
            "aorta": {"auc": None, "cases": 0, "assessed": False, "by_view": {}},
        },
        "extra": {"ward": test | beside | {"studies": 77, "groups": {}}},
        "locator": {"effusion": {"boxes": 40, "hits": 31, "blind_hits": 12, "located": True}},
        "located": ["effusion"],
        "would_withhold": 3,
        "external": {"source": "elsewhere", "trained_on": "phantoms", "seen": 5},
        "tradeoff": [{k: v for k, v in row.items() if k != "bleu_4"} for row in TRADEOFF],
        "tradeoff_style": "careful",
    }


def run_page(studies=None, cases=None, history=HISTORY, fixed="no effusion .", **changes):
    metrics, all_studies, all_cases = invented_run()
    studies, cases = studies or all_studies, all_cases if cases is None else cases
    return render_run_page(metrics | changes, history, studies, cases, fixed)


@contextlib.contextmanager
def launch_browser():
    """Chromium, or with CXR_JAX_BROWSER=firefox an ordinary Firefox, over WebDriver BiDi."""
    sync_api = pytest.importorskip("playwright.sync_api")
    programs = ("firefox-esr", "firefox") if IS_FIREFOX else ("chromium", "chromium-browser")
    if not (program := next(filter(None, map(shutil.which, programs)), None)):
        pytest.skip(f"needs {programs[0]} on PATH")
    with sync_api.sync_playwright() as playwright:
        if IS_FIREFOX:
            # Playwright never sees a page load that Back takes from the browser's memory.
            prefs = {"browser.sessionhistory.max_total_viewers": 0}
            browser = playwright.firefox.launch(
                executable_path=program, channel="moz-firefox", firefox_user_prefs=prefs
            )
        else:
            browser = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page's HTML from disk."""
    with watched_tab(browser, tmp_path.as_uri()) as tab:

        def open_page(page):
            (tmp_path / "index.html").write_text(page, encoding="utf-8")
            tab.goto((tmp_path / "index.html").as_uri())
            return tab

        yield open_page


@contextlib.contextmanager
def watched_tab(browser, home, **options):
    """A tab whose pages must neither raise, nor ask for anything outside `home`."""
    with browser.new_context(viewport={"width": 1280, "height": 800}, **options) as context:
        tab, faults, requests = context.new_page(), [], []
        tab.on("pageerror", lambda error: faults.append(error.message))
        tab.on("request", lambda request: requests.append(request.url))
        yield tab
    assert not faults
    assert all(url.startswith((home, "data:", "blob:")) for url in requests)


def warmth(tab):
    """How much redder than blue each (view, row, column) of a 4 by 4 grid is on screen."""
    shot = Image.open(io.BytesIO(tab.locator("#views").screenshot())).convert("RGB")
    cells = np.asarray(shot.resize((8, 4), Image.Resampling.BOX), int)
    return (cells[..., 0] - cells[..., 2]).reshape(4, 2, 4).swapaxes(0, 1)


def hot_spot(tab):
    cells = warmth(tab)
    return np.unravel_index(cells.argmax(), cells.shape) if cells.max() > 10 else None


def listed(tab):
    return tab.locator(".row > b").all_inner_texts()


def states(tab):
    """What the table says of each finding."""
    script = "rows => rows.map(row => [row.dataset.name, row.querySelector('.state').textContent])"
    return dict(tab.locator("#findings tbody tr").evaluate_all(script))


def printed(tab):
    """The text that a printer would get. Firefox's driver cannot switch to the print styles."""
    rules = "[...document.styleSheets[0].cssRules].filter(rule => rule.media)"
    swap = "text => text.replace(/print|screen/, medium => medium == 'print' ? 'screen' : 'print')"
    switch = f"{rules}.forEach(({{ media }}) => media.mediaText = ({swap})(media.mediaText))"
    return tab.evaluate(
        f"() => {{ {switch}; const text = document.body.innerText; {switch}; return text }}"
    )


def spills(tab, width):
    tab.set_viewport_size({"width": width, "height": 700})
    return tab.evaluate("document.documentElement.scrollWidth") > width
