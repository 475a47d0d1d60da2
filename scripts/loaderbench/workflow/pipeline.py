"""The plan as Snakemake sees it: the functions that the rule files call."""

import gc
import os
import shlex
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from inspect import signature
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError

from loaderbench.errors import UserError
from loaderbench.locations import INSTALLED, PACKAGE, user_cache
from loaderbench.results.records import read_plan
from loaderbench.schema.jobs import JOB_TYPES, CellJob, DatasetJob, Job
from loaderbench.schema.plan import Plan
from loaderbench.schema.serial import Json
from loaderbench.study.identity import digest
from loaderbench.study.plan import make_plan
from loaderbench.study.resources import RESOURCE_NAMES, cluster_resources
from loaderbench.workflow.conda_envs import CondaEnvs
from loaderbench.workflow.inputs import Inputs
from loaderbench.workflow.lifecycle import Lifecycle, stop
from loaderbench.workflow.outlook import look_ahead
from loaderbench.workflow.private import Invocation, skip_backups
from loaderbench.workflow.telling import say
from loaderkit.parallel import is_large

EVERY_CORE = 100_000  # Snakemake cuts a job's threads down to --cores
AUDITS_AT_ONCE = {"cpu": 4, "cuda": 2}  # each is a whole loader with its workers, so only a few fit in memory

InputFunction = Callable[[Any], list[str]]


