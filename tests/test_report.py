"""Tables, claims and figures, from records made up for the test."""

import math
import random
from dataclasses import replace
from pathlib import Path

import pytest

from loaderbench.errors import UserError
from loaderbench.report.ceilings import STAGES, bottleneck, set_ceiling_and_bottleneck
from loaderbench.report.figures.ceilings import shortest_busy_step_ms
from loaderbench.report.metrics import run_metrics
from loaderbench.report.statistics import mean_interval, paper_estimate, ratio_interval
from loaderbench.results.records import read_record
from loaderbench.schema.records import RunResult, TimedWindow, Timeline
from loaderbench.schema.tables import CeilingRow
from loaderbench.timing.pace import stall_fraction
from madeup import cell as made_up_cell
from workspace import NOISE


def ceiling_of(cell, stage, rate, **more):
    where = {"dataset": cell.dataset, "transform": cell.transform, "hardware": cell.hardware, "cores": 2}
    rates = {"samples_per_s": rate, "ci_low": rate, "ci_high": rate, "errors": {"ceiling": (1e-4, 1)}}
    return CeilingRow(stage=stage, repeats=2, **where, **rates, **more)


def test_summary_has_the_right_numbers_places_and_ties(space, report):
    rates = {"pytorch": 1000, "torchdata": 1005, "hub": 500}
    space.write({"e": {"dataset": "noise", "loader": list(rates)}}, repeats=3)
    summary = report(lambda cell: rates[cell.loader]).set_index("loader")
    row = summary.loc["pytorch"]
    half_width = 4.3027 * -math.log(0.99) / math.sqrt(3)
    assert [row.samples_per_s, row.ci_low] == pytest.approx([1000, 1000 * math.exp(-half_width)], rel=1e-4)
    assert [row.stall_fraction, row.cpu_s_per_sample, row.first_batch_s] == pytest.approx(
        [0.75, 0.001, 0.984], rel=1e-3
    )
    assert (list(summary.place), list(summary.ties_with_best)) == ([1, 1, 3], [True, True, False])
    assert len(space.table("runs")) == 9
    assert "ties with the first" in (space.results / "ranking.txt").read_text()


def test_unlike_hardware_is_never_pooled(space, report):
    space.write({"e": {"dataset": "noise", "loader": "pytorch"}}, repeats=3)
    summary = report(lambda cell: 1000, lambda job: {"gpu": "Another" * (job.repeat == 3)})
    assert list(summary.repeats) == [2, 1]
    assert summary.warnings.str.contains("unlike hardware").all()


def test_users_names_stay_text(space, report):
    name = "=HYPERLINK($a_{$, 1)"
    space.write({"@e": {"dataset": name, "loader": "pytorch"}}, datasets={name: NOISE})
    [row] = report(lambda cell: 1000, figures=True).itertuples()
    assert (row.experiment, row.dataset) == ("'@e", f"'{name}")
    assert (space.results / "figures" / "speed.pdf").exists()


def test_a_study_where_nothing_ran_still_gets_its_tables(space, report):
    space.write({"e": {"dataset": "noise", "loader": ["pytorch", "ffcv"], "storage": "s3"}})
    assert list(report(lambda cell: None, figures=True).status) == ["failed", "unsupported"]
    assert list(space.table("support").status) == ["failed", "unsupported"]


@pytest.mark.slow
def test_quick_draws_every_kind_of_figure(space, report):
    report(lambda cell: 100 * len(cell.loader) + cell.workers, figures=True, study="quick", device="cpu")
    kinds = "speed speed_by_workers speed_by_batch_size ranks_gain filter_effect timeline model early_speed"
    kinds += " storage_time storage_effect support estimator conversion ceilings cost memory relative"
    expected = {f"{kind}.{suffix}" for kind in kinds.split() for suffix in ("png", "pdf")}
    assert {path.name for path in (space.results / "figures").iterdir()} == expected


