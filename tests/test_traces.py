"""The traces of runs: what their events say, and what the Performance panel of Chromium's DevTools makes of them.

That panel is the only viewer in Debian's Chromium, which is built without chrome://tracing. It draws no counters.
"""

import gzip
import json
import shutil
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright

from loaderbench.errors import UserError
from loaderbench.results.records import read_record
from loaderbench.schema.cell import Cell
from loaderbench.schema.parts import Consumer
from loaderbench.schema.records import Record, RunResult, TimedWindow, Timeline, Watching
from loaderbench.stages import trace
from madeup import MACHINE
from workspace import NOISE, Workspace, require

RELEASED = Path(__file__).with_name("released")
FIRST_RELEASE = RELEASED / "run-format-1.json"
[INTERLEAVED] = RELEASED.glob("studied-51d16d9/results/records/runs/noise/torchdata/*/r1.json")
EMULATED = Consumer("step:100ms", "emulated", real=False, step_s=0.1)
MODEL = Consumer("resnet18", "classifier", real=True)
ROUNDING_S = 2e-6


class Shown(NamedTuple):
    """A slice of a trace, with its times in seconds."""

    name: str
    start: float
    end: float


def tracks_of(events):
    """Return the slices of each track, by the track's name."""
    names = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    tracks = {name: [] for name in names.values()}
    for event in events:
        if event["ph"] == "X":
            shown = Shown(event["name"], event["ts"] / 1e6, (event["ts"] + event["dur"]) / 1e6)
            tracks[names[event["tid"]]].append(shown)
    return tracks


def tracks_of_record(record):
    return tracks_of(list(trace.events(record, row={})))


def counters_of_record(record):
    """Return each counter's readings, by its name and unit."""
    counters = defaultdict(list)
    for event in trace.events(record, row={}):
        if event["ph"] == "C":
            [(unit, value)] = event["args"].items()
            counters[event["name"], unit].append((event["ts"] / 1e6, value))
    return counters


def read_events(path):
    return json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]


def run_of(*ranks, consumer=EMULATED, **result):
    """Return the record of a run of four seconds, with these timelines and further fields of its result."""
    window = TimedWindow(seconds=2, first_step=0, steps=1, samples=8, cpu_s=1, steady=True, whole_epochs=0, start_s=1)
    usual = RunResult(init_s=0.5, total_s=4, epoch_ends_s=[], window=window, ranks=list(ranks))
    cell = Cell("photos", "pytorch", consumer=consumer.name, ranks=len(ranks))
    return Record(provenance=MACHINE, cell=cell, consumer=consumer, repeat=1, result=replace(usual, **result))


def steps_at(*arrivals, **more):
    """Return the timeline of a rank whose steps begin at these times, and take 0.1 s."""
    return Timeline(list(arrivals), [arrival + 0.1 for arrival in arrivals], [8] * len(arrivals), **more)


def test_a_trace_says_which_run_it_is_and_agrees_with_its_row(space, report):
    name = "=my <b>photos"
    grid = {"dataset": name, "loader": ["pytorch", "loaderkit"], "recipe": "tuned", "consumer": "step:20ms"}
    space.write({"e": grid}, datasets={name: NOISE}, repeats=2)
    report(lambda cell: 1000, turns=True)
    plan = space.plan()
    trace.run(plan.jobs[plan.reports["trace"]])
    [row] = space.table("runs").query("loader == 'loaderkit' and repeat == 2").itertuples()
    events = read_events(space.results / row.trace)

    title = f"run 2 of loaderkit (ours) on {name}, 2 workers, batch 64, tuned, step:20ms"
    title += " [generated data, emulated accelerator]"
    assert events[0]["args"] == {"name": title}
    [details] = [event["args"] for event in events if event["name"] == title]
    assert (float(details["samples_per_s"]), details["hardware"]) == (row.samples_per_s, row.hardware)
    tracks = tracks_of(events)
    assert tracks["title"] == [(title, pytest.approx(0, abs=ROUNDING_S), pytest.approx(row.total_s))]
    assert [phase.name for phase in tracks["phases"]] == ["build the loader", "epoch 1", "epoch 2", "wrap-up"]
    lengths = [phase.end - phase.start for phase in tracks["phases"][:3]]
    assert lengths == pytest.approx([row.init_s, row.epoch1_s, row.epoch2_s], abs=ROUNDING_S)
    assert tracks["window"][0].name == "timed window: 1,000 samples/s, 75% waiting"
    assert (row.samples_per_s, row.stall_fraction) == pytest.approx((1000, 0.75))

    (space.results / "runs.csv").write_text("loader;trace\n")
    with pytest.raises(UserError, match=r"runs\.csv has no row for the trace"):
        trace.run(plan.jobs[plan.reports["trace"]])


