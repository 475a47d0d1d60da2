"""Race the loaders on a sample of your images, and say which to use."""

import json
import re
import shlex
import sys
import tempfile
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from loaderbench.advice import sampling, standalone
from loaderbench.advice.race import REPEATS
from loaderbench.commands import workflow
from loaderbench.disk import write_atomically
from loaderbench.errors import UserError, unknown
from loaderbench.hardware import usable_cores
from loaderbench.planning.entries import shipped_loaders
from loaderbench.planning.study import OWN_MODEL, write_yaml
from loaderbench.records import Json, read_record

# Roughly the fastest first, so that a short budget is spent where it is likeliest to count.
LIKELY = ("pytorch", "torchdata", "dali", "ffcv", "grain", "spdl", "litdata", "webdataset", "mosaic", "datasets")
MOST_USUAL_WORKERS = 16
SHORTEST_BUDGET_S = 45
REPORTING_S = 15  # of the budget, kept for the tables and the report
NAME = "advice"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", type=Path, help="a folder of class folders, or a COCO folder")
    consumer = parser.add_mutually_exclusive_group()
    consumer.add_argument("--model", help="a torchvision classifier such as resnet50, fasterrcnn, or file.py:function")
    consumer.add_argument("--step-ms", type=milliseconds, help="how long your accelerator takes over one batch")
    parser.add_argument("--batch-size", type=count, default=64, help="default: 64")
    parser.add_argument(
        "--size", type=count, default=224, help="the side of the images that you train on; default: 224"
    )
    parser.add_argument("--loaders", nargs="+", metavar="LOADER", help="default: all; pytorch is always among them")
    parser.add_argument("--storage", default="local", help="local, s3, lan, wan, or s3://bucket/prefix")
    parser.add_argument("--max-memory", type=megabytes, metavar="8GB", help="rule out what takes more")
    parser.add_argument("--epochs", type=count, help="pick for the whole training, conversion included")
    parser.add_argument("--budget", type=seconds, default="10m", metavar="10m", help="making the envs comes on top")
    parser.add_argument("--samples", type=count, help="how many images to race on; default: 2,048 or more")
    parser.add_argument("--split", help="of a COCO folder; default: its training split")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the advice here too")


def count(text: str) -> int:
    if (value := int(text)) < 1:
        raise ArgumentTypeError(f"{text} is less than 1")
    return value


def milliseconds(text: str) -> float:
    return _quantity(text, {"": 1, "ms": 1}, "36")


def seconds(text: str) -> float:
    value = _quantity(text, {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}, "90s, 10m or 1h")
    if value < SHORTEST_BUDGET_S:
        raise ArgumentTypeError(f"{text} is too short for one run; give at least {SHORTEST_BUDGET_S}s")
    return value


def megabytes(text: str) -> int:
    units = {"m": 1, "mb": 1, "mib": 2**20 / 1e6, "g": 1000, "gb": 1000, "gib": 2**30 / 1e6}
    return max(round(_quantity(text, units, "8GB or 500MB")), 1)


def _quantity(text: str, units: dict[str, float], example: str) -> float:
    found = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", text.lower())
    if not found or found[2] not in units:
        raise ArgumentTypeError(f"{text!r} is not like {example}")
    return float(found[1]) * units[found[2]]


