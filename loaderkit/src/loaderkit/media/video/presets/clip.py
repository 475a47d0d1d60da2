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

from loaderkit.dataset.manifest import Dataset, Target
from loaderkit.dataset.source import Options
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.batching import Example, Read
from loaderkit.feeding.request import Feed, Request
from loaderkit.media.image.batching import ImageBatching
from loaderkit.media.image.boxes import Region
from loaderkit.media.image.cropping import draw_region
from loaderkit.media.image.steps import CentreCrop, Normalise, RandomCrop
from loaderkit.media.staged import InStages
from loaderkit.media.video import videos
from loaderkit.media.video.seeking import frames_at

TASKS = ("classification",)
MEDIUM = "video"

SCALE = (0.08, 1.0)  # SCALE and RATIO are RandomResizedCrop's defaults
RATIO = (3 / 4, 4 / 3)
FLIP = 0.5  # its probability
TURNS = {1: ["cclock"], 2: ["clock", "clock"], 3: ["clock"]}  # FFmpeg's transposes, by quarter turns anticlockwise


class Draw(NamedTuple):
    """The part of a video that makes one clip."""

    numbers: list[int]  # of its frames
    region: Region  # of the upright picture
    flipped: bool


class Clips(ImageBatching):
    def feed(self, read: Read, request: Request) -> Feed:
        """Returns the library's feed with each tall image cut into its frames."""
        feed = read(request)
        frames = request.dataset.settings["frames"]

        def epoch(number: int) -> Iterator[Batch]:
            for batch in feed.epoch(number):
                yield batch._replace(images=batch.images.unflatten(2, (frames, -1)))

        return replace(feed, epoch=epoch)


class Clip(InStages):
    """Gives batches of N×3×T×H×W. Each way of decoding has a subclass."""

    batching = Clips()
    takes_paths = True
    decoder_name = "PyAV"
    decoder_module = "av"

    def __init__(self, dataset: Dataset, augment: bool = True, tuned: bool = False, options: Any = None) -> None:
        self.dataset = dataset
        self.augment = augment
        self.options = options or {}
        self.size = dataset.size
        self.frames = dataset.settings["frames"]
        self.shape = (3, self.frames * self.size, self.size)
        self.normalise = Normalise(dataset.mean, dataset.std)
        self.deferred = self.normalise if tuned else None

    def for_recipe(self, tuned: bool, options: Options) -> "Clip":
        form: type[Clip] = WithTorchcodec
        if options.get("decoder", "pyav" if tuned else "torchcodec") == "pyav":
            form = InYuv if tuned else WithPyAV
        importlib.import_module(form.decoder_module)  # before workers fork
        clip = form(self.dataset, self.augment, tuned, options)
        clip.where += "; per batch: normalising" if tuned else ", and normalises"
        return clip

    def without_augmentation(self) -> "Clip":
        return Clip(self.dataset, augment=False)

    def draw(self, sample_id: int, target: Target) -> Draw:
        """Returns which frames make this sample's clip, and how they are cropped and flipped.

        A short video gets a shorter stride, and one with too few frames even then repeats its last.
        """
        count = target["frames"]
        width, height = target["sides"]
        size = (self.size, self.size)
        longest_stride = (count - 1) // max(self.frames - 1, 1)
        stride = max(min(self.dataset.settings["stride"], longest_stride), 1)
        possible_starts = max(count - (self.frames - 1) * stride, 1)
        if self.augment:
            draws = self.draws(sample_id)
            start = int(torch.randint(possible_starts, (), generator=draws.torch_generator))
            region = draw_region(RandomCrop(size, SCALE, RATIO), width, height, draws)
            flipped = draws.chance(FLIP)
        else:
            start = (possible_starts - 1) // 2
            region = draw_region(CentreCrop(size, round(self.size * 256 / 224)), width, height)
            flipped = False
        numbers = [min(start + place * stride, count - 1) for place in range(self.frames)]
        return Draw(numbers, region, flipped)

    def convert(self, sample_id: int, decoded: Any, target: Target) -> Example:
        """Crops and flips T×3×H×W uint8, with what torchvision's RandomResizedCrop and RandomHorizontalFlip call."""
        frames, drawn = decoded
        left, top, right, bottom = drawn.region
        frames = functional.resized_crop(frames, top, left, bottom - top, right - left, [self.size, self.size])
        if drawn.flipped:
            frames = functional.horizontal_flip(frames)
        if self.deferred:
            image = frames.permute(0, 2, 3, 1).flatten(0, 1)
        else:
            frames = functional.to_dtype(frames, torch.float32, scale=True)
            frames = functional.normalize(frames, self.normalise.mean, self.normalise.std)
            image = frames.transpose(0, 1).flatten(1, 2)
        return {"id": sample_id, "image": image.contiguous().numpy(), "label": target["label"]}


