"""Ray's private node and the user's own cluster, as a training script on the export meets them."""

import json
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from exports import TORCHRUN, export, run_outside
from loaderbench.runner.processes import is_alive
from network import Recorder
from standins import photo_folder
from workspace import PROBES, Workspace, wait_for

pytestmark = pytest.mark.slow

SAMPLES = 640  # enough tasks for every worker
EVERY_SAMPLE = list(range(SAMPLES))
LOOPBACK = {"127.0.0.1", "::ffff:127.0.0.1", "::1"}

ASK_FOR_NODES = """
import sys
from ray._raylet import GcsClient

print(len(GcsClient(address=sys.argv[1]).get_all_node_info(timeout=60)))
"""
# Starts a cluster of the user's, and runs a script that has all it needs to join.
BESIDE_A_CLUSTER = """
import os, pathlib, subprocess, sys
from loaderkit.libraries.ray import launching

node = launching.start_node(launching.NodeSettings(cpus=3, object_store_bytes=2**28), launching.new_token())
variables = os.environ | launching.variables(node.token) | {"RAY_ADDRESS": node.address}
print(node.address, flush=True)
script = pathlib.Path("load_data.py")
for options in ({}, {"address": node.address}):
    script.write_text(script.read_text().replace("OPTIONS = {}", f"OPTIONS = {options}"))
    subprocess.run([sys.executable, "ray_training.py", "once"], env=variables, check=True)
node.leave()
"""
# As sitecustomize.py, this has the node's keeper find the packages of `ray[default]`, which our env lacks.
WITH_DASHBOARD_PACKAGES = """
import sys, types

if sys.orig_argv[-1].endswith("keeper.py"):
    sys.modules["ray.dashboard.optional_deps"] = types.ModuleType("optional_deps")
"""
LIST_PORTS_OF_AGENT = """
import psutil
from loaderkit.libraries.ray import launching

node = launching.start_node(launching.NodeSettings(cpus=0, object_store_bytes=2**28), launching.new_token())
[agent] = [each for each in psutil.Process().children(recursive=True) if "DashboardAgent" in each.name()]
print([socket.laddr for socket in agent.net_connections() if socket.status == psutil.CONN_LISTEN])
node.leave()
"""
# Starts a head and a loading node for two ranks of one worker each, and prints what each rank's tasks would ask for.
SHARES_OF_A_LOADING_NODE = """
import json, os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from loaderkit.feeding.loading_nodes import NodePlan
from loaderkit.libraries.ray import launching, nodes

plan = NodePlan(
    workers=0,
    ranks=2,
    buffer_bytes=2**28,
    scratch=Path.cwd(),
    local_address=launching.LOOPBACK,
    head=None,
    token=launching.new_token(),
)
head = nodes.start(plan)
loading_node = nodes.start(replace(plan, workers=2, head=head.head))
os.environ.update(head.variables)

import ray
from loaderkit.libraries.ray.connecting import share_of_cluster

ray.init(head.head, _node_ip_address=launching.LOOPBACK)
print(json.dumps([share_of_cluster(SimpleNamespace(local_rank=rank, workers=1)) for rank in range(2)]))
"""
FAULTS = """
import os, threading
from dataclasses import replace
import load_data, torch

def failing(script_pid, fail):
    return lambda image: torch.zeros(3, 4, 4) if os.getpid() == script_pid else fail()

def locked(image, lock=threading.Lock()):
    return torch.zeros(3, 4, 4)

makers = [
    lambda: replace(load_data.RECIPE, options={"address": "auto"}).make_loader(),
    lambda: load_data.make_loader(transform=locked),
    lambda: load_data.make_loader(transform=failing(os.getpid(), lambda: 1 / 0)),
    lambda: load_data.make_loader(transform=failing(os.getpid(), lambda: os._exit(1))),
]
for make in makers:
    try:
        list(make())
    except Exception as error:
        print("FAULT", type(error).__name__, " ".join(str(error).split()))
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("envs"))
    return space.write({"e": {"dataset": "noise", "loader": "ray"}}).pythons()["ray"]


@pytest.fixture
def out(tmp_path):
    folder = tmp_path / "out"
    export(photo_folder(tmp_path / "photos", count=SAMPLES), folder, "ray")
    shutil.copy(PROBES / "ray_training.py", folder)
    return folder


@contextmanager
def training(python, folder, recorder, temporary):
    """Starts the script, and gives a function that has it read an epoch."""
    variables = {"HOME": str(folder), "PATH": "/usr/bin:/bin", "TMPDIR": str(temporary)}
    command = [*recorder.wrapper, python, "ray_training.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with (
        (folder / "errors.txt").open("w") as errors,
        subprocess.Popen(command, cwd=folder, env=variables, stderr=errors, **pipes) as process,
    ):

        def read_epoch():
            print(file=process.stdin)
            line = process.stdout.readline()
            assert line, (folder / "errors.txt").read_text()[-3000:]
            return json.loads(line)

        yield read_epoch


def send(number, processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def test_the_private_node_is_closed_to_others_and_ends_with_a_killed_script(python, out, tmp_path):
    temporary = tmp_path / ("too long for the path of a socket é" * 4)
    temporary.mkdir()
    recorder = Recorder(tmp_path)
    with training(python, out, recorder, temporary) as read_epoch:
        first = read_epoch()
        script = psutil.Process(first["pid"])
        tree = script.children(recursive=True)
        assert first["ids"] == EVERY_SAMPLE
        assert first["listening"]
        assert set(first["listening"]) <= LOOPBACK
        # A timed run counts the CPU time and the memory of the processes below it.
        assert {"raylet", "gcs_server"} <= {process.name() for process in tree}
        assert set(first["workers"]) <= {process.pid for process in tree}

        token = script.children()[0].environ()["RAY_AUTH_TOKEN"]
        in_namespace = [shutil.which("nsenter"), f"--target={script.pid}", "--net", "--preserve-credentials"]
        if psutil.Process().uids().effective:
            in_namespace.append("--user")
        ask = [python, out, "-c", ASK_FOR_NODES, first["cluster"]]
        invited = run_outside(*ask, wrapper=in_namespace, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=token)
        assert invited.stdout.split()[-1:] == ["1"], invited.stderr[-3000:]
        uninvited = run_outside(*ask, wrapper=in_namespace, RAY_AUTH_MODE="disabled")
        assert "AuthenticationError" in uninvited.stderr
        assert not first["has_token"]
        assert not any(token in " ".join(process.cmdline()) for process in tree)
        logs = [path for path in temporary.rglob("*") if path.is_file()]
        assert logs
        assert not [path for path in [*logs, out / "errors.txt"] if token.encode() in path.read_bytes()]

        send(signal.SIGSTOP, [script, *tree])
        time.sleep(2)
        send(signal.SIGCONT, [script, *tree])
        second = read_epoch()
        assert second["ids"] == EVERY_SAMPLE
        assert len({*first["workers"], *second["workers"]}) <= 2, "there are more workers than asked for, or new ones"

        script.kill()
        wait_for(lambda: not any(map(is_alive, tree)))
    assert list(temporary.glob("ray*")) == []
    assert recorder.hosts() == set()
    assert "Warning" not in (out / "errors.txt").read_text()


def test_rays_agent_listens_nowhere_even_if_the_dashboard_is_installed(python, out, tmp_path):
    (out / "sitecustomize.py").write_text(WITH_DASHBOARD_PACKAGES)
    done = run_outside(python, out, "-c", LIST_PORTS_OF_AGENT, wrapper=Recorder(tmp_path).wrapper)
    assert done.stdout.split() == ["[]"], done.stderr[-3000:]


def test_each_rank_has_its_own_share_of_a_loading_node(python, out, tmp_path):
    """Without a share, the tuned recipe can't queue a worker's next tasks, so the workers idle between tasks."""
    done = run_outside(python, out, "-c", SHARES_OF_A_LOADING_NODE, wrapper=Recorder(tmp_path).wrapper)
    assert done.returncode == 0, done.stderr[-3000:]
    first, second = json.loads(done.stdout.splitlines()[-1])
    assert first and second
    assert first != second


@pytest.mark.release
def test_ranks_share_one_node_and_each_has_its_own_workers(python, out, tmp_path):
    done = run_outside(python, out, *TORCHRUN, "ray_training.py", "first", "second", wrapper=Recorder(tmp_path).wrapper)
    assert done.returncode == 0, done.stderr[-3000:]
    epochs = [json.loads(line) for line in done.stdout.splitlines()]
    assert len({epoch["cluster"] for epoch in epochs}) == 1
    assert sorted(sample_id for epoch in epochs for sample_id in epoch["ids"]) == sorted(2 * EVERY_SAMPLE)
    for rank in {epoch["pid"] for epoch in epochs}:
        assert len({worker for epoch in epochs if epoch["pid"] == rank for worker in epoch["workers"]}) <= 2


@pytest.mark.release
def test_the_users_cluster_is_joined_only_when_the_option_names_it(python, out, tmp_path):
    done = run_outside(python, out, "-c", BESIDE_A_CLUSTER, wrapper=Recorder(tmp_path).wrapper)
    assert done.returncode == 0, done.stderr[-3000:]
    address, *lines = done.stdout.splitlines()
    unasked, asked = map(json.loads, lines)
    assert unasked["cluster"] != address
    assert asked["cluster"] == address
    assert unasked["ids"] == asked["ids"] == EVERY_SAMPLE


@pytest.mark.release
def test_a_fault_is_an_error_that_says_what_happened(python, out, tmp_path):
    done = run_outside(python, out, "-c", FAULTS, wrapper=Recorder(tmp_path).wrapper)
    faults = [line for line in done.stdout.splitlines() if line.startswith("FAULT")]
    expected = ["must be the HOST:PORT", "can't be pickled", "ZeroDivisionError", "WorkerCrashedError"]
    assert len(faults) == len(expected), done.stderr[-3000:]
    for words, fault in zip(expected, faults, strict=True):
        assert words in fault
