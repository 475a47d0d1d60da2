"""The one verdict, and that everything which shows it agrees."""

import html
import json
import math
import re
import shutil
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from loaderbench.report import ranking as words
from loaderbench.report.figures import speed
from loaderbench.report.figures.canvas import Canvas
from loaderbench.report.phrases import format_rate
from loaderbench.report.verdict import decide, read_verdict
from loaderbench.results.tables import read_tables
from loaderbench.schema.jobs import PageJob
from loaderbench.stages import page
from madeup import cell
from workspace import NOISE, ROOT

LOADERS = ["pytorch", "webdataset", "dali", "ffcv"]


def ranked(*cells):
    [ranking] = decide(list(cells)).rankings
    return ranking


def test_too_little_evidence_is_no_tie():
    ranking = ranked(cell("grain", "tuned", 1608), cell("spdl", "tuned", 1376), cell("dali", "tuned", 879, error=0.5))
    assert [each.verdict for each in ranking.standings] == ["best", "slower", "not known"]
    assert (ranking.pick.loader, ranking.conclusive) == ("grain", False)
    assert "not known whether dali (tuned)" in words.decision(ranking)


@pytest.mark.parametrize("fed", [False, True])
def test_of_equals_the_least_change_is_picked(fed):
    more = {"stall": 0.02} if fed else {}
    cells = [
        cell("mine", "default", 1000, own=True, **more),
        cell("mine", "default", 1005, own=True, workers=8, **more),
        cell("spdl", "tuned", 1010, format="files", cpu_s_per_sample=2, **more),
        cell("dali", "tuned", 1015, format="files", cpu_s_per_sample=3, **more),
        cell("grain", "tuned", 1020, cpu_s_per_sample=0.5, **more),
        cell("ffcv", "tuned", 1025, **more),
    ]
    for first in range(len(cells)):
        ranking = ranked(*cells[first:])
        assert (ranking.pick.index, ranking.conclusive) == (0, True)


def test_an_accelerator_that_was_fed_once_is_not_yet_shown_to_be():
    assert not ranked(cell("pytorch", "default", 500, stall=0.02, repeats=1)).conclusive
    assert not ranked(cell("pytorch", "default", 500, stall=0.08, stalls=[0.02, 0.14, 0.08])).conclusive


def test_a_queue_that_may_be_emptying_or_one_close_run_settles_nothing():
    queued = ranked(cell("pytorch", "default", 152, stall=0.05, codes="queued"))
    close = ranked(cell("pytorch", "default", 895, stall=0.105, repeats=1), cell("ffcv", "tuned", 1000, stall=0))
    assert (queued.why, queued.conclusive, close.conclusive) == ("alone", False, False)


def test_neither_a_small_batch_that_is_fed_nor_a_missed_target_is_picked():
    small = cell("pytorch", "default", 800, stall=0, batch_size=16)
    assert ranked(small, cell("ffcv", "tuned", 5400)).pick.loader == "ffcv"
    assert ranked(cell("dali", "tuned", 800), cell("ffcv", "tuned", 5400, codes="target_missed")).pick.loader == "dali"


def test_a_cell_that_is_measured_in_two_ways_has_a_ranking_for_each(space, report):
    rates = {"pytorch": 1000, "ffcv": 2000, "dali": 2400}
    grids = {name: {"dataset": "noise", "loader": list(rates)[at : at + 2]} for at, name in enumerate("ef")}
    space.write(grids, repeats=3)
    summary = report(
        lambda cell: rates[cell.loader], turns=True, machine=lambda cell: 0.6 if cell.loader == "dali" else 1
    )
    assert list(summary.verdict) == ["slower", "best"] * 2


