"""Holding a setting's batches against those of the script's own setting, for the same indices and seeds.

Which worker makes a batch decides its random numbers. So that any two settings can be compared, the generators are
seeded anew just before each batch, in the process that makes it.
"""

from __future__ import annotations

import zlib
from itertools import islice
from typing import Any, Iterator

import torch

from ..delivery import random_generators
from . import trial_loaders
from .batch_difference import Values, difference_between, values_in
from .kept_loaders import LoaderParts
from .trial_messages import Comparison, Setting, TrialRequest

SEED = 1
OTHER_SEED = 1_000_003
CACHED_EPOCHS = 2  # the first fills the cache, and the second reads from it
NOT_REPEATABLE = "the Dataset gives other batches each time, even for the same indices and seeds"


def compare(parts: LoaderParts, request: TrialRequest, original: Setting, count: int) -> Comparison:
    """Compares `count` batches of the request's setting with the original's."""
    setting = request.setting
    has_other_workers = setting.workers != original.workers
    if parts.is_iterable and has_other_workers:
        return Comparison(why_not_compared="an IterableDataset divides its samples by the number of workers")
    if not parts.is_iterable and parts.compared_indices is None:
        parts.compared_indices = list(islice(trial_loaders.continuing_sampler(parts, request), count))

    def read_original(seed: int) -> list[Values]:
        return _read_epochs(parts, request._replace(setting=original), seed, count)[0]

    if parts.original_batches is None:
        parts.original_batches = read_original(SEED)
    expected = parts.original_batches
    epochs = _read_epochs(parts, request, SEED, count)
    if not _difference(expected, epochs, setting.in_order, tolerates_pixels=False):
        return Comparison(is_exact=True)
    difference = _difference(expected, epochs, setting.in_order, tolerates_pixels=setting.loaderkit)
    if not difference:
        return Comparison()
    if _difference(expected, [read_original(SEED)]):
        return Comparison(why_not_compared=NOT_REPEATABLE)
    if has_other_workers and not setting.loaderkit and _difference(expected, [read_original(OTHER_SEED)]):
        return Comparison(why_not_compared="the Dataset's random numbers depend on the number of workers")
    return Comparison(difference=difference)


def _read_epochs(parts: LoaderParts, request: TrialRequest, seed: int, count: int) -> list[list[Values]]:
    dataset = parts.options["dataset"]
    sampler = None
    if parts.compared_indices is not None:
        sampler = SeedingSampler(parts.compared_indices, seed, None if request.setting.workers else dataset)
    generator = torch.Generator()
    loader = trial_loaders.build(parts, request, sampler, generator)
    epochs = []
    for _ in range(CACHED_EPOCHS if request.setting.cache else 1):
        generator.manual_seed(seed)
        if sampler is None:
            _seed_generators(dataset, seed)
        epochs.append([values_in(batch) for batch in islice(loader, count)])
    return epochs


def _difference(
    expected: list[Values], epochs: list[list[Values]], in_order: bool = True, tolerates_pixels: bool = False
) -> str | None:
    """Returns the first difference between the expected batches and those of any of the epochs."""
    for batches in epochs:
        if len(batches) != len(expected):
            return f"{len(batches)} batches came in place of {len(expected)}"
        unmatched = list(batches)
        for wanted in expected:
            candidates = unmatched[:1] if in_order else unmatched
            differences = [difference_between(wanted, batch, tolerates_pixels) for batch in candidates]
            if None not in differences:
                return differences[0]
            del unmatched[differences.index(None)]
    return None


class SeedingSampler:
    """Yields each batch's indices so that the generators are seeded just before the batch is made."""

    def __init__(self, batches: list[Any], seed: int, dataset: Any) -> None:
        """`dataset` is None if workers make the batches."""
        self.batches = batches
        self.seed = seed
        self.dataset = dataset

    def __iter__(self) -> Iterator[Any]:
        for seed, indices in enumerate(self.batches, self.seed):
            if self.dataset is None:
                yield SeedingIndices(indices, seed)
            else:
                _seed_generators(self.dataset, seed)
                yield indices


class SeedingIndices:
    """Becomes the plain indices when a worker unpickles it, and seeds that worker's generators at that moment.

    A wrapper around the Dataset or the `collate_fn` would change the way in which loaderkit makes the batch.
    """

    def __init__(self, indices: Any, seed: int) -> None:
        self.indices = indices
        self.seed = seed

    def __reduce__(self) -> tuple[Any, ...]:
        return _seed_this_worker, (self.indices, self.seed)


def _seed_this_worker(indices: Any, seed: int) -> Any:
    _seed_generators(torch.utils.data._utils.worker._worker_info.dataset, seed)
    return indices


def _seed_generators(dataset: Any, seed: int) -> None:
    """Seeds the global generators and those that the Dataset holds, each by its name."""
    for found in random_generators.find({"dataset": dataset}) or []:
        generator = found.reference.value
        own_seed = zlib.crc32(f"{found.name} {seed}".encode())
        if isinstance(generator, torch.Generator):
            generator.manual_seed(own_seed)
        elif hasattr(generator, "seed"):  # Python's, and NumPy's RandomState
            generator.seed(own_seed)
        else:
            generator.bit_generator.state = type(generator.bit_generator)(own_seed).state
