"""What all figures share: one colour per loader, panels, titles and the note on hardware."""

import math
import textwrap
from collections.abc import Callable, Iterable, Sequence, Sized
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

from loaderbench.report.phrases import name_rate_of
from loaderbench.report.tables import describe_scenario, found
from loaderbench.runner.heartbeat import beat
from loaderbench.schema.findings import Code

# Okabe and Ito's palette, with grey for its faint yellow, then Paul Tol's.
COLOURS = {
    "pytorch": "#D55E00",
    "torchdata": "#E69F00",
    "webdataset": "#0072B2",
    "squirrel": "#56B4E9",
    "ffcv": "#009E73",
    "dali": "#222222",
    "deeplake": "#CC79A7",
    "hub": "#999999",
    "litdata": "#332288",
    "mosaic": "#999933",
    "spdl": "#882255",
    "grain": "#44AA99",
    "datasets": "#DDCC77",
}
MORE_COLOURS = ("#117733", "#AA4499", "#CC6677", "#88CCEE", "#661100", "#6699CC", "#555555", "#EE7733")
MARKERS = "osD^vP*Xph<>d"
GREY = "#555555"
RATE = ["samples_per_s", "ci_low", "ci_high"]
PANELS_PER_PAGE = 12
INTERVALS = "Error bars are 95% intervals."

CAVEATS = {Code.EPOCH_RESTARTS: "short epochs", Code.TOO_SHORT: "runs too short", Code.BUSY_MACHINE: "busy machine"}

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # text stays text in the PDF
    "text.parse_math": False,  # a $ in a user's name is a dollar
}


