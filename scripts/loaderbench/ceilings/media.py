"""The stages of text, audio and video, in the tuned recipe's forms."""

import random
from typing import Any

import torch

from loaderbench.ceilings.plain import Forms
from loaderbench.manifest import Dataset
from loaderkit.media.staged import InStages

# By medium: the most samples, and the most of their bytes, that a pass has.
MOST = {"text": (2000, 0.4e6), "audio": (64, 20e6), "video": (24, 50e6)}
DECODERS = {"text": "Python", "audio": "libsndfile", "video": "PyAV"}
DECODED_CLIPS = 4  # that are kept for the later stages, as one of 4K frames takes 200 MB


def forms(dataset: Dataset, transform: InStages, seed: int) -> tuple[Forms, dict[str, float]]:
    """And for each stage, how many samples of mean length a pass stands for."""
    most, most_bytes = MOST[dataset.medium]
    count = max(min(most, dataset.count, int(most_bytes * dataset.count / dataset.total_bytes)), 1)
    indexed = dataset.indexed()
    entries = [indexed[place] for place in random.Random(seed).sample(range(dataset.count), count)]
    stored = [
        (each.id, dataset.location(each) if transform.takes_paths else dataset.read(each), each.target)
        for each in entries
    ]
    kept = stored[:DECODED_CLIPS] if dataset.medium == "video" else stored
    decoded = [(sample_id, transform.decode(sample_id, source, target), target) for sample_id, source, target in kept]
    examples = [transform.convert(*each) for each in decoded]
    fill = transform.batching.filler(transform, len(examples), torch.device("cpu"))

    def worth(samples: list[Any]) -> float:
        return sum(target.get("length", 1) for _, _, target in samples) / dataset.units_per_sample

    return {
        ("decode", DECODERS[dataset.medium]): lambda: all(transform.decode(*each) is not None for each in stored),
        ("transform", "tuned"): lambda: all(transform.convert(*each) for each in decoded),
        ("collate", "tuned"): lambda: fill(map(dict, examples)),
    }, {"decode": worth(stored), "transform": worth(kept), "collate": worth(kept)}
