"""The plan as Snakemake sees it: what the rule files call."""

import fcntl
import logging
import os
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from snakemake.deployment.conda import Env
from snakemake.exceptions import CreateCondaEnvironmentException
from snakemake.io import ancient
from snakemake.logging import logger
from snakemake.settings.types import DeploymentMethod
from snakemake.shell import shell

from loaderbench.disk import write_atomically
from loaderbench.errors import UserError
from loaderbench.planning.identity import digest
from loaderbench.planning.jobs import log_pattern, output_pattern
from loaderbench.planning.layout import PACKAGE, user_cache
from loaderbench.planning.plan import announcement, make_plan
from loaderbench.planning.resources import RESOURCE_NAMES, cluster_resources
from loaderbench.records import PLAN_VARIABLE, Json, read_plan, write_record

EVERY_CORE = 100_000  # Snakemake cuts a job's threads down to --cores
CHATTER = ("Select jobs", "Execute ", "Activating conda", "Finished jobid")  # each job prints its own line


def stop(error: object) -> NoReturn:
    sys.exit(f"loaderbench: {error}")


class Pipeline:
    def __init__(self, workflow: Any, config: Json) -> None:
        self.workflow = workflow
        deployment = workflow.deployment_settings
        self.use_conda = DeploymentMethod.CONDA in deployment.deployment_method
        deployment.conda_prefix = deployment.conda_prefix or user_cache() / "envs"
        if workflow.is_main_process:
            try:
                self.plan = make_plan(config, self.use_conda, Path(workflow.workdir_init))
            except (UserError, OSError) as error:
                stop(error)
            print(announcement(self.plan), file=sys.stderr)
        else:  # on a cluster's node, where the study's files may have changed since
            self.plan = read_plan()
        self.jobs: dict[str, Json] = self.plan["jobs"]
        self.folder = self.plan["folder"]
        self._configure_installers()
        self._survive_broken_envs()

    # What rules are made of. Rules with no {job} in their output name the job instead.

    def output(self, stage: str) -> str:
        if stage in ("aggregate", "plot"):
            return self.jobs[self.plan[stage]]["output"]
        return output_pattern(stage, Path(self.plan["data_dir"]), Path(self.plan["results_dir"]))

    def log(self, stage: str) -> str:
        if stage in ("aggregate", "plot"):
            return self.jobs[self.plan[stage]]["log"]
        return log_pattern(stage, Path(self.plan["results_dir"]))

    def outputs_of(self, *stages: str) -> list[str]:
        return [job["output"] for job in self.jobs.values() if job["stage"] in stages]

    def inputs(self, wildcards: Any) -> list[str]:
        # A job's name already changes with its inputs, so their times must not count.
        job, asked = self.jobs[wildcards.job], self.workflow.dag_settings
        inputs = [self.jobs[name]["output"] for name in job["needs"]]
        if Path(job["output"]).exists() and not (asked.forceall or asked.forcerun or asked.forcetargets):
            # Nor does a finished job run again because a deleted store is remade for another.
            inputs = [path for path in inputs if Path(path).exists()]
        return [ancient(path) for path in inputs]

    def env(self, wildcards: Any) -> str:
        return self.jobs[wildcards.job]["env"]

    def priority(self, wildcards: Any) -> int:
        return self.jobs[wildcards.job]["priority"]

    @property
    def measuring_threads(self) -> int:
        """On one machine a timed run takes every core, so that nothing else runs beside it."""
        return 1 if self.plan["cluster"] else EVERY_CORE

    def auditing_threads(self, wildcards: Any) -> int:
        """An audit is a whole loader with its workers, so only a few fit in memory at once, or on a GPU."""
        at_once = 2 if self.plan["device"] == "cuda" else 4
        return 1 if self.plan["cluster"] else max((self.workflow.resource_settings.cores or 1) // at_once, 1)

    def resources(self, stage: str) -> dict[str, Callable[..., Any]]:
        def resource(name: str) -> Callable[..., Any]:
            def value(wildcards: Any, attempt: int) -> Any:
                job = self.jobs[wildcards.get("job") or self.plan[stage]]
                return cluster_resources(job, self.plan["cluster"], attempt)[name]

            return value

        return {name: resource(name) for name in RESOURCE_NAMES} if self.plan["cluster"] else {}

    @property
    def launch(self) -> str:
        """The start of every job's command line. The job's name follows."""
        path = [str(PACKAGE.parent)]
        if self.use_conda:
            python = "PYTHONNOUSERSITE=1 python"
        else:
            python, path = shlex.quote(sys.executable), [*path, *filter(None, [os.environ.get("PYTHONPATH")])]
        return f"PYTHONPATH={shlex.quote(os.pathsep.join(path))} {python} -P -m loaderbench.job"

    # The run's start and end.

    def start(self) -> None:
        if bool(self.plan["cluster"]) != self.workflow.non_local_exec:
            stop("a cluster needs both its executor and its `cluster` settings; use --profile profiles/slurm")
        # With its rate limiter on, Snakemake goes over all waiting jobs many times a second, even during a timed run.
        self.workflow.scheduler.job_rate_limiter = None
        logger.addFilter(lambda record: record.levelno > logging.INFO or not str(record.msg).startswith(CHATTER))
        state = Path(".snakemake/loaderbench").absolute()
        try:
            state.mkdir(mode=0o700, parents=True, exist_ok=True)  # the plan has the mirrors' full URLs
            # Snakemake's own lock outlives a SIGKILL. This one ends with the process.
            self._lock = (state / "lock").open("w")
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                stop("another study is running in this folder, and the two would disturb each other's timings")
            except OSError:
                pass  # not every cluster file system has locks
            self._plan_path = state / f"plan-{digest(self.plan['plot'], self.plan['cluster'])}.json"
            write_record(self._plan_path, self.plan)
        except OSError as error:
            stop(error)
        os.environ[PLAN_VARIABLE] = str(self._plan_path)

    def finish(self) -> None:
        self._plan_path.unlink(missing_ok=True)
        if Path(self.output("aggregate")).exists():
            self._print_conclusion()

    def finish_despite_failures(self) -> None:
        """Snakemake skips the tables and figures when a job has failed. Make them from what there is."""
        reports = [self.jobs[self.plan[stage]] for stage in ("aggregate", "plot")]
        if Path(reports[0]["output"]).exists():
            return  # only the figures failed
        context = {}
        for env in self.workflow.dag.conda_envs.values() if self.use_conda else ():
            if _file_of(env) == reports[0]["env"]:
                context = {"conda_env": env.address, "conda_base_path": self.workflow.conda_base_path}
        if self.use_conda and not context:
            return  # the tables were not asked for
        with suppress(Exception):  # the job has said what went wrong
            for job in reports:
                shell("{command}", command=f"{self.launch} {job['id']}", **context)
                Path(job["output"]).unlink()  # these tables are not the final ones
            self._print_conclusion()
        self._plan_path.unlink(missing_ok=True)

    def _print_conclusion(self) -> None:
        print(f"\n{Path(self.folder, 'ranking.txt').read_text()}\nResults: {self.folder}", file=sys.stderr)

    def _configure_installers(self) -> None:
        os.environ["PIP_NO_CACHE_DIR"] = "1"  # a cached FFCV wheel is tied to the env that built it
        if self.plan["cluster"] and self.plan["device"] == "cuda":  # a login node has no driver for conda to see
            os.environ.setdefault("CONDA_OVERRIDE_CUDA", str(self.plan["cluster"]["cuda_version"]))

    def _survive_broken_envs(self) -> None:
        """Snakemake stops at an env that it can't create. Have only the jobs that need that env fail."""
        create, broken = Env.create, self.plan["broken_envs"]

        def create_or_note(env: Env, dryrun: bool = False) -> Any:
            if _file_of(env) in broken:
                return env.address
            try:
                return create(env, dryrun)
            except CreateCondaEnvironmentException as error:
                if self.workflow.execution_settings is None:  # --conda-create-envs-only
                    raise
                log = Path(self.plan["results_dir"], "logs", "env", f"{Path(_file_of(env)).stem}.log")
                write_atomically(log, str(error))
                broken[_file_of(env)] = str(log)
                print(f"FAILED to create the env {_file_of(env)}\n  log: {log}", file=sys.stderr)
                return env.address

        Env.create = create_or_note  # type: ignore[method-assign,assignment]


def _file_of(env: Env) -> str:
    return os.path.normpath(env.file.get_path_or_uri(secret_free=True))
