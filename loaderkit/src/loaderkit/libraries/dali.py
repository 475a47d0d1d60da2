"""NVIDIA DALI over loose files: one graph, which decodes on the GPU if there is one."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

from loaderkit.dataset.loose_files import list_files, paths_of
from loaderkit.dataset.manifest import Options, Target
from loaderkit.feeding.batches import Batch, detection_batch
from loaderkit.feeding.feeds import InSequence, Reading
from loaderkit.feeding.request import Feed, Request
from loaderkit.libraries.parts import dali_operators as operators
from loaderkit.libraries.parts import dali_s3, dali_video
from loaderkit.media.image.operators import all_in_python, divide

ABOUT = {
    "packages": ["nvidia-dali-cuda120|nvidia-dali-cuda130"],
    "api": "nvidia.dali.plugin.pytorch.DALIGenericIterator",
    "format": "files",
    "workers": "threads",
    "tuned": "on the CPU decodes only the random crop; erases before normalising, a deeper queue",
    "tuned_options": {"prefetch": 3},
    "resume": "enable_checkpointing, and the iterator's checkpoints",
    "media": {
        "video": {
            "tuned": "a deeper queue",
            "resume": "",
            "unsupported": {
                "cpu": "DALI decodes H.264 and most other video only on a GPU",
                "raw": "DALI has no decoder for raw video",
                "mjpeg": "DALI can't decode MJPEG on a GPU, and a `jpeg` copy of a video is that",
            },
        }
    },
}

Listed = list[tuple[int, Target]]


def read(request: Request, last_batch: Any = LastBatchPolicy.PARTIAL) -> Feed:
    if request.dataset.medium == "video":  # other operators, from the reader on
        return dali_video.read(request)
    listed, cuda, detection = list_files(request), request.device.type == "cuda", request.dataset.detection
    division = divide(request.transform, request.tuned, can_erase=True)
    labels = torch.zeros(request.dataset.count, dtype=torch.int64)
    if not detection:  # the reader carries one number per file, and that is the id
        labels[[sample_id for sample_id, _ in listed]] = torch.tensor([target["label"] for _, target in listed])

    @pipeline_def(
        batch_size=request.batch_size,
        num_threads=max(request.workers, 1),
        prefetch_queue_depth=request.prefetch,
        enable_checkpointing=True,
    )
    def graph(order: int) -> tuple[Any, ...]:
        if division and detection:
            jpegs, boxes, box_labels, ids = _read_boxes(request, listed, order)
            return ids, *operators.detection(request, division, jpegs, boxes, box_labels)
        jpegs, ids = _read_files(request, listed, order)
        if division:
            return ids, operators.classification(request, division, jpegs)
        return ids, *operators.whole_transform(request, jpegs, ids, dict(listed))

    def as_batch(outputs: dict[str, torch.Tensor]) -> Batch:
        ids = outputs["ids"].view(-1).long()
        if not detection:
            return Batch(ids, outputs["images"], labels[ids])
        padded = zip(outputs["labels"].numpy(), outputs["boxes"].numpy(), strict=True)
        return detection_batch(ids, outputs["images"], [(own[own >= 0], boxes[own >= 0]) for own, boxes in padded])

    def start(number: int, state: Options | None) -> Reading:
        checkpoint, done = (state["checkpoint"], state["done"]) if state else (None, 0)
        seed, device_id = request.seed + number * request.ranks + request.rank, request.device.index if cuda else None
        with dali_s3.settings_for(request):
            loader = DALIGenericIterator(
                graph(request.seed + number, seed=seed, device_id=device_id, checkpoint=checkpoint),
                ["ids", "images", "labels", "boxes"][: 4 if detection else 2],
                reader_name="reader",
                auto_reset=True,
                # A partial last batch could leave one rank a step short, so ranks fill theirs up.
                last_batch_policy=last_batch if request.ranks == 1 else LastBatchPolicy.FILL,
            )

        def next_epoch() -> Iterator[Batch]:
            nonlocal done
            for (outputs,) in loader if done < steps else ():  # restored at an epoch's end, it would give the next
                done += 1
                yield as_batch(outputs)
            done = 0

        return Reading(next_epoch, lambda: {"checkpoint": loader.checkpoints()[0], "done": done})

    steps = -(-len(listed) // (request.ranks * request.batch_size))
    epoch, ahead = InSequence(start), (request.prefetch + 1) * request.batch_size
    on_gpu = cuda and division is not None and not division.python and request.dataset.encoding in ("jpeg", "mixed")
    notes = [f"decodes with its own code, on the {'GPU' if on_gpu else 'CPU'}"]
    if division:
        return epoch.resumable(Feed(epoch, ahead, notes, steps, division.describe("DALI"), on_gpu))
    return epoch.resumable(Feed(request.finish(epoch), ahead, notes, steps, all_in_python(request.transform, "DALI")))


def _reader_settings(request: Request, order: int) -> dict[str, Any]:
    return {
        "name": "reader",
        "file_root": request.store or "/",
        "shuffle_after_epoch": True,
        "shuffle_after_epoch_seed": order,
        "shard_id": request.rank,
        "num_shards": request.ranks,
        "pad_last_batch": True,  # or an epoch's last batch is filled from the next epoch
    }


def _names(request: Request, listed: Listed) -> list[str]:
    return [path.removeprefix(f"{request.store}/") for path in paths_of(request, listed)]


def _read_files(request: Request, listed: Listed, order: int) -> tuple[Any, Any]:
    ids = [sample_id for sample_id, _ in listed]
    return fn.readers.file(files=_names(request, listed), labels=ids, **_reader_settings(request, order))


def _read_boxes(request: Request, listed: Listed, order: int) -> tuple[Any, Any, Any, Any]:
    """JPEGs, boxes, labels and ids."""
    if not request.remote:
        annotations = _write_annotations(request, listed)
        settings = {"ltrb": True, "image_ids": True, "avoid_class_remapping": True, "size_threshold": 0}
        return fn.readers.coco(annotations_file=annotations, **settings, **_reader_settings(request, order))
    # From S3 the COCO reader delivers broken images, so the graph looks each file's boxes up in a table.
    jpegs, ids = _read_files(request, listed, order)
    counts = np.zeros(request.dataset.count + 1, np.int32)
    counts[[sample_id + 1 for sample_id, _ in listed]] = [len(target["labels"]) for _, target in listed]
    rows = [[*box, label] for _, target in listed for box, label in zip(target["boxes"], target["labels"], strict=True)]
    offsets, table = (types.Constant(counts.cumsum(dtype=np.int32)), types.Constant(np.array([*rows, [0] * 5], "f4")))
    own = table[offsets[ids[0]] : offsets[ids[0] + 1]]
    return jpegs, own[:, :4], fn.cast(own[:, 4], dtype=types.INT32), ids


def _write_annotations(request: Request, listed: Listed) -> str:
    """DALI's COCO reader takes its list of files from annotations, so this is also how it is filtered."""
    annotations = [
        {"image_id": sample_id, "category_id": label, "bbox": [left, top, right - left, bottom - top]}
        for sample_id, target in listed
        for label, (left, top, right, bottom) in zip(target["labels"], target["boxes"], strict=True)
    ]
    images = [{"id": each[0], "file_name": name} for each, name in zip(listed, _names(request, listed), strict=True)]
    categories = [{"id": label} for label in range(len(request.dataset.classes))]
    path = request.scratch / "annotations.json"
    path.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories}, ensure_ascii=False),
        "utf-8",
    )
    return str(path)
