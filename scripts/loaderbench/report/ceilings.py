"""The machine's ceilings for each dataset, and what holds each cell below them."""

import math
from collections import defaultdict
from operator import truediv
from typing import NamedTuple

from loaderbench.report.metrics import Columns
from loaderbench.report.outcomes import outcome_of
from loaderbench.report.ratios import APART, IN_TURNS, name_rate
from loaderbench.report.statistics import BEYOND_NOISE, Errors, cautious, product, unshared
from loaderbench.schema.cell import WORKLOAD
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.plan import Plan
from loaderbench.schema.records import CeilingResult, Record
from loaderbench.timing.pace import FED
from loaderbench.timing.pairs import Term, mean_term, reference_rate

IN_SERIES = "in series"
STAGES = ("read cold", "read", "decode", "transform", "collate", IN_SERIES, "copy", "nvJPEG")
TAKE_TURNS = ("decode", "transform", "collate", IN_SERIES)  # reading adds next to nothing to the last
SHARE = ("share_of_ceiling", "share_low", "share_high")
SATURATED = 0.7  # of the cores that a loader may use
NOT_KNOWN: Errors = {"ceiling": (math.nan, 0)}


class Limit(NamedTuple):
    rate: float
    errors: Errors


class StageCeiling(NamedTuple):
    dataset: str
    stage: str
    samples_per_s: float
    ci_low: float
    ci_high: float
    repeats: int
    decoder: str
    cores: int
    hardware: str
    transform: str
    shrink: str = "none"
    operators_of: str = ""
    timing: str = APART
    errors: Errors | None = None  # earlier releases' tables have none
    rests_on: tuple[str, float] | None = None  # the runs of the reference that it took turns with, and their rate

    @property
    def workload(self) -> tuple[str, str, str]:
        return self.dataset, self.transform, self.shrink


def stage_ceilings(plan: Plan, anchors: dict[str, Term]) -> list[StageCeiling]:
    """One per workload, stage and kind of hardware. `anchors` are the rates that the cells' rates rest on."""
    records = defaultdict(list)
    for ceilings in plan.ceilings:
        for record in (outcome_of(plan, name, CeilingResult) for name in ceilings.jobs):
            if isinstance(record, Record):
                records[record.provenance.hardware.label, ceilings.workload].append(record)
    rows = []
    for (hardware, (dataset, transform, shrink)), repeats in records.items():
        results, cores = [record.result for record in repeats], repeats[0].provenance.usable_cores
        own = [each.samples_per_s | {IN_SERIES: each.in_series(each.samples_per_s)} for each in results]
        anchor = name_rate(runs := str(repeats[0].depends.get("reference")), hardware)
        beside = [rate for record in repeats if (rate := reference_rate(record))]
        for stage in (stage for stage in STAGES if any(stage in each for each in own)):
            rates, terms = [each[stage] for each in own if stage in each], {}
            # As with a cell, the ratio to the reference is what was measured.
            if stage in TAKE_TURNS and anchor in anchors and len(beside) == len(rates):
                rates, terms = list(map(truediv, rates, beside)), {anchor: anchors[anchor]}
            timing, rests_on = (IN_TURNS, (runs, math.exp(terms[anchor].value))) if terms else (APART, None)
            terms["ceiling"] = mean_term(rates)
            decoder = " or ".join(sorted({result.decoder for result in results})) if stage == "decode" else ""
            where = (decoder, cores, hardware, transform, shrink, results[0].operators_of, timing)
            errors = {name: term[1:] for name, term in terms.items()}
            mean, low, high = product(list(terms.values()))
            rows.append(StageCeiling(dataset, stage, mean, low, high, len(rates), *where, errors, rests_on))
    return rows


def for_outdated(row: StageCeiling, anchors: dict[str, Term], outdated: str) -> StageCeiling:
    """Outdated cells rest on the reference's rate in their own runs alone, so their ceiling has to as well."""
    if (
        not (row.rests_on and row.errors)
        or (anchor := name_rate(row.rests_on[0], row.hardware, outdated)) not in anchors
    ):
        return row
    rate = row.samples_per_s / row.rests_on[1] * math.exp(anchors[anchor].value)
    return row._replace(samples_per_s=rate, errors={anchor: anchors[anchor][1:], "ceiling": row.errors["ceiling"]})


