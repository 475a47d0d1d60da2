"""Figures that need no timed run: what each loader supports, and what converting for it costs."""

import math

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from loaderbench.report.figures.canvas import GREY, Canvas
from loaderbench.report.phrases import format_duration
from loaderbench.report.tables import support_table

FILLS = {"ok": "#CCE8DD", "partly": "#E6F0D5", "unsupported": "#E8E8E8", "invalid": "#F7DFA8", "failed": "#F2BFA0"}


def support(canvas: Canvas, summary: pd.DataFrame) -> None:
    table = support_table(summary)
    loaders = list(canvas.in_order(table).loader.unique())
    rows = table.groupby(["dataset", "mode"], sort=False)
    ordered = sorted(rows, key=lambda item: list(table.dataset.unique()).index(item[0][0]))

    def panel(axes: Axes, _: object) -> None:
        for row, (_, group) in enumerate(ordered):
            statuses = dict(zip(group.loader, group.status, strict=True))
            for column, loader in enumerate(loaders):
                fill = FILLS.get(statuses.get(loader, ""), "white")
                axes.add_patch(Rectangle((column - 0.48, row - 0.45), 0.96, 0.9, color=fill))
                axes.text(column, row, statuses.get(loader, "–"), ha="center", va="center", fontsize=8)
        axes.set_xticks(range(len(loaders)), loaders)
        axes.set_yticks(range(len(ordered)), [f"{dataset}: {mode}" for (dataset, mode), _ in ordered])
        axes.set(xlim=(-0.5, len(loaders) - 0.5), ylim=(len(ordered) - 0.5, -0.5), frame_on=False)
        axes.tick_params(length=0, labeltop=True, labelbottom=False)

    note = "From the cells of this study; a dash is one that it doesn't have. Reasons are in support.csv."
    size = (2 + 0.9 * len(loaders), 0.5 + 0.3 * len(ordered))
    canvas.draw("support", "Which loader supports which mode", [None], panel, note, size=size)


def conversion(canvas: Canvas, conversions: pd.DataFrame) -> None:
    def panel(axes: Axes, content: tuple[pd.DataFrame, str]) -> None:
        group, column = content
        values, label = (group.seconds, "Time (s)") if column == "seconds" else (group.bytes / 1e6, "Size (MB)")
        canvas.bars(axes, group.loader, [(value, math.nan, math.nan) for value in values], label)
        if column == "bytes":
            axes.axvline(group.source_bytes.iloc[0] / 1e6, color=GREY, lw=0.8, linestyle="--")
        first = group.iloc[0]
        title = first.dataset + " (generated data)" * bool(first.generated)
        if first.shrink != "none":
            title += f"\nshrunk to {first.shrink} beforehand, in {format_duration(first.shrink_s)}"
        axes.set_title(title)

    if len(conversions):
        groups = [canvas.in_order(group) for _, group in conversions.groupby(["dataset", "shrink"], sort=False)]
        panels = [(group, column) for group in groups for column in ("seconds", "bytes")]
        note = (
            "Timed once, possibly beside other jobs. Loaders that read loose files share one plain copy. "
            "The dashed line is the size of the original files."
        )
        if others := sorted(
            set(conversions.hardware) - {label.rpartition(", ")[0] + ", no GPU" for label in canvas.hardware}
        ):
            note += f" Converted on {'; '.join(others)}."
        size = (4.2, canvas.height_for(groups) - 0.3)
        canvas.draw("conversion", "Conversion time and size", panels, panel, note, size=size, columns=2)
