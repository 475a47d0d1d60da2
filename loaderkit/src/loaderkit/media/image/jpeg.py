"""Telling whether a JPEG is one that every decoder reads alike. Pillow forgives much that others don't.

A JPEG is a row of segments. Each has 0xFF, a marker byte, its length in two bytes, and its body. A scan's segment is
followed by compressed data, in which only restart markers may appear.
"""

import re

BASELINE = 0xC0
EXTENDED = 0xC1
PROGRESSIVE = 0xC2
FRAMES = (BASELINE, EXTENDED, PROGRESSIVE)  # those that have Huffman codes
HUFFMAN_TABLES = 0xC4
FIRST_RESTART = 0xD0  # of eight, which come in turn
END = 0xD9
SCAN = 0xDA
ADOBE = 0xEE
HARMLESS = {0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)}  # quantisation, restart interval, comments and metadata
# The sampling factors of the three colours, in hexadecimal: 4:4:4, 4:2:2, 4:2:0, 4:4:0 and 4:1:1, and then FFmpeg's way
# to write the first two.
USUAL_SAMPLING = ("111111", "211111", "221111", "121111", "411111", "121212", "221212")
AC_TABLE = 0x10  # is set in the id of a table for AC coefficients
SHORTEST_SCAN_HEADER = 6  # bytes
MARKER = re.compile(rb"\xff[^\x00]")


def is_regular(data: bytes) -> bool:
    """Returns whether the JPEG has one usual frame, the tables that its scans need, an end, and nothing stray."""
    place = 2  # past the marker that starts the file
    frame: int | None = None
    tables: set[int] = set()
    has_scan = False
    while data[place : place + 1] == b"\xff" and place + 2 <= len(data):
        marker = data[place + 1]
        if marker == END:
            return has_scan
        end = place + 2 + int.from_bytes(data[place + 2 : place + 4], "big")
        body = data[place + 4 : end]
        place = end
        if marker in FRAMES:
            if frame or not _is_usual_frame(body):
                return False
            frame = marker
        elif marker == HUFFMAN_TABLES:
            tables |= _tables_in(body)
        elif marker == SCAN:
            if not frame or len(body) < SHORTEST_SCAN_HEADER:
                return False
            if not _tables_needed(body, is_progressive=frame == PROGRESSIVE) <= tables:
                return False
            place = _end_of_scan(data, place)
            has_scan = True
        elif marker not in HARMLESS or (marker == ADOBE and _says_rgb(body)):
            return False
    return False


def _is_usual_frame(frame: bytes) -> bool:
    """Returns whether a frame has 8 bits and the usual sampling, and its colours are not stored as RGB."""
    bits = frame[:1]
    colour_names = frame[6::3]
    sampling = frame[7::3].hex()
    return bits == b"\x08" and sampling in USUAL_SAMPLING and colour_names != b"RGB"


def _says_rgb(adobe: bytes) -> bool:
    """Returns whether Adobe's segment says that the colours are stored as RGB."""
    return adobe.startswith(b"Adobe") and adobe[11:12] == b"\0"


def _tables_in(segment: bytes) -> set[int]:
    """Returns the ids of the Huffman tables that a segment defines."""
    ids = set()
    while segment:  # each table has its id, the number of its codes of each of 16 lengths, and a byte for each code
        ids.add(segment[0])
        segment = segment[17 + sum(segment[1:17]) :]
    return ids


def _tables_needed(scan: bytes, is_progressive: bool) -> set[int]:
    """Returns the ids of the Huffman tables that a scan uses."""
    choices = scan[2:-3:2]  # a byte for each colour, with its DC table in the upper half and its AC table in the lower
    dc_tables = {choice >> 4 for choice in choices}
    ac_tables = {AC_TABLE | (choice & 0x0F) for choice in choices}
    if not is_progressive:
        return dc_tables | ac_tables
    first_coefficient = scan[-3]
    if first_coefficient > 0:
        return ac_tables
    only_refines = scan[-1] >> 4
    return set() if only_refines else dc_tables


def _end_of_scan(data: bytes, place: int) -> int:
    """Returns the offset of the first marker that isn't the expected restart. One out of order means lost data."""
    for count, marker in enumerate(MARKER.finditer(data, place)):
        if marker[0][1] != FIRST_RESTART + count % 8:
            return marker.start()
    return len(data)