@pytest.mark.parametrize(
    ("row", "ending"),
    [
        ({}, "step:100ms"),
        ({"codes": "one_repeat not_audited"}, "[not audited]"),
        ({"synthetic": "emulated nodes", "outdated": "its env has changed"}, "[emulated nodes, outdated]"),
    ],
)
def test_the_title_has_the_labels_of_the_row(row, ending):
    assert next(trace.events(run_of(steps_at(1)), row))["args"]["name"].endswith(ending)


def test_a_drained_batch_is_not_shown_as_a_wait_or_a_step():
    timeline = Timeline([1, 1.3, 2], [1.1, 1.3, 2.1], [8] * 3, skipped=[1])
    assert tracks_of_record(run_of(timeline))["rank 0's loop"] == [
        ("wait for the loader", 0.5, 1),
        ("emulated step", 1, 1.1),
        ("drain", 1.1, 1.3),
        ("wait for the loader", 1.3, 2),
        ("emulated step", 2, 2.1),
    ]


def test_an_epoch_that_was_cut_short_and_a_window_that_is_not_steady_say_so():
    record = run_of(steps_at(1, 2), epoch_ends_s=[1.2])
    record.result.window.steady = False
    tracks = tracks_of_record(record)
    assert tracks["phases"][1:] == [("epoch 1", 0.5, 1.2), ("part of epoch 2", 1.2, 2.1), ("wrap-up", 2.1, 4)]
    assert tracks["window"][0].name.endswith("start-up included")


def test_ranks_share_one_clock_and_show_which_waits_for_which():
    """Rank 1's clock is 20 ms ahead in the first epoch. It then pauses for longer, and is 30 ms behind."""
    slow = steps_at(1, 1.5, 2.5, 3, held_s=[0] * 4)
    fast = steps_at(1.02, 1.52, 2.47, 2.97, held_s=[0.25] * 4)
    tracks = tracks_of_record(run_of(slow, fast, epoch_ends_s=[1.6, 3.1]))
    for name in ("rank 0's loop", "rank 1's loop"):
        assert [shown.start for shown in tracks[name] if shown.name == "emulated step"] == slow.arrived_s
    assert "wait for other ranks" not in {shown.name for shown in tracks["rank 0's loop"]}
    assert tracks["rank 1's loop"][3:5] == [("wait for the loader", 1.1, 1.25), ("wait for other ranks", 1.25, 1.5)]


def test_a_gpus_track_has_none_of_the_hosts_waits_and_each_of_its_counters_one_unit():
    readings = [(-0.5, 0, 100, None), (-0.25, 0.1, 200, None), (2, 0.57, 900, None), (4.1, 0, 300, None)]
    timeline = steps_at(1, held_s=[0.25], gpu=readings)
    record = run_of(timeline, timeline, consumer=MODEL, on_device_clock=True)
    assert tracks_of_record(record)["rank 1's GPU"] == [("wait for the loader", 0.5, 1), ("model step", 1, 1.1)]
    counters = counters_of_record(record)
    assert counters["rank 1's GPU busy", "%"] == [(0, 10), (2, 57), (4, 0)]
    assert counters["rank 1's GPU memory", "MB"] == [(0, 200), (2, 900), (4, 300)]


