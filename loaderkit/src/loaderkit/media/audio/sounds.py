"""The medium `audio`. A sample is a recording, and its work is measured in seconds at 16 kHz.

A recording is *disputed* if decoders would give different samples for it. The scan then makes a mono FLAC copy.
An MP3 that only states no length needs none: see mp3.py.
"""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from loaderkit.dataset.manifest import Target
from loaderkit.errors import Unreadable
from loaderkit.media.audio import mp3
from loaderkit.media.checked import UNKNOWN_SIZE, Content
from loaderkit.media.long_files import LongFiles, bytes_at, size_of
from loaderkit.media.traits import SAMPLE_RATE

SUFFIXES = frozenset((".wav", ".wave", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aiff", ".aif", ".m4a", ".aac"))
LONGEST_S = 3600
SHORTEST_S = 0.01
MOST_CHANNELS = 8  # torchcodec crashes on more
# Every decoder gives the same samples for these formats. Decoders disagree on where other recordings begin or end.
UNDISPUTED_FORMATS = re.compile(r"(WAV|WAVEX|FLAC|AIFF)/(PCM_\w+|FLOAT|DOUBLE|[AU]LAW)|OGG/\w+|MP3/MPEG_LAYER_III")
# The line in libsndfile's log for a file whose header states another size of data than the file has.
WRONG_DATA_SIZE = re.compile(r"(?m)^ *data *: (?P<stated>\d+) \(should be (?P<actual>\d+)\)")
PLACEHOLDER_SIZE = 0x7FFF0000  # a program that writes to a pipe states this size or a larger one
UNKNOWN_FRAMES = 2**62  # libsndfile states more frames than this if it can't find a recording's end
BLOCK = 1 << 20  # samples that are decoded at a time, of all channels together
LONG = 1 << 24  # samples of all channels; a loader resamples a longer recording block by block
GLANCE_S = 60  # `inspect` decodes only this many seconds of a recording
LARGEST_OGG_PAGE = 65_307  # bytes
SHORTEST_OGG_PAGES = 3  # two pages of headers, and one of sound
MP3_START_BYTES = 1 << 16  # enough for the tags and the first frame of most MP3s
COUNTED = "counted"  # a key in the target of an MP3 that states no length, and whose frames were counted instead


def decode(data: bytes) -> tuple[np.ndarray, int]:
    """Returns the mean of a recording's channels, and its sample rate. Other threads can run meanwhile.

    A long recording is returned at 16 kHz, as it would take gigabytes at its own rate.
    """
    import soundfile

    with soundfile.SoundFile(io.BytesIO(mp3.for_libsndfile(data))) as recording:
        if recording.frames * recording.channels > LONG:
            return _decode_resampled(recording), SAMPLE_RATE
        _never_seek(recording)
        channels = recording.read(recording.frames, dtype="float32", always_2d=True)
        return _to_mono(channels), recording.samplerate


def _never_seek(recording: Any) -> None:
    """Keeps soundfile from seeking after each read, which takes time and upsets the MP3 decoder."""
    recording.seekable = lambda: False


def _to_mono(channels: np.ndarray) -> np.ndarray:
    if channels.shape[1] == 1:
        return channels[:, 0]
    return sum(channels.T[1:], channels[:, 0]) / np.float32(channels.shape[1])  # mean() is ten times slower


def _decode_resampled(recording: Any) -> np.ndarray:
    """Returns the mean of an open recording's channels, at 16 kHz."""
    longest = recording.frames * SAMPLE_RATE // recording.samplerate + 2
    waveform = np.empty(longest, np.float32)
    length = 0
    for block in _resampled_blocks(recording):
        waveform[length : length + len(block)] = block
        length += len(block)
    return waveform[:length]


def _resampled_blocks(recording: Any) -> Iterator[np.ndarray]:
    import soxr

    if recording.samplerate == SAMPLE_RATE:
        yield from map(_to_mono, _blocks(recording))
        return
    resampler = soxr.ResampleStream(recording.samplerate, SAMPLE_RATE, 1)
    for block in _blocks(recording):
        yield resampler.resample_chunk(_to_mono(block))
    yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


def _blocks(recording: Any) -> Iterator[np.ndarray]:
    """Yields an open recording's samples in blocks of frames × channels."""
    _never_seek(recording)
    frames_left = recording.frames
    while frames_left:
        block = recording.read(min(frames_left, BLOCK // recording.channels), dtype="float32", always_2d=True)
        if not len(block):
            return
        frames_left -= len(block)
        yield block


class Signs(NamedTuple):
    """Facts that are read from a file's bytes, because libsndfile doesn't report them."""

    for_libsndfile: BinaryIO  # the file itself, or an MP3's frames with their length stated
    is_aac: bool
    has_one_ogg_page: bool  # if it is an Ogg file, all its sound is in one page
    mp3_frames: mp3.Frames | None  # if it is an MP3 whose length decoders would disagree on
    is_gapless_mp3: bool  # it is an MP3 whose length all decoders agree on

    def length_is_exact(self, recording: Any) -> bool:
        """Returns whether the open recording's `frames` is known to be that of the intact file."""
        if self.mp3_frames:
            return self.mp3_frames.is_regular or self.mp3_frames.was_counted
        return self.is_gapless_mp3 or recording.format != "MP3"


class Medium(LongFiles):
    can_defer_check = True

    def examine(self, file: BinaryIO) -> tuple[Content, Target]:
        import soundfile

        signs = _read_signs(file)
        try:
            with soundfile.SoundFile(signs.for_libsndfile) as recording:
                reason = _why_disputed(recording, signs)
                copy = io.BytesIO() if reason and not self.only_glances else None
                frames = self._count_frames(recording, signs.length_is_exact(recording), copy)
                content = Content(
                    encoded=copy.getvalue() if copy else b"",
                    size=UNKNOWN_SIZE,
                    converted_from=reason or "",
                    format=_format_name(recording),
                )
                if reason:
                    return content, _facts(frames, recording.samplerate, channels=1)
                return content, _facts_of_original(frames, recording, signs)
        except soundfile.LibsndfileError as error:
            if signs.is_aac:
                raise Unreadable("AAC isn't read; convert it to FLAC") from None
            raise Unreadable(str(error.error_string).removeprefix("Error : ").rstrip(".")) from None

    def examine_header(self, file: BinaryIO) -> tuple[Content, Target] | None:
        """Returns what `examine` would for an intact recording, without decoding it; None if it must be decoded."""
        import soundfile

        signs = _read_signs(file)
        try:
            with soundfile.SoundFile(signs.for_libsndfile) as recording:
                rate = recording.samplerate
                has_usual_length = SHORTEST_S * rate <= recording.frames <= LONGEST_S * rate
                if _why_disputed(recording, signs) or not has_usual_length:
                    return None
                content = Content(b"", UNKNOWN_SIZE, format=_format_name(recording))
                return content, _facts_of_original(recording.frames, recording, signs)
        except soundfile.LibsndfileError:
            return None

    def _count_frames(self, recording: Any, length_is_exact: bool, copy: BinaryIO | None) -> int:
        """Decodes an open recording and returns its number of frames. Writes it to `copy` as mono FLAC."""
        import soundfile

        rate = recording.samplerate
        stated = recording.frames
        if stated > UNKNOWN_FRAMES:
            raise Unreadable("it is cut off")
        if stated > LONGEST_S * rate:
            raise Unreadable(f"it is over {LONGEST_S // 60} minutes long")

        frames = 0
        with ExitStack() as stack:
            flac = None
            if copy is not None:
                flac = stack.enter_context(soundfile.SoundFile(copy, "w", rate, 1, "PCM_16", format="FLAC"))
            for block in _blocks(recording):
                if not np.isfinite(block).all():
                    raise Unreadable("it has samples that are not numbers")
                if flac is not None:
                    flac.write(block.mean(axis=1).clip(-1, 1))
                frames += len(block)
                if self.only_glances and frames > GLANCE_S * rate:
                    frames = stated
                    break

        lacks_frames = length_is_exact and frames < 0.99 * stated
        if lacks_frames or _log_shows_a_cut(recording.extra_info):
            raise Unreadable("it is cut off")
        if frames < SHORTEST_S * rate:
            raise Unreadable(f"it is shorter than {SHORTEST_S * 1000:.0f} ms")
        return frames


def _format_name(recording: Any) -> str:
    return recording.format.replace("WAVEX", "WAV")


def _facts(frames: int, rate: int, channels: int) -> Target:
    """Returns what a recording's target stores about it. `length` is its number of samples at 16 kHz."""
    return {"length": round(frames * SAMPLE_RATE / rate), "rate": rate, "frames": frames, "channels": channels}


def _facts_of_original(frames: int, recording: Any, signs: Signs) -> Target:
    """Returns the facts of an open recording that needs no copy."""
    facts = _facts(frames, recording.samplerate, recording.channels)
    if signs.mp3_frames:
        facts[COUNTED] = True
    return facts


def _log_shows_a_cut(log: str) -> bool:
    """Returns whether libsndfile's log of a file says that the file's end is missing."""
    sizes = WRONG_DATA_SIZE.search(log)
    if sizes and 1.01 * int(sizes["actual"]) < int(sizes["stated"]) < PLACEHOLDER_SIZE:
        return True
    return "lacks an end-of-stream" in log


def _why_disputed(recording: Any, signs: Signs) -> str | None:
    """Returns why decoders would disagree on an open recording, which then needs a copy, or None if they agree."""
    encoding = f"{recording.format}/{recording.subtype}"
    if recording.channels > MOST_CHANNELS:
        return f"over {MOST_CHANNELS} channels"
    if not UNDISPUTED_FORMATS.fullmatch(encoding):
        return encoding
    is_regular_mp3 = signs.is_gapless_mp3 or (signs.mp3_frames and signs.mp3_frames.is_regular)
    if recording.format == "MP3" and not is_regular_mp3:
        return "MP3 with irregular frames"
    if encoding == "OGG/VORBIS" and signs.has_one_ogg_page:
        return "Vorbis of one page"
    return None


def _read_signs(file: BinaryIO) -> Signs:
    """Returns the file's signs, and leaves the file at its start."""
    is_aac = bytes_at(file, 4, 4) == b"ftyp"
    is_small = size_of(file) <= SHORTEST_OGG_PAGES * LARGEST_OGG_PAGE
    has_one_ogg_page = is_small and file.read().count(b"OggS") <= SHORTEST_OGG_PAGES
    is_gapless_mp3 = False
    mp3_frames = None
    for_libsndfile = file
    if mp3.may_be_mp3(bytes_at(file, 0, 3)):
        is_gapless_mp3 = mp3.is_gapless(bytes_at(file, 0, MP3_START_BYTES))
        if not is_gapless_mp3:  # every frame must be counted, or its tags are longer than what was read
            data = bytes_at(file, 0, size_of(file))
            is_gapless_mp3 = mp3.is_gapless(data)
            mp3_frames = mp3.find_frames(data)
            if mp3_frames:
                for_libsndfile = io.BytesIO(mp3.with_length(data, mp3_frames))
    file.seek(0)
    return Signs(for_libsndfile, is_aac, has_one_ogg_page, mp3_frames, is_gapless_mp3)
