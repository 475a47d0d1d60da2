"""`profile` names the slow line, the slow samples, and the faults of the machine."""

import os
import subprocess
import sys

import pytest

from loaderbench.profile.agent.timing import hot_lines
from loaderbench.profile.agent.timing.stack_reading import Call
from profiles import by_case, cases_in, codes, expected_of, furnish, line_of, profile
from workspace import ROOT, Workspace, require

SHARED_MEMORY_CASES = ["fine_with_room", "small_shared_memory", "small_shared_memory__at_once"]
OTHER_MACHINE_CASES = [case for case in cases_in("machine.py") if case.startswith(("fine", "idle", "workers"))]
# The finalizer lets the main thread run on whenever the reading thread collects garbage.
READ_WHILE_COLLECTING = """
import gc, random, sys, threading, time
from loaderbench.profile.agent.timing import stack_reading

main = threading.get_ident()
depths = []

class Cycle:
    def __init__(self):
        self.itself = self

    def __del__(self):
        if threading.get_ident() != main and random.random() < 0.02:
            time.sleep(1e-4)

def narrow(depth):
    Cycle()
    return depth and narrow(depth - 1)

def wide(depth, first=1, second=2.5, third="x"):
    values = [first, second, third, Cycle()]
    return depth and wide(depth - 1, len(values))

def read():
    while True:
        time.sleep(1e-5)
        depths.append(len(list(stack_reading.read(main))))

gc.set_threshold(20)
sys.setswitchinterval(1e-5)
threading.Thread(target=read, daemon=True).start()
until = time.monotonic() + 2
while time.monotonic() < until or not depths:
    narrow(60)
    wide(45)
assert gc.isenabled() and min(depths) > 0
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return furnish(Workspace(tmp_path_factory.mktemp("causes")))


@pytest.fixture(scope="module")
def slow_lines(folder, torch_python):
    found = profile(folder, torch_python, "slow_code.py", "by_an_operator", "in_a_loop", "while_blocked")
    return by_case(found, "slow_code.py")


@pytest.mark.parametrize("case", ["by_an_operator", "in_a_loop", "while_blocked"])
def test_the_slow_line_comes_first(folder, slow_lines, case):
    lines = slow_lines[case]["hot_lines"]
    assert lines[0]["line"] == line_of(folder, "slow_code.py", f"# {case}")
    assert 0.5 < sum(line["share"] for line in lines) < 1.001


def test_the_slowest_samples_are_named_by_their_files(folder, torch_python):
    [loader] = profile(folder, torch_python, "slow_code.py", "huge_photos", options="--budget=10m")["loaders"]
    slowest = loader["slowest_samples"][:3]
    assert {(each["index"], each["sample"]) for each in slowest} == {(n, f"sized/{n}.jpg") for n in (7, 27, 47)}
    assert loader["sample_times"]["median_ms"] < slowest[-1]["ms"] <= loader["sample_times"]["p99_ms"]


def call(package, function, line):
    folder = "/project" if package == "train" else "/env/site-packages"
    code = call.__code__.replace(co_filename=f"{folder}/{package}.py", co_name=function, co_qualname=function)
    return Call(code, line, module=package)


def test_time_in_a_library_counts_for_the_users_line():
    stack = [call("h5py", "read", 1), call("h5py", "__getitem__", 2), call("train", "load", 3), call("train", "get", 4)]
    assert hot_lines.line_to_name(stack) == ("/project/train.py:3", "load", "h5py: __getitem__")
    assert (hot_lines.stage_of(stack), hot_lines.stage_of(stack[2:])) == ("reading", None)


def test_with_no_line_of_the_users_it_counts_for_the_step_of_the_datasets_library():
    stack = [call("numpy", "sum", 1), call("zoo", "warp", 2), call("zoo", "__call__", 3), call("zoo", "__getitem__", 4)]
    place, _, inside = hot_lines.line_to_name([*stack, call("torch", "fetch", 5)])
    assert (place, inside) == ("/env/site-packages/zoo.py:3", "numpy: sum")


def test_reading_a_stack_survives_garbage_collection():
    variables = os.environ | {"PYTHONPATH": str(ROOT / "scripts")}
    assert subprocess.run([sys.executable, "-c", READ_WHILE_COLLECTING], env=variables, timeout=120).returncode == 0


def test_idle_workers_and_workers_on_one_core(folder, torch_python):
    require(len(os.sched_getaffinity(0)) > 1, "two cores")
    loaders = by_case(profile(folder, torch_python, "machine.py", *OTHER_MACHINE_CASES), "machine.py")
    assert {case: codes(loader) for case, loader in loaders.items()} == {
        case: expected_of(case) for case in OTHER_MACHINE_CASES
    }
    assert {"idle_workers", "workers_share_a_core"} <= set(loaders["fine_with_a_core_each"]["passed"])


@pytest.mark.slow
def test_a_small_dev_shm_is_found_even_if_it_kills_the_first_batch(folder, torch_python):
    require(os.geteuid() == 0, "root, to mount a /dev/shm")
    small = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=16m tmpfs /dev/shm && exec "$@"', "-"]
    found = profile(folder, *small, torch_python, "machine.py", *SHARED_MEMORY_CASES, status=1)
    assert {case: codes(loader) for case, loader in by_case(found, "machine.py").items()} == {
        case: expected_of(case) for case in SHARED_MEMORY_CASES
    }
