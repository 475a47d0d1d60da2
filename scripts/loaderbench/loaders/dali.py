"""NVIDIA DALI over loose JPEG files: one graph, which decodes on the GPU if there is one."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, math, pipeline_def, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

from loaderbench.manifest import Target, image_name
from loaderbench.toolkit.api import Batch, Feed, Request, detection_batch
from loaderbench.toolkit.file_dataset import list_files
from loaderbench.toolkit.transforms import cutout_side

ABOUT = {
    "packages": ["nvidia-dali-cuda120|nvidia-dali-cuda130"],
    "format": "files",
    "workers": "threads",
    "tuned": "cuts out before normalising, a deeper queue",
    "tuned_options": {"prefetch": 3},
}


def read(request: Request, last_batch: Any = LastBatchPolicy.PARTIAL) -> Feed:
    listed, cuda = list_files(request), request.device.type == "cuda"
    detection = request.dataset.detection
    pipeline = pipeline_def(_detection if detection else _classification)(
        request,
        listed,
        batch_size=request.batch_size,
        num_threads=max(request.workers, 1),
        device_id=request.device.index if cuda else None,
        seed=request.seed + request.rank,
        prefetch_queue_depth=request.prefetch,
    )
    loader = DALIGenericIterator(
        pipeline,
        ["images", "ids", "labels", "boxes"][: 4 if detection else 2],
        reader_name="reader",
        auto_reset=True,
        # A partial last batch could leave one rank a step short, so ranks fill theirs up.
        last_batch_policy=last_batch if request.ranks == 1 else LastBatchPolicy.FILL,
    )
    labels = torch.zeros(request.dataset.count, dtype=torch.int64)
    if not detection:  # the reader carries one number per file, and that is the id
        labels[[sample_id for sample_id, _ in listed]] = torch.tensor([target["label"] for _, target in listed])

    def epoch(number: int) -> Iterator[Batch]:
        for (batch,) in loader:
            ids = batch["ids"].view(-1).long()
            if detection:
                padded = zip(batch["labels"].numpy(), batch["boxes"].numpy(), strict=True)
                targets = [(labels[labels >= 0], boxes[labels >= 0]) for labels, boxes in padded]
                yield detection_batch(ids, batch["images"], targets)
            else:
                yield Batch(ids, batch["images"], labels[ids])

    note = f"decodes and transforms with its own code, on the {'GPU' if cuda else 'CPU'}"
    return Feed(epoch, (request.prefetch + 1) * request.batch_size, [note])


def _reader_settings(request: Request) -> dict[str, Any]:
    return {
        "name": "reader",
        "file_root": request.store,
        "shuffle_after_epoch": True,
        "shuffle_after_epoch_seed": request.seed,
        "shard_id": request.rank,
        "num_shards": request.ranks,
        "pad_last_batch": True,  # or an epoch's last batch is filled from the next epoch
    }


def _read_files(request: Request, listed: list[tuple[int, Target]]) -> tuple[Any, Any]:
    ids = [sample_id for sample_id, _ in listed]
    return fn.readers.file(files=[image_name(each) for each in ids], labels=ids, **_reader_settings(request))


def _read_boxes(request: Request, listed: list[tuple[int, Target]]) -> tuple[Any, Any, Any, Any]:
    """JPEGs, boxes, labels and ids."""
    if not request.remote:
        annotations = _write_annotations(request, listed)
        settings = {"ltrb": True, "image_ids": True, "avoid_class_remapping": True, "size_threshold": 0}
        return fn.readers.coco(annotations_file=annotations, **settings, **_reader_settings(request))
    # From S3 the COCO reader delivers broken images, so the graph looks each file's boxes up in a table.
    jpegs, ids = _read_files(request, listed)
    counts = np.zeros(request.dataset.count + 1, np.int32)
    counts[[sample_id + 1 for sample_id, _ in listed]] = [len(target["labels"]) for _, target in listed]
    rows = [[*box, label] for _, target in listed for box, label in zip(target["boxes"], target["labels"], strict=True)]
    offsets, table = (types.Constant(counts.cumsum(dtype=np.int32)), types.Constant(np.array([*rows, [0] * 5], "f4")))
    own = table[offsets[ids[0]] : offsets[ids[0] + 1]]
    return jpegs, own[:, :4], fn.cast(own[:, 4], dtype=types.INT32), ids


def _classification(request: Request, listed: list[tuple[int, Target]]) -> tuple[Any, ...]:
    (jpegs, ids), size = _read_files(request, listed), request.dataset.size
    start = end = None
    if request.dataset.resize:
        extent = _extent(jpegs)
        side = fn.reductions.min(extent)
        start = math.floor((extent - side) / 2)
        end = start + side
    side = cutout_side(size)

    def cut_out(images: Any, fill: list[float]) -> Any:
        if not request.augment:
            return images
        corner = math.floor(fn.random.uniform(range=(0, size - side + 0.99), shape=2))
        return fn.erase(images, anchor=corner, shape=(side, side), axis_names="HW", fill_value=fill)

    images = _pixels(request, jpegs, start, end)
    if request.tuned:  # erasing copies the image, which is a quarter of the size in uint8
        images = cut_out(images, [round(255 * value) for value in request.dataset.mean])
        return _normalised(request, images, _coin(request)), ids
    return cut_out(_normalised(request, images, _coin(request)), [0]), ids


def _detection(request: Request, listed: list[tuple[int, Target]]) -> tuple[Any, ...]:
    (jpegs, boxes, labels, ids), flip = _read_boxes(request, listed), _coin(request)
    start, end, boxes, labels = _crop_keeping_boxes(_extent(jpegs), boxes, labels, flip, request.augment)
    images = _normalised(request, _pixels(request, jpegs, start, end), flip)
    return images, ids, labels, boxes * request.dataset.size


def _crop_keeping_boxes(extent: Any, boxes: Any, labels: Any, flip: Any, augment: bool) -> tuple[Any, ...]:
    """The crop's corners, the boxes as shares of it, and their labels. Padding has the label -1."""
    start, end = extent * 0, extent
    # An inside-out box changes no minimum or maximum, and saves every step from an empty tensor.
    has_boxes = labels.shape()[0] > 0
    boxes = fn.cat(boxes, fn.reshape(fn.cat(extent, start), shape=(1, 4)))
    labels = fn.cat(labels, np.array([-1], np.int32))
    if augment:
        before = math.floor(fn.reductions.min(boxes[:, :2], axes=0))
        after = extent - math.ceil(fn.reductions.max(boxes[:, 2:], axes=0) - 0.001)
        start = math.floor(fn.random.uniform(range=(0, 0.9999), shape=2) * (before + 1)) * has_boxes
        end = extent - math.floor(fn.random.uniform(range=(0, 0.9999), shape=2) * (after + 1)) * has_boxes
    relative = math.clamp((boxes - fn.cat(start, start)) / fn.cat(end - start, end - start), 0, 1)
    mirrored = 1 - fn.stack(relative[:, 2], 1 - relative[:, 1], relative[:, 0], 1 - relative[:, 3], axis=1)
    return start, end, fn.pad(mirrored * flip + relative * (1 - flip)), fn.pad(labels, fill_value=-1)


