"""The types of options that take a number, with its unit if it has one."""

import re
from argparse import ArgumentTypeError


def count(text: str) -> int:
    value = int(text)
    if value < 1:
        raise ArgumentTypeError(f"{text} is less than 1")
    return value


def milliseconds(text: str) -> float:
    return _quantity(text, {"": 1, "ms": 1}, "36")


def seconds(text: str) -> float:
    return _quantity(text, {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}, "90s, 10m or 1h")


def megabytes(text: str) -> int:
    units = {"m": 1, "mb": 1, "mib": 2**20 / 1e6, "g": 1000, "gb": 1000, "gib": 2**30 / 1e6}
    return max(round(_quantity(text, units, "8GB or 500MB")), 1)


def _quantity(text: str, units: dict[str, float], example: str) -> float:
    """Returns the number in the text, times the factor that `units` has for its unit."""
    match = re.fullmatch(r"\s*(?P<number>\d+\.?\d*|\.\d+)\s*(?P<unit>[a-z]*)\s*", text.lower())
    if not match or match["unit"] not in units:
        raise ArgumentTypeError(f"{text!r} is not like {example}")
    return float(match["number"]) * units[match["unit"]]
