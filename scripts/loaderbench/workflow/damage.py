"""Setting damaged records and stores aside, so that Snakemake finds them missing and makes them again."""

import json
from collections.abc import Iterable
from pathlib import Path

from loaderbench.results.history import went_wrong
from loaderbench.results.inventory import damage
from loaderbench.results.records import FINISHED
from loaderbench.schema.jobs import Job, ReportJob
from loaderbench.schema.plan import Plan

MOST_LINES = 10


def set_aside_cut_off_records(plan: Plan) -> list[str]:
    """Sets aside each record that isn't whole JSON, and returns a line for each."""
    tables = Path(plan.report_job("aggregate").output)
    # The tables were made from whole records, so only records changed since then need checking.
    tabled_ns = tables.stat().st_mtime_ns if tables.exists() else 0
    lines = []
    for job in plan.jobs.values():
        if not isinstance(job, ReportJob) and _is_cut_off(job, tabled_ns):
            _set_aside(job)
            lines.append(_line(job, f"{job.output} is damaged"))
    return lines


def set_aside_damaged_stores(needed: Iterable[Job]) -> list[str]:
    """Sets aside each of these jobs' outputs whose files have changed.

    Returns a line for each such output, and for each that was finished once and is now missing. Checking a store takes
    time, so pass only the jobs whose outputs are about to be read.
    """
    lines = []
    for job in needed:
        if job.limits.may_fail and went_wrong(Path(job.output)):
            continue  # its failure is its result, so it has no data to be damaged
        if job.has_record:
            fault = _fault_of_data(job)
            if fault:
                _set_aside(job)
                lines.append(_line(job, fault))
        elif _finished_once(job) and not _damaged_path(job).exists():
            lines.append(_line(job, f"{Path(job.output).parent if job.owns_folder else job.output} is missing"))
    return lines


def shortened(lines: list[str]) -> list[str]:
    """Returns the first few of those lines, and one for the rest."""
    if len(lines) <= MOST_LINES:
        return lines
    return [*lines[:MOST_LINES], f"The same goes for {len(lines) - MOST_LINES:,} more."]


def _is_cut_off(job: Job, tabled_ns: int) -> bool:
    record = Path(job.output)
    try:
        if job.owns_folder or record.stat().st_ctime_ns >= tabled_ns:
            json.loads(record.read_bytes())["result"]
    except (FileNotFoundError, NotADirectoryError):
        return False
    except (ValueError, KeyError, TypeError):
        return True
    return False


def _fault_of_data(job: Job) -> str | None:
    if job.content and not job.content.exists():
        return f"{job.content} is missing"
    fault = damage(job.data) if job.sealed else None
    return f"{job.data} is damaged ({fault})" if fault else None


def _set_aside(job: Job) -> None:
    Path(job.output).replace(_damaged_path(job))
    job.replaces = False


def _damaged_path(job: Job) -> Path:
    return Path(job.output).with_suffix(".damaged")


def _finished_once(job: Job) -> bool:
    try:
        return Path(job.log).read_bytes().rstrip().endswith(FINISHED.encode())
    except OSError:
        return False


def _line(job: Job, fault: str) -> str:
    return f"{fault}, so it is made again." if job.wanted else f"{fault}."
