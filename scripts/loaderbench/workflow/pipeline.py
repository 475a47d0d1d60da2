"""The plan as Snakemake sees it: what the rule files call."""

import gc
import os
import shlex
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from inspect import signature
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError
from snakemake.io import ancient

from loaderbench.errors import UserError
from loaderbench.host.disk import write_atomically
from loaderbench.locations import INSTALLED, PACKAGE, user_cache
from loaderbench.results.records import STATE, read_plan
from loaderbench.schema.jobs import JOB_TYPES, DatasetJob, Job
from loaderbench.schema.serial import Json
from loaderbench.study.identity import digest
from loaderbench.study.plan import Amendment, make_plan
from loaderbench.study.resources import RESOURCE_NAMES, cluster_resources
from loaderbench.workflow.due import announcement, reasons
from loaderbench.workflow.lifecycle import Lifecycle, stop
from loaderbench.workflow.private import Running, skip_backups
from loaderbench.workflow.repair import repair
from loaderbench.workflow.targets import forced_jobs, spell_targets
from loaderbench.workflow.telling import say
from loaderkit.parallel import is_large

EVERY_CORE = 100_000  # Snakemake cuts a job's threads down to --cores


class Pipeline:
    def __init__(self, workflow: Any, config: Json, amend: Amendment | None = None) -> None:
        gc.set_threshold(100_000)  # a large study is millions of objects, and few of them become garbage
        self.running = running = Running(workflow)
        running.keep_envs_in(user_cache() / "envs")
        self.due: list[Job] = []
        self._forced: set[str] = set()
        if running.is_main_process:
            try:
                self.plan = make_plan(config, running.use_conda, running.invoked_in, amend)
            except (UserError, OSError) as error:
                stop(error)
            running.before_dag(self._take_stock)
        else:  # on a cluster's node, where the study's files may have changed since
            self.plan = read_plan()
        self.jobs = dict(self.plan.jobs)
        self.run = Lifecycle(self.plan, running, self.launch)
        self._by_wildcards = {frozenset(job.wildcards.items()): job for job in self.jobs.values() if job.wildcards}
        skip_backups(self._is_output)

    def _take_stock(self) -> None:
        """Once the command line's targets are known, and before Snakemake looks at any file."""
        try:
            spell_targets(self.running, self.plan)
            self._forced = forced_jobs(self.running, self.plan)
            for name in self._forced:
                self.jobs[name].again = True
            self.due, losses = repair(self.plan)
            if not self.running.is_dry_run:
                self.run.require_writable(self.due)
        except (UserError, OSError) as error:
            stop(error)
        if "fetch" in self.running.named:
            return
        explained = reasons(self.plan, self.due) if self.running.is_dry_run and self.plan.every_run else []
        # A race is announced when its clock runs, and not for the steps before it.
        if self.plan.every_run or self.running.is_dry_run or any(job.limits.deadline for job in self.due):
            say("\n".join([*losses, announcement(self.plan, self.due), *explained]))

    def job(self, wildcards: Any) -> Job:
        if job := self._by_wildcards.get(frozenset(wildcards.items())):
            return job
        raise WorkflowError(f"The study {self.plan.study} makes no such file as it is now. --summary lists its files.")

    def report(self, stage: str) -> Job:
        return self.jobs[self.plan.reports[stage]]

    def outputs_of(self, *stages: str) -> list[str]:
        return [job.output for job in self.jobs.values() if job.stage in stages and job.wanted]

    def from_the_network(self) -> list[str]:
        """The records of the jobs that a node with no network couldn't do."""
        in_buckets = [job.output for job in self.plan.jobs_of(DatasetJob) if job.source.remote and job.wanted]
        return [*self.outputs_of("download", "weights"), *in_buckets]

    def made_by(self, *stages: str) -> Callable[[Any], list[str]]:
        """An input function for what a job needs from these stages."""

        def inputs(wildcards: Any) -> list[str]:
            job, paths = self.job(wildcards), list[str]()
            for needed in (self.jobs[name] for name in job.needs if self.jobs[name].stage in stages):
                # A finished job doesn't run again because a deleted store is remade for another.
                if job.again or not Path(job.output).exists() or Path(needed.output).exists():
                    own = [str(Path(needed.output).parent)] * needed.owns_folder + [needed.output]
                    # A job's name already changes with its inputs, so their times must not count.
                    paths += own if needed.id in self._forced else map(ancient, own)
            return paths

        inputs.__signature__ = signature(inputs)  # type: ignore[attr-defined]  # Snakemake asks for it at every job
        return inputs

    def reference_on_cluster(self, wildcards: Any) -> list[str]:
        """On one machine, priorities put a reference's preparation first, and its failure holds up no other cell.

        A cluster starts whatever is ready, so there a run waits for it, unless it failed last time.
        """
        job = self.job(wildcards)
        needed = [self.jobs[name] for name in self.plan.for_reference(job) if self.plan.cluster]
        if not (job.again or not Path(job.output).exists()) or any(each.failure_path.exists() for each in needed):
            return []
        return [ancient(each.output) for each in needed]

    def for_references(self, wildcards: Any) -> list[str]:
        """What is to be made again only because it is some run's reference."""
        due = {job.id for job in self.due} if self.plan.every_run else set()
        needed = {name for each in due for name in self.plan.for_reference(self.jobs[each])}
        return [self.jobs[name].output for name in sorted(needed & due)]

    def if_outdated(self, stage: str) -> Callable[[Any], list[str]]:
        """An input that is newer than the study's tables or figures if they must be made again, and otherwise none.

        Their names don't change with the plan, and Snakemake doesn't miss a record that is gone.
        """

        def inputs(wildcards: Any) -> list[str]:
            current = not self.running.is_main_process or (Path(self.report(stage).output).exists() and not self.due)
            return [] if current else [_just_written(stage, self.plan.study)]

        return inputs

    def if_asked_again(self, wildcards: Any) -> list[str]:
        """An input that is newer than the job's record if it must run though it has one, and otherwise none."""
        asked = self.running.is_main_process and self.job(wildcards).again
        return [_just_written("again", self.plan.study)] if asked else []

    def env(self, wildcards: Any) -> str:
        return self.job(wildcards).env

    def priority(self, wildcards: Any) -> int:
        return self.job(wildcards).priority

    @property
    def measuring_threads(self) -> int:
        """On one machine a timed run takes every core, so that nothing else runs beside it."""
        return 1 if self.plan.cluster else EVERY_CORE

    def converting_threads(self, wildcards: Any) -> int:
        sizes = self.job(wildcards).sizes
        return self.measuring_threads if is_large(sizes.count, sizes.bytes) else 1

    def auditing_threads(self, wildcards: Any) -> int:
        """An audit is a whole loader with its workers, so only a few fit in memory at once, or on a GPU."""
        at_once = 2 if self.plan.device == "cuda" else 4
        return 1 if self.plan.cluster else max(self.running.cores // at_once, 1)

    def resources(self, stage: str) -> dict[str, Callable[..., Any]]:
        if not (cluster := self.plan.cluster):
            return {}

        def resource(name: str) -> Callable[..., Any]:
            def value(wildcards: Any, attempt: int) -> Any:
                job = self.report(stage) if stage in self.plan.reports else self.job(wildcards)
                return cluster_resources(job, cluster, attempt)[name]

            return value

        return {name: resource(name) for name in RESOURCE_NAMES}

    @cached_property
    def launch(self) -> str:
        """The start of every job's command line. The path of the job's record follows."""
        path = [str(_import_path())]
        if self.running.use_conda:
            python = "PYTHONNOUSERSITE=1 python"
        else:
            python, path = shlex.quote(sys.executable), [*path, *filter(None, [os.environ.get("PYTHONPATH")])]
        python = f"MPLCONFIGDIR={shlex.quote(str(user_cache() / 'matplotlib'))} {python}"
        python = f"PYTHONDONTWRITEBYTECODE=1 {python}" if INSTALLED else python
        return f"PYTHONUTF8=1 PYTHONPATH={shlex.quote(os.pathsep.join(path))} {python} -P -m loaderbench.runner.job"

    def _is_output(self, path: Path) -> bool:
        folders = [f"{self.plan.data_dir}/{kind.folder_name}" for kind in JOB_TYPES.values() if kind.owns_folder]
        return any(map(path.is_relative_to, (*folders, self.plan.folder, f"{self.plan.results_dir}/records")))


@cache
def _just_written(why: str, study: str) -> str:
    write_atomically(sign := STATE / "outdated" / why / study, str(time.time()))
    return str(sign)


def _import_path() -> Path:
    """A folder that holds loaderbench and nothing else, as the packages installed beside it would shadow an env's."""
    if not INSTALLED:
        return PACKAGE.parent
    link = user_cache() / "packages" / digest(str(PACKAGE)) / "loaderbench"
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(PACKAGE)
    return link.parent
