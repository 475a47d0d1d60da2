"""Race the loaders on a sample of your data, and say which to use."""

import json
import re
import shlex
import shutil
import sys
import time
import uuid
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path, PurePath

from loaderbench.advise import exporting, sampling, shrinks
from loaderbench.advise.export_folder import SCRIPT
from loaderbench.advise.machine import Machine, machine_of
from loaderbench.advise.planning import add_race
from loaderbench.advise.race import MOST_REPEATS
from loaderbench.advise.types import (
    ADVICE,
    ADVICE_TEXT,
    NEXT_ADVICE,
    NEXT_ADVICE_TEXT,
    NEXT_PICTURE,
    PICTURE,
    REPORTING_S,
    Race,
)
from loaderbench.cli import fetch, reading
from loaderbench.cli.options import given, is_dry_run
from loaderbench.cli.quantities import count, megabytes, milliseconds, seconds
from loaderbench.envs.bootstrap import path_with_conda
from loaderbench.errors import UserError, unknown
from loaderbench.host.disk import write_atomically
from loaderbench.host.writable import require_writable_folder
from loaderbench.inspect.survey import Survey, survey
from loaderbench.inspect.wording import survey_text
from loaderbench.results.records import read_json, read_record
from loaderbench.schema.jobs import AS_IS, DatasetJob, ModelJob, TransformJob
from loaderbench.schema.parts import TransformRef
from loaderbench.schema.plan import Plan
from loaderbench.schema.records import DatasetResult, TransformResult
from loaderbench.schema.serial import Json
from loaderbench.schema.study import LoaderEntry
from loaderbench.study.entries import all_loaders, require_adapter, resolve_loader, shipped_loaders
from loaderbench.study.own_code import anchored
from loaderbench.study.packages import package_name
from loaderbench.study.paths import expanded
from loaderbench.study.transforms import resolve_transform
from loaderbench.study.yaml_files import write_yaml
from loaderbench.timing.page_cache import FITS
from loaderbench.workflow import launching as workflow
from loaderbench.workflow.claims import claim
from loaderbench.workflow.leftovers import RACE_MARK, RACE_PREFIX

