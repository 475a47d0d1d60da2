"""What all figures share: one colour for each loader, panels, titles and the note on hardware."""

import math
import textwrap
from collections.abc import Callable, Iterable, Sequence, Sized
from pathlib import Path
from typing import Any, TypeVar

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

from loaderbench.report.phrases import describe_scenario, name_rate_of
from loaderbench.report.statistics import Estimate
from loaderbench.runner.heartbeat import beat
from loaderbench.schema.cell import label_of
from loaderbench.schema.findings import Code
from loaderbench.schema.rows import CellRow

Panel = TypeVar("Panel")  # whatever a figure needs to draw one of its panels
Look = dict[str, Any]  # arguments for Matplotlib

# Okabe and Ito's palette, with grey in place of its faint yellow, and then colours from Paul Tol's palette. Ours
# is violet.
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
    "loaderkit": "#7B3FF2",
    "tfdata": "#8C510A",
    "ray": "#EE3377",
}
MORE_COLOURS = ("#117733", "#AA4499", "#CC6677", "#88CCEE", "#661100", "#6699CC", "#555555", "#EE7733")
MARKERS = "osD^vP*Xph<>dH8."
GREY = "#555555"
PANELS_PER_PAGE = 12
TITLE_WIDTH = 38  # characters
FOOTER_CHARACTERS_PER_INCH = 16
LEGEND_INCHES = 1.3
DPI = 160
INTERVALS = "Error bars are 95% intervals."

CAVEATS = {
    Code.NOT_AUDITED: "some not audited",
    Code.EPOCH_RESTARTS: "short epochs",
    Code.REPEATED_TEXT: "repeated text",
    Code.TOO_SHORT: "runs too short",
    Code.BUSY_MACHINE: "busy machine",
}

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
    """Draws one study's figures into a folder."""

    def __init__(self, folder: Path, cells: list[CellRow]) -> None:
        matplotlib.rcParams.update(STYLE)
        self.folder = folder
        self.hardware = sorted({cell.hardware for cell in cells if cell.hardware})
        self._loading_hardware = sorted({cell.loading_hardware for cell in cells if cell.loading_hardware})
        self._notices = []
        unfinished = sum(cell.status == "pending" or cell.has(Code.PARTIAL) for cell in cells)
        if unfinished:
            self._notices.append(f"Partial: {unfinished} of {len(cells)} cells are unfinished.")
        users_loaders = sorted({cell.loader for cell in cells} - set(COLOURS))
        self._positions = {loader: position for position, loader in enumerate([*COLOURS, *users_loaders])}

    def position(self, loader: str) -> int:
        """Return the loader's place in the order that all figures share."""
        return self._positions[loader]

    def in_order(self, cells: Iterable[CellRow]) -> list[CellRow]:
        return sorted(cells, key=lambda cell: self.position(cell.loader))

    def colour(self, loader: str) -> str:
        if loader in COLOURS:
            return COLOURS[loader]
        return MORE_COLOURS[(self.position(loader) - len(COLOURS)) % len(MORE_COLOURS)]

    def look(self, loader: str) -> Look:
        """Return the loader's colour and marker. By their markers, loaders differ in grey print too."""
        return {"color": self.colour(loader), "marker": MARKERS[self.position(loader) % len(MARKERS)]}

    def line_look(self, cell: CellRow) -> Look:
        """Return the loader's look, which is solid for a tuned recipe, and dashed and hollow for the default."""
        look = self.look(cell.loader)
        if cell.recipe == "default":
            look |= {"linestyle": "--", "markerfacecolor": "white"}
        return look

    def loader_legend(self, groups: Iterable[list[CellRow]]) -> list[Any]:
        """Return a legend's entry for each loader in these groups of cells."""
        loaders = sorted({cell.loader for group in groups for cell in group}, key=self.position)
        return [Line2D([], [], linestyle="", label=label_of(loader), **self.look(loader)) for loader in loaders]

    def title(self, axes: Axes, cells: list[CellRow], without: Iterable[str] = (), detail: str = "") -> None:
        """Title a panel with the setting that its cells share, and what a reader must know to trust their numbers."""
        lines = [describe_scenario(cells[0], without)]
        if detail:
            lines.append(detail)
        caveats = synthetic_labels(cells)
        caveats += [text for code, text in CAVEATS.items() if any(cell.has(code) for cell in cells)]
        if any(cell.in_memory for cell in cells):
            caveats.append("in memory")
        if caveats:
            lines.append(f"({', '.join(caveats)})")
        if len(self.hardware) > 1:
            lines.append(cells[0].hardware)
        axes.set_title("\n".join(textwrap.fill(line, TITLE_WIDTH) for line in lines))

    def bars(self, axes: Axes, loaders: list[str], estimates: list[Estimate], label: str, ticks: list[str]) -> None:
        """Draw a horizontal bar for each estimate, in its loader's colour."""
        values, _, highs = np.array(estimates, float).T
        rows = np.arange(len(loaders))
        axes.barh(rows, values, height=0.7, color=[self.colour(loader) for loader in loaders], tick_label=ticks)
        error_bars(axes, estimates, rows)
        right = min(np.nanmax([values, highs]), 2 * values.max())  # one wild interval must not squash every bar
        axes.set(xlabel=label, xlim=(0, 1.05 * right))
        margin = 0.6 + max(4 - len(loaders), 0) / 2  # a lone bar stays as thin as one of four
        axes.set_ylim(len(loaders) - 1 + margin, -margin)
        axes.grid(axis="x")

    def draw(
        self,
        name: str,
        heading: str,
        panels: Sequence[Panel],
        draw_panel: Callable[[Axes, Panel], None],
        *,
        note: str = INTERVALS,
        legend: Sequence[Any] = (),
        size: tuple[float, float] = (4.2, 3.2),
        columns: int | None = None,
    ) -> None:
        """Save the panels as PNG and PDF, on as many pages as they need. `size` is that of one panel, in inches."""
        for page, first in enumerate(range(0, len(panels), PANELS_PER_PAGE), start=1):
            beat()
            on_page = panels[first : first + PANELS_PER_PAGE]
            across = columns or _panels_across(len(on_page))
            down = math.ceil(len(on_page) / across)
            width = max(size[0] * across, 6)
            legend_width = LEGEND_INCHES if legend else 0
            figure = Figure((width + legend_width, size[1] * down + 0.7), layout="constrained")
            for position, panel in enumerate(on_page, start=1):
                axes = figure.add_subplot(down, across, position)
                draw_panel(axes, panel)
                _shorten_large_ticks(axes)
            figure.suptitle(heading, fontweight="bold")
            figure.supxlabel(self._footer(note, width), fontsize=7, color=GREY)
            if legend:
                figure.legend(handles=legend, loc="outside right center")
            stem = name if page == 1 else f"{name}_{page}"
            for suffix in ("png", "pdf"):
                figure.savefig(self.folder / f"{stem}.{suffix}", dpi=DPI)

    def _footer(self, note: str, inches: float) -> str:
        paragraphs = [*self._notices, note, "; ".join(self.hardware)]
        if self._loading_hardware:
            paragraphs.append(f"Loading nodes: {'; '.join(self._loading_hardware)}")
        return "\n".join(textwrap.fill(text, int(inches * FOOTER_CHARACTERS_PER_INCH)) for text in paragraphs)


