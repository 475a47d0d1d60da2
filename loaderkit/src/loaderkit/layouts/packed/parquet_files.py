"""Opening a Parquet file, of images or of text."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from loaderkit.errors import UserError
from loaderkit.files.trees import Tree

BATCH_ROWS = 32  # that are read at a time
BLOCK_BYTES = 1 << 19
LFS_POINTER_START = b"version http"


@contextmanager
def open_parquet(tree: Tree, name: str) -> Iterator[Any]:
    """Opens a `ParquetFile`. Damage that shows at any time while it is open becomes a `UserError`."""
    import pyarrow
    from pyarrow import parquet

    try:
        with tree.open(name) as file:  # it is read page by page, as one group of rows may be the whole file
            yield parquet.ParquetFile(file, buffer_size=BLOCK_BYTES, pre_buffer=False, page_checksum_verification=True)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        message = f"{tree.location(name)} is cut off, or is no Parquet file ({error})"
        if tree.head(name, 20).startswith(LFS_POINTER_START):
            message += "; it is a Git LFS pointer: run `git lfs pull`"
        raise UserError(message) from None
