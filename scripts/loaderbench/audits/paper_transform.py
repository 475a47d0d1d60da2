"""The audit of the paper's transform: each image is one of the few that the transform can give.

Its random steps are a flip, and a cutout for classification or a crop around the boxes for detection. The possible
images are worked out by code that no loader shares.
"""

import math
from collections import Counter
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

import numpy as np

from loaderbench.audits import boxes, pixels
from loaderbench.audits.base import Audit, Case, Comparison, Sample
from loaderbench.audits.boxes import View
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import AuditResult
from loaderkit.dataset.manifest import Entry

FALSE_ALARM = 1e-6  # the chance that a loader which flips half of its images is reported as faulty
CUTOUT_SIDE = 8  # pixels, or a quarter of a smaller image's side
FEWEST_CROPS = 8  # the crop is judged only if so many images have room for one
LEAST_CROPPED = 0.25  # the share of those images that must be cropped
FLIP_MARGIN = 0.5  # levels; a flip shows if it changes an image by this much more than twice the image's error


@dataclass
class Candidate:
    """An image that the transform can give, and how far the delivered image is from it."""

    levels: np.ndarray
    flipped: bool
    error: float


class PaperTransform(Audit):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.errors: list[float] = []  # of each image, in the pass with the random steps off
        self.visible = Counter[str]()  # for each random step, the number of images in which it can be detected
        self.applied = Counter[str]()  # and the number of those in which it was applied

    @classmethod
    def applies(cls, case: Case) -> bool:
        return case.comparison == Comparison.OUTCOMES

    def sample(self, sample: Sample) -> None:
        if self.case.dataset.detection:
            views = self._views_that_fit_boxes(sample.entry, sample.boxes)
        else:
            views = self._centre_views(sample.entry)
        if not views:
            self.fault(Code.WRONG_BOXES, "boxes don't match the annotations", sample.entry.id)
        elif sample.image is not None:
            self._check_pixels(sample.entry, sample.image, views)

    def judge(self, ranks: list[Self], result: AuditResult) -> None:
        errors = []
        visible = Counter[str]()
        applied = Counter[str]()
        for rank in ranks:
            errors += rank.errors
            visible += rank.visible
            applied += rank.applied
        if errors:
            result.pixel_error = fmean(errors)
            result.worst_pixel_error = max(errors)

        wrong_steps = []
        if _is_unfair(heads=applied["flip"], tosses=visible["flip"]):
            wrong_steps.append("flip")
        if applied["cutout"] < visible["cutout"]:
            wrong_steps.append("cutout")
        if visible["crop"] >= FEWEST_CROPS and applied["crop"] < LEAST_CROPPED * visible["crop"]:
            wrong_steps.append("crop")
        for step in wrong_steps:
            message = f"{step} applied to {applied[step]} of {visible[step]} checked samples"
            result.findings.append(Finding(Code.STEP_DIFFERS, message))
        would_miss_no_flips = not _is_unfair(heads=0, tosses=visible["flip"])
        if self.case.augmented and would_miss_no_flips:
            result.not_checked.append(Finding(Code.NOT_CHECKED, "the flip, as too few images would show it"))

    def _count(self, step: str, applied: bool) -> None:
        """Counts an image that would show this random step."""
        self.visible[step] += 1
        if applied:
            self.applied[step] += 1

    def _centre_views(self, entry: Entry) -> list[View]:
        side = min(entry.width, entry.height)
        left = (entry.width - side) // 2
        top = (entry.height - side) // 2
        crop = (left, top, left + side, top + side)
        if self.case.augmented:
            return [View(crop, flipped=False), View(crop, flipped=True)]
        return [View(crop, flipped=False)]

    def _views_that_fit_boxes(self, entry: Entry, delivered: Any) -> list[View]:
        annotated = entry.target["boxes"]
        views = boxes.explain(annotated, delivered, entry.width, entry.height, self.case.dataset.size)
        whole_image = (0, 0, entry.width, entry.height)
        uncropped = [view for view in views if np.allclose(view.crop, whole_image, atol=0.5)]
        if not self.case.augmented:
            return [view for view in uncropped if not view.flipped]
        if boxes.has_room_to_crop(annotated, entry.width, entry.height):
            self._count("crop", applied=not uncropped)
        return views

    def _check_pixels(self, entry: Entry, image: np.ndarray, views: list[View]) -> None:
        dataset = self.case.dataset
        augmented = self.case.augmented
        levels = pixels.to_levels(image, dataset.mean, dataset.std)
        cutout = None
        if augmented and not dataset.detection:
            cutout = pixels.find_cutout(levels, dataset.mean, side=min(CUTOUT_SIDE, dataset.size // 4))
            self._count("cutout", applied=cutout is not None)
        nearest = self._nearest_candidate(entry, levels, views, cutout)
        if not augmented:
            self.errors.append(nearest.error)

        sliver = augmented and dataset.detection and pixels.is_sliver(views[0].crop, dataset.size)
        fault = pixels.fault(levels, nearest.levels, dataset.resize, sliver)
        if fault:
            self.fault(fault.code, fault.message, entry.id)
        elif augmented:
            asymmetry = pixels.difference(nearest.levels, nearest.levels[:, ::-1], dataset.resize)
            if asymmetry > 2 * nearest.error + FLIP_MARGIN:
                self._count("flip", applied=nearest.flipped)

    def _nearest_candidate(
        self, entry: Entry, levels: np.ndarray, views: list[View], cutout: np.ndarray | None
    ) -> Candidate:
        dataset = self.case.dataset
        jpeg = dataset.read(entry)
        candidates = []
        for view in views:
            expected = pixels.reference(jpeg, view.crop, dataset.size)
            if view.flipped:
                expected = expected[:, ::-1]
            if cutout is not None:
                expected = np.where(cutout[..., None], levels, expected)
            candidates.append(Candidate(expected, view.flipped, pixels.difference(levels, expected, dataset.resize)))
        return min(candidates, key=lambda candidate: candidate.error)


def _is_unfair(heads: int, tosses: int) -> bool:
    """Returns whether a two-sided binomial test rejects a fair coin."""
    rarer_side = min(heads, tosses - heads)
    p_value = 2 * sum(math.comb(tosses, count) for count in range(rarer_side + 1)) / 2**tosses
    return p_value < FALSE_ALARM
