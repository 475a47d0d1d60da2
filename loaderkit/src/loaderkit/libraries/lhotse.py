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
from loaderkit.feeding.request import Feed, Request
from loaderkit.feeding.sequences import Sequences
from loaderkit.media.audio.padding import as_labels, padded, recordings_of
from loaderkit.media.traits import SAMPLE_RATE

ABOUT = {
    "packages": ["lhotse"],
    "s3_packages": ["s3torchconnector"],
    "api": "lhotse.dataset.DynamicBucketingSampler, in torchdata's StatefulDataLoader",
    "format": "files",
    "reads": ["files"],
    "unsupported": {"images": "it is for audio"},
    "tuned": "libsndfile and soxr for its own loading, more buckets, and workers that live on",
    "resume": "the sampler's state_dict, through StatefulDataLoader",
    "media": {"audio": {"tuned": "libsndfile and soxr for its own loading, more buckets, and workers that live on"}},
}

BUCKETS, TUNED_BUCKETS = 10, 30  # its default, and what its recipes use
BUFFER = 20_000  # cuts that it shuffles and sorts at once


def read(request: Request) -> Feed:
    files, mean_s = FileDataset(request), request.dataset.units_per_sample / SAMPLE_RATE
    cuts = CutSet.from_cuts(_cut(place, files.paths[place], target) for place, (_, target) in enumerate(files.listed))
    # Each bucket ends an epoch on a short batch, so few recordings get fewer buckets.
    buckets = min(TUNED_BUCKETS if request.tuned else BUCKETS, len(files) // request.batch_size + 1, len(files))
    warnings.filterwarnings("ignore", ".*(is intended to be used with lazy|eagerly read CutSet)")

    def sampler_for(epoch: int) -> DynamicBucketingSampler:
        # Its buffer mixes only so far, and a folder of classes is sorted.
        mixed = cuts.shuffle(rng=random.Random(request.seed))
        settings = {"seed": request.seed, "world_size": request.ranks, "rank": request.rank, "buffer_size": BUFFER}
        sampler = DynamicBucketingSampler(
            mixed, max_duration=request.batch_size * mean_s, num_buckets=max(buckets, 2), shuffle=True, **settings
        )
        sampler.set_epoch(epoch)
        return sampler

    class Batches(torch.utils.data.Dataset):
        def __getitem__(self, some: CutSet) -> Sequences:
            places = [int(cut.recording_id) for cut in some]  # it renames a cut that it repeats to even out ranks
            if request.tuned:
                return padded(recordings_of(request.collate(files.__getitems__(places))))
            ready = (
                _at_16_khz(cut, files.fetch(at)[1] if request.remote else b"")
                for at, cut in zip(places, some, strict=True)
            )
            waveforms, lengths = collate_audio(CutSet.from_cuts(ready), mono_downmix=True)
            ids, targets = zip(*(files.listed[place] for place in places), strict=True)
            labels = as_labels([target.get("text", target["label"]) for target in targets])
            return Sequences(torch.tensor(ids), waveforms, labels, lengths.long())

    sampler = sampler_for(0)
    settings: dict[str, Any] = request.loader_settings() | {"batch_size": None, "collate_fn": lambda batch: batch}
    loader = StatefulDataLoader(Batches(), sampler=sampler, persistent_workers=request.persistent, **settings)

    def epoch(number: int) -> Iterable[Sequences]:
        sampler.set_epoch(number)
        return loader

    feed = Feed(
        epoch, request.read_ahead, count_steps=lambda number: sum(1 for _ in sampler_for(number)), by_duration=True
    )
    feed.operators = "" if request.tuned else "per batch: Lhotse decodes, resamples and pads"
    return replace(feed, state_dict=loader.state_dict, load_state_dict=loader.load_state_dict)


def _cut(place: int, path: str, target: dict[str, Any]) -> Any:
    source = AudioSource("file", list(range(target["channels"])), path)
    return Recording(str(place), [source], target["rate"], target["frames"], target["frames"] / target["rate"]).to_cut()


def _at_16_khz(cut: Any, fetched: bytes) -> Any:
    if fetched:
        source = replace(cut.recording.sources[0], type="memory", source=fetched)
        cut = replace(cut, recording=replace(cut.recording, sources=[source]))
    return cut.resample(SAMPLE_RATE)
