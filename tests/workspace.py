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

from loaderbench.study.entries import resolve_loader
from loaderbench.study.plan import make_plan

ROOT = Path(__file__).resolve().parents[1]
PYTHONPATH = os.pathsep.join([str(ROOT / "scripts"), str(ROOT / "loaderkit" / "src")])
TOOLS_PYTHON = shutil.which("python")  # has Snakemake and no torch, like a user's install; sys.executable has both
TOOLS_PACKAGES = Path(pytest.__file__).parents[1]  # a site-packages with the same, for other Pythons to borrow
FAULTY = str(ROOT / "tests" / "adapters" / "faulty.py")
BROKEN = str(ROOT / "tests" / "adapters" / "broken.py")
PROBES = ROOT / "tests" / "probes"
PRELOADING = ROOT / "tests" / "preloading"
OWN_TRANSFORMS = PROBES / "augmenting.py"
SHORT = {"repeats": 1, "seconds": 1, "warm_up_seconds": 0, "device": "cpu", "ceilings": False}
REPORTING = {"aggregate_records": 1, "export_traces": 1, "plot_figures": 1, "write_report": 1}
PAPER_LOADERS = ["dali", "deeplake", "ffcv", "hub", "pytorch", "squirrel", "torchdata", "webdataset"]
NOISE = {"kind": "random", "samples": 96, "size": 32}
SETTINGS = {"results_dir": "results", "data_dir": None, "stage_dir": None, "device": "auto", "cluster": None}
TIMEOUT_S = 2400


def require(available, what):
    """Skip the test if something that it needs is missing. In CI that is a failure."""
    if available:
        return
    if os.environ.get("CI"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)


def for_release(*values):
    """Return one case for `parametrize` that runs only with --release."""
    return pytest.param(*values, marks=pytest.mark.release)


def on_jobs_path(folder):
    """Return the variables that add a folder to the PYTHONPATH of every job, so that its sitecustomize.py runs."""
    return {"BASH_ENV": str(ROOT / "tests" / "add_to_jobs_path.sh"), "ADD_TO_JOBS_PATH": str(folder)}


class Workspace:
    """`variables` are added to the environment of all that it starts, and `wrapper` goes before each command."""

    may_preload = True  # --release switches it off

    def __init__(self, folder, checkout=ROOT):
        self.folder = folder
        self.checkout = checkout
        self.study = folder / "mine.yaml"
        self.results = folder / "results" / "mine"
        self.variables = {"LOADERBENCH_TEST": str(folder)}
        self.wrapper = []

    def write(self, experiments=None, **study):
        """Write the study, with short runs on a small generated dataset unless it says otherwise."""
        defaults = {"datasets": {"noise": NOISE}, **SHORT}
        if experiments:
            defaults["experiments"] = experiments
        self.study.write_text(json.dumps(defaults | study))
        return self

    def with_study(self, name):
        """Return a workspace for another study in the same folder, which shares this one's stores and records."""
        other = Workspace(self.folder, self.checkout)
        other.study = self.folder / f"{name}.yaml"
        other.results = self.folder / "results" / name
        other.wrapper = self.wrapper
        return other

    def copy_checkout(self):
        """Run from a copy of the sources, which the test may edit."""
        self.checkout = self.folder / "checkout"
        for name in ("rules", "scripts", "loaderkit", "envs", "config", "profiles"):
            shutil.copytree(ROOT / name, self.checkout / name, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "Snakefile", self.checkout)
        return self

    def start(self, *arguments, config=(), cores=2, preload=False):
        """Start Snakemake on the study, and return its process."""
        command = ["snakemake", *arguments, "--snakefile", self.checkout / "Snakefile"]
        if cores:
            command.append(f"--cores={cores}")
        command += ["--config", f"study={self.study}", *config]
        return self._start(self.wrapper, command, preload)

    def run(self, *arguments, succeeds=True, **options):
        """Run Snakemake on the study, and return all that it prints. With `succeeds=None` it may also fail."""
        process = self.start(*arguments, **options)
        output = process.communicate(timeout=TIMEOUT_S)[0]
        assert succeeds is None or (process.returncode == 0) == succeeds, output
        return output

    def audit(self, *arguments, **options):
        """Run the audits in half the usual time. preloading/preloading.py says which tests must not use this."""
        return self.run("audits", *arguments, preload=True, **options)

    def tabulate(self, *arguments, **options):
        """Run the study as far as its tables, which saves the time of the figures and the page."""
        return self.run(*arguments, "--until", "aggregate_records", **options)

    def start_command(self, *arguments, preload=False):
        """Start `loaderbench`, and return its process. A wrapper takes the place of that command."""
        program = self.wrapper or [ROOT / "run", "loaderbench"]
        return self._start([], [*program, *map(str, arguments)], preload)

    def command(self, *arguments, status=0, preload=False):
        """Run `loaderbench`, and return all that it prints. Only commands that time nothing may preload torch."""
        process = self.start_command(*arguments, preload=preload)
        output = process.communicate(timeout=TIMEOUT_S)[0]
        assert process.returncode == status, output
        return output

    def _start(self, wrapper, command, preload):
        variables = os.environ | self.variables
        if preload and self.may_preload:
            command = [TOOLS_PYTHON, PRELOADING / "preloading.py", *command]
            variables |= on_jobs_path(PRELOADING)
        return subprocess.Popen(
            [*wrapper, *command],
            cwd=self.folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def pythons(self):
        """Return the Python of each env that the study uses, and make the envs that are missing."""
        listed = re.findall(r"([\w-]+)\.yaml\t\t(\S+)", self.run("--list-conda-envs"))
        prefixes = {name: (self.folder / prefix).resolve() for name, prefix in listed}
        if not all(Path(f"{prefix}.env_setup_done").exists() for prefix in prefixes.values()):
            self.run("--conda-create-envs-only")
        return {name: prefix / "bin" / "python" for name, prefix in prefixes.items()}

    def loaders_pythons(self, loaders):
        """Return the Python of each of these shipped loaders, which the study must use. Some share an env."""
        pythons = self.pythons()
        return {loader: pythons[resolve_loader(loader, {}).env.stem] for loader in loaders}

    def planned(self, *arguments, **options):
        """Return the jobs of Snakemake's dry run, each as (rule, its outputs, all that Snakemake says of the job)."""
        self.said = self.run("--dry-run", *arguments, "--quiet", "host", **options)
        jobs = []
        for rule, text in re.findall(r"^(?:local)?rule (\w+):\n((?:    .*\n)+)", self.said, re.MULTILINE):
            outputs = re.search("output: (.*)", text)
            if outputs:
                jobs.append((rule, outputs[1].replace(" (update)", "").split(", "), text))
        return jobs

    def plan(self, **settings):
        folders = {"results_dir": str(self.folder / "results"), "data_dir": str(self.folder / "resources")}
        return make_plan(SETTINGS | folders | {"study": str(self.study)} | settings, True, self.folder)

    def table(self, name="summary"):
        return pd.read_csv(self.results / f"{name}.csv", keep_default_na=False, na_values=[""])

    def records(self, kind):
        return [json.loads(path.read_text()) for path in (self.folder / "results/records" / kind).rglob("*.json")]

    def processes(self):
        """Return the processes that this workspace started and that still run."""
        running = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_marked = process.environ().get("LOADERBENCH_TEST") == str(self.folder)
                if is_marked or any(str(self.folder) in argument for argument in process.cmdline()):
                    running.append(process)
        return running
