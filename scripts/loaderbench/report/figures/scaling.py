"""Speed over the number of nodes."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from loaderbench.report.figures.canvas import GREY, INTERVALS, RATE, Canvas, rate_label
from loaderbench.report.phrases import format_efficiency, format_tuning
from loaderbench.report.scaling import EFFICIENCY
from loaderbench.report.tables import SCENARIO, TUNING

NOTE = "Dotted lines are perfect scaling from one node, which the efficiency is against."


def by_nodes(canvas: Canvas, cells: pd.DataFrame) -> None:
    def panel(axes: Axes, own: pd.DataFrame) -> None:
        for (loader, recipe), line in canvas.in_order(own).sort_values("nodes").groupby(["loader", "recipe"]):
            nodes, (rate, low, high) = line.nodes.to_numpy(), line[RATE].to_numpy(float).T
            look = canvas.line_look(str(loader), str(recipe))
            axes.errorbar(nodes, rate, np.array([rate - low, high - rate]).clip(0), capsize=2, elinewidth=0.9, **look)
            if nodes[0] == 1:
                axes.plot(nodes, rate[0] * nodes, ":", color=look["color"], lw=1)
        last = own[own.nodes == own.nodes.max()].sort_values("samples_per_s", ascending=False)
        for place, cell in enumerate(last[last.efficiency > 0].itertuples()):
            efficiency = format_efficiency(*map(float, last.loc[cell.Index, list(EFFICIENCY)]))
            text, colour = f"{cell.label}: {efficiency}", canvas.colour(str(cell.loader))
            axes.text(0.03, 0.97 - 0.065 * place, text, transform=axes.transAxes, color=colour, va="top", fontsize=8)
        top = 1.15 * max(own.samples_per_s.max(), own[own.nodes == 1].samples_per_s.max() * own.nodes.max())
        axes.set(xlabel="Nodes", ylabel=rate_label(own), xticks=sorted(set(own.nodes)), ylim=(0, top))
        axes.grid(axis="y")
        first = own.iloc[0]
        each = f"{first.per_node} rank{'s' * int(first.per_node > 1)} a node, "
        each += format_tuning(first.workers, first.batch_size)
        canvas.title(axes, own.assign(ranks=1, nodes=1), detail=each)

    keys = [key for key in (*SCENARIO, *TUNING, "per_node") if key not in ("ranks", "nodes", "recipe")]
    groups = cells.assign(per_node=cells.ranks // cells.nodes).groupby(keys, sort=False)
    if panels := [group for _, group in groups if group.nodes.max() > 1]:
        legend = canvas.loader_legend(pd.concat(panels))
        legend.append(Line2D([], [], linestyle=":", color=GREY, label="perfect"))
        canvas.draw("scaling", "Scaling over nodes", panels, panel, f"{NOTE} {INTERVALS}", legend, size=(4.6, 3.8))
