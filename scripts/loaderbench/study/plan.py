"""From a study to its plan: every cell, and every job that measures or reports it."""

import os
import shlex
import time
from pathlib import Path

from loaderbench.envs.cuda_builds import choose_build
from loaderbench.errors import UserError
from loaderbench.host.hardware import describe_hardware, usable_cores, visible_gpus
from loaderbench.locations import ENVS, PAGE_FILES, STUDIES, WORKFLOW
from loaderbench.results.earlier import fill_from_earlier
from loaderbench.schema.jobs import (
    AggregateJob,
    CellJob,
    ConvertJob,
    Job,
    MeasureJob,
    ModelJob,
    PageJob,
    PlotJob,
    ShrinkJob,
    TraceJob,
    TransformJob,
)
from loaderbench.schema.parts import Cluster
from loaderbench.schema.plan import Plan
from loaderbench.schema.serial import Json, from_json
from loaderbench.schema.study import PlanOptions, Settings, Study
from loaderbench.study.builder import JobBuilder, Target, stage_code
from loaderbench.study.grid import Resolved, expand, located
from loaderbench.study.identity import digest, revision
from loaderbench.study.order import set_priorities
from loaderbench.study.paths import expanded
from loaderbench.study.places import Places
from loaderbench.study.rows import add_rows
from loaderbench.study.selection import jobs_of_rows, jobs_to_rerun, select, want_only
from loaderbench.study.study_file import find_study, load_study
from loaderbench.study.validation import check
from loaderbench.study.yaml_files import read_yaml

RESERVED_NAMES = ("records", "logs", "reference")
CLUSTER_IDENTITY = ("name", "partition", "gpu_type", "constraint", "exclusive", "cpus_per_node")
AS_IN_A_STUDY_FILE = PlanOptions()


def read_settings(config: Json) -> Settings:
    """Returns Snakemake's `config`, checked and with its defaults filled in.

    Snakemake does neither when this workflow is included as a module.
    """
    config = read_yaml(WORKFLOW / "config" / "config.yaml") | config
    config["study"] = str(config["study"])
    for key in ("only", "rerun"):
        if isinstance(config[key], str):
            config[key] = [config[key]]
    check(config, "settings", "--config")
    return from_json(Settings, config)


def make_plan(config: Json, use_conda: bool, invoked_in: Path) -> Plan:
    """Returns the plan of the study file that `config` names."""
    settings = read_settings(config)
    path = find_study(settings.study, invoked_in)
    if path.stem in RESERVED_NAMES:
        raise UserError(f"{path}: results/{path.stem} has another use; rename the study")
    as_typed = path.stem if path.parent == STUDIES else os.path.relpath(path, invoked_in)
    return plan_study(
        load_study(path),
        settings,
        use_conda=use_conda,
        name=path.stem,
        origin=str(path),
        command=_command(as_typed, settings),
    )


def plan_study(
    study: Study,
    settings: Settings,
    *,
    use_conda: bool,
    name: str,
    origin: str,
    command: str,
    options: PlanOptions = AS_IN_A_STUDY_FILE,
) -> Plan:
    """Returns a study's plan. Error messages name `origin` as the study's file, and `command` reruns the study."""
    target = _target(study.device if settings.device == "auto" else settings.device, settings.cluster)
    data_dir = expanded(settings.data_dir or study.data_dir or "resources").absolute()
    results_dir = expanded(settings.results_dir)
    builder = JobBuilder(
        study=study,
        options=options,
        target=target,
        places=Places(str(data_dir), str(results_dir)),
        use_conda=use_conda,
        stage_dir=settings.stage_dir,
    )
    plan = Plan(
        study=name,
        folder=str(results_dir / name),
        data_dir=str(data_dir),
        results_dir=str(results_dir),
        device=target.device,
        cluster=settings.cluster,
        revision=revision(),
        only_reports=not settings.measure,
        command=command,
        jobs=builder.jobs,
    )
    with located(origin):
        cells = expand(study, staged=bool(settings.stage_dir), as_exported=options.as_exported)
        _check_folders(cells, data_dir, results_dir / name)
        add_rows(plan, cells, builder)
    set_priorities(plan)
    if settings.only or plan.only_reports:
        rows = [] if plan.only_reports else select(plan.rows, settings.only, "--only")
        want_only(plan, jobs_of_rows(plan, rows))
        fill_from_earlier(plan, builder.jobs)
    if settings.rerun:
        plan.rerun = jobs_to_rerun(plan, select(plan.rows, settings.rerun, "--rerun"))
    _hold_stores(plan)
    _add_reporting(plan, builder)
    return plan


