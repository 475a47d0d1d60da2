"""The row of one timed run, and how the runs of a cell are pooled into the cell's row."""

import math
from dataclasses import fields, replace
from statistics import fmean
from typing import NamedTuple

from loaderbench.report import metrics
from loaderbench.report.phrases import format_versions
from loaderbench.report.scaling import (
    add_slowest_rank,
    doubt_unlike_loading_nodes,
    mark_emulated_nodes,
    name_loading_hardware,
)
from loaderbench.report.statistics import mean_interval
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.jobs import Job
from loaderbench.schema.records import Record, RunResult
from loaderbench.schema.rows import INTERLEAVED_TIMING, SEPARATE_TIMING, CellRow, Measures, RunRow, description_of
from loaderbench.timing.pace import Pace
from loaderbench.timing.ratios import log_ratios


class Repeat(NamedTuple):
    """A run that went well."""

    row: RunRow
    record: Record[RunResult]


def run_row(cell: CellRow, repeat: int, job: Job, record: Record[RunResult]) -> RunRow:
    """Return the row of a run that went well."""
    provenance = record.provenance
    storage = record.storage
    run = RunRow(
        **description_of(cell),
        **vars(metrics.run_metrics(record)),
        repeat=repeat,
        log=job.log,
        record=job.output,
        trace=f"traces/{job.id}.json.gz",
        doubts=metrics.doubts(record),
        timing=SEPARATE_TIMING,
        window_samples=record.result.window.samples,
        time_to_accuracy_s=metrics.time_to_accuracy(record),
        page_cache=metrics.page_cache(record),
        file_system=f"{storage.file_system}, staged" if storage.staged else f"{storage.file_system}",
        hardware=provenance.hardware.label,
        loading_hardware=name_loading_hardware([record]),
        usable_cores=provenance.usable_cores,
        host=provenance.host,
        started=provenance.started,
        revision=provenance.revision,
        versions=format_versions(record.packages),
    )
    blocks = log_ratios(record)
    if record.turns and blocks:
        run.timing = INTERLEAVED_TIMING
        run.relative = math.exp(fmean(blocks))
        run.reference_samples_per_s = Pace(record.turns.reference).rate(record.whole_samples)
    add_slowest_rank(run, [record])
    mark_emulated_nodes(run, [record])
    return run


def pool(cell: CellRow, repeats: list[Repeat], cell_doubts: list[Finding]) -> CellRow:
    """Return a copy of the cell's row with what these repeats, all on one kind of hardware, have measured."""
    runs = [repeat.row for repeat in repeats]
    records = [repeat.record for repeat in repeats]
    first_run, first_record = repeats[0]
    run_doubts = dict.fromkeys(doubt for run in runs for doubt in run.doubts)
    loader_digests = [first_record.depends.get(name, "") for name in ("loader's code", "loader's options")]
    pooled = replace(
        cell,
        **vars(_mean_measures(runs)),
        doubts=[*run_doubts, *cell_doubts],
        repeats=len(runs),
        rates=[run.samples_per_s for run in runs],
        ratios=[run.relative if run.timing == INTERLEAVED_TIMING else None for run in runs],
        stalls=[run.stall_fraction for run in runs],
        totals=[run.total_s for run in runs],
        loader_digest="-".join(loader_digests),
        hardware=first_run.hardware,
        loading_hardware=name_loading_hardware(records),
        usable_cores=first_run.usable_cores,
        file_system=first_run.file_system,
        page_cache=first_run.page_cache,
        versions=first_run.versions,
        timeline=metrics.milestones(first_record.result),
        memory=metrics.memory_curve(first_record),
        memory_gb=first_record.provenance.hardware.memory_gb,
    )
    if cell.target_accuracy > 0:
        _add_time_to_accuracy(pooled, repeats)
    pooled.doubts += doubt_unlike_loading_nodes(pooled)
    add_slowest_rank(pooled, records)
    mark_emulated_nodes(pooled, records)
    return pooled


def _mean_measures(runs: list[RunRow]) -> Measures:
    means = {}
    for measure in fields(Measures):
        values = [getattr(run, measure.name) for run in runs]
        known = [value for value in values if not math.isnan(value)]
        if known:
            means[measure.name] = fmean(known)
    return Measures(**means)


def _add_time_to_accuracy(cell: CellRow, repeats: list[Repeat]) -> None:
    cell.curves = [metrics.accuracy_curve(repeat.record.result) for repeat in repeats]
    times = [repeat.row.time_to_accuracy_s for repeat in repeats]
    missed = sum(math.isnan(seconds) for seconds in times)
    if missed:  # a mean over only the repeats that got there would flatter the loader, so it gets none
        message = f"target missed: {missed} of {len(times)} repeats never got there"
        cell.doubts.append(Finding(Code.TARGET_MISSED, message))
    else:
        cell.time_to_accuracy_s, cell.time_to_accuracy_low, cell.time_to_accuracy_high = mean_interval(times)
