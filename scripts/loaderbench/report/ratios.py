"""Each cell's rate, and its ratio to its reference's.

Where a cell was interleaved with its reference, the ratio is what was measured. The cell's rate is then that ratio
times the reference's mean rate over all of the reference's runs. So the machine's drift from run to run doesn't change
the order of the cells that share a reference.

A cell's *anchor* is the measured rate that its own rate is computed from: the reference's mean rate if the cell was
interleaved, and the cell's own mean rate if it was timed separately.
"""

from collections import defaultdict
from dataclasses import dataclass
from statistics import geometric_mean
from typing import NamedTuple

from loaderbench.report.phrases import name_images
from loaderbench.report.statistics import UNKNOWN, cell_ratio, error_of, interval, product
from loaderbench.schema.cell import Cell, format_workers
from loaderbench.schema.parts import Bound
from loaderbench.schema.plan import Row
from loaderbench.schema.records import Record, RunResult
from loaderbench.schema.rows import INTERLEAVED_TIMING, SEPARATE_TIMING, CellRow
from loaderbench.timing.pace import Pace
from loaderbench.timing.precision import after_stopping
from loaderbench.timing.ratios import LogEstimate, estimate_mean, estimate_paired_ratio


def rate_key(runs: object, hardware: str, outdated: str = "") -> str:
    """Return the key of these runs' mean rate, among the anchors and in `CellRow.errors`.

    It is a text because tables.json stores it as a key. It is only ever compared, and never parsed.
    """
    return f"{runs}, {hardware}, {outdated}"


@dataclass
class MeasuredCell:
    """A cell that has a rate, with its row of the plan and the records of its repeats on one kind of hardware."""

    cell: CellRow
    planned: Row
    runs_digest: str
    records: list[Record[RunResult]]

    def __post_init__(self) -> None:
        ratio = estimate_paired_ratio(self.records)
        self.paired_ratio = self.corrected(ratio) if ratio else None  # None unless every repeat was interleaved

    def corrected(self, log_estimate: LogEstimate) -> LogEstimate:
        """Return the estimate, widened if the runs were stopped on reaching a precision."""
        return after_stopping(log_estimate) if self.planned.precision else log_estimate

    def key(self, name: object) -> str:
        """Return a key that only cells with the same hardware, and outdated in the same way, can share."""
        return rate_key(name, self.cell.hardware, self.planned.outdated)

    @property
    def anchor(self) -> str:
        """The key of the cell's anchor."""
        return self.key(self.records[0].depends["reference"] if self.paired_ratio else self.runs_digest)


def set_rates_and_ratios(measured_cells: list[MeasuredCell]) -> dict[str, LogEstimate]:
    """Fill in the cells' rates and their ratios to their references. Return the anchors, by their keys."""
    anchors = _estimate_anchors(measured_cells)
    interleaved = {measured.anchor for measured in measured_cells if measured.paired_ratio}
    for measured in measured_cells:
        _set_rate(measured, anchors[measured.anchor])
        measured.cell.timing = INTERLEAVED_TIMING if measured.anchor in interleaved else SEPARATE_TIMING
    _set_ratios(measured_cells)
    return anchors


def _estimate_anchors(measured_cells: list[MeasuredCell]) -> dict[str, LogEstimate]:
    # Rows may share runs, as when one dataset has two names. The row with the most runs has them all.
    distinct = {}
    for measured in sorted(measured_cells, key=lambda measured: len(measured.records)):
        distinct[measured.key(measured.runs_digest), measured.anchor] = measured
    rates = defaultdict[str, list[float]](list)
    for measured in distinct.values():
        if measured.paired_ratio:
            rates[measured.anchor] += _reference_rates(measured.records)
        else:
            rates[measured.anchor] += measured.cell.rates
    return {measured.anchor: measured.corrected(estimate_mean(rates[measured.anchor])) for measured in measured_cells}


def _reference_rates(records: list[Record[RunResult]]) -> list[float]:
    return [Pace(record.turns.reference).rate(record.whole_samples) for record in records if record.turns]


def _set_rate(measured: MeasuredCell, anchor: LogEstimate) -> None:
    cell = measured.cell
    log_estimates = {measured.anchor: anchor}
    if measured.paired_ratio:
        log_estimates[f"{measured.key(measured.runs_digest)}, ratio"] = measured.paired_ratio
    cell.errors = {name: error_of(log_estimate) for name, log_estimate in log_estimates.items()}
    cell.samples_per_s, cell.ci_low, cell.ci_high = product(list(log_estimates.values()))
    # The rate has been corrected for the machine's drift, so correct the steady rate and the epoch's start alike.
    drift = cell.samples_per_s / geometric_mean(cell.rates)
    cell.steady_samples_per_s *= drift
    cell.epoch_start_s /= drift


class _CellKey(NamedTuple):
    """Identifies a measured cell. Two cells are compared only if `bound`, `hardware` and `outdated` are equal."""

    cell: Cell | None
    bound: Bound
    hardware: str
    outdated: str


def _key_beside(measured: MeasuredCell, cell: Cell | None) -> _CellKey:
    """Return the key that `cell` has if it was measured under the same conditions as `measured`."""
    planned = measured.planned
    return _CellKey(cell, planned.bound, measured.cell.hardware, planned.outdated)


def _set_ratios(measured_cells: list[MeasuredCell]) -> None:
    in_experiment = {}
    in_study = {}
    for measured in measured_cells:
        key = _key_beside(measured, measured.planned.cell)
        in_experiment[key, measured.planned.experiment] = measured.cell
        in_study[key] = measured.cell

    for measured in measured_cells:
        cell = measured.cell
        planned = measured.planned
        reference = planned.reference
        turns = measured.records[0].turns
        if measured.paired_ratio and turns:
            reference = turns.cell
            ratio = interval(measured.paired_ratio)
        else:
            key = _key_beside(measured, reference)
            reference_row = in_experiment.get((key, planned.experiment)) or in_study.get(key)
            ratio = cell_ratio(cell, reference_row) if reference_row else UNKNOWN
        cell.relative, cell.relative_low, cell.relative_high = ratio
        cell.reference = name_reference(reference, cell.workers, cell.shrink)
        cell.is_reference = reference == planned.cell
        cell.reference_shrink = (reference or planned.cell).shrink


def name_reference(reference: Cell | None, workers: int, shrink: str = "none") -> str:
    """Return a reference's name, with what sets it apart from a cell that has these workers and images."""
    if not reference:
        return ""
    name = reference.label
    if reference.shrink != shrink:
        name += f" on {name_images(reference.shrink)}"
    if reference.workers != workers:
        name += f", {format_workers(reference.workers)}"
    return name
