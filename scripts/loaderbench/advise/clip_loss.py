"""Measuring the quality that shrinking loses, for videos. loss.py does the same for images.

It takes one frame from each of a few videos, and compares the same crop of that frame from the original and from the
shrunk copy.
"""

import random
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean

import numpy as np
from PIL import Image

from loaderbench.advise.advice import Loss, LossResult
from loaderbench.advise.crops import Pair, difference_of, draw_pairs
from loaderbench.audits.reference import seeded
from loaderkit.dataset.manifest import Dataset, Entry
from loaderkit.dataset.shrinking import Shrink
from loaderkit.media.video.presets.clip import Clip
from loaderkit.media.video.videos import encode, even, plain_frames, upright

CLIPS = 16  # the number of videos whose pixels are compared
DRAWS = 2000  # the number of random crop regions from which the share of enlarged crops is estimated
# This many frames from a video's start are encoded, so that the codec predicts the middle one from other frames.
FRAMES = 16


@dataclass
class Crop:
    """A region of one video, as the transform draws it."""

    entry: Entry
    region: tuple[float, ...]  # left, top, right and bottom, in the original's pixels
    side: int  # of the square that it is scaled to

    def zoom(self, shrink: Shrink | None = None) -> float:
        """Returns how many times the region is enlarged, if it is cut from the original or from that copy."""
        left, top, right, bottom = self.region
        zoom = self.side / min(right - left, bottom - top)
        if shrink:
            zoom *= max(min(self.entry.width, self.entry.height) / shrink.side, 1)
        return zoom

    def cut(self, frame: np.ndarray) -> np.ndarray:
        """Returns the crop of a frame of the video, which may be shrunk."""
        height, width = frame.shape[:2]
        across = width / self.entry.width
        down = height / self.entry.height
        left, top, right, bottom = self.region
        box = (left * across, top * down, min(right * across, width), min(bottom * down, height))
        scaled = Image.fromarray(frame).resize((self.side, self.side), Image.Resampling.BILINEAR, box)
        return np.asarray(scaled, np.float32)


def measure(dataset: Dataset, names: list[str], folder: Path) -> LossResult:
    """Measures what each of the named shrinks loses, and writes its picture into the folder."""
    entries = list(dataset.entries())
    shrinks = {name: Shrink.named(name, dataset.medium) for name in names}
    clip = Clip(dataset)
    with seeded(0):
        chosen = random.choices(entries, k=DRAWS)
        crops = [Crop(entry, clip.draw(entry.id, entry.target).region, dataset.size) for entry in chosen]
    one_of_each_video = {crop.entry.id: crop for crop in crops}
    pairs = _pairs(dataset, list(one_of_each_video.values())[:CLIPS], shrinks)

    losses = {}
    for name, shrink in shrinks.items():
        difference = difference_of(pairs[name], comparable=True)
        losses[name] = Loss(
            pixels_kept=shrink.pixels_kept([(entry.width, entry.height) for entry in entries]),
            enlarged=fmean(crop.zoom(shrink) > 1 for crop in crops),
            enlarged_before=fmean(crop.zoom() > 1 for crop in crops),
            crops=len(pairs[name]),
            psnr_db=difference.psnr_db,
            worst_psnr_db=difference.worst_psnr_db,
            unchanged=difference.unchanged,
            wider_view=None,
        )
        picture = draw_pairs(pairs[name], name, same_crops=True, with_psnr=not difference.unchanged)
        picture.save(folder / LossResult.picture(name))
    return LossResult(losses=losses)


def _pairs(dataset: Dataset, crops: list[Crop], shrinks: dict[str, Shrink]) -> dict[str, list[Pair]]:
    pairs: dict[str, list[Pair]] = {name: [] for name in shrinks}
    for crop in crops:
        entry = crop.entry
        frames = [upright(frame, entry.target["turn"]) for frame in islice(plain_frames(dataset.read(entry)), FRAMES)]
        middle = len(frames) // 2
        for name, shrink in shrinks.items():
            copy = encode(frames, even(shrink.size_for(entry.width, entry.height)), shrink.encoding)
            shrunk_frame = upright(list(plain_frames(copy))[middle], 0)
            pairs[name].append(Pair(crop.cut(frames[middle]), crop.cut(shrunk_frame)))
    return pairs
