"""Ray with a loading node, on a real SLURM whose two nodes can reach only each other."""

import json
import os
import re
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from cluster import NODES
from slurm_studies import SITE, on_cluster, submitted
from workspace import PROBES, for_release, wait_for

pytestmark = pytest.mark.slow

SAMPLES = 256
GRID = {"dataset": "noise", "loader": "ray", "recipe": "tuned", "workers": 1, "batch_size": 16}
LOCATED = GRID | {"transform": "located.py:transform", "loading_nodes": 1}


def prepare(space, cluster, experiments, **study):
    """Write the study and make its envs. Return Snakemake's arguments and the study's plan."""
    shutil.copy(PROBES / "located.py", space.folder)
    datasets = {"noise": {"kind": "random", "samples": SAMPLES, "size": 32}}
    space.with_study("envs").write({"e": GRID}, datasets=datasets).pythons()  # the login node has no network
    space.write(experiments, datasets=datasets, **study)
    arguments = [*on_cluster(space, cluster, gpus_per_node=0), "--retries=0"]
    cluster.wait_until_idle()
    return arguments, space.plan(cluster=SITE | {"gpus_per_node": 0})


def take_calls(space):
    """Return how often the transform has run on each machine, and start counting afresh."""
    calls = {}
    for path in space.folder.glob("calls-on-*"):
        calls[path.name.removeprefix("calls-on-")] = path.stat().st_size
        path.unlink()
    return calls


def start_and_hold(space, *arguments):
    """Start Snakemake, and wait until a worker is held in the transform. Return the process and that worker's node."""
    (space.folder / "switch").touch()
    process = space.start(*arguments, cores=None)
    wait_for(lambda: any(space.folder.glob("waiting-on-*")) or process.poll() is not None, 600)
    assert process.poll() is None, process.communicate()[0]
    [waiting] = space.folder.glob("waiting-on-*")
    return process, waiting.name.removeprefix("waiting-on-")


def test_a_loading_node_does_the_work_and_its_death_costs_one_run(space, cluster):
    arguments, plan = prepare(space, cluster, {"e": LOCATED}, repeats=2)
    runs = [plan.jobs[name] for name in plan.rows[0].runs]
    space.run("audits", *arguments, cores=None)

    process, victim = start_and_hold(space, *arguments)
    cluster.pull_the_plug(victim)
    (space.folder / "switch").unlink()
    wait_for(lambda: any(run.failure_path.exists() for run in runs))
    cluster.boot(victim)
    output = process.communicate(timeout=900)[0]
    assert process.returncode != 0, output
    assert f"no word from loading node {victim}" in output
    [lost] = [run for run in runs if not Path(run.output).exists()]
    [kept] = [run for run in runs if run is not lost]
    by_repeat = space.table("runs").set_index("repeat")
    assert (by_repeat.status[lost.repeat], by_repeat.status[kept.repeat]) == ("failed", "ok")
    assert f"loading node {victim}" in by_repeat.reason[lost.repeat]
    assert by_repeat.samples_per_s.isna()[lost.repeat] and space.table().samples_per_s.isna().all()

    kept_record = Path(kept.output).read_bytes()
    take_calls(space)
    space.tabulate(*arguments, cores=None)
    assert Path(kept.output).read_bytes() == kept_record
    jobs = submitted(space, cluster)
    assert (len(jobs["audit_cell"]), len(jobs["measure_run"])) == (2, 6)  # each job is listed as its two components
    of_ranks, of_loading = sorted(jobs["audit_cell"], key=lambda job: job["HetJobOffset"])
    assert (of_ranks["Partition"], of_ranks["Features"]) == ("big", "fast")
    assert (of_loading["Partition"], of_loading["Features"]) == ("small", "(null)")

    record = json.loads(Path(lost.output).read_text())
    [ranks_node], [loading_node] = record["nodes"], record["loading_nodes"]
    assert {ranks_node["name"], loading_node["name"]} == set(NODES)
    calls = take_calls(space)
    assert calls[loading_node["name"]] >= sum(record["result"]["ranks"][0]["samples"]) >= SAMPLES
    assert calls.get(ranks_node["name"], 0) < GRID["batch_size"]
    [cell] = space.table().itertuples()
    assert (cell.status, cell.repeats, cell.delivered, cell.missing) == ("ok", 2, SAMPLES, 0)
    assert "emulated nodes" in cell.synthetic
    assert 0.1 < cell.loading_cpu_share < 1
    assert not any(cluster.jobs_processes(node) for node in NODES)
    assert cluster.left_in_scratch() == []


