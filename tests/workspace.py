"""A folder in which tests run the real pipeline, as a user would."""

import json
import os
import re
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest

from loaderbench.study.plan import make_plan

ROOT = Path(__file__).resolve().parents[1]
PYTHONPATH = os.pathsep.join([str(ROOT / "scripts"), str(ROOT / "loaderkit" / "src")])
TOOLS_PYTHON = shutil.which("python")  # has Snakemake and no torch, like a user's install; sys.executable has both
TOOLS_PACKAGES = Path(pytest.__file__).parents[1]  # a site-packages with the same, for other Pythons to borrow
FAULTY = str(ROOT / "tests" / "adapters" / "faulty.py")
BROKEN = str(ROOT / "tests" / "adapters" / "broken.py")
PROBES = ROOT / "tests" / "probes"
OWN_TRANSFORMS = PROBES / "augmenting.py"
SHORT = {"repeats": 1, "seconds": 1, "warm_up_seconds": 0, "device": "cpu", "ceilings": False}
REPORTING = {"aggregate_records": 1, "export_traces": 1, "plot_figures": 1, "write_report": 1}
PAPER_LOADERS = ["dali", "deeplake", "ffcv", "hub", "pytorch", "squirrel", "torchdata", "webdataset"]
NOISE = {"kind": "random", "samples": 96, "size": 32}
SETTINGS = {"results_dir": "results", "data_dir": None, "stage_dir": None, "device": "auto", "cluster": None}


def require(available, what):
    """In CI a missing tool is a failure."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)


class Workspace:
    def __init__(self, folder, checkout=ROOT):
        self.folder, self.checkout = folder, checkout
        self.study = folder / "mine.yaml"
        self.results = folder / "results" / "mine"
        self.variables = {"LOADERBENCH_TEST": str(folder)}
        self.wrapper = []

    def write(self, experiments=None, **study):
        defaults = {"datasets": {"noise": NOISE}, **SHORT, **({"experiments": experiments} if experiments else {})}
        self.study.write_text(json.dumps(defaults | study))
        return self

    def copy_checkout(self):
        """For tests that edit the sources."""
        self.checkout = self.folder / "checkout"
        for name in ("rules", "scripts", "loaderkit", "envs", "config", "profiles"):
            shutil.copytree(ROOT / name, self.checkout / name, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "Snakefile", self.checkout)
        return self

    def start(self, *arguments, config=(), cores=2):
        command = ["snakemake", *arguments, "--snakefile", self.checkout / "Snakefile"]
        command += [f"--cores={cores}"] if cores else []
        return subprocess.Popen(
            [*self.wrapper, *command, "--config", f"study={self.study}", *config],
            cwd=self.folder,
            env=os.environ | self.variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, *arguments, succeeds=True, **options):
        process = self.start(*arguments, **options)
        output = process.communicate(timeout=2400)[0]
        assert succeeds is None or (process.returncode == 0) == succeeds, output
        return output

    def start_command(self, *arguments):
        return subprocess.Popen(
            [*(self.wrapper or [ROOT / "run", "loaderbench"]), *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def command(self, *arguments, status=0):
        """`loaderbench` with these arguments. Returns all that it prints."""
        process = self.start_command(*arguments)
        output = process.communicate(timeout=2400)[0]
        assert process.returncode == status, output
        return output

    def pythons(self):
        """The Python of each env that the study uses."""
        self.run("--conda-create-envs-only")
        listed = re.findall(r"([\w-]+)\.yaml\t\t(\S+)", self.run("--list-conda-envs"))
        return {name: (self.folder / prefix).resolve() / "bin" / "python" for name, prefix in listed}

    def planned(self, *arguments, **options):
        """Snakemake's own dry run, as (rule, its outputs, all that it says of the job)."""
        self.said = output = self.run("--dry-run", *arguments, "--quiet", "host", **options)
        blocks = re.findall(r"^(?:local)?rule (\w+):\n((?:    .*\n)+)", output, re.MULTILINE)
        return [
            (rule, found[1].replace(" (update)", "").split(", "), text)
            for rule, text in blocks
            if (found := re.search("output: (.*)", text))
        ]

    def plan(self, amend=None, **settings):
        folders = {"results_dir": str(self.folder / "results"), "data_dir": str(self.folder / "resources")}
        return make_plan(SETTINGS | folders | {"study": str(self.study)} | settings, True, self.folder, amend)

    def table(self, name="summary"):
        return pd.read_csv(self.results / f"{name}.csv", keep_default_na=False, na_values=[""])

    def records(self, kind):
        return [json.loads(path.read_text()) for path in (self.folder / "results/records" / kind).rglob("*.json")]

    def processes(self):
        """Whatever is still running that this workspace started."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("LOADERBENCH_TEST") == str(self.folder) or any(
                    str(self.folder) in argument for argument in process.cmdline()
                ):
                    found.append(process)
        return found
