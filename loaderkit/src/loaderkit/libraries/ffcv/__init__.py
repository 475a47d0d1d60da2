"""FFCV: one packed file, read by compiled pipelines on threads."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba
import numpy as np
import torch

# If a training script imported numba first, it keeps the threads that it had then, and raises if told another number.
os.environ["NUMBA_NUM_THREADS"] = str(numba.config.NUMBA_NUM_THREADS)

from ffcv.fields import JSONField
from ffcv.loader import Loader, OrderOption

from loaderkit.feeding.batches import Batch
from loaderkit.feeding.randomness import derive_seed
from loaderkit.feeding.request import Feed, Request
from loaderkit.feeding.threads import threads_kept, use_one_thread
from loaderkit.libraries.ffcv import pipelines
from loaderkit.libraries.ffcv.epochs import one_epoch
from loaderkit.libraries.ffcv.seeding import Seeds, table_with_seeds
from loaderkit.libraries.ffcv.store import FILE, IMAGE_COLUMN, JpegField, read_targets
from loaderkit.libraries.ffcv.store import write as write
from loaderkit.media.image.batching import detection_batch
from loaderkit.media.image.boxes import move_boxes
from loaderkit.media.image.decoding import reduction
from loaderkit.media.image.operators import all_in_python, divide
from loaderkit.media.image.transform import scaled_note

ABOUT = {
    "packages": ["ffcv"],
    "api": "ffcv.loader.Loader",
    "workers": "threads",
    "variables": {"NUMBA_NUM_THREADS": "{workers}"},
    "unsupported": {
        "s3": "FFCV memory-maps one local file, and has no way to read from S3",
        "png": "FFCV stores JPEGs or raw pixels, and can't decode PNG",
    },
    "tuned": (
        "decodes each image only at the scale that its crop needs; gives each image to the next free thread; "
        "flips and normalises in one compiled pass; runs torchvision's other steps in faster forms"
    ),
    "seeded": True,
    "seed_limits": [
        {
            "only_own_steps": True,
            "breaks": ["pixels", "generators"],
            "reason": "FFCV runs the steps on threads of the training process",
        }
    ],
    "race_order": 40,
    "export_options": {"own_batches": True},
}

ENLARGING = "FFCV enlarges with OpenCV's area filter, which repeats pixels where Pillow blends them"
RAW_PNGS = "keeps PNGs as raw pixels, and so never decodes them"
BATCHES_AHEAD = 3  # FFCV's default


def read(request: Request) -> Feed:
    path = f"{request.store}/{FILE}"
    division = divide(request.transform, request.tuned, can_erase=False)
    pool = ThreadPoolExecutor(max(request.workers, 1), initializer=use_one_thread)  # for steps in Python
    table = table_with_seeds(path)
    seeds = Seeds(table[IMAGE_COLUMN]["seed"])
    if division:
        fields = pipelines.with_operations(request, division, pool, seeds)
    else:
        fields = pipelines.all_in_python(request, path, pool)
    loader = _make_loader(request, path, fields)
    loader.reader.metadata = table

    def epoch(number: int) -> Iterator[Batch]:
        request.set_epoch(number)
        seeds.draw(derive_seed(request.seed, request.rank, number))
        if request.device.type == "cuda" and not request.tuned:
            # FFCV's streams write to its new buffers at once, while queued steps may still be using that memory.
            torch.cuda.current_stream().synchronize()
        for outputs in one_epoch(loader, number):
            yield _as_batch(request, table, *outputs) if division else outputs[0]

    feed = Feed(
        epoch if division and not request.tuned else request.finish(epoch),
        read_ahead=(BATCHES_AHEAD + 1) * request.batch_size,
        notes=[RAW_PNGS] if request.dataset.encoding in ("png", "mixed") else [],
        steps=len(loader),
        full_steps=len(loader.first_traversal_order) // request.batch_size,
    )
    if not division:
        feed.operators = all_in_python(request.transform, "FFCV")
        return feed
    feed.notes.append("decodes and resizes with its own code")
    feed.enlarging = ENLARGING
    feed.operators = division.describe("FFCV")
    if request.tuned and not request.dataset.detection:
        feed.operators += scaled_note(request.dataset, request.transform.steps, scale_of=reduction)
    return feed


def _make_loader(request: Request, path: str, fields: dict[str, Any]) -> Loader:
    indices = None
    if request.filter:
        with request.filtering("index list"):
            targets = read_targets(path, request.dataset)
            indices = [index for index, target in enumerate(targets) if request.filter(target)]
    request.join_ranks()
    with threads_kept():  # FFCV changes torch's number of threads
        loader = Loader(
            path,
            request.batch_size,
            num_workers=min(max(request.workers, 1), numba.config.NUMBA_NUM_THREADS),
            os_cache=True,
            order=OrderOption.RANDOM,
            distributed=request.ranks > 1,
            seed=request.seed,
            indices=indices,
            pipelines=fields,
            custom_fields={"image": JpegField},
            drop_last=False,
            batches_ahead=BATCHES_AHEAD,
        )
    if request.tuned:  # it would allocate its batches anew in every epoch
        loader.graph.allocate_memory = cache(loader.graph.allocate_memory)
    return loader


def _as_batch(request: Request, table: np.ndarray, images: Any, targets: Any, ids: Any) -> Batch:
    """Returns the batch for the outputs of FFCV's own operations."""
    # On the CPU, the default recipe's images lie in memory that FFCV fills again a few batches later.
    if request.options.get("own_batches") and not request.tuned and request.device.type == "cpu":
        images = images.clone()
    if images.is_cuda:  # or a batch that is kept for a few steps could lose its memory to FFCV's stream too soon
        images.record_stream(torch.cuda.current_stream())
    ids = torch.tensor(ids).view(-1)  # a copy, as FFCV reuses this memory for a later batch's ids
    if not request.dataset.detection:
        return Batch(ids, images, torch.tensor(targets).view(-1))
    moved = []
    for target, row in zip(JSONField.unpack(targets), table[IMAGE_COLUMN][ids.numpy()], strict=True):
        boxes = move_boxes(target["boxes"], row["crop"].tolist(), request.dataset.size, row["flip"])
        moved.append((target["labels"], boxes))
    return detection_batch(ids, images, moved)
