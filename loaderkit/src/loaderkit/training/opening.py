"""Opening the store of a script's training or validation data, and finding the classes that its labels stand for.

`measured` is the source that the recipe names: the data that `advise` benchmarked.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

from loaderkit.dataset.class_names import ClassMemory, are_own_labels, spelt_alike
from loaderkit.dataset.manifest import Dataset
from loaderkit.dataset.source import Source
from loaderkit.dataset.stores import Store
from loaderkit.errors import UserError
from loaderkit.files.trees import located, open_tree
from loaderkit.layouts.common import splits
from loaderkit.media.image.depth import Levels
from loaderkit.training import choosing
from loaderkit.training.call import Call


class StoreOpener:
    """Opens data at any root in the way that the measured data was read."""

    def __init__(self, measured: Source, stores: Path) -> None:
        # Normalised like every `root`, so that the two can be compared.
        self.measured = located(measured, measured.path)
        self.layout = import_module(f"loaderkit.layouts.{measured.kind}")
        self._stores = stores

    def for_training(self, root: str, split: str | None, max_unreadable: float | None) -> Store:
        open_store = partial(Store, self.layout, parent=self._stores, max_unreadable=max_unreadable)
        if split:
            return choosing.named_split(open_store, choosing.source_at(self.measured, root), split)
        return choosing.training_split(open_store, self.measured, root)

    def for_validation(self, call: Call, levels: Levels) -> Store:
        source = replace(choosing.source_at(self.measured, call.root), levels=levels)
        source = choosing.without_absent_lists(source, self.measured)
        open_store = partial(Store, self.layout, parent=self._stores, max_unreadable=call.max_unreadable)
        if call.split is not None:
            return choosing.named_split(open_store, source, call.split)
        return choosing.validation_split(open_store, source, self.measured)

    def class_memory(self, store: Store) -> ClassMemory:
        is_measured = choosing.is_the_measured_data(store.source, self.measured)
        return ClassMemory(self._stores / f"classes-{store.name}.json", self.measured.classes, is_measured)

    def expected_classes(self, store: Store, validation: Dataset) -> list[str]:
        """Returns the classes that a training loader would have. The validation split, in `store`, may lack some."""
        known = spelt_alike(self.measured.classes)
        with suppress(UserError):  # the training data needn't be on a machine that only evaluates
            known = self._classes_of(self._training_source_beside(store))
        if not (known or are_own_labels(validation.classes)):
            raise UserError(f"{self.measured.path} is gone, and only it has all the classes; give them as `classes`")
        is_other_data = set(known).isdisjoint(validation.classes)
        return validation.classes if is_other_data else known

    def _training_source_beside(self, store: Store) -> Source:
        """Returns the training split of the store's own data, or else the measured data."""
        split = splits.with_role(store.splits, "train")
        if not split or choosing.is_the_measured_data(store.source, self.measured):
            return self.measured
        return replace(store.source, split=split)

    def _classes_of(self, training: Source) -> list[str]:
        """Returns the classes in the order of their labels. It reads the samples only if nothing else names them."""
        one_sample_store = Store(self.layout, replace(training, samples=1), self._stores)
        present = one_sample_store.listed_classes() or spelt_alike(self.measured.classes)
        if not present:
            index = self.layout.index(open_tree(training.path), training)
            present = spelt_alike(index.all_classes())
        return self.class_memory(one_sample_store).in_order(present)


def covering(classes: list[str], dataset: Dataset) -> list[str]:
    """Returns the classes, or raises UserError if the dataset has others."""
    classes = spelt_alike(classes)
    unknown = sorted(set(dataset.classes) - set(classes))
    if unknown:
        raise UserError(f"{dataset.origin} has classes that the training data lacks: {', '.join(unknown)}")
    return classes
