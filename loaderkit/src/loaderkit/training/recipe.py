"""Recipe, which makes a training script's loaders from its data as it is now."""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from loaderkit import telemetry
from loaderkit.dataset.as_is import can_read
from loaderkit.dataset.loose_files import reads_unchecked
from loaderkit.dataset.manifest import Dataset
from loaderkit.dataset.shrinking import Shrink
from loaderkit.dataset.source import Options, Source
from loaderkit.dataset.stores import Store
from loaderkit.errors import UserError
from loaderkit.feeding.randomness import generators_kept
from loaderkit.feeding.request import Request
from loaderkit.feeding.threads import threads_kept
from loaderkit.media.image.depth import Levels
from loaderkit.media.image.validation import without_augmentation
from loaderkit.media.traits import about_for
from loaderkit.training.call import Call
from loaderkit.training.devices import DeviceChoice
from loaderkit.training.loader import Loader, LoaderSettings, refusal_of_drop_last
from loaderkit.training.opening import StoreOpener, covering
from loaderkit.training.repeats import RepeatWatch
from loaderkit.training.resuming import ResumableLoader, can_resume
from loaderkit.training.sampler import current_place
from loaderkit.training.samples import Samples
from loaderkit.training.validation import Training, Validation, read_in_order

telemetry.opt_out()  # load_data.py imports Recipe before the user's transform


