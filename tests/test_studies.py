"""Whole studies, from nothing to their figures."""

import json
import math
import re
from datetime import datetime

import pytest

import standins
from workspace import NOISE, Workspace

pytestmark = pytest.mark.slow

DESIGN_COLUMNS = """experiment dataset loader recipe consumer batch_size workers ranks filter storage cache status
reason repeats samples_per_s ci_low ci_high paper_samples_per_s init_s first_batch_s total_s expected delivered missing
duplicates pixel_error shuffle_score stall_fraction cpu_s_per_sample peak_memory_mb"""


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("timed"))
    common = {"dataset": "noise", "batch_size": 8, "workers": 1}
    experiments = {
        "all": common | {"loader": ["pytorch", "ffcv"]},
        "step": common | {"loader": "pytorch", "consumer": "step:20ms", "repeats": 2},
        # Stopping with FFCV's queue full of the epoch's last batches.
        "cut short": common | {"loader": "ffcv", "consumer": "step:20ms", "batches": 10},
        "two ranks": common | {"loader": "pytorch", "ranks": 2},
        "batch of one": common | {"loader": "pytorch", "consumer": "resnet18", "batches": 14},
    }
    space.output = space.write(experiments, datasets={"noise": NOISE | {"samples": 97}}).run()
    return space


def test_every_cell_is_timed(timed):
    summary = timed.table()
    assert set(summary) >= set(DESIGN_COLUMNS.split())
    assert list(summary.status) == ["ok"] * 6
    assert (summary[["samples_per_s", "first_batch_s", "cpu_s_per_sample", "peak_memory_mb"]] > 0).all(axis=None)
    assert summary.synthetic.str.contains("generated data").all()
    assert re.search(r"ffcv +[\d,]+ .*Cells: 6 ok\s+Results: results/mine", timed.output, re.DOTALL)


def test_a_rate_is_what_its_timestamps_say(timed):
    for run in timed.table("runs").itertuples():
        result = json.loads((timed.folder / run.record).read_text())["result"]
        window = result["window"]
        stamps = result["ranks"][0]["consumed_s"]
        start = window["start_s"]
        end = start + window["seconds"]
        steps = [step for step, at in enumerate(stamps) if start < at <= end]
        delivered = sum(rank["samples"][step] for rank in result["ranks"] for step in steps)
        assert run.samples_per_s == pytest.approx(delivered / window["seconds"], rel=1e-4)


def test_an_emulated_accelerator_sets_a_ceiling_and_is_labelled(timed):
    cells = timed.table().query("experiment == 'step'")
    assert (cells.samples_per_s < 1.05 * 8 / 0.020).all()
    assert ((cells.ci_low < cells.samples_per_s) & (cells.samples_per_s < cells.ci_high)).all()
    assert cells.synthetic.str.contains("emulated accelerator").all()


def test_a_loader_in_another_env_takes_turns_with_its_reference(timed):
    cells = timed.table().query("experiment == 'all'").set_index("loader")
    runs = timed.table("runs").query("experiment == 'all'").set_index("loader")
    assert (list(cells.reference), cells.relative["pytorch"]) == (["pytorch"] * 2, 1)
    assert list(cells.relative) == pytest.approx(list(cells.samples_per_s / cells.samples_per_s["pytorch"]), rel=1e-4)
    assert (runs.timing["ffcv"], cells.api["ffcv"]) == ("in turns", "ffcv.loader.Loader")
    turns = json.loads((timed.folder / runs.record["ffcv"]).read_text())["turns"]
    assert len(turns["own_s"]) == len(turns["reference_s"]) >= 6


@pytest.mark.release
def test_precision_measures_on_only_where_it_is_not_reached(space):
    grid = {"dataset": "noise", "loader": ["pytorch", "twin"], "batch_size": 8, "workers": 0}
    for precision, repeats in (("50%", 2), ("0.5%", 4)):
        space.write({"e": grid}, loaders={"twin": {"adapter": "pytorch"}}, repeats=2, seconds=2, precision=precision)
        space.run(config=["only=loader=twin"])
        twin = space.table().set_index("loader").loc["twin"]
        assert (twin.repeats, "imprecise" in twin.codes) == (repeats, repeats == 4)


def test_waiting_for_another_rank_is_a_stall(timed):
    [cell] = timed.table().query("ranks == 2").itertuples()
    assert cell.stall_fraction > 0.9  # there is no consumer to be busy


def test_runs_are_alone_on_the_machine_and_in_the_planned_order(timed):
    priorities = {job.output: job.priority for job in timed.plan().jobs.values() if job.timed}
    spans = []
    for path in timed.folder.glob("results/records/**/*.json"):
        record = json.loads(path.read_text())
        started = datetime.fromisoformat(record["provenance"]["started"]).timestamp()
        spans.append((started, path.stat().st_mtime, priorities.get(str(path), math.inf)))
    spans.sort()
    order = [priority for *_, priority in spans]
    assert order == sorted(order, reverse=True)
    assert order[-1] == 1
    assert all(
        start > max(end for _, end, _ in spans[:at]) for at, (start, _, rank) in enumerate(spans) if rank < math.inf
    )


@pytest.mark.release
def test_a_removed_value_leaves_the_tables(timed):
    narrowed = timed.with_study("fewer")
    for loaders in (["pytorch", "ffcv"], ["pytorch"], ["pytorch", "ffcv"]):
        narrowed.study.write_text(
            json.dumps({"extends": "mine.yaml", "only": {"loader": loaders, "experiment": "all"}})
        )
        assert "run 1 of" not in narrowed.run()
        assert sorted(narrowed.table().loader) == sorted(loaders)


def test_paper_states_its_cost_in_a_dry_run(space):
    output = space.run("--dry-run", config=["study=paper", "device=cpu"])
    assert re.search(r"704 cells, 2,106 timed runs .* To download: 19\.7 GB\. Disk needed .* about \d+\.\d GB", output)
    assert re.search(r"measure_run +2106", output)
    assert not (space.folder / "resources").exists()


@pytest.mark.release
def test_paper_runs_on_standins(space):
    study = standins.paper_on_standins(space.folder, loader="webdataset", workers=0, batch_size=[64, 1])
    space.study.write_text(json.dumps(study | {"device": "cpu"}))
    space.run()
    summary = space.table()
    assert list(summary.status) == ["ok"] * 16
    assert summary.experiment.nunique() == 8
    wan = summary.set_index("storage").loc["wan"]
    assert wan.latency_ms > 30
    assert wan.bandwidth_mb_s < 1.2 * 25
    figures = {path.stem for path in (space.results / "figures").glob("*.png")}
    assert figures >= {"speed", "ranks_gain", "filter_effect", "timeline", "model", "storage_time", "support"}
