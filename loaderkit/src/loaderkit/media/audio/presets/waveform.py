"""Each recording at 16 kHz, as the mean of its channels, padded into batches."""

import importlib
from typing import Any

from loaderkit.dataset.manifest import Dataset, Target
from loaderkit.dataset.source import Options
from loaderkit.feeding.batching import Example
from loaderkit.media.audio import mp3, sounds
from loaderkit.media.audio.padding import Padding
from loaderkit.media.staged import InStages
from loaderkit.media.traits import SAMPLE_RATE

TASKS = ("classification",)
MEDIUM = "audio"
GROUP_S = 60  # seconds of sound that are decoded before any of it is resampled


class Waveform(InStages):
    batching = Padding()
    shape = ()

    def for_recipe(self, tuned: bool, options: Options) -> "Waveform":
        return Tuned() if tuned else Plain()

    def convert(self, sample_id: int, decoded: Any, target: Target) -> Example:
        return {"id": sample_id, "values": decoded, "label": target.get("text", target["label"])}


class Plain(Waveform):
    """Decodes as torchcodec's tutorial does."""

    where = "per recording: torchcodec decodes and resamples; in the training process: padding"

    def __init__(self) -> None:
        self.decoder = importlib.import_module("torchcodec.decoders").AudioDecoder

    def decode(self, sample_id: int, source: bytes, target: Target) -> Any:
        data = mp3.for_ffmpeg(bytes(source))
        channels = self.decoder(data, sample_rate=SAMPLE_RATE).get_all_samples().data
        return channels.mean(0).numpy()  # FFmpeg's own mix of two channels is 3 dB louder than their mean


class Tuned(Waveform):
    where = "per recording: libsndfile decodes, soxr resamples; in the training process: sorting by duration, padding"
    decoder_name = "libsndfile"

    def __init__(self) -> None:
        importlib.import_module("soundfile")  # before workers fork
        self.resample = importlib.import_module("soxr").resample

    def decode(self, sample_id: int, source: bytes, target: Target) -> Any:
        return sounds.decode(bytes(source))

    def group_size(self, dataset: Dataset) -> int:
        return max(int(GROUP_S * SAMPLE_RATE / dataset.units_per_sample), 1)

    def of_group(self, samples: list[tuple[int, Any, Target]]) -> list[Example]:
        """Decodes all, and then resamples all. That keeps each library's code in the CPU's cache."""
        decoded = [(sample_id, self.decode(sample_id, source, target), target) for sample_id, source, target in samples]
        return [self.convert(*arguments) for arguments in decoded]

    def convert(self, sample_id: int, decoded: Any, target: Target) -> Example:
        waveform, rate = decoded
        if rate != SAMPLE_RATE:
            waveform = self.resample(waveform, rate, SAMPLE_RATE)
        return super().convert(sample_id, waveform, target)


def build(dataset: Dataset) -> Waveform:
    return Waveform()