@dataclass(kw_only=True)
class Recipe:
    """The settings that loaders are made with. An export's load_data.py has those that were measured."""

    library: str = "pytorch"  # a module in loaderkit.libraries
    tuned: bool = True
    options: Options = field(default_factory=dict)  # the library's own
    variables: dict[str, str] = field(default_factory=dict)  # environment variables that the library reads at import
    batch_size: int = 64
    num_workers: int = 0
    device: torch.device | str | None = None  # None follows the script's own choice
    transform: Any  # a callable, or the name of a preset
    shrink: str = "none"

    data: Path | str
    classes: Sequence[str] | Path  # their names in the order of the labels, or a JSON file that lists them
    layout: str = "folder"  # a module in loaderkit.layouts
    task: str = "classification"
    split: str = ""
    reading: Options = field(default_factory=dict)  # the layout's own settings, such as the columns of a table
    encoding: str = "jpeg"
    levels: Levels = field(default_factory=dict)  # black and white, of images with more than 8 bits
    size: int = 224  # this, `mean` and `std` are for a preset
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)

    stores: Path | str  # the folder for indexes and converted data
    # "source" reads the user's bucket directly if the library can, and "local" copies it to the disk first. An s3://
    # URL is where the converted stores are uploaded and read from.
    storage: str = "source"

    def __post_init__(self) -> None:
        _require_module("library", "loaderkit.libraries", self.library)
        _require_module("layout", "loaderkit.layouts", self.layout)
        if self.storage not in ("source", "local") and not self._bucket():
            raise UserError(f"STORAGE is 'source', 'local' or a URL that starts with s3://, not {self.storage!r}")
        source = Source(
            kind=self.layout,
            task=self.task,
            size=self.size,
            mean=list(self.mean),
            std=list(self.std),
            classes=_class_names(self.classes),
            path=str(self.data),
            split=self.split,
            skip_unreadable=True,
            encoding=self.encoding,
            levels=self.levels,
            own=self.reading,
        )
        self._medium = source.medium
        if isinstance(self.transform, str):
            _require_module("transform", f"loaderkit.media.{self._medium}.presets", self.transform)
        self._opener = StoreOpener(source, Path(self.stores))
        self._validation = Validation(self._opener)
        self._devices = DeviceChoice(self.device)
        self._repeat_watch = RepeatWatch()

    def make_loader(
        self,
        root: Path | str | None = None,
        train: bool = True,
        transform: Any = None,
        batch_size: int | None = None,
        split: str | None = None,
        seed: int = 0,
        classes: list[str] | None = None,
        shrink: str | None = None,
        max_unreadable: float | None = None,
        num_workers: int | None = None,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        device: torch.device | str | int | None = None,
    ) -> Loader:
        """Returns a loader for this process's share of the data. An argument that is None has the recipe's value.

        Args:
            root: Data of the same layout, on a disk or at s3://.
            train: If False, it reads the validation split in order, without augmentation, with training's labels.
            transform: For images. It is used as it is, also for validation.
            batch_size: For each process.
            split: Another of the data's splits.
            seed: For the order and the augmentation. Give every process the same.
            classes: Their names in the order of the labels, for a model that was trained on other data.
            shrink: "none", or a smaller copy to train on, such as "jpeg:256".
            max_unreadable: The share of the samples that may be unreadable. Otherwise it stops at more than 1%.
            num_workers: The library's processes or threads.
            drop_last: Whether to leave out a last batch that is not full.
            collate_fn: Gets a list of a batch's samples, such as (image, label) pairs, in the training process.
            device: Where the batches go.
        """
        call = Call(
            root=str(self.data if root is None else root),
            train=train,
            transform=transform,
            batch_size=self.batch_size if batch_size is None else batch_size,
            split=split,
            seed=seed,
            classes=classes,
            shrink=shrink or self.shrink,
            max_unreadable=max_unreadable,
            num_workers=self.num_workers if num_workers is None else num_workers,
            drop_last=bool(drop_last),
            collate_fn=collate_fn,
        )
        call.check(self._medium)
        shrinking = None if call.shrink == "none" else Shrink.named(call.shrink, self._medium)
        devices = self._devices if device is None else DeviceChoice(device)
        devices.start()
        settings = LoaderSettings(
            library="pytorch", read=read_in_order, devices=devices, drop_last=call.drop_last, collate_fn=collate_fn
        )
        with generators_kept():  # a library may draw random numbers when it is imported, or writes its store
            if train:
                return self._training_loader(call, shrinking, settings)
            samples = self._validation.samples(call, partial(self._request, call))
            if call.drop_last:
                _require_full_batches(samples.request, settings.library, library_has_them=True)
            return Loader(samples, settings)

    def print_rates(self, epochs: int = 2) -> None:
        """Reads some epochs of the training data, and prints how fast each was."""
        loader = self.make_loader()
        traits = loader.dataset.manifest.traits
        unit = traits.rate.removesuffix("/s")
        for number in range(1, epochs + 1):
            started = time.perf_counter()
            amount = sum(batch.units for batch in loader.batches()) / traits.counted_in
            rate = amount / (time.perf_counter() - started)
            print(f"epoch {number}: {amount:.0f} {unit}, {rate:,.0f} a second")

    def _training_loader(self, call: Call, shrinking: Shrink | None, settings: LoaderSettings) -> Loader:
        store = self._opener.for_training(call.root, call.split, call.max_unreadable)
        library = self._import_library(call.num_workers)
        about = about_for(library.ABOUT, self._medium)
        # The export options make the library safe to train with.
        options = about.get("export_options", {}) | self.options
        as_is = not shrinking and self._reads_as_is(store.source, about)
        dataset = self._training_data(store, shrinking, as_is, about)

        memory = self._opener.class_memory(store)
        classes = covering(call.classes, dataset) if call.classes else memory.in_order(dataset.classes)
        request = replace(self._request(call, dataset), options=options, as_is=as_is)
        if call.drop_last:
            streams = as_is or self._bucket() is not None
            has_full_batches = not hasattr(library, "has_full_batches") or library.has_full_batches(options, streams)
            _require_full_batches(request, self.library, has_full_batches)
        location = store.source.path if as_is else store.converted(dataset, library, options, self._bucket())
        if not call.classes:
            memory.say_what_differs(dataset.classes, store.source.path)
            with store.writing():
                memory.remember(classes)
        store.delete_outdated()
        self._validation.follow(Training(classes, store.source.levels | dataset.levels))

        samples = Samples(replace(request, store=location), classes, store)
        settings = replace(
            settings,
            library=self.library,
            read=library.read,
            resumes_with_other=tuple(about.get("resumes_with_other", ())),
            repeat_watch=self._repeat_watch,
        )
        loader_class = ResumableLoader if can_resume(about, self.options) else Loader
        return loader_class(samples, settings)

    def _import_library(self, workers: int) -> ModuleType:
        name = f"loaderkit.libraries.{self.library}"
        if name not in sys.modules:  # numba, for one, fails if its variable changes later
            for variable, value in self.variables.items():
                os.environ[variable] = value.replace("{workers}", str(max(workers, 1)))
        with threads_kept():  # a library may change their number at import
            return import_module(name)

    def _bucket(self) -> str | None:
        """Returns the URL that stores are uploaded to, or None if they stay on this machine."""
        return self.storage if self.storage.startswith("s3://") else None

    def _reads_as_is(self, source: Source, about: Options) -> bool:
        """Returns whether the library reads the user's own shards or bucket, with no store between."""
        wants_a_copy = self.storage == "local" if source.remote else self._bucket() is not None
        is_packed = self._opener.layout.ABOUT.get("packed", False)
        return not wants_a_copy and can_read(about.get("reads", []), source, is_packed)

    def _training_data(self, store: Store, shrinking: Shrink | None, as_is: bool, about: Options) -> Dataset:
        if shrinking:
            return store.shrunk(shrinking)
        is_uploaded = self._bucket() is not None and not as_is
        if reads_unchecked(about, self.options) and not is_uploaded:
            return store.unchecked(copies=not as_is)
        return store.listed if as_is else store.dataset

    def _request(self, call: Call, dataset: Dataset) -> Request:
        """Returns what a library is given. The loader fills in its rank, device and scratch folder when it is used."""
        return Request(
            dataset=dataset,
            store="",
            batch_size=int(call.batch_size),
            workers=int(call.num_workers),
            rank=0,
            ranks=1,
            device=torch.device("cpu"),
            seed=int(call.seed),
            augment=call.train,
            filter=None,
            options=self.options,
            scratch=Path(),
            tuned=self.tuned,
            given=self._transform_for(call, dataset),
        )

    def _transform_for(self, call: Call, dataset: Dataset) -> Any:
        if call.transform is not None:
            return call.transform
        transform = self.transform
        if isinstance(transform, str):
            transform = import_module(f"loaderkit.media.{self._medium}.presets.{transform}").build(dataset)
        return transform if call.train else without_augmentation(transform, dataset)


def _require_full_batches(request: Request, library: str, library_has_them: bool) -> None:
    """Raises UserError if `drop_last` can't be obeyed with the ranks so far. The loader checks again when it runs."""
    request = replace(request, ranks=current_place().ranks)
    if not request.batching.has_full_batches(request, library_has_them):
        raise refusal_of_drop_last(library)


def _require_module(setting: str, package: str, name: str) -> None:
    if not (name.isidentifier() and find_spec(f"{package}.{name}")):
        raise UserError(f"`{setting}` is {name!r}, and {package} has no module of that name")


def _class_names(classes: Sequence[str] | Path) -> list[str]:
    if not isinstance(classes, str | Path):
        return list(classes)
    try:
        names = json.loads(Path(classes).read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read the classes from {classes}: {error}") from None
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise UserError(f"{classes} must hold a list of the classes' names, each in quotes")
    return names
