"""The faster forms for tuned recipes, where each sample has random numbers of its own."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from loaderkit.feeding.randomness import UNSEEDED, Draws, is_beside_the_script
from loaderkit.media.image import arrays
from loaderkit.media.image.calling import as_planes
from loaderkit.media.image.decoding import Encoded
from loaderkit.media.image.fast import running
from loaderkit.media.image.fast.explaining import try_forms
from loaderkit.media.image.fast.picture import Picture, picture_of, realised
from loaderkit.media.image.photos import photo_of
from loaderkit.media.image.steps import CONVERSIONS, Step, draws_only_from_torch


class FastSteps:
    """Steps that start from an RGB image. They give what they would if the global generators had the sample's seed."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self.steps = list(steps)
        self._only_torch = all(map(draws_only_from_torch, self.steps))

    def pixels(self, source: Encoded, draws: Draws) -> np.ndarray:
        """Returns the result as H×W×3 uint8, for steps that end in an 8-bit RGB image."""
        result = self._run(source, draws)
        return arrays.to_rgb(result if isinstance(result, np.ndarray) else picture_of(result).pixels)

    def planes(self, source: Encoded, draws: Draws) -> np.ndarray:
        """Returns the result as C×H×W, for steps that end in a tensor."""
        return as_planes(realised(self._run(source, draws)))

    def _run(self, source: Encoded, draws: Draws) -> Any:
        picture = Picture(photo_of(source))
        if self._only_torch or is_beside_the_script():
            return running.run_all(self.steps, picture, draws)
        with draws.all_as_global():
            return running.run_all(self.steps, picture, UNSEEDED)

    def describe(self, also_faster: list[str]) -> str:
        """Returns in words which steps run in a faster form, and which as given."""
        verdicts = [verdict for verdict in try_forms(*self.steps).verdicts if verdict.name not in CONVERSIONS]
        faster = [name for name, reason in verdicts if reason is None] + also_faster
        as_given = [name for name, reason in verdicts if reason is not None]
        parts = [f"in faster forms: {', '.join(faster)}"] if faster else []
        if as_given or not faster:
            parts.append(f"as given: {', '.join(as_given) or 'nothing'}")
        return "; ".join(parts)