@pytest.mark.parametrize("other", ["noise", "same noise"])
@pytest.mark.parametrize("turns", [True, False])
def test_a_shorter_experiment_takes_no_run_out_of_a_longer_ones_rates(space, report, other, turns):
    def rates(experiments):
        space.write(experiments, datasets=dict.fromkeys(["noise", "same noise"], NOISE))
        return list(report(lambda cell: 1000, turns=turns).query("experiment == 'long'").samples_per_s)

    long = {"dataset": "noise", "loader": ["pytorch", "dali"], "repeats": 3}
    alone = rates({"long": long})
    assert rates({"long": long, "short": long | {"dataset": other, "repeats": 1}}) == pytest.approx(alone)


@pytest.mark.parametrize(("without_workers", "said"), [(500, "."), (1200, " at its best (0 workers, batch 64).")])
def test_a_gain_over_another_setting_than_the_picks_names_it(space, report, without_workers, said):
    space.write({"e": {"dataset": "noise", "loader": ["pytorch", "dali"], "workers": [0, 2]}}, repeats=3)
    report(lambda cell: {"pytorch": 1000, "dali": 3000}[cell.loader] if cell.workers else without_workers)
    page.run(PageJob(title="page", folder=str(space.results)))
    assert f"the paper's float64 DataLoader{said}" in html.unescape((space.results / "report.html").read_text())


def test_synthetic_loaders_are_never_ranked_with_real_ones(space, report):
    loaders = {"paced": {"adapter": str(ROOT / "config/studies/adapters/paced.py")}}
    space.write({"e": {"dataset": "noise", "loader": ["paced", "pytorch", "dali"], "workers": [0, 2]}}, loaders=loaders)
    drawn = []
    with patch.object(Canvas, "look", lambda _, loader: drawn.append(loader) or {}):
        summary = report(lambda cell: 10**6 if cell.loader == "paced" else 100, figures=True, render=False)
    assert list(summary.reference) == ["paced"] * 2 + ["pytorch"] * 4
    assert list(summary.place.isna()) == list(summary.verdict.isna()) == [True] * 2 + [False] * 4
    assert "paced" not in (space.results / "verdict.json").read_text()
    assert set(drawn) == {"pytorch", "dali"}


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from([500, 900, 970, 1000, 1030, 3000]), min_size=8, max_size=8),
    st.integers(1, 3),
    st.booleans(),
)
def test_the_terminal_the_tables_the_page_and_the_figure_agree(space, report, rates, repeats, turns):
    shutil.rmtree(space.folder / "results", ignore_errors=True)
    space.write({"e": {"dataset": "noise", "loader": LOADERS, "recipe": ["default", "tuned"]}}, repeats=repeats)
    summary = report(lambda cell: rates[2 * LOADERS.index(cell.loader) + cell.tuned], turns=turns)
    (space.results / "figures").mkdir()
    page.run(PageJob(title="", folder=str(space.results)))

    [ranking] = json.loads((space.results / "verdict.json").read_text(), parse_constant=pytest.fail)["rankings"]
    standings, pick = ranking["standings"], ranking["standings"][ranking["picked"]]
    shown = [each for each in standings if each["shown"]]
    assert [each["samples_per_s"] for each in standings] == sorted(
        (each["samples_per_s"] for each in standings), reverse=True
    )
    for each in standings:
        row = summary.iloc[each["index"]]
        assert (row.verdict, row.pick, row.api) == (each["verdict"], each is pick, each["api"])
        assert row.relative == pytest.approx(row.samples_per_s / summary.samples_per_s[0], rel=1e-4)

    terminal = (space.results / "ranking.txt").read_text().splitlines()
    for line, each in zip(terminal[2:], shown, strict=False):
        assert re.match(rf"  {re.escape(each['label'])} +{format_rate(each['samples_per_s'])} ", line)
        assert line.endswith(f"batch 64, {words.REMARKS[each['verdict']]}".rstrip(", "))
    decision = terminal[2 + len(shown)]
    assert decision.startswith(f"{'Use' if ranking['conclusive'] else 'The best guess is'} {pick['label']}:")

    text = html.unescape((space.results / "report.html").read_text())
    assert re.search(r'</h1>\s*<section id="conclusion">\s*<p class="decision">(.*)</p>', text)[1] == decision
    rows = re.findall(r"<td><b>(.*?)</b><small>(.*?)</small>", text)
    remarks = [["the pick"] * (each is pick) + [words.REMARKS[each["verdict"]]] for each in standings]
    assert rows == [
        (each["label"], ", ".join(filter(None, said))) for each, said in zip(standings, remarks, strict=True)
    ]
    assert all(text.count(each.text) == 1 for each in read_verdict(space.results).caveats)
    assert ("One repeat, so" in text) == (repeats == 1 and not turns)

    cells = read_tables(space.results).cells
    figures = []
    with patch("matplotlib.figure.Figure.savefig", lambda figure, *_, **__: figures.append(figure)):
        speed.ranking(Canvas(space.results, cells), cells, read_verdict(space.results))
    [axes] = figures[0].axes
    assert [bar.get_width() for bar in axes.patches] == [each["samples_per_s"] for each in shown]
    for tick, each in zip(axes.get_yticklabels(), shown, strict=True):
        mark = f" ({each['verdict']})" * (each["verdict"] in ("tie", "not known"))
        assert (tick.get_text(), tick.get_fontweight() == "bold") == (each["label"] + mark, each is pick)


