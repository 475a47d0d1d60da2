"""One checkpoint of a race: read how the candidates have done, and choose the next runs or give the advice."""

import time
from dataclasses import replace
from pathlib import Path

from loaderbench.advise.advice import Advice
from loaderbench.advise.advising import advice_from, rank_shrunk
from loaderbench.advise.budget import deadline_of
from loaderbench.advise.race import MOST_ROUNDS, Candidate, newcomers, not_raced, seconds_to_settle
from loaderbench.advise.shrunk_race import next_of_both
from loaderbench.advise.terminal import advice_text
from loaderbench.advise.types import (
    NEXT_ADVICE,
    NEXT_ADVICE_TEXT,
    NEXT_PICTURE,
    Ending,
    Race,
    RoundResult,
)
from loaderbench.host.disk import write_atomically
from loaderbench.report.collect import collect
from loaderbench.report.metrics import Columns
from loaderbench.report.ratios import IN_TURNS
from loaderbench.report.verdict import Ranking, decide, is_barred
from loaderbench.results.records import read_plan, read_record, without_nan, write_record
from loaderbench.schema.cell import format_workers
from loaderbench.schema.jobs import AS_IS, CeilingJob, LossJob, RoundJob
from loaderbench.schema.plan import Plan, Row
from loaderbench.schema.records import AuditResult, Result
from loaderbench.schema.serial import from_json

CEILING_S = 18  # with the round after it
ROUNDS_FOR_RESUMING = 6  # the last ones, as one pick after another may turn out lossy


def run(job: RoundJob) -> RoundResult:
    plan, race = read_plan(), from_json(Race, job.race)
    cells = collect(plan).cells
    ranking = next((each for each in decide(cells).rankings if cells[each.pick.index]["shrink"] == "none"), None)
    standings, ranking = ranking, None if not ranking or is_barred(cells[ranking.pick.index]) else ranking
    of_shrunk = rank_shrunk(cells, race)
    rows = [row for row in plan.rows if not row.unsupported]
    everyone = [_candidate(row, plan, cells, standings if row.cell.shrink == "none" else of_shrunk) for row in rows]
    candidates = [each for each in everyone if each.shrink == "none"]
    timed = plan.jobs[rows[0].runs[0]]
    seconds_left = (deadline_of(timed, plan) or 0) - time.time()
    # The ceilings only explain a rate, so they wait until every loader has had its run.
    wanted = ranking and not job.last and seconds_left > CEILING_S and not not_raced(candidates, race)
    ceilings = _due_ceilings(plan, cells) if wanted else []
    seconds_left -= CEILING_S * bool(ceilings)
    closing = job.last or (race.resumable and int(job.wildcards["round"]) > MOST_ROUNDS - ROUNDS_FOR_RESUMING)
    chosen = [] if closing or seconds_left < 0 else next_of_both(everyone, race, seconds_left)
    pausing = race.first_answer and bool(ranking) and not all(each.has_env for each in chosen)
    picks = [(row, each) for row, each in zip(rows, everyone, strict=True) if each.is_pick and row.resume]
    if not (chosen or ceilings or job.last) and (due := [pick for pick in picks if not _made(pick[0].resume, plan)]):
        return RoundResult(next=[row.resume for row, _ in due], headline=f"how {_name(due[0][1])} resumes")
    if job.last and not all(_made(row.resume, plan) for row, _ in picks):
        ranking = None
    if pausing or not (chosen or ceilings):
        ending = Ending(
            not_raced=not_raced(candidates, race),
            unfinished=bool(newcomers(candidates, race)),
            seconds_to_settle=seconds_to_settle(candidates, race),
            envs_s=(timed.limits.deadline or 0) - race.deadline,  # which making an env puts off
            pausing=pausing,
            resuming_unchecked=not ranking,
        )
        loss_job = next((plan.job(name, LossJob) for name in _losses(plan) if _made(name, plan)), None)
        advice = advice_from(cells, race, ending, plan.rows[0].cell.transform, loss_job)
        _keep_picture(advice, plan)
        keys = without_nan(replace(advice, crops_png=None))
        del keys["crops_png"]
        write_record(Path(plan.folder, NEXT_ADVICE), (keys.pop("pick") or {"loader": None}) | keys)
        write_atomically(Path(plan.folder, NEXT_ADVICE_TEXT), advice_text(advice))
        return RoundResult(next=[], headline="here is a first answer" if pausing else "the race is over")
    runs = [row.runs[each.runs] for each in chosen for row, one in zip(rows, everyone, strict=True) if one is each]
    if any(each.shrink != "none" for each in chosen):
        runs += [name for name in _losses(plan) if not _made(name, plan)]
    return RoundResult(next=runs + ceilings, headline=", ".join(map(_name, chosen)) or "the machine's ceilings")


def _due_ceilings(plan: Plan, cells: list[Columns]) -> list[str]:
    """For each workload that has none, the first that needs no library but those that have run."""
    ran = {"", *(cell["library"] for cell in cells if cell["status"] == "ok")}
    due = (each.jobs for each in plan.ceilings if not any(_made(name, plan) for name in each.jobs))
    return [next(name for name in jobs if plan.job(name, CeilingJob).library in ran) for jobs in due if jobs]


def _name(each: Candidate) -> str:
    shrunk = f", {each.shrink}" * (each.shrink != "none")
    return f"{each.loader} ({each.recipe}, {format_workers(each.workers)}{shrunk})"


def _losses(plan: Plan) -> list[str]:
    return [name for name in plan.jobs if name.startswith(f"{LossJob.stage}-")]  # without reading every job


def _keep_picture(advice: Advice, plan: Plan) -> None:
    picture = Path(plan.folder, NEXT_PICTURE)
    picture.unlink(missing_ok=True)
    if advice.crops_png:
        picture.parent.mkdir(parents=True, exist_ok=True)
        picture.write_bytes(advice.crops_png)


def _made(name: str, plan: Plan) -> bool:
    return Path(plan.jobs[name].output).exists()


def _candidate(row: Row, plan: Plan, cells: list[Columns], ranking: Ranking | None) -> Candidate:
    candidate = Candidate(
        loader=row.cell.loader, recipe=row.cell.recipe, workers=row.cell.workers, shrink=row.cell.shrink
    )
    audit = plan.jobs[row.audit]
    candidate.converts, candidate.has_env = row.converts, audit.env not in plan.missing_envs
    candidate.as_is = row.format == AS_IS
    made = (read_record(path, Result) for name in row.runs if (path := Path(plan.jobs[name].output)).exists())
    candidate.run_s = [record.job_s for record in made if record.result.status != "out of time"]
    if candidate.runs:
        record = read_record(audit.output, AuditResult)
        candidate.preparation_s = record.job_s + (record.result.conversion.job_s if record.result.conversion else 0)
    for each in ranking.standings if ranking else ():
        if all(
            cells[each.index][axis] == getattr(candidate, axis) for axis in ("loader", "recipe", "workers", "shrink")
        ):
            candidate.standing, candidate.is_pick = each, bool(ranking and each is ranking.pick)
            candidate.worth, candidate.in_turns = cells[each.index]["worth"], cells[each.index]["timing"] == IN_TURNS
            if is_barred(cells[each.index]):
                candidate.barred, candidate.is_pick = True, False
                candidate.standing = each if candidate.is_plain else None
    return candidate
