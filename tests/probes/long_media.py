"""Checks and loads a long recording, or writes a long video, in the working folder. It needs PyAV and soundfile."""

import json
import sys
import tracemalloc
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import soundfile

from loaderkit.media.medium import medium_of

RATE, MINUTES = 44_100, 10


def with_peak(function):
    """Its result, and the most megabytes that it held."""
    tracemalloc.start()
    result = function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak / 1e6


def recording():
    import soxr

    from loaderkit.media.audio.presets.waveform import Tuned

    tone = np.sin(np.arange(RATE) * 2 * np.pi * 440 / RATE).astype("f4")
    with soundfile.SoundFile("long.wav", "w", RATE, 2, "PCM_16") as file:
        for _ in range(60 * MINUTES):
            file.write(np.stack([tone / 2, tone / 4], axis=1))
    checked, checking = with_peak(lambda: medium_of("audio").check("long.wav", None, None))
    data, transform = Path("long.wav").read_bytes(), Tuned()
    example, loading = with_peak(lambda: transform(0, data, {"label": 0}))
    expected = soxr.resample(np.tile(tone * 3 / 8, 60 * MINUTES), RATE, 16_000)
    error = float(np.abs(example["values"] - expected).max())
    print(json.dumps({"length": checked.facts["length"], "checking": checking, "loading": loading, "error": error}))


def video():
    """Of 3,000 frames, one of which is damaged near the end."""
    with av.open("long.mp4", "w", container_options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", 30, {"preset": "ultrafast"})
        stream.width = stream.height = 32
        noise = np.random.default_rng(0)
        for number in range(3000):
            frame = av.VideoFrame.from_ndarray(noise.integers(0, 256, (32, 32, 3), "u1"), "rgb24")
            frame.pts, frame.time_base = number, Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    data = Path("long.mp4").read_bytes()
    Path("long.mp4").write_bytes(data[:-20_000] + bytes(10_000) + data[-10_000:])
    print(json.dumps(medium_of("video").check("long.mp4", None, None)))


{"recording": recording, "video": video}[sys.argv[1]]()
