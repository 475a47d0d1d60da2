"""A sample as a layout reads it from a pack."""

from collections.abc import Callable, Generator
from typing import NamedTuple


class Row(NamedTuple):
    key: str  # what identifies the row in its pack
    part: str  # the column or the member that has the sample
    data: bytes | None  # None if the row has no sample
    label: str  # empty if it has none
    end: int  # how many bytes of the pack have been read
    fault: str = ""  # why it can't be used
    hides_more: bool = False  # the fault may stand for any number of rows


Rows = Generator[Row, None, None]
RowReader = Callable[[str], Rows]  # takes a pack's name