def _extent(jpegs: Any) -> Any:
    """Width and height."""
    return fn.peek_image_shape(jpegs, dtype=types.FLOAT)[1::-1]


def _coin(request: Request) -> Any:
    return fn.random.coin_flip(probability=0.5 if request.augment else 0)


def _pixels(request: Request, jpegs: Any, start: Any, end: Any) -> Any:
    dataset = request.dataset
    # On a GPU it would by default upsample colour more crudely than every other decoder.
    device = "mixed" if request.device.type == "cuda" else "cpu"
    images = fn.decoders.image(jpegs, device=device, jpeg_fancy_upsampling=True)
    if start is not None:
        images = fn.resize(images, size=(dataset.size, dataset.size), roi_start=start[::-1], roi_end=end[::-1])
    return images


def _normalised(request: Request, images: Any, flip: Any) -> Any:
    dataset = request.dataset
    mean, std = [255 * value for value in dataset.mean], [255 * value for value in dataset.std]
    return fn.crop_mirror_normalize(images, dtype=types.FLOAT, output_layout="CHW", mean=mean, std=std, mirror=flip)


def _write_annotations(request: Request, listed: list[tuple[int, Target]]) -> str:
    """DALI's COCO reader takes its list of files from annotations, so this is also how it is filtered."""
    annotations = [
        {"image_id": sample_id, "category_id": label, "bbox": [left, top, right - left, bottom - top]}
        for sample_id, target in listed
        for label, (left, top, right, bottom) in zip(target["labels"], target["boxes"], strict=True)
    ]
    images = [{"id": sample_id, "file_name": image_name(sample_id)} for sample_id, _ in listed]
    categories = [{"id": label} for label in range(len(request.dataset.classes))]
    path = request.scratch / "annotations.json"
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return str(path)
