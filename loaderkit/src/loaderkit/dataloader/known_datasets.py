"""The Datasets of torch and torchvision whose `__getitem__` is known, so that their samples can be read directly."""

import bisect
from collections.abc import Iterator
from typing import Any, NamedTuple

import torchvision
from torch.utils.data import Subset
from torchvision.datasets import folder

SUBSET = "torch.utils.data.dataset:Subset.__getitem__"
CONCATENATION = "torch.utils.data.dataset:ConcatDataset.__getitem__"
FOLDER = "torchvision.datasets.folder:DatasetFolder.__getitem__"
CIFAR = "torchvision.datasets.cifar:CIFAR10.__getitem__"
PILLOW_LOADER = "torchvision.datasets.folder:pil_loader"
DEFAULT_LOADER = "torchvision.datasets.folder:default_loader"


def _origin(function: Any) -> str:
    """Returns where a function was written. A replacement or a wrapper has another origin, whatever its name."""
    module = getattr(function, "__globals__", {}).get("__name__")
    return f"{module}:{getattr(function, '__qualname__', None)}"


def reader_of(dataset: Any) -> str | None:
    """Returns the origin of the method that gives the Dataset's samples, or None if it has one for whole batches."""
    for_batches = getattr(type(dataset), "__getitems__", None)
    if for_batches not in (None, Subset.__getitems__) or "__getitems__" in getattr(dataset, "__dict__", ()):
        return None
    return _origin(getattr(type(dataset), "__getitem__", None))


def opens_with_pillow(loader: Any) -> bool:
    """Returns whether this is ImageFolder's usual function from a path to an RGB image."""
    if type(loader) is not type(folder.pil_loader):
        return False
    if _origin(loader) == DEFAULT_LOADER and torchvision.get_image_backend() == "PIL":
        loader = folder.pil_loader
    return _origin(loader) == PILLOW_LOADER


def parts_of(dataset: Any, name: str = "dataset") -> Iterator[tuple[Any, str]]:
    """Yields the Dataset, and those that it reaches through Subset and ConcatDataset, each with its name."""
    yield dataset, name
    reader = reader_of(dataset)
    if reader == SUBSET:
        yield from parts_of(dataset.dataset, f"{name}.dataset")
    elif reader == CONCATENATION:
        for number, part in enumerate(dataset.datasets):
            yield from parts_of(part, f"{name}.datasets[{number}]")


def is_known(dataset: Any) -> bool:
    return all(reader_of(part) in (SUBSET, CONCATENATION, FOLDER, CIFAR) for part, _ in parts_of(dataset))


class Located(NamedTuple):
    dataset: Any
    reader: str | None  # FOLDER or CIFAR; None if only the Dataset itself can give the sample
    index: Any  # type: ignore[assignment]


class Locator:
    """Finds the ImageFolder or CIFAR that holds a sample, and the sample's index there."""

    def __init__(self) -> None:
        self._readers: dict[type, str | None] = {}

    def __call__(self, dataset: Any, index: Any) -> Located:
        if type(dataset) not in self._readers:
            self._readers[type(dataset)] = reader_of(dataset)
        reader = self._readers[type(dataset)]
        if reader in (FOLDER, CIFAR):
            return Located(dataset, reader, index)
        if reader == SUBSET and not isinstance(index, list):
            return self(dataset.dataset, dataset.indices[index])
        if reader == CONCATENATION and 0 <= index < len(dataset):
            number = bisect.bisect_right(dataset.cumulative_sizes, index)
            start = dataset.cumulative_sizes[number - 1] if number else 0
            return self(dataset.datasets[number], index - start)
        return Located(dataset, None, index)
