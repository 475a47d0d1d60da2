"""The transform run plainly, and how a loader is made to draw the same random numbers."""

import random
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from loaderbench.audits import pixels
from loaderbench.runner.heartbeat import beat
from loaderkit.dataset.manifest import Dataset, Entry, Target
from loaderkit.media.image.calling import Plain
from loaderkit.media.image.steps import CONVERSIONS, flatten, kind, names, run, take_apart
from loaderkit.media.image.transform import Encoded, Example, Transform, open_image

_GENERATORS = threading.Lock()  # they are global, so threads take turns


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Afterwards the generators are as they were, as a library may shuffle with them."""
    with _GENERATORS:
        before = random.getstate(), np.random.get_state(), torch.get_rng_state()
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(before[0])
            np.random.set_state(before[1])
            torch.set_rng_state(before[2])


class SeededTransform(Transform):
    """The loader's own, seeded by each sample's id. `sign` is a file that shows that it was called at all."""

    def __init__(self, sign: Path, inner: Transform) -> None:
        vars(self).update(vars(inner))
        self.inner, self.sign, self.where = inner, sign, inner.where
        self.batching, self.takes_paths = inner.batching, inner.takes_paths

    def __call__(self, sample_id: int, source: Encoded, target: Target) -> Example:
        self.sign.touch()
        with seeded(int(sample_id)):
            return self.inner(sample_id, source, target)

    def draw(self, sample_id: int, target: Target) -> Any:
        """Of a clip, for a library that decodes it by itself."""
        self.sign.touch()
        with seeded(int(sample_id)):
            return self.inner.draw(sample_id, target)  # type: ignore[attr-defined]


class Reference:
    def __init__(self, given: Any, dataset: Dataset, entries: list[Entry]) -> None:
        self.given, self.dataset, self.plain = given, dataset, Plain(given)
        some = [self.draw(entry, entry.id)[0] for entry in entries[:: -(-len(entries) // 8)]]
        self.shape, self.dtype = some[0].shape, some[0].dtype
        self.seedable = all(self.repeats(entries[0], seed, 4) for seed in range(8))
        normalise = take_apart(given).normalise
        if normalise and self.shape[0] == 3:
            self.mean, self.std = normalise
        else:  # its usual range then stands for 0 to 255
            low, high = np.percentile([each[:, ::4, ::4].astype(float) for each in some], (0.5, 99.5))
            span = (high - low) or 1
            self.mean, self.std = [-low / span], [1 / span]

    def draw(self, entry: Entry, seed: int, plain: Plain | None = None) -> tuple[np.ndarray, Target]:
        beat()
        image = open_image(self.dataset.read(entry))
        with seeded(seed):
            return (plain or self.plain)(image, entry.target)

    def repeats(self, entry: Entry, seed: int, times: int) -> bool:
        """It may not, if it has a generator of its own."""
        first = self.draw(entry, seed)[0]
        return all(np.array_equal(first, self.draw(entry, seed)[0]) for _ in range(times))

    def levels(self, image: np.ndarray) -> np.ndarray:
        return pixels.to_levels(image, self.mean, self.std)

    def without_each_step(self) -> dict[str, Plain]:
        """By the name of the step that is left out. Empty unless it is a Compose for classification."""
        steps = flatten(self.given) if kind(self.given) == "Compose" and not self.dataset.detection else []
        needed = (*CONVERSIONS, "ToTensor", "ToDtype", "ConvertImageDtype", "Normalize")
        fewer = {
            place: steps[:place] + steps[place + 1 :] for place, step in enumerate(steps) if kind(step) not in needed
        }
        called = {place: names([steps[place]])[0] for place in fewer}
        twice = {name for name, count in Counter(called.values()).items() if count > 1}
        called |= {place: f"{name} (step {place + 1})" for place, name in called.items() if name in twice}
        return {called[place]: Plain(lambda image, rest=rest: run(rest, image)) for place, rest in fewer.items()}
