"""The plan: every job of a study, as one JSON document that the rules and the jobs both read."""

import os
import shlex
from collections import defaultdict
from pathlib import Path

from loaderbench.disk import format_bytes
from loaderbench.errors import UserError
from loaderbench.hardware import describe_hardware, usable_cores, visible_gpus
from loaderbench.planning.grid import Cell, expand, located
from loaderbench.planning.identity import digest, revision
from loaderbench.planning.jobs import JobBuilder
from loaderbench.planning.layout import ENVS, PAGE_TEMPLATE, STUDIES, WORKFLOW
from loaderbench.planning.resources import CLUSTER_DEFAULTS
from loaderbench.planning.study import check, find_study, load_study, read_yaml
from loaderbench.records import Json

RESERVED_NAMES = ("records", "logs", "reference")
TIMED = ("measure", "ceiling")
REPORTING = ("aggregate", "trace", "plot", "page")  # in this order, one job each
MOST_ROUNDS = 20
CLUSTER_IDENTITY = ("name", "partition", "gpu_type", "constraint", "exclusive", "cpus_per_node")


def make_plan(settings: Json, use_conda: bool, invoked_in: Path) -> Json:
    settings = read_yaml(WORKFLOW / "config" / "config.yaml") | settings  # a module gets only what it is given
    settings["study"] = str(settings["study"])
    check(settings, "settings", "--config")
    path = find_study(settings["study"], invoked_in)
    if path.stem in RESERVED_NAMES:
        raise UserError(f"{path}: results/{path.stem} has another use; rename the study")
    study = load_study(path)
    cluster = None if settings.get("cluster") is None else CLUSTER_DEFAULTS | settings["cluster"]
    device, gpus, machine = _machine(settings["device"] if settings["device"] != "auto" else study["device"], cluster)
    machine |= {"race": study["race"]["started"]} if study["race"] else {}  # advice is always measured afresh
    data_dir = Path(settings["data_dir"] or study["data_dir"] or "resources").expanduser().absolute()
    results_dir = Path(settings["results_dir"]).expanduser()
    with located(str(path)):
        cells = expand(study)
        _check_folders(cells, data_dir, results_dir / path.stem)

    builder = JobBuilder(study, device, machine, gpus, use_conda, data_dir, results_dir, settings["stage_dir"])
    rows = [_row(cell, builder) for cell in cells]
    ceilings = _ceilings(cells, rows, builder) if study["ceilings"] else {}
    _set_priorities(builder.jobs)
    named = path.stem if path.parent == STUDIES else os.path.relpath(path, invoked_in)
    plan = {
        "study": path.stem,
        "folder": str(results_dir / path.stem),
        "data_dir": str(data_dir),
        "results_dir": str(results_dir),
        "device": device,
        "cluster": cluster,
        "limits": {key: study[key] for key in ("timeout_seconds", "memory_limit_mb")},
        "revision": revision(),
        "broken_envs": {},
        "snakemake_pid": os.getpid(),
        "command": study["race"]["command"] if study["race"] else _command(named, settings),
        "race": study["race"],
        "rows": rows,
        "ceilings": ceilings,
        "jobs": builder.jobs,
    }
    if study["race"]:
        _add_race(plan, builder)
    _add_reporting(plan, builder)
    return plan


def _command(study: str, settings: Json) -> str:
    """What runs this study again."""
    command = ["loaderbench", "run", study, *(["--profile", "profiles/slurm"] if settings["cluster"] else [])]
    changed = [f"{key}={settings[key]}" for key in ("device", "data_dir") if settings[key] not in (None, "auto")]
    return shlex.join([*command, *(["--config", *changed] if changed else [])])


def _machine(device: str, cluster: Json | None) -> tuple[str, int, Json]:
    """The device, the number of GPUs that a job can have, and what identifies the hardware."""
    gpus = cluster["gpus_per_node"] if cluster else len(visible_gpus())
    if device == "cuda" and not gpus:
        cause = "the cluster's `gpus_per_node` is 0" if cluster else "nvidia-smi finds no working GPU here"
        raise UserError(f"device is cuda, but {cause}; use `device: cpu` to run without one")
    device = "cuda" if gpus and device != "cpu" else "cpu"
    if cluster:
        return (
            device,
            gpus,
            {key: cluster[key] for key in CLUSTER_IDENTITY},
        )
    return device, gpus, describe_hardware(device) | {"usable_cores": usable_cores()}


def _check_folders(cells: list[Cell], *written: Path) -> None:
    sources = {cell.source.path for cell in cells if cell.source.settings["kind"] == "folder"}
    for folder in written:
        if set("{}?#") & set(str(folder)):  # Snakemake takes braces for wildcards, and libraries the rest for URLs
            raise UserError(f"{folder}: the pipeline can't write to a path with any of {{ }} ? # in it")
        for source in sources:
            if source and folder.resolve().is_relative_to(source):
                raise UserError(f"{folder} would be written inside the dataset {source}; move one of them")


