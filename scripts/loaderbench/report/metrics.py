"""The numbers of one timed run, from its record. Records of earlier releases lack some, which are then NaN."""

import math
from itertools import pairwise
from statistics import fmean

from loaderbench.hardware import hardware_label
from loaderbench.records import Json
from loaderbench.report.statistics import paper_estimate
from loaderbench.running.page_cache import COLD_ENOUGH
from loaderbench.running.window import SHORTEST_WINDOW_S

EARLY_BATCHES = 10  # as many as the paper timed
TIMELINE_BATCHES = 200
FED = 0.9  # MLPerf Storage calls an accelerator fed when it is this busy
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
TIME_TO_ACCURACY = ("time_to_accuracy_s", "time_to_accuracy_low", "time_to_accuracy_high")


def run_metrics(record: Json) -> Json:
    result, storage, provenance = record["result"], record["storage"], record["provenance"]
    window, ranks = result["window"], result["ranks"]
    rate = window["samples"] / window["seconds"]
    epochs = [end - start for start, end in pairwise([result["init_s"], *result["epoch_ends_s"]])]
    reached = [seconds for seconds, accuracy in accuracy_curve(record) if accuracy >= record["target_accuracy"]]
    return {
        "samples_per_s": rate,
        "paper_samples_per_s": sum(paper_estimate(rank["consumed_s"], rank["samples"]) for rank in ranks),
        "early_samples_per_s": sum(_early_rate(rank) for rank in ranks),
        "init_s": result["init_s"],
        "first_batch_s": max(rank["arrived_s"][0] for rank in ranks) - result["init_s"],
        "total_s": result["total_s"],
        "epoch1_s": epochs[0] if epochs else math.nan,
        "epoch2_s": epochs[1] if len(epochs) > 1 else math.nan,
        "window_s": window["seconds"],
        "window_samples": window["samples"],
        "stall_fraction": _stall_fraction(result, rate),
        "cpu_s_per_sample": window["cpu_s"] / window["samples"],
        "peak_memory_mb": max((megabytes for _, megabytes in memory_curve(record)), default=math.nan),
        "disk_read_mb": result.get("disk_bytes", math.nan) / 1e6,
        **_gpu_metrics(ranks, window, rate),
        "other_cores_busy": _other_cores_busy(window),
        "sampling_core_share": record.get("watching", {}).get("core_share", math.nan),
        "best_accuracy": max(result.get("accuracies", ()), default=math.nan),
        "time_to_accuracy_s": min(reached, default=math.nan),
        "filter_setup_s": math.nan if result["filter_setup_s"] is None else result["filter_setup_s"],
        **{name: storage.get(name, math.nan) for name in ("latency_ms", "bandwidth_mb_s", "bytes_fetched")},
        "warnings": "; ".join(_warnings(record)),
        "page_cache": _page_cache(record),
        "file_system": storage["file_system"] + (", staged" if storage.get("staged") else ""),
        "hardware": hardware_label(provenance["hardware"]),
        **{name: provenance[name] for name in ("host", "usable_cores", "started", "revision")},
        "versions": " ".join(f"{name}={version}" for name, version in record["packages"].items()),
    }


def timeline(record: Json) -> Json:
    """Rank 0's run in seconds from its start, thinned for drawing."""
    result = record["result"]
    first = result["ranks"][0]
    stride = math.ceil(len(first["consumed_s"]) / TIMELINE_BATCHES)
    return {
        "built": result["init_s"],
        "first_batch": first["arrived_s"][0],
        "batches": first["consumed_s"][::stride],
        "last_batch": first["consumed_s"][-1],
        "ended": result["total_s"],
    }


def memory_curve(record: Json) -> list[tuple[float, float]]:
    """(seconds from the start of the run, MB). Imports come before that start."""
    result = record["result"]
    if "clock_start" not in result:
        return record["memory_mb"]
    stamped = [(record["watching"]["clock_start"] + seconds, size) for seconds, size in record["memory_mb"]]
    stamped.append(result["last_memory_mb"])
    return sorted((round(stamp - result["clock_start"], 2), round(size, 1)) for stamp, size in stamped)


