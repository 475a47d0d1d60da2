"""Telling from its container whether a video's file is cut off. FFmpeg takes the end of such a file for the video's."""

from typing import BinaryIO

from loaderkit.media.long_files import bytes_at, size_of

MATROSKA_SEGMENT_ID = b"\x18\x53\x80\x67"
MATROSKA_HEADER_BYTES = 4096  # the segment starts within these
LARGEST_AVI_SIZE = 2**31  # a larger size is a placeholder, which a program that wrote to a pipe has left
MP4_BOX_HEADER_BYTES = 8


def is_cut_off(file: BinaryIO, container_format: str, lacks_frames: bool) -> bool:
    """Returns whether the file is shorter than it states. `lacks_frames` says that its header counts more frames."""
    if "matroska" in container_format:
        return _matroska_is_cut_off(file)
    if "avi" in container_format:
        stated_size = int.from_bytes(bytes_at(file, 4, 4), "little")
        return size_of(file) < stated_size < LARGEST_AVI_SIZE
    return lacks_frames and _mp4_is_cut_off(file)  # missing frames alone don't tell, as an edit list may leave some out


def _matroska_is_cut_off(file: BinaryIO) -> bool:
    header = bytes_at(file, 0, MATROSKA_HEADER_BYTES + 104)
    size_start = header.find(MATROSKA_SEGMENT_ID, 0, MATROSKA_HEADER_BYTES) + len(MATROSKA_SEGMENT_ID)
    # The leading zeros of the size's first byte say how many more bytes it has. Each byte holds seven of its bits.
    size_bytes = 9 - header[size_start].bit_length()
    all_ones = (1 << (7 * size_bytes)) - 1
    size = int.from_bytes(header[size_start : size_start + size_bytes], "big") & all_ones
    if size == all_ones:  # the file was streamed, so its size is unknown
        return False
    return size_start + size_bytes + size > size_of(file)


def _mp4_is_cut_off(file: BinaryIO) -> bool:
    """Returns whether the last of the file's boxes reaches past the file's end."""
    length = size_of(file)
    position = 0
    while position + MP4_BOX_HEADER_BYTES <= length:
        header = bytes_at(file, position, 16)
        size = int.from_bytes(header[:4], "big")
        if size == 1:  # the real size follows the box's type, in 64 bits
            size = int.from_bytes(header[8:], "big")
        if size == 0:  # the box takes the rest of the file
            return False
        position += size
    return position > length
