"""The numbers of one timed run, from its record, and the reasons to doubt them. What wasn't recorded is NaN."""

import math
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

from loaderbench.report.statistics import paper_estimate
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import Record, RunResult, TimedWindow, Timeline
from loaderbench.schema.rows import Curve, Measures, Milestones
from loaderbench.timing.pace import ACCELERATOR_BUSY_SHARE, Pace, stall_fraction, waiting_fraction
from loaderbench.timing.page_cache import COLD_ENOUGH
from loaderbench.timing.window import SHORTEST_WINDOW_S

EARLY_BATCHES = 10  # as many as the paper timed
TIMELINE_BATCHES = 200
BUSY_SHARE = 0.1  # the machine counts as busy if other programs take more than this share of the usable cores
MOST_STILL_CACHED = 5 * COLD_ENOUGH  # an epoch is cold if at most this share of the store is cached at its start


class GpuReading(NamedTuple):
    """An entry of `Timeline.gpu`."""

    seconds: float
    busy: float
    megabytes: float
    joules: float | None


def run_metrics(record: Record[RunResult]) -> Measures:
    result = record.result
    window = result.window
    pace = Pace(result)
    rate = pace.rate(record.whole_samples)
    steady_rate, epoch_start_s = pace.steady_and_start()
    epochs_s = [end - start for start, end in pairwise([result.init_s, *result.epoch_ends_s])]
    measures = Measures(
        samples_per_s=rate,
        steady_samples_per_s=_or_nan(steady_rate),
        epoch_start_s=_or_nan(epoch_start_s),
        headroom=pace.headroom(record.whole_samples),
        paper_samples_per_s=sum(paper_estimate(*_without_drains(rank)) for rank in result.ranks),
        early_samples_per_s=sum(_early_rate(rank) for rank in result.ranks),
        init_s=result.init_s,
        first_batch_s=max(rank.arrived_s[0] for rank in result.ranks) - result.init_s,
        total_s=result.total_s,
        epoch1_s=epochs_s[0] if epochs_s else math.nan,
        epoch2_s=epochs_s[1] if len(epochs_s) > 1 else math.nan,
        window_s=window.seconds,
        stall_fraction=stall_fraction(result, record.whole_samples),
        gpu_waiting_fraction=waiting_fraction(result, rate) if result.on_device_clock else math.nan,
        cached_samples_per_s=_or_nan(result.cached_samples_per_s),
        cpu_s_per_sample=window.cpu_s / window.samples,
        peak_memory_mb=max((megabytes for _, megabytes in memory_curve(record)), default=math.nan),
        disk_read_mb=_or_nan(result.disk_bytes) / 1e6,
        other_cores_busy=_other_cores_busy(window),
        sampling_core_share=record.watching.core_share if record.watching else math.nan,
        best_accuracy=max(result.accuracies, default=math.nan),
        filter_setup_s=_or_nan(result.filter_setup_s),
        latency_ms=_or_nan(record.storage.latency_ms),
        bandwidth_mb_s=_or_nan(record.storage.bandwidth_mb_s),
        bytes_fetched=_or_nan(record.storage.bytes_fetched),
        loading_cpu_share=_loading_cpu_share(record),
    )
    _add_gpu_costs(measures, result)
    return measures


def milestones(result: RunResult) -> Milestones:
    first_rank = result.ranks[0]
    stride = math.ceil(len(first_rank.consumed_s) / TIMELINE_BATCHES)
    return Milestones(
        built=result.init_s,
        first_batch=first_rank.arrived_s[0],
        batches=first_rank.consumed_s[::stride],
        last_batch=first_rank.consumed_s[-1],
        ended=result.total_s,
    )


def memory_curve(record: Record[RunResult]) -> Curve:
    """Return the memory in MB over the run. The imports come before its start, at negative times."""
    result = record.result
    if result.clock_start is None or not record.watching or not result.last_memory_mb:
        return record.memory_mb  # the record lacks the clocks' starts, so times count from the process's start
    readings = [(record.watching.clock_start + seconds, megabytes) for seconds, megabytes in record.memory_mb]
    readings.append(result.last_memory_mb)
    return sorted((round(clock - result.clock_start, 2), round(megabytes, 1)) for clock, megabytes in readings)


def accuracy_curve(result: RunResult) -> Curve:
    """Return the validation accuracy after each epoch."""
    return list(zip(result.epoch_ends_s, result.accuracies, strict=False))


def time_to_accuracy(record: Record[RunResult]) -> float:
    """Return the seconds until the target accuracy was first reached, or NaN if it never was."""
    target = record.target_accuracy or 0
    return min((seconds for seconds, accuracy in accuracy_curve(record.result) if accuracy >= target), default=math.nan)


def page_cache(record: Record[RunResult]) -> str:
    """Return how much of the store was in memory during the run, in words. It is empty if that is not known."""
    if record.cell and record.cell.cache == "cold":
        # The last eviction may have come after the last epoch, but each earlier one left as much.
        return "partly cold" if max(record.result.still_cached, default=0) > MOST_STILL_CACHED else "cold"
    if record.storage.fits_in_memory is None:
        return ""
    return "in memory" if record.storage.fits_in_memory else "partly warm"


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value


