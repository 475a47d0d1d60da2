"""The audit that labels stay with their images."""

from collections import Counter

from loaderbench.audits.base import Audit, Sample
from loaderbench.schema.findings import Code
from loaderkit.dataset.manifest import labels_of


class Labels(Audit):
    def sample(self, sample: Sample) -> None:
        annotated = labels_of(sample.entry.target)
        if self.case.dataset.detection and self.case.reference:  # a user's crop may drop boxes, with their labels
            is_right = Counter(sample.labels) <= Counter(annotated) and len(sample.boxes) == len(sample.labels)
        else:
            is_right = sample.labels == annotated
        if not is_right:
            self.fault(Code.WRONG_LABEL, "wrong label", sample.entry.id)
