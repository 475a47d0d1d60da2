"""The GPU tests and a cell of the `gpu` study, with only the calls to the device replaced. Each CUDA branch runs."""

import os
import re
import runpy
import subprocess
import sys
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest

import cuda_lines
from workspace import PROBES, ROOT, TOOLS_PACKAGES, TOOLS_PYTHON, Workspace, on_jobs_path, require

PRETENDED = ROOT / "tests" / "pretended_gpu"
GPU_TESTS = ROOT / "tests" / "gpu"
COPIED_PACKAGES = {"loaderkit": cuda_lines.KIT, "_loaderbench_agent": cuda_lines.PACKAGE / "profile" / "agent"}
PYTEST = ("pytest", "_pytest", "pluggy", "iniconfig", "pygments", "packaging", "py.py")
# By env, the GPU tests that it runs. FFCV compiles each pipeline, so it runs only those that differ on a GPU.
SELECTIONS = {
    "pytorch": "",
    "dali-av": "dali",
    "ffcv": "ffcv and imagenet",
    "spdl": "spdl",
    "torchdata": "torchdata",
    "hub": "hub and centre",
    "ray": "ray and centre",
    "tfdata": "tfdata and imagenet",
}
STUDY = {
    "extends": "gpu",
    "device": "cuda",
    "datasets": {"photos": {"kind": "random", "varied": True, "samples": 32, "size": 32}},
    "experiments": {
        "resnet50": {
            "dataset": "photos",
            "loader": "pytorch",
            "recipe": "nvjpeg",
            "transform": "imagenet",
            "consumer": "resnet18",
            "batch_size": 8,
            "workers": 1,
            "ranks": 2,
            "ceilings": True,
        }
    },
    "only": {"experiment": "resnet50"},
}
RACES = {
    "has_not_waited": "with torch.cuda.stream(side): made = ones.to('cuda', non_blocking=True)\nmade + 1",
    "no_record_stream": (
        "with torch.cuda.stream(side): made = ones.cuda()\n"
        "torch.cuda.current_stream().wait_stream(side); made + 1; del made\n"
        "with torch.cuda.stream(side): ones.cuda()"
    ),
    "overwritten": "ones.to('cuda', non_blocking=True); ones += 1; torch.cuda.synchronize()",
    "two_devices": "ones + ones.cuda()",
}


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    require(sys.version_info[:2] == (3, 11), "Python 3.11, to lend its packages to the loaders' envs")
    return Machine(tmp_path_factory.mktemp("pretended"))


class Machine:
    """Runs each thing once, and keeps a list of the lines that ran."""

    def __init__(self, folder):
        self.folder = folder
        self.log = folder / "lines.txt"
        self.done = {}
        self.space = Workspace(folder)
        self.only_pytest = folder / "only pytest"
        self.only_pytest.mkdir()
        for name in PYTEST:
            (self.only_pytest / name).symlink_to(TOOLS_PACKAGES / name)
        self.only_torch = folder / "only torch"  # hides what PyTorch's env has besides
        self.only_torch.mkdir()
        for name in ("psutil", "botocore", "s3torchconnector"):
            (self.only_torch / f"{name}.py").write_text(f"raise ModuleNotFoundError({name!r})")
        self.pythons = self._pythons()

    def _pythons(self):
        images = {"dataset": "noise", "loader": [name for name in SELECTIONS if name != "dali-av"]}
        video = {"dataset": "video", "loader": "dali on a CPU"}
        self.space.write({"images": images, "video": video}, extends=str(PROBES / "media.yaml"))
        return self.space.pythons()

    def variables(self, *lent):
        return {
            "PATH": f"{PRETENDED}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(map(str, [PRETENDED, *lent])),
            "PRETENDED_GPU_LINES": str(self.log),
            "CUDA_VISIBLE_DEVICES": "0,1",
            "PYTEST_ADDOPTS": "",  # the outer pytest's options may need plugins or metadata that are not lent
        }

    def gpu_tests(self, env, selection, *lent):
        key = (env, selection)
        if key not in self.done:
            command = [self.pythons[env], "-m", "pytest", GPU_TESTS, "-q", "--tb=short", "-k", selection]
            self.done[key] = subprocess.run(
                command, env=os.environ | self.variables(*lent), capture_output=True, text=True, timeout=1200
            )
        return self.done[key]

    def loader_tests(self, env):
        return self.gpu_tests(env, SELECTIONS[env], self.only_pytest, *([self.only_torch] if env == "pytorch" else []))

    def command_tests(self):
        return self.gpu_tests("pytorch", "test_commands and not default", TOOLS_PACKAGES)

    def study(self):
        if "study" not in self.done:
            self.space.variables |= self.variables() | on_jobs_path(PRETENDED)
            self.done["study"] = self.space.write(**STUDY).run(succeeds=None)
        return self.done["study"]

    def lines_run(self):
        """Return them by source file. Copies, as in an export or beside a profiled script, count for it."""
        lines = defaultdict(set)
        for file, number in re.findall(r"(?m)^(.+):(\d+)$", self.log.read_text()):
            lines[source_of(file)].add(int(number))
        return lines


