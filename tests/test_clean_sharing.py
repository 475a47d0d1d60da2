"""`clean` leaves alone what a study of any folder is using."""

import os
import shutil
import signal

import pytest

import standins
from cluster import two_nodes
from test_slurm import on_cluster
from workspace import FAULTY, Workspace, require, wait_for


@pytest.fixture
def other(tmp_path_factory):
    """A second working folder. The study keeps its data in this one's `resources`."""
    return Workspace(tmp_path_factory.mktemp("other"))


def stores_in(space):
    return sorted(space.folder.glob("resources/stores/*/*/record.json"))


def kill(process):
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def test_a_running_studys_stores_and_envs_are_kept_until_it_has_ended(space, other):
    (switch := space.folder / "switch").write_text("audit")
    loaders = {"paused": {"adapter": FAULTY, "options": {"fault": "pause", "switch": str(switch)}}}
    data_dir = other.folder / "resources"
    space.write({"e": {"dataset": "noise", "loader": "paused", "workers": 0}}, loaders=loaders, data_dir=str(data_dir))
    process = space.start(config=[f"stage_dir={data_dir}"])
    wait_for(switch.with_suffix(".reached").exists)
    before = sorted(data_dir.rglob("*"))
    assert stores_in(other) and list(data_dir.glob("loaderbench-*/data"))  # the second is the staged copy

    said = other.command("clean", "old-stores", "stores")
    assert sorted(data_dir.rglob("*")) == before
    assert f"the study mine in {space.folder} is running" in said
    assert "The envs that are in use are kept" in other.command("clean")  # which only lists

    kill(process)
    wait_for(lambda: not space.processes())
    other.command("clean", "stores")
    assert [path for path in data_dir.rglob("*") if path.is_file()] == []


def test_a_running_races_folder_is_kept_between_its_steps(space):
    standins.photo_folder(space.folder / "photos", count=6)
    process = space.start_command("advise", "photos", "--loaders", "pytorch")
    wait_for(lambda: list(space.folder.glob("resources/advice-*/.loaderbench-race")))
    os.killpg(process.pid, signal.SIGSTOP)
    space.command("clean", "old-stores")
    assert list(space.folder.glob("resources/advice-*"))
    kill(process)
    space.command("clean", "old-stores")
    assert list(space.folder.glob("resources/*")) == []


@pytest.mark.slow
def test_stores_are_kept_while_jobs_wait_in_a_clusters_queue(space, other):
    require(os.geteuid() == 0 and shutil.which("slurmctld"), "root, and Debian's slurmctld, slurmd and munge")
    space.write({"e": {"dataset": "noise", "loader": "pytorch"}}, data_dir=str(other.folder / "resources"))
    space.run("stores")
    assert (stores := stores_in(other))
    with two_nodes() as cluster:
        for partition in ("big", "small"):
            cluster.ask("scontrol", "update", f"PartitionName={partition}", "State=DOWN")
        process = space.start(*on_cluster(space, cluster, gpus_per_node=0), cores=None)
        on_cluster(other, cluster, command=True)
        wait_for(lambda: cluster.ask("squeue", "--noheader"))
        other.command("clean", "stores")
        assert stores_in(other) == stores

        kill(process)  # its jobs stay in the queue
        assert "has jobs on the cluster" in other.command("clean", "stores")
        assert stores_in(other) == stores

        cluster.ask("scancel", "--user=root")
        wait_for(lambda: not cluster.ask("squeue", "--noheader"))
        other.command("clean", "stores")
        assert stores_in(other) == []
