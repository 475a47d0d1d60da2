"""The slurm profile, against a real slurmctld and two slurmd, on nodes that can reach only each other."""

import json
import re
import time
from datetime import datetime
from pathlib import Path

import pytest

import standins
from cluster import NODES
from slurm_studies import SITE, on_cluster, submitted
from workspace import FAULTY, NOISE, ROOT, wait_for

pytestmark = pytest.mark.slow

GRID = {"dataset": "noise", "loader": "pytorch", "workers": 2, "batch_size": 8}
SPREAD = GRID | {"nodes": 2, "ranks": 2, "workers": 1}
PRETRAINED = """
import torch

def build(classes):
    size = torch.hub.load_state_dict_from_url("http://127.0.0.1:8000/weights.pt")["size"]
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(size, classes))
"""


def test_a_study_is_fetched_beforehand_and_runs_on_two_nodes(space, cluster):
    import torch

    arguments = on_cluster(space, cluster, "$TMPDIR", command=True, gpus_per_node=0)
    served = space.folder / "served"
    served.mkdir()
    archive = standins.cifar10_archive(served / "cifar.tar.gz", per_batch=20)
    torch.save({"size": 3072}, served / "weights.pt")
    (space.folder / "model.py").write_text(PRETRAINED)
    space.variables["TORCH_HOME"] = str(space.folder / "torch")
    data = {"kind": "cifar10", "url": "http://127.0.0.1:8000/cifar.tar.gz", "checksum": standins.md5(archive)}
    experiments = {
        "trained": SPREAD | {"consumer": "model.py:build"},
        "staged": SPREAD | {"loader": "webdataset"},
        "cached": SPREAD | {"loader": ["litdata", "mosaic"], "storage": "s3"},
        "wrong": SPREAD | {"loader": "local rank"},
    }
    loaders = {"local rank": {"adapter": str(ROOT / "config/studies/adapters/local_rank.py")}}
    space.write(experiments, datasets={"noise": data}, loaders=loaders, device="auto")
    server = cluster.start(*cluster.on(), "python", "-m", "http.server", "--bind=127.0.0.1", f"--directory={served}")
    wait_for(lambda: ":8000" in cluster.ask("ss", "-ltn"), 30)
    space.command("fetch", space.study, *arguments)
    server.kill()
    assert submitted(space, cluster) == {}
    space.command("run", space.study, *arguments, "--retries=0", "--only", "nodes=2")

    summary = space.table()
    spread = summary.query("nodes == 2").set_index("loader")
    assert dict(spread.status) == dict.fromkeys(["pytorch", "webdataset", "litdata", "mosaic"], "ok") | {
        "local rank": "invalid"
    }
    assert (spread.missing["local rank"], spread.duplicates["local rank"]) == (50, 50)
    timed = spread.query("status == 'ok'")
    assert timed.synthetic.str.contains("emulated nodes").all()
    assert timed.file_system.str.endswith(", staged").all()
    assert timed.slowest_rank.isin([0, 1]).all()
    assert (timed.slowest_rank_samples_per_s >= 0.99 * timed.samples_per_s / 2).all()
    for record in (each for each in space.records("runs") if each["cell"]["nodes"] == 2 and "nodes" in each):
        assert [node["name"] for node in record["nodes"]] == list(NODES)
    assert (space.results / "figures" / "scaling.png").exists()
    assert cluster.left_in_scratch() == []

    jobs = submitted(space, cluster)
    assert sorted(job["NumNodes"] for job in jobs["measure_run"]) == [*"22222"]
    assert sorted(job["CPUs/Task"] for job in jobs["measure_run"]) == [*"22244"]
    for rule, jobs_of_rule in jobs.items():
        on_cell = rule in ("audit_cell", "measure_run", "check_model")
        for job in jobs_of_rule:
            assert (job["Partition"], job["Features"]) == (("big", "fast") if on_cell else ("small", "(null)"))
            assert (job["OverSubscribe"] == "NO") == (rule == "measure_run")
            assert (job["Account"], job["NumTasks"], job["JobState"]) == ("lab", job["NumNodes"], "COMPLETED")
            assert "TresPerNode" not in job
    assert jobs.keys() >= {"build_dataset", "convert_dataset", "upload_store", "aggregate_records", "plot_figures"}


