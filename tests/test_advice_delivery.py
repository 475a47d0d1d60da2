"""What the user is handed after a race: the export, advice.json, the terminal's text, and the page in Chromium."""

import html
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright

import standins
from advised import BOTH_COPIES, LOSS, PICTURE, WHOLE, advice_on, originals, shrunk, starved
from loaderbench.advise.chart import chart_of
from loaderbench.advise.delivery import Order, deliver
from loaderbench.advise.handover import Handover, Script
from loaderbench.advise.page import advice_page
from loaderbench.advise.race_types import Ending
from loaderbench.envs.cuda_builds import FALLBACK, NEWEST
from loaderbench.host import driver
from loaderbench.locations import WORKFLOW
from loaderbench.results.records import write_record
from loaderbench.schema.jobs import DatasetJob
from loaderbench.schema.records import DatasetFacts, DatasetResult, Record
from loaderbench.study.transforms import resolve_transform
from madeup import MACHINE, cell
from racing import planner_of
from workspace import require

HOSTILE = '<img src=x onerror="document.title=1">&amp;</script>'


def full_advice(**race):
    rows = [*originals(), shrunk("pytorch", "jpeg:256", 4000), shrunk("pytorch", "raw:256", 3000)]
    rows.append(cell("dali", "tuned", 1, status="failed", reason=HOSTILE))
    return advice_on(rows, loss=LOSS, shrinks=BOTH_COPIES, **race)


@pytest.fixture
def delivered(space, capsys, monkeypatch):
    """Returns a function that delivers an advice on some photos, and returns its JSON and what was printed."""
    monkeypatch.chdir(space.folder)
    photos = str(standins.photo_folder(space.folder / "photos", count=6))
    space.write({"e": {"dataset": "p", "loader": "pytorch"}}, datasets={"p": {"kind": "folder", "path": photos}})
    plan = replace(space.plan(), folder="results/advice")
    facts = DatasetFacts("classification", ["0"], 6, 1000, 20, 32, False, [0.5] * 3, [0.5] * 3)
    [scan] = plan.jobs_of(DatasetJob)
    write_record(Path(scan.output), Record(provenance=MACHINE, result=DatasetResult(dataset=facts)))
    planner = planner_of(space, size=32, step_ms=20, json_path=Path("copy.json"))
    order = Order(planner, resolve_transform("imagenet", "classification"))

    def run(advice, **options):
        deliver(advice, plan, order, took_s=12, **options)
        assert Path("results/advice/advice.json").read_text() == planner.question.json_path.read_text()
        content = json.loads(
            planner.question.json_path.read_text(), parse_constant=lambda name: pytest.fail(f"{name} in JSON")
        )
        return content, capsys.readouterr().out

    return run


def documented_keys(heading):
    """Returns the keys in the first column of the table of docs/advise.md that has this heading."""
    table = (WORKFLOW / "docs/advise.md").read_text().partition(f"| {heading} |")[2].partition("\n\n")[0]
    first_cells = re.findall(r"(?m)^\| (`.*?`) \|", table)
    return set(re.findall(r"\w+", " ".join(first_cells)))


def test_the_json_the_terminal_and_the_page_give_one_advice(delivered):
    content, printed = delivered(full_advice())
    page = Path(content["report"]).read_text()
    assert {"loader", "script"} < documented_keys("keys of `advice.json`") <= content.keys()
    assert {"loss"} < documented_keys("keys of `shrunk`") <= content["shrunk"].keys()
    assert (content["loader"], content["recipe"], content["first_answer"]) == ("pytorch", "tuned", False)
    for said in ("Use pytorch, tuned recipe, 4 workers", "from load_data import make_loader", content["script"]):
        assert said in printed
        assert said in page
    assert Path("results/advice/advice.txt").read_text().strip() == printed.strip()
    assert "make_loader" in Path(content["script"]).read_text()
    assert "jpeg:256" in Path(content["shrunk"]["script"]).read_text()
    assert Path(content["shrunk"]["picture"]).read_bytes() == PICTURE


@pytest.mark.parametrize(("cuda", "build"), [((12, 4), FALLBACK), ((13, 0), NEWEST)])
def test_an_export_for_a_gpu_asks_for_the_versions_that_were_measured_on_it(delivered, monkeypatch, cuda, build):
    monkeypatch.setattr(driver, "driver_cuda", lambda: cuda)
    monkeypatch.setattr(driver, "capabilities", lambda gpus: {})
    advice = advice_on([*originals(), cell("dali", "tuned", 3000)])
    delivered(replace(advice, pick=replace(advice.pick, device="cuda")))
    environment = Path("results/advice/loading/environment.yaml").read_text()
    assert f"- {build.requirement}\n" in environment
    assert f"- {build.dali}\n" in environment
    assert build.dali in Path("results/advice/loading/requirements.txt").read_text().splitlines()


def test_what_the_library_cannot_promise_is_in_the_json_and_on_the_page(delivered):
    content, _ = delivered(advice_on([*originals(), cell("datasets", "tuned", 3000)]))
    [limit] = content["limits"]
    caveats = Path(content["report"]).read_text().partition('id="caveats"')[2]
    assert limit in html.unescape(caveats)


def test_tables_that_may_be_from_an_earlier_advice_are_said_to_be(delivered):
    content, printed = delivered(advice_on(originals()), has_tables=False)
    assert "may be from an earlier advice" in printed
    assert "may be from an earlier advice" in Path(content["report"]).read_text()


