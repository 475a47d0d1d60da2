"""Clips through DALI's video decoder. Python reads the files and draws the clips, which its readers can't."""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator
from torch.utils.data import BatchSampler, DistributedSampler

from loaderkit.dataset.loose_files import list_files, paths_of
from loaderkit.dataset.manifest import Target
from loaderkit.errors import Unsupported
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.request import Feed, Request
from loaderkit.files.s3_download import read_object
from loaderkit.media.video.nvdec import why_no_video_decoder

GPU_CODECS = ("H264", "HEVC", "VP8", "VP9", "AV1", "MPEG4")  # all that DALI's decoder takes on a GPU
# The shares of red and blue in a pixel's brightness.
BT601 = (0.299, 0.114)
# The same for BT.709, FCC, SMPTE 240M and BT.2020, by FFmpeg's numbers for them.
OTHER_WEIGHTS = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}


class ClipInputs(NamedTuple):
    """What the graph needs for one clip."""

    file: Any
    id_and_label: Any
    frame_numbers: Any
    flipped: Any
    angle: Any
    top_left: Any
    bottom_right: Any
    colour_correction: Any


def read(request: Request) -> Feed:
    cuda = request.device.type == "cuda"
    missing = why_no_video_decoder() if cuda else None
    if missing:
        raise Unsupported(missing)
    dataset = request.dataset
    listed = list_files(request)
    paths = paths_of(request, listed)
    if cuda:
        _require_gpu_codecs(paths, listed)
    sampler = DistributedSampler(listed, request.ranks, request.rank, seed=request.seed)
    any_turned = any(target["turn"] for _, target in listed)
    any_not_bt601 = any(target.get("colorspace") in OTHER_WEIGHTS for _, target in listed)

    def inputs(place: int) -> ClipInputs:
        sample_id, target = listed[place]
        path = paths[place]
        drawn = request.transform.draw(sample_id, target)  # type: ignore[attr-defined]
        left, top, right, bottom = drawn.region
        data = read_object(path) if path.startswith("s3://") else Path(path).read_bytes()
        return ClipInputs(
            file=np.frombuffer(data, np.uint8),
            id_and_label=np.array([sample_id, target["label"]], np.int32),
            frame_numbers=np.array(drawn.numbers, np.int32),
            flipped=np.array(drawn.flipped, np.int32),
            angle=np.array(90 * target["turn"], np.float32),
            top_left=np.array([top, left], np.float32),
            bottom_right=np.array([bottom, right], np.float32),
            colour_correction=_colour_correction(target.get("colorspace")),
        )

    def batches() -> Iterator[list[list[np.ndarray]]]:
        for places in BatchSampler(sampler, request.batch_size, drop_last=False):
            yield [list(column) for column in zip(*map(inputs, places), strict=True)]

    @pipeline_def(
        batch_size=request.batch_size, num_threads=max(request.workers, 1), prefetch_queue_depth=request.prefetch
    )
    def graph() -> tuple[Any, Any]:
        clip = ClipInputs(*fn.external_source(batches, len(ClipInputs._fields), cycle="raise"))
        frames = fn.decoders.video(clip.file, frames=clip.frame_numbers, device="mixed" if cuda else "cpu")
        if any_turned:
            frames = fn.rotate(frames, angle=clip.angle, interp_type=types.INTERP_NN)
        frames = fn.resize(frames, size=[dataset.size] * 2, roi_start=clip.top_left, roi_end=clip.bottom_right)
        if any_not_bt601:
            frames = fn.coord_transform(frames, M=clip.colour_correction, dtype=types.UINT8)
        mean = [255 * value for value in dataset.mean]
        std = [255 * value for value in dataset.std]
        normalised = fn.crop_mirror_normalize(frames, mirror=clip.flipped, mean=mean, std=std, output_layout="CFHW")
        return clip.id_and_label, normalised

    def epoch(number: int) -> Iterator[Batch]:
        request.set_epoch(number)
        sampler.set_epoch(number)
        pipeline = graph(device_id=request.device.index if cuda else None)
        for (outputs,) in DALIGenericIterator(pipeline, ["id_and_label", "clips"]):
            ids, labels = outputs["id_and_label"].to(torch.int64).T
            yield Batch(ids, outputs["clips"].flatten(2, 3), labels)

    return Feed(
        epoch,
        read_ahead=(request.prefetch + 1) * request.batch_size,
        steps=math.ceil(len(sampler) / request.batch_size),
        full_steps=len(sampler) // request.batch_size,
        operators=f"in DALI, on the {'GPU' if cuda else 'CPU'}: decoding, cropping, flipping, normalising",
        gpu_decodes=cuda,
    )


def _require_gpu_codecs(paths: list[str], listed: list[tuple[int, Target]]) -> None:
    for path, (_, target) in zip(paths, listed, strict=True):
        codec = target["codec"]
        if codec not in GPU_CODECS:
            raise Unsupported(
                f"{path} is {codec}, and on a GPU DALI decodes only {', '.join(GPU_CODECS)}; "
                "an `h264` copy (`shrink`) would do"
            )


@cache
def _colour_correction(colorspace: int | None) -> np.ndarray:
    """Returns the matrix that corrects DALI's RGB. DALI obeys a video's colour range, but always assumes BT.601."""
    true_weights = OTHER_WEIGHTS.get(colorspace or 0, BT601)
    return (np.linalg.inv(_rgb_to_ycbcr(*true_weights)) @ _rgb_to_ycbcr(*BT601)).astype(np.float32)


def _rgb_to_ycbcr(red: float, blue: float) -> np.ndarray:
    brightness = np.array([red, 1 - red - blue, blue])
    blueness = (np.array([0, 0, 1]) - brightness) / (2 * (1 - blue))
    redness = (np.array([1, 0, 0]) - brightness) / (2 * (1 - red))
    return np.stack([brightness, blueness, redness])
