"""A part of a study, picked by KEY=VALUES."""

import unicodedata
from collections import defaultdict
from functools import partial
from pathlib import Path

from loaderbench.errors import UserError, unknown
from loaderbench.results.history import went_wrong
from loaderbench.schema.cell import AXES
from loaderbench.schema.jobs import WeightsJob
from loaderbench.schema.plan import Plan, Row

KEYS = ("experiment", *AXES)
composed = partial(unicodedata.normalize, "NFC")


def select(rows: list[Row], conditions: list[str], flag: str) -> list[Row]:
    """The rows that have one of the values for every key. Values are spelt as in summary.csv."""
    columns = [{"experiment": row.experiment} | row.cell.columns() for row in rows]
    texts = [{key: composed(str(value)) for key, value in each.items()} for each in columns]
    asked = defaultdict[str, set[str]](set)
    for condition in conditions:
        key, equals, values = (part.strip() for part in composed(condition).partition("="))
        if not equals:
            raise UserError(f"{flag} {condition}: give KEY=VALUES, such as loader=ffcv,dali")
        if key not in KEYS:
            raise UserError(f"{flag}: {unknown('key', key, KEYS)}")
        present = dict.fromkeys(each[key] for each in texts)
        for value in [values] if values in present else values.strip("[],").split(","):
            if value.strip() not in present:
                raise UserError(f"{flag}: {unknown(key, value.strip(), present)}")
            asked[key].add(value.strip())
    chosen = [row for row, each in zip(rows, texts, strict=True) if all(each[key] in asked[key] for key in asked)]
    if not chosen:
        raise UserError(f"{flag}: no cell has {' and '.join(conditions)}")
    return chosen


def want_only(plan: Plan, rows: list[Row]) -> None:
    """Leaves wanted the jobs of these rows, their ceilings, and all that those need."""
    rows = [row for row in rows if not row.unsupported]
    workloads = {row.cell.workload for row in rows}
    pending = [name for row in rows for name in (row.audit, row.resume, *row.runs) if name]
    pending += [name for each in plan.ceilings if each.workload in workloads for name in each.jobs]
    for job in plan.jobs.values():
        job.wanted = isinstance(job, WeightsJob)  # which only `fetch` runs
    while pending:
        if not (job := plan.jobs[pending.pop()]).wanted:
            job.wanted = True
            pending += [*job.needs, *plan.for_reference(job)]


def ask_again(plan: Plan, rows: list[Row]) -> None:
    """These rows' runs and resumes, and their audits if they were not passed."""
    for row in (row for row in rows if not row.unsupported):
        audit = plan.jobs[row.audit]
        audit.again = audit.wanted and went_wrong(Path(audit.output))
        for run in (plan.jobs[name] for name in (row.resume, *row.runs) if name):
            run.again = run.wanted
