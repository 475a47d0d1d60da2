"""Choosing the column of a table that names the samples' files."""

from typing import NamedTuple

from loaderkit.dataset.index import Unclear
from loaderkit.errors import UserError
from loaderkit.files.trees import suffix_of
from loaderkit.layouts.common.columns import is_named_for_labels, named_column, normalised
from loaderkit.layouts.common.file_finder import FileFinder, Rule
from loaderkit.layouts.tabular.parsing import Row

# The likeliest names come first.
FILE_COLUMN_NAMES = (
    *("filename", "file", "filepath", "path", "imagepath", "imgpath", "image", "img"),
    *("audiofilepath", "audiopath", "audio", "wavfilename", "wav", "videopath", "video", "videoid", "youtubeid"),
    *("imagename", "imagefile", "imageid", "imgid", "idcode", "id", "name"),
)
MOST_TRIED = 4  # columns that are tried, if no column has values that end in a sample's suffix


class Column(NamedTuple):
    place: int
    name: str
    values: list[str]  # in the first rows, without the empty ones
    has_suffixes: bool  # some values end as a sample's file does

    @property
    def unlikeliness(self) -> tuple[bool, int]:
        """A key that sorts the columns that are likeliest to name files first, and those with no name last."""
        name = normalised(self.name)
        if name in FILE_COLUMN_NAMES:
            rank = FILE_COLUMN_NAMES.index(name)
        elif name:
            rank = len(FILE_COLUMN_NAMES)
        else:
            rank = len(FILE_COLUMN_NAMES) + 1
        return not self.has_suffixes, rank


def find_file_column(
    column_names: list[str], head: list[Row], finder: FileFinder, wanted: str | None, where: str
) -> tuple[int, Rule]:
    """Returns the place of the column that names the files, and the rule that leads to them.

    `head` is the table's first rows, and `wanted` is the user's `image_column`.
    """
    if not head:
        raise UserError(f"{where} has no rows")
    columns = []
    for place, name in enumerate(column_names):
        values = [str(cells[place]) for _, cells in head if cells[place] not in ("", None)]
        has_suffixes = any(suffix_of(value) in finder.suffixes for value in values)
        columns.append(Column(place, name, values, has_suffixes))

    candidates = [columns[_place_of(wanted, column_names, where)]] if wanted else _candidates(columns, len(head))
    for column in candidates:
        rule = finder.learn_rule(column.values)
        if rule is None:
            continue
        rivals = [other for other in candidates if _competes_with(other, column) and finder.learn_rule(other.values)]
        if rivals:
            choices = [({"image_column": choice.name}, "") for choice in (column, *rivals)]
            raise Unclear(f"several columns of {where} name {finder.noun}s", choices)
        return column.place, rule

    example = ""
    if candidates and candidates[0].values:
        example = f", such as {candidates[0].values[0]!r},"
    raise UserError(
        f"the {finder.noun}s that {where} names{example} are not under {finder.tree.root}; "
        "give a folder that holds both, or set `images` or `image_column`"
    )


def _place_of(wanted: str, column_names: list[str], where: str) -> int:
    """Returns the place of the column that the user gave by its name, or by its number from 1."""
    if wanted.isdecimal() and wanted not in column_names and 0 < int(wanted) <= len(column_names):
        return int(wanted) - 1
    return column_names.index(named_column(column_names, wanted, where))


def _candidates(columns: list[Column], row_count: int) -> list[Column]:
    """Returns the columns that may name the files, the likeliest first."""
    columns = sorted(columns, key=lambda column: column.unlikeliness)
    with_suffixes = [column for column in columns if column.has_suffixes]
    if with_suffixes:  # a column of numbers must not stand in for these if their files are missing
        return with_suffixes
    # Labels may be numbers that images are also called by, but labels repeat and files don't.
    mostly_distinct = [column for column in columns if len(set(column.values)) > row_count / 2]
    return mostly_distinct[:MOST_TRIED]


def _competes_with(other: Column, chosen: Column) -> bool:
    """Returns whether `other` is as plausible as `chosen`, so that the user must be asked if both lead to files.

    Between columns whose values have file suffixes, the likelier column name decides. Between columns of bare ids it
    doesn't, as a column of row numbers may match the images' names by chance.
    """
    if not other.name or other.values == chosen.values:
        return False
    has_bare_ids = not other.has_suffixes and not is_named_for_labels(other.name)
    return has_bare_ids or other.unlikeliness == chosen.unlikeliness
