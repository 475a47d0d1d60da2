"""Writes recordings and videos as people have them, into the working folder. It needs PyAV and soundfile."""

import io
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import soundfile
from PIL import Image

SOUNDS = [  # the ending, the rate, the channels, the subtype
    ("wav", 8000, 1, "PCM_16"),
    ("wav", 22050, 2, "PCM_24"),
    ("wav", 16000, 9, "FLOAT"),
    ("wav", 8000, 1, "IMA_ADPCM"),
    ("flac", 44100, 2, "PCM_16"),
    ("mp3", 44100, 1, None),
    ("mp3", 32000, 2, None),
    ("ogg", 22050, 1, "VORBIS"),
    ("ogg", 48000, 1, "OPUS"),
]
VIDEOS = {
    "plain.mp4": {},
    "long.mp4": {"count": 300, "options": {"g": "40", "x264-params": "open-gop=1"}},
    "variable.mp4": {"uneven": True, "count": 200, "options": {"g": "30"}},
    "variable.mkv": {"uneven": True},
    "left.mp4": {"rotation": 90},
    "right.mov": {"rotation": -90},
    "over.mp4": {"rotation": 180},
    "short.mkv": {"count": 5},
    "one.mp4": {"count": 1},
    "brief.mp4": {"count": 40},
    "streamed.webm": {"codec": "libvpx-vp9", "options": {"cpu-used": "8", "deadline": "realtime"}, "live": True},
    "av1.mp4": {"codec": "libsvtav1", "options": {"preset": "12"}},
    "hd colours.mp4": {"options": {"colorspace": "bt709"}},
    "deep.mkv": {"pixels": "yuv420p10le"},
    "odd size.mkv": {"pixels": "yuv444p", "size": (97, 65)},
    "old.avi": {"codec": "mpeg4", "options": {"bf": "2", "qmax": "3"}},
    "cut.mkv": {},
    "cut.mp4": {"faststart": True},
}


def recording(path, rate, channels, subtype, seed):
    generator = np.random.default_rng(seed)
    times = np.arange(int(rate * generator.uniform(0.2, 1.5))) / rate
    tones = [0.3 * np.sin(2 * np.pi * generator.uniform(200, 900) * times * (1 + times)) for _ in range(channels)]
    soundfile.write(path, np.stack(tones, axis=1), rate, subtype)


def mp3_by_ffmpeg(path, with_length):
    """Its bit rate varies and starts high, so a decoder that guesses the length stops early."""
    with av.open(path, "w", options={"write_xing": str(int(with_length))}) as container:
        stream = container.add_stream("libmp3lame", 48000, {"flags": "qscale", "global_quality": "472"}, layout="mono")
        times = np.arange(40000) / 48000
        samples = np.where(times < 0.1, np.random.default_rng(0).uniform(-1, 1, len(times)), np.sin(3000 * times))
        frame = av.AudioFrame.from_ndarray(samples[None].astype("f4") / 3, "fltp", "mono")
        frame.rate = 48000
        frame.pts = 0
        container.mux(stream.encode(frame) + stream.encode())


def video(path, seed, count=80, size=(96, 64), codec="libx264", pixels="yuv420p", options=None, **odd):
    blots = Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6 + count // 16, 8 + count // 8, 3), "u1"))
    scene = np.asarray(blots.resize((size[0] + 2 * count, size[1] + count), Image.Resampling.BICUBIC))
    settings = {"live": "1"} if odd.get("live") else {"movflags": "faststart"} if odd.get("faststart") else {}
    with av.open(path, "w", container_options=settings) as container:
        stream = container.add_stream(codec, 30, options or {})
        stream.width, stream.height, stream.pix_fmt = *size, pixels
        if "rotation" in odd:
            stream.set_display_rotation(odd["rotation"])
        for number in range(count):
            frame = av.VideoFrame.from_ndarray(scene[number:, 2 * number :][: size[1], : size[0]].copy(), "rgb24")
            frame.pts = number + 3 * max(number - 30, 0) if "uneven" in odd else number
            frame.time_base = Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])


wavs = Path("speech", "wavs")
wavs.mkdir(parents=True)
for number in range(72):
    ending, *form = SOUNDS[number % len(SOUNDS)]
    recording(wavs / f"LJ-{number}.{ending}", *form, number)
for number in (72, 73):
    mp3_by_ffmpeg(wavs / f"LJ-{number}.mp3", number == 72)
for number, form in enumerate((SOUNDS[0], SOUNDS[4], SOUNDS[5], SOUNDS[7]), 74):
    path = wavs / f"LJ-{number}.{form[0]}"
    recording(path, *form[1:], 3)
    cut(path)
lines = io.StringIO(newline="\r\n")
lines.writelines(f'LJ-{number}|"No. {number}, he said|"Number {number}, he said\n' for number in range(78))
Path("speech", "metadata.csv").write_text(lines.getvalue(), "utf-8-sig", newline="")

for seed, (name, settings) in enumerate(VIDEOS.items()):
    path = Path("videos", "ab"[seed % 2], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    video(path, seed, **settings)
    if name.startswith("cut"):
        cut(path)
for seed in range(20, 27):
    video(Path("videos", "ab"[seed % 2], f"{seed}.mp4"), seed, 64)
