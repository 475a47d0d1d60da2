"""Telling the user what a study is about to do: which runs are out of date and why, and what they will cost."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path

from loaderbench.host.disk import format_bytes
from loaderbench.results.history import Stored, changes, read_all
from loaderbench.results.migration import flat_records
from loaderbench.schema.jobs import CellJob, DownloadJob, Job, MeasureJob, ReportJob, ResumeJob
from loaderbench.schema.plan import Plan

MOST_NAMED = 4
# For a first guess at the time, which the progress display corrects as jobs end.
STARTING_S = 6  # the start of a process that imports torch
SAMPLES_PER_S = 500
BYTES_PER_S = 50e6
SPARE_SHARE = 0.3  # the share of the optional runs for `precision` that turn out to be needed
RESUME_STARTS = 5  # the processes that an audit of resuming starts
CEILING_S = 18  # timing the machine's ceilings
REPORTING_S = 3


def announcement(plan: Plan, to_do: list[Job]) -> str:
    """Returns the line that a study starts with."""
    if plan.only_reports:
        return f"Study {plan.study}: reporting what is known of its {len(plan.rows):,} cells."
    runs = sum(job.wanted and not job.precision for job in plan.jobs_of(MeasureJob))
    runs_to_do = [job for job in to_do if isinstance(job, MeasureJob)]
    spare = sum(job.precision is not None for job in runs_to_do)
    counts = f"{len(runs_to_do) - spare:,} to do"
    if spare:
        counts += f", and up to {spare:,} more for the precision"
    downloads = format_bytes(sum(job.new_bytes for job in to_do if isinstance(job, DownloadJob)))
    disk = format_bytes(sum(job.new_bytes for job in to_do))
    return (
        f"Study {plan.study}: {len(plan.rows):,} cells, {runs:,} timed runs on {plan.device} ({counts}). "
        f"To download: {downloads}. Disk needed in {plan.data_dir}: about {disk}."
    )


def likely_seconds(job: Job) -> float:
    """Returns a rough guess at how long a job takes."""
    one_pass = job.sizes.count / SAMPLES_PER_S
    if isinstance(job, MeasureJob):
        bound = job.bound
        timed = job.warm_up_s + (bound.seconds or 0)
        timed += (bound.batches or 0) * job.cell.batch_size / SAMPLES_PER_S
        timed += (bound.epochs or 0) * one_pass
        if job.beside:
            timed *= 2
        return (STARTING_S + timed) * (SPARE_SHARE if job.precision else 1)
    if isinstance(job, CellJob):
        return (STARTING_S + 2 * one_pass) * (RESUME_STARTS if isinstance(job, ResumeJob) else 1)
    if job.timed:
        return CEILING_S
    if isinstance(job, ReportJob):
        return REPORTING_S
    return STARTING_S / 2 + one_pass / 4 + job.sizes.bytes / BYTES_PER_S


def reasons(plan: Plan, to_do: list[Job]) -> list[str]:
    """Returns a line for each group of runs that are out of date for one reason."""
    subjects_of_first_release = {
        stored.subject for stored in read_all(flat_records(Path(plan.results_dir, "records", "runs")))
    }
    generations_in = cache(_generations_in)
    groups = defaultdict(list)
    for job in to_do:
        if isinstance(job, MeasureJob) and not job.precision:
            groups[_reason(job, plan, subjects_of_first_release, generations_in)].append(job)
    return [
        f"{len(jobs):,} run(s) of {_named(jobs)} will be measured, as {why}." for why, jobs in sorted(groups.items())
    ]


def _generations_in(loader_folder: Path) -> list[Stored]:
    """Returns one run for each digest in a loader's folder of records, the oldest first.

    Each digest is a *generation*: the runs of a cell with one version of everything that they depend on.
    """
    firsts = []
    for folder in loader_folder.glob("*/"):
        firsts += sorted(folder.glob("r*.json"))[:1]
    return read_all(firsts)


def _reason(
    job: MeasureJob, plan: Plan, first_release: set[tuple[object, ...]], generations_in: Callable[[Path], list[Stored]]
) -> str:
    if job.has_record:
        return "they were asked for again"
    if any(failed.failure_path.exists() for failed in (job, *plan.needs_of(job))):
        return "they failed last time"
    folder = Path(job.output).parent
    earlier = [stored.record for stored in generations_in(folder.parent) if stored.record.cell == job.cell]
    if earlier and not any(folder.glob("r*.json")):
        return f"their {changes(earlier[-1].depends, job.depends) or 'method'} changed"
    if not earlier and (job.stage, job.cell, job.bound, job.target_accuracy) in first_release:
        return "they were measured by an earlier release"
    return "they have no record"


def _named(jobs: list[MeasureJob]) -> str:
    def listed(axis: str) -> str:
        names = sorted({getattr(job.cell, axis) for job in jobs})
        return ", ".join(names) if len(names) <= MOST_NAMED else f"{len(names)} {axis}s"

    return f"{listed('loader')} on {listed('dataset')}"
