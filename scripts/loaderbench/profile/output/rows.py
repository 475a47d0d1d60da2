"""A labelled row of a profile's text, and the numbers in it."""

from typing import NamedTuple

from loaderbench.profile.analysis.loaders import UNKNOWN
from loaderbench.profile.types import LoaderProfile

WIDTH = 116  # of the terminal's text
NEXT = "Next"  # the label of the row that has a command


class Row(NamedTuple):
    label: str
    text: str


def format_ms(value: float) -> str:
    if value >= 10:
        return f"{value:,.0f}"
    if value >= 1:
        return f"{value:.1f}"
    return f"{value:.2f}"


def format_count(number: int, singular: str, plural: str) -> str:
    return f"{number:,} {singular if number == 1 else plural}"


def name_of(loader: LoaderProfile) -> str:
    return "loader" if loader.role == UNKNOWN else f"{loader.role} loader"