@pytest.mark.release
def test_gpus_are_asked_for_by_node_and_a_cpu_build_is_refused(space, cluster):
    space.write({"e": GRID | {"ranks": 4, "nodes": 2}}, device="auto")
    space.run("--conda-create-envs-only", config=["device=cpu"])
    arguments = on_cluster(space, cluster, gpus_per_node=2)

    def envs(*options, **settings):
        listing = space.run("--list-conda-envs", *options, **settings)
        return {Path(file).stem: space.folder / place for file, place in re.findall(r"(\S+\.yaml)\t\t(\S+)", listing)}

    # Stand the CPU build where the CUDA one belongs, as if it had been replaced since.
    real = envs(*arguments, config=["device=cpu"])
    arguments += ["--conda-prefix", str(space.folder / "envs")]
    wanted = envs(*arguments)
    assert wanted.keys() == {"data", "report", "pytorch-cuda"}
    for name, place in wanted.items():
        place.symlink_to(real[name.removesuffix("-cuda")].resolve())
        Path(f"{place}.env_setup_done").touch()
    space.run(*arguments, "--retries=1", cores=None, succeeds=False)

    for row in space.table().itertuples():
        assert (row.status, "is a CPU build" in row.reason) == ("failed", True)
        assert re.findall(r"CUDA_VISIBLE_DEVICES: (.*)\)", (space.folder / row.log).read_text()) == ["0,1"] * (
            3 if row.nodes == 2 else 1
        )
    jobs = submitted(space, cluster)
    asked = sorted(
        (job["NumNodes"], job["NumTasks"], job["CPUs/Task"], job["TresPerNode"]) for job in jobs["audit_cell"]
    )
    assert asked == [(nodes, nodes, "6", "gres:gpu:a100-80gb:2") for nodes in "1122"]
    first, retry = sorted(
        (job for job in jobs["audit_cell"] if job["NumNodes"] == "1"), key=lambda job: int(job["JobId"])
    )
    assert int(retry["MinMemoryNode"][:-1]) == 2 * int(first["MinMemoryNode"][:-1])
    assert retry["TimeLimit"] > first["TimeLimit"]
    assert "TresPerNode" not in jobs["convert_dataset"][0]


@pytest.mark.release
def test_advice_is_given_though_the_queue_took_longer_than_its_budget(space, cluster):
    arguments = on_cluster(space, cluster, command=True, gpus_per_node=0, cpus_per_node=2)
    standins.photo_folder(space.folder / "photos")
    cluster.ask("scontrol", "update", "PartitionName=big", "State=DOWN")
    asked = ["--loaders", "pytorch", "--shrink", "none", "--size=32", "--batch-size=8", "--budget=60s", "--step-ms=50"]
    process = space.start_command("advise", "photos", *asked, *arguments)
    wait_for(lambda: process.poll() is not None or "big" in cluster.ask("squeue", "--format=%P"))
    time.sleep(35)  # with the jobs before, that is past the budget
    cluster.ask("scontrol", "update", "PartitionName=big", "State=UP")
    output = process.communicate(timeout=900)[0]
    assert process.returncode == 0, output
    advice = json.loads((space.folder / "results/advice/advice.json").read_text())
    assert (advice["loader"], advice["workers"]) == ("pytorch", 2)
    assert Path(space.folder, advice["script"]).exists()
    starts = [datetime.fromisoformat(each["provenance"]["started"]).timestamp() for each in space.records("runs")]
    assert min(starts) > int(space.folder.joinpath("photos").stat().st_mtime) + 45
    assert "measure_run" in submitted(space, cluster)


@pytest.mark.release
def test_a_rank_or_a_node_that_dies_costs_one_run_and_leaves_nothing(space, cluster):
    arguments = on_cluster(space, cluster, gpus_per_node=0)
    switch = space.folder / "switch"
    switch.write_text("measure 1")
    loaders = {"faulty": {"adapter": FAULTY, "options": {"switch": str(switch), "fault": "pause"}}}
    experiments = {"e": SPREAD | {"loader": "faulty", "workers": 0}}
    space.write(experiments, loaders=loaders, datasets={"noise": NOISE}, repeats=3, timeout_seconds=20)
    plan = space.plan(cluster=SITE | {"gpus_per_node": 0})
    runs = [plan.jobs[name] for name in plan.rows[0].runs]
    targets = [Path(run.output).relative_to(space.folder) for run in runs]

    def on_node2():
        own = [each for each in space.processes() if each.environ().get("SLURMD_NODENAME") == "node2"]
        return [each for each in own if each.environ().get("RANK") == "1"]

    def kill_a_rank():
        min(on_node2(), key=lambda process: process.create_time()).kill()

    for repeat, strike in enumerate((kill_a_rank, lambda: cluster.pull_the_plug("node2")), start=1):
        switch.write_text(f"measure {repeat}")
        process = space.start(targets[repeat - 1], *arguments, "--retries=0", cores=None)
        wait_for(switch.with_suffix(".reached").exists)
        strike()
        wait_for(runs[repeat - 1].failure_path.exists, 90)
        if strike is not kill_a_rank:
            cluster.boot("node2")
        assert process.communicate(timeout=300) and process.returncode != 0
        cause = json.loads(runs[repeat - 1].failure_path.read_text())["cause"]
        assert ("on node2: " if strike is kill_a_rank else "no word from node2") in cause
        wait_for(lambda: not space.processes(), 30)
        switch.with_suffix(".reached").unlink()
        cluster.wait_until_idle()
        assert cluster.left_in_scratch() == []
    space.run(targets[2], *arguments, "--retries=0", cores=None)
    assert [Path(run.output).exists() for run in runs] == [False, False, True]