def main(arguments: Namespace) -> int:
    began, source, options = time.time(), arguments.path.expanduser().resolve(), arguments.snakemake
    loaders, parent = _loaders(arguments.loaders), Path("resources").absolute()
    for written in filter(None, (parent, arguments.json)):
        if written.resolve().is_relative_to(source):
            raise UserError(f"{written} would be written inside {source}, which is only read; run from another folder")
    if arguments.json and (arguments.json.is_dir() or not arguments.json.absolute().parent.is_dir()):
        raise UserError(f"--json {arguments.json}: not a file in a folder that exists")
    whole = sampling.survey(source, arguments.split)
    parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{NAME}-", dir=parent, ignore_cleanup_errors=True) as work:
        study = _study(arguments, loaders, whole, Path(work))
        plan = workflow.plan_of(path := write_yaml(Path(work, f"{NAME}.yaml"), study), options)
        if workflow.given(options, "--dry-run", "--dryrun", "-n", "--conda-create-envs-only"):
            return workflow.snakemake(path, options, "environments")
        print("Making any envs that are missing, a minute or so each. The budget doesn't cover that.", file=sys.stderr)
        spent = time.time() - began
        workflow.snakemake(path, options, "environments", "--conda-create-envs-only", "--quiet", "all")
        started = time.time() - spent
        study["race"] |= {"started": started, "deadline": started + arguments.budget - REPORTING_S}
        print(f"The budget of {arguments.budget:.0f} s runs from now.", file=sys.stderr)
        if workflow.snakemake(write_yaml(path, study), options, "--quiet", "all"):
            return 1
    return _deliver(Path(plan["folder"]), whole, arguments, time.time() - started)


def worker_counts() -> list[int]:
    """The usual number, then its alternatives."""
    usual = min(usable_cores(), MOST_USUAL_WORKERS)
    return [usual, usual // 2, 2 * usual]


def _loaders(typed: list[str] | None) -> list[str]:
    shipped = shipped_loaders()
    names = re.findall(r"[^\s,]+", " ".join(typed).lower()) if typed else [*LIKELY, *shipped]
    for name in (name for name in names if name not in shipped):
        raise UserError(f"--loaders: {unknown('loader', name, shipped)}")
    return list(dict.fromkeys(["pytorch", *names]))


def _study(arguments: Namespace, loaders: list[str], whole: sampling.Whole, work: Path) -> Json:
    workers = worker_counts()
    consumer = f"step:{arguments.step_ms:f}ms" if arguments.step_ms is not None else arguments.model or "none"
    if own := OWN_MODEL.fullmatch(consumer):
        consumer = f"{Path(own['file']).expanduser().absolute()}:{own['function']}"
    storage, storages = arguments.storage, {}
    if storage.startswith("s3://"):
        bucket, _, prefix = storage.removeprefix("s3://").partition("/")
        storage, storages = "bucket", {"bucket": {"bucket": bucket, "prefix": prefix}}
    size = arguments.samples or sampling.usual_size(whole, workers[0] * arguments.batch_size)
    dataset = sampling.link_sample(whole, size, work / "sample") | {"size": arguments.size, "skip_unreadable": True}
    grid = {
        "dataset": whole.root.name or "images",
        "loader": loaders,
        "recipe": ["default", "tuned"],
        "workers": workers,
    }
    grid |= {"consumer": consumer, "batch_size": arguments.batch_size, "storage": storage}
    race = {"started": time.time(), "deadline": 0, "workers": workers, "epochs": arguments.epochs}
    race |= {"command": shlex.join(["loaderbench", *sys.argv[1:]]), "whole": whole.facts()}
    study = {"datasets": {grid["dataset"]: dataset}, "storages": storages, "experiments": {"race": grid}}
    study |= {"repeats": REPEATS, "seconds": 2, "data_dir": str(work / "data"), "race": race}
    return study | ({"memory_limit_mb": arguments.max_memory} if arguments.max_memory else {})


def _deliver(folder: Path, whole: sampling.Whole, arguments: Namespace, took_s: float) -> int:
    advice: Json = read_record(folder / "advice.json") | {"took_s": took_s, "report": str(folder / "report.html")}
    print(f"\n{read_record(folder / 'tables.json')['advice']}\n")
    script = folder / "load_data.py"
    script.unlink(missing_ok=True)
    if advice["loader"]:
        settings: Json = {key: advice[key] for key in ("loader", "recipe", "workers", "batch_size", "device")}
        write_atomically(script, standalone.script(whole, arguments.size, **settings))
        advice["script"] = str(script)
        print(f"Script: {script}{'' if advice['storage'] == 'local' else ' (it reads from the local disk)'}")
    print(f"Report: {advice['report']}")
    for path in filter(None, (folder / "advice.json", arguments.json)):
        write_atomically(path, json.dumps(advice, indent=2) + "\n")
    return 0 if advice["loader"] else 1
