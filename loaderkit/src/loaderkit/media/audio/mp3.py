"""Reading the frames of an MP3, so that every decoder gives all of its samples, and the same ones.

An MP3 is a run of *frames*, with tags before and after them. Its first frame may be a *length frame* (Xing, Info or
VBRI), which holds no sound. Without one, libsndfile guesses the length from the first frame's bit rate and stops there,
which loses most of a file whose bit rate varies. `with_length` cures that in memory, and decodes nothing.

No library that loaders have does this. soundfile can't ask libsndfile to count the frames, and FFmpeg's muxer states a
delay that the file may not have. Decoding with FFmpeg instead is slower through PyAV, needs FFmpeg installed for
torchcodec, and is no help to Lhotse, which calls libsndfile itself.
"""

import re
from functools import cache
from typing import NamedTuple

from loaderkit.errors import Unreadable

FRAME_HEADER_BYTES = 4
ID3V2_HEADER_BYTES = 10  # and as many in its footer, if it has one
ID3V2_HAS_FOOTER = 0x10
ID3V1_BYTES = 128
APE_FOOTER_BYTES = 32  # and as many in its header, if it has one
APE_HAS_HEADER = 0x80
FEWEST_FRAMES = 2  # FFmpeg opens no file with fewer
ZEROS = re.compile(rb"\0*")

# The second byte of a frame's header has the version and the layer, and the third has the bit rate and the sample rate.
MPEG_1 = 3
SAMPLE_RATES = {MPEG_1: (44_100, 48_000, 32_000), 2: (22_050, 24_000, 16_000), 0: (11_025, 12_000, 8_000)}
MPEG_1_KILOBITS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
MPEG_2_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)  # and MPEG-2.5's
LAYER_3_MASK = 0xE6
LAYER_3 = 0xE2
NO_CHECKSUM = 0x01
SAMPLE_RATE_MASK = 0x0C
MONO = 0xC0  # in the fourth byte
ROOMY_BIT_RATE = 0x90  # its frames have room for a length frame's fields, at any sample rate

XING_FIELD_BYTES = (4, 4, 100, 4)  # each is there if its bit of the flags is set; the first is the number of frames
VBRI_START = 36
VBRI_COUNT_START = 50
GAPLESS_ENCODERS = (b"LAME", b"Lavf", b"Lavc")  # FFmpeg trims the encoder's delay only for these; libsndfile, for any
LAME_DELAY_START = 21
DECODER_DELAY = 529  # samples that libsndfile skips whenever there is a length frame


class Header(NamedTuple):
    """The format of a frame of layer III."""

    start: bytes  # its first two bytes
    rate_bits: int  # of its third byte
    mode: int  # its fourth byte

    @property
    def version(self) -> int:
        return self.start[1] >> 3 & 3

    @property
    def samples(self) -> int:
        """The samples of each channel in one frame."""
        return 1152 if self.version == MPEG_1 else 576

    @property
    def is_mono(self) -> bool:
        return self.mode & MONO == MONO

    @property
    def layout(self) -> tuple[int, int, bool]:
        """What decides the sample rate and the number of channels."""
        return self.version, self.rate_bits, self.is_mono

    @property
    def xing_start(self) -> int:
        """Where a Xing or Info frame has that word, which is after the frame's side information."""
        if self.version == MPEG_1:
            return FRAME_HEADER_BYTES + (17 if self.is_mono else 32)
        return FRAME_HEADER_BYTES + (9 if self.is_mono else 17)

    @property
    def frame_sizes(self) -> list[int]:
        """The bytes in a frame for each value of its third byte; 0 if no frame of this format has that value."""
        return _frame_sizes(self.version, self.samples, self.rate_bits)


@cache
def _frame_sizes(version: int, samples: int, rate_bits: int) -> list[int]:
    sample_rate = SAMPLE_RATES[version][rate_bits >> 2]
    sizes = [0] * 256
    for index, kilobits in enumerate(MPEG_1_KILOBITS if version == MPEG_1 else MPEG_2_KILOBITS, start=1):
        for last_bits in range(4):
            padding = last_bits >> 1
            sizes[index << 4 | rate_bits | last_bits] = samples // 8 * kilobits * 1000 // sample_rate + padding
    return sizes


class LengthFrame(NamedTuple):
    following: int  # how many frames follow it; 0 if the encoder never filled it in
    is_gapless: bool  # it states that number and the encoder's delay, in a way that all decoders obey


