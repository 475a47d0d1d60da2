"""A part of a study, picked by KEY=VALUES as in --only and --rerun."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from loaderbench.errors import UserError, unknown
from loaderbench.results.history import went_wrong
from loaderbench.schema.cell import AXES
from loaderbench.schema.jobs import Job, WeightsJob
from loaderbench.schema.plan import Plan, Row

KEYS = ("experiment", *AXES)


def select(rows: list[Row], conditions: list[str], flag: str) -> list[Row]:
    """Returns the rows that have one of the values for every key. Values are spelt as in summary.csv."""
    spellings = [_spelling_of(row) for row in rows]
    asked = defaultdict[str, set[str]](set)
    for condition in conditions:
        key, values = _parse(condition, spellings, flag)
        asked[key].update(values)
    chosen = []
    for row, spelling in zip(rows, spellings, strict=True):
        if all(spelling[key] in values for key, values in asked.items()):
            chosen.append(row)
    if not chosen:
        raise UserError(f"{flag}: no cell has {' and '.join(conditions)}")
    return chosen


def _spelling_of(row: Row) -> dict[str, str]:
    columns = {"experiment": row.experiment} | row.cell.columns()
    return {key: unicodedata.normalize("NFC", str(value)) for key, value in columns.items()}


def _parse(condition: str, spellings: list[dict[str, str]], flag: str) -> tuple[str, list[str]]:
    """Returns the key and the values of one condition. Each value must be that of some row."""
    key, equals, typed = (part.strip() for part in unicodedata.normalize("NFC", condition).partition("="))
    if not equals:
        raise UserError(f"{flag} {condition}: give KEY=VALUES, such as loader=ffcv,dali")
    if key not in KEYS:
        raise UserError(f"{flag}: {unknown('key', key, KEYS)}")
    known_values = dict.fromkeys(spelling[key] for spelling in spellings)
    if typed in known_values:  # a value may have a comma in it
        return key, [typed]
    values = [value.strip() for value in typed.strip("[],").split(",")]
    for value in values:
        if value not in known_values:
            raise UserError(f"{flag}: {unknown(key, value, known_values)}")
    return key, values


def jobs_of_rows(plan: Plan, rows: list[Row]) -> list[Job]:
    """Returns the audits and the runs of these rows, and their ceilings."""
    names = []
    workloads = set()
    for row in rows:
        if not row.unsupported:
            names += [row.audit, *_timed_jobs(row)]
            workloads.add(row.cell.workload)
    for ceilings in plan.ceilings:
        if ceilings.workload in workloads:
            names += ceilings.jobs
    return [plan.jobs[name] for name in names]


def want_only(plan: Plan, jobs: Iterable[Job]) -> None:
    """Marks these jobs as wanted, with all that they need, and the plan's other jobs as not wanted."""
    for job in plan.jobs.values():
        job.wanted = isinstance(job, WeightsJob)  # these stay wanted, as only `fetch` runs them
    pending = list(jobs)
    while pending:
        job = pending.pop()
        if not job.wanted:
            job.wanted = True
            pending += [*plan.needs_of(job), *plan.reference_needs_of(job)]


def jobs_to_rerun(plan: Plan, rows: list[Row]) -> list[str]:
    """Returns the ids of the jobs that --rerun repeats: these rows' runs, audits of resuming, and failed audits."""
    names = []
    for row in rows:
        if row.unsupported:
            continue
        names += _timed_jobs(row)
        if went_wrong(Path(plan.jobs[row.audit].output)):
            names.append(row.audit)
    return [name for name in names if plan.jobs[name].wanted]


def _timed_jobs(row: Row) -> list[str]:
    return [row.resume, *row.runs] if row.resume else row.runs
