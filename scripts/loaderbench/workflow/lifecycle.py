"""A study's start and end, whether it finishes, fails or is interrupted."""

import atexit
import os
import shlex
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn, TextIO

import psutil

from loaderbench.errors import UserError
from loaderbench.host.disk import locked
from loaderbench.host.writable import require_writable_folder
from loaderbench.interrupts import ending_signals
from loaderbench.locations import user_cache
from loaderbench.results.history import keep_copy, went_wrong
from loaderbench.results.records import PLAN_VARIABLE, SNAKEMAKE_VARIABLE, STATE, write_plan
from loaderbench.runner.time_limit import start_time_limit
from loaderbench.schema.jobs import AuditJob, Job, ReportJob
from loaderbench.schema.plan import Plan
from loaderbench.workflow.claims import claim
from loaderbench.workflow.conda_envs import CondaEnvs
from loaderbench.workflow.events import follow_jobs
from loaderbench.workflow.private import Invocation
from loaderbench.workflow.progress import Tracker
from loaderbench.workflow.telling import LISTENER_VARIABLE, say, tell_of_envs
from loaderbench.workflow.usage import folders_of, lock_folder, note_uses

SIGNAL_DELAY_S = 1
GO_ON = "Stopped. What had finished is kept, and so are the last tables and report. Run the same command to go on."


def stop(error: object) -> NoReturn:
    """Ends Snakemake with one line that says why."""
    say(f"loaderbench: {error}")
    sys.exit(1)


