"""The numbers of one timed run, from its record."""

import math
from itertools import pairwise

from loaderbench.hardware import hardware_label
from loaderbench.records import Json
from loaderbench.report.statistics import paper_estimate
from loaderbench.running.window import SHORTEST_WINDOW_S

EARLY_BATCHES = 10  # as many as the paper timed
TIMELINE_BATCHES = 200

# Averaged over a cell's repeats, besides the rate itself.
MEASURES = (
    *("paper_samples_per_s", "early_samples_per_s", "init_s", "first_batch_s", "total_s", "epoch1_s", "epoch2_s"),
    *("window_s", "stall_fraction", "cpu_s_per_sample", "peak_memory_mb", "filter_setup_s"),
    *("latency_ms", "bandwidth_mb_s", "bytes_fetched"),
)


def run_metrics(record: Json) -> Json:
    result, storage, provenance = record["result"], record["storage"], record["provenance"]
    window, ranks = result["window"], result["ranks"]
    rate = window["samples"] / window["seconds"]
    epochs = [end - start for start, end in pairwise([result["init_s"], *result["epoch_ends_s"]])]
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
        "peak_memory_mb": max((megabytes for _, megabytes in record["memory_mb"]), default=math.nan),
        "filter_setup_s": math.nan if result["filter_setup_s"] is None else result["filter_setup_s"],
        **{name: storage.get(name, math.nan) for name in ("latency_ms", "bandwidth_mb_s", "bytes_fetched")},
        "warnings": "; ".join(_warnings(record)),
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


def _warnings(record: Json) -> list[str]:
    window, warnings = record["result"]["window"], []
    if not window["steady"]:
        warnings.append("too short for a steady window: the rate covers the whole run, start-up included")
    elif window["seconds"] < SHORTEST_WINDOW_S:
        warnings.append("too short to trust: its timed epochs took less than a second")
    elif window["whole_epochs"] and "epochs" not in record["bound"]:
        warnings.append("dataset too small for a window within one epoch: the rate includes epoch restarts")
    if record["storage"].get("fits_in_memory") is False:
        warnings.append("the store doesn't fit in memory, so the page cache was only partly warm")
    return warnings
