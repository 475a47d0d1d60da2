"""FFCV: one packed file, read by compiled pipelines on threads."""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch

# If a training script imported numba first, it keeps the threads that it had then, and raises if told another number.
os.environ["NUMBA_NUM_THREADS"] = str(numba.config.NUMBA_NUM_THREADS)

from ffcv import transforms
from ffcv.fields import IntField, JSONField, RGBImageField, decoders
from ffcv.libffcv import imdecode
from ffcv.loader import Loader, OrderOption
from ffcv.pipeline import PipelineSpec
from ffcv.reader import Reader
from ffcv.writer import DatasetWriter

from loaderkit.dataset.manifest import Dataset, Entries, Options, Target
from loaderkit.feeding.batches import Batch, BatchFiller, detection_batch, threads_kept, use_one_thread
from loaderkit.feeding.request import Feed, Request
from loaderkit.libraries.parts.ffcv_decoders import BoxKeepingDecoder, ScalingDecoder
from loaderkit.libraries.parts.ffcv_epochs import one_epoch
from loaderkit.libraries.parts.ffcv_operations import Finish, InPython
from loaderkit.media.image.boxes import move_boxes
from loaderkit.media.image.images import is_png
from loaderkit.media.image.operators import Division, all_in_python, divide
from loaderkit.media.image.steps import CentreCrop, RandomCrop
from loaderkit.media.image.transform import open_image, scaled_note
from loaderkit.parallel import in_processes

ABOUT = {
    "packages": ["ffcv"],
    "api": "ffcv.loader.Loader",
    "workers": "threads",
    "variables": {"NUMBA_NUM_THREADS": "{workers}"},
    "unsupported": {
        "s3": "FFCV memory-maps one local file, and has no way to read from S3",
        "png": "FFCV stores JPEGs or raw pixels, and can't decode PNG",
    },
    "tuned": "decodes at the crop's scale, each image on the next free thread; one compiled pass for the other steps",
    "export_options": {"own_batches": True},
}

FILE = "data.beton"
ENLARGING = "FFCV enlarges with OpenCV's area filter, which repeats pixels where Pillow blends them"
RAW_PNGS = "keeps PNGs as raw pixels, and so never decodes them"
BATCHES_AHEAD = 3  # FFCV's default


class JpegField(RGBImageField):
    """Keeps a JPEG's bytes, where FFCV's own field would encode the image again. Raw pixels go in as FFCV's do."""

    @property
    def metadata_type(self) -> np.dtype:
        as_bytes = [("ptr", "<u8"), ("size", "<u8")]  # for BytesDecoder
        # For detection: the region that a crop must keep, and room for the crop and flip last drawn.
        boxes = [("keep", "<u2", 4), ("crop", "<u2", 4), ("flip", "<u1")]
        return np.dtype(super().metadata_type.descr + as_bytes + boxes)

    @staticmethod
    def from_binary(binary: Any) -> "JpegField":
        return JpegField()

    def encode(self, destination: Any, sample: Any, malloc: Callable[[int], Any]) -> None:
        entry, content = sample
        raw = isinstance(content, np.ndarray)
        data = content.reshape(-1) if raw else np.frombuffer(content, np.uint8)
        corners = np.reshape(entry.target.get("boxes") or [0, 0, entry.width, entry.height], (-1, 2))
        destination["keep"] = [*np.floor(corners.min(0)), *np.ceil(corners.max(0))]
        destination["mode"], destination["width"], destination["height"] = raw, entry.width, entry.height
        destination["data_ptr"], storage = malloc(len(data))
        destination["ptr"], destination["size"] = destination["data_ptr"], len(data)
        storage[:] = data


def write(dataset: Dataset, store: Path, options: Options) -> None:
    """JPEGs keep their bytes. Any image that FFCV can't decode is stored as raw pixels."""
    entries = dataset.indexed()

    def find_raw(some: Entries) -> dict[int, int]:
        return {
            entry.id: 3 * entry.height * entry.width
            for entry, data in dataset.samples(some)
            if dataset.encoding == "ppm" or not _can_decode(data, entry.height, entry.width)
        }

    # Beforehand, as an error in the writer's process would leave it waiting for ever.
    with in_processes(find_raw, dataset.writers) as run:
        raw_bytes = {key: size for some in run(entries.in_parts(256)) for key, size in some.items()}

    class Rows:
        def __len__(self) -> int:
            return len(entries)

        def __getitem__(self, index: int) -> tuple[Any, ...]:
            entry, data = dataset.sample_at(entries, index)
            content = np.asarray(open_image(data)) if index in raw_bytes else data
            return (entry, content), entry.target.get("label", entry.target), entry.id

    fields = {"image": JpegField(), "target": JSONField() if dataset.detection else IntField(), "id": IntField()}
    largest = max([dataset.max_bytes, *raw_bytes.values()])
    page_size = 2 ** max(23, math.ceil(math.log2(2 * largest)))  # a sample must fit in a page
    DatasetWriter(str(store / FILE), fields, page_size, num_workers=dataset.writers).from_indexed_dataset(Rows())


