"""Decoding the bytes of a user's text file."""

import json

from loaderkit.errors import UserError

HOLE = "\0" * 8  # a crash or an unfinished download leaves such zeros in a file


def decode_text(data: bytes, where: str) -> str:
    """Returns the text of UTF-8, UTF-16 or UTF-32 bytes. `where` names the file in an error."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{where}, line {line}: this is not UTF-8; save it as UTF-8 (in Excel: CSV UTF-8)") from None


def decode_leniently(data: bytes) -> str:
    """Returns the text of bytes that may be cut anywhere, or may be no text. Bad bytes become a replacement mark."""
    return data.decode(json.detect_encoding(data), "replace")