def raylet_on(cluster, node):
    [raylet] = [process for process in cluster.jobs_processes(node) if process.name() == "raylet"]
    return raylet


def job_id_of(cluster):
    return cluster.ask("squeue", "--noheader", "--format=%i").partition("+")[0].strip()


def kill_the_job(cluster, snakemake, node):
    cluster.ask("scancel", "--signal=KILL", job_id_of(cluster))
    return "SLURM job"


def interrupt_snakemake(cluster, snakemake, node):
    os.killpg(snakemake.pid, signal.SIGINT)


def kill_the_jobs_own_process(cluster, snakemake, node):
    [ranks_node] = set(NODES) - {node}
    for process in cluster.jobs_processes(ranks_node):
        with suppress(psutil.NoSuchProcess):  # the first kill ends others
            if process.name() != "srun" and "loaderbench.runner.job" in process.cmdline():
                process.kill()
    return "SLURM job"


def kill_ray_there(cluster, snakemake, node):
    raylet_on(cluster, node).kill()
    return f"on loading node {node}: one of Ray's own processes has died"


def take_the_node_down(cluster, snakemake, node):
    cluster.ask("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")
    cluster.ask("scontrol", "update", f"NodeName={node}", "State=RESUME")
    return f"loading node {node}"


@pytest.mark.parametrize(
    "strike",
    [
        kill_the_job,
        *map(for_release, [interrupt_snakemake, kill_the_jobs_own_process, kill_ray_there, take_the_node_down]),
    ],
)
def test_the_token_stays_secret_and_no_process_outlives_the_job(space, cluster, strike):
    arguments, plan = prepare(space, cluster, {"e": LOCATED})
    audit = plan.jobs[plan.rows[0].audit]
    process, loading_node = start_and_hold(space, "audits", *arguments)

    settings = [raylet_on(cluster, node).environ() for node in NODES]
    [token] = {variables["RAY_AUTH_TOKEN"] for variables in settings}
    assert {(variables["RAY_AUTH_MODE"], variables["RAY_USAGE_STATS_ENABLED"]) for variables in settings} == {
        ("token", "0")
    }
    command_lines = [each.info["cmdline"] or [] for each in psutil.process_iter(["cmdline"])]
    assert not any(token in argument for command_line in command_lines for argument in command_line)
    for node in NODES:
        programs = [" ".join(each.cmdline()[:3]) for each in cluster.jobs_processes(node)]
        assert not any(re.search(r"dashboard\.py", program) for program in programs)
    assert files_with(token, space.folder, cluster.home) == []

    cause = strike(cluster, process, loading_node)
    output = process.communicate(timeout=600)[0]
    assert process.returncode != 0, output
    assert cause is None or cause in json.loads(audit.failure_path.read_text())["cause"]
    assert not Path(audit.output).exists()
    wait_for(lambda: not any(cluster.jobs_processes(node) for node in NODES) and not space.processes(), 90)
    assert token not in output and files_with(token, space.folder) == []
    assert cluster.left_in_scratch() == []


def files_with(text, *folders):
    found = []
    for path in (path for folder in folders for path in folder.rglob("*")):
        with suppress(FileNotFoundError):  # jobs are running
            if path.is_file() and text.encode() in path.read_bytes():
                found.append(path)
    return found
