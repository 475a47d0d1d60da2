"""One checkpoint of a race: read how the candidates have done, and choose the next runs or give the advice."""

import json
import time
from dataclasses import asdict
from pathlib import Path

from loaderbench.advice.race import Candidate, next_round
from loaderbench.advice.types import NEXT_ADVICE, NEXT_ADVICE_TEXT, Race, RoundResult
from loaderbench.advice.verdict import advise
from loaderbench.advice.wording import advice_text
from loaderbench.disk import write_atomically
from loaderbench.model.jobs import RoundJob
from loaderbench.model.plan import Plan, Row
from loaderbench.model.records import AuditResult, Record, Result, RunResult
from loaderbench.model.serial import from_json
from loaderbench.records import read_outcome, read_plan, read_record, write_record
from loaderbench.report.collect import collect
from loaderbench.report.metrics import run_metrics


def run(job: RoundJob) -> RoundResult:
    plan, race = read_plan(), from_json(Race, job.race)
    made = [name for earlier in job.needs for name in read_record(plan.jobs[earlier].output, RoundResult).result.chosen]
    rows = [row for row in plan.rows if not row.unsupported]
    candidates = [_candidate(row, set(made), plan, race) for row in rows]
    chosen = [] if job.last else next_round(candidates, race, race.deadline - time.time())
    if not chosen:
        _give_advice(plan, race)
        return RoundResult(next=[], chosen=made, headline="the race is over")
    runs = [rows[candidates.index(each)].runs[each.runs] for each in chosen]
    ceilings = [] if made else [name for each in plan.ceilings for name in each.jobs[:1]]
    listed = ", ".join(f"{each.loader} ({each.recipe}, {each.workers} workers)" for each in chosen)
    return RoundResult(next=runs + ceilings, chosen=made + runs, headline=listed)


def _candidate(row: Row, made: set[str], plan: Plan, race: Race) -> Candidate:
    candidate = Candidate(loader=row.cell.loader, recipe=row.cell.recipe, workers=row.cell.workers)
    for path in (plan.jobs[name].output for name in row.runs if name in made):
        candidate.run_s.append(read_record(path, Result).job_s)
        if isinstance(record := read_outcome(path, RunResult), Record):
            metrics = run_metrics(record)
            candidate.rates.append(metrics["samples_per_s"])
            candidate.stalls.append(metrics["stall_fraction"])
        else:
            candidate.out = True
    if candidate.runs:
        audit = read_record(plan.jobs[row.audit].output, AuditResult)
        candidate.preparation_s = audit.job_s
        if (conversion := audit.result.conversion) and audit.result.expected:
            candidate.preparation_s += conversion.job_s
            candidate.conversion_s = race.scaled(conversion.result.seconds, audit.result.expected, row.format)
    return candidate


def _give_advice(plan: Plan, race: Race) -> None:
    cells = collect(plan).cells
    raced = {cell["loader"] for cell in cells}
    not_raced = list(dict.fromkeys(row.cell.loader for row in plan.rows if row.cell.loader not in raced))
    advice = advise(cells, race, plan.rows[0].cell.transform, not_raced)
    keys = json.loads(json.dumps(asdict(advice)), parse_constant=lambda _: None)  # NaN is no JSON
    write_record(Path(plan.folder, NEXT_ADVICE), (keys.pop("pick") or {"loader": None}) | keys)
    write_atomically(Path(plan.folder, NEXT_ADVICE_TEXT), advice_text(advice))
