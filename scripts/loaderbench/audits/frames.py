"""The audit of video: a clip has the frames that were asked for, with their crop and flip.

The expected frames come from decoding the video from its start, without seeking. A clip is compared with those, and
with the frames a little earlier and later. If shifted frames match clearly better, the loader took the wrong ones.
"""

import math
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from PIL import Image

from loaderbench.audits import pixels
from loaderbench.audits.base import BatchAudit, Case, first_id
from loaderbench.audits.reference import SeededTransform, seeded
from loaderbench.runner.heartbeat import beat
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import AuditResult
from loaderbench.toolkit.api import Request
from loaderkit.dataset.manifest import Entry
from loaderkit.media.video.videos import plain_frames, upright

COMPARED = 32  # clips whose frames are compared; ids and labels are checked for all
SIDE = 32  # frames are reduced to this side, which hides differences between decoders but still shows motion
SHIFTS = (0, -1, 1, -2, 2, -4, 4, -8, 8, -16, 16, -32, 32)  # in frames
MARGIN = 0.1  # an error is clearly larger than another if it exceeds twice the other by this many levels of 255


class Frames(BatchAudit):
    """`transform` draws a clip's frames, crop and flip. `marker` is a file that exists once the loader has used it."""

    def __init__(self, case: Case, transform: Any, marker: Path) -> None:
        super().__init__(case)
        self.transform = transform
        self.marker = marker
        self.errors: list[float] = []
        self.clips_seen = 0
        self.moving_clips = 0  # compared clips with enough motion for an error of one frame to show

    def __getstate__(self) -> dict[str, object]:
        return {"faults": self.faults, "errors": self.errors, "moving_clips": self.moving_clips}

    @classmethod
    def for_request(cls, case: Case, request: Request) -> Self:
        return cls(case, request.given, request.scratch / "seeded")

    def adapt_request(self, request: Request) -> Request:
        """Has the transform seeded by each sample's id, so that its draws can be repeated here."""
        return replace(request, wrap=partial(SeededTransform, self.marker))

    def batch(self, batch: Any) -> None:
        dataset = self.case.dataset
        ids = batch.ids.reshape(-1).tolist()
        clip_shape = (3, dataset.settings["frames"], dataset.size, dataset.size)
        if not ids or batch.images.shape != (len(ids), *clip_shape) or batch.images.dtype != torch.float32:
            self.fault(Code.WRONG_SHAPE, f"clips are not float32 {clip_shape}", first_id(ids))
            return
        stride = math.ceil(len(self.case.expected) / COMPARED)
        for sample_id, clip, label in zip(ids, batch.images, batch.labels.tolist(), strict=True):
            if not self.case.has(sample_id):
                continue
            entry = self.case.entries[sample_id]
            if label != entry.target["label"]:
                self.fault(Code.WRONG_LABEL, "wrong label", sample_id)
            # The second epoch has the same seeds, so it would repeat the same comparisons.
            in_first_epoch = self.clips_seen < len(self.case.expected) / self.case.ranks
            if in_first_epoch and self.clips_seen % stride == 0 and self.marker.exists():
                self._compare(entry, clip.cpu())
            self.clips_seen += 1

    def judge(self, ranks: list[Self], result: AuditResult) -> None:
        errors = []
        for rank in ranks:
            errors += rank.errors
        if not errors:
            result.not_checked.append(Finding(Code.NOT_CHECKED, "the frames, as the loader doesn't say which it takes"))
            return
        result.pixel_error = fmean(errors)
        result.worst_pixel_error = max(errors)
        result.pixel_check = "frame by frame"
        if not result.findings and not any(rank.moving_clips for rank in ranks):
            result.not_checked.append(Finding(Code.NOT_CHECKED, "an error of one frame, as too little moves"))

    def _compare(self, entry: Entry, clip: torch.Tensor) -> None:
        with seeded(entry.id):
            numbers, region, flipped = self.transform.draw(entry.id, entry.target)
        expected_by_shift = self._plain_clips(entry, numbers, region)
        expected = expected_by_shift[0]
        delivered = self._delivered_clip(clip, flipped)
        self.errors.append(float(np.abs(delivered - expected).mean()))

        errors_by_shift = {shift: _frame_errors(delivered, frames) for shift, frames in expected_by_shift.items()}
        errors = errors_by_shift[0]
        movement = _frame_errors(expected_by_shift[1], expected)
        if _any_clearly_larger(movement, errors):
            self.moving_clips += 1
        least_errors = np.min(list(errors_by_shift.values()), axis=0)
        if _any_clearly_larger(errors, least_errors):
            nearest_shift = min(errors_by_shift, key=lambda shift: errors_by_shift[shift].mean())
            self.fault(Code.WRONG_FRAMES, "the frames are not those asked for", entry.id)
            print(f"Sample {entry.id}, {entry.file}: not the frames {numbers}{_describe_shift(nearest_shift)}")
            return
        fault = pixels.fault(np.vstack(list(delivered)), np.vstack(list(expected)), resized=True)
        if fault:
            self.fault(fault.code, fault.message, entry.id)

    def _plain_clips(self, entry: Entry, numbers: list[int], region: pixels.Region) -> dict[int, np.ndarray]:
        """Returns, for each shift, the expected clip at low resolution, with its frame numbers moved by that shift."""
        dataset = self.case.dataset
        last_frame = entry.target["frames"] - 1
        numbers_by_shift = {shift: np.clip(np.add(numbers, shift), 0, last_frame).tolist() for shift in SHIFTS}
        needed = set[int]().union(*numbers_by_shift.values())
        frames = {}
        for number, frame in enumerate(islice(plain_frames(dataset.read(entry)), max(needed) + 1)):
            beat()
            if number in needed:
                picture = Image.fromarray(upright(frame, entry.target["turn"])).crop(region)
                picture = picture.resize((dataset.size, dataset.size), Image.Resampling.BILINEAR)
                frames[number] = _shrink(np.asarray(picture))
        clips = {}
        for shift, shifted_numbers in numbers_by_shift.items():
            clips[shift] = np.stack([frames[number] for number in shifted_numbers])
        return clips

    def _delivered_clip(self, clip: torch.Tensor, flipped: bool) -> np.ndarray:
        """Returns the shrunk frames of a C×T×H×W clip, with its normalisation and its flip undone."""
        frames = []
        for frame in clip.transpose(0, 1):
            levels = pixels.to_levels(frame.numpy(), self.case.dataset.mean, self.case.dataset.std)
            if flipped:
                levels = levels[:, ::-1]
            frames.append(_shrink(np.ascontiguousarray(levels)))
        return np.stack(frames)


def _shrink(picture: np.ndarray) -> np.ndarray:
    planes = torch.from_numpy(picture.astype(np.float32)).permute(2, 0, 1)
    side = min(SIDE, len(picture) // 2)
    return torch.nn.functional.adaptive_avg_pool2d(planes, side).permute(1, 2, 0).numpy()


def _frame_errors(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Returns how much each frame of two clips differs, apart from an even offset.

    Decoders differ by a little of each colour, and that must not hide a small movement.
    """
    difference = (one - other).mean(axis=3)
    offset = difference.mean(axis=(1, 2), keepdims=True)
    return np.abs(difference - offset).mean(axis=(1, 2))


def _any_clearly_larger(errors: np.ndarray, others: np.ndarray) -> bool:
    return bool((errors > 2 * others + MARGIN).any())


def _describe_shift(shift: int) -> str:
    if shift == 0:
        return ""
    return f", but about {abs(shift)} {'early' if shift < 0 else 'late'}"
