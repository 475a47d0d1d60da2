"""Numbers with units, as options take them."""

import re
from argparse import ArgumentTypeError


def count(text: str) -> int:
    if (value := int(text)) < 1:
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
    found = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", text.lower())
    if not found or found[2] not in units:
        raise ArgumentTypeError(f"{text!r} is not like {example}")
    return float(found[1]) * units[found[2]]
