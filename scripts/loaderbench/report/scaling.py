"""Several ranks and nodes: which rank the others wait for, and how much speed further nodes add."""

import math
from statistics import fmean

from loaderbench.report.groups import fastest_first, sharing
from loaderbench.report.phrases import format_tuning
from loaderbench.report.ratios import MeasuredCell
from loaderbench.report.statistics import cell_ratio
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import Record, RunResult
from loaderbench.schema.rows import SAME_WORK, CellRow, ResultRow

EMULATED = "emulated nodes"


def add_slowest_rank(row: ResultRow, records: list[Record[RunResult]]) -> None:
    """Fill in which rank was the slowest over these runs, if they recorded how long the ranks waited for each other."""
    for record in records:
        if not all(rank.held_s for rank in record.result.ranks):
            return
    by_run = [_rates_of_ranks(record.result) for record in records]
    by_rank = [fmean(rates) for rates in zip(*by_run, strict=True)]
    row.slowest_rank_samples_per_s = min(by_rank)
    row.slowest_rank = by_rank.index(min(by_rank))


def _rates_of_ranks(result: RunResult) -> list[float]:
    """Return each rank's rate, not counting the time in which it waited for the other ranks."""
    window = result.window
    steps = slice(window.first_step, window.first_step + window.steps)
    rates = []
    for rank in result.ranks:
        busy_s = window.seconds - sum(rank.held_s[steps])
        rates.append(sum(rank.samples[steps]) / busy_s if busy_s > 0 else math.inf)
    return rates


def mark_emulated_nodes(row: ResultRow, records: list[Record[RunResult]]) -> None:
    """Label a row whose nodes were one machine, as they shared its cores and memory and had no real network."""
    for record in records:
        nodes = [*(record.nodes or []), *(record.loading_nodes or [])]
        if len({node.boot for node in nodes}) < len(nodes):
            _label_as_emulated(row)


def spread_emulation(rows: list[ResultRow]) -> None:
    """Label all rows from hardware whose nodes were emulated, as a run on one node can't tell that by itself."""
    emulated_hardware = {row.hardware for row in rows if EMULATED in row.synthetic_labels}
    for row in rows:
        if row.hardware in emulated_hardware:
            _label_as_emulated(row)


def _label_as_emulated(row: ResultRow) -> None:
    if EMULATED not in row.synthetic_labels:
        row.synthetic = ", ".join([*row.synthetic_labels, EMULATED])


def add_efficiency(measured_cells: list[MeasuredCell]) -> None:
    """Fill in the efficiency of cells on several nodes. It is 1 if each node delivers what it does alone."""
    rows = {}
    for measured in measured_cells:
        rows[measured.key(measured.planned.cell), measured.planned.experiment] = measured.cell
    for measured in measured_cells:
        cell = measured.cell
        if cell.nodes == 1:
            continue
        alone = rows.get((measured.key(measured.planned.cell.on_one_node), measured.planned.experiment))
        if alone is None:
            continue
        cell.efficiency, cell.efficiency_low, cell.efficiency_high = cell_ratio(cell, alone).times(1 / cell.nodes)


def add_loading_gain(cells: list[CellRow]) -> None:
    """Fill in what each cell with loading nodes has gained over the fastest that does the same work without them.

    That one may be of any loader, as a gain over a slow local setting would flatter the further hardware.
    """
    for group in sharing([cell for cell in cells if not cell.synthetic_loader], SAME_WORK):
        local_cells = fastest_first(cell for cell in group if not cell.loading_nodes)
        if not local_cells:
            continue
        local = local_cells[0]
        for cell in group:
            if cell.loading_nodes:
                cell.loading_gain, cell.loading_gain_low, cell.loading_gain_high = cell_ratio(cell, local)
                cell.loading_gain_over = f"{local.label}, {format_tuning(local.workers, local.batch_size)}"


def name_loading_hardware(records: list[Record[RunResult]]) -> str:
    """Return the kinds of loading node that these runs had, each once."""
    labels = set[str]()
    for record in records:
        labels.update(node.hardware.label for node in record.loading_nodes or [])
    return "; ".join(sorted(labels))


def doubt_unlike_loading_nodes(row: ResultRow) -> list[Finding]:
    """Return a warning if the row's loading nodes were of several kinds."""
    if "; " not in row.loading_hardware:
        return []
    return [Finding(Code.UNLIKE_LOADING_NODES, "its loading nodes differ, within a run or between its repeats")]
