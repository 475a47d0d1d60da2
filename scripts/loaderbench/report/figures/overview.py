"""Figures that need no timed run: what each loader supports, and what converting for it costs."""

import math
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from loaderbench.report.figures.canvas import Canvas, height_for, mark_value
from loaderbench.report.groups import group_by
from loaderbench.report.phrases import format_duration
from loaderbench.report.statistics import Estimate
from loaderbench.report.support import support_table
from loaderbench.schema.cell import label_of
from loaderbench.schema.rows import CellRow
from loaderbench.schema.tables import ConversionRow

FILLS = {"ok": "#CCE8DD", "partly": "#E6F0D5", "unsupported": "#E8E8E8", "invalid": "#F7DFA8", "failed": "#F2BFA0"}


class ConversionPanel(NamedTuple):
    conversions: list[ConversionRow]
    shows_size: bool  # otherwise it shows the time


def support(canvas: Canvas, cells: list[CellRow]) -> None:
    table = support_table(cells)
    statuses = {(row.dataset, row.mode, row.loader): row.status for row in table}
    loaders = sorted({row.loader for row in table}, key=canvas.position)
    datasets = list(dict.fromkeys(row.dataset for row in table))
    modes = list(dict.fromkeys((row.dataset, row.mode) for row in table))
    modes.sort(key=lambda mode: datasets.index(mode[0]))

    def draw_panel(axes: Axes, _: None) -> None:
        for row, (dataset, mode) in enumerate(modes):
            for column, loader in enumerate(loaders):
                status = statuses.get((dataset, mode, loader), "–")
                axes.add_patch(Rectangle((column - 0.48, row - 0.45), 0.96, 0.9, color=FILLS.get(status, "white")))
                axes.text(column, row, status, ha="center", va="center", fontsize=8)
        axes.set_xticks(range(len(loaders)), loaders)
        axes.set_yticks(range(len(modes)), [f"{dataset}: {mode}" for dataset, mode in modes])
        axes.set(xlim=(-0.5, len(loaders) - 0.5), ylim=(len(modes) - 0.5, -0.5), frame_on=False)
        axes.tick_params(length=0, labeltop=True, labelbottom=False)

    note = "From the cells of this study; a dash is one that it doesn't have. Reasons are in support.csv."
    size = (2 + 0.9 * len(loaders), 0.5 + 0.3 * len(modes))
    canvas.draw("support", "Which loader supports which mode", [None], draw_panel, note=note, size=size)


def conversion(canvas: Canvas, conversions: list[ConversionRow]) -> None:
    def draw_panel(axes: Axes, panel: ConversionPanel) -> None:
        rows = panel.conversions
        if panel.shows_size:
            label = "Size (MB)"
            values = [row.bytes / 1e6 for row in rows]
        else:
            label = "Time (s)"
            values = [row.seconds for row in rows]
        loaders = [row.loader for row in rows]
        estimates = [Estimate(value, math.nan, math.nan) for value in values]
        canvas.bars(axes, loaders, estimates, label, ticks=[label_of(loader) for loader in loaders])
        if panel.shows_size:
            mark_value(axes, rows[0].source_bytes / 1e6)
        axes.set_title(_describe_source(rows[0]))

    panels = []
    for group in group_by(conversions, lambda row: (row.dataset, row.shrink)).values():
        group.sort(key=lambda row: canvas.position(row.loader))
        panels += [ConversionPanel(group, shows_size=False), ConversionPanel(group, shows_size=True)]
    note = (
        "Timed once, possibly beside other jobs. Loaders that read loose files share one plain copy. "
        "The dashed line is the size of the original files."
    )
    # A conversion uses no GPU, so its record names none, even on the machine that the runs were timed on.
    timed_on = {label.rpartition(", ")[0] + ", no GPU" for label in canvas.hardware}
    elsewhere = sorted({row.hardware for row in conversions} - timed_on)
    if elsewhere:
        note += f" Converted on {'; '.join(elsewhere)}."
    size = (4.2, height_for(panel.conversions for panel in panels) - 0.3)
    canvas.draw("conversion", "Conversion time and size", panels, draw_panel, note=note, size=size, columns=2)


def _describe_source(row: ConversionRow) -> str:
    text = row.dataset
    if row.generated:
        text += " (generated data)"
    if row.shrink != "none":
        text += f"\nshrunk to {row.shrink} beforehand, in {format_duration(row.shrink_s)}"
    return text