# Roughly the fastest first, so that a short budget is spent where it is likeliest to count.
LIKELY = (
    "pytorch",
    "pyav",
    "torchdata",
    "dali",
    "ffcv",
    "grain",
    "spdl",
    "litdata",
    "webdataset",
    "mosaic",
    "datasets",
)
MOST_USUAL_WORKERS = 16


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help=reading.PATH_HELP)
    consumer = parser.add_mutually_exclusive_group()
    consumer.add_argument(
        "--model",
        help="such as resnet50, fasterrcnn, tiny-gpt, tiny-speech or tiny-video; or file.py:function",
    )
    consumer.add_argument("--step-ms", type=milliseconds, help="how long your accelerator takes over one batch")
    parser.add_argument(
        "--batch-size", type=count, help="default: 64 images, 8 windows of text, 16 recordings or 8 clips"
    )
    parser.add_argument(
        "--size", type=count, default=224, help="the side of the images that a preset transform gives; default: 224"
    )
    transforms = (
        "for images: imagenet, randaugment, paper, or your own file.py:name; default: imagenet, or paper for detection"
    )
    parser.add_argument("--transform", metavar="T", help=transforms)
    packages = "a pip requirement of your transform, model or adapter; repeat it for more"
    parser.add_argument("--with", dest="packages", action="append", default=[], metavar="PACKAGE", help=packages)
    loaders = "names, or your own adapter.py; default: all; pytorch is always among them"
    parser.add_argument("--loaders", nargs="+", metavar="LOADER", help=loaders)
    shrunk = "smaller copies to try apart, such as jpeg:256 raw:256, h264:256, tokens or none; default: the usual ones"
    parser.add_argument("--shrink", nargs="+", metavar="HOW", help=shrunk)
    parser.add_argument(
        "--storage", default=AS_IS, help="local, source, s3, lan, wan, or s3://bucket/prefix; default: where PATH lies"
    )
    parser.add_argument("--ranks", type=count, default=1, help="training processes that share this machine; default: 1")
    caches = "default: cold if the dataset won't fit in memory"
    parser.add_argument("--cache", choices=["warm", "cold"], help=caches)
    parser.add_argument("--max-memory", type=megabytes, metavar="8GB", help="rule out what takes more")
    parser.add_argument("--resumable", action="store_true", help="pick only among those that resume exactly")
    parser.add_argument("--epochs", type=count, help="pick for the whole training, conversion included")
    parser.add_argument("--budget", type=seconds, default="10m", metavar="10m", help="making the envs comes on top")
    parser.add_argument(
        "--samples", type=count, help="how many to race on; default: 2,048 images or more, or by the medium"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the advice here too")
    reading.add_flags(parser)


def main(arguments: Namespace) -> int:
    began, options = time.time(), arguments.snakemake
    loaders, parent = _loaders(arguments.loaders), Path("resources").absolute()
    cluster = workflow.cluster_of(options)
    machine = machine_of(cluster)
    for written in filter(None, (parent, arguments.json)):
        reading.require_outside(written, arguments.path)
    if arguments.json:
        reading.require_writable(arguments.json)
    workflow.require_working_folder()
    require_writable_folder(parent)
    require_writable_folder(workflow.results_dir_of(options) / "advice")
    whole = survey(arguments.path, reading.given_keys(arguments), arguments.samples or sampling.FEWEST_SAMPLES)
    print(f"{survey_text(whole)}\n", flush=True)
    task, medium = whole.source.task, whole.source.medium
    if not arguments.loaders:
        for_medium = shipped_loaders(medium)
        loaders = {name: name for name in loaders if name in for_medium}
    if arguments.resumable:
        loaders = _with_a_state(loaders, bool(arguments.loaders), medium)
    named_shrinks = shrinks.named(arguments.shrink, medium)
    usual = "imagenet" if (medium, task) == ("image", "classification") else whole.source.traits.transform
    arguments.transform = anchored(arguments.transform or usual, Path.cwd())
    transform = resolve_transform(arguments.transform, task, medium)
    for requirement in arguments.packages:
        package_name(requirement)
    with _race_folder(parent, on_cluster=bool(cluster)) as work:
        study = _study(arguments, loaders, whole, machine, work)
        plan = workflow.plan_of(path := write_yaml(Path(work, "advice.yaml"), study), options, add_race)
        snakemake = partial(workflow.snakemake, path, options, verbose=arguments.verbose)
        if all(row.unsupported for row in plan.rows) and (refused := plan.rows[0].unsupported):
            raise UserError(f"no loader can run: {refused.message}")
        if is_dry_run(options) or given(options, "--conda-create-envs-only"):
            return snakemake("environments")
        spent = time.time() - began
        if plan.cluster and fetch.download(path, options, arguments.verbose):  # its nodes may have no network
            return 2
        if any(isinstance(job, TransformJob | ModelJob) for job in plan.jobs.values()) and snakemake("transforms"):
            return 2
        _add_shrunk(study, named_shrinks, _output_side(plan, arguments.size), whole, machine)
        path_with_conda(Path(sys.executable))  # which installs it if need be, before the clock runs
        print(f"The budget is {arguments.budget:.0f} s. {_uncounted(plan)} count.", file=sys.stderr)
        envs_s = 0
        while True:
            started = time.time() - spent
            study["race"] |= {"started": started, "deadline": started + arguments.budget - REPORTING_S}
            write_yaml(path, study)
            if snakemake():
                return 1
            advice = read_json(Path(plan.folder, NEXT_ADVICE))
            started += advice["envs_s"]
            spent = Path(plan.folder, NEXT_ADVICE).stat().st_mtime - started  # a first answer's report is free
            envs_s += advice["envs_s"]
            advice |= {"took_s": time.time() - started, "envs_s": envs_s}
            _deliver(advice, plan, whole, transform, arguments)
            if not advice["first_answer"]:
                return 0 if advice["loader"] else 1
            study["race"]["first_answer"], arguments.go_on = False, "The first answer stands, with its script."


@contextmanager
def _race_folder(parent: Path, on_cluster: bool) -> Iterator[Path]:
    """A folder for the sample's stores, which is removed at the end."""
    folder = parent / f"{RACE_PREFIX}{uuid.uuid4().hex[:8]}"
    with claim(parent, [folder.name], "advice", on_cluster):
        folder.mkdir(mode=0o700)
        try:
            (folder / RACE_MARK).touch()  # by which `clean` knows the folder, should this process be killed
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _uncounted(plan: Plan) -> str:
    more = ["waiting in the queue"] * bool(plan.cluster) + ["auditing the pick's resuming"] * plan.resumable
    return ", ".join(
        ["Making an env, a minute or so", *(f"and {each}" for each in more), "don't" if more else "doesn't"]
    )


def worker_counts(cores: int, ranks: int = 1) -> list[int]:
    """For each rank: the usual number, then its alternatives."""
    usual = min(max(cores // ranks, 1), MOST_USUAL_WORKERS)
    return [usual, usual // 2, 2 * usual]


def _resumes(name: str, medium: str) -> bool:
    return bool(resolve_loader(name, {}).for_medium(medium).about.resume)


def _with_a_state(loaders: dict[str, str], named: bool, medium: str = "image") -> dict[str, str]:
    """And the baseline. Whether the user's own has one shows in its audit."""
    able = [name for name, adapter in loaders.items() if name != adapter or _resumes(name, medium)]
    if not able:
        others = ", ".join(name for name in shipped_loaders(medium) if _resumes(name, medium))
        raise UserError(f"--resumable: none of these loaders has a way of resuming; {others} do")
    if named and (lacking := [name for name in loaders if name not in (*able, "pytorch")]):
        print(f"Left out, with no way of resuming: {', '.join(lacking)}.", file=sys.stderr)
    return {name: loaders[name] for name in ("pytorch", *able)}


def _loaders(typed: list[str] | None) -> dict[str, str]:
    """Each one's name and its adapter, in the order in which to try them."""
    shipped, own, names = all_loaders(), dict[str, str](), []
    for word in typed or [*LIKELY, *shipped]:
        for part in [word] if Path(word).is_file() else re.findall(r"[^\s,]+", word):
            if part.endswith(".py"):
                path = expanded(part).resolve()
                name = path.name if path.stem in shipped else path.stem
                require_adapter(resolve_loader(name, {name: LoaderEntry(str(path))}))
                if own.setdefault(name, str(path)) != str(path):
                    raise UserError(f"--loaders: two files are both called {path.name}; rename one")
            elif part.lower() in shipped:
                names.append(part.lower())
            else:
                raise UserError(f"--loaders: {unknown('loader', part, shipped)}")
    return {"pytorch": "pytorch"} | own | {name: name for name in names}


def _study(arguments: Namespace, loaders: dict[str, str], whole: Survey, machine: Machine, work: Path) -> Json:
    arguments.batch_size = arguments.batch_size or whole.source.traits.batch_size
    workers = worker_counts(machine.cores, arguments.ranks)
    consumer = f"step:{arguments.step_ms:f}ms" if arguments.step_ms is not None else arguments.model or "none"
    storage, storages = "local" if arguments.storage == AS_IS and not whole.source.remote else arguments.storage, {}
    if storage.startswith("s3://"):
        bucket, _, prefix = storage.removeprefix("s3://").partition("/")
        storage, storages = "bucket", {"bucket": {"bucket": bucket, "prefix": prefix}}
    all_workers = arguments.ranks * workers[0]
    size = arguments.samples or sampling.usual_size(whole, all_workers * arguments.batch_size, all_workers)
    dataset = sampling.entry(whole, size) | {"size": arguments.size}
    name = PurePath(whole.source.path).name or "images"
    own = {name: LoaderEntry(path) for name, path in loaders.items() if name != path}
    grid = {"dataset": name, "workers": workers, "batch_size": arguments.batch_size, "storage": storage}
    grid |= {"consumer": anchored(consumer, Path.cwd()), "transform": arguments.transform}
    cold = storage == "local" and whole.bytes > FITS * machine.memory
    grid |= {"ranks": arguments.ranks, "cache": arguments.cache or ("cold" if cold else "warm")}
    grid["resume"] = arguments.resumable
    tuned = [loader for loader in loaders if resolve_loader(loader, own).about.tuned]
    experiments = {"race": grid | {"loader": tuned, "recipe": ["default", "tuned"]}}
    if untuned := [loader for loader in loaders if loader not in tuned]:
        experiments = {"untuned": grid | {"loader": untuned}} | experiments
    command = shlex.join(["loaderbench", *sys.argv[1:]])
    first_s = sampling.first_seconds(whole, arguments.budget)
    race = Race(
        time.time(),
        0,
        command,
        workers,
        arguments.epochs,
        sampling.facts(whole),
        list(own),
        first_s,
        consumer != "none",
    )
    study: Json = {"datasets": {name: dataset}, "storages": storages, "experiments": experiments, "race": asdict(race)}
    study["race"]["free_bytes"] = shutil.disk_usage(work).free
    study["race"] |= {"node": list(machine), "resumable": arguments.resumable, "first_answer": not arguments.resumable}
    study |= {
        "loaders": {name: {"adapter": entry.adapter} for name, entry in own.items()},
        "packages": arguments.packages,
    }
    study |= {
        "repeats": MOST_REPEATS,
        "seconds": race.first_seconds,
        "warm_up_seconds": first_s / 4,
        "one_reference": True,
    }
    study["data_dir"] = str(work / "data")
    study["seed"] = int(time.time()) % 10**9  # a new one each time, so that no earlier run is taken for this one's
    return study | ({"memory_limit_mb": arguments.max_memory} if arguments.max_memory else {})


def _output_side(plan: Plan, size: int) -> int:
    """The longer side of what the transform returns. The user's own has been tried by now."""
    shapes = (read_record(job.output, TransformResult).result.shape for job in plan.jobs_of(TransformJob))
    return max(next(shapes, [3, size, size])[1:])


def _add_shrunk(study: Json, named: list[str] | None, output_side: int, whole: Survey, machine: Machine) -> None:
    """Every shipped loader gets its cells, as it isn't known yet which will lead."""
    grid, free = study["experiments"]["race"], study["race"]["free_bytes"]
    if named is None:
        warm = grid["cache"] == "warm" and grid["storage"] == "local"
        room = shrinks.Room(free, FITS * machine.memory if warm else None)
        names, reasons = shrinks.usual(output_side, whole.sizes, sampling.facts(whole), room)
    else:
        names, reasons = named, ["--shrink none was given"] * (not named)
    study["race"] |= {"shrinks": names, "not_shrunk": reasons}
    if names:
        shipped = [loader for loader in grid["loader"] if loader not in study["loaders"]]
        study["experiments"]["shrunk"] = grid | {"loader": shipped, "recipe": "tuned", "shrink": names}


def _as_measured(choice: Json, plan: Plan, whole: Survey, arguments: Namespace) -> Json:
    """The data of an export, and where it reads that from."""
    [job] = plan.jobs_of(DatasetJob)
    scanned = read_record(job.output, DatasetResult).result
    levels = scanned.dataset.levels | job.source.levels
    as_is = any(row.format == AS_IS and row.cell.loader == choice["loader"] for row in plan.rows)
    copied = (whole.packed or whole.source.remote) and not as_is and whole.source.medium != "text"
    own = job.source.own | ({"as_is": False} if copied else {})
    classes = whole.source.classes if whole.all_classes else []
    source = replace(whole.source, size=arguments.size, classes=classes, own=own, levels=levels)
    storage = AS_IS if arguments.storage == AS_IS or not source.remote else "local"
    if arguments.storage.startswith("s3://"):
        storage = f"{arguments.storage.rstrip('/')}/loaderbench"
    return {"source": source, "storage": storage, "formats": [*whole.formats, *scanned.converted]}


def _export_of(
    choice: Json, plan: Plan, whole: Survey, transform: TransformRef, arguments: Namespace
) -> exporting.Export:
    loader = resolve_loader(choice["loader"], {}).for_medium(whole.source.medium)
    return exporting.Export(
        loader=loader.set_up(plan.resumable, exported=True),
        transform=transform,
        packages=arguments.packages,
        **{key: choice[key] for key in ("recipe", "workers", "batch_size", "device", "shrink")},
        **_as_measured(choice, plan, whole, arguments),
    )


def _deliver(advice: Json, plan: Plan, whole: Survey, transform: TransformRef, arguments: Namespace) -> None:
    folder = Path(plan.folder)
    advice["report"] = str(folder / "report.html")
    print(f"\n{(folder / NEXT_ADVICE_TEXT).read_text('utf-8')}\n")
    advice["script"] = None
    shrunk = advice["shrunk"]
    choices = [each for each in (advice, shrunk) if each and each["loader"] in all_loaders()]
    if choices:
        exports = [_export_of(choice, plan, whole, transform, arguments) for choice in choices]
        written = exporting.export(exports[0], folder, *exports[1:])
        for choice, export in zip(choices, exports, strict=True):
            choice["script"] = str(written.folder / export.script)
        if written.kept:
            print(
                f"The new export is in {written.folder}. Nothing else was replaced, as {'; and '.join(written.kept)}."
            )
    elif (folder / SCRIPT).exists():
        print(f"Nothing was exported. {folder / SCRIPT} is from an earlier advice, and is left as it is.")
    if advice["script"]:
        is_emulated = any(row.storage and not row.storage.bucket for row in plan.rows)
        print(f"Script: {advice['script']}{' (it reads from the local disk)' if is_emulated else ''}")
    elif advice["loader"]:
        print("Script: none, as that loader is your own.")
    (folder / PICTURE).unlink(missing_ok=True)
    if shrunk:
        shrunk["picture"] = str((folder / NEXT_PICTURE).replace(folder / PICTURE)) if shrunk["loss"] else None
        print(
            f"{'Tokens' if shrunk['shrink'] == 'tokens' else 'Shrunk'}: {shrunk['script']}"
            + f", with crops from both in {shrunk['picture']}" * bool(shrunk["loss"])
        )
    print(f"Report: {advice['report']}", flush=True)
    (folder / NEXT_ADVICE_TEXT).replace(folder / ADVICE_TEXT)
    (folder / NEXT_ADVICE).unlink()
    for path in filter(None, (folder / ADVICE, arguments.json)):
        write_atomically(path, json.dumps(advice, indent=2) + "\n")
