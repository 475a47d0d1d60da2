"""Making a race of a study's plan: jobs that choose, round by round, which of its runs are made."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from loaderbench.advise.race import FEWEST_APART, MOST_ROUNDS
from loaderbench.advise.types import NEXT_ADVICE, NEXT_ADVICE_TEXT, REPORTING_S, Race, RoundResult
from loaderbench.locations import ENVS
from loaderbench.results.records import read_record
from loaderbench.schema.jobs import (
    AggregateJob,
    CeilingJob,
    ConvertJob,
    DatasetJob,
    LossJob,
    MeasureJob,
    PageJob,
    ResumeJob,
    RoundJob,
)
from loaderbench.schema.parts import Bound
from loaderbench.schema.plan import Plan
from loaderbench.schema.serial import from_json
from loaderbench.study.jobs import JobBuilder, stage_code

OF_ONE_CANDIDATE = ("shrink", "convert", "server", "upload", "audit", "measure", "ceiling")  # only that is then out


def add_race(plan: Plan, builder: JobBuilder) -> None:
    if not (settings := builder.study.race):
        return
    race = from_json(Race, settings)
    plan.every_run, plan.command, plan.epochs = False, race.command, race.epochs
    if plan.cluster and race.node:  # it tries more workers than there are cores
        plan.cluster = replace(plan.cluster, cpus_per_node=race.node[0], max_memory_mb=race.node[1] // 2**20)
    if race.resumable:
        _keep_the_baseline_out(plan, race)
    plan.job(plan.reports["aggregate"], AggregateJob).advice = f"{plan.folder}/{NEXT_ADVICE}"
    plan.job(plan.reports["page"], PageJob).preface = f"{plan.folder}/{NEXT_ADVICE_TEXT}"
    rounds: list[RoundJob] = []
    for number in range(MOST_ROUNDS):
        job = RoundJob(title=f"round {number + 1}", race=settings, last=number == MOST_ROUNDS - 1)
        env = builder.environment(ENVS / "report.yaml")
        rounds.append(builder.add(job, {"race": [settings, number]}, env, rounds[-1:], round=str(number + 1)))
    for ceilings in plan.ceilings:
        ceilings.jobs = [
            name for first in ceilings.jobs[:1] for name in _ceilings(plan.job(first, CeilingJob), builder)
        ]
    budget_s = race.budget_s - REPORTING_S if plan.cluster else None
    for each in plan.jobs.values():
        if each.stage in OF_ONE_CANDIDATE:
            each.limits = replace(each.limits, deadline=race.deadline, budget_s=budget_s, may_fail=True)
        if isinstance(each, ResumeJob):  # it has no deadline, as there is no pick without it
            each.limits = replace(each.limits, may_fail=True)
        if not isinstance(each, MeasureJob):  # the limit is about the loader, not about our own work
            each.limits = replace(each.limits, memory_mb=None)
    for run in plan.jobs_of(MeasureJob):
        run.whole_samples = race.whole.samples
        if run.repeat > (1 if run.beside else FEWEST_APART):
            run.bound = Bound(seconds=race.later_seconds)
    if any(row.cell.cache == "cold" for row in plan.rows):  # the user's files are read from the disk that they lie on
        for store in (job for job in plan.jobs_of(ConvertJob) if job.format == "files"):
            store.options = {"in_place": True}
    if race.shrinks:
        _add_shrunk(plan, builder, race)


def _keep_the_baseline_out(plan: Plan, race: Race) -> None:
    """It has no state, so it runs only to be held against, and no other setting of PyTorch is tried."""
    baseline = ("default", race.workers[0], "none")
    plan.resumable = True
    plan.rows = [
        replace(row, resume="") if row.cell.loader == "pytorch" else row
        for row in plan.rows
        if row.cell.loader != "pytorch" or (row.cell.recipe, row.cell.workers, row.cell.shrink) == baseline
    ]


def _ceilings(first: CeilingJob, builder: JobBuilder) -> list[str]:
    """One with a library's own forms needs its env, which isn't worth making unless that library is raced."""
    if not first.library:
        return [first.id]
    env = builder.plain_environment("image")
    names = {name: value for name, value in first.wildcards.items() if name != "digest"}
    needs = [builder.jobs[name] for name in first.needs]
    return [first.id, builder.add(replace(first, library=""), {**first.depends, "library": ""}, env, needs, **names).id]


def _add_shrunk(plan: Plan, builder: JobBuilder, race: Race) -> None:
    # What can't run is said once, of the originals. And the budget has no room for further ceilings.
    plan.rows = [row for row in plan.rows if row.cell.shrink == "none" or not row.unsupported]
    plan.ceilings = [each for each in plan.ceilings if each.shrink == "none"]
    for each in (each for each in plan.jobs_of(MeasureJob) if each.cell.shrink != "none"):
        each.priority = 0  # last in their round, so that the deadline cuts these off first
    [dataset], run = plan.jobs_of(DatasetJob), plan.jobs_of(MeasureJob)[0]
    if dataset.source.medium == "text":  # nothing is lost
        return
    job = LossJob(
        title="what shrinking loses", dataset=dataset.reference, transform=run.transform, shrinks=race.shrinks
    )
    depends: dict[str, object] = {"data": [dataset.id, race.shrinks], "method": stage_code(job)}
    depends["transform"] = [run.transform.code, run.transform.attribute]
    env = builder.plain_environment(dataset.source.medium)
    job = builder.add(job, depends, env, [dataset], dataset=run.cell.dataset)
    # It has no deadline, as a gain is never to be given without its price.
    job.limits, job.priority = replace(job.limits, may_fail=True, memory_mb=None), dataset.priority


class Rounds:
    """Inputs that are known only once a round has been chosen."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.rounds = plan, [] if plan.every_run else plan.jobs_of(RoundJob)

    def inputs(self, checkpoints: Any) -> Callable[[Any], list[str]]:
        """The runs that the round before has chosen."""

        def outputs(wildcards: Any) -> list[str]:
            before = self.rounds[: int(wildcards.round) - 1][-1:]
            decisions = [checkpoints.choose_round.get(**job.wildcards).output[0] for job in before]
            return [*decisions, *(self.plan.jobs[name].output for decision in decisions for name in _next(decision))]

        return outputs

    def end(self, checkpoints: Any) -> Callable[[Any], list[str]] | None:
        """The last round, which the tables wait for. None if the study is no race."""

        def outputs(wildcards: Any) -> list[str]:
            for job in self.rounds:
                if not _next(decision := checkpoints.choose_round.get(**job.wildcards).output[0]):
                    break
            return [decision]

        return outputs if self.rounds else None


def _next(decision: str) -> list[str]:
    return read_record(decision, RoundResult).result.next
