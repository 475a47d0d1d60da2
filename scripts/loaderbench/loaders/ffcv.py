"""FFCV: one packed file, read by compiled pipelines on threads."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from queue import Empty
from typing import Any

import numpy as np
import torch
from ffcv import transforms
from ffcv.fields import IntField, JSONField, RGBImageField
from ffcv.fields.decoders import CenterCropRGBImageDecoder, IntDecoder, SimpleRGBImageDecoder
from ffcv.libffcv import imdecode, resize_crop
from ffcv.loader import Loader, OrderOption
from ffcv.pipeline.allocation_query import AllocationQuery
from ffcv.pipeline.compiler import Compiler
from ffcv.pipeline.operation import Operation
from ffcv.reader import Reader
from ffcv.writer import DatasetWriter

from loaderbench.manifest import Dataset
from loaderbench.records import Json
from loaderbench.toolkit.api import Batch, Feed, Request, detection_batch
from loaderbench.toolkit.transforms import cutout_side, move_boxes

ABOUT = {
    "packages": ["ffcv"],
    "workers": "threads",
    "unsupported": {
        "s3": "FFCV memory-maps one local file, and has no way to read from S3",
        "png": "FFCV stores JPEGs or raw pixels, and can't decode PNG",
    },
    "tuned": "buffers kept between epochs; on a CPU, one compiled pass to flip, normalise and cut out",
    "notes": ["decodes and resizes with its own code", "its batches are channels-last in memory"],
}

FILE = "data.beton"
BATCHES_AHEAD = 3  # FFCV's default


class JpegField(RGBImageField):
    """Keeps a JPEG's bytes, where FFCV's own field would encode the image again."""

    @property
    def metadata_type(self) -> np.dtype:
        # For detection: the region that a crop must keep, and room for the crop and flip last drawn.
        extra = [("keep", "<u2", 4), ("crop", "<u2", 4), ("flip", "<u1")]
        return np.dtype(super().metadata_type.descr + extra)

    @staticmethod
    def from_binary(binary: Any) -> "JpegField":
        return JpegField()

    def encode(self, destination: Any, sample: Any, malloc: Callable[[int], Any]) -> None:
        entry, jpeg = sample
        corners = np.reshape(entry.target.get("boxes") or [0, 0, entry.width, entry.height], (-1, 2))
        destination["keep"] = [*np.floor(corners.min(0)), *np.ceil(corners.max(0))]
        destination["mode"], destination["width"], destination["height"] = 0, entry.width, entry.height
        destination["data_ptr"], storage = malloc(len(jpeg))
        storage[:] = np.frombuffer(jpeg, np.uint8)


class BoxKeepingDecoder(CenterCropRGBImageDecoder):
    """A random crop that keeps the boxes, and a flip. FFCV's fields can't see each other, so it notes both."""

    def __init__(self, size: int, augment: bool) -> None:
        super().__init__((size, size), ratio=1)
        self.augment = augment

    def generate_code(self) -> Callable[..., Any]:
        memory_read, parallel_range, augment = self.memory_read, Compiler.get_iterator(), self.augment
        decode_jpeg, crop_and_resize = Compiler.compile(imdecode), Compiler.compile(resize_crop)

        signed: Any = np.int64  # numba turns a mix of signed and unsigned numbers into floats

        def decode(indices: Any, storage: Any, metadata: Any, state: Any) -> Any:
            images, buffers = storage
            for slot in parallel_range(len(indices)):
                field = metadata[indices[slot]]
                height, width, keep = signed(field["height"]), signed(field["width"]), field["keep"]
                jpeg = memory_read(field["data_ptr"], state)
                decode_jpeg(jpeg, buffers[slot], height, width, height, width, 0, 0, 1, 1, False, False)
                left, top, right, bottom, flip = 0, 0, width, height, False
                if augment:
                    left, top = np.random.randint(0, keep[0] + 1), np.random.randint(0, keep[1] + 1)
                    right, bottom = (np.random.randint(keep[2], width + 1), np.random.randint(keep[3], height + 1))
                    flip = np.random.random() < 0.5
                whole = buffers[slot][: 3 * height * width].reshape(height, width, 3)
                crop_and_resize(whole, top, bottom, left, right, images[slot])
                if flip:
                    images[slot] = images[slot, :, ::-1].copy()
                crop = field["crop"]
                crop[0], crop[1], crop[2], crop[3], field["flip"] = left, top, right, bottom, flip
            return images[: len(indices)]

        decode.is_parallel = True  # type: ignore[attr-defined]
        return decode


class Finish(Operation):
    """Flip, normalise and cut out in one pass. FFCV's own three operations each copy the batch, byte by byte."""

    def __init__(self, size: int, mean: list[float], std: list[float], augment: bool) -> None:
        super().__init__()
        self.size, self.mean, self.std, self.augment = size, np.array(mean, "f4"), np.array(std, "f4"), augment

    def declare_state_and_memory(self, state: Any) -> tuple[Any, AllocationQuery]:
        return replace(state, dtype=np.dtype("f4")), AllocationQuery(state.shape, np.dtype("f4"))

    def generate_code(self) -> Callable[..., Any]:
        size, augment, parallel_range = self.size, self.augment, Compiler.get_iterator()
        scale, shift, side = (
            np.tile(1 / (255 * self.std), size),
            np.tile(-self.mean / self.std, size),
            cutout_side(size),
        )

        def finish(images: Any, finished: Any) -> Any:
            for slot in parallel_range(len(images)):
                flip, mirrored = augment and np.random.random() < 0.5, np.empty(3 * size, np.uint8)
                sources, targets = images[slot].reshape(size, -1), finished[slot].reshape(size, -1)
                for line in range(size):
                    source, target = sources[line], targets[line]
                    if flip:
                        for pixel in range(size):
                            for colour in range(3):
                                mirrored[3 * pixel + colour] = source[3 * (size - 1 - pixel) + colour]
                        source = mirrored
                    for place in range(3 * size):
                        target[place] = np.float32(source[place]) * scale[place] + shift[place]
                if augment:
                    top, left = np.random.randint(0, size - side + 1), np.random.randint(0, size - side + 1)
                    finished[slot, top : top + side, left : left + side] = 0
            return finished[: len(images)]

        finish.is_parallel = True  # type: ignore[attr-defined]
        return finish


