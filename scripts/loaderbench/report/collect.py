"""From a plan and whatever records exist to the tables' rows. `collect` is the entry point."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from loaderbench.report.ceilings import above_ceiling, rescaled_for_outdated, set_ceiling_and_bottleneck, stage_ceilings
from loaderbench.report.describing import add_audit, describe_cell, describe_conversion, describe_dataset
from loaderbench.report.outcomes import audit_of, awaits_audit, outcome_of, preparation_of
from loaderbench.report.ratios import MeasuredCell, set_rates_and_ratios
from loaderbench.report.repeated_text import repeated_text
from loaderbench.report.repeats import Repeat, pool, run_row
from loaderbench.report.resuming import read_resuming, why_not_resumable
from loaderbench.report.scaling import add_efficiency, add_loading_gain, spread_emulation
from loaderbench.results.migration import runs_digest
from loaderbench.runner.heartbeat import beat
from loaderbench.runner.preconditions import NOT_NEEDED
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.jobs import Job, MeasureJob
from loaderbench.schema.plan import Plan, Row
from loaderbench.schema.records import Record, Result, RunResult
from loaderbench.schema.rows import SEPARATE_TIMING, CellRow, ResultRow, RunRow, description_of
from loaderbench.schema.serial import from_json
from loaderbench.schema.tables import CeilingRow, ConversionRow, DatasetRow

UNSTABLE_SPREAD = 1.2  # fastest repeat ÷ slowest


@dataclass
class Collection:
    """The rows of a study."""

    cells: list[CellRow] = field(default_factory=list)
    runs: list[RunRow] = field(default_factory=list)
    ceilings: list[CeilingRow] = field(default_factory=list)
    earlier_ceilings: list[CeilingRow] = field(default_factory=list)  # those of the outdated cells
    conversions: dict[tuple[str, str, str], ConversionRow] = field(default_factory=dict)  # by dataset, shrink, loader
    datasets: dict[str, DatasetRow] = field(default_factory=dict)


def collect(plan: Plan) -> Collection:
    """Return the rows of all the plan's cells. The verdict's columns are left for `decide` to fill in."""
    collection = Collection()
    for ceilings in plan.ceilings:
        collection.earlier_ceilings += [from_json(CeilingRow, row) for row in ceilings.earlier]

    measured_cells = []
    for row in plan.rows:
        if not (row.runs or row.unsupported):  # a race lists only the runs that it has made, and this cell has had none
            continue
        beat()
        cell = _audited_cell(collection, plan, row)
        if cell.is_ok:
            measured_cells += _add_runs(collection, plan, row, cell)
        else:
            collection.cells.append(cell)
    if not collection.cells:  # the tables need a row
        cell = describe_cell(plan.rows[0], plan.device)
        _set_status(cell, Result(status="pending", reason="the budget was spent before it ran"))
        collection.cells.append(cell)

    _compare_cells(collection, plan, measured_cells)
    current_workloads = {ceiling.workload for ceiling in collection.ceilings}
    collection.ceilings += [
        ceiling for ceiling in collection.earlier_ceilings if ceiling.workload not in current_workloads
    ]
    return collection


def _set_status(row: ResultRow, result: Result) -> None:
    row.status = result.status
    row.reason = result.reason
    row.reason_codes = [finding.code for finding in result.findings]
    row.log = result.log or ""


def _audited_cell(collection: Collection, plan: Plan, row: Row) -> CellRow:
    """Return a cell's row as far as its audit, and add its dataset and conversion to the collection."""
    cell = describe_cell(row, row.device or plan.device)
    if row.unsupported:
        _set_status(cell, Result(status="unsupported", reason=row.unsupported.message, findings=[row.unsupported]))
        return cell
    audit = preparation_of(plan, row.audit) if awaits_audit(plan, row) else audit_of(plan, row.audit)
    if audit.dataset and audit.conversion:
        add_audit(cell, row, audit, audit.dataset, audit.conversion.result)
        collection.datasets[cell.dataset] = describe_dataset(row, audit.dataset)
        conversion = describe_conversion(row, audit.dataset, audit.conversion)
        collection.conversions[cell.dataset, cell.shrink, cell.loader] = conversion
    if audit.status == "ok":
        cell.resuming = read_resuming(plan, row)
    else:
        _set_status(cell, audit)
    return cell


