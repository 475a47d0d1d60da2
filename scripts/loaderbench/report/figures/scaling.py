"""The figures of speed over the number of nodes, and with loading nodes."""

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from loaderbench.report.figures.canvas import (
    GREY,
    INTERVALS,
    Canvas,
    height_for,
    mark_value,
    plot_estimates,
    rate_label,
)
from loaderbench.report.groups import except_for, fastest_first, first_of_each, group_by, sharing
from loaderbench.report.phrases import format_efficiency, format_tuning
from loaderbench.report.statistics import rate_in_units
from loaderbench.schema.cell import phrase
from loaderbench.schema.rows import SAME_WORK, SCENARIO, TUNING, CellRow

NOTE = f"Dotted lines are perfect scaling from one node, which the efficiency is against. {INTERVALS}"


def by_nodes(canvas: Canvas, cells: list[CellRow]) -> None:
    same = except_for(SCENARIO + TUNING, "ranks", "nodes", "recipe")
    groups = group_by(cells, lambda cell: (cell.values(same), cell.ranks // cell.nodes))
    panels = [group for group in groups.values() if any(cell.nodes > 1 for cell in group)]
    legend = canvas.loader_legend(panels)
    legend.append(Line2D([], [], linestyle=":", color=GREY, label="perfect"))

    def draw_panel(axes: Axes, group: list[CellRow]) -> None:
        _draw_lines(canvas, axes, group)
        _write_efficiencies(canvas, axes, group)
        cell = group[0]
        per_node = cell.ranks // cell.nodes
        ranks = "1 rank" if per_node == 1 else f"{per_node} ranks"
        detail = f"{ranks} a node, {format_tuning(cell.workers, cell.batch_size)}"
        canvas.title(axes, group, without=["ranks", "nodes"], detail=detail)

    canvas.draw("scaling", "Scaling over nodes", panels, draw_panel, note=NOTE, legend=legend, size=(4.6, 3.8))


def _draw_lines(canvas: Canvas, axes: Axes, group: list[CellRow]) -> None:
    for line in sharing(group, ["loader", "recipe"], sort=True):
        line.sort(key=lambda cell: cell.nodes)
        first = line[0]
        nodes = [cell.nodes for cell in line]
        look = canvas.line_look(first)
        plot_estimates(axes, nodes, [rate_in_units(cell) for cell in line], capsize=2, elinewidth=0.9, **look)
        if first.nodes == 1:
            axes.plot(nodes, [first.units_per_s * count for count in nodes], ":", color=look["color"], lw=1)
    ticks = sorted({cell.nodes for cell in group})
    measured = [cell.units_per_s for cell in group]
    perfect = [cell.units_per_s * ticks[-1] for cell in group if cell.nodes == 1]
    axes.set(xlabel="Nodes", ylabel=rate_label(group[0]), xticks=ticks, ylim=(0, 1.15 * max(measured + perfect)))
    axes.grid(axis="y")


def _write_efficiencies(canvas: Canvas, axes: Axes, group: list[CellRow]) -> None:
    """List each loader's efficiency on the most nodes, in the top left corner."""
    most_nodes = max(cell.nodes for cell in group)
    cells = fastest_first(cell for cell in group if cell.nodes == most_nodes and cell.efficiency > 0)
    for row, cell in enumerate(cells):
        text = f"{cell.label}: {format_efficiency(cell)}"
        colour = canvas.colour(cell.loader)
        axes.text(0.03, 0.97 - 0.065 * row, text, transform=axes.transAxes, color=colour, va="top", fontsize=8)


def loading_gain(canvas: Canvas, cells: list[CellRow]) -> None:
    def draw_panel(axes: Axes, group: list[CellRow]) -> None:
        canvas.bars(
            axes,
            loaders=[cell.loader for cell in group],
            estimates=[rate_in_units(cell) for cell in group],
            label=rate_label(group[0]),
            ticks=[_name_with_loading_nodes(cell) for cell in group],
        )
        mark_value(axes, group[0].units_per_s)
        canvas.title(axes, group, without=["loading_nodes"])

    panels = []
    for group in sharing(cells, SAME_WORK):
        if any(cell.loading_gain > 0 for cell in group):
            best = first_of_each(fastest_first(group), ["loader", "loading_nodes"])
            panels.append(sorted(best, key=lambda cell: cell.loading_nodes))
    note = f"Each loader's fastest cell. The dashed line is the fastest without loading nodes. {INTERVALS}"
    size = (6, 1.3 * height_for(panels))
    canvas.draw("loading_gain", "Gain from loading nodes", panels, draw_panel, note=note, size=size)


def _name_with_loading_nodes(cell: CellRow) -> str:
    where = phrase("loading_nodes", cell.loading_nodes) if cell.loading_nodes else "on the ranks' node"
    return f"{cell.label}, {where}\n{format_tuning(cell.workers, cell.batch_size)}"