def test_an_advice_with_nothing_to_export_leaves_the_last_export(delivered):
    script = Path(delivered(full_advice())[0]["script"])
    before = script.read_bytes()

    content, printed = delivered(advice_on([cell("pytorch", "default", 1, status="failed", reason="no memory")]))
    assert (content["loader"], content["script"], content["out"][0]["reason"]) == (None, None, "no memory")
    assert "Nothing was exported." in printed
    assert "no memory" in Path(content["report"]).read_text()
    assert not Path("results/advice/shrunk.png").exists()

    content, printed = delivered(advice_on([*originals(), cell("mine", "default", 5000, stall=0, own=True)]))
    assert (content["loader"], content["script"], script.read_bytes()) == ("mine", None, before)
    assert "that loader is your own" in printed


def test_the_lines_to_paste_follow_an_export_that_had_to_move(delivered):
    standins.write_files(Path("results/advice"), {"load_data.py": b"# mine\n"})
    content, printed = delivered(advice_on(originals()))
    assert content["script"] == "results/advice/export-2/load_data.py"
    assert "results/advice/export-2" in printed.partition("To train with it")[2].partition("Then")[0]


def test_the_json_the_terminal_and_the_page_give_one_estimate(delivered):
    content, printed = delivered(advice_on([starved()]))
    shortfall = content["shortfall"]
    page = Path(content["report"]).read_text()
    assert documented_keys("keys of `shortfall`") == shortfall.keys()
    assert (shortfall["limit"], shortfall["estimate"]) == ("cores", {"cores": 14, "more_cores": 10})
    assert shortfall["study"] == "results/advice/loading-nodes.yaml"
    for said in (
        "An estimated 10 more cores, reading 160 MB/s, would keep it busy.",
        f"about {shortfall['loading_nodes']['network_mb_s']} MB/s (3.9 Gbit/s)",
        "loaderbench init --slurm",
        f"loaderbench run {shortfall['study']} --profile profiles/slurm",
    ):
        assert said in printed
        assert said in page


@pytest.mark.parametrize(
    ("rows", "ending"),
    [
        ([starved(rate=3100)], Ending()),
        ([starved(cores_used=1)], Ending()),
        ([starved()], Ending(not_raced=["ffcv"], pausing=True)),
        ([cell("pytorch", "default", 1, status="failed", reason="no memory")], Ending()),
    ],
)
def test_an_advice_with_no_estimate_removes_the_last_study(delivered, rows, ending):
    study = Path(delivered(advice_on([starved()]))[0]["shortfall"]["study"])
    assert study.exists()
    _, printed = delivered(advice_on(rows, ending))
    assert not study.exists()
    assert study.name not in printed


def test_a_study_that_the_user_has_edited_or_copied_stays(delivered):
    def study_after(rate):
        content, printed = delivered(advice_on([starved(rate=rate)]))
        return Path(content["shortfall"]["study"]), printed

    study, _ = study_after(rate=1000)
    first = study.read_text()
    assert study_after(rate=500)[0] == study
    assert study.read_text() != first

    copy = Path(shutil.copy(study, study.with_name("loading-nodes-2.yaml")))
    study.write_text(study.read_text() + "repeats: 5\n")
    users_files = {path: path.read_text() for path in (study, copy)}
    for _ in range(2):
        moved, printed = study_after(rate=1000)
        assert moved.name == "loading-nodes-3.yaml"
        assert f"loaderbench run {moved} " in printed
        assert f"{study} is no part of this advice" in printed

    delivered(advice_on([starved(rate=3100)]))
    assert {path: path.read_text() for path in study.parent.glob("*.yaml")} == users_files


@given(st.lists(st.tuples(st.floats(0.01, 1e9), st.floats(0.001, 2), st.integers(1, 3)), min_size=1, max_size=5))
def test_every_bar_and_interval_lies_on_the_axis_and_in_proportion(measured):
    rows = [cell(f"l{at}", "tuned", rate, error, repeats) for at, (rate, error, repeats) in enumerate(measured)]
    pick = advice_on(rows).pick
    bars = chart_of(pick).bars
    assert [bar.role for bar in bars].count("pick") == 1
    assert 35 < bars[0].length <= 100.001
    for bar, candidate in zip(bars, pick.raced, strict=True):
        assert bar.length / bars[0].length == pytest.approx(candidate.rate / pick.raced[0].rate)
        assert (bar.low is None) == (candidate.repeats == 1)
        assert bar.low is None or 0 < bar.low < bar.length <= bar.high + 0.001 <= 100.001


@pytest.mark.slow
def test_the_page(tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    require(chromium, "Chromium")
    advice = full_advice(whole=replace(WHOLE, path=HOSTILE), ending=Ending(not_raced=["ffcv"], pausing=True))
    script = Script(Path(HOSTILE), shell=[f"cd '{HOSTILE}'"], python=["for batch in loader:", "    ..."])
    file = tmp_path / "report.html"
    handover = Handover(file, took_s=90, command=HOSTILE, revision="r", script=script, shrunk_script=script)
    file.write_text(advice_page(advice, handover))

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        errors = []
        requests = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())

        assert page.inner_text("h1") == "The best guess so far is pytorch, tuned recipe, 4 workers"
        for said in (HOSTILE, "provisional result", "emulated accelerator"):
            assert said in page.inner_text("#decision")
        assert page.locator("#code pre").first.bounding_box()["y"] < page.viewport_size["height"]
        page.locator("#code button").nth(1).click()
        page.get_by_text("Copied").wait_for()
        assert page.evaluate("navigator.clipboard.readText()") == "for batch in loader:\n    ..."

        fast, slow = (bar.bounding_box()["width"] for bar in page.locator("#candidates rect").all())
        assert fast / slow == pytest.approx(2, rel=0.01)
        assert HOSTILE in page.inner_text("#out")
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True]

        page.click("summary")
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert (errors, requests, page.title()) == ([], [file.as_uri()], f"loaderbench advice for {HOSTILE}")
