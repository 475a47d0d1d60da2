"""The audit of a loader whose random numbers can't be seeded, so that its images can't be compared one by one.

It compares the distribution of their features (see features.py) with that of the *plain* transform, which is the
transform run outside the loader, as its author wrote it.

To learn what this test can detect, it also runs *variants* of the plain transform, each with one step left out. A step
*shows* if its variant can be told from the plain transform. A step that doesn't show is reported as not checked.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Self

import numpy as np

from loaderbench.audits.base import Audit, Case, Comparison, Sample
from loaderbench.audits.features import Original, differences
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import AuditResult
from loaderkit.dataset.manifest import Entry
from loaderkit.media.image.calling import Plain
from loaderkit.media.image.decoding import open_image

# After every so many images, the variants whose step already shows are dropped, which saves most of the time.
LOOK_EVERY = 48
SEEDS_PER_IMAGE = 1024
NAMED_FEATURES = 3  # in a finding


class Distribution(Audit):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        # The features of each image: as it was delivered, from the plain transform, and with each step left out.
        self.delivered: list[list[float]] = []
        self.plain: list[list[float]] = []
        self.without: dict[str, list[list[float]]] = defaultdict(list)
        # The variants whose step has not shown yet.
        self.variants = case.reference.without_each_step() if case.reference else {}
        self.has_hidden_steps = not self.variants

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"variants": dict.fromkeys(self.variants)}

    @classmethod
    def applies(cls, case: Case) -> bool:
        return case.comparison == Comparison.DISTRIBUTION

    def sample(self, sample: Sample) -> None:
        reference = self.case.reference
        if reference is None or sample.image is None:
            return
        entry = sample.entry
        original = Original(open_image(self.case.dataset.read(entry)))
        seed = entry.id * SEEDS_PER_IMAGE + len(self.plain)
        plain_image, _ = reference.draw(entry, seed % 2**32)
        self.delivered.append(original.features(reference.levels(sample.image)))
        self.plain.append(original.features(reference.levels(plain_image)))

        is_time_to_look = len(self.plain) % LOOK_EVERY == 0
        for name, variant in list(self.variants.items()):
            features = self._features_of(variant, entry, original, (seed + 1) % 2**32)
            if features is not None:
                self.without[name].append(features)
            if features is None or (is_time_to_look and self._shows(name, [self])):
                del self.variants[name]

    def _features_of(self, variant: Plain, entry: Entry, original: Original, seed: int) -> list[float] | None:
        """Returns the features of a variant's image, or None if the variant fails or gives another shape.

        In both of those cases a loader that left the step out would be noticed anyway.
        """
        reference = self.case.reference
        assert reference
        try:
            image, _ = reference.draw(entry, seed, variant)
            return original.features(reference.levels(image)) if image.shape == reference.shape else None
        except Exception:
            return None

    def judge(self, ranks: list[Self], result: AuditResult) -> None:
        delivered = _joined([rank.delivered for rank in ranks])
        plain = _joined([rank.plain for rank in ranks])
        if not len(plain):
            return
        differing = differences(delivered, plain)
        if differing:
            named = ", ".join(differing[:NAMED_FEATURES])
            message = f"{len(plain)} images differ from the plain transform's in {named}"
            result.findings.append(Finding(Code.STEP_DIFFERS, message))

        unchecked = []
        for name in self.variants:
            if all(name in rank.variants for rank in ranks) and not self._shows(name, ranks):
                unchecked.append(f"{name}, whose absence wouldn't show")
        if self.has_hidden_steps:
            unchecked.append("steps that change only fine detail or few images")
        if self.case.dataset.detection:
            unchecked.append("where the boxes are")
        result.not_checked += [Finding(Code.NOT_CHECKED, message) for message in unchecked]

    @staticmethod
    def _shows(name: str, ranks: Sequence["Distribution"]) -> bool:
        """Returns whether the images without that step can be told from the plain transform's."""
        without = _joined([rank.without[name] for rank in ranks])
        return bool(differences(without, _joined([rank.plain for rank in ranks])))


def _joined(rows_of_each_rank: list[list[list[float]]]) -> np.ndarray:
    return np.array(list(chain.from_iterable(rows_of_each_rank)))
