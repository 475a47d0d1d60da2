"""The loader that a training script iterates over."""

import atexit
import os
import sys
import tempfile
import warnings
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils.data import DataLoader

from loaderbench.portable.as_is import can_read
from loaderbench.portable.batches import Batch, threads_kept
from loaderbench.portable.dataset import Dataset, Options, Source, UserError
from loaderbench.portable.files import FileDataset
from loaderbench.portable.index import NoSuchSplit
from loaderbench.portable.request import Feed, Request
from loaderbench.portable.s3 import explained_errors, split_url, usual_settings
from loaderbench.portable.shrinking import Shrink
from loaderbench.portable.stores import Store
from loaderbench.portable.trees import located, open_tree
from loaderbench.portable.validation import without_augmentation


class Pass(Iterator[tuple[torch.Tensor, Any]]):
    """One epoch of a loader, which starts when its first batch is asked for."""

    def __init__(self, loader: "Loader", number: int) -> None:
        def batches() -> Iterator[tuple[torch.Tensor, Any]]:
            loader.set_epoch(number)
            yield from loader

        self._loader, self._batches = loader, batches()

    def __next__(self) -> tuple[torch.Tensor, Any]:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)

    def close(self) -> None:
        self._batches.close()  # type: ignore[attr-defined]


class Loader:
    """Yields (images, labels) on `device`. For detection, a list of {"labels", "boxes"} stands for the labels."""

    def __init__(self, read: Callable[[Request], Feed], request: Request, classes: list[str], store: Store) -> None:
        self.classes, self.dataset, self.device = classes, request.dataset, request.device
        self._read, self._request, self._store, self._scratch = read, request, store, tempfile.TemporaryDirectory()
        self._epoch, self._running = 0, list[Generator[Batch, None, None]]()

    @cached_property
    def _feed(self) -> Feed:
        """Built on first use, by when the script has joined its ranks."""
        if torch.distributed.is_initialized():
            rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
        else:
            rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        feed = self._read(replace(self._request, rank=rank, ranks=ranks, scratch=Path(self._scratch.name)))
        atexit.register(_close_if_alive, weakref.ref(self))
        return feed

    def close(self) -> None:
        """Stops the library's threads and processes. Another pass would start them again."""
        self._end_pass()
        vars(self).pop("_feed", None)

    def _end_pass(self) -> None:
        while self._running:
            self._running.pop().close()

    def __len__(self) -> int:
        """This rank's batches in an epoch."""
        return self._feed.steps or 0

    def set_epoch(self, number: int) -> None:
        """Without it, each pass is the next epoch."""
        self._epoch = number

    def __call__(self, number: int) -> Pass:
        return Pass(self, number)

    def __iter__(self) -> Iterator[tuple[torch.Tensor, Any]]:
        for batch in self.batches():
            if batch.boxes is None:
                yield batch.images, batch.labels
            else:
                pairs = zip(batch.labels, batch.boxes, strict=True)
                yield batch.images, [{"labels": labels, "boxes": boxes} for labels, boxes in pairs]

    def batches(self) -> Iterator[Batch]:
        """An epoch, with each sample's place in `dataset.entries()` as `ids`."""
        self._end_pass()  # an epoch that was left, but is still referred to, must not go on beside this one
        self._running.append(epoch := self._batches(self._epoch))
        self._epoch += 1
        yield from epoch
        if epoch not in self._running:
            raise UserError("a new pass over the loader ended this one; to look at batches meanwhile, make another")

    def _batches(self, number: int) -> Generator[Batch, None, None]:
        same, places = self.classes == self.dataset.classes, {name: label for label, name in enumerate(self.classes)}
        relabel = torch.tensor([places[name] for name in self.dataset.classes])
        for batch in self._feed.epoch(number):
            if not same:
                labels = relabel[batch.labels] if batch.boxes is None else [relabel[each] for each in batch.labels]
                batch = batch._replace(labels=labels)
            yield batch.to(self.device)

    def follow(self, classes: list[str]) -> None:
        """For a validation loader that was made before its training loader."""
        if classes == self.classes or not set(self.dataset.classes) <= set(classes):
            return
        if self._running:
            warnings.warn(
                f"the labels of {self.dataset.origin} differ from these; make this loader first", stacklevel=4
            )
        else:
            self.classes = classes


def _close_if_alive(reference: Callable[[], Loader | None]) -> None:
    """A library that is still reading ahead while Python takes itself apart can abort the process."""
    if (loader := reference()) is not None:
        with suppress(ValueError):  # another of the script's threads is in the middle of a batch
            loader.close()


