"""Set two result folders side by side."""

import csv
import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import defaultdict
from pathlib import Path

from tabulate import tabulate

from loaderbench.errors import UserError
from loaderbench.report.phrases import format_rate, format_ratio
from loaderbench.report.ratios import IN_TURNS, RATE, RELATIVE, name_reference
from loaderbench.report.statistics import Estimate, Outcome, outcome, ratio_interval
from loaderbench.schema.cell import AXES, DEFAULTS, LATER_AXES, Cell
from loaderbench.study.paths import missing_path
from loaderkit.media.traits import TRAITS

KEY = (*AXES, "bound")
SETTING = [name for name in KEY if name not in ("loader", "recipe", "workers")]
REGRESSION, CANNOT_TELL = 1, 2
UNKNOWN = Estimate(math.nan, math.nan, math.nan)
UNSURE = Outcome.NOT_KNOWN

Key = tuple[str, ...]
Row = dict[str, str]
Results = dict[Key, tuple[Row, list[float]]]  # each cell's row of the summary, and the rates of its repeats


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", type=Path, help="a study's result folder: the baseline")
    parser.add_argument("b", metavar="B", type=Path, help="the one to hold against it")
    explanation = "exit with 1 if a cell of B is really this much slower, and with 2 if that can't be told"
    parser.add_argument("--fail-slower", type=percentage, metavar="10%", help=explanation)
    parser.add_argument("--strict", action="store_true", help="also exit with 2 if such a loss can't be ruled out")


def percentage(text: str) -> float:
    value = float(text.strip().removesuffix("%"))
    if 0 < value < 1 and "%" not in text:
        raise ArgumentTypeError(f"write {text}% or {100 * value:g}%, whichever you mean")
    if not 0 <= value < 100:
        raise ArgumentTypeError(f"{text} is not from 0% to under 100%")
    return value / 100


def main(arguments: Namespace) -> int:
    if arguments.strict and arguments.fail_slower is None:
        raise UserError("--strict needs --fail-slower, which gives the size of the loss")
    before, after, limit = _read(arguments.a), _read(arguments.b), arguments.fail_slower
    if not (shared := [key for key in before if key in after]):
        raise UserError(f"{arguments.a} and {arguments.b} have no cell in common")
    shown = [at for at, axis in enumerate(KEY) if axis == "loader" or len({key[at] for key in shared}) > 1]
    judged = [_judge(before[key], after[key], _has_reference(key, before, after), arguments) for key in shared]
    units = {key: _unit(before[key][0]) for key in shared}
    mixed = len(set(units.values())) > 1
    names = ([*(key[at] for at in shown), *[units[key]] * mixed] for key in shared)
    rows = [[*own, *texts] for own, (texts, _) in zip(names, judged, strict=True)]
    headers = [*(KEY[at] for at in shown), *(["in", "A"] if mixed else [f"A ({units[shared[0]]})"])]
    headers += ["B", "B ÷ A", "95%", "verdict"]
    headers += ["B ÷ A, against the reference"] * any(row[-1] for row in rows)
    print(tabulate([row[: len(headers)] for row in rows], headers, disable_numparse=True), end="\n\n")

    hardware = [_values(results, "hardware") for results in (before, after)]
    if all(hardware) and hardware[0] != hardware[1]:
        print(f"The hardware differs, so the ratios compare machines too.\n  A: {hardware[0]}\n  B: {hardware[1]}")
    if synthetic := _values(before | after, "synthetic"):
        print(f"These include: {synthetic}.")
    for name, results in (("A", before), ("B", after)):
        if alone := len(results) - len(shared):
            print(f"{alone} cell(s) are only in {name}.")
    if limit is None:
        return 0
    statuses = [status for _, status in judged]
    unclear = f"; {statuses.count(CANNOT_TELL)} can't be judged" if CANNOT_TELL in statuses else ""
    print(f"{statuses.count(REGRESSION)} regression(s) of more than {100 * limit:g}%{unclear}.")
    return min(filter(None, statuses), default=0)


