"""A race on made-up records, with no Snakemake."""

from dataclasses import replace
from pathlib import Path

import madeup
import standins
from loaderbench.advise.budget import Clock
from loaderbench.advise.machine import Machine
from loaderbench.advise.planning import RacePlanner
from loaderbench.advise.question import Question, eligible_loaders, named_loaders
from loaderbench.advise.race import Referee
from loaderbench.inspect.survey import survey
from loaderbench.results.records import PLAN_VARIABLE, write_plan, write_record
from loaderbench.schema.jobs import ResumeJob
from loaderbench.schema.records import Record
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


class MadeUpWorkflow:
    """Writes a record for each job that it is asked for. Each job takes 10 s on the race's clock, and an env 60 s."""

    def __init__(self, space, monkeypatch, rate_of, resuming_exactly=()):
        self.plan_file = space.folder / "plan.json"
        monkeypatch.setenv(PLAN_VARIABLE, str(self.plan_file))
        self.rate_of = rate_of
        self.resuming_exactly = resuming_exactly
        self.clock = None
        self.rounds = []
        self.envs = set()

    def race(self, planner):
        """Returns what the race yields."""
        race = planner.race()
        self.clock = Clock(race.budget_s)
        return Referee(planner.plan(race), race, self, self.clock).run()

    def run(self, plan, jobs, time_limit_s=None):
        self.rounds.append(jobs)
        part = with_wanted(plan, jobs)
        madeup.write_records(part, self.rate_of, turns=True, drift=dict.fromkeys(part.jobs, 1))
        for job in jobs:
            if isinstance(job, ResumeJob):
                verdict = "exact" if job.cell.loader in self.resuming_exactly else "lossy"
                case = Case(name="early", verdict=verdict, lost=3, repeated=0)
                result = ResumeResult(verdict=verdict, worst=case, cases=[case], seconds=1)
                write_record(Path(job.output), Record(provenance=madeup.MACHINE, result=result))
        new_envs = {job.env for job in jobs} - self.envs
        self.envs |= new_envs
        making_s = 60 * len(new_envs)
        self.clock.add(10 * len(jobs) + making_s)
        return EnvFacts(making_s, missing=sorted({job.env for job in plan.jobs.values()} - self.envs))

    def report(self, plan, jobs):
        write_plan(self.plan_file, replace(plan, only_reports=True))
        aggregate.run(jobs[0])
        return EnvFacts()