def _panels_across(count: int) -> int:
    return 2 if count == 4 else min(count, 3)


def _shorten_large_ticks(axes: Axes) -> None:
    """Write ticks such as 1500000 tokens as 1.5M."""
    for axis in (axes.xaxis, axes.yaxis):
        if axis.get_scale() == "linear" and max(axis.get_view_interval()) >= 1e5:
            axis.set_major_formatter(EngFormatter(sep=""))


def most_rows(panels: Iterable[Sized]) -> int:
    return max(map(len, panels), default=0)


def height_for(panels: Iterable[Sized]) -> float:
    """Return a panel's height in inches, with room for one bar per row of the longest of these panels."""
    return max(2.7, 1.3 + 0.18 * most_rows(panels))


def synthetic_labels(cells: list[CellRow]) -> list[str]:
    """Return all that was generated or emulated for any of these cells."""
    return list(dict.fromkeys(label for cell in cells for label in cell.synthetic_labels))


def rate_label(cell: CellRow) -> str:
    """Return the label of an axis that shows `rate_in_units` or `units_per_s`."""
    return f"Speed ({name_rate_of(cell)})"


def _values_and_errors(estimates: Sequence[Estimate]) -> tuple[Any, Any]:
    values, lows, highs = np.array(estimates, float).T
    return values, np.array([values - lows, highs - values]).clip(0)


def error_bars(axes: Axes, estimates: Sequence[Estimate], rows: Any) -> None:
    """Draw the estimates' intervals as horizontal lines, at these heights."""
    values, errors = _values_and_errors(estimates)
    axes.errorbar(values, rows, xerr=errors, fmt="none", ecolor=GREY, elinewidth=0.9, capsize=2)


def plot_estimates(axes: Axes, across: Any, estimates: Sequence[Estimate], **look: Any) -> None:
    """Draw a line through the estimates, with their intervals as vertical error bars."""
    values, errors = _values_and_errors(estimates)
    axes.errorbar(across, values, yerr=errors, **look)


def mark_value(axes: Axes, value: float) -> None:
    """Draw a dashed vertical line for the bars to be compared with."""
    axes.axvline(value, color=GREY, lw=0.8, linestyle="--")


def dot_entry(label: str, hollow: bool) -> Line2D:
    """Return a legend's entry that explains hollow or filled markers."""
    return Line2D(
        [], [], linestyle="", marker="o", color=GREY, markerfacecolor="white" if hollow else GREY, label=label
    )


def log_scale(axes: Axes, *sides: str) -> None:
    """Make "x", "y" or both logarithmic, with plain numbers for ticks. Call it after drawing."""
    for side in sides:
        axes.set(**{f"{side}scale": "log"})
        axis = getattr(axes, f"{side}axis")
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5)))
        in_full = FuncFormatter(lambda value, _: f"{value:,.10g}")
        axis.set_major_formatter(in_full if high < 1e6 else EngFormatter(sep=""))  # such as 10M
        axis.set_minor_formatter(NullFormatter())