def _judge(
    before: tuple[Row, list[float]], after: tuple[Row, list[float]], by_reference: bool, arguments: Namespace
) -> tuple[list[str], int]:
    """The table's columns, and the exit status that this cell asks for."""
    (a, a_rates), (b, b_rates), limit = before, after, arguments.fail_slower
    speeds = [format_rate(_in_units(row)) if rates else row["status"] for row, rates in (before, after)]
    if b["status"] == "pending" or b.get("outdated"):
        return [*speeds, "", "", f"B was {b.get('outdated') or 'not measured'}", ""], CANNOT_TELL
    if not (a_rates and b_rates):
        return [*speeds, "", "", f"BROKEN: {b['reason']}" if a_rates else "", ""], REGRESSION * bool(a_rates)
    in_turns = IN_TURNS in (a.get("timing"), b.get("timing"))
    of_rates = _between(a, b, RATE) if in_turns else ratio_interval(b_rates, a_rates)
    of_ratios = _between(a, b, RELATIVE) if by_reference else UNKNOWN
    known = [each for each in (of_ratios, of_rates) if each.low > 0]
    # The ratios are the sharper, and the rates show a loss that the reference shares.
    verdict, status = str(next((found for found in map(outcome, known) if found != UNSURE), UNSURE)), 0
    if len(known) == 2 and verdict != (shared := outcome(of_rates)) in (Outcome.SLOWER, Outcome.FASTER):
        verdict = f"{shared}, as is its reference" if verdict == Outcome.TIE else f"{verdict} against its reference"
    past_limit = [each for each in known if limit is not None and each.value < 1 - limit]
    if a["hardware"] != b["hardware"]:
        verdict, status = f"{verdict}, on other hardware", CANNOT_TELL
    elif _is_other_data(a, b):
        verdict, status = f"{verdict}, on other data", CANNOT_TELL
    elif not known:
        verdict, status = "one repeat", CANNOT_TELL
    elif any(each.high < 1 for each in past_limit):
        verdict, status = "REGRESSION" + ", which its reference shares" * (of_ratios.high >= 1), REGRESSION
    elif arguments.strict and not (of_rates.low >= 1 - limit and known[0].low >= 1 - limit):
        verdict, status = f"{verdict}; such a loss is not ruled out", CANNOT_TELL
    elif past_limit:
        verdict = f"{verdict}; more repeats would tell"
    interval = f"{of_rates.low:.2f} to {of_rates.high:.2f}" * (of_rates.low > 0)
    return [*speeds, f"{of_rates.value:.2f}", interval, verdict, format_ratio(*of_ratios)], status


def _unit(row: Row) -> str:
    """Format 1 has no such column."""
    return next((traits.rate for traits in TRAITS.values() if traits.unit == row.get("unit")), TRAITS["image"].rate)


def _in_units(row: Row) -> float:
    return _number(row, "units_per_s" if row.get("units_per_s") else "samples_per_s")


def _is_other_data(a: Row, b: Row) -> bool:
    """As many documents are other work if they have more tokens."""
    lengths = (_in_units(row) / _number(row, "samples_per_s") for row in (a, b))
    differ = any(a.get(name) and b.get(name) and a[name] != b[name] for name in ("expected", "image_size"))
    return differ or not math.isclose(*lengths, rel_tol=0.01)


def _has_reference(key: Key, before: Results, after: Results) -> bool:
    """Whether both held it against one and the same. A reference that has changed would pass for a change in it."""

    def reference_in(results: Results) -> object:
        row = results[key][0]
        for other, _ in results.values():
            cell = Cell(other["dataset"], other["loader"], other["recipe"], workers=other["workers"])  # type: ignore[arg-type]
            named = name_reference(cell, row["workers"]) == row.get("reference")  # type: ignore[arg-type]
            if named and other is not row and all(other[axis] == row[axis] for axis in SETTING):
                return row["reference"], other.get("versions"), other.get("loader_digest")
        return None

    return bool(reference := reference_in(before)) and reference == reference_in(after)


def _estimate(row: Row, columns: tuple[str, ...]) -> Estimate:
    return Estimate(*(_number(row, name) for name in columns))


def _number(row: Row, column: str) -> float:
    try:
        return float(row.get(column) or "nan")
    except ValueError as error:
        raise UserError(f"summary.csv, {row['loader']}: {error}") from None


def _between(a: Row, b: Row, columns: tuple[str, ...]) -> Estimate:
    """B ÷ A, from their two intervals."""
    first, second = _estimate(a, columns), _estimate(b, columns)
    value = second.value / first.value
    spread = math.exp(math.hypot(*(math.log(each.high / each.value) for each in (first, second))))
    return Estimate(value, value / spread, value * spread)


def _values(results: Results, column: str) -> str:
    return "; ".join(sorted({row[column] for row, _ in results.values()} - {""}))


def _read(folder: Path) -> Results:
    cells = {tuple(row[axis] for axis in KEY): row for row in _table(folder / "summary.csv")}
    rates: dict[Key, dict[str, float]] = defaultdict(dict)  # by repeat, as experiments share runs
    for run in _table(folder / "runs.csv"):
        cell = cells.get(key := tuple(run[axis] for axis in KEY))
        if cell and cell["status"] == run["status"] == "ok" and cell["hardware"] == run["hardware"]:
            try:
                rates[key][run["repeat"]] = float(run["samples_per_s"])
            except ValueError:
                raise UserError(f"{folder / 'runs.csv'}: {run['samples_per_s']!r} is not a speed") from None
    return {key: (row, list(rates[key].values())) for key, row in cells.items()}


def _table(path: Path) -> list[Row]:
    if not path.is_file():
        raise UserError(f"{missing_path('file', path)} (give a study's folder, such as results/quick)")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file, restval="")
            needed = {*KEY, "status", "reason", "hardware", "synthetic", "samples_per_s"}
            for column in needed - {*(reader.fieldnames or ()), *LATER_AXES}:
                raise UserError(f"{path} has no column {column!r}; give it as loaderbench wrote it")
            before = {axis: str(DEFAULTS[axis]) for axis in LATER_AXES}  # what a release without that column meant
            return [before | row for row in reader if row["loader"]]
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8; give it as loaderbench wrote it") from None
