"""Why a loader is as fast as it is: its recipe, the machine's ceilings, and the accelerator that it can feed."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from loaderbench.report.ceilings import IN_SERIES, SHARE
from loaderbench.report.figures.canvas import GREY, INTERVALS, RATE, Canvas, error_bars, in_units, log_scale, rate_label
from loaderbench.report.phrases import format_rate, format_tuning
from loaderbench.report.tables import against_baseline, best_per_loader, scenarios
from loaderbench.schema.cell import WORKLOAD
from loaderbench.timing.pace import FED

FEWEST_STEP_TIMES = 3


def recipes(canvas: Canvas, cells: pd.DataFrame) -> None:
    def panel(axes: Axes, pairs: pd.DataFrame) -> None:
        rows, colours = np.arange(len(pairs)), [canvas.colour(loader) for loader in pairs.loader]
        for prefix, offset, alpha in (("base_", -0.2, 0.35), ("", 0.2, 1)):
            rate, low, high = (pairs[prefix + name].to_numpy() for name in RATE)
            axes.barh(rows + offset, rate, 0.38, color=colours, alpha=alpha)
            error_bars(axes, rate, low, high, rows + offset)
        gains = pairs.samples_per_s / pairs.base_samples_per_s
        axes.set_yticks(rows, [f"{loader}, {gain:.1f}×" for loader, gain in zip(pairs.loader, gains, strict=True)])
        right = 1.3 * pairs[["samples_per_s", "base_samples_per_s"]].max().max()
        axes.set(xlabel=rate_label(pairs), xlim=(0, right), ylim=(len(rows) - 0.4, -0.6))
        axes.grid(axis="x")
        canvas.title(axes, pairs)

    panels = [
        best_per_loader(group)
        for group in scenarios(against_baseline(cells[cells.recipe != "nvjpeg"], "recipe", "default"))
    ]
    legend = [Patch(color=GREY, alpha=alpha, label=label) for label, alpha in (("default", 0.35), ("tuned", 1))]
    note = f"Each pair shares its workers and batch size. {INTERVALS}"
    size = (4.6, 1.5 + 0.28 * max(map(len, panels), default=0))
    canvas.draw("recipes", "Default against tuned", panels, panel, note, legend, size)


def stages(canvas: Canvas, cells: pd.DataFrame, ceilings: pd.DataFrame) -> None:
    def panel(axes: Axes, content: tuple[pd.DataFrame, bool]) -> None:
        group, of_stages = content
        if of_stages:
            keys = [*WORKLOAD, "hardware"]
            own = ceilings[(ceilings[keys] == group[keys].iloc[0]).all(axis=1)]
            own, rows = in_units(own.assign(units_per_sample=group.units_per_sample.iloc[0])), np.arange(len(own))
            axes.barh(
                rows, own.samples_per_s, 0.6, color=[GREY if stage == IN_SERIES else "#bbbbbb" for stage in own.stage]
            )
            error_bars(axes, own.samples_per_s, own.ci_low, own.ci_high, rows)
            labels = [f"{row.stage}: {format_rate(row.samples_per_s)}" for row in own.itertuples()]
            axes.set_yticks(rows, labels)
            axes.set(xlim=(own.samples_per_s.min() / 4, own.samples_per_s.max() * 2), ylim=(len(own) - 0.4, -0.6))
            axes.set_xlabel(f"{rate_label(group)} on {own.cores.iloc[0]} cores, log scale")
            log_scale(axes, "x")
            axes.grid(axis="x")
            canvas.title(axes, group, detail="each stage, and all in series")
            return
        shares = 100 * group[list(SHARE)].to_numpy()
        canvas.bars(axes, group.loader, shares, "Share of the ceiling (%)", group.label + ": " + group.bottleneck)
        axes.axvline(100, color=GREY, lw=0.8, linestyle="--")
        axes.set_xlim(right=max(axes.get_xlim()[1], 105))
        usual, *others = group.ceiling_stage.value_counts().index  # a loader with its own operators may have another
        apart = (f"; for {', '.join(group.label[group.ceiling_stage == stage])} it is {stage}" for stage in others)
        canvas.title(axes, group, detail=f"the ceiling is {usual}{''.join(apart)}")

    known = cells.dropna(subset="share_of_ceiling")
    alone = known[known.consumer == "none"]
    widest = [
        max(scenarios(own), key=len) for _, own in (alone if len(alone) else known).groupby(list(WORKLOAD), sort=False)
    ]
    panels = [(best_per_loader(group), of_stages) for group in widest for of_stages in (True, False)]
    note = f"Beside each loader is its bottleneck. {INTERVALS}"
    size = (4.6, canvas.height_for(group for group, _ in panels))
    canvas.draw("ceilings", "Where the time goes", panels, panel, note, size=size, columns=2)


def shortest_step_fed(line: pd.DataFrame) -> float:
    """In ms. 0 if every step tried is fed, and infinite if the longest isn't."""
    starved = line[line.stall_fraction > 1 - FED].sort_values("step_ms")
    if not len(starved):
        return 0
    last = starved.iloc[-1]
    if last.step_ms == line.step_ms.max():
        return math.inf
    fed = line[line.step_ms > last.step_ms].sort_values("step_ms").iloc[0]
    # The step must cover the loader's time per batch, and also dwarf the wait that no step is long enough to hide.
    batch_ms = last.step_ms / max(1 - last.stall_fraction, 1e-9)
    lasting_wait_ms = fed.step_ms * fed.stall_fraction / (1 - fed.stall_fraction)
    return min(max(FED * batch_ms, lasting_wait_ms * FED / (1 - FED)), fed.step_ms)


def utilisation(canvas: Canvas, cells: pd.DataFrame) -> None:
    def panel(axes: Axes, group: pd.DataFrame) -> None:
        lines = sorted((line for _, line in group.groupby("label")), key=shortest_step_fed)
        for line in (line.sort_values("step_ms") for line in lines):
            first, limit = line.iloc[0], shortest_step_fed(line)
            said = "never fed" if limit == math.inf else f"fed from about {limit:.0f} ms" if limit else "always fed"
            look = canvas.line_look(first.loader, first.recipe)
            busy = 100 * (1 - line.stall_fraction)
            spread = [busy - 100 * (1 - line.stalls.map(max)), 100 * (1 - line.stalls.map(min)) - busy]
            label = f"{first.label}: {said}"
            axes.errorbar(line.step_ms, busy, np.clip(spread, 0, None), label=label, lw=1.2, elinewidth=0.7, **look)
            if 0 < limit < math.inf:
                axes.vlines(limit, 0, 100 * FED, look["color"], linestyles=":", lw=0.8)
        axes.axhline(100 * FED, color=GREY, lw=0.8)
        axes.set(xlabel="Step time (ms), log scale", ylabel="Accelerator busy (%)", ylim=(0, 103))
        log_scale(axes, "x")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8)
        first = group.iloc[0]
        canvas.title(axes, group, without="consumer", detail=format_tuning(first.workers, first.batch_size))

    emulated = cells.dropna(subset="step_ms")
    groups = [each for group in scenarios(emulated, "consumer") for _, each in group.groupby(["batch_size", "workers"])]
    panels = [group for group in groups if group.step_ms.nunique() >= FEWEST_STEP_TIMES]
    note = f"Fed means at least {FED:.0%} busy. Where that begins is estimated between steps. Bars span the repeats."
    canvas.draw("utilisation", "Which accelerator each loader can feed", panels, panel, note, size=(8, 3.6), columns=1)
