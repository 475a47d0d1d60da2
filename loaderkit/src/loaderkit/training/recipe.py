"""Making a training script's loaders, from its data as it is now."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils.data import DataLoader

from loaderkit import telemetry
from loaderkit.dataset.as_is import can_read
from loaderkit.dataset.class_names import ClassMemory, are_own_labels, spelt_alike
from loaderkit.dataset.loose_files import FileDataset
from loaderkit.dataset.manifest import Dataset, Options, Source, UserError
from loaderkit.dataset.shrinking import Shrink
from loaderkit.dataset.stores import Store
from loaderkit.feeding.batches import threads_kept
from loaderkit.feeding.request import Feed, Request
from loaderkit.files.trees import located, open_tree
from loaderkit.layouts.parts import splits
from loaderkit.media.image.depth import Levels
from loaderkit.media.image.validation import without_augmentation
from loaderkit.media.traits import about_for
from loaderkit.training import choosing
from loaderkit.training.devices import DeviceChoice
from loaderkit.training.loader import Loader
from loaderkit.training.resuming import ResumableLoader, can_resume

telemetry.opt_out()  # load_data.py imports this module before the user's transform


@dataclass(frozen=True)
class Call:
    """The arguments of `make_loader`."""

    root: str
    split: str | None
    transform: Any
    batch_size: int
    seed: int
    classes: list[str] | None
    shrink: str
    max_unreadable: float | None


@dataclass(frozen=True)
class Training:
    """What validation has to agree with."""

    classes: list[str]
    levels: Levels  # that images of more than 8 bits were scaled by


@dataclass
class Recipe:
    """How loaders are made."""

    library: Callable[[], ModuleType]
    reader: ModuleType
    source: Source  # as it was measured
    transform: Callable[[Dataset], Any]
    tuned: bool
    workers: int
    options: Options
    stores: Path
    device: torch.device | str | None  # None follows the script's own choice
    storage: str = "source"  # a bucket is read where it lies if the library can; "local" copies it; or a URL for stores

    def __post_init__(self) -> None:
        self.source = located(self.source, self.source.path)  # as any root is, so that the two can be compared
        self._devices = DeviceChoice(self.device)
        self._training: Training | None = None  # of the last training loader
        self._early: list[tuple[Call, Loader]] = []  # validation loaders that were made before any

    def loader(self, call: Call, train: bool) -> Loader:
        medium = self.source.medium
        if call.transform is not None and medium != "image":
            raise UserError(f"`transform` is for images; apply yours to the batches of {medium}")
        if call.max_unreadable is not None and not 0 <= call.max_unreadable <= 1:
            raise UserError(f"`max_unreadable` is a share from 0 to 1, not {call.max_unreadable!r}")
        how = None if call.shrink == "none" else Shrink.named(call.shrink, medium)
        self._devices.start()
        return self._for_training(call, how) if train else self._for_validation(call)

    def _for_training(self, call: Call, how: Shrink | None) -> Loader:
        store = self._training_store(call.root, call.split, call.max_unreadable)
        source = store.source
        bucket = self.storage if self.storage.startswith("s3://") else ""
        with threads_kept():  # a library may change them at import
            library = self.library()
        about = about_for(library.ABOUT, source.medium)
        may_read_in_place = self.storage != "local" if source.remote else not bucket
        is_packed = "packed" in self.reader.ABOUT
        as_is = not how and may_read_in_place and can_read(about.get("reads", []), source, is_packed)
        dataset = store.listed if as_is else store.shrunk(how) if how else store.dataset

        memory = self._class_memory(store)
        classes = _covering(call.classes, dataset) if call.classes else memory.in_order(dataset.classes)
        transform = self.transform(dataset) if call.transform is None else call.transform
        stored = source.path if as_is else store.converted(dataset, library, self.options, bucket)
        if not call.classes:
            memory.say_what_differs(dataset.classes, source.path)
            with store.writing():
                memory.remember(classes)
        store.delete_outdated()
        self._training = Training(classes, source.levels | dataset.levels)
        while self._early:
            self._follow_training(*self._early.pop(), self._training)

        request = replace(self._request(call, dataset, transform, train=True), store=stored, as_is=as_is)
        parts = (library.read, request, classes, store, self._devices)
        if can_resume(about, self.options):
            return ResumableLoader(*parts, with_other=about.get("resumes_with_other", []))
        return Loader(*parts)

    def _for_validation(self, call: Call) -> Loader:
        """Returns a validation loader. It reads the originals, as a model is judged on those.

        It agrees with the last training loader before it, or else with the first one after it.
        """
        trained = self._training
        store = self._validation_store(call, trained.levels if trained else self.source.levels)
        dataset = store.dataset
        known = call.classes or (trained.classes if trained else self._expected_classes(store))
        transform = call.transform
        if transform is None:
            transform = without_augmentation(self.transform(dataset), dataset)
        store.delete_outdated()
        request = self._request(call, dataset, transform, train=False)
        loader = Loader(read_in_order, request, _covering(known, dataset), store, self._devices)
        if not trained:
            self._early.append((call, loader))
            loader.before_use = partial(self._follow_measured_data, call)
        return loader

    def _follow_training(self, call: Call, validation: Loader, training: Training) -> None:
        """Gives a validation loader that was made first the labels and the scale of training."""
        validation.before_use = None
        if not call.classes and not set(training.classes).isdisjoint(validation.dataset.classes):
            validation.classes = _covering(training.classes, validation.dataset)
        self._rescale(call, validation, training.levels)

    def _follow_measured_data(self, call: Call, validation: Loader) -> None:
        """Gives validation the scale that training would have, in a script that has made no training loader."""
        dataset = validation.dataset
        if dataset.levels.keys() <= self.source.levels.keys():
            return
        try:
            levels = self._training_store(self.source.path, None, call.max_unreadable).dataset.levels
        except UserError as error:
            raise UserError(
                f"{dataset.origin} has images of more than 8 bits, which must be scaled as in training, but {error}. "
                f"Make the training loader first, or set LEVELS, as in {dataset.levels}"
            ) from None
        self._rescale(call, validation, self.source.levels | levels)

    def _rescale(self, call: Call, validation: Loader, levels: Levels) -> None:
        if any(levels.get(kind, own) != own for kind, own in validation.dataset.levels.items()):
            store = self._validation_store(call, levels)
            validation.read_from(store)
            store.delete_outdated()

    def _request(self, call: Call, dataset: Dataset, transform: Any, train: bool) -> Request:
        """The loader fills in its rank, its device and its scratch folder when it is used."""
        return Request(
            dataset,
            store="",
            batch_size=call.batch_size,
            workers=self.workers,
            rank=0,
            ranks=1,
            device=torch.device("cpu"),
            seed=call.seed,
            augment=train,
            filter=None,
            options=self.options,
            scratch=Path(),
            tuned=self.tuned,
            given=transform,
        )

    def _training_store(self, root: str, split: str | None, max_unreadable: float | None) -> Store:
        open_store = partial(Store, self.reader, parent=self.stores, max_unreadable=max_unreadable)
        if split:
            return choosing.named_split(open_store, choosing.source_at(self.source, root), split)
        return choosing.training_split(open_store, self.source, root)

    def _validation_store(self, call: Call, levels: Levels) -> Store:
        source = replace(choosing.source_at(self.source, call.root), levels=levels)
        open_store = partial(Store, self.reader, parent=self.stores, max_unreadable=call.max_unreadable)
        if call.split is not None:
            return choosing.named_split(open_store, source, call.split)
        return choosing.validation_split(open_store, source, self.source)

    def _class_memory(self, store: Store) -> ClassMemory:
        is_measured = choosing.is_the_measured_data(store.source, self.source)
        return ClassMemory(self.stores / f"classes-{store.name}.json", self.source.classes, is_measured)

    def _expected_classes(self, store: Store) -> list[str]:
        """Returns the classes that a training loader would have. The validation split, in `store`, may lack some."""
        validation = store.dataset
        training = self.source
        if own_split := splits.with_role(store.splits, "train"):
            training = replace(store.source, split=own_split)
        if choosing.is_the_measured_data(training, self.source):
            training = self.source
        known = spelt_alike(self.source.classes)
        with suppress(UserError):  # the training data needn't be on a machine that only evaluates
            glimpse = Store(self.reader, replace(training, samples=1), self.stores)
            found = glimpse.listed_classes() or known
            if not found:
                found = spelt_alike(self.reader.index(open_tree(training.path), training).all_classes())
            known = self._class_memory(glimpse).in_order(found)
        if not (known or are_own_labels(validation.classes)):
            raise UserError(f"{self.source.path} is gone, and only it has all the classes; give them as `classes`")
        return validation.classes if set(known).isdisjoint(validation.classes) else known  # other data altogether


def _covering(classes: list[str], dataset: Dataset) -> list[str]:
    classes = spelt_alike(classes)
    if unknown := sorted(set(dataset.classes) - set(classes)):
        raise UserError(f"{dataset.origin} has classes that the training data lacks: {', '.join(unknown)}")
    return classes


def read_in_order(request: Request) -> Feed:
    """Every sample once, over all ranks. They aren't padded to equal steps, which would count some twice."""
    dataset = FileDataset(request)
    own = range(request.rank, len(dataset), request.ranks)
    loader = DataLoader(dataset, sampler=own, **request.loader_settings())
    units = sum(dataset.listed[index][1]["length"] for index in own) if request.dataset.units else None
    return Feed(request.finish(lambda number: loader), request.read_ahead, steps=len(loader), units=units)
