"""Decoding a sound file for the audit, with none of the code that the scan and the loaders use."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

ID3V1_BYTES = 128


class Sound(NamedTuple):
    start: np.ndarray  # the mean of its channels, for as long as was asked for
    rate: int
    seconds: float  # of all of it


def read_sound(file: bytes, most_seconds: int) -> Sound:
    """Returns a file's sound. FFmpeg decodes an MP3, as libsndfile only guesses a length that isn't stated."""
    import soundfile  # only the envs for audio have it

    if file.startswith((b"ID3", b"\xff")) and not _is_other_than_mp3(file):
        return _read_mp3(file, most_seconds)
    with soundfile.SoundFile(io.BytesIO(file)) as sound:
        channels = sound.read(min(sound.frames, most_seconds * sound.samplerate), always_2d=True)
        return Sound(channels.mean(axis=1), sound.samplerate, sound.frames / sound.samplerate)


def _open(file: bytes) -> Any:
    import av

    return av.open(io.BytesIO(file), metadata_errors="ignore")


def _is_other_than_mp3(file: bytes) -> bool:
    """Returns whether a file that starts like an MP3 is none, such as a FLAC with an ID3 tag."""
    with _open(file) as container:
        return container.format.name != "mp3"


def _read_mp3(file: bytes, most_seconds: int) -> Sound:
    import av

    blocks = []
    samples = 0
    with _open(_before_tags(file)) as container:
        rate = container.streams.audio[0].rate
        for packet in _whole_frames(container):
            with suppress(av.InvalidDataError):  # FFmpeg's own program also goes on after a damaged frame
                for frame in packet.decode():
                    if samples < most_seconds * rate:
                        blocks.append(frame.to_ndarray().mean(axis=0, dtype=np.float64))
                    samples += frame.samples
    return Sound(np.concatenate(blocks)[: most_seconds * rate], rate, samples / rate)


def _before_tags(file: bytes) -> bytes:
    """Returns an MP3 without the tags at its end, which FFmpeg would try to decode."""
    frames, ape_mark, _ = file.partition(b"APETAGEX")
    has_only_id3v1 = not ape_mark and file[-ID3V1_BYTES:].startswith(b"TAG")
    return file[:-ID3V1_BYTES] if has_only_id3v1 else frames


def _whole_frames(container: Any) -> Iterator[Any]:
    """Yields an MP3's packets, without a last one that is cut short."""
    import av

    last = None
    for packet in container.demux(audio=0):
        if not packet.size:
            break
        if last is not None:
            yield last
        last = packet
    parser = av.CodecContext.create("mp3", "r")
    if last is not None and parser.parse(bytes(last)):  # it holds back a frame that isn't whole
        yield last
