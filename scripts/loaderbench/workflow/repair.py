"""Finding the records and stores that were made once but can't be used now, so that they are made again."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from loaderbench.results.history import keep_copy, read_all, went_wrong
from loaderbench.results.inventory import damage
from loaderbench.results.records import FINISHED
from loaderbench.schema.findings import Code
from loaderbench.schema.jobs import AuditJob, CellJob, Job, MeasureJob, ReportJob
from loaderbench.schema.plan import Plan

MOST_LINES = 10


def repair(plan: Plan) -> tuple[list[Job], list[str]]:
    """Sets aside what is damaged. Returns the jobs that are due, the reporting aside, and a line for each loss."""
    faults = dict(_cut_off(plan))
    for name in faults:
        _set_aside(plan.jobs[name])
    for run in plan.jobs_of(MeasureJob):
        run.again |= run.wanted and (_repeats_an_old_verdict(run, plan) or _missed_its_reference(run, plan))

    due, seen = [], set()
    pending = [job for job in plan.jobs.values() if job.wanted and (job.timed or isinstance(job, CellJob))]
    while pending:
        if (job := pending.pop()).id in seen:
            continue
        seen.add(job.id)
        if Path(job.output).exists() and (fault := _spoilt(job)):
            faults[job.id] = fault
            _set_aside(job)
        if (missing := not Path(job.output).exists()) or job.again:
            due.append(job)
            pending += (plan.jobs[name] for name in (*job.needs, *plan.for_reference(job)))
            if missing and job.id not in faults and _finished_once(job):
                faults[job.id] = f"{Path(job.output).parent if job.owns_folder else job.output} is missing"
    due += _audits_of_other_stores(due, plan)
    lines = [f"{fault}{', so it is made again' * plan.jobs[name].wanted}." for name, fault in faults.items()]
    more = len(lines) - MOST_LINES
    return due, lines[:MOST_LINES] + [f"The same goes for {more:,} more."] * (more > 0)


def make_way(jobs: list[Job]) -> None:
    """For jobs that are about to run again. All at once, so that a cell never pools old repeats with new ones."""
    for job in jobs:
        if (record := Path(job.output)).exists() and (job.timed or (job.stage == "audit" and went_wrong(record))):
            keep_copy(record)
            record.unlink()
            Path(job.log).unlink(missing_ok=True)


def _repeats_an_old_verdict(run: MeasureJob, plan: Plan) -> bool:
    """The run of a cell that failed its audit only says so, and a later audit may have another verdict."""
    record, audit = Path(run.output), Path(run.audit)
    if not record.exists():
        return False
    settled = audit.exists() and audit.stat().st_mtime <= record.stat().st_mtime
    return (not settled or any(plan.jobs[name].again for name in run.needs)) and went_wrong(record)


def _audits_of_other_stores(due: list[Job], plan: Plan) -> list[Job]:
    """A store that is made again has not been audited, so before a run reads it, it is."""
    stale = {}
    for run in (job for job in due if isinstance(job, MeasureJob)):
        [audit] = (job for name in run.needs if isinstance(job := plan.jobs[name], AuditJob))
        record, store = Path(audit.output), Path(audit.conversion)
        if (
            record.exists()
            and not audit.again
            and (not store.exists() or store.stat().st_mtime > record.stat().st_mtime)
        ):
            audit.again, stale[audit.id] = True, audit
    return list(stale.values())


def _missed_its_reference(run: MeasureJob, plan: Plan) -> bool:
    """It ran alone for want of a reference, which has passed its audit since."""
    if not run.beside or not (record := Path(run.output)).exists():
        return False
    audit = Path(plan.job(run.beside, MeasureJob).audit)
    if not audit.exists() or audit.stat().st_mtime <= record.stat().st_mtime or went_wrong(audit):
        return False
    return any(
        found.record.why_alone and found.record.why_alone.code == Code.NO_REFERENCE for found in read_all([record])
    )


def _cut_off(plan: Plan) -> Iterator[tuple[str, str]]:
    tables = Path(plan.jobs[plan.reports["aggregate"]].output)
    read_whole = tables.stat().st_mtime_ns if tables.exists() else 0  # every record was, when the tables were made
    for job in plan.jobs.values():
        try:
            path = Path(job.output)
            if not isinstance(job, ReportJob) and (job.owns_folder or path.stat().st_ctime_ns >= read_whole):
                json.loads(path.read_bytes())["result"]
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (ValueError, KeyError, TypeError):
            yield job.id, f"{job.output} is damaged"


def _spoilt(job: Job) -> str:
    if job.content and not job.content.exists():
        return f"{job.content} is missing"
    fault = damage(job.data) if job.sealed else ""
    return fault and f"{job.data} is damaged ({fault})"


def _set_aside(job: Job) -> None:
    Path(job.output).replace(Path(job.output).with_suffix(".damaged"))
    job.replaces = False


def _finished_once(job: Job) -> bool:
    with suppress(OSError):
        return Path(job.log).read_bytes().rstrip().endswith(FINISHED.encode())
    return False