@dataclass
class Recipe:
    """How loaders are made."""

    library: Callable[[], ModuleType]
    reader: ModuleType
    source: Source
    transform: Callable[[Dataset], Any]
    tuned: bool
    workers: int
    options: Options
    stores: Path
    device: torch.device
    storage: str = "source"  # a bucket is read where it lies if the library can; "local" copies it; or a URL for stores
    levels: dict[str, list[float]] = field(default_factory=dict)  # that the training images were scaled by
    trained_on: list[str] | None = None  # the classes of the last training loader
    early: list[Loader] = field(default_factory=list)  # validation loaders made before any

    def loader(
        self,
        root: Path | str,
        split: str | None,
        train: bool,
        transform: Any,
        batch_size: int,
        seed: int,
        classes: list[str] | None,
        shrink: str = "none",
    ) -> Loader:
        how = None if shrink == "none" else Shrink.named(shrink)
        if self.device.type == "cuda":  # pinning and FFCV's streams go by the current one
            torch.cuda.set_device(self.device)
        store, bucket = self._store(str(root), split, train), self.storage * self.storage.startswith("s3://")
        source, as_is = store.source, False
        if train:
            with threads_kept():  # a library may change them at import
                library = self.library()
            as_is = not how and can_read(library.ABOUT.get("reads", []), source, "packed" in self.reader.ABOUT)
            as_is &= self.storage != "local" if source.remote else not bucket
        # A model is judged on the originals.
        dataset = store.listed if as_is else store.shrunk(how) if how and train else store.dataset
        if transform is None:
            transform = self.transform(dataset) if train else without_augmentation(self.transform(dataset), dataset)
        settings = (batch_size, self.workers, 0, 1, self.device, seed, train, None, self.options, Path())
        request = Request(dataset, "", *settings, tuned=self.tuned, given=transform)
        if not train:
            loader = Loader(read_in_order, request, _covering(classes or self._trained_on(dataset), dataset), store)
            if not (classes or self.trained_on):
                self.early.append(loader)
            return loader
        self.trained_on, self.levels = _covering(classes or dataset.classes, dataset), dataset.levels
        while self.early:
            self.early.pop().follow(self.trained_on)
        if url := source.path * (as_is and source.remote) or bucket:
            with explained_errors(name := split_url(url)[0]):
                os.environ.update(usual_settings(name))
        stored = source.path if as_is else store.converted(dataset, library, self.options, bucket)
        return Loader(library.read, replace(request, store=stored, as_is=as_is), self.trained_on, store)

    def _store(self, root: str, split: str | None, train: bool) -> Store:
        """Without a split: the measured one to train on, and the one to validate on, if the data has those."""
        source = located(replace(self.source, own={}), root)
        own, elsewhere = self.source.own, source.path != self.source.path
        without_file = {key: value for key, value in own.items() if key not in ("file", "images")}
        if "file" in source.own or (elsewhere and not open_tree(source.path).is_file(own.get("file", "-"))):
            own = without_file
        choices = [own | source.own, *[without_file] * ("file" in own)]  # the training file may have another beside it
        source = replace(source, own=own | source.own, levels=self.source.levels | ({} if train else self.levels))
        for keys in choices if split is not None or not train else ():
            try:
                return Store(
                    self.reader, replace(source, own=keys, split="val" if split is None else split), self.stores
                )
            except NoSuchSplit:
                if split is not None and keys is choices[-1]:
                    raise
        try:
            store = Store(self.reader, source, self.stores)
        except NoSuchSplit:
            store = Store(self.reader, replace(source, split=""), self.stores)
        if not train and len(store.splits) > 1:
            raise UserError(f"{source.path} has no one split to validate on; give `split` as one of {store.splits}")
        if not train and (source.path, source.own) == (self.source.path, self.source.own):
            print(f"{source.path} has no validation split, so these are the training images", file=sys.stderr)
        return store

    def _trained_on(self, validation: Dataset) -> list[str]:
        """A validation folder may lack a class, which must not shift the others' labels."""
        if self.trained_on:
            return self.trained_on
        known, numbers = self.source.classes, validation.classes == [*map(str, range(len(validation.classes)))]
        if self.source.remote or Path(self.source.path).is_dir():
            index = self.reader.index(tree := open_tree(self.source.path), replace(self.source, samples=1))
            known = [] if index.learns_classes else index.classes
            if not (known or numbers):
                known = self.reader.index(tree, self.source).all_classes()
        if not (known or numbers):  # numbers are their own labels
            raise UserError(f"{self.source.path} is gone, and only it has all the classes; give them as `classes`")
        return validation.classes if set(known).isdisjoint(validation.classes) else known  # other data altogether


def _covering(classes: list[str], dataset: Dataset) -> list[str]:
    if unknown := sorted(set(dataset.classes) - set(classes)):
        raise UserError(f"{dataset.origin} has classes that the training data lacks: {', '.join(unknown)}")
    return list(classes)


def read_in_order(request: Request) -> Feed:
    """Every sample once, over all ranks. They aren't padded to equal steps, which would count some twice."""
    dataset = FileDataset(request)
    own = range(request.rank, len(dataset), request.ranks)
    loader = DataLoader(dataset, sampler=own, **request.loader_settings())
    return Feed(request.finish(lambda number: loader), request.read_ahead, steps=len(loader))
