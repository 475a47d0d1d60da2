"""The plan as Snakemake sees it: what the rule files call."""

import logging
import os
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from snakemake.deployment.conda import Env
from snakemake.exceptions import CreateCondaEnvironmentException
from snakemake.io import ancient
from snakemake.logging import logger
from snakemake.settings.types import DeploymentMethod
from snakemake.shell import shell

from loaderbench.disk import locked, write_atomically
from loaderbench.errors import UserError
from loaderbench.model.jobs import JOB_TYPES
from loaderbench.model.serial import Json
from loaderbench.planning.identity import digest
from loaderbench.planning.jobs import log_pattern, output_pattern
from loaderbench.planning.layout import INSTALLED, PACKAGE, user_cache
from loaderbench.planning.plan import Amendment, announcement, make_plan
from loaderbench.planning.resources import RESOURCE_NAMES, cluster_resources
from loaderbench.records import PLAN_VARIABLE, read_plan, write_plan

EVERY_CORE = 100_000  # Snakemake cuts a job's threads down to --cores
CHATTER = ("Select jobs", "Execute ", "Activating conda", "Finished jobid")  # each job prints its own line


def stop(error: object) -> NoReturn:
    sys.exit(f"loaderbench: {error}")


class Pipeline:
    def __init__(self, workflow: Any, config: Json, amend: Amendment | None = None) -> None:
        self.workflow = workflow
        deployment = workflow.deployment_settings
        self.use_conda = DeploymentMethod.CONDA in deployment.deployment_method
        deployment.conda_prefix = deployment.conda_prefix or user_cache() / "envs"
        if workflow.is_main_process:
            try:
                self.plan = make_plan(config, self.use_conda, Path(workflow.workdir_init), amend)
            except (UserError, OSError) as error:
                stop(error)
            print(announcement(self.plan), file=sys.stderr)
        else:  # on a cluster's node, where the study's files may have changed since
            self.plan = read_plan()
        self.jobs = self.plan.jobs
        self.folder = self.plan.folder
        self._configure_installers()
        self._survive_broken_envs()
        if not workflow.modifier.is_main_snakefile():
            self._run_as_module()

    # What rules are made of. Rules with no {job} in their output name the job instead.

    def output(self, stage: str) -> str:
        if stage in self.plan.reports:
            return self.jobs[self.plan.reports[stage]].output
        return output_pattern(JOB_TYPES[stage], self.plan.data_dir, self.plan.results_dir)

    def log(self, stage: str) -> str:
        if stage in self.plan.reports:
            return self.jobs[self.plan.reports[stage]].log
        return log_pattern(JOB_TYPES[stage], self.plan.results_dir)

    def outputs_of(self, *stages: str) -> list[str]:
        return [job.output for job in self.jobs.values() if job.stage in stages]

    def inputs(self, wildcards: Any) -> list[str]:
        # A job's name already changes with its inputs, so their times must not count.
        job, asked = self.jobs[wildcards.job], self.workflow.dag_settings
        inputs = [self.jobs[name].output for name in job.needs]
        if Path(job.output).exists() and not (asked.forceall or asked.forcerun or asked.forcetargets):
            # Nor does a finished job run again because a deleted store is remade for another.
            inputs = [path for path in inputs if Path(path).exists()]
        return [ancient(path) for path in inputs]

    def env(self, wildcards: Any) -> str:
        return self.jobs[wildcards.job].env

    def priority(self, wildcards: Any) -> int:
        return self.jobs[wildcards.job].priority

    @property
    def measuring_threads(self) -> int:
        """On one machine a timed run takes every core, so that nothing else runs beside it."""
        return 1 if self.plan.cluster else EVERY_CORE

    def auditing_threads(self, wildcards: Any) -> int:
        """An audit is a whole loader with its workers, so only a few fit in memory at once, or on a GPU."""
        at_once = 2 if self.plan.device == "cuda" else 4
        return 1 if self.plan.cluster else max((self.workflow.resource_settings.cores or 1) // at_once, 1)

    def resources(self, stage: str) -> dict[str, Callable[..., Any]]:
        if not (cluster := self.plan.cluster):
            return {}

        def resource(name: str) -> Callable[..., Any]:
            def value(wildcards: Any, attempt: int) -> Any:
                job = self.jobs[wildcards.get("job") or self.plan.reports[stage]]
                return cluster_resources(job, cluster, attempt)[name]

            return value

        return {name: resource(name) for name in RESOURCE_NAMES}

    @cached_property
    def launch(self) -> str:
        """The start of every job's command line. The job's name follows."""
        path = [str(_import_path())]
        if self.use_conda:
            python = "PYTHONNOUSERSITE=1 python"
        else:
            python, path = shlex.quote(sys.executable), [*path, *filter(None, [os.environ.get("PYTHONPATH")])]
        python = f"MPLCONFIGDIR={shlex.quote(str(user_cache() / 'matplotlib'))} {python}"
        python = f"PYTHONDONTWRITEBYTECODE=1 {python}" if INSTALLED else python
        return f"PYTHONPATH={shlex.quote(os.pathsep.join(path))} {python} -P -m loaderbench.job"

    # The run's start and end.

    def start(self) -> None:
        if bool(self.plan.cluster) != self.workflow.non_local_exec:
            stop("a cluster needs both its executor and its `cluster` settings; use --profile profiles/slurm")
        # With its rate limiter on, Snakemake goes over all waiting jobs many times a second, even during a timed run.
        self.workflow.scheduler.job_rate_limiter = None
        logger.addFilter(lambda record: record.levelno > logging.INFO or not str(record.msg).startswith(CHATTER))
        state = Path(".snakemake/loaderbench").absolute()
        try:
            state.mkdir(mode=0o700, parents=True, exist_ok=True)  # the plan has the mirrors' full URLs
            # Snakemake's own lock outlives a SIGKILL. This one ends with the process.
            self._lock = locked(state / "lock", wait=False)
            self._plan_path = state / f"plan-{digest(self.plan.reports, self.plan.cluster)}.json"
            write_plan(self._plan_path, self.plan)
        except BlockingIOError:
            stop("another study is running in this folder, and the two would disturb each other's timings")
        except OSError as error:
            stop(error)
        os.environ[PLAN_VARIABLE] = str(self._plan_path)

    def finish(self) -> None:
        self._plan_path.unlink(missing_ok=True)
        if Path(self.output("aggregate")).exists():
            self._print_conclusion()

    def finish_despite_failures(self) -> None:
        """Snakemake skips the tables and figures when a job has failed. Make them from what there is."""
        reports = [self.jobs[self.plan.reports[stage]] for stage in self.plan.reports]
        if Path(reports[0].output).exists():
            return  # the tables are whole, and something made from them failed
        context = {}
        for env in self.workflow.dag.conda_envs.values() if self.use_conda else ():
            if _file_of(env) == reports[0].env:
                context = {"conda_env": env.address, "conda_base_path": self.workflow.conda_base_path}
        if self.use_conda and not context:
            return  # the tables were not asked for
        with suppress(Exception):  # the job has said what went wrong
            for job in reports:
                shell("{command}", command=f"{self.launch} {job.id}", **context)
                Path(job.output).unlink()  # these tables are not the final ones
            self._print_conclusion()
        self._plan_path.unlink(missing_ok=True)

    def _print_conclusion(self) -> None:
        if self.plan.every_run:  # otherwise whoever chose the runs has the last word
            ranking = Path(self.folder, "ranking.txt").read_text("utf-8")
            print(f"\n{ranking}\nResults: {self.folder}\nReport: {self.folder}/report.html", file=sys.stderr)

    def _run_as_module(self) -> None:
        """Snakemake ignores a module's handlers, so they are put in front of the main workflow's when it starts."""
        workflow, execute = self.workflow, self.workflow.execute

        def chain(own: Callable[[], object], theirs: Callable[[Any], object]) -> Callable[[Any], object]:
            return lambda log: (own(), theirs(log))

        def execute_with_handlers(*arguments: Any, **settings: Any) -> Any:
            workflow._onstart = chain(self.start, workflow._onstart)
            workflow._onsuccess = chain(self.finish, workflow._onsuccess)
            workflow._onerror = chain(self.finish_despite_failures, workflow._onerror)
            return execute(*arguments, **settings)

        workflow.execute = execute_with_handlers

    def _configure_installers(self) -> None:
        os.environ.setdefault("CONDA_REGISTER_ENVS", "false")  # or conda would write to ~/.conda
        os.environ["PIP_NO_CACHE_DIR"] = "1"  # a cached FFCV wheel is tied to the env that built it
        if self.plan.cluster and self.plan.device == "cuda":  # a login node has no driver for conda to see
            os.environ.setdefault("CONDA_OVERRIDE_CUDA", str(self.plan.cluster.cuda_version))

    def _survive_broken_envs(self) -> None:
        """Snakemake stops at an env that it can't create. Have only the jobs that need that env fail."""
        create, broken = Env.create, self.plan.broken_envs

        def create_or_note(env: Env, dryrun: bool = False) -> Any:
            if _file_of(env) in broken:
                return env.address
            try:
                if dryrun:
                    return create(env, dryrun)
                Path(env.address).parent.mkdir(parents=True, exist_ok=True)
                with locked(Path(f"{env.address}.lock")):  # a study in another folder may be making it too
                    return create(env, dryrun)
            except CreateCondaEnvironmentException as error:
                if self.workflow.execution_settings is None:  # --conda-create-envs-only
                    raise
                log = Path(self.plan.results_dir, "logs", "env", f"{Path(_file_of(env)).stem}.log")
                write_atomically(log, str(error))
                broken[_file_of(env)] = str(log)
                print(f"FAILED to create the env {_file_of(env)}\n  log: {log}", file=sys.stderr)
                return env.address

        Env.create = create_or_note  # type: ignore[method-assign,assignment]


def _import_path() -> Path:
    """A folder that holds loaderbench and nothing else, as the packages installed beside it would shadow an env's."""
    if not INSTALLED:
        return PACKAGE.parent
    link = user_cache() / "packages" / digest(str(PACKAGE)) / "loaderbench"
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(PACKAGE)
    return link.parent


def _file_of(env: Env) -> str:
    return os.path.normpath(env.file.get_path_or_uri(secret_free=True))
