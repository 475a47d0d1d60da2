"""The race itself: a loop that chooses the next runs, asks the workflow for them, and reads their records."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from loaderbench.advise import auditing
from loaderbench.advise.advice import ORIGINALS, Advice
from loaderbench.advise.advising import advice_from
from loaderbench.advise.budget import Clock
from loaderbench.advise.candidates import Candidate, Standings, read_standings
from loaderbench.advise.race_types import Ending, Race
from loaderbench.advise.rounds import (
    have_envs,
    least_over_memory,
    next_without_a_pick,
    not_raced,
    seconds_to_settle,
    waiting_to_run,
)
from loaderbench.advise.shrunk_rounds import choose_next_runs
from loaderbench.errors import UserError
from loaderbench.results.records import read_record
from loaderbench.runner.time_limit import running_time
from loaderbench.schema.cell import OUR_LOADER, format_workers
from loaderbench.schema.jobs import AggregateJob, CeilingJob, Job, LossJob, PlotJob, ReportJob, TraceJob
from loaderbench.schema.plan import Plan
from loaderbench.schema.records import Result
from loaderbench.workflow.forecast import CEILING_S
from loaderbench.workflow.named_jobs import Workflow, WorkflowFailed
from loaderbench.workflow.telling import EnvFacts, say


class Referee:
    """Runs one race. `plan` has every run that the race may ask for."""

    def __init__(self, plan: Plan, race: Race, workflow: Workflow, clock: Clock) -> None:
        self._plan = plan
        self._race = race
        self._workflow = workflow
        self._clock = clock
        self._rounds = 0
        self._envs_s = 0.0
        self._missing_envs: list[str] = []  # as of the last round
        self._a_round_failed = False
        self._an_audit_round_failed = False
        self.has_tables = True  # False if the tables and figures for the latest advice could not be made

    def run(self) -> Iterator[Advice]:
        """Yields the advice, once its tables are written. Before that it may yield a provisional one.

        If the tables can't be made, or the workflow fails once there is a pick, it raises only after it has yielded the
        advice.
        """
        while True:
            standings = read_standings(self._plan, self._race, self._missing_envs, self._an_audit_round_failed)
            seconds_left = self._clock.left_s - auditing.reserved_s(standings.everyone, self._race)
            if not standings.has_pick:
                if self._a_round_failed:
                    raise WorkflowFailed
                if self._try_for_a_pick(standings, seconds_left):
                    continue
                break

            ceilings = self._missing_ceilings(standings, seconds_left)
            chosen = self._choose(standings, seconds_left - (CEILING_S if ceilings else 0))
            is_pausing = self._race.may_pause and not have_envs(chosen)
            if is_pausing:
                to_audit = auditing.before_advice(standings.everyone, seconds_left=0)
            elif chosen or ceilings:
                to_audit = auditing.before_more_runs(standings.originals, self._race)
            else:
                to_audit = auditing.before_advice(standings.everyone, self._clock.left_s)
            unchecked = _picks_with_unchecked_resuming(standings)

            if to_audit:
                self._audit(to_audit)
            elif is_pausing:
                with self._clock.paused():
                    yield from self._pause(standings)
            elif chosen or ceilings:
                self._run_round(chosen, ceilings, seconds_left)
            elif unchecked:  # a pick needs this audit, so it runs even after the budget ends
                self._announce(f"how {_name_of(unchecked[0])} resumes")
                with self._clock.paused():
                    self._run([pick.resume_audit for pick in unchecked if pick.resume_audit])
            else:
                break

        advice = self._advice(standings, is_provisional=False)
        self._clock.refund(self._write_tables(standings, advice))
        yield replace(advice, envs_s=self._envs_s)
        if self._a_round_failed or not self.has_tables:
            raise WorkflowFailed

    def _try_for_a_pick(self, standings: Standings, seconds_left: float) -> bool:
        """Runs a round with no time limit, as the race has no pick. Returns False if nothing is left to try."""
        chosen = next_without_a_pick(standings.originals, self._race, seconds_left)
        if chosen:
            self._run_round(chosen, ceilings=[], time_limit_s=None)
            return True
        least = least_over_memory(standings.originals, self._race)
        if not least:
            return False
        say(f"Nothing has run within --max-memory, so {_name_of(least)} runs without that limit.")
        self._race = replace(self._race, is_over_memory=True)
        for run in least.all_runs:
            run.limits = replace(run.limits, memory_mb=None)
            Path(run.output).unlink(missing_ok=True)
        self._run_on_the_clock(least.all_runs[:1])
        return True

    @property
    def _may_go_on(self) -> bool:
        """Whether a race that has a pick may time anything more."""
        return not (self._a_round_failed or self._race.is_over_memory)

    def _choose(self, standings: Standings, seconds_left: float) -> list[Candidate]:
        if seconds_left < 0 or not self._may_go_on:
            return []
        return choose_next_runs(standings.everyone, self._race, seconds_left)

    def _run_round(self, chosen: list[Candidate], ceilings: list[Job], time_limit_s: float | None) -> None:
        self._announce(", ".join(map(_name_of, chosen)) or "the machine's ceilings")
        try:
            self._run_on_the_clock(self._jobs_of_round(chosen, ceilings), time_limit_s)
        except WorkflowFailed:
            self._a_round_failed = True
        # A job that the time limit has cut short says nothing of its loader, and may be needed again.
        for job in self._plan.jobs.values():
            if job.can_be_cut_short and job.has_record and _was_cut_short(job):
                Path(job.output).unlink()

    def _audit(self, candidates: list[Candidate]) -> None:
        """Audits the candidates. If the workflow fails at that, the advice comes from those that have an audit."""
        self._announce(f"the audit of {', '.join(map(_name_of, candidates))}")
        try:
            self._run_on_the_clock([candidate.missing_audit for candidate in candidates if candidate.missing_audit])
        except WorkflowFailed:
            self._a_round_failed = True
            self._an_audit_round_failed = True

    def _pause(self, standings: Standings) -> Iterator[Advice]:
        """Yields the provisional result, and then writes its tables, which need an env of their own."""
        advice = self._advice(standings, is_provisional=True)
        yield advice
        self._write_tables(standings, advice)
        self._race = replace(self._race, may_pause=False)

    def _missing_ceilings(self, standings: Standings, seconds_left: float) -> list[Job]:
        """Returns a job that times the machine's ceilings, for each workload whose ceilings are not known yet.

        It chooses a job that needs no new env. The ceilings only explain a rate, so they wait until every loader has
        had its first run.
        """
        if not self._may_go_on or seconds_left <= CEILING_S or not_raced(standings.originals, self._race):
            return []
        libraries = {cell.library for cell in standings.cells if cell.is_ok}
        missing: list[Job] = []
        for ceilings in self._plan.ceilings:
            jobs = [self._plan.job(name, CeilingJob) for name in ceilings.jobs]
            if not any(job.has_record for job in jobs):
                runnable = [job for job in jobs if not job.library or job.library in libraries]
                missing += runnable[:1]
        return missing

    def _jobs_of_round(self, chosen: list[Candidate], ceilings: list[Job]) -> list[Job]:
        """Returns the jobs in the order in which to run them. Shrunk runs come last, so a deadline cuts them first."""
        runs = [(candidate.shrink, candidate.next_run) for candidate in chosen if candidate.next_run]
        jobs = [*ceilings, *(run for shrink, run in runs if shrink == ORIGINALS)]
        jobs.sort(key=lambda job: -job.priority)  # the plan's order, which favours no candidate
        shrunk_runs = [run for shrink, run in runs if shrink != ORIGINALS]
        if shrunk_runs:  # also measure the quality that shrinking loses
            jobs += [job for job in self._plan.jobs_of(LossJob) if not job.has_record]
        return [*jobs, *shrunk_runs]

    def _announce(self, headline: str) -> None:
        self._rounds += 1
        say(f"round {self._rounds}: {headline}")

    def _run_on_the_clock(self, jobs: list[Job], time_limit_s: float | None = None) -> None:
        """Runs these jobs, and counts their time. Making envs doesn't count, and nor does a cluster's queue."""
        if self._plan.cluster:
            missing_records = [job.output for job in self._plan.jobs.values() if not job.has_record]
            with self._clock.paused():
                self._run(jobs, time_limit_s)
            self._clock.add(running_time(missing_records))
        else:
            envs = self._run(jobs, time_limit_s)
            self._clock.refund(envs.making_s)

    def _run(self, jobs: list[Job], time_limit_s: float | None = None) -> EnvFacts:
        """Runs the jobs, and returns how long making envs took and which envs are still missing."""
        envs = self._workflow.run(self._plan, jobs, time_limit_s) if jobs else EnvFacts()
        if not jobs or not all(job.has_record for job in jobs):  # the next round would ask for the same again
            raise UserError(
                "Snakemake did not make the runs that the race asked for; leave out options such as --until"
            )
        self._envs_s += envs.making_s
        self._missing_envs = envs.missing
        return envs

    def _advice(self, standings: Standings, is_provisional: bool) -> Advice:
        """Returns the advice as things stand."""
        race = self._race
        originals = standings.originals
        ending = Ending(
            not_raced=not_raced(originals, race),
            unfinished=bool(waiting_to_run(originals, race)),
            seconds_to_settle=seconds_to_settle(originals, race),
            envs_s=self._envs_s,
            pausing=is_provisional,
        )
        loss_job = next((job for job in self._plan.jobs_of(LossJob) if job.has_record), None)
        return advice_from(standings.cells, race, ending, self._plan.rows[0].cell.transform, loss_job)

    def _write_tables(self, standings: Standings, advice: Advice) -> float:
        """Has the workflow write the tables, traces and figures. Returns the seconds spent on making their env."""
        # The tables must not claim more than the advice, which also knows of the candidates that have yet to run.
        [tables] = self._plan.jobs_of(AggregateJob)
        shrunk_is_conclusive = advice.shrunk is not None and advice.shrunk.conclusive
        tables = replace(tables, originals_in_doubt=not advice.conclusive, shrunk_in_doubt=not shrunk_is_conclusive)
        reporting: list[ReportJob] = [tables, *self._plan.jobs_of(TraceJob), *self._plan.jobs_of(PlotJob)]
        try:
            making_s = self._workflow.report(standings.plan, reporting).making_s
            self.has_tables = True
        except WorkflowFailed:
            making_s = 0
            self.has_tables = False
        self._envs_s += making_s
        return making_s


def _was_cut_short(job: Job) -> bool:
    return read_record(job.output, Result).result.status == "out of time"


def _picks_with_unchecked_resuming(standings: Standings) -> list[Candidate]:
    picks = [candidate for candidate in standings.everyone if candidate.is_pick]
    return [pick for pick in picks if pick.resume_audit and not pick.resume_audit.has_record]


def _name_of(candidate: Candidate) -> str:
    details = [candidate.recipe, format_workers(candidate.workers)]
    if candidate.loader == OUR_LOADER:
        details.insert(0, "ours")
    if candidate.shrink != ORIGINALS:
        details.append(candidate.shrink)
    return f"{candidate.loader} ({', '.join(details)})"