def accuracy_curve(record: Json) -> list[tuple[float, float]]:
    """(seconds from the start of the run, accuracy) after each epoch."""
    return list(zip(record["result"]["epoch_ends_s"], record["result"].get("accuracies", ()), strict=False))


def _early_rate(rank: Json) -> float:
    stamps, samples = rank["consumed_s"][:EARLY_BATCHES], rank["samples"][:EARLY_BATCHES]
    return sum(samples[1:]) / (stamps[-1] - stamps[0]) if stamps[-1] > stamps[0] else math.nan


def _stall_fraction(result: Json, rate: float) -> float:
    # A real model works on while the loop waits, so it is held against itself on a cached batch.
    if "cached_samples_per_s" in result:
        return max(1 - rate / result["cached_samples_per_s"], 0)
    window, first = result["window"], result["ranks"][0]
    steps = range(window["first_step"], window["first_step"] + window["steps"])
    busy = sum(first["consumed_s"][step] - first["arrived_s"][step] for step in steps)
    return max(1 - busy / window["seconds"], 0)


def _gpu_metrics(ranks: list[Json], window: Json, rate: float) -> Json:
    """Utilisation is the mean over the ranks' GPUs, memory the largest, and energy their sum."""
    start = window.get("start_s", 0)
    gpus = [[each for each in rank.get("gpu", ()) if start <= each[0] <= start + window["seconds"]] for rank in ranks]
    if min(map(len, gpus)) < 2:
        return dict.fromkeys(("gpu_utilisation", "gpu_memory_mb", "gpu_joules_per_sample"), math.nan)
    ends = [(gpu[0], gpu[-1]) for gpu in gpus]
    watts = sum(math.nan if None in (a[3], b[3]) else (b[3] - a[3]) / (b[0] - a[0]) for a, b in ends)
    return {
        "gpu_utilisation": fmean(busy for gpu in gpus for _, busy, _, _ in gpu),
        "gpu_memory_mb": max(megabytes for rank in ranks for _, _, megabytes, _ in rank["gpu"]),
        "gpu_joules_per_sample": watts / rate,
    }


def _other_cores_busy(window: Json) -> float:
    return max(window["other_cpu_s"], 0) / window["seconds"] if "other_cpu_s" in window else math.nan


def _page_cache(record: Json) -> str:
    if record.get("cell", {}).get("cache") == "cold":
        # The last eviction may have come after the last epoch, but each earlier one left as much.
        return "partly cold" if max(record["result"]["still_cached"], default=0) > 5 * COLD_ENOUGH else "cold"
    return {True: "in memory", False: "partly warm", None: ""}[record["storage"].get("fits_in_memory")]


def _warnings(record: Json) -> list[str]:
    window, warnings = record["result"]["window"], []
    if not window["steady"]:
        warnings.append("too short for a steady window: the rate covers the whole run, start-up included")
    elif window["seconds"] < SHORTEST_WINDOW_S:
        warnings.append("too short to trust: its timed epochs took less than a second")
    elif window["whole_epochs"] and "epochs" not in record["bound"]:
        warnings.append("dataset too small for a window within one epoch: the rate includes epoch restarts")
    if _page_cache(record) == "partly warm":
        warnings.append("the store doesn't fit in memory, so the page cache was only partly warm")
    if _page_cache(record) == "partly cold":
        warnings.append("only its first epoch was cold, as the loader holds on to the store's pages")
    # The kernel counts in hundredths of a second, which says nothing about a short window.
    busy = _other_cores_busy(window) > BUSY_SHARE * record["provenance"]["usable_cores"]
    if busy and window["seconds"] >= SHORTEST_WINDOW_S:
        warnings.append(f"busy machine: other programs took over {BUSY_SHARE:.0%} of its cores")
    return warnings
