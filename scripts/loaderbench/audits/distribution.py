"""Where a loader's random numbers can't be seeded: its images vary as the plain transform's do.

Each step is also left out of the plain transform, in turn. One whose absence would go unnoticed is not checked.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import numpy as np

from loaderbench.audits.base import Audit, Case, Comparison, Sample
from loaderbench.audits.features import Original, differences
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import AuditResult
from loaderkit.media.image.transform import open_image

LOOK_EVERY = 48  # images; a step that is known to show is no longer left out, which saves most of the time


class Distribution(Audit):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.delivered: list[list[float]] = []
        self.plain: list[list[float]] = []
        self.without: dict[str, list[list[float]]] = defaultdict(list)
        self.variants = case.reference.without_each_step() if case.reference else {}
        self.whole = not self.variants

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"variants": dict.fromkeys(self.variants)}

    @classmethod
    def applies(cls, case: Case) -> bool:
        return case.comparison == Comparison.DISTRIBUTION

    def sample(self, sample: Sample) -> None:
        reference, entry = self.case.reference, sample.entry
        if reference is None or sample.image is None:
            return
        original, seed = Original(open_image(self.case.dataset.read(entry))), (entry.id << 10) + len(self.plain)
        self.delivered.append(original.features(reference.levels(sample.image)))
        self.plain.append(original.features(reference.levels(reference.draw(entry, seed % 2**32)[0])))
        for name, variant in list(self.variants.items()):
            shows = True  # if the transform fails without it, or gives another shape
            with suppress(Exception):
                if (image := reference.draw(entry, (seed + 1) % 2**32, variant)[0]).shape == reference.shape:
                    self.without[name].append(original.features(reference.levels(image)))
                    shows = not len(self.plain) % LOOK_EVERY and self._shows(name, [self])
            if shows:
                del self.variants[name]

    def judge(self, ranks: list[Self], result: AuditResult) -> None:
        delivered, plain = ([row for rank in ranks for row in getattr(rank, side)] for side in ("delivered", "plain"))
        if not plain:
            return
        if differing := differences(np.array(delivered), np.array(plain)):
            message = f"{len(plain)} images differ from the plain transform's in {', '.join(differing[:3])}"
            result.findings.append(Finding(Code.STEP_DIFFERS, message))
        open_steps = [name for name in self.variants if all(name in rank.variants for rank in ranks)]
        unseen = [f"{name}, whose absence wouldn't show" for name in open_steps if not self._shows(name, ranks)]
        unseen += ["steps that change only fine detail or few images"] * self.whole
        unseen += ["where the boxes are"] * self.case.dataset.detection
        result.not_checked += [Finding(Code.NOT_CHECKED, what) for what in unseen]

    @staticmethod
    def _shows(name: str, ranks: Sequence["Distribution"]) -> bool:
        without = [row for rank in ranks for row in rank.without[name]]
        return bool(differences(np.array(without), np.array([row for rank in ranks for row in rank.plain])))
