"""Reading a compressed file so that truncation or damage is always an error, and never looks like the file's end."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

DAMAGE_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)  # what the readers raise on a damaged file


def decompressed(file: BinaryIO, suffix: str) -> Any:
    """Returns the content of a compressed file that has this suffix, as a buffered binary file."""
    if suffix in (".zst", ".zstd"):
        import pyarrow

        return io.BufferedReader(pyarrow.CompressedInputStream(file, "zstd"))
    if suffix == ".gz":
        return gzip.open(file)
    new_decompressor = bz2.BZ2Decompressor if suffix == ".bz2" else lzma.LZMADecompressor
    return io.BufferedReader(ConcatenatedStreams(file, new_decompressor))


class ConcatenatedStreams(io.RawIOBase):
    """Reads all the bzip2 or xz streams of one file, as parallel compressors write many.

    `bz2.open` and `lzma.open` take damage near the start of a later stream for the end of the file.
    """

    def __init__(self, file: BinaryIO, new_decompressor: Callable[[], Any]) -> None:
        self.file = file
        self.new_decompressor = new_decompressor
        self.decompressor = new_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = b""
        while not content:
            block = b""
            if self.decompressor.eof:
                block = self._start_of_next_stream()
                if not block:
                    return 0
                self.decompressor = self.new_decompressor()
            elif self.decompressor.needs_input:
                block = self.file.read(io.DEFAULT_BUFFER_SIZE)
                if not block:
                    raise EOFError("it ends before its last stream does")
            content = self.decompressor.decompress(block, len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def _start_of_next_stream(self) -> bytes:
        """Returns the next stream's first bytes, or none at the end of the file. Zeros may pad a stream."""
        start = self.decompressor.unused_data.lstrip(b"\0")
        while not start:
            block = self.file.read(io.DEFAULT_BUFFER_SIZE)
            if not block:
                break
            start = block.lstrip(b"\0")
        return start
