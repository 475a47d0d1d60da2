"""Making a training script's loaders, from its data as it is now."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils.data import DataLoader

from loaderbench.portable.as_is import can_read
from loaderbench.portable.batches import threads_kept
from loaderbench.portable.dataset import Dataset, Options, Source, UserError
from loaderbench.portable.files import FileDataset
from loaderbench.portable.index import NoSuchSplit
from loaderbench.portable.passes import Loader
from loaderbench.portable.request import Feed, Request
from loaderbench.portable.resuming import ResumableLoader, can_resume
from loaderbench.portable.shrinking import Shrink
from loaderbench.portable.stores import Store
from loaderbench.portable.traits import about_for
from loaderbench.portable.trees import located, open_tree
from loaderbench.portable.validation import without_augmentation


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
        if transform is not None and self.source.medium != "image":
            raise UserError(f"`transform` is for images; apply yours to the batches of {self.source.medium}")
        how = None if shrink == "none" else Shrink.named(shrink, self.source.medium)
        if self.device.type == "cuda":  # pinning and FFCV's streams go by the current one
            torch.cuda.set_device(self.device)
        store, bucket = self._store(str(root), split, train), self.storage * self.storage.startswith("s3://")
        source, as_is = store.source, False
        if train:
            with threads_kept():  # a library may change them at import
                library = self.library()
            about = about_for(library.ABOUT, source.medium)
            as_is = not how and can_read(about.get("reads", []), source, "packed" in self.reader.ABOUT)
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
        stored = source.path if as_is else store.converted(dataset, library, self.options, bucket)
        parts = (library.read, replace(request, store=stored, as_is=as_is), self.trained_on, store)
        if can_resume(about, self.options):
            return ResumableLoader(*parts, with_other=about.get("resumes_with_other", []))
        return Loader(*parts)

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
            print(
                f"{source.path} has no validation split, so these are the training {source.traits.noun}s",
                file=sys.stderr,
            )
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
    units = sum(dataset.listed[index][1]["length"] for index in own) if request.dataset.units else None
    return Feed(request.finish(lambda number: loader), request.read_ahead, steps=len(loader), units=units)
