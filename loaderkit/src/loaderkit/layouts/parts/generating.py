"""Made-up text, audio and video, which cost about as much to load as real ones."""

import io
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from loaderkit.dataset.index import UNLABELLED, Sample
from loaderkit.dataset.manifest import Source
from loaderkit.dataset.scanning import Importer
from loaderkit.media.text.texts import TOKENIZER

DEFAULTS: dict[str, dict[str, Any]] = {
    "text": {"samples": 2000, "task": "language", "classes": [UNLABELLED], "encoding": ""},
    "audio": {"samples": 1000, "encoding": ""},
    "video": {"samples": 48, "encoding": "", "size": 224},
}
LIKELY_BYTES = {"text": 4000, "audio": 120_000, "video": 300_000}
WORDS, VOCABULARY = 30_000, 8192
SOUNDS = ((16_000, "FLAC"), (22_050, "WAV"), (16_000, "WAV"), (44_100, "FLAC"))  # rates and formats, in turn


def build(source: Source, importer: Importer) -> list[str]:
    make = {"text": _document, "audio": _recording, "video": _video}[source.medium]
    if source.medium == "text" and "tokenizer" not in source.own:
        _train_tokenizer(source, str(importer.folder / TOKENIZER))

    def samples() -> Iterator[Sample]:
        for index in range(source.samples or 0):
            label = index % len(source.classes)
            yield Sample(str(index), {"label": label}, make(source, np.random.default_rng([source.seed, index]), index))

    importer.start()
    importer.take(samples())
    return source.classes


@cache
def _words() -> np.ndarray:
    generator, syllables = np.random.default_rng(0), [one + other for one in "bdfgklmnprstvz" for other in "aeiou"]
    counts = 1 + np.log10(np.arange(1, WORDS + 1)) // 1.5  # as in a language, the commonest are the shortest
    words = ["".join(generator.choice(syllables, int(count))) for count in counts]
    return np.array([word + ".,\n"[place % 3] * (place % 11 == 0) for place, word in enumerate(words)], object)


def _document(source: Source, generator: np.random.Generator, index: int) -> bytes:
    places = WORDS ** generator.random(int(generator.lognormal(6, 1)) + 1) - 1  # Zipf's law
    return " ".join(_words()[places.astype(int)]).encode()


def _train_tokenizer(source: Source, file: str) -> None:
    """Of GPT-2's kind, so that nothing has to be downloaded."""
    from tokenizers import ByteLevelBPETokenizer

    documents = (_document(source, np.random.default_rng(index), index).decode() for index in range(300))
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(documents, VOCABULARY, show_progress=False, special_tokens=["<|endoftext|>"])
    tokenizer.save(file)


def _recording(source: Source, generator: np.random.Generator, index: int) -> bytes:
    """A wavering tone whose pitch tells its class, of half a second to 16 s."""
    import soundfile

    rate, kind = SOUNDS[generator.integers(len(SOUNDS))]
    times = np.arange(int(rate * np.clip(generator.lognormal(1, 0.7), 0.5, 16)), dtype=np.float32) / rate
    pitch = 120 + 15 * (index % len(source.classes))
    phase = 2 * np.pi * pitch * times + 8 * np.sin(float(generator.uniform(2, 9)) * times)
    tone = 0.3 * np.sin(phase + 2 * np.sin(3 * phase)) + 0.003 * generator.standard_normal(len(times), np.float32)
    soundfile.write(
        file := io.BytesIO(), np.outer(tone, [1, 0.5]) if rate > 40_000 else tone, rate, "PCM_16", format=kind
    )
    return file.getvalue()


def _video(source: Source, generator: np.random.Generator, index: int) -> bytes:
    """A pan over blots of colour, in H.264. With `varied`, its second half has a third of the frame rate."""
    import av

    height, count = source.size * 8 // 10 * 2, int(generator.integers(70, 150))
    width, (down, across) = height * 2 // 3 * 2, generator.uniform(1, 2, 2)
    blots = Image.fromarray(generator.integers(0, 256, (30, 36, 3), np.uint8))
    scene = np.asarray(blots.resize((width + 2 * count, height + 2 * count), Image.Resampling.BICUBIC))
    with av.open(file := io.BytesIO(), "w", format="mp4") as container:
        stream: Any = container.add_stream("libx264", 30, {"preset": "veryfast", "g": "120", "threads": "1"})
        stream.width, stream.height = width, height
        for number in range(count):
            top, left = int(number * down), int(number * across)
            frame = av.VideoFrame.from_ndarray(scene[top : top + height, left : left + width].copy(), "rgb24")
            frame.pts = number + 2 * max(number - count // 2, 0) * bool(source.own.get("varied"))
            frame.time_base = Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()
