"""For the tests of pages: reports in the careful writer's own words, and a browser."""

import contextlib
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cxr_jax.decoding.writers import careful
from cxr_jax.decoding.writers.writer import StudyScores
from cxr_jax.reporting.report import NOTICE, Report
from cxr_jax.reporting.review_page import ReviewPage

HOSTILE = """</script><img src=x onerror="document.title='run'"> & $\\nosuch$ {{ 7 * 7 }}"""
GREY = np.full((32, 32), 128, np.uint8)
DESK, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 720}
# Where each finding's map has its peak, as (view, row, column).
PLACES = {
    "pneumothorax": (0, 0, 0),
    "effusion": (0, 3, 0),
    "edema": (0, 1, 1),
    "opacity": (0, 2, 3),
    "atelectasis": (0, 3, 2),
    "mass": (0, 0, 3),
    "nodule": (0, 1, 2),
    "cardiomegaly": (0, 2, 1),
    "emphysema": (0, 0, 1),
    "low_volume": (0, 3, 3),
}
NAMES = tuple(PLACES)
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def spots(places, views=1):
    """Maps of 4 by 4 cells, each with all its weight on one (view, row, column)."""
    maps = np.zeros((len(places), views, 4, 4), np.float32)
    for index, place in enumerate(places):
        maps[index][place] = 1
    return maps


def careful_report(chances=(), *, clearable=False, unassessed=(), views=1, **changes):
    """A finding has the probability 0.01 unless it is in `chances`, and is reported above 0.2."""
    probabilities = dict.fromkeys(NAMES, 0.01) | dict(chances)
    scores = StudyScores(
        probabilities=probabilities,
        thresholds=dict.fromkeys(NAMES, 0.2004),
        assessed=[name for name in NAMES if name not in unassessed],
        acute_probability=max(probabilities.values()),
        clearable=clearable,
        under_pneumothorax_limit=clearable,
        has_limits=True,
    )
    pictures = {
        "evidence": dict(zip(NAMES, spots(PLACES.values(), views), strict=True)),
        "located": NAMES,
        "images": (GREY,) * views,
        "previews": (GREY,) * views,
    }
    return Report(**vars(careful.careful_report(scores)) | pictures | changes)


def decoder_report(**changes):
    """The effusion is likely, and the mass is not."""
    text = "small effusion . no mass ."
    fields = {"text": text, "words": tuple(text.split()), "style": "likeliest", "sections": {}}
    return careful_report({"effusion": 0.8}, **fields | {"indeterminate": ()} | changes)


def withheld_report(**changes):
    fields = {"text": "No report was written. It is a hip.", "words": (), "findings": ()}
    fields |= {"status": "withheld", "warnings": ("hip.dcm: It is a hip.",)}
    return Report(**fields | {"images": (GREY,), "previews": (GREY,)} | changes)


def page_in(folder=Path("/nowhere")):
    return ReviewPage(folder / "index.html", folder / "predictions.csv", NAMES)


def record(id_="a", report=None, page=None):
    """A study of the review page, whose image's hash is its id."""
    report = report or careful_report({"effusion": 0.8})
    return (page or page_in()).record(id_, report, [f"/ward/{id_}/front.dcm"], [id_])


def review(*records, notice=NOTICE, problems=()):
    return page_in().html(records, "invented", notice, problems)


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with (
        sync_api.sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=OFFLINE) as browser,
    ):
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
def watched_tab(browser, home, viewport=DESK, **options):
    """A tab whose pages must neither raise, nor ask for anything outside `home`."""
    with browser.new_context(viewport=viewport, **options) as context:
        context.set_default_timeout(120_000)
        tab, faults, requests = context.new_page(), [], []
        tab.on("pageerror", lambda error: faults.append(error.message))
        tab.on("request", lambda request: requests.append(request.url))
        yield tab
    assert not faults
    assert all(url.startswith((home, "data:", "blob:")) for url in requests)


def warmth(tab):
    """How much redder than blue each of the large view's 4 by 4 cells is on screen."""
    shot = Image.open(io.BytesIO(tab.locator(".view:not([role])").screenshot())).convert("RGB")
    cells = np.asarray(shot.resize((4, 4), Image.Resampling.BOX), int)
    return cells[..., 0] - cells[..., 2]


def hot_spot(tab):
    cells = warmth(tab)
    return (0, *np.unravel_index(cells.argmax(), cells.shape)) if cells.max() > 10 else None


def in_sight(tab, *selectors):
    """Whether each of these lies wholly on the screen, with nothing over its corners."""
    script = """(element) => {
        const { left, right, top, bottom } = element.getBoundingClientRect();
        const corners = [[left + 4, top + 4], [right - 4, bottom - 4]];
        return corners.every(([x, y]) => element.contains(document.elementFromPoint(x, y)));
    }"""
    return all(tab.locator(selector).first.evaluate(script) for selector in selectors)


def listed(tab):
    return tab.locator(".row > b").all_inner_texts()


def states(tab):
    """What the table says of each finding."""
    script = "rows => rows.map(row => [row.dataset.name, row.querySelector('.state').textContent])"
    return dict(tab.locator("#findings tbody tr").evaluate_all(script))


def printed(tab):
    """The text that a printer would get."""
    tab.emulate_media(media="print")
    text = tab.inner_text("body")
    tab.emulate_media(media="null")
    return text


def sheets(tab):
    return tab.pdf().count(b"/Type /Page\n")


def spills(tab, *widths):
    """Whether the page scrolls sideways at any of these widths."""
    for width in widths:
        tab.set_viewport_size({"width": width, "height": 700})
        if tab.evaluate("document.documentElement.scrollWidth") > width:
            return True
    return False
