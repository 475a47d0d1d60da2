"""PyTorch's DataLoader with torchvision's GPU decoder: its workers only read, and nvJPEG decodes whole batches."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import interpolate
from torch.utils.data import DistributedSampler
from torchvision.io import decode_jpeg

from loaderkit.dataset.loose_files import FileDataset
from loaderkit.dataset.manifest import Target
from loaderkit.errors import Unsupported
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.batching import Example
from loaderkit.feeding.request import Feed, Request
from loaderkit.feeding.to_gpu import SideStream
from loaderkit.media.image.arrays import to_rgb
from loaderkit.media.image.boxes import Region
from loaderkit.media.image.cropping import draw_region
from loaderkit.media.image.decoding import Encoded
from loaderkit.media.image.operators import Division, divide
from loaderkit.media.image.photos import photo_of
from loaderkit.media.transform import Transform

BATCHES_AHEAD = 2  # on the device


class DrawCrop(Transform):
    """A worker's part: it makes the random draws. It also decodes and crops an image that is no JPEG."""

    def __init__(self, division: Division) -> None:
        self.crop = division.crop
        self.flip = division.flip
        self.cutout = division.cutout

    def __call__(self, sample_id: int, source: Encoded, target: Target) -> Example:
        photo = photo_of(source)
        draws = self.draws(sample_id)
        region = draw_region(self.crop, photo.width, photo.height, draws)
        example = {"id": sample_id, "label": target["label"], "flipped": draws.chance(self.flip), "cutout": None}
        if self.cutout:
            example["cutout"] = [draws.python_generator.randint(0, side - self.cutout) for side in self.crop.size]
        if photo.is_jpeg:
            return example | {"content": np.frombuffer(source, np.uint8), "region": region}
        cropped = to_rgb(photo.resized(region, self.crop.size))
        return example | {"content": cropped.reshape(-1), "region": None}


class Undecoded(NamedTuple):
    """A batch whose images are joined in one tensor, as each tensor that a worker sends needs a shared-memory file."""

    ids: torch.Tensor
    labels: torch.Tensor
    contents: torch.Tensor  # each is a JPEG, or the H×W×3 pixels of a finished crop
    lengths: list[int]
    regions: list[Region | None]  # None for a finished crop
    flipped: torch.Tensor
    cutouts: list[list[int] | None]  # the top and left of each image's square


def collate(examples: list[Example]) -> Undecoded:
    return Undecoded(
        ids=torch.tensor([example["id"] for example in examples]),
        labels=torch.tensor([example["label"] for example in examples]),
        contents=torch.from_numpy(np.concatenate([example["content"] for example in examples])),
        lengths=[len(example["content"]) for example in examples],
        regions=[example["region"] for example in examples],
        flipped=torch.tensor([example["flipped"] for example in examples]),
        cutouts=[example["cutout"] for example in examples],
    )


class GpuDecoder:
    """The training process's part: it decodes, crops, flips and normalises a batch on the GPU."""

    def __init__(self, division: Division, device: torch.device) -> None:
        assert division.normalise
        self.size = division.crop.size
        self.cutout = division.cutout
        self.device = device
        self.stream = SideStream(device)
        mean, std = (torch.tensor(values).view(3, 1, 1) for values in division.normalise)
        # These copies are done when they return, so the side stream can read them at once.
        self.scale = (1 / (255 * std)).to(device)
        self.shift = (-mean / std).to(device)

    def ahead(self, batches: Iterable[Undecoded]) -> Iterator[Batch]:
        """Decodes the next batches on a thread, as decode_jpeg returns only when it is done."""
        pending = deque[Future[tuple[Batch, torch.cuda.Event]]]()
        with ThreadPoolExecutor(1, initializer=torch.cuda.set_device, initargs=(self.device,)) as thread:
            for batch in batches:
                pending.append(thread.submit(self.stream.run, partial(self._finished, batch)))
                if len(pending) > BATCHES_AHEAD:
                    yield self.stream.hand_over(*pending.popleft().result())
            while pending:
                yield self.stream.hand_over(*pending.popleft().result())

    def _finished(self, batch: Undecoded) -> Batch:
        images = torch.cat(list(self._crops(batch)))
        flipped = batch.flipped.to(self.device, non_blocking=True).view(-1, 1, 1, 1)
        images = torch.addcmul(self.shift, torch.where(flipped, images.flip(3), images), self.scale)
        for image, corner in zip(images, batch.cutouts, strict=True):
            if corner:
                top, left = corner
                image[:, top : top + self.cutout, left : left + self.cutout].zero_()
        return Batch(batch.ids, images.contiguous(memory_format=torch.channels_last), batch.labels).to(self.device)

    def _crops(self, batch: Undecoded) -> Iterator[torch.Tensor]:
        """Yields each image as 1×3×H×W floats from 0 to 255."""
        samples = list(zip(batch.contents.split(batch.lengths), batch.regions, strict=True))
        jpegs = [content for content, region in samples if region]
        # nvJPEG's own stream would otherwise write into memory that the last batch's kernels still read.
        torch.cuda.current_stream().synchronize()
        decoded = iter(decode_jpeg(jpegs, "RGB", self.device) if jpegs else [])
        for content, region in samples:
            if region:
                left, top, right, bottom = region
                part = next(decoded)[None, :, top:bottom, left:right]
                yield interpolate(part.float(), self.size, mode="bilinear", antialias=True)
            else:
                pixels = content.to(self.device, non_blocking=True).view(1, *self.size, 3)
                yield pixels.permute(0, 3, 1, 2).float()


def read(request: Request) -> Feed:
    division = _divided(request)
    decoder = GpuDecoder(division, request.device)
    dataset = FileDataset(request)
    dataset.transform = DrawCrop(division).seeded_by(request.seeds)
    sampler = DistributedSampler(dataset, request.ranks, request.rank, shuffle=True, seed=request.seed)
    loader = request.data_loader(dataset, sampler=sampler, collate_fn=collate)

    def epoch(number: int) -> Iterator[Batch]:
        request.set_epoch(number)
        sampler.set_epoch(number)
        return decoder.ahead(loader)

    return Feed(
        epoch,
        read_ahead=request.read_ahead + BATCHES_AHEAD * request.batch_size,
        notes=["its workers decode the images that are no JPEGs"] if request.dataset.encoding == "mixed" else [],
        steps=len(loader),
        full_steps=len(sampler) // request.batch_size,
        operators=division.describe("the GPU"),
        gpu_decodes=True,
    )


def _divided(request: Request) -> Division:
    """Returns the transform's steps, or raises Unsupported if this recipe can't serve the request."""
    if request.device.type != "cuda":
        raise Unsupported("nvJPEG needs a GPU")
    if request.dataset.encoding not in ("jpeg", "mixed"):
        raise Unsupported("nvJPEG decodes only JPEGs")
    division = divide(request.transform, tuned=True, can_erase=False)
    if request.dataset.detection or not (division and division.normalise and division.is_plain):
        raise Unsupported("the nvjpeg recipe only crops, flips, normalises and cuts out, and has no boxes")
    return division
