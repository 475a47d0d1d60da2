"""DALI's readers for loose images, and for their boxes."""

import json
from typing import Any

import numpy as np
from nvidia.dali import fn, types

from loaderkit.dataset.loose_files import paths_of
from loaderkit.dataset.manifest import Target
from loaderkit.feeding.request import Request

Listed = list[tuple[int, Target]]  # each sample's id and target

NAME = "reader"  # by which DALI's iterator finds the reader


def read_files(request: Request, listed: Listed, shuffle_seed: int) -> tuple[Any, Any]:
    """Returns the graph's nodes for the files' bytes and their ids."""
    ids = [sample_id for sample_id, _ in listed]
    return fn.readers.file(files=_file_names(request, listed), labels=ids, **_settings(request, shuffle_seed))


def read_with_boxes(request: Request, listed: Listed, shuffle_seed: int) -> tuple[Any, Any, Any, Any]:
    """Returns the graph's nodes for the files' bytes, their boxes, the boxes' labels, and the files' ids."""
    if request.remote:  # from S3 the COCO reader delivers broken images
        jpegs, ids = read_files(request, listed, shuffle_seed)
        boxes, labels = _look_up_boxes(request, listed, ids)
        return jpegs, boxes, labels, ids
    return fn.readers.coco(
        annotations_file=_write_annotations(request, listed),
        ltrb=True,
        image_ids=True,
        avoid_class_remapping=True,
        size_threshold=0,
        **_settings(request, shuffle_seed),
    )


def _settings(request: Request, shuffle_seed: int) -> dict[str, Any]:
    return {
        "name": NAME,
        "file_root": request.store or "/",
        "shuffle_after_epoch": True,
        "shuffle_after_epoch_seed": shuffle_seed,
        "shard_id": request.rank,
        "num_shards": request.ranks,
        "pad_last_batch": True,  # or an epoch's last batch is filled from the next epoch
    }


def _file_names(request: Request, listed: Listed) -> list[str]:
    return [path.removeprefix(f"{request.store}/") for path in paths_of(request, listed)]


def _look_up_boxes(request: Request, listed: Listed, ids: Any) -> tuple[Any, Any]:
    """Returns the nodes for a file's boxes and labels, which the graph takes from a table by the file's id."""
    counts = np.zeros(request.dataset.count + 1, np.int32)
    rows = []
    for sample_id, target in listed:
        counts[sample_id + 1] = len(target["labels"])
        rows += [[*box, label] for box, label in zip(target["boxes"], target["labels"], strict=True)]
    rows.append([0] * 5)  # so that the table is never empty
    offsets = types.Constant(counts.cumsum(dtype=np.int32))
    table = types.Constant(np.array(rows, np.float32))
    of_file = table[offsets[ids[0]] : offsets[ids[0] + 1]]
    return of_file[:, :4], fn.cast(of_file[:, 4], dtype=types.INT32)


def _write_annotations(request: Request, listed: Listed) -> str:
    """Writes a COCO file and returns its path. The reader takes its files from there, so this also filters them."""
    images = []
    annotations = []
    for (sample_id, target), name in zip(listed, _file_names(request, listed), strict=True):
        images.append({"id": sample_id, "file_name": name})
        for label, (left, top, right, bottom) in zip(target["labels"], target["boxes"], strict=True):
            box = [left, top, right - left, bottom - top]
            annotations.append({"image_id": sample_id, "category_id": label, "bbox": box})
    categories = [{"id": label} for label in range(len(request.dataset.classes))]
    content = {"images": images, "annotations": annotations, "categories": categories}
    path = request.scratch / "annotations.json"
    path.write_text(json.dumps(content, ensure_ascii=False), "utf-8")
    return str(path)