@pytest.mark.parametrize("turns", [True, False])
@pytest.mark.parametrize("one_reference", [True, False])
def test_with_one_reference_shrunk_cells_are_held_against_the_originals_and_ranked_apart(
    space, report, one_reference, turns
):
    plain = {"dataset": "noise", "loader": "pytorch", "transform": "imagenet"}
    shrunk = plain | {"loader": ["pytorch", "ffcv"], "recipe": "tuned", "shrink": ["jpeg:24", "raw:24"]}
    space.write({"shrunk": shrunk, "plain": plain}, repeats=3, one_reference=one_reference)
    rates = {"none": 500, "jpeg:24": 1000, "raw:24": 2000}
    summary = report(lambda cell: rates[cell.shrink] * (1.5 if cell.loader == "ffcv" else 1), turns=turns)
    page.run(PageJob(title="page", folder=str(space.results)))

    assert list(summary.relative) == pytest.approx([2, 4, 3, 6, 1] if one_reference else [1, 1, 1.5, 1.5, 1], rel=1e-3)
    assert (summary.relative_low <= summary.relative).all()
    reference = "pytorch on the original files" if one_reference else "pytorch (tuned)"
    assert list(summary.reference) == [reference] * 4 + ["pytorch"]
    assert list(summary.verdict) == ["slower", "slower", "best", "best", "best"]
    assert f"÷ {reference} (95%)" in (space.results / "ranking.txt").read_text()
    said = re.search(r"which is 6.00×[^<]* pytorch on the original files", (space.results / "report.html").read_text())
    assert bool(said) == one_reference


def test_rates_that_took_turns_are_those_of_one_machine(space, report):
    """DALI ran while the machine was at half its speed, and so did its reference."""
    space.write({"e": {"dataset": "noise", "loader": ["pytorch", "dali", "ffcv"]}}, repeats=3)
    rates = {"pytorch": 1000, "dali": 1500, "ffcv": 1200}
    summary = report(
        lambda cell: rates[cell.loader], turns=True, machine=lambda cell: 0.5 if cell.loader == "dali" else 1
    )
    assert list(summary.relative) == pytest.approx([1, 1.5, 1.2], rel=1e-3)
    assert list(summary.verdict) == ["slower", "best", "slower"]
    assert list(summary.samples_per_s) == pytest.approx([rate * 0.5 ** (1 / 3) for rate in rates.values()], rel=1e-3)
    assert math.isclose(space.table("runs").query("loader == 'dali'").samples_per_s.median(), 750, rel_tol=1e-3)