def explain(cell: Columns, ceilings: list[StageCeiling], bytes_per_sample: float) -> Columns:
    """The lowest limit that this cell can't avoid, its share of that, and its bottleneck."""
    own = {row.stage: row for row in ceilings if all(getattr(row, key) == cell[key] for key in (*WORKLOAD, "hardware"))}
    limits = _limits(cell, own)
    if own and cell["bandwidth_mb_s"] > 0:
        limits["link"] = Limit(cell["nodes"] * cell["bandwidth_mb_s"] * 1e6 / bytes_per_sample, {})
    lowest = min(limits, key=lambda name: limits[name].rate, default="")
    ceiling, errors = limits.get(lowest, Limit(math.nan, NOT_KNOWN))
    share = cautious(math.log(cell["samples_per_s"] / ceiling), unshared(cell["errors"], errors))
    return {
        "ceiling_stage": lowest,
        "ceiling_samples_per_s": ceiling,
        **dict(zip(SHARE, share, strict=True)),
        "bottleneck": bottleneck(cell),
    }


def _limits(cell: Columns, stages: dict[str, StageCeiling]) -> dict[str, Limit]:
    """The cores' stages follow one another. A disk and each rank's GPU work beside them."""
    if "decode" not in stages or (cell["gpu_decodes"] and cell["recipe"] != "nvjpeg"):  # that decoder was never timed
        return {}

    def limit(name: str) -> Limit:
        devices = cell["ranks"] if name in ("nvJPEG", "copy") else cell["nodes"]
        return Limit(devices * stages[name].samples_per_s, stages[name].errors or NOT_KNOWN)

    beside = {"read cold": cell["cache"] == "cold", "nvJPEG": cell["gpu_decodes"], "copy": not cell["gpu_decodes"]}
    limits = {name: limit(name) for name, counts in beside.items() if counts and name in stages}
    if cell["gpu_decodes"]:
        return limits
    # Operators that weren't timed may do the transform faster, and the batch on a GPU.
    untimed = cell["own_operators"] and stages["decode"].operators_of != cell["library"]
    avoided = ("transform", "collate")[: 2 if cell["device"] == "cuda" else 1] if untimed else ()
    own = {stage: limit(stage) for stage in CeilingResult.SERIES if stage not in avoided}
    if IN_SERIES not in stages:  # in the first releases' tables the ceiling is the slowest stage
        return limits | own
    if untimed:  # its error is mostly that of its slowest stage
        slowest = min(own.values(), key=lambda each: each.rate)
        rate = CeilingResult.in_series({stage: each.rate for stage, each in own.items()})
        return limits | {f"{IN_SERIES} without the transform": slowest._replace(rate=rate)}
    return limits | {IN_SERIES: limit(IN_SERIES)}


def above_ceiling(cell: Columns) -> list[Finding]:
    surely = cell["share_of_ceiling"] > BEYOND_NOISE if math.isnan(cell["share_low"]) else cell["share_low"] > 1
    if not surely:
        return []
    causes = "it reads a local copy" if cell["ceiling_stage"] == "link" else "the machine's speed changed"
    return [Finding(Code.ABOVE_CEILING, f"above the ceiling: it does less work than the others, or {causes}")]


def bottleneck(cell: Columns) -> str:
    """The consumer if it hardly waits. Else storage, if bytes come from there and the loader's cores idle."""
    if cell["stall_fraction"] <= 1 - FED:
        return "consumer"
    if cell["storage"] == "local" and cell["page_cache"] == "in memory":
        return "CPU"
    # With no workers, loading takes turns with the consumer on one core.
    allowed = min(cell["ranks"] * (cell["workers"] or cell["stall_fraction"]), cell["nodes"] * cell["usable_cores"])
    return "CPU" if cell["cpu_s_per_sample"] * cell["samples_per_s"] >= SATURATED * allowed else "storage"
