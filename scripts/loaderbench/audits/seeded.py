"""Each image equals what the transform gives when it is run plainly with the same seed."""

from statistics import fmean
from typing import Self

import numpy as np

from loaderbench.audits import boxes, pixels
from loaderbench.audits.base import Audit, Case, Comparison, Sample
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import AuditResult

TRIES = 200  # to see whether a difference is the transform's own


class Seeded(Audit):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.errors: list[float] = []
        self.unseedable = False

    @classmethod
    def applies(cls, case: Case) -> bool:
        return case.comparison == Comparison.SEEDED

    def sample(self, sample: Sample) -> None:
        reference, entry = self.case.reference, sample.entry
        if reference is None or sample.image is None or self.unseedable:
            return
        image, target = reference.draw(entry, entry.id)
        levels, expected = reference.levels(sample.image), reference.levels(image)
        found = pixels.fault(levels, expected, resized=True)
        if "boxes" in target and sample.labels != target["labels"].tolist():
            found = Finding(Code.WRONG_LABEL, "wrong label")
        elif "boxes" in target and not _same_boxes(sample.boxes, target["boxes"].reshape(-1, 4)):
            found = Finding(Code.WRONG_BOXES, "boxes don't match the transform's")
        if found and not self.faults and not reference.repeats(entry, entry.id, TRIES):
            self.unseedable = True
        elif found:
            self.fault(found.code, found.message, entry.id)
        self.errors.append(pixels.difference(levels, expected, resized=True))

    def judge(self, ranks: list[Self], result: AuditResult) -> None:
        if any(rank.unseedable for rank in ranks):
            message = "pixels, as the transform now and then draws random numbers that can't be seeded"
            result.not_checked.append(Finding(Code.NOT_CHECKED, message))
            result.pixel_check = "not checked"
        elif errors := [error for rank in ranks for error in rank.errors]:
            result.pixel_error, result.worst_pixel_error = fmean(errors), max(errors)


def _same_boxes(delivered: np.ndarray, expected: np.ndarray) -> bool:
    return delivered.shape == expected.shape and np.allclose(delivered, expected, rtol=0, atol=boxes.TOLERANCE)
