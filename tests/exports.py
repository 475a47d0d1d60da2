"""Exporting a loader without a race, and running the export where there is no loaderbench."""

import json
import subprocess
import zipfile
from dataclasses import asdict, replace

from loaderbench.advise import exporting
from loaderbench.inspect.survey import survey
from loaderbench.study.entries import resolve_loader
from loaderbench.study.transforms import resolve_transform
from workspace import PROBES, PYTHONPATH

ADDED = {"pyarrow": "pyarrow", "pyyaml": "yaml", "braceexpand": "braceexpand"}
ADDED |= {"pillow-heif": "*pillow_heif*", "pillow-avif-plugin": "pillow_avif*"}
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def export(
    data,
    folder,
    loader="pytorch",
    recipe="tuned",
    transform="imagenet",
    packages=(),
    shrunk=None,
    **settings,
):
    """With 2 workers, batches of 8, and 32 px for a preset. `shrunk` is a loader and its shrink."""
    found = survey(str(data))
    source, settings = replace(found.source, size=32), settings | {"formats": list(found.formats)}
    reference = resolve_transform(transform, source.task, source.medium)
    what = exporting.Export(
        source,
        resolve_loader(loader, {}).for_medium(source.medium).set_up(False, True),
        recipe,
        2,
        8,
        "cpu",
        reference,
        list(packages),
        **settings,
    )
    other = shrunk and replace(what, loader=resolve_loader(shrunk[0], {}), recipe="tuned", shrink=shrunk[1])
    install_wheel(exporting.export(what, folder, other).folder)
    return what


def install_wheel(folder):
    """Stands in for pip: unpacks the export's wheel beside the script."""
    [wheel] = (folder / "loading").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)


def run_outside(python, folder, *arguments, wrapper=(), **more):
    variables = {"HOME": str(folder), "PATH": "/usr/bin:/bin", "GLOO_SOCKET_IFNAME": "lo"} | more
    command = [*wrapper, python, *arguments]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=600)


def add_requirements(folder, data_python):
    """Stands in for installing what the export lists for its data: it links those of the pipeline's own env."""
    listed = (folder / "loading" / "requirements.txt").read_text()
    [installed] = data_python.parents[1].glob("lib/python3.11/site-packages")
    for package, names in ADDED.items():
        for path in installed.glob(names) if f"{package}==" in listed else ():
            (folder / path.name).symlink_to(path)


def judge(python, dumps):
    """What the audits find in each of (the export's folder, the pipeline's dataset, the export)."""
    cases = [[str(folder), asdict(dataset), asdict(what.transform)] for folder, dataset, what in dumps]
    variables = {"PYTHONPATH": PYTHONPATH, "OMP_NUM_THREADS": "1"}
    return json.loads(subprocess.check_output([python, PROBES / "judge.py", json.dumps(cases)], env=variables))
