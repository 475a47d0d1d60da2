"""Each export against its own raced rate: ./run python benchmarks/export.py PHOTOS

The two take turns, each in a fresh process: a timed run of the pipeline, and the export with its wheel installed where
there is no loaderbench. The last line compares the baseline with torchvision's tutorial as it is written.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))

from loaderbench.advise import exporting
from loaderbench.inspect.survey import survey
from loaderbench.report.statistics import mean_interval
from loaderbench.results.records import read_record
from loaderbench.schema.records import RunResult
from loaderbench.study.entries import resolve_loader, shipped_loaders
from loaderbench.study.own_code import anchored
from loaderbench.study.transforms import resolve_transform
from loaderbench.study.yaml_files import write_yaml
from loaderbench.workflow import launching

SIZE = 224
BATCH_SIZE = 64
WORKERS = 2

EXPORTED = """
from load_data import make_loader
loader = make_loader()
"""
TUTORIAL = f"""
import torch, torchvision
from load_data import DATA, TRANSFORM
dataset = torchvision.datasets.ImageFolder(DATA, TRANSFORM)
loader = torch.utils.data.DataLoader(dataset, batch_size={BATCH_SIZE}, shuffle=True, num_workers={WORKERS})
"""
TIMED = """
import gc, sys, time
gc.collect()  # as in the pipeline; a collection that is nearly due would be repeated by every worker that is forked
sum(1 for _ in loader)  # as in the pipeline, the first epoch is warm-up, and none of its batches is kept
started = time.perf_counter()
count = sum(len(images) for _ in range(int(sys.argv[1]) - 1) for images, _ in loader)
print(count / (time.perf_counter() - started))
"""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of class folders")
    parser.add_argument("--loaders", nargs="+", default=shipped_loaders())
    parser.add_argument("--recipe", default="tuned")
    parser.add_argument("--transform", default="imagenet")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--turns", type=int, default=4)
    return parser.parse_args()


def write_study(photos: str, transform: str, arguments: argparse.Namespace) -> Path:
    grid = {
        "dataset": "photos",
        "transform": transform,
        "epochs": arguments.epochs,
        "batch_size": BATCH_SIZE,
        "workers": WORKERS,
    }
    experiments = {"export": grid | {"loader": arguments.loaders, "recipe": arguments.recipe}}
    if transform != "paper":  # which is no torchvision transform
        experiments["tutorial"] = grid | {"loader": "pytorch"}
    study = {
        "datasets": {"photos": {"kind": "folder", "path": photos}},
        "experiments": experiments,
        "repeats": arguments.turns,
        "device": "cpu",
    }
    return write_yaml(Path("export.yaml"), study)


def snakemake(study: Path, *targets: str) -> str:
    return subprocess.check_output(launching.command(study, [], *targets), stderr=subprocess.DEVNULL, text=True)


def install(export: exporting.Export, folder: Path) -> None:
    """Writes the export, and installs its wheel beside the script, so that the loader's env stays as it is."""
    exporting.export(export, folder)
    [wheel] = (folder / "loading").glob("*.whl")
    options = ["--quiet", "--disable-pip-version-check", "--no-index", "--no-deps", f"--target={folder}"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, wheel], check=True, capture_output=True)


def raced_rate(study: Path, record: str) -> float:
    snakemake(study, record)
    window = read_record(record, RunResult).result.window
    return window.samples / window.seconds


def exported_rate(command: list[str], folder: Path) -> float:
    process = subprocess.run(command, cwd=folder, env={"HOME": str(folder)}, capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return float(process.stdout.split()[-1])


def compare(study: Path, records: list[str], time_the_export: Callable[[], float]) -> str:
    """Times the pipeline's runs and the export, which go first alternately, and returns the result in words."""
    raced = []
    exported = []
    for turn, record in enumerate(records):
        if turn % 2:
            exported.append(time_the_export())
            raced.append(raced_rate(study, record))
        else:
            raced.append(raced_rate(study, record))
            exported.append(time_the_export())
    ratio, low, high = mean_interval([outside / inside for outside, inside in zip(exported, raced, strict=True)])
    rates = " and ".join(f"{mean_interval(side)[0]:,.0f}" for side in (raced, exported))
    verdict = ", SLOWER" if high < 1 else ""
    return f"{rates}; {ratio:.2f} ({low:.2f} to {high:.2f}){verdict}"


def main() -> None:
    arguments = parse_arguments()
    source = replace(survey(str(arguments.photos)).source, size=SIZE)
    transform = anchored(arguments.transform, Path.cwd())

    with tempfile.TemporaryDirectory() as temporary:
        os.chdir(temporary)
        study = write_study(source.path, transform, arguments)
        snakemake(study, "audits")
        envs = dict(re.findall(r"(\w+)\.yaml\t\t(\S+)", snakemake(study, "--list-conda-envs")))
        plan = launching.plan_of(study, [])

        print("samples/s, raced and outside; outside ÷ raced (95% interval)")
        for row in plan.rows:
            export = exporting.Export(
                source=source,
                loader=resolve_loader(row.cell.loader, {}),
                recipe=row.cell.recipe,
                workers=WORKERS,
                batch_size=BATCH_SIZE,
                device="cpu",
                transform=resolve_transform(transform, source.task),
                packages=[],
            )
            folder = Path(f"{row.cell.loader}-{row.cell.recipe}-{row.experiment}").absolute()
            install(export, folder)
            python = Path(envs[Path(export.loader.env).stem], "bin", "python").absolute()
            script = EXPORTED if row.experiment == "export" else TUTORIAL
            command = [str(python), "-c", script + TIMED, str(arguments.epochs)]
            records = [plan.jobs[job].output for job in row.runs]
            result = compare(study, records, partial(exported_rate, command, folder))
            print(f"{row.cell.loader}, {row.cell.recipe}, {row.experiment}: {result}", flush=True)


if __name__ == "__main__":
    main()
