"""What a study is about to do: why its runs are due, and what they will cost."""

from collections import defaultdict
from functools import cache
from pathlib import Path

from loaderbench.host.disk import format_bytes
from loaderbench.results.history import Stored, changes, flat_records, read_all
from loaderbench.schema.jobs import CellJob, DownloadJob, Job, MeasureJob, ReportJob, ResumeJob
from loaderbench.schema.plan import Plan

MOST_NAMED = 4
# For a first guess at the time, which the progress display corrects as jobs end.
STARTING_S, SAMPLES_PER_S, BYTES_PER_S = 6, 500, 50e6
SPARE_SHARE = 0.3  # of the runs that are made only for `precision`


def announcement(plan: Plan, due: list[Job]) -> str:
    if plan.only_reports:
        return f"Study {plan.study}: reporting what is known of its {len(plan.rows):,} cells."
    disk = format_bytes(sum(job.new_bytes for job in due))
    if not plan.every_run:
        return f"Choosing among {len(plan.rows):,} cells on {plan.device}. Disk needed meanwhile: at most {disk}."
    runs = sum(job.wanted and not job.precision for job in plan.jobs_of(MeasureJob))
    to_do = [job for job in due if isinstance(job, MeasureJob)]
    spare = sum(bool(job.precision) for job in to_do)
    more = f", and up to {spare:,} more for the precision" * bool(spare)
    downloads = sum(job.new_bytes for job in due if isinstance(job, DownloadJob))
    return (
        f"Study {plan.study}: {len(plan.rows):,} cells, {runs:,} timed runs on {plan.device} "
        f"({len(to_do) - spare:,} to do{more}). To download: {format_bytes(downloads)}. "
        f"Disk needed in {plan.data_dir}: about {disk}."
    )


def likely_seconds(job: Job) -> float:
    one_pass = job.sizes.count / SAMPLES_PER_S
    if isinstance(job, MeasureJob):
        batches = (job.bound.batches or 0) * job.cell.batch_size / SAMPLES_PER_S
        timed = job.warm_up_s + (job.bound.seconds or 0) + batches + (job.bound.epochs or 0) * one_pass
        return (STARTING_S + timed * (2 if job.beside else 1)) * (SPARE_SHARE if job.precision else 1)
    if isinstance(job, CellJob):
        return (STARTING_S + 2 * one_pass) * (5 if isinstance(job, ResumeJob) else 1)
    if job.timed or isinstance(job, ReportJob):
        return STARTING_S * (3 if job.timed else 0.5)
    return STARTING_S / 2 + one_pass / 4 + job.sizes.bytes / BYTES_PER_S


def reasons(plan: Plan, due: list[Job]) -> list[str]:
    """A line for each group of runs that are due for one reason."""
    flat = {each.subject for each in read_all(flat_records(Path(plan.results_dir, "records", "runs")))}

    @cache
    def generations(folder: Path) -> list[Stored]:
        return read_all(path for each in folder.glob("*/") for path in sorted(each.glob("r*.json"))[:1])

    def reason(job: MeasureJob) -> str:
        subject = job.stage, job.cell, job.bound, job.target_accuracy
        earlier = [each.record for each in generations(Path(job.output).parents[1]) if each.subject[:2] == subject[:2]]
        if job.again and Path(job.output).exists():
            return "they were asked for again"
        if any(each.failure_path.exists() for each in (job, *(plan.jobs[name] for name in job.needs))):
            return "they failed last time"
        if earlier and not any(Path(job.output).parent.glob("r*.json")):
            return f"their {changes(earlier[-1].depends, job.depends) or 'method'} changed"
        return "they were measured by an earlier release" if subject in flat and not earlier else "they have no record"

    groups = defaultdict(list)
    for job in due:
        if isinstance(job, MeasureJob) and not job.precision:
            groups[reason(job)].append(job)
    return [f"{len(jobs):,} run(s) of {_named(jobs)} are due, as {why}." for why, jobs in sorted(groups.items())]


def _named(jobs: list[MeasureJob]) -> str:
    def listed(axis: str) -> str:
        names = sorted({getattr(job.cell, axis) for job in jobs})
        return ", ".join(names) if len(names) <= MOST_NAMED else f"{len(names)} {axis}s"

    return f"{listed('loader')} on {listed('dataset')}"