def _can_decode(data: bytes, height: int, width: int) -> bool:
    """If it can't, its pipelines would deliver an earlier image's pixels, with no error."""
    if is_png(data):
        return False
    pixels = np.empty(3 * height * width, np.uint8)
    return imdecode(np.frombuffer(data, np.uint8), pixels, height, width, height, width, 0, 0, 1, 8) == 0


def read(request: Request) -> Feed:
    path, dataset, threads = f"{request.store}/{FILE}", request.dataset, max(request.workers, 1)
    division = divide(request.transform, request.tuned, can_erase=False)
    pool = ThreadPoolExecutor(threads, initializer=use_one_thread)  # for steps in Python
    indices = None
    if request.filter:
        with request.filtering("index list"):
            indices = [index for index, target in enumerate(_targets(path, dataset)) if request.filter(target)]
    if division:
        pipelines: Options = {"image": _operations(request, division, pool), "id": [decoders.IntDecoder()]}
        pipelines |= {} if dataset.detection else {"target": [decoders.IntDecoder()]}
    else:
        whole = InPython(_whole_transform(request, path, pool))
        pipelines = {"image": PipelineSpec("image", decoders.BytesDecoder(), [whole]), "target": None, "id": None}
    request.join_ranks()
    with threads_kept():  # FFCV sets torch's to its own
        loader = Loader(
            path,
            request.batch_size,
            num_workers=min(threads, numba.config.NUMBA_NUM_THREADS),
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

    # On the CPU, the default recipe's images lie in memory that FFCV fills again a few batches later.
    copies_images = request.options.get("own_batches") and not request.tuned and request.device.type == "cpu"

    def as_batch(images: Any, targets: Any, ids: Any) -> Batch:
        if copies_images:
            images = images.clone()
        if images.is_cuda:  # or a batch that is kept for a few steps could lose its memory to FFCV's stream too soon
            images.record_stream(torch.cuda.current_stream())
        ids = torch.tensor(ids).view(-1)  # copies, as FFCV writes a later batch's into the same memory
        if not dataset.detection:
            return Batch(ids, images, torch.tensor(targets).view(-1))
        moved = [
            (target["labels"], move_boxes(target["boxes"], view["crop"].tolist(), dataset.size, view["flip"]))
            for target, view in zip(JSONField.unpack(targets), metadata["f0"][ids.numpy()], strict=True)
        ]
        return detection_batch(ids, images, moved)

    def epoch(number: int) -> Iterator[Batch]:
        if request.device.type == "cuda" and not request.tuned:
            # FFCV's streams write to its new buffers at once, while queued steps may still be using that memory.
            torch.cuda.current_stream().synchronize()
        for fields in one_epoch(loader, number):
            yield as_batch(*fields) if division else fields[0]

    ahead = (BATCHES_AHEAD + 1) * request.batch_size
    notes = [RAW_PNGS] if dataset.encoding in ("png", "mixed") else []
    if not division:
        return Feed(request.finish(epoch), ahead, notes, len(loader), all_in_python(request.transform, "FFCV"))
    scaled = scaled_note(dataset, request.transform.steps) if request.tuned and not dataset.detection else ""
    notes.append("decodes and resizes with its own code")
    operators = division.describe("FFCV") + scaled
    return Feed(
        request.finish(epoch) if request.tuned else epoch, ahead, notes, len(loader), operators, enlarging=ENLARGING
    )


def _targets(path: str, dataset: Dataset) -> list[Target]:
    if not dataset.detection:  # whole numbers lie in the file's own table
        return [{"label": label} for label in Reader(path, {"image": JpegField}).metadata["f1"].tolist()]
    only_targets = {"pipelines": {"image": None, "id": None}, "custom_fields": {"image": JpegField}}
    with threads_kept():
        loader = Loader(path, 512, num_workers=1, drop_last=False, **only_targets)
        return [target for (batch,) in loader for target in JSONField.unpack(batch)]


def _whole_transform(request: Request, path: str, pool: ThreadPoolExecutor) -> Callable[[Any, Any], Batch]:
    targets, fill = _targets(path, request.dataset), request.batch_filler()
    fields = Reader(path, {"image": JpegField}).metadata["f0"]

    def prepare(padded: np.ndarray, index: int) -> Any:
        data = padded[: fields["size"][index]]
        is_raw = fields["mode"][index]
        source = data.reshape(fields["height"][index], -1, 3) if is_raw else data.tobytes()
        return request.transform(index, source, targets[index])

    return lambda files, indices: fill(pool.map(prepare, files, indices.tolist()))


def _operations(request: Request, division: Division, pool: ThreadPoolExecutor) -> list[Any]:
    crop, python, normalise, device = division.crop, division.python, division.normalise, request.device
    flip, shape = division.flip, (*request.transform.shape[1:], 3)
    whole = not request.dataset.resize and crop == CentreCrop((request.dataset.size,) * 2, request.dataset.size)
    if request.tuned and isinstance(crop, RandomCrop | CentreCrop) and not whole:
        steps = [ScalingDecoder(crop)]
    elif isinstance(crop, RandomCrop):
        steps = [decoders.RandomResizedCropRGBImageDecoder(crop.size, _floats(crop.scale), _floats(crop.ratio))]
    elif not isinstance(crop, CentreCrop):
        steps, flip = [BoxKeepingDecoder(crop.size, crop.keep_boxes)], 0 if crop.keep_boxes else flip
    elif not whole:
        steps = [decoders.CenterCropRGBImageDecoder(crop.size, ratio=crop.size[0] / crop.shorter_side)]
    else:
        steps = [decoders.SimpleRGBImageDecoder()]
    fused = request.tuned and device.type == "cpu"
    if flip and (python or not fused):
        steps, flip = [*steps, transforms.RandomHorizontalFlip(flip)], 0
    steps += [getattr(transforms, f"Random{name.title()}")(by, p=1.0) for name, by in division.jitter.items()]

    # FFCV would hand a torchvision step the whole batch, and all its images would get the same random draw.
    if python and not normalise:
        fill = BatchFiller(None, 0, request.batch_size, device)
        return [*steps, InPython(lambda batch, _: fill({"image": each} for each in pool.map(python, batch))[0])]
    if python:
        steps += [InPython(lambda batch, _: pool.map(python, batch), shape)]
    assert normalise
    if fused:
        return [*steps, Finish((request.batch_size, *shape), normalise, flip, division.cutout)]
    mean, std = np.array(normalise.mean) * 255, np.array(normalise.std) * 255
    if division.cutout:  # it comes before normalising here, so the square gets the mean colour
        steps += [transforms.Cutout(division.cutout, tuple(mean.round().astype(int)))]
    if device.type == "cpu":
        return [
            *steps,
            transforms.NormalizeImage(mean, std, np.float32),
            transforms.ToTensor(),
            transforms.ToTorchImage(),
        ]
    if request.tuned:  # `finish` takes it from there
        return [*steps, InPython(_pinned_copy)]
    steps += [transforms.ToTensor(), transforms.ToDevice(device), InPython(_once_copied)]
    from torchvision.transforms import Normalize  # as in FFCV's CIFAR-10 example; NormalizeImage would need CuPy

    return [
        *steps,
        transforms.ToTorchImage(),
        transforms.Convert(torch.float32),
        Normalize(mean.tolist(), std.tolist()),
    ]


def _pinned_copy(images: np.ndarray, _: Any) -> torch.Tensor:
    """A copy that FFCV won't fill again. Its own memory is pinned already, so pin_memory() would copy nothing."""
    return torch.empty(images.shape, dtype=torch.uint8, pin_memory=True).copy_(torch.from_numpy(images))


def _once_copied(images: torch.Tensor, _: Any) -> torch.Tensor:
    """FFCV's thread would refill the pinned batch before a GPU that is five steps behind has copied it."""
    torch.cuda.current_stream().synchronize()
    return images


def _floats(pair: tuple[float, float]) -> tuple[float, ...]:
    return tuple(map(float, pair))
