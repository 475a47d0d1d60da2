"""What the loader does in its own way for one Dataset of images."""

from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from loaderkit.dataloader import decoding_ahead, known_datasets
from loaderkit.dataloader.cache import Cache
from loaderkit.dataloader.image_batches import collate_pictures
from loaderkit.dataloader.image_files import open_photo
from loaderkit.feeding.batches import Buffers
from loaderkit.feeding.randomness import UNSEEDED
from loaderkit.feeding.threads import threads_kept
from loaderkit.media.image.fast import running
from loaderkit.media.image.fast.faster import Loans
from loaderkit.media.image.fast.finding import places_in
from loaderkit.media.image.fast.picture import FloatPicture, Picture, realised
from loaderkit.media.image.fast.scaling import set_margin
from loaderkit.media.image.photos import ArrayPhoto, JpegPhoto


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
        return collate_pictures(self._samples(indices), buffers, as_bytes)

    def samples(self, indices: Any) -> list[Any]:
        """Returns what the Dataset would give."""
        return [(realised(image), target) for image, target in self._samples(indices)]

    def _samples(self, indices: Any) -> list[tuple[Any, Any]]:
        """Returns each image, whose floats may still have to be computed, with its target."""
        places = [self._locate(self.dataset, index) for index in indices]
        threads = decoding_ahead.thread_count(len(places))
        if not threads or self.cache is not None or not all(map(_is_usual_file, places)):
            return [_finished(place, self._open(place)) for place in places]
        # After each resize, torch's other threads would spin on the cores that are to decode.
        with threads_kept(meanwhile=1), closing(decoding_ahead.ahead(self._decode, places, threads)) as opened:
            return [_finished(place, sample) for place, sample in zip(places, opened, strict=True)]

    def _open(self, place: known_datasets.Located) -> tuple[Any, Any] | None:
        """Returns a sample's image and target before the transforms, or None if only its Dataset can read it."""
        dataset, reader, index = place
        if reader == known_datasets.FOLDER:
            path, target = dataset.samples[index]
            if known_datasets.opens_with_pillow(dataset.loader):
                return Picture(open_photo(path, dataset.loader, self.cache)), target
            return dataset.loader(path), target
        if reader == known_datasets.CIFAR:
            array = dataset.data[index]
            if _is_rgb(array):
                return Picture(ArrayPhoto(array)), dataset.targets[index]
        return None

    def _decode(self, place: known_datasets.Located) -> Any:
        """Returns what `_open` does, with the file decoded already. It runs on a thread."""
        sample: Any = self._open(place)
        picture, _ = sample
        if isinstance(picture.photo, JpegPhoto):
            picture.photo.decode_now()
        return sample


def _finished(place: known_datasets.Located, opened: tuple[Any, Any] | None) -> tuple[Any, Any]:
    """Returns the sample after its Dataset's transforms. One that could not be opened is asked of the Dataset."""
    dataset = place.dataset
    if opened is None:
        return dataset[place.index]
    image, target = opened
    if dataset.transform is not None:
        if type(image) is Picture:
            set_margin(image.photo, [dataset.transform])
        image = running.run(dataset.transform, image, UNSEEDED)
    if type(image) is not FloatPicture:
        image = realised(image)
    if dataset.target_transform is not None:
        target = dataset.target_transform(target)
    return image, target


def _is_usual_file(place: known_datasets.Located) -> bool:
    """Returns whether opening the sample runs none of the user's code."""
    if place.reader != known_datasets.FOLDER:
        return False
    return type(place.dataset.samples) is list and known_datasets.opens_with_pillow(place.dataset.loader)


def _open_image(loader: Any, cache: Cache, path: Any) -> Any:
    return open_photo(path, loader, cache).as_image()


def _is_rgb(array: Any) -> bool:
    return type(array) is np.ndarray and array.dtype == np.uint8 and array.shape[2:] == (3,)