class Pipeline:
    """Plans the study that `config` names. With the key `plan`, it takes a plan that a program has written there."""

    def __init__(self, workflow: Any, config: Json) -> None:
        gc.set_threshold(100_000)  # a large study is millions of objects, and few of them become garbage
        self._invocation = Invocation(workflow)
        self._plan_is_given = "plan" in config
        with _stopping_cleanly():
            self.plan = self._load_plan(config)
        # A plan that was read from a file would parse a job again at every access.
        self.plan.jobs = dict(self.plan.jobs)
        self._by_wildcards = {frozenset(job.wildcards.items()): job for job in self.plan.jobs.values() if job.wildcards}
        self._inputs = Inputs(self.plan)  # as they are on a cluster's node; `_begin` works out the main process's
        self._envs = CondaEnvs(self.plan, self._invocation)
        self.lifecycle = Lifecycle(self.plan, self._invocation, self._envs, self.python, self._plan_is_given)
        # Only the main process prepares the study and makes the envs, so on a cluster's node both count as done.
        self._has_begun = not self._invocation.is_main_process
        self._has_envs = not self._invocation.is_main_process
        skip_backups(self._is_output)

    def _load_plan(self, config: Json) -> Plan:
        if not self._invocation.is_main_process:  # on a cluster's node, where the study's files may have changed since
            return read_plan()
        if self._plan_is_given:
            return read_plan(Path(config["plan"]))
        return make_plan(config, self._invocation.use_conda, self._invocation.invoked_in)

    def _begin(self) -> None:
        """Prepares the study, once: claims its folders, sets damaged outputs aside and works out the jobs' inputs.

        This must happen after Snakemake knows its targets, but before it looks at any output. That moment is
        Snakemake's first call of an input function, so each of those calls this method.
        """
        if self._has_begun:
            return
        self._has_begun = True
        invocation = self._invocation
        forced = self._forced_by_options()
        with _stopping_cleanly():
            self.lifecycle.claim()
            outlook = look_ahead(self.plan, forced=forced | set(self.plan.rerun))
            if not invocation.is_dry_run:
                self.lifecycle.require_writable(outlook.to_do)
        self._inputs = outlook.inputs

        invocation.force(self.plan.jobs[name].output for name in self.plan.rerun)
        # Cells with loading nodes have rules of their own, and `--forcerun measure_run` is meant for them too.
        of_cells = [job for job in self.plan.jobs_of(CellJob) if job.id in forced]
        invocation.force(job.output for job in of_cells if job.cell.loading_nodes)
        # The tables, figures and page have the same paths in every plan, and only each job's hidden record has the
        # digest in its name. Asked for just a table, Snakemake wouldn't notice that this record is missing. So these
        # jobs are forced.
        reporting = [self.plan.jobs[name] for name in self.plan.reports.values()]
        invocation.force(job.output for job in reporting if outlook.to_do or not job.has_record)

        if not self._plan_is_given and "fetch" not in invocation.targets:
            say(outlook.text(with_reasons=invocation.is_dry_run))

    def _forced_by_options(self) -> set[str]:
        """Returns the ids of the jobs that --forcerun, --force or --forceall name."""
        if self._invocation.forces_all:
            return set(self.plan.jobs)
        named = self._invocation.forced
        if not named:
            return set()
        named |= {os.path.relpath(name) for name in named if not Path(name).is_absolute()}  # as Snakemake spells it
        forced = set()
        for job in self.plan.jobs.values():
            by_rule = job.rule and any(name.endswith(job.rule) for name in named)  # a module's rules may have a prefix
            by_folder = job.owns_folder and str(Path(job.output).parent) in named
            if by_rule or by_folder or job.output in named:
                forced.add(job.id)
        return forced

    def _job(self, wildcards: Any) -> Job:
        self._begin()
        job = self._by_wildcards.get(frozenset(wildcards.items()))
        if job is None:
            raise WorkflowError(
                f"The study {self.plan.study} makes no such file as it is now. --summary lists its files."
            )
        return job

    def every(self, *patterns: str) -> InputFunction:
        """Returns an input function for all of the study's records with one of these patterns of path."""
        folders = _fixed_parts(patterns)

        def paths(wildcards: Any) -> list[str]:
            self._begin()
            return [job.output for job in self.plan.jobs.values() if job.wanted and job.output.startswith(folders)]

        return paths

    def needed(self, *patterns: str) -> InputFunction:
        """Returns an input function for the files with one of these patterns of path that a job reads."""
        folders = _fixed_parts(patterns)

        def paths(wildcards: Any) -> list[str]:
            job = self._job(wildcards)
            needed = [earlier for earlier in self.plan.needs_of(job) if earlier.output.startswith(folders)]
            return self._inputs.paths(job, needed)

        paths.__signature__ = signature(paths)  # type: ignore[attr-defined]  # Snakemake asks for it at every job
        return paths

    def needed_by_reference(self, wildcards: Any) -> list[str]:
        job = self._job(wildcards)
        return self._inputs.paths_for_reference(job)

    def missing_for_references(self, wildcards: Any) -> list[str]:
        """Returns the missing outputs, such as stores, that are needed by the references of timed jobs that may run."""
        self._begin()
        paths = set[str]()
        for job in self.plan.jobs.values():
            if job.wanted and job.timed and self._inputs.may_run(job):
                paths.update(needed.output for needed in self.plan.reference_needs_of(job) if not needed.has_record)
        return sorted(paths)

    def datasets_in_buckets(self) -> list[str]:
        """Returns the records of the datasets that a node with no network couldn't scan."""
        return [job.output for job in self.plan.jobs_of(DatasetJob) if job.source.remote and job.wanted]

    def env(self, wildcards: Any) -> str | None:
        return self._env_of(self._job(wildcards))

    def reporting_env(self, wildcards: Any) -> str | None:
        self._begin()
        return self._env_of(self.plan.report_job("aggregate"))

    def _env_of(self, job: Job) -> str | None:
        """Returns the job's env file, or None if that env can't be made. The job then starts only to report that."""
        invocation = self._invocation
        # Snakemake first asks for an env once it knows all its jobs, just before it would make their envs itself.
        if not self._has_envs:
            self._has_envs = True
            if invocation.use_conda and (invocation.executes or invocation.only_creates_envs):
                with _stopping_cleanly():
                    self._envs.make_missing()
        return None if job.env in self.plan.broken_envs else job.env

    def priority(self, wildcards: Any) -> int:
        return self._job(wildcards).priority

    @property
    def measuring_threads(self) -> int:
        """On one machine a timed run takes every core, so that nothing else runs beside it."""
        return 1 if self.plan.cluster else EVERY_CORE

    def converting_threads(self, wildcards: Any) -> int:
        sizes = self._job(wildcards).sizes
        return self.measuring_threads if is_large(sizes.count, sizes.bytes) else 1

    def auditing_threads(self, wildcards: Any) -> int:
        if self.plan.cluster:
            return 1
        return max(self._invocation.cores // AUDITS_AT_ONCE[self.plan.device], 1)

    def resources(self, stage: str) -> dict[str, Callable[..., Any]]:
        """Returns a function for each resource that a job of this stage asks a cluster for."""
        cluster = self.plan.cluster
        if not cluster:
            return {}

        def resource(name: str) -> Callable[..., Any]:
            def value(wildcards: Any, attempt: int) -> Any:
                job = self.plan.report_job(stage) if stage in self.plan.reports else self._job(wildcards)
                return cluster_resources(job, cluster, attempt)[name]

            return value

        return {name: resource(name) for name in RESOURCE_NAMES}

    @cached_property
    def python(self) -> str:
        """The shell command that starts Python in a job's env, with the variables that let it import loaderbench."""
        search_path = [str(_import_path())]
        variables = {"PYTHONUTF8": "1", "MPLCONFIGDIR": str(user_cache() / "matplotlib")}
        if INSTALLED:
            variables["PYTHONDONTWRITEBYTECODE"] = "1"
        if self._invocation.use_conda:
            program = "python"
            variables["PYTHONNOUSERSITE"] = "1"
        else:
            program = sys.executable
            if os.environ.get("PYTHONPATH"):
                search_path.append(os.environ["PYTHONPATH"])
        variables = {"PYTHONPATH": os.pathsep.join(search_path)} | variables
        assignments = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
        return " ".join([*assignments, shlex.quote(program), "-P"])

    def _is_output(self, path: Path) -> bool:
        """Whether the path is an output of ours, and not of a workflow that includes ours as a module."""
        folders = [f"{self.plan.data_dir}/{kind.folder_name}" for kind in JOB_TYPES.values() if kind.owns_folder]
        return any(map(path.is_relative_to, (*folders, self.plan.folder, f"{self.plan.results_dir}/records")))


def _fixed_parts(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """Returns each pattern up to its first wildcard."""
    return tuple(pattern.partition("{")[0] for pattern in patterns)


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """Ends Snakemake with one line at a user's mistake within the block, and at once at Ctrl-C.

    Snakemake calls the rules' functions from asyncio, which would hold Ctrl-C back until they have returned.
    """
    gets_signals = threading.current_thread() is threading.main_thread()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler) if gets_signals else None
    try:
        yield
    except (UserError, OSError) as error:
        stop(error)
    finally:
        if handler is not None:
            signal.signal(signal.SIGINT, handler)


def _import_path() -> Path:
    """Returns a folder that holds only loaderbench, as packages installed beside it would shadow an env's."""
    if not INSTALLED:
        return PACKAGE.parent
    link = user_cache() / "packages" / digest(str(PACKAGE)) / "loaderbench"
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(PACKAGE)
    return link.parent
