"""report.html in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from workspace import NOISE, require

pytestmark = pytest.mark.slow

NAME = '<img src=x onerror="document.title=1">&amp;</script>'
RATES = {"pytorch": 900, "torchdata": 10_000, "hub": 9990, "ffcv": 5000, "dali": None}


@pytest.fixture
def page(space, report):
    require(chromium := shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    grid = {"dataset": NAME, "loader": list(RATES), "storage": ["local", "s3"]}
    space.write({"e": grid}, datasets={NAME: NOISE}, repeats=3, ceilings=True)
    report(lambda cell: RATES[cell.loader], figures=True)
    alone = shutil.move(space.results / "report.html", space.folder / "alone.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.problems = []
        page.on("pageerror", lambda error: page.problems.append(error))
        page.on("request", lambda request: request.url == alone.as_uri() or page.problems.append(request.url))
        page.goto(alone.as_uri())
        yield page


def loaders(page):
    return page.locator("#ranking tbody tr:visible td:nth-child(2) b").all_inner_texts()


def test_the_page(page):
    conclusion = page.inner_text("#conclusion")
    assert conclusion.startswith(
        "Use torchdata: it is the fastest, and no more of a change than those that tie with it (hub)."
    )
    assert f"On {NAME}, no model (generated data, data in memory)" in conclusion
    assert "which is 11.11× (10.86 to 11.37) the paper's float64 DataLoader." in conclusion
    assert f"dali: dataset {NAME}: it left no result" in page.inner_text("#failures")
    assert "FFCV memory-maps one local file" in page.inner_text("#support")
    assert "Made-up CPU" in page.inner_text("#setup")
    assert page.evaluate("document.images.length > 5 && [...document.images].every(image => image.naturalWidth)")

    page.select_option("#ranking select", f"{NAME}, no model")
    assert loaders(page) == ["torchdata", "hub", "ffcv", "pytorch"]
    for _ in range(2):
        page.get_by_role("button", name="Samples/s").click()
    assert loaders(page) == ["pytorch", "ffcv", "hub", "torchdata"]  # as numbers, not as text
    page.select_option("#ranking select", "")
    page.fill("#ranking input", "S3 ties")
    assert (loaders(page), page.inner_text("#ranking output")) == (["hub"], "1 of 7 cells")

    page.fill("#ranking input", "")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.emulate_media(media="print")
    assert not page.is_visible("#ranking input")
    assert (page.problems, page.title()) == ([], "mine: loaderbench report")
