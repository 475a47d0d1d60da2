"""A race on made-up records, with no Snakemake."""

import math
from dataclasses import replace
from pathlib import Path

import madeup
import standins
from loaderbench.advise.budget import Clock
from loaderbench.advise.candidates import OVER_MEMORY_LIMIT
from loaderbench.advise.machine import Machine
from loaderbench.advise.planning import RacePlanner
from loaderbench.advise.question import Question, eligible_loaders, named_loaders
from loaderbench.advise.race import Referee
from loaderbench.inspect.survey import survey
from loaderbench.results.records import PLAN_VARIABLE, write_plan, write_record
from loaderbench.schema.jobs import AuditJob, CeilingJob, ConvertJob, MeasureJob, ResumeJob
from loaderbench.schema.records import Record, Result
from loaderbench.schema.resuming import Case, ResumeResult
from loaderbench.stages import aggregate
from loaderbench.study.plan import read_settings
from loaderbench.workflow.named_jobs import with_wanted
from loaderbench.workflow.telling import EnvFacts

MACHINE = Machine(cores=4, memory=10**12)


def planner_of(space, machine=MACHINE, config=None, **options):
    """Returns the planner of `advise` with these options, on a few photos."""
    photos = str(standins.photo_folder(space.folder / "photos", count=6))
    question = Question(path=photos, **options)
    loaders = eligible_loaders(named_loaders(question.loaders), question, "image")
    settings = read_settings({"results_dir": str(space.folder / "results"), "device": "cpu"} | (config or {}))
    return RacePlanner(question, loaders, survey(photos), machine, settings, use_conda=True, folder=space.folder)


def _record_of(result):
    return Record(provenance=madeup.MACHINE, result=result)


class MadeUpWorkflow:
    """Writes a record for each job that it is asked for, and for what that needs.

    On the race's clock an env takes 60 s. An audit or a timed job takes `job_s`, unless the time limit cuts it short.
    The cells for which `cheats` is true fail their audit. A run takes `memory_mb`, and fails if it has no rate.
    """

    def __init__(self, space, monkeypatch, rate_of, resuming_exactly=(), job_s=10, cheats=None, memory_mb=300):
        self.plan_file = space.folder / "plan.json"
        monkeypatch.setenv(PLAN_VARIABLE, str(self.plan_file))
        self.rate_of = rate_of
        self.resuming_exactly = resuming_exactly
        self.job_s = job_s
        self.cheats = cheats or (lambda cell: False)
        self.memory_mb = memory_mb
        self.clock = None
        self.rounds = []
        self.audited = []  # the cells, in order
        self.envs = set()

    def race(self, planner):
        """Returns what the race yields."""
        race = planner.race()
        self.clock = Clock(race.budget_s)
        return Referee(planner.plan(race), race, self, self.clock).run()

    def run(self, plan, jobs, time_limit_s=None):
        self.rounds.append(jobs)
        part = with_wanted(plan, jobs)
        to_do = [job for job in part.jobs.values() if job.wanted and not job.has_record]
        seconds_left = math.inf if time_limit_s is None else time_limit_s
        for job in sorted(to_do, key=lambda job: job.timed):
            job_s = self.job_s if job.timed or isinstance(job, AuditJob) else 0
            if job.can_be_cut_short and job_s > seconds_left:
                job_s = max(seconds_left, 0)
                record = _record_of(Result(status="out of time"))
            else:
                record = self._record(job, plan)
            seconds_left -= job_s
            self.clock.add(job_s)
            write_record(Path(job.output), replace(record, job_s=job_s))
        new_envs = {job.env for job in jobs} - self.envs
        self.envs |= new_envs
        making_s = 60 * len(new_envs)
        self.clock.add(making_s)
        return EnvFacts(making_s, missing=sorted({job.env for job in plan.jobs.values()} - self.envs))

    def _record(self, job, plan):
        if isinstance(job, AuditJob):
            self.audited.append(job.cell)
            record = madeup.audit_record(job)
            if self.cheats(job.cell):
                record.result.status = "invalid"
                record.result.reason = "half of the samples are missing"
            return record
        if isinstance(job, MeasureJob):
            return self._run_record(job, plan)
        if isinstance(job, CeilingJob):
            return replace(madeup.ceiling_record(1, job), depends=job.depends)
        if isinstance(job, ResumeJob):
            verdict = "exact" if job.cell.loader in self.resuming_exactly else "lossy"
            case = Case(name="early", verdict=verdict, lost=3, repeated=0)
            return _record_of(ResumeResult(verdict=verdict, worst=case, cases=[case], seconds=1))
        prepared = madeup.audit_record(plan.jobs_of(AuditJob)[0]).result
        return prepared.conversion if isinstance(job, ConvertJob) else _record_of(prepared.dataset)

    def _run_record(self, job, plan):
        rate = self.rate_of(job.cell)
        if not rate:
            return _record_of(Result(status="failed", reason="it crashed"))
        if job.limits.memory_mb and self.memory_mb > job.limits.memory_mb:
            return _record_of(Result(status="failed", reason=f"out of memory: it took much, {OVER_MEMORY_LIMIT}"))
        record = madeup.run_record(job, rate, {})
        reference = plan.jobs[job.beside] if job.beside else None
        if reference and self.rate_of(reference.cell):
            madeup.in_turns(record, reference, self.rate_of(reference.cell))
        return replace(record, stage=job.stage, depends=job.depends, repeat=job.repeat, device=job.device)

    def report(self, plan, jobs):
        write_plan(self.plan_file, replace(plan, only_reports=True))
        aggregate.run(jobs[0])
        return EnvFacts()
