"""The stages of text, audio and video, in the tuned recipe's forms."""

import random
from dataclasses import dataclass
from typing import Any

import torch

from loaderbench.ceilings.plain import Forms
from loaderbench.ceilings.timing import WithSetUp, for_each
from loaderkit.dataset.manifest import Dataset, Target
from loaderkit.media.staged import InStages
from loaderkit.media.text import race
from loaderkit.media.text.encoding import new_encoder
from loaderkit.media.text.presets.tokenise import Tokenise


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


# A tokenizer is timed on new documents, after as many others have filled its cache of words.
TOKENIZING_S = 0.2  # for each of the two sets of documents, at the rate that the scan found
MOST_TOKENIZED_BYTES = 16e6  # in each set

Stored = tuple[int, Any, Target]  # a sample's id, its bytes or path, and its target


def forms(dataset: Dataset, transform: InStages, seed: int) -> tuple[Forms, dict[str, float]]:
    """Returns the work of each stage, and how many samples of mean length one pass of it stands for."""
    limits = LIMITS[dataset.medium]
    count = min(limits.samples, _samples_in(dataset, limits.stored_bytes))
    stored = _draw(dataset, transform, count, seed)
    decoded = _decoded(transform, stored[: limits.kept_decoded])
    examples = [transform.convert(*arguments) for arguments in decoded]
    fill = transform.batching.filler(transform, len(examples), torch.device("cpu"))

    works: Forms = {
        ("decode", transform.decoder_name): for_each(transform.decode, stored),
        ("transform", "tuned"): for_each(transform.convert, decoded),
        ("collate", "tuned"): lambda: fill(map(dict, examples)),
    }
    samples_per_pass = {
        "decode": _in_mean_samples(dataset, stored),
        "transform": _in_mean_samples(dataset, decoded),
        "collate": _in_mean_samples(dataset, decoded),
    }
    if isinstance(transform, Tokenise) and transform.library:
        works["transform", "tuned"], samples_per_pass["transform"] = _on_new_documents(dataset, transform, seed)
    return works, samples_per_pass


def _on_new_documents(dataset: Dataset, transform: Tokenise, seed: int) -> tuple[WithSetUp, float]:
    """Returns the work of tokenising documents that the library hasn't seen, and how many mean samples that is.

    A library is up to several times as fast on documents whose words it has cached, so each pass loads it anew.
    """
    library = transform.library
    assert library
    text_bytes = LIMITS["text"].stored_bytes
    result = race.results_in(dataset.settings).get(library)
    if result:
        bytes_per_s = result.rate * dataset.total_bytes / dataset.units
        text_bytes = min(bytes_per_s * TOKENIZING_S, MOST_TOKENIZED_BYTES)
    count = min(2 * _samples_in(dataset, text_bytes), dataset.count)
    documents = _decoded(transform, _draw(dataset, transform, count, seed))
    warm_up = for_each(transform.convert, documents[: count // 2])
    timed = documents[count // 2 :]

    def set_up() -> None:
        transform.encoder = new_encoder(dataset.folder, library, dataset.settings)
        warm_up()

    return WithSetUp(set_up, for_each(transform.convert, timed)), _in_mean_samples(dataset, timed)


def _samples_in(dataset: Dataset, stored_bytes: float) -> int:
    """Returns how many of the dataset's samples have about so many bytes, but at least one."""
    fitting = int(stored_bytes * dataset.count / dataset.total_bytes)
    return max(min(fitting, dataset.count), 1)


def _draw(dataset: Dataset, transform: InStages, count: int, seed: int) -> list[Stored]:
    """Returns so many distinct random samples, as a loader would hand them to the transform."""
    entries = dataset.indexed()
    stored = []
    for place in random.Random(seed).sample(range(dataset.count), count):
        entry = entries[place]
        source = dataset.location(entry) if transform.takes_paths else dataset.read(entry)
        stored.append((entry.id, source, entry.target))
    return stored


def _decoded(transform: InStages, stored: list[Stored]) -> list[Stored]:
    """Returns the samples with their decoded form in place of their bytes."""
    return [(sample_id, transform.decode(sample_id, source, target), target) for sample_id, source, target in stored]


def _in_mean_samples(dataset: Dataset, samples: list[Stored]) -> float:
    """Returns how many samples of mean length these amount to."""
    return sum(target.get("length", 1) for _, _, target in samples) / dataset.units_per_sample
