"""Tables, claims and figures, from records made up for the test."""

import math
import random
from pathlib import Path

import pytest

from loaderbench.errors import UserError
from loaderbench.records import PLAN_VARIABLE, read_record, write_record
from loaderbench.report.statistics import is_tie, mean_interval, paper_estimate, ratio_interval
from loaderbench.stages import aggregate, plot
from workspace import NOISE

HARDWARE = {"cpu": "Made-up CPU", "cores": 2, "memory_gb": 8, "gpu": ""}


def audit_record(job):
    counts = {"expected": 96, "delivered": 96, "missing": 0, "duplicates": 0, "pixel_error": 0, "shuffle_score": 1}
    dataset = {"dataset": {"count": 96, "classes": ["0"], "total_bytes": 1000}, "headline": "96 images"}
    conversion = {"result": {"seconds": 1, "bytes": 2000}, "provenance": {"hardware": HARDWARE}}
    found = {"notes": [], "filter_method": "query" if job["cell"]["filter"] else ""}
    return {"result": {"status": "ok", "reason": "", **counts, **found, "dataset": dataset, "conversion": conversion}}


def run_record(job, rate, hardware):
    """Twenty batches at a steady rate, after one second to build and one to wait."""
    gap = 64 / rate
    stamps = [2 + gap * step for step in range(20)]
    window = {"seconds": 15 * gap, "first_step": 5, "steps": 15, "samples": 15 * 64, "cpu_s": 0.96}
    result = {
        "status": "ok",
        "init_s": 1,
        "total_s": 21 * gap + 2,
        "epoch_ends_s": [stamps[9], stamps[19]],
        "window": window | {"steady": True, "whole_epochs": 0},
        "filter_setup_s": 0.01 if job["cell"]["filter"] else None,
        "ranks": [{"arrived_s": [stamp - gap / 4 for stamp in stamps], "consumed_s": stamps, "samples": [64] * 20}],
    }
    provenance = {"hardware": hardware, "host": "h", "usable_cores": 2, "started": "", "revision": "r"}
    rest = {"storage": {"file_system": "ext4"}, "memory_mb": [[1, 300]], "packages": {}, "bound": job["bound"]}
    return {"result": result, "provenance": provenance, **rest}


@pytest.fixture
def report(space, monkeypatch):
    def make(rate_of, hardware_of=lambda job: HARDWARE, figures=False, **settings):
        plan = space.plan(**settings)
        for job in plan["jobs"].values():
            if job["stage"] == "audit":
                write_record(Path(job["output"]), audit_record(job))
            elif job["stage"] == "measure" and (rate := rate_of(job["cell"])):
                noisy = rate * (0.99, 1, 1 / 0.99)[job["repeat"] - 1]
                write_record(Path(job["output"]), run_record(job, noisy, hardware_of(job)))
        write_record(space.folder / "plan.json", plan)
        monkeypatch.setenv(PLAN_VARIABLE, str(space.folder / "plan.json"))
        space.results = Path(plan["folder"])
        aggregate.run(plan["jobs"][plan["aggregate"]])
        if figures:
            plot.run(plan["jobs"][plan["plot"]])
        return space.table()

    return make


def test_summary_has_the_right_numbers_places_and_ties(space, report):
    rates = {"pytorch": 1000, "torchdata": 1005, "hub": 500}
    space.write({"e": {"dataset": "noise", "loader": list(rates)}}, repeats=3)
    summary = report(lambda cell: rates[cell["loader"]]).set_index("loader")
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
    summary = report(lambda cell: 1000, lambda job: HARDWARE | {"gpu": "Another" * (job["repeat"] == 3)})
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


def test_quick_draws_every_kind_of_figure(space, report):
    report(lambda cell: 100 * len(cell["loader"]) + cell["workers"], figures=True, study="quick", device="cpu")
    kinds = "speed speed_by_workers speed_by_batch_size ranks_gain filter_effect timeline model early_speed"
    kinds += " storage_time storage_effect support estimator conversion"
    expected = {f"{kind}.{suffix}" for kind in kinds.split() for suffix in ("png", "pdf")}
    assert {path.name for path in (space.results / "figures").iterdir()} == expected


@pytest.mark.parametrize(("ffcv", "remote", "verdict"), [(1.1, 0.9, "holds"), (0.3, 0.2, "doesn't hold")])
def test_claims_follow_the_results(space, report, ffcv, remote, verdict):
    def rate_of(cell):
        return 500 * (ffcv if cell["loader"] == "ffcv" else 1) * (remote if cell["storage"] == "wan" else 1)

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
    assert sum(map(is_tie, samples[::2], samples[1::2])) / 2000 == pytest.approx(0.96, abs=0.02)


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
        read_record(tmp_path / "record.json")