def source_of(file):
    for package, folder in COPIED_PACKAGES.items():
        if f"/{package}/" in file:
            return folder / file.rpartition(f"/{package}/")[2]
    return Path(file).resolve()


@pytest.mark.slow
@pytest.mark.parametrize("env", SELECTIONS)
def test_the_gpu_tests_pass(machine, env):
    done = machine.loader_tests(env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout


@pytest.mark.release
def test_without_a_compiler_the_gpu_tests_leave_compiling_out_and_say_so(machine, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    done = machine.gpu_tests("pytorch", "compiled", machine.only_pytest)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"Left out: .*\[compiled\], as .* no-such-compiler", done.stdout)


def test_the_gpu_tests_know_which_dependencies_the_commands_import():
    code = "import sys, loaderbench.cli.main, loaderbench.advise.exporting; print(*sys.modules)"
    imported = subprocess.check_output([TOOLS_PYTHON, "-c", code], cwd=ROOT / "scripts", text=True).split()
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    modules = {re.match(r"[\w-]+", each)[0].replace("-", "_").removeprefix("py_") for each in dependencies}
    known = {*runpy.run_path(GPU_TESTS / "libraries.py")["NEEDS"]["test_commands.py"], "packaging"}  # pytest has that
    assert modules.intersection(imported) - known == set()


@pytest.mark.slow
def test_the_gpu_tests_of_the_export_and_profile_pass(machine):
    done = machine.command_tests()
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_a_study_trains_on_two_gpus_from_nvjpeg(machine):
    said = machine.study()
    assert (machine.space.results / "summary.csv").exists(), said
    [row] = machine.space.table().itertuples()
    assert (row.status, row.device, row.delivered) == ("ok", "cuda", 32), said
    [run] = machine.space.records("runs")
    assert run["result"]["on_device_clock"]
    assert all(rank["gpu"] for rank in run["result"]["ranks"])
    assert {"copy", "nvJPEG"} <= machine.space.records("ceilings")[0]["result"]["samples_per_s"].keys()


@pytest.mark.slow
def test_every_line_for_cuda_has_run(machine):
    """If this names a line, add a case to tests/gpu that reaches it."""
    for env in SELECTIONS:
        machine.loader_tests(env)
    machine.command_tests()
    machine.study()
    wanted = cuda_lines.cuda_statements()
    wanted |= {path: cuda_lines.every_statement(path.read_text("utf-8")) for path in GPU_TESTS.glob("*.py")}
    del wanted[GPU_TESTS / "conftest.py"]  # its refusal runs where there is no GPU
    ran = machine.lines_run()
    missed = [
        f"{path}:{line}" for path, statements in wanted.items() for line in cuda_lines.missed(statements, ran[path])
    ]
    assert not missed, "\n".join(missed)


@pytest.mark.slow
def test_the_pretended_gpu_refuses_what_would_go_wrong_on_a_real_one(machine):
    code = f"""
import torch
for name, race in {RACES!r}.items():
    try:
        exec(race, dict(torch=torch, side=torch.cuda.Stream(), ones=torch.ones(4).pin_memory()))
    except RuntimeError:
        print(name)
"""
    said = subprocess.check_output([machine.pythons["pytorch"], "-c", code], env=machine.variables(), text=True)
    assert said.split() == list(RACES)


@pytest.mark.slow
def test_without_a_gpu_the_gpu_tests_fail(machine):
    command = [machine.pythons["pytorch"], "-m", "pytest", GPU_TESTS]
    done = subprocess.run(command, env={"PYTHONPATH": str(machine.only_pytest)}, capture_output=True, text=True)
    assert done.returncode != 0
    assert "These tests need a GPU" in done.stderr


def test_the_lines_for_the_gpus_clock_are_wanted_though_their_file_imports_no_torch():
    assert cuda_lines.PACKAGE / "timing" / "loop.py" in cuda_lines.cuda_statements()


def test_branches_for_cuda_are_found_however_they_are_written():
    text = """
def read(request, on_cpu):
    if request.device.type == "cuda":
        _helper()  # wanted
    else:
        plain()
    if request.tuned and not on_cpu:
        work()  # wanted
    clock = Clock() if request.cuda else None  # wanted
    if clock:
        tick()  # wanted
    for batch in request:
        batch.pin_memory()  # wanted
    if request.device.type != "cuda":
        return plain()
    return other()  # wanted

def _helper():
    return 1  # wanted
"""
    lines = dict(enumerate(text.splitlines(), start=1))
    wanted = [number for number, line in lines.items() if "wanted" in line or " if " in line]
    assert cuda_lines.missed(cuda_lines.statements_for_cuda(text), set()) == wanted
