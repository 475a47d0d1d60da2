"""The numbers of one timed run, from its record. Records of earlier releases lack some, which are then NaN."""

import math
from itertools import accumulate, pairwise
from statistics import fmean
from typing import Any

from loaderbench.report.statistics import paper_estimate
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import Record, RunResult, TimedWindow, Timeline
from loaderbench.timing.pace import FED, Pace, stall_fraction, waiting_fraction
from loaderbench.timing.page_cache import COLD_ENOUGH
from loaderbench.timing.window import SHORTEST_WINDOW_S

EARLY_BATCHES = 10  # as many as the paper timed
TIMELINE_BATCHES = 200
BUSY_SHARE = 0.1  # of the usable cores, taken by other programs

# Averaged over a cell's repeats, besides the rate itself.
MEASURES = (
    *("paper_samples_per_s", "early_samples_per_s", "init_s", "first_batch_s", "total_s", "epoch1_s", "epoch2_s"),
    *("window_s", "stall_fraction", "cpu_s_per_sample", "peak_memory_mb", "filter_setup_s"),
    *("latency_ms", "bandwidth_mb_s", "bytes_fetched"),
)
COSTS = (
    *("disk_read_mb", "gpu_utilisation", "gpu_memory_mb", "gpu_joules_per_sample"),
    *("other_cores_busy", "sampling_core_share", "best_accuracy"),
)
EPOCH = ("steady_samples_per_s", "epoch_start_s")
STEP = ("gpu_waiting_fraction", "cached_samples_per_s")
TIME_TO_ACCURACY = ("time_to_accuracy_s", "time_to_accuracy_low", "time_to_accuracy_high")

Columns = dict[str, Any]  # a row of a table, by its columns' names


def run_metrics(record: Record[RunResult]) -> Columns:
    result, storage, provenance = record.result, record.storage, record.provenance
    window, ranks = result.window, result.ranks
    pace = Pace(result)
    rate, (steady, start_s) = pace.rate(record.whole_samples), pace.steady_and_start()
    epochs = [end - start for start, end in pairwise([result.init_s, *result.epoch_ends_s])]
    reached = [seconds for seconds, accuracy in accuracy_curve(result) if accuracy >= (record.target_accuracy or 0)]
    return {
        "samples_per_s": rate,
        "steady_samples_per_s": _known(steady),
        "epoch_start_s": _known(start_s),
        "headroom": pace.headroom(record.whole_samples),
        "paper_samples_per_s": sum(paper_estimate(*_without_drains(rank)) for rank in ranks),
        "early_samples_per_s": sum(_early_rate(rank) for rank in ranks),
        "init_s": result.init_s,
        "first_batch_s": max(rank.arrived_s[0] for rank in ranks) - result.init_s,
        "total_s": result.total_s,
        "epoch1_s": epochs[0] if epochs else math.nan,
        "epoch2_s": epochs[1] if len(epochs) > 1 else math.nan,
        "window_s": window.seconds,
        "window_samples": window.samples,
        "stall_fraction": stall_fraction(result, record.whole_samples),
        "gpu_waiting_fraction": waiting_fraction(result, rate) if result.on_device_clock else math.nan,
        "cached_samples_per_s": _known(result.cached_samples_per_s),
        "cpu_s_per_sample": window.cpu_s / window.samples,
        "peak_memory_mb": max((megabytes for _, megabytes in memory_curve(record)), default=math.nan),
        "disk_read_mb": _known(result.disk_bytes) / 1e6,
        **_gpu_metrics(ranks, window, rate),
        "other_cores_busy": _other_cores_busy(window),
        "sampling_core_share": record.watching.core_share if record.watching else math.nan,
        "best_accuracy": max(result.accuracies, default=math.nan),
        "time_to_accuracy_s": min(reached, default=math.nan),
        "filter_setup_s": _known(result.filter_setup_s),
        **{name: _known(getattr(storage, name)) for name in ("latency_ms", "bandwidth_mb_s", "bytes_fetched")},
        "page_cache": _page_cache(record),
        "file_system": f"{storage.file_system}{', staged' if storage.staged else ''}",
        "hardware": provenance.hardware.label,
        **{name: getattr(provenance, name) for name in ("host", "usable_cores", "started", "revision")},
        "versions": " ".join(f"{name}={version}" for name, version in record.packages.items()),
    }


def timeline(result: RunResult) -> Columns:
    """Rank 0's run in seconds from its start, thinned for drawing."""
    first = result.ranks[0]
    stride = math.ceil(len(first.consumed_s) / TIMELINE_BATCHES)
    return {
        "built": result.init_s,
        "first_batch": first.arrived_s[0],
        "batches": first.consumed_s[::stride],
        "last_batch": first.consumed_s[-1],
        "ended": result.total_s,
    }


def memory_curve(record: Record[RunResult]) -> list[tuple[float, float]]:
    """(seconds from the start of the run, MB). Imports come before that start."""
    result = record.result
    if result.clock_start is None or not record.watching or not result.last_memory_mb:
        return record.memory_mb
    stamped = [(record.watching.clock_start + seconds, size) for seconds, size in record.memory_mb]
    stamped.append(result.last_memory_mb)
    return sorted((round(stamp - result.clock_start, 2), round(size, 1)) for stamp, size in stamped)