class Canvas:
    def __init__(self, folder: Path, summary: pd.DataFrame) -> None:
        matplotlib.rcParams.update(STYLE)
        self.folder = folder
        self.hardware = sorted(set(summary.hardware) - {""})
        unfinished = ((summary.status == "pending") | found(summary, Code.PARTIAL)).sum()
        self._partial = [f"Partial: {unfinished} of {len(summary)} cells are unfinished."] * bool(unfinished)
        known = [*COLOURS, *sorted(set(summary.loader) - set(COLOURS))]
        self._position = {loader: position for position, loader in enumerate(known)}

    def colour(self, loader: str) -> str:
        return COLOURS.get(loader) or MORE_COLOURS[(self._position[loader] - len(COLOURS)) % len(MORE_COLOURS)]

    def look(self, loader: str) -> dict[str, Any]:
        """Colour and marker, so that loaders differ in grey print too."""
        return {"color": self.colour(loader), "marker": MARKERS[self._position[loader] % len(MARKERS)]}

    def line_look(self, loader: str, recipe: str) -> dict[str, Any]:
        """Tuned is solid, and default is dashed and hollow."""
        return self.look(loader) | ({} if recipe != "default" else {"linestyle": "--", "markerfacecolor": "white"})

    def in_order(self, cells: pd.DataFrame) -> pd.DataFrame:
        return cells.sort_values("loader", key=lambda loaders: loaders.map(self._position), kind="stable")

    def loader_legend(self, cells: pd.DataFrame) -> list[Any]:
        loaders = self.in_order(cells).loader.unique()
        return [Line2D([], [], linestyle="", label=loader, **self.look(loader)) for loader in loaders]

    def title(self, axes: Axes, cells: pd.DataFrame, without: str = "", detail: str = "") -> None:
        """The setting that these cells share, and what a reader must know to trust their numbers."""
        cell = cells.iloc[0]
        lines = [describe_scenario(cell, without), *filter(None, [detail])]
        caveats = list(dict.fromkeys(label for labels in cells.synthetic for label in labels.split(", ") if label))
        caveats += [caveat for code, caveat in CAVEATS.items() if found(cells, code).any()]
        caveats += ["in memory"] if (cells.page_cache == "in memory").any() else []
        lines += [f"({', '.join(caveats)})"] if caveats else []
        lines += [cell.hardware] if len(self.hardware) > 1 else []
        axes.set_title("\n".join(textwrap.fill(line, 38) for line in lines))

    def height_for(self, panels: Iterable[Sized]) -> float:
        """Of a panel with a bar for each row of the longest of these."""
        return max(2.7, 1.3 + 0.18 * max(map(len, panels), default=0))

    def bars(
        self, axes: Axes, loaders: Iterable[str], estimates: Any, label: str, ticks: Iterable[str] | None = None
    ) -> None:
        """One horizontal bar per loader, from its (value, low, high)."""
        loaders, (values, lows, highs) = list(loaders), np.array(estimates, float).T
        colours = [self.colour(loader) for loader in loaders]
        axes.barh(range(len(loaders)), values, 0.7, color=colours, tick_label=loaders if ticks is None else list(ticks))
        error_bars(axes, values, lows, highs, np.arange(len(loaders)))
        # One wild interval must not squash every bar.
        axes.set(xlabel=label, xlim=(0, 1.05 * min(np.nanmax([values, highs]), 2 * values.max())))
        margin = 0.6 + max(4 - len(loaders), 0) / 2  # a lone bar stays as thin as one of four
        axes.set_ylim(len(loaders) - 1 + margin, -margin)
        axes.grid(axis="x")

    def draw(
        self,
        name: str,
        heading: str,
        panels: Sequence[Any],
        draw_panel: Callable[[Axes, Any], None],
        note: str = INTERVALS,
        legend: Sequence[Any] = (),
        size: tuple[float, float] = (4.2, 3.2),
        columns: int = 0,
    ) -> None:
        """Save the panels as PNG and PDF, on as many pages as they need."""
        for page, first in enumerate(range(0, len(panels), PANELS_PER_PAGE)):
            beat()
            some = panels[first : first + PANELS_PER_PAGE]
            across = columns or (2 if len(some) == 4 else min(len(some), 3))
            down, width = math.ceil(len(some) / across), max(size[0] * across, 6)
            notes = (*self._partial, note, "; ".join(self.hardware))
            footer = "\n".join(textwrap.fill(text, int(width * 16)) for text in notes)
            figure = Figure((width + 1.3 * bool(legend), size[1] * down + 0.7), layout="constrained")
            for position, panel in enumerate(some, start=1):
                draw_panel(figure.add_subplot(down, across, position), panel)
            for axis in (each for axes in figure.axes for each in (axes.xaxis, axes.yaxis)):
                if axis.get_scale() == "linear" and max(axis.get_view_interval()) >= 1e5:  # such as 1.5M tokens
                    axis.set_major_formatter(EngFormatter(sep=""))
            figure.suptitle(heading, fontweight="bold")
            figure.supxlabel(footer, fontsize=7, color=GREY)
            if legend:
                figure.legend(handles=legend, loc="outside right center")
            for suffix in ("png", "pdf"):
                figure.savefig(self.folder / f"{name}{f'_{page + 1}' if page else ''}.{suffix}", dpi=160)


def rate_label(cells: pd.DataFrame) -> str:
    return f"Speed ({name_rate_of(cells.iloc[0])})"


def in_units(cells: pd.DataFrame) -> pd.DataFrame:
    """With their rates as `rate_label` names them."""
    return cells.assign(**{name: cells[name] * cells.units_per_sample for name in RATE})


def error_bars(axes: Axes, values: Any, lows: Any, highs: Any, rows: Any) -> None:
    spread = np.array([values - lows, highs - values]).clip(0)
    axes.errorbar(values, rows, xerr=spread, fmt="none", ecolor=GREY, elinewidth=0.9, capsize=2)


def log_scale(axes: Axes, *sides: str) -> None:
    """With plain numbers for ticks. Call it after drawing."""
    for side in sides:
        axes.set(**{f"{side}scale": "log"})
        axis = getattr(axes, f"{side}axis")
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5)))
        in_full = FuncFormatter(lambda value, _: f"{value:,.10g}")
        axis.set_major_formatter(in_full if high < 1e6 else EngFormatter(sep=""))  # such as 10M
        axis.set_minor_formatter(NullFormatter())
