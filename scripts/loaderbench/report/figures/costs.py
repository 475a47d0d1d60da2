"""Figures of what speed costs in CPU and memory, and what it buys in accuracy."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from loaderbench.report.figures.canvas import GREY, INTERVALS, Canvas, dot_entry, plot_estimates, rate_label
from loaderbench.report.groups import best_per_loader, scenarios, sharing
from loaderbench.report.phrases import format_duration, format_tuning
from loaderbench.report.statistics import rate_in_units
from loaderbench.schema.rows import CellRow


class CostPanel(NamedTuple):
    cells: list[CellRow]
    costs: list[float]  # one for each cell
    label: str


def _widest_per_dataset(cells: list[CellRow]) -> list[list[CellRow]]:
    """Return each dataset's scenario with the most loaders, without a model if there is a choice."""

    def width(group: list[CellRow]) -> tuple[int, bool, int]:
        return len({cell.loader for cell in group}), not group[0].has_consumer, len(group)

    return [max(scenarios(of_dataset), key=width) for of_dataset in sharing(cells, ["dataset"])]


def speed_against_cost(canvas: Canvas, cells: list[CellRow]) -> None:
    def draw_panel(axes: Axes, panel: CostPanel) -> None:
        for cell, cost in zip(panel.cells, panel.costs, strict=True):
            plot_estimates(axes, [cost], [rate_in_units(cell)], elinewidth=0.5, **canvas.line_look(cell))
        fastest = max(cell.units_per_s for cell in panel.cells)
        highest_cost = max((cost for cost in panel.costs if cost > 0), default=1)
        axes.set(xlabel=panel.label, ylabel=rate_label(panel.cells[0]))
        axes.set(xlim=(0, 1.1 * highest_cost), ylim=(0, 1.25 * fastest))
        axes.grid()
        canvas.title(axes, panel.cells)

    groups = _widest_per_dataset(cells)
    panels = []
    for group in groups:
        panels.append(CostPanel(group, [1000 * cell.cpu_s_per_sample for cell in group], "CPU time per sample (ms)"))
        panels.append(CostPanel(group, [cell.peak_memory_mb for cell in group], "Peak memory (MB)"))
    legend = canvas.loader_legend(groups)
    for recipe in dict.fromkeys(cell.recipe for cell in cells):
        legend.append(dot_entry(recipe, hollow=recipe == "default"))
    note = f"One point per cell; up and to the left is better. {INTERVALS}"
    canvas.draw("cost", "Speed against CPU and memory", panels, draw_panel, note=note, legend=legend, columns=2)


def memory(canvas: Canvas, cells: list[CellRow]) -> None:
    def draw_panel(axes: Axes, group: list[CellRow]) -> None:
        for cell in group:
            axes.plot(*np.array(cell.memory).T, lw=1, ms=3, **canvas.look(cell.loader))
        axes.set(xlabel="Time from the start of the run (s)", ylabel="Memory (MB)", ylim=(0, None))
        axes.grid()
        canvas.title(axes, group)

    panels = [best_per_loader(group) for group in _widest_per_dataset(cells)]
    note = "The first repeat of each loader's fastest cell. Shared pages count once. Before 0 come the imports."
    canvas.draw("memory", "Memory over time", panels, draw_panel, note=note, legend=canvas.loader_legend(panels))


def accuracy(canvas: Canvas, cells: list[CellRow]) -> None:
    def draw_panel(axes: Axes, group: list[CellRow]) -> None:
        labels_repeat = len({cell.label for cell in group}) < len(group)
        for cell in canvas.in_order(group):
            name = cell.label
            if labels_repeat:
                name += f", {format_tuning(cell.workers, cell.batch_size)}"
            took = format_duration(cell.time_to_accuracy_s) if cell.time_to_accuracy_s > 0 else "target missed"
            for repeat, curve in enumerate(cell.curves):
                seconds, accuracies = np.array(curve).T
                label = f"{name}: {took}" if repeat == 0 else None
                axes.plot(seconds, 100 * accuracies, lw=1, ms=3, alpha=0.8, label=label, **canvas.line_look(cell))
        axes.axhline(100 * group[0].target_accuracy, color=GREY, lw=0.8)
        axes.set(xlabel="Training time (s)", ylabel="Validation accuracy (%)", xlim=(0, None), ylim=(0, None))
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8)
        axes.grid()
        canvas.title(axes, group)

    panels = scenarios(cell for cell in cells if cell.target_accuracy > 0)
    note = "A line per repeat, a point per epoch. Building the loader counts, and validation doesn't."
    canvas.draw("accuracy", "Time to accuracy", panels, draw_panel, note=note, size=(8, 3.6), columns=1)