@pytest.mark.parametrize(("ffcv", "remote", "verdict"), [(1.1, 0.9, "holds"), (0.3, 0.2, "doesn't hold")])
def test_claims_follow_the_results(space, report, ffcv, remote, verdict):
    def rate_of(cell):
        return 500 * (ffcv if cell.loader == "ffcv" else 1) * (remote if cell.storage == "wan" else 1)

    grid = {"dataset": "noise", "loader": ["pytorch", "ffcv", "deeplake"], "ranks": [1, 2], "epochs": 2}
    space.write({"e": grid | {"storage": ["local", "wan"]}}, repeats=3, device="auto")
    report(rate_of, device="cpu")
    untestable = "not testable on this hardware"
    assert list(space.table("claims").verdict) == [verdict, untestable, untestable, "holds", verdict]
    report(rate_of, cluster={"gpus_per_node": 2})
    assert list(space.table("claims").verdict[1:3]) == ["not tested by this study", verdict]


def test_intervals_cover_the_truth_95_times_in_100():
    generator = random.Random(0)
    samples = [[generator.lognormvariate(0, 0.05) for _ in range(3)] for _ in range(4000)]
    assert sum(low <= 1 <= high for _, low, high in map(mean_interval, samples)) / 4000 == pytest.approx(0.95, abs=0.01)
    assert sum(
        low <= 1 <= high for _, low, high in map(ratio_interval, samples[::2], samples[1::2])
    ) / 2000 == pytest.approx(0.96, abs=0.02)


def test_ratio_interval_is_welchs():
    from scipy.stats import ttest_ind

    first, second = [10, 12, 11.5], [5, 5.2, 4.1, 6]
    expected = ttest_ind(*([math.log(x) for x in each] for each in (first, second)), equal_var=False)
    assert ratio_interval(first, second)[1:] == pytest.approx(list(map(math.exp, expected.confidence_interval())), 1e-3)


def test_the_papers_estimator_explodes_on_bursts():
    assert paper_estimate([1, 1.01, 2, 2.01], [10] * 4) == pytest.approx((1000 + 10 / 0.99 + 1000) / 3)


def test_a_record_from_a_later_release_is_refused(tmp_path):
    (tmp_path / "record.json").write_text('{"format_version": 2}')
    with pytest.raises(UserError, match="format version 2"):
        read_record(tmp_path / "record.json", RunResult)


def test_a_record_of_the_first_release_still_opens():
    record = read_record(Path(__file__).with_name("released") / "run-format-1.json", RunResult)
    metrics, window = run_metrics(record), record.result.window
    assert metrics.samples_per_s == window.samples / window.seconds
    assert metrics.peak_memory_mb == max(size for _, size in record.memory_mb)
    assert math.isnan(metrics.disk_read_mb)


def test_a_cell_is_a_share_of_its_stages_in_series_or_of_a_slower_disk(space, report):
    grid = {"dataset": "noise", "loader": "pytorch", "cache": ["warm", "cold"], "recipe": ["default", "tuned"]}
    space.write({"e": grid}, ceilings=True, repeats=3)
    summary = report(lambda cell: 1000, figures=True, render=False).query("recipe == 'tuned'")
    assert list(summary.ceiling_stage) == ["in series", "read cold"]
    assert list(summary.share_of_ceiling) == pytest.approx([1 / 90 + 1 / 4 + 1 / 20 + 1 / 50, 0.5], rel=1e-4)
    assert list(summary.page_cache) == ["in memory", "cold"]
    assert {"recipes.png", "cache_effect.png"} < {path.name for path in (space.results / "figures").iterdir()}


