"""The paper's transform: each image is one of the few that it can give, by code that no loader shares."""

import math
from collections import Counter
from statistics import fmean
from typing import Any, Self

import numpy as np

from loaderbench.audits import boxes, pixels
from loaderbench.audits.base import Audit, Case, Comparison, Sample
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import AuditResult
from loaderkit.dataset.manifest import Entry

FALSE_ALARM = 1e-6  # the chance that a fair coin is called unfair

View = tuple[pixels.Region, bool]  # a crop, and whether it is flipped


class Outcomes(Audit):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.errors: list[float] = []  # with the random steps off
        # For each random step, how often it was applied and how often it could be seen at all.
        self.applied, self.visible = Counter[str](), Counter[str]()

    @classmethod
    def applies(cls, case: Case) -> bool:
        return case.comparison == Comparison.OUTCOMES

    def sample(self, sample: Sample) -> None:
        if not (views := self._possible_views(sample.entry, sample.boxes)):
            self.fault(Code.WRONG_BOXES, "boxes don't match the annotations", sample.entry.id)
        elif sample.image is not None:
            self._check_pixels(sample.entry, sample.image, views)

    def judge(self, ranks: list[Self], result: AuditResult) -> None:
        if errors := [error for rank in ranks for error in rank.errors]:
            result.pixel_error, result.worst_pixel_error = fmean(errors), max(errors)
        applied = sum((rank.applied for rank in ranks), Counter[str]())
        visible = sum((rank.visible for rank in ranks), Counter[str]())
        wrong = {
            "flip": _two_sided_p(applied["flip"], visible["flip"]) < FALSE_ALARM,
            "cutout": applied["cutout"] < visible["cutout"],
            "crop": visible["crop"] >= 8 and applied["crop"] < visible["crop"] / 4,
        }
        for name in filter(wrong.get, wrong):
            message = f"{name} applied to {applied[name]} of {visible[name]} checked samples"
            result.findings.append(Finding(Code.STEP_DIFFERS, message))
        if self.case.augmented and _two_sided_p(0, visible["flip"]) >= FALSE_ALARM:
            result.not_checked.append(Finding(Code.NOT_CHECKED, "the flip, as too few images would show it"))

    def _note(self, step: str, applied: bool) -> None:
        self.visible[step] += 1
        self.applied[step] += applied

    def _possible_views(self, entry: Entry, delivered: Any) -> list[View]:
        width, height, augmented = entry.width, entry.height, self.case.augmented
        if not self.case.dataset.detection:
            side = min(width, height)
            left, top = (width - side) // 2, (height - side) // 2
            return [((left, top, left + side, top + side), flipped) for flipped in (False, True)[: 1 + augmented]]
        views = boxes.explain(entry.target["boxes"], delivered, width, height, self.case.dataset.size)
        whole = [view for view in views if np.allclose(view[0], (0, 0, width, height), atol=0.5)]
        if not augmented:
            return [(crop, flipped) for crop, flipped in whole if not flipped]
        if boxes.has_room_to_crop(entry.target["boxes"], width, height):
            self._note("crop", not whole)
        return views

    def _check_pixels(self, entry: Entry, image: np.ndarray, views: list[View]) -> None:
        dataset, augmented, resized = self.case.dataset, self.case.augmented, self.case.dataset.resize
        levels = pixels.to_levels(image, dataset.mean, dataset.std)
        cutout = None
        if augmented and not dataset.detection:
            cutout = pixels.find_cutout(levels, dataset.mean, min(8, dataset.size // 4))
            self._note("cutout", cutout is not None)

        jpeg, candidates = dataset.read(entry), []
        for crop, flipped in views:
            expected = pixels.reference(jpeg, crop, dataset.size)[:, :: -1 if flipped else 1]
            if cutout is not None:
                expected = np.where(cutout[..., None], levels, expected)
            candidates.append((pixels.difference(levels, expected, resized), flipped, expected))
        error, flipped, expected = min(candidates, key=lambda candidate: candidate[0])

        if not augmented:
            self.errors.append(error)
        sliver = augmented and dataset.detection and pixels.is_sliver(views[0][0], dataset.size)
        if found := pixels.fault(levels, expected, resized, sliver):
            self.fault(found.code, found.message, entry.id)
        elif augmented and pixels.difference(expected, expected[:, ::-1], resized) > 2 * error + 0.5:
            self._note("flip", flipped)


def _two_sided_p(heads: int, tosses: int) -> float:
    return 2 * sum(math.comb(tosses, count) for count in range(min(heads, tosses - heads) + 1)) / 2**tosses
