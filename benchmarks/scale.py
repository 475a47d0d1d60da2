"""How the pipeline itself scales: ./run python benchmarks/scale.py {planning,folder}

It works in a temporary folder, on generated data. Run it with nothing else running.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

from PIL import Image

SNAKEFILE = Path(__file__).resolve().parents[1] / "Snakefile"
FORMATS = ["pytorch", "webdataset", "ffcv"]  # pytorch stands for loose files
CLASSES = 100


def snakemake(folder: Path, study: dict | str, *arguments: str, cores: int = 2) -> tuple[float, float, str]:
    if isinstance(study, dict):
        (folder / "scale.yaml").write_text(json.dumps(study))
    command = ["snakemake", *arguments, f"--cores={cores}", "--snakefile", str(SNAKEFILE), "--config", "device=cpu"]
    command.append(f"study={study if isinstance(study, str) else 'scale.yaml'}")
    return timed(command, folder)


def timed(command: list[str], folder: Path) -> tuple[float, float, str]:
    """Its seconds, the peak MB of its largest process, and its output."""
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        log.seek(0)
        output = log.read()
    if status:
        sys.exit(output)
    return seconds, usage.ru_maxrss / 1024, output


def planning(folder: Path) -> None:
    print(f"Dry run of paper: {snakemake(folder, 'paper', '--dry-run')[0]:.1f} s (target 15 s)")

    datasets = {"noise": {"kind": "random", "samples": 2048, "size": 32}}
    one = {"dataset": "noise", "loader": "pytorch"}
    snakemake(folder, {"datasets": datasets, "repeats": 1, "seconds": 2, "experiments": {"one": one}})
    real = {kind: next((folder / "results/records" / kind).rglob("*.json")) for kind in ("audits", "runs")}

    grid = one | {"loader": ["pytorch", "torchdata"], "workers": list(range(20)), "batch_size": list(range(1, 51))}
    study = {"datasets": datasets, "repeats": 5, "ceilings": False, "experiments": {"grid": grid}}
    print(f"Dry run of 10,000 runs: {snakemake(folder, study, '--dry-run')[0]:.1f} s (target 60 s)")

    listing = snakemake(folder, study, "--dry-run", "--quiet", "host")[2]
    for path, kind in re.findall(r"output: (results/records/(\w+)/\S+)", listing):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(real[kind], folder / path)
    seconds = snakemake(folder, study, "results/scale/summary.csv")[0]
    [record] = (folder / "results/scale").glob(".aggregate-*.json")
    started = datetime.fromisoformat(json.loads(record.read_text())["provenance"]["started"]).timestamp()
    rows = len((folder / "results/scale/runs.csv").read_text().splitlines()) - 1
    print(
        f"Aggregating {rows:,} runs, all copies of one real record: {record.stat().st_mtime - started:.1f} s "
        f"(target 30 s); {seconds:.1f} s with planning"
    )


def big_folder(folder: Path, count: int, loaders: list[str]) -> None:
    for label in range(CLASSES):
        (folder / "images" / f"class {label}").mkdir(parents=True)
    for index in range(count):
        name = f"{folder}/images/class {index % CLASSES}/{index}.jpg"
        Image.frombytes("RGB", (16, 16), os.urandom(768)).save(name)
    os.sync()
    datasets = {"images": {"kind": "folder", "path": "images", "size": 16}}
    study = {"datasets": datasets, "experiments": {"all": {"dataset": "images", "loader": loaders}}}

    def report(step: str, seconds: float, megabytes: float) -> None:
        print(
            f"{count:>9,} {step:12}{seconds:8.1f} s {1e6 * seconds / count:7.0f} µs/image {megabytes:6.0f} MB",
            flush=True,
        )

    command = [str(SNAKEFILE.with_name("run")), "loaderbench"]
    report("inspect", *timed([*command, "inspect", "images"], folder)[:2])
    report("advise plans", *timed([*command, "advise", "images", "--loaders", "pytorch", "--dry-run"], folder)[:2])
    sampled = study | {"datasets": {"images": datasets["images"] | {"samples": min(2048, count)}}}
    report("2,048 of it", *snakemake(folder, sampled, "stores", "--dry-run")[:2])
    report("planning", *snakemake(folder, study, "stores", "--dry-run")[:2])
    snakemake(folder, study, "stores", cores=os.cpu_count() or 1)  # each job takes them all
    for path in sorted(folder.glob("resources/**/record.json")):
        record = json.loads(path.read_text())
        step = "scan" if record["stage"] == "dataset" else path.parent.name.rpartition("-")[0]
        started = datetime.fromisoformat(record["provenance"]["started"]).timestamp()
        report(step, path.stat().st_mtime - started, max((mb for _, mb in record["memory_mb"]), default=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["planning", "folder"])
    parser.add_argument("--images", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--loaders", nargs="+", default=FORMATS)
    arguments = parser.parse_args()
    for count in arguments.images if arguments.what == "folder" else [0]:
        with tempfile.TemporaryDirectory(prefix="loaderbench-scale-") as folder:
            if count:
                big_folder(Path(folder), count, arguments.loaders)
            else:
                planning(Path(folder))


if __name__ == "__main__":
    main()
