"""How much smaller a large JPEG may be decoded for a transform."""

from collections.abc import Iterable
from typing import Any

from loaderkit.media.image.fast.finding import single_steps
from loaderkit.media.image.fast.running import form_of
from loaderkit.media.image.photos import LARGE_PIXELS, MARGIN, Photo

# These can turn a difference of one level into many, as by stretching the few levels of a dull crop over all 256.
MAGNIFYING_STEPS = (
    *("RandAugment", "TrivialAugmentWide", "AutoAugment"),
    *("RandomEqualize", "RandomAutocontrast", "RandomSolarize"),
)


def set_margin(photo: Photo, transforms: Iterable[Any]) -> None:
    """Doubles a large photo's margin if a step may magnify what a smaller scale changes. An unknown step may."""
    if photo.width * photo.height < LARGE_PIXELS:
        return
    for transform in transforms:
        for step in single_steps(transform):
            if form_of(step) is None or type(step).__name__ in MAGNIFYING_STEPS:
                photo.margin = 2 * MARGIN
