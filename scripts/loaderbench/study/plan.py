"""From a study to its plan."""

import os
import shlex
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from loaderbench.errors import UserError
from loaderbench.host.hardware import describe_hardware, usable_cores, visible_gpus
from loaderbench.locations import ENVS, PAGE_TEMPLATE, STUDIES, WORKFLOW, is_shipped
from loaderbench.results.earlier import fill_from_earlier
from loaderbench.schema.jobs import (
    REPORTING,
    CellJob,
    ConvertJob,
    MeasureJob,
    ModelJob,
    PageJob,
    ShrinkJob,
    TransformJob,
)
from loaderbench.schema.parts import Cluster
from loaderbench.schema.plan import Ceilings, Plan, Row
from loaderbench.schema.serial import Json, from_json
from loaderbench.schema.study import Settings, Study
from loaderbench.study.grid import Resolved, expand, located
from loaderbench.study.identity import digest, revision
from loaderbench.study.jobs import JobBuilder, stage_code
from loaderbench.study.order import set_priorities
from loaderbench.study.paths import expanded
from loaderbench.study.places import Places
from loaderbench.study.references import can_take_turns, references, with_settled_repeats
from loaderbench.study.selection import ask_again, select, want_only
from loaderbench.study.study_file import find_study, load_study, precision_of
from loaderbench.study.validation import check
from loaderbench.study.yaml_files import read_yaml

RESERVED_NAMES = ("records", "logs", "reference")
CLUSTER_IDENTITY = ("name", "partition", "gpu_type", "constraint", "exclusive", "cpus_per_node")

Amendment = Callable[[Plan, JobBuilder], None]


def read_settings(config: Json) -> Settings:
    config = read_yaml(WORKFLOW / "config" / "config.yaml") | config  # a module gets only what it is given
    config["study"] = str(config["study"])
    config |= {key: [config[key]] for key in ("only", "rerun") if isinstance(config[key], str)}
    check(config, "settings", "--config")
    return from_json(Settings, config)


def make_plan(config: Json, use_conda: bool, invoked_in: Path, amend: Amendment | None = None) -> Plan:
    """`amend` is for a layer on top, which may change the jobs and add its own."""
    settings = read_settings(config)
    path = find_study(settings.study, invoked_in)
    if path.stem in RESERVED_NAMES:
        raise UserError(f"{path}: results/{path.stem} has another use; rename the study")
    study = load_study(path)
    device, gpus, machine = _machine(settings.device if settings.device != "auto" else study.device, settings.cluster)
    data_dir = expanded(settings.data_dir or study.data_dir or "resources").absolute()
    results_dir = expanded(settings.results_dir)
    with located(str(path)):
        cells = expand(study, staged=bool(settings.stage_dir))
        _check_folders(cells, data_dir, results_dir / path.stem)

    places = Places(str(data_dir), str(results_dir))
    builder = JobBuilder(study, device, machine, gpus, bool(settings.cluster), use_conda, places, settings.stage_dir)
    plan = Plan(
        study=path.stem,
        folder=str(results_dir / path.stem),
        data_dir=str(data_dir),
        results_dir=str(results_dir),
        device=device,
        cluster=settings.cluster,
        revision=revision(),
        only_reports=not settings.measure,
        command=_command(path.stem if path.parent == STUDIES else os.path.relpath(path, invoked_in), settings),
        jobs=builder.jobs,
    )
    with located(str(path)):
        _add_cells(plan, cells, builder, study)
    set_priorities(plan)
    if settings.only or plan.only_reports:
        want_only(plan, [] if plan.only_reports else select(plan.rows, settings.only, "--only"))
        fill_from_earlier(plan, builder.jobs)
    if settings.rerun:
        ask_again(plan, select(plan.rows, settings.rerun, "--rerun"))
    _hold_stores(plan)
    _add_reporting(plan, builder)
    if amend:
        amend(plan, builder)
    return plan


def _command(study: str, settings: Settings) -> str:
    """What runs this study again."""
    command = ["loaderbench", "run", study, *(["--profile", "profiles/slurm"] if settings.cluster else [])]
    given = {"device": settings.device, "data_dir": settings.data_dir}
    changed = [f"{key}={value}" for key, value in given.items() if value not in (None, "auto")]
    return shlex.join([*command, *(["--config", *changed] if changed else [])])


def _machine(device: str, cluster: Cluster | None) -> tuple[str, int, str]:
    """The device, the number of GPUs that a job can have, and what identifies the hardware."""
    gpus = cluster.gpus_per_node if cluster else len(visible_gpus())
    if device == "cuda" and not gpus:
        cause = "the cluster's `gpus_per_node` is 0" if cluster else "nvidia-smi finds no working GPU here"
        raise UserError(f"device is cuda, but {cause}; use `device: cpu` to run without one")
    device = "cuda" if gpus and device != "cpu" else "cpu"
    if cluster:
        return device, gpus, digest([getattr(cluster, key) for key in CLUSTER_IDENTITY])
    return device, gpus, digest(describe_hardware(device), usable_cores())


def _check_folders(cells: list[Resolved], *written: Path) -> None:
    sources = [each.dataset.source for each in cells]
    # COCO's annotations name each of its images, so nothing that lies beside them can be taken for one.
    read_whole = {source.path for source in sources if source.is_whole_folder and source.kind != "coco"}
    for folder in written:
        if set("{}?#") & set(str(folder)):  # Snakemake takes braces for wildcards, and libraries the rest for URLs
            raise UserError(f"{folder}: the pipeline can't write to a path with any of {{ }} ? # in it")
        for source in read_whole:
            if folder.resolve().is_relative_to(source):
                raise UserError(f"{folder} would be written inside the dataset {source}; move one of them")


