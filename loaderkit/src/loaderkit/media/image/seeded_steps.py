"""Running a transform's steps on one sample's random numbers, at little cost on any thread."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any

from PIL import Image

from loaderkit.feeding.randomness import Draws, is_beside_the_script
from loaderkit.media.image.cropping import draw_region
from loaderkit.media.image.steps import NEVER_RANDOM, RandomCrop, Step, as_random_crop, draws_only_from_torch, kind, run

# Gives the same pixels as a step, but draws from the sample's own generator.
Shortcut = Callable[[Image.Image, Draws], Image.Image]


class SeededSteps:
    """Steps that each take an image and return one. They give what they would if the global generators had the seed.

    On a loader's thread, a step's draws have to be redirected, and that slows down each of its calls of torch. So there
    it is done only for the steps that need it.
    """

    def __init__(self, steps: Iterable[Step]) -> None:
        self.steps = list(steps)
        self.only_torch = all(map(draws_only_from_torch, self.steps))
        self._shortcuts = [_shortcut_for(step) for step in self.steps]
        self._may_draw = [kind(step) not in NEVER_RANDOM for step in self.steps]

    def __call__(self, image: Any, draws: Draws) -> Any:
        for place, step in enumerate(self.steps):
            shortcut = self._shortcuts[place]
            if shortcut and isinstance(image, Image.Image):
                image = shortcut(image, draws)
            elif is_beside_the_script():
                with draws.as_global() if self._may_draw[place] else nullcontext():
                    image = step(image)
            else:
                with draws.as_global(self.only_torch):
                    return run(self.steps[place:], image)
        return image


def _shortcut_for(step: Any) -> Shortcut | None:
    crop = as_random_crop(step)
    if crop:
        return partial(_crop_at_random, crop)
    if kind(step) == "RandomHorizontalFlip":
        return partial(_flip_at_random, step.p)
    return None


def _crop_at_random(crop: RandomCrop, image: Image.Image, draws: Draws) -> Image.Image:
    """Makes the draws and the calls of Pillow that RandomResizedCrop makes."""
    height, width = crop.size
    region = draw_region(crop, image.width, image.height, draws)
    return image.crop(region).resize((width, height), Image.Resampling.BILINEAR)


def _flip_at_random(probability: float, image: Image.Image, draws: Draws) -> Image.Image:
    """Makes the draw and the call of Pillow that RandomHorizontalFlip makes."""
    if draws.chance(probability):
        return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return image