class Frames(NamedTuple):
    """The frames of sound in an MP3 whose length decoders would disagree on."""

    header: Header
    start: int
    end: int  # a last frame that is cut short lies after it, as decoders disagree on that frame's sound
    total: int  # how many there are
    is_regular: bool  # none is missing, and nothing lies between them; if not, decoders disagree on their sound
    lacks_start: bool  # the first one's sound begins in an earlier frame, which has been cut off
    was_counted: bool  # the file states their number, so it is cut off if it has fewer


def may_be_mp3(first_bytes: bytes) -> bool:
    """Returns whether a file that starts with these bytes may be an MP3."""
    return first_bytes[:1] == b"\xff" or first_bytes[:3] == b"ID3"


def is_gapless(data: bytes) -> bool:
    """Returns whether a file, or its start, is an MP3 with a length frame that all decoders read alike."""
    start = _after_leading_tags(data)
    header = _header_at(data, start)
    length_frame = _read_length_frame(data, start, header) if header else None
    return length_frame is not None and length_frame.is_gapless


def find_frames(data: bytes) -> Frames | None:
    """Returns a file's frames of sound. Returns None if all decoders agree on its length, or if it is no MP3.

    Raises `Unreadable` if the format changes midway, where libsndfile would stop without a word.
    """
    start = _after_leading_tags(data)
    header = _header_at(data, start)
    if header is None:
        return None
    length_frame = _read_length_frame(data, start, header)
    if length_frame and length_frame.is_gapless:
        return None
    if length_frame:
        start += header.frame_sizes[data[start + 2]]
    total, end, is_regular = _walk(data, start, _before_trailing_tags(data), header)
    lacks_start = _needs_earlier_frames(data, start, header)
    if lacks_start or total < FEWEST_FRAMES:
        is_regular = False
    stated = length_frame.following if length_frame else 0
    # FFmpeg plays a length frame that has no count as silence. Encoders differ on whether that frame counts itself.
    if length_frame and (stated == 0 or abs(total - stated) > 1):
        is_regular = False
        total = max(total, stated)
    return Frames(header, start, end, total, is_regular, lacks_start, was_counted=stated > 0)


def with_length(data: bytes, frames: Frames) -> bytes:
    """Returns the frames behind a length frame, from which libsndfile gives the samples that FFmpeg does without one.

    A silent frame goes first, and the stated delay makes libsndfile skip exactly that.
    """
    header = frames.header
    third_byte = ROOMY_BIT_RATE | header.rate_bits
    size = header.frame_sizes[third_byte]
    silence = bytes([0xFF, header.start[1] | NO_CHECKSUM, third_byte, header.mode]).ljust(size, b"\0")
    sound = memoryview(data)[frames.start : frames.end]
    if frames.lacks_start:  # the silent frame would be taken for the missing one, and give a loud click
        return _length_frame(silence, header, frames.total, delay=0) + sound
    length_frame = _length_frame(silence, header, frames.total + 1, delay=header.samples - DECODER_DELAY)
    return length_frame + silence + sound


def _length_frame(silence: bytes, header: Header, following: int, delay: int) -> bytes:
    """Returns a silent frame with the fields of Xing and LAME written into it."""
    only_a_count = (1).to_bytes(4, "big")
    xing = b"Xing" + only_a_count + following.to_bytes(4, "big")
    lame = b"LAME3.100".ljust(LAME_DELAY_START, b"\0") + (delay << 12).to_bytes(3, "big")  # 12 bits of padding follow
    return (silence[: header.xing_start] + xing + lame).ljust(len(silence), b"\0")


def for_libsndfile(data: bytes) -> bytes:
    """Returns any sound file in a form that libsndfile decodes whole. Only an MP3 with no length needs a change."""
    frames = find_frames(data) if may_be_mp3(data) else None
    return data if frames is None else with_length(data, frames)


def for_ffmpeg(data: bytes) -> bytes:
    """Returns any sound file without what follows an MP3's last whole frame. torchcodec fails even on an APE tag."""
    if not (may_be_mp3(data) and _header_at(data, _after_leading_tags(data))):
        return data
    frames = find_frames(data)
    return data[: frames.end if frames else _before_trailing_tags(data)]


def _header_at(data: bytes, start: int) -> Header | None:
    """Returns the header of the frame there, or None if that is no frame of layer III with a stated bit rate."""
    if len(data) < start + FRAME_HEADER_BYTES:
        return None
    first, second, third, fourth = data[start : start + FRAME_HEADER_BYTES]
    header = Header(bytes([first, second]), third & SAMPLE_RATE_MASK, fourth)
    is_layer_3 = first == 0xFF and second & LAYER_3_MASK == LAYER_3
    has_a_rate = header.version in SAMPLE_RATES and header.rate_bits != SAMPLE_RATE_MASK
    return header if is_layer_3 and has_a_rate and header.frame_sizes[third] else None