@pytest.mark.parametrize(
    ("cell", "ceiling"),
    [
        ({}, 100),
        ({"own_operators": True, "library": "ffcv"}, 100),  # whose operators were timed
        ({"own_operators": True, "library": "dali"}, 200),
        ({"own_operators": True, "library": "dali", "device": "cuda"}, 250),
        ({"bandwidth_mb_s": 0.05}, 50),
        ({"gpu_decodes": True, "recipe": "nvjpeg", "ranks": 2}, 600),
        ({"ranks": 3, "nodes": 3}, 300),
        ({"gpu_decodes": True}, math.nan),
    ],
)
def test_a_ceiling_has_only_the_stages_that_were_timed_as_the_loader_does_them(cell, ceiling):
    rates = {"read": 1000, "decode": 1000 / 3, "transform": 200, "collate": 1000, "in series": 100, "nvJPEG": 300}
    row = made_up_cell("any", "tuned", 40, stall=0, sample_bytes=1000)
    row = replace(row, **cell)
    set_ceiling_and_bottleneck(
        row, [ceiling_of(row, stage, rate, operators_of="ffcv") for stage, rate in rates.items()]
    )
    assert row.share_of_ceiling == pytest.approx(40 / ceiling, nan_ok=True)


@pytest.mark.parametrize("turns", [True, False])
def test_drift_is_out_of_a_share_if_its_ceiling_took_turns_and_else_in_its_interval(space, report, turns):
    space.write({"e": {"dataset": "noise", "loader": ["pytorch", "webdataset"]}}, ceilings=True, repeats=3)
    timed = [job for job in space.plan().jobs.values() if job.timed]
    drift = {job.id: (0.7, 1, 1.2)[job.repeat - 1] * (1.3 if job.stage == "ceiling" else 1) for job in timed}
    summary = report(lambda cell: 1000 if cell.loader == "pytorch" else 2000, turns=turns, drift=drift)
    cell, true = summary.iloc[1], 2 * (1 / 90 + 1 / 4 + 1 / 20 + 1 / 50)
    assert cell.share_of_ceiling == pytest.approx(true if turns else true / 1.3, rel=1e-3)
    assert cell.share_low < true < cell.share_high
    assert (cell.share_high / cell.share_low < 1.1) == turns
    assert space.table("ceilings").set_index("stage").timing["in series"] == ("in turns" if turns else "apart")


def test_a_ceiling_takes_turns_with_the_reference_of_the_cells_that_can_come_nearest(space):
    grid = {
        "dataset": "noise",
        "loader": ["pytorch", "webdataset"],
        "consumer": ["step:1ms", "none"],
        "workers": [0, 2],
    }
    plan = space.write({"e": grid}, ceilings=True).plan()
    beside = plan.jobs[plan.jobs[plan.ceilings[0].jobs[0]].beside].cell
    assert (beside.loader, beside.consumer, beside.workers) == ("pytorch", "none", 2)


def test_a_share_is_never_sharper_than_its_ceiling():
    cell = made_up_cell("any", "tuned", 100, stall=0, errors={"own": (2e-4, 30)})
    set_ceiling_and_bottleneck(cell, [ceiling_of(cell, stage, 100) for stage in STAGES])
    assert cell.share_high == pytest.approx(math.exp(12.706 * 0.01), rel=1e-4)


@pytest.mark.parametrize(("repeats", "too_fast"), [(3, 5000), (1, 9000)])
def test_a_loader_above_its_ceiling_is_doubted(space, report, repeats, too_fast):
    space.write({"e": {"dataset": "noise", "loader": ["pytorch", "webdataset"]}}, ceilings=True, repeats=repeats)
    summary = report(lambda cell: 2000 if cell.loader == "pytorch" else too_fast)
    assert ["above_ceiling" in str(codes) for codes in summary.codes] == [False, True]


