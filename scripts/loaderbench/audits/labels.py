"""Labels stay with their samples."""

from collections import Counter

from loaderbench.audits.base import Audit, Sample
from loaderbench.schema.findings import Code
from loaderkit.dataset.manifest import labels_of


class Labels(Audit):
    def sample(self, sample: Sample) -> None:
        annotated = labels_of(sample.entry.target)
        if self.case.dataset.detection and self.case.reference:  # a user's crop may drop boxes
            right = not Counter(sample.labels) - Counter(annotated) and len(sample.boxes) == len(sample.labels)
        else:
            right = sample.labels == annotated
        if not right:
            self.fault(Code.WRONG_LABEL, "wrong label", sample.entry.id)
