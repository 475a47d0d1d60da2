"""The audit that each delivered image equals what the transform gives outside the loader, with the same seed."""

from statistics import fmean
from typing import Self

import numpy as np

from loaderbench.audits import boxes, pixels
from loaderbench.audits.base import Audit, Case, Comparison, Sample
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import AuditResult
from loaderkit.dataset.manifest import Target

TRIES = 200  # after a mismatch, the transform is run this often to see whether it varies even with a fixed seed


class Seeded(Audit):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.errors: list[float] = []
        self.unseedable = False

    @classmethod
    def applies(cls, case: Case) -> bool:
        return case.comparison == Comparison.SEEDED

    def sample(self, sample: Sample) -> None:
        reference = self.case.reference
        if reference is None or sample.image is None or self.unseedable:
            return
        entry = sample.entry
        image, target = reference.draw(entry, entry.id)
        delivered = reference.levels(sample.image)
        expected = reference.levels(image)
        finding = _fault_in_boxes(sample, target) or pixels.fault(delivered, expected, resized=True)
        if finding and not self.faults and not reference.repeats(entry, entry.id, TRIES):
            self.unseedable = True
        elif finding:
            self.fault(finding.code, finding.message, entry.id)
        self.errors.append(pixels.difference(delivered, expected, resized=True))

    def judge(self, ranks: list[Self], result: AuditResult) -> None:
        if any(rank.unseedable for rank in ranks):
            message = "pixels, as the transform now and then draws random numbers that can't be seeded"
            result.not_checked.append(Finding(Code.NOT_CHECKED, message))
            result.pixel_check = "not checked"
            return
        errors: list[float] = []
        for rank in ranks:
            errors += rank.errors
        if errors:
            result.pixel_error = fmean(errors)
            result.worst_pixel_error = max(errors)


def _fault_in_boxes(sample: Sample, target: Target) -> Finding | None:
    """Returns what is wrong with the sample's boxes or their labels, if it has any."""
    if "boxes" not in target:
        return None
    if sample.labels != target["labels"].tolist():
        return Finding(Code.WRONG_LABEL, "wrong label")
    expected = target["boxes"].reshape(-1, 4)
    if sample.boxes.shape != expected.shape or not np.allclose(sample.boxes, expected, rtol=0, atol=boxes.TOLERANCE):
        return Finding(Code.WRONG_BOXES, "boxes don't match the transform's")
    return None