def _walk(data: bytes, start: int, end: int, header: Header) -> tuple[int, int, bool]:
    """Returns how many whole frames of that format lie between `start` and `end`, and where the last of them ends.

    The third result is whether nothing else lies there, but for zeros or a part of a frame at the end.
    """
    sizes = header.frame_sizes
    second_byte = header.start[1]
    is_mono = header.is_mono
    total = 0
    frames_end = start
    has_gaps = False
    place = start
    while 0 <= place <= end - FRAME_HEADER_BYTES:
        size = sizes[data[place + 2]]
        if size and data[place] == 0xFF and data[place + 1] == second_byte and (data[place + 3] >= MONO) == is_mono:
            place += size
            if place <= end:
                total += 1
                frames_end = place
        elif ZEROS.fullmatch(data, place, end):
            break
        else:
            if place == frames_end:
                _require_same_format(data, _after_leading_tags(data, place), header)
            has_gaps = True
            place = data.find(header.start, place + 1, end)
    return total, frames_end, not has_gaps


def _require_same_format(data: bytes, start: int, header: Header) -> None:
    """Raises `Unreadable` if two frames in a row there have another sample rate or other channels."""
    first = _header_at(data, start)
    second = _header_at(data, start + first.frame_sizes[data[start + 2]]) if first else None
    if first and second and first.layout == second.layout != header.layout:
        raise Unreadable("its sample rate or its channels change midway")


def _needs_earlier_frames(data: bytes, start: int, header: Header) -> bool:
    """Returns whether a frame's sound begins in earlier frames, as the first one's does if the start is cut off."""
    checksum_bytes = 0 if header.start[1] & NO_CHECKSUM else 2
    side_information = start + FRAME_HEADER_BYTES + checksum_bytes
    first_bits = int.from_bytes(data[side_information : side_information + 2], "big")
    distance_bits = 9 if header.version == MPEG_1 else 8
    return first_bits >> (16 - distance_bits) > 0


def _read_length_frame(data: bytes, start: int, header: Header) -> LengthFrame | None:
    """Returns what the frame there states, or None if it is a frame of sound."""
    frame = data[start : start + header.frame_sizes[data[start + 2]]]
    if frame.startswith(b"VBRI", VBRI_START):
        return LengthFrame(_number_at(frame, VBRI_COUNT_START), is_gapless=False)
    if not frame.startswith((b"Xing", b"Info"), header.xing_start):
        return None
    flags = _number_at(frame, header.xing_start + 4)
    fields_start = header.xing_start + 8
    count = _number_at(frame, fields_start) if flags & 1 else 0
    fields_bytes = sum(size for bit, size in enumerate(XING_FIELD_BYTES) if flags >> bit & 1)
    states_delay = frame.startswith(GAPLESS_ENCODERS, fields_start + fields_bytes)
    return LengthFrame(count, is_gapless=count > 0 and states_delay)


def _number_at(data: bytes, start: int) -> int:
    return int.from_bytes(data[start : start + 4], "big")


def _after_leading_tags(data: bytes, place: int = 0) -> int:
    """Returns where the ID3v2 tags at that place end, with any zeros that pad them."""
    while data.startswith(b"ID3", place) and place + ID3V2_HEADER_BYTES <= len(data):
        size = 0
        for byte in data[place + 6 : place + ID3V2_HEADER_BYTES]:  # the size has seven bits in each of these
            size = (size << 7) + byte
        if data[place + 5] & ID3V2_HAS_FOOTER:
            size += ID3V2_HEADER_BYTES
        padding = ZEROS.match(data, min(place + ID3V2_HEADER_BYTES + size, len(data)))
        assert padding
        place = padding.end()
    return place


def _before_trailing_tags(data: bytes) -> int:
    """Returns where the APE and ID3v1 tags at a file's end begin, or its length if it has none."""
    end = len(data)
    has_id3v1 = end > ID3V1_BYTES and data.startswith(b"TAG", end - ID3V1_BYTES)
    if has_id3v1 and not _ape_tag_bytes(data, end):  # an APE tag of 131 bytes has those letters there too
        end -= ID3V1_BYTES
    return end - _ape_tag_bytes(data, end)


def _ape_tag_bytes(data: bytes, end: int) -> int:
    """Returns the size of the APE tag that ends there, or 0 if none does."""
    footer = data[max(end - APE_FOOTER_BYTES, 0) : end]
    if len(footer) < APE_FOOTER_BYTES or not footer.startswith(b"APETAGEX"):
        return 0
    size = int.from_bytes(footer[12:16], "little")
    if footer[23] & APE_HAS_HEADER:
        size += APE_FOOTER_BYTES
    return size if size < end else 0
