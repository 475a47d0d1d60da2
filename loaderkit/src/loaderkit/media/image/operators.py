"""Dividing a transform between a library's own operators and Python."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from loaderkit.feeding.randomness import Draws
from loaderkit.media.image.calling import as_pixels, as_planes
from loaderkit.media.image.seeded_steps import SeededSteps
from loaderkit.media.image.steps import Crop, Normalise, Step, kind, names
from loaderkit.media.image.transform import Eraser, can_defer
from loaderkit.media.transform import Transform

COLOURS = ("brightness", "contrast", "saturation")


@dataclass(frozen=True)
class Division:
    """A transform's steps, in the order in which they run. All but `python` are for the library's operators."""

    crop: Crop
    flip: float
    jitter: dict[str, float]  # each factor is drawn from 1 ± this, and a shift of the hue from 0 ± this
    python: Callable[[np.ndarray, int], np.ndarray] | None = None  # from H×W×3 uint8 and a seed to H×W×3 uint8
    normalise: Normalise | None = None  # without it, `python` gives the finished C×H×W image
    cutout: int = 0
    erasing: Any = None
    in_python: tuple[Step, ...] = ()  # the steps that `python` runs

    @property
    def is_plain(self) -> bool:
        """Whether it has neither a step in Python nor a colour jitter."""
        return not (self.python or self.jitter)

    def describe(self, library: str) -> str:
        """Returns which steps run where, in words."""
        settings = {
            "crop": self.crop,
            "flip": self.flip,
            "ColorJitter": self.jitter,
            "normalising": self.normalise,
            "cutout": self.cutout,
            "RandomErasing": self.erasing,
        }
        used = [name for name, setting in settings.items() if setting]
        words = f"{library}'s operators: {', '.join(used)}"
        if self.python:
            words += f"; Python: {', '.join(names(self.in_python))}"
        return words


def divide(transform: Transform, tuned: bool, can_erase: bool, can_shift_hue: bool = False) -> Division | None:
    """Returns the transform's steps for a library that has operators, which may include RandomErasing and the hue.

    Returns None if the transform doesn't start with a crop to one size, which the other operators need.
    """
    steps = transform.steps
    if not steps.crop:
        return None
    first = next((step for step in steps.early if names([step])), None)
    jitter = _jitter_magnitudes(first, can_shift_hue)
    early = [step for step in steps.early if not (jitter and step is first)]
    rest = [step for step in steps.rest if not (jitter and step is first)]
    head = Division(steps.crop, steps.flip, jitter)

    runner = _steps_runner(tuned)
    run_rest = runner(rest)
    run_early = runner(early)

    def all_the_rest(pixels: np.ndarray, seed: int) -> np.ndarray:
        return run_rest.planes(pixels, Draws(seed))

    erases_in_python = bool(steps.erasing) and not can_erase
    if not can_defer(steps) or (erases_in_python and not tuned):
        return replace(head, python=all_the_rest, in_python=tuple(rest))

    eraser = Eraser(steps) if erases_in_python else None
    has_early_steps = bool(names(early))

    def before_normalising(pixels: Any, seed: int) -> np.ndarray:
        draws = Draws(seed)
        if has_early_steps:
            pixels = run_early.pixels(pixels, draws)
        return eraser(pixels, draws) if eraser else pixels

    in_python = (*early, steps.erasing) if erases_in_python else tuple(early)
    return replace(
        head,
        python=before_normalising if names(in_python) else None,
        in_python=in_python,
        normalise=steps.normalise,
        cutout=steps.cutout,
        erasing=steps.erasing if can_erase else None,
    )


class StepsAsGiven(SeededSteps):
    """The default recipe's counterpart of FastSteps."""

    def pixels(self, source: np.ndarray, draws: Draws) -> Any:
        return as_pixels(self(Image.fromarray(source), draws))

    def planes(self, source: np.ndarray, draws: Draws) -> np.ndarray:
        return as_planes(self(Image.fromarray(source), draws))


def _steps_runner(tuned: bool) -> Any:
    """Returns the class that runs a recipe's steps in Python."""
    if not tuned:
        return StepsAsGiven
    from loaderkit.media.image.fast.seeded import FastSteps  # it imports torchvision

    return FastSteps


def all_in_python(transform: Transform, library: str) -> str:
    """Returns the words for a transform that can't be divided."""
    return f"all in Python, inside {library}'s pipeline; {transform.where}"


def _jitter_magnitudes(step: Any, can_shift_hue: bool) -> dict[str, float]:
    """Returns a ColorJitter's magnitudes by name, or {} if the step is not one that libraries' operators can do.

    Each factor's range must be 1 ± a magnitude, and the hue's 0 ± one. Few libraries shift the hue as torchvision does.
    """
    if kind(step) != "ColorJitter":
        return {}
    if step.hue and not (can_shift_hue and step.hue[0] == -step.hue[1]):
        return {}
    ranges = {name: getattr(step, name) for name in COLOURS if getattr(step, name)}
    is_around_one = all(abs(low - max(2 - high, 0)) <= 1e-6 for low, high in ranges.values())
    if not is_around_one:
        return {}
    magnitudes = {name: high - 1 for name, (_, high) in ranges.items()}
    if step.hue:
        magnitudes["hue"] = step.hue[1]
    return magnitudes
