"""Clips through DALI's video decoder. Python reads the files and draws the clips, which its readers can't."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator
from torch.utils.data import BatchSampler, DistributedSampler

from loaderbench.portable.batches import Batch
from loaderbench.portable.files import list_files, paths_of
from loaderbench.portable.request import Feed, Request
from loaderbench.portable.s3_download import read_object


def read(request: Request) -> Feed:
    listed, dataset, cuda = list_files(request), request.dataset, request.device.type == "cuda"
    paths, clip = paths_of(request, listed), request.transform
    sampler = DistributedSampler(listed, request.ranks, request.rank, seed=request.seed)

    def inputs(place: int) -> list[np.ndarray]:
        (sample_id, target), path = listed[place], paths[place]
        numbers, (left, top, right, bottom), flipped = clip.draw(sample_id, target)  # type: ignore[attr-defined]
        data = read_object(path) if path.startswith("s3://") else Path(path).read_bytes()
        whole = [np.array(each, np.int32) for each in ([sample_id, target["label"]], numbers, flipped)]
        real = [np.array(each, np.float32) for each in (90 * target["turn"], [top, left], [bottom, right])]
        return [np.frombuffer(data, np.uint8), *whole, *real]

    def batches() -> Iterator[list[list[np.ndarray]]]:
        for places in BatchSampler(sampler, request.batch_size, drop_last=False):
            yield [list(column) for column in zip(*map(inputs, places), strict=True)]

    @pipeline_def(
        batch_size=request.batch_size, num_threads=max(request.workers, 1), prefetch_queue_depth=request.prefetch
    )
    def graph() -> tuple[Any, Any]:
        files, known, numbers, flipped, angle, start, end = fn.external_source(batches, 7, cycle="raise")
        frames = fn.decoders.video(files, frames=numbers, device="mixed" if cuda else "cpu")
        if any(target["turn"] for _, target in listed):
            frames = fn.rotate(frames, angle=angle, interp_type=types.INTERP_NN)
        frames = fn.resize(frames, size=[dataset.size] * 2, roi_start=start, roi_end=end)
        mean, std = ([255 * value for value in values] for values in (dataset.mean, dataset.std))
        return known, fn.crop_mirror_normalize(frames, mirror=flipped, mean=mean, std=std, output_layout="CFHW")

    def epoch(number: int) -> Iterator[Batch]:
        sampler.set_epoch(number)
        pipeline = graph(device_id=request.device.index if cuda else None)
        for (outputs,) in DALIGenericIterator(pipeline, ["known", "clips"]):
            ids, labels = outputs["known"].to(torch.int64).T
            yield Batch(ids, outputs["clips"].flatten(2, 3), labels)

    where = f"in DALI, on the {'GPU' if cuda else 'CPU'}: decoding, cropping, flipping, normalising"
    ahead, steps = (request.prefetch + 1) * request.batch_size, math.ceil(len(sampler) / request.batch_size)
    return Feed(epoch, ahead, steps=steps, operators=where, gpu_decodes=cuda)
