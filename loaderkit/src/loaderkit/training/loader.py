"""The loader that a training script iterates over. It is a thin wrapper on the feed that is audited and timed.

A *pass* is one iteration over the loader, which reads one epoch.
"""

import atexit
import os
import tempfile
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch.utils.data import DataLoader, default_collate

from loaderkit.errors import UserError
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.randomness import Draws, derive_seed
from loaderkit.feeding.request import Feed, Request
from loaderkit.training.collating import collated
from loaderkit.training.devices import DeviceChoice
from loaderkit.training.fixed import FixedAttributes
from loaderkit.training.position import Position
from loaderkit.training.repeats import RepeatWatch
from loaderkit.training.sampler import ALREADY_SPLIT, Place, RankSampler, RefusingBatchSampler, current_place
from loaderkit.training.samples import Samples

COLLATING = 1  # mixed into the seeds of `collate_fn`, so that they differ from the samples' seeds
LIGHTNING_SEEDING = "pl_worker_init_function"


@dataclass(frozen=True)
class LoaderSettings:
    """What a loader needs besides its dataset."""

    library: str
    read: Callable[[Request], Feed]
    devices: DeviceChoice
    drop_last: bool
    collate_fn: Callable[[list[Any]], Any] | None
    resumes_with_other: tuple[str, ...] = ()  # the settings that may differ from those of a saved state
    repeat_watch: RepeatWatch | None = None


class Situation(NamedTuple):
    """The rank, device and data that a feed was built for. If a script changes any of them, the feed is rebuilt."""

    place: Place
    device: torch.device
    data_folder: Path


