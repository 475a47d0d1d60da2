"""Rows that name a stretch of a recording or a video. Only whole files are read."""

from collections.abc import Iterator

from loaderkit.dataset.manifest import UserError
from loaderkit.files.trees import suffix_of
from loaderkit.layouts.parts import labels, no_label
from loaderkit.layouts.parts.finding import MOSTLY, PROBES, Finder, Way
from loaderkit.layouts.parts.tabular import Row

# Many tables keep these for files that have been cut already, so they get only a warning.
START_NAMES = ("timestart", "start", "starttime", "startseconds", "startsec", "begin", "begintime", "onset")


def _place_of(columns: list[str], names: tuple[str, ...]) -> int | None:
    return next((place for place, name in enumerate(columns) if labels.plainly(name) in names), None)


def without_offsets(columns: list[str], rows: Iterator[Row], where: str) -> Iterator[Row]:
    """Beside an onset, the offset is only where an event ends."""
    if (offset := _place_of(columns, ("offset",))) is None or _place_of(columns, ("onset",)) is not None:
        yield from rows
        return
    for line, cells in rows:
        at = f"{where}, line {line}"
        if labels.as_text(cells[offset], at).strip("0.,:") not in ("", *no_label.WORDS):
            raise UserError(
                f"{at}: it has an `{columns[offset]}`, and parts of a file aren't read; save each part as a file, "
                "and take that column out"
            )
        yield line, cells


def named_for_their_seconds(
    columns: list[str], rows: Iterator[Row], head: list[Row], file: int, finder: Finder, way: Way
) -> Iterator[Row]:
    """One video may have several clips, so each row gets the name of its own, if the table's starts are theirs."""
    if not way.cut or (start := _place_of(columns, START_NAMES)) is None:
        return rows

    def renamed(row: Row) -> Row:
        line, cells = row
        name, second = str(cells[file] or ""), str(cells[start]).removesuffix(".0")
        if name and second.isdecimal():
            name = f"{name[: len(name) - len(suffix_of(name))]}_{int(second):06}"
        return line, [*cells[:file], name, *cells[file + 1 :]]

    probes = head[:: max(len(head) // PROBES, 1)]
    before, after = (
        len(finder.all_found([str(cells[file]) for _, cells in some], way)) for some in (probes, map(renamed, probes))
    )
    return map(renamed, rows) if after >= MOSTLY * before else rows


def doubts(columns: list[str], way: Way) -> list[str]:
    start = None if way.cut else _place_of(columns, START_NAMES)
    return [] if start is None else [f"`{columns[start]}` is not read, so each file is taken whole"]
