"""Figures of speed: the ranking, by workers, by batch size, and against the paper's estimator."""

import textwrap

import numpy as np
from matplotlib.axes import Axes

from loaderbench.report.figures.canvas import (
    GREY,
    INTERVALS,
    Canvas,
    height_for,
    log_scale,
    mark_value,
    plot_estimates,
    rate_label,
    synthetic_labels,
)
from loaderbench.report.groups import fastest_first, first_of_each, scenarios, sharing
from loaderbench.report.ranking import name_in, references_of
from loaderbench.report.statistics import Estimate, Outcome, rate_in_units
from loaderbench.report.verdict import Ranking, Standing, Verdict
from loaderbench.schema.rows import CellRow

MARKS = "The pick is in bold. Each other is slower than the first, unless it is marked as a tie or as not known."
LABEL_WIDTH = 40  # characters


def ranking(canvas: Canvas, cells: list[CellRow], verdict: Verdict) -> None:
    """Draw each loader's best cell in each ranking. `cells` are all of the study's, as the verdict indexes them."""

    def draw_panel(axes: Axes, ranking: Ranking) -> None:
        standings = _shown(ranking)
        shown = [cells[standing.index] for standing in standings]
        canvas.bars(
            axes,
            loaders=[cell.loader for cell in shown],
            estimates=[rate_in_units(cell) for cell in shown],
            label=rate_label(shown[0]),
            ticks=[_marked(standing.label, standing) for standing in standings],
        )
        axes.get_yticklabels()[standings.index(ranking.pick)].set_fontweight("bold")
        canvas.title(axes, shown)

    note = f"Each loader at its best recipe, workers and batch size. {MARKS} {INTERVALS}"
    size = (4.4, height_for(map(_shown, verdict.rankings)))
    canvas.draw("speed", "Speed", verdict.rankings, draw_panel, note=note, size=size)


def relative(canvas: Canvas, cells: list[CellRow], verdict: Verdict) -> None:
    """Draw every ranked cell's ratio to its reference. `cells` are all of the study's."""

    def draw_panel(axes: Axes, ranking: Ranking) -> None:
        ranked = [cells[standing.index] for standing in ranking.standings]
        canvas.bars(
            axes,
            loaders=[cell.loader for cell in ranked],
            estimates=[Estimate(cell.relative, cell.relative_low, cell.relative_high) for cell in ranked],
            label=textwrap.fill(f"Speed ÷ that of {references_of(ranking.standings)}", LABEL_WIDTH),
            ticks=[_marked(name_in(ranking, standing), standing) for standing in ranking.standings],
        )
        axes.get_yticklabels()[ranking.picked].set_fontweight("bold")
        mark_value(axes, 1)
        canvas.title(axes, ranked)

    panels = [ranking for ranking in verdict.rankings if _has_ratios(ranking)]
    size = (4.8, height_for(ranking.standings for ranking in panels))
    canvas.draw("relative", "Speed against the reference", panels, draw_panel, note=f"{MARKS} {INTERVALS}", size=size)


def _shown(ranking: Ranking) -> list[Standing]:
    return [standing for standing in ranking.standings if standing.shown]


def _has_ratios(ranking: Ranking) -> bool:
    return len(ranking.standings) > 1 and all(standing.relative > 0 for standing in ranking.standings)


def _marked(name: str, standing: Standing) -> str:
    return f"{name} ({standing.verdict})" if standing.verdict in (Outcome.TIE, Outcome.NOT_KNOWN) else name


def by_axis(canvas: Canvas, cells: list[CellRow], axis: str, label: str) -> None:
    """Draw speed over "workers" or "batch_size". As in the paper, each point is the best over the other of the two.

    `cells` are all of the study's, as each panel shows one experiment. Only an experiment is sure to be a full grid.
    """
    other_axis = "batch_size" if axis == "workers" else "workers"

    def draw_panel(axes: Axes, group: list[CellRow]) -> None:
        ticks = _distinct(group, axis)
        best = first_of_each(fastest_first(group), ["loader", axis])
        best.sort(key=lambda cell: getattr(cell, axis))
        lines = sharing(canvas.in_order(best), ["loader"])
        for position, line in enumerate(lines):
            nudge = 0.025 * (position - (len(lines) - 1) / 2)  # so that the loaders' error bars don't hide each other
            across = [ticks.index(getattr(cell, axis)) + nudge for cell in line]
            rates = [rate_in_units(cell) for cell in line]
            plot_estimates(axes, across, rates, lw=1.2, elinewidth=0.7, ms=5, **canvas.look(line[0].loader))
        highest_bar = np.nanmax([rate_in_units(cell) for cell in best])
        top = 1.05 * min(highest_bar, 1.6 * max(cell.units_per_s for cell in best))
        axes.set(xlabel=label, ylabel=rate_label(group[0]), ylim=(0, top), xlim=(-0.4, len(ticks) - 0.6))
        axes.set_xticks(range(len(ticks)), [str(tick) for tick in ticks])
        axes.grid(axis="y")
        canvas.title(axes, group, detail=_describe_other_settings(group, other_axis))

    ok_cells = [cell for cell in cells if cell.is_ok and not cell.synthetic_loader]
    panels = []
    for grid in sharing(ok_cells, ["experiment", "recipe"]):
        panels += [group for group in scenarios(grid) if len(_distinct(group, axis)) > 1]
    threaded = dict.fromkeys(cell.loader for group in panels for cell in group if cell.threads)
    note = INTERVALS
    if threaded:
        note = f"For {', '.join(threaded)}, workers are threads and 0 runs as 1. {note}"
    heading = f"Speed by {axis.replace('_', ' ')}"
    canvas.draw(f"speed_by_{axis}", heading, panels, draw_panel, note=note, legend=canvas.loader_legend(panels))


def _distinct(cells: list[CellRow], axis: str) -> list[int]:
    return sorted({getattr(cell, axis) for cell in cells})


def _describe_other_settings(group: list[CellRow], axis: str) -> str:
    """Return a text such as "best of batch size 16/64, tuned"."""
    values = _distinct(group, axis)
    text = f"{axis.replace('_', ' ')} {'/'.join(map(str, values))}"
    if len(values) > 1:
        text = f"best of {text}"
    if group[0].recipe != "default":
        text += f", {group[0].recipe}"
    return text


def estimator(canvas: Canvas, cells: list[CellRow]) -> None:
    def draw_panel(axes: Axes, group: list[CellRow]) -> None:
        for of_loader in sharing(group, ["loader"], sort=True):
            rates = [cell.samples_per_s for cell in of_loader]
            ratios = [cell.paper_samples_per_s / cell.samples_per_s for cell in of_loader]
            axes.plot(rates, ratios, linestyle="", ms=5, alpha=0.85, **canvas.look(of_loader[0].loader))
        axes.axhline(1, color=GREY, lw=0.8)
        axes.set(xlabel="True speed (samples/s)", ylabel="Paper's estimate ÷ true speed")
        log_scale(axes, "x", "y")
        axes.grid()

    estimated = [cell for cell in cells if cell.paper_samples_per_s > 0]
    if not estimated:
        return
    note = "One point per cell. The estimate is the mean of batch size ÷ batch interval over the same runs."
    labels = sorted(synthetic_labels(estimated))
    if labels:
        note += f" Includes {', '.join(labels)}."
    heading = "The paper's estimator against the true speed"
    legend = canvas.loader_legend([estimated])
    canvas.draw("estimator", heading, [estimated], draw_panel, note=note, legend=legend, size=(5.5, 3.8))