def _loading_cpu_share(record: Record[RunResult]) -> float:
    cpu_s = record.result.window.cpu_s
    if not record.loading_nodes or cpu_s <= 0:
        return math.nan
    return sum(_or_nan(node.window_cpu_s) for node in record.loading_nodes) / cpu_s


def _without_drains(rank: Timeline) -> tuple[list[float], list[float]]:
    """Return a rank's batch times and batch sizes, without the batches that were skipped to drain the queue.

    The batch after each skipped one is left out too, as it had to be waited for. The times close up over the gaps.
    """
    if not rank.skipped:
        return rank.consumed_s, rank.samples
    cut = {*rank.skipped, *(step + 1 for step in rank.skipped)}
    kept = [step for step in range(1, len(rank.samples)) if step not in cut]
    intervals = (rank.consumed_s[step] - rank.consumed_s[step - 1] for step in kept)
    stamps = list(accumulate(intervals, initial=rank.consumed_s[0]))
    return stamps, [rank.samples[step] for step in (0, *kept)]


def _early_rate(rank: Timeline) -> float:
    stamps, samples = _without_drains(rank)
    seconds = stamps[:EARLY_BATCHES][-1] - stamps[0]
    return sum(samples[1:EARLY_BATCHES]) / seconds if seconds > 0 else math.nan


def _add_gpu_costs(measures: Measures, result: RunResult) -> None:
    """Fill in the mean utilisation of the ranks' GPUs, the largest memory, and the sum of their energy."""
    opens = result.window.start_s
    closes = opens + result.window.seconds
    busy_shares = []
    watts = 0.0
    peak_mb = 0.0
    for rank in result.ranks:
        readings = [GpuReading(*entry) for entry in rank.gpu]
        in_window = [reading for reading in readings if opens <= reading.seconds <= closes]
        if len(in_window) < 2:
            return
        first = in_window[0]
        last = in_window[-1]
        busy_shares += [reading.busy for reading in in_window]
        watts += (_or_nan(last.joules) - _or_nan(first.joules)) / (last.seconds - first.seconds)
        peak_mb = max(peak_mb, *(reading.megabytes for reading in readings))
    measures.gpu_utilisation = fmean(busy_shares)
    measures.gpu_memory_mb = peak_mb
    measures.gpu_joules_per_sample = watts / measures.samples_per_s


def _other_cores_busy(window: TimedWindow) -> float:
    if window.other_cpu_s is None:
        return math.nan
    return max(window.other_cpu_s, 0) / (window.seconds + window.frozen_s)


def doubts(record: Record[RunResult]) -> list[Finding]:
    """Return the reasons to doubt this run's rate."""
    findings = []
    # A run that keeps its accelerator busy doesn't drift with the machine, so it loses nothing by being timed alone.
    if record.why_alone and stall_fraction(record.result, record.whole_samples) > 1 - ACCELERATOR_BUSY_SHARE:
        findings.append(record.why_alone)
    if record.result.window.may_be_queued:
        findings.append(Finding(Code.QUEUED, "may be too high: the loader's queue can have been emptying"))
    return findings + _window_doubts(record) + _machine_doubts(record)


def _window_doubts(record: Record[RunResult]) -> list[Finding]:
    window = record.result.window
    if not window.steady:
        message = "too short for a steady window: the rate covers the whole run, start-up included"
        return [Finding(Code.TOO_SHORT, message)]
    if window.seconds < SHORTEST_WINDOW_S:
        return [Finding(Code.TOO_SHORT, "too short to trust: its timed epochs took less than a second")]
    epochs_were_asked_for = record.bound and record.bound.epochs
    if window.whole_epochs and not epochs_were_asked_for and not _is_for_the_whole_dataset(record):
        message = "dataset too small for a window within one epoch: the rate includes epoch restarts"
        return [Finding(Code.EPOCH_RESTARTS, message)]
    return []


def _is_for_the_whole_dataset(record: Record[RunResult]) -> bool:
    """Return whether a rate that was timed on a sample counts an epoch's start as the whole dataset's epoch would.

    It does if the sample is the whole dataset, or if the start was timed separately so that the rate could be
    predicted.
    """
    if not record.whole_samples:
        return False
    pace = Pace(record.result)
    _, epoch_start_s = pace.steady_and_start()
    return pace.is_of(record.whole_samples) or epoch_start_s is not None


def _machine_doubts(record: Record[RunResult]) -> list[Finding]:
    findings = []
    if page_cache(record) == "partly warm":
        message = "the store doesn't fit in memory, so the page cache was only partly warm"
        findings.append(Finding(Code.PARTLY_WARM, message))
    if page_cache(record) == "partly cold":
        message = "only its first epoch was cold, as the loader holds on to the store's pages"
        findings.append(Finding(Code.PARTLY_COLD, message))
    nodes = record.nodes or []
    if len({node.hardware for node in nodes}) > 1:
        findings.append(Finding(Code.UNLIKE_NODES, "its nodes differ, and `hardware` is that of the first"))
    window = record.result.window
    cores = record.provenance.usable_cores * max(len(nodes), 1)
    # The kernel counts in hundredths of a second, which says nothing about a short window.
    if window.seconds >= SHORTEST_WINDOW_S and _other_cores_busy(window) > BUSY_SHARE * cores:
        message = f"busy machine: other programs took over {BUSY_SHARE:.0%} of its cores"
        findings.append(Finding(Code.BUSY_MACHINE, message))
    return findings
