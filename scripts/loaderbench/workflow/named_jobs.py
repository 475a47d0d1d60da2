"""Running named jobs of a plan, for a program that decides for itself what is to run next."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from loaderbench.results.records import write_plan
from loaderbench.schema.jobs import Job, ReportJob
from loaderbench.schema.plan import Plan
from loaderbench.study.selection import want_only
from loaderbench.workflow import launching
from loaderbench.workflow.telling import EnvFacts, Message, Progress


class WorkflowFailed(Exception):
    """Snakemake has failed, and the user has been told why."""


@dataclass
class Workflow:
    """Starts Snakemake on a plan of the caller's. The caller holds the working folder's lock."""

    folder: Path  # private and absolute, for the plan and for conda's answers
    options: list[str]  # the user's, for Snakemake
    verbose: bool = False
    # Takes the progress within one start of Snakemake, and returns the progress to show to the user.
    shown_progress: Callable[[Progress], Progress] = field(default=lambda progress: progress)

    def run(self, plan: Plan, jobs: list[Job], time_limit_s: float | None = None) -> EnvFacts:
        """Runs these jobs and what they need. The timed ones run in this order."""
        part = replace(with_wanted(plan, jobs), time_limit_s=time_limit_s)
        for priority, job in enumerate(reversed(jobs), start=1):
            if job.timed:
                part.jobs[job.id].priority = priority
        return self._start(part, [job.output for job in jobs], self.options)

    def report(self, plan: Plan, jobs: list[ReportJob]) -> EnvFacts:
        """Runs these reporting jobs afresh, on this machine and from the records that there are."""
        part = replace(with_wanted(plan, []), only_reports=True)
        part.jobs = {**part.jobs, **{job.id: job for job in jobs}}
        targets = ["--force", *(job.output for job in jobs)]
        return self._start(part, targets, [*self.options, *launching.ON_THIS_MACHINE])

    def fetch(self, plan: Plan) -> None:
        """Downloads on this machine what a cluster's nodes may have no network for."""
        self._start(plan, list(launching.FETCH), [*self.options, *launching.ON_THIS_MACHINE])

    def run_all(self, plan: Plan) -> None:
        """Asks for every job, which is for options such as --dry-run and --conda-create-envs-only."""
        self._start(plan, [], self.options)

    def _start(self, plan: Plan, targets: list[str], options: list[str]) -> EnvFacts:
        plan_file = self.folder / "plan.json"
        write_plan(plan_file, plan)
        envs = EnvFacts()

        def listen(message: Message) -> Message:
            nonlocal envs
            envs = message.envs or envs
            return replace(message, progress=self.shown_progress(message.progress)) if message.progress else message

        command = launching.command(plan.study, options, *targets, plan=str(plan_file))
        if launching.run_command(command, self.verbose, listen, conda_answers=self.folder / "conda"):
            raise WorkflowFailed
        return envs


def with_wanted(plan: Plan, jobs: list[Job]) -> Plan:
    """Returns a copy of the plan in which only these jobs, and what they need, are wanted."""
    part = replace(plan, jobs={name: copy.copy(job) for name, job in plan.jobs.items()})
    want_only(part, [part.jobs[job.id] for job in jobs])
    return part