@pytest.mark.parametrize(("accuracies", "ended", "middle"), [([], 3, 2), ([0.5, 0.9], 6, 1)])
def test_memory_is_on_the_runs_clock_which_pauses_for_validation(accuracies, ended, middle):
    record = run_of(steps_at(1, 2.9), clock_start=100, last_memory_mb=(100 + ended, 400), accuracies=accuracies)
    record.watching = Watching(clock_start=97, core_share=0)
    record.memory_mb = [(1, 100), (2, 200), (5, 300)]
    assert counters_of_record(record) == {("memory of all ranks", "MB"): [(0, 200), (middle, 300), (3, 400)]}


def test_the_turns_of_an_interleaved_run_leave_no_gap_for_the_time_it_was_frozen():
    record = read_record(INTERLEAVED, RunResult)
    turns = tracks_of_record(record)["turns (frozen time is left out)"]
    assert len(turns) == len(record.turns.own_s) > 1
    assert all(first.end == second.start for first, second in pairwise(turns))


def test_a_record_of_the_first_release_has_every_batch_and_says_that_its_memory_has_another_clock():
    record = read_record(FIRST_RELEASE, RunResult)
    names = [shown.name for shown in tracks_of_record(record)["rank 0's loop"]]
    assert names == ["wait for the loader"] * len(record.result.ranks[0].samples)
    assert counters_of_record(record) == {("memory, timed from the process's start", "MB"): record.memory_mb}


LENGTHS = st.sampled_from([0, 4e-7, 1e-6]) | st.floats(0, 0.1)


@given(st.lists(st.lists(st.tuples(LENGTHS, LENGTHS, LENGTHS), min_size=6, max_size=6), min_size=1, max_size=3))
def test_a_ranks_slices_follow_without_gaps_and_keep_the_steps_lengths(ranks):
    timelines = []
    for batches in ranks:
        timeline = Timeline([], [], [8] * len(batches))
        now = 0.5
        for wait_s, held_s, step_s in batches:
            timeline.arrived_s.append(now + wait_s + held_s)
            now = timeline.arrived_s[-1] + step_s
            timeline.consumed_s.append(now)
            timeline.held_s.append(held_s)
        timelines.append(timeline)
    tracks = tracks_of_record(run_of(*timelines, epoch_ends_s=[timelines[0].consumed_s[2]]))
    for rank, batches in enumerate(ranks):
        slices = tracks[f"rank {rank}'s loop"]
        assert all(0 <= shown.start < shown.end for shown in slices)
        assert all(first.end == second.start for first, second in pairwise(slices))
        stepping_s = sum(shown.end - shown.start for shown in slices if shown.name == "emulated step")
        assert stepping_s == pytest.approx(sum(step_s for _, _, step_s in batches), abs=6 * ROUNDING_S)


