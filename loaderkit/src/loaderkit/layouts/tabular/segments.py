"""Handling tables whose rows name a time segment of a recording or a video.

Only whole files are read. So an offset into a file is an error. A start time picks among clips that have been cut
already, or else is ignored with a warning.
"""

from collections.abc import Iterable, Iterator

from loaderkit.errors import UserError
from loaderkit.files.trees import suffix_of
from loaderkit.layouts.common.columns import cell_text, normalised
from loaderkit.layouts.common.file_finder import MOST_NAMES, PROBES, FileFinder, Rule
from loaderkit.layouts.common.missing_labels import NA_WORDS
from loaderkit.layouts.tabular.parsing import Row

# Names of a column of start times. It is no error, as many tables keep one for files that have been cut already.
START_NAMES = ("timestart", "start", "starttime", "startseconds", "startsec", "begin", "begintime", "onset")


def _place_of(columns: list[str], names: tuple[str, ...]) -> int | None:
    for place, column in enumerate(columns):
        if normalised(column) in names:
            return place
    return None


def refusing_offsets(columns: list[str], rows: Iterator[Row], where: str) -> Iterator[Row]:
    """Yields the rows, and raises at one that starts at an offset within its file."""
    offset_column = _place_of(columns, ("offset",))
    has_onsets = _place_of(columns, ("onset",)) is not None  # the offset is then only where an event ends
    if offset_column is None or has_onsets:
        yield from rows
        return
    for line, cells in rows:
        at = f"{where}, line {line}"
        offset = cell_text(cells[offset_column], at).strip("0.,:")  # nothing is left of a zero, such as 0:00.0
        if offset and offset not in NA_WORDS:
            raise UserError(
                f"{at}: it has an `{columns[offset_column]}`, and parts of a file aren't read; save each part as a "
                "file, and take that column out"
            )
        yield line, cells


def naming_clips(
    columns: list[str], rows: Iterator[Row], head: list[Row], file_column: int, finder: FileFinder, rule: Rule
) -> Iterator[Row]:
    """Returns the rows with each start second added to its video's name, if the clips' files are named so.

    One video may have several clips, and this tells them apart.
    """
    start_column = _place_of(columns, START_NAMES)
    if not rule.to_clips or start_column is None:
        return rows

    def renamed(row: Row) -> Row:
        line, cells = row
        name = str(cells[file_column] or "")
        second = str(cells[start_column]).removesuffix(".0")
        if name and second.isdecimal():
            video = name[: len(name) - len(suffix_of(name))]
            name = f"{video}_{int(second):06}"
        return line, [*cells[:file_column], name, *cells[file_column + 1 :]]

    def count_files(some_rows: Iterable[Row]) -> int:
        names = [str(cells[file_column]) for _, cells in some_rows]
        return len(finder.find_all(names, rule))

    probes = head[:: max(len(head) // PROBES, 1)]
    if count_files(map(renamed, probes)) >= MOST_NAMES * count_files(probes):
        return map(renamed, rows)
    return rows


def unread_start_warnings(columns: list[str], rule: Rule) -> list[str]:
    """Returns a warning if the table has a column of start times that is ignored."""
    start_column = _place_of(columns, START_NAMES)
    if rule.to_clips or start_column is None:
        return []
    return [f"`{columns[start_column]}` is not read, so each file is taken whole"]