def _add_cells(plan: Plan, cells: list[Resolved], builder: JobBuilder, study: Study) -> None:
    cells = _with_one_node_twins(cells, builder)
    plan.rows = [_row(each, builder) for each in cells]
    supported = [(each, row) for each, row in zip(cells, plan.rows, strict=True) if not row.unsupported]
    runnable = with_settled_repeats([each for each, _ in supported], study, plan.device)
    among = list({(each.loader.env, each.dataset.source.medium): each for each in runnable}.values())
    with_ceilings, for_ceilings = defaultdict(list), defaultdict(list)
    held_against = references(runnable, study)
    of_references = {key: builder.add_cell(each, among, None) for key, each in {id(r): r for r in held_against}.items()}
    for each, (_, row), reference in zip(runnable, supported, held_against, strict=True):
        audit, runs = of_references[id(reference)]
        beside = runs[0] if can_take_turns(each, study, plan.device) else None
        if each is not reference:
            audit, runs = builder.add_cell(each, among, beside)
        row.audit, row.runs, row.reference = audit.id, [run.id for run in runs], reference.cell
        if each.resume:
            row.resume, row.resume_way = builder.add_resume(audit, each).id, each.loader.about.resume
        if study.experiments[each.experiment].get("ceilings", study.ceilings) and not row.synthetic:
            with_ceilings[each.cell.workload].append(each)
            if beside:
                for_ceilings[each.cell.workload].append((each.cell, beside))
    for each in {(each.consumer, each.transform, each.cell.dataset): each for each in runnable}.values():
        builder.add_weights(each, among)
    for key, own in with_ceilings.items():
        # Drift cancels only for the cells of one reference, so it is that of the cells which can come nearest.
        nearest = sorted(for_ceilings[key], key=lambda pair: (pair[0].consumer != "none", -pair[0].cpus))
        jobs = builder.add_ceilings(own, among, nearest[0][1] if nearest else None)
        plan.ceilings.append(Ceilings(*key, [job.id for job in jobs]))


def _with_one_node_twins(cells: list[Resolved], builder: JobBuilder) -> list[Resolved]:
    """A cell's efficiency is against one node with as many ranks as each of its own, so that is measured too."""
    present = {(each.cell, each.experiment) for each in cells}
    spread = (each for each in cells if each.cell.nodes > 1 and not builder.unsupported(each))
    twins = {(each.cell.on_one_node, each.experiment): each for each in spread}
    return cells + [replace(each, cell=key[0], resume=False) for key, each in twins.items() if key not in present]


def _row(each: Resolved, builder: JobBuilder) -> Row:
    cell, about, source = each.cell, each.loader.about, each.dataset.source
    notes = list(about.notes)
    if described := about.describe(cell.recipe):
        notes.append(f"{cell.recipe}: {described}")
    if source.remote and not each.storage:
        notes.append("reads a copy on the local disk, and not the bucket")
    if about.workers == "threads":
        notes.append("workers are threads" + ("" if cell.workers else ", and 0 runs as 1"))
    return Row(
        experiment=each.experiment,
        cell=cell,
        bound=each.bound,
        kind=source.kind,
        task=source.task,
        medium=source.medium,
        size=source.size,
        consumer=each.consumer,
        storage=each.storage,
        library=each.loader.library,
        format=each.format,
        unpacked=bool(source.path) and not each.dataset.is_loose,
        options=each.loader.options_for(cell.recipe),
        synthetic=about.synthetic,
        threads=about.workers == "threads" or (cell.tuned and about.workers == "threads when tuned"),
        target_accuracy=each.target_accuracy,
        notes=notes,
        unsupported=builder.unsupported(each),
        api=about.api_for(cell.recipe),
        own=not is_shipped(each.loader.adapter),
        precision=precision_of(builder.study) or None,
    )


def _hold_stores(plan: Plan) -> None:
    """A store waits for the checks of the user's transforms and models, so that a mistake shows before long work."""
    for run in (run for run in plan.jobs_of(MeasureJob) if run.wanted):
        needed = [plan.jobs[name] for name in run.needs]
        checks = [job.id for job in needed if isinstance(job, TransformJob | ModelJob)]
        for store in (job for job in needed if isinstance(job, ShrinkJob | ConvertJob)):
            store.needs = list(dict.fromkeys(store.needs + checks))


def _add_reporting(plan: Plan, builder: JobBuilder) -> None:
    env = builder.environment(ENVS / "report.yaml")
    needs = [job for job in builder.jobs.values() if job.wanted and (job.timed or isinstance(job, CellJob))]
    # Nothing tells Snakemake when a record that isn't wanted appears, so such tables are made every time.
    moment = 0 if all(job.wanted for job in builder.jobs.values()) else time.time()
    identity: object = [plan.rows, plan.ceilings, env.digest, plan.study, moment, builder.study.race]
    for kind in REPORTING:
        job = kind(title=f"{kind.stage} {plan.study}", folder=plan.folder)
        template = digest(PAGE_TEMPLATE.read_text("utf-8")) if kind is PageJob else ""
        builder.add(job, {"cells": identity, "code": [stage_code(job), template]}, env, needs)
        # The record's name tells which plan the study's folder is up to date with.
        job.output, job.log = f"{plan.folder}/.{job.id}.json", f"{plan.results_dir}/logs/{job.stage}/{plan.study}.log"
        plan.reports[kind.stage], needs, identity = job.id, [job], job.id