class WithTorchcodec(Clip):
    where = "per clip: torchcodec decodes, torchvision crops and flips"
    decoder_name = "torchcodec"
    decoder_module = "torchcodec.decoders"

    def decode(self, sample_id: int, source: str | bytes, target: Target) -> Any:
        from torchcodec.decoders import VideoDecoder

        decoder = VideoDecoder(source, seek_mode=self.options.get("seek_mode", "exact"))
        drawn = self.draw(sample_id, target)
        last = len(decoder) - 1  # which is only a guess, if it seeks approximately
        frames = decoder.get_frames_at([min(number, last) for number in drawn.numbers]).data
        # From version 0.11 on it obeys a rotation tag by itself.
        if target["turn"] and not hasattr(decoder.metadata, "rotation"):
            frames = frames.rot90(target["turn"], (2, 3))
        return frames, drawn


class WithPyAV(Clip):
    where = "per clip: PyAV decodes, torchvision crops and flips"

    def decode(self, sample_id: int, source: str | bytes, target: Target) -> Any:
        drawn = self.draw(sample_id, target)
        frames = frames_at(source, target, drawn.numbers, skipping=False)
        pictures = [videos.upright(frame, target["turn"]) for frame in frames]
        return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2), drawn


class InYuv(Clip):
    """Crops and scales before it converts the colours, which leaves far fewer pixels to convert."""

    where = "per clip: PyAV decodes only what the frames need, FFmpeg crops, scales and flips"

    def decode(self, sample_id: int, source: str | bytes, target: Target) -> Any:
        drawn = self.draw(sample_id, target)
        return frames_at(source, target, drawn.numbers, skipping=True), drawn

    def convert(self, sample_id: int, decoded: Any, target: Target) -> Example:
        from av.filter import Graph

        frames, drawn = decoded
        graph = Graph()
        graph.threads = 1
        nodes = [graph.add(name, settings) for name, settings in self._filters(frames[0], drawn, target["turn"])]
        graph.link_nodes(*nodes).configure()
        clip = np.empty((self.frames, self.size, self.size, 3), np.uint8)
        for place, frame in enumerate(frames):
            graph.vpush(frame)
            clip[place] = graph.vpull().to_ndarray()
        return {"id": sample_id, "image": clip.reshape(-1, self.size, 3), "label": target["label"]}

    def _filters(self, frame: Any, drawn: Draw, turn: int) -> list[tuple[str, str | None]]:
        """Returns FFmpeg's filters for frames like this one, each with its settings."""
        left, top, right, bottom = drawn.region
        source = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1"
        source += f":colorspace={int(frame.colorspace)}:range={int(frame.color_range)}"
        scale = f"{self.size}:{self.size}:flags=bilinear"
        if "420" in frame.format.name:
            # Colours are stored for every second pixel, so a crop that starts between two has them one pixel off.
            scale += f":in_h_chr_pos={128 - left % 2 * 256}:in_v_chr_pos={128 - top % 2 * 256}"

        filters: list[tuple[str, str | None]] = [("buffer", source)]
        filters += [("transpose", direction) for direction in TURNS.get(turn, ())]
        filters.append(("crop", f"{right - left}:{bottom - top}:{left}:{top}:exact=1"))
        filters.append(("scale", scale))
        filters.append(("format", "rgb24"))
        if drawn.flipped:
            filters.append(("hflip", None))
        filters.append(("buffersink", None))
        return filters


def build(dataset: Dataset) -> Clip:
    return Clip(dataset)