def _command(study: str, settings: Settings) -> str:
    """Returns the command that runs this study again."""
    command = ["loaderbench", "run", study]
    if settings.cluster:
        command += ["--profile", "profiles/slurm"]
    given = {"device": settings.device, "data_dir": settings.data_dir}
    changed = [f"{key}={value}" for key, value in given.items() if value not in (None, "auto")]
    if changed:
        command += ["--config", *changed]
    return shlex.join(command)


def _target(device: str, cluster: Cluster | None) -> Target:
    """Returns the machine that the runs are measured on. `device` may be `auto`."""
    gpus = cluster.gpus_per_node if cluster else len(visible_gpus())
    if device == "cuda" and not gpus:
        cause = "the cluster's `gpus_per_node` is 0" if cluster else "nvidia-smi finds no working GPU here"
        raise UserError(f"device is cuda, but {cause}; use `device: cpu` to run without one")
    device = "cuda" if gpus and device != "cpu" else "cpu"
    if cluster:
        identity = digest([getattr(cluster, key) for key in CLUSTER_IDENTITY])
    else:
        identity = digest(describe_hardware(device), usable_cores())
    build = choose_build(device, cluster)
    return Target(
        device=device,
        gpus=gpus,
        digest=identity,
        is_cluster=cluster is not None,
        cuda_build=build,
        loading_partition=cluster.partition_for_cpus if cluster else None,
    )


def _check_folders(cells: list[Resolved], *written: Path) -> None:
    """Raises if the pipeline can't write to one of these folders, or would write into a user's dataset."""
    sources = [resolved.dataset.source for resolved in cells]
    # COCO is exempt: its annotations list its images, so files written into its folder can't be mistaken for samples.
    read_whole = {source.path for source in sources if source.is_whole_folder and source.kind != "coco"}
    for folder in written:
        if set("{}?#") & set(str(folder)):  # Snakemake takes braces for wildcards, and libraries the rest for URLs
            raise UserError(f"{folder}: the pipeline can't write to a path with any of {{ }} ? # in it")
        for source in read_whole:
            if folder.resolve().is_relative_to(source):
                raise UserError(f"{folder} would be written inside the dataset {source}; move one of them")


def _hold_stores(plan: Plan) -> None:
    """Makes each store wait for the checks of the user's transforms and models, so that a mistake shows early."""
    for run in plan.jobs_of(MeasureJob):
        if not run.wanted:
            continue
        needed = plan.needs_of(run)
        checks = [job.id for job in needed if isinstance(job, TransformJob | ModelJob)]
        for job in needed:
            if isinstance(job, ShrinkJob | ConvertJob):
                job.needs = list(dict.fromkeys(job.needs + checks))


def _add_reporting(plan: Plan, builder: JobBuilder) -> None:
    """Adds the jobs for the tables, the traces, the figures and the page. Each job's digest includes the last one's."""
    env = builder.environment(ENVS / "report.yaml")
    needs: list[Job] = [job for job in plan.jobs.values() if job.wanted and (job.timed or isinstance(job, CellJob))]
    # If only some jobs are wanted, the tables also show the other jobs' records, which are not Snakemake inputs. The
    # current time then goes into the digest, so that the tables are made again every time.
    moment = 0 if all(job.wanted for job in plan.jobs.values()) else time.time()
    identity: object = [plan.rows, plan.ceilings, env.digest, plan.study, moment]
    for kind in (AggregateJob, TraceJob, PlotJob, PageJob):
        job = kind(title=f"{kind.stage} {plan.study}", folder=plan.folder)
        template = digest([file.read_bytes().decode() for file in PAGE_FILES]) if kind is PageJob else ""
        builder.add(job, {"cells": identity, "code": [stage_code(job), template]}, env, needs)
        # The record's name tells which plan the study's folder is up to date with.
        job.output = f"{plan.folder}/.{job.id}.json"
        job.log = f"{plan.results_dir}/logs/{job.stage}/{plan.study}.log"
        plan.reports[kind.stage] = job.id
        needs = [job]
        identity = job.id
