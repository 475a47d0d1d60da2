"""Reading validation data: every sample once, with the labels and the pixel scale of training.

`levels` are the values of black and white by which images of more than 8 bits are scaled. The *measured* data is the
source that the recipe names.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from loaderkit.dataset.loose_files import FileDataset
from loaderkit.dataset.manifest import Dataset
from loaderkit.errors import UserError
from loaderkit.feeding.request import Feed, Request
from loaderkit.media.image.depth import Levels
from loaderkit.training.call import Call
from loaderkit.training.opening import StoreOpener, covering
from loaderkit.training.sampler import unpadded_share
from loaderkit.training.samples import Samples


@dataclass(frozen=True)
class Training:
    """What validation has to agree with."""

    classes: list[str]
    levels: Levels  # that images of more than 8 bits were scaled by


class Validation:
    """Makes validation datasets, with the classes and levels of the latest training loader.

    A dataset that is made before any training loader is updated when the first one is made.
    """

    def __init__(self, opener: StoreOpener) -> None:
        self._opener = opener
        self._training: Training | None = None
        self._early: list[tuple[Call, Samples]] = []  # those that were made before any training loader

    def samples(self, call: Call, request_for: Callable[[Dataset], Request]) -> Samples:
        """Returns the validation data. It is never shrunk, as a model is judged on the originals."""
        training = self._training
        levels = training.levels if training else self._opener.measured.levels
        store = self._opener.for_validation(call, levels)
        dataset = store.unchecked()
        if call.classes:
            classes = call.classes
        elif training:
            classes = training.classes
        else:
            classes = self._opener.expected_classes(store, dataset)
        request = request_for(dataset)
        store.delete_outdated()
        samples = Samples(request, covering(classes, dataset), store)
        if not training:
            self._early.append((call, samples))
            samples.before_first_read = partial(self._follow_measured_data, call)
        return samples

    def follow(self, training: Training) -> None:
        """Takes note of a training loader, and gives its labels and scale to the validation data made before it."""
        self._training = training
        while self._early:
            call, samples = self._early.pop()
            samples.before_first_read = None
            shares_a_class = not set(training.classes).isdisjoint(samples.manifest.classes)
            if shares_a_class and not call.classes:
                samples.classes = covering(training.classes, samples.manifest)
            self._rescale(call, samples, training.levels)

    def _follow_measured_data(self, call: Call, samples: Samples) -> None:
        """Gives validation the scale that training would have, in a script that has made no training loader."""
        measured = self._opener.measured
        dataset = samples.manifest
        # There is nothing to do if the recipe already sets the levels for every kind of pixel in this data.
        if dataset.levels.keys() <= measured.levels.keys():
            return
        try:
            levels = self._opener.for_training(measured.path, None, call.max_unreadable).unchecked().levels
        except UserError as error:
            raise UserError(
                f"{dataset.origin} has images of more than 8 bits, which must be scaled as in training, but {error}. "
                f"Make the training loader first, or set LEVELS, as in {dataset.levels}"
            ) from None
        self._rescale(call, samples, measured.levels | levels)

    def _rescale(self, call: Call, samples: Samples, levels: Levels) -> None:
        used = samples.manifest.levels
        if any(levels[kind] != used[kind] for kind in used.keys() & levels.keys()):
            store = self._opener.for_validation(call, levels)
            samples.read_from(store, store.unchecked())
            store.delete_outdated()


def read_in_order(request: Request) -> Feed:
    """Returns a feed of this rank's share of the samples, in order, through PyTorch's DataLoader."""
    files = FileDataset(request, substitutes=False)
    share = unpadded_share(len(files), request.rank, request.ranks)
    collate = partial(_collate_if_any, request.collate)
    # Persistent workers would hold their memory all through training.
    loader = request.data_loader(files, sampler=share, collate_fn=collate, persistent_workers=False)

    def epoch(number: int) -> Iterator[Any]:
        request.set_epoch(number)
        return (batch for batch in loader if batch is not None)

    full_steps = len(share) // request.batch_size
    feed = Feed(request.finish(epoch), request.read_ahead, steps=len(loader), full_steps=full_steps)
    if request.dataset.units:
        targets = (files.listed[index][1] for index in share)
        feed.units = sum(target["length"] for target in targets)
    return feed


def _collate_if_any(collate: Callable[[list[Any]], Any], examples: list[Any]) -> Any:
    """Returns the examples as a batch, or None if all of the batch's files were unreadable."""
    return collate(examples) if examples else None
