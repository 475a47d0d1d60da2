"""The `dataset` of a loader."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar

import torch

from loaderkit.dataset.loose_files import FileDataset
from loaderkit.dataset.manifest import Dataset, Entry, Target
from loaderkit.dataset.stores import Store
from loaderkit.errors import Unreadable, UserError
from loaderkit.feeding.randomness import generators_kept
from loaderkit.feeding.request import Request
from loaderkit.training.fixed import FixedAttributes, FixedTargets


class Samples(FixedAttributes, torch.utils.data.Dataset):
    """The samples of all ranks, with `len`, `classes`, `class_to_idx` and `targets` as in torchvision's datasets."""

    # What scripts assign to in torchvision's datasets.
    FIXED: ClassVar = {
        **dict.fromkeys(("transform", "transforms", "loader"), "give `transform` to make_loader"),
        **dict.fromkeys(("targets", "labels", "target_transform"), "change the labels of its batches"),
        **dict.fromkeys(("samples", "imgs", "data"), "give make_loader another `root` or `split`"),
        "class_to_idx": "give `classes` to make_loader",
    }

    def __init__(self, request: Request, classes: list[str], store: Store) -> None:
        self.request = request  # each loader fills in its own rank, device and scratch folder
        self.classes = classes  # in the order of the labels, which may differ from the order in the manifest
        self.before_first_read: Callable[[Samples], None] | None = None
        self._store = store  # while it is held, no other process deletes it
        self._files: FileDataset | None = None  # opened when a sample is first asked for by its index
        # A cache: the classes at the time, and the targets numbered by them.
        self._targets: tuple[list[str], list[Any]] | None = None

    def _is_a_change(self, name: str, value: Any) -> bool:
        return True  # this class never assigns a FIXED attribute, so any assignment is a script's change

    @property
    def manifest(self) -> Dataset:
        return self.request.dataset

    def entries(self) -> Iterator[Entry]:
        """Yields each sample's entry, which names its file, in the order of the ids."""
        return self.manifest.entries()

    def __len__(self) -> int:
        return self.manifest.count

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.classes)}

    @property
    def targets(self) -> list[Any]:
        """Each sample's label as the batches have it: a number, a list with one for each box, or a transcript."""
        if self._targets is None or self._targets[0] != self.classes:
            labels = self.labels_by_stored_label()
            targets = FixedTargets(_label_in(entry.target, labels) for entry in self.entries())
            self._targets = (list(self.classes), targets)
        return self._targets[1]

    def labels_by_stored_label(self) -> list[int] | None:
        """Returns the loader's label for each of the manifest's labels, or None if the two numberings are the same."""
        if self.classes == self.manifest.classes:
            return None
        label_of = self.class_to_idx
        return [label_of[name] for name in self.manifest.classes]

    def __getitem__(self, index: int) -> tuple[torch.Tensor, Any]:
        """Returns one transformed image on the CPU, and its label. It is read here, without the loader's library.

        No other sample stands in for an unreadable one, as a script may pair the image with `targets[index]`.
        """
        self.get_ready()
        if self._files is None:
            self._files = self._open_files()
        index = range(len(self))[index]
        try:
            example = self._files[index]
        except Unreadable as error:
            raise UserError(f"sample {index}, {self._files.paths[index]}, can't be read ({error})") from None
        image = torch.from_numpy(example["image"])
        label = _label_in(example, self.labels_by_stored_label())
        if "boxes" not in example:
            return image, label
        boxes = torch.tensor(example["boxes"], dtype=torch.float32).reshape(-1, 4)
        return image, {"labels": torch.tensor(label, dtype=torch.int64), "boxes": boxes}

    def _open_files(self) -> FileDataset:
        if self.request.as_is:
            raise UserError("this loader streams your shards or bucket, so its dataset has no [index]; iterate over it")
        if not self.manifest.traits.is_still:
            raise UserError(f"a dataset of {self.manifest.medium} has no [index]; iterate over its loader")
        return FileDataset(replace(self.request, store="", tuned=False), substitutes=False)

    def get_ready(self) -> None:
        """Does what was put off until the first sample is read."""
        if self.before_first_read:
            with generators_kept():
                self.before_first_read(self)
            self.before_first_read = None

    def checked_manifest(self) -> Dataset:
        """Returns the manifest with every file checked, which decodes them all if they have only been listed."""
        return self._store.listed if self.request.as_is else self._store.dataset

    def read_checked(self) -> None:
        """Makes later reads use `checked_manifest`."""
        self.read_from(self._store, self.checked_manifest())

    def read_from(self, store: Store, manifest: Dataset) -> None:
        """Has later reads use another store of the same samples."""
        self._store = store
        self.request = replace(self.request, dataset=manifest)
        self._files = None

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the store's lock, for a DataLoader that spawns its workers. Their parent still holds it."""
        self.get_ready()
        return self.__dict__ | {"_store": None, "_files": None}


def _label_in(target: Target, labels: list[int] | None) -> Any:
    def renumbered(label: int) -> int:
        return int(label) if labels is None else labels[label]

    if "text" in target:
        return target["text"]
    if "labels" in target:
        return [renumbered(label) for label in target["labels"]]
    return renumbered(target["label"])
