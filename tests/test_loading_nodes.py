"""Cells with loading nodes, as far as no SLURM is needed: the plan, the job's request, its agents and the report."""

import io
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import madeup
from loaderbench.errors import UserError
from loaderbench.results.saved_csv import read_saved_cells
from loaderbench.runner import loading_nodes
from loaderbench.runner.loading_messages import Orders, Usage
from loaderbench.runner.loading_usage import Reading, add_usage
from loaderbench.runner.submitting import sbatch_command
from loaderbench.schema.parts import Hardware
from loaderbench.schema.records import LoadingNode, Node, Record, Watching

SITE = {"gpus_per_node": 0}
LOCAL = {"dataset": "noise", "loader": "ray"}
GRID = LOCAL | {"loading_nodes": 1}
TOKEN = "f00d" * 16


@pytest.mark.parametrize(
    ("more", "settings", "reason"),
    [
        ({}, {"cluster": None}, "needs a SLURM cluster"),
        ({"loader": "pytorch"}, {}, "loads only on the ranks' own node"),
        ({"workers": 0}, {}, "at least 1 worker"),
        ({"cache": "cold"}, {}, "page cache of loading nodes"),
        ({"storage": "s3"}, {}, "embedded S3 server"),
        ({"nodes": 2, "ranks": 2}, {}, "`nodes` must be 1"),
        ({}, {"stage_dir": "$TMPDIR"}, "`stage_dir`"),
    ],
)
def test_what_would_give_a_wrong_rate_is_unsupported(space, more, settings, reason):
    row = space.write({"e": GRID | more}).plan(**{"cluster": SITE} | settings).rows[0]
    assert reason in row.unsupported.message


def test_only_records_with_loading_nodes_depend_on_them(space):
    def audits(experiment, **site):
        plan = space.write({"e": experiment}).plan(cluster=SITE | site)
        return [Path(plan.jobs[row.audit].output).name for row in plan.rows]

    local, one, two = audits(LOCAL | {"loading_nodes": [0, 1, 2]})
    assert [local] == audits(LOCAL) == audits(LOCAL, cpu_partition="other")
    assert local.startswith("default-") and one.startswith("1-loading-node-") and two.startswith("2-loading-nodes-")
    assert audits(GRID, cpu_partition="other") != [one]


@pytest.mark.parametrize(("source", "message"), [(None, "starter.py"), ("", "defines no function `start`")])
def test_an_adapters_file_for_nodes_is_checked_beforehand(space, source, message):
    (space.folder / "mine.py").write_text('ABOUT = {"format": "files", "loading_nodes": "starter.py"}\nread = print\n')
    if source is not None:
        (space.folder / "starter.py").write_text(source)
    space.write({"e": GRID | {"loader": "mine"}}, loaders={"mine": {"adapter": "mine.py"}})
    with pytest.raises(UserError, match=message):
        space.plan(cluster=SITE)


def test_the_loading_nodes_are_asked_for_without_gpus_from_the_cpu_partition(space):
    site = {"partition": "gpu", "cpu_partition": "cpu", "constraint": "a100", "cpus_per_node": 8, "account": "lab"}
    space.write({"e": LOCAL | {"loading_nodes": 3, "ranks": 2, "workers": 10}}, device="auto")
    plan = space.plan(cluster=site)
    command = sbatch_command(plan.jobs[plan.rows[0].runs[0]], plan.cluster, attempt=1)
    of_ranks = command[: command.index(":")]
    of_loading = command[command.index(":") :]
    assert {"--partition=gpu", "--constraint=a100", "--nodes=1", "--cpus-per-task=6", "--account=lab"} <= set(of_ranks)
    assert {"--partition=cpu", "--nodes=3", "--cpus-per-task=21", "--exclusive", "--account=lab"} <= set(of_loading)
    assert any("gpu" in option for option in of_ranks if not option.startswith(("--partition", "--output")))
    assert not any(option.startswith(("--gpus", "--gres", "--constraint")) for option in of_loading)


AGENT = """
import json, sys, time
token = json.loads(sys.stdin.readline())["token"]
def send(**report): print("\\x1e" + json.dumps({"node": "n1"} | report), flush=True)
print("it says", token)
print("\\x1e{a line that was broken up")
send(state="alive", usage={"cpu_s": 0, "disk_bytes": 0, "memory_mb": 900})
"""


@pytest.mark.parametrize(
    ("ending", "study", "fault"),
    [
        ("", {}, "no word from loading node n1"),
        ("sys.stdin.read()", {}, "no word from loading node n1"),
        ("send(state='failed', failure='bad ' + token)", {}, r"on loading node n1: bad \*\*\*$"),
        ("sys.stdin.read()", {"memory_limit_mb": 800}, "out of memory: loading node n1"),
    ],
)
def test_an_agents_end_is_noticed_and_its_token_is_hidden(space, monkeypatch, ending, study, fault):
    if "no word" in fault:
        monkeypatch.setattr(loading_nodes, "SILENT_S", 0.2)
    plan = space.write({"e": GRID}, **study).plan(cluster=SITE)
    log = io.StringIO()
    orders = Orders(job={}, token=TOKEN, peer="", head=None)
    command = [sys.executable, "-c", AGENT + ending]
    agents = loading_nodes.Agents(command, ["n1"], "loading node", orders, plan.jobs[plan.rows[0].audit], log)
    with pytest.raises(UserError, match=fault):
        agents.wait_until_ready()
    agents.stop()
    assert log.getvalue().startswith("it says ***\n")


