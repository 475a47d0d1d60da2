"""Untimed passes through the code that is timed: two whole epochs, then a few batches without randomness."""

import math
from collections.abc import Iterable
from pathlib import Path

import torch

from loaderbench.auditing.observer import PIXEL_SAMPLES, Observer
from loaderbench.auditing.verdict import judge
from loaderbench.errors import UserError
from loaderbench.heartbeat import beat
from loaderbench.manifest import labels_of
from loaderbench.records import Json, read_record
from loaderbench.running.ranks import join_ranks
from loaderbench.running.request import make_request
from loaderbench.toolkit.api import Batch, Request
from loaderbench.toolkit.importing import import_file


def run(job: Json) -> Json:
    with join_ranks(job["device"], job["cell"]["ranks"]) as ranks:
        adapter = import_file(job["adapter"])
        request = make_request(job, ranks)
        dataset, wanted = request.dataset, job["cell"]["filter"]
        entries = list(dataset.entries())
        expected = {
            entry.id
            for entry in entries
            if not wanted or any(dataset.classes[label] in wanted for label in labels_of(entry.target))
        }
        if not expected:
            raise UserError(f"no sample of the dataset is in the classes {', '.join(wanted)}")

        observer = Observer(dataset, entries)
        feed = adapter.read(request)
        stride = math.ceil(2 * len(expected) / ranks.count / PIXEL_SAMPLES)
        endless = 3 * len(entries) + request.batch_size  # an epoch this long is never going to end
        for number in range(2):
            order, steps = _watch(feed.epoch(number), request, observer, stride, endless)
            observer.seen.orders.append(order)
            observer.seen.steps.append(steps)
        notes = feed.notes
        del feed

        plain = make_request(job, ranks, augment=False)
        _watch(adapter.read(plain).epoch(0), plain, observer, stride=1, limit=PIXEL_SAMPLES)
        result = judge(expected, ranks.gather(observer.seen), request.batch_size)

    delivery = f"{result['expected'] - result['missing']:,} of {result['expected']:,} delivered"
    delivery += f", {result['duplicates']} repeated to even out the ranks" if result["duplicates"] else ""
    return {
        **result,
        "headline": f"{result['status']}, {result['reason'] or delivery}",
        "notes": notes,
        "filter_method": request.filter_method,
        # Copied in, so that the tables can be made after the datasets and stores are deleted.
        "dataset": read_record(job["dataset"]["record"])["result"],
        "conversion": read_record(Path(job["conversion"])),
    }


def _watch(
    batches: Iterable[Batch], request: Request, observer: Observer, stride: int, limit: int
) -> tuple[list[int], int]:
    """Check up to `limit` samples, and the pixels of every `stride`th. Returns their ids and the step count."""
    order: list[int] = []
    steps = full_steps = 0
    for batch in batches:
        beat()
        batch = batch.to(request.device)
        ids = batch.ids.reshape(-1).tolist()
        if fault := _shape_fault(batch, len(ids), request):
            observer.fault(fault, ids[0] if ids else -1)
        else:
            for index, sample_id in enumerate(ids):
                image = batch.images[index].cpu().numpy() if (len(order) + index) % stride == 0 else None
                boxes = batch.boxes[index].cpu().numpy() if request.dataset.detection else None
                observer.check(sample_id, image, batch.labels[index].reshape(-1).tolist(), boxes, request.augment)
        order += ids
        steps += 1
        full_steps += len(ids) == request.batch_size
        if len(order) >= limit:
            break
    if steps - full_steps > max(request.workers, 1):  # each worker may end on a short batch
        observer.fault(f"{steps - full_steps} batches of an epoch are short of {request.batch_size}", order[0])
    return order, steps


def _shape_fault(batch: Batch, count: int, request: Request) -> str:
    size, images = request.dataset.size, batch.images
    if not 0 < count <= request.batch_size:
        return f"a batch has {count} samples, for a batch size of {request.batch_size}"
    if images.dtype != torch.float32 or images.shape != (count, 3, size, size):
        return f"images are {images.dtype} {tuple(images.shape[1:])}, not float32 (3, {size}, {size})"
    if not request.dataset.detection:
        right = torch.is_tensor(batch.labels) and (batch.labels.dtype, batch.labels.shape) == (torch.int64, (count,))
        return "" if right else "labels are not one int64 per image"
    for name, tensors, dtype in (("labels", batch.labels, torch.int64), ("boxes", batch.boxes, torch.float32)):
        if tensors is None or [tensor.dtype for tensor in tensors] != [dtype] * count:
            return f"{name} are not one {dtype} tensor per image"
    return ""
