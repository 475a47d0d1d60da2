"""Checks of the harness itself, for a study with synthetic loaders."""

import random
from collections.abc import Iterator
from itertools import combinations

import pandas as pd

from loaderbench.report.phrases import format_ratio
from loaderbench.report.ratios import APART, IN_TURNS
from loaderbench.report.statistics import Outcome, cell_ratio, mean_interval, outcome, ratio_interval
from loaderbench.report.tables import SCENARIO, TUNING, ok_cells

COLUMNS = ["check", "case", "measured", "target", "met"]
SIMULATED_CELLS = 10_000

Check = tuple[str, str, str, str, bool]


def calibration_table(summary: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    cells = ok_cells(summary)
    synthetic, real = cells[cells.synthetic_loader], cells[~cells.synthetic_loader]
    checks = [*_known_rates(synthetic), *_sampling(runs), *_short_and_long(real), *_twins(real), _coverage()]
    return pd.DataFrame(checks, columns=COLUMNS)


def _known_rates(cells: pd.DataFrame) -> Iterator[Check]:
    for cell in cells.itertuples():
        if truth := cell.options.get("samples_per_s"):
            error = max(abs(rate / truth - 1) for rate in cell.rates)
            yield (
                "error against the true rate, in the worst repeat",
                cell.loader,
                f"{error:.2%}",
                "2%",
                error <= 0.02,
            )
            if cell.options.get("spin") or not cell.is_reference:
                fair = IN_TURNS if cell.options.get("spin") else APART
                yield "timed in turns only where that is fair", cell.loader, cell.timing, fair, cell.timing == fair
        else:
            cost = 1e6 * cell.batch_size / cell.samples_per_s
            yield "the harness's cost per batch", cell.loader, f"{cost:.1f} µs", "20 µs", cost < 20


def _sampling(runs: pd.DataFrame) -> Iterator[Check]:
    if len(shares := runs.sampling_core_share.dropna()):
        case = f"the worst of {len(shares)} runs"
        yield "resource sampling, of one core's time", case, f"{shares.max():.2%}", "1%", shares.max() < 0.01


def _short_and_long(cells: pd.DataFrame) -> Iterator[Check]:
    keys = [key for key in (*SCENARIO, *TUNING, "loader") if key != "bound"]
    short, long = (cells[cells.bound_unit == unit] for unit in ("seconds", "epochs"))
    for pair in short.merge(long, on=keys, suffixes=("", "_long")).itertuples():
        ratio = ratio_interval(pair.rates, pair.rates_long)  # the runs' own, as they were made next to each other
        yield "short window ÷ long run", pair.loader, format_ratio(*ratio), "0.9 to 1.1", abs(ratio.value - 1) <= 0.1


def _twins(cells: pd.DataFrame) -> Iterator[Check]:
    for _, group in cells.groupby([*SCENARIO, *TUNING, "library", "versions", cells.options.map(str)]):
        for first, second in combinations(group.to_dict("records"), 2):
            case, ratio = f"{first['loader']} ÷ {second['loader']}", cell_ratio(first, second)
            alike = outcome(ratio) in (Outcome.TIE, Outcome.NOT_KNOWN)
            yield "one loader entered twice", case, format_ratio(*ratio), "not called different", alike


def _coverage() -> Check:
    """With normal noise, although the intervals assume log-normal."""
    generator = random.Random(0)
    intervals = (mean_interval([generator.gauss(1, 0.08) for _ in range(3)]) for _ in range(SIMULATED_CELLS))
    covered = sum(low <= 1 <= high for _, low, high in intervals) / SIMULATED_CELLS
    case = f"{SIMULATED_CELLS:,} simulated cells of 3 repeats"
    return "intervals that cover the truth", case, f"{covered:.1%}", "94 to 96%", abs(covered - 0.95) <= 0.01
