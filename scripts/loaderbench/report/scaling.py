"""Several ranks and nodes: which rank the others wait for, and what a further node is worth."""

import math
from statistics import fmean

from loaderbench.report.metrics import Columns
from loaderbench.report.ratios import Measured
from loaderbench.report.statistics import cell_ratio
from loaderbench.schema.records import Record, RunResult

EFFICIENCY = ("efficiency", "efficiency_low", "efficiency_high")
EMULATED = "emulated nodes"
SLOWEST = ("slowest_rank", "slowest_rank_samples_per_s")


def slowest_rank(records: list[Record[RunResult]]) -> Columns:
    """Ranks keep in step, so a rank's own rate is that of the time in which it waited for no other."""
    if not all(rank.held_s for record in records for rank in record.result.ranks):
        return {}
    rates = [fmean(own) for own in zip(*(_own_rates(record.result) for record in records), strict=True)]
    return dict(zip(SLOWEST, (rates.index(min(rates)), min(rates)), strict=True))


def _own_rates(result: RunResult) -> list[float]:
    window = result.window
    steps = slice(window.first_step, window.first_step + window.steps)
    busy = (window.seconds - sum(rank.held_s[steps]) for rank in result.ranks)
    return [
        sum(rank.samples[steps]) / seconds if seconds > 0 else math.inf
        for rank, seconds in zip(result.ranks, busy, strict=True)
    ]


def on_one_machine(cell: Columns, records: list[Record[RunResult]]) -> Columns:
    """Nodes that are one machine share its cores and its memory, and have no real network between them."""
    apart = all(len({node.boot for node in record.nodes or ()}) == len(record.nodes or ()) for record in records)
    return {} if apart else as_emulated(cell)


def as_emulated(cell: Columns) -> Columns:
    return {"synthetic": ", ".join(dict.fromkeys(filter(None, [*cell["synthetic"].split(", "), EMULATED])))}


def add_efficiency(cells: list[Measured]) -> None:
    """1 if each node delivers what it does alone, with as many ranks."""
    by_cell = {each.key((each.row.cell, each.row.experiment)): each for each in cells}
    for each in (each for each in cells if each.row.cell.nodes > 1):
        if alone := by_cell.get(each.key((each.row.cell.on_one_node, each.row.experiment))):
            ratio = cell_ratio(each.columns, alone.columns)
            each.columns |= {name: value / each.row.cell.nodes for name, value in zip(EFFICIENCY, ratio, strict=True)}
            if EMULATED in each.columns["synthetic"]:  # one node's run can't tell by itself
                alone.columns |= as_emulated(alone.columns)
