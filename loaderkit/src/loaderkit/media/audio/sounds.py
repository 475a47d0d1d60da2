"""Audio: a sample is a recording, and its work is its seconds at 16 kHz."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np

from loaderkit.dataset.manifest import Target
from loaderkit.media.image.images import Picture
from loaderkit.media.long_files import LongFiles, Unreadable, bytes_at, size_of
from loaderkit.media.traits import SAMPLE_RATE

SUFFIXES = frozenset((".wav", ".wave", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aiff", ".aif", ".m4a", ".aac"))
LONGEST_S = 3600
SHORTEST_S = 0.01
MOST_CHANNELS = 8  # torchcodec crashes on more
# Of these, every decoder gives the same samples. They disagree on where the others begin or end.
ALIKE = re.compile(r"(WAV|WAVEX|FLAC|AIFF)/(PCM_\w+|FLOAT|DOUBLE|[AU]LAW)|OGG/\w+|MP3/MPEG_LAYER_III")
CUT_SHORT = re.compile(r"(?m)^ *data *: (\d+) \(should be (\d+)\)")
UNKNOWN_LENGTH = 0x7FFF0000  # and more, as a program that wrote to a pipe leaves it
BLOCK = 1 << 20  # samples that are decoded at a time, of all channels together
LONG = 1 << 24  # samples of all channels; a loader resamples a longer recording block by block
GLANCE_S = 60  # of a recording, that a first look decodes
LARGEST_OGG_PAGE = 65_307  # bytes


def decode(data: bytes) -> tuple[np.ndarray, int]:
    """The mean of its channels, and their rate. It lets other threads run meanwhile.

    A long recording comes at 16 kHz already, as it would take gigabytes at its own rate.
    """
    import soundfile

    with soundfile.SoundFile(io.BytesIO(data)) as opened:
        if opened.frames * opened.channels > LONG:
            return _resampled(opened), SAMPLE_RATE
        return _mean_of(opened.read(opened.frames, dtype="float32", always_2d=True)), opened.samplerate


def _mean_of(channels: np.ndarray) -> np.ndarray:
    if channels.shape[1] == 1:
        return channels[:, 0]
    return sum(channels.T[1:], channels[:, 0]) / np.float32(channels.shape[1])  # mean() is ten times slower


def _resampled(opened: Any) -> np.ndarray:
    """The mean of an open recording's channels, at 16 kHz."""
    import soxr

    def pieces() -> Iterator[np.ndarray]:
        if opened.samplerate == SAMPLE_RATE:
            yield from map(_mean_of, _blocks(opened))
            return
        resampler = soxr.ResampleStream(opened.samplerate, SAMPLE_RATE, 1)
        for block in _blocks(opened):
            yield resampler.resample_chunk(_mean_of(block))
        yield resampler.resample_chunk(np.empty(0, np.float32), last=True)

    waveform = np.empty(opened.frames * SAMPLE_RATE // opened.samplerate + 2, np.float32)
    length = 0
    for piece in pieces():
        waveform[length : length + len(piece)] = piece
        length += len(piece)
    return waveform[:length]


def _blocks(opened: Any) -> Iterator[np.ndarray]:
    """An open recording's samples, as frames × channels."""
    opened.seekable = lambda: False  # or soundfile seeks after each read, which upsets the MP3 decoder
    left = opened.frames
    while left and len(block := opened.read(min(left, BLOCK // opened.channels), dtype="float32", always_2d=True)):
        left -= len(block)
        yield block


class Medium(LongFiles):
    def examine(self, file: BinaryIO) -> tuple[Picture, Target]:
        import soundfile

        is_aac = bytes_at(file, 4, 4) == b"ftyp"
        states_its_length = bool(re.search(b"Xing|Info", _past_tag(file)))  # if it is an MP3
        has_one_page = size_of(file) <= 3 * LARGEST_OGG_PAGE and file.read().count(b"OggS") <= 3  # two are headers
        file.seek(0)
        try:
            with soundfile.SoundFile(file) as opened:
                is_exact = states_its_length or opened.format != "MP3"
                reason = _why_disputed(opened, is_exact, has_one_page)
                copy = io.BytesIO() if reason and not self.only_glances else None
                frames = self._count_frames(opened, is_exact, copy)
                name, rate = opened.format.replace("WAVEX", "WAV"), opened.samplerate
                channels = 1 if reason else opened.channels
        except soundfile.LibsndfileError as error:
            why = str(error.error_string).removeprefix("Error : ").rstrip(".")
            raise Unreadable("AAC isn't read; convert it to FLAC" if is_aac else why) from None
        picture = Picture(copy.getvalue() if copy else b"", (0, 0), converted_from=reason, format=name)
        length = round(frames * SAMPLE_RATE / rate)
        return picture, {"length": length, "rate": rate, "frames": frames, "channels": channels}

    def _count_frames(self, opened: Any, is_exact: bool, copy: BinaryIO | None) -> int:
        """Decodes an open recording, and writes it to `copy` as mono FLAC. `is_exact` is said of its stated length."""
        import soundfile

        rate = opened.samplerate
        stated = opened.frames
        frames = 0
        if stated > LONGEST_S * rate:
            raise Unreadable("it is cut off" if stated > 2**62 else f"it is over {LONGEST_S // 60} minutes long")
        with ExitStack() as stack:
            flac = copy and stack.enter_context(soundfile.SoundFile(copy, "w", rate, 1, "PCM_16", format="FLAC"))
            for block in _blocks(opened):
                if not np.isfinite(block).all():
                    raise Unreadable("it has samples that are not numbers")
                if flac is not None:
                    flac.write(block.mean(axis=1).clip(-1, 1))
                frames += len(block)
                if self.only_glances and frames > GLANCE_S * rate:
                    frames = stated
                    break
        sizes = CUT_SHORT.search(opened.extra_info)
        lacks_bytes = sizes and UNKNOWN_LENGTH > int(sizes[1]) > 1.01 * int(sizes[2])
        if lacks_bytes or (is_exact and frames < 0.99 * stated) or "lacks an end-of-stream" in opened.extra_info:
            raise Unreadable("it is cut off")
        if frames < SHORTEST_S * rate:
            raise Unreadable(f"it is shorter than {SHORTEST_S * 1000:.0f} ms")
        return frames


def _why_disputed(opened: Any, is_exact: bool, has_one_page: bool) -> str:
    """Why decoders would disagree on an open recording, so that it needs a copy. Empty if they agree."""
    kind = f"{opened.format}/{opened.subtype}"
    if opened.channels > MOST_CHANNELS:
        return f"over {MOST_CHANNELS} channels"
    if not ALIKE.fullmatch(kind):
        return kind
    if not is_exact:
        return "MP3 with no length"
    return "Vorbis of one page" if kind == "OGG/VORBIS" and has_one_page else ""


def _past_tag(mp3: BinaryIO) -> bytes:
    """The start of an MP3's first frame."""
    tag = bytes_at(mp3, 0, 10)
    length = 10 + sum(byte << 7 * place for place, byte in enumerate(tag[9:5:-1])) if tag.startswith(b"ID3") else 0
    return bytes_at(mp3, length, 4096).lstrip(b"\0")[:64]