class Lifecycle:
    """The workflow's handlers for the start, the success and the failure of a study.

    `plan_is_given` means that a program such as `advise` wrote the plan. That program then locks the working folder and
    prints the result itself.
    """

    def __init__(self, plan: Plan, invocation: Invocation, envs: CondaEnvs, python: str, plan_is_given: bool) -> None:
        self._plan = plan
        self._invocation = invocation
        self._envs = envs
        self._python = python
        self._plan_is_given = plan_is_given
        self._reporting = [plan.jobs[name] for name in plan.reports.values()]
        self._unfinished: set[str] = set()  # the ids of the jobs that were to run, and have not finished
        self._interrupted = threading.Event()
        # These are held until the process ends.
        self._folder_lock: TextIO | None = None
        self._reports_lock: TextIO | None = None

    def claim(self) -> None:
        """Claims the study's data and envs until this process ends, so that `clean` in any folder leaves them alone.

        It must be called before Snakemake checks which outputs exist.
        """
        plan = self._plan
        invocation = self._invocation
        if invocation.is_module:
            invocation.add_handlers(self.start, self.finish, self.finish_despite_failures)
        if invocation.is_dry_run:
            return
        if invocation.deletes_outputs:
            self._folder_lock = lock_folder()
        claims = ExitStack()
        atexit.register(claims.close)
        if not plan.only_reports:
            claims.enter_context(claim(Path(plan.data_dir), folders_of(plan), plan.study, bool(plan.cluster)))
        if invocation.use_conda:
            claims.enter_context(claim(user_cache(), ["envs"], plan.study, bool(plan.cluster)))

    def require_writable(self, to_do: list[Job]) -> None:
        """Raises if a folder that these jobs write to is read-only. A `data_dir` that lacks nothing may be."""
        plan = self._plan
        elsewhere = "choose another folder with --config {}=FOLDER"
        results = [Path(plan.folder), Path(plan.results_dir, "logs")]
        if to_do:
            results.append(Path(plan.results_dir, "records"))
        for folder in results:
            require_writable_folder(folder, elsewhere.format("results_dir"))
        for name in {job.folder_name for job in to_do if job.owns_folder}:
            require_writable_folder(Path(plan.data_dir, name), elsewhere.format("data_dir"))

    def start(self) -> None:
        """Locks the folder, writes the plan for the jobs to read, and begins to follow them."""
        plan = self._plan
        invocation = self._invocation
        stays_here = plan.only_reports or "fetch" in invocation.targets
        if bool(plan.cluster) != invocation.on_cluster and not stays_here:
            stop("a cluster needs both its executor and its `cluster` settings; use --profile profiles/slurm")
        invocation.stop_rate_limiter()
        outputs = invocation.outputs_to_make()
        to_do = [job for job in plan.jobs.values() if job.output in outputs]
        try:
            if plan.only_reports:
                self._lock_reports()
            else:
                if not self._plan_is_given:
                    self._folder_lock = lock_folder()
                note_uses(plan)
                if not invocation.only_touches:
                    make_way(to_do)
            tell_of_envs(self._envs.note_in_plan())
            start_time_limit(plan, to_do)
            self._publish_plan()
        except (UserError, OSError) as error:
            stop(error)
        self._follow_jobs(to_do)
        with suppress(ValueError):  # only the main thread gets signals
            self._follow_signals()

    def _publish_plan(self) -> None:
        plan = self._plan
        name = f"{plan.study}.report.json" if plan.only_reports else f"{plan.study}.json"
        path = STATE.absolute() / "plans" / name
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # the plan has the mirrors' full URLs
        write_plan(path, plan)
        os.environ[PLAN_VARIABLE] = str(path)
        os.environ[SNAKEMAKE_VARIABLE] = str(os.getpid())

    def finish(self) -> None:
        if self._reporting[-1].has_record:
            self._tell_result()

    def finish_despite_failures(self) -> None:
        """Makes the tables and figures from what there is, as Snakemake skips them when a job has failed."""
        if self._interrupted.is_set():
            if not os.environ.get(LISTENER_VARIABLE):  # a loaderbench command prints its own advice on how to go on
                say(GO_ON)
            return
        if self._reporting[0].id not in self._unfinished:
            return  # the tables were not asked for, or they are whole and something made from them failed
        with suppress(OSError, subprocess.CalledProcessError):  # the job has said what went wrong
            self._lock_reports()
            for job in self._reporting:
                self._run_directly(job)
                Path(job.output).unlink()  # without its record, the job runs again once the failures are fixed
            self._tell_result()

    def _run_directly(self, job: Job) -> None:
        """Runs a job as its rule would."""
        command = f"{self._python} -m loaderbench.runner.job {job.stage} {shlex.quote(job.output)}"
        prefix = self._plan.env_prefixes.get(job.env)
        if prefix:
            activate = shlex.join(["source", f"{self._plan.conda_base}/bin/activate", prefix])
            command = f"{activate} && {command}"
        subprocess.run(["bash", "-c", command], check=True)

    def _lock_reports(self) -> None:
        """Takes the lock that keeps `loaderbench report` and a running study from writing the reports at once."""
        if self._reports_lock is None:
            STATE.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._reports_lock = locked(STATE / f"{self._plan.study}.reports.lock")

    def _tell_result(self) -> None:
        if not self._plan_is_given:
            folder = self._plan.folder
            ranking = Path(folder, "ranking.txt").read_text("utf-8")
            say(f"\n{ranking}\nResults: {folder}\nReport: {folder}/report.html")

    def _follow_jobs(self, to_do: list[Job]) -> None:
        self._unfinished = {job.id for job in to_do}
        tracker = Tracker(self._plan, to_do)
        if not self._plan_is_given:
            tracker.tell_estimate()

        def started(job: Job) -> None:
            if isinstance(job, ReportJob):
                self._lock_reports()
            tracker.started(job)

        def finished(job: Job) -> None:
            self._unfinished.discard(job.id)
            tracker.finished(job)

        follow_jobs(self._plan, started, finished, tracker.failed, self._was_interrupted)

    def _was_interrupted(self) -> bool:
        """Whether a job that has just ended was interrupted.

        Ctrl-C reaches the jobs too. One of them may end before the main thread has had its turn to handle the signal.
        """
        if threading.current_thread() is threading.main_thread():
            return self._interrupted.is_set()
        return self._interrupted.wait(SIGNAL_DELAY_S)

    def _follow_signals(self) -> None:
        snakemakes_own = signal.getsignal(signal.SIGTERM)
        interrupting = {signal.SIGINT, *ending_signals()} - {signal.SIGTERM}  # a closed terminal sends SIGHUP here too

        def terminate(number: int, frame: object) -> None:
            self._interrupted.set()
            if callable(snakemakes_own):
                snakemakes_own(number, None)

        def interrupt(*_: object) -> None:
            self._interrupted.set()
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


def make_way(jobs: list[Job]) -> None:
    """Moves aside the old records of the timed jobs and failed audits that are about to run again.

    All are moved before any job starts, so that a cell never pools old repeats with new ones.
    """
    for job in jobs:
        record = Path(job.output)
        if record.exists() and (job.timed or (isinstance(job, AuditJob) and went_wrong(record))):
            keep_copy(record)
            record.unlink()
            Path(job.log).unlink(missing_ok=True)
