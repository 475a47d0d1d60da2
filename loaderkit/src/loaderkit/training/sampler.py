"""The `sampler` and `batch_sampler` of a loader.

The loader's library decides the order of the samples. These two are what scripts and frameworks look at.
"""

import math
import os
import weakref
from collections.abc import Callable, Iterator, Sized
from typing import ClassVar, NamedTuple

import torch
from torch.utils.data import BatchSampler, DistributedSampler

from loaderkit.errors import UserError
from loaderkit.training.fixed import FixedAttributes

ALREADY_SPLIT = (
    "loaderkit's loader is already split over the ranks, and a DataLoader that is rebuilt from its parts could lose "
    "or repeat samples. Iterate over the loader itself"
)


class Place(NamedTuple):
    rank: int
    ranks: int


def current_place() -> Place:
    """Returns this process's rank and the number of ranks: torch.distributed's, or else the launcher's."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return Place(torch.distributed.get_rank(), torch.distributed.get_world_size())
    return Place(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))


class RankSampler(FixedAttributes, DistributedSampler):
    """This rank's share of a dataset. It follows a script that joins its ranks after it has made its loaders.

    As it is a DistributedSampler, frameworks such as Lightning don't split the data a second time.
    """

    FIXED: ClassVar = {
        "seed": "give `seed` to make_loader",
        "shuffle": "a training loader shuffles, and one with train=False doesn't",
        "drop_last": "give `drop_last` to make_loader",
    }

    def __init__(self, dataset: Sized, shuffle: bool, seed: int, on_set_epoch: Callable[[int], None]) -> None:
        self.dataset = dataset
        self.shuffle = shuffle
        self.seed = seed
        self.drop_last = False
        self.epoch = 0
        # A strong reference would make a cycle, and a loader's workers would live on until garbage is collected.
        self._on_set_epoch = weakref.WeakMethod(on_set_epoch)

    @property
    def rank(self) -> int:
        return current_place().rank

    @property
    def num_replicas(self) -> int:
        return current_place().ranks

    @property
    def num_samples(self) -> int:
        return math.ceil(len(self.dataset) / self.num_replicas)

    @property
    def total_size(self) -> int:
        return self.num_samples * self.num_replicas

    def __len__(self) -> int:
        """Returns the size of the largest share on every rank, as DistributedSampler does.

        Some scripts run an extra validation pass if `len(sampler) * world_size` is less than the dataset's length.
        No sample is left out here, so they must not.
        """
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        if self.shuffle:
            return super().__iter__()
        return iter(unpadded_share(len(self.dataset), self.rank, self.num_replicas))

    def set_epoch(self, epoch: int) -> None:
        """Makes the loader's next pass that epoch."""
        self.epoch = epoch
        tell_loader = self._on_set_epoch()
        if tell_loader:
            tell_loader(epoch)


def unpadded_share(count: int, rank: int, ranks: int) -> range:
    """Returns one rank's samples for validation. Padding the shares to one size would count some samples twice."""
    return range(rank, count, ranks)


class RefusingBatchSampler(FixedAttributes, BatchSampler):
    """Stops a framework that builds its own DataLoader on a loader's `batch_sampler`.

    Some split those batches over the ranks, and others take them to be split already, so no answer suits all.
    """

    FIXED: ClassVar = {
        "batch_size": "give `batch_size` to make_loader",
        "drop_last": "give `drop_last` to make_loader",
        "sampler": "its library decides the order",
    }

    def __iter__(self) -> Iterator[list[int]]:
        raise UserError(ALREADY_SPLIT)
