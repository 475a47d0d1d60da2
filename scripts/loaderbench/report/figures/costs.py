"""What speed costs in CPU and memory, and what it buys in accuracy."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from loaderbench.report.figures.canvas import GREY, INTERVALS, Canvas, rate_label
from loaderbench.report.phrases import format_duration, format_tuning
from loaderbench.report.tables import best_per_loader, scenarios


def _widest_per_dataset(cells: pd.DataFrame) -> list[pd.DataFrame]:
    """Each dataset's setting with the most loaders, without a model if there is a choice."""
    return [
        max(scenarios(own), key=lambda group: (group.loader.nunique(), group.consumer.iloc[0] == "none", len(group)))
        for _, own in cells.groupby("dataset", sort=False)
    ]


def speed_against_cost(canvas: Canvas, cells: pd.DataFrame) -> None:
    costs = {"cpu_s_per_sample": (1000, "CPU time per sample (ms)"), "peak_memory_mb": (1, "Peak memory (MB)")}

    def panel(axes: Axes, content: tuple[pd.DataFrame, str]) -> None:
        group, cost = content
        scale, label = costs[cost]
        for _, cell in group.iterrows():
            spread = np.clip([[cell.samples_per_s - cell.ci_low], [cell.ci_high - cell.samples_per_s]], 0, None)
            look = canvas.line_look(cell.loader, cell.recipe)
            axes.errorbar(scale * cell[cost], cell.samples_per_s, spread, elinewidth=0.5, **look)
        axes.set(xlabel=label, ylabel=rate_label(group), ylim=(0, 1.25 * group.samples_per_s.max()))
        axes.set_xlim(0, 1.1 * scale * group[cost].max() or 1)
        axes.grid()
        canvas.title(axes, group)

    panels = [(group, cost) for group in _widest_per_dataset(cells) for cost in costs]
    legend = canvas.loader_legend(pd.concat(group for group, _ in panels))
    for recipe in cells.recipe.unique():
        fill = "white" if recipe == "default" else GREY
        legend.append(Line2D([], [], linestyle="", marker="o", color=GREY, markerfacecolor=fill, label=recipe))
    note = f"One point per cell; up and to the left is better. {INTERVALS}"
    canvas.draw("cost", "Speed against CPU and memory", panels, panel, note, legend, columns=2)


def memory(canvas: Canvas, cells: pd.DataFrame) -> None:
    def panel(axes: Axes, group: pd.DataFrame) -> None:
        for cell in group.itertuples():
            axes.plot(*np.array(cell.memory).T, lw=1, ms=3, **canvas.look(cell.loader))
        axes.set(xlabel="Time from the start of the run (s)", ylabel="Memory (MB)", ylim=(0, None))
        axes.grid()
        canvas.title(axes, group)

    panels = [best_per_loader(group) for group in _widest_per_dataset(cells)]
    note = "The first repeat of each loader's fastest cell. Shared pages count once. Before 0 come the imports."
    canvas.draw("memory", "Memory over time", panels, panel, note, canvas.loader_legend(pd.concat(panels)))


def accuracy(canvas: Canvas, cells: pd.DataFrame) -> None:
    def panel(axes: Axes, group: pd.DataFrame) -> None:
        for cell in canvas.in_order(group).itertuples():
            took = format_duration(cell.time_to_accuracy_s) if cell.time_to_accuracy_s > 0 else "target missed"
            setting = f", {format_tuning(cell.workers, cell.batch_size)}" * bool(group.label.duplicated().any())
            for repeat, curve in enumerate(cell.curves):
                seconds, right = np.array(curve).T
                label = None if repeat else f"{cell.label}{setting}: {took}"
                look = canvas.line_look(cell.loader, cell.recipe)
                axes.plot(seconds, 100 * right, lw=1, ms=3, alpha=0.8, label=label, **look)
        axes.axhline(100 * group.target_accuracy.iloc[0], color=GREY, lw=0.8)
        axes.set(xlabel="Training time (s)", ylabel="Validation accuracy (%)", xlim=(0, None), ylim=(0, None))
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8)
        axes.grid()
        canvas.title(axes, group)

    note = "A line per repeat, a point per epoch. Building the loader counts, and validation doesn't."
    panels = list(scenarios(cells.dropna(subset="target_accuracy")))
    canvas.draw("accuracy", "Time to accuracy", panels, panel, note, size=(8, 3.6), columns=1)
