"""What the loader does in its own way for one Dataset of images."""

from functools import partial
from typing import Any

import numpy as np

from loaderkit.dataloader import known_datasets
from loaderkit.dataloader.cache import Cache
from loaderkit.dataloader.image_batches import collate_pictures
from loaderkit.dataloader.image_files import open_photo
from loaderkit.feeding.batches import Buffers
from loaderkit.feeding.randomness import UNSEEDED
from loaderkit.media.image.fast import running
from loaderkit.media.image.fast.faster import Loans
from loaderkit.media.image.fast.finding import places_in
from loaderkit.media.image.fast.picture import FloatPicture, Picture, realised
from loaderkit.media.image.photos import ArrayPhoto


class ImageWork:
    """A Dataset that is known has its samples read here. Any other is called, and is lent twins of its transforms."""

    def __init__(self, dataset: Any, is_batched: bool, cache: Cache | None) -> None:
        self.dataset = dataset
        self.cache = cache
        self.reads_samples = is_batched and running.has_usual_defaults() and known_datasets.is_known(dataset)
        self.loans = Loans()
        self._locate = known_datasets.Locator()
        if self.reads_samples:
            for part, name in known_datasets.parts_of(dataset):  # for the transforms inside the user's own steps
                self.loans.add_twins(list(places_in(getattr(part, "transform", None), f"{name}.transform")))
            return
        places = list(places_in(dataset, "dataset"))
        self.loans.add_twins(places)
        for place in places:
            loader = place.holder[place.key]
            if cache is not None and known_datasets.opens_with_pillow(loader):
                self.loans.add(place, partial(_open_image, loader, cache))

    def batch(self, indices: Any, buffers: Buffers, as_bytes: bool) -> Any:
        """Returns what default_collate would make of the samples."""
        return collate_pictures([self._sample(index) for index in indices], buffers, as_bytes)

    def samples(self, indices: Any) -> list[Any]:
        """Returns what the Dataset would give."""
        samples = (self._sample(index) for index in indices)
        return [(realised(image), target) for image, target in samples]

    def _sample(self, index: Any) -> tuple[Any, Any]:
        """Returns the image, whose floats may still have to be computed, and its target."""
        dataset, reader, index = self._locate(self.dataset, index)
        image: Any
        if reader == known_datasets.FOLDER:
            path, target = dataset.samples[index]
            image = self._open(dataset.loader, path)
        elif reader == known_datasets.CIFAR and _is_rgb(dataset.data[index]):
            target = dataset.targets[index]
            image = Picture(ArrayPhoto(dataset.data[index]))
        else:
            return dataset[index]

        if dataset.transform is not None:
            image = running.run(dataset.transform, image, UNSEEDED)
        if type(image) is not FloatPicture:
            image = realised(image)
        if dataset.target_transform is not None:
            target = dataset.target_transform(target)
        return image, target

    def _open(self, loader: Any, path: Any) -> Any:
        if known_datasets.opens_with_pillow(loader):
            return Picture(open_photo(path, loader, self.cache))
        return loader(path)


def _open_image(loader: Any, cache: Cache, path: Any) -> Any:
    return open_photo(path, loader, cache).as_image()


def _is_rgb(array: Any) -> bool:
    return type(array) is np.ndarray and array.dtype == np.uint8 and array.shape[2:] == (3,)