class Rows:
    """The indexed dataset that FFCV's writer wants. Its one worker asks in order, so this can stream."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.samples = dataset, dataset.samples()

    def __len__(self) -> int:
        return self.dataset.count

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        entry, jpeg = next(self.samples)
        return (entry, jpeg), entry.target.get("label", entry.target), entry.id


def write(dataset: Dataset, store: Path, options: Json) -> None:
    fields = {"image": JpegField(), "target": JSONField() if dataset.detection else IntField(), "id": IntField()}
    page_size = 2 ** max(23, math.ceil(math.log2(2 * dataset.max_bytes)))  # a sample must fit in a page
    DatasetWriter(str(store / FILE), fields, page_size, num_workers=1).from_indexed_dataset(Rows(dataset))


def read(request: Request) -> Feed:
    path, dataset = f"{request.store}/{FILE}", request.dataset
    indices = None
    if request.filter:
        with request.filtering("index list"):
            indices = [index for index, target in enumerate(_targets(path, dataset)) if request.filter(target)]
    pipelines = {"image": _image_pipeline(request), "id": [IntDecoder(), transforms.ToTensor()]}
    if not dataset.detection:
        pipelines["target"] = [IntDecoder(), transforms.ToTensor()]
    loader = Loader(
        path,
        request.batch_size,
        num_workers=max(request.workers, 1),
        os_cache=True,
        order=OrderOption.RANDOM,
        distributed=request.ranks > 1,
        seed=request.seed,
        indices=indices,
        pipelines=pipelines,
        custom_fields={"image": JpegField},
        drop_last=False,
        batches_ahead=BATCHES_AHEAD,
    )
    if request.tuned:  # it would allocate its batches anew in every epoch
        loader.graph.allocate_memory = cache(loader.graph.allocate_memory)
    metadata = loader.reader.metadata = loader.reader.metadata.copy()  # writable, for BoxKeepingDecoder

    def epoch(number: int) -> Iterator[Batch]:
        batches = iter(loader)
        try:
            for images, targets, ids in batches:
                if not dataset.detection:
                    yield Batch(ids.view(-1), images, targets.view(-1))
                    continue
                drawn = metadata["f0"][ids.view(-1).numpy()]
                moved = [
                    (target["labels"], move_boxes(target["boxes"], view["crop"].tolist(), dataset.size, view["flip"]))
                    for target, view in zip(JSONField.unpack(targets), drawn, strict=True)
                ]
                yield detection_batch(ids.view(-1), images, moved)
        finally:
            batches.close()
            while batches.is_alive():  # its thread can't end while its queue is full
                with suppress(Empty):
                    batches.output_queue.get(timeout=0.001)

    return Feed(request.finish(epoch), (BATCHES_AHEAD + 1) * request.batch_size)


def _targets(path: str, dataset: Dataset) -> list[Json]:
    if not dataset.detection:  # whole numbers lie in the file's own table
        return [{"label": label} for label in Reader(path, {"image": JpegField}).metadata["f1"].tolist()]
    only_targets = {"pipelines": {"image": None, "id": None}, "custom_fields": {"image": JpegField}}
    loader = Loader(path, 512, num_workers=1, drop_last=False, **only_targets)
    return [target for (batch,) in loader for target in JSONField.unpack(batch)]


def _image_pipeline(request: Request) -> list[Any]:
    dataset, size = request.dataset, request.dataset.size
    mean, std = np.array(dataset.mean) * 255, np.array(dataset.std) * 255
    fused = request.tuned and request.device.type == "cpu"
    if dataset.detection:
        steps = [BoxKeepingDecoder(size, request.augment)]
    else:
        steps = [CenterCropRGBImageDecoder((size, size), ratio=1) if dataset.resize else SimpleRGBImageDecoder()]
        if request.augment and not fused:
            # Cutting out comes before normalising here, so the square gets the mean colour.
            fill = tuple(mean.round().astype(int))
            steps += [transforms.RandomHorizontalFlip(), transforms.Cutout(cutout_side(size), fill)]
    if fused:
        finish = Finish(size, dataset.mean, dataset.std, request.augment and not dataset.detection)
        return [*steps, finish, transforms.ToTensor(), transforms.ToTorchImage()]
    if request.tuned:
        return [*steps, transforms.ToTensor(), transforms.ToDevice(request.device)]  # for `request.finish`
    if request.device.type == "cpu":
        normalise = transforms.NormalizeImage(mean, std, np.float32)
        return [*steps, normalise, transforms.ToTensor(), transforms.ToTorchImage()]
    from torchvision.transforms import Normalize  # as in FFCV's CIFAR-10 example; NormalizeImage would need CuPy

    steps += [transforms.ToTensor(), transforms.ToDevice(request.device), transforms.ToTorchImage()]
    return [*steps, transforms.Convert(torch.float32), Normalize(mean.tolist(), std.tolist())]
