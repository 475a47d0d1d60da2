"""Audio: a sample is a recording, and its work is its seconds at 16 kHz."""

import io
import re

import numpy as np

from loaderbench.media.images import Picture
from loaderbench.portable import medium
from loaderbench.portable.checking import Checked, read_whole
from loaderbench.portable.dataset import Source, content_hash
from loaderbench.portable.traits import SAMPLE_RATE

SUFFIXES = frozenset((".wav", ".wave", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aiff", ".aif", ".m4a", ".aac"))
LONGEST_S = 3600
SHORTEST_S = 0.01
MOST_CHANNELS = 8  # torchcodec crashes on more
# Of these, every decoder gives the same samples. They disagree on where the others begin or end.
ALIKE = re.compile(r"(WAV|WAVEX|FLAC|AIFF)/(PCM_\w+|FLOAT|DOUBLE|[AU]LAW)|OGG/\w+|MP3/MPEG_LAYER_III")
CUT_SHORT = re.compile(r"(?m)^ *data *: (\d+) \(should be (\d+)\)")
UNKNOWN_LENGTH = 0x7FFF0000  # and more, as a program that wrote to a pipe leaves it


def decode(data: bytes) -> tuple[np.ndarray, int]:
    """The mean of its channels, and their rate. It lets other threads run meanwhile."""
    import soundfile

    channels, rate = soundfile.read(io.BytesIO(data), dtype="float32")
    if channels.ndim == 1:
        return channels, rate
    return sum(channels.T[1:], channels[:, 0]) / np.float32(channels.shape[1]), rate  # mean() is ten times slower


class Medium(medium.Medium):
    def check(self, file: str | bytes, stated_size: list[int] | None, source: Source) -> Checked | str:
        import soundfile

        if isinstance(data := read_whole(file), str):
            return data
        try:
            with soundfile.SoundFile(io.BytesIO(data)) as opened:
                rate, stated, kind = opened.samplerate, opened.frames, f"{opened.format}/{opened.subtype}"
                if stated > LONGEST_S * rate:
                    return "it is cut off" if stated > 2**62 else f"it is over {LONGEST_S // 60} minutes long"
                samples, log = opened.read(stated, dtype="float32", always_2d=True), opened.extra_info
        except soundfile.LibsndfileError as error:
            if data[4:8] == b"ftyp":
                return "AAC isn't read; convert it to FLAC"
            return str(error.error_string).removeprefix("Error : ").rstrip(".")
        lacks = (sizes := CUT_SHORT.search(log)) and UNKNOWN_LENGTH > int(sizes[1]) > 1.01 * int(sizes[2])
        has_no_gaps = opened.format != "MP3" or re.search(b"Xing|Info", _past_tag(data)[:64])
        if lacks or (has_no_gaps and len(samples) < 0.99 * stated) or "lacks an end-of-stream" in log:
            return "it is cut off"
        if len(samples) < SHORTEST_S * rate:
            return f"it is shorter than {SHORTEST_S * 1000:.0f} ms"
        if not np.isfinite(samples).all():
            return "it has samples that are not numbers"
        picture = Picture(b"", (0, 0), format=opened.format.replace("WAVEX", "WAV"))
        disputed = {
            f"over {MOST_CHANNELS} channels": samples.shape[1] > MOST_CHANNELS,
            kind: not ALIKE.fullmatch(kind),
            "MP3 with no length": not has_no_gaps,
            "Vorbis of one page": kind == "OGG/VORBIS" and data.count(b"OggS") <= 3,  # two are its headers
        }
        for reason in [reason for reason, applies in disputed.items() if applies][:1]:
            samples = samples.mean(axis=1, keepdims=True)
            soundfile.write(copy := io.BytesIO(), samples.clip(-1, 1), rate, "PCM_16", format="FLAC")
            picture = picture._replace(encoded=copy.getvalue(), converted_from=reason)
        facts = {"length": round(len(samples) * SAMPLE_RATE / rate), "rate": rate, "frames": len(samples)}
        stored = picture.encoded or data
        return Checked(picture, content_hash(stored), len(stored), len(data), facts | {"channels": samples.shape[1]})


def _past_tag(mp3: bytes) -> bytes:
    length = 10 + sum(byte << 7 * place for place, byte in enumerate(mp3[9:5:-1])) if mp3.startswith(b"ID3") else 0
    return mp3[length : length + 4096].lstrip(b"\0")
