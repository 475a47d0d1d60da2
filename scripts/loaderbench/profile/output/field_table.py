"""The table of the batches' fields, and the labels' histograms. Each has training beside validation."""

import textwrap
from collections import Counter, defaultdict
from typing import NamedTuple

from tabulate import tabulate

from loaderbench.profile.output.rows import WIDTH
from loaderbench.profile.types import FieldSummary, LoaderProfile, Profile

HEADINGS = ["Field", "Loader", "Shape", "Type", "Min", "Max", "Mean", "Std", "Padding", "Not finite"]
TEXT_COLUMNS = 4
MOST_LABELS_IN_THE_TERMINAL = 12
MOST_LABELS_ON_THE_PAGE = 100


class Histogram(NamedTuple):
    field: str
    labels: list[str]  # the commonest ones, in their own order
    label_count: int
    shares: dict[str, list[float]]  # of each of `labels`, by loader
    counts: dict[str, int]  # how many labels were seen, by loader


def table_rows(profile: Profile) -> list[list[str]]:
    rows = []
    for name, by_loader in _fields_by_name(profile).items():
        for position, (loader, field) in enumerate(by_loader.items()):
            shape = "×".join("*" if length is None else str(length) for length in field.shape)
            figures = [_number(value) for value in (field.min, field.max, field.mean, field.std)]
            padding = "" if field.padding_share is None else f"{field.padding_share:.0%}"
            first = "" if position else name
            rows.append([first, loader, shape, field.dtype, *figures, padding, f"{field.not_finite:,}"])
    return rows


def coverage(profile: Profile) -> str:
    """Says how many of each loader's batches the figures rest on."""
    loaders = [loader for loader in profile.loaders if loader.fields]
    counts = []
    for loader in loaders:
        field = loader.fields[0]
        counts.append(f"{field.batches:,} and {field.scanned_batches:,} for {_short_name(loader, loaders)}")
    return f"Batches that the figures are from, and that were searched for labels and NaN: {'; '.join(counts)}."


def histograms(profile: Profile, most_labels: int = MOST_LABELS_ON_THE_PAGE) -> list[Histogram]:
    found = []
    for name, by_loader in _fields_by_name(profile).items():
        counters = {loader: Counter(field.histogram) for loader, field in by_loader.items() if field.histogram}
        if not counters:
            continue
        together = sum(counters.values(), Counter())
        labels = sorted((label for label, _ in together.most_common(most_labels)), key=float)
        counts = {loader: counter.total() for loader, counter in counters.items()}
        shares = {loader: [counters[loader][label] / counts[loader] for label in labels] for loader in counters}
        found.append(Histogram(name, labels, len(together), shares, counts))
    return found


def histogram_title(histogram: Histogram) -> str:
    title = f"Labels in {histogram.field}"
    if histogram.label_count > len(histogram.labels):
        title += f", the commonest {len(histogram.labels)} of {histogram.label_count}"
    return title


def paragraphs(profile: Profile) -> list[str]:
    """Returns the tables for the terminal."""
    rows = table_rows(profile)
    if not rows:
        return []
    footnote = textwrap.fill(coverage(profile), WIDTH, initial_indent="  ", subsequent_indent="  ")
    texts = [_table("What the batches hold", HEADINGS, rows, TEXT_COLUMNS) + "\n" + footnote]
    for histogram in histograms(profile, MOST_LABELS_IN_THE_TERMINAL):
        rows = []
        for loader, shares in histogram.shares.items():
            rows.append([loader, f"{histogram.counts[loader]:,}", *map(format_share, shares)])
        texts.append(_table(histogram_title(histogram), ["Loader", "Seen", *histogram.labels], rows, text_columns=1))
    return texts


def format_share(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def _table(title: str, headings: list[str], rows: list[list[str]], text_columns: int) -> str:
    alignment = ["left"] * text_columns + ["right"] * (len(headings) - text_columns)
    table = tabulate(rows, headings, "plain", disable_numparse=True, colalign=alignment)
    return "\n".join([title, *(f"  {line}" for line in table.splitlines())])


def _fields_by_name(profile: Profile) -> dict[str, dict[str, FieldSummary]]:
    """Returns each field's summaries, by a short name of their loader."""
    loaders = [loader for loader in profile.loaders if loader.fields]
    fields: dict[str, dict[str, FieldSummary]] = defaultdict(dict)
    for loader in loaders:
        for field in loader.fields:
            fields[field.name][_short_name(loader, loaders)] = field
    return fields


def _short_name(loader: LoaderProfile, loaders: list[LoaderProfile]) -> str:
    """Returns the loader's role, with as much more as tells it from the others."""
    of_its_role = [other for other in loaders if other.role == loader.role]
    if len(of_its_role) == 1:
        return loader.role
    if sum(other.line == loader.line for other in of_its_role) == 1:
        return f"{loader.role} at {loader.line}"
    number = next(number for number, other in enumerate(of_its_role, start=1) if other is loader)
    return f"{loader.role} {number}, {loader.dataset}"


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"
