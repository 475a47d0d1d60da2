"""Random numbers and regions in TensorFlow's graph. They follow the rules of cropping.py and boxes.py in media/image/.

TensorFlow's own `sample_distorted_bounding_box` isn't used, as its crops are distributed unlike torchvision's.
"""

import math
from dataclasses import dataclass
from typing import Any

from loaderkit.libraries.tfdata.runtime import tf
from loaderkit.libraries.tfdata.store import Sample
from loaderkit.media.image.cropping import ATTEMPTS, Bounds
from loaderkit.media.image.steps import CentreCrop, Crop, RandomCrop, Size

SEED_BITS = 32  # of an epoch's seed


class GraphDraws:
    """One sample's random numbers. They come from stateless operators, so they are the same on any thread."""

    def __init__(self, epoch_seed: Any, sample_id: Any) -> None:
        self.seed = tf.stack([epoch_seed, sample_id])
        self.calls = 0  # while the graph is built, so that each operator gets another seed

    def uniform(self, shape: list[int], low: float = 0, high: float = 1) -> Any:
        self.calls += 1
        offset = tf.constant([self.calls << SEED_BITS, 0], tf.int64)
        return tf.random.stateless_uniform(shape, self.seed + offset, low, high, alg="philox")

    def chance(self, probability: float) -> Any:
        return self.uniform([]) < probability

    def up_to(self, most: Any) -> Any:
        """Returns two whole numbers, each from 0 up to and including its value in `most`."""
        return tf.floor(self.uniform([2]) * (most + 1))


@dataclass(frozen=True)
class Window:
    """A region of an image. Both tensors hold whole numbers as floats."""

    corner: Any  # top and left
    sides: Any  # height and width

    def start_and_stop(self) -> tuple[Any, Any]:
        """Returns its two corners as integers."""
        return tf.cast(self.corner, tf.int32), tf.cast(self.corner + self.sides, tf.int32)

    def reduced(self, factor: int) -> "Window":
        """Returns the same region of an image that is smaller by that factor."""
        corner = tf.round(self.corner / factor)
        return Window(corner, tf.round((self.corner + self.sides) / factor) - corner)


def crop_window(crop: Crop, sample: Sample, draws: GraphDraws) -> Window:
    """Returns the region that the crop takes."""
    extent = sample.extent
    if isinstance(crop, RandomCrop):
        return _random_crop(crop, extent, draws)
    if isinstance(crop, CentreCrop):
        side = tf.maximum(tf.round(tf.reduce_min(extent) * (crop.size[0] / crop.shorter_side)), 1)
        sides = tf.stack([side, side])
        return Window((extent - sides) // 2, sides)
    if crop.keep_boxes:
        return _crop_keeping_boxes(sample, draws)
    return Window(tf.zeros(2), extent)


def _random_crop(crop: RandomCrop, extent: Any, draws: GraphDraws) -> Window:
    """Returns a RandomResizedCrop's region: the first attempt that fits, or else the largest one in the middle."""
    attempts = _attempted_sides(extent, crop.scale, crop.ratio, draws)
    fits = tf.reduce_all((attempts > 0) & (attempts <= extent), axis=1)
    height, width = tf.unstack(extent)
    longest_allowed = tf.round(tf.stack([width / min(crop.ratio), height * max(crop.ratio)]))
    sides = _first_that_fits(attempts, fits, otherwise=tf.clip_by_value(longest_allowed, 1, extent))
    room = extent - sides
    return Window(tf.where(tf.reduce_any(fits), draws.up_to(room), room // 2), sides)


def _crop_keeping_boxes(sample: Sample, draws: GraphDraws) -> Window:
    """Returns a random region that holds every box whole, or the whole image if there is no box."""
    has_boxes = tf.size(sample.labels) > 0
    # Boxes have x before y, and a window has y first.
    room_before = tf.floor(tf.reduce_min(sample.boxes[:, :2], axis=0))[::-1]
    room_after = sample.extent - tf.math.ceil(tf.reduce_max(sample.boxes[:, 2:], axis=0))[::-1]
    cut_before = draws.up_to(tf.where(has_boxes, room_before, 0))
    cut_after = draws.up_to(tf.where(has_boxes, room_after, 0))
    return Window(cut_before, sample.extent - cut_before - cut_after)


def cutout_window(side: int, size: Size, draws: GraphDraws) -> Window:
    sides = tf.constant([side, side], tf.float32)
    return Window(draws.up_to(tf.constant(size, tf.float32) - sides), sides)


def erased_window(step: Any, size: Size, draws: GraphDraws) -> Window:
    """Returns the region that a RandomErasing covers. It is empty if the step does nothing to this image."""
    extent = tf.constant(size, tf.float32)
    lowest, highest = step.ratio  # of the height to the width
    attempts = _attempted_sides(extent, step.scale, (1 / highest, 1 / lowest), draws)
    fits = tf.reduce_all(attempts < extent, axis=1) & draws.chance(step.p)
    sides = _first_that_fits(attempts, fits, otherwise=tf.zeros(2))
    return Window(draws.up_to(extent - sides), sides)


def _attempted_sides(extent: Any, scale: Bounds, ratio: Bounds, draws: GraphDraws) -> Any:
    """Returns a height and a width for each attempt. `ratio` bounds the width over the height."""
    areas = tf.reduce_prod(extent) * draws.uniform([ATTEMPTS], *scale)
    ratios = tf.exp(draws.uniform([ATTEMPTS], math.log(ratio[0]), math.log(ratio[1])))
    return tf.round(tf.sqrt(tf.stack([areas / ratios, areas * ratios], axis=1)))


def _first_that_fits(attempts: Any, fits: Any, otherwise: Any) -> Any:
    first = tf.reduce_min(tf.where(fits, tf.range(ATTEMPTS), ATTEMPTS))
    return tf.concat([attempts, otherwise[None]], axis=0)[first]


def moved_boxes(boxes: Any, window: Window, size: Size, flip: Any) -> Any:
    """Returns where the boxes end up once the window is resized to `size`, and perhaps mirrored."""
    corner = tf.tile(window.corner[::-1], [2])
    scale = tf.tile((tf.constant(size, tf.float32) / window.sides)[::-1], [2])
    moved = (boxes - corner) * scale
    left, top, right, bottom = tf.unstack(moved, axis=1)
    _, width = size
    return tf.where(flip, tf.stack([width - right, top, width - left, bottom], axis=1), moved)
