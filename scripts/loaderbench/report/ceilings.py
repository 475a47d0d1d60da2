"""The machine's ceilings for each dataset, and what holds each cell below them."""

import math
from collections import defaultdict
from pathlib import Path

from loaderbench.hardware import hardware_label
from loaderbench.records import Json, read_record
from loaderbench.report.metrics import FED
from loaderbench.report.statistics import mean_interval

STAGES = ("read cold", "read", "decode", "transform", "collate", "copy")
COLUMNS = ["dataset", "stage", "samples_per_s", "ci_low", "ci_high", "repeats", "decoder", "cores", "hardware"]
SATURATED = 0.7  # of the cores that a loader may use


def stage_ceilings(plan: Json) -> list[Json]:
    """A row per dataset, stage and kind of hardware."""
    records = defaultdict(list)
    for dataset, names in plan["ceilings"].items():
        for path in (Path(plan["jobs"][name]["output"]) for name in names):
            if path.exists() and (record := read_record(path))["result"]["status"] == "ok":
                records[dataset, hardware_label(record["provenance"]["hardware"])].append(record)
    rows = []
    for (dataset, hardware), repeats in records.items():
        results = [record["result"] for record in repeats]
        for stage in STAGES:
            if rates := [result["samples_per_s"][stage] for result in results if stage in result["samples_per_s"]]:
                decoder = " or ".join(sorted({result["decoder"] for result in results})) if stage == "decode" else ""
                cores = repeats[0]["provenance"]["usable_cores"]
                values = (dataset, stage, *mean_interval(rates), len(rates), decoder, cores, hardware)
                rows.append(dict(zip(COLUMNS, values, strict=True)))
    return rows


def explain(cell: Json, ceilings: list[Json], bytes_per_sample: float) -> Json:
    """The slowest stage that this cell can't avoid, its share of that, and its bottleneck."""
    own = [row for row in ceilings if (row["dataset"], row["hardware"]) == (cell["dataset"], cell["hardware"])]
    # Each rank has a GPU of its own.
    on_gpu = {row["stage"] for row in own if row["stage"] == "copy" or "nvJPEG" in row["decoder"]}
    stages = {row["stage"]: row["samples_per_s"] * (cell["ranks"] if row["stage"] in on_gpu else 1) for row in own}
    if cell["cache"] != "cold":
        stages.pop("read cold", None)
    if cell["device"] == "cuda":  # a loader may move these to the GPU
        stages = {stage: rate for stage, rate in stages.items() if stage not in ("transform", "collate")}
    if stages and cell["bandwidth_mb_s"] > 0:
        stages["link"] = cell["bandwidth_mb_s"] * 1e6 / bytes_per_sample
    slowest = min(stages, key=stages.__getitem__, default="")
    ceiling = stages.get(slowest, math.nan)
    return {
        "ceiling_stage": slowest,
        "ceiling_samples_per_s": ceiling,
        "share_of_ceiling": cell["samples_per_s"] / ceiling,
        "bottleneck": bottleneck(cell),
    }


def bottleneck(cell: Json) -> str:
    """The consumer if it hardly waits. Else storage, if bytes come from there and the loader's cores idle."""
    if cell["stall_fraction"] <= 1 - FED:
        return "consumer"
    if cell["storage"] == "local" and cell["page_cache"] == "in memory":
        return "CPU"
    # With no workers, loading takes turns with the consumer on one core.
    allowed = min(cell["ranks"] * (cell["workers"] or cell["stall_fraction"]), cell["usable_cores"])
    return "CPU" if cell["cpu_s_per_sample"] * cell["samples_per_s"] >= SATURATED * allowed else "storage"
