"""A study's start and end, whether it finishes, fails or is interrupted."""

import atexit
import logging
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn, TextIO

import psutil
from snakemake.logging import logger
from snakemake.shell import shell
from snakemake_interface_logger_plugins.common import LogEvent

from loaderbench.envs.cuda import shared_torch
from loaderbench.envs.sizes import left_to_make
from loaderbench.errors import UserError
from loaderbench.host import driver
from loaderbench.host.disk import locked, write_atomically
from loaderbench.host.hardware import visible_gpus
from loaderbench.host.writable import require_writable_folder, write_error
from loaderbench.interrupts import ending_signals
from loaderbench.locations import user_cache
from loaderbench.results.records import PLAN_VARIABLE, SNAKEMAKE_VARIABLE, STATE, write_plan
from loaderbench.schema.jobs import Job
from loaderbench.schema.plan import Plan
from loaderbench.workflow.claims import claim
from loaderbench.workflow.private import Running, is_made
from loaderbench.workflow.progress import Tracker
from loaderbench.workflow.repair import make_way
from loaderbench.workflow.telling import LISTENER_VARIABLE, say
from loaderbench.workflow.usage import folders_of, lock_folder, note_uses

CHATTER = ("Select jobs", "Execute ", "Activating conda", "Finished jobid", "Restored previous version")
GO_ON = "Stopped. What had finished is kept, and so are the last tables and report. Run the same command to go on."


def stop(error: object) -> NoReturn:
    say(f"loaderbench: {error}")
    sys.exit(1)


