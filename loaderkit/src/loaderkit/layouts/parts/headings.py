"""A table's heading that takes two rows: groups above the columns' names, or units and remarks below them."""

from collections.abc import Collection

from loaderkit.files.trees import suffix_of
from loaderkit.layouts.parts import labels
from loaderkit.layouts.parts.finding import Finder, Way
from loaderkit.layouts.parts.tabular import Row, Table


def may_go_on(table: Table, head: list[Row], suffixes: Collection[str]) -> bool:
    """Whether the first row is unlike those below it, as more of the heading would be. It asks for no file."""
    if not table.heading or len(head) < 2:
        return False
    (_, first), *others = head
    if any(suffix_of(cell) in suffixes for cell in table.columns + first) or any(map(str.isdecimal, first)):
        return False
    return not any(cell and cell == row[place] for _, row in others for place, cell in enumerate(first))


def goes_on(table: Table, head: list[Row], image: int, finder: Finder, way: Way, image_names: Collection[str]) -> bool:
    """Whether a first row that `may_go_on` is more of the heading. `image` is the column of files."""
    (_, first), *others = head
    if finder.find(first[image], way) or finder.find(table.columns[image], way):
        return False
    if not first[image]:  # a cell that spans both rows; or only a row that lacks its file
        return _are_groups(table.columns, first)
    others_have_endings = all(suffix_of(row[image]) in finder.suffixes for _, row in others[1:] or others if row[image])
    is_named = labels.plainly(first[image]) in image_names or bool(_label_places(first))
    return is_named or (others_have_endings and not any(map(str.isdecimal, first[image])))


def joined(table: Table, head: list[Row]) -> Table:
    """The table with its first row as part of the heading."""
    upper, lower = table.columns, head[0][1]
    above, below = _label_places(upper), _label_places(lower)
    pairs = list(zip(upper, lower, strict=True))
    if _are_groups(upper, lower) or (below and not above):
        columns = [name or group for group, name in pairs]
    elif not below or above == below:
        columns = [name or remark for name, remark in pairs]
    else:  # the rows disagree on where the labels are, so the user will be asked
        columns = [" ".join(pair).strip() for pair in pairs]
    rows = (row for row in table.rows if row[1] != lower)
    return table._replace(columns=columns, rows=rows)


def _are_groups(upper: list[str], lower: list[str]) -> bool:
    """A group's name is repeated over its columns, or stands only over the first."""
    above_names = [group for group, name in zip(upper, lower, strict=True) if name]
    return "" in above_names or len(set(above_names)) < len(above_names)


def _label_places(names: list[str]) -> set[int]:
    return {place for place, name in enumerate(names) if labels.plainly(name) in labels.LABEL_NAMES}
