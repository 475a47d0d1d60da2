"""Watches one rank's batches, sample by sample."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from loaderbench.auditing import boxes, pixels
from loaderbench.manifest import Dataset, Entry, labels_of

PIXEL_SAMPLES = 192  # images compared per pass; ids, labels and boxes are checked for all


@dataclass
class Observations:
    orders: list[list[int]] = field(default_factory=list)  # ids, per epoch
    steps: list[int] = field(default_factory=list)  # per epoch
    faults: dict[str, int] = field(default_factory=dict)  # what is wrong -> the first id it was seen on
    pixel_errors: list[float] = field(default_factory=list)  # with random transforms off
    # For each random transform, how often it was "applied" and how often it could be seen at all.
    applied: Counter[str] = field(default_factory=Counter)
    visible: Counter[str] = field(default_factory=Counter)


class Observer:
    def __init__(self, dataset: Dataset, entries: list[Entry]) -> None:
        self.dataset = dataset
        self.entries = entries
        self.seen = Observations()
        self.tolerance = pixels.RESIZED_TOLERANCE if dataset.resize else pixels.TOLERANCE

    def check(
        self, sample_id: int, image: np.ndarray | None, labels: list[int], delivered_boxes: Any, augmented: bool
    ) -> None:
        """Check one sample. Its pixels are compared only if `image` is given."""
        if not 0 <= sample_id < len(self.entries):
            return  # counted as unexpected
        entry = self.entries[sample_id]
        if labels != labels_of(entry.target):
            self.fault("wrong label", sample_id)
        views = self._possible_views(entry, delivered_boxes, augmented)
        if not views:
            self.fault("boxes don't match the annotations", sample_id)
        elif image is not None:
            self._check_pixels(entry, image, views, augmented)

    def fault(self, what: str, sample_id: int) -> None:
        self.seen.faults.setdefault(what, sample_id)

    def _note(self, transform: str, applied: bool) -> None:
        self.seen.visible[transform] += 1
        self.seen.applied[transform] += applied

    def _possible_views(self, entry: Entry, delivered: Any, augmented: bool) -> list[tuple[pixels.Region, bool]]:
        """The (crop, flipped) pairs that this sample may show."""
        width, height = entry.width, entry.height
        if not self.dataset.detection:
            side = min(width, height)
            left, top = (width - side) // 2, (height - side) // 2
            return [((left, top, left + side, top + side), flipped) for flipped in (False, True)[: 1 + augmented]]
        views = boxes.explain(entry.target["boxes"], delivered, width, height, self.dataset.size)
        whole = [view for view in views if np.allclose(view[0], (0, 0, width, height), atol=0.5)]
        if not augmented:
            return [(crop, flipped) for crop, flipped in whole if not flipped]
        if boxes.has_room_to_crop(entry.target["boxes"], width, height):
            self._note("crop", not whole)
        return views

    def _check_pixels(
        self, entry: Entry, image: np.ndarray, views: list[tuple[pixels.Region, bool]], augmented: bool
    ) -> None:
        dataset, resized = self.dataset, self.dataset.resize
        levels = pixels.to_levels(image, dataset.mean, dataset.std)
        cutout = None
        if augmented and not dataset.detection:
            cutout = pixels.find_cutout(levels, dataset.mean, min(8, dataset.size // 4))
            self._note("cutout", cutout is not None)

        jpeg, candidates = dataset.read(entry), []
        for crop, flipped in views:
            expected = pixels.reference(jpeg, crop, dataset.size)[:, :: -1 if flipped else 1]
            if cutout is not None:
                expected = np.where(cutout[..., None], levels, expected)
            candidates.append((pixels.difference(levels, expected, resized), flipped, expected))
        error, flipped, expected = min(candidates, key=lambda candidate: candidate[0])

        if not augmented:
            self.seen.pixel_errors.append(error)
        if pixels.channels_swapped(levels, expected, resized):
            self.fault("red and blue are swapped", entry.id)
        elif error > self.tolerance:
            self.fault(f"pixels are off by more than {self.tolerance:g}/255", entry.id)
        elif augmented and pixels.difference(expected, expected[:, ::-1], resized) > 2 * error + 0.5:
            self._note("flip", flipped)
