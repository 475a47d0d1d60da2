"""Made-up recordings, which cost about as much to load as real ones."""

import io

import numpy as np

from loaderkit.dataset.scanning import Importer
from loaderkit.dataset.source import Source
from loaderkit.layouts.generated.importing import import_files

DEFAULTS = {"samples": 1000, "encoding": ""}
RATES_AND_FORMATS = ((16_000, "FLAC"), (22_050, "WAV"), (16_000, "WAV"), (44_100, "FLAC"))
STEREO_RATE = 44_100
SHORTEST_S = 0.5
LONGEST_S = 16


def likely_bytes(source: Source) -> float:
    return 120_000


def generate(source: Source, importer: Importer) -> None:
    import_files(source, importer, _make_recording)


def _make_recording(generator: np.random.Generator, label: int) -> bytes:
    """Returns the file of a wavering tone, whose pitch tells its class."""
    import soundfile

    rate, file_format = RATES_AND_FORMATS[generator.integers(len(RATES_AND_FORMATS))]
    seconds = np.clip(generator.lognormal(1, 0.7), SHORTEST_S, LONGEST_S)
    times = np.arange(int(rate * seconds), dtype=np.float32) / rate
    pitch = 120 + 15 * label
    vibrato = 8 * np.sin(float(generator.uniform(2, 9)) * times)
    phase = 2 * np.pi * pitch * times + vibrato
    hiss = 0.003 * generator.standard_normal(len(times), np.float32)
    sound = 0.3 * np.sin(phase + 2 * np.sin(3 * phase)) + hiss
    if rate == STEREO_RATE:
        sound = np.outer(sound, [1, 0.5])
    file = io.BytesIO()
    soundfile.write(file, sound, rate, "PCM_16", format=file_format)
    return file.getvalue()