class Lifecycle:
    def __init__(self, plan: Plan, running: Running, launch: str) -> None:
        self.plan, self.running, self.launch, self.interrupted = plan, running, launch, False
        self.reports = [plan.jobs[name] for name in plan.reports.values()]
        self._locks: dict[str, TextIO] = {}
        self._plan_path: Path | None = None
        os.environ.setdefault("CONDA_REGISTER_ENVS", "false")  # or conda would write to ~/.conda
        os.environ["PIP_NO_CACHE_DIR"] = "1"  # a cached FFCV wheel is tied to the env that built it
        if plan.cluster and plan.device == "cuda":
            # For a user's env that asks for conda's CUDA builds: a login node has no driver for conda to see.
            os.environ.setdefault("CONDA_OVERRIDE_CUDA", str(plan.cluster.cuda_version))
            if running.is_main_process:
                self._warn_of_old_driver(str(plan.cluster.cuda_version))
        if running.is_main_process and not running.is_dry_run:
            running.before_dag(self._claim)
        running.before_deleting(self._lock_folder)
        running.watch_envs(self._making_env, self._broken_env)
        if running.is_module:
            running.add_handlers(self.start, self.finish, self.finish_despite_failures)

    def _warn_of_old_driver(self, version: str) -> None:
        too_old = (major := version.partition(".")[0]).isdecimal() and not driver.runs_the_envs(int(major))
        if too_old and any(shared_torch(Path(env)) for env in {job.env for job in self.plan.jobs.values()}):
            needed = f"the envs are for CUDA {driver.dotted(driver.CUDA)}, and need a driver for {driver.CUDA[0]}.0"
            say(f"Warning: the cluster's `cuda_version` is {version}, but {needed} or later.")

    def _claim(self) -> None:
        """Keeps `clean` in any folder away, from before Snakemake looks at what there is until this process ends."""
        plan = self.plan
        claims = ExitStack()
        atexit.register(claims.close)
        if not plan.only_reports:
            claims.enter_context(claim(Path(plan.data_dir), folders_of(plan), plan.study, bool(plan.cluster)))
        if self.running.use_conda:
            claims.enter_context(claim(user_cache(), ["envs"], plan.study, bool(plan.cluster)))

    def require_writable(self, due: list[Job]) -> None:
        """Raises before any env is made. A `data_dir` that has all that is needed may be read-only."""
        plan = self.plan
        elsewhere = "choose another folder with --config {}=FOLDER"
        results = [Path(plan.folder), Path(plan.results_dir, "logs")]
        if due:
            results.append(Path(plan.results_dir, "records"))
        for folder in results:
            require_writable_folder(folder, elsewhere.format("results_dir"))
        for name in {job.folder_name for job in due if job.owns_folder}:
            require_writable_folder(Path(plan.data_dir, name), elsewhere.format("data_dir"))

    def start(self) -> None:
        plan = self.plan
        stays_here = plan.only_reports or "fetch" in self.running.named
        if bool(plan.cluster) != self.running.on_cluster and not stays_here:
            stop("a cluster needs both its executor and its `cluster` settings; use --profile profiles/slurm")
        self.running.stop_rate_limiter()
        path = STATE.absolute() / "plans" / f"{plan.study}{'.report' * plan.only_reports}.json"
        asked = self.running.outputs_to_make()
        to_do = [job for job in plan.jobs.values() if job.output in asked]
        try:
            if plan.only_reports:
                self._lock_reports()
            else:
                self._lock_folder()
                note_uses(plan)
                make_way([] if self.running.only_touches else to_do)
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # the plan has the mirrors' full URLs
            self._plan_path = path
            self._write_plan()
        except (UserError, OSError) as error:
            stop(error)
        os.environ[PLAN_VARIABLE], os.environ[SNAKEMAKE_VARIABLE] = str(path), str(os.getpid())
        self._follow_jobs(to_do)
        with suppress(ValueError):  # only the main thread gets signals
            self._follow_signals()

    def _write_plan(self) -> None:
        plan = self.plan
        plan.env_prefixes = self.running.env_prefixes({job.env for job in plan.jobs.values()})
        plan.missing_envs = [file for file, prefix in plan.env_prefixes.items() if not is_made(prefix)]
        plan.conda_base = self.running.conda_base
        if self._plan_path:
            write_plan(self._plan_path, plan)

    def finish(self) -> None:
        if Path(self.reports[-1].output).exists():
            self._conclude()

    def finish_despite_failures(self) -> None:
        """Snakemake skips the tables and figures when a job has failed. Make them from what there is."""
        if self.interrupted:
            if not os.environ.get(LISTENER_VARIABLE):  # a command knows better how it was called
                say(GO_ON)
            return
        settings = self.running.shell_settings(self.reports[0].env)
        if settings is None or self.reports[0].id not in self._asked or self.reports[0].id in self._finished:
            return  # the tables were not asked for, or they are whole and something made from them failed
        with suppress(Exception):  # the job has said what went wrong
            self._lock_reports()
            for job in self.reports:
                shell("{command} {output:q}", command=self.launch, output=job.output, **settings)
                Path(job.output).unlink()  # these tables are not the final ones
            self._conclude()

    def _lock_folder(self) -> None:
        try:
            self._locks["folder"] = lock_folder()
        except (UserError, OSError) as error:
            stop(error)

    def _lock_reports(self) -> None:
        """Until this process ends, so that a `report` and the end of a run take turns."""
        if "reports" not in self._locks:
            STATE.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._locks["reports"] = locked(STATE / f"{self.plan.study}.reports.lock")

    def _conclude(self) -> None:
        if self.plan.every_run:  # otherwise whoever chose the runs has the last word
            folder = self.plan.folder
            say(f"\n{Path(folder, 'ranking.txt').read_text('utf-8')}\nResults: {folder}\nReport: {folder}/report.html")

    def _follow_jobs(self, to_do: list[Job]) -> None:
        by_output = {job.output: job for job in self.plan.jobs.values()}
        self._asked, self._finished = {job.id for job in to_do}, set[str]()
        tracker, by_number = Tracker(self.plan, to_do), dict[int, Job]()

        def follow(record: logging.LogRecord) -> bool:
            facts = vars(record)
            if facts.get("event") == LogEvent.JOB_INFO:
                for path in {path.removesuffix(" (update)") for path in facts["output"]} & by_output.keys():
                    if by_output[path] in self.reports:
                        self._lock_reports()
                    tracker.started(by_number.setdefault(facts["jobid"], by_output[path]))
            elif facts.get("event") == LogEvent.JOB_FINISHED and (job := by_number.get(facts["job_id"])):
                self._finished.add(job.id)
                tracker.finished(job)
            elif facts.get("event") == LogEvent.JOB_ERROR and (job := by_number.get(facts["jobid"])):
                if self.interrupted:
                    return False
                tracker.failed(job)
            return record.levelno > logging.WARNING or not str(record.msg).startswith(CHATTER)

        logger.addFilter(follow)

    def _follow_signals(self) -> None:
        graceful = signal.getsignal(signal.SIGTERM)
        interrupting = {signal.SIGINT, *ending_signals()} - {signal.SIGTERM}  # a closed terminal sends SIGHUP here too

        def terminate(number: int, frame: object) -> None:
            self.interrupted = True
            if callable(graceful):
                graceful(number, None)

        def interrupt(*_: object) -> None:
            self.interrupted = True
            for number in interrupting:
                signal.signal(number, lambda *_: None)  # a second one would cut short the cancelling of jobs
            for child in psutil.Process().children(recursive=True):  # in case this process alone got it
                with suppress(psutil.Error, ProcessLookupError):
                    if os.getpgid(child.pid) == os.getpgrp():
                        child.send_signal(signal.SIGINT)
            raise KeyboardInterrupt

        signal.signal(signal.SIGTERM, terminate)
        for number in interrupting:
            signal.signal(number, interrupt)

    @contextmanager
    def _making_env(self, file: str, left: list[str], envs: Path) -> Iterator[None]:
        """That counts against no deadline."""
        pinned = shared_torch(Path(file)) == f"torch=={driver.TORCH}.*"
        if pinned and not self.plan.cluster and driver.is_too_old(visible_gpus()):
            stop("this GPU or its driver is too old for the CUDA envs; `loaderbench doctor` says what to do")
        if reason := write_error(envs):
            stop(f"cannot write in {envs} ({reason}); set XDG_CACHE_HOME to another folder")
        say(f"Making the env {Path(file).stem}. {left_to_make([*map(Path, left)], envs)}")
        began = time.time()
        yield
        took_s = time.time() - began
        for job in self.plan.jobs.values():
            if job.limits.deadline:
                job.limits = replace(job.limits, deadline=job.limits.deadline + took_s)
        self._write_plan()

    def _broken_env(self, file: str, error: str) -> None:
        log = Path(self.plan.results_dir, "logs", "env", f"{Path(file).stem}.log")
        write_atomically(log, error)
        self.plan.broken_envs[file] = str(log)
        say(f"FAILED to create the env {file}\n  log: {log}")
