"""Whether a JPEG is one that every decoder reads alike. Pillow forgives much that others don't."""

import re

FRAMES = (0xC0, 0xC1, 0xC2)  # 8 bits with Huffman codes: baseline, extended and progressive
HUFFMAN, SCAN, END, ADOBE = 0xC4, 0xDA, 0xD9, 0xEE
HARMLESS = {0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)}  # quantisation, restart interval, comments and metadata
# Of the three colours: 4:4:4, 4:2:2, 4:2:0, 4:4:0 and 4:1:1, and then FFmpeg's way to write the first two.
USUAL_SAMPLING = ("111111", "211111", "221111", "121111", "411111", "121212", "221212")
MARKER = re.compile(rb"\xff[^\x00]")


def is_regular(data: bytes) -> bool:
    place, frame, tables, scans = 2, 0, set[int](), 0
    while data[place : place + 1] == b"\xff" and place + 2 <= len(data):
        if (marker := data[place + 1]) == END:
            return scans > 0
        end = place + 2 + int.from_bytes(data[place + 2 : place + 4], "big")
        body, place = data[place + 4 : end], end
        if marker in FRAMES:
            if frame or body[:1] != b"\x08" or body[7::3].hex() not in USUAL_SAMPLING or body[6::3] == b"RGB":
                return False
            frame = marker
        elif marker == HUFFMAN:
            while body:
                tables.add(body[0])
                body = body[17 + sum(body[1:17]) :]
        elif marker == SCAN:
            if not frame or len(body) < 6 or not _tables_needed(body, progressive=frame == FRAMES[2]) <= tables:
                return False
            place, scans = _end_of_scan(data, place), scans + 1
        elif marker not in HARMLESS or (marker == ADOBE and body.startswith(b"Adobe") and body[11:12] == b"\0"):
            return False  # the latter says that its colours are stored as RGB
    return False


def _tables_needed(scan: bytes, progressive: bool) -> set[int]:
    chosen = scan[2:-3:2]  # for each colour: its DC table, then its AC table
    direct, alternating = {each >> 4 for each in chosen}, {0x10 | each & 15 for each in chosen}
    if not progressive:
        return direct | alternating
    return alternating if scan[-3] else set() if scan[-1] >> 4 else direct


def _end_of_scan(data: bytes, place: int) -> int:
    """The first marker that isn't the next restart. One out of turn means that some of the picture is lost."""
    for count, found in enumerate(MARKER.finditer(data, place)):
        if found[0][1] != 0xD0 + count % 8:
            return found.start()
    return len(data)
