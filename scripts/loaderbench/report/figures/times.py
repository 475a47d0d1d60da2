"""Figures of where a run's seconds go: its timeline, its epochs from each storage, and what its start predicts."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from loaderbench.report.figures.canvas import GREY, Canvas, Look, error_bars, height_for, most_rows, plot_estimates
from loaderbench.report.groups import scenarios, sharing
from loaderbench.report.metrics import EARLY_BATCHES, TIMELINE_BATCHES
from loaderbench.report.phrases import format_tuning
from loaderbench.report.statistics import mean_interval
from loaderbench.schema.cell import label_of
from loaderbench.schema.rows import SCENARIO, TUNING, CellRow

HATCHED: Look = {"fill": False, "hatch": "////", "linewidth": 0.5, "edgecolor": GREY}
# The parts of a stacked bar, by their names in the legend.
PHASES: dict[str, Look] = {
    "building the loader": {},
    "waiting for batch one": {"alpha": 0.55},
    "delivering": {"alpha": 0.18},
    "wrap-up": HATCHED,
}
EPOCHS: dict[str, Look] = {
    "set-up": {},
    "first epoch": {"alpha": 0.6},
    "second epoch": {"alpha": 0.25},
    "the rest": HATCHED,
}
FEWEST_TO_CORRELATE = 3


def _stacked_bar(axes: Axes, row: float, edges: Sequence[float], colour: str, parts: dict[str, Look]) -> None:
    for (start, end), look in zip(pairwise(edges), parts.values(), strict=True):
        axes.barh(row, end - start, height=0.7, left=start, color=colour, **look)


def _legend(parts: dict[str, Look]) -> list[Patch]:
    return [Patch(label=label, facecolor=GREY, **look) for label, look in parts.items()]


def _describe_tuning(cell: CellRow) -> str:
    text = format_tuning(cell.workers, cell.batch_size)
    return text if cell.recipe == "default" else f"{text}, {cell.recipe}"


def _interest(group: list[CellRow]) -> tuple[object, ...]:
    """Return a key that is highest for many loaders, then for runs of equal work, then for the plainest setting."""
    cell = group[0]
    is_equal_work = cell.bound_unit != "seconds"
    return len(group), is_equal_work, -cell.ranks, not cell.filter, cell.storage == "local", cell.workers


def timeline(canvas: Canvas, cells: list[CellRow]) -> None:
    def draw_panel(axes: Axes, group: list[CellRow]) -> None:
        for row, cell in enumerate(group):
            times = cell.timeline
            assert times  # every cell that is ok has one
            colour = canvas.colour(cell.loader)
            _stacked_bar(axes, row, [0, times.built, times.first_batch, times.last_batch, times.ended], colour, PHASES)
            axes.vlines(times.batches, row - 0.2, row + 0.2, colour, lw=0.4)
        axes.set_yticks(range(len(group)), [label_of(cell.loader) for cell in group])
        axes.set(xlabel="Time from the start of the run (s)", xlim=(0, None), ylim=(len(group) - 0.4, -0.6))
        canvas.title(axes, group, detail=_describe_tuning(group[0]))

    panels = []
    for of_dataset in sharing(cells, ["dataset"]):
        groups = sharing(of_dataset, SCENARIO + TUNING, sort=True)
        panels.append(canvas.in_order(max(groups, key=_interest)))
    legend = [*_legend(PHASES), Line2D([], [], marker="|", linestyle="", color=GREY, label="a batch")]
    note = f"The first repeat. Past {TIMELINE_BATCHES} batches, only some are marked."
    size = (6.5, 0.2 + height_for(panels))
    canvas.draw("timeline", "Timeline of a run", panels, draw_panel, note=note, legend=legend, size=size, columns=1)


def early_speed(canvas: Canvas, cells: list[CellRow]) -> None:
    def draw_panel(axes: Axes, group: list[CellRow]) -> None:
        for cell in group:
            total = mean_interval(cell.totals)
            plot_estimates(axes, [cell.early_samples_per_s], [total], elinewidth=0.7, **canvas.look(cell.loader))
        early_rates = [cell.early_samples_per_s for cell in group]
        totals = [cell.total_s for cell in group]
        axes.set(xlabel=f"Speed over the first {EARLY_BATCHES} batches (samples/s)", ylabel="Total time (s)")
        axes.set(xlim=(0, 1.08 * max(early_rates)), ylim=(0, 1.3 * max(totals)))
        axes.grid()
        correlation = np.corrcoef(early_rates, totals)[0, 1]
        canvas.title(axes, group, detail=f"Pearson's r = {correlation:.2f}")

    whole_epochs = [cell for cell in cells if cell.bound_unit == "epochs" and cell.early_samples_per_s > 0]
    panels = [group for group in scenarios(whole_epochs) if len(group) >= FEWEST_TO_CORRELATE]
    heading = "Early speed against the total time of a full run"
    canvas.draw("early_speed", heading, panels, draw_panel, legend=canvas.loader_legend([whole_epochs]))


def by_storage(canvas: Canvas, cells: list[CellRow]) -> None:
    def draw_panel(axes: Axes, group: list[CellRow]) -> None:
        rows = [0.0]
        for above, cell in pairwise(group):
            gap = 0 if cell.loader == above.loader else 0.5
            rows.append(rows[-1] + 1 + gap)
        totals = [mean_interval(cell.totals) for cell in group]
        for row, cell, total in zip(rows, group, totals, strict=True):
            edges = np.nancumsum([0, cell.init_s, cell.epoch1_s, cell.epoch2_s]).clip(max=total.value)
            _stacked_bar(axes, row, [*edges, total.value], canvas.colour(cell.loader), EPOCHS)
        error_bars(axes, totals, rows)
        axes.set_yticks(rows, [f"{label_of(cell.loader)}, {cell.storage}" for cell in group])
        longest = max(total.value for total in totals)
        axes.set(xlabel="Total time (s)", xlim=(0, 1.3 * longest), ylim=(rows[-1] + 0.7, rows[0] - 0.7))
        axes.grid(axis="x")
        canvas.title(axes, group, without=["storage"], detail=_describe_tuning(group[0]))

    whole_epochs = [cell for cell in cells if cell.bound_unit == "epochs"]
    groups = []
    for scenario in scenarios(whole_epochs, ignoring="storage"):
        groups += sharing(scenario, TUNING, sort=True)
    panels = [canvas.in_order(group) for group in groups if any(cell.storage != "local" for cell in group)]
    size = (5.5, 1.2 + 0.22 * most_rows(panels))
    canvas.draw("storage_time", "Total time by storage", panels, draw_panel, legend=_legend(EPOCHS), size=size)
