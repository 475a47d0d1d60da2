"""Figures of why a loader is as fast as it is: the machine's ceilings, and the accelerator that it can keep busy."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from loaderbench.report.ceilings import IN_SERIES
from loaderbench.report.figures.canvas import (
    GREY,
    INTERVALS,
    Canvas,
    error_bars,
    height_for,
    log_scale,
    mark_value,
    plot_estimates,
    rate_label,
)
from loaderbench.report.groups import best_per_loader, scenarios, sharing
from loaderbench.report.phrases import format_rate, format_tuning
from loaderbench.report.statistics import Estimate
from loaderbench.schema.cell import WORKLOAD
from loaderbench.schema.rows import CellRow
from loaderbench.schema.tables import CeilingRow
from loaderbench.timing.pace import ACCELERATOR_BUSY_SHARE

FEWEST_STEP_TIMES = 3
LIGHT_GREY = "#bbbbbb"


class CeilingPanel(NamedTuple):
    cells: list[CellRow]
    shows_stages: bool  # otherwise it shows the cells' shares of their ceiling


def stages(canvas: Canvas, cells: list[CellRow], ceilings: list[CeilingRow]) -> None:
    def draw_panel(axes: Axes, panel: CeilingPanel) -> None:
        if panel.shows_stages:
            _draw_stages(canvas, axes, panel.cells, ceilings)
        else:
            _draw_shares(canvas, axes, panel.cells)

    explained = [cell for cell in cells if cell.share_of_ceiling > 0]
    loading_only = [cell for cell in explained if not cell.has_consumer]
    panels = []
    for of_workload in sharing(loading_only or explained, list(WORKLOAD)):
        widest = max(scenarios(of_workload), key=len)
        group = best_per_loader(widest)
        panels += [CeilingPanel(group, shows_stages=True), CeilingPanel(group, shows_stages=False)]
    note = f"Beside each loader is its bottleneck. {INTERVALS}"
    size = (4.6, height_for(panel.cells for panel in panels))
    canvas.draw("ceilings", "Where the time goes", panels, draw_panel, note=note, size=size, columns=2)


def _draw_stages(canvas: Canvas, axes: Axes, cells: list[CellRow], ceilings: list[CeilingRow]) -> None:
    cell = cells[0]
    ceilings = [row for row in ceilings if row.workload == cell.workload and row.hardware == cell.hardware]
    rates = [Estimate(row.samples_per_s, row.ci_low, row.ci_high).times(cell.units_per_sample) for row in ceilings]
    values = [rate.value for rate in rates]
    rows = np.arange(len(ceilings))
    axes.barh(rows, values, height=0.6, color=[GREY if row.stage == IN_SERIES else LIGHT_GREY for row in ceilings])
    error_bars(axes, rates, rows)
    axes.set_yticks(rows, [f"{row.stage}: {format_rate(value)}" for row, value in zip(ceilings, values, strict=True)])
    axes.set(xlim=(min(values) / 4, max(values) * 2), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel(f"{rate_label(cell)} on {ceilings[0].cores} cores, log scale")
    log_scale(axes, "x")
    axes.grid(axis="x")
    canvas.title(axes, cells, detail="each stage, and all in series")


def _draw_shares(canvas: Canvas, axes: Axes, cells: list[CellRow]) -> None:
    canvas.bars(
        axes,
        loaders=[cell.loader for cell in cells],
        estimates=[Estimate(cell.share_of_ceiling, cell.share_low, cell.share_high).times(100) for cell in cells],
        label="Share of the ceiling (%)",
        ticks=[f"{cell.label}: {cell.bottleneck}" for cell in cells],
    )
    mark_value(axes, 100)
    axes.set_xlim(right=max(axes.get_xlim()[1], 105))
    # A loader with operators of its own may have another ceiling than the rest.
    usual, *others = [stage for stage, _ in Counter(cell.ceiling_stage for cell in cells).most_common()]
    detail = f"the ceiling is {usual}"
    for stage in others:
        labels = ", ".join(cell.label for cell in cells if cell.ceiling_stage == stage)
        detail += f"; for {labels} it is {stage}"
    canvas.title(axes, cells, detail=detail)


def shortest_busy_step_ms(cells: list[CellRow]) -> float:
    """Return the shortest step, in ms, at which one loader keeps an accelerator busy, from its cells at several steps.

    It is 0 if the loader kept up with every step that was tried, and infinite if it didn't with the longest.
    """
    starved = [cell for cell in cells if cell.stall_fraction > 1 - ACCELERATOR_BUSY_SHARE]
    if not starved:
        return 0
    last_starved = max(starved, key=lambda cell: cell.step_ms)
    longer = [cell for cell in cells if cell.step_ms > last_starved.step_ms]
    if not longer:
        return math.inf
    first_busy = min(longer, key=lambda cell: cell.step_ms)
    # Two things bound the step from below: the loader's time per batch, and the wait per batch that remains even with
    # a long step. Each must leave the accelerator busy for ACCELERATOR_BUSY_SHARE of the time.
    batch_ms = last_starved.step_ms / max(1 - last_starved.stall_fraction, 1e-9)
    lasting_wait_ms = first_busy.step_ms * first_busy.stall_fraction / (1 - first_busy.stall_fraction)
    needed_ms = max(
        ACCELERATOR_BUSY_SHARE * batch_ms, lasting_wait_ms * ACCELERATOR_BUSY_SHARE / (1 - ACCELERATOR_BUSY_SHARE)
    )
    return min(needed_ms, first_busy.step_ms)


def utilisation(canvas: Canvas, cells: list[CellRow]) -> None:
    def draw_panel(axes: Axes, group: list[CellRow]) -> None:
        for line in sorted(sharing(group, ["label"], sort=True), key=shortest_busy_step_ms):
            _draw_utilisation(canvas, axes, sorted(line, key=lambda cell: cell.step_ms))
        axes.axhline(100 * ACCELERATOR_BUSY_SHARE, color=GREY, lw=0.8)
        axes.set(xlabel="Step time (ms), log scale", ylabel="Accelerator busy (%)", ylim=(0, 103))
        log_scale(axes, "x")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8)
        canvas.title(axes, group, without=["consumer"], detail=format_tuning(group[0].workers, group[0].batch_size))

    emulated = [cell for cell in cells if cell.step_ms > 0]
    groups = []
    for scenario in scenarios(emulated, ignoring="consumer"):
        groups += sharing(scenario, ["batch_size", "workers"], sort=True)
    panels = [group for group in groups if len({cell.step_ms for cell in group}) >= FEWEST_STEP_TIMES]
    heading = "Which accelerator each loader can keep busy"
    note = (
        f"Keeping up means at least {ACCELERATOR_BUSY_SHARE:.0%} busy. Where that begins is estimated. "
        "Bars span the repeats."
    )
    canvas.draw("utilisation", heading, panels, draw_panel, note=note, size=(8, 3.6), columns=1)


def _draw_utilisation(canvas: Canvas, axes: Axes, line: list[CellRow]) -> None:
    """Draw one loader's line, from its cells in the order of their steps."""
    look = canvas.line_look(line[0])
    shortest_ms = shortest_busy_step_ms(line)
    if shortest_ms == 0:
        finding = "always keeps up"
    elif shortest_ms == math.inf:
        finding = "never keeps up"
    else:
        finding = f"keeps up from about {shortest_ms:.0f} ms"
        axes.vlines(shortest_ms, 0, 100 * ACCELERATOR_BUSY_SHARE, look["color"], linestyles=":", lw=0.8)
    steps_ms = [cell.step_ms for cell in line]
    busy = [Estimate(1 - cell.stall_fraction, 1 - max(cell.stalls), 1 - min(cell.stalls)).times(100) for cell in line]
    plot_estimates(axes, steps_ms, busy, label=f"{line[0].label}: {finding}", lw=1.2, elinewidth=0.7, **look)
