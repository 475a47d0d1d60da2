"""A clip from a random start, with one random crop and flip for all its frames.

Until its batch is finished, a clip is one tall image with its frames from top to bottom. So every loader batches and
normalises it as it does a photo.
"""

import importlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torchvision.transforms.v2 import functional

from loaderkit.dataset.manifest import Dataset, Options, Target
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.batching import Batching, Read
from loaderkit.feeding.request import Feed, Request
from loaderkit.media.image.boxes import Region
from loaderkit.media.image.cropping import draw_region
from loaderkit.media.image.steps import CentreCrop, Normalise, RandomCrop
from loaderkit.media.image.transform import Example
from loaderkit.media.staged import InStages
from loaderkit.media.video import videos
from loaderkit.media.video.seeking import frames_at

TASKS = ("classification",)
MEDIUM = "video"

SCALE, RATIO = (0.08, 1.0), (3 / 4, 4 / 3)  # RandomResizedCrop's own
TURNS = {1: ["cclock"], 2: ["clock", "clock"], 3: ["clock"]}


class Draw(NamedTuple):
    numbers: list[int]  # of its frames
    region: Region  # of the upright picture
    flipped: bool


class Clips(Batching):
    def feed(self, read: Read, request: Request) -> Feed:
        feed, frames = read(request), request.dataset.settings["frames"]

        def epoch(number: int) -> Iterator[Batch]:
            for batch in feed.epoch(number):
                yield batch._replace(images=batch.images.unflatten(2, (frames, -1)))

        return replace(feed, epoch=epoch)


class Clip(InStages):
    """Gives batches of N×3×T×H×W."""

    batching, takes_paths = Clips(), True

    def __init__(self, dataset: Dataset, augment: bool = True, tuned: bool = False, options: Any = None) -> None:
        self.dataset, self.augment, self.options = dataset, augment, options or {}
        self.size, self.frames = dataset.size, dataset.settings["frames"]
        self.shape, self.normalise = (3, self.frames * self.size, self.size), Normalise(dataset.mean, dataset.std)
        self.deferred = self.normalise if tuned else None

    def for_recipe(self, tuned: bool, options: Options) -> "Clip":
        with_pyav = options.get("decoder", "pyav" if tuned else "torchcodec") == "pyav"
        kind = (InYuv if tuned else WithPyAV) if with_pyav else WithTorchcodec
        importlib.import_module("av" if with_pyav else "torchcodec.decoders")  # before workers fork
        clip = kind(self.dataset, self.augment, tuned, options)
        clip.where += "; per batch: normalising" if tuned else ", and normalises"
        return clip

    def without_augmentation(self) -> "Clip":
        return Clip(self.dataset, augment=False)

    def draw(self, sample_id: int, target: Target) -> Draw:
        """A short video gets a shorter stride, and one with too few frames even then repeats its last."""
        count, size = target["frames"], (self.size, self.size)
        stride = max(min(self.dataset.settings["stride"], (count - 1) // max(self.frames - 1, 1)), 1)
        starts = max(count - (self.frames - 1) * stride, 1)
        start = int(torch.randint(starts, ())) if self.augment else (starts - 1) // 2
        crop = RandomCrop(size, SCALE, RATIO) if self.augment else CentreCrop(size, round(self.size * 256 / 224))
        numbers = [min(start + place * stride, count - 1) for place in range(self.frames)]
        return Draw(numbers, draw_region(crop, *target["sides"]), self.augment and bool(torch.rand(1) < 0.5))

    def convert(self, sample_id: int, decoded: Any, target: Target) -> Example:
        """From T×3×H×W uint8, with what torchvision's RandomResizedCrop and RandomHorizontalFlip call."""
        frames, (_, (left, top, right, bottom), flipped) = decoded
        frames = functional.resized_crop(frames, top, left, bottom - top, right - left, [self.size, self.size])
        frames = functional.horizontal_flip(frames) if flipped else frames
        if self.deferred:
            image = frames.permute(0, 2, 3, 1).flatten(0, 1)
        else:
            frames = functional.normalize(functional.to_dtype(frames, torch.float32, scale=True), *self.normalise)
            image = frames.transpose(0, 1).flatten(1, 2)
        return {"id": sample_id, "image": image.contiguous().numpy(), "label": target["label"]}


class WithTorchcodec(Clip):
    where = "per clip: torchcodec decodes, torchvision crops and flips"

    def decode(self, sample_id: int, source: str | bytes, target: Target) -> Any:
        from torchcodec.decoders import VideoDecoder

        decoder = VideoDecoder(source, seek_mode=self.options.get("seek_mode", "exact"))
        drawn = self.draw(sample_id, target)
        last = len(decoder) - 1  # which is only a guess, if it seeks approximately
        frames = decoder.get_frames_at([min(number, last) for number in drawn.numbers]).data
        # From version 0.11 on it obeys a rotation tag by itself.
        turn = 0 if hasattr(decoder.metadata, "rotation") else target["turn"]
        return frames.rot90(turn, (2, 3)) if turn else frames, drawn


class WithPyAV(Clip):
    where = "per clip: PyAV decodes, torchvision crops and flips"

    def decode(self, sample_id: int, source: str | bytes, target: Target) -> Any:
        drawn = self.draw(sample_id, target)
        frames = [videos.upright(each, target["turn"]) for each in frames_at(source, target, drawn.numbers, False)]
        return torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2), drawn


class InYuv(Clip):
    where = "per clip: PyAV decodes only what the frames need, FFmpeg crops, scales and flips"

    def decode(self, sample_id: int, source: str | bytes, target: Target) -> Any:
        drawn = self.draw(sample_id, target)
        return frames_at(source, target, drawn.numbers, skipping=True), drawn

    def convert(self, sample_id: int, decoded: Any, target: Target) -> Example:
        from av.filter import Graph

        frames, (_, (left, top, right, bottom), flipped) = decoded
        first, graph = frames[0], Graph()
        graph.threads = 1
        shape = f"video_size={first.width}x{first.height}:pix_fmt={first.format.name}:time_base=1/1"
        # Colours are stored for every second pixel, so a crop that starts between two has them one pixel off.
        colours = f":in_h_chr_pos={128 - left % 2 * 256}:in_v_chr_pos={128 - top % 2 * 256}" * (
            "420" in first.format.name
        )
        steps = [
            ("buffer", f"{shape}:colorspace={int(first.colorspace)}:range={int(first.color_range)}"),
            *(("transpose", way) for way in TURNS.get(target["turn"], ())),
            ("crop", f"{right - left}:{bottom - top}:{left}:{top}:exact=1"),
            ("scale", f"{self.size}:{self.size}:flags=bilinear{colours}"),
            ("format", "rgb24"),
            *[("hflip", None)] * flipped,
            ("buffersink", None),
        ]
        graph.link_nodes(*(graph.add(*step) for step in steps)).configure()
        clip = np.empty((self.frames, self.size, self.size, 3), np.uint8)
        for place, frame in enumerate(frames):
            graph.vpush(frame)
            clip[place] = graph.vpull().to_ndarray()
        return {"id": sample_id, "image": clip.reshape(-1, self.size, 3), "label": target["label"]}


def build(dataset: Dataset) -> Clip:
    return Clip(dataset)
