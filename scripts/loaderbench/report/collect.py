"""From a plan and whatever records exist to one row per run and one per cell."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from loaderbench.hardware import hardware_label
from loaderbench.heartbeat import beat
from loaderbench.records import Json, read_record
from loaderbench.report.ceilings import explain, stage_ceilings
from loaderbench.report.metrics import (
    COSTS,
    MEASURES,
    TIME_TO_ACCURACY,
    accuracy_curve,
    memory_curve,
    run_metrics,
    timeline,
)
from loaderbench.report.outcomes import failure_of, result_of
from loaderbench.report.statistics import mean_interval

AUDITED = ("expected", "delivered", "missing", "duplicates", "pixel_error", "shuffle_score", "filter_method")
UNSTABLE_SPREAD = 1.2  # fastest repeat ÷ slowest


@dataclass
class Collection:
    plan: Json
    ceilings: list[Json]
    left_out: list[str] = field(default_factory=list)  # loaders that a race never got to
    runs: list[Json] = field(default_factory=list)
    cells: list[Json] = field(default_factory=list)
    conversions: dict[tuple[str, str], Json] = field(default_factory=dict)
    datasets: dict[str, Json] = field(default_factory=dict)

    def add(self, row: Json) -> None:
        beat()
        cell = _describe(row, self.plan["device"])
        if row["unsupported"]:
            self.cells.append(cell | {"status": "unsupported", "reason": row["unsupported"], "repeats": 0})
            return
        audit = result_of(self.plan, row["audit"])
        if "conversion" in audit:
            self._add_conversion(row, audit)
            cell |= {name: audit[name] for name in AUDITED}
            cell["notes"] = "; ".join(row["notes"] + audit["notes"])
            conversion = audit["conversion"]["result"]
            cell |= {"conversion_s": conversion["seconds"], "store_bytes": conversion["bytes"]}
            cell["tally"] = audit["dataset"].get("tally", {})
        if audit["status"] != "ok":
            self.cells.append(cell | {key: audit.get(key, "") for key in ("status", "reason", "log")} | {"repeats": 0})
            return

        by_hardware, unfinished = defaultdict(list), []
        for repeat, name in enumerate(row["runs"], start=1):
            job = self.plan["jobs"][name]
            run = cell | {"repeat": repeat, "log": job["log"]}
            record = (
                read_record(job["output"]) if Path(job["output"]).exists() else {"result": failure_of(self.plan, job)}
            )
            if record["result"]["status"] == "ok":
                run |= {"status": "ok", "reason": "", "record": job["output"], **run_metrics(record)}
                run["trace"] = f"traces/{name}.json.gz"
                by_hardware[run["hardware"]].append((run, record))
            else:
                run |= {key: record["result"].get(key, run.get(key)) for key in ("status", "reason", "log")}
                unfinished.append(run)
            self.runs.append(run)

        if unfinished:  # the repeats that survived may not be typical, so the cell gets no rate
            outcome = {key: unfinished[0][key] for key in ("status", "reason", "log")}
            self.cells.append(cell | outcome | {"repeats": len(row["runs"]) - len(unfinished)})
            return
        for pairs in by_hardware.values():
            pooled, first = cell | _pool([run for run, _ in pairs], mixed=len(by_hardware) > 1), pairs[0][1]
            pooled |= {"timeline": timeline(first), "memory": memory_curve(first)}
            pooled["memory_gb"] = first["provenance"]["hardware"]["memory_gb"]
            if row["target_accuracy"]:
                pooled |= _pool_accuracy(pairs, pooled["warnings"])
            if not row["synthetic"]:
                facts = audit["dataset"]["dataset"]
                pooled |= explain(pooled, self.ceilings, facts["total_bytes"] / facts["count"])
            self.cells.append(pooled)

    def _add_conversion(self, row: Json, audit: Json) -> None:
        name, facts, conversion = row["cell"]["dataset"], audit["dataset"]["dataset"], audit["conversion"]
        common = {"dataset": name, "generated": row["dataset"]["kind"] == "random"}
        self.conversions[name, row["cell"]["loader"]] = common | {
            "loader": row["cell"]["loader"],
            "format": row["format"],
            "seconds": conversion["result"]["seconds"],
            "bytes": conversion["result"]["bytes"],
            "source_bytes": facts["total_bytes"],
            "hardware": hardware_label(conversion["provenance"]["hardware"]),
        }
        self.datasets[name] = common | {
            **row["dataset"],
            "samples": facts["count"],
            "classes": len(facts["classes"]),
            "bytes": facts["total_bytes"],
            "counts": audit["dataset"]["headline"],
        }


def collect(plan: Json) -> Collection:
    collection = Collection(plan, stage_ceilings(plan))
    rows = _raced(plan) if plan["race"] else plan["rows"]
    for row in rows:
        collection.add(row)
    loaders = [dict.fromkeys(row["cell"]["loader"] for row in some) for some in (plan["rows"], rows)]
    collection.left_out = [loader for loader in loaders[0] if loader not in loaders[1]]
    return collection


def _raced(plan: Json) -> list[Json]:
    """The rows with only the runs that the race made within its budget."""

    def made(name: str) -> bool:
        path = Path(plan["jobs"][name]["output"])
        return path.exists() and read_record(path)["result"]["status"] != "out of time"

    rows = [row | {"runs": list(filter(made, row.get("runs", ())))} for row in plan["rows"]]
    return [row for row in rows if row["runs"] or row["unsupported"]]


def _describe(row: Json, device: str) -> Json:
    storage, [(bound, limit)] = row["storage"], row["bound"].items()
    consumer, batch_size = row["consumer"], row["cell"]["batch_size"]
    bound = f"{limit:g} {bound.removesuffix('s') if limit == 1 and bound != 'batches' else bound}"
    if target := row["target_accuracy"]:
        bound = f"until {100 * target:g}% accuracy, in at most {limit} passes"
    synthetic = {
        "generated data": row["dataset"]["kind"] == "random",
        "synthetic loader": row["synthetic"],
        "emulated accelerator": "step_s" in consumer,
        "emulated network": storage and not storage["bucket"],
    }
    return {
        "experiment": row["experiment"],
        **row["cell"],
        "filter": "+".join(row["cell"]["filter"]),
        "bound": bound,
        "label": row["cell"]["loader"] + (" (tuned)" if row["cell"]["recipe"] == "tuned" else ""),
        "image_size": row["dataset"]["size"],
        "step_ms": 1000 * consumer.get("step_s", math.nan) * batch_size / consumer.get("of_samples", batch_size),
        "target_accuracy": target or math.nan,
        "synthetic_loader": row["synthetic"],
        "options": row["options"],
        "format": row["format"],
        "device": device,
        "task": row["dataset"]["task"],
        "library": row["library"],
        "real_model": row["consumer"]["real"],
        "synthetic": ", ".join(label for label, applies in synthetic.items() if applies),
        "notes": "; ".join(row["notes"]),
    }


def _pool(runs: list[Json], mixed: bool) -> Json:
    rates = [run["samples_per_s"] for run in runs]
    rate = mean_interval(rates)
    warnings = list(dict.fromkeys(warning for run in runs for warning in run["warnings"].split("; ") if warning))
    if len(runs) == 1:
        warnings.append("one repeat, so no interval")
    if max(rates) > UNSTABLE_SPREAD * min(rates):
        warnings.append(f"unstable: repeats differ by {max(rates) / min(rates) - 1:.0%}")
    if mixed:
        warnings.append("its repeats ran on unlike hardware, and each kind has its own row")
    pooled = {}
    for name in (*MEASURES, *COSTS):
        known = [run[name] for run in runs if not math.isnan(run[name])]
        pooled[name] = fmean(known) if known else math.nan
    return pooled | {
        "status": "ok",
        "reason": "",
        "repeats": len(runs),
        "samples_per_s": rate.value,
        "ci_low": rate.low,
        "ci_high": rate.high,
        "rates": rates,
        "stalls": [run["stall_fraction"] for run in runs],
        "totals": [run["total_s"] for run in runs],
        "warnings": "; ".join(warnings),
        **{name: runs[0][name] for name in ("hardware", "file_system", "versions", "usable_cores", "page_cache")},
    }


def _pool_accuracy(pairs: list[tuple[Json, Json]], warnings: str) -> Json:
    """A mean over only the repeats that got there would flatter the loader, so it takes all of them."""
    times = [run["time_to_accuracy_s"] for run, _ in pairs]
    curves: Json = {"curves": [accuracy_curve(record) for _, record in pairs]}
    if missed := sum(map(math.isnan, times)):
        missing = f"target missed: {missed} of {len(times)} repeats never got there"
        return curves | {"warnings": "; ".join(filter(None, [warnings, missing]))}
    return curves | dict(zip(TIME_TO_ACCURACY, mean_interval(times), strict=True))
