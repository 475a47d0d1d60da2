"""Figures of pairs of cells that differ in one thing: the recipe, the model, the ranks, a filter, cache or storage."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from loaderbench.report.figures.canvas import (
    GREY,
    INTERVALS,
    Canvas,
    dot_entry,
    error_bars,
    height_for,
    log_scale,
    mark_value,
    most_rows,
    rate_label,
)
from loaderbench.report.groups import Pair, best_pairs
from loaderbench.report.statistics import Estimate, cell_ratio, rate_in_units
from loaderbench.schema.cell import label_of
from loaderbench.schema.rows import PLAIN, CellRow

PAIRING = f"Each pair shares its recipe, workers and batch size. {INTERVALS}"
DEFAULT_ALPHA = 0.35  # the bar of a default recipe is paler than that of a tuned one


class Effect(NamedTuple):
    """A figure of how the speed changes when one axis differs from its value in `PLAIN`."""

    axis: str
    name: str
    heading: str
    baseline: str  # the axis's value in `PLAIN`, in words


class EffectPanel(NamedTuple):
    pairs: list[Pair]
    shows_setup: bool = False  # the time to set a filter up, in place of the ratios


EFFECTS = [
    Effect("ranks", "ranks_gain", "Gain from several ranks", "one rank"),
    Effect("filter", "filter_effect", "Effect of filtering", "no filter"),
    Effect("cache", "cache_effect", "Effect of a cold page cache", "a warm cache"),
    Effect("storage", "storage_effect", "Effect of remote storage", "local disk"),
]


def _cells(pairs: list[Pair]) -> list[CellRow]:
    return [pair.cell for pair in pairs]


def _bases(pairs: list[Pair]) -> list[CellRow]:
    return [pair.base for pair in pairs]


def _pairs_by_loader(canvas: Canvas, cells: list[CellRow], axis: str, baseline: object) -> list[list[Pair]]:
    groups = best_pairs(cells, axis, baseline)
    return [sorted(pairs, key=lambda pair: canvas.position(pair.cell.loader)) for pairs in groups]


def recipes(canvas: Canvas, cells: list[CellRow]) -> None:
    def draw_panel(axes: Axes, pairs: list[Pair]) -> None:
        rows = np.arange(len(pairs))
        colours = [canvas.colour(pair.cell.loader) for pair in pairs]
        for side, offset, alpha in ((_bases(pairs), -0.2, DEFAULT_ALPHA), (_cells(pairs), 0.2, 1)):
            axes.barh(rows + offset, [cell.units_per_s for cell in side], height=0.38, color=colours, alpha=alpha)
            error_bars(axes, [rate_in_units(cell) for cell in side], rows + offset)
        ticks = [
            f"{label_of(tuned.loader)}, {tuned.samples_per_s / default.samples_per_s:.1f}×" for tuned, default in pairs
        ]
        axes.set_yticks(rows, ticks)
        fastest = max(cell.units_per_s for cell in _cells(pairs) + _bases(pairs))
        axes.set(xlabel=rate_label(pairs[0].cell), xlim=(0, 1.3 * fastest), ylim=(len(rows) - 0.4, -0.6))
        axes.grid(axis="x")
        canvas.title(axes, _cells(pairs))

    panels = best_pairs([cell for cell in cells if cell.recipe != "nvjpeg"], "recipe", "default")
    legend = [Patch(color=GREY, alpha=DEFAULT_ALPHA, label="default"), Patch(color=GREY, alpha=1, label="tuned")]
    note = f"Each pair shares its workers and batch size. {INTERVALS}"
    size = (4.6, 1.5 + 0.28 * most_rows(panels))
    canvas.draw("recipes", "Default against tuned", panels, draw_panel, note=note, legend=legend, size=size)


def with_and_without_model(canvas: Canvas, cells: list[CellRow]) -> None:
    def draw_panel(axes: Axes, pairs: list[Pair]) -> None:
        rows = np.arange(len(pairs))
        colours = [canvas.colour(pair.cell.loader) for pair in pairs]
        with_model = [pair.cell.units_per_s for pair in pairs]
        alone = [pair.base.units_per_s for pair in pairs]
        axes.hlines(rows, with_model, alone, colours, lw=1, alpha=0.4)
        for side, fill in ((_bases(pairs), ["white"]), (_cells(pairs), colours)):
            error_bars(axes, [rate_in_units(cell) for cell in side], rows)
            rates = [cell.units_per_s for cell in side]
            axes.scatter(rates, rows, facecolors=fill, edgecolors=colours, linewidths=1.5, zorder=3)
        axes.set_xlabel(f"{rate_label(pairs[0].cell)}, log scale")
        axes.set(xlim=(min(with_model + alone) / 2, max(with_model + alone) * 2), ylim=(len(rows) - 0.5, -0.5))
        axes.set_yticks(rows, [pair.cell.label for pair in pairs])
        log_scale(axes, "x")
        axes.grid(axis="x")
        canvas.title(axes, _cells(pairs))

    panels = _pairs_by_loader(canvas, cells, "consumer", "none")
    legend = [dot_entry("loader alone", hollow=True), dot_entry("with the model", hollow=False)]
    canvas.draw("model", "With and without the model", panels, draw_panel, note=PAIRING, legend=legend)


def effect_of(canvas: Canvas, cells: list[CellRow], effect: Effect) -> None:
    def draw_panel(axes: Axes, panel: EffectPanel) -> None:
        if panel.shows_setup:
            _draw_filter_setup(canvas, axes, _cells(panel.pairs))
        else:
            _draw_ratios(canvas, axes, panel.pairs, effect)

    is_filter = effect.axis == "filter"
    groups = _pairs_by_loader(canvas, cells, effect.axis, PLAIN[effect.axis])
    panels = []
    for pairs in groups:
        panels.append(EffectPanel(pairs))
        if is_filter:
            panels.append(EffectPanel(pairs, shows_setup=True))
    size = (4.2, 0.5 + height_for(groups))
    columns = 2 if is_filter else None
    canvas.draw(effect.name, effect.heading, panels, draw_panel, note=PAIRING, size=size, columns=columns)


def _draw_ratios(canvas: Canvas, axes: Axes, pairs: list[Pair], effect: Effect) -> None:
    cells = _cells(pairs)
    canvas.bars(
        axes,
        loaders=[cell.loader for cell in cells],
        estimates=[cell_ratio(pair.cell, pair.base) for pair in pairs],
        label=f"Speed ÷ speed with {effect.baseline}",
        ticks=[cell.label for cell in cells],
    )
    mark_value(axes, 1)
    axes.set_xlim(right=max(axes.get_xlim()[1], 1.05))
    canvas.title(axes, cells, detail=f"on {cells[0].device}" if effect.axis == "ranks" else "")


def _draw_filter_setup(canvas: Canvas, axes: Axes, cells: list[CellRow]) -> None:
    setups_ms = [1000 * cell.filter_setup_s if cell.filter_setup_s > 0 else 0 for cell in cells]
    canvas.bars(
        axes,
        loaders=[cell.loader for cell in cells],
        estimates=[Estimate(milliseconds, math.nan, math.nan) for milliseconds in setups_ms],
        label="Setting the filter up (ms)",
        ticks=[f"{cell.label}: {cell.filter_method}" for cell in cells],
    )
    canvas.title(axes, cells)
