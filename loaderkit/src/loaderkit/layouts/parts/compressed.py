"""Reading a compressed file so that a cut or damage is always an error, and never a clean end."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError)  # what the readers raise


def decompressed(file: BinaryIO, suffix: str) -> Any:
    """The content of a file that has this ending, as a buffered binary file."""
    if suffix in (".zst", ".zstd"):
        import pyarrow

        return io.BufferedReader(pyarrow.CompressedInputStream(file, "zstd"))
    if suffix == ".gz":
        return gzip.open(file)
    return io.BufferedReader(Streams(file, bz2.BZ2Decompressor if suffix == ".bz2" else lzma.LZMADecompressor))


class Streams(io.RawIOBase):
    """The bzip2 or xz streams of one file, as parallel compressors write many.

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
                if not (block := self._start_of_next_stream()):
                    return 0
                self.decompressor = self.new_decompressor()
            elif self.decompressor.needs_input and not (block := self.file.read(io.DEFAULT_BUFFER_SIZE)):
                raise EOFError("it ends before its last stream does")
            content = self.decompressor.decompress(block, len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def _start_of_next_stream(self) -> bytes:
        """Empty at the end of the file. Zeros may pad a stream."""
        start = self.decompressor.unused_data.lstrip(b"\0")
        while not start and (block := self.file.read(io.DEFAULT_BUFFER_SIZE)):
            start = block.lstrip(b"\0")
        return start