def accuracy_curve(result: RunResult) -> list[tuple[float, float]]:
    """(seconds from the start of the run, accuracy) after each epoch."""
    return list(zip(result.epoch_ends_s, result.accuracies, strict=False))


def _known(value: float | None) -> float:
    return math.nan if value is None else value


def _without_drains(rank: Timeline) -> tuple[list[float], list[float]]:
    """Stamps and samples, with the skipped batches cut out, and the wait that follows them."""
    if not rank.skipped:
        return rank.consumed_s, rank.samples
    cut = {*rank.skipped, *(step + 1 for step in rank.skipped)}
    kept = [step for step in range(1, len(rank.samples)) if step not in cut]
    intervals = (rank.consumed_s[step] - rank.consumed_s[step - 1] for step in kept)
    return list(accumulate(intervals, initial=rank.consumed_s[0])), [rank.samples[step] for step in (0, *kept)]


def _early_rate(rank: Timeline) -> float:
    stamps, samples = (each[:EARLY_BATCHES] for each in _without_drains(rank))
    return sum(samples[1:]) / (stamps[-1] - stamps[0]) if stamps[-1] > stamps[0] else math.nan


def _gpu_metrics(ranks: list[Timeline], window: TimedWindow, rate: float) -> Columns:
    """Utilisation is the mean over the ranks' GPUs, memory the largest, and energy their sum."""
    start = window.start_s
    gpus = [[each for each in rank.gpu if start <= each[0] <= start + window.seconds] for rank in ranks]
    if min(map(len, gpus)) < 2:
        return dict.fromkeys(("gpu_utilisation", "gpu_memory_mb", "gpu_joules_per_sample"), math.nan)
    ends = [(gpu[0], gpu[-1]) for gpu in gpus]
    watts = sum((_known(b[3]) - _known(a[3])) / (b[0] - a[0]) for a, b in ends)
    return {
        "gpu_utilisation": fmean(busy for gpu in gpus for _, busy, _, _ in gpu),
        "gpu_memory_mb": max(megabytes for rank in ranks for _, _, megabytes, _ in rank.gpu),
        "gpu_joules_per_sample": watts / rate,
    }


def _other_cores_busy(window: TimedWindow) -> float:
    return math.nan if window.other_cpu_s is None else max(window.other_cpu_s, 0) / (window.seconds + window.frozen_s)


def _page_cache(record: Record[RunResult]) -> str:
    if record.cell and record.cell.cache == "cold":
        # The last eviction may have come after the last epoch, but each earlier one left as much.
        return "partly cold" if max(record.result.still_cached, default=0) > 5 * COLD_ENOUGH else "cold"
    return {True: "in memory", False: "partly warm", None: ""}[record.storage.fits_in_memory]


def _is_for_the_whole(record: Record[RunResult]) -> bool:
    """Whether a sample's rate has as much of an epoch's start in it as the whole dataset's will."""
    if not record.whole_samples:
        return False
    pace = Pace(record.result)
    return pace.is_of(record.whole_samples) or pace.steady_and_start()[1] is not None


def doubts(record: Record[RunResult]) -> list[Finding]:
    window, warnings = record.result.window, []
    if record.why_alone and stall_fraction(record.result, record.whole_samples) > 1 - FED:  # else nothing drifts
        warnings.append(record.why_alone)
    if window.may_be_queued:
        warnings.append(Finding(Code.QUEUED, "may be too high: the loader's queue can have been emptying"))
    if not window.steady:
        warnings.append(
            Finding(Code.TOO_SHORT, "too short for a steady window: the rate covers the whole run, start-up included")
        )
    elif window.seconds < SHORTEST_WINDOW_S:
        warnings.append(Finding(Code.TOO_SHORT, "too short to trust: its timed epochs took less than a second"))
    elif window.whole_epochs and not (record.bound and record.bound.epochs) and not _is_for_the_whole(record):
        warnings.append(
            Finding(
                Code.EPOCH_RESTARTS, "dataset too small for a window within one epoch: the rate includes epoch restarts"
            )
        )
    if _page_cache(record) == "partly warm":
        warnings.append(
            Finding(Code.PARTLY_WARM, "the store doesn't fit in memory, so the page cache was only partly warm")
        )
    if _page_cache(record) == "partly cold":
        warnings.append(
            Finding(Code.PARTLY_COLD, "only its first epoch was cold, as the loader holds on to the store's pages")
        )
    if len({node.hardware for node in record.nodes or ()}) > 1:
        warnings.append(Finding(Code.UNLIKE_NODES, "its nodes differ, and `hardware` is that of the first"))
    # The kernel counts in hundredths of a second, which says nothing about a short window.
    busy = _other_cores_busy(window) > BUSY_SHARE * record.provenance.usable_cores * len(record.nodes or [0])
    if busy and window.seconds >= SHORTEST_WINDOW_S:
        warnings.append(
            Finding(Code.BUSY_MACHINE, f"busy machine: other programs took over {BUSY_SHARE:.0%} of its cores")
        )
    return warnings
