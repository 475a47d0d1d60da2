"""Each export against its own raced rate: ./run python benchmarks/export.py PHOTOS

The two take turns, each in a fresh process: a timed run of the pipeline, and the exported files where there is no
loaderbench. The last line holds the baseline against torchvision's tutorial as it is written.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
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
from loaderbench.workflow import launching as workflow

SIZE, BATCH_SIZE, WORKERS = 224, 64, 2

EXPORTED = "from load_data import make_loader\nloader = make_loader()"
TUTORIAL = f"""
import torch, torchvision
from load_data import DATA, TRANSFORM
dataset = torchvision.datasets.ImageFolder(DATA, TRANSFORM)
loader = torch.utils.data.DataLoader(dataset, batch_size={BATCH_SIZE}, shuffle=True, num_workers={WORKERS})
"""
TIMED = """
import sys, time
for _ in loader:  # as in the pipeline, the first epoch is warm-up
    pass
started = time.perf_counter()
count = sum(len(images) for _ in range(int(sys.argv[1]) - 1) for images, _ in loader)
print(count / (time.perf_counter() - started))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of class folders")
    parser.add_argument("--loaders", nargs="+", default=shipped_loaders())
    parser.add_argument("--recipe", default="tuned")
    parser.add_argument("--transform", default="imagenet")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--turns", type=int, default=4)
    arguments = parser.parse_args()
    source = replace(survey(str(arguments.photos)).source, size=SIZE)
    transform = anchored(arguments.transform, Path.cwd())

    with tempfile.TemporaryDirectory() as temporary:
        os.chdir(temporary)
        grid = {"dataset": "photos", "transform": transform, "epochs": arguments.epochs}
        grid |= {"batch_size": BATCH_SIZE, "workers": WORKERS}
        experiments = {"export": grid | {"loader": arguments.loaders, "recipe": arguments.recipe}}
        experiments |= {"tutorial": grid | {"loader": "pytorch"}} if transform != "paper" else {}
        study = {"datasets": {"photos": {"kind": "folder", "path": source.path}}, "experiments": experiments}
        path = write_yaml(Path("export.yaml"), study | {"repeats": arguments.turns, "device": "cpu"})

        def snakemake(*targets: str) -> str:
            return subprocess.check_output(workflow.command(path, [], *targets), stderr=subprocess.DEVNULL, text=True)

        snakemake("audits")
        envs = dict(re.findall(r"(\w+)\.yaml\t\t(\S+)", snakemake("--list-conda-envs")))
        plan = workflow.plan_of(path, [])

        print("samples/s, raced and outside; outside ÷ raced (95% interval)")
        for row in plan.rows:
            name, recipe = row.cell.loader, row.cell.recipe
            folder, reference = Path(f"{name}-{recipe}").absolute(), resolve_transform(transform, source.task)
            what = exporting.Export(source, resolve_loader(name, {}), recipe, WORKERS, BATCH_SIZE, "cpu", reference, [])
            exporting.export(what, folder)
            script = (EXPORTED if row.experiment == "export" else TUTORIAL) + TIMED
            command = [str(Path(envs[name], "bin", "python").absolute()), "-c", script, str(arguments.epochs)]
            raced, outside = [], []
            for turn, run in enumerate(plan.jobs[job].output for job in row.runs):
                for side in ("raced", "outside")[:: -1 if turn % 2 else 1]:
                    if side == "raced":
                        snakemake(run)
                        window = read_record(run, RunResult).result.window
                        raced.append(window.samples / window.seconds)
                    else:
                        variables = {"HOME": str(folder)}
                        ran = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
                        outside.append(float(ran.stdout.split()[-1]) if not ran.returncode else sys.exit(ran.stderr))
            ratio, low, high = mean_interval([own / other for own, other in zip(outside, raced, strict=True)])
            rates = " and ".join(f"{mean_interval(side)[0]:,.0f}" for side in (raced, outside))
            verdict = ", SLOWER" * (high < 1)
            print(
                f"{name}, {recipe}, {row.experiment}: {rates}; {ratio:.2f} ({low:.2f} to {high:.2f}){verdict}",
                flush=True,
            )


if __name__ == "__main__":
    main()