@given(st.lists(st.floats(0.01, 5), max_size=20), st.floats(0, 64), st.floats(0, 10), st.floats(0.1, 10))
def test_a_node_adds_the_cpu_time_that_it_used_within_the_window(gaps, cores, start_s, seconds):
    def readings(busy_cores):
        times = [90, *(100 + sum(gaps[:count]) for count in range(len(gaps))), 300]
        return [Reading(time, Usage(busy_cores * time, disk_bytes=0, memory_mb=50)) for time in times]

    window = {"start_s": start_s, "seconds": seconds, "cpu_s": 1, "disk_bytes": 0}
    result = {"window": window, "clock_start": 100, "total_s": 30, "disk_bytes": 0, "last_memory_mb": None}
    record = Record(provenance=madeup.MACHINE, result=result, memory_mb=[(1, 300)])
    record.watching = Watching(clock_start=99, core_share=0)
    record.loading_nodes = [LoadingNode("n1", madeup.MACHINE.hardware, boot="b")]
    add_usage(record, of_head=readings(0.5), of_loading_nodes={"n1": readings(cores)})
    assert record.loading_nodes[0].window_cpu_s == pytest.approx(cores * seconds, abs=1e-6)
    assert window["cpu_s"] == pytest.approx(1 + (cores + 0.5) * seconds)
    assert record.memory_mb == [(1, 400)]


@pytest.fixture
def loading_report(space, report, monkeypatch):
    """Return a function that reports on made-up runs, whose loading nodes it is told of."""

    def run(rate_of, boot="other", cores_of=lambda job: 64, busy_share=0.9, **settings):
        usual_record = madeup.run_record

        def run_record(job, rate, hardware):
            record = usual_record(job, rate, hardware)
            if job.cell.loading_nodes:
                window = record.result.window
                cpu_s = busy_share * job.cell.workers * window.seconds
                window.cpu_s = 1.25 * cpu_s
                record.nodes = [Node("gpu1", record.provenance.hardware, boot="first")]
                record.loading_nodes = [LoadingNode("cpu1", Hardware("Wide CPU", cores_of(job), 99, ""), boot, cpu_s)]
            return record

        monkeypatch.setattr(madeup, "run_record", run_record)
        return report(rate_of, cluster=SITE, **settings)

    return run


def test_the_gain_is_over_the_fastest_local_cell_and_no_ceiling_applies(space, loading_report):
    experiments = {"here": LOCAL | {"loader": ["ray", "pytorch"]}, "there": GRID | {"workers": 8}}
    space.write(experiments, turns=False, repeats=2, ceilings=True)
    rates = {("ray", 0): 1000, ("pytorch", 0): 2000, ("ray", 1): 9000}
    summary = loading_report(lambda cell: rates[cell.loader, cell.loading_nodes], figures=True, render=False)
    local = summary.query("loading_nodes == 0")
    [cell] = summary.query("loading_nodes == 1").itertuples()
    assert cell.loading_gain_low < cell.loading_gain == pytest.approx(4.5)
    assert cell.loading_gain_over == "pytorch, 2 workers, batch 64"
    assert (cell.loading_cpu_share, cell.bottleneck) == (pytest.approx(0.8), "CPU")
    assert list(summary.share_of_ceiling.isna()) == [False, False, True]
    assert list(local.verdict) == ["slower", "best"] and local.loading_gain.isna().all()
    assert not summary.synthetic.str.contains("emulated nodes").any()
    for name in ("ranking.txt", "report.html"):
        text = (space.results / name).read_text()
        assert "the fastest without loading nodes (pytorch" in text and "loading on Wide CPU, 64 cores" in text
    assert (space.results / "figures" / "loading_gain.png").exists()
    [saved] = [saved for saved in read_saved_cells(space.results).values() if saved.workers == 8]
    assert "Wide CPU" in saved.hardware and len(saved.rates) == 2


def test_idle_workers_are_not_called_cpu_bound_and_one_machine_is_called_emulated(space, loading_report):
    space.write({"e": LOCAL | {"loading_nodes": [0, 1]}}, turns=False)
    summary = loading_report(lambda cell: 1000, boot="first", busy_share=0.3)
    assert list(summary.bottleneck) == ["CPU", "delivery"]
    for table in (summary, space.table("runs")):
        assert table.synthetic.str.contains("emulated nodes").all()


def test_cells_on_unlike_loading_nodes_are_not_ranked_together(space, loading_report):
    space.write({"e": GRID | {"workers": [2, 4, 8]}}, turns=False, repeats=2)
    cores = {2: (16, 16), 4: (64, 64), 8: (16, 64)}
    summary = loading_report(
        lambda cell: 1000 * cell.workers, cores_of=lambda job: cores[job.cell.workers][job.repeat - 1]
    )
    assert list(summary.verdict) == ["best"] * 3
    assert ["unlike_loading_nodes" in str(codes) for codes in summary.codes] == [False, False, True]
