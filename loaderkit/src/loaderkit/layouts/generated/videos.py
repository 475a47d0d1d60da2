"""Made-up videos, which cost about as much to load as real ones."""

import io
from fractions import Fraction
from typing import Any

import numpy as np
from PIL import Image

from loaderkit.dataset.scanning import Importer
from loaderkit.dataset.source import Source
from loaderkit.layouts.generated.importing import import_files

DEFAULTS = {"samples": 48, "encoding": "", "size": 224}
FRAME_RATE = 30
ENCODER_OPTIONS = {"preset": "veryfast", "g": "120", "threads": "1"}
FASTEST_PAN = 2  # pixels per frame


def likely_bytes(source: Source) -> float:
    return 300_000


def generate(source: Source, importer: Importer) -> None:
    varied = bool(source.own.get("varied"))
    import_files(source, importer, lambda generator, label: _make_video(generator, source.size, varied))


def _make_video(generator: np.random.Generator, size: int, varied: bool) -> bytes:
    """Returns a pan over blots of colour, in H.264. If `varied`, its second half has a third of the frame rate."""
    import av

    # The sides are about 1.6 times `size` and 4:3. H.264 needs them to be even.
    height = 2 * (size * 8 // 10)
    width = 2 * (height * 2 // 3)
    frame_count = int(generator.integers(70, 150))
    down, across = generator.uniform(1, FASTEST_PAN, 2)
    blots = Image.fromarray(generator.integers(0, 256, (30, 36, 3), np.uint8))
    margin = FASTEST_PAN * frame_count
    scene = np.asarray(blots.resize((width + margin, height + margin), Image.Resampling.BICUBIC))

    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        stream: Any = container.add_stream("libx264", FRAME_RATE, {**ENCODER_OPTIONS})
        stream.width = width
        stream.height = height
        for number in range(frame_count):
            top = int(number * down)
            left = int(number * across)
            frame = av.VideoFrame.from_ndarray(scene[top : top + height, left : left + width].copy(), "rgb24")
            slow_frames = max(number - frame_count // 2, 0) if varied else 0
            frame.pts = number + 2 * slow_frames
            frame.time_base = Fraction(1, FRAME_RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()