def _row(cell: Cell, builder: JobBuilder) -> Json:
    about, settings = cell.loader.about, cell.source.settings
    notes = list(about["notes"])
    if cell.point["recipe"] == "tuned" and about["tuned"]:
        notes.append(f"tuned: {about['tuned']}")
    if about["workers"] == "threads":
        notes.append("workers are threads" + ("" if cell.point["workers"] else ", and 0 runs as 1"))
    row = {
        "experiment": cell.experiment,
        "cell": cell.point,
        "bound": cell.bound,
        "dataset": {key: settings[key] for key in ("kind", "task", "size")},
        "consumer": cell.consumer,
        "storage": cell.storage,
        "library": cell.loader.adapter.stem,
        "format": cell.loader.format,
        "options": cell.loader.options_for(cell.point["recipe"]),
        "synthetic": about["synthetic"],
        "target_accuracy": cell.target_accuracy,
        "notes": notes,
        "unsupported": builder.unsupported(cell),
    }
    if not row["unsupported"]:
        audit, runs = builder.add_cell(cell)
        row |= {"audit": audit["id"], "runs": [run["id"] for run in runs]}
    return row


def _ceilings(cells: list[Cell], rows: list[Json], builder: JobBuilder) -> dict[str, list[str]]:
    """Each dataset's ceiling jobs."""
    by_dataset = defaultdict(list)
    for cell, row in zip(cells, rows, strict=True):
        if not row["unsupported"] and not row["synthetic"]:
            by_dataset[cell.point["dataset"]].append(cell)
    return {name: [job["id"] for job in builder.add_ceilings(own)] for name, own in by_dataset.items()}


def _set_priorities(jobs: dict[str, Json]) -> None:
    """All preparation first. Then repeat by repeat, with the loaders of one setting side by side, shuffled.

    One loader's recipes and bounds come next to each other, as they are compared most closely.
    """

    def turn(job: Json) -> tuple[object, ...]:
        cell = job.get("cell", {"loader": None})
        setting = [job["repeat"], {**cell, "loader": None, "recipe": None}]
        return job["repeat"], digest(setting), digest(setting, cell["loader"]), digest(setting, cell, job.get("bound"))

    runs = sorted((job for job in jobs.values() if job["stage"] in TIMED), key=turn, reverse=True)
    for priority, job in enumerate(runs, start=1):
        job["priority"] = priority
    stages = ("audit", "upload", "convert", "dataset", "download", "server", "check_bucket")
    for job in jobs.values():
        if job["stage"] not in TIMED:
            job["priority"] = len(runs) + 1 + stages.index(job["stage"])


def _add_race(plan: Json, builder: JobBuilder) -> None:
    """The jobs that choose, round by round, which of the plan's runs are made."""
    for job in builder.jobs.values():
        job["racing"] = job["stage"] not in ("download", "dataset", "check_bucket")
    rounds: list[Json] = []
    for number in range(MOST_ROUNDS):
        env, identity = builder.environment(ENVS / "report.yaml"), [plan["race"], number]
        rounds.append(builder.add("race", f"round{number}", identity, f"round {number + 1}", env, rounds[-1:]))
        rounds[-1] |= {"round": number, "priority": 0}
    plan["rounds"] = [job["id"] for job in rounds]


def _add_reporting(plan: Json, builder: JobBuilder) -> None:
    env, folder = builder.environment(ENVS / "report.yaml"), plan["folder"]
    needs = [job for job in builder.jobs.values() if job["stage"] in ("audit", *TIMED)]
    identity: object = [plan["rows"], plan["ceilings"], env.digest, plan["study"]]
    for stage in REPORTING:
        if stage == "page":
            identity = [identity, digest(PAGE_TEMPLATE.read_text())]
        job = builder.add(stage, stage, identity, f"{stage} {plan['study']}", env, needs)
        # The record's name tells which plan the study's folder is up to date with.
        job |= {"output": f"{folder}/.{job['id']}.json", "folder": folder, "priority": 0, "owns_folder": False}
        plan[stage] = job["id"]
        needs, identity = [job], job["id"]


def announcement(plan: Json) -> str:
    """What the study is about to cost."""
    jobs = plan["jobs"].values()
    to_do = [job for job in jobs if not Path(job["output"]).exists()]
    runs, runs_to_do = (sum(job["stage"] == "measure" for job in some) for some in (jobs, to_do))
    downloads = sum(job["new_bytes"] for job in to_do if job["stage"] == "download")
    if plan["race"]:
        return f"Racing up to {len(plan['rows']):,} candidates on {plan['device']}."
    disk = sum(job.get("new_bytes", 0) for job in to_do)
    return (
        f"Study {plan['study']}: {len(plan['rows']):,} cells, {runs:,} timed runs on {plan['device']} "
        f"({runs_to_do:,} to do). To download: {format_bytes(downloads)}. "
        f"Disk needed in {plan['data_dir']}: about {format_bytes(disk)}."
    )
