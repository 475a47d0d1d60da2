"""Exporting a loader without a race, and running the export where there is no loaderbench."""

import json
import re
import runpy
import subprocess
import sys
import zipfile
from dataclasses import asdict, replace
from types import SimpleNamespace

from loaderbench.advise import exporting
from loaderbench.inspect.survey import survey
from loaderbench.study.entries import resolve_loader
from loaderbench.study.transforms import resolve_transform
from workspace import PROBES, PYTHONPATH

MODULES_OF_PACKAGES = {
    "pyarrow": "pyarrow",
    "pyyaml": "yaml",
    "braceexpand": "braceexpand",
    "pillow-heif": "*pillow_heif*",
    "pillow-avif-plugin": "pillow_avif*",
}
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def settings_for(data, loader="pytorch", recipe="tuned", transform="imagenet", packages=(), **settings):
    """Returns an export's settings: 2 workers, batches of 8, and 32 px for a preset."""
    surveyed = survey(str(data))
    source = replace(surveyed.source, size=32)
    return exporting.Export(
        source=source,
        loader=resolve_loader(loader, {}).for_medium(source.medium).set_up(False, True),
        recipe=recipe,
        workers=2,
        batch_size=8,
        device="cpu",
        transform=resolve_transform(transform, source.task, source.medium),
        packages=list(packages),
        formats=list(surveyed.formats),
        **settings,
    )


def write_export(data, folder, *arguments, shrunk=None, **settings):
    """Writes an export, and returns its settings. `shrunk` is a loader and its shrink."""
    lossless = settings_for(data, *arguments, **settings)
    other = None
    if shrunk:
        loader = resolve_loader(shrunk[0], {}).set_up(False, True)
        other = replace(lossless, loader=loader, recipe="tuned", shrink=shrunk[1])
    exporting.export(lossless, folder, other)
    return lossless


def export(data, folder, *arguments, **settings):
    """Writes an export that runs in any loader's env, and returns its settings."""
    lossless = write_export(data, folder, *arguments, **settings)
    install_wheel(folder)
    return lossless


def wheel_in(folder):
    [wheel] = (folder / "loading").glob("*.whl")
    return wheel


def install_wheel(folder):
    """Stands in for pip, which is slow and would change the shared envs: it unpacks the wheel beside the script."""
    with zipfile.ZipFile(wheel_in(folder)) as archive:
        archive.extractall(folder)


def pip(folder, *arguments, python=sys.executable, **variables):
    """Runs this Python's pip in that folder, with none of the machine's settings."""
    command = ["-m", "pip", "--isolated", "--disable-pip-version-check", "--no-cache-dir", *arguments]
    return run_outside(python, folder, *command, PIP_CONFIG_FILE="/dev/null", **variables)


def allow_any_loaderkit(folder):
    """Deletes the script's check of loaderkit's version, for a test that edits loaderkit."""
    script = folder / "load_data.py"
    script.write_text(re.sub(r"(?m)^require_version\(.*\n", "", script.read_text()))


def imported(folder, script="load_data.py"):
    """Returns the names of an export's script, which has run in this process on the checkout's loaderkit."""
    return SimpleNamespace(**runpy.run_path(str(folder / script)))


def run_outside(python, folder, *arguments, wrapper=(), **more):
    variables = {"HOME": str(folder), "PATH": "/usr/bin:/bin", "GLOO_SOCKET_IFNAME": "lo"} | more
    command = [*wrapper, python, *arguments]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=600)


def add_requirements(folder, data_python):
    """Stands in for installing what the export lists for its data: it links those of the pipeline's own env."""
    listed = re.findall(r"(?m)^[\w-]+", (folder / "loading" / "requirements.txt").read_text())
    [installed] = data_python.parents[1].glob("lib/python3.11/site-packages")
    for package in MODULES_OF_PACKAGES.keys() & set(listed):
        for path in installed.glob(MODULES_OF_PACKAGES[package]):
            (folder / path.name).symlink_to(path)


def judge(python, dumps):
    """Returns what the audits find in each of (the export's folder, the pipeline's dataset, the export's settings)."""
    cases = [[str(folder), asdict(dataset), asdict(settings.transform)] for folder, dataset, settings in dumps]
    variables = {"PYTHONPATH": PYTHONPATH, "OMP_NUM_THREADS": "1"}
    return json.loads(subprocess.check_output([python, PROBES / "judge.py", json.dumps(cases)], env=variables))
