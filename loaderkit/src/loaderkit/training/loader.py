"""The loader that a training script iterates over."""

import atexit
import os
import tempfile
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from loaderkit.dataset.manifest import Dataset, UserError
from loaderkit.dataset.stores import Store
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.request import Feed, Request
from loaderkit.training.devices import DeviceChoice


class Pass(Iterator[tuple[Any, ...]]):
    """One epoch of a loader, which starts when its first batch is asked for."""

    def __init__(self, loader: "Loader", number: int) -> None:
        def batches() -> Iterator[tuple[Any, ...]]:
            loader.set_epoch(number)
            yield from loader

        self._loader, self._batches = loader, batches()

    def __next__(self) -> tuple[Any, ...]:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)

    def close(self) -> None:
        self._batches.close()  # type: ignore[attr-defined]


class Loader:
    """Yields (images, labels) on `device`. For detection, a list of {"labels", "boxes"} stands for the labels.

    Text gives (tokens, next tokens), audio (waveforms, lengths, labels or transcripts), and video (clips, labels).
    """

    def __init__(
        self, read: Callable[[Request], Feed], request: Request, classes: list[str], store: Store, devices: DeviceChoice
    ) -> None:
        self.before_use: Callable[[Loader], None] | None = None  # is called once, before the next pass
        self.classes = classes
        self._read = read
        self._request = request
        self._store = store  # which no other process deletes meanwhile
        self._devices = devices
        self._scratch = tempfile.TemporaryDirectory()
        self._epoch = 0
        self._running: list[Generator[Batch, None, None]] = []
        self._built_for: tuple[int, int, torch.device] | None = None  # the rank, ranks and device of the feed

    @property
    def dataset(self) -> Dataset:
        return self._request.dataset

    @property
    def device(self) -> torch.device:
        return self._devices.current()

    def read_from(self, store: Store) -> None:
        """Has later passes read another store of the same samples."""
        self._store = store
        self._request = replace(self._request, dataset=store.dataset)
        self._drop_feed()

    @cached_property
    def _feed(self) -> Feed:
        """Built on first use, by when the script has joined its ranks."""
        rank, ranks = self._place()
        device = self.device
        nodes = max(ranks // int(os.environ.get("LOCAL_WORLD_SIZE", ranks)), 1)
        scratch = Path(self._scratch.name)
        request = replace(self._request, rank=rank, ranks=ranks, nodes=nodes, device=device, scratch=scratch)
        feed = request.feed_from(self._read)
        self._built_for = (rank, ranks, device)
        atexit.register(_close_if_alive, weakref.ref(self))
        return feed

    def _drop_outdated_feed(self) -> None:
        """A script may ask for the length before it has joined its ranks or chosen its GPU."""
        if self._built_for != (*self._place(), self.device):
            self._drop_feed()

    def _place(self) -> tuple[int, int]:
        if torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))

    def close(self) -> None:
        """Stops the library's threads and processes. Another pass would start them again."""
        self._end_pass()
        self._drop_feed()

    def _drop_feed(self) -> None:
        vars(self).pop("_feed", None)

    def _end_pass(self) -> None:
        while self._running:
            self._running.pop().close()

    def __len__(self) -> int:
        """This rank's batches in an epoch."""
        if not self._running:
            self._drop_outdated_feed()
        feed = self._feed
        return feed.count_steps(self._epoch) if feed.count_steps else feed.steps or 0

    def set_epoch(self, number: int) -> None:
        """Without it, each pass is the next epoch."""
        self._epoch = number

    @property
    def sampler(self) -> "Loader":
        """Where frameworks such as Lightning look for `set_epoch`."""
        return self

    def __call__(self, number: int) -> Pass:
        return Pass(self, number)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        for batch in self.batches():
            yield batch.for_training()

    def batches(self) -> Iterator[Batch]:
        """An epoch, with each sample's place in `dataset.entries()` as `ids`."""
        self._end_pass()  # an epoch that was left, but is still referred to, must not go on beside this one
        if self.before_use:
            self.before_use(self)
            self.before_use = None
        self._drop_outdated_feed()
        self._running.append(epoch := self._batches(self._epoch))
        self._epoch += 1
        yield from epoch
        if epoch not in self._running:
            raise UserError("a new pass over the loader ended this one; to look at batches meanwhile, make another")

    def _batches(self, number: int) -> Generator[Batch, None, None]:
        device = self.device
        label_of = None
        if self.classes != self.dataset.classes:
            places = {name: label for label, name in enumerate(self.classes)}
            label_of = torch.tensor([places[name] for name in self.dataset.classes]).to(device)
        for batch in self._read_epoch(number):
            batch = batch.to(device)
            yield batch if label_of is None else _relabelled(batch, label_of)

    def _read_epoch(self, number: int) -> Generator[Batch, None, None]:
        yield from self._feed.epoch(number)


def _relabelled(batch: Batch, label_of: torch.Tensor) -> Batch:
    if isinstance(batch.labels, list):  # of each image's boxes
        return batch._replace(labels=[label_of[labels] for labels in batch.labels])
    return batch._replace(labels=label_of[batch.labels])


def _close_if_alive(reference: Callable[[], Loader | None]) -> None:
    """A library that is still reading ahead while Python takes itself apart can abort the process."""
    if (loader := reference()) is not None:
        with suppress(ValueError):  # another of the script's threads is in the middle of a batch
            loader.close()
