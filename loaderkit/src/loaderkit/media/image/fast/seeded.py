"""The faster forms for tuned recipes, where each sample has random numbers of its own."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from loaderkit.feeding.randomness import UNSEEDED, Draws, is_beside_the_script
from loaderkit.media.image import arrays
from loaderkit.media.image.calling import as_pixels, as_planes
from loaderkit.media.image.decoding import Encoded
from loaderkit.media.image.fast import running
from loaderkit.media.image.fast.explaining import try_forms
from loaderkit.media.image.fast.faster import faster
from loaderkit.media.image.fast.finding import unknown_steps
from loaderkit.media.image.fast.picture import Picture, realised
from loaderkit.media.image.fast.scaling import set_margin
from loaderkit.media.image.photos import Photo, photo_of
from loaderkit.media.image.steps import CONVERSIONS, Step, draws_only_from_torch, names


class FastSteps:
    """Steps that start from an RGB image. They give what they would if the global generators had the sample's seed."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self.steps = list(steps)
        self.keeps_planes = False  # if true, `pixels` gives a view of planes, for a loader that can batch those
        self._only_torch = all(map(draws_only_from_torch, self.steps))

    def pixels(self, source: Encoded | Photo, draws: Draws) -> np.ndarray:
        """Returns the result as H×W×3 uint8, for steps that end in an 8-bit image of three channels."""
        result = self.run(source, draws)
        if isinstance(result, Picture):
            return arrays.from_planes(result.planes) if self.keeps_planes else arrays.to_rgb(result.pixels)
        pixels = as_pixels(realised(result))
        if pixels is None:
            raise TypeError("the steps before ToTensor give three 8-bit channels for only some images")
        return pixels

    def planes(self, source: Encoded | Photo, draws: Draws) -> np.ndarray:
        """Returns the result as C×H×W, for steps that end in a tensor."""
        return as_planes(realised(self.run(source, draws)))

    def run(self, source: Encoded | Photo, draws: Draws) -> Any:
        """Returns the last step's result. Afterwards `draws` goes on from where the steps stopped, as erasing needs."""
        picture = Picture(source if isinstance(source, Photo) else photo_of(source))
        set_margin(picture.photo, self.steps)
        if self._only_torch or is_beside_the_script():
            return running.run_all(self.steps, picture, draws)
        with draws.as_global():
            return running.run_all(self.steps, picture, UNSEEDED)

    def describe(self, also_faster: list[str]) -> str:
        """Returns in words which steps run in a faster form, and which as given."""
        verdicts = [verdict for verdict in try_forms(*self.steps).verdicts if verdict.name not in CONVERSIONS]
        in_faster_forms = [verdict.name for verdict in verdicts if verdict.reason is None] + also_faster
        as_given = [verdict.name for verdict in verdicts if verdict.reason is not None]
        parts = []
        if in_faster_forms:
            parts.append(f"in faster forms: {', '.join(in_faster_forms)}")
        if as_given or not in_faster_forms:
            parts.append(f"as given: {', '.join(as_given) or 'nothing'}")
        return "; ".join(parts)


def is_sped_up(transform: Any) -> bool:
    """Returns whether our DataLoader runs the transform's own steps in faster forms, when it finds it on a Dataset."""
    return running.form_of(transform) is not None and faster(transform) is not transform


def steps_that_hold_others(transform: Any) -> list[str]:
    """Returns the names of the user's own steps that hold steps of torchvision, which our DataLoader finds too."""
    return names(step for step in unknown_steps(transform) if faster(step) is not step)
