"""The machine's ceilings for each workload, and what holds each cell below them.

A *workload* is a dataset with a transform and a shrink. A *stage* is one step of loading, such as decoding, and its
*ceiling* is the rate at which this machine does that step alone. The ceiling "in series" is that of the CPU's stages,
one after another. ratios.py explains *anchors*.
"""

import math
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from loaderbench.report.outcomes import outcome_of
from loaderbench.report.ratios import rate_key
from loaderbench.report.statistics import BEYOND_NOISE, cautious, error_of, product, unshared
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.plan import Plan
from loaderbench.schema.records import CeilingResult, Record
from loaderbench.schema.rows import INTERLEAVED_TIMING, SEPARATE_TIMING, CellRow, Errors
from loaderbench.schema.tables import CeilingRow
from loaderbench.timing.pace import ACCELERATOR_BUSY_SHARE
from loaderbench.timing.ratios import LogEstimate, estimate_mean, reference_rate

IN_SERIES = "in series"
STAGES = ("read cold", "read", "decode", "transform", "collate", IN_SERIES, "copy", "nvJPEG")
# These stages are timed interleaved with the reference. Reading is not, but its time is a negligible part of IN_SERIES.
INTERLEAVED_STAGES = ("decode", "transform", "collate", IN_SERIES)
ON_EACH_GPU = ("copy", "nvJPEG")
SATURATED_SHARE = 0.7  # a loader that keeps this share of its cores busy is limited by the CPU


class Limit(NamedTuple):
    """A rate that a cell can't exceed."""

    rate: float
    errors: Errors


NO_LIMIT = Limit(math.nan, {"ceiling": (math.nan, 0)})


def stage_ceilings(plan: Plan, anchors: dict[str, LogEstimate]) -> list[CeilingRow]:
    """Return a row for each workload, kind of hardware and stage. `anchors` are those of the cells' rates."""
    records = defaultdict(list)
    for ceilings in plan.ceilings:
        for name in ceilings.jobs:
            record = outcome_of(plan, name, CeilingResult)
            if isinstance(record, Record):
                records[record.provenance.hardware.label, ceilings.workload].append(record)
    rows = []
    for (_, workload), repeats in records.items():
        rows += _pool_repeats(workload, repeats, anchors)
    return rows


def _pool_repeats(
    workload: tuple[str, str, str], repeats: list[Record[CeilingResult]], anchors: dict[str, LogEstimate]
) -> list[CeilingRow]:
    dataset, transform, shrink = workload
    first = repeats[0]
    hardware = first.provenance.hardware.label
    reference_runs = str(first.depends.get("reference"))
    anchor = rate_key(reference_runs, hardware)
    reference_rates = [rate for rate in map(reference_rate, repeats) if rate]
    decoders = " or ".join(sorted({record.result.decoder for record in repeats}))

    rows = []
    for stage, rates in _rates_by_stage(repeats).items():
        if stage in INTERLEAVED_STAGES and anchor in anchors and len(reference_rates) == len(rates):
            # As with a cell, the ratio to the reference is what was measured.
            ratios = [rate / reference for rate, reference in zip(rates, reference_rates, strict=True)]
            log_estimates = {anchor: anchors[anchor], "ceiling": estimate_mean(ratios)}
            rests_on = (reference_runs, math.exp(anchors[anchor].value))
        else:
            log_estimates = {"ceiling": estimate_mean(rates)}
            rests_on = None
        rate = product(list(log_estimates.values()))
        row = CeilingRow(
            dataset=dataset,
            stage=stage,
            samples_per_s=rate.value,
            ci_low=rate.low,
            ci_high=rate.high,
            repeats=len(rates),
            decoder=decoders if stage == "decode" else "",
            cores=first.provenance.usable_cores,
            hardware=hardware,
            transform=transform,
            shrink=shrink,
            operators_of=first.result.operators_of,
            timing=INTERLEAVED_TIMING if rests_on else SEPARATE_TIMING,
            errors={name: error_of(log_estimate) for name, log_estimate in log_estimates.items()},
            rests_on=rests_on,
        )
        rows.append(row)
    return rows


def _rates_by_stage(repeats: list[Record[CeilingResult]]) -> dict[str, list[float]]:
    rates = defaultdict(list)
    for record in repeats:
        for stage, rate in record.result.samples_per_s.items():
            rates[stage].append(rate)
        rates[IN_SERIES].append(CeilingResult.in_series(record.result.samples_per_s))
    return {stage: rates[stage] for stage in STAGES if stage in rates}


def rescaled_for_outdated(ceiling: CeilingRow, anchors: dict[str, LogEstimate], outdated: str) -> CeilingRow:
    """Return an earlier ceiling, rescaled to the anchor of the outdated cells that it is compared with.

    That anchor is estimated from those cells' runs alone, so it may differ from the one that the ceiling was given.
    """
    if ceiling.rests_on is None:
        return ceiling
    reference_runs, earlier_anchor_rate = ceiling.rests_on
    anchor = rate_key(reference_runs, ceiling.hardware, outdated)
    if anchor not in anchors:
        return ceiling
    return replace(
        ceiling,
        samples_per_s=ceiling.samples_per_s / earlier_anchor_rate * math.exp(anchors[anchor].value),
        errors={anchor: error_of(anchors[anchor]), "ceiling": ceiling.errors["ceiling"]},
    )