# Returns what the panel's chart draws: each track's slices, with the row of the track in which each lies.
READ_CHART = """async () => {
    const {TimelinePanel} = await import("./panels/timeline/timeline.js");
    const panel = TimelinePanel.TimelinePanel.instance();
    while (!panel.hasActiveTrace()) await new Promise(resolve => setTimeout(resolve, 50));
    const provider = panel.getFlameChart().getMainDataProvider();
    const chart = provider.timelineData();
    const slices = Array.from(chart.entryLevels, (level, index) => {
        const track = chart.groups.findLast(group => group.startLevel <= level);
        const start = chart.entryStartTimes[index] / 1000;
        const end = start + chart.entryTotalTimes[index] / 1000;
        return {track: track.name, row: level - track.startLevel, name: provider.entryTitle(index), start, end};
    });
    panel.select(provider.createSelection(slices.findIndex(slice => slice.track.startsWith("title"))));
    return slices;
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    require(chromium, "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def view(browser, path):
    """Open a trace file in the Performance panel and select its title. Return the tracks that the panel draws.

    It fails if the panel reports an error, or has nested one slice in another.
    """
    with browser.new_page() as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))
        page.goto("devtools://devtools/bundled/devtools_app.html?panel=timeline")
        page.locator("input[type=file]").set_input_files(path)
        slices = page.wait_for_function(READ_CHART).json_value()
        page.locator(".timeline-details-view").get_by_text("Duration").first.wait_for()
    assert not errors
    assert not any(drawn["row"] for drawn in slices), "a slice is nested in another"
    tracks = defaultdict(list)
    for drawn in slices:
        name, _, _ = drawn["track"].rpartition(" (")  # the panel adds the thread's id
        tracks[name].append(Shown(drawn["name"], drawn["start"], drawn["end"]))
    return tracks


def assert_shows(tracks, result):
    """Assert that these tracks have all of a run's batches, steps and epochs, and its window."""
    for number, rank in enumerate(result.ranks):
        slices = tracks[f"rank {number}'s loop"]
        names = [shown.name for shown in slices]
        assert names.count("drain") == len(rank.skipped)
        assert names.count("wait for the loader") == len(rank.samples) - len(rank.skipped), "a batch is missing"
        if "emulated step" in names:
            stepped = [step for step in range(len(rank.samples)) if step not in rank.skipped]
            recorded = [rank.consumed_s[step] - rank.arrived_s[step] for step in stepped]
            drawn = [shown.end - shown.start for shown in slices if shown.name == "emulated step"]
            assert sum(drawn) == pytest.approx(sum(recorded), abs=len(recorded) * ROUNDING_S)
    epoch_ends = [shown.end for shown in tracks["phases"] if shown.name.startswith("epoch")]
    assert epoch_ends == pytest.approx(result.epoch_ends_s, abs=ROUNDING_S)
    [window] = tracks["window"]
    expected = (result.window.start_s, result.window.seconds)
    assert (window.start, window.end - window.start) == pytest.approx(expected, abs=ROUNDING_S)


@pytest.mark.slow
def test_chromium_shows_the_traces_of_a_real_study_as_its_tables_have_them(browser, tmp_path):
    common = {"dataset": "noise", "batch_size": 8, "consumer": "step:10ms"}
    experiments = {
        "drained": common | {"loader": "loaderkit", "workers": 1},
        "ranks": common | {"loader": "pytorch", "workers": 0, "ranks": 2, "epochs": 3},
    }
    space = Workspace(tmp_path).write(experiments)
    space.run("--until", "export_traces")
    names = {}
    for row in space.table("runs").itertuples():
        tracks = view(browser, space.results / row.trace)
        assert_shows(tracks, read_record(space.folder / row.record, RunResult).result)
        [title] = tracks["title"]
        assert title.name.endswith("[generated data, emulated accelerator]")
        [window] = tracks["window"]
        steps = [shown for shown in tracks["rank 0's loop"] if shown.name == "emulated step"]
        stepping_s = sum(step.end - step.start for step in steps if window.start < step.end <= window.end + ROUNDING_S)
        assert 1 - stepping_s / row.window_s == pytest.approx(row.stall_fraction, abs=1e-3)
        names[row.experiment] = {shown.name for shown in tracks["rank 0's loop"]}
    assert names == {
        "drained": {"wait for the loader", "emulated step", "drain"},
        "ranks": {"wait for the loader", "emulated step", "wait for other ranks"},
    }


@pytest.mark.slow
def test_chromium_shows_an_interleaved_run_of_an_earlier_release_and_a_broken_trace_is_noticed(browser, tmp_path):
    record = read_record(INTERLEAVED, RunResult)
    path = tmp_path / "trace.json.gz"
    trace.write_trace(path, record, row={})
    tracks = view(browser, path)
    assert_shows(tracks, record.result)
    assert len(tracks["turns (frozen time is left out)"]) == len(record.turns.own_s)

    events = read_events(path)
    wait = next(event for event in events if event["name"] == "wait for the loader")
    wait["dur"] += 10_000
    path.write_bytes(gzip.compress(json.dumps({"traceEvents": events}).encode()))
    with pytest.raises(AssertionError, match=r"nested|missing"):
        assert_shows(view(browser, path), record.result)
