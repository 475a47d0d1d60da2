"""Pairs of cells that differ in one thing: the model, the ranks, a filter, the cache or the storage."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from loaderbench.report.figures.canvas import GREY, INTERVALS, Canvas, error_bars, log_scale, rate_label
from loaderbench.report.statistics import shared_ratio
from loaderbench.report.tables import PLAIN, against_baseline, best_per_loader, scenarios

PAIRING = "Each pair shares its recipe, workers and batch size."


def _pairs(canvas: Canvas, cells: pd.DataFrame, axis: str, baseline: object) -> list[pd.DataFrame]:
    return [canvas.in_order(best_per_loader(group)) for group in scenarios(against_baseline(cells, axis, baseline))]


def with_and_without_model(canvas: Canvas, cells: pd.DataFrame) -> None:
    def panel(axes: Axes, pairs: pd.DataFrame) -> None:
        rows = np.arange(len(pairs))
        colours = [canvas.colour(loader) for loader in pairs.loader]
        axes.hlines(rows, pairs.samples_per_s, pairs.base_samples_per_s, colours, lw=1, alpha=0.4)
        for prefix, fill in (("base_", "white"), ("", colours)):
            rate, low, high = (pairs[prefix + name].to_numpy() for name in ("samples_per_s", "ci_low", "ci_high"))
            error_bars(axes, rate, low, high, rows)
            axes.scatter(rate, rows, facecolors=fill, edgecolors=colours, linewidths=1.5, zorder=3)
        both = pairs[["samples_per_s", "base_samples_per_s"]].to_numpy()
        axes.set(
            xlabel=f"{rate_label(pairs)}, log scale",
            xlim=(both.min() / 2, both.max() * 2),
            ylim=(len(rows) - 0.5, -0.5),
        )
        axes.set_yticks(rows, pairs.label)
        log_scale(axes, "x")
        axes.grid(axis="x")
        canvas.title(axes, pairs)

    legend = [
        Line2D([], [], linestyle="", marker="o", color=GREY, markerfacecolor=fill, label=label)
        for fill, label in (("white", "loader alone"), (GREY, "with the model"))
    ]
    panels = _pairs(canvas, cells, "consumer", "none")
    canvas.draw("model", "With and without the model", panels, panel, f"{PAIRING} {INTERVALS}", legend)


def effects(canvas: Canvas, cells: pd.DataFrame) -> None:
    figures = {
        "ranks": ("ranks_gain", "Gain from several ranks", "one rank"),
        "filter": ("filter_effect", "Effect of filtering", "no filter"),
        "cache": ("cache_effect", "Effect of a cold page cache", "a warm cache"),
        "storage": ("storage_effect", "Effect of remote storage", "local disk"),
    }

    def panel(axes: Axes, content: tuple[pd.DataFrame, str]) -> None:
        pairs, against = content
        if against:
            ratios = list(
                map(shared_ratio, pairs.samples_per_s, pairs.errors, pairs.base_samples_per_s, pairs.base_errors)
            )
            canvas.bars(axes, pairs.loader, ratios, f"Speed ÷ speed with {against}", pairs.label)
            axes.axvline(1, color=GREY, lw=0.8, linestyle="--")
            axes.set_xlim(right=max(axes.get_xlim()[1], 1.05))
        else:
            times = [(1000 * seconds, np.nan, np.nan) for seconds in pairs.filter_setup_s.fillna(0)]
            canvas.bars(axes, pairs.loader, times, "Setting the filter up (ms)")
            axes.set_yticks(range(len(pairs)), pairs.label + ": " + pairs.filter_method)
        canvas.title(axes, pairs, detail=f"on {pairs.device.iloc[0]}" if against == "one rank" else "")

    for axis, (name, heading, against) in figures.items():
        kinds = (against, "") if axis == "filter" else (against,)  # a second panel for the set-up time
        panels = [(pairs, kind) for pairs in _pairs(canvas, cells, axis, PLAIN[axis]) for kind in kinds]
        size = (4.2, 0.5 + canvas.height_for(pairs for pairs, _ in panels))
        canvas.draw(name, heading, panels, panel, f"{PAIRING} {INTERVALS}", size=size, columns=2 * (axis == "filter"))
