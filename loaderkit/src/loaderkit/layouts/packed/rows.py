"""A sample as a layout reads it from a *pack*: a file of many samples, such as a tar shard or a Parquet file."""

from collections.abc import Callable, Generator
from typing import NamedTuple


class Row(NamedTuple):
    key: str  # what identifies the row in its pack
    part: str  # the column, or the tar member's suffix, that holds the sample
    data: bytes | None  # None if the row has no sample
    end: int  # how many bytes of the pack have been read
    label: str | None = None  # its class's name
    fault: str | None = None  # why the row can't be used
    may_hide_more_rows: bool = False  # the damage may have swallowed an unknown number of further rows


Rows = Generator[Row, None, None]
RowReader = Callable[[str], Rows]  # takes a pack's name
