"""Set two result folders side by side."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable
from pathlib import Path

from tabulate import tabulate

from loaderbench.errors import UserError
from loaderbench.report.phrases import format_rate, format_ratio
from loaderbench.report.regressions import CANNOT_TELL, PASSED, REGRESSION, Judgement, identify_reference, judge
from loaderbench.results.saved_csv import KEY, Key, read_saved_cells
from loaderbench.schema.cell import label_of
from loaderbench.schema.tables import SavedCell
from loaderkit.media.traits import TRAITS

RATE_NAMES = {traits.unit: traits.rate for traits in TRAITS.values()}

Study = dict[Key, SavedCell]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", type=Path, help="a study's result folder: the baseline")
    parser.add_argument("b", metavar="B", type=Path, help="the result folder to compare with it")
    explanation = "exit with 1 if a cell of B is really this much slower, and with 2 if that can't be told"
    parser.add_argument("--fail-slower", type=percentage, metavar="10%", help=explanation)
    parser.add_argument("--strict", action="store_true", help="also exit with 2 if such a loss can't be ruled out")


def percentage(text: str) -> float:
    """Parse 10% or 10 as 0.1."""
    value = float(text.strip().removesuffix("%"))
    if 0 < value < 1 and "%" not in text:
        raise ArgumentTypeError(f"write {text}% or {100 * value:g}%, whichever you mean")
    if not 0 <= value < 100:
        raise ArgumentTypeError(f"{text} is not from 0% to under 100%")
    return value / 100


def main(arguments: Namespace) -> int:
    limit = arguments.fail_slower
    if arguments.strict and limit is None:
        raise UserError("--strict needs --fail-slower, which gives the size of the loss")
    a = read_saved_cells(arguments.a)
    b = read_saved_cells(arguments.b)
    shared = [key for key in a if key in b]
    if not shared:
        raise UserError(f"{arguments.a} and {arguments.b} have no cell in common")

    judgements = {}
    for key in shared:
        reference = identify_reference(a[key], a.values())
        same_reference = reference is not None and reference == identify_reference(b[key], b.values())
        judgements[key] = judge(a[key], b[key], same_reference, limit=limit, strict=arguments.strict)
    print(_table(a, b, judgements), end="\n\n")
    _print_remarks(a, b, len(shared))
    if limit is None:
        return PASSED
    return _conclude([judgement.status for judgement in judgements.values()], limit)


def _table(a: Study, b: Study, judgements: dict[Key, Judgement]) -> str:
    """Return a row for each shared cell, named by its loader and by the axes that vary."""
    keys = list(judgements)
    columns = {}
    for index, axis in enumerate(KEY):
        values = [key[index] for key in keys]
        if axis == "loader":
            columns[axis] = [label_of(str(loader)) for loader in values]
        elif len(set(values)) > 1:
            columns[axis] = values

    units = [RATE_NAMES.get(a[key].unit, "samples/s") for key in keys]
    if len(set(units)) > 1:
        columns["in"] = units
        heading_of_a = "A"
    else:
        heading_of_a = f"A ({units[0]})"
    columns[heading_of_a] = [_speed(a[key]) for key in keys]
    columns["B"] = [_speed(b[key]) for key in keys]

    changes = [judgement.of_rates for judgement in judgements.values()]
    columns["B ÷ A"] = ["" if math.isnan(change.value) else f"{change.value:.2f}" for change in changes]
    columns["95%"] = [f"{change.low:.2f} to {change.high:.2f}" if change.low > 0 else "" for change in changes]
    columns["verdict"] = [judgement.verdict for judgement in judgements.values()]
    against_reference = [format_ratio(*judgement.of_ratios) for judgement in judgements.values()]
    if any(against_reference):
        columns["B ÷ A, against the reference"] = against_reference
    return tabulate(columns, headers="keys", disable_numparse=True)


def _speed(cell: SavedCell) -> str:
    return format_rate(cell.units_per_s) if cell.rates else cell.status


def _print_remarks(a: Study, b: Study, shared_count: int) -> None:
    hardware_of_a = _distinct(cell.hardware for cell in a.values())
    hardware_of_b = _distinct(cell.hardware for cell in b.values())
    if hardware_of_a and hardware_of_b and hardware_of_a != hardware_of_b:
        print(f"The hardware differs, so the ratios compare machines too.\n  A: {hardware_of_a}\n  B: {hardware_of_b}")
    synthetic = _distinct(cell.synthetic for cell in (a | b).values())
    if synthetic:
        print(f"These include: {synthetic}.")
    for name, study in (("A", a), ("B", b)):
        if len(study) > shared_count:
            print(f"{len(study) - shared_count} cell(s) are only in {name}.")


def _distinct(texts: Iterable[str]) -> str:
    return "; ".join(sorted(set(texts) - {""}))


def _conclude(statuses: list[int], limit: float) -> int:
    """Print how many cells have regressed, and return the exit status."""
    text = f"{statuses.count(REGRESSION)} regression(s) of more than {100 * limit:g}%"
    if CANNOT_TELL in statuses:
        text += f"; {statuses.count(CANNOT_TELL)} can't be judged"
    print(f"{text}.")
    if REGRESSION in statuses:
        return REGRESSION
    return CANNOT_TELL if CANNOT_TELL in statuses else PASSED
