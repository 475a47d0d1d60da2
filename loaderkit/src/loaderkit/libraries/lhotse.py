"""Lhotse: cuts of loose recordings, in batches that its sampler forms by their durations."""

import random
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from lhotse import AudioSource, CutSet, Recording
from lhotse.dataset import DynamicBucketingSampler
from lhotse.dataset.collation import collate_audio
from torchdata.stateful_dataloader import StatefulDataLoader

from loaderkit.dataset.loose_files import FileDataset
from loaderkit.dataset.source import Options
from loaderkit.feeding.request import Feed, Request
from loaderkit.feeding.sequences import Sequences
from loaderkit.media.audio import mp3
from loaderkit.media.audio.padding import Recordings, as_labels
from loaderkit.media.audio.sounds import COUNTED
from loaderkit.media.traits import SAMPLE_RATE

ABOUT = {
    "packages": ["lhotse"],
    "s3_packages": ["s3torchconnector"],
    "api": "lhotse.dataset.DynamicBucketingSampler, in torchdata's StatefulDataLoader",
    "format": "files",
    "reads": ["files"],
    "unsupported": {"images": "it is for audio"},
    "tuned": "keeps its workers between epochs",
    "resume": "the sampler's state_dict, through StatefulDataLoader",
    "seeded": True,
    "decodes_itself": True,
    "media": {
        "audio": {
            "tuned": "decodes with libsndfile and soxr; sorts into more buckets; keeps its workers between epochs"
        }
    },
}

BUCKETS = 10  # its default
TUNED_BUCKETS = 30  # as in its recipes
BUFFER = 20_000  # cuts that it shuffles and sorts at once
MP3_NOTE = "its decoder can cut short an MP3 that states no length, so the adapter adds the length as it reads each one"


def has_full_batches(options: Options, streams: bool) -> bool:
    """Returns False, as Lhotse sizes its batches by duration, not by the number of recordings."""
    return False


def read(request: Request) -> Feed:
    files = FileDataset(request)
    cuts = CutSet.from_cuts(_cut(place, files.paths[place], target) for place, (_, target) in enumerate(files.listed))
    mean_seconds = request.dataset.units_per_sample / SAMPLE_RATE
    # Each bucket ends an epoch on a short batch, so few recordings get fewer buckets.
    buckets = min(TUNED_BUCKETS if request.tuned else BUCKETS, len(files) // request.batch_size + 1, len(files))
    warnings.filterwarnings("ignore", ".*(is intended to be used with lazy|eagerly read CutSet)")

    def sampler_for(epoch: int) -> DynamicBucketingSampler:
        sampler = DynamicBucketingSampler(
            # The sampler shuffles only within its buffer, and the cuts come sorted by class.
            cuts.shuffle(rng=random.Random(request.seed)),
            max_duration=request.batch_size * mean_seconds,
            num_buckets=max(buckets, 2),
            shuffle=True,
            seed=request.seed,
            world_size=request.ranks,
            rank=request.rank,
            buffer_size=BUFFER,
        )
        sampler.set_epoch(epoch)
        return sampler

    sampler = sampler_for(0)
    loader = request.data_loader(
        Batches(request, files), StatefulDataLoader, sampler=sampler, batch_size=None, collate_fn=lambda batch: batch
    )

    def epoch(number: int) -> Iterable[Sequences]:
        request.set_epoch(number)
        sampler.set_epoch(number)
        return loader

    has_counted_mp3s = any(COUNTED in target for _, target in files.listed)
    return Feed(
        epoch,
        request.read_ahead,
        notes=[MP3_NOTE] if has_counted_mp3s and not request.tuned else [],
        count_steps=lambda number: sum(1 for _ in sampler_for(number)),
        by_duration=True,
        operators="" if request.tuned else "per batch: Lhotse decodes, resamples and pads",
        state_dict=loader.state_dict,
        load_state_dict=loader.load_state_dict,
    )


class Batches(torch.utils.data.Dataset):
    """Loads the cuts that the sampler has put into one batch."""

    def __init__(self, request: Request, files: FileDataset) -> None:
        self.request = request
        self.files = files

    def __getitem__(self, cuts: CutSet) -> Sequences:
        places = [int(cut.recording_id) for cut in cuts]  # it renames a cut that it repeats to even out ranks
        if self.request.tuned:
            return Recordings.of_examples(self.files.__getitems__(places)).padded()
        resampled = []
        for place, cut in zip(places, cuts, strict=True):
            _, target = self.files.listed[place]
            if self.request.remote or COUNTED in target:
                _, data = self.files.fetch(place)
                cut = _in_memory(cut, mp3.for_libsndfile(data))
            resampled.append(cut.resample(SAMPLE_RATE))
        waveforms, lengths = collate_audio(CutSet.from_cuts(resampled), mono_downmix=True)
        ids, targets = zip(*(self.files.listed[place] for place in places), strict=True)
        labels = as_labels([target.get("text", target["label"]) for target in targets])
        return Sequences(torch.tensor(ids), waveforms, labels, lengths.long())


def _cut(place: int, path: str, target: dict[str, Any]) -> Any:
    source = AudioSource("file", list(range(target["channels"])), path)
    seconds = target["frames"] / target["rate"]
    return Recording(str(place), [source], target["rate"], target["frames"], seconds).to_cut()


def _in_memory(cut: Any, data: bytes) -> Any:
    """Returns the cut with these bytes in place of its file."""
    source = replace(cut.recording.sources[0], type="memory", source=data)
    return replace(cut, recording=replace(cut.recording, sources=[source]))
