"""Telling whether a PNG is one that every decoder reads. Pillow forgives damage that libpng doesn't.

A PNG is a row of chunks. Each has the length of its body in four bytes, its name, its body and a checksum. A chunk
whose name starts with a capital is *critical*: a decoder must know it, and its checksum must be right.
"""

import re
import zlib

SIGNATURE_BYTES = 8
END = b"IEND"
# The chunks' names in their usual order, where a dot is any chunk that is not critical.
USUAL_ORDER = re.compile(rb"IHDR\.*(PLTE\.*)?(IDAT)+\.*IEND")


def is_regular(data: bytes) -> bool:
    """Returns whether the PNG has an end, and its critical chunks are intact, known and in order."""
    view = memoryview(data)
    names = []
    place = SIGNATURE_BYTES
    while place < len(data):
        end = place + 8 + int.from_bytes(data[place : place + 4], "big")
        name = data[place + 4 : place + 8]
        is_critical = name[:1].isupper()
        if not name.isalpha():
            return False
        if is_critical and zlib.crc32(view[place + 4 : end]).to_bytes(4, "big") != data[end : end + 4]:
            return False
        names.append(name if is_critical else b".")
        if name == END:
            break
        place = end + 4
    return USUAL_ORDER.fullmatch(b"".join(names)) is not None
