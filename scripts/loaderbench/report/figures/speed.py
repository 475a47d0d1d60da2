"""Speed: the ranking, by workers, by batch size, and against the paper's estimator."""

import textwrap
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from loaderbench.report.figures.canvas import GREY, INTERVALS, RATE, Canvas, log_scale, rate_label
from loaderbench.report.ranking import name_in, references_of
from loaderbench.report.ratios import RELATIVE
from loaderbench.report.statistics import Outcome
from loaderbench.report.tables import scenarios
from loaderbench.report.verdict import Ranking, Standing, Verdict


def ranking(canvas: Canvas, summary: pd.DataFrame, verdict: Verdict) -> None:
    def panel(axes: Axes, each: Ranking, relative: bool = False) -> None:
        shown = [one for one in each.standings if one.shown or relative]
        ticks = [_tick(one, each, relative) for one in shown]
        cells = summary.iloc[[one.index for one in shown]]
        scale = 1 if relative else cells.units_per_sample.iloc[0]
        values = [[scale * getattr(one, name) for name in (RELATIVE if relative else RATE)] for one in shown]
        label = f"Speed ÷ that of {references_of(shown)}" if relative else rate_label(cells)
        canvas.bars(axes, [one.loader for one in shown], values, textwrap.fill(label, 40), ticks)
        axes.get_yticklabels()[shown.index(each.pick)].set_fontweight("bold")
        if relative:
            axes.axvline(1, color=GREY, lw=0.8, linestyle="--")
        canvas.title(axes, cells)

    marks = "The pick is in bold. Each other is slower than the first, unless it is marked as a tie or as not known."
    note = f"Each loader at its best recipe, workers and batch size. {marks} {INTERVALS}"
    size = (4.4, canvas.height_for([one for one in each.standings if one.shown] for each in verdict.rankings))
    canvas.draw("speed", "Speed", verdict.rankings, panel, note, size=size)

    known = [
        each for each in verdict.rankings if len(each.standings) > 1 and all(one.relative > 0 for one in each.standings)
    ]
    size = (4.8, canvas.height_for(each.standings for each in known))
    canvas.draw(
        "relative",
        "Speed against the reference",
        known,
        partial(panel, relative=True),
        f"{marks} {INTERVALS}",
        size=size,
    )


def _tick(standing: Standing, ranking: Ranking, with_settings: bool) -> str:
    name = name_in(ranking, standing) if with_settings else standing.label
    return name + (f" ({standing.verdict})" if standing.verdict in (Outcome.TIE, Outcome.NOT_KNOWN) else "")


def by_axis(canvas: Canvas, summary: pd.DataFrame, axis: str, label: str) -> None:
    """As in the paper, each point takes the best over the other axis. Only an experiment is a full grid."""
    cells = summary[(summary.status == "ok") & ~summary.synthetic_loader]
    groups = [group for _, own in cells.groupby(["experiment", "recipe"], sort=False) for group in scenarios(own)]
    other = "batch_size" if axis == "workers" else "workers"

    def panel(axes: Axes, group: pd.DataFrame) -> None:
        ticks = sorted(group[axis].unique())
        best = group.sort_values("samples_per_s").drop_duplicates(["loader", axis], keep="last").sort_values(axis)
        lines = canvas.in_order(best).groupby("loader", sort=False)
        for position, (loader, line) in enumerate(lines):
            across = np.searchsorted(ticks, line[axis]) + 0.025 * (position - (len(lines) - 1) / 2)
            spread = np.array([line.samples_per_s - line.ci_low, line.ci_high - line.samples_per_s]).clip(0)
            axes.errorbar(across, line.samples_per_s, spread, lw=1.2, elinewidth=0.7, ms=5, **canvas.look(loader))
        top = 1.05 * min(best[RATE].max().max(), 1.6 * best.samples_per_s.max())
        axes.set(xlabel=label, ylabel=rate_label(group), ylim=(0, top), xlim=(-0.4, len(ticks) - 0.6))
        axes.set_xticks(range(len(ticks)), ticks)
        axes.grid(axis="y")
        values = "/".join(map(str, sorted(group[other].unique())))
        detail = f"{'best of ' if '/' in values else ''}{other.replace('_', ' ')} {values}"
        detail += f", {recipe}" if (recipe := group.recipe.iloc[0]) != "default" else ""
        canvas.title(axes, group, detail=detail)

    panels = [group for group in groups if group[axis].nunique() > 1]
    if not panels:
        return
    shown = pd.concat(panels)
    threaded = shown[shown.threads].loader.unique()
    note = f"For {', '.join(threaded)}, workers are threads and 0 runs as 1. " if len(threaded) else ""
    heading = f"Speed by {axis.replace('_', ' ')}"
    canvas.draw(f"speed_by_{axis}", heading, panels, panel, note + INTERVALS, canvas.loader_legend(shown))


def estimator(canvas: Canvas, cells: pd.DataFrame) -> None:
    def panel(axes: Axes, known: pd.DataFrame) -> None:
        for loader, own in known.groupby("loader"):
            ratio = own.paper_samples_per_s / own.samples_per_s
            axes.plot(own.samples_per_s, ratio, linestyle="", ms=5, alpha=0.85, **canvas.look(str(loader)))
        axes.axhline(1, color=GREY, lw=0.8)
        axes.set(xlabel="True speed (samples/s)", ylabel="Paper's estimate ÷ true speed")
        log_scale(axes, "x", "y")
        axes.grid()

    known = cells.dropna(subset="paper_samples_per_s")
    labels = sorted({label for labels in known.synthetic for label in labels.split(", ") if label})
    note = "One point per cell. The estimate is the mean of batch size ÷ batch interval over the same runs."
    note += f" Includes {', '.join(labels)}." if labels else ""
    heading = "The paper's estimator against the true speed"
    canvas.draw(
        "estimator", heading, [known] if len(known) else [], panel, note, canvas.loader_legend(known), (5.5, 3.8)
    )
