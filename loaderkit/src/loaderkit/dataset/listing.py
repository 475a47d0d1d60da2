"""Writing the manifest of loose files without decoding them. A loader checks each file when it first reads it."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from loaderkit.dataset.index import Index, Sample
from loaderkit.dataset.left_out import LeftOut
from loaderkit.dataset.manifest import VERDICTS, Verdict
from loaderkit.dataset.scanning import Importer, Look, Step
from loaderkit.dataset.source import Source
from loaderkit.files.trees import Tree
from loaderkit.media.checked import Checked
from loaderkit.parallel import batched

SPOT_CHECKS = 128  # files that are decoded, so that a dataset that is mostly damaged is noticed at once
SIZES_AT_ONCE = 100_000  # how many objects' sizes are looked up together in a bucket


class Lister(Importer):
    """An importer that opens a file only if the manifest needs its header, or for a spot check.

    What it leaves out depends on the data alone, so every machine of a distributed run gets the same manifest.
    """

    def __init__(self, source: Source, folder: Path, copies: bool = True) -> None:
        super().__init__(source, folder, copies)
        self._verdicts = bytearray()
        self._spot_checks: set[int] = set()  # the positions in the source of the samples to spot-check
        self._spot_checked = 0
        self._spot_failures = 0

    def take_index(self, tree: Tree, index: Index) -> list[str]:
        self._spot_checks = set(random.Random(0).sample(range(index.count), min(SPOT_CHECKS, index.count)))
        classes = super().take_index(tree, index)
        (self.folder / VERDICTS).write_bytes(self._verdicts)
        return classes

    def take(self, samples: Iterable[Sample], tree: Tree | None = None) -> None:
        super().take(_with_sizes_known(samples, tree) if tree and tree.remote else samples, tree)

    def look_for(self, sample: Sample, place: int) -> Look:
        if sample.data is not None:  # the layout gave its bytes, so there is no file to check later
            return Look.WHOLE
        if place in self._spot_checks:
            return Look.IN_PLACE
        return Look.PRESUMED if self.medium.presume(sample) else Look.HEADER

    def note_step(self, step: Step, outcome: Checked | str, tree: Tree | None) -> None:
        if step.look is Look.IN_PLACE:
            self._spot_checked += 1
            self._spot_failures += isinstance(outcome, str)
        elif self.count == 0 and step.look is not Look.WHOLE and tree and isinstance(outcome, Checked):
            # A transform is tried on the first sample, so that one must be readable, and its size known.
            step, outcome = self.check_now(Step(step.sample._replace(data=None), Look.IN_PLACE), tree)
        super().note_step(step, outcome, tree)

    def keep(self, sample: Sample, checked: Checked) -> None:
        # Only a sample that was fully checked, and converted if necessary, has a hash.
        self._verdicts.append(Verdict.PLAIN if checked.hash else Verdict.UNKNOWN)
        super().keep(sample, checked)

    def left_out(self) -> LeftOut:
        return replace(super().left_out(), spot_checked=self._spot_checked, spot_failures=self._spot_failures)


def _with_sizes_known(samples: Iterable[Sample], bucket: Tree) -> Iterator[Sample]:
    """Yields the samples after caching their sizes in `bucket`. Looking many up at once takes far fewer requests."""
    for group in batched(samples, lambda: SIZES_AT_ONCE):
        bucket.stamps(sample.name for sample in group)
        yield from group