@pytest.mark.parametrize(("on_device", "cached", "stall"), [(True, 1000, 0.2), (True, 1600, 0.5), (None, 1000, 0.2)])
def test_a_gpu_waits_between_its_steps_and_may_also_be_slowed_in_them(on_device, cached, stall):
    """Steps of 80 ms every 100 ms. A cached batch that is no faster must not hide what the events show."""
    steps = Timeline([0.1 * step for step in range(20)], [0.1 * step + 0.08 for step in range(20)], [80] * 20)
    window = TimedWindow(seconds=1, first_step=5, steps=10, samples=800, cpu_s=1, steady=True, whole_epochs=0)
    result = RunResult(init_s=0, total_s=2, epoch_ends_s=[], window=window, ranks=[steps], on_device_clock=on_device)
    assert stall_fraction(replace(result, cached_samples_per_s=cached), None) == pytest.approx(stall)
    assert stall_fraction(replace(result, cached_samples_per_s=800), None) == pytest.approx(0.2 if on_device else 0)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ({"stall_fraction": 0.05}, "consumer"),
        ({"page_cache": "in memory"}, "CPU"),
        ({}, "storage"),
        ({"cpu_s_per_sample": 0.0019}, "CPU"),
        ({"cpu_s_per_sample": 0.0019, "workers": 8}, "CPU"),  # there are only two cores to be busy
        ({"workers": 0}, "CPU"),  # half a core, and it loads half of the time
    ],
)
def test_the_bottleneck(cell, expected):
    usual = made_up_cell("any", "tuned", 1000, workers=2, page_cache="cold", usable_cores=2, cpu_s_per_sample=0.0005)
    assert bottleneck(replace(usual, **cell)) == expected


@pytest.mark.parametrize(("needs_ms", "fed_from"), [(30, 27), (100, math.inf), (5, 0)])
def test_where_a_loader_stops_feeding_the_accelerator(needs_ms, fed_from):
    line = [made_up_cell("any", "tuned", 1, step_ms=step, stall=max(1 - step / needs_ms, 0)) for step in (10, 20, 80)]
    assert shortest_busy_step_ms(line) == pytest.approx(fed_from)


def test_a_wait_in_every_step_stops_feeding_it_sooner():
    line = [made_up_cell("any", "tuned", 1, step_ms=step, stall=17 / (step + 17)) for step in (10, 70, 200)]
    assert shortest_busy_step_ms(line) == pytest.approx(153)


@pytest.mark.parametrize("other_cores", [0.05, 0.5])
def test_a_busy_machine_is_warned_of(space, report, other_cores):
    def change(result):
        result.window.other_cpu_s = other_cores * result.window.seconds

    space.write({"e": {"dataset": "noise", "loader": "pytorch"}})
    [row] = report(lambda cell: 500, change=change).itertuples()
    assert row.other_cores_busy == pytest.approx(other_cores)
    assert ("kept the machine busy" in (space.results / "ranking.txt").read_text()) == (other_cores > 0.2)


def test_gpu_costs_come_from_the_window(space, report):
    def change(result):  # 300 W throughout, and idle until the window opens
        opens = result.window.start_s
        result.ranks[0].gpu = [[at / 4, 0.8 * (at / 4 >= opens), 100 + at, 75 * at] for at in range(40)]

    space.write({"e": {"dataset": "noise", "loader": "pytorch"}})
    [row] = report(lambda cell: 500 / 0.99, change=change).itertuples()
    assert [row.gpu_utilisation, row.gpu_memory_mb, row.gpu_joules_per_sample] == pytest.approx([0.8, 139, 0.6])


@pytest.mark.parametrize(("error", "met"), [(1.005, True), (1.02, False)])
def test_calibration_can_fail(space, report, error, met):
    def rate_of(cell):
        return (
            (2000 if cell.loader == "computing faster" else 1000)
            * error
            * (1.5 if cell.loader == "pytorch again" and not met else 1)
        )

    report(rate_of, study="calibrate", device="cpu")
    checks = space.table("calibration").groupby("check").met.all()
    assert checks["error against the true rate, in the worst repeat"] == checks["one loader entered twice"] == met
    assert list(checks[["short window ÷ long run", "the harness's cost per batch"]]) == [True, False]