def _add_runs(collection: Collection, plan: Plan, row: Row, cell: CellRow) -> list[MeasuredCell]:
    """Add a cell's runs to the collection, and the cell once for each kind of hardware. Return those with a rate."""
    by_hardware = defaultdict[str, list[Repeat]](list)
    unfinished = []
    for repeat, name in enumerate(row.runs, start=1):
        job = plan.jobs[name]
        outcome = outcome_of(plan, name, RunResult)
        if isinstance(outcome, Record):
            run = run_row(cell, repeat, job, outcome)
            by_hardware[run.hardware].append(Repeat(run, outcome))
        elif _is_spare(job, outcome):
            continue
        else:
            unfinished.append(replace(outcome, log=outcome.log or job.log))
            run = RunRow(**description_of(cell), repeat=repeat)
            _set_status(run, unfinished[-1])
        collection.runs.append(run)

    # If a repeat failed, those that survived may not be typical, so the cell gets no rate.
    broken = [result for result in unfinished if result.status != "pending"]
    if broken or not by_hardware:
        _set_status(cell, (broken or unfinished)[0])
        cell.repeats = sum(len(repeats) for repeats in by_hardware.values())
        collection.cells.append(cell)
        return []

    doubts = _doubts_of_cell(plan, cell, pending_runs=len(unfinished), kinds_of_hardware=len(by_hardware))
    if awaits_audit(plan, row):
        not_audited = Finding(Code.NOT_AUDITED, "not audited: nothing shows that it delivers the right samples")
        for repeats in by_hardware.values():
            for finished in repeats:
                finished.row.doubts = [*finished.row.doubts, not_audited]  # the cell gets its runs' doubts
    measured_cells = []
    for repeats in by_hardware.values():
        pooled = pool(cell, repeats, doubts)
        collection.cells.append(pooled)
        digest = runs_digest(Path(repeats[0].row.record))
        measured_cells.append(MeasuredCell(pooled, row, digest, [repeat.record for repeat in repeats]))
    return measured_cells


def _is_spare(job: Job, result: Result) -> bool:
    """Return whether a missing run is an optional repeat, which is made only if `precision` is not yet reached."""
    if result.status == NOT_NEEDED:
        return True
    return result.status == "pending" and isinstance(job, MeasureJob) and bool(job.precision)


def _doubts_of_cell(plan: Plan, cell: CellRow, pending_runs: int, kinds_of_hardware: int) -> list[Finding]:
    doubts = []
    if cell.outdated:
        doubts.append(Finding(Code.OUTDATED, f"outdated: {cell.outdated}"))
    if pending_runs:
        doubts.append(Finding(Code.PARTIAL, f"partial: {pending_runs} of its repeats are to come"))
    if kinds_of_hardware > 1:
        doubts.append(Finding(Code.MIXED_HARDWARE, "its repeats ran on unlike hardware, and each kind has its own row"))
    barred = why_not_resumable(cell.resuming) if plan.resumable else None
    if barred:
        doubts.append(barred)
    return doubts


def _compare_cells(collection: Collection, plan: Plan, measured_cells: list[MeasuredCell]) -> None:
    """Fill in the columns that depend on other cells' runs: each cell's rate, its ratios and its ceiling."""
    anchors = set_rates_and_ratios(measured_cells)
    add_efficiency(measured_cells)
    add_loading_gain([measured.cell for measured in measured_cells])
    spread_emulation([*collection.cells, *collection.runs])
    collection.ceilings = stage_ceilings(plan, anchors)
    for measured in measured_cells:
        cell = measured.cell
        cell.doubts += _doubts_of_spread(measured)
        cell.worth = _worth(cell, plan.epochs)
        if math.isnan(cell.sample_bytes) or cell.synthetic_loader:
            continue
        ceilings = collection.ceilings
        if cell.outdated:
            ceilings = [
                rescaled_for_outdated(ceiling, anchors, cell.outdated) for ceiling in collection.earlier_ceilings
            ]
        set_ceiling_and_bottleneck(cell, ceilings)
        cell.doubts += above_ceiling(cell)
        cell.doubts += repeated_text(cell, measured.records)


def _worth(cell: CellRow, epochs: int | None) -> float:
    """Return the cell's rate over a training of so many epochs, its conversion included."""
    if not (epochs and cell.converts and cell.expected):
        return cell.samples_per_s
    return 1 / (1 / cell.samples_per_s + cell.conversion_s / cell.expected / epochs)


def _doubts_of_spread(measured: MeasuredCell) -> list[Finding]:
    cell = measured.cell
    doubts = []
    if math.isnan(cell.ci_low):
        doubts.append(Finding(Code.ONE_REPEAT, "one repeat, so no interval"))
    spread = _spread(measured)
    if spread > UNSTABLE_SPREAD:
        doubts.append(Finding(Code.UNSTABLE, f"unstable: repeats differ by {spread - 1:.0%}"))
    precision = cell.relative_high / cell.relative - 1
    if measured.planned.precision and precision > measured.planned.precision:
        doubts.append(Finding(Code.IMPRECISE, f"imprecise: its ratio is known only to ±{precision:.1%}"))
    return doubts


def _spread(measured: MeasuredCell) -> float:
    """Return the fastest repeat over the slowest. In interleaved runs the drift cancels, so only ratios count."""
    cell = measured.cell
    if measured.paired_ratio:
        values = [ratio for ratio in cell.ratios if ratio]
    elif cell.timing == SEPARATE_TIMING:
        values = cell.rates
    else:  # it is the reference of interleaved runs
        return 1
    return max(values) / min(values)
