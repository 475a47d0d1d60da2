"""A clip has the frames that were asked for, with their crop and flip, as a plain decode from the start gives them."""

import math
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from PIL import Image

from loaderbench.audits import pixels
from loaderbench.audits.base import BatchAudit, Case
from loaderbench.audits.reference import seeded
from loaderbench.runner.heartbeat import beat
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import AuditResult
from loaderkit.dataset.manifest import Entry
from loaderkit.media.video.videos import plain_frames, upright

COMPARED = 32  # clips; ids and labels are checked for all
SIDE = 32  # they are compared so small, which evens out decoders and filters, and leaves what has moved
SHIFTS = [sign * 2**power for power in range(6) for sign in (-1, 1)]  # in frames
PLAINLY = 0.1  # levels of 255 by which another frame must be nearer, besides being twice as near


class Frames(BatchAudit):
    """`clip` is the transform, and `sign` a file that shows that the loader has drawn through it."""

    def __init__(self, case: Case, clip: Any, sign: Path) -> None:
        super().__init__(case)
        self.clip, self.sign = clip, sign
        self.errors: list[float] = []
        self.seen = self.moving = 0  # clips, and those in which another frame would have shown

    def __getstate__(self) -> dict[str, object]:
        return {"faults": self.faults, "errors": self.errors, "moving": self.moving}

    def batch(self, batch: Any) -> None:
        ids, dataset = batch.ids.reshape(-1).tolist(), self.case.dataset
        shape = (len(ids), 3, dataset.settings["frames"], dataset.size, dataset.size)
        if not ids or batch.images.shape != shape or batch.images.dtype != torch.float32:
            self.fault(Code.WRONG_SHAPE, f"clips are not float32 {shape[1:]}", [*ids, -1][0])
            return
        stride = math.ceil(len(self.case.expected) / COMPARED)
        for sample_id, clip, label in zip(ids, batch.images, batch.labels.tolist(), strict=True):
            if not 0 <= sample_id < len(self.case.entries):  # it is counted as unexpected
                continue
            if label != (entry := self.case.entries[sample_id]).target["label"]:
                self.fault(Code.WRONG_LABEL, "wrong label", sample_id)
            in_first_epoch = self.seen < len(self.case.expected) / self.case.ranks  # the next has the same draws
            if in_first_epoch and self.seen % stride == 0 and self.sign.exists():
                self._compare(entry, clip.cpu())
            self.seen += 1

    def _compare(self, entry: Entry, clip: torch.Tensor) -> None:
        dataset, last = self.case.dataset, entry.target["frames"] - 1
        with seeded(entry.id):
            numbers, region, flipped = self.clip.draw(entry.id, entry.target)
        shifted = {shift: np.clip(np.add(numbers, shift), 0, last).tolist() for shift in (0, *SHIFTS)}
        needed, plain = {number for own in shifted.values() for number in own}, {}
        for number, frame in enumerate(islice(plain_frames(dataset.read(entry)), max(needed) + 1)):
            beat()
            if number in needed:
                picture = Image.fromarray(upright(frame, entry.target["turn"])).crop(region)
                plain[number] = _small(np.asarray(picture.resize((dataset.size,) * 2, Image.Resampling.BILINEAR)))
        levels = (pixels.to_levels(frame.numpy(), dataset.mean, dataset.std) for frame in clip.transpose(0, 1))
        delivered = np.stack([_small(np.ascontiguousarray(each[:, :: -1 if flipped else 1])) for each in levels])
        expected = {shift: np.stack([plain[number] for number in own]) for shift, own in shifted.items()}

        self.errors.append(float(np.abs(delivered - expected[0]).mean()))
        # Decoders differ by a little of each colour, which must not hide a small movement.
        errors = {shift: _unlikeness(delivered, frames) for shift, frames in expected.items()}
        nearest = min(errors, key=lambda shift: errors[shift].mean())
        in_any = np.min(list(errors.values()), axis=0)
        self.moving += bool((_unlikeness(expected[1], expected[0]) > 2 * errors[0] + PLAINLY).any())
        if (errors[0] > 2 * in_any + PLAINLY).any():
            way = f", but about {abs(nearest)} {'early' if nearest < 0 else 'late'}" * bool(nearest)
            self.fault(Code.WRONG_FRAMES, "the frames are not those asked for", entry.id)
            print(f"Sample {entry.id}, {entry.file}: not the frames {numbers}{way}")
        elif found := pixels.fault(np.vstack([*delivered]), np.vstack([*expected[0]]), resized=True):
            self.fault(found.code, found.message, entry.id)

    def judge(self, ranks: list[Self], result: AuditResult) -> None:
        if not (errors := [error for rank in ranks for error in rank.errors]):
            result.not_checked.append(Finding(Code.NOT_CHECKED, "the frames, as the loader doesn't say which it takes"))
            return
        result.pixel_error, result.worst_pixel_error, result.pixel_check = fmean(errors), max(errors), "frame by frame"
        if not (result.findings or any(rank.moving for rank in ranks)):
            result.not_checked.append(Finding(Code.NOT_CHECKED, "an error of one frame, as too little moves"))


def _small(picture: np.ndarray) -> np.ndarray:
    planes = torch.from_numpy(picture.astype(np.float32)).permute(2, 0, 1)
    return torch.nn.functional.adaptive_avg_pool2d(planes, min(SIDE, len(picture) // 2)).permute(1, 2, 0).numpy()


def _unlikeness(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Of each frame."""
    difference = (one - other).mean(axis=3)
    return np.abs(difference - difference.mean(axis=(1, 2), keepdims=True)).mean(axis=(1, 2))
