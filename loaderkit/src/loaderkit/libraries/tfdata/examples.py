"""From a record to a transformed example: TensorFlow's operators where it has them, and Python for the rest."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from loaderkit.feeding.request import Request
from loaderkit.feeding.threads import use_one_thread
from loaderkit.libraries.tfdata import operators, regions, store
from loaderkit.libraries.tfdata.regions import GraphDraws
from loaderkit.libraries.tfdata.runtime import tf
from loaderkit.media.image.operators import Division, all_in_python, divide
from loaderkit.media.image.photos import MARGIN
from loaderkit.media.image.steps import CentreCrop
from loaderkit.media.image.transform import scaled_note

LIBRARY = "TensorFlow"


class EpochTensors(NamedTuple):
    """What the graph is told about the epoch, so that it is traced only once."""

    number: Any
    seed: Any  # this rank's


class ExampleMaker:
    """Builds the part of the graph that each record goes through."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.transform = request.transform
        self.division = divide(self.transform, request.tuned, can_erase=True, can_shift_hue=True)
        self.scaled_note = scaled_note(request.dataset, self.transform.steps) if request.tuned else ""
        self.failure: Exception | None = None  # what a step in Python raised, of which TensorFlow keeps only the text

    @property
    def has_channels_last(self) -> bool:
        """Whether its images are H×W×3. Otherwise a step in Python has finished them as C×H×W."""
        return bool(self.transform.deferred or (self.division and self.division.normalise))

    def describe(self) -> str:
        """Returns which steps run where, in words."""
        if not self.division:
            return all_in_python(self.transform, LIBRARY)
        if not self.transform.deferred:
            return self.division.describe(LIBRARY) + self.scaled_note
        return f"{replace(self.division, normalise=None).describe(LIBRARY)}; per batch: normalising{self.scaled_note}"

    def make(self, record: Any, epoch: EpochTensors) -> dict[str, Any]:
        """Returns the tensors "id", "image" and "labels", and for detection "boxes"."""
        sample = store.parse(record)
        if self.division:
            image, boxes = self._with_operators(self.division, sample, epoch)
            labels = sample.labels
        else:
            image, labels, boxes = self._all_in_python(sample, epoch)
        channels, height, width = self.transform.shape
        image = tf.ensure_shape(image, (height, width, channels) if self.has_channels_last else self.transform.shape)
        if not self.request.dataset.detection:
            return {"id": sample.id, "image": image, "labels": sample.labels[0]}
        return {
            "id": sample.id,
            "image": image,
            "labels": tf.reshape(labels, [-1]),
            "boxes": tf.reshape(boxes, [-1, 4]),
        }

    def _with_operators(self, division: Division, sample: store.Sample, epoch: EpochTensors) -> tuple[Any, Any]:
        """Returns the image and its boxes."""
        draws = GraphDraws(epoch.seed, sample.id)
        window = regions.crop_window(division.crop, sample, draws)
        flip = draws.chance(division.flip)
        image = operators.flipped(self._cropped(division, sample, window), flip)
        if division.jitter:
            image = operators.jittered(image, division.jitter, draws)
        if division.python:
            image = self._after_python_steps(division, image, sample, epoch)
        if division.normalise:
            image = self._finished(division, image, draws)
        return image, regions.moved_boxes(sample.boxes, window, division.crop.size, flip)

    def _cropped(self, division: Division, sample: store.Sample, window: regions.Window) -> Any:
        """Returns the window in the crop's size."""
        dataset = self.request.dataset
        crop = division.crop
        is_stored_size = isinstance(crop, CentreCrop) and crop.size[0] == crop.shorter_side == dataset.size
        if is_stored_size and not dataset.resize:
            return operators.decoded(sample, dataset.encoding)
        if not self.request.tuned:
            return operators.resized(operators.cropped(sample, dataset.encoding, window), crop.size, tuned=False)
        margin = 2 * MARGIN if division.python else MARGIN  # a step may magnify what a smaller scale changes
        least_sides = (margin * crop.size[0], margin * crop.size[1]) if self.scaled_note else None
        image = operators.only_window_decoded(sample, dataset.encoding, window, least_sides)
        return operators.resized(image, crop.size, tuned=True)

    def _finished(self, division: Division, image: Any, draws: GraphDraws) -> Any:
        """Normalises the image, unless that is left to its batch, and erases a part of it with the mean colour."""
        assert division.normalise
        if self.transform.deferred:
            mean_colour = [round(operators.WHITE * mean) for mean in division.normalise.mean]
        else:
            image = operators.normalised(image, division.normalise)
            mean_colour = [0, 0, 0]
        _, height, width = self.transform.shape
        if division.cutout:
            return operators.filled(image, regions.cutout_window(division.cutout, (height, width), draws), mean_colour)
        if division.erasing:
            return operators.filled(image, regions.erased_window(division.erasing, (height, width), draws), mean_colour)
        return image

    def _after_python_steps(self, division: Division, image: Any, sample: store.Sample, epoch: EpochTensors) -> Any:
        def run(pixels: np.ndarray, epoch_number: int, sample_id: int) -> np.ndarray:
            assert division.python
            return division.python(pixels, self.request.seeds.in_epoch(epoch_number)(sample_id))

        return self._in_python(run, [image, epoch.number, sample.id], self._image_type())

    def _all_in_python(self, sample: store.Sample, epoch: EpochTensors) -> list[Any]:
        """Returns the image, its labels and its boxes."""
        dataset = self.request.dataset

        def run(source: Any, epoch_number: int, sample_id: int, labels: np.ndarray, boxes: np.ndarray) -> list[Any]:
            transform = self.transform.seeded_by(self.request.seeds.in_epoch(epoch_number))
            if not dataset.detection:
                return [transform(sample_id, source, {"label": int(labels[0])})["image"], labels, boxes]
            example = transform(sample_id, source, {"labels": labels.tolist(), "boxes": boxes.tolist()})
            return [example["image"], np.array(example["labels"], np.int64), np.array(example["boxes"], np.float32)]

        # The faster forms get the file, as they decode only what they need of it.
        source = sample.encoded if self.request.tuned else operators.decoded(sample, dataset.encoding)
        inputs = [source, epoch.number, sample.id, sample.labels, sample.boxes]
        return self._in_python(run, inputs, [self._image_type(), tf.int64, tf.float32])

    def _image_type(self) -> Any:
        """Returns the type of the pixels that the steps in Python give."""
        return tf.uint8 if self.has_channels_last else tf.as_dtype(self.transform.dtype)

    def _in_python(self, function: Callable[..., Any], inputs: list[Any], result_types: Any) -> Any:
        """Returns the tensors for the function's results. It runs on the pipeline's threads."""

        def call(*arguments: Any) -> Any:
            use_one_thread()
            try:
                return function(*arguments)
            except Exception as error:
                self.failure = self.failure or error
                raise

        return tf.numpy_function(call, inputs, result_types)