class Loader(FixedAttributes, DataLoader):
    """Yields (images, labels) on `device`. For detection, a list of {"labels", "boxes"} stands for the labels.

    Text gives (tokens, next tokens), audio (waveforms, lengths, labels or transcripts), and video (clips, labels).
    It has a DataLoader's attributes, but the batches come from the recipe's library. `Recipe.make_loader` makes one.
    """

    # Accelerate's `prepare` returns a loader with this mark as it is, and would otherwise build a plain one.
    _is_accelerate_prepared = True

    FIXED: ClassVar = {
        "num_workers": "give `num_workers` to make_loader",
        "generator": "give `seed` to make_loader",
        "worker_init_fn": "each sample is seeded already, by make_loader's `seed`",
        "prefetch_factor": "set `prefetch` in OPTIONS",
        **dict.fromkeys(("pin_memory", "timeout", "multiprocessing_context"), "its library decides that"),
    }

    def __init__(self, dataset: Samples, settings: LoaderSettings, **rebuilt_with: Any) -> None:
        """`rebuilt_with` takes the DataLoader arguments that Lightning adds when it rebuilds a loader to predict."""
        if rebuilt_with:
            _require_own_sampler(rebuilt_with)
        request = dataset.request
        sampler = RankSampler(dataset, shuffle=request.augment, seed=request.seed, on_set_epoch=self.set_epoch)
        super().__init__(
            dataset,
            batch_size=request.batch_size,
            sampler=sampler,
            num_workers=request.workers,
            collate_fn=settings.collate_fn,
            drop_last=settings.drop_last,
        )
        # DataLoader forbids assigning to this attribute.
        object.__setattr__(self, "batch_sampler", RefusingBatchSampler(sampler, self.batch_size, self.drop_last))
        self.settings = settings
        self._scratch = tempfile.TemporaryDirectory()
        self._position = Position()
        self._running: Generator[Batch, None, None] | None = None  # the last pass that was started
        self._built_feed: Feed | None = None
        self._built_for: Situation | None = None
        self._repeat_watch = settings.repeat_watch  # set to None once the script calls `set_epoch`

    def _is_a_change(self, name: str, value: Any) -> bool:
        # Lightning's `seed_everything(workers=True)` adds a function that only seeds the workers.
        if name == "worker_init_fn" and getattr(getattr(value, "func", None), "__name__", "") == LIGHTNING_SEEDING:
            return False
        if name == "multiprocessing_context":  # it is a property, which has no value until it is first set
            return value is not None
        return super()._is_a_change(name, value)

    @property
    def classes(self) -> list[str]:
        """The names of the classes, in the order of the labels."""
        return self.dataset.classes

    @property
    def device(self) -> torch.device:
        return self.settings.devices.current()

    @property
    def epoch(self) -> int:
        """The number of the next pass."""
        return self.sampler.epoch

    def set_epoch(self, number: int) -> None:
        """Makes the next pass that epoch. Without it, each pass is the epoch after the last."""
        self.sampler.epoch = number
        self._repeat_watch = None

    def __call__(self, number: int) -> "Pass":
        """Returns an iterator over that epoch."""
        return Pass(self, number)

    def __len__(self) -> int:
        """Returns the number of this rank's batches in an epoch."""
        if not self._running:
            self._drop_outdated_feed()
        feed = self._feed
        if self.drop_last:
            return self._full_steps(feed)
        if feed.count_steps:
            return feed.count_steps(self.epoch)
        if feed.steps is None:  # frameworks take this error to mean that they must read to the end
            raise TypeError(f"{self.settings.library} streams this data, so the number of its batches isn't known")
        return feed.steps

    def __iter__(self) -> Iterator[Any]:
        for batch in self.batches():
            if self.collate_fn is default_collate:
                yield batch.for_training()
            else:
                yield self._collated(batch)

    def batches(self) -> Iterator[Batch]:
        """Yields an epoch, with each sample's place in `dataset.entries()` as `ids`. It skips `collate_fn`."""
        self._end_pass()  # stop an unfinished earlier pass, whose iterator the script may still hold
        self.dataset.get_ready()
        self._drop_outdated_feed()
        number = self.epoch
        if self._repeat_watch:
            self._repeat_watch.pass_starts(self.dataset.request, number)
        this_pass = self._finished_batches(number)
        self._running = this_pass
        self.sampler.epoch += 1
        yield from this_pass
        if self._running is not this_pass:
            raise UserError("a new pass over the loader ended this one; to look at batches meanwhile, make another")
        if self._repeat_watch:
            self._repeat_watch.pass_ends(self.dataset.request, number)

    def close(self) -> None:
        """Stops the library's threads and processes. Another pass would start them again."""
        self._end_pass()
        self._drop_feed()

    def _finished_batches(self, number: int) -> Generator[Batch, None, None]:
        device = self.device
        labels = self.dataset.labels_by_stored_label()
        label_of = None if labels is None else torch.tensor(labels).to(device)
        if self.drop_last:
            self._full_steps(self._feed)  # raises if the library can't obey `drop_last`
        for batch in self._read_epoch(number):
            batch = batch.to(device)
            yield batch if label_of is None else _relabelled(batch, label_of)

    def _read_epoch(self, number: int) -> Generator[Batch, None, None]:
        """Yields the batches that are to be delivered, and moves the position along."""
        self._position = Position(number)
        with closing(self._library_batches(number)) as batches:
            for batch in batches:
                if not self._is_dropped(batch):
                    self._position.step += 1
                    yield batch

    def _library_batches(self, number: int) -> Generator[Batch, None, None]:
        yield from self._feed.epoch(number)

    def _is_dropped(self, batch: Batch) -> bool:
        """Returns whether `drop_last` leaves this batch out.

        With some libraries, training's one short batch needn't be the last. An earlier batch of validation is short
        only if it has lost an unreadable file, and its other samples still count.
        """
        if not self.drop_last:
            return False
        # Dropped even if full, as another rank's batch at this step may be short.
        if self._position.step >= self._full_steps(self._feed):
            return True
        return self.dataset.request.augment and len(batch.inputs) < self.batch_size

    def _collated(self, batch: Batch) -> Any:
        """Calls `collate_fn` with random numbers of its own, which are the same for this step in a resumed run."""
        position = self._position
        seed = derive_seed(self.dataset.request.seed, current_place().rank, position.epoch, position.step, COLLATING)
        with Draws(seed).as_global():
            return collated(batch.for_training(), self.collate_fn, self.device)

    def _full_steps(self, feed: Feed) -> int:
        """Returns the number of batches with `drop_last`, or refuses that."""
        if feed.full_steps is None:
            raise refusal_of_drop_last(self.settings.library)
        return feed.full_steps

    @property
    def _feed(self) -> Feed:
        """The library's feed. It is built on first use, by when the script has joined its ranks."""
        if self._built_feed is None:
            self._built_for = self._situation()
            self._built_feed = self._build_feed(self._built_for)
            atexit.register(_close_if_alive, weakref.ref(self))
        return self._built_feed

    def _build_feed(self, situation: Situation) -> Feed:
        rank, ranks = situation.place
        ranks_per_node = int(os.environ.get("LOCAL_WORLD_SIZE", ranks))
        request = replace(
            self.dataset.request,
            rank=rank,
            ranks=ranks,
            nodes=max(ranks // ranks_per_node, 1),
            device=situation.device,
            scratch=Path(self._scratch.name),
        )
        return request.feed_from(self.settings.read)

    def _situation(self) -> Situation:
        return Situation(current_place(), self.device, self.dataset.manifest.folder)

    def _drop_outdated_feed(self) -> None:
        """Drops the feed if the rank, device or data has changed since it was built, as for an early `len(loader)`."""
        if self._built_for != self._situation():
            self._drop_feed()

    def _drop_feed(self) -> None:
        self._built_feed = None

    def _end_pass(self) -> None:
        running = self._running
        self._running = None
        if running:
            running.close()


class Pass(Iterator[Any]):
    """One epoch of a loader, which starts when its first batch is asked for."""

    def __init__(self, loader: Loader, number: int) -> None:
        def batches() -> Generator[Any, None, None]:
            loader.set_epoch(number)
            yield from loader

        self._loader = loader
        self._batches = batches()

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)

    def close(self) -> None:
        self._batches.close()


def refusal_of_drop_last(library: str) -> UserError:
    return UserError(
        f"{library} can't obey `drop_last` on this data, as other batches than the last may be short, "
        "and dropping those could leave the ranks with unequal numbers of steps"
    )


def _require_own_sampler(arguments: dict[str, Any]) -> None:
    """Refuses to be rebuilt with another sampler, as the library would not follow it."""
    sampler = arguments.get("sampler")
    if sampler is None:
        sampler = getattr(arguments.get("batch_sampler"), "sampler", None)
    if not isinstance(sampler, RankSampler):
        raise UserError(ALREADY_SPLIT)


def _relabelled(batch: Batch, label_of: torch.Tensor) -> Batch:
    if isinstance(batch.labels, list):  # a tensor for each image, with the labels of its boxes
        return batch._replace(labels=[label_of[labels] for labels in batch.labels])
    return batch._replace(labels=label_of[batch.labels])


def _close_if_alive(reference: Callable[[], Loader | None]) -> None:
    """Closes a loader at exit. A library that is still reading ahead while Python shuts down can abort the process."""
    loader = reference()
    if loader is not None:
        with suppress(ValueError):  # another of the script's threads is in the middle of a batch
            loader.close()
