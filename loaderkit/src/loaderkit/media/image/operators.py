"""Dividing a transform between a library's own operators and Python."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from loaderkit.media.image.calling import as_planes
from loaderkit.media.image.steps import Crop, Normalise, Step, kind, names, run
from loaderkit.media.image.transform import Eraser, Transform, as_pixels, can_defer

COLOURS = ("brightness", "contrast", "saturation")


@dataclass(frozen=True)
class Division:
    """In the order in which they run. All but `python` are for the library's operators."""

    crop: Crop
    flip: float
    jitter: dict[str, float]  # each factor is drawn from 1 ± this
    python: Callable[[np.ndarray], np.ndarray] | None = None  # takes H×W×3 uint8, and gives that back
    normalise: Normalise | None = None  # without it, `python` gives the finished C×H×W image
    cutout: int = 0
    erasing: Any = None
    in_python: tuple[Step, ...] = ()

    @property
    def is_plain(self) -> bool:
        """With no step in Python, and none that changes colours."""
        return not (self.python or self.jitter)

    def describe(self, library: str) -> str:
        done = {"crop": True, "flip": self.flip, "ColorJitter": self.jitter, "normalising": self.normalise}
        own = ", ".join(
            name for name, used in (done | {"cutout": self.cutout, "RandomErasing": self.erasing}).items() if used
        )
        return f"{library}'s operators: {own}" + (
            f"; Python: {', '.join(names(self.in_python))}" if self.python else ""
        )


def divide(transform: Transform, tuned: bool, can_erase: bool) -> Division | None:
    """None if it doesn't start with a crop to one size, which the other operators need."""
    steps = transform.steps
    if not steps.crop:
        return None
    first = next((step for step in steps.early if names([step])), None)
    jitter = _magnitudes(first)
    early, rest = ([step for step in some if not jitter or step is not first] for some in (steps.early, steps.rest))
    head = Division(steps.crop, steps.flip, jitter)
    erases_early = bool(steps.erasing) and not can_erase
    if not can_defer(steps) or (erases_early and not tuned):
        return replace(head, python=lambda pixels: as_planes(run(rest, Image.fromarray(pixels))), in_python=tuple(rest))

    eraser = Eraser(steps) if erases_early else None

    def python(pixels: Any) -> np.ndarray:
        pixels = as_pixels(run(early, Image.fromarray(pixels))) if names(early) else pixels
        return eraser(pixels) if eraser else pixels

    in_python = (*early, *[steps.erasing] * erases_early)
    tail = (steps.normalise, steps.cutout, steps.erasing if can_erase else None)
    return Division(steps.crop, steps.flip, jitter, python if names(in_python) else None, *tail, in_python)


def all_in_python(transform: Transform, library: str) -> str:
    return f"all in Python, inside {library}'s pipeline; {transform.where}"


def _magnitudes(step: Any) -> dict[str, float]:
    """Of a ColorJitter that the operators can do. Neither library shifts hues as torchvision does."""
    if kind(step) != "ColorJitter" or step.hue:
        return {}
    ranges = {name: getattr(step, name) for name in COLOURS if getattr(step, name)}
    if any(abs(low - max(2 - high, 0)) > 1e-6 for low, high in ranges.values()):
        return {}
    return {name: high - 1 for name, (_, high) in ranges.items()}
