"""The stages of text, audio and video, in the tuned recipe's forms."""

import random
from dataclasses import dataclass
from typing import Any

import torch

from loaderbench.ceilings.plain import Forms
from loaderbench.ceilings.timing import for_each
from loaderkit.dataset.manifest import Dataset
from loaderkit.media.staged import InStages


@dataclass(frozen=True)
class Limits:
    """How much one timed pass may work on."""

    samples: int
    stored_bytes: float
    kept_decoded: int | None = None  # samples that are kept for the later stages, if not all


LIMITS = {
    "text": Limits(samples=2000, stored_bytes=0.4e6),
    "audio": Limits(samples=64, stored_bytes=20e6),
    "video": Limits(samples=24, stored_bytes=50e6, kept_decoded=4),  # one clip of 4K frames takes 200 MB
}


def forms(dataset: Dataset, transform: InStages, seed: int) -> tuple[Forms, dict[str, float]]:
    """Returns the work of each stage, and how many samples of mean length one pass of it stands for."""
    limits = LIMITS[dataset.medium]
    fitting = int(limits.stored_bytes * dataset.count / dataset.total_bytes)
    count = max(min(limits.samples, dataset.count, fitting), 1)
    entries = dataset.indexed()
    stored = []
    for place in random.Random(seed).sample(range(dataset.count), count):
        entry = entries[place]
        source = dataset.location(entry) if transform.takes_paths else dataset.read(entry)
        stored.append((entry.id, source, entry.target))
    kept = stored[: limits.kept_decoded]
    decoded = [(sample_id, transform.decode(sample_id, source, target), target) for sample_id, source, target in kept]
    examples = [transform.convert(*arguments) for arguments in decoded]
    fill = transform.batching.filler(transform, len(examples), torch.device("cpu"))

    def mean_samples(samples: list[Any]) -> float:
        return sum(target.get("length", 1) for _, _, target in samples) / dataset.units_per_sample

    works = {
        ("decode", transform.decoder_name): for_each(transform.decode, stored),
        ("transform", "tuned"): for_each(transform.convert, decoded),
        ("collate", "tuned"): lambda: fill(map(dict, examples)),
    }
    return works, {"decode": mean_samples(stored), "transform": mean_samples(kept), "collate": mean_samples(kept)}
