"""From a plan and whatever records exist to one row per run and one per cell."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from loaderbench.errors import UserError
from loaderbench.hardware import hardware_label
from loaderbench.heartbeat import beat
from loaderbench.records import Json, failure_path, read_record
from loaderbench.report.metrics import MEASURES, run_metrics, timeline
from loaderbench.report.statistics import mean_interval

AUDITED = ("expected", "delivered", "missing", "duplicates", "pixel_error", "shuffle_score", "filter_method")
UNSTABLE_SPREAD = 1.2  # fastest repeat ÷ slowest


@dataclass
class Collection:
    plan: Json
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
        audit = self._result(row["audit"])
        if "conversion" in audit:
            self._add_conversion(row, audit)
            cell |= {name: audit[name] for name in AUDITED}
            cell["notes"] = "; ".join(row["notes"] + audit["notes"])
        if audit["status"] != "ok":
            self.cells.append(cell | {key: audit.get(key, "") for key in ("status", "reason", "log")} | {"repeats": 0})
            return

        by_hardware, unfinished = defaultdict(list), []
        for repeat, name in enumerate(row["runs"], start=1):
            job = self.plan["jobs"][name]
            run = cell | {"repeat": repeat, "log": job["log"]}
            record = read_record(job["output"]) if Path(job["output"]).exists() else {"result": self._failure(job)}
            if record["result"]["status"] == "ok":
                run |= {"status": "ok", "reason": "", "record": job["output"], **run_metrics(record)}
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
            pooled = _pool([run for run, _ in pairs], mixed=len(by_hardware) > 1)
            self.cells.append(cell | pooled | {"timeline": timeline(pairs[0][1])})

    def _result(self, name: str) -> Json:
        job = self.plan["jobs"][name]
        return read_record(job["output"])["result"] if Path(job["output"]).exists() else self._failure(job)

    def _failure(self, job: Json) -> Json:
        """Why a job has no record: its own cause, or that of the job it waited for."""
        if log := self.plan["broken_envs"].get(job["env"]):
            return {"status": "failed", "reason": "its conda env could not be created", "log": log}
        for needed in map(self.plan["jobs"].get, job["needs"]):
            if not Path(needed["output"]).exists():
                return self._failure(needed)
        try:
            cause = read_record(failure_path(job))["cause"]
        except (OSError, UserError):
            cause = "it left no result: interrupted, never started, or stopped by the scheduler"
        step = "" if "cell" in job else f"{job['title']}: "
        return {"status": "failed", "reason": step + cause, "log": job["log"]}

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
    collection = Collection(plan)
    for row in plan["rows"]:
        collection.add(row)
    return collection


def _describe(row: Json, device: str) -> Json:
    storage, [(bound, limit)] = row["storage"], row["bound"].items()
    synthetic = {
        "generated data": row["dataset"]["kind"] == "random",
        "emulated accelerator": row["consumer"]["module"] == "emulated",
        "emulated network": storage and not storage["bucket"],
    }
    return {
        "experiment": row["experiment"],
        **row["cell"],
        "filter": "+".join(row["cell"]["filter"]),
        "bound": f"{limit:g} {bound.removesuffix('s') if limit == 1 and bound != 'batches' else bound}",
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
    for name in MEASURES:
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
        "totals": [run["total_s"] for run in runs],
        "warnings": "; ".join(warnings),
        **{name: runs[0][name] for name in ("hardware", "file_system", "versions")},
    }