def set_ceiling_and_bottleneck(cell: CellRow, ceilings: list[CeilingRow]) -> None:
    """Fill in the lowest limit that this cell can't avoid, its share of that limit, and its bottleneck."""
    stages = {row.stage: row for row in ceilings if row.workload == cell.workload and row.hardware == cell.hardware}
    if cell.loading_nodes:  # the ceilings are those of the ranks' node, which loads nothing
        stages = {}
    limits = _limits(cell, stages)
    if stages and cell.bandwidth_mb_s > 0:
        limits["link"] = Limit(cell.nodes * cell.bandwidth_mb_s * 1e6 / cell.sample_bytes, errors={})
    cell.ceiling_stage = min(limits, key=lambda name: limits[name].rate, default="")
    lowest = limits.get(cell.ceiling_stage, NO_LIMIT)
    cell.ceiling_samples_per_s = lowest.rate
    share = cautious(math.log(cell.samples_per_s / lowest.rate), unshared(cell.errors, lowest.errors))
    cell.share_of_ceiling, cell.share_low, cell.share_high = share
    cell.bottleneck = bottleneck(cell)


def _limits(cell: CellRow, stages: dict[str, CeilingRow]) -> dict[str, Limit]:
    """Return the limits that apply to a cell. The CPU's stages run in series, and the disk and GPUs in parallel."""
    decoder_was_timed = not cell.gpu_decodes or cell.recipe == "nvjpeg"
    if "decode" not in stages or not decoder_was_timed:
        return {}
    parallel_stages = ["read cold"] if cell.cache == "cold" else []
    parallel_stages.append("nvJPEG" if cell.gpu_decodes else "copy")
    limits = {stage: _limit(cell, stages[stage]) for stage in parallel_stages if stage in stages}
    if not cell.gpu_decodes:
        limits |= _limits_of_cores(cell, stages)
    return limits


def _limits_of_cores(cell: CellRow, stages: dict[str, CeilingRow]) -> dict[str, Limit]:
    """Return the limits that the CPU's stages set for a cell, by name."""
    # Leave out the stages that the library's own operators replace, unless the ceiling timed those operators. They may
    # do the transform faster, and may make the batch on a GPU.
    avoided = []
    if cell.own_operators and stages["decode"].operators_of != cell.library:
        avoided = ["transform", "collate"] if cell.device == "cuda" else ["transform"]
    limits = {stage: _limit(cell, stages[stage]) for stage in CeilingResult.SERIES if stage not in avoided}
    if IN_SERIES not in stages:  # then the slowest stage is the ceiling; see results/migration.py
        return limits
    if not avoided:
        return {IN_SERIES: _limit(cell, stages[IN_SERIES])}
    rate = CeilingResult.in_series({stage: limit.rate for stage, limit in limits.items()})
    slowest = min(limits.values(), key=lambda limit: limit.rate)  # most of the error is this stage's
    return {f"{IN_SERIES} without the transform": Limit(rate, slowest.errors)}


def _limit(cell: CellRow, ceiling: CeilingRow) -> Limit:
    devices = cell.ranks if ceiling.stage in ON_EACH_GPU else cell.nodes
    return Limit(devices * ceiling.samples_per_s, ceiling.errors)


def above_ceiling(cell: CellRow) -> list[Finding]:
    """Return a warning if the cell is surely faster than its ceiling."""
    is_above = cell.share_of_ceiling > BEYOND_NOISE if math.isnan(cell.share_low) else cell.share_low > 1
    if not is_above:
        return []
    cause = "it reads a local copy" if cell.ceiling_stage == "link" else "the machine's speed changed"
    return [Finding(Code.ABOVE_CEILING, f"above the ceiling: it does less work than the others, or {cause}")]


def bottleneck(cell: CellRow) -> str:
    """Return what limits the cell: "consumer", "storage", "CPU" or "delivery".

    It is the consumer if the consumer hardly waits, and the storage if cores are idle while data is read from it.
    If loading nodes' workers are idle, the network, the storage and the ranks' node can't be told apart, and it is the
    delivery.
    """
    if cell.stall_fraction <= 1 - ACCELERATOR_BUSY_SHARE:
        return "consumer"
    if cell.loading_nodes:
        workers = cell.loading_nodes * cell.ranks * cell.workers
        return "CPU" if cell.loading_cpu_share * cell.cores_used >= SATURATED_SHARE * workers else "delivery"
    if cell.storage == "local" and cell.in_memory:
        return "CPU"
    # With no workers, loading shares one core with the consumer, and has it while the consumer waits.
    cores_per_rank = cell.workers or cell.stall_fraction
    allowed_cores = min(cell.ranks * cores_per_rank, cell.nodes * (cell.usable_cores or 0))
    return "CPU" if cell.cores_used >= SATURATED_SHARE * allowed_cores else "storage"
